//! The wire types of the journal and of the messages between the daemon and a supervisor. See
//! [`slotwise_step::wire`] for the rules of the format.

use std::path::PathBuf;

use slotwise_engine as engine;
use slotwise_model as model;
use slotwise_step::wire::{
    Bytes, Exit, JobId, JobRef, Name, Seconds, Shared, Time, Ulimits, Version, Wire,
};
use slotwise_step::{serialize_as, wire_enum, wire_struct};

use crate::{hardware, protocol};

serialize_as!(
    protocol::Command => Command,
    protocol::Report => Report,
    protocol::RunJournal => RunJournal,
    protocol::JournalEntry => JournalEntry,
);

wire_enum!(Command for protocol::Command {
    "Hello" Hello { "version" version: Version },
    "Start" Start {
        "launch" launch: Box<Launch>,
        "payload" payload: Option<Shared<Payload>>,
        "forget" forget: Vec<RunId>,
    },
    "Change" Change(run: RunId, change: Change),
});

wire_enum!(Report for protocol::Report {
    "Hello" Hello(journal: Versioned<RunJournal>),
    "Step" Step(run: RunId, step: Step),
    "Ended" Ended(end: RunEnd),
    "Complaint" LogMessage(text: String),
});

wire_enum!(JournalEntry for protocol::JournalEntry {
    "Begun" Started(start: Versioned<RunStart>),
    "Ended" Ended(end: Versioned<RunEnd>),
});

/// The object `W` with the additional key `version`, which version 1 ignores.
#[derive(serde::Serialize, serde::Deserialize)]
struct Versioned<W> {
    #[serde(default)]
    version: Version,
    #[serde(flatten)]
    value: W,
}

impl<W: Wire> Wire for Versioned<W> {
    type Domain = protocol::Versioned<W::Domain>;

    fn encode(versioned: &Self::Domain) -> Self {
        Versioned {
            version: Version::encode(&versioned.version),
            value: W::encode(&versioned.value),
        }
    }

    fn decode(self) -> Self::Domain {
        protocol::Versioned { version: self.version.decode(), value: self.value.decode() }
    }
}

wire_struct!(RunId for engine::RunId { "job" job: JobRef, "restarts" restarts: u32 });

wire_struct!(Launch for protocol::Launch {
    "run" run: RunId,
    "raw_id" raw_id: JobId,
    "name" name: Name,
    "owner" owner: Shared<Identity>,
    "account" account: Name,
    "qos" qos: Name,
    "partition" partition: Name,
    "cluster" cluster: Name,
    "node" node: Name,
    "start" start: Time,
    "time_limit" time_limit: Option<Seconds>,
    "memory" memory: Memory,
    #[serde(skip_serializing_if = "Option::is_none")] "licenses" licenses: Option<String>,
    "array" array: Option<ArrayShape>,
    "details" details: Shared<LaunchOptions>,
    "holder_pid" holder_pid: Option<u32>,
    "devices" devices: Devices,
    "gpu_vendor" gpu_vendor: Vendor,
    "fence" constraints: ResourceConstraints,
    "site" site: Shared<SiteConfig>,
});

wire_struct!(Identity for protocol::Identity {
    "name" name: Name,
    "uid" uid: u32,
    "gid" gid: u32,
    "group" group: Name,
    "gids" gids: Vec<u32>,
});

wire_enum!(Memory for slotwise_core::Memory {
    "share" Share,
    "per_node" PerNode(megabytes: u32),
    "per_cpu" PerCpu(megabytes: u32),
    "per_gpu" PerGpu(megabytes: u32),
    "all" All,
});

wire_struct!(ArrayShape for protocol::ArrayShape {
    "count" count: usize,
    "first" first: u32,
    "last" last: u32,
    "step" step: u32,
});

wire_struct!(LaunchOptions for model::LaunchOptions {
    "dialect" dialect: Dialect,
    "command" command: Option<Bytes>,
    "work_dir" work_dir: Bytes,
    "submit_dir" submit_dir: Bytes,
    "umask" umask: Option<u32>,
    "ulimits" ulimits: Option<Ulimits>,
    "stdin" stdin: Option<Bytes>,
    "stdout" stdout: Option<Bytes>,
    "stderr" stderr: Option<Bytes>,
    "append" append: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    "truncate" truncate: bool,
    "tasks" tasks: TaskLayout,
    "warning" warning: Option<WarningSignal>,
    "mail" mail: Option<MailOptions>,
    "comment" comment: Option<String>,
    "wckey" wckey: Option<String>,
    "kill_on_invalid_dependency" kill_on_invalid_dependency: bool,
    "deadline" deadline: Option<Time>,
});

wire_enum!(Dialect for model::Dialect { "slurm" Slurm, "pbs" Pbs });

wire_struct!(TaskLayout for model::TaskLayout {
    "count" count: Option<u32>,
    "per_node" per_node: Option<u32>,
    "per_gpu" per_gpu: Option<u32>,
    "cpus_per_task" cpus_per_task: Option<u32>,
    "gpus_per_task" gpus_per_task: Option<u32>,
});

wire_struct!(WarningSignal for model::WarningSignal {
    "signal" signal: i32,
    "before" before: Seconds,
    "to_shell" to_shell: bool,
});

wire_struct!(MailOptions for model::MailOptions {
    "to" to: Vec<String>,
    "on" on: Vec<MailEvent>,
    "each_task" each_task: bool,
});

wire_enum!(MailEvent for model::MailEvent {
    "begin" Begin,
    "end" End,
    "fail" Fail,
    "requeue" Requeue,
    "invalid_dependency" InvalidDependency,
    "time_limit" TimeLimit(percent: u8),
});

wire_struct!(Devices for model::Devices {
    #[serde(default)] "cpus" cpus: Vec<u32>,
    #[serde(default)] "gpus" gpus: Vec<u32>,
    "step_socket" step_socket: Option<PathBuf>,
});

wire_enum!(Vendor for hardware::Vendor { "Nvidia" Nvidia, "Amd" Amd });

wire_struct!(ResourceConstraints for protocol::ResourceConstraints {
    "cpus" cpus: Vec<u32>,
    "memory_mb" memory_mb: Option<u32>,
    "cgroup" cgroup: Option<PathBuf>,
    "barred" denied_devices: Option<Vec<DeviceNumber>>,
});

wire_struct!(DeviceNumber for hardware::DeviceNumber { "major" major: u32, "minor" minor: u32 });

wire_struct!(SiteConfig for protocol::SiteConfig {
    "prolog" prolog: Option<PathBuf>,
    "epilog" epilog: Option<PathBuf>,
    "kill_wait" kill_wait: Seconds,
    "home" home: Option<Bytes>,
});

wire_struct!(Payload for model::Payload {
    "script" script: Option<Bytes>,
    "args" args: Vec<Bytes>,
    "environment" environment: Vec<Bytes>,
});

wire_enum!(Change for protocol::Change {
    "Signal" Signal(signal: i32, target: SignalTarget),
    "Stop" Stop { "why" cause: StopCause, "grace" grace: Seconds },
    "TimeLimit" TimeLimit(limit: Option<Seconds>),
    "Warn" Warn(text: String),
});

wire_enum!(SignalTarget for model::SignalTarget {
    "steps" Steps,
    "step" Step(id: u32),
    "shell" Shell,
    "all" All,
});

wire_enum!(StopCause for engine::StopCause {
    "Cancelled" Cancelled,
    "Requeued" Requeued,
    "Preempted" Preempted { "requeue" requeue: bool, "deadline" deadline: Time },
    "NodeDown" NodeDown,
    "Finished" Finished,
});

wire_struct!(RunJournal for protocol::RunJournal {
    "current" current: Option<RunStart>,
    "ended" ended: Vec<RunEnd>,
});

wire_struct!(RunStart for protocol::RunStart {
    "run" run: RunId,
    "devices" devices: Devices,
    "cgroup" cgroup: Option<PathBuf>,
    "mark" marker: String,
});

wire_struct!(RunEnd for protocol::RunEnd {
    "run" run: RunId,
    "time" time: Time,
    "how" result: RunResult,
    "usage" usage: Usage,
    "steps" steps: Vec<Step>,
});

wire_enum!(RunResult for engine::RunResult {
    "Exited" Exited(exit: Exit),
    "TimedOut" TimedOut(exit: Exit),
    "OutOfMemory" OutOfMemory(exit: Exit),
    "CouldNotStart" CouldNotStart(cause: String),
    "Refused" Refused { "cause" cause: String, "retry_after" retry_after: Seconds },
    "Barred" ExternalLimit { "code" code: Name, "retry_after" retry_after: Seconds },
    "Lost" Lost(cause: String),
    "Rebooted" Rebooted,
});

wire_struct!(Usage for model::Usage {
    "user_cpu_ms" user_cpu_ms: Option<u64>,
    "system_cpu_ms" system_cpu_ms: Option<u64>,
    "peak_memory_kb" peak_memory_kb: Option<u64>,
    "gpu_busy" gpu_busy: Option<f32>,
    "peak_gpu_busy" peak_gpu_busy: Option<f32>,
    "peak_gpu_memory_mb" peak_gpu_memory_mb: Option<u32>,
});

wire_struct!(Step for model::Step {
    "id" id: u32,
    "name" name: Name,
    "start" start: Time,
    "tasks" tasks: u32,
    "cpus" cpus: u32,
    "end" end: Option<StepEnd>,
});

wire_struct!(StepEnd for model::StepEnd {
    "time" time: Time,
    "exit" exit: Exit,
    "usage" usage: Usage,
});
