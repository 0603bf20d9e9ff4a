//! Makes forecasts at submission, as the daemon does, and measures their accuracy.

use std::collections::BTreeSet;
use std::io;

use serde::Serialize;
use slotwise_core::insight::{Forecast, Forecaster};
use slotwise_core::{Decision, Duration, JobRef, Time};
use slotwise_formats::trace::TraceJob;

use crate::schedule::escape_csv_formula;
use crate::{Observer, Step, to_job_id, to_job_index};

const SAMPLE_SIZE: usize = 2500;
const SEED: u64 = 1;

/// Collects the jobs that did not start immediately, so that a second replay can forecast a sample
/// of them.
#[derive(Default)]
pub struct PendingJobCollector(Vec<usize>);

impl Observer for PendingJobCollector {
    fn after_cycle(&mut self, step: &Step<'_>) {
        let is_pending = |index: &usize| {
            let job = to_job_id(*index).into();
            step.scheduler.get_job(job).is_some() && step.scheduler.get_run(job).is_none()
        };
        self.0.extend(step.arrived.clone().filter(is_pending));
    }
}

impl PendingJobCollector {
    /// Samples uniformly, regardless of each job's outcome.
    pub fn sample(self) -> ForecastEvaluator {
        let sample = fastrand::Rng::with_seed(SEED).choose_multiple(self.0, SAMPLE_SIZE);
        let (forecaster, rows) = Default::default();
        ForecastEvaluator { sample: sample.into_iter().collect(), forecaster, rows }
    }
}

pub struct ForecastEvaluator {
    sample: BTreeSet<usize>,
    forecaster: Forecaster,
    /// In order of submission.
    rows: Vec<ForecastRow>,
}

struct ForecastRow {
    job_index: usize,
    forecast: Forecast,
    /// The start of the job's first run.
    start: Option<Time>,
}

/// Accuracy over the sampled jobs that started. Errors and widths are medians.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct ForecastAccuracy {
    pub jobs: usize,
    /// The percentage of starts within their forecast range.
    pub coverage: f64,
    pub likely_error: Duration,
    /// `None` if no job has a forecast based on time limits.
    pub by_limits_error: Option<Duration>,
    pub width: Duration,
}

impl Observer for ForecastEvaluator {
    fn after_cycle(&mut self, step: &Step<'_>) {
        for decision in step.decisions {
            let Decision::Start(job, run) = decision else { continue };
            self.forecaster.record_start(*job, run.start);
            if let Ok(row_index) =
                self.rows.binary_search_by_key(&to_job_index(*job), |row| row.job_index)
            {
                self.rows[row_index].start.get_or_insert(run.start);
            }
        }
        let arrived = step.arrived.clone().map(|index| JobRef::from(to_job_id(index)));
        let records = arrived.filter_map(|job| step.scheduler.get_job(job));
        records.for_each(|job| self.forecaster.record_arrival(job));
        let sampled = self.sample.range(step.arrived.clone());
        let jobs: Vec<JobRef> = sampled.map(|index| to_job_id(*index).into()).collect();
        if !jobs.is_empty() {
            let forecasts = self.forecaster.model().forecast_jobs(step.scheduler, jobs.clone());
            self.forecaster.register_forecasts(&forecasts);
            self.rows.extend(jobs.into_iter().filter_map(|job| {
                Some(ForecastRow {
                    job_index: to_job_index(job),
                    forecast: forecasts.get(job, step.now)?,
                    start: None,
                })
            }));
        }
    }
}

impl ForecastEvaluator {
    pub fn compute_accuracy(&self) -> Option<ForecastAccuracy> {
        let started = || self.rows.iter().filter_map(|row| Some((row.forecast, row.start?)));
        let median = |metric: fn(Forecast, Time) -> Option<i64>| {
            let mut values: Vec<i64> =
                started().filter_map(|(it, start)| metric(it, start)).collect();
            values.sort_unstable();
            values.get(values.len() / 2).map(|seconds| Duration(*seconds))
        };
        let job_count = started().count();
        let covered_count =
            started().filter(|(it, start)| (it.low..=it.high).contains(start)).count();
        Some(ForecastAccuracy {
            jobs: job_count,
            coverage: 100.0 * covered_count as f64 / job_count as f64,
            likely_error: median(|it, start| Some((it.likely - start).0.abs()))?,
            by_limits_error: median(|it, start| Some((it.by_limits? - start).0.abs())),
            width: median(|it, _| Some((it.high - it.low).0))?,
        })
    }

    pub fn write_csv(&self, jobs: &[TraceJob], output: impl io::Write) -> io::Result<()> {
        let mut csv = csv::Writer::from_writer(output);
        csv.write_record(["job", "low", "likely", "high", "by_limits"])?;
        for ForecastRow {
            job_index, forecast: Forecast { low, likely, high, by_limits }, ..
        } in &self.rows
        {
            csv.serialize((
                escape_csv_formula(&jobs[*job_index].label),
                low,
                likely,
                high,
                by_limits,
            ))?;
        }
        csv.flush()
    }
}
