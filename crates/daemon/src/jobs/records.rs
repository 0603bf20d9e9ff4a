//! Functions of a single job record.

use std::sync::Arc;

use slotwise_core::{JobRef, TaskSet};
use slotwise_engine::RunId;
use slotwise_model::JobState;
use slotwise_store::{JobRecord, RunState};

pub fn get_run_id(record: &JobRecord) -> RunId {
    RunId { job: record.reference(), restarts: record.restarts }
}

/// The job or task that represents `record` in the core: for an array record, its first task.
pub fn get_first_job_ref(record: &JobRecord) -> JobRef {
    let first = record.run_state.tasks.as_ref().and_then(|tasks| tasks.first());
    JobRef { id: record.job.id, task: record.task.or(first) }
}

/// Returns `job_ref` if it names a task, and otherwise [`get_first_job_ref`].
pub fn resolve_job_ref(record: &JobRecord, job_ref: JobRef) -> JobRef {
    if job_ref.task.is_some() { job_ref } else { get_first_job_ref(record) }
}

/// Returns `None` unless the record belongs to an array.
pub fn get_array_tasks(record: &JobRecord) -> Option<TaskSet> {
    record.job.array.as_ref().map(|_| record.tasks())
}

/// Builds the pending record for the job's next run.
pub fn build_requeued_record(record: &JobRecord) -> JobRecord {
    let (tasks, external_id) =
        (record.run_state.tasks.clone(), record.run_state.external_id.clone());
    JobRecord {
        restarts: record.restarts + 1,
        state: JobState::Pending,
        superseded: false,
        run_state: RunState { tasks, external_id, ..RunState::default() },
        ..record.clone()
    }
}

/// Restores the request of a job whose run has ended. Returns whether it changed.
pub fn remove_implied_limit(record: &mut JobRecord) -> bool {
    let had_implied_limit = record.run_state.limiting_maintenance.take().is_some();
    if had_implied_limit {
        Arc::make_mut(&mut record.job).time_limit = None;
    }
    had_implied_limit
}
