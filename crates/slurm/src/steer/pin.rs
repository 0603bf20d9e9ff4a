//! The settings with which Slurm is told to start a job.

use slotwise_core::{Name, NodeId, hostlist};
use slotwise_engine::StartCommand;

use crate::read::markers::{Setting, Settings, get_requested_nice, has_saved_settings};
use crate::read::{ClusterState, Field, JobRow, Phase, Queue};

/// How far a pinned job is raised above every waiting one. A released job gets half of it, so that
/// one that Slurm cannot start blocks no pin.
const PRIORITY_MARGIN: i64 = 1000;
/// Just within the range of nice values that Slurm accepts.
const MIN_NICE: i64 = -2_000_000_000;

/// The highest priority in Slurm of any job that Slotwise has not told it to start.
pub fn find_top_priority(queue: &Queue) -> i64 {
    let rows = queue.iter().map(|(_, row)| row);
    let waiting = rows.filter(|row| row.phase() == Phase::Pending && !has_saved_settings(row));
    waiting.filter_map(|row| row.get_number(Field::Priority)).max().unwrap_or(0)
}

/// Lets Slurm choose the job's nodes.
pub fn build_release(row: &JobRow, top_priority: i64) -> Settings {
    Settings(vec![raise_priority(row, top_priority + PRIORITY_MARGIN / 2)])
}

/// Confines the job to the nodes of `start`.
pub fn build_pin(
    row: &JobRow,
    start: &StartCommand,
    site: &ClusterState,
    top_priority: i64,
) -> Settings {
    let mut nodes: Vec<Name> = start.run.nodes.iter().map(|it| it.node.clone()).collect();
    nodes.sort_unstable();
    let mut settings = vec![raise_priority(row, top_priority + PRIORITY_MARGIN)];
    let ids: Vec<NodeId> = nodes.iter().filter_map(|name| site.cluster.find_node(name)).collect();
    // When Slurm tries a job in a partition that lacks its required nodes, it withholds those nodes
    // for the rest of that cycle, even from the job itself.
    let may_require = site
        .iter_partitions_of(row)
        .all(|partition| ids.iter().all(|id| partition.members.contains(id)));
    // With `--distribution=arbitrary`, the user's own list also maps tasks to nodes.
    if may_require && start.job.request.include != nodes {
        settings.push((Setting::RequiredNodes, hostlist::compress(&nodes)));
    }
    // A job with a range of node counts takes other nodes besides the required ones.
    if !may_require || row.get_max_nodes() > Some(nodes.len() as u32) {
        let names = site.cluster.nodes().iter().map(|node| node.name.clone());
        let others: Vec<Name> = names.filter(|name| nodes.binary_search(name).is_err()).collect();
        settings.push((Setting::ExcludedNodes, hostlist::compress(&others)));
    }
    // Slurm holds a job whose required nodes lack the features that it prefers.
    let mut features = ids.iter().map(|id| &site.cluster.node(*id).features);
    let prefer = start.job.request.placement().prefer.as_ref();
    if prefer.is_some_and(|prefer| !features.all(|it| prefer.is_met_by(it))) {
        settings.push((Setting::Prefer, String::new()));
    }
    Settings(settings)
}

/// Slurm examines only the head of its queue. A nice value moves a job there as a priority would
/// but, unlike a priority, releases no hold and is undone in one step. It is no lower than needed,
/// because accounting keeps the priority of a job that ends before it is restored.
fn raise_priority(row: &JobRow, target: i64) -> (Setting, String) {
    let priority = row.get_number(Field::Priority).unwrap_or(0i64);
    // A positive nice value may have pushed the priority below its minimum.
    let nice = i64::from(get_requested_nice(row).min(0)) - (target - priority).max(0);
    (Setting::Nice, nice.max(MIN_NICE).to_string())
}
