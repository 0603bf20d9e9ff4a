//! Starvation protection: jobs that have waited past the threshold go before the priority order.

use super::SchedulingCycle;
use crate::admission::Candidate;
use crate::guarantees::GuaranteeReason;
use crate::queue::{PriorityGroup, QueueKey};
use crate::{Scheduler, Time};

struct OverdueJob {
    /// The user's fair-share factor.
    factor: f64,
    since: Time,
    candidate: Candidate,
}

impl SchedulingCycle<'_> {
    /// Whether this cycle may start or guarantee an overdue job of `group`.
    pub(super) fn may_serve_overdue_in(&self, group: PriorityGroup) -> bool {
        let threshold = self.scheduler.config.policy.backfill.starvation_threshold;
        let is_overdue = |(since, _): QueueKey| since + threshold <= self.now();
        self.checks_overdue
            && group.may_guarantee()
            && self.scheduler.queue.iter_group(group).filter_map(|it| it.first).any(is_overdue)
    }

    /// Starts or guarantees the oldest overdue job of the user with the best fair share among those
    /// who have one. Otherwise a backlog could take the cluster regardless of shares.
    pub(super) fn schedule_overdue_jobs(&mut self) {
        let overdue_jobs = self.list_overdue_jobs();
        let (has_overdue_jobs, mut served_factor) = (!overdue_jobs.is_empty(), 0.0);
        for OverdueJob { factor, candidate, .. } in overdue_jobs {
            if factor < served_factor {
                break;
            } else if self.is_rate_limited(&candidate) {
                served_factor = factor;
            } else if self.scheduler.jobs.get_eligibility(candidate.job).is_some()
                && self.start_or_guarantee(&candidate)
                && let Some(Scheduler { guarantees, plan, .. }) = self.scheduler.get_mut()
            {
                served_factor = factor;
                guarantees.record_overdue(candidate.admission.association.member, plan.now);
            }
        }
        if has_overdue_jobs && let Some(scheduler) = self.scheduler.get_mut() {
            scheduler.guarantees.schedule_recheck(scheduler.plan.now);
        }
    }

    /// Sorted by fair share and then by age. Also sets the timer for the next job to become overdue.
    fn list_overdue_jobs(&mut self) -> Vec<OverdueJob> {
        let Some(Scheduler { queue, accounting, guarantees, config, plan, .. }) =
            self.scheduler.get_mut()
        else {
            return Vec::new();
        };
        let (threshold, mut overdue_jobs) =
            (config.policy.backfill.starvation_threshold, Vec::new());
        for class in queue.iter_group(self.group) {
            for &(since, job) in &class.jobs {
                if since + threshold > plan.now {
                    guarantees.schedule_overdue_check(since + threshold);
                    break;
                }
                if guarantees.get(job).is_none_or(|it| it.reason == GuaranteeReason::QueueHead) {
                    accounting.rank_users();
                    let factor = accounting.fair_share.get_factor(class.member);
                    overdue_jobs.push(OverdueJob {
                        factor,
                        since,
                        candidate: class.to_candidate(job),
                    });
                }
            }
        }
        overdue_jobs.sort_by_key(|it| (it.since, it.candidate.job));
        overdue_jobs.sort_by(|a, b| b.factor.total_cmp(&a.factor));
        overdue_jobs
    }

    /// A user gets one guarantee at a time, and one per starvation threshold.
    fn is_rate_limited(&self, candidate: &Candidate) -> bool {
        let member = candidate.admission.association.member;
        let Scheduler { guarantees, config, .. } = &*self.scheduler;
        let is_recent =
            |last: Time| last + config.policy.backfill.starvation_threshold > self.now();
        guarantees.get_last_overdue(member).is_some_and(is_recent)
            || guarantees.has_overdue_guarantee(member)
    }

    fn start_or_guarantee(&mut self, candidate: &Candidate) -> bool {
        if let Some(guarantee) =
            self.scheduler.get_mut().and_then(|it| it.guarantees.get_mut(candidate.job))
        {
            if guarantee.reason == GuaranteeReason::QueueHead {
                (guarantee.reason, guarantee.compressed_at_generation) =
                    (GuaranteeReason::Overdue, 0);
            }
            return true;
        }
        if self.try_start(candidate) {
            self.handle_activated_classes();
            return true;
        }
        // A reservation on a route of an earlier group is worth more than a guarantee on this one.
        if self.tentative.get_reservation(candidate.job).is_some()
            || self.exceeds_limit(candidate, Time::MAX)
        {
            return false;
        }
        let Some(slot) = self.find_earliest_slot(candidate) else { return false };
        // Behind a job with no time limit, a guarantee would keep resources idle indefinitely.
        if self.scheduler.is_beyond_horizon(slot.window.start)
            && self.scheduler.config.policy.backfill.slack > 0.0
        {
            return false;
        }
        self.record_blocked(candidate);
        self.issue_guarantee(candidate, slot, GuaranteeReason::Overdue);
        true
    }
}
