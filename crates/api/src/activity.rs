//! Calls for load history, usage by user and account, and the schedule plan.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotwise_core::{Duration, JobRef, Name, Time};
use slotwise_model::NodeAllocation;

use crate::{Grid, WaitStatistics};

/// Returns the recent load and wait times.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetActivity {
    /// The length of the history, ending now.
    #[serde(rename = "span")]
    pub duration: Duration,
}

/// Load history. Each series has one mean per period of `grid`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Activity {
    pub grid: Grid,
    pub gpus: Vec<f64>,
    pub cpus: Vec<f64>,
    /// The number of pending jobs and array tasks.
    #[serde(rename = "waiting")]
    pub pending: Vec<f64>,
    /// Wait times of the jobs that started within the grid, excluding jobs with a dependency or an
    /// earlier run.
    pub waits: Vec<(JobKind, WaitStatistics)>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum JobKind {
    Interactive,
    OneCore,
    #[serde(rename = "cores")]
    MultiCore,
    OneGpu,
    /// Two to four GPUs on one node.
    FewGpus,
    ManyGpus,
    #[serde(rename = "nodes")]
    MultiNode,
}

impl fmt::Display for JobKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            JobKind::Interactive => "Interactive",
            JobKind::OneCore => "1 core",
            JobKind::MultiCore => "Several cores",
            JobKind::OneGpu => "1 GPU",
            JobKind::FewGpus => "2 to 4 GPUs",
            JobKind::ManyGpus => "5 or more GPUs",
            JobKind::MultiNode => "Several nodes",
        })
    }
}

/// Returns usage by user, account and period, including running jobs.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListUsage {
    /// Period boundaries, ascending. A run that spans several periods is split among them.
    #[serde(rename = "edges")]
    pub boundaries: Vec<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UsageRow {
    /// The start of the period.
    pub period: Time,
    pub account: Name,
    pub user: Name,
    #[serde(flatten)]
    pub totals: UsageTotals,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UsageTotals {
    /// The number of runs that started in the period.
    pub runs: u64,
    /// Uses each run's billing rate at its start, including the charge factor of its QOS.
    pub billed_hours: f64,
    pub core_hours: f64,
    pub gpu_hours: f64,
}

impl std::ops::AddAssign for UsageTotals {
    fn add_assign(&mut self, other: UsageTotals) {
        self.runs += other.runs;
        self.billed_hours += other.billed_hours;
        self.core_hours += other.core_hours;
        self.gpu_hours += other.gpu_hours;
    }
}

/// Returns the allocations of running jobs, and the planned nodes and start times of pending jobs,
/// assuming that every job runs to its time limit.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetPlan {
    /// Jobs planned to start more than this long from now are omitted.
    pub horizon: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlanView {
    pub now: Time,
    /// Sorted by start time.
    #[serde(rename = "bookings")]
    pub entries: Vec<PlanEntry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlanEntry {
    pub job: PlanEntryJob,
    #[serde(rename = "firmness")]
    pub status: PlanEntryStatus,
    pub start: Time,
    /// The end by time limit. Far in the future if the job has no limit.
    pub end: Time,
    pub nodes: Vec<NodeAllocation>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlanEntryJob {
    pub id: JobRef,
    pub name: Name,
    pub user: Name,
    pub account: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PlanEntryStatus {
    Running,
    /// The job has a guaranteed or backfill reservation.
    Reserved,
    /// A job that is submitted later may still start first.
    Tentative,
}
