//! Messages between a supervisor and `srun` or `salloc`. [`crate::wire`] defines their format.

use slotwise_core::{Duration, JobId, Name};
use slotwise_model::{Bytes, Exit, Ulimits};

use crate::pattern::PatternFields;

/// The version of the supervisor protocol and journal that this program writes.
pub const PROTOCOL_VERSION: u32 = 2;

/// The maximum number of tasks in a step, as Slurm's `MaxTasksPerNode`.
pub const MAX_TASKS: u32 = 512;

/// A request from `srun` or `salloc`.
pub enum ClientRequest {
    Environment(JobId),
    Step(JobId, Box<Request>),
    /// Starts the step's next task. Its three standard streams are attached as descriptors.
    Task {
        on_terminal: bool,
    },
    Signal(i32),
    /// Sets the exit status that an allocation without a script gets when its holder exits.
    ExitStatus(JobId, Exit),
}

pub enum Response {
    Environment(Vec<Bytes>),
    Denied,
    /// The request is invalid, or exceeds the job's resources or a limit.
    Rejected(String),
    /// Other steps hold the resources that this step needs.
    Waiting,
    Granted {
        /// The protocol version of the supervisor.
        version: u32,
        tasks: u32,
        fields: PatternFields,
    },
    TaskEnded {
        rank: u32,
        exit: Exit,
    },
    Message(String),
    /// The step has no process left, or [`ClientRequest::ExitStatus`] was recorded.
    Ended,
}

/// A step request. Fields that are `None` take the job's value.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The protocol version of the client, which sets it when it sends the request.
    pub version: u32,
    pub name: Name,
    pub command: Vec<Bytes>,
    /// Each is `NAME=value`.
    pub environment: Vec<Bytes>,
    pub work_dir: Bytes,
    pub umask: Option<u32>,
    pub ulimits: Option<Ulimits>,
    pub tasks: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub gpus: Option<u32>,
    pub gpus_per_task: Option<u32>,
    pub tasks_per_gpu: Option<u32>,
    /// The nodes that the step must use (`include`) and must not use (`exclude`).
    pub include: Vec<Name>,
    pub exclude: Vec<Name>,
    /// Bind the tasks to the CPUs that they requested, rather than to all of the job's.
    pub exact: bool,
    /// Share CPUs and GPUs with other steps: neither wait for them nor block them.
    pub overlap: bool,
    /// Allow more tasks than CPUs.
    pub overcommit: bool,
    pub kill_on_bad_exit: bool,
    pub time_limit: Option<Duration>,
    /// Kill the remaining tasks this long after the first one ends.
    pub exit_timeout: Option<Duration>,
    /// `None` derives the binding from `gpus_per_task` or `tasks_per_gpu`.
    pub gpu_binding: Option<GpuBinding>,
    /// Bind each task to its own cores, rather than to all of the step's.
    pub binds_tasks_to_cores: bool,
    /// The variables that the tasks get from `environment` even if the supervisor defines them.
    pub preserved_variables: Vec<String>,
}

/// Which of a step's GPUs each task sees.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GpuBinding {
    All,
    GpusPerTask(u32),
    TasksPerGpu(u32),
    /// Indexes into the step's GPUs, by rank. The list repeats if there are more tasks.
    ByRank(Vec<Vec<u32>>),
}

impl Request {
    pub fn check_node(&self, node: &Name) -> Result<(), String> {
        match self.include.iter().all(|it| it == node) && !self.exclude.contains(node) {
            true => Ok(()),
            false => Err("Requested node configuration is not available".into()),
        }
    }
}
