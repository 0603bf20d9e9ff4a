//! Requests that wait for a job to start or end.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use slotwise_api::WaitTarget;
use slotwise_core::{JobId, JobRef};
use tokio::sync::oneshot;

use crate::jobs::{JobEvent, JobTable};
use crate::requester::Requester;

#[derive(Default)]
pub struct Waiters {
    /// Keyed by job id or array id.
    by_job: FxHashMap<JobId, Vec<Waiter>>,
    changed_jobs: BTreeSet<JobId>,
}

struct Waiter {
    job: JobRef,
    until: WaitTarget,
    sender: oneshot::Sender<()>,
}

impl Waiter {
    fn is_satisfied(&self, table: &JobTable) -> bool {
        let mut active = table.iter_covering(self.job).peekable();
        active.peek().is_none()
            || (self.until == WaitTarget::Start
                && active.any(|record| record.run_state.is_start_confirmed))
    }
}

impl Waiters {
    /// The receiver completes immediately if `job` has reached `until`, or is unknown or invisible
    /// to `requester`.
    pub fn register(
        &mut self,
        table: &JobTable,
        requester: &Requester,
        job: JobRef,
        until: WaitTarget,
    ) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        let waiter = Waiter { job, until, sender };
        match table.iter_covering(job).next().filter(|record| requester.can_see(record)) {
            Some(record) if !waiter.is_satisfied(table) => {
                let waiters = self.by_job.entry(record.job.id).or_default();
                waiters.retain(|waiter| !waiter.sender.is_closed());
                waiters.push(waiter);
            }
            _ => drop(waiter.sender.send(())),
        }
        receiver
    }

    pub fn observe(&mut self, event: &JobEvent) {
        let id = match event {
            JobEvent::Started(job, _) => job.id,
            JobEvent::Ended { record, .. } => record.job.id,
            _ => return,
        };
        if self.by_job.contains_key(&id) {
            self.changed_jobs.insert(id);
        }
    }

    pub fn wake_satisfied(&mut self, table: &JobTable) {
        for id in std::mem::take(&mut self.changed_jobs) {
            let Some(waiters) = self.by_job.get_mut(&id) else { continue };
            for waiter in waiters.extract_if(.., |waiter| waiter.is_satisfied(table)) {
                let _ = waiter.sender.send(());
            }
            if waiters.is_empty() {
                self.by_job.remove(&id);
            }
        }
    }
}
