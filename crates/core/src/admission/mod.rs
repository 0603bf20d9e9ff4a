//! Admission control: validates a job against the policy and resolves its account, QOS and routes.

mod access;
mod admitter;
mod external;
mod reservations;
mod shapes;
mod typed_requests;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

pub(crate) use admitter::Admitter;

use crate::access_class::{AccessClass, AccessProperties};
use crate::accounting::Association;
use crate::limits::Quotas;
use crate::policy::PartitionState;
use crate::resolved_config::ResolvedConfig;
use crate::shape::Shape;
use crate::{AdmissionError, Duration, Job, JobRef, MAX_ARRAY_TASKS, Name, Resources};

/// A job's settings after the policy's defaults are applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResolvedJob {
    pub account: Name,
    pub qos: Name,
    /// The requested partitions in which the job can run.
    pub partitions: Vec<Name>,
    pub time_limit: Option<Duration>,
    /// The resources allocated to the job on the first node that can run it.
    pub per_node: Resources,
}

#[derive(Clone, Debug)]
pub(crate) struct Admission {
    pub association: Arc<Association>,
    pub time_limit: Option<Duration>,
    pub min_time_limit: Option<Duration>,
    /// Empty if the job fails admission.
    pub routes: SmallVec<Route, 1>,
    pub submit_quotas: Quotas,
    /// Why `routes` is empty.
    pub error: Option<Box<AdmissionError>>,
}

/// One way to schedule a job: a partition, a shape and an access class.
#[derive(Clone, Debug)]
pub(crate) struct Route {
    pub access_class: AccessClass,
    pub tier: i32,
    pub partition: usize,
    /// 0 for the request itself, and then one for each of its alternatives and typed forms.
    pub split_index: u8,
    pub shape: Arc<Shape>,
    pub quotas: Quotas,
}

impl Route {
    #[inline]
    pub fn access(&self) -> &'static AccessProperties {
        self.access_class.properties()
    }
}

/// A pending job paired with one of its routes.
#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub job: JobRef,
    pub admission: Arc<Admission>,
    pub route: Route,
}

impl Candidate {
    pub fn planned_duration(&self) -> Duration {
        self.admission.min_duration()
    }
}

impl Admission {
    pub fn is_preemptible(&self) -> bool {
        self.association.rules.preempt.is_some()
    }

    /// The duration that the plan allocates to the job: `time_limit` clamped to 1 s..=`UNLIMITED_JOB_LENGTH`.
    pub fn planned_duration(&self) -> Duration {
        self.time_limit.map_or(Duration::UNLIMITED_JOB_LENGTH, |limit| {
            limit.clamp(Duration(1), Duration::UNLIMITED_JOB_LENGTH)
        })
    }

    /// The shortest window in which the job may start.
    pub fn min_duration(&self) -> Duration {
        let planned = self.planned_duration();
        self.min_time_limit.map_or(planned, |limit| limit.clamp(Duration(1), planned))
    }

    /// The advance reservations in which the job may run, as indexes in `ResolvedConfig::windows`.
    pub fn iter_reservation_indexes(&self) -> impl Iterator<Item = u32> {
        self.routes.iter().filter_map(|route| match route.access_class {
            AccessClass::AdvanceReservation(index) => Some(index),
            _ => None,
        })
    }

    pub fn is_confined_to_reservation(&self) -> bool {
        !self.routes.is_empty() && self.iter_reservation_indexes().count() == self.routes.len()
    }

    /// A job that is already queued may still start in a partition that is draining.
    pub fn require_open_partition(&self, config: &ResolvedConfig) -> Result<(), AdmissionError> {
        let mut names = self.routes.iter().map(|route| &config.partitions[route.partition].name);
        let is_draining = |name: &Name| {
            let rules = config.policy.external.partitions.get(name);
            rules.is_some_and(|rules| rules.state == PartitionState::Drain)
        };
        match names.next() {
            Some(name) if is_draining(name) && names.all(is_draining) => {
                Err(AdmissionError::PartitionDraining(name.clone()))
            }
            _ => Ok(()),
        }
    }

    pub fn max_tier(&self) -> i32 {
        let tiers = self.routes.iter().map(|route| route.tier);
        tiers.max().unwrap_or(self.association.rules.tier.into())
    }

    pub fn resolve_job(&self, job: &Job, config: &ResolvedConfig) -> ResolvedJob {
        let name = |route: &Route| config.partitions[route.partition].name.clone();
        let mut partitions: Vec<Name> = self.routes.iter().map(name).collect();
        partitions.dedup();
        // If the policy declares no accounts (or no QOS), the requested name is only a label.
        let display_name = |resolved: &Name, requested: &Option<Name>, is_label: bool| {
            requested.as_ref().filter(|_| is_label).unwrap_or(resolved).clone()
        };
        ResolvedJob {
            account: display_name(
                &self.association.account,
                &job.account,
                config.policy.accounts.is_empty(),
            ),
            qos: display_name(&self.association.qos, &job.qos, config.policy.qos.is_empty()),
            partitions: if partitions.is_empty() { job.partitions.clone() } else { partitions },
            time_limit: self.time_limit,
            per_node: self
                .routes
                .first()
                .map(|route| route.shape.per_node.clone())
                .unwrap_or_default(),
        }
    }
}

impl Job {
    /// Returns the number of tasks, which is 1 unless the job is an array.
    pub(crate) fn count_tasks(&self) -> Result<usize, AdmissionError> {
        let Some(array) = &self.array else { return Ok(1) };
        let task_count = array.tasks.len();
        let is_valid = (1..=MAX_ARRAY_TASKS).contains(&task_count) && array.throttle != Some(0);
        if is_valid { Ok(task_count) } else { Err(AdmissionError::ArraySize) }
    }
}
