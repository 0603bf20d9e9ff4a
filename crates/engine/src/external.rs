//! Jobs that an external scheduler accepted, and for which it is authoritative.

use slotwise_core::{Job, JobId, JobRef, Memory, Name, Time};
use slotwise_model::{JobEnd, JobState, Owner, RunView};

/// A job, one array task, or (for an array with `task` unset) all pending tasks of the array.
#[derive(Clone, Debug, PartialEq)]
pub struct ExternalJob {
    /// In watch mode, `fixed_priority` holds the external scheduler's priority.
    pub job: Job,
    pub task: Option<u32>,
    pub raw_id: JobId,
    /// The external scheduler's own name for the job, such as a pod's, if that is not its id.
    pub external_id: Option<Name>,
    /// If the owner has a uid, the daemon replaces `job.groups` with that user's groups.
    pub owner: Owner,
    pub restarts: u32,
    /// Why the engine cannot choose the job's nodes. `job.request` is then only an estimate.
    pub release_cause: Option<Name>,
    pub state: ExternalState,
}

impl ExternalJob {
    pub fn reference(&self) -> JobRef {
        JobRef { id: self.job.id, task: self.task }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum ExternalState {
    Pending {
        reason: ExternalReason,
        expected_start: Option<Time>,
        control_mode: ControlMode,
    },
    /// The daemon computes the run's billing rate and `kind`.
    Running(RunView),
    Ended {
        state: JobState,
        run: Option<RunView>,
        end: JobEnd,
    },
}

/// Why the external scheduler keeps a job pending.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExternalReason {
    /// Shown to users unless the job is [`ControlMode::Managed`]. The daemon never interprets it.
    pub code: Name,
    pub kind: ReasonKind,
}

/// The reasons on which the daemon acts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReasonKind {
    DependencyNeverSatisfied,
    /// The job could not start under any policy, for a cause that its [`Job`] does not show.
    Ineligible,
    #[default]
    Other,
}

/// The core's responsibility for a pending external job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ControlMode {
    /// The core decides when the job starts.
    Managed,
    /// The core predicts when the external scheduler will start the job.
    Predicted,
    /// The core ignores the job, which is blocked by a condition that the core does not model.
    Unmanaged,
}

/// The external scheduler's defaults for resources that a job does not request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JobDefaults {
    pub cpus_per_gpu: u32,
    pub memory: Memory,
    /// Replaces `memory` for a job with GPUs.
    pub memory_per_gpu: Option<u32>,
}
