//! The job classes of one priority group.
//!
//! A cycle reads every class and is bound by memory latency. The fields that it reads are therefore
//! stored inline in `JobClass`, and those that it reads first in a separate array.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::{Bound, Index, IndexMut};
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::QueueKey;
use crate::admission::{Admission, Candidate, Route};
use crate::fair_share::MemberId;
use crate::limits::LimitTracker;
use crate::plan::Plan;
use crate::policy::Priority;
use crate::predictor::{JobFeatures, Predictor};
use crate::shape::Shape;
use crate::tentative_plan::TentativePlan;
use crate::{Duration, Job, JobRef};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct JobClassKey {
    shape_id: usize,
    association_id: usize,
    partition: usize,
    pub features: JobFeatures,
    min_time_limit: Option<Duration>,
    nice: i32,
    fixed_priority: Option<u64>,
}

impl JobClassKey {
    pub fn new(job: &Job, admission: &Admission, route: &Route, eligible: bool) -> JobClassKey {
        let features = JobFeatures::new(job, admission.planned_duration());
        JobClassKey {
            shape_id: route.shape.id,
            association_id: admission.association.id,
            partition: route.partition,
            // Otherwise many ineligible jobs with distinct names would get one class each.
            features: if eligible { features } else { features.without_name() },
            min_time_limit: admission.min_time_limit,
            nice: job.nice,
            fixed_priority: job.fixed_priority.map(f64::to_bits),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct JobClass {
    /// A representative job: any job that has been in this class.
    pub job: Arc<Job>,
    pub admission: Arc<Admission>,
    pub route: Route,
    pub limit: Duration,
    pub jobs: BTreeSet<QueueKey>,
    pub first: Option<QueueKey>,
    pub member: MemberId,
    pub is_preemptible: bool,
    pub fixed_priority: Option<f64>,

    user_id: usize,
    features: JobFeatures,
    /// With the version of the user's run-time history that it was computed from.
    cached_estimate: Cell<Option<(u64, ClassEstimate)>>,
}

/// What depends on the user's run-time history, and is the same for every job of a class.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ClassEstimate {
    /// The sum of the static priority factors.
    pub static_points: f64,
    /// The time limit, unless the priority order predicts run times.
    pub run_time: Duration,
}

impl JobClass {
    pub fn new(
        key: JobClassKey,
        job: &Arc<Job>,
        admission: &Arc<Admission>,
        route: &Route,
    ) -> JobClass {
        JobClass {
            job: job.clone(),
            admission: admission.clone(),
            route: route.clone(),
            limit: admission.min_duration(),
            jobs: BTreeSet::new(),
            first: None,
            member: admission.association.member,
            is_preemptible: admission.is_preemptible(),
            fixed_priority: job.fixed_priority,

            user_id: admission.association.user_id,
            features: key.features,
            cached_estimate: Cell::new(None),
        }
    }

    /// Whether the jobs wait only for resources, and not for a hard limit or for nodes that are down.
    pub fn could_run(&self, limits: &LimitTracker, plan: &Plan) -> bool {
        limits.is_within_limits(&self.route, plan) && plan.has_enough_nodes_up(&self.route.shape)
    }

    pub fn to_candidate(&self, job: JobRef) -> Candidate {
        Candidate { job, admission: self.admission.clone(), route: self.route.clone() }
    }

    pub fn insert(&mut self, key: QueueKey) {
        self.jobs.insert(key);
        self.first = self.jobs.first().copied();
    }

    pub fn remove(&mut self, key: QueueKey) {
        self.jobs.remove(&key);
        self.first = self.jobs.first().copied();
    }

    pub fn next_after(&self, key: QueueKey) -> Option<QueueKey> {
        self.jobs.range((Bound::Excluded(key), Bound::Unbounded)).next().copied()
    }

    #[inline]
    pub fn get_estimate(&self, priority: &Priority, predictor: &Predictor) -> ClassEstimate {
        let version = predictor.get_version(self.user_id);
        match self.cached_estimate.get() {
            Some((cached_version, estimate)) if cached_version == version => estimate,
            _ => {
                let estimate = self.compute_estimate(priority, predictor);
                self.cached_estimate.set(Some((version, estimate)));
                estimate
            }
        }
    }

    fn compute_estimate(&self, priority: &Priority, predictor: &Predictor) -> ClassEstimate {
        let mut run_time = self.admission.planned_duration();
        let predict = || {
            let seconds = predictor.estimate_run_time(self.user_id, self.features);
            run_time = Duration(seconds as i64);
            seconds
        };
        // An alternative split has the size of the request itself, so that none outranks it.
        let shape = match self.route.split_index {
            0 => &self.route.shape,
            _ => {
                &self
                    .admission
                    .routes
                    .iter()
                    .find(|it| it.partition == self.route.partition)
                    .unwrap_or(&self.route)
                    .shape
            }
        };
        let parts = priority.compute_static_factors(&self.job, shape, &self.admission, predict);
        ClassEstimate { static_points: parts.iter().map(|(_, points)| points).sum(), run_time }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct JobClassTable {
    by_key: IndexMap<JobClassKey, JobClass, FxBuildHasher>,
    summaries: Vec<RequestSummary>,
}

#[derive(Clone, Copy, Debug)]
struct RequestSummary {
    shape_id: usize,
    limit: Duration,
    min_cpus: i64,
}

impl JobClassTable {
    pub fn len(&self) -> usize {
        self.summaries.len()
    }

    pub fn values(&self) -> impl Iterator<Item = &JobClass> {
        self.by_key.values()
    }

    pub fn get_index(&self, key: &JobClassKey) -> Option<usize> {
        self.by_key.get_index_of(key)
    }

    pub fn get_or_insert_index(
        &mut self,
        key: JobClassKey,
        create: impl FnOnce() -> JobClass,
    ) -> usize {
        let entry = self.by_key.entry(key);
        let index = entry.index();
        let class = entry.or_insert_with(create);
        if index == self.summaries.len() {
            let Shape { id, min_cpus, .. } = *class.route.shape;
            self.summaries.push(RequestSummary { shape_id: id, limit: class.limit, min_cpus });
        }
        index
    }

    pub fn remove_if_empty(&mut self, key: &JobClassKey) {
        if let Some(index) =
            self.get_index(key).filter(|found_index| self[*found_index].first.is_none())
        {
            self.by_key.swap_remove_index(index);
            self.summaries.swap_remove(index);
        }
    }

    /// The first index from `start` on whose class the cached bounds do not rule out. This is most
    /// of the work of a cycle that starts nothing.
    pub fn skip_known_unfitting(
        &self,
        start: usize,
        plan: &Plan,
        tentative: &TentativePlan,
    ) -> usize {
        let is_unfitting = |summary: &&RequestSummary| {
            summary.min_cpus > plan.idle_cpus()
                || tentative
                    .get_cached_backfill_window(summary.shape_id)
                    .is_some_and(|it| it < summary.limit)
        };
        start + self.summaries[start..].iter().take_while(is_unfitting).count()
    }

    /// Returns `false` only if the jobs of the class at `index` cannot fit now.
    #[inline(always)]
    pub fn might_fit(&self, index: usize, plan: &Plan, tentative: &mut TentativePlan) -> bool {
        let RequestSummary { shape_id, limit, min_cpus } = self.summaries[index];
        min_cpus <= plan.idle_cpus()
            && tentative.get_max_backfill_window(plan, shape_id, || &self[index].route.shape)
                >= limit
    }
}

impl Index<usize> for JobClassTable {
    type Output = JobClass;

    fn index(&self, index: usize) -> &JobClass {
        &self.by_key[index]
    }
}

impl IndexMut<usize> for JobClassTable {
    fn index_mut(&mut self, index: usize) -> &mut JobClass {
        &mut self.by_key[index]
    }
}
