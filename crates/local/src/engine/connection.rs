//! The daemon's connection to one supervisor.

use std::fs::{self, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Child, Stdio};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec};
use slotwise_api::with_short_path;
use slotwise_engine::RunId;
use slotwise_model::Payload;
use slotwise_step::channel::Channel;

use crate::cgroup::Subtree;
use crate::directories::SupervisorDirectories;
use crate::processes;
use crate::protocol::{Command, Launch, SUPERVISE};

/// The bounds of the interval between connection attempts, which doubles with each attempt.
const MIN_RECONNECT_INTERVAL: Duration = Duration::from_millis(5);
const MAX_RECONNECT_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Liveness {
    Alive,
    Exited,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConnectionId(pub u64);

pub struct Connection {
    pub directories: SupervisorDirectories,
    /// `None` once the supervisor has disconnected.
    pub channel: Option<Channel>,
    /// `None` if a previous daemon spawned the supervisor.
    pub child: Option<Child>,
    /// True only for a supervisor that this daemon spawned, which therefore has the same version,
    /// and only until its connection fails or a report is unreadable.
    pub is_reusable: bool,
    /// When the next connection attempt is due, if one is needed.
    pub reconnect_at: Option<Instant>,
    last_attempt_at: Instant,
    reconnect_interval: Duration,
    pub idle_since: Instant,
    /// The number of run ends in its journal that the daemon has not yet persisted.
    pub unpersisted_count: usize,
    /// The runs whose ends have been persisted. Sent to the supervisor with its next job.
    pub persisted_runs: Vec<RunId>,
    payload: Weak<Payload>,
    awaits_writable: bool,
}

impl Connection {
    /// Spawns a supervisor. Its sockets are bound and connected first, so that it can be sent a
    /// command at once, and the next daemon finds it however early this one dies.
    pub fn spawn_supervisor(
        parent_directories: &SupervisorDirectories,
        subtree: Option<&Subtree>,
    ) -> io::Result<Connection> {
        let directories =
            parent_directories.join(format!("{:012x}", RandomState::new().hash_one(0) >> 16));
        let spawn = || {
            // Creating the parents implicitly would give them the wrong modes.
            if !(parent_directories.public.is_dir() && parent_directories.private.is_dir()) {
                parent_directories.create()?;
            }
            directories.create()?;
            let control_listener = bind_listener(&directories.control_socket(), 0o600)?;
            // World-writable, because the supervisor checks each client's peer credentials.
            let step_listener = bind_listener(&directories.step_socket(), 0o666)?;
            let mut connection = Connection::new(directories.clone());
            connection.channel = Some(connection.connect()?);
            connection.is_reusable = true;
            let mut command = process::Command::new("/proc/self/exe");
            command
                .arg0("slotwise")
                .arg(SUPERVISE)
                .args([&directories.private, &directories.public]);
            command
                .env_clear()
                .envs(std::env::var_os("TZ").map(|zone| ("TZ", zone)))
                .current_dir("/");

            let child = connection.child.insert(
                command
                    .stdin(control_listener)
                    .stdout(step_listener)
                    .stderr(Stdio::null())
                    .spawn()?,
            );
            if let Some(Err(error)) = subtree.map(|subtree| subtree.add_process(child.id())) {
                let _ = child.kill().and_then(|()| child.wait());
                return Err(error);
            }
            Ok(connection)
        };
        spawn().inspect_err(|_| directories.remove())
    }

    /// Returns an unconnected handle to the supervisor that owns `directories`.
    pub fn new(directories: SupervisorDirectories) -> Connection {
        Connection {
            directories,
            channel: None,
            child: None,
            is_reusable: false,
            reconnect_at: None,
            last_attempt_at: Instant::now(),
            reconnect_interval: MIN_RECONNECT_INTERVAL,
            idle_since: Instant::now(),
            unpersisted_count: 0,
            persisted_runs: Vec::new(),
            payload: Weak::new(),
            awaits_writable: false,
        }
    }

    fn connect(&self) -> io::Result<Channel> {
        let socket = self.directories.control_socket();
        with_short_path(&socket, |path| UnixStream::connect(path)).map(Channel::new)
    }

    /// Replaces `channel` with a new connection. If the supervisor is alive but unreachable,
    /// schedules another attempt.
    pub fn reconnect(&mut self, id: ConnectionId, poller: &Poller) -> Liveness {
        self.disconnect();
        self.last_attempt_at = Instant::now();
        self.reconnect_interval = MAX_RECONNECT_INTERVAL.min(self.reconnect_interval * 2);
        match self.connect().and_then(|channel| poller.add(id, &channel).map(|()| channel)) {
            Ok(channel) => self.channel = Some(channel),
            Err(error) if self.has_exited(&error) => return Liveness::Exited,
            Err(error) => {
                let path = self.directories.control_socket();
                tracing::warn!(path = %path.display(), %error, "cannot connect to a supervisor");
                self.schedule_reconnect();
            }
        }
        Liveness::Alive
    }

    fn has_exited(&self, connect_error: &io::Error) -> bool {
        match connect_error.kind() {
            // A supervisor listens until its process exits.
            io::ErrorKind::ConnectionRefused => true,
            // The socket's file may have been deleted while the supervisor runs.
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {
                !processes::has_process_with_arguments(&[
                    SUPERVISE.as_ref(),
                    self.directories.private.as_ref(),
                ])
            }
            _ => false,
        }
    }

    pub fn schedule_reconnect(&mut self) {
        self.reconnect_at = Some(self.last_attempt_at + self.reconnect_interval);
    }

    /// Closes the connection and cancels any further attempt. A supervisor with no job then exits.
    pub fn disconnect(&mut self) {
        (self.channel, self.reconnect_at, self.awaits_writable) = (None, None, false);
    }

    pub fn is_closed(&self) -> bool {
        self.channel.is_none() && self.reconnect_at.is_none()
    }

    pub fn send_start(&mut self, launch: Launch, payload: Arc<Payload>, gpu_locks: Vec<OwnedFd>) {
        let previous_payload = std::mem::replace(&mut self.payload, Arc::downgrade(&payload));
        let payload = (!previous_payload.ptr_eq(&self.payload)).then_some(payload);

        let forget = std::mem::take(&mut self.persisted_runs);
        if let Some(channel) = &mut self.channel {
            channel.send_with_descriptors(
                &Command::Start { launch: Box::new(launch), payload, forget },
                gpu_locks,
            );
        }
    }

    /// Call after each command, so that unsent bytes are flushed when the socket becomes writable.
    pub fn update_write_interest(&mut self, id: ConnectionId, poller: &Poller) {
        let changed =
            self.channel.as_ref().filter(|channel| channel.has_unsent() != self.awaits_writable);
        if let Some(channel) = changed {
            self.awaits_writable = channel.has_unsent();
            let write_flags =
                if self.awaits_writable { EventFlags::OUT } else { EventFlags::empty() };
            let _ = epoll::modify(
                &poller.epoll,
                channel,
                EventData::new_u64(id.0),
                EventFlags::IN | write_flags,
            );
        }
    }
}

fn bind_listener(path: &Path, mode: u32) -> io::Result<OwnedFd> {
    let listener = with_short_path(path, |path| UnixListener::bind(path))?;
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    Ok(listener.into())
}

/// Waits for I/O on any supervisor connection.
pub struct Poller {
    epoll: OwnedFd,
    wake_fd: OwnedFd,
}

const WAKE_TOKEN: u64 = u64::MAX;

impl Poller {
    pub fn new() -> io::Result<Poller> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let wake_fd = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        epoll::add(
            &epoll,
            &wake_fd,
            EventData::new_u64(WAKE_TOKEN),
            EventFlags::IN | EventFlags::ET,
        )?;
        Ok(Poller { epoll, wake_fd })
    }

    pub fn add(&self, id: ConnectionId, channel: &Channel) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, channel, EventData::new_u64(id.0), EventFlags::IN)?)
    }

    pub fn wake(&self) {
        let _ = rustix::io::write(&self.wake_fd, &1u64.to_ne_bytes());
    }

    pub fn wait(&self, timeout: Option<Duration>) -> io::Result<Vec<ConnectionId>> {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        let mut ready = Vec::with_capacity(64);
        rustix::io::retry_on_intr(|| {
            epoll::wait(&self.epoll, rustix::buffer::spare_capacity(&mut ready), timeout.as_ref())
        })?;
        Ok(ready
            .iter()
            .map(|event| event.data.u64())
            .filter(|&id| id != WAKE_TOKEN)
            .map(ConnectionId)
            .collect())
    }
}
