//! Slurm commands. Their output matches Slurm 22.05.

mod allocation;
pub mod node;
pub mod sacct;
pub mod sacctmgr;
pub mod salloc;
pub mod sbatch;
pub mod scancel;
pub mod scontrol;
pub mod seff;
pub mod sinfo;
pub mod sprio;
pub mod squeue;
pub mod srun;
pub mod sshare;
mod steps;

use std::ffi::OsString;

use nix::unistd::User;
use slotwise_api::{Filter, JobView, ListJobs};
use slotwise_core::Name;
use slotwise_model::JobState;

use crate::console::Console;
use crate::failure::Failure;
use crate::options::{Unsupported, Value, ValueError};

const NO_SUCH_JOB: &str = "slurm_load_jobs error: Invalid job id specified";

const NO_STRUCTURED_OUTPUT: &str =
    "Slurm's schema is not reproduced; use `slotwise queue --json`, or a format option";

/// The options of the listing commands that select Slurm's REST schema.
const STRUCTURED_OUTPUT_OPTIONS: &[Unsupported] =
    &[("--json[=X]", NO_STRUCTURED_OUTPUT), ("--yaml[=X]", NO_STRUCTURED_OUTPUT)];

/// Slurm starts another component at each `:`, which would otherwise become an argument.
fn reject_heterogeneous_job(operands: &[OsString]) -> Result<(), Failure> {
    if operands.iter().any(|word| word == ":") {
        return Err(Failure::usage(
            "heterogeneous jobs, with `:` between components, are not supported",
        ));
    }
    Ok(())
}

/// Formats the job states for `--helpstate`.
fn format_state_names() -> String {
    JobState::ALL.map(|(_, name, _)| name).join("\n")
}

/// Returns a user filter for the effective uid. `$USER` is not used, because it may name another
/// user.
pub fn get_caller_filter() -> Vec<Name> {
    vec![rustix::process::geteuid().as_raw().to_string().into()]
}

/// Warns of unknown users in `filter`, but only if no job matched: a deleted user may still own
/// jobs.
fn warn_unknown_users(filter: &Filter, matched_none: bool, console: &Console) {
    let is_unknown =
        |name: &&Name| name.parse::<u32>().is_err() && matches!(User::from_name(name), Ok(None));
    for name in filter.users.iter().filter(|_| matched_none).filter(is_unknown) {
        console.print_notice(format_args!("error: Invalid user: {name}"));
    }
}

pub fn get_all_states() -> Vec<JobState> {
    JobState::ALL.iter().map(|(state, ..)| *state).collect()
}

/// Parses a list such as `PD,running` or `all`. Slurm states that Slotwise never uses are accepted
/// and match no job.
fn parse_states(list: Value) -> Result<Vec<JobState>, ValueError> {
    const UNUSED_STATES: &str = "BF BOOT_FAIL CF CONFIGURING RD RESV_DEL_HOLD \
        RF REQUEUE_FED RH REQUEUE_HOLD RS RESIZING RV REVOKED SE SPECIAL_EXIT SI SIGNALING \
        SO STAGE_OUT ST STOPPED S SUSPENDED";
    let mut states = Vec::new();
    for name in list.parse_names() {
        match JobState::parse(&name) {
            Some(state) => states.push(state),
            None if name.eq_ignore_ascii_case("all") => states.extend(get_all_states()),
            None if UNUSED_STATES.split(' ').any(|known| known.eq_ignore_ascii_case(&name)) => {}
            None => return Err(format!("Invalid job state specified: {name}").into()),
        }
    }
    Ok(states)
}

/// Lists the queued jobs that match `filter` and `states`. `None` selects all jobs that have not
/// ended.
pub fn list_jobs(
    console: &mut Console,
    filter: &Filter,
    states: Option<Vec<JobState>>,
    details: bool,
) -> Result<Vec<JobView>, Failure> {
    let states = states.unwrap_or(JobState::ACTIVE.into());
    let matches_none = states.is_empty();
    let jobs = console.call(&ListJobs { filter: Filter { states, ..filter.clone() }, details })?;
    warn_unknown_users(filter, jobs.0.is_empty(), console);
    Ok(if matches_none { Vec::new() } else { jobs.0 })
}
