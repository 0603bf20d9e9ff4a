//! Options for launching a job, as distinct from its resource request.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotwise_core::{Duration, Time};

use crate::{Bytes, Ulimits};

/// The private part of a submission, readable only by the job's owner. No call returns it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Payload {
    /// Without a script, the job is an allocation in which `srun` or `salloc` runs steps. It lasts
    /// until its holder finishes it or until the submitting process exits.
    pub script: Option<Bytes>,
    pub args: Vec<Bytes>,
    /// Entries of the form `NAME=value`.
    pub environment: Vec<Bytes>,
}

/// Launch options, visible to anyone who can see the job, as in `scontrol show job`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LaunchOptions {
    pub dialect: Dialect,
    /// The script's path, or the program that `srun` runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<Bytes>,
    /// The absolute path of the job's working directory.
    pub work_dir: Bytes,
    pub submit_dir: Bytes,
    /// Defaults to 022.
    pub umask: Option<u32>,
    /// Defaults to the daemon's limits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ulimits: Option<Ulimits>,
    /// A filename pattern as in `sbatch --input`, relative to `work_dir`. Defaults to `/dev/null`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<Bytes>,
    /// A filename pattern. Defaults to `slurm-%j.out`, or `slurm-%A_%a.out` for an array.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdout: Option<Bytes>,
    /// A filename pattern. By default, standard error is merged into standard output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stderr: Option<Bytes>,
    /// Append to the output files in the first run too.
    pub append: bool,
    /// Truncate the output files even after a requeue.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub truncate: bool,
    pub tasks: TaskLayout,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<WarningSignal>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mail: Option<MailOptions>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wckey: Option<String>,
    /// Cancel the job when its dependency can never be satisfied.
    pub kill_on_invalid_dependency: bool,
    /// The job must end by this time. It is removed once it can no longer start in time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Time>,
}

impl LaunchOptions {
    /// Whether a run appends to its output files. By default it keeps the output of earlier runs.
    pub fn appends_output(&self, restart_count: u32) -> bool {
        self.append || (restart_count > 0 && !self.truncate)
    }
}

/// The command family that submitted a job, which determines its environment variables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Dialect {
    #[default]
    Slurm,
    Pbs,
}

/// The task layout, with only the fields that were requested: programs behave differently when a
/// variable such as `SLURM_NTASKS` is unset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TaskLayout {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_node: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_gpu: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus_per_task: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus_per_task: Option<u32>,
}

/// A signal that is sent `before` the time limit expires.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WarningSignal {
    pub signal: i32,
    pub before: Duration,
    /// Signal the batch shell instead of the steps.
    pub to_shell: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MailOptions {
    /// Recipient addresses. If empty, the job's owner.
    pub to: Vec<String>,
    pub on: Vec<MailEvent>,
    /// Send one message per array task instead of one per array.
    pub each_task: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MailEvent {
    Begin,
    End,
    Fail,
    Requeue,
    InvalidDependency,
    /// The job has used this percentage of its time limit.
    TimeLimit(u8),
}
