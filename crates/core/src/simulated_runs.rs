//! Executes a scheduler's decisions in simulated time. Replay and forecasts both use it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::{Decision, Duration, JobRef, Outcome, Scheduler, Time};

/// What preemption did to a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Interruption {
    Requeued,
    Cancelled,
}

/// One run of a job.
#[derive(Clone, Copy, Debug)]
pub struct SimulatedRun {
    pub job: JobRef,
    /// The number of runs that started before this one.
    pub index: usize,
    pub end: Time,
    /// The outcome if the run is not interrupted.
    pub outcome: Outcome,
    pub interruption: Option<Interruption>,
}

/// The jobs that are running in a simulation. Runs that end together do so in order of start.
#[derive(Debug, Default)]
pub struct SimulatedRuns {
    runs: FxHashMap<JobRef, SimulatedRun>,
    /// An interrupted run also has a stale entry with its old end, which is never the first.
    ends: BinaryHeap<Reverse<(Time, usize, JobRef)>>,
    started_count: usize,
}

impl SimulatedRuns {
    /// Executes `decision` at `now`. For a start, `predict_run` gives the run time and the outcome.
    pub fn apply_decision(
        &mut self,
        decision: &Decision,
        now: Time,
        predict_run: impl FnOnce(JobRef) -> (Duration, Outcome),
    ) {
        match *decision {
            Decision::Start(job, _) => {
                let (run_time, outcome) = predict_run(job);
                self.start(job, now + run_time, outcome);
            }
            Decision::Preempt { job, deadline, requeue, .. } => {
                self.interrupt(job, deadline.max(now), requeue);
            }
            Decision::ShortenTimeLimit { job, limit } => self.interrupt(job, now + limit, false),
            Decision::Guarantee { .. } | Decision::DependencyNeverSatisfied { .. } => {}
        }
    }

    pub fn peek_end_time(&self) -> Option<Time> {
        self.ends.peek().map(|Reverse((end, ..))| *end)
    }

    /// Reports to `scheduler` the next run that ends by `now`, and returns it.
    pub fn end_next_run(&mut self, scheduler: &mut Scheduler, now: Time) -> Option<SimulatedRun> {
        self.peek_end_time().filter(|end| *end <= now)?;
        let Reverse((.., job)) = self.ends.pop()?;
        let run = self.runs.remove(&job)?;
        while let Some(Reverse((_, index, job))) = self.ends.peek()
            && self.runs.get(job).is_none_or(|current| current.index != *index)
        {
            self.ends.pop();
        }
        match run.interruption {
            Some(Interruption::Requeued) => scheduler.requeue(job, now),
            Some(Interruption::Cancelled) => scheduler.finish(job, Outcome::Failed, now),
            None => scheduler.finish(job, run.outcome, now),
        }
        Some(run)
    }

    pub(crate) fn start(&mut self, job: JobRef, end: Time, outcome: Outcome) {
        let index = self.started_count;
        self.started_count += 1;
        self.runs.insert(job, SimulatedRun { job, index, end, outcome, interruption: None });
        self.ends.push(Reverse((end, index, job)));
    }

    /// A job that ends by itself by `deadline` is not interrupted.
    pub(crate) fn interrupt(&mut self, job: JobRef, deadline: Time, requeue: bool) {
        if let Some(run) = self.runs.get_mut(&job).filter(|run| deadline < run.end) {
            run.end = deadline;
            run.interruption =
                Some(if requeue { Interruption::Requeued } else { Interruption::Cancelled });
            self.ends.push(Reverse((deadline, run.index, job)));
        }
    }
}
