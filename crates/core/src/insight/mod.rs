//! Explanations of pending jobs and idle resources, start time forecasts, and advice.
//!
//! Nothing here affects a scheduling decision. Queries about the present read the plan of a dry-run
//! cycle; queries about the future simulate a clone of the scheduler.

mod advice;
mod availability;
mod backfill_windows;
mod diagnosis;
mod forecast;
mod history;
mod idle;
mod jobs_ahead;
mod pending_reason;
mod scarcity;
mod simulation;
mod timeline;
mod types;

pub use advice::WhatIfCandidates;
pub(crate) use advice::subtract_reaction_margin;
pub use forecast::{Calibration, ForecastModel, Forecaster, Forecasts};
pub use history::{JobHistory, get_series_name};
pub use types::*;

use crate::{Decision, JobRef, Scheduler};

impl Scheduler {
    /// Whether the next cycle starts `job`, given that it has no pending reason. The dry run that
    /// computes reasons does not preempt, so it misses jobs that would take the resources by
    /// preemption.
    fn starts_in_next_cycle(&self, job: JobRef) -> bool {
        let is_job_start =
            |it: &Decision| matches!(it, Decision::Start(started, _) if *started == job);
        !self.running.has_preemptible_jobs()
            || self.clone().run_cycle(self.plan.now).iter().any(is_job_start)
    }
}
