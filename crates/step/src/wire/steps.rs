//! The wire types of the messages between `srun` and a supervisor.

use super::codec::Wire;
use super::values::{Bytes, Exit, JobId, JobRef, Name, Seconds, Ulimits, Version};
use crate::{messages, pattern, serialize_as, wire_enum, wire_struct};

serialize_as!(messages::ClientRequest => ClientRequest, messages::Response => Response);

wire_enum!(ClientRequest for messages::ClientRequest {
    "Environment" Environment(job: JobId),
    "Step" Step(job: JobId, request: Box<Request>),
    "Task" Task { "on_terminal" on_terminal: bool },
    "Signal" Signal(signal: i32),
    "Outcome" ExitStatus(job: JobId, exit: Exit),
});

wire_struct!(Request for messages::Request {
    #[serde(default)] "version" version: Version,
    "name" name: Name,
    "command" command: Vec<Bytes>,
    "environment" environment: Vec<Bytes>,
    "work_dir" work_dir: Bytes,
    "umask" umask: Option<u32>,
    "ulimits" ulimits: Option<Ulimits>,
    "tasks" tasks: Option<u32>,
    "cpus_per_task" cpus_per_task: Option<u32>,
    "gpus" gpus: Option<u32>,
    "gpus_per_task" gpus_per_task: Option<u32>,
    "tasks_per_gpu" tasks_per_gpu: Option<u32>,
    "include" include: Vec<Name>,
    "exclude" exclude: Vec<Name>,
    "exact" exact: bool,
    "overlap" overlap: bool,
    "overcommit" overcommit: bool,
    "kill_on_bad_exit" kill_on_bad_exit: bool,
    "time_limit" time_limit: Option<Seconds>,
    "exit_timeout" exit_timeout: Option<Seconds>,
    "gpu_binding" gpu_binding: Option<GpuBinding>,
    #[serde(default)] "binds_tasks_to_cores" binds_tasks_to_cores: bool,
    #[serde(default)] "preserved_variables" preserved_variables: Vec<String>,
});

wire_enum!(GpuBinding for messages::GpuBinding {
    "all" All,
    "gpus_per_task" GpusPerTask(count: u32),
    "tasks_per_gpu" TasksPerGpu(count: u32),
    "by_rank" ByRank(indexes: Vec<Vec<u32>>),
});

wire_enum!(Response for messages::Response {
    "Environment" Environment(variables: Vec<Bytes>),
    "Denied" Denied,
    "TooLarge" Rejected(message: String),
    "Waiting" Waiting,
    "Granted" Granted {
        #[serde(default)] "version" version: Version,
        "tasks" tasks: u32,
        "fields" fields: PatternFields,
    },
    "TaskEnded" TaskEnded { "rank" rank: u32, "exit" exit: Exit },
    "Message" Message(line: String),
    "Ended" Ended,
});

wire_struct!(PatternFields for pattern::PatternFields {
    "job" job: JobRef,
    "raw_id" raw_id: JobId,
    "name" name: Name,
    "user" user: Name,
    "node" node: Name,
    "step" step: Option<u32>,
    "rank" rank: u32,
});
