//! What keeps a shape from its nodes and licenses after a dry run.

use crate::admission::Route;
use crate::cycle::DryRunView;
use crate::plan::{Plan, TimelineId};
use crate::resources::{Demand, FIRST_GRES};
use crate::shape::Shape;
use crate::{
    BlockingReservation, Duration, JobRef, LicenseShortage, LicenseUsage, NodeCounts, NodeId,
    ReservationOwner, Scheduler, Time, Window,
};

impl Scheduler {
    /// The start of the reservation of `job`, if it has one, before any postponement by slack.
    pub fn get_earliest_reserved_start(&self, job: JobRef) -> Option<Time> {
        let (start, job) = (self.get_planned_start(job)?, self.jobs.resolve_first_pending(job));
        Some(self.with_dry_run(None, |view| view.result.get_earliest_start(job, start)))
    }
}

impl DryRunView<'_> {
    /// Counts the nodes of `shape` by what blocks them. If enough have free resources now, but not
    /// for all of `limit`, also returns the blocking reservation.
    pub fn get_availability(
        &mut self,
        shape: &Shape,
        limit: Duration,
    ) -> (NodeCounts, Option<BlockingReservation>) {
        // Every job without a reservation sees the same plan.
        let cache_key = self.own_reservation.is_none().then_some((shape.id, limit));
        if let Some(cached) = cache_key.and_then(|key| self.result.availability.get(&key)) {
            return cached.clone();
        }
        let availability = self.compute_availability(shape, limit);
        self.result.availability.extend(cache_key.map(|key| (key, availability.clone())));
        availability
    }

    /// Returns a license of which too few are free from now for `limit`, preferring one that
    /// running jobs hold to one that is only reserved.
    pub fn find_license_shortage(&self, shape: &Shape, limit: Duration) -> Option<LicenseShortage> {
        let (demand, window) =
            (shape.licenses.as_ref()?, Window::from_duration(self.plan.now, limit));
        let idle = self.plan.get_idle(TimelineId::LICENSES);
        let free = self.plan.get_timeline(TimelineId::LICENSES).get_min_free_during(window);
        let index = demand.iter_shortages(idle).chain(demand.iter_shortages(&free)).next()?;
        let LicenseUsage { name, total, used } = self.scheduler.list_licenses().swap_remove(index);
        let reserved = (idle[index].max(0) - free[index].max(0)).max(0) as u32;
        Some(LicenseShortage {
            name,
            total,
            used,
            reserved,
            requested: demand.fixed()[index] as u32,
        })
    }

    /// Returns the reservation that leaves the longest gap from now, on any of `routes`.
    pub fn find_longest_gap<'r>(
        &mut self,
        routes: impl Iterator<Item = &'r Route>,
        limit: Duration,
    ) -> Option<BlockingReservation> {
        let blocking = routes.filter_map(|route| self.get_availability(&route.shape, limit).1);
        blocking.max_by_key(|it| it.fits_before.unwrap_or(Duration::MAX))
    }

    fn count_shortages(&mut self, shape: &Shape) -> NodeCounts {
        if let Some(cached) = self.result.shortages.get(&shape.id) {
            return cached.clone();
        }
        let mut counts = NodeCounts { needed: shape.nodes as u32, ..NodeCounts::default() };
        for node in shape.allowed_nodes() {
            counts.count_shortage(&self.plan, node, shape.demand(node));
        }
        counts.scarce = self.find_scarce_resource([shape].into_iter(), &counts).map(Box::new);
        self.result.shortages.insert(shape.id, counts.clone());
        counts
    }

    fn compute_availability(
        &mut self,
        shape: &Shape,
        limit: Duration,
    ) -> (NodeCounts, Option<BlockingReservation>) {
        let plan = self.plan;
        let mut counts = self.count_shortages(shape);
        let window = Window::from_duration(plan.now, limit);
        let fit_end =
            |node| (plan.get_timeline(node).find_fit_end(shape.demand(node), window), node);
        let mut ends: Vec<(Time, NodeId)> = plan.iter_fitting_nodes(shape).map(fit_end).collect();
        counts.free = ends.iter().filter(|(end, _)| *end == Time::MAX).count() as u32;
        counts.reserved = ends.len() as u32 - counts.free;
        // The limiting node has the earliest end among the best `shape.nodes` nodes.
        ends.sort_by_key(|&(end, node)| (shape.required.contains(&node), end));
        let limiting_node =
            ends.len().checked_sub(shape.nodes).and_then(|from| ends[from..].iter().min());
        let blocking =
            limiting_node.filter(|(end, _)| *end != Time::MAX).and_then(|&(end, node)| {
                let owner = self.find_reservation_owner(node, end)?;
                let end = match owner {
                    ReservationOwner::Job(job) => self.result.get_earliest_start(job, end),
                    _ => end,
                };
                let fits_before = (!self.scheduler.is_beyond_horizon(end)).then(|| end - plan.now);
                Some(BlockingReservation { owner, fits_before })
            });
        (counts, blocking)
    }

    /// Returns the owner of the latest-starting reservation that covers `node` at `time`.
    fn find_reservation_owner(&self, node: NodeId, time: Time) -> Option<ReservationOwner> {
        let mut windows = self.scheduler.config.windows.iter();
        if let Some(window) = windows.find(|it| it.contains(node) && it.window.contains(time)) {
            return Some(window.to_owner());
        }
        let pool = (self.result.pool_reservations.iter())
            .filter(|slot| slot.allocation.iter().any(|(reserved_node, _)| *reserved_node == node))
            .map(|slot| (slot.window, ReservationOwner::InteractivePool));
        let jobs = self
            .iter_node_reservations(node)
            .map(|(window, job)| (window, ReservationOwner::Job(job)));
        let covering = pool.chain(jobs).filter(|(window, _)| window.contains(time));
        covering.max_by_key(|(window, _)| window.start).map(|(_, owner)| owner)
    }
}

impl NodeCounts {
    /// Counts `node` under one resource that it currently lacks for `demand`, preferring a generic
    /// resource. Returns `false` if it lacks none.
    pub(super) fn count_shortage(&mut self, plan: &Plan, node: NodeId, demand: &Demand) -> bool {
        let shortages = demand.iter_shortages(plan.get_idle(node));
        match shortages.min_by_key(|index| (*index < FIRST_GRES, *index)) {
            _ if !plan.is_up(node) => self.unavailable += 1,
            Some(index) => self.add_shortage(plan.cluster().node(node).get_kind(index)),
            None => return false,
        }
        true
    }
}
