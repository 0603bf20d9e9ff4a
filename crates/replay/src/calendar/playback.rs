//! Applies a calendar to the scheduler of one replay.

use slotwise_core::policy::{Maintenance, NodeList, Timestamp, ValidationError};
use slotwise_core::{
    Cluster, Gres, GresId, NodeId, NodeState, Request, Resources, Run, Scheduler, StartKind, Time,
};
use slotwise_formats::trace::TraceJob;

use super::reservations::Announcement;
use super::{Calendar, resolve_recorded_nodes};

/// The events of a calendar that have not happened yet.
pub(crate) struct Playback<'a> {
    node_changes: &'a [(Time, NodeId, NodeState)],
    announcements: &'a [Announcement],
    /// The start and the trace index of each fixed run, the earliest last.
    fixed_starts: Vec<(Time, usize)>,
    first_cycle: Time,
}

impl<'a> Playback<'a> {
    pub fn new(calendar: &'a Calendar, jobs: &[TraceJob]) -> Playback<'a> {
        let get_fixed_start = |(index, job)| Some((calendar.get_fixed_run(job)?.start, index));
        let mut fixed_starts: Vec<_> =
            jobs.iter().enumerate().filter_map(get_fixed_start).collect();
        fixed_starts.sort_unstable_by(|one, other| other.cmp(one));
        Playback {
            node_changes: &calendar.node_changes,
            announcements: &calendar.announcements,
            fixed_starts,
            first_cycle: calendar.first_cycle(),
        }
    }

    pub fn peek_fixed_start(&self) -> Option<Time> {
        self.fixed_starts.last().map(|(start, _)| *start)
    }

    /// Returns the trace index of the next job whose fixed run starts by `now`.
    pub fn pop_fixed_start(&mut self, now: Time) -> Option<usize> {
        self.fixed_starts.pop_if(|(start, _)| *start <= now).map(|(_, index)| index)
    }

    /// Returns the next time after `now` at which the nodes that a cycle may use change.
    pub fn peek_change_time(&self, now: Time) -> Option<Time> {
        if now < self.first_cycle {
            return Some(self.first_cycle);
        }
        let announcement = self.announcements.first().map(|announcement| announcement.time);
        self.node_changes.first().map(|(time, ..)| *time).into_iter().chain(announcement).min()
    }

    /// Applies the outages and reservations that are known by `now`.
    pub fn apply_changes(
        &mut self,
        scheduler: &mut Scheduler,
        now: Time,
    ) -> Result<(), ValidationError> {
        let due_count = self.node_changes.partition_point(|(time, ..)| *time <= now);
        for (_, node, state) in self.node_changes.split_off(..due_count).unwrap_or_default() {
            scheduler.set_node_state(*node, *state, now);
        }
        let remaining_count = self.announcements.len();
        let due_count = self.announcements.partition_point(|it| it.time <= now);
        let Some(due @ [_, ..]) = self.announcements.split_off(..due_count) else { return Ok(()) };
        let (cluster, mut policy) = (scheduler.cluster().clone(), scheduler.policy().clone());
        for (index, Announcement { window, nodes, .. }) in due.iter().enumerate() {
            let names = nodes.iter().map(|node| cluster.node(*node).name.clone());
            let maintenance = Maintenance {
                reservation: None,
                nodes: Some(NodeList(names.collect())),
                start: Timestamp(window.start),
                end: Timestamp(window.end),
            };
            let name = format!("reservation-{}", remaining_count - index);
            policy.maintenance.insert(name.into(), maintenance);
        }
        policy.maintenance.retain(|_, it| it.end.0 > now.max(it.start.0));
        scheduler.reconfigure(cluster, policy, now)
    }
}

/// Returns a run of `job` from `now`, with the resources of `request` on each of its recorded nodes
/// that `cluster` has.
pub(crate) fn build_recorded_run(
    job: &TraceJob,
    request: &Request,
    cluster: &Cluster,
    now: Time,
) -> Run {
    let model = job.recorded.as_ref().and_then(|run| run.gpu_model.clone());
    let gpus = Gres { id: GresId::from_gpu_model(model), count: job.shape.gpus.into() };
    let resources = Resources {
        cpus: i32::try_from(job.shape.cpus).unwrap_or(i32::MAX),
        memory_mb: i32::try_from(job.shape.memory_mb).unwrap_or(i32::MAX),
        gres: [gpus].into_iter().filter(|it| it.count > 0).chain(request.gres.clone()).collect(),
    };
    let allocate = |id: NodeId| {
        let node = cluster.node(id);
        let capacity = node.to_vector(&node.capacity());
        // A job's share of each node is a mean, which may exceed the capacity of a small node.
        let share = node.to_vector(&resources).component_min(&capacity);
        (id, if request.exclusive { capacity } else { share })
    };
    Run {
        start: now,
        allocation: resolve_recorded_nodes(job, cluster).into_iter().map(allocate).collect(),
        partition: job.partition.clone().unwrap_or_default(),
        kind: StartKind::External,
    }
}
