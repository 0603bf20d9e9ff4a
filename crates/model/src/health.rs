//! The state of an engine's connection to an external scheduler.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotwise_core::{Duration, Name, Time};

/// Data older than this is stale even if no read has failed yet, as when a read blocks.
const MAX_DATA_AGE: Duration = Duration(15);
const MAX_RATE_LIMITED_DATA_AGE: Duration = Duration(60);

/// Empty for an engine that runs jobs itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EngineHealth {
    /// When the external scheduler's state was last read.
    pub last_read: Option<Time>,
    /// The error of the latest read, if it failed.
    pub read_error: Option<String>,
    /// The external scheduler limits this daemon's requests, so reads are slow.
    pub is_rate_limited: bool,
    /// `None` unless the daemon steers or is a standby.
    pub lease: Option<LeaseStatus>,
}

/// The lease that entitles one daemon at a time to steer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LeaseStatus {
    pub role: LeaseRole,
    /// The name of the lease, which identifies the daemon that holds it.
    pub holder: Option<Name>,
    /// When the lease ends unless it is renewed, as last read.
    pub expires: Option<Time>,
    /// How often this daemon took the lease from another.
    pub takeover_count: u64,
    /// How often this daemon acquired the lease again after it had lapsed.
    pub lapse_count: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LeaseRole {
    Holder,
    /// The daemon takes the lease if its holder stops renewing it.
    #[default]
    Standby,
    /// An admin returned scheduling to the external scheduler.
    HandedBack,
}

impl EngineHealth {
    /// Returns the age of the data at `now`, if the data is stale.
    pub fn get_stale_age(&self, now: Time) -> Option<Duration> {
        let age = (now - self.last_read?).max(Duration::ZERO);
        let max_age = if self.is_rate_limited { MAX_RATE_LIMITED_DATA_AGE } else { MAX_DATA_AGE };
        (self.read_error.is_some() || age > max_age).then_some(age)
    }
}

impl LeaseStatus {
    /// Whether no daemon holds the lease at `now`, although the cluster was not handed back.
    pub fn is_lapsed(&self, now: Time) -> bool {
        self.role != LeaseRole::HandedBack && self.expires.is_none_or(|expires| expires < now)
    }
}
