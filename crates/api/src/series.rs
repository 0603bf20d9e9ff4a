//! Time series and wait statistics for the dashboard and the replay report.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotwise_core::{Duration, Time, Window};

/// Consecutive periods of equal length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Grid {
    pub start: Time,
    pub step: Duration,
    pub count: usize,
}

impl Grid {
    /// Creates a grid of at most `max_period_count` periods of a round length that covers `window`
    /// and ends at `window.end`.
    pub fn from_window(window: Window, max_period_count: usize) -> Grid {
        const DAY: i64 = Duration::days(1).0;
        const ROUND_STEPS: [i64; 12] =
            [1, 5, 15, 60, 300, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200];
        let length = (window.end - window.start).0.max(1);
        let min_step = (length - 1) / max_period_count as i64 + 1;
        let whole_days = ((min_step - 1) / DAY + 1).saturating_mul(DAY);
        let step = ROUND_STEPS.into_iter().find(|step| *step >= min_step).unwrap_or(whole_days);
        let count = (length - 1) / step + 1;
        let start = Time(window.end.0.saturating_sub(step.saturating_mul(count)));
        Grid { start, step: Duration(step), count: count as usize }
    }
}

/// Sums amounts over time intervals. `add` takes constant time regardless of the interval's length.
#[derive(Clone, Debug)]
pub struct TimeSeries {
    grid: Grid,
    /// Difference array: each period's mean minus that of the previous period.
    deltas: Vec<f64>,
}

impl TimeSeries {
    pub fn new(grid: Grid) -> TimeSeries {
        TimeSeries { grid, deltas: vec![0.0; grid.count + 1] }
    }

    pub fn add(&mut self, start: Time, end: Time, amount: f64) {
        if start < end {
            self.add_step_change(start, amount);
            self.add_step_change(end, -amount);
        }
    }

    fn add_step_change(&mut self, at: Time, amount: f64) {
        let (offset, step) = ((at - self.grid.start).0.max(0), self.grid.step.0);
        let period = (offset / step) as usize;
        if period < self.grid.count {
            let carry_over = amount * (offset % step) as f64 / step as f64;
            self.deltas[period] += amount - carry_over;
            self.deltas[period + 1] += carry_over;
        }
    }

    /// Returns the mean of each period, rounded to three decimals.
    pub fn compute_means(&self) -> Vec<f64> {
        let accumulate = |level: &mut f64, delta: &f64| {
            *level += delta;
            Some((*level * 1000.0).round().abs() / 1000.0)
        };
        self.deltas[..self.grid.count].iter().scan(0.0, accumulate).collect()
    }
}

/// Wait time statistics of a set of jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WaitStatistics {
    pub jobs: usize,
    pub mean: Duration,
    pub median: Duration,
    /// The 90th percentile.
    pub p90: Duration,
}

impl WaitStatistics {
    pub fn from_waits(mut waits: Vec<Duration>) -> Option<WaitStatistics> {
        let job_count = std::num::NonZero::new(waits.len())?.get();
        let mean = waits.iter().map(|wait| wait.as_f64()).sum::<f64>() / job_count as f64;
        let mut select_nth = |index| *waits.select_nth_unstable(index).1;
        let (median, p90) = (select_nth(job_count / 2), select_nth(job_count * 9 / 10));
        Some(WaitStatistics { jobs: job_count, mean: Duration(mean.round() as i64), median, p90 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grid_covers_its_window_with_round_steps() {
        let grid = Grid::from_window(Window { start: Time(100), end: Time(86_500) }, 100);
        assert_eq!(grid, Grid { start: Time(100), step: Duration(900), count: 96 });
        for length in [0, 1, 99, 101, 86_401, 400 * 86_400, i64::MAX] {
            let Grid { start, step, count } =
                Grid::from_window(Window::from_duration(Time(0), Duration(length)), 100);
            assert!(
                start <= Time(0) && (1..=100).contains(&count) && step > Duration::ZERO,
                "{length}"
            );
        }
    }

    #[test]
    fn time_series_means_match_per_second_counts() {
        let grid = Grid { start: Time(10), step: Duration(5), count: 4 };
        for (start, end) in (0..40).flat_map(|start| (0..40).map(move |end| (start, end))) {
            let mut series = TimeSeries::new(grid);
            series.add(Time(start), Time(end), 5.0);
            let seconds_in = |from| (from..from + 5).filter(|s| (start..end).contains(s)).count();
            assert_eq!(
                series.compute_means(),
                [10, 15, 20, 25].map(|from| seconds_in(from) as f64)
            );
        }
    }

    #[test]
    fn wait_statistics_have_mean_median_and_p90() {
        let waits = WaitStatistics::from_waits((1..=20).rev().map(Duration::minutes).collect());
        let (mean, median, p90) = (Duration(630), Duration::minutes(11), Duration::minutes(19));
        assert_eq!(waits, Some(WaitStatistics { jobs: 20, mean, median, p90 }));
        assert_eq!(WaitStatistics::from_waits(Vec::new()), None);
    }
}
