//! The queue of jobs that are ready to run.
//!
//! Jobs that differ only in age form one job class, ordered oldest first. A cycle merges the first
//! job of each class, so its cost depends on the number of classes, not of jobs.

mod eligibility;
mod job_class;

use std::cmp::Reverse;

use std::sync::Arc;

use eligibility::EligibilityLimiter;
pub(crate) use job_class::{JobClass, JobClassKey, JobClassTable};

use crate::access_class::{AccessClass, AccessProperties};
use crate::admission::{Admission, Route};
use crate::policy::FloodControl;
use crate::{Duration, Job, JobRef, LimitScope, Time};

/// A strict-priority bucket. Groups are scheduled in order, and none may delay an eligible job of
/// an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PriorityGroup {
    pub access_class: AccessClass,
    /// The group's jobs are ineligible under flood control.
    pub is_backlog: bool,
    pub tier: Reverse<i32>,
}

impl PriorityGroup {
    pub const FIRST: PriorityGroup = PriorityGroup {
        access_class: AccessClass::InteractivePool,
        is_backlog: false,
        tier: Reverse(i32::MAX),
    };

    pub fn from_route(route: &Route, eligible: bool) -> PriorityGroup {
        let is_backlog = !eligible && route.access().is_flood_controlled;
        PriorityGroup { access_class: route.access_class, is_backlog, tier: Reverse(route.tier) }
    }

    #[inline]
    pub fn access(self) -> &'static AccessProperties {
        self.access_class.properties()
    }

    pub fn may_reserve(self) -> bool {
        !self.is_backlog && self.access().may_reserve
    }

    pub fn may_guarantee(self) -> bool {
        !self.is_backlog && self.access().may_guarantee
    }

    /// Only eligible jobs accrue age.
    pub fn compute_age(self, (since, _): QueueKey, now: Time) -> Duration {
        if self.is_backlog { Duration::ZERO } else { now - since }
    }
}

/// Whether a queued job is eligible, and since when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Eligibility {
    /// When the job became eligible or, if it is not, ready.
    pub since: Time,
    pub eligible: bool,
}

/// The sort key of a job within its class.
pub(crate) type QueueKey = (Time, JobRef);

#[derive(Clone, Debug)]
pub(crate) struct Queue {
    limiter: EligibilityLimiter,
    /// Sorted. There are few, and a cycle looks them up often.
    groups: Vec<(PriorityGroup, JobClassTable)>,
    /// Classes that changed from empty to non-empty, for the cycle in progress.
    activated: Vec<(PriorityGroup, usize)>,
    /// Empty classes remain until [`Queue::remove_empty_classes`], so that class indexes are stable
    /// during a cycle.
    emptied: Vec<(PriorityGroup, JobClassKey)>,
}

impl Queue {
    pub fn new(rules: FloodControl) -> Queue {
        let (groups, activated, emptied) = Default::default();
        Queue { limiter: EligibilityLimiter::new(rules), groups, activated, emptied }
    }

    /// Adds a job that became ready at `now`. Flood control decides whether it is eligible.
    pub fn insert(
        &mut self,
        id: JobRef,
        job: &Arc<Job>,
        admission: &Arc<Admission>,
        now: Time,
    ) -> Eligibility {
        let eligibility = Eligibility {
            since: now,
            eligible: self.limiter.add_job(id, admission, job.is_moved_by_admin()),
        };
        self.insert_into_classes(id, job, admission, eligibility);
        eligibility
    }

    pub fn remove(
        &mut self,
        id: JobRef,
        job: &Job,
        admission: &Admission,
        eligibility: Eligibility,
    ) {
        self.remove_from_classes(id, job, admission, eligibility);
        self.limiter.remove_job(id, admission, eligibility.eligible);
    }

    /// Returns a job that flood control now counts as eligible. Pass it to [`Queue::move_job`].
    pub fn promote_next(&mut self) -> Option<JobRef> {
        self.limiter.promote_next()
    }

    /// Moves a job to the classes for its `new` eligibility, without consulting flood control.
    pub fn move_job(
        &mut self,
        id: JobRef,
        job: &Arc<Job>,
        admission: &Arc<Admission>,
        old: Eligibility,
        new: Eligibility,
    ) {
        self.remove_from_classes(id, job, admission, old);
        self.insert_into_classes(id, job, admission, new);
    }

    /// Returns the user or account that has reached its limit of eligible jobs, and that limit.
    pub fn find_exhausted_scope(&self, admission: &Admission) -> Option<(LimitScope, u32)> {
        self.limiter.find_exhausted_scope(admission.max_tier(), &admission.association)
    }

    /// The classes that became non-empty since they were last popped or cleared.
    pub fn activated(&self) -> &[(PriorityGroup, usize)] {
        &self.activated
    }

    pub fn pop_activated(&mut self) -> Option<(PriorityGroup, usize)> {
        self.activated.pop()
    }

    pub fn clear_activated(&mut self) {
        self.activated.clear();
    }

    pub fn class_count(&self) -> usize {
        self.groups.iter().map(|(_, classes)| classes.len()).sum()
    }

    #[inline]
    pub fn get_classes(&self, group: PriorityGroup) -> Option<&JobClassTable> {
        self.groups.iter().find(|(key, _)| *key == group).map(|(_, classes)| classes)
    }

    pub fn iter_group(&self, group: PriorityGroup) -> impl Iterator<Item = &JobClass> {
        self.get_classes(group).into_iter().flat_map(JobClassTable::values)
    }

    fn insert_into_classes(
        &mut self,
        id: JobRef,
        job: &Arc<Job>,
        admission: &Arc<Admission>,
        eligibility: Eligibility,
    ) {
        for route in &admission.routes {
            let group = PriorityGroup::from_route(route, eligibility.eligible);
            let key = JobClassKey::new(job, admission, route, eligibility.eligible);
            let index = self.groups.partition_point(|(key, _)| *key < group);
            if self.groups.get(index).is_none_or(|(key, _)| *key != group) {
                self.groups.insert(index, (group, JobClassTable::default()));
            }
            let classes = &mut self.groups[index].1;
            let class_index =
                classes.get_or_insert_index(key, || JobClass::new(key, job, admission, route));
            if classes[class_index].first.is_none() {
                self.activated.push((group, class_index));
            }
            classes[class_index].insert((eligibility.since, id));
        }
    }

    fn remove_from_classes(
        &mut self,
        id: JobRef,
        job: &Job,
        admission: &Admission,
        eligibility: Eligibility,
    ) {
        for route in &admission.routes {
            let group = PriorityGroup::from_route(route, eligibility.eligible);
            let key = JobClassKey::new(job, admission, route, eligibility.eligible);
            if let Some((_, classes)) = self.groups.iter_mut().find(|(key, _)| *key == group)
                && let Some(class_index) = classes.get_index(&key)
            {
                classes[class_index].remove((eligibility.since, id));
                if classes[class_index].first.is_none() {
                    self.emptied.push((group, key));
                }
            }
        }
    }

    pub fn remove_empty_classes(&mut self) {
        self.activated.clear();
        for (group, key) in self.emptied.drain(..) {
            if let Some((_, classes)) = self.groups.iter_mut().find(|(key, _)| *key == group) {
                classes.remove_if_empty(&key);
            }
        }
    }

    pub fn iter_classes(&self) -> impl Iterator<Item = (PriorityGroup, &JobClass)> {
        self.groups
            .iter()
            .flat_map(|(group, classes)| classes.values().map(|class| (*group, class)))
    }

    /// Returns the first non-empty group after `group`, or the first of all if `group` is `None`.
    pub fn find_next_group(&self, group: Option<PriorityGroup>) -> Option<PriorityGroup> {
        let mut groups = self.groups.iter();
        groups.find(|(key, classes)| Some(*key) > group && classes.len() > 0).map(|(key, _)| *key)
    }
}
