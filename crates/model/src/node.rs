//! Why a node, or one of its GPUs, is unavailable.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotwise_core::{JobRef, Name, Time};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeStateReason {
    pub text: String,
    pub by: Name,
    pub time: Time,
}

/// A GPU that is in use outside the scheduler.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WithheldGpu {
    pub index: u32,
    /// The index in the node's list of GPU types.
    #[serde(rename = "kind")]
    pub gpu_type_index: usize,
    pub cause: String,
}

/// A job that runs on a node, but not according to the state file, as after a restore.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UnrecordedRun {
    pub job: JobRef,
    pub cpus: u32,
}
