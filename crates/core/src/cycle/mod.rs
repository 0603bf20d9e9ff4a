//! The scheduling cycle: one traversal of the queue, by priority group, that starts the jobs that
//! fit and makes reservations for those that do not.
//!
//! For each group, [`SchedulingCycle::schedule_group`] does the following.
//! 1. `guarantees` re-adds the reservations that earlier cycles guaranteed.
//! 2. `overdue` starts or guarantees the jobs that have waited too long.
//! 3. `candidate_heap` yields the rest in priority order. Each job starts (`start`), preempts
//!    (`preempt`), gets a reservation (`backfill`) or is skipped.
//! 4. `protection` reserves for the remaining jobs, if a later group could delay them.
//!
//! Reservations go into the cycle's own [`TentativePlan`]. A dry run (`dry_run`) is the same cycle
//! on a scheduler that it may only read: a job that would start gets a reservation from now.

mod advance_reservations;
mod backfill;
mod candidate_heap;
mod dry_run;
mod early_exit;
mod external_preemption;
mod guarantees;
mod interactive_pool;
mod lazy_heap;
mod overdue;
mod preempt;
mod protection;
mod start;
mod victims;

use std::ops::Deref;

use fixedbitset::FixedBitSet;
use rustc_hash::{FxHashMap, FxHashSet};

use advance_reservations::Adjustment;
use candidate_heap::{CandidateHeap, HeapEntry};
pub(crate) use dry_run::DryRunView;
pub use dry_run::PlannedJob;
use early_exit::RunnableCursor;

use crate::access_class::AccessClass;
use crate::admission::{Admission, Candidate, Route};
use crate::plan::{PlanView, Slot};
use crate::pool_layout::PoolLayout;
use crate::queue::{JobClass, PriorityGroup};
use crate::tentative_plan::{Reservation, TentativePlan};
use crate::{Decision, Duration, JobRef, Name, PendingReason, Scheduler, Time};

impl Scheduler {
    /// Runs a scheduling cycle. Call it after each batch of events and at
    /// [`Scheduler::next_wakeup`].
    pub fn run_cycle(&mut self, now: Time) -> Vec<Decision> {
        self.apply_event(now, |scheduler| {
            scheduler.dependencies.prune_restored();
            scheduler.fire_timers();
        });
        self.update_fair_share();
        let mut workspace = self.workspace.take();
        loop {
            let decision_count = self.decisions.len();
            self.queue.remove_empty_classes();
            let mut cycle =
                SchedulingCycle::new(SchedulerAccess::Commit(self), &mut workspace.tentative);
            cycle.run();
            let needs_rerun = cycle.needs_rerun || cycle.may_move_reservations();
            let SchedulingCycle { pool_layout, has_unbounded_drain, .. } = cycle;
            self.guarantees.schedule_drain_review(has_unbounded_drain, self.plan.now);
            self.pool_layout = pool_layout;
            if !needs_rerun || self.decisions.len() == decision_count {
                self.workspace.put(workspace);
                return std::mem::take(&mut self.decisions);
            }
        }
    }

    fn update_fair_share(&mut self) {
        self.accounting.update_fair_share(|limits| {
            let could_run = |(group, class): &(PriorityGroup, &JobClass)| {
                group.access().is_primary && class.could_run(limits, &self.plan)
            };
            let to_demand = |(_, class): (PriorityGroup, &JobClass)| {
                let association = &class.admission.association;
                let billing_rate = class.route.shape.billing_rate
                    * association.rules.charge
                    * class.jobs.len() as f64;
                Some((association.member, billing_rate, class.first?.0))
            };
            self.queue.iter_classes().filter(could_run).filter_map(to_demand).collect()
        });
    }

    /// Returns a hard limit or pool limit that forbids a job to run on `route` until `end`,
    /// regardless of free resources.
    #[inline]
    fn find_limit_violation(
        &self,
        tentative: &TentativePlan,
        admission: &Admission,
        route: &Route,
        end: Time,
    ) -> Option<PendingReason> {
        let reserved = tentative.reserved_usage();
        match self.accounting.limits.iter_violations(route, &self.plan, reserved, end).next() {
            Some(violation) => Some(PendingReason::Limit(violation)),
            None if route.access().uses_pool => {
                self.find_pool_limit_violation(tentative, admission, route)
            }
            None => None,
        }
    }
}

/// The scheduler that a cycle runs on. Only a committing cycle can change it.
enum SchedulerAccess<'a> {
    Commit(&'a mut Scheduler),
    DryRun(&'a Scheduler),
}

impl SchedulerAccess<'_> {
    /// `None` in a dry run.
    #[inline]
    fn get_mut(&mut self) -> Option<&mut Scheduler> {
        if let SchedulerAccess::Commit(scheduler) = self { Some(scheduler) } else { None }
    }
}

impl Deref for SchedulerAccess<'_> {
    type Target = Scheduler;

    #[inline]
    fn deref(&self) -> &Scheduler {
        match self {
            SchedulerAccess::Commit(scheduler) => scheduler,
            SchedulerAccess::DryRun(scheduler) => scheduler,
        }
    }
}

/// The result of trying to schedule the first job of a class.
enum AttemptResult {
    Started,
    /// The job has a reservation; continue with the next job of its class.
    Reserved,
    /// Retry the job after the jobs within this many priority points of it.
    Deferred(f64),
    /// No job of the class can be scheduled in this cycle.
    Blocked,
}

/// How many more reservations the current priority group may make, and with which settings.
#[derive(Clone, Copy, Default)]
struct ReservationBudget {
    depth: u32,
    slack: f64,
    may_guarantee: bool,
    /// Reservations are made only to keep later groups from delaying this one.
    is_protecting: bool,
}

impl ReservationBudget {
    fn may_issue_guarantees(self) -> bool {
        self.may_guarantee && self.depth > 0
    }
}

struct SchedulingCycle<'a> {
    scheduler: SchedulerAccess<'a>,
    tentative: &'a mut TentativePlan,
    /// Starts as the previous cycle's layout.
    pool_layout: PoolLayout,
    is_pool_lent: bool,
    /// A dry run that gives every job a reservation.
    plans_all: bool,
    checks_overdue: bool,

    group: PriorityGroup,
    /// The classes of `group` that have no job left to try, by index.
    exhausted_classes: FixedBitSet,
    /// The shortest time limit for which no victims were found in `group`, by (shape id, tier, is
    /// preemptible).
    failed_preemptions: FxHashMap<(usize, i32, bool), Duration>,
    /// The same for an external scheduler's preemption, by (shape id, partition or QOS).
    failed_external_preemptions: FxHashMap<(usize, Name), Duration>,
    /// What was added to the plan for the advance reservation of `group`.
    reservation_opening: Vec<Adjustment>,
    runnable_cursor: RunnableCursor,
    /// In a dry run, the jobs that would have started.
    would_start: FxHashSet<JobRef>,
    /// In a dry run, when each job whose reservation may be postponed could start.
    earliest_starts: FxHashMap<JobRef, Time>,
    /// The first job blocked by resources in each partition, as (partition index, job).
    first_blocked: Vec<(usize, JobRef)>,
    /// An earlier group has jobs without a reservation, so the plan cannot back a guarantee.
    has_unplanned_jobs: bool,
    /// Resources are reserved for a job that waits for jobs with no time limit.
    has_unbounded_drain: bool,
    /// A change may allow an already visited job to start.
    needs_rerun: bool,
}

impl<'a> SchedulingCycle<'a> {
    fn new(mut scheduler: SchedulerAccess<'a>, tentative: &'a mut TentativePlan) -> Self {
        tentative.reset(&scheduler.plan);
        let (checks_overdue, pool_layout) = match scheduler.get_mut() {
            Some(Scheduler { guarantees, plan, pool_layout, .. }) => {
                (guarantees.take_overdue_check(plan.now), std::mem::take(pool_layout))
            }
            None => (false, scheduler.pool_layout.clone()),
        };
        SchedulingCycle {
            scheduler,
            tentative,
            pool_layout,
            is_pool_lent: false,
            plans_all: false,
            checks_overdue,
            group: PriorityGroup::FIRST,
            exhausted_classes: FixedBitSet::new(),
            failed_preemptions: FxHashMap::default(),
            failed_external_preemptions: FxHashMap::default(),
            reservation_opening: Vec::new(),
            runnable_cursor: RunnableCursor::default(),
            would_start: FxHashSet::default(),
            earliest_starts: FxHashMap::default(),
            first_blocked: Vec::new(),
            has_unplanned_jobs: false,
            has_unbounded_drain: false,
            needs_rerun: false,
        }
    }

    fn run(&mut self) {
        let mut next_group = self.scheduler.queue.find_next_group(None);
        while let Some(group) = next_group {
            self.enter_group(group);
            self.schedule_group();
            next_group = self.scheduler.queue.find_next_group(Some(group));
        }
        self.switch_advance_reservation(AccessClass::Normal);
        self.finish_pool_layout();
    }

    /// Whether another cycle could reserve differently after the starts of this one, which change
    /// ranks and drain times. A model of another scheduler waits for the next event, as that would.
    fn may_move_reservations(&self) -> bool {
        let policy = &self.scheduler.config.policy;
        (policy.priority.is_learned() || policy.backfill.slack > 0.0)
            && !self.first_blocked.is_empty()
    }

    fn enter_group(&mut self, group: PriorityGroup) {
        let (previous, next) = (self.group.access(), group.access());
        if previous.uses_pool && !next.uses_pool {
            self.reserve_pool();
        }
        self.switch_advance_reservation(group.access_class);
        if previous.owns_nodes && !next.owns_nodes {
            self.protect_owners_from_guests();
        }
        if next.borrows_pool && !self.is_pool_lent {
            self.lend_pool();
        }
        self.group = group;
        self.exhausted_classes.clear();
        self.failed_preemptions.clear();
    }

    fn schedule_group(&mut self) {
        self.apply_guarantees();
        if self.checks_overdue && self.group.may_guarantee() {
            self.schedule_overdue_jobs();
        }
        self.schedule_classes(self.compute_budget(self.group));
        if self.group.may_reserve() && !self.plans_all && self.later_groups_may_act() {
            self.protect_remaining_jobs();
        }
    }

    fn compute_budget(&self, group: PriorityGroup) -> ReservationBudget {
        let rules = &self.scheduler.config.policy.backfill;
        let mut budget = ReservationBudget::default();
        if self.plans_all && group.access().may_reserve {
            budget.depth = u32::MAX;
        } else if group.may_guarantee() {
            let guaranteed_count = self.scheduler.guarantees.count_queue_head_guarantees(group);
            budget.depth = rules.reservations.saturating_sub(guaranteed_count);
            budget.slack = rules.slack;
            budget.may_guarantee = rules.guarantee
                && rules.slack == 0.0
                && self.is_committing()
                && !self.has_unplanned_jobs;
        } else if let AccessClass::AdvanceReservation(_) = group.access_class {
            budget.depth = rules.reservations;
        }
        budget
    }

    fn schedule_classes(&mut self, mut budget: ReservationBudget) {
        let backfill_enabled = self.is_backfill_enabled();
        let mut heap = None;
        while self.should_continue(budget) {
            let heap = heap.get_or_insert_with(|| {
                CandidateHeap::new(self, budget.depth == 0 && backfill_enabled)
            });
            let Some((entry, candidate)) = heap.pop(self) else { return };
            // A deferred job was already counted against `depth` on its first attempt.
            budget.depth += u32::from(entry.was_deferred);
            let may_reserve = budget.depth > 0;
            match self.attempt_candidate(&candidate, entry, &mut budget) {
                AttemptResult::Started => heap.advance_after_start(self, entry),
                AttemptResult::Reserved => heap.advance_after_reservation(self, entry),
                AttemptResult::Deferred(points) => heap.defer(entry, points),
                AttemptResult::Blocked
                    if !may_reserve
                        && !backfill_enabled
                        && self.is_blocked_by_resources(&candidate)
                        && !self.is_displaced_by_pool(&candidate.route.shape) =>
                {
                    return;
                }
                AttemptResult::Blocked => self.skip_class(entry),
            }
            if may_reserve && budget.depth == 0 && backfill_enabled {
                heap.retain_runnable(self);
            }
        }
    }

    fn attempt_candidate(
        &mut self,
        candidate: &Candidate,
        entry: HeapEntry,
        budget: &mut ReservationBudget,
    ) -> AttemptResult {
        if (!budget.is_protecting || self.is_backfill_enabled()) && self.try_start(candidate) {
            return AttemptResult::Started;
        }
        if !budget.is_protecting && self.try_start_over_victims(candidate) {
            return AttemptResult::Started;
        }
        if self.tentative.get_reservation(candidate.job).is_some() {
            return AttemptResult::Reserved;
        }
        if !self.is_blocked_by_resources(candidate) {
            return AttemptResult::Blocked;
        }
        self.record_blocked(candidate);
        let guarantee = self.scheduler.guarantees.get(candidate.job);
        let guaranteed_start = guarantee.map(|it| it.slot.window.start);
        if !budget.is_protecting
            && self.preempt_for(candidate, guaranteed_start.unwrap_or(Time::MAX))
        {
            return AttemptResult::Reserved;
        }
        if budget.depth == 0 || self.exceeds_limit(candidate, Time::MAX) {
            return AttemptResult::Blocked;
        }
        if guaranteed_start.is_some() {
            self.transfer_guarantee(candidate);
            return AttemptResult::Reserved;
        }
        self.try_reserve(candidate, entry, budget)
    }

    #[inline]
    fn now(&self) -> Time {
        self.scheduler.plan.now
    }

    /// The committed plan with this cycle's reservations.
    #[inline]
    fn plan(&self) -> PlanView<'_> {
        self.tentative.view(&self.scheduler.plan)
    }

    #[inline]
    fn is_committing(&self) -> bool {
        matches!(self.scheduler, SchedulerAccess::Commit(_))
    }

    fn is_backfill_enabled(&self) -> bool {
        self.scheduler.config.policy.backfill.enabled || self.group.access().always_backfills
    }

    /// Whether a limit forbids `candidate` to run until `end`.
    #[inline]
    fn exceeds_limit(&self, Candidate { admission, route, .. }: &Candidate, end: Time) -> bool {
        self.scheduler.find_limit_violation(self.tentative, admission, route, end).is_some()
    }

    fn is_blocked_by_resources(&self, candidate: &Candidate) -> bool {
        !self.exceeds_limit(candidate, self.now() + candidate.planned_duration())
            && self.scheduler.plan.has_enough_nodes_up(&candidate.route.shape)
    }

    fn record_blocked(&mut self, candidate: &Candidate) {
        let partition = candidate.route.partition;
        if self.first_blocked.iter().all(|(recorded, _)| *recorded != partition) {
            self.first_blocked.push((partition, candidate.job));
        }
    }

    fn find_earliest_slot(&mut self, candidate: &Candidate) -> Option<Slot> {
        self.tentative.find_earliest_slot(&self.scheduler.plan, candidate)
    }

    fn reserve_slot(&mut self, candidate: &Candidate, slot: Slot) {
        let is_guaranteed = !candidate.route.quotas.is_empty()
            && self.scheduler.guarantees.get(candidate.job).is_some();
        let reservation = Reservation { candidate: candidate.clone(), slot, is_guaranteed };
        self.tentative.add_reservation(&self.scheduler.plan, reservation);
    }

    fn release_reservation(&mut self, job: JobRef) -> Option<Reservation> {
        self.tentative.remove_reservation(&self.scheduler.plan, job)
    }

    /// Runs `attempt` with the reservation of `job` released, and rolls the tentative plan back if
    /// it returns `false`.
    fn try_without_reservation(
        &mut self,
        job: JobRef,
        attempt: impl FnOnce(&mut Self) -> bool,
    ) -> bool {
        let transaction = self.tentative.begin();
        self.release_reservation(job);
        let succeeded = attempt(self);
        if succeeded {
            self.tentative.commit(transaction);
        } else {
            self.tentative.roll_back(&self.scheduler.plan, transaction);
        }
        succeeded
    }
}
