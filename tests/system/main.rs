//! Tests against third-party software, such as a real Slurm. They set up their own environment, and
//! must run as root with the Debian packages in `.ci/packages`: `cargo test --test system`.

mod browser;
mod clients;
mod cluster;
mod differential;
mod equivalence;
mod failure;
#[allow(dead_code, reason = "the cli tests use the rest")]
#[path = "../cli/harness.rs"]
mod harness;
mod interception;
mod lab;
mod limits;
mod package;
mod pins;
mod placement;
mod polling;
mod preemption;
mod releases;
mod round_trip;
mod setup;
mod shadow;
mod standby;
mod steering;
mod watching;
