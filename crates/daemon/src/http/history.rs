//! Searches ended jobs, off the scheduling thread.

use std::ops::ControlFlow;

use slotwise_api::{ApiError, JobView, ListHistory, limits};
use slotwise_core::{JobRef, Time};
use slotwise_model::JobState;
use slotwise_store::{JobRecord, Query, Reader};

use crate::error::{ApiResult, to_storage_error};
use crate::selection::JobSelector;
use crate::view::{QueueStatus, ViewBuilder};

pub fn list_ended_views(
    store: &Reader,
    mut unsaved: Vec<JobRecord>,
    selector: &JobSelector,
    call: &ListHistory,
) -> ApiResult<Vec<JobView>> {
    let (states, limit) = (&selector.states, limits::MAX_LISTED_JOBS);
    let requested_count = call.latest.map_or(usize::MAX, |latest| latest as usize);
    if requested_count == 0 || !(states.is_empty() || states.iter().any(|state| state.has_ended()))
    {
        return Ok(Vec::new());
    }
    let query = Query {
        jobs: &selector.jobs,
        since: call.since.unwrap_or(Time::MIN),
        until: call.until.unwrap_or(Time::MAX),
        superseded: call.earlier_runs,
    };
    // Only a query with empty `jobs` is ordered by descending end time, so only it can stop early.
    let scan_limit = if query.jobs.is_empty() { requested_count.min(limit + 1) } else { limit + 1 };
    let (mut view_builder, mut views) = (ViewBuilder::new(call.details), Vec::new());
    let mut add = |record: JobRecord| {
        if selector.matches(&record) {
            let view = |part| view_builder.build_view(&record, part, QueueStatus::default());
            views.extend(selector.select_job_refs(&record).map(view));
        }
        if views.len() < scan_limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    unsaved.retain(|record| query.matches(record));
    if unsaved.into_iter().rev().try_for_each(&mut add).is_continue() {
        store
            .scan_ended_filtered(query, &|job| selector.matches_summary(job), add)
            .map_err(to_storage_error)?;
    }
    if views.len() > requested_count {
        views.sort_by_key(|view| std::cmp::Reverse(view.end.as_ref().map(|end| end.time)));
        views.truncate(requested_count);
    }
    if views.len() > limit {
        return Err(ApiError::TooLarge { what: "the number of jobs that match".into(), limit });
    }
    Ok(views)
}

pub fn find_worst_ended_run(
    store: &Reader,
    mut unsaved: Vec<JobRecord>,
    selector: &JobSelector,
    job: JobRef,
) -> ApiResult<JobView> {
    let severity = |record: &JobRecord| {
        let exit = record.run_state.end.as_ref().map(|end| (end.exit.signal, end.exit.code));
        (record.job.submitted, record.state != JobState::Completed, exit)
    };
    let query = Query::for_jobs(&selector.jobs);
    unsaved.retain(|record| query.matches(record));
    let mut worst = unsaved.into_iter().max_by_key(severity);
    let compare = |record: JobRecord| {
        worst = worst.take().into_iter().chain([record]).max_by_key(severity);
        ControlFlow::Continue(())
    };
    store.scan_ended(query, compare).map_err(to_storage_error)?;
    let worst = worst.filter(|worst| selector.matches(worst)).ok_or(ApiError::NoSuchJob(job))?;
    let part = selector.select_job_refs(&worst).next().unwrap_or(job);
    Ok(ViewBuilder::new(true).build_view(&worst, part, QueueStatus::default()))
}
