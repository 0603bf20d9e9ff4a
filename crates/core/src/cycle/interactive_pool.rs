//! The interactive pool in a scheduling cycle: its own jobs are scheduled first, then its idle
//! resources are reserved against all other jobs, and finally they are lent to borrowers.

use std::sync::Arc;

use super::SchedulingCycle;
use crate::admission::{Admission, Route};
use crate::interactive_pool::InteractivePool;
use crate::jobs::RunningJob;
use crate::plan::{Direction, ResourceSet};
use crate::pool_layout::{PoolJob, PoolLayout};
use crate::queue::JobClass;
use crate::shape::Shape;
use crate::tentative_plan::TentativePlan;
use crate::{JobRef, NodeId, PendingReason, Scheduler, StartKind};

const MAX_LAYOUT_ITERATIONS: usize = 6;

impl SchedulingCycle<'_> {
    /// Lays out the pool and reserves its idle resources.
    pub(super) fn reserve_pool(&mut self) {
        let Some(pool) = &self.scheduler.config.pool else { return };
        // Each layout starts from the previous one, so iterate towards a fixed point.
        for _ in 0..MAX_LAYOUT_ITERATIONS {
            let previous_units = self.pool_layout.reserved_units.clone();
            self.scheduler.move_pool(pool, &mut self.pool_layout);
            if self.pool_layout.reserved_units == previous_units {
                break;
            }
        }
        self.adjust_pool_reservations(Direction::Take);
    }

    pub(super) fn lend_pool(&mut self) {
        self.is_pool_lent = true;
        self.adjust_pool_reservations(Direction::Return);
    }

    /// Leaves the pool reserved, which explanations and the next cycle's layout depend on.
    pub(super) fn finish_pool_layout(&mut self) {
        if self.group.access().uses_pool || self.is_pool_lent {
            self.reserve_pool();
        }
        // The jobs just started may allow a better layout, which frees the old nodes for others.
        self.needs_rerun |= self.scheduler.config.pool.is_some();
    }

    /// Pool jobs and borrowers prefer the nodes that the pool occupies.
    pub(super) fn is_preferred_node(&self, route: &Route, node: NodeId) -> bool {
        self.scheduler.config.pool.as_ref().is_some_and(|pool| {
            (route.access().uses_pool || route.access().borrows_pool)
                && self.pool_layout.get_node_units(node) * route.shape.nodes as u32
                    >= pool.count_requested_units(&route.shape)
        })
    }

    /// Whether the pool is on nodes that `shape` needs, to leave resources for a job of another shape.
    /// That job must be able to pass, even without backfill, or neither would ever start.
    pub(super) fn is_displaced_by_pool(&self, shape: &Shape) -> bool {
        let (Scheduler { config, plan, .. }, layout) = (&*self.scheduler, &self.pool_layout);
        config.pool.as_ref().zip(layout.blocked_job.as_ref()).is_some_and(|(pool, (_, other))| {
            other.id != shape.id && layout.blocks_shape(pool, plan, shape, plan.down_count())
        })
    }

    fn adjust_pool_reservations(&mut self, direction: Direction) {
        for slot in &self.pool_layout.reservations {
            let resources = ResourceSet::on_nodes(&slot.allocation);
            self.tentative.adjust(&self.scheduler.plan, direction, resources, slot.window);
        }
    }
}

impl Scheduler {
    /// Lays out the pool, around a job that its previous layout would prevent from ever starting.
    fn move_pool(&self, pool: &InteractivePool, layout: &mut PoolLayout) {
        let to_pool_job = |job| {
            let (_, RunningJob { run, end, .. }) = self.jobs.get_running(job)?;
            Some(PoolJob {
                job,
                allocation: &run.allocation,
                end: *end,
                is_borrower: run.kind == StartKind::Borrowed,
            })
        };
        let pool_jobs: Vec<PoolJob> =
            self.running.iter_pool_jobs().filter_map(to_pool_job).collect();
        let other_guarantees =
            self.guarantees.iter().filter(|it| !it.candidate.route.access().uses_pool);
        let guaranteed_nodes =
            other_guarantees.flat_map(|it| &it.slot.allocation).map(|(node, _)| *node);
        let guaranteed_nodes = self.cluster().build_node_set(guaranteed_nodes);
        layout.blocked_job = self.find_blocked_job(pool, layout);
        layout.lay_out(pool, &self.plan, &pool_jobs, &guaranteed_nodes);
    }

    /// Returns the job for which the pool must leave resources: the oldest, in the earliest priority
    /// group, of those that `layout` blocks or already yields to. `None` while an earlier group
    /// waits for any of the pool's nodes outside an advance reservation, because moving the pool
    /// could delay it.
    fn find_blocked_job(
        &self,
        pool: &InteractivePool,
        layout: &PoolLayout,
    ) -> Option<(JobRef, Arc<Shape>)> {
        let down_count = self.plan.down_count();
        let iter_heads = || {
            (self.queue.iter_classes())
                .filter(|(group, _)| !(group.access().uses_pool || group.access().borrows_pool))
                .filter_map(|(group, class)| Some((group, class.first?, class)))
        };
        let could_run = |class: &JobClass| class.could_run(&self.accounting.limits, &self.plan);
        let is_blocked = |job: JobRef, shape: &Shape| {
            layout.blocked_job.as_ref().is_some_and(|it| (it.0, it.1.id) == (job, shape.id))
                || layout.blocks_shape(pool, &self.plan, shape, down_count)
        };
        let (group, (_, job), class) = iter_heads()
            .filter(|(_, (_, job), class)| is_blocked(*job, &class.route.shape) && could_run(class))
            .min_by_key(|(group, key, class)| (*group, *key, class.route.partition))?;
        let is_outranked =
            iter_heads().take_while(|(other, ..)| *other < group).any(|(other, _, class)| {
                other.access().may_guarantee
                    && could_run(class)
                    && !class.route.shape.allowed.is_disjoint(&pool.nodes)
            });
        (!is_outranked).then(|| (job, class.route.shape.clone()))
    }

    /// Returns the per-user or total pool limit that forbids a job of the pool's QOS to use the
    /// pool now.
    pub(super) fn find_pool_limit_violation(
        &self,
        tentative: &TentativePlan,
        admission: &Admission,
        route: &Route,
    ) -> Option<PendingReason> {
        let pool = self.config.pool.as_ref()?;
        let running = (self.running.iter_pool_jobs().filter_map(|job| self.jobs.get_running(job)))
            .filter(|(_, running)| running.run.kind == StartKind::FromPool)
            .map(|(task, running)| (&task.admission, &running.run.allocation));
        let reserved = (tentative.iter_reservations())
            .filter(|it| it.candidate.route.access().uses_pool)
            .map(|it| (&it.candidate.admission, &it.slot.allocation));
        let (mut in_use, mut held) = (0, 0);
        for (holder, allocation) in running.chain(reserved) {
            let units = pool.count_allocated_units(allocation);
            in_use += units;
            held +=
                if holder.association.user_id == admission.association.user_id { units } else { 0 };
        }
        let (requested, resource_kind) =
            (pool.count_requested_units(&route.shape), pool.measure.clone());
        let size = if pool.is_active(self.plan.now) { pool.ceiling } else { 0 };
        match pool.rules.per_user {
            Some(cap) if held + requested > cap => {
                Some(PendingReason::PoolUserLimit { cap, held, requested, resource_kind })
            }
            _ => (in_use + requested > size).then_some(PendingReason::PoolFull {
                size,
                in_use,
                requested,
                resource_kind,
            }),
        }
    }
}
