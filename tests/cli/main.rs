//! Tests of the built binary, with real daemons and real jobs.
//!
//! Tests that need root are ignored by default. Run them as root with
//! `cargo test --test cli -- --ignored`.

#![allow(clippy::unwrap_used, reason = "a failed step fails its test")]

mod harness;

mod connections;
mod control;
mod crashes;
mod dashboard;
mod defaults;
mod explanations;
mod gpus;
mod history;
mod interruptions;
mod job_control;
mod job_scripts;
mod native;
mod options;
mod owners;
mod pbs_commands;
mod personal;
mod policy_file;
mod replay;
mod resources;
mod running;
mod scheduling;
mod sharing;
mod slurm_commands;
mod slurm_settings;
mod steps;
mod storage;
mod tune;
