//! Reads Slurm's state from its commands and converts it to the core's types.

mod activity;
mod allocation;
mod cluster_state;
mod config;
pub mod database;
mod details;
mod gres_request;
mod job;
pub mod licenses;
pub mod markers;
mod native_policy;
mod node;
mod partition;
mod partition_access;
mod preemption;
mod priorities;
mod qos_preemption;
mod queue;
mod request;
mod reservation;
mod row;
mod scontrol_line;
mod size;
pub mod usage;
mod values;

pub use activity::{Activity, StaleParts};
pub use cluster_state::ClusterState;
#[cfg(feature = "fuzzing")]
pub use cluster_state::Listings;
pub use config::{Config, parse_private_data};
pub use job::{Supervision, to_external_job};
pub use priorities::query_fixed_priorities;
pub use queue::{Changes, Queue, Scope};
pub use request::resolve_request;
pub use reservation::Reservation;
#[cfg(test)]
pub use row::tests::build_row;
pub use row::{Field, JobRow, Phase};
pub use values::parse_time_limit;
