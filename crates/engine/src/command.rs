//! The arguments of the daemon's commands to an engine.

use std::sync::Arc;

use slotwise_core::{Duration, Job, JobId, JobRef, Name, PendingReason, Time};
use slotwise_model::{LaunchOptions, Owner, Payload, RunView};

/// Identifies one run of a job or task. A requeued job keeps its job id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId {
    pub job: JobRef,
    /// The number of earlier runs: `SLURM_RESTART_COUNT`.
    pub restarts: u32,
}

/// Everything that an engine needs to start a run.
#[derive(Clone, Debug)]
pub struct StartCommand {
    pub id: RunId,
    /// `SLURM_JOB_ID`. For an array task it differs from the array's id.
    pub raw_id: JobId,
    /// The job as submitted. For an array it lists all tasks.
    pub job: Arc<Job>,
    pub owner: Arc<Owner>,
    pub account: Name,
    pub qos: Name,
    pub time_limit: Option<Duration>,
    /// Its devices and steps are still empty.
    pub run: RunView,
    pub details: Arc<LaunchOptions>,
    /// Empty for an external job.
    pub payload: Arc<Payload>,
    /// The process that submitted an allocation without a script. The allocation ends when this
    /// process exits.
    pub holder_pid: Option<u32>,
}

/// A run that a previous daemon process started.
#[derive(Clone, Debug)]
pub struct AdoptedRun {
    pub id: RunId,
    pub external_id: Option<Name>,
    /// Includes the devices if the previous daemon stored [`Started`](crate::Event::Started).
    pub run: RunView,
    pub time_limit: Option<Duration>,
    /// The machine has rebooted since the start command.
    pub rebooted: bool,
}

/// A job that was pending when the previous daemon process stopped.
#[derive(Clone, Debug)]
pub struct AdoptedJob {
    pub job: JobRef,
    pub external_id: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopCause {
    Cancelled,
    Requeued,
    Preempted {
        requeue: bool,
        deadline: Time,
    },
    /// An admin set the run's node to down.
    NodeDown,
    /// The process that holds an allocation without a script has released it.
    Finished,
}

/// Why a job is pending, and when it will probably start.
#[derive(Clone, Debug)]
pub struct PendingExplanation {
    pub job: JobRef,
    pub reason: PendingReason,
    pub likely_start: Option<Time>,
}
