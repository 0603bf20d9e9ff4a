//! The overview page: current and recent load, the queue, wait times and forecast accuracy.

use std::cmp::Reverse;

use serde::Deserialize;
use serde_json::json;

use super::common::PageResult;
use crate::dashboard::source::{ClusterSnapshot, DataSource, Lookback};
use slotwise_render::Describe;

const TOP_USER_COUNT: usize = 6;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    over: Lookback,
}

pub fn build_overview_page(source: &DataSource, query: Query) -> PageResult {
    let (snapshot, activity) = (source.snapshot.get()?, source.get_activity(query.over)?);
    let ClusterSnapshot { load, cluster, .. } = &*snapshot;
    let mut users = Vec::from_iter(&load.users);
    users.sort_by_key(|(_, it)| Reverse((it.held.gpus, it.held.cpus, it.waiting)));
    let mut reasons = Vec::from_iter(&load.reasons);
    reasons.sort_by_key(|(_, count)| Reverse(**count));
    let idle = load.idle.iter().map(|(cause, size)| {
        json!({ "cause": cause, "label": cause.describe(), "gpus": size.gpus, "cpus": size.cpus })
    });
    let waits = activity.waits.iter().map(|(kind, waits)| (kind.to_string(), waits));
    Ok(json!({
        "capacity": load.capacity,
        "allocated": load.allocated,
        "nodes": load.nodes,
        "jobs": load.jobs,
        "user_count": users.len(),
        "users": users[..users.len().min(TOP_USER_COUNT)],
        "reasons": reasons,
        "idle": idle.collect::<Vec<_>>(),
        "reserve": cluster.interactive_pool,
        "maintenance": cluster.maintenance.iter().filter(|it| !it.is_reservation).min_by_key(|window| window.start),
        "score": source.forecasts.get_with_timeout().map(|forecasts| forecasts.score),
        "grid": activity.grid,
        "curves": { "gpus": activity.gpus, "cpus": activity.cpus, "waiting": activity.pending },
        "waits": waits.collect::<Vec<_>>(),
    }))
}
