//! One job: its explanation, forecast, advice and priority.

use serde::Deserialize;
use serde_json::json;
use slotwise_api::{ExplainJob, Filter, ListPriorities};
use slotwise_core::PendingReason;
use slotwise_formats::job_id;
use slotwise_render::render_explanation;

use super::common::{PageResult, get_time_zone};
use super::queue::describe_job;
use crate::dashboard::error::HttpError;
use crate::dashboard::source::DataSource;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    id: String,
    zone: String,
}

pub fn build_job_page(source: &DataSource, Query { id, zone }: Query) -> PageResult {
    let malformed =
        || HttpError::bad_request(format!("{id:?} is not a job's id, such as 12 or 12_3"));
    let job = job_id::parse(id.trim()).ok_or_else(malformed)?;
    let explanation = source.call_uncached(&ExplainJob { job })?;
    let priorities =
        source.call_uncached(&ListPriorities { filter: Filter::from_job(explanation.job.job) })?;
    // `PriorityView::eligible` is also false for a job that is held, dependent or deferred.
    let reason = explanation.job.pending.as_ref().and_then(|pending| pending.reason.as_ref());
    Ok(json!({
        "job": describe_job(&explanation.job),
        "sections": render_explanation(&explanation, &get_time_zone(&zone)),
        "forecast": explanation.report.as_ref().and_then(|outlook| outlook.forecast),
        "priority": priorities.first(),
        "is_flood_controlled": matches!(reason, Some(PendingReason::NotEligible { .. })),
    }))
}
