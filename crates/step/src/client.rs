//! The `srun` side of a step. The job's supervisor starts the tasks, so that they are subject to
//! the job's resource constraints wherever `srun` runs. The daemon is not involved.

use std::env;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration as StdDuration, Instant};

use rustix::event::{PollFd, PollFlags};
use slotwise_api::{JobView, with_short_path};
use slotwise_core::{JobId, Name};
use slotwise_model::{Bytes, Exit};

use crate::channel::Channel;
use crate::messages::{ClientRequest, PROTOCOL_VERSION, Request, Response};
use crate::signals::Signals;
use crate::streams::{Streams, TaskIo};

/// The environment variable with the path of the job's step socket.
pub const SOCKET_VARIABLE: &str = "SLOTWISE_STEP_SOCKET";
/// The signals that `srun` forwards to the tasks.
const FORWARDED_SIGNALS: [i32; 6] =
    [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT, libc::SIGUSR1, libc::SIGUSR2];
/// A second SIGINT within this interval kills the tasks.
const DOUBLE_INTERRUPT_INTERVAL: StdDuration = StdDuration::from_secs(1);

/// A running job, in which steps can be started.
#[derive(Clone, Debug)]
pub struct Allocation {
    pub id: JobId,
    socket: PathBuf,
}

/// The options of a step that the client implements, rather than the supervisor.
#[derive(Clone, Debug, Default)]
pub struct ClientOptions {
    pub streams: Streams,
    /// How long to wait for other steps to release resources.
    pub start_timeout: Option<StdDuration>,
    /// Kill the tasks at the first SIGINT, rather than the second.
    pub kills_on_interrupt: bool,
    /// Neither forwarded nor acted on.
    pub ignored_signals: Vec<i32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// Other steps hold the resources that this step needs.
    Waiting,
    /// The step has started after waiting.
    Created,
    TaskEnded {
        rank: u32,
        exit: Exit,
        node: Name,
    },
    /// A line to print verbatim.
    Message(String),
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Job/step already completing or completed")]
    JobEnded,
    #[error("Access/permission denied")]
    Denied,
    #[error("Requested nodes are busy")]
    StartTimeout,
    #[error("{0}")]
    Rejected(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Allocation {
    /// The job in which this process, or the shell of `salloc`, runs.
    pub fn from_environment() -> Option<Allocation> {
        let id = JobId(env::var("SLURM_JOB_ID").ok()?.parse().ok()?);
        Some(Allocation { id, socket: env::var_os(SOCKET_VARIABLE)?.into() })
    }

    /// Returns `None` unless `job` is running on the local engine.
    pub fn from_job(job: &JobView) -> Option<Allocation> {
        let run = job.run.as_ref().filter(|_| !job.state.has_ended())?;
        Some(Allocation { id: job.raw_id, socket: run.devices.step_socket.clone()? })
    }

    /// Returns the job's environment variables for a shell, each as `NAME=value`, and an iterator
    /// over the warnings for that shell's user.
    pub fn join(&self) -> Result<(Vec<Bytes>, Warnings), Error> {
        let mut channel = self.send_request(&ClientRequest::Environment(self.id))?;
        match receive_response(&mut channel)? {
            Some(Response::Environment(variables)) => Ok((variables, Warnings(channel))),
            other => Err(to_error(other)),
        }
    }

    /// Sets `exit` as the status that an allocation without a script gets when its holder exits.
    /// Works without the daemon.
    pub fn set_exit_status(&self, exit: Exit) -> Result<(), Error> {
        match receive_response(&mut self.send_request(&ClientRequest::ExitStatus(self.id, exit))?)?
        {
            Some(Response::Ended) => Ok(()),
            other => Err(to_error(other)),
        }
    }

    /// Runs a step to completion, forwarding signals and streams. Returns the exit status of each
    /// task.
    pub fn run_step(
        &self,
        mut request: Request,
        options: &ClientOptions,
        notify: &mut dyn FnMut(Notice),
    ) -> Result<Vec<Exit>, Error> {
        let streams = &options.streams;
        let streams = Streams { pty: streams.pty && io::stdin().is_terminal(), ..streams.clone() };
        // Otherwise an `srun` in an interactive shell would wait for the step of that shell.
        request.overlap |= streams.pty;
        request.version = PROTOCOL_VERSION;
        let work_dir = request.work_dir.clone();
        let mut channel = self.send_request(&ClientRequest::Step(self.id, Box::new(request)))?;
        let mut has_waited = false;
        let (version, tasks, fields) = loop {
            match receive_response(&mut channel)? {
                Some(Response::Granted { version, tasks, fields }) => {
                    break (version, tasks, fields);
                }
                Some(Response::Message(line)) => notify(Notice::Message(line)),
                Some(Response::Waiting) => {
                    has_waited = true;
                    match options.start_timeout {
                        Some(timeout) => wait_for_response(&channel, timeout)?,
                        None => notify(Notice::Waiting),
                    }
                }
                other => return Err(to_error(other)),
            }
        };
        if has_waited {
            notify(Notice::Created);
        }
        // With SIGTTIN blocked, a background `srun` reads nothing instead of being stopped.
        let caught =
            [&FORWARDED_SIGNALS[..], &[libc::SIGWINCH, libc::SIGTTIN], &options.ignored_signals];
        let signals = Signals::catch(&caught.concat())?;
        let node = fields.node.clone();
        let start = |stream_fds, on_terminal| {
            channel.send_with_descriptors(&ClientRequest::Task { on_terminal }, stream_fds)
        };
        let task_io = TaskIo::connect(&streams, tasks, fields, work_dir.as_path(), start)?;
        AttachedStep { channel, version, options, signals, task_io, node, interrupted_at: None }
            .wait_for_tasks(tasks, notify)
    }

    fn send_request(&self, request: &ClientRequest) -> Result<Channel, Error> {
        let stream = with_short_path(&self.socket, |path| UnixStream::connect(path));
        let mut channel = Channel::new(stream.map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => Error::JobEnded,
            ErrorKind::PermissionDenied => Error::Denied,
            _ => error.into(),
        })?);
        channel.send(request);
        Ok(channel)
    }
}

/// A blocking iterator over the job's warnings, which ends when the job does.
pub struct Warnings(Channel);

impl Iterator for Warnings {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        match receive_response(&mut self.0) {
            Ok(Some(Response::Message(line))) => Some(line),
            _ => None,
        }
    }
}

/// Blocks until a readable response arrives. Returns `None` once the supervisor has disconnected.
fn receive_response(channel: &mut Channel) -> io::Result<Option<Response>> {
    loop {
        match channel.receive_blocking() {
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                let _ = writeln!(io::stderr(), "{}", format_skip_warning(&error));
            }
            result => return result,
        }
    }
}

fn wait_for_response(channel: &Channel, timeout: StdDuration) -> Result<(), Error> {
    if channel.buffered_bytes() > 0 {
        return Ok(());
    }
    let (mut poll_fds, timeout) = ([channel.poll_fd()], timeout.try_into().ok());
    let poll = || rustix::event::poll(&mut poll_fds, timeout.as_ref());
    match rustix::io::retry_on_intr(poll).map_err(io::Error::from)? {
        0 => Err(Error::StartTimeout),
        _ => Ok(()),
    }
}

fn format_skip_warning(error: &io::Error) -> String {
    let cause = error.to_string();
    let cause = slotwise_model::escape_control_characters(&cause);
    format!("slotwise: warning: skipped an unreadable message from the job's supervisor: {cause}")
}

fn to_error(response: Option<Response>) -> Error {
    match response {
        Some(Response::Denied) => Error::Denied,
        Some(Response::Rejected(message)) => Error::Rejected(message),
        _ => Error::JobEnded,
    }
}

/// A step whose tasks are running.
struct AttachedStep<'a> {
    channel: Channel,
    /// The protocol version of the supervisor.
    version: u32,
    options: &'a ClientOptions,
    signals: Signals,
    task_io: TaskIo,
    node: Name,
    interrupted_at: Option<Instant>,
}

impl AttachedStep<'_> {
    fn wait_for_tasks(
        mut self,
        tasks: u32,
        notify: &mut dyn FnMut(Notice),
    ) -> Result<Vec<Exit>, Error> {
        // A task with no reported end was stopped before it could start.
        let mut exits = vec![Exit { code: 0, signal: libc::SIGKILL as u8 }; tasks as usize];
        let mut is_open = true;
        loop {
            let response = self.channel.receive().unwrap_or_else(|error| {
                let warning = format_skip_warning(&error);
                Some(Response::Message(format!("{warning} (protocol version {})", self.version)))
            });
            let notice = match response {
                None if is_open => {
                    is_open = self.poll_once()?;
                    continue;
                }
                Some(Response::Message(line)) => Notice::Message(line),
                Some(Response::TaskEnded { rank, exit }) => {
                    exits.get_mut(rank as usize).into_iter().for_each(|slot| *slot = exit);
                    Notice::TaskEnded { rank, exit, node: self.node.clone() }
                }
                last => {
                    self.task_io.finish();
                    return if let Some(Response::Ended) = last {
                        Ok(exits)
                    } else {
                        Err(to_error(last))
                    };
                }
            };
            self.task_io.print_message(|| notify(notice));
        }
    }

    /// Polls once, and forwards output and signals. Returns false once the supervisor has
    /// disconnected.
    fn poll_once(&mut self) -> io::Result<bool> {
        let mut poll_fds = vec![self.channel.poll_fd(), PollFd::new(&self.signals, PollFlags::IN)];
        poll_fds.extend(self.task_io.poll_fds());
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut poll_fds, None))?;
        let ready: Vec<bool> = poll_fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        self.task_io.forward_output(&ready[2..]);
        if let Some(signal) = ready[1].then(|| self.signals.read_next()).flatten() {
            self.forward_signal(signal);
        }
        Ok(!ready[0] || self.channel.fill())
    }

    fn forward_signal(&mut self, signal: i32) {
        let mut is_repeated_interrupt = || {
            let previous = self.interrupted_at.replace(Instant::now());
            previous.is_some_and(|at| at.elapsed() < DOUBLE_INTERRUPT_INTERVAL)
        };
        match signal {
            _ if self.options.ignored_signals.contains(&signal) => {}
            libc::SIGINT if self.options.kills_on_interrupt || is_repeated_interrupt() => {
                self.channel.send(&ClientRequest::Signal(libc::SIGKILL));
            }
            _ if FORWARDED_SIGNALS.contains(&signal) => {
                self.channel.send(&ClientRequest::Signal(signal))
            }
            _ => self.task_io.resize(),
        }
    }
}
