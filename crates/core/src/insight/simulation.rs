//! Forward simulation on a clone of the scheduler.

use std::ops::ControlFlow;
use std::sync::Arc;

use crate::jobs::Task;
use crate::{Decision, Duration, Job, JobRef, Outcome, Run, Scheduler, SimulatedRuns, Time};

/// The cost of one event, in units of visiting one job class in a cycle.
const EVENT_COST: u64 = 20;

/// The simulation inputs that the scheduler does not control: run times and arrivals.
pub(super) trait WorkloadModel {
    /// Returns the total run time of `job`, given that it has run for `elapsed`.
    fn sample_run_time(&mut self, job: JobRef, task: &Task, elapsed: Duration) -> Duration;

    fn peek_arrival_time(&mut self) -> Option<Time> {
        None
    }

    fn pop_arrival(&mut self) -> Option<Job> {
        None
    }
}

/// Every job runs to its time limit, and no job arrives.
pub(super) struct TimeLimitWorkload;

impl WorkloadModel for TimeLimitWorkload {
    fn sample_run_time(&mut self, _: JobRef, task: &Task, _: Duration) -> Duration {
        task.admission.planned_duration()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StopReason {
    /// The `on_start` callback returned `Break`.
    StoppedByCaller,
    /// No further job will start.
    Drained,
    /// The remaining jobs start only after a job with no time limit.
    BeyondHorizon,
    BudgetExhausted,
}

pub(super) struct Simulation<F> {
    pub scheduler: Scheduler,
    pub workload: F,
    start_time: Time,
    pub runs: SimulatedRuns,
}

impl<F: WorkloadModel> Simulation<F> {
    pub fn new(mut scheduler: Scheduler, mut workload: F) -> Simulation<F> {
        scheduler.use_internal_dependency_evaluation();
        let start_time = scheduler.plan.now;
        let (mut runs, min_end) = (SimulatedRuns::default(), start_time + Duration(1));
        for (_, job) in scheduler.running.iter() {
            let Some((task, running)) = scheduler.jobs.get_running(job) else { continue };
            let start = running.run.start;
            let end = start + workload.sample_run_time(job, task, start_time - start);
            runs.start(job, end.max(min_end), Outcome::Succeeded);
            if let Some(deadline) = running.preemption_deadline {
                runs.interrupt(job, deadline.max(min_end), task.is_requeued_on_preemption());
            }
        }
        Simulation { scheduler, workload, start_time, runs }
    }

    /// Calls `on_start` for each start. `budget` counts work, not time, so the result is
    /// deterministic.
    pub fn run(
        &mut self,
        mut budget: u64,
        mut on_start: impl FnMut(JobRef, &Run) -> ControlFlow<()>,
    ) -> StopReason {
        let mut now = self.start_time;
        loop {
            let mut event_count = self.end_jobs(now) + self.admit_arrivals(now);
            for decision in self.scheduler.run_cycle(now) {
                event_count += 1;
                if matches!(&decision, Decision::Start(job, run) if on_start(*job, run).is_break())
                {
                    return StopReason::StoppedByCaller;
                }
                self.runs.apply_decision(&decision, now, |job| {
                    let sample = |task| self.workload.sample_run_time(job, task, Duration::ZERO);
                    let run_time = self.scheduler.jobs.get(job).map(sample).unwrap_or_default();
                    (run_time.max(Duration(1)), Outcome::Succeeded)
                });
            }
            let event_times = [
                self.runs.peek_end_time(),
                self.workload.peek_arrival_time(),
                self.scheduler.next_wakeup(),
            ];
            let Some(next) = event_times.into_iter().flatten().min() else {
                return StopReason::Drained;
            };
            if (next - self.start_time).0 > Duration::UNLIMITED_JOB_LENGTH.0 / 2 {
                return StopReason::BeyondHorizon;
            }
            let class_count = self.scheduler.queue.class_count();
            let node_count = self.scheduler.config.cluster.nodes().len();
            let cost = (event_count + 1) * EVENT_COST + (class_count + node_count / 8) as u64;
            let Some(remaining_budget) = budget.checked_sub(cost) else {
                return StopReason::BudgetExhausted;
            };
            (budget, now) = (remaining_budget, next.max(now + Duration(1)));
        }
    }

    fn end_jobs(&mut self, now: Time) -> u64 {
        std::iter::from_fn(|| self.runs.end_next_run(&mut self.scheduler, now)).count() as u64
    }

    fn admit_arrivals(&mut self, now: Time) -> u64 {
        let mut count = 0;
        while self.workload.peek_arrival_time().is_some_and(|time| time <= now)
            && let Some(job) = self.workload.pop_arrival()
        {
            count += u64::from(self.scheduler.submit(Arc::new(job), now).is_ok());
        }
        count
    }
}
