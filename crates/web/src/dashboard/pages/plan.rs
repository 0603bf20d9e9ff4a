//! The plan as a timeline, with one row for each node.

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::{Value, json};
use slotwise_api::{MaintenanceView, NodeView};
use slotwise_core::insight::IdleCause;
use slotwise_core::{Duration, Name, Resources, Time, Window};

use super::common::{PageResult, Paging, Palette};
use super::lanes::Lanes;
use super::planned_jobs::PlannedJobs;
use crate::dashboard::node_search::find_matching_nodes;
use crate::dashboard::source::{ClusterSnapshot, DataSource, HORIZON};

const NODES_PER_PAGE: usize = 64;
/// More blocks would be indistinguishable, and would slow the page.
const MAX_BLOCKS: usize = 4000;
const NEXT_START_COUNT: usize = 10;
const MAX_UNASSIGNED_ROWS: usize = 20;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    q: String,
    page: usize,
    hours: Option<u16>,
    /// Draw cores even on nodes that have GPUs.
    cores: bool,
}

struct Row<'a> {
    view: &'a NodeView,
    counts_cores: bool,
    lanes: Lanes,
    /// For each block: the index into the list of jobs, the first lane, and the lane after the
    /// last.
    blocks: Vec<(usize, i32, i32)>,
}

impl<'a> Row<'a> {
    fn new(view: &'a NodeView, cores: bool) -> Row<'a> {
        let counts_cores = cores || view.node.gpus.is_empty();
        let lanes = Lanes::new(count_lanes(&view.node.capacity(), counts_cores));
        Row { view, counts_cores, lanes, blocks: Vec::new() }
    }

    fn into_json(self, snapshot: &ClusterSnapshot) -> Value {
        let (name, maintenance) = (&self.view.node.name, &snapshot.cluster.maintenance);
        let interactive_pool = snapshot
            .get_idle_resources(name)
            .iter()
            .filter(|part| part.cause == IdleCause::InteractivePool);
        let interactive_pool =
            interactive_pool.map(|part| if self.counts_cores { part.cpus } else { part.gpus });
        let windows =
            maintenance.iter().filter(|it| it.nodes.is_empty() || it.nodes.contains(name));
        let describe_window = |MaintenanceView { name, start, end, is_reservation, .. }: &_| {
            let kind = if *is_reservation { "reservation" } else { "maintenance" };
            json!({ "kind": kind, "name": name, "start": start, "end": end })
        };
        let private = snapshot.get_private_allocation(self.view);
        json!({
            "name": name,
            "state": self.view.get_state_name(),
            "private": if self.counts_cores { private.cpus } else { private.gpus },
            "lanes": count_lanes(&self.view.node.capacity(), self.counts_cores),
            "reserve": interactive_pool.sum::<u32>(),
            "blocks": self.blocks,
            "windows": windows.map(describe_window).collect::<Vec<_>>(),
        })
    }
}

fn count_lanes(amount: &Resources, counts_cores: bool) -> i32 {
    if counts_cores { amount.cpus } else { amount.gpu_count() }
}

pub fn build_plan_page(source: &DataSource, query: Query) -> PageResult {
    let (snapshot, plan) = (source.snapshot.get()?, source.plan.get()?);
    let duration = Duration::hours(query.hours.unwrap_or(24).max(1).into()).min(HORIZON);
    let window = Window::from_duration(plan.now, duration);
    let nodes = find_matching_nodes(&snapshot, &query.q)?;
    let paging = Paging::new(nodes.len(), query.page, NODES_PER_PAGE);
    let mut rows: Vec<Row> =
        nodes[paging.range()].iter().map(|it| Row::new(it, query.cores)).collect();
    let forecasts = source.forecasts.get_with_timeout();
    let planned = PlannedJobs {
        entries: &plan.entries,
        queue: &snapshot.queue,
        forecasts: forecasts.as_deref(),
    };
    let (jobs, cut_at) = lay_out(&planned, window.end, &mut rows);
    let unassigned = planned.list_unassigned(snapshot.queue.search(&query.q)?.jobs());
    let rows = rows.into_iter().map(|row| row.into_json(&snapshot));
    Ok(json!({
        "start": window.start,
        "end": window.end,
        "cut_at": cut_at,
        "jobs": jobs,
        "rows": rows.collect::<Vec<_>>(),
        "next": planned.describe_next_starts(NEXT_START_COUNT),
        "unassigned": Vec::from_iter(unassigned.iter().take(MAX_UNASSIGNED_ROWS).map(|it| it.describe())),
        "unassigned_count": unassigned.len(),
        "has_gpus": snapshot.load.capacity.gpus > 0,
        "paging": paging,
        "palette": Palette::from_snapshot(&snapshot),
    }))
}

/// Adds the blocks of `planned` to `rows`. Returns the jobs that were drawn, and the start time of
/// the first job omitted because of `MAX_BLOCKS`.
fn lay_out(planned: &PlannedJobs, until: Time, rows: &mut [Row]) -> (Vec<Value>, Option<Time>) {
    let row_indexes: FxHashMap<&Name, usize> =
        rows.iter().map(|row| &row.view.node.name).zip(0..).collect();
    let (mut jobs, mut block_count) = (Vec::new(), 0);
    for entry in planned.entries.iter().take_while(|entry| entry.start < until) {
        if block_count >= MAX_BLOCKS {
            return (jobs, Some(entry.start));
        }
        let (previous_block_count, time) =
            (block_count, Window { start: entry.start, end: entry.end });
        for allocation in &entry.nodes {
            let Some(row) = row_indexes.get(&allocation.node).map(|index| &mut rows[*index]) else {
                continue;
            };
            let ranges =
                row.lanes.allocate(count_lanes(&allocation.resources, row.counts_cores), time);
            block_count += ranges.len();
            row.blocks.extend(ranges.into_iter().map(|range| (jobs.len(), range.start, range.end)));
        }
        jobs.extend((block_count > previous_block_count).then(|| planned.describe_entry(entry)));
    }
    (jobs, None)
}
