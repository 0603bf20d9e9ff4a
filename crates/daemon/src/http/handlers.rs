//! One handler for each API call. To add a call, declare it in `slotwise_api` and register it here.

use std::time::Duration;

use axum::Router;
use slotwise_api::{
    ApiError, Association, AuditEvent, ChangeJobs, ChangeResult, ClusterView, Filter, GetCluster,
    GetPolicy, GetStatus, JobList, JobView, ListAssociations, ListHistory, ListJobs,
    ListPriorities, ListShares, PriorityView, Reload, ReloadResult, RemoveMaintenance,
    SetMaintenance, SetNodeState, ShareView, Status, Stop, Submit, Submitted, ValidateJob,
    WaitForJob, WaitTarget,
};
use slotwise_core::{Policy, Time};
use slotwise_render::Describe;
use slotwise_store::Reader;

use super::history::{find_worst_ended_run, list_ended_views};
use super::routes::RouterBuilder;
use super::{activity, associations, audit, insight, shadow, timeline};
use crate::audit::Actor;
use crate::caller::Caller;
use crate::error::ApiResult;
use crate::handle::{DaemonHandle, run_blocking};
use crate::privacy::redact_policy;
use crate::requests::nodes::NodeControl;
use crate::requests::validation::check_submission;
use crate::selection::JobSelector;
use crate::state::State;

pub fn build_router(daemon: &DaemonHandle) -> Router {
    RouterBuilder::new(daemon)
        .register(get_status)
        .register(submit_job)
        .register(validate_job)
        .register(list_jobs)
        .register(list_history)
        .register(list_priorities)
        .register(wait_for_job)
        .register(insight::explain_job)
        .register(insight::predict_start)
        .register(insight::list_forecasts)
        .register(insight::list_backfill_windows)
        .register(insight::list_idle_nodes)
        .register(change_jobs)
        .register(get_cluster)
        .register(set_node_state)
        .register(set_maintenance)
        .register(remove_maintenance)
        .register(timeline::get_plan)
        .register(activity::get_activity)
        .register(activity::list_usage)
        .register(list_shares)
        .register(list_associations)
        .register(get_policy)
        .register(reload_policy)
        .register(shadow::get_shadow_report)
        .register(audit::list_audit_entries)
        .register(audit::record_hand_back)
        .register(stop_daemon)
        .build()
}

async fn get_status(daemon: DaemonHandle, caller: Caller, _: GetStatus) -> ApiResult<Status> {
    daemon.read(move |state| state.get_status(&caller)).await
}

async fn submit_job(daemon: DaemonHandle, caller: Caller, call: Submit) -> ApiResult<Submitted> {
    check_submission(&call)?;
    daemon.change(move |state| state.submit_job(&caller, call)).await
}

async fn validate_job(
    daemon: DaemonHandle,
    caller: Caller,
    ValidateJob { job }: ValidateJob,
) -> ApiResult<Submitted> {
    daemon.read(move |state| state.validate_job(&caller, job)).await?
}

async fn list_jobs(daemon: DaemonHandle, caller: Caller, call: ListJobs) -> ApiResult<JobList> {
    let ListJobs { filter, details } = call;
    if filter.states.iter().any(|state| state.has_ended()) {
        let min_job_age =
            daemon.read(|state| state.scheduler().policy().history.min_job_age).await?;
        let since = Some(Time(slotwise_model::now().0.saturating_sub(min_job_age.0)));
        let recent_history = ListHistory { filter, details, since, ..ListHistory::default() };
        return list_history(daemon, caller, recent_history).await;
    }
    let mut selector = JobSelector::new(filter)?;
    daemon
        .read(move |state| JobList(state.queries(&caller).list_job_views(&mut selector, details)))
        .await
}

async fn list_history(
    daemon: DaemonHandle,
    caller: Caller,
    mut call: ListHistory,
) -> ApiResult<JobList> {
    let mut selector = JobSelector::new(std::mem::take(&mut call.filter))?;
    let details = call.details;
    let read_state = move |state: &mut State| {
        (
            state.queries(&caller).list_job_views(&mut selector, details),
            state.table().unsaved_ended().to_vec(),
            selector,
        )
    };
    let search = move |(mut views, unsaved, selector): (Vec<JobView>, Vec<_>, _),
                       store: &Reader| {
        views.retain(|view| call.until.is_none_or(|until| view.submitted <= until));
        views.append(&mut list_ended_views(store, unsaved, &selector, &call)?);
        views.sort_by_key(|view| (view.job, view.submitted, view.restarts));
        Ok(JobList(views))
    };
    daemon.read_with_history(read_state, search).await
}

async fn list_priorities(
    daemon: DaemonHandle,
    caller: Caller,
    ListPriorities { filter }: ListPriorities,
) -> ApiResult<Vec<PriorityView>> {
    let selector = JobSelector::new(filter)?;
    daemon.read(move |state| state.queries(&caller).list_priorities(selector)).await
}

async fn wait_for_job(
    daemon: DaemonHandle,
    caller: Caller,
    call: WaitForJob,
) -> ApiResult<JobView> {
    let WaitForJob { job, until, timeout } = call;
    let caller_copy = caller.clone();
    let reached = daemon.read(move |state| state.register_waiter(&caller_copy, job, until)).await?;
    let timeout =
        timeout.map_or(Duration::MAX, |duration| Duration::from_secs(duration.0.max(0) as u64));
    if let Ok(reached) = tokio::time::timeout(timeout, reached).await {
        reached.map_err(|_| ApiError::Stopping)?;
    }
    let mut selector = JobSelector::new(Filter::from_job(job))?;
    let read_state = move |state: &mut State| {
        let active = state.queries(&caller).list_job_views(&mut selector, true).into_iter();
        let most_advanced =
            active.max_by_key(|view| until == WaitTarget::Start && view.run.is_some());
        (most_advanced, state.table().unsaved_ended().to_vec(), selector)
    };
    let search = move |(active, unsaved, selector): (Option<JobView>, _, _), store: &Reader| {
        active.map_or_else(|| find_worst_ended_run(store, unsaved, &selector, job), Ok)
    };
    daemon.read_with_history(read_state, search).await
}

async fn change_jobs(
    daemon: DaemonHandle,
    caller: Caller,
    call: ChangeJobs,
) -> ApiResult<ChangeResult> {
    if call.filter == Filter::default() {
        return Err(ApiError::Invalid("no jobs are named".into()));
    }
    let selector = JobSelector::new(call.filter)?;
    daemon
        .change(move |state| Ok(state.job_control(&caller)?.change_jobs(&selector, &call.action)))
        .await
}

async fn get_cluster(
    daemon: DaemonHandle,
    caller: Caller,
    _: GetCluster,
) -> ApiResult<ClusterView> {
    daemon.read(move |state| state.queries(&caller).get_cluster_view()).await
}

async fn set_node_state(daemon: DaemonHandle, caller: Caller, call: SetNodeState) -> ApiResult<()> {
    let description = call.describe();
    change_nodes(daemon, caller, description, |control| control.set_node_state(call)).await
}

async fn set_maintenance(
    daemon: DaemonHandle,
    caller: Caller,
    call: SetMaintenance,
) -> ApiResult<Option<Vec<String>>> {
    let description = format!("set {}", call.0.describe());
    let warnings = change_nodes(daemon, caller, description, |it| it.set_maintenance(call.0));
    Ok(Some(warnings.await?).filter(|warnings| !warnings.is_empty()))
}

async fn remove_maintenance(
    daemon: DaemonHandle,
    caller: Caller,
    call: RemoveMaintenance,
) -> ApiResult<()> {
    let description = format!("removed maintenance {}", call.name);
    change_nodes(daemon, caller, description, move |it| it.remove_maintenance(&call.name)).await
}

/// Applies `change` and, if it succeeds, records `description` in the audit log.
async fn change_nodes<T: Send + 'static>(
    daemon: DaemonHandle,
    caller: Caller,
    description: String,
    change: impl FnOnce(&mut NodeControl) -> ApiResult<T> + Send + 'static,
) -> ApiResult<T> {
    let apply = move |state: &mut State| {
        let reply = change(&mut state.node_control(&caller)?)?;
        state.audit_log().record(AuditEvent::Admin, Actor::User(&caller), description);
        Ok(reply)
    };
    daemon.change(apply).await
}

async fn list_shares(
    daemon: DaemonHandle,
    caller: Caller,
    _: ListShares,
) -> ApiResult<Vec<ShareView>> {
    daemon.read(move |state| state.queries(&caller).list_shares()).await
}

async fn list_associations(
    daemon: DaemonHandle,
    caller: Caller,
    call: ListAssociations,
) -> ApiResult<Vec<Association>> {
    let policy = get_policy(daemon, caller.clone(), GetPolicy {}).await?;
    run_blocking(move || associations::list_associations(&policy, &caller, call.users)).await?
}

async fn get_policy(daemon: DaemonHandle, caller: Caller, _: GetPolicy) -> ApiResult<Policy> {
    let read_state = move |state: &mut State| {
        let full_policy = state.scheduler().policy().clone();
        redact_policy(full_policy, caller.name(), state.authorize(&caller).visibility())
    };
    daemon.read(read_state).await
}

async fn reload_policy(daemon: DaemonHandle, caller: Caller, _: Reload) -> ApiResult<ReloadResult> {
    let reload = move |state: &mut State| {
        state.authorize(&caller).require_admin("reload the policy")?;
        state.reload_policy(Actor::User(&caller))
    };
    daemon.change(reload).await
}

async fn stop_daemon(daemon: DaemonHandle, caller: Caller, _: Stop) -> ApiResult<()> {
    let authorize = move |state: &mut State| {
        let result = state.authorize(&caller).require_admin("stop the daemon");
        result.inspect(|()| state.record_stop(Actor::User(&caller)))
    };
    daemon.read(authorize).await??;
    daemon.stop().await;
    daemon.get_exit_error().map_or(Ok(()), |error| Err(ApiError::Storage(error)))
}
