//! The real jobs of a report, as far as they are known.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use slotwise_core::{Duration, Job, JobRef, Outcome, TaskSet, Time};
use slotwise_model::RunView;
use slotwise_store::{JobRecord, Query, Reader};

use super::observations::Observations;

/// A report starts late enough that at most this many jobs have ended since.
const MAX_ENDED_JOBS: usize = 50_000;
/// The earlier runs that give the initial fair-share usage and run-time history.
const MAX_PAST_RUNS: usize = 50_000;
const MAX_PAST_RUN_AGE: Duration = Duration::days(28);

pub struct Workload {
    pub start: Time,
    /// The jobs that had not ended at `start`, ordered by reference.
    pub jobs: Vec<RealJob>,
    /// The jobs that had, in order of end.
    pub past_runs: Vec<RealJob>,
}

/// The last run of a job or task or, with `tasks`, tasks of an array that have not started.
#[derive(Clone)]
pub struct RealJob {
    pub reference: JobRef,
    pub job: Arc<Job>,
    pub uid: Option<u32>,
    pub tasks: Option<Box<TaskSet>>,
    pub run: Option<Box<RunView>>,
    pub end: Option<(Time, Outcome)>,
}

impl RealJob {
    pub fn from_record(record: &JobRecord) -> RealJob {
        RealJob {
            reference: record.reference(),
            job: record.job.clone(),
            uid: record.metadata.owner.uid(),
            tasks: record.run_state.tasks.clone(),
            run: record.run_state.run.clone(),
            end: record.run_state.end.as_ref().map(|end| (end.time, record.state.outcome())),
        }
    }

    pub fn start(&self) -> Option<Time> {
        self.run.as_ref().map(|run| run.start)
    }

    /// Returns `None` unless the job ended without a run.
    pub fn get_cancel_time(&self) -> Option<Time> {
        self.end.filter(|_| self.run.is_none()).map(|(time, _)| time)
    }

    /// Returns the intervals in which nothing but the policy kept the job from starting.
    pub fn list_eligible_intervals(&self, observations: &Observations) -> Vec<(Time, Time)> {
        let note = observations.get_note(self.reference.id);
        let blocked = note.map_or(&[][..], |note| note.get_blocked_intervals(self.reference));
        let real_start = self.start().unwrap_or(Time::MAX);
        let cancelled = self.get_cancel_time().unwrap_or(Time::MAX);
        let (mut intervals, mut from) = (Vec::new(), self.job.submitted.min(real_start));
        for (start, end) in blocked.iter().filter(|(start, _)| *start < real_start) {
            intervals.push((from, cancelled.min(*start)));
            from = from.max(real_start.min(*end));
        }
        intervals.push((from, cancelled));
        intervals.retain(|(start, end)| start < end);
        intervals
    }

    /// Returns `None` unless the job belongs to an array.
    pub fn get_array_tasks(&self) -> Option<TaskSet> {
        self.tasks
            .as_deref()
            .cloned()
            .or(self.reference.task.map(|task| [task].into_iter().collect()))
    }
}

impl Workload {
    /// Adds the jobs in `store` to `unstored`. The workload starts at `min_start` or later.
    pub fn load(
        store: &Reader,
        unstored: Vec<RealJob>,
        min_start: Time,
    ) -> slotwise_store::Result<Workload> {
        let mut workload = Workload { start: min_start, jobs: unstored, past_runs: Vec::new() };
        let since = Time(min_start.0.saturating_sub(MAX_PAST_RUN_AGE.0));
        let mut ended_count = 0;
        store.scan_ended(
            Query { jobs: &[], since, until: Time::MAX, superseded: false },
            |record| {
                let job = RealJob::from_record(&record);
                let end = job.end.map_or(Time::MAX, |(time, _)| time);
                if end >= workload.start && ended_count == MAX_ENDED_JOBS {
                    workload.start = end + Duration(1);
                }
                if end >= workload.start {
                    ended_count += 1;
                    workload.jobs.push(job);
                } else if job.run.is_some() {
                    workload.past_runs.push(job);
                }
                match workload.past_runs.len() {
                    MAX_PAST_RUNS.. => ControlFlow::Break(()),
                    _ => ControlFlow::Continue(()),
                }
            },
        )?;
        workload.normalize();
        Ok(workload)
    }

    /// Orders the jobs. Of several with one reference, as when ids are reused, it keeps the newest.
    fn normalize(&mut self) {
        let has_ended = |job: &mut RealJob| job.end.is_some_and(|(end, _)| end < self.start);
        self.past_runs.extend(self.jobs.extract_if(.., has_ended));
        self.past_runs.sort_by_key(|job| job.end.map(|(end, _)| end));
        // Tasks that were cancelled at different times have one reference, and a record each.
        let get_key = |job: &RealJob| (job.reference, job.tasks.as_ref().and_then(|it| it.first()));
        let newest_last = self.jobs.drain(..).rev().map(|job| (get_key(&job), job));
        self.jobs = newest_last.collect::<BTreeMap<_, _>>().into_values().collect();
    }
}
