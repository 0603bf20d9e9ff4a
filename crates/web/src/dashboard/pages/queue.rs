//! The queue, searched and sorted here so that a browser gets one page of it.

use serde::Deserialize;
use serde_json::{Value, json};
use slotwise_api::JobView;
use slotwise_core::{Name, hostlist};
use slotwise_render::Describe;

use super::common::{PageResult, Paging};
use crate::dashboard::job_index::{SortOrder, format_job_id, get_partitions, parse_job_ids};
use crate::dashboard::load::{ResourceTotals, count_tasks};
use crate::dashboard::source::DataSource;

const JOBS_PER_PAGE: usize = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    q: String,
    show: StateFilter,
    sort: SortOrder,
    descending: bool,
    page: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StateFilter {
    #[default]
    All,
    Waiting,
    Running,
    Ended,
}

pub fn build_queue_page(source: &DataSource, query: Query) -> PageResult {
    let (snapshot, forecasts) = (source.snapshot.get()?, source.forecasts.get_with_timeout());
    let mut matches = snapshot.queue.search(&query.q)?;
    let running = matches.jobs().filter(|job| job.run.is_some()).count();
    let pending: usize = matches.jobs().filter(|job| job.run.is_none()).map(count_tasks).sum();
    let includes_ended = match query.show {
        StateFilter::All => !query.q.trim().is_empty(),
        show => show == StateFilter::Ended,
    };
    let (recent, older);
    if includes_ended {
        recent = source.ended.get()?;
        older = source.fetch_older_jobs(parse_job_ids(&query.q)?, &recent)?;
        matches.append(recent.search(&query.q)?);
        matches.append(older.search(&query.q)?);
    }
    match query.show {
        StateFilter::Waiting => matches.retain(|job| job.run.is_none()),
        StateFilter::Running => matches.retain(|job| job.run.is_some()),
        StateFilter::Ended => matches.retain(|job| job.state.has_ended()),
        StateFilter::All => {}
    }
    let paging = Paging::new(matches.jobs().len(), query.page, JOBS_PER_PAGE);
    let row = |job: &JobView| {
        let mut row = describe_job(job);
        row["likely"] = json!(
            forecasts.as_ref().and_then(|all| all.get(job.job)).map(|forecast| forecast.likely)
        );
        row
    };
    let rows =
        matches.get_sorted_range(paging.range(), query.sort, query.descending).into_iter().map(row);
    Ok(json!({
        "rows": rows.collect::<Vec<_>>(),
        "paging": paging,
        "running": running,
        "waiting": pending,
    }))
}

/// Returns the only fields of `job` that the dashboard exposes. Paths, commands and comments are
/// excluded.
pub fn describe_job(job: &JobView) -> Value {
    let nodes = job.run.iter().flat_map(|run| &run.nodes).map(|allocation| allocation.node.clone());

    json!({
        "id": job.job.to_string(),
        "label": format_job_id(job),
        "tasks": job.array.as_ref().filter(|_| job.job.task.is_none()).map(|it| it.tasks.len()),
        "name": job.name,
        "user": job.owner.name,
        "account": job.account,
        "qos": job.qos,
        "partitions": get_partitions(job),
        "state": job.state,
        "size": ResourceTotals::from_job(job),
        "gres": job.request.gres,
        "licenses": job.request.licenses,
        "node_count": job.run.as_ref().map_or(job.request.nodes as usize, |run| run.nodes.len()),
        "nodes": hostlist::compress(&nodes.collect::<Vec<Name>>()),
        "limit": job.time_limit,
        "submitted": job.submitted,
        "started": job.run.as_ref().map(|run| run.start),
        "ended": job.end.as_ref().map(|end| end.time),
        "reason": describe_reason(job).or_else(|| job.end.as_ref()?.cause.clone()),
    })
}

/// `None` unless `job` is pending.
pub fn describe_reason(job: &JobView) -> Option<String> {
    let pending = job.pending.as_ref()?;
    Some(pending.reason.as_ref().map_or_else(|| pending.code.to_string(), Describe::describe))
}
