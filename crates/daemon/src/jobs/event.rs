//! What the rest of the daemon learns about changes to jobs.

use std::sync::Arc;

use slotwise_core::{Job, JobRef, Time};
use slotwise_store::JobRecord;

use super::table::JobTable;

pub enum JobEvent {
    Arrived(Arc<Job>),
    /// The job was modified or requeued.
    Updated(JobRef),
    /// The engine confirmed the start. Repeated when a running external job changes.
    Started(JobRef, Time),
    Ended {
        record: Box<JobRecord>,
        /// No other record with the same job id is active.
        is_last: bool,
    },
    /// The usage of an ended run arrived after its end.
    UsageMeasured(Box<JobRecord>),
    DependencyNeverSatisfied(Box<JobRecord>),
    /// The core has a new policy or cluster.
    Reconfigured,
}

impl JobEvent {
    /// `record` must no longer be among the active records of `table`.
    pub(super) fn ended(record: &JobRecord, table: &JobTable) -> JobEvent {
        let is_last = table.iter_by_id(record.job.id).next().is_none();
        JobEvent::Ended { record: Box::new(record.clone()), is_last }
    }
}
