//! The guaranteed start times, which persist between cycles, and the timers that issue them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::admission::Candidate;
use crate::fair_share::MemberId;
use crate::plan::Slot;
use crate::queue::PriorityGroup;
use crate::{Duration, JobRef, Time};

/// Retry interval for overdue jobs that could not be given a guarantee.
const OVERDUE_RECHECK_INTERVAL: Duration = Duration::minutes(10);

/// Interval between checks of whether a drain behind jobs with no time limit should go on.
const DRAIN_REVIEW_INTERVAL: Duration = Duration::minutes(10);

/// A postponement of a guaranteed start time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReservationDelay {
    pub from: Time,
    pub to: Time,
    pub cause: DelayCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DelayCause {
    NodeUnavailable,
    Maintenance,
    HigherTier,
    #[serde(rename = "reserve")]
    InteractivePool,
    Overrun,
    #[serde(rename = "earlier_promise")]
    EarlierGuarantee,
}

/// Why a job was given its guarantee.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum GuaranteeReason {
    #[serde(rename = "head")]
    QueueHead,
    Overdue,
    /// The job has preempted others, which must end by this time.
    Preempting(Time),
}

#[derive(Clone, Debug)]
pub(crate) struct Guarantee {
    pub candidate: Candidate,
    pub slot: Slot,
    pub reason: GuaranteeReason,
    pub last_delay: Option<ReservationDelay>,
    /// The value of [`GuaranteeTable::release_generation`] at the last search for an earlier start.
    pub compressed_at_generation: u64,
}

impl Guarantee {
    pub fn priority_group(&self) -> PriorityGroup {
        PriorityGroup::from_route(&self.candidate.route, true)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct GuaranteeTable {
    by_job: BTreeMap<JobRef, Guarantee>,
    /// Incremented by each event after which a guarantee might move earlier.
    release_generation: u64,
    /// No job becomes overdue before this time.
    next_overdue: Time,
    next_overdue_recheck: Time,
    next_drain_review: Time,
    /// When each user last had an overdue job started or guaranteed.
    last_overdue: BTreeMap<MemberId, Time>,
}

impl Default for GuaranteeTable {
    fn default() -> GuaranteeTable {
        GuaranteeTable {
            by_job: BTreeMap::new(),
            release_generation: 1,
            next_overdue: Time::MAX,
            next_overdue_recheck: Time::MAX,
            next_drain_review: Time::MAX,
            last_overdue: BTreeMap::new(),
        }
    }
}

impl GuaranteeTable {
    pub fn get(&self, job: JobRef) -> Option<&Guarantee> {
        self.by_job.get(&job)
    }

    pub fn get_mut(&mut self, job: JobRef) -> Option<&mut Guarantee> {
        self.by_job.get_mut(&job)
    }

    pub fn release_generation(&self) -> u64 {
        self.release_generation
    }

    pub fn get_last_overdue(&self, member: MemberId) -> Option<Time> {
        self.last_overdue.get(&member).copied()
    }

    pub fn record_overdue(&mut self, member: MemberId, now: Time) {
        self.last_overdue.insert(member, now);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Guarantee> {
        self.by_job.values()
    }

    pub fn insert(&mut self, guarantee: Guarantee) {
        self.by_job.insert(guarantee.candidate.job, guarantee);
    }

    /// Replaces any earlier guarantee of the job, keeping its last delay.
    pub fn issue(&mut self, candidate: Candidate, slot: Slot, reason: GuaranteeReason) {
        self.insert(Guarantee {
            last_delay: self.get(candidate.job).and_then(|previous| previous.last_delay),
            candidate,
            slot,
            reason,
            compressed_at_generation: self.release_generation,
        });
    }

    /// Records `slot` as the result of a search for an earlier start of `job`.
    pub fn record_compression(&mut self, job: JobRef, slot: Slot) {
        if let Some(guarantee) = self.by_job.get_mut(&job) {
            guarantee.slot = slot;
            guarantee.compressed_at_generation = self.release_generation;
        }
    }

    pub fn remove(&mut self, job: JobRef) {
        if self.by_job.remove(&job).is_some() {
            self.record_release();
        }
    }

    /// Removes a guarantee that cannot be kept. It then no longer counts against its user's rate limit.
    pub fn revoke(&mut self, job: JobRef, now: Time) {
        let overdue = self.get(job).filter(|it| it.reason == GuaranteeReason::Overdue);
        if let Some(member) = overdue.map(|it| it.candidate.admission.association.member) {
            self.last_overdue.remove(&member);
        }
        self.remove(job);
        self.schedule_recheck(now);
    }

    pub fn record_release(&mut self) {
        self.release_generation += 1;
    }

    /// No event marks the end of a drain that has gone on for too long, so a timer does.
    pub fn schedule_drain_review(&mut self, is_draining: bool, now: Time) {
        self.next_drain_review = if is_draining { now + DRAIN_REVIEW_INTERVAL } else { Time::MAX };
    }

    pub fn schedule_overdue_check(&mut self, at: Time) {
        self.next_overdue = self.next_overdue.min(at);
    }

    /// The first time after `now` at which a guarantee is due or must be issued, or a drain reviewed.
    pub fn next_wakeup(&self, now: Time) -> Option<Time> {
        let starts = self.iter().map(|guarantee| guarantee.slot.window.start);
        starts.chain([self.next_overdue, self.next_drain_review]).filter(|time| *time > now).min()
    }

    /// Returns whether a check for overdue jobs is due, and if so clears the timers. The cycle that
    /// checks sets them again.
    pub fn take_overdue_check(&mut self, now: Time) -> bool {
        let is_due = self.next_overdue.min(self.next_overdue_recheck) <= now;
        if is_due {
            (self.next_overdue, self.next_overdue_recheck) = (Time::MAX, Time::MAX);
        }
        is_due
    }

    pub fn count_queue_head_guarantees(&self, group: PriorityGroup) -> u32 {
        self.iter()
            .filter(|guarantee| {
                guarantee.reason == GuaranteeReason::QueueHead
                    && guarantee.priority_group() == group
            })
            .count() as u32
    }

    pub fn has_overdue_guarantee(&self, member: MemberId) -> bool {
        self.iter().any(|guarantee| {
            guarantee.reason == GuaranteeReason::Overdue
                && guarantee.candidate.admission.association.member == member
        })
    }

    pub fn schedule_recheck(&mut self, now: Time) {
        self.next_overdue_recheck = self.next_overdue_recheck.min(now + OVERDUE_RECHECK_INTERVAL);
    }

    /// The guarantees of `group`, sorted by start time.
    pub fn list_for_group(&self, group: PriorityGroup) -> Vec<&Guarantee> {
        let mut guarantees: Vec<_> =
            self.iter().filter(|guarantee| guarantee.priority_group() == group).collect();
        guarantees.sort_by_key(|guarantee| guarantee.slot.window.start);
        guarantees
    }
}
