//! The mark on an answer that was computed from stale data.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotwise_core::{Duration, Name};

/// While its data is stale, the daemon sends this as JSON with the reply to every read-only call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Staleness {
    /// The external scheduler's name.
    pub engine: Name,
    /// The time since its state was last read.
    pub age: Duration,
}

impl Staleness {
    pub const HEADER: &str = "slotwise-stale";
}

impl fmt::Display for Staleness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Staleness { engine, age } = self;
        write!(f, "this answer is from stale data: {engine} was last read {age} ago")
    }
}
