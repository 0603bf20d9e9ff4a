//! Countable resources, which Slurm calls TRES.
//!
//! Outside the scheduler, and in everything that is stored, amounts have names: [`Resources`].
//! The plan uses a [`ResourceVector`], whose elements follow one node's own list of resources.
//! [`Node`](crate::Node) converts between the two.

mod demand;
mod gres;
mod named;
mod vector;

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use demand::Demand;
pub use gres::{Gres, GresId, ParseGresIdError, parse_count};
pub use named::{LicenseUsage, Resources};
pub use vector::ResourceVector;
pub(crate) use vector::{CPUS, FIRST_GRES, MEMORY_MB};

use crate::Name;
use crate::policy::Megabytes;

/// Anything that a limit can count or a job can lack.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum ResourceKind {
    Jobs,
    Cpus,
    MemoryMb,
    /// GPUs of every type.
    Gpus,
    Nodes,
    Submitted,
    /// A generic resource of a node, or one type of it.
    Gres(GresId),
    /// A resource of the whole cluster.
    License(Name),
}

impl ResourceKind {
    /// Formats `amount` with its unit, such as `1 GPU`, `64G of memory` or `2 matlab licenses`.
    pub fn format_amount(&self, amount: u64) -> String {
        match (self, amount) {
            (ResourceKind::MemoryMb, _) => format!("{} of memory", Megabytes(amount)),
            (ResourceKind::Gres(id), _) => format!("{amount} {id}"),
            (_, 1) => format!("1 {}", self.format_unit()),
            _ => format!("{amount} {self}"),
        }
    }

    /// The name of one unit, such as `core`.
    pub(crate) fn format_unit(&self) -> String {
        match self {
            ResourceKind::MemoryMb => "MB".into(),
            ResourceKind::Gres(id) => id.to_string(),
            _ => self.to_string().trim_end_matches('s').into(),
        }
    }
}

impl fmt::Display for ResourceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ResourceKind::Jobs => f.write_str("running jobs"),
            ResourceKind::Cpus => f.write_str("cores"),
            ResourceKind::MemoryMb => f.write_str("memory"),
            ResourceKind::Gpus => f.write_str("GPUs"),
            ResourceKind::Nodes => f.write_str("nodes"),
            ResourceKind::Submitted => f.write_str("submitted jobs"),
            ResourceKind::Gres(id) => id.fmt(f),
            ResourceKind::License(name) => write!(f, "{name} licenses"),
        }
    }
}
