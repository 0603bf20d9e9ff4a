//! `srun`: runs tasks as a step of the enclosing job, or as a new job if there is none.

use std::env;
use std::ffi::{CStr, OsString};
use std::io::{self, IsTerminal};
use std::path::Path;
use std::time::Duration as StdDuration;

use slotwise_api::{WaitForJob, WaitTarget};
use slotwise_core::{Cpus, Duration, JobRef, Memory, Name};
use slotwise_formats::job_id;
use slotwise_model::{Bytes, Exit};
use slotwise_step::{Allocation, ClientOptions, Notice, Request, Streams};

use super::{allocation, reject_heterogeneous_job};
use crate::console::Console;
use crate::failure::{Failure, print_stderr};
use crate::job;
use crate::options::{Opt, ParsedArgs, ParsedOption, Syntax, Unsupported, Value};
use crate::parsers::signal;
use crate::submit::{self, JobOptions, binding, environment, table};

const STEP_OPTIONS: &[Opt<JobOptions>] = options! { o, value;
    "--jobid=ID", "Run in this job of yours"
        => o.step.job = Some(job_id::parse(&value.to_text()).ok_or("the value is not a job id")?);
    "--pty[=FD]", "Give task 0 a terminal" => match value.to_text().as_str() {
        "" | "0" => o.step.pty = true,
        _ => return Err("the terminal must be standard input".into()),
    };
    "-l --label $LABELIO", "Begin each line with its task's number" => o.step.label = true;
    "--exact $EXACT", "Use only the requested part of the job's resources" => o.step.exact = true;
    "--overlap[=force] $OVERLAP", "Share cores and GPUs with other steps"
        => o.step.overlap = value.parse_bool().unwrap_or(true);
    "--external-launcher[=X] --interactive", "Likewise" => o.step.overlap = true;
    "-K --kill-on-bad-exit[=0|1] $KILL_BAD_EXIT", "Stop all tasks when one fails"
        => o.step.kill_on_bad_exit = value.parse_bool()?;
    "-W --wait=SECONDS $WAIT", "Kill the other tasks this long after one ends; 0 is never"
        => o.step.exit_timeout = Some(Duration(value.parse_number::<u32>()?.into())).filter(|it| it.0 > 0);
    "--cpu-bind --cpu_bind=none|cores $CPU_BIND", "Whether each task is bound to its own cores"
        => binding::set_cpu_binding(o, value)?;
    "--mpi=none $MPI_TYPE", "There is no PMI: start MPI programs with mpirun"
        => o.step.mpi_type = Some(value.to_text()).filter(|name| name != "none");
    "-u --unbuffered $UNBUFFEREDIO", "Forward output without waiting for whole lines" => o.step.unbuffered = true;
    "-E --preserve-env", "Keep the caller's SLURM_NTASKS" => o.step.preserves_task_count = true;
    "--quit-on-interrupt", "Kill the tasks at the first Ctrl-C" => o.step.kills_on_interrupt = true;
    "--ignore-signals=SIGNALS", "Do not forward these signals" => for name in value.parse_names() {
        o.step.ignored_signals.push(signal::parse(&name)?);
    };
    "-r --relative=0", "The first node of the step" => value.parse_choice(&[("0", ())])?;
    "-X --disable-status $DISABLE_STATUS", "Default behavior: Ctrl-C is forwarded" => ();
    "--whole", "Default behavior without --exact" => ();
};

const IGNORED_STEP_OPTIONS: &[&str] = &[
    "--accel-bind=X",
    "--bcast[=X] $BCAST",
    "--bcast-exclude=X $BCAST_EXCLUDE",
    "--compress[=X] $COMPRESS",
    "--msg-timeout=X",
    "--send-libs[=X] $SEND_LIBS",
    "--slurmd-debug=X",
    "-T --threads=X $THREADS",
    "--treewidth=X",
    "--x11[=X]",
];

const NO_HOOKS: &str = "run the program from a script that calls the hook";
const NO_ASYNC_STEPS: &str = "start srun in the background, and `wait` for it";

const UNSUPPORTED_STEP_OPTIONS: &[Unsupported] = &[
    ("--async", NO_ASYNC_STEPS),
    ("--parsable", NO_ASYNC_STEPS),
    ("--prolog=X $PROLOG", NO_HOOKS),
    ("--epilog=X $EPILOG", NO_HOOKS),
    ("--task-prolog=X $TASK_PROLOG", NO_HOOKS),
    ("--task-epilog=X $TASK_EPILOG", NO_HOOKS),
    ("--het-group --pack-group=X", "there are no heterogeneous jobs"),
    ("--multi-prog", "run a script that selects the program by $SLURM_PROCID"),
    ("-Z --no-allocate", "every task runs in a job"),
    ("--wait-for-children", "end the task's script with `wait`"),
];

/// The variables that `--preserve-env` keeps.
const TASK_COUNT_VARIABLES: [&str; 3] = ["SLURM_NTASKS", "SLURM_NPROCS", "SLURM_TASKS_PER_NODE"];

/// The options of [`table::JOB_OPTIONS`] that also apply to a step. The others only affect a job's
/// scheduling and accounting.
const JOB_OPTIONS_FOR_STEPS: [&str; 7] =
    ["--job-name", "--nodelist", "--nodefile", "--exclude", "--chdir", "--quiet", "--verbose"];

const SYNTAX: Syntax<JobOptions> = Syntax::new(
    "srun [OPTIONS] PROGRAM [ARGUMENTS]",
    &[
        table::RESOURCE_OPTIONS,
        table::INHERITED_OPTIONS,
        table::JOB_OPTIONS,
        table::LAUNCH_OPTIONS,
        allocation::OPTIONS,
        STEP_OPTIONS,
    ],
)
.with_ignored(&[table::IGNORED_OPTIONS, IGNORED_STEP_OPTIONS])
.with_unsupported(&[table::UNSUPPORTED_OPTIONS, UNSUPPORTED_STEP_OPTIONS])
.with_trailing_command();

/// The options that `SLURM_*` variables set inside a job. The other variables describe the job, from
/// which the step already inherits its defaults.
const IN_JOB_VARIABLE_SYNTAX: Syntax<JobOptions> =
    Syntax::new("", &[table::INHERITED_OPTIONS, STEP_OPTIONS])
        .with_unsupported(&[UNSUPPORTED_STEP_OPTIONS]);

pub fn main(args: Vec<OsString>, console: &mut Console) -> Result<(), Failure> {
    let ParsedArgs { settings, operands } = SYNTAX.scan(args)?;
    let mut options = JobOptions::default();
    let is_in_job = env::var_os("SLURM_JOB_ID").is_some();
    let variable_syntax = if is_in_job { IN_JOB_VARIABLE_SYNTAX } else { SYNTAX };
    options.apply(&variable_syntax.scan_environment("SLURM_"))?;
    options.apply(&SYNTAX.scan_environment("SRUN_"))?;
    options.apply(&settings)?;
    options.print_defined_options(console);
    if options.step.mpi_type.as_deref() == Some("list") {
        return console.print_line("MPI plugin types are...\n\tnone");
    } else if operands.is_empty() {
        return Err(Failure::error("No command given to execute."));
    }
    reject_heterogeneous_job(&operands)?;
    let (allocation, job_task_count) = match (options.step.job, Allocation::from_environment()) {
        (Some(job), _) => get_running_allocation(job, console)?,
        (None, Some(allocation)) => (allocation, read_number_variable("SLURM_NTASKS")),
        (None, None) => return run_as_job(options, operands, console),
    };
    let mut request = build_step_request(&options, operands)?;
    apply_step_resources(&mut request, &mut options)?;
    check_mpi_type(&mut options, request.tasks.or(job_task_count))?;
    let job_options =
        settings.iter().filter(|setting| setting.is_in(table::JOB_OPTIONS)).map(ParsedOption::name);
    let ignored = job_options.filter(|name| !JOB_OPTIONS_FOR_STEPS.contains(name));
    options.warnings.extend(ignored.map(|name| format!("{name} has no effect on a step")));
    console.print_warnings(&options.warnings);
    if options.test_only {
        return Err(Failure::error("--test-only applies to a new job, and this would be a step"));
    }
    allocation::exit_to_result(run_step(&allocation, request, &options, console)?)
}

fn read_number_variable(name: &str) -> Option<u32> {
    env::var(name).ok()?.parse().ok()
}

/// Without PMI, each task of an MPI program would run as rank 0 of 1.
fn check_mpi_type(options: &mut JobOptions, task_count: Option<u32>) -> Result<(), Failure> {
    let Some(name) = options.step.mpi_type.take() else { return Ok(()) };
    if let Some(count @ 2..) = task_count {
        return Err(Failure::Error(format!(
            "--mpi={name} is not supported: there is no PMI, so each of the {count} tasks would be \
             rank 0 of 1. Start an MPI program with mpirun, and any other with --mpi=none"
        )));
    }
    options.warn("--mpi has no effect on one task");
    Ok(())
}

/// Also returns the job's task count.
fn get_running_allocation(
    job: JobRef,
    console: &mut Console,
) -> Result<(Allocation, Option<u32>), Failure> {
    let view = console.call(&WaitForJob {
        job,
        until: WaitTarget::Start,
        timeout: Some(Duration::ZERO),
    })?;
    let allocation = Allocation::from_job(&view)
        .ok_or_else(|| Failure::Error(format!("job {job} is not running")))?;
    Ok((allocation, job::get_launch_option(&view, |details| details.tasks.count)))
}

pub fn run_as_job(
    mut options: JobOptions,
    command: Vec<OsString>,
    console: &mut Console,
) -> Result<(), Failure> {
    let mut request = build_step_request(&options, command)?;
    let task_count = options.shape.resolve(&mut options.job.request.clone())?.count;
    check_mpi_type(&mut options, task_count)?;
    options.job.interactive = options.step.pty;
    let mut submission = options.build_submission(&request.name)?;
    submission.submit.details.command = request.command.first().cloned();
    // The environment is sent with the step, so the daemon need not store it.
    request.environment = std::mem::take(&mut submission.submit.payload.environment);
    if options.test_only {
        return submit::run_test_only(submission, console);
    }
    let allocation =
        allocation::acquire(submission, &options, allocation::REJECTION_PREFIX, console)?;
    let run_result = run_step(&allocation, request, &options, console);
    let exit = *run_result.as_ref().unwrap_or(&Exit { code: 1, signal: 0 });
    let release_result = allocation::release(&allocation, exit, console);
    run_result.and(release_result)
}

/// Builds a request for a step that uses all of the job's resources.
fn build_step_request(options: &JobOptions, command: Vec<OsString>) -> Result<Request, Failure> {
    let program = command.first().map(Path::new).and_then(Path::file_name).unwrap_or_default();
    let work_dir = env::current_dir()?.join(options.work_dir.clone().unwrap_or(".".into()));
    Ok(Request {
        name: options.name.clone().unwrap_or_else(|| Value(program).to_text().into()),
        command: command.into_iter().map(Bytes::from).collect(),
        work_dir: work_dir.components().as_path().to_owned().into(),
        umask: Some(options.get_umask()),
        ulimits: options.get_ulimits(),
        overlap: options.step.overlap,
        overcommit: options.shape.overcommit,
        kill_on_bad_exit: options.step.kill_on_bad_exit,
        exit_timeout: options.step.exit_timeout,
        gpu_binding: options.step.gpu_binding.clone(),
        binds_tasks_to_cores: options.step.binds_tasks_to_cores,
        ..Request::default()
    })
}

/// Applies the resource options to `request`. Unspecified resources default to those of the job.
fn apply_step_resources(request: &mut Request, options: &mut JobOptions) -> Result<(), Failure> {
    let shape = &options.shape;
    let mut requested = options.job.request.clone();
    let tasks = shape.resolve(&mut requested)?;
    if requested.nodes > 1 {
        return Err(Failure::Error(format!(
            "Only allocated 1 nodes asked for {}",
            requested.nodes
        )));
    }
    let has_gpu_option = shape.gres.is_some()
        || [&shape.gpus, &shape.gpus_per_node, &shape.gpus_per_socket]
            .iter()
            .any(|it| it.is_some());
    let derived_cpus_per_task = match requested.cpus {
        Cpus::Exactly(cpus) if requested.gpus > 0 => Some((cpus / tasks.count.unwrap_or(1)).max(1)),
        _ => None,
    };
    let job_gpu_count = || read_number_variable("SLURM_GPUS_ON_NODE");
    let tasks_per_gpu = shape.tasks_per_gpu.filter(|_| requested.gpus == 0);
    request.tasks =
        tasks_per_gpu.and_then(|per_gpu| per_gpu.checked_mul(job_gpu_count()?)).or(tasks.count);
    request.cpus_per_task = tasks.cpus_per_task.or(derived_cpus_per_task);
    request.gpus = has_gpu_option.then_some(requested.gpus.into());
    request.gpus_per_task = tasks.gpus_per_task;
    request.tasks_per_gpu = tasks.per_gpu;
    (request.include, request.exclude) = (requested.include, requested.exclude);
    request.exact = options.step.exact || requested.exclusive || request.cpus_per_task.is_some();
    request.time_limit = options.job.time_limit;
    let mut variables = options.export.get_exported_variables();
    variables.extend(shape.build_environment());
    let step_values = [
        ("SLURM_JOB_NAME", options.name.as_ref().map(Name::to_string)),
        ("SLURM_NTASKS_PER_NODE", tasks.per_node.map(|count| count.to_string())),
        ("SLURM_GPUS_PER_TASK", tasks.gpus_per_task.map(|count| count.to_string())),
    ];
    for (name, value) in step_values.into_iter().filter_map(|(name, value)| Some((name, value?))) {
        variables.insert(name.into(), value.into());
        request.preserved_variables.push(name.into());
    }
    if options.step.preserves_task_count {
        request.preserved_variables.extend(TASK_COUNT_VARIABLES.map(String::from));
    }
    request.environment = environment::encode_environment(variables);
    if !matches!(requested.memory, Memory::Share | Memory::All) {
        options.warnings.push("a step's memory has no limit but that of its job".into());
    }
    options.warnings.extend(requested.gres.iter().map(|gres| {
        format!(
            "--gres={gres} has no effect on a step: only cores and GPUs are divided among steps"
        )
    }));
    Ok(())
}

/// Runs the step, and returns the `Exit` of the task with the highest shell status.
fn run_step(
    allocation: &Allocation,
    request: Request,
    options: &JobOptions,
    console: &Console,
) -> Result<Exit, Failure> {
    let details = options.details.clone();
    let restart_count = std::env::var("SLURM_RESTART_COUNT").ok().and_then(|it| it.parse().ok());
    let streams = Streams {
        pty: options.step.pty,
        label: options.step.label,
        unbuffered: options.step.unbuffered,
        append: details.appends_output(restart_count.unwrap_or(0)),
        stdin: details.stdin,
        stdout: details.stdout,
        stderr: details.stderr,
    };
    if streams.pty && !io::stdin().is_terminal() {
        console
            .print_notice("warning: --pty has no effect, since standard input is not a terminal");
    }
    let client_options = ClientOptions {
        streams,
        start_timeout: options
            .start_timeout
            .map(|timeout| StdDuration::from_secs(timeout.0 as u64)),
        kills_on_interrupt: options.step.kills_on_interrupt,
        ignored_signals: options.step.ignored_signals.clone(),
    };
    let id = allocation.id;
    let mut notify = |notice| match notice {
        Notice::Message(line) => print_stderr(line),
        Notice::TaskEnded { exit, .. } if exit.is_success() => {}
        Notice::TaskEnded { rank, exit, node } => {
            console.print_notice(format_args!(
                "error: {node}: task {rank}: {}",
                format_task_exit(exit)
            ));
        }
        _ if options.quiet => {}
        Notice::Waiting => console.print_notice(format_args!(
            "Job {id} step creation temporarily disabled, retrying (Requested nodes are busy)"
        )),
        Notice::Created => console.print_notice(format_args!("Step created for job {id}")),
    };
    let to_failure = |cause| Failure::Error(format!("Unable to create step for job {id}: {cause}"));
    let exits = allocation.run_step(request, &client_options, &mut notify).map_err(to_failure)?;
    Ok(exits.into_iter().max_by_key(|exit| job::to_shell_status(*exit)).unwrap_or_default())
}

fn format_task_exit(Exit { code, signal }: Exit) -> String {
    if signal == 0 {
        return format!("Exited with exit code {code}");
    }
    // SAFETY: `strsignal` returns a valid string for any number, and it is copied immediately.
    unsafe { CStr::from_ptr(libc::strsignal(signal.into())) }.to_string_lossy().into_owned()
}
