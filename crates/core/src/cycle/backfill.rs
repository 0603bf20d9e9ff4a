//! Backfill reservations for jobs that do not fit now.
//!
//! A reservation drains its nodes: resources that become free stay idle until the job starts.
//! Unless `backfill.slack` is 0, that cost is weighed in two ways.
//! - The job is deferred behind jobs of similar priority, the further the longer the drain.
//! - A costly drain must be earned by waiting. Until then the reservation is postponed, so that
//!   other jobs keep starting.

use super::candidate_heap::HeapEntry;
use super::{AttemptResult, ReservationBudget, SchedulingCycle};
use crate::admission::Candidate;
use crate::guarantees::GuaranteeReason;

use crate::plan::Slot;
use crate::{Duration, Scheduler, Window};

/// The delay that a drain causes grows with the square of its duration, because jobs queue up
/// meanwhile. Draining a full cluster for this long costs one slack duration.
const UNIT_COST_DRAIN_TIME: Duration = Duration::minutes(30);
/// The maximum cost in slack durations, so that a long drain can still be earned.
const MAX_COST_FACTOR: f64 = 32.0;
/// The waits of at most this many identical jobs count, or frequent submissions would earn a drain
/// at once.
const MAX_COUNTED_WAITS: usize = 4;

impl SchedulingCycle<'_> {
    pub(super) fn try_reserve(
        &mut self,
        candidate: &Candidate,
        entry: HeapEntry,
        budget: &mut ReservationBudget,
    ) -> AttemptResult {
        let Some(mut slot) = self.find_earliest_slot(candidate) else {
            return AttemptResult::Blocked;
        };
        budget.depth -= 1;
        if !self.is_committing() && budget.slack > 0.0 {
            self.earliest_starts.insert(candidate.job, slot.window.start);
        }
        if budget.may_guarantee {
            self.issue_guarantee(candidate, slot, GuaranteeReason::QueueHead);
            return AttemptResult::Reserved;
        }
        let policy = &self.scheduler.config.policy;
        if budget.slack > 0.0 {
            let drain_time = self.estimate_drain_time(candidate, &slot);
            let slack_duration = drain_time.scaled(budget.slack);
            let points = policy.priority.compute_deferral_points(slack_duration);
            if !entry.was_deferred && !budget.is_protecting && points > 0.0 {
                return AttemptResult::Deferred(points);
            }
            let cost = compute_drain_cost(candidate.route.shape.size, drain_time, slack_duration);
            let earned = self.compute_earned_time(entry);
            if !self.scheduler.is_beyond_horizon(slot.window.start) {
                // Few jobs are delayed if the cluster is mostly idle.
                let cost =
                    cost.scaled(self.scheduler.accounting.get_peak_utilization(self.now()).powi(2));
                slot = self.postpone(candidate, slot, Duration((cost.0 - earned.0).max(0)));
            } else if earned >= cost {
                self.has_unbounded_drain = true;
            } else {
                // Postponing this reservation would not let a job with no time limit start.
                return AttemptResult::Blocked;
            }
        }
        if policy.backfill.whole_nodes {
            for (node, amounts) in &mut slot.allocation {
                *amounts = self.scheduler.plan.get_capacity(*node).amounts.clone();
            }
        }
        self.reserve_slot(candidate, slot);
        AttemptResult::Reserved
    }

    /// The time until `slot` starts. If it waits for jobs with no time limit, they are expected to
    /// run for as long again as the oldest of them has.
    fn estimate_drain_time(&self, candidate: &Candidate, slot: &Slot) -> Duration {
        let scheduler = &*self.scheduler;
        if !scheduler.is_beyond_horizon(slot.window.start) {
            return slot.window.start - self.now();
        }
        let resources = slot.get_resources(&candidate.route.shape);
        // Jobs with no limit are planned to end in the order in which they started.
        let unlimited = (scheduler.running.iter())
            .skip_while(|(end, _)| !scheduler.is_beyond_horizon(*end))
            .take_while(|(end, _)| *end <= slot.window.start);
        let oldest = unlimited
            .filter_map(|(_, job)| Some(scheduler.jobs.get_running(job)?.1))
            .find(|running| resources.intersects(running.resources()));
        oldest.map_or(Duration::UNLIMITED_JOB_LENGTH, |running| self.now() - running.run.start)
    }

    /// The total wait and expected run time of the jobs that a drain for `entry` would serve.
    fn compute_earned_time(&self, entry: HeapEntry) -> Duration {
        let Scheduler { config, accounting, queue, .. } = &*self.scheduler;
        let Some(classes) = queue.get_classes(self.group) else { return Duration::ZERO };
        let class = &classes[entry.class_index];
        let run_time = class.get_estimate(&config.policy.priority, &accounting.predictor).run_time;
        let oldest_jobs = class.jobs.iter().take(MAX_COUNTED_WAITS);
        let waited: i64 = oldest_jobs.map(|(since, _)| (self.now() - *since).0).sum();
        Duration(waited + run_time.0 * class.jobs.len() as i64)
    }

    /// Returns the first slot that starts at least `delay` after `earliest`.
    fn postpone(&self, candidate: &Candidate, earliest: Slot, delay: Duration) -> Slot {
        if delay == Duration::ZERO {
            return earliest;
        }
        let (shape, limit) = (&candidate.route.shape, candidate.planned_duration());
        let window = Window::from_duration(earliest.window.start + delay, limit);
        let postponed = self.plan().find_slot_during(shape, window);
        postponed
            .or_else(|| self.plan().find_earliest_slot(shape, limit, window.start))
            .unwrap_or(earliest)
    }
}

/// The waiting time that earns a drain of the fraction `size` of a busy cluster.
fn compute_drain_cost(size: f64, drain_time: Duration, slack_duration: Duration) -> Duration {
    let factor = (drain_time.as_f64() / UNIT_COST_DRAIN_TIME.as_f64()).min(MAX_COST_FACTOR);
    slack_duration.scaled(size * factor)
}
