//! The scheduler: its parts, and the transitions that keep them consistent with each other.
//!
//! `events` has the public entry points. [`Scheduler::run_cycle`], in `cycle`, makes the decisions.

mod arrays;
mod events;
mod pending;
mod queries;
mod running;
mod snapshot;

use std::sync::Arc;

pub use snapshot::SchedulerSnapshot;

use crate::accounting::Accounting;
use crate::admission::Admitter;
use crate::dependencies::{DependencyEvaluator, DependencyGraph};
use crate::guarantees::GuaranteeTable;
use crate::jobs::JobTable;
use crate::plan::Plan;
use crate::policy::ValidationError;
use crate::pool_layout::PoolLayout;
use crate::queue::Queue;
use crate::resolved_config::ResolvedConfig;
use crate::running_index::RunningIndex;
use crate::workspace::WorkspaceCache;
use crate::{Cluster, Decision, Policy, Time};

/// Consumes events and returns decisions from [`Scheduler::run_cycle`]. If `now` goes backwards,
/// the scheduler's clock does not. A clone is an independent copy, suitable for simulation.
#[derive(Clone, Debug)]
pub struct Scheduler {
    pub(crate) config: Arc<ResolvedConfig>,
    pub(crate) admitter: Admitter,
    pub(crate) accounting: Accounting,
    pub(crate) jobs: JobTable,
    pub(crate) dependencies: DependencyGraph,
    pub(crate) queue: Queue,
    pub(crate) running: RunningIndex,
    pub(crate) guarantees: GuaranteeTable,
    pub(crate) plan: Plan,
    pub(crate) pool_layout: PoolLayout,
    /// Decisions for the next cycle to return.
    pub(crate) decisions: Vec<Decision>,
    pub(crate) workspace: WorkspaceCache,
}

impl Scheduler {
    pub fn new(cluster: Cluster, policy: Policy, now: Time) -> Result<Scheduler, ValidationError> {
        policy.validate(&cluster)?;
        let config = Arc::new(ResolvedConfig::new(cluster, policy));
        Ok(Scheduler {
            admitter: Admitter::new(&config),
            accounting: Accounting::new(&config, now),
            jobs: JobTable::default(),
            dependencies: DependencyGraph::default(),
            queue: Queue::new(config.policy.flood_control.clone()),
            running: RunningIndex::default(),
            guarantees: GuaranteeTable::default(),
            plan: Plan::new(&config, now),
            pool_layout: PoolLayout::default(),
            decisions: Vec::new(),
            workspace: WorkspaceCache::default(),
            config,
        })
    }

    /// Every change to the scheduler goes through here: it advances the clock, runs `handle`, and
    /// then brings the other jobs and the plan up to date.
    #[inline]
    pub(crate) fn apply_event<T>(
        &mut self,
        now: Time,
        handle: impl FnOnce(&mut Scheduler) -> T,
    ) -> T {
        self.workspace.discard_dry_run();
        if now > self.plan.now {
            self.plan.now = now;
            self.accounting.fair_share.advance(now);
        }
        let result = handle(self);
        self.propagate_changes();
        self.extend_overruns();
        result
    }

    pub(crate) fn dependency_evaluator(&self) -> DependencyEvaluator<'_> {
        DependencyEvaluator { graph: &self.dependencies, jobs: &self.jobs }
    }
}
