//! Attributes every idle core and generic resource to a cause.

use std::collections::BTreeMap;

use super::{IdleCause, IdleResources};
use crate::admission::{Admission, Route};
use crate::cycle::DryRunView;
use crate::resources::{Demand, MEMORY_MB};
use crate::shape::Shape;
use crate::{
    Duration, Node, NodeId, ReservationOwner, ResourceKind, ResourceVector, Scheduler, Window,
};

/// A shape requested by jobs that are ready to run.
struct PendingDemand<'a> {
    shape: &'a Shape,
    /// A hard limit or an array throttle blocks these jobs.
    is_blocked_by_limit: bool,
    /// The shortest time limit of these jobs.
    limit: Duration,
    /// Why the nodes that fit are idle. `None` if too few nodes fit now.
    if_fitting: Option<Attribution>,
}

impl Scheduler {
    /// Returns the unallocated resources by node and cause.
    pub fn explain_idle_resources(&self) -> Vec<(NodeId, IdleResources)> {
        self.with_dry_run(None, |view| {
            let demands = collect_demands(view);
            let pool_resources =
                self.pool_layout.state.iter().flat_map(|state| &state.idle_resources);
            let mut pool_amounts: BTreeMap<NodeId, ResourceVector> = pool_resources
                .map(|(node, it)| (*node, self.cluster().node(*node).to_vector(it)))
                .collect();
            let mut parts = Vec::new();
            for node in self.cluster().ids() {
                let causes = explain_idle_node(
                    view,
                    node,
                    pool_amounts.remove(&node).unwrap_or_default(),
                    &demands,
                );
                parts.extend(causes.into_iter().map(|part| (node, part)));
            }
            parts
        })
    }
}

fn collect_demands<'a>(view: &mut DryRunView<'a>) -> Vec<PendingDemand<'a>> {
    let scheduler = view.scheduler;
    let mut shortest: BTreeMap<(usize, bool), (&Shape, Duration)> = BTreeMap::new();
    let mut record_demand = |admission: &Admission, route: &'a Route, is_blocked_by_limit: bool| {
        let entry = shortest.entry((route.shape.id, is_blocked_by_limit));
        let (_, limit) = entry.or_insert((&route.shape, Duration::MAX));
        *limit = admission.min_duration().min(*limit);
    };
    for (group, class) in scheduler.queue.iter_classes().filter(|(_, class)| !class.jobs.is_empty())
    {
        if !group.access().uses_pool {
            let is_blocked_by_limit =
                view.find_limit_violation(&class.admission, &class.route).is_some();
            record_demand(&class.admission, &class.route, is_blocked_by_limit);
        }
    }
    for admission in scheduler.jobs.iter_throttled_arrays() {
        admission.routes.iter().for_each(|route| record_demand(admission, route, true));
    }
    let to_demand =
        |((_, is_blocked_by_limit), (shape, limit)): ((usize, bool), (&'a Shape, Duration))| {
            let if_fitting = scheduler.plan.has_enough_fitting_nodes(shape).then(|| {
                if is_blocked_by_limit {
                    return (IdleCause::Limit, None);
                }
                if view.find_license_shortage(shape, limit).is_some() {
                    return (IdleCause::Licenses, None);
                }
                match view.get_availability(shape, limit).1.map(|blocking| blocking.owner) {
                    Some(ReservationOwner::InteractivePool) => (IdleCause::InteractivePool, None),
                    owner => (IdleCause::Reserved, owner),
                }
            });
            PendingDemand { shape, is_blocked_by_limit, limit, if_fitting }
        };
    let mut demands: Vec<PendingDemand> = shortest.into_iter().map(to_demand).collect();
    demands.sort_by_key(|pending| (pending.is_blocked_by_limit, pending.limit));
    demands
}

/// Causes are assigned in order: node state, interactive pool, backfill reservations. The remainder
/// is classified by the jobs that could use `node`: each kind of generic resource, then the cores.
fn explain_idle_node(
    view: &DryRunView,
    node: NodeId,
    pool_amounts: ResourceVector,
    demands: &[PendingDemand],
) -> Vec<IdleResources> {
    let (plan, hardware) = (view.plan, view.scheduler.cluster().node(node));
    let remaining = plan.get_idle(node).clone().clamp_to_zero();
    let mut breakdown = IdleBreakdown { remaining, parts: Vec::new() };
    let iter_windows = |during: Window| {
        let windows = view.scheduler.config.windows.iter();
        windows.filter(move |it| it.window.overlaps(during) && it.contains(node))
    };
    if !plan.is_up(node) {
        breakdown.assign(breakdown.remaining.clone(), (IdleCause::Down, None));
    }
    for window in iter_windows(Window::from_duration(plan.now, Duration(1))) {
        let shared = plan.get_timeline(node).get_free_at(plan.now).iter().map(|it| (*it).max(0));
        let withheld = breakdown.remaining.clone() - &shared.collect::<ResourceVector>();
        let attribution = match window.to_owner() {
            ReservationOwner::Maintenance(_) => (IdleCause::Down, None),
            owner => (IdleCause::Reserved, Some(owner)),
        };
        breakdown.assign(withheld.clamp_to_zero(), attribution);
    }
    breakdown.assign(pool_amounts, (IdleCause::InteractivePool, None));
    let free = breakdown.remaining.clone();
    if let Some((window, job)) = view.iter_node_reservations(node).min_by_key(|(it, _)| it.start)
        && let until_reservation = (Window { start: plan.now, end: window.start + Duration(1) })
        && iter_windows(until_reservation).next().is_none()
    {
        let spare = plan.get_timeline(node).get_min_free_during(until_reservation).clamp_to_zero();
        breakdown.assign(
            (free.clone() - &spare).clamp_to_zero(),
            (IdleCause::Reserved, Some(ReservationOwner::Job(job))),
        );
    }
    let demands = demands.iter().filter(|pending| pending.shape.allows(node));
    let lacks_cpus_or_memory =
        free.cpus() == 0 || (free.memory_mb() == 0 && hardware.memory_mb > 0);
    for kind in hardware.list_gres_kinds() {
        let amounts = hardware.select_kind(&kind, &breakdown.remaining);
        if amounts.is_zero() {
            continue;
        }
        let can_use_kind = |it: &&PendingDemand| {
            let usable = it.shape.demand(node).allocate_from(&free).component_min(&free);
            hardware.get_amount(&kind, &usable) > 0
        };
        let cause = match lacks_cpus_or_memory {
            true => (IdleCause::Stranded, None),
            false => {
                classify_idle_cause(demands.clone().filter(can_use_kind), node, &free, |demand| {
                    demand.fits_gres(&free)
                })
            }
        };
        breakdown.assign(amounts, cause);
    }
    if breakdown.remaining.cpus() > 0 {
        let has_free_gpus = hardware.get_amount(&ResourceKind::Gpus, &free) > 0;
        let demands = demands.filter(|pending| !pending.shape.requests_gpus || has_free_gpus);
        let is_stranded = |demand: &Demand| demand.fits_gres(&free) && demand.cpus() <= free.cpus();
        breakdown.assign(
            breakdown.remaining.clone(),
            classify_idle_cause(demands, node, &free, is_stranded),
        );
    }
    breakdown.into_parts(hardware)
}

/// A cause, and who the resources are reserved for.
type Attribution = (IdleCause, Option<ReservationOwner>);

/// Returns the cause given by the demand that is closest to running. `is_stranded` is called only
/// for demands that do not fit.
fn classify_idle_cause<'a>(
    demands: impl Iterator<Item = &'a PendingDemand<'a>>,
    node: NodeId,
    free: &[i64],
    is_stranded: impl Fn(&Demand) -> bool,
) -> Attribution {
    let mut cause = IdleCause::NoDemand;
    for pending in demands {
        let demand = pending.shape.demand(node);
        match &pending.if_fitting {
            Some(attribution) if demand.fits(free) => return attribution.clone(),
            _ if !demand.fits(free) && is_stranded(demand) => cause = IdleCause::Stranded,
            _ if cause == IdleCause::NoDemand => cause = IdleCause::Fragmented,
            _ => {}
        }
    }
    (cause, None)
}

/// Partitions a node's idle resources by cause, so that the parts sum to the total.
struct IdleBreakdown {
    remaining: ResourceVector,
    parts: Vec<(Attribution, ResourceVector)>,
}

impl IdleBreakdown {
    fn assign(&mut self, amounts: ResourceVector, attribution: Attribution) {
        let mut taken = amounts.component_min(&self.remaining);
        self.remaining -= &taken;
        // Idle memory is not reported.
        taken[MEMORY_MB] = 0;
        match self.parts.iter_mut().find(|(known, _)| *known == attribution) {
            Some((_, amounts)) => *amounts += &taken,
            None if taken.is_zero() => {}
            None => self.parts.push((attribution, taken)),
        }
    }

    fn into_parts(self, node: &Node) -> Vec<IdleResources> {
        let to_part = |((cause, reserved_for), amounts): (Attribution, ResourceVector)| {
            let resources = node.to_resources(&amounts);
            let (gpus, cpus) = (resources.gpu_count() as u32, resources.cpus as u32);
            IdleResources {
                cause,
                gpus,
                cpus,
                gres: resources.iter_other_gres().cloned().collect(),
                reserved_for,
            }
        };
        self.parts.into_iter().map(to_part).collect()
    }
}
