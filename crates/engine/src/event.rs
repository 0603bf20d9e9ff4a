//! Events that an engine sends to the daemon.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use slotwise_core::policy::{ExternalConfig, ExternalPreemption, Maintenance, Partition};
use slotwise_core::{Duration, JobRef, Name, Node, NodeState, Policy, Time};
use slotwise_model::{
    Devices, Exit, NodeStateReason, Step, UnrecordedRun, Usage, Visibility, WithheldGpu,
};

use crate::command::RunId;
use crate::external::{ExternalJob, JobDefaults};

/// Sends events to the daemon's main loop. `send` never blocks, and may be called from within an
/// [`Engine`](crate::Engine) method.
#[derive(Clone)]
pub struct EventSender(Arc<dyn Fn(Event) + Send + Sync>);

impl EventSender {
    pub fn new(deliver: impl Fn(Event) + Send + Sync + 'static) -> EventSender {
        EventSender(Arc::new(deliver))
    }

    pub fn send(&self, event: Event) {
        (self.0)(event);
    }
}

#[derive(Debug)]
pub enum Event {
    /// The run's devices are assigned, and its step socket accepts connections.
    Started { run: RunId, devices: Devices },
    /// A step started or ended. Replaces any earlier step with the same id.
    Step { run: RunId, step: Step },
    /// The run has ended and none of its processes remain. Duplicates of this event are ignored.
    Ended { run: RunId, time: Time, result: RunResult, usage: Usage },
    /// All GPUs of the run have been measured as idle for `duration`. Sent again as `duration`
    /// grows.
    GpusIdle { run: RunId, duration: Duration },
    /// The complete lists of the GPUs and the runs that use `node` outside the scheduler.
    Withheld { node: Name, gpus: Vec<WithheldGpu>, runs: Vec<UnrecordedRun> },
    /// The nodes, or the external scheduler's partitions or reservations, have changed.
    Inventory(Inventory),
    /// External jobs that are new or changed, or that ended before they were first observed.
    JobsObserved(Vec<ExternalJob>),
    /// Resource usage that the external scheduler reported after these jobs ended.
    UsageMeasured(Vec<(JobRef, Usage)>),
    /// The external scheduler no longer lists the job (or an array's pending tasks), and its final
    /// state is unknown.
    Vanished(JobRef),
    /// Requests a call to [`Engine::explain`](crate::Engine::explain) for these pending jobs.
    ReasonsRequested(Vec<JobRef>),
    /// The job was passed to the external scheduler without a choice of nodes, because of `cause`.
    Released { run: RunId, cause: String },
    /// The daemon acquired, lost or gave up the lease. The text is for the audit log.
    LeaseChanged(String),
    /// Unrecoverable engine error. The daemon must exit with this message.
    Fatal(String),
}

/// How a run ended, or why it did not start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RunResult {
    /// The run exited, by itself or after a stop command.
    Exited(Exit),
    TimedOut(Exit),
    OutOfMemory(Exit),
    /// The launch failed through the job's own fault, such as a missing working directory or a bad
    /// interpreter. The job fails.
    CouldNotStart(String),
    /// The launch failed through no fault of the job, and nothing ran. The job returns to pending
    /// and is retried after `retry_after`.
    Refused {
        cause: String,
        retry_after: Duration,
    },
    /// Like `Refused`, but caused by a limit of the external scheduler, whose reason code is
    /// `code`.
    ExternalLimit {
        code: Name,
        retry_after: Duration,
    },
    /// The run started, but its exit status is unknown because its supervisor was killed. The job
    /// fails.
    Lost(String),
    /// The machine rebooted during the run. The job is requeued if it is requeueable.
    Rebooted,
}

/// The cluster's hardware, and the configuration of the external scheduler if there is one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    pub cluster_name: Name,
    pub nodes: Vec<Node>,
    /// The nodes that are not up.
    pub unavailable: BTreeMap<Name, (NodeState, NodeStateReason)>,
    /// The nodes that must boot before they run a job.
    pub powered_down: BTreeSet<Name>,
    /// Human-readable description of the mechanism that enforces resource limits.
    pub enforcement: Option<String>,
    /// The external scheduler's partitions. The policy's rules for one of the same name apply too.
    pub partitions: BTreeMap<Name, Partition>,
    /// The external scheduler's job defaults, by partition name.
    pub job_defaults: BTreeMap<Name, JobDefaults>,
    /// The external scheduler's advance reservations.
    pub maintenance: BTreeMap<Name, Maintenance>,
    /// The external scheduler's accounts, QOS, licenses and limits.
    pub config: Arc<ExternalConfig>,
    /// The preemption that the external scheduler performs by itself.
    pub preemption: ExternalPreemption,
    /// The minimum time that the external scheduler gives any job to terminate.
    pub min_grace: Duration,
    /// In watch mode, the external scheduler's own scheduling rules. They replace those of the
    /// policy file.
    pub external_policy: Option<Box<Policy>>,
    pub visibility: Visibility,
}
