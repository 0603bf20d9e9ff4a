//! The supervisor process, which runs one job at a time. It is single-threaded, and blocks only in
//! `poll`.

mod context;
mod environment;
mod fork;
mod hook;
mod image;
mod job;
mod meter;
mod run;
mod script;
mod spawn;
mod steps;

use std::env;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec};
use slotwise_model::Payload;

use crate::directories::SupervisorDirectories;
use crate::journal::JournalWriter;
use crate::protocol::{Command, Launch, Report, RunEnd, RunJournal, RunStart, Versioned};
use context::SupervisorContext;
use job::{Job, build_rejection};
use script::Script;
use slotwise_step::channel::Channel;
use slotwise_step::signals::{self, Signals};
use spawn::Spawner;

/// The entry point of a supervisor. The arguments are its private and public directories. Standard
/// input and output are the listening sockets for daemons and for `srun`.
pub fn supervise() -> ExitCode {
    match Supervisor::new().and_then(Supervisor::serve) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("slotwise: only the daemon starts a supervisor: {error}");
            ExitCode::FAILURE
        }
    }
}

struct Supervisor {
    control_listener: UnixListener,
    daemon: Option<Channel>,
    /// The protocol version of the daemon: 1 until it states another.
    daemon_version: u32,
    step_listener: UnixListener,
    signals: Signals,
    journal_writer: JournalWriter,
    payload: Arc<Payload>,
    context: SupervisorContext,
    job: Option<Job>,
}

impl Supervisor {
    fn new() -> io::Result<Supervisor> {
        let mut args = env::args_os().skip(2).map(Into::into);
        let (Some(private), Some(public)) = (args.next(), args.next()) else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        let directories = SupervisorDirectories { private, public };
        let [control_listener, step_listener] = detach()?;
        let (daemon, _) = control_listener.accept()?;
        control_listener.set_nonblocking(true)?;
        step_listener.set_nonblocking(true)?;
        let mut daemon = Channel::new(daemon);
        let journal_writer = JournalWriter::create(directories.journal_path())?;
        daemon.send(&Report::Hello(Versioned::new(RunJournal::default())));
        let script = Script::new(directories.script_path());
        Ok(Supervisor {
            control_listener,
            daemon: Some(daemon),
            daemon_version: 1,
            step_listener,
            signals: Signals::catch(&[libc::SIGCHLD, libc::SIGTERM])?,
            journal_writer,
            payload: Arc::default(),
            context: SupervisorContext {
                directories,
                spawner: Spawner::new()?,
                script,
                reports: Vec::new(),
            },
            job: None,
        })
    }

    fn serve(mut self) -> io::Result<()> {
        while self.daemon.is_some() || self.job.is_some() || self.save_for_next_daemon().is_err() {
            let [has_signal, has_command, has_client] = self.poll_once()?;
            // SIGTERM means that the machine is shutting down. With no end in the journal the job
            // is requeued, whereas recording its death by SIGTERM would fail it.
            if has_signal && self.signals.read_next() == Some(libc::SIGTERM) {
                break;
            }
            if has_command {
                self.handle_commands();
            }
            if has_client {
                self.accept_client();
            }
            self.advance();
        }
        fs::remove_dir_all(&self.context.directories.public)
    }

    /// Polls once. Returns whether the signal descriptor, the daemon socket and the step listener
    /// are ready.
    fn poll_once(&mut self) -> io::Result<[bool; 3]> {
        let daemon = self.daemon.as_ref();
        // A partly received command may start the job that a client is asking about.
        let accepts_clients = daemon.is_none_or(|daemon| daemon.buffered_bytes() == 0);
        let mut poll_fds = vec![
            PollFd::new(&self.signals, PollFlags::IN),
            daemon.map_or_else(
                || PollFd::new(&self.control_listener, PollFlags::IN),
                Channel::poll_fd,
            ),
            PollFd::new(
                &self.step_listener,
                if accepts_clients { PollFlags::IN } else { PollFlags::empty() },
            ),
        ];
        poll_fds.extend(self.job.iter().flat_map(Job::poll_fds));
        let remaining = self.job.as_ref().map(|job| job.deadline().duration_since(Instant::now()));
        let timeout = remaining.and_then(|remaining| Timespec::try_from(remaining).ok());
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut poll_fds, timeout.as_ref()))?;
        let ready: Vec<bool> = poll_fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        if let Some(job) = &mut self.job {
            job.handle_io(&ready[3..], &mut self.context);
        }
        Ok([ready[0], ready[1], ready[2] && !ready[1]])
    }

    fn handle_commands(&mut self) {
        let Some(mut daemon) = self.daemon.take() else { return self.accept_daemon() };
        let is_open = daemon.fill();
        while let Some(command) = daemon.receive().transpose() {
            match command {
                Ok(Command::Hello { version }) => self.daemon_version = version,
                Ok(Command::Start { launch, payload, forget }) => {
                    self.journal_writer.forget(&forget);
                    self.payload = payload.unwrap_or_else(|| self.payload.clone());
                    self.start_run(launch, daemon.take_descriptors());
                }
                Ok(Command::Change(run, change)) => {
                    if let Some(job) = self.job.as_mut().filter(|job| job.run_id() == run) {
                        job.apply_change(change, &mut self.context);
                    }
                }
                Err(error) => self.context.reports.push(Report::LogMessage(format!(
                    "a supervisor skipped an unreadable command of protocol version {}: {error}",
                    self.daemon_version
                ))),
            }
        }
        self.daemon = is_open.then_some(daemon);
    }

    fn accept_daemon(&mut self) {
        let Ok((stream, _)) = self.control_listener.accept() else { return };
        self.daemon_version = 1;
        let daemon = self.daemon.insert(Channel::new(stream));
        daemon.send(&Report::Hello(Versioned::new(self.journal_writer.journal.clone())));
        self.context.reports.extend(self.job.iter().flat_map(Job::step_reports));
    }

    fn accept_client(&mut self) {
        if let (Ok((stream, _)), Some(job)) = (self.step_listener.accept(), &mut self.job) {
            job.accept_client(stream);
        }
    }

    fn start_run(&mut self, launch: Box<Launch>, gpu_locks: Vec<OwnedFd>) {
        let run = launch.run;
        let recorded = self.journal_writer.record_start(RunStart {
            run,
            devices: launch.devices.clone(),
            cgroup: launch.constraints.cgroup.clone(),
            marker: environment::build_marker(&launch, &self.context.directories),
        });
        match recorded
            .and_then(|()| Job::start(launch, self.payload.clone(), gpu_locks, &mut self.context))
        {
            Ok(job) => self.job = Some(job),
            Err(error) => self.finish_run(RunEnd::now(run, build_rejection(&error))),
        }
    }

    fn advance(&mut self) {
        if let Some(ended) = self.job.as_mut().and_then(|job| job.advance(&mut self.context)) {
            self.job = None;
            self.finish_run(ended);
        }
        for report in self.context.reports.drain(..) {
            if let Some(daemon) = &mut self.daemon {
                daemon.send(&report);
            }
        }
    }

    fn finish_run(&mut self, ended: RunEnd) {
        self.journal_writer.record_end(ended.clone());
        self.context.reports.push(Report::Ended(ended));
    }

    /// Syncs the journal if it holds unpersisted ends. Until that succeeds the supervisor keeps
    /// running, to report them to the next daemon itself.
    fn save_for_next_daemon(&mut self) -> io::Result<()> {
        let is_needed = !self.journal_writer.journal.ended.is_empty()
            && self.context.directories.private.exists();
        if is_needed { self.journal_writer.sync() } else { Ok(()) }
    }
}

/// Resets all process state that a job must not inherit from the daemon, and returns the two
/// listeners.
fn detach() -> io::Result<[UnixListener; 2]> {
    // SAFETY: the supervisor has opened nothing yet.
    unsafe { crate::processes::detach_from_parent() }?;
    let listeners =
        [io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?];
    rustix::net::sockopt::socket_acceptconn(&listeners[0])?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    rustix::thread::set_name(c"slotwise-job")?;
    signals::reset_dispositions();
    Ok(listeners.map(UnixListener::from))
}
