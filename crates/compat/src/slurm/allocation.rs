//! An allocation: a job without a script, which `srun` or `salloc` holds while its program runs.

use slotwise_api::{Action, ChangeJobs, Filter, WaitForJob, WaitTarget};
use slotwise_core::{Duration, JobId};
use slotwise_model::Exit;
use slotwise_step::Allocation;

use crate::console::Console;
use crate::failure::Failure;
use crate::job;
use crate::options::{Opt, Value, ValueError};
use crate::submit::{self, JobOptions, Submission};

pub const REJECTION_PREFIX: &str = "Unable to allocate resources";

pub const OPTIONS: &[Opt<JobOptions>] = options! { o, value;
    "-I --immediate[=SECONDS] $IMMEDIATE", "Cancel the job if it does not start within this timeout"
        => o.start_timeout = Some(parse_immediate_timeout(value)?);
};

fn parse_immediate_timeout(value: Value) -> Result<Duration, ValueError> {
    Ok(Duration(if value.is_empty() { 1 } else { value.parse_count()?.into() }))
}

/// Submits the job, and waits until it runs. `rejection_prefix` starts the error message if the
/// daemon rejects the job.
pub fn acquire(
    submission: Submission,
    options: &JobOptions,
    rejection_prefix: &str,
    console: &mut Console,
) -> Result<Allocation, Failure> {
    console.resolve_cluster(&options.clusters)?;
    let id = submit::send_submission(submission, console)
        .map_err(|failure| submit::add_slurm_summary(failure, rejection_prefix))?
        .id;
    let wait_request = |timeout| WaitForJob { job: id.into(), until: WaitTarget::Start, timeout };
    let mut view =
        console.wait_for_job(&wait_request(Some(options.start_timeout.unwrap_or(Duration(1)))))?;
    if view.pending.is_some() {
        let cause = job::format_explanation(&view).unwrap_or_default();
        if options.start_timeout.is_some() {
            apply_action(id, Action::Cancel, console)?;
            return Err(Failure::Error(format!(
                "{cause}\n{REJECTION_PREFIX}: Requested nodes are busy"
            )));
        }
        let print_status = |console: &Console, text: &str| {
            if !options.quiet {
                console.print_notice(format_args!("job {id} {text}"));
            }
        };
        print_status(console, "queued and waiting for resources");
        print_status(console, &format!("waits: {cause}"));
        view = console.wait_for_job(&wait_request(None))?;
        if !view.state.has_ended() {
            print_status(console, "has been allocated resources");
        }
    } else if Allocation::from_job(&view).is_none() {
        // Resources are allocated, but the start is not yet confirmed.
        view = console.wait_for_job(&wait_request(None))?;
    }
    Allocation::from_job(&view).ok_or_else(|| {
        let cause =
            job::format_explanation(&view).map(|cause| format!("{cause}\n")).unwrap_or_default();
        Failure::Error(format!("{cause}Job allocation {id} has been revoked"))
    })
}

/// Ends the job, unless it has already ended, and converts `exit` to the command's result.
pub fn release(allocation: &Allocation, exit: Exit, console: &mut Console) -> Result<(), Failure> {
    apply_action(allocation.id, Action::Finish(exit), console)
        .or_else(|failure| allocation.set_exit_status(exit).map_err(|_| failure))?;
    exit_to_result(exit)
}

pub fn exit_to_result(exit: Exit) -> Result<(), Failure> {
    if exit.is_success() { Ok(()) } else { Err(Failure::Status(job::to_shell_status(exit))) }
}

fn apply_action(id: JobId, action: Action, console: &mut Console) -> Result<(), Failure> {
    console.call(&ChangeJobs { filter: Filter::from_job(id), action }).map(drop)
}
