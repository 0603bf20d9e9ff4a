//! `salloc`: allocates a job for a shell or another program, in which `srun` starts steps.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::{env, thread};

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use slotwise_api::{Client, WaitForJob, WaitTarget};
use slotwise_core::JobId;
use slotwise_model::Exit;
use slotwise_step::Allocation;

use super::{allocation, reject_heterogeneous_job};
use crate::console::Console;
use crate::failure::{Failure, print_stderr};
use crate::options::{Opt, ParsedArgs, Syntax, Value};
use crate::parsers::signal;
use crate::submit::environment::{self, PasswdEntry};
use crate::submit::{JobOptions, Submission, table};

/// Signals that `salloc` ignores. The terminal also delivers them to the child program.
const KEYBOARD_SIGNALS: [i32; 2] = [libc::SIGINT, libc::SIGQUIT];

const OPTIONS: &[Opt<JobOptions>] = options! { o, value;
    "--no-shell", "Exit at once, and leave the job for `srun --jobid`" => o.detached = true;
    "-K --kill-command[=SIGNAL] $KILL_CMD", "Send the program this, or TERM, when the job ends (default: HUP)"
        => o.kill_signal = Some(if value.is_empty() { libc::SIGTERM } else { signal::parse(&value.to_text())? });
    "--no-bell $NO_BELL", "Default behavior" => ();
};

const SYNTAX: Syntax<JobOptions> = Syntax::new(
    "salloc [OPTIONS] [PROGRAM [ARGUMENTS]]",
    &[
        table::RESOURCE_OPTIONS,
        table::INHERITED_OPTIONS,
        table::JOB_OPTIONS,
        allocation::OPTIONS,
        OPTIONS,
    ],
)
.with_ignored(&[table::IGNORED_OPTIONS, &["--bell $BELL", "--get-user-env[=X]", "--x11[=X]"]])
.with_unsupported(&[table::UNSUPPORTED_OPTIONS])
.with_trailing_command();

pub fn main(args: Vec<OsString>, console: &mut Console) -> Result<(), Failure> {
    let ParsedArgs { settings, mut operands } = SYNTAX.scan(args)?;
    let mut options = JobOptions::default();
    options.apply(&SYNTAX.scan_environment("SALLOC_"))?;
    options.apply(&settings)?;
    options.print_defined_options(console);
    reject_heterogeneous_job(&operands[..operands.len().min(1)])?;
    options.job.interactive = true;
    if options.detached && !operands.is_empty() {
        return Err(Failure::usage("--no-shell runs no program"));
    } else if operands.is_empty() {
        operands
            .push(env::var_os("SHELL").unwrap_or_else(|| PasswdEntry::from_effective_uid().shell));
    }
    let mut submission = options.build_submission("interactive")?;
    let inherited = std::mem::take(&mut submission.submit.payload.environment);
    let work_dir = submission.submit.details.work_dir.clone();
    if options.detached {
        set_sleep_script(&mut submission);
    }
    let allocation =
        allocation::acquire(submission, &options, "Job submit/allocate failed", console)?;
    let print_status = |console: &Console, verb: &str| {
        if !options.quiet {
            console.print_notice(format_args!("{verb} job allocation {}", allocation.id));
        }
    };

    print_status(console, "Granted");
    if options.detached {
        return Ok(());
    }
    let mut command = Command::new(&operands[0]);
    command.args(&operands[1..]).current_dir(work_dir.as_path()).env_clear();
    command.envs(inherited.iter().filter_map(|entry| environment::parse_variable(entry)));
    let kill_signal = options.kill_signal.and_then(Signal::from_named_raw).unwrap_or(Signal::HUP);
    let exit = run_program(command, &allocation, kill_signal, console).unwrap_or_else(|cause| {
        console.print_notice(format_args!(
            "error: cannot run {}: {cause}",
            Value(&operands[0]).to_text()
        ));
        Exit { code: 1, signal: 0 }
    });
    print_status(console, "Relinquishing");
    allocation::release(&allocation, exit, console)
}

/// Adds a script that sleeps forever, because an allocation without a script ends with this
/// process.
fn set_sleep_script(Submission { submit, .. }: &mut Submission) {
    submit.payload.script = Some("#!/bin/sh\nexec sleep infinity\n".into());
    submit.details.stdout = Some("/dev/null".into());
    submit.job.no_requeue = true;
}

fn run_program(
    mut command: Command,
    allocation: &Allocation,
    kill_signal: Signal,
    console: &mut Console,
) -> Result<Exit, Failure> {
    let (job_variables, warnings) = allocation.join().map_err(Failure::error)?;
    let mut child = command
        .envs(job_variables.iter().filter_map(|entry| environment::parse_variable(entry)))
        .spawn()?;
    for signal in KEYBOARD_SIGNALS {
        // SAFETY: `SIG_IGN` installs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    let watcher = Client::new(console.get_client()?.home().clone()).without_auto_start();
    let pidfd =
        pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).map_err(io::Error::from)?;
    let id = allocation.id;
    thread::spawn(move || warnings.for_each(print_stderr));
    thread::spawn(move || send_signal_on_job_end(id, watcher, pidfd, kill_signal));
    let status = child.wait()?;
    Ok(Exit { code: status.code().unwrap_or(0) as u8, signal: status.signal().unwrap_or(0) as u8 })
}

/// Sends `signal` to `pidfd` when job `id` ends, so that the program stops using the job's cores
/// and GPUs.
fn send_signal_on_job_end(id: JobId, mut client: Client, pidfd: OwnedFd, signal: Signal) {
    let ended =
        client.wait_for_job(&WaitForJob { job: id.into(), until: WaitTarget::End, timeout: None });
    if ended.is_ok() && pidfd_send_signal(pidfd, signal).is_ok() {
        print_stderr(format!("salloc: Job allocation {id} has been revoked."));
    }
}
