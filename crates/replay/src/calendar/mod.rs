//! What a replay takes from the record whatever the policy: the warm-up, node outages, advance
//! reservations, and the runs inside those reservations.

mod playback;
mod reservations;

use serde::Serialize;
use slotwise_core::{Cluster, Duration, NodeId, NodeState, Time, Window, hostlist};
use slotwise_formats::trace::{Outage, RecordedRun, Trace, TraceJob};

pub(crate) use playback::{Playback, build_recorded_run};
pub use reservations::ReservationCounts;

use crate::{Error, Interval};
use reservations::Announcement;

/// A smaller trace gets no warm-up by default, because it has no jobs to spare.
const MIN_JOB_COUNT_FOR_WARM_UP: usize = 1000;
const MIN_PERIOD_FOR_WARM_UP: Duration = Duration::days(1);
/// The default warm-up is this fraction of the period, up to the default half-life of usage.
const WARM_UP_FRACTION: f64 = 0.2;
const MAX_DEFAULT_WARM_UP: Duration = Duration::days(7);

#[derive(Clone, Debug, Default, Serialize)]
pub struct Calendar {
    pub warm_up: Option<WarmUp>,
    /// The number of outages of the cluster's nodes. `None` if the trace does not record them.
    pub outages: Option<usize>,
    pub reservations: ReservationCounts,
    /// Both in order of time.
    #[serde(skip)]
    node_changes: Vec<(Time, NodeId, NodeState)>,
    #[serde(skip)]
    announcements: Vec<Announcement>,
}

/// The first part of a trace, which builds up running jobs, a queue and fair-share usage. Policies
/// are not compared on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct WarmUp {
    pub duration: Duration,
    pub end: Time,
    /// The number of jobs submitted before `end`.
    pub jobs: usize,
    /// Until `end`, jobs start as recorded and the policy decides nothing. Requires node lists.
    pub follows_record: bool,
}

impl Calendar {
    /// `warm_up` is the duration of the warm-up, or `None` for the default.
    pub(crate) fn new(
        trace: &Trace,
        cluster: &Cluster,
        warm_up: Option<Duration>,
    ) -> Result<Calendar, Error> {
        let outages = trace.outages.as_ref().map(|list| merge_outages(list, trace, cluster));
        let mut node_changes: Vec<_> = (outages.iter().flatten())
            .flat_map(|&(node, Window { start, end })| {
                [(start, node, NodeState::Drained), (end, node, NodeState::Up)]
            })
            .collect();
        node_changes.sort_by_key(|(time, ..)| *time);
        let (announcements, reservations) = reservations::list_announcements(trace, cluster);
        Ok(Calendar {
            warm_up: WarmUp::new(trace, cluster, warm_up)?,
            outages: outages.as_ref().map(Vec::len),
            reservations,
            node_changes,
            announcements,
        })
    }

    /// Whether policies are compared on `job`: it arrives after the warm-up, outside reservations.
    pub fn is_measured(&self, job: &TraceJob) -> bool {
        self.warm_up.is_none_or(|warm_up| job.submitted >= warm_up.end)
            && !job.recorded.as_ref().is_some_and(|run| run.in_reservation)
    }

    /// Returns the recorded run of `job` if the replay repeats it.
    pub(crate) fn get_fixed_run<'a>(&self, job: &'a TraceJob) -> Option<&'a RecordedRun> {
        job.recorded.as_ref().filter(|run| run.in_reservation || run.start < self.first_cycle())
    }

    /// The time from which the policy decides.
    pub(crate) fn first_cycle(&self) -> Time {
        self.warm_up.filter(|it| it.follows_record).map_or(Time::MIN, |it| it.end)
    }

    /// Applies `convert`, which must be monotonic, to the times of outages and reservations.
    pub(crate) fn convert_times(&mut self, convert: impl Fn(Time) -> Time) {
        self.node_changes.iter_mut().for_each(|(time, ..)| *time = convert(*time));
        for Announcement { time, window, .. } in &mut self.announcements {
            [time, &mut window.start, &mut window.end]
                .into_iter()
                .for_each(|it| *it = convert(*it));
        }
    }
}

impl WarmUp {
    fn new(
        trace: &Trace,
        cluster: &Cluster,
        duration: Option<Duration>,
    ) -> Result<Option<WarmUp>, Error> {
        let Window { start, end: last_submit } = find_complete_period(trace);
        let is_large = trace.jobs.len() >= MIN_JOB_COUNT_FOR_WARM_UP
            && last_submit - start >= MIN_PERIOD_FOR_WARM_UP;
        let default = (trace.format.is_accounting() && is_large)
            .then(|| (last_submit - start).scaled(WARM_UP_FRACTION).min(MAX_DEFAULT_WARM_UP));
        let Some(duration) = duration.or(default).filter(|it| *it > Duration::ZERO) else {
            return Ok(None);
        };
        let end = start + duration;
        if end > last_submit {
            return Err(Error::LongWarmUp((last_submit - start).max(Duration::ZERO)));
        }
        let jobs = &trace.jobs[..trace.jobs.partition_point(|job| job.submitted < end)];
        let has_nodes = |job: &&TraceJob| !resolve_recorded_nodes(job, cluster).is_empty();
        let follows_record = jobs.iter().filter(has_nodes).count() * 2 > jobs.len();
        Ok(Some(WarmUp { duration, end, jobs: jobs.len(), follows_record }))
    }
}

/// Returns the period, up to the last submission, for which `trace` has every job. Accounting has
/// earlier jobs only if they ended in the exported period, so that begins at about the first end.
fn find_complete_period(trace: &Trace) -> Window {
    let [first, end] = [trace.jobs.first(), trace.jobs.last()]
        .map(|job| job.map(|job| job.submitted).unwrap_or_default());
    let jobs = if trace.format.is_accounting() { &trace.jobs[..] } else { &[] };
    let first_end = jobs.iter().filter_map(Interval::from_recorded).map(|run| run.end).min();
    Window { start: first_end.unwrap_or(first), end }
}

/// Returns the period from the first submission to the last recorded event.
fn find_recorded_period(trace: &Trace) -> Window {
    let start = trace.jobs.first().map(|job| job.submitted).unwrap_or_default();
    let get_end = |job: &TraceJob| Interval::from_recorded(job).map_or(job.submitted, |it| it.end);
    Window { start, end: trace.jobs.iter().map(get_end).fold(start, Time::max) }
}

/// Returns the disjoint outages of the nodes of `cluster` that overlap the trace. One that had not
/// ended lasts until the trace's last event.
fn merge_outages(outages: &[Outage], trace: &Trace, cluster: &Cluster) -> Vec<(NodeId, Window)> {
    let period = find_recorded_period(trace);
    let windows = outages.iter().filter(|it| it.window.overlaps(period)).filter_map(|outage| {
        let end = if outage.window.end == Time::MAX { period.end } else { outage.window.end };
        Some((cluster.find_node(&outage.node)?, Window { end, ..outage.window }))
    });
    merge_windows(windows, Duration::ZERO)
}

/// Merges each node's `windows` that are at most `max_gap` apart.
fn merge_windows(
    windows: impl Iterator<Item = (NodeId, Window)>,
    max_gap: Duration,
) -> Vec<(NodeId, Window)> {
    let mut windows: Vec<_> = windows.filter(|(_, window)| window.start < window.end).collect();
    windows.sort_by_key(|(node, window)| (*node, window.start));
    windows.dedup_by(|(node, later), (previous_node, earlier)| {
        let is_adjacent = node == previous_node && later.start <= earlier.end + max_gap;
        if is_adjacent {
            earlier.end = earlier.end.max(later.end);
        }
        is_adjacent
    });
    windows
}

/// Returns the recorded nodes of `job` that `cluster` has.
pub(crate) fn resolve_recorded_nodes(job: &TraceJob, cluster: &Cluster) -> Vec<NodeId> {
    let list = job.recorded.as_ref().and_then(|run| run.nodes.as_deref()).unwrap_or_default();
    let names = hostlist::expand(list).unwrap_or_default();
    names.iter().filter_map(|name| cluster.find_node(name)).collect()
}
