//! Advances every start that is in progress, and reports those that fail to the daemon.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration as StdDuration, Instant};

use slotwise_core::{Duration, JobId, JobRef, Name};
use slotwise_engine::{Event, EventSender, RunId, RunResult, StartCommand};
use slotwise_model::Usage;
use tracing::warn;

use super::attempt::{Attempt, Context, Progress};
use super::pin::find_top_priority;
use super::refusals::{MIN_RETRY_DELAY, Refusals};
use crate::poller::Poller;

/// Bounds the time spent on starts, so that thousands of them do not delay the gate's heartbeat.
const TIME_BUDGET_PER_ITERATION: StdDuration = StdDuration::from_secs(2);

pub struct Starts {
    pub refusals: Refusals,
    events: EventSender,
    attempts: BTreeMap<JobRef, Attempt>,
    /// The components of heterogeneous jobs for which the others do not wait.
    excused_components: BTreeSet<JobRef>,
}

impl Starts {
    pub fn new(events: EventSender) -> Starts {
        Starts {
            refusals: Refusals::default(),
            events,
            attempts: BTreeMap::new(),
            excused_components: BTreeSet::new(),
        }
    }

    pub fn add(&mut self, start: StartCommand) {
        self.attempts.insert(start.id.job, Attempt::new(start));
    }

    pub fn runs(&self) -> impl Iterator<Item = RunId> {
        self.attempts.values().map(|attempt| attempt.start.id)
    }

    pub fn contains_job(&self, job: JobRef) -> bool {
        self.attempts.contains_key(&job)
    }

    pub fn contains_job_id(&self, id: JobId) -> bool {
        self.attempts.range(JobRef::from(id)..=id.task(u32::MAX)).next().is_some()
    }

    /// The rows of [`Starts::runs`] must have just been refreshed.
    pub fn advance(&mut self, poller: &mut Poller, has_qos: &dyn Fn(&str) -> bool) {
        let started_at = Instant::now();
        let mut jobs = std::mem::take(&mut self.excused_components);
        jobs.extend(self.attempts.keys());
        let top_priority = LazyCell::new(|| find_top_priority(&poller.queue));
        let context = Context {
            poller,
            refusals: &self.refusals,
            get_top_priority: &|| *top_priority,
            has_had_turn: &|job| jobs.contains(&job),
            has_qos,
        };
        let attempts = self.attempts.iter_mut();
        let results: Vec<(JobRef, Progress)> = attempts
            .take_while(|_| started_at.elapsed() < TIME_BUDGET_PER_ITERATION)
            .map(|(job, attempt)| (*job, attempt.advance(&context)))
            .collect();
        for (job, progress) in results {
            self.handle_progress(job, progress, poller);
        }
    }

    /// Lets the other components of a heterogeneous job start without a turn for `component`.
    pub fn excuse_component(&mut self, component: JobRef) {
        self.excused_components.insert(component);
    }

    /// Gives up the start of `job`, unless Slurm has been told of it, because another component of
    /// its heterogeneous job is blocked with reason `code`.
    pub fn abandon_unsent(&mut self, job: JobRef, code: Name, retry_after: Duration) {
        let unsent =
            self.attempts.extract_if(job..=job, |_, attempt| attempt.sent.is_none()).next();
        if let Some((_, attempt)) = unsent {
            self.report_result(&attempt, RunResult::ExternalLimit { code, retry_after });
        }
    }

    fn handle_progress(&mut self, job: JobRef, progress: Progress, poller: &mut Poller) {
        let Some(attempt) = self.attempts.get(&job) else { return };
        let release_cause = attempt.sent.as_ref().and_then(|sent| sent.release_cause.clone());
        match progress {
            Progress::Waiting => return,
            Progress::Sent => {
                let run = attempt.start.id;
                let event = release_cause.map(|cause| Event::Released { run, cause });
                return event.into_iter().for_each(|event| self.events.send(event));
            }
            Progress::Finished => {}
            Progress::Outdated => {
                let cause = "it has changed in Slurm".into();
                self.report_result(
                    attempt,
                    RunResult::Refused { cause, retry_after: MIN_RETRY_DELAY },
                );
            }
            Progress::Refused(cause) => {
                warn!(%job, %cause, "Slurm did not start the job");
                attempt.undo(poller);
                let retry_after =
                    self.refusals.record(job, &cause, release_cause.is_some(), poller);
                self.report_result(
                    attempt,
                    RunResult::ExternalLimit { code: cause.into(), retry_after },
                );
            }
        }
        self.attempts.remove(&job);
        poller.force_report(job);
    }

    fn report_result(&self, attempt: &Attempt, result: RunResult) {
        let (time, usage) = (slotwise_model::now(), Usage::default());
        self.events.send(Event::Ended { run: attempt.start.id, time, result, usage });
    }
}
