//! Job priority within a tier: a sum of factors, each of which can be shown to the user.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::admission::Admission;
use crate::fair_share::{FairShareTree, MemberId};
use crate::policy::{Priority, PriorityOrder};
use crate::shape::Shape;
use crate::{Duration, Job};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PriorityFactor {
    FairShare,
    Age,
    Size,
    RunTime,
    Qos,
    Nice,
    Fixed,
}

/// A job's priority. Jobs are ordered by eligibility, then higher tier, then the larger sum of
/// `parts`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PriorityBreakdown {
    pub tier: i32,
    pub eligible: bool,
    pub parts: Vec<(PriorityFactor, f64)>,
}

impl PriorityBreakdown {
    pub fn total(&self) -> f64 {
        self.parts.iter().map(|(_, points)| points).sum()
    }

    pub fn get_points(&self, factor: PriorityFactor) -> f64 {
        self.parts.iter().find(|(kind, _)| *kind == factor).map_or(0.0, |(_, points)| *points)
    }
}

/// Points per doubling of a job's size, relative to those per halving of its run time. They make up
/// for how rarely a wide job fits.
const SIZE_WEIGHT: f64 = 0.4;
/// Unit of the logarithmic size term, as a fraction of the cluster.
const SIZE_SCALE: f64 = 1.0 / 1024.0;
/// Unit of the logarithmic deferral term.
const SLACK_SCALE: Duration = Duration::minutes(3);
/// The run time at which the learned order's run-time term reaches zero. The term then spans about
/// 15 halvings, which the default fair-share weight exceeds.
const MAX_SCORED_RUN_TIME: Duration = Duration::days(4);

impl Priority {
    pub(crate) fn uses_fair_share(&self) -> bool {
        matches!(self.order, PriorityOrder::Learned | PriorityOrder::Multifactor)
    }

    pub(crate) fn is_learned(&self) -> bool {
        self.order == PriorityOrder::Learned
    }

    #[inline]
    pub(crate) fn compute_fair_share_points(&self, tree: &FairShareTree, member: MemberId) -> f64 {
        match self.order {
            PriorityOrder::Learned => self.learned.fair_share * tree.get_score(member),
            PriorityOrder::Multifactor => self.multifactor.fair_share * tree.get_factor(member),
            _ => 0.0,
        }
    }

    #[inline]
    pub(crate) fn compute_age_points(&self, age: Duration) -> f64 {
        match self.order {
            PriorityOrder::Learned => self.learned.age * age.as_f64() / Duration::days(1).as_f64(),
            PriorityOrder::Multifactor => {
                let max_age = self.multifactor.max_age;
                self.multifactor.age * age.min(max_age).as_f64() / max_age.as_f64()
            }
            _ => 0.0,
        }
    }

    /// The priority points that a job that does not fit loses before it makes a reservation.
    pub(crate) fn compute_deferral_points(&self, slack_duration: Duration) -> f64 {
        match self.order {
            PriorityOrder::Learned => {
                let doublings = (1.0 + slack_duration.as_f64() / SLACK_SCALE.as_f64()).log2();
                self.learned.run_time / 2.0 * doublings
            }
            _ => 0.0,
        }
    }

    /// The factors that stay constant while a job is pending, unless its user's run-time history
    /// changes.
    pub(crate) fn compute_static_factors(
        &self,
        job: &Job,
        shape: &Shape,
        admission: &Admission,
        estimate: impl FnOnce() -> f64,
    ) -> [(PriorityFactor, f64); 4] {
        const POINT_RANGE: f64 = 1e6;
        let (limit, qos_points) =
            (admission.planned_duration(), admission.association.rules.priority);
        // On a cluster with GPUs, jobs that request none rank as the smallest.
        let size_points = POINT_RANGE
            * if shape.requests_gpus || !shape.cluster_has_gpus() {
                shape.size
            } else {
                shape.size - 1.0
            };
        let (size, run_time) = match self.order {
            PriorityOrder::Learned => {
                let halvings = (MAX_SCORED_RUN_TIME.as_f64() / estimate()).log2().max(0.0);
                let doublings = (1.0 + shape.size / SIZE_SCALE).log2();
                (self.learned.run_time * SIZE_WEIGHT * doublings, self.learned.run_time * halvings)
            }
            PriorityOrder::Multifactor => (self.multifactor.size * shape.size, 0.0),
            PriorityOrder::Submission => (0.0, 0.0),
            PriorityOrder::LargestFirst => (size_points, 0.0),
            PriorityOrder::SmallestFirst => (POINT_RANGE - size_points, 0.0),
            PriorityOrder::ShortestFirst => (0.0, POINT_RANGE * 60.0 / (limit.as_f64() + 60.0)),
        };
        let nice = 0.0 - f64::from(job.nice);
        [
            (PriorityFactor::Size, size),
            (PriorityFactor::RunTime, run_time),
            (PriorityFactor::Qos, qos_points),
            (PriorityFactor::Nice, nice),
        ]
    }
}
