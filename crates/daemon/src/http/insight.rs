//! Handlers that explain why jobs are pending, when they will start and why hardware is idle.

use std::time::Duration;

use slotwise_api::{
    ApiError, ExplainJob, Explanation, Filter, ForecastList, IdleNode, ListBackfillWindows,
    ListForecasts, ListIdle, PendingJobReport, PredictStart, Submitted, Suggestion, WhatIfReport,
};
use slotwise_core::insight::{Advice, BackfillWindow};
use slotwise_core::{Decision, Job, JobRef};
use slotwise_engine::ChangeTarget;
use slotwise_store::Reader;
use tokio::sync::oneshot;

use super::history::find_worst_ended_run;
use crate::caller::Caller;
use crate::error::ApiResult;
use crate::handle::{DaemonHandle, run_blocking};
use crate::privacy;
use crate::requests::explain::{ExplainTask, WhatIfTask};
use crate::requests::validation::check_description_size;
use crate::selection::JobSelector;
use crate::state::State;

/// Maximum time that a request waits for updated forecasts.
const FORECAST_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn explain_job(
    daemon: DaemonHandle,
    caller: Caller,
    ExplainJob { job }: ExplainJob,
) -> ApiResult<Explanation> {
    let caller_copy = caller.clone();
    let request =
        move |state: &mut State| state.explainer(&caller_copy).request_forecast_for_job(job);
    wait_for_forecast(daemon.read(request).await?).await;
    let mut selector = JobSelector::new(Filter::from_job(job))?;
    let read_state = move |state: &mut State| {
        let views = state.queries(&caller).list_job_views(&mut selector, false).into_iter();
        let active = views.min_by_key(|view| view.pending.is_none());
        let mut explainer = state.explainer(&caller);
        let explain_task = active.as_ref().and_then(|view| explainer.prepare_explanation(view));
        let command_prefix = explainer.get_command_prefix().into();
        let termination = active.as_ref().and_then(|view| explainer.get_termination_status(view));
        let (now, unsaved) = (state.scheduler().now(), state.table().unsaved_ended().to_vec());
        let engine = state.engine_name().into();
        move |store: &Reader| {
            let job =
                active.map_or_else(|| find_worst_ended_run(store, unsaved, &selector, job), Ok)?;
            Ok(Explanation {
                now,
                engine,
                command_prefix,
                job,
                report: explain_task.map(add_advice),
                termination,
            })
        }
    };
    daemon.read_with_history(read_state, |finish, store| finish(store)).await
}

pub async fn predict_start(
    daemon: DaemonHandle,
    caller: Caller,
    PredictStart { job, tasks }: PredictStart,
) -> ApiResult<WhatIfReport> {
    check_description_size(&job, &())?;
    let read_state = move |state: &mut State| {
        let what_if_task = state.explainer(&caller).prepare_what_if(job)?;
        ApiResult::Ok((what_if_task, state.authorize(&caller).visibility()))
    };
    let (what_if_task, visibility) = daemon.read(read_state).await??;
    let mut what_if_report =
        run_blocking(move || simulate_submission(what_if_task, tasks)).await??;
    what_if_report.nodes.retain(|_| !visibility.private_nodes);
    what_if_report.report.iter_mut().for_each(|report| privacy::redact_report(report, visibility));
    Ok(what_if_report)
}

fn simulate_submission(what_if_task: WhatIfTask, tasks: Option<u32>) -> ApiResult<WhatIfReport> {
    let WhatIfTask { mut core, job, forecast_result, report, syntax } = what_if_task;
    let now = core.now();
    // In watch mode, the plan may include starts that the external scheduler has not made yet.
    core.run_cycle(now);
    let mut submitted = Submitted::from_resolved(job.id, &core.submit(job.clone(), now)?);
    let match_own_start = |decision| match decision {
        Decision::Start(started, run) if started.id == job.id => Some(run),
        _ => None,
    };
    if let Some(run) = core.run_cycle(now).into_iter().find_map(match_own_start) {
        let nodes = run.allocation.iter().map(|(id, _)| core.cluster().node(*id).name.clone());
        submitted.partitions = vec![run.partition];
        return Ok(WhatIfReport {
            now,
            resolved_job: submitted,
            nodes: nodes.collect(),
            report: None,
        });
    }
    let first_task = JobRef { id: job.id, task: core.get_pending_tasks(job.id).first() };
    let report = PendingJobReport {
        diagnosis: core.diagnose_pending_job(first_task).unwrap_or_default(),
        forecast: forecast_result.model.forecast_jobs(&core, vec![first_task]).get(first_task, now),
        ..report
    };
    let candidates = core.find_what_if_candidates(job.id.into(), report.peak_usage.as_ref());
    let target = ChangeTarget { id: None, external_id: None, job, task_count: tasks };
    let explain_task = ExplainTask { report, candidates, target, syntax };
    Ok(WhatIfReport {
        now,
        resolved_job: submitted,
        nodes: Vec::new(),
        report: Some(add_advice(explain_task)),
    })
}

pub async fn list_forecasts(
    daemon: DaemonHandle,
    caller: Caller,
    call: ListForecasts,
) -> ApiResult<ForecastList> {
    let (selector, caller_copy) = (JobSelector::new(call.filter)?, caller.clone());
    let request =
        move |state: &mut State| state.explainer(&caller_copy).request_forecast_for_list();
    wait_for_forecast(daemon.read(request).await?).await;
    daemon.read(move |state| state.explainer(&caller).list_forecasts(selector)).await
}

pub async fn list_backfill_windows(
    daemon: DaemonHandle,
    caller: Caller,
    _: ListBackfillWindows,
) -> ApiResult<Vec<BackfillWindow>> {
    let read_state = move |state: &mut State| {
        if state.authorize(&caller).visibility().private_nodes {
            return Err(ApiError::Forbidden("this site keeps its nodes private".into()));
        }
        let job = state.explainer(&caller).build_hypothetical_job(Job::default())?;
        Ok((state.scheduler().clone(), job))
    };
    let (core, job) = daemon.read(read_state).await??;
    run_blocking(move || core.find_backfill_windows(&job)).await
}

pub async fn list_idle_nodes(
    daemon: DaemonHandle,
    caller: Caller,
    _: ListIdle,
) -> ApiResult<Vec<IdleNode>> {
    daemon.read(move |state| state.queries(&caller).list_idle_nodes()).await
}

async fn wait_for_forecast(receiver: Option<oneshot::Receiver<()>>) {
    if let Some(receiver) = receiver {
        let _ = tokio::time::timeout(FORECAST_TIMEOUT, receiver).await;
    }
}

fn add_advice(ExplainTask { report, candidates, target, syntax }: ExplainTask) -> PendingJobReport {
    let suggest = |advice: Advice| {
        Some(Suggestion { command: syntax.format_change(&target, &advice.change)?, advice })
    };
    let Some(mut candidates) = candidates else { return report };
    let advice = candidates.evaluate().into_iter().filter_map(suggest).collect();
    tokio::task::spawn_blocking(|| drop(candidates));
    PendingJobReport { advice, ..report }
}
