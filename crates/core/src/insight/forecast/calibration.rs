//! Corrects the simulated wait quantiles using the residuals of past forecasts.
//!
//! This is conformalised quantile regression (Romano, Patterson and Candès, 2019) over a sliding
//! window. Waits are compared on a log scale, so one correction applies to both minutes and days.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::Duration;
use crate::insight::ForecastScore;

/// The bounds of the 80% prediction interval.
const LOW_QUANTILE: f64 = 0.1;
const HIGH_QUANTILE: f64 = 0.9;
/// A mode need not be the median, so it is corrected only if less than this fraction of starts
/// falls on one side.
const BIAS_QUANTILE: f64 = 0.25;
const MEAN_SHIFT_ITERATIONS: usize = 3;
/// The kernel bandwidth in seconds, until there are `MIN_RESIDUALS` residuals.
const INITIAL_BANDWIDTH: f64 = 1800.0;
const MAX_RESIDUALS: usize = 300;
/// With fewer residuals than this, no correction is applied.
const MIN_RESIDUALS: usize = 20;
/// Added to each wait before the logarithm, so that differences of seconds weigh less than
/// differences of hours.
const FLOOR_SECONDS: f64 = 60.0;

fn to_log_scale(wait: Duration) -> f64 {
    (wait.as_f64().max(0.0) / FLOOR_SECONDS).ln_1p()
}

/// Returns the interpolated value that a new sample falls below with `probability`.
fn compute_quantile(sorted: &[f64], probability: f64) -> f64 {
    let last = sorted.len() - 1;
    let position = (probability * (sorted.len() + 1) as f64 - 1.0).clamp(0.0, last as f64);
    let (below, above) = (sorted[position as usize], sorted[position.ceil() as usize]);
    below + (above - below) * position.fract()
}

fn from_log_scale(scaled: f64) -> Duration {
    Duration((scaled.exp_m1() * FLOOR_SECONDS).round().max(0.0) as i64)
}

/// Estimates the mode of `waits` by mean shift with `bandwidth`. Samples cluster around the ends of
/// the jobs that could free resources, so the median may lie between two clusters.
fn estimate_mode(waits: &[f64], bandwidth: f64) -> Option<f64> {
    let kernel = |wait: f64, centre: f64| 1.0 / (1.0 + ((wait - centre) / bandwidth).powi(2));
    let density = |centre: f64| waits.iter().map(|wait| kernel(*wait, centre)).sum::<f64>();
    let densities = waits.iter().map(|wait| (density(*wait), *wait));
    let (_, densest) = densities.max_by(|a, b| a.0.total_cmp(&b.0))?;
    let mean_shift = |centre: f64, _| {
        let weights = waits.iter().map(|wait| (kernel(*wait, centre).powi(2), wait));
        let (sum, total) = weights
            .fold((0.0, 0.0), |(sum, total), (weight, wait)| (sum + weight * wait, total + weight));
        sum / total
    };
    Some((0..MEAN_SHIFT_ITERATIONS).fold(densest, mean_shift))
}

/// A job's uncorrected low, likely and high wait, on the log scale.
#[derive(Clone, Copy, Debug)]
pub(super) struct LogWaitRange([f64; 3]);

/// The adjustment that a [`Calibration`] applies to forecasts.
pub(super) struct Correction {
    margins: [f64; 3],
    /// The kernel bandwidth in seconds: forecasts cannot distinguish starts that are closer than
    /// this.
    bandwidth: f64,
}

impl Correction {
    /// `by_limits` counts as a sample for the likely wait, because many jobs run to their time
    /// limits.
    pub fn compute_range(
        &self,
        waits: &[Duration],
        by_limits: Option<Duration>,
    ) -> Option<LogWaitRange> {
        let mut scaled: Vec<f64> = waits.iter().copied().map(to_log_scale).collect();
        scaled.first()?;
        scaled.sort_by(f64::total_cmp);
        let seconds: Vec<f64> = waits.iter().chain(&by_limits).map(|it| it.as_f64()).collect();
        let likely =
            to_log_scale(Duration(estimate_mode(&seconds, self.bandwidth)?.round() as i64));
        Some(LogWaitRange([
            compute_quantile(&scaled, LOW_QUANTILE),
            likely,
            compute_quantile(&scaled, HIGH_QUANTILE),
        ]))
    }

    pub fn correct_waits(&self, LogWaitRange(range): LogWaitRange) -> [Duration; 3] {
        let [low, likely, high] =
            std::array::from_fn(|it| from_log_scale(range[it] + self.margins[it]));
        let high = high.max(low);
        [low, likely.clamp(low, high), high]
    }
}

/// The score and residuals of forecasts whose jobs have started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Calibration {
    pub(super) score: ForecastScore,
    /// Newest first.
    #[serde(rename = "lessons")]
    residuals: VecDeque<Residual>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Residual {
    /// The actual wait minus each element of the [`LogWaitRange`].
    errors: [f32; 3],
    /// The absolute error of the uncorrected likely wait, in seconds.
    #[serde(rename = "miss")]
    absolute_error: f32,
}

impl Calibration {
    pub(super) fn record_residual(&mut self, LogWaitRange(range): LogWaitRange, wait: Duration) {
        let errors = range.map(|predicted| (to_log_scale(wait) - predicted) as f32);
        let absolute_error = (wait.as_f64() - from_log_scale(range[1]).as_f64()).abs() as f32;
        self.residuals.truncate(MAX_RESIDUALS - 1);
        self.residuals.push_front(Residual { errors, absolute_error });
    }

    pub(super) fn compute_correction(&self) -> Correction {
        if self.residuals.len() < MIN_RESIDUALS {
            return Correction { margins: [0.0; 3], bandwidth: INITIAL_BANDWIDTH };
        }
        let collect_sorted = |get_field: fn(&Residual) -> f32| {
            let mut values: Vec<f64> =
                self.residuals.iter().map(|it| get_field(it).into()).collect();
            values.sort_by(f64::total_cmp);
            values
        };
        let (low, high) = (collect_sorted(|it| it.errors[0]), collect_sorted(|it| it.errors[2]));
        let likely = collect_sorted(|it| it.errors[1]);
        let bias = compute_quantile(&likely, BIAS_QUANTILE).max(0.0)
            + compute_quantile(&likely, 1.0 - BIAS_QUANTILE).min(0.0);
        Correction {
            margins: [
                compute_quantile(&low, LOW_QUANTILE),
                bias,
                compute_quantile(&high, HIGH_QUANTILE),
            ],
            bandwidth: (2.0 * compute_quantile(&collect_sorted(|it| it.absolute_error), 0.5))
                .max(FLOOR_SECONDS),
        }
    }
}
