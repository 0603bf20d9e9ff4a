//! A guaranteed start moves later only for a recorded cause that touches its nodes or licenses.

use slotwise_core::policy::Timestamp;
use slotwise_core::{
    Allocation, DelayCause, Duration, JobRef, Name, NodeId, NodeState, PendingReason, PlannedJob,
    ReservationDelay, StartKind, Time, Window,
};

use super::for_each_seed;
use super::generator::{Features, ScenarioGenerator, drain_queue};
use super::model::{JobModel, is_listed};
use crate::scenario::*;

#[test]
fn guarantee_moves_only_for_a_recorded_cause_under_the_default_policy() {
    for_each_seed(60, |seed| check_workload(ScenarioGenerator::with_default_policy(seed)));
}

#[test]
fn guarantee_moves_only_for_a_recorded_cause_under_any_order() {
    for_each_seed(60, |seed| {
        let mut generator = ScenarioGenerator::new(seed);
        if generator.rng.bool() {
            generator.features =
                Features { tiers: false, buy_in: false, pool_jobs: false, ..generator.features };
        }
        let overdue = generator.pick(&["promise = true, overdue = '1h'", "promise = true"]);
        generator.planner_policy = generator.generate_planner_with(overdue);
        check_workload(generator);
    });
}

fn check_workload(mut generator: ScenarioGenerator) {
    let (mut scenario, mut guarantees) = (generator.build_scenario(), Vec::new());
    let mut check = |scenario: &Scenario| {
        let previous = std::mem::replace(&mut guarantees, list_guarantees(scenario));
        previous.iter().for_each(|it| it.check_move(scenario, &previous));
    };
    generator.run_workload(&mut scenario, |generator, scenario, _| {
        check(scenario);
        if generator.one_in(6) {
            inject_fault(generator, scenario);
            scenario.run_cycle();
            check(scenario);
        }
    });
    scenario.set_node_state(&format!("n[0-{}]", generator.node_count() - 1), NodeState::Up);
    drain_queue(&mut scenario, |scenario, _| check(scenario));
}

fn inject_fault(generator: &mut ScenarioGenerator, scenario: &mut Scenario) {
    let mut policy = scenario.scheduler.policy().clone();
    match generator.rng.u32(..6) {
        0 => scenario.restart(),
        1 => scenario.reconfigure(scenario.scheduler.cluster().clone(), policy),
        2 => {
            let start = scenario.now + Duration::minutes(generator.rng.i64(0..600));
            for maintenance in policy.maintenance.values_mut() {
                maintenance.start = Timestamp(start);
                maintenance.end = Timestamp(start + Duration::hours(2));
            }
            scenario.reconfigure(scenario.scheduler.cluster().clone(), policy);
        }
        3 => {
            let records: Vec<_> = scenario.running.values_mut().collect();
            if let Some(record) = generator.rng.choice(records) {
                record.end = record.end + Duration::minutes(20);
            }
        }
        _ => {
            let state = generator.pick(&[NodeState::Down, NodeState::Drained, NodeState::Up]);
            scenario.set_node_state(&generator.pick_node(), state);
        }
    }
}

/// A guarantee as it was after a cycle.
struct Guarantee {
    slot: PlannedJob,
    last_delay: Option<ReservationDelay>,
}

fn list_guarantees(scenario: &Scenario) -> Vec<Guarantee> {
    let get_guarantee = |job| {
        scenario.get_guaranteed_start(job)?;
        let last_delay = scenario.scheduler.get_reservation_delay(job);
        Some(Guarantee { slot: scenario.scheduler.get_reservation(job)?, last_delay })
    };
    scenario.get_pending_jobs().into_iter().filter_map(get_guarantee).collect()
}

impl Guarantee {
    /// `previous` has all the guarantees from the same cycle as this one.
    fn check_move(&self, scenario: &Scenario, previous: &[Guarantee]) {
        let PlannedJob { job, start, .. } = self.slot;
        let new_start = scenario.is_running(job).then_some(scenario.now);
        let new_start = new_start.or_else(|| scenario.get_guaranteed_start(job));
        let delay = scenario.scheduler.get_reservation_delay(job);
        let is_justified = match new_start {
            Some(new_start) if new_start <= start => true,
            Some(new_start) => delay.is_some_and(|it| {
                // One cycle may move a guarantee twice, and only the last move is recorded.
                (it.from == start || delay != self.last_delay)
                    && it.to >= new_start
                    && self.has_cause(it.cause, scenario, previous)
            }),
            None => self.is_revocation_explained(scenario),
        };
        assert!(
            is_justified,
            "at {:?}, {:?} moves to {new_start:?}: {delay:?}, {:?}",
            scenario.now,
            self.slot,
            scenario.scheduler.get_pending_reason(job)
        );
    }

    fn has_cause(&self, cause: DelayCause, scenario: &Scenario, previous: &[Guarantee]) -> bool {
        let scheduler = &scenario.scheduler;
        let window = Window { start: self.slot.start, end: self.slot.end };
        let mut competitors = (scenario.running.iter())
            .filter(|(job, record)| self.competes_with(scenario, **job, &record.run.allocation));
        let outranks = |job: JobRef| self.is_outranked_by(scenario, job);
        match cause {
            DelayCause::NodeUnavailable => {
                self.iter_nodes().any(|node| scheduler.node_state(node) != NodeState::Up)
            }
            DelayCause::Maintenance => scheduler.policy().maintenance.values().any(|it| {
                let is_affected = |id| is_listed(it.nodes.as_ref(), scheduler.cluster().node(id));
                window.overlaps(Window { start: it.start.0, end: it.end.0 })
                    && self.iter_nodes().any(is_affected)
            }),
            DelayCause::Overrun => competitors.any(|(job, _)| is_overrunning(scenario, *job)),
            DelayCause::InteractivePool => {
                let pool_nodes = list_pool_nodes(scenario);
                self.iter_nodes().any(|node| pool_nodes.contains(&node))
                    || competitors.any(|(_, record)| record.run.kind == StartKind::FromPool)
            }
            DelayCause::HigherTier => {
                let mut pending = scenario.get_pending_jobs().into_iter();
                competitors.any(|(job, _)| outranks(*job))
                    || pending.any(|job| outranks(job) && self.could_compete_with(scenario, job))
            }
            DelayCause::EarlierGuarantee => previous.iter().any(|Guarantee { slot, .. }| {
                let allocation = match scheduler.get_reservation(slot.job) {
                    Some(moved) => (moved != *slot).then_some(moved.allocation),
                    None => scenario.running.get(&slot.job).map(|it| it.run.allocation.clone()),
                };
                slot.job != self.slot.job
                    && allocation.is_some_and(|it| self.competes_with(scenario, slot.job, &it))
            }),
        }
    }

    /// A guarantee is revoked if no start can be planned. The pending reason records why.
    fn is_revocation_explained(&self, scenario: &Scenario) -> bool {
        let model = JobModel::new(scenario, self.slot.job);
        let is_blocked = match scenario.get_reason(model.id) {
            PendingReason::Limit(violation) => {
                let pending = scenario.get_pending_jobs();
                let reserving = pending.iter().filter(|_| violation.reserved > 0);
                let mut holders = scenario.running.keys().chain(reserving);
                holders.any(|&job| {
                    model.shares_scope(&violation.scope, job)
                        && (self.is_outranked_by(scenario, job)
                            || (scenario.is_running(job) && is_overrunning(scenario, job)))
                })
            }
            // The target of an `after` dependency was requeued.
            PendingReason::Dependency { .. } => {
                !model.is_dependency_met(|job| scenario.is_running(job))
            }
            // A snapshot omits ineligible jobs. One that preempts for the pool is reserved first anyway.
            PendingReason::NotEligible { .. } => scenario
                .scheduler
                .get_planned_start(model.id)
                .is_some_and(|it| it <= self.slot.start),
            _ => false,
        };
        let causes = [DelayCause::NodeUnavailable, DelayCause::InteractivePool];
        is_blocked || causes.into_iter().any(|cause| self.has_cause(cause, scenario, &[]))
    }

    fn iter_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.slot.allocation.iter().map(|(node, _)| *node)
    }

    fn is_outranked_by(&self, scenario: &Scenario, job: JobRef) -> bool {
        let [own, other] = [self.slot.job, job].map(|it| JobModel::new(scenario, it));
        job != own.id && other.outranks(&own)
    }

    fn competes_with(&self, scenario: &Scenario, job: JobRef, allocation: &Allocation) -> bool {
        self.shares_license(scenario, job)
            || allocation.iter().any(|(other, _)| self.iter_nodes().any(|node| node == *other))
    }

    /// Whether the pending `job` could have reserved some of the same resources.
    fn could_compete_with(&self, scenario: &Scenario, job: JobRef) -> bool {
        let model = JobModel::new(scenario, job);
        let after_maintenance = Window { start: Time::MAX, end: Time::MAX };
        let may_use = |node| {
            model.resolved.partitions.iter().any(|it| model.may_use(it, node, after_maintenance))
        };
        self.shares_license(scenario, job) || self.iter_nodes().any(may_use)
    }

    fn shares_license(&self, scenario: &Scenario, job: JobRef) -> bool {
        let [own, other] = [self.slot.job, job].map(|it| &scenario.get_job(it).request.licenses);
        own.keys().any(|name| other.contains_key(name))
    }
}

/// Whether the running `job` has reached its time limit or its preemption deadline.
fn is_overrunning(scenario: &Scenario, job: JobRef) -> bool {
    let start = scenario.get_start_time(job);
    let mut preemptions = scenario.get_preemptions().into_iter();
    start + JobModel::new(scenario, job).get_time_limit() <= scenario.now
        || preemptions.any(|(it, deadline)| it == job && (start..=scenario.now).contains(&deadline))
}

/// The nodes on which the interactive pool holds or awaits resources, which only a snapshot lists.
fn list_pool_nodes(scenario: &Scenario) -> Vec<NodeId> {
    let snapshot = serde_json::json!(scenario.scheduler.create_snapshot());
    let units: Vec<(Name, u32)> =
        serde_json::from_value(snapshot["reserve"].clone()).expect("units by node name");
    units.iter().map(|(name, _)| scenario.find_node(name)).collect()
}
