//! Scheduling settings: priority order, backfill, placement, fair share and flood control.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Duration;

/// The order of jobs within a tier. Ties are broken by submission order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Priority {
    pub order: PriorityOrder,
    pub learned: LearnedWeights,
    pub multifactor: MultifactorWeights,
}

/// The weights of the learned order, in priority points.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LearnedWeights {
    /// Multiplied by the user's fair-share score: the rank from 0 to 1, plus up to 1 for having used
    /// almost nothing, plus up to 0.5 for having received less than their share while waiting.
    pub fair_share: f64,
    /// Points per halving of the job's expected run time. Each doubling of its size adds 0.4 of this.
    pub run_time: f64,
    /// Points per day that the job has been eligible.
    pub age: f64,
}

impl Default for LearnedWeights {
    fn default() -> LearnedWeights {
        LearnedWeights { fair_share: 16_000.0, run_time: 1000.0, age: 400.0 }
    }
}

/// The weights of the multifactor order. The priority is the sum of each weight times its factor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MultifactorWeights {
    /// Multiplied by the user's fair-share factor, from 0 to 1.
    pub fair_share: f64,
    /// Multiplied by the time that the job has been eligible, scaled from 0 to 1 at `max_age`.
    pub age: f64,
    pub max_age: Duration,
    /// Multiplied by the fraction of the cluster that the job requests.
    pub size: f64,
}

impl Default for MultifactorWeights {
    fn default() -> MultifactorWeights {
        MultifactorWeights {
            fair_share: 10_000.0,
            age: 1000.0,
            max_age: Duration::days(7),
            size: 1000.0,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PriorityOrder {
    /// By fair share, age, size and the run time predicted from the user's history.
    #[default]
    Learned,
    /// By fair share, age and size.
    Multifactor,
    Submission,
    /// Most GPUs first, or most cores on a cluster that has no GPU.
    LargestFirst,
    SmallestFirst,
    /// Shortest time limit first.
    ShortestFirst,
}

/// How jobs that cannot start yet are protected from lower-priority jobs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Backfill {
    /// The number of highest-priority pending jobs in each tier that get a backfill reservation.
    pub reservations: u32,
    /// Whether jobs may start behind a blocked job that has no reservation.
    #[serde(rename = "look_further")]
    pub enabled: bool,
    /// With a `slack` of 0, whether a reservation is guaranteed: kept until its job starts, and
    /// never moved later.
    #[serde(rename = "promise")]
    pub guarantee: bool,
    /// How much the cost of a drain weighs: it scales how far a job yields, and how long its
    /// reservation is postponed. 0 gives classic backfill.
    pub slack: f64,
    /// An eligible job that has waited this long gets a guaranteed start: one job per user in each
    /// such period, and only for the waiting user with the best fair share.
    #[serde(rename = "overdue")]
    pub starvation_threshold: Duration,
    /// Reservations block whole nodes. Not read from the file: it is set to model Slurm.
    #[serde(skip)]
    pub whole_nodes: bool,
}

impl Default for Backfill {
    fn default() -> Backfill {
        Backfill {
            reservations: 2,
            enabled: true,
            guarantee: true,
            slack: 0.3,
            starvation_threshold: Duration::days(6),
            whole_nodes: false,
        }
    }
}

/// How a job's nodes are chosen among those with enough free resources.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Placement {
    /// Avoid stranding GPUs, keep idle nodes whole, and use the smallest GPU that satisfies the
    /// request.
    #[default]
    Packed,
    /// The first nodes that fit, in the cluster's order.
    FirstFit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FairShare {
    /// The half-life of past usage.
    pub half_life: Duration,
}

impl Default for FairShare {
    fn default() -> FairShare {
        FairShare { half_life: Duration::days(7) }
    }
}

/// Only eligible jobs accrue age and hold reservations. Other jobs run only where they delay no
/// eligible job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FloodControl {
    pub enabled: bool,
    /// The maximum number of eligible jobs and array tasks per user and tier.
    pub per_user: u32,
    /// A site's own limit of the same kind per account, except the default account. No preset sets it.
    pub per_account: Option<u32>,
}

impl Default for FloodControl {
    fn default() -> FloodControl {
        FloodControl { enabled: true, per_user: 32, per_account: None }
    }
}
