//! The engine for a Slurm cluster. It polls Slurm through the standard commands and, when steering,
//! chooses which job starts on which nodes.
//!
//! Steering needs no change to Slurm itself. A `job_submit.lua` makes each job request a license,
//! and Slotwise reserves all of those licenses: this is the *gate*. To start a job, Slotwise *pins*
//! it with one update that sets its nodes and removes the license. The reservation is short and is
//! renewed as a heartbeat, so if Slotwise stops, the gate opens and Slurm resumes its own
//! scheduling.

mod accounting;
pub mod admin;
mod command;
mod engine;
mod error;
mod fence;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod options;
mod poller;
mod rate_limit;
mod read;
mod rules;
mod steer;
mod usage_collector;
mod worker;

pub use engine::SlurmEngine;
pub use error::Error;
pub use options::Options;
