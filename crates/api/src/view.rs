//! API views of pending, running and finished jobs.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use slotwise_core::{
    Array, Dependency, Duration, JobId, JobRef, Name, PendingReason, Request, Resources, Time,
};
use slotwise_model::{JobEnd, JobState, LaunchOptions, Owner, RunView};

/// A job, one array task, or (with no task) all tasks of an array that have the same state.
/// Dereferences to its [`JobAttributes`], which similar jobs share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobView {
    pub job: JobRef,
    /// As in Slurm, a task gets its own id when it is split from its array. Otherwise `job.id`.
    pub raw_id: JobId,
    pub name: Name,
    pub submitted: Time,
    /// The priority within the job's tier. Zero once the job is no longer pending.
    pub priority: f64,
    #[serde(flatten)]
    pub attributes: Arc<JobAttributes>,
}

impl Deref for JobView {
    type Target = JobAttributes;

    fn deref(&self) -> &JobAttributes {
        &self.attributes
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct JobAttributes {
    pub state: JobState,
    /// The external scheduler's own name for the job, such as a pod's, if that is not its id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_id: Option<Name>,
    pub owner: Arc<Owner>,
    pub account: Name,
    pub qos: Name,
    /// The partitions in which the job may start. `run` has the one in which it started.
    pub partitions: Vec<Name>,
    pub tier: i32,
    pub request: Request,
    /// The request, resolved against the first node type that fits it.
    pub per_node: Resources,
    pub time_limit: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_time_limit: Option<Duration>,
    pub nice: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub begin: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dependency: Option<Dependency>,
    /// Set for an array and its tasks. `tasks` holds the tasks that this view represents.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub array: Option<Array>,
    pub no_requeue: bool,
    /// True if the job has a batch script, false for an allocation only.
    pub batch: bool,
    /// The number of times that the job was requeued.
    pub restarts: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "waiting")]
    pub pending: Option<PendingStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<RunView>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<JobEnd>,
    /// Present only if the call requested details.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<Arc<LaunchOptions>>,
}

/// A pending job's reason and planned start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PendingStatus {
    /// The external scheduler's reason code if `is_foreign`, and otherwise Slurm's code for `reason`.
    pub code: Name,
    /// The structured reason. None if the code comes from the external scheduler.
    pub reason: Option<PendingReason>,
    /// The start of the job's guaranteed or backfill reservation, if it has one.
    pub planned_start: Option<Time>,
    /// The external scheduler schedules the job, and supplies `code` and `planned_start`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "is_foreign")]
    pub is_external: bool,
}

impl PendingStatus {
    /// The `code` of a job that has no `reason` yet.
    pub const NO_REASON_CODE: &str = "None";
}

/// Jobs sorted by id and task. Shared attributes are serialized once, which reduces a long queue to
/// a tenth of the size.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobList(pub Vec<JobView>);

#[derive(Serialize, Deserialize, JsonSchema)]
struct PackedJobs {
    #[serde(rename = "facts")]
    attributes: Vec<Arc<JobAttributes>>,
    jobs: Vec<PackedJob>,
}

/// Id, task, raw id, name, submission time, priority, and an index into `facts`.
#[derive(Serialize, Deserialize, JsonSchema)]
struct PackedJob(JobId, Option<u32>, JobId, Name, Time, f64, usize);

impl Serialize for JobList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut attributes = Vec::new();
        let mut indices = BTreeMap::new();
        let pack = |view: &JobView| {
            let index = *indices.entry(Arc::as_ptr(&view.attributes)).or_insert_with(|| {
                attributes.push(view.attributes.clone());
                attributes.len() - 1
            });
            let JobView { job, raw_id, submitted, priority, .. } = *view;
            PackedJob(job.id, job.task, raw_id, view.name.clone(), submitted, priority, index)
        };
        let jobs = self.0.iter().map(pack).collect();
        PackedJobs { attributes, jobs }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for JobList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<JobList, D::Error> {
        let PackedJobs { attributes, jobs } = PackedJobs::deserialize(deserializer)?;
        let unpack = |PackedJob(id, task, raw_id, name, submitted, priority, index)| {
            let attributes = attributes
                .get(index)
                .ok_or_else(|| de::Error::custom("attribute index out of range"))?
                .clone();
            Ok(JobView { job: JobRef { id, task }, raw_id, name, submitted, priority, attributes })
        };
        jobs.into_iter().map(unpack).collect::<Result<_, _>>().map(JobList)
    }
}

impl JsonSchema for JobList {
    fn schema_name() -> Cow<'static, str> {
        "JobList".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        PackedJobs::json_schema(generator)
    }
}
