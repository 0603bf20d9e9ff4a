//! Copies the state of job records into the scheduling core, and converts between their types.

use std::collections::BTreeSet;

use slotwise_core::{
    AdmissionError, Entity, Job, JobId, JobRef, NodeId, Outcome, Request, ResourceVector, Run,
    Scheduler, TaskSet, Time,
};
use slotwise_engine::Capabilities;
use slotwise_model::{NodeAllocation, RunView};
use slotwise_store::JobRecord;

use super::records::get_array_tasks;
use super::table::JobTable;
use crate::error::ApiResult;

/// Adds every active job of `table` to a new `core`.
pub fn restore_jobs(
    core: &mut Scheduler,
    table: &JobTable,
    capabilities: Capabilities,
) -> ApiResult<()> {
    let now = core.now();
    for id in table.iter().map(|record| record.job.id).collect::<BTreeSet<JobId>>() {
        let Some(first) = table.iter_by_id(id).next() else { continue };
        let tasks = get_array_tasks(first).map(|mut tasks| {
            tasks.extend(table.iter_by_id(id).filter_map(|record| record.task));
            tasks
        });
        core.restore_job(first.job.clone(), tasks, now);
        reapply_task_overrides(core, table, id, now);
        for record in table.iter_by_id(id) {
            if let Some(view) = &record.run_state.run {
                let run = build_core_run(core, view, capabilities);
                core.adopt_running_job(record.reference(), run, now);
            }
        }
        // Apply again: the core accepts a time limit extended by an admin only for a running task.
        reapply_task_overrides(core, table, id, now);
    }
    for target in table.collect_dependency_targets() {
        load_final_state(core, table, target)?;
    }
    Ok(())
}

/// After a whole array was updated in the core, reapplies the requests of the split tasks that
/// differ.
pub fn reapply_task_overrides(core: &mut Scheduler, table: &JobTable, array: JobId, now: Time) {
    for record in table.iter_by_id(array).filter(|record| record.task.is_some()) {
        if core.get_job(record.reference()).is_some_and(|core_job| *core_job != record.job) {
            let _ = core.update(record.job.clone(), record.task, now);
        }
    }
}

/// Applies an update that an external scheduler has already made. The core validates it as it would
/// a user's, so a job whose update it rejects is removed and restored.
pub fn force_update(core: &mut Scheduler, table: &JobTable, record: &JobRecord, now: Time) {
    let id = record.job.id;
    if core.update(record.job.clone(), record.task, now).is_err() {
        let tasks = get_array_tasks(record);
        match &tasks {
            Some(tasks) => tasks.iter().for_each(|task| core.cancel(id.task(task), now)),
            None => core.cancel(record.reference(), now),
        }
        core.restore_job(record.job.clone(), tasks, now);
    }
    if record.task.is_none() {
        reapply_task_overrides(core, table, id, now);
    }
}

/// Loads the final state of `job`, or of its ended tasks, into the core. Returns the reference
/// that the core uses, which differs from `job` if that is a task's raw id.
pub fn load_final_state(core: &mut Scheduler, table: &JobTable, job: JobRef) -> ApiResult<JobRef> {
    let active = table.iter_covering(job).next();
    let mut found = active.map(JobRecord::reference);
    if active.is_some_and(|it| it.job.array.is_none() || job.task.is_some() || it.job.id != job.id)
    {
        return Ok(found.filter(|found| found.id != job.id).unwrap_or(job));
    }
    let (mut job_outcome, mut succeeded, mut failed) =
        (None, TaskSet::default(), TaskSet::default());
    table.for_each_ended(job, |record| {
        found = Some(record.reference());
        let outcome = record.state.outcome();
        let tasks = if outcome == Outcome::Succeeded { &mut succeeded } else { &mut failed };
        match (&record.run_state.tasks, record.task) {
            (None, None) => job_outcome = Some(outcome),
            // Thousands of cancelled tasks can share one record; clone the set to keep it as
            // one range.
            (Some(task_set), _) if tasks.is_empty() => *tasks = TaskSet::clone(task_set),
            _ => tasks.extend(record.tasks().iter()),
        }
    })?;
    let Some(found) = found else { return Ok(job) };
    match job_outcome {
        Some(outcome) => core.restore_outcome(found.id, outcome),
        None => core.restore_task_outcomes(found.id, succeeded, failed),
    }
    Ok(if found.id == job.id { job } else { found })
}

pub fn build_run_view(core: &Scheduler, request: &Request, run: &Run, qos: &str) -> RunView {
    let to_node_allocation = |(node, amounts): &(NodeId, ResourceVector)| {
        NodeAllocation::new(core.cluster().node(*node), amounts)
    };
    let charge = core.policy().qos.get(qos).map_or(1.0, |qos| qos.charge);
    RunView {
        start: run.start,
        partition: run.partition.clone(),
        kind: run.kind,
        nodes: run.allocation.iter().map(to_node_allocation).collect(),
        billing_rate: core.compute_billing_rate(request, &run.allocation) * charge,
        ..RunView::default()
    }
}

/// Converts `view` to the core's `Run`. Nodes that are no longer in the cluster are
/// omitted.
pub fn build_core_run(core: &Scheduler, view: &RunView, capabilities: Capabilities) -> Run {
    let fallback_node = capabilities.is_single_node.then_some(NodeId(0));
    let resolve_node = |node_allocation: &NodeAllocation| {
        let node = core.cluster().find_node(&node_allocation.node).or(fallback_node)?;
        Some((node, core.cluster().node(node).to_vector(&node_allocation.resources)))
    };
    let allocation = view.nodes.iter().filter_map(resolve_node).collect();
    Run { start: view.start, allocation, partition: view.partition.clone(), kind: view.kind }
}

/// An external scheduler that requires no association may have accounts and QOS that the policy does
/// not. It also gives each job a QOS, which must not keep a session from the interactive pool.
pub fn clear_unknown_account_and_qos(core: &mut Scheduler, job: &mut Job) {
    let policy = core.policy();
    if job.interactive && job.qos == Some(policy.find_default_qos(job)) {
        job.qos = None;
    }
    if policy.external.require_association {
        return;
    }
    job.qos.take_if(|qos| !policy.qos.contains_key(qos));
    if job.account.is_some()
        && let Err(
            AdmissionError::Unknown(Entity::Account, _)
            | AdmissionError::Denied { entity: Entity::Account, .. },
        ) = core.validate_job(&Job { dependency: None, ..job.clone() })
    {
        job.account = None;
    }
}
