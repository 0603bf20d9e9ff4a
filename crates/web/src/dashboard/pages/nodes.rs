//! The node map: the jobs on each node, and why its other resources are idle.

use serde::Deserialize;
use serde_json::{Value, json};
use slotwise_api::{JobView, NodeView};
use slotwise_core::insight::IdleResources;
use slotwise_core::{ReservationOwner, Resources};
use slotwise_render::Describe;

use super::common::{PageResult, Paging, Palette};
use crate::dashboard::load::ResourceTotals;
use crate::dashboard::node_search::find_matching_nodes;
use crate::dashboard::source::{ClusterSnapshot, DataSource};

const NODES_PER_PAGE: usize = 240;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    q: String,
    page: usize,
}

pub fn build_nodes_page(source: &DataSource, query: Query) -> PageResult {
    let snapshot = source.snapshot.get()?;
    let nodes = find_matching_nodes(&snapshot, &query.q)?;
    let paging = Paging::new(nodes.len(), query.page, NODES_PER_PAGE);
    let tiles: Vec<Value> =
        nodes[paging.range()].iter().map(|view| build_tile(view, &snapshot)).collect();
    Ok(json!({
        "nodes": tiles,
        "paging": paging,
        "palette": Palette::from_snapshot(&snapshot),
        "licenses": snapshot.cluster.licenses,
    }))
}

fn build_tile(view: &NodeView, snapshot: &ClusterSnapshot) -> Value {
    let node = &view.node;
    let mut jobs = Vec::from_iter(snapshot.iter_allocations(view));
    jobs.sort_by_key(|(job, _)| (&job.account, &job.owner.name, job.job));
    let describe_allocation = |(job, resources): (&JobView, &Resources)| {
        let run = job.run.as_ref()?;
        Some(json!({
            "id": job.job.to_string(),
            "name": job.name,
            "user": job.owner.name,
            "account": job.account,
            "size": ResourceTotals::from(resources),
            "gres": resources.iter_other_gres().collect::<Vec<_>>(),
            "devices": run.devices.gpus,
            "until": job.time_limit.map(|limit| run.start + limit),
        }))
    };
    let idle = snapshot.get_idle_resources(&node.name).iter().map(
        |IdleResources { cause, gpus, cpus, gres, reserved_for }| {
            let (job, label) = match reserved_for {
                Some(ReservationOwner::Job(job)) => (Some(job.to_string()), cause.describe()),
                Some(owner) => (None, format!("reserved for {}", owner.describe())),
                None => (None, cause.describe()),
            };
            json!({ "cause": cause, "label": label, "gpus": gpus, "cpus": cpus, "gres": gres, "job": job })
        },
    );

    let notes = view.note.iter().map(|note| format!("{} ({})", note.text, note.by));
    let notes = notes.chain(view.list_faults());
    json!({
        "name": node.name,
        "state": view.get_state_name(),
        "notes": notes.collect::<Vec<_>>(),
        "models": node.gpus.iter().flat_map(|group| &group.model).collect::<Vec<_>>(),
        "features": node.features,
        "capacity": ResourceTotals::from(&node.capacity()),
        "allocated": ResourceTotals::from(&view.allocated),
        // The allocation bar shows a node's only GPU type.
        "gres": view.list_gres_usage()[usize::from(node.gpus.len() == 1)..],
        "jobs": jobs.into_iter().filter_map(describe_allocation).collect::<Vec<_>>(),
        "private": snapshot.get_private_allocation(view),
        "idle": idle.collect::<Vec<_>>(),
    })
}
