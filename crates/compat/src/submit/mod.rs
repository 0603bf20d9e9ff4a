//! Builds a submission from options, directives and environment variables. `sbatch`, `srun`,
//! `salloc` and `qsub` all populate the same [`JobOptions`].

pub mod binding;
pub mod directives;
pub mod environment;
mod job_options;
pub mod pbs;
pub mod pbs_resources;
pub mod script;
mod send;
pub mod shape;
pub mod table;
#[cfg(test)]
mod tests;

pub use job_options::{JobOptions, JoinMode, Submission};
pub use send::{
    add_slurm_summary, get_slurm_summary, run_test_only, send_submission, wait_for_end,
};
