//! The timers that check a job between events.

use std::collections::BTreeSet;

use slotwise_core::{Duration, JobRef, Time};
use slotwise_store::JobRecord;

use crate::deadlines::get_expiry_time;
use crate::jobs::{JobEvent, Jobs};
use crate::mail::iter_time_limit_thresholds;

/// How often to check that the process holding a pending allocation still exists.
const HOLDER_CHECK_INTERVAL: Duration = Duration(2);

/// Timers are never cancelled: an obsolete timer has no effect when it fires.
#[derive(Default)]
pub struct Timers(BTreeSet<(Time, JobRef)>);

impl Timers {
    pub fn observe(&mut self, event: &JobEvent, jobs: &Jobs) {
        match event {
            JobEvent::Arrived(job) => self.set(job.id.into(), jobs),
            JobEvent::Updated(job) | JobEvent::Started(job, _) => self.set(*job, jobs),
            // A new policy may change the time limits from which expiry times follow.
            JobEvent::Reconfigured => {
                let get_timer =
                    |record| Some((get_expiry_time(record)?, JobRecord::reference(record)));
                self.0.extend(jobs.table().iter().filter_map(get_timer));
            }
            _ => {}
        }
    }

    /// Sets the timers that `job` needs in its current state.
    pub fn set(&mut self, job: JobRef, jobs: &Jobs) {
        let Some(record) = jobs.table().get(job) else { return };
        let thresholds = iter_time_limit_thresholds(record).map(|(time, _)| time);
        self.0.extend(thresholds.filter(|&time| time > jobs.now()).map(|time| (time, job)));
        self.0.extend(get_expiry_time(record).map(|time| (time, job)));
        if record.run_state.holder_pid.is_some() && !record.is_running() {
            self.0.insert((jobs.now() + HOLDER_CHECK_INTERVAL, job));
        }
    }

    pub fn next_time(&self) -> Option<Time> {
        self.0.first().map(|(time, _)| *time)
    }

    pub fn pop_due(&mut self, now: Time) -> Option<(Time, JobRef)> {
        self.next_time().filter(|&time| time <= now)?;
        self.0.pop_first()
    }
}
