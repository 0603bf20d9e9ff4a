//! Deletes the payloads and history whose retention period has expired.

use slotwise_core::{Duration, JobId, Time};

use crate::jobs::Jobs;

const CLEANUP_INTERVAL: Duration = Duration::minutes(1);
const PURGE_INTERVAL: Duration = Duration::days(1);
/// An idempotency token must outlast its client's retries, even if `history.linger` is shorter.
const MIN_TOKEN_RETENTION: Duration = Duration::minutes(5);

pub struct Retention {
    /// When an ended job was last written. `None` once its payload has been deleted.
    last_end_time: Option<Time>,
    next_cleanup: Time,
    next_purge: Time,
}

impl Retention {
    pub fn new(now: Time) -> Retention {
        Retention { last_end_time: Some(now), next_cleanup: now, next_purge: now }
    }

    pub fn record_job_end(&mut self, now: Time) {
        self.last_end_time = Some(now);
    }

    /// Returns whether a cleanup is due and, if so, schedules the next one.
    pub fn begin_cleanup(&mut self, now: Time) -> bool {
        let is_due = now >= self.next_cleanup;
        if is_due {
            self.next_cleanup = now + CLEANUP_INTERVAL;
        }
        is_due
    }

    pub fn delete_payloads(&mut self, jobs: &mut Jobs) -> slotwise_store::Result<()> {
        if self.last_end_time.is_some() {
            let before =
                jobs.get_time_ago(jobs.policy().history.min_job_age.max(MIN_TOKEN_RETENTION));
            jobs.save(|_, transaction| transaction.delete_payloads(before))?;
            self.last_end_time.take_if(|end_time| *end_time < before);
        }
        Ok(())
    }

    /// Deletes one batch of history. Returns whether more remains, in which case the next cleanup
    /// is due immediately.
    pub fn purge_history(&mut self, jobs: &mut Jobs) -> slotwise_store::Result<bool> {
        if jobs.now() < self.next_purge {
            return Ok(false);
        }
        let (history, table, last_id) =
            (&jobs.policy().history, jobs.table(), jobs.ids().last_id());
        let before = jobs.get_time_ago(history.retention.max(history.min_job_age));
        let arrays = table.iter().filter(|it| it.job.array.is_some()).map(|it| it.job.id);
        let retained_ids: Vec<JobId> =
            table.collect_dependency_targets().iter().map(|it| it.id).chain(arrays).collect();
        let has_more =
            jobs.save(|_, transaction| transaction.purge(before, &retained_ids, last_id))?;
        if has_more {
            self.next_cleanup = jobs.now();
        } else {
            self.next_purge = jobs.now() + PURGE_INTERVAL;
        }
        Ok(has_more)
    }
}
