//! How closely a replay reproduces the recorded schedule.

use std::fmt;

use serde::Serialize;
use slotwise_core::Duration;

use crate::metrics::Mean;
use crate::{Experiment, ReplayResult};

/// A start that differs from the recorded one by at most this counts as reproduced.
const START_TOLERANCE: Duration = Duration::minutes(10);
/// A mean wait that differs from the recorded one by at most this fraction, or by at most
/// `MIN_WAIT_TOLERANCE`, counts as reproduced.
const WAIT_TOLERANCE: f64 = 0.25;
const MIN_WAIT_TOLERANCE: Duration = Duration::minutes(1);

/// Covers the jobs that ran in both schedules, after the warm-up and outside reservations.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ModelFit {
    pub jobs: usize,
    /// Mean waits, in seconds.
    pub recorded_wait: f64,
    pub wait: f64,
    /// The percentage of jobs that start within 10 minutes of their recorded start.
    pub matching_starts: f64,
    /// Of the absolute difference between a job's two starts.
    pub median_start_error: Duration,
    pub p90_start_error: Duration,
}

impl ModelFit {
    /// Returns `None` unless `experiment` has the recorded jobs and cluster.
    pub fn compute(experiment: &Experiment, result: &ReplayResult) -> Option<ModelFit> {
        let history = experiment.history.as_ref().filter(|it| it.is_same_cluster)?;
        let (mut recorded_wait, mut wait, mut errors) =
            (Mean::default(), Mean::default(), Vec::new());
        let times = history.times.iter().zip(&result.schedule.times);
        for (job, times) in experiment.trace.jobs.iter().zip(times) {
            if let (Some(recorded), Some(replayed)) = times
                && experiment.calendar.is_measured(job)
            {
                recorded_wait.add((recorded.start - job.submitted).as_f64());
                wait.add((replayed.start - job.submitted).as_f64());
                errors.push(Duration((replayed.start - recorded.start).0.abs()));
            }
        }
        let (jobs, recorded_wait, wait) = (errors.len(), recorded_wait.get()?, wait.get()?);
        let matching_count = errors.iter().filter(|error| **error <= START_TOLERANCE).count();
        Some(ModelFit {
            jobs,
            recorded_wait,
            wait,
            matching_starts: 100.0 * matching_count as f64 / jobs as f64,
            median_start_error: *errors.select_nth_unstable(jobs / 2).1,
            p90_start_error: *errors.select_nth_unstable(jobs * 9 / 10).1,
        })
    }

    pub fn reproduces_mean_wait(&self) -> bool {
        let tolerance = (WAIT_TOLERANCE * self.recorded_wait).max(MIN_WAIT_TOLERANCE.as_f64());
        (self.wait - self.recorded_wait).abs() <= tolerance
    }
}

impl fmt::Display for ModelFit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [wait, recorded] =
            [self.wait, self.recorded_wait].map(|it| Duration(it.round() as i64));
        write!(
            f,
            "the mean wait is {wait}, against {recorded} in the record; {}% of jobs start within \
             {START_TOLERANCE} of their recorded start, half within {} and 90% within {}",
            self.matching_starts.floor(),
            self.median_start_error,
            self.p90_start_error
        )
    }
}
