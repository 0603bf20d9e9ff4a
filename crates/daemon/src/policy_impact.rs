//! Warns about the jobs that a new policy or maintenance window affects.

use std::collections::BTreeMap;

use slotwise_core::policy::Maintenance;
use slotwise_core::{AdmissionError, JobRef, Name, Time};
use slotwise_render::notices;
use slotwise_store::JobRecord;
use tracing::warn;

use crate::dispatcher::Dispatcher;
use crate::jobs::{Jobs, get_first_job_ref, get_run_id};

/// Warns the owners of the running jobs that overlap a window that differs from `previous`. Logs
/// and returns the warnings for the admin.
pub fn warn_of_maintenance(
    jobs: &Jobs,
    dispatcher: &mut Dispatcher,
    previous: &BTreeMap<Name, Maintenance>,
) -> Vec<String> {
    let mut warnings = Vec::new();
    for (name, window) in &jobs.policy().maintenance {
        if window.end.0 <= jobs.now() || previous.get(name) == Some(window) {
            continue;
        }
        let mut affected = Vec::new();
        for record in jobs.table().iter().filter(|record| may_run_during(record, window)) {
            let run = get_run_id(record);
            let text = notices::describe_upcoming_maintenance(run.job, name, window.start.0);
            dispatcher.warn_owner(run, text);
            affected.push(run.job);
        }
        if !affected.is_empty() {
            warnings.push(notices::describe_overlapping_jobs(name, &affected));
        }
    }
    warnings.iter().for_each(|warning| warn!("{warning}"));
    warnings
}

fn may_run_during(record: &JobRecord, window: &Maintenance) -> bool {
    let Some(run) = record.run_state.run.as_deref() else { return false };
    let end = record.metadata.resolved.time_limit.map_or(Time::MAX, |limit| run.start + limit);
    let is_affected = |node: &Name| window.nodes.as_ref().is_none_or(|list| list.0.contains(node));
    record.run_state.termination.is_none()
        && end > window.start.0
        && run.nodes.iter().any(|allocation| is_affected(&allocation.node))
}

/// Logs and returns one warning for each reason why the policy rejects pending jobs.
pub fn warn_of_invalid_jobs(jobs: &Jobs) -> Vec<String> {
    let mut by_message: BTreeMap<String, (&AdmissionError, Vec<JobRef>)> = BTreeMap::new();
    let is_scheduled =
        |record: &&JobRecord| !record.is_running() && record.run_state.external_status.is_none();
    for record in jobs.table().iter().filter(is_scheduled) {
        if let Some(error) = jobs.core().get_admission_error(get_first_job_ref(record)) {
            let (_, affected) = by_message.entry(error.to_string()).or_insert((error, Vec::new()));
            affected.push(record.reference());
        }
    }
    (by_message.into_values())
        .map(|(error, affected)| notices::describe_invalid_jobs(&affected, error))
        .inspect(|warning| warn!("{warning}"))
        .collect()
}
