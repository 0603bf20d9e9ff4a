//! Calls that explain pending jobs, forecast start times and explain idle resources.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotwise_core::insight::{
    Advice, Forecast, ForecastScore, IdleResources, PeakUsage, PendingDiagnosis, SimilarWaits,
};
use slotwise_core::{Job, JobRef, Name, Time};

use crate::{Filter, JobView, Submit, Submitted};

/// Explains why a job is pending and which changes would start it sooner, or how it started and
/// ended.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExplainJob {
    pub job: JobRef,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    pub now: Time,
    /// The engine's display name, as in [`Status`](crate::Status).
    #[serde(default)]
    pub engine: Name,
    /// What must precede an advised command such as `scontrol`, if that name may be another program's.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub command_prefix: String,
    pub job: JobView,
    /// None unless the job is pending.
    #[serde(rename = "outlook")]
    pub report: Option<PendingJobReport>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "stopping")]
    pub termination: Option<TerminationStatus>,
}

/// The termination in progress of a running job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TerminationStatus {
    /// When the job is killed if it has not exited.
    pub deadline: Time,
    pub requeue: bool,
    /// The cause, as a lower-case clause.
    pub cause: Option<String>,
}

/// The reasons, forecast and advice for a pending job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PendingJobReport {
    #[serde(rename = "obstacles")]
    pub diagnosis: PendingDiagnosis,
    /// None if the job needs manual action, such as the release of a hold.
    pub forecast: Option<Forecast>,
    /// The forecast is not computed yet, because the job is new or changed and the queue is very
    /// long.
    #[serde(rename = "is_forecast_due")]
    pub is_forecast_pending: bool,
    pub score: ForecastScore,
    #[serde(rename = "similar")]
    pub similar_waits: Option<SimilarWaits>,
    /// Sorted by start time, earliest first.
    pub advice: Vec<Suggestion>,
    #[serde(rename = "needs")]
    pub peak_usage: Option<PeakUsage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Suggestion {
    #[serde(flatten)]
    pub advice: Advice,
    /// The command that makes the change, or the `sbatch` option if the job is not yet submitted.
    pub command: String,
}

/// Predicts when this job would start if it were submitted now.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PredictStart {
    pub job: Job,
    /// The number of tasks that share the job's cores.
    #[serde(default)]
    pub tasks: Option<u32>,
}

impl From<Submit> for PredictStart {
    fn from(Submit { job, details, .. }: Submit) -> PredictStart {
        PredictStart { job, tasks: details.tasks.count }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WhatIfReport {
    pub now: Time,
    #[serde(rename = "terms")]
    pub resolved_job: Submitted,
    /// The nodes on which the job would start immediately. Empty if it would be pending, or if the
    /// site hides its nodes.
    pub nodes: Vec<Name>,
    /// None unless the job would be pending.
    #[serde(rename = "outlook")]
    pub report: Option<PendingJobReport>,
}

/// Lists the largest jobs that the caller could start now.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ListBackfillWindows {}

/// Lists the start time forecasts of the matching pending jobs.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListForecasts {
    pub filter: Filter,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ForecastList {
    /// Sorted by job, with the same job references as `ListJobs`.
    pub jobs: Vec<(JobRef, Forecast)>,
    pub score: ForecastScore,
}

impl ForecastList {
    pub fn get(&self, job: JobRef) -> Option<Forecast> {
        let index = self.jobs.binary_search_by_key(&job, |(job, _)| *job).ok()?;
        Some(self.jobs[index].1)
    }
}

/// Lists the cause of every idle GPU and core.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ListIdle {}

/// A node with idle resources.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct IdleNode {
    pub node: Name,
    pub parts: Vec<IdleResources>,
}

impl JobView {
    /// See [`End::get_peak_usage`].
    pub fn get_peak_usage(&self) -> Option<PeakUsage> {
        self.end.as_ref()?.get_peak_usage(self.run.as_ref()?, self.state)
    }
}
