//! When and where every pending job would run, if all jobs ran to their time limits.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use super::forecast::SIMULATION_BUDGET;
use super::simulation::{Simulation, StopReason, TimeLimitWorkload};
use crate::{PlannedJob, Scheduler, Time};

impl Scheduler {
    /// Returns the first run of each pending job that starts before `until`. It is the simulation
    /// behind a forecast's start by time limits, so the two agree. Where that runs out of budget,
    /// the rest of the queue is planned in priority order.
    pub fn simulate_plan(&self, until: Time) -> Vec<PlannedJob> {
        let mut planned = Vec::new();
        let mut simulation = Simulation::new(self.clone(), TimeLimitWorkload);
        let stop_reason = simulation.run(SIMULATION_BUDGET, |job, run| {
            if run.start >= until {
                return ControlFlow::Break(());
            }
            planned.extend(self.jobs.get_record(job).map(|task| PlannedJob {
                job,
                start: run.start,
                end: run.start + task.admission.planned_duration(),
                allocation: run.allocation.clone(),
            }));
            ControlFlow::Continue(())
        });
        if stop_reason == StopReason::BudgetExhausted {
            planned.extend(simulation.scheduler.plan_all());
        }
        let mut seen = BTreeSet::new();
        planned
            .retain(|it| it.start < until && !self.jobs.is_running(it.job) && seen.insert(it.job));
        planned
    }
}
