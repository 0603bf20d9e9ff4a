//! One run, from its prolog until no process is left.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration as StdDuration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, PidfdFlags};
use slotwise_core::Duration;
use slotwise_engine::{RunId, RunResult, StopCause};
use slotwise_model::{Dialect, Exit, Payload, SignalTarget, WarningSignal};

use super::context::SupervisorContext;
use super::environment::Environment;
use super::hook::{self, Hook};
use super::meter::UsageMeter;
use super::run::{Run, checked_deadline};
use super::script;
use super::spawn::{Program, ReapResult, ReapedChild, Streams};
use super::steps::Steps;
use crate::cgroup::Cgroup;
use crate::processes;
use crate::protocol::{Change, Launch, Report, RunEnd};

/// The delay before SIGTERM for the processes that outlive the script, such as a `tee` of its
/// output.
const CLEANUP_TERM_DELAY: StdDuration = StdDuration::from_millis(200);
/// The delay before SIGKILL for the same processes.
const CLEANUP_KILL_DELAY: StdDuration = StdDuration::from_secs(2);
/// The longest time by which a preempted job's delayed SIGTERM precedes SIGKILL.
const MAX_TERM_LEAD: StdDuration = StdDuration::from_secs(5);
const KILL_RETRY_INTERVAL: StdDuration = StdDuration::from_millis(100);
/// The delay before a job is retried after a system error prevented its start.
const RETRY_AFTER: Duration = Duration(10);

pub struct Job {
    run: Run,
    payload: Arc<Payload>,
    started_at: Instant,
    phase: Phase,
    /// The exit status of the script, once it has ended.
    exit: Exit,
    termination_cause: Option<TerminationCause>,
    term_at: Option<Instant>,
    kill_at: Option<Instant>,
    warning: Option<WarningSignal>,
    /// The warnings that the owner has received. The daemon may repeat one.
    shown_warnings: Vec<String>,
    /// A pidfd that becomes readable when the holder of an allocation without a script exits.
    holder: Option<OwnedFd>,
    steps: Steps,
    meter: UsageMeter,
    _gpu_locks: Vec<OwnedFd>,
}

enum Phase {
    Prolog(Hook),
    /// Holds the PID of the script, or `None` for an allocation without a script.
    Running(Option<Pid>),
    /// The script or holder has ended, and other processes may remain.
    Cleanup,
    Epilog(Hook),
    /// The epilog has ended or was skipped, and its processes may remain.
    EpilogCleanup,
}

/// Why the run ends, if not by its own exit. The first cause wins.
enum TerminationCause {
    Stopped,
    TimedOut,
    OutOfMemory,
    StartFailed(RunResult),
}

impl Job {
    pub fn start(
        launch: Box<Launch>,
        payload: Arc<Payload>,
        gpu_locks: Vec<OwnedFd>,
        context: &mut SupervisorContext,
    ) -> io::Result<Job> {
        let started_at = Instant::now();
        let cgroup = launch
            .constraints
            .cgroup
            .as_ref()
            .map(|path| Cgroup::create(path, &launch.constraints));
        let holder = launch.holder_pid.and_then(|pid| Pid::from_raw(pid.try_into().ok()?));
        let holder = holder.map(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()));
        let mut job = Job {
            warning: launch.details.warning,
            run: Run { launch, cgroup: cgroup.transpose()? },
            payload,
            started_at,
            phase: Phase::Cleanup,
            exit: Exit::default(),
            termination_cause: None,
            term_at: None,
            kill_at: None,
            shown_warnings: Vec::new(),
            holder: None,
            steps: Steps::default(),
            meter: UsageMeter::new(started_at),
            _gpu_locks: gpu_locks,
        };
        match holder.transpose() {
            Err(rustix::io::Errno::SRCH) => {
                job.handle_holder_exit();
                return Ok(job);
            }
            holder => job.holder = holder?,
        }
        job.phase = match &job.run.launch.site.prolog {
            Some(path) => {
                let environment =
                    Environment::for_hook(&job.run.launch, &context.directories, "prolog_slurmd");
                job.kill_at = Some(started_at + hook::TIMEOUT);
                Phase::Prolog(Hook::start("the prolog", path, environment, &mut context.spawner)?)
            }
            None => Phase::Running(job.start_script(context)?),
        };
        Ok(job)
    }

    fn start_script(&self, context: &mut SupervisorContext) -> io::Result<Option<Pid>> {
        let Some(text) = &self.payload.script else { return Ok(None) };
        let launch = &self.run.launch;
        context.script.install(text, launch.owner.uid)?;
        if launch.details.dialect == Dialect::Pbs {
            let tasks = launch.details.tasks.count.or(launch.details.tasks.per_node).unwrap_or(1);
            let lines =
                format!("{}\n", launch.node).repeat(launch.devices.cpus.len().min(tasks as usize));
            script::write_owned_file(
                launch.owner.uid,
                &context.directories.node_file_path(),
                lines.as_bytes(),
            )?;
        }
        let (input, output, error) = self.run.expand_file_names();
        let (input, error, append) =
            (input.as_ref(), error.as_ref(), launch.details.appends_output(launch.run.restarts));
        let program = Program {
            command: &[context.script.build_command(), self.payload.args.clone()].concat(),
            role: "the interpreter",
            environment: Environment::for_script(
                launch,
                &context.directories,
                &self.payload.environment,
            ),
            settings: self.run.process_settings(),
            streams: Streams::Files { input, output: &output, error, append },
        };
        context.spawner.spawn(self.run.isolation(), program).map(Some)
    }

    pub fn run_id(&self) -> RunId {
        self.run.launch.run
    }

    pub fn step_reports(&self) -> impl Iterator<Item = Report> {
        self.steps.records.iter().map(|step| Report::Step(self.run_id(), step.clone()))
    }

    pub fn accept_client(&mut self, client: UnixStream) {
        self.steps.accept_client(client, &self.run);
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.steps
            .poll_fds()
            .chain(self.holder.iter().map(|holder| PollFd::new(holder, PollFlags::IN)))
    }

    /// `ready` has one flag for each descriptor of `poll_fds`.
    pub fn handle_io(&mut self, ready: &[bool], context: &mut SupervisorContext) {
        self.steps.handle_io(ready, &self.run, context);
        if self.holder.is_some() && ready.last() == Some(&true) {
            self.handle_holder_exit();
        }
    }

    /// Returns the earliest time at which a timer expires.
    pub fn deadline(&self) -> Instant {
        let times =
            [self.term_at, self.kill_at, self.warn_at(), self.limit_at(), self.steps.deadline()];
        times.into_iter().flatten().fold(self.meter.next_sample_at, Instant::min)
    }

    fn limit_at(&self) -> Option<Instant> {
        self.get_time_before_limit(Duration::ZERO)
    }

    fn warn_at(&self) -> Option<Instant> {
        self.get_time_before_limit(self.warning?.before)
    }

    fn get_time_before_limit(&self, margin: Duration) -> Option<Instant> {
        let is_live = matches!(self.phase, Phase::Running(_)) && self.termination_cause.is_none();
        let limit = self.run.launch.time_limit.filter(|_| is_live)?;
        // At least one second: an immediate warning signal would kill the script before it sets its
        // trap.
        checked_deadline(self.started_at, Duration(limit.0.saturating_sub(margin.0).max(1)))
    }

    pub fn apply_change(&mut self, requested: Change, context: &mut SupervisorContext) {
        match requested {
            Change::Signal(signal, target) => self.signal(signal, target),
            Change::TimeLimit(limit) => self.run.launch.time_limit = limit,
            Change::Warn(text) if !self.shown_warnings.contains(&text) => {
                let line = format!("slotwise: warning: {text}");
                if self.payload.script.is_some() {
                    self.print_message(&line, context);
                } else if !self.steps.send_to_holder(&line) {
                    return;
                }
                self.shown_warnings.push(text);
            }
            Change::Warn(_) => {}
            Change::Stop { cause: StopCause::Finished, grace } => {
                self.stop(TerminationCause::Stopped, grace)
            }
            Change::Stop { cause, grace } => {
                let suffix = match cause {
                    StopCause::Requeued => " DUE TO JOB REQUEUE",
                    StopCause::Preempted { .. } => " DUE TO PREEMPTION",
                    StopCause::NodeDown => " DUE TO NODE FAILURE",
                    StopCause::Cancelled | StopCause::Finished => "",
                };
                self.print_stop_message(suffix, context);
                match cause {
                    StopCause::Preempted { .. } => self.preempt(grace),
                    _ => self.stop(TerminationCause::Stopped, grace),
                }
            }
        }
    }

    fn signal(&self, signal: i32, target: SignalTarget) {
        match (target, &self.phase) {
            (SignalTarget::Steps, _) => self.steps.signal(signal, None),
            (SignalTarget::Step(step), _) => self.steps.signal(signal, Some(step)),
            (SignalTarget::Shell, Phase::Running(Some(shell))) => {
                processes::send_signal(*shell, signal)
            }
            (SignalTarget::All, Phase::Running(_)) => self.signal_all(&[signal]),
            // A job's owner may not signal the site's hooks.
            (SignalTarget::Shell | SignalTarget::All, _) => {}
        }
    }

    /// Skips each `srun`, which would forward the signal to its tasks a second time.
    fn signal_all(&self, signals: &[i32]) {
        for process in
            processes::list_descendants().into_iter().filter(|&pid| !self.steps.has_client(pid))
        {
            signals.iter().for_each(|&signal| processes::send_signal(process, signal));
        }
    }

    fn send_warning(&mut self) {
        if let Some(WarningSignal { signal, to_shell, .. }) = self.warning.take() {
            self.signal(signal, if to_shell { SignalTarget::Shell } else { SignalTarget::Steps });
        }
    }

    /// Uses Slurm's wording, which tools search for in a job's output.
    fn print_stop_message(&mut self, suffix: &str, context: &SupervisorContext) {
        if self.termination_cause.is_none() && matches!(self.phase, Phase::Running(_)) {
            let Launch { raw_id, node, .. } = &*self.run.launch;
            let time = jiff::ZonedDateTime::now().strftime("%Y-%m-%dT%H:%M:%S").to_string();
            self.print_message(
                &format!(
                    "slotwise: error: *** JOB {raw_id} ON {node} CANCELLED AT {time}{suffix} ***"
                ),
                context,
            );
        }
    }

    /// Writes `line` to the job's error file or, if it has no script, to each `srun`.
    fn print_message(&mut self, line: &str, context: &SupervisorContext) {
        if self.payload.script.is_none() {
            return self.steps.broadcast_message(line);
        }
        let (_, output, error) = self.run.expand_file_names();
        let file = error.unwrap_or(output);
        context.spawner.append_line(
            &self.run.launch.owner,
            self.run.process_settings(),
            &file,
            &format!("{line}\n"),
        );
    }

    fn handle_holder_exit(&mut self) {
        self.holder = None;
        self.exit = self.steps.holder_exit.unwrap_or(Exit { code: 0, signal: libc::SIGHUP as u8 });
        self.stop(TerminationCause::Stopped, self.run.launch.site.kill_wait);
    }

    /// Like [`Job::stop`]. A job that requested a warning signal gets that signal now, and SIGTERM
    /// only near the end of `grace`, so that its handler has the time to save.
    fn preempt(&mut self, grace: Duration) {
        let is_live = matches!(self.phase, Phase::Running(_)) && self.termination_cause.is_none();
        let repeated_term_at = self.term_at.filter(|_| self.termination_cause.is_some());
        self.stop(TerminationCause::Stopped, grace);
        if repeated_term_at.is_some() {
            self.term_at = repeated_term_at;
        } else if is_live && self.run.launch.details.warning.is_some() {
            self.send_warning();
            let lead = MAX_TERM_LEAD.min(StdDuration::from_secs(grace.0.max(0) as u64) / 10);
            self.term_at = self.kill_at.and_then(|kill_at| kill_at.checked_sub(lead));
        }
    }

    /// Sends SIGTERM now and SIGKILL after `grace`. A running hook is allowed to finish.
    fn stop(&mut self, termination_cause: TerminationCause, grace: Duration) {
        let now = Instant::now();
        match self.phase {
            Phase::Prolog(_) => {}
            Phase::Running(_) | Phase::Cleanup => {
                let is_term_unsent = self.term_at.is_some() || self.termination_cause.is_none();
                self.term_at = is_term_unsent.then_some(now);
                self.kill_at = self.kill_at.into_iter().chain(checked_deadline(now, grace)).min();
            }
            Phase::Epilog(_) | Phase::EpilogCleanup => return,
        }
        self.termination_cause.get_or_insert(termination_cause);
        if matches!(self.phase, Phase::Running(None)) {
            self.phase = Phase::Cleanup;
        }
    }

    /// Reaps children and handles expired timers. Returns the run's end once no process is left.
    pub fn advance(&mut self, context: &mut SupervisorContext) -> Option<RunEnd> {
        self.enforce_limits(context);
        loop {
            match (context.spawner.reap(), &self.phase) {
                (ReapResult::Ended(child), _) => self.handle_child_exit(&child, context),
                (ReapResult::NoChildren, Phase::Cleanup) => self.start_epilog(context),
                (ReapResult::NoChildren, Phase::EpilogCleanup) => {
                    return Some(self.build_run_end());
                }
                _ => break,
            }
        }
        let accepts_steps =
            matches!(self.phase, Phase::Running(_)) && self.termination_cause.is_none();
        self.steps.advance(accepts_steps, &self.run, context);
        let now = Instant::now();
        if self.term_at.take_if(|at| *at <= now).is_some() {
            self.signal_all(&[libc::SIGCONT, libc::SIGTERM]);
        }
        if self.kill_at.is_some_and(|at| at <= now) {
            self.kill_all();
            self.kill_at = Some(Instant::now() + KILL_RETRY_INTERVAL);
        }
        None
    }

    fn enforce_limits(&mut self, context: &SupervisorContext) {
        let now = Instant::now();
        if self.warn_at().is_some_and(|at| at <= now) {
            self.send_warning();
        }
        if self.limit_at().is_some_and(|at| at <= now) {
            self.print_stop_message(" DUE TO TIME LIMIT", context);
            self.stop(TerminationCause::TimedOut, self.run.launch.site.kill_wait);
        }
        if self.meter.next_sample_at <= now {
            let limit = self.run.launch.constraints.memory_mb;
            let is_hook = !matches!(self.phase, Phase::Running(_) | Phase::Cleanup);
            if self.meter.sample_and_check_limit(self.run.cgroup.as_ref(), limit) && !is_hook {
                self.kill_all();
                self.handle_out_of_memory(context);
            }
        }
    }

    fn kill_all(&self) {
        self.run.cgroup.iter().for_each(Cgroup::kill);
        processes::kill_process_groups(&processes::list_descendants());
    }

    /// Call after the job's processes have been killed for exceeding the memory limit.
    fn handle_out_of_memory(&mut self, context: &SupervisorContext) {
        if self.termination_cause.is_none() {
            let Launch { raw_id, constraints, .. } = &*self.run.launch;
            let limit =
                constraints.memory_mb.map(|limit| format!(" (it may use {limit} MB: see --mem)"));
            self.print_message(
                &format!(
                    "slotwise: error: job {raw_id} ran out of memory{}",
                    limit.unwrap_or_default()
                ),
                context,
            );
            self.stop(TerminationCause::OutOfMemory, Duration(CLEANUP_KILL_DELAY.as_secs() as i64));
        }
    }

    fn handle_child_exit(&mut self, child: &ReapedChild, context: &mut SupervisorContext) {
        if matches!(self.phase, Phase::Running(_) | Phase::Cleanup) {
            self.meter.totals.add(&child.usage);
            let was_killed = i32::from(child.exit.signal) == libc::SIGKILL;
            if was_killed && self.run.cgroup.as_ref().is_some_and(Cgroup::has_oom_kill) {
                self.handle_out_of_memory(context);
            }
        }
        match &self.phase {
            Phase::Prolog(hook) if hook.pid == child.pid => {
                self.handle_prolog_exit(hook.describe_failure(child), context)
            }
            Phase::Running(Some(shell)) if *shell == child.pid => {
                self.exit = child.exit;
                let failure = child.failure.clone().map(RunResult::CouldNotStart);
                self.termination_cause =
                    self.termination_cause.take().or(failure.map(TerminationCause::StartFailed));
                self.start_cleanup(Phase::Cleanup);
            }
            Phase::Epilog(hook) if hook.pid == child.pid => {
                context.reports.extend(
                    hook.describe_failure(child).map(|failure| self.build_log_report(&failure)),
                );
                self.kill_at = None;
                self.start_cleanup(Phase::EpilogCleanup);
            }
            _ => self.steps.handle_task_exit(child, &self.run),
        }
    }

    fn handle_prolog_exit(&mut self, failure: Option<String>, context: &mut SupervisorContext) {
        self.kill_at = None;
        let failure_result = match failure {
            _ if self.termination_cause.is_some() => return self.start_cleanup(Phase::Cleanup),
            Some(failure) => RunResult::CouldNotStart(failure),
            None => match self.start_script(context) {
                Ok(shell) => return self.phase = Phase::Running(shell),
                Err(error) => build_rejection(&error),
            },
        };
        self.termination_cause = Some(TerminationCause::StartFailed(failure_result));
        self.start_cleanup(Phase::Cleanup);
    }

    /// Enters `phase` and schedules the termination of remaining processes. A run that is being
    /// stopped keeps its grace period.
    fn start_cleanup(&mut self, phase: Phase) {
        self.phase = phase;
        let now = Instant::now();
        if self.kill_at.is_none() {
            (self.term_at, self.kill_at) =
                (Some(now + CLEANUP_TERM_DELAY), Some(now + CLEANUP_KILL_DELAY));
        }
        self.term_at = self.term_at.map(|at| at.min(now + CLEANUP_TERM_DELAY));
    }

    fn start_epilog(&mut self, context: &mut SupervisorContext) {
        self.phase = Phase::EpilogCleanup;
        let Some(path) = &self.run.launch.site.epilog else { return };
        let mut environment =
            Environment::for_hook(&self.run.launch, &context.directories, "epilog_slurmd");
        environment
            .set("SLURM_JOB_EXIT_CODE2", format_args!("{}:{}", self.exit.code, self.exit.signal));
        (self.term_at, self.kill_at) = (None, Some(Instant::now() + hook::TIMEOUT));
        match Hook::start("the epilog", path, environment, &mut context.spawner) {
            Ok(hook) => self.phase = Phase::Epilog(hook),
            Err(error) => context
                .reports
                .push(self.build_log_report(&format!("cannot start the epilog: {error}"))),
        }
    }

    fn build_log_report(&self, text: &str) -> Report {
        Report::LogMessage(format!("job {}: {text}", self.run_id().job))
    }

    fn build_run_end(&mut self) -> RunEnd {
        let result = match self.termination_cause.take() {
            None | Some(TerminationCause::Stopped) => RunResult::Exited(self.exit),
            Some(TerminationCause::TimedOut) => RunResult::TimedOut(self.exit),
            Some(TerminationCause::OutOfMemory) => RunResult::OutOfMemory(self.exit),
            Some(TerminationCause::StartFailed(failure_result)) => failure_result,
        };
        let (usage, steps) = (self.meter.totals.to_usage(), self.steps.close());
        RunEnd { usage, steps, ..RunEnd::now(self.run_id(), result) }
    }
}

pub fn build_rejection(error: &io::Error) -> RunResult {
    let cause = format!("the machine could not start it: {error}");
    RunResult::Refused { cause, retry_after: RETRY_AFTER }
}
