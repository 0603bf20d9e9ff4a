//! `scancel`: cancels or signals jobs.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, Write};

use slotwise_api::{Action, ApiError, ChangeJobs, Filter, GetStatus, JobView};
use slotwise_core::{JobRef, Name};
use slotwise_model::{JobState, SignalTarget, escape_control_characters};

use super::{get_caller_filter, list_jobs, parse_states, warn_unknown_users};
use crate::console::Console;
use crate::failure::Failure;
use crate::job;
use crate::options::{Opt, Syntax};
use crate::parsers::job_id::{self, StepFilter, StepId};
use crate::parsers::signal;

#[derive(Default)]
struct Options {
    filter: Filter,
    states: Option<Vec<JobState>>,
    signal: Option<i32>,
    target: Option<SignalTarget>,
    verbose: bool,
    interactive: bool,
    wckey: Option<String>,
    has_reservation: bool,
    clusters: Vec<Name>,
}

const OPTIONS: &[Opt<Options>] = options! { o, value;
    "-u --user=NAMES $USER", "Only these users' jobs" => o.filter.users = value.parse_nonempty_names()?;
    "--me", "Only your jobs" => o.filter.users = get_caller_filter();
    "-n --name --jobname=NAMES $NAME", "Only jobs of these names"
        => o.filter.names = value.parse_nonempty_names()?;
    "-p --partition=NAMES $PARTITION", "Only in these partitions"
        => o.filter.partitions = value.parse_nonempty_names()?;
    "-A --account=NAMES $ACCOUNT", "Only of these accounts"
        => o.filter.accounts = value.parse_nonempty_names()?;
    "-q --qos=NAMES $QOS", "Only of these QOS" => o.filter.qos = value.parse_nonempty_names()?;
    "-w --nodelist=NODES", "Only on these nodes"
        => o.filter.nodes = value.parse_nonempty_names().and(value.parse_hostlist())?;
    "-t --state --states=STATES $STATE", "Only in these states" => o.states = Some(parse_states(value)?);
    "-s --signal=SIGNAL", "Send this to the steps, rather than cancel"
        => o.signal = Some(signal::parse(&value.to_text())?);
    "-b --batch $BATCH", "Signal the script's shell alone" => o.target = Some(SignalTarget::Shell);
    "-f --full $FULL", "Signal the shell, its children and the steps"
        => o.target = Some(SignalTarget::All);
    "--wckey=KEY $WCKEY", "Only jobs with this label" => o.wckey = Some(value.to_text());
    "-R --reservation=NAME", "Selects nothing: no job runs in a reservation" => o.has_reservation = true;
    "-i --interactive $INTERACTIVE", "Ask before each job" => o.interactive = true;
    "-v --verbose $VERBOSE", "Report each job, also if it has ended or does not exist" => o.verbose = true;
    "-Q --quiet", "Default behavior" => ();
    "-M --clusters --cluster=NAME $SLURM_CLUSTERS", "Must name the local cluster" => o.clusters = value.parse_names();
    "--ctld", "Default behavior" => ();
    "-H --hurry", "Default behavior: no files are staged out" => ();
    "-c --cron", "Default behavior: there are no scrontab jobs" => ();
};

const SYNTAX: Syntax<Options> = Syntax::new("scancel [OPTIONS] [ID[_TASK][.STEP]]...", &[OPTIONS])
    .with_ignored(&[&["--admin-comment=X"]])
    .with_unsupported(&[&[("--sibling=X", "there is no federation")]]);

impl Options {
    fn build_action(&self, step: Option<StepId>) -> Action {
        let target = match step {
            Some(StepId::Number(number)) => Some(SignalTarget::Step(number)),
            Some(StepId::Batch) => Some(SignalTarget::Shell),
            None => self.target,
        };
        match self.signal.unwrap_or(libc::SIGKILL) {
            libc::SIGKILL if step.is_none() => Action::Cancel,
            signal => Action::Signal { signal, target: target.unwrap_or(SignalTarget::Steps) },
        }
    }
}

type Target = (JobRef, Option<StepId>);

fn describe_action(action: &Action, (job, step): Target) -> String {
    let target = step.map_or(format!("job {job}"), |step| format!("step {job}.{step}"));
    match action {
        Action::Signal { signal, .. } if *signal != libc::SIGKILL => {
            format!("Signal {signal} to {target}")
        }
        _ => format!("Terminating {target}"),
    }
}

/// Lists the jobs that the command would change, and keeps those that `--wckey` and the answers to
/// `--interactive` select.
fn select_jobs(
    options: &Options,
    ids: &[Target],
    console: &mut Console,
) -> Result<Vec<Target>, Failure> {
    let filter =
        Filter { jobs: ids.iter().map(|(job, _)| *job).collect(), ..options.filter.clone() };
    let states = Some(filter.states.clone()).filter(|states| !states.is_empty());
    let mut jobs = list_jobs(console, &filter, states, true)?;
    if ids.is_empty() && filter.users.is_empty() && !console.call(&GetStatus {})?.caller_is_admin {
        jobs.retain(|job| job.owner.has_uid(rustix::process::geteuid().as_raw()));
    }
    let get_wckey = |job: &JobView| job::get_launch_option(job, |details| details.wckey.clone());
    jobs.retain(|job| options.wckey.is_none() || get_wckey(job) == options.wckey);
    let (step_filter, mut targets) = (StepFilter::new(ids), Vec::new());
    let steps: BTreeSet<_> =
        ids.iter().map(|(_, step)| *step).chain(ids.is_empty().then_some(None)).collect();
    for parts in jobs.chunk_by(|a, b| a.job.id == b.job.id) {
        for part in parts {
            if options.interactive && !confirm_job(part, options.signal.is_some(), console)? {
                continue;
            }
            // An array's id would also select its other parts.
            let views = if parts.len() > 1 {
                job::expand_array_tasks(part.clone())
            } else {
                vec![part.clone()]
            };
            for step in steps.iter().filter(|step| step_filter.names(part, **step)) {
                targets.extend(views.iter().map(|view| (view.job, *step)));
            }
        }
    }
    Ok(targets)
}

/// Asks until the answer starts with `y` or `n`. The end of the input counts as `n`.
fn confirm_job(job: &JobView, is_signal: bool, console: &mut Console) -> Result<bool, Failure> {
    let verb = if is_signal { "Signal" } else { "Cancel" };
    let (id, partition) = (job::format_id(job), job::format_partition(job));
    let question = format!("{verb} job_id={id} name={} partition={partition} [y/n]? ", job.name);
    loop {
        write!(console.out, "{}", escape_control_characters(&question))?;
        console.flush()?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        match answer.chars().next() {
            Some('y' | 'Y') => return Ok(true),
            Some('n' | 'N') | None => return Ok(false),
            Some(_) => {}
        }
    }
}

pub fn main(args: Vec<OsString>, console: &mut Console) -> Result<(), Failure> {
    let (mut options, operands) = SYNTAX.parse(args, console)?;
    let mut ids = job_id::parse_steps(&operands.join(",")).map_err(Failure::Error)?;
    if options.has_reservation || options.states.as_ref().is_some_and(Vec::is_empty) {
        return Ok(());
    }
    options.filter.states = options.states.take().unwrap_or_default();
    // An empty operand, as from an unset variable, must not widen the filter to every job.
    let has_filter = options.filter != Filter::default() || options.wckey.is_some();
    if ids.is_empty() && (!has_filter || !operands.is_empty()) {
        return Err(Failure::error("No job identification provided"));
    }
    console.resolve_cluster(&options.clusters)?;
    if options.interactive || options.wckey.is_some() || (options.verbose && ids.is_empty()) {
        ids = select_jobs(&options, &ids, console)?;
        if ids.is_empty() {
            return Ok(());
        }
    }

    let mut groups: Vec<&[Target]> = ids.chunk_by(|a, b| a.1 == b.1).collect();
    groups.resize(groups.len().max(1), &[]);
    let mut failed = false;
    for group in groups {
        let jobs = group.iter().map(|(job, _)| *job).collect();
        let action = options.build_action(group.first().and_then(|(_, step)| *step));
        for id in group.iter().filter(|_| options.verbose) {
            console.print_notice(describe_action(&action, *id));
        }
        let changed = console
            .call(&ChangeJobs { filter: Filter { jobs, ..options.filter.clone() }, action })?;
        warn_unknown_users(&options.filter, changed.count == 0, console);
        for (job, error) in changed.failures {
            let (should_report, cause) = match error {
                ApiError::NoSuchJob(_) => (options.verbose, "Invalid job id specified".into()),
                ApiError::Ended(_) => {
                    (options.verbose, "Job/step already completing or completed".into())
                }
                _ => {
                    failed = true;
                    (true, super::scontrol::format_slurm_error(&error))
                }
            };
            if should_report {
                console
                    .print_notice(format_args!("error: Kill job error on job id {job}: {cause}"));
            }
        }
    }
    if failed { Err(Failure::Status(1)) } else { Ok(()) }
}
