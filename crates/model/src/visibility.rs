//! What a site hides from its users.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The data that is hidden from non-admin users, as in Slurm's `PrivateData`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Visibility {
    pub private_jobs: bool,
    pub private_usage: bool,
    pub private_nodes: bool,
    pub private_reservations: bool,
}
