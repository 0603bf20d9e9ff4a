//! One run of a job: its allocation, its steps and its end.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotwise_core::insight::PeakUsage;
use slotwise_core::{Duration, Gres, Name, Node, ResourceVector, Resources, StartKind, Time};

use crate::JobState;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RunView {
    pub start: Time,
    pub partition: Name,
    pub kind: StartKind,
    pub nodes: Vec<NodeAllocation>,
    /// Billing units per second.
    #[serde(rename = "price")]
    pub billing_rate: f64,
    pub devices: Devices,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
    /// The longest period for which all the job's GPUs were sampled as idle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus_idle: Option<Duration>,
}

impl RunView {
    pub fn sum_resources(&self) -> Resources {
        let mut sum = Resources::default();
        self.nodes.iter().for_each(|allocation| sum += &allocation.resources);
        sum
    }
}

/// A job's allocation on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeAllocation {
    pub node: Name,
    pub resources: Resources,
    /// Set if all allocated GPUs are of one named type.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_model: Option<Name>,
}

impl NodeAllocation {
    pub fn new(node: &Node, amounts: &ResourceVector) -> NodeAllocation {
        let resources = node.to_resources(amounts);
        let gpu_model = {
            let mut used = resources.iter_gpus().filter(|gres| gres.count > 0);
            used.next().filter(|_| used.next().is_none()).and_then(|gres| gres.id.model.clone())
        };
        NodeAllocation { node: node.name.clone(), resources, gpu_model }
    }

    /// The allocated generic resources. Where `resources` has GPUs with no type, as in rows of
    /// format 1, they get `gpu_model`.
    pub fn iter_gres(&self) -> impl Iterator<Item = Gres> {
        self.resources.gres.iter().cloned().map(|mut gres| {
            if gres.id.is_gpu() && gres.id.model.is_none() {
                gres.id.model.clone_from(&self.gpu_model);
            }
            gres
        })
    }
}

/// The CPUs and GPUs that the local engine assigned to a job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Devices {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cpus: Vec<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<u32>,
    /// The supervisor socket on which `srun` requests a step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_socket: Option<PathBuf>,
}

/// One `srun` inside a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    pub id: u32,
    pub name: Name,
    pub start: Time,
    pub tasks: u32,
    pub cpus: u32,
    pub end: Option<StepEnd>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepEnd {
    pub time: Time,
    pub exit: Exit,
    pub usage: Usage,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct JobEnd {
    pub time: Time,
    pub exit: Exit,
    pub usage: Usage,
    /// Why the job failed to start or was terminated, as a sentence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// The uid that cancelled the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cancelled_by: Option<u32>,
}

impl JobEnd {
    /// Returns the peak usage of `run`. Returns `None` if the job failed or was stopped for a cause
    /// other than its time or memory limit, because a partial run understates usage.
    pub fn get_peak_usage(&self, run: &RunView, state: JobState) -> Option<PeakUsage> {
        let (usage, time) = (self.usage, self.time - run.start);
        let allocated = &run.nodes.first()?.resources;
        let cpu_ms: Option<u64> = [usage.user_cpu_ms, usage.system_cpu_ms].into_iter().sum();
        let node_ms = 1000.0 * time.as_f64().max(1.0) * run.nodes.len() as f64;
        let peak_usage = PeakUsage {
            jobs: 1,
            time: Some(time),
            cpus: cpu_ms.map(|busy_ms| (busy_ms as f64 / node_ms).min(allocated.cpus.into())),
            memory_mb: usage.peak_memory_kb.map(|peak| peak.div_ceil(1024) as u32),
            gpu_memory_mb: usage.peak_gpu_memory_mb,
            ..PeakUsage::default()
        };
        match state {
            JobState::Completed => Some(peak_usage),
            JobState::Timeout => Some(PeakUsage { ran_out_of_time: true, ..peak_usage }),
            JobState::OutOfMemory => {
                let memory_mb = peak_usage.memory_mb.max(Some(allocated.memory_mb as u32));
                Some(PeakUsage {
                    jobs: 1,
                    memory_mb,
                    ran_out_of_memory: true,
                    ..PeakUsage::default()
                })
            }
            _ => None,
        }
    }
}

/// Slurm's `code:signal`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Exit {
    pub code: u8,
    /// The terminating signal, or zero.
    pub signal: u8,
}

impl Exit {
    pub fn is_success(self) -> bool {
        self == Exit::default()
    }
}

/// Measured usage. A missing value means not measured, not zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Usage {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_cpu_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system_cpu_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_memory_kb: Option<u64>,
    /// Mean utilization over the job's GPUs and run time, from 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_busy: Option<f32>,
    /// The highest sample of that utilization, from a scheduler that records no mean.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_gpu_busy: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_gpu_memory_mb: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SignalTarget {
    /// The tasks of every step, but not the batch shell.
    Steps,
    Step(u32),
    Shell,
    /// The shell, its children and the steps.
    All,
}
