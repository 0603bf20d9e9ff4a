//! A summary of an engine's capabilities, for users.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which scheduler accepts jobs, and which schedules them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Slotwise accepts and schedules jobs, on one machine.
    Local,
    /// An external scheduler accepts and schedules jobs.
    Watch,
    /// An external scheduler accepts jobs, and Slotwise schedules them.
    Steer,
}
