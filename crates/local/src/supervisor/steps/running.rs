//! The tasks of one step.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

use rustix::process::Pid;
use slotwise_model::{Exit, Step, StepEnd};
use slotwise_step::Request;

use super::allocation::StepAllocation;
use crate::processes;
use crate::supervisor::context::SupervisorContext;
use crate::supervisor::environment::{Environment, Task};
use crate::supervisor::meter::UsageTotals;
use crate::supervisor::run::{Run, checked_deadline};
use crate::supervisor::spawn::{Isolation, ProcessSettings, Program, ReapedChild, Streams};

pub struct RunningStep {
    pub id: u32,
    pub allocation: StepAllocation,
    request: Box<Request>,
    /// The tasks started so far, by rank. Each leads a session and a process group.
    tasks: Vec<Pid>,
    alive: Vec<Pid>,
    is_aborted: bool,
    term_at: Option<Instant>,
    kill_at: Option<Instant>,
    worst_exit: Exit,
    usage_totals: UsageTotals,
}

impl RunningStep {
    pub fn new(id: u32, request: Box<Request>, allocation: StepAllocation) -> RunningStep {
        RunningStep {
            id,
            allocation,
            term_at: request.time_limit.and_then(|limit| checked_deadline(Instant::now(), limit)),
            kill_at: None,
            request,
            tasks: Vec::new(),
            alive: Vec::new(),
            is_aborted: false,
            worst_exit: Exit::default(),
            usage_totals: UsageTotals::default(),
        }
    }

    pub fn build_record(&self) -> Step {
        let (name, start) = (self.request.name.clone(), slotwise_model::now());
        let (tasks, cpus) = (self.allocation.requirements.tasks, self.allocation.cpus.len() as u32);
        Step { id: self.id, name, start, tasks, cpus, end: None }
    }

    pub fn start_task(
        &mut self,
        streams: Vec<OwnedFd>,
        on_terminal: bool,
        run: &Run,
        context: &mut SupervisorContext,
    ) -> io::Result<()> {
        let (rank, count) = (self.tasks.len() as u32, self.allocation.requirements.tasks);
        let ([input, output, error], true) = (&streams[..], rank < count) else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        if self.is_aborted {
            return Ok(());
        }
        let task = Task {
            step: self.id,
            rank,
            count,
            cpus_per_task: self.allocation.requirements.cpus_per_task,
            step_cpu_count: self.allocation.count_usable_cpus(run.launch.devices.cpus.len()),
            step_gpu_count: self.allocation.gpus.len(),
            gpus: &self.allocation.select_task_gpus(rank),
            preserved_variables: &self.request.preserved_variables,
        };
        let (request, job_settings) = (&self.request, run.process_settings());
        let program = Program {
            command: &request.command,
            role: "the program",
            environment: Environment::for_task(
                &run.launch,
                &context.directories,
                &task,
                &request.environment,
            ),
            settings: ProcessSettings {
                dir: request.work_dir.as_path(),
                umask: request.umask.or(job_settings.umask),
                ulimits: request.ulimits.or(job_settings.ulimits),
            },
            streams: Streams::Descriptors {
                streams: [input, output, error].map(AsFd::as_fd),
                on_terminal,
            },
        };
        let cpus = self.allocation.select_task_cpus(rank, &run.launch.constraints.cpus);
        let pid = context.spawner.spawn(Isolation { cpus: &cpus, ..run.isolation() }, program)?;
        self.tasks.push(pid);
        self.alive.push(pid);
        Ok(())
    }

    /// Signals each task's process group, or the task itself if it was just forked and has no group
    /// yet.
    pub fn signal(&self, signal: i32) {
        for &task in &self.alive {
            if !processes::signal_group(task, signal) {
                processes::send_signal(task, signal);
            }
        }
    }

    pub fn abort(&mut self) {
        self.is_aborted = true;
        self.signal(libc::SIGKILL);
    }

    /// Returns the task's rank, or `None` if `child` is not a task of this step.
    pub fn handle_task_exit(&mut self, child: &ReapedChild, run: &Run) -> Option<u32> {
        self.alive.swap_remove(self.alive.iter().position(|&task| task == child.pid)?);
        self.usage_totals.add(&child.usage);
        self.worst_exit =
            std::cmp::max_by_key(self.worst_exit, child.exit, |exit| (exit.signal, exit.code));
        if self.request.kill_on_bad_exit && !child.exit.is_success() {
            self.stop(run);
        }
        if let Some(timeout) = self.request.exit_timeout {
            self.kill_at = self.kill_at.or_else(|| checked_deadline(Instant::now(), timeout));
        }
        self.tasks.iter().rposition(|&task| task == child.pid).map(|rank| rank as u32)
    }

    fn stop(&mut self, run: &Run) {
        if !self.is_aborted {
            self.is_aborted = true;
            self.signal(libc::SIGCONT);
            self.signal(libc::SIGTERM);
            self.kill_at = checked_deadline(Instant::now(), run.launch.site.kill_wait);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.term_at.into_iter().chain(self.kill_at).min()
    }

    /// Returns a line for `srun` to print if the step has just reached its time limit.
    pub fn enforce_time_limit(&mut self, run: &Run) -> Option<String> {
        let now = Instant::now();
        if self.kill_at.take_if(|at| *at <= now).is_some() {
            self.abort();
        }
        self.term_at.take_if(|at| *at <= now)?;
        self.stop(run);
        let (job, node) = (run.launch.raw_id, &run.launch.node);
        Some(format!(
            "slotwise: error: *** STEP {job}.{} ON {node} CANCELLED DUE TO TIME LIMIT ***",
            self.id
        ))
    }

    pub fn is_finished(&self) -> bool {
        self.alive.is_empty()
            && (self.is_aborted || self.tasks.len() as u32 == self.allocation.requirements.tasks)
    }

    /// Kills the processes that remain in the tasks' sessions. Those in other sessions run until
    /// the job ends.
    pub fn finish(self) -> StepEnd {
        if self.tasks.iter().any(|&task| processes::signal_group(task, 0)) {
            let is_in_task_session = |&pid: &Pid| {
                rustix::process::getsid(Some(pid))
                    .is_ok_and(|session| self.tasks.contains(&session))
            };
            processes::kill_process_groups(
                &processes::list_descendants()
                    .into_iter()
                    .filter(is_in_task_session)
                    .collect::<Vec<_>>(),
            );
        }
        StepEnd {
            time: slotwise_model::now(),
            exit: self.worst_exit,
            usage: self.usage_totals.to_usage(),
        }
    }
}
