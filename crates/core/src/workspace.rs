//! Memory that scheduling cycles reuse, and the cached result of the last dry run.

use std::cell::Cell;
use std::fmt;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::plan::Slot;
use crate::tentative_plan::TentativePlan;
use crate::{
    BlockingReservation, Duration, JobRef, Name, NodeCounts, NodeId, ResourceVector, Time, Window,
};

#[derive(Default)]
pub(crate) struct Workspace {
    pub tentative: TentativePlan,
    /// Set while `tentative` holds the reservations of a dry run on the current state.
    pub dry_run: Option<DryRunResult>,
}

#[derive(Default)]
pub(crate) struct DryRunResult {
    pub would_start: FxHashSet<JobRef>,
    /// The first job blocked by resources in each partition.
    pub first_blocked: Vec<JobRef>,
    pub pool_reservations: Vec<Slot>,
    pub reservations_by_node: FxHashMap<NodeId, Vec<(Window, JobRef)>>,
    /// When each job whose reservation may be postponed could start.
    pub earliest_starts: FxHashMap<JobRef, Time>,
    /// Computed on first use.
    pub usage: Option<UsageByNode>,
    /// Node counts by shape id, excluding the nodes that have enough free resources.
    pub shortages: FxHashMap<usize, NodeCounts>,
    /// Node counts and the blocking reservation by (shape id, time limit), for the jobs that have
    /// no reservation.
    pub availability: FxHashMap<(usize, Duration), (NodeCounts, Option<BlockingReservation>)>,
}

/// What each user's running jobs hold on each node.
pub(crate) type UsageByNode = FxHashMap<NodeId, Vec<(Name, ResourceVector)>>;

impl DryRunResult {
    /// Explanations state this start, not the postponed one, so that advice delays nobody.
    pub fn get_earliest_start(&self, job: JobRef, reserved_start: Time) -> Time {
        self.earliest_starts.get(&job).map_or(reserved_start, |it| reserved_start.min(*it))
    }
}

/// Holds a [`Workspace`] between uses. It is only a cache, so it can be used through a shared
/// reference, and a clone is empty.
#[derive(Default)]
pub(crate) struct WorkspaceCache(Cell<Option<Box<Workspace>>>);

impl WorkspaceCache {
    pub fn take(&self) -> Box<Workspace> {
        self.0.take().unwrap_or_default()
    }

    pub fn put(&self, workspace: Box<Workspace>) {
        self.0.set(Some(workspace));
    }

    #[inline]
    pub fn discard_dry_run(&mut self) {
        if let Some(workspace) = self.0.get_mut() {
            workspace.dry_run = None;
        }
    }
}

impl Clone for WorkspaceCache {
    fn clone(&self) -> WorkspaceCache {
        WorkspaceCache::default()
    }
}

impl fmt::Debug for WorkspaceCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkspaceCache").finish_non_exhaustive()
    }
}
