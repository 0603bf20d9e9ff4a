//! Converts advance reservations to periods in which the policy may not use some nodes.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;
use slotwise_core::{Cluster, Duration, NodeId, Time, Window};
use slotwise_formats::trace::{AdvanceReservation, Trace, TraceJob};

use super::{find_recorded_period, merge_windows, resolve_recorded_nodes};
use crate::Interval;

/// A node that is idle for at most this long between two jobs of reservations counts as reserved.
const MAX_INFERRED_GAP: Duration = Duration::hours(1);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ReservationCounts {
    /// The jobs that ran in a reservation.
    pub jobs: usize,
    /// The periods in which nodes are withheld from other jobs.
    pub periods: usize,
    /// The trace does not list its reservations, so `periods` only cover those jobs' runs.
    pub are_inferred: bool,
    /// The reservations of licenses, or of a part of their nodes, which are not withheld.
    pub partial: usize,
}

/// From `time` on, the scheduler knows that `nodes` are reserved during `window`.
#[derive(Clone, Debug)]
pub(super) struct Announcement {
    pub time: Time,
    pub window: Window,
    pub nodes: Vec<NodeId>,
}

/// Returns the announcements in order of time.
pub(super) fn list_announcements(
    trace: &Trace,
    cluster: &Cluster,
) -> (Vec<Announcement>, ReservationCounts) {
    let mut counts = ReservationCounts {
        jobs: trace.jobs.iter().filter(|job| is_in_reservation(job)).count(),
        are_inferred: trace.reservations.is_none(),
        ..ReservationCounts::default()
    };
    let mut announcements = match &trace.reservations {
        Some(reservations) => {
            let period = find_recorded_period(trace);
            let overlapping = reservations.iter().filter(|it| it.window.overlaps(period));
            overlapping.filter_map(|it| convert(it, period, cluster, &mut counts)).collect()
        }
        None => infer_from_runs(&trace.jobs, cluster),
    };
    counts.periods = announcements.len();
    estimate_creation_times(&mut announcements, &trace.jobs, cluster);
    announcements.sort_by_key(|announcement| announcement.time);
    (announcements, counts)
}

fn is_in_reservation(job: &TraceJob) -> bool {
    job.recorded.as_ref().is_some_and(|run| run.in_reservation)
}

/// Returns `None` unless `reservation` holds whole nodes of `cluster`.
fn convert(
    reservation: &AdvanceReservation,
    period: Window,
    cluster: &Cluster,
    counts: &mut ReservationCounts,
) -> Option<Announcement> {
    let AdvanceReservation { window, nodes, cpus, has_licenses, .. } = reservation;
    let nodes: Vec<NodeId> = nodes.iter().filter_map(|name| cluster.find_node(name)).collect();
    let capacity: u64 = nodes.iter().map(|node| u64::from(cluster.node(*node).cpus)).sum();
    let has_whole_nodes = cpus.is_none_or(|cpus| cpus >= capacity);
    counts.partial += usize::from(*has_licenses || !has_whole_nodes);
    let end = if window.end == Time::MAX { period.end } else { window.end };
    let window = Window { end, ..*window };
    (has_whole_nodes && !nodes.is_empty()).then_some(Announcement {
        time: Time::MIN,
        window,
        nodes,
    })
}

fn infer_from_runs(jobs: &[TraceJob], cluster: &Cluster) -> Vec<Announcement> {
    let runs = jobs.iter().filter(|job| is_in_reservation(job)).flat_map(|job| {
        let window = Interval::from_recorded(job).map(Window::from);
        resolve_recorded_nodes(job, cluster)
            .into_iter()
            .filter_map(move |node| Some((node, window?)))
    });
    let mut nodes_by_window: BTreeMap<(Time, Time), Vec<NodeId>> = BTreeMap::new();
    for (node, window) in merge_windows(runs, MAX_INFERRED_GAP) {
        nodes_by_window.entry((window.start, window.end)).or_default().push(node);
    }
    let to_announcement = |((start, end), nodes)| Announcement {
        time: Time::MIN,
        window: Window { start, end },
        nodes,
    };
    nodes_by_window.into_iter().map(to_announcement).collect()
}

/// Accounting does not record when a reservation was created. It cannot have existed when another
/// job started on its nodes with a time limit that reaches into it.
fn estimate_creation_times(
    announcements: &mut [Announcement],
    jobs: &[TraceJob],
    cluster: &Cluster,
) {
    if announcements.is_empty() {
        return;
    }
    announcements.sort_by_key(|announcement| announcement.window.start);
    let mut starts_by_node: FxHashMap<NodeId, Vec<(Time, usize)>> = FxHashMap::default();
    for (index, Announcement { window, nodes, .. }) in announcements.iter().enumerate() {
        nodes
            .iter()
            .for_each(|it| starts_by_node.entry(*it).or_default().push((window.start, index)));
    }
    for job in jobs.iter().filter(|job| !is_in_reservation(job)) {
        let Some(run) = &job.recorded else { continue };
        let planned_end = job.time_limit.map_or(Time::MAX, |limit| run.start + limit);
        for node in resolve_recorded_nodes(job, cluster) {
            let starts = starts_by_node.get(&node).map_or(&[][..], Vec::as_slice);
            let later = &starts[starts.partition_point(|(start, _)| *start <= run.start)..];
            for (_, index) in later.iter().take_while(|(start, _)| *start < planned_end) {
                let time = &mut announcements[*index].time;
                *time = (*time).max(run.start + Duration(1));
            }
        }
    }
}
