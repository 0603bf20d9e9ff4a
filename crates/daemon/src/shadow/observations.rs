//! What a simulation needs to know of the past, and the job records do not keep.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use slotwise_core::policy::{AdvanceReservation, Maintenance};
use slotwise_core::{Dependency, JobId, JobRef, Name, NodeState, Scheduler, Time};
use slotwise_engine::{ExternalJob, ExternalState, ReasonKind};

/// Beyond these limits the oldest observations are dropped, and reports start after them.
const MAX_ENDED_JOB_NOTES: usize = 100_000;
const MAX_CLUSTER_CHANGES: usize = 10_000;
/// Beyond this, the last two intervals are merged.
const MAX_BLOCKED_INTERVALS: usize = 8;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Observations {
    /// The observations are complete from this time.
    pub since: Time,
    /// Only for jobs that were blocked or cannot be placed.
    notes: BTreeMap<JobId, JobNote>,
    /// The state at `since`.
    pub initial_cluster: ClusterChange,
    /// Ordered by time.
    pub cluster_changes: Vec<ClusterChange>,
    /// The state after the last change.
    latest_cluster: ClusterChange,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobNote {
    last_observed: Time,
    blocked: BlockedIntervals,
    /// The intervals of the array tasks that differ from `blocked`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    blocked_tasks: BTreeMap<u32, BlockedIntervals>,
    /// As first observed. The external scheduler removes each condition once it is satisfied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dependency: Option<Dependency>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release_cause: Option<Name>,
}

/// The ordered `(start, end)` intervals in which a job could not start under any policy.
type BlockedIntervals = Vec<(Time, Time)>;

/// The parts of the cluster's state that changed at `time`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterChange {
    pub time: Time,
    pub nodes: BTreeMap<Name, NodeState>,
    /// `None` removes the window.
    pub maintenance: BTreeMap<Name, Option<ObservedWindow>>,
}

/// A [`Maintenance`] whose reservation is serialized too.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ObservedWindow {
    window: Maintenance,
    #[serde(default)]
    reservation: Option<Box<AdvanceReservation>>,
}

impl ObservedWindow {
    fn new(window: &Maintenance) -> ObservedWindow {
        let mut window = window.clone();
        ObservedWindow { reservation: window.reservation.take(), window }
    }

    pub fn to_maintenance(&self) -> Maintenance {
        Maintenance { reservation: self.reservation.clone(), ..self.window.clone() }
    }
}

impl ClusterChange {
    pub fn merge(&mut self, later: &ClusterChange) {
        self.time = later.time;
        self.nodes.extend(later.nodes.clone());
        self.maintenance.extend(later.maintenance.clone());
        self.maintenance.retain(|_, window| window.is_some());
    }
}

impl JobNote {
    pub fn get_blocked_intervals(&self, job: JobRef) -> &[(Time, Time)] {
        job.task.and_then(|task| self.blocked_tasks.get(&task)).unwrap_or(&self.blocked)
    }

    /// Records that from `now`, `job` is blocked until `end`, which may be `now`.
    fn set_blocked(&mut self, job: JobRef, now: Time, end: Time) {
        let mut intervals = self.get_blocked_intervals(job).to_vec();
        let is_full = intervals.len() >= MAX_BLOCKED_INTERVALS;
        match intervals.last_mut() {
            Some((_, last_end)) if *last_end > now || (is_full && end > now) => *last_end = end,
            _ if end > now => intervals.push((now, end)),
            _ => return,
        }
        match job.task {
            Some(task) => drop(self.blocked_tasks.insert(task, intervals)),
            None => self.blocked = intervals,
        }
    }
}

impl Observations {
    pub fn new(since: Time) -> Observations {
        Observations { since, ..Observations::default() }
    }

    pub fn get_note(&self, id: JobId) -> Option<&JobNote> {
        self.notes.get(&id)
    }

    /// `is_known` is false at the job's first report. Returns whether anything was recorded.
    pub fn observe_job(&mut self, external: &ExternalJob, is_known: bool, now: Time) -> bool {
        let ExternalJob { job, state, release_cause, .. } = external;
        let blocked_until = match state {
            ExternalState::Pending { reason, .. } => {
                let is_blocked = job.hold.is_some()
                    || job.dependency.is_some()
                    || reason.kind != ReasonKind::Other;
                Some(if is_blocked { Time::MAX } else { job.begin.unwrap_or(now).max(now) })
            }
            _ => None,
        };
        if blocked_until <= Some(now) && release_cause.is_none() && self.get_note(job.id).is_none()
        {
            return false;
        }
        let note = self.notes.entry(job.id).or_default();
        note.last_observed = now;
        if let Some(end) = blocked_until {
            let is_blocked_since_submission = !is_known && end > now;
            let start = if is_blocked_since_submission { job.submitted.min(now) } else { now };
            note.set_blocked(external.reference(), start, end);
            note.dependency = note.dependency.take().or_else(|| job.dependency.clone());
        }
        // Once a job has started, the external scheduler reports its allocation, not its request.
        if blocked_until.is_some() || (!is_known && note.release_cause.is_none()) {
            note.release_cause.clone_from(release_cause);
        }
        true
    }

    /// Returns whether anything was recorded.
    pub fn observe_cluster(&mut self, core: &Scheduler, now: Time) -> bool {
        let (cluster, windows) = (core.cluster(), &core.policy().maintenance);
        let ClusterChange { nodes, maintenance, .. } = &self.latest_cluster;
        let states = cluster.ids().map(|id| (cluster.node(id).name.clone(), core.node_state(id)));
        let names = windows.keys().chain(maintenance.keys());
        let change = ClusterChange {
            time: now,
            nodes: states.filter(|(name, state)| nodes.get(name) != Some(state)).collect(),
            maintenance: (names
                .map(|name| (name.clone(), windows.get(name).map(ObservedWindow::new))))
            .filter(|(name, window)| maintenance.get(name) != Some(window))
            .collect(),
        };
        if change.nodes.is_empty() && change.maintenance.is_empty() {
            return false;
        }
        self.latest_cluster.merge(&change);
        self.cluster_changes.push(change);
        true
    }

    /// Drops what no report that starts at `min_start` or later needs.
    pub fn prune(&mut self, min_start: Time, is_active: impl Fn(JobId) -> bool) {
        let ended = self.notes.iter().filter(|(id, _)| !is_active(**id));
        let mut ended_times: Vec<Time> = ended.map(|(_, note)| note.last_observed).collect();
        let newest_dropped_note = (ended_times.len().checked_sub(MAX_ENDED_JOB_NOTES + 1))
            .map(|index| *ended_times.select_nth_unstable(index).1);
        let newest_dropped_change = self.cluster_changes.iter().rev().nth(MAX_CLUSTER_CHANGES);
        let limits =
            [Some(min_start), newest_dropped_note, newest_dropped_change.map(|it| it.time)];
        self.advance_start(limits.into_iter().flatten().max().unwrap_or(min_start));
        self.notes.retain(|id, note| note.last_observed >= self.since || is_active(*id));
    }

    /// Moves `since` forward to `start`, and merges the changes until then into the initial state.
    pub fn advance_start(&mut self, start: Time) {
        self.since = self.since.max(start);
        let count = self.cluster_changes.partition_point(|change| change.time <= self.since);
        self.cluster_changes.drain(..count).for_each(|it| self.initial_cluster.merge(&it));
    }
}
