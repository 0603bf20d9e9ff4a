//! Applies an [`Update`] to a job's request.

use slotwise_api::{ApiError, LimitChange, Update};
use slotwise_core::{AdmissionError, Constraint, Cpus, Duration, Job, Request};
use slotwise_model::TaskLayout;
use slotwise_store::JobRecord;

pub fn apply_update(record: &JobRecord, update: &Update) -> Result<Job, ApiError> {
    fn set_if_some<T: Clone>(field: &mut T, value: &Option<T>) {
        if let Some(value) = value {
            field.clone_from(value);
        }
    }
    let mut job = Job::clone(&record.job);
    job.time_limit = match (update.time_limit, record.metadata.resolved.time_limit) {
        (None, _) => job.time_limit,
        (Some(LimitChange::To(limit)), _) => Some(limit),
        (Some(LimitChange::By(increment)), Some(limit)) => {
            Some(Duration(limit.0.saturating_add(increment)))
        }
        (Some(LimitChange::By(_)), None) => {
            return Err(ApiError::Invalid(format!("job {} has no time limit", record.reference())));
        }
    };
    if job.time_limit.is_some_and(|limit| limit <= Duration::ZERO) {
        return Err(AdmissionError::Empty.into());
    }
    if let Some(throttle) = update.throttle {
        let not_array_error =
            || ApiError::Invalid(format!("job {} is not an array", record.reference()));
        job.array.as_mut().ok_or_else(not_array_error)?.throttle =
            Some(throttle).filter(|&limit| limit > 0);
    }
    if record.is_running() && (update.deadline.is_some() || update.min_time_limit.is_some()) {
        return Err(ApiError::NotPending(record.reference()));
    }
    set_if_some(&mut job.min_time_limit, &update.min_time_limit.map(Some));
    set_if_some(&mut job.name, &update.name);
    set_if_some(&mut job.account, &update.account.clone().map(Some));
    set_if_some(&mut job.qos, &update.qos.clone().map(Some));
    set_if_some(&mut job.partitions, &update.partitions);
    set_if_some(&mut job.nice, &update.nice);
    set_if_some(&mut job.fixed_priority, &update.priority.map(Some));
    set_if_some(&mut job.begin, &update.begin.map(Some));
    set_if_some(&mut job.no_requeue, &update.no_requeue);
    set_if_some(&mut job.dependency, &update.dependency.clone().map(Some));
    job.dependency.take_if(|dependency| dependency.conditions.is_empty());
    let request = &mut job.request;
    set_if_some(&mut request.nodes, &update.nodes);
    set_if_some(&mut request.cpus, &update.cpus);
    set_if_some(&mut request.exclusive, &update.exclusive);
    set_if_some(&mut request.memory, &update.memory);
    if let Some(gpus) = update.gpus.clone() {
        (request.gpus, request.gpu_model) = gpus;
    }
    set_if_some(&mut request.gres, &update.gres);
    set_if_some(&mut request.licenses, &update.licenses);
    set_if_some(&mut request.constraint, &update.constraint.clone().map(Some));
    request.constraint.take_if(|constraint| *constraint == Constraint::AllOf(Vec::new()));
    set_if_some(&mut request.include, &update.include);
    set_if_some(&mut request.exclude, &update.exclude);
    Ok(job)
}

/// Keeps the job's CPU request consistent with its task layout, so that its steps still fit.
pub fn reconcile_task_layout(
    request: &mut Request,
    old: TaskLayout,
    update: &Update,
) -> Result<TaskLayout, ApiError> {
    let mut tasks = TaskLayout {
        count: update.tasks.or(old.count),
        per_node: old.per_node.filter(|_| update.tasks.is_none()),
        cpus_per_task: update.cpus_per_task.or(old.cpus_per_task),
        ..old
    };
    let tasks_per_node = tasks.count.unwrap_or(1).div_ceil(request.nodes.max(1)).max(1);
    match (update.cpus, tasks.cpus_per_task) {
        (Some(Cpus::Exactly(cpus)), _)
            if cpus / tasks_per_node < update.cpus_per_task.unwrap_or(1) =>
        {
            return Err(ApiError::Invalid(format!(
                "{cpus} cores are too few for {tasks_per_node} tasks"
            )));
        }
        (Some(Cpus::Exactly(cpus)), Some(_)) if update.cpus_per_task.is_none() => {
            tasks.cpus_per_task = Some(cpus / tasks_per_node);
        }
        (None, cpus_per_task) if tasks != old => {
            let exactly = cpus_per_task
                .map(|cpus_per_task| Cpus::Exactly(cpus_per_task.saturating_mul(tasks_per_node)));
            request.cpus = exactly.unwrap_or(Cpus::Share { at_least: tasks_per_node });
        }
        _ => {}
    }
    Ok(tasks)
}
