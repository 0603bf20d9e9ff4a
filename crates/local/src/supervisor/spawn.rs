//! Spawns a process as a job's owner, under the job's resource constraints.
//!
//! The child opens files after it has switched to the owner. So they are opened with the owner's
//! permissions, and no path that another user chooses can block the supervisor.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use rustix::process::{Gid, Pid, Uid};
use rustix::thread::CpuSet;
use slotwise_model::{Bytes, Exit, Ulimits};
use slotwise_step::signals;

use super::environment::Environment;
use super::fork::{self, VforkSpawner};
use super::image::ExecImage;
use crate::protocol::Identity;

pub struct Spawner {
    /// A socket pair on which a child that fails before `exec` sends its PID and the error.
    error_sockets: (UnixDatagram, UnixDatagram),
    spawn_errors: Vec<(Pid, String)>,
    vfork_spawner: VforkSpawner,
}

/// The user, CPU affinity and cgroup of a process.
#[derive(Clone, Copy, Default)]
pub struct Isolation<'a> {
    /// None keeps the supervisor's user.
    pub owner: Option<&'a Identity>,
    pub cpus: &'a [u32],
    pub cgroup: Option<BorrowedFd<'a>>,
}

/// The working directory, umask and resource limits of a process.
#[derive(Clone, Copy)]
pub struct ProcessSettings<'a> {
    pub dir: &'a Path,
    pub umask: Option<u32>,
    pub ulimits: Option<Ulimits>,
}

pub struct Program<'a> {
    pub command: &'a [Bytes],
    /// The program's role in error messages, as in "the interpreter".
    pub role: &'static str,
    pub environment: Environment,
    pub settings: ProcessSettings<'a>,
    pub streams: Streams<'a>,
}

pub enum Streams<'a> {
    Files { input: Option<&'a Bytes>, output: &'a Bytes, error: Option<&'a Bytes>, append: bool },
    Descriptors { streams: [BorrowedFd<'a>; 3], on_terminal: bool },
}

/// A child that has ended.
pub struct ReapedChild {
    pub pid: Pid,
    pub exit: Exit,
    pub usage: libc::rusage,
    /// The error, if the child failed before or in `exec`.
    pub failure: Option<String>,
}

pub enum ReapResult {
    Ended(Box<ReapedChild>),
    Running,
    NoChildren,
}

struct SpawnError {
    action: String,
    cause: io::Error,
}

fn with_action<E: Into<io::Error>>(
    action: impl FnOnce() -> String,
) -> impl FnOnce(E) -> SpawnError {
    |cause| SpawnError { cause: cause.into(), action: action() }
}

impl Spawner {
    pub fn new() -> io::Result<Spawner> {
        let error_sockets = UnixDatagram::pair()?;
        error_sockets.0.set_nonblocking(true)?;
        error_sockets.1.set_nonblocking(true)?;
        Ok(Spawner { error_sockets, spawn_errors: Vec::new(), vfork_spawner: VforkSpawner::new() })
    }

    pub fn spawn(&mut self, isolation: Isolation<'_>, program: Program<'_>) -> io::Result<Pid> {
        let Program { command, role, environment, settings, streams } = program;
        let mut image = ExecImage::new(command, environment);
        let exec_program = || {
            signals::unblock_all();
            isolation.apply()?;
            settings.apply()?;
            streams.attach()?;
            // Last, since the supervisor's descriptors count against the limit until `exec`.
            let limited = settings.ulimits.map_or(Ok(()), Ulimits::apply_to_process);
            limited.map_err(with_action(|| "set its resource limits".into()))?;
            let name = || command.first().cloned().unwrap_or_default();
            Err(image.execute()).map_err(with_action(|| format!("run {role} {}", name())))
        };
        let mut body = with_error_reporting(&self.error_sockets.1, exec_program);
        if isolation.matches_supervisor() && !streams.may_block(settings.dir) {
            self.vfork_spawner.spawn(&mut body)
        } else {
            fork::fork_child(isolation.cgroup, &mut body)
        }
    }

    /// Appends `line` to `file` as `owner`, in a child that a SIGTERM meant for the job does not
    /// stop.
    pub fn append_line(
        &self,
        owner: &Identity,
        settings: ProcessSettings<'_>,
        file: &Bytes,
        line: &str,
    ) {
        let append = || {
            Isolation { owner: Some(owner), ..Isolation::default() }.apply()?;
            settings.apply()?;
            let opened =
                File::options().append(true).custom_flags(libc::O_NONBLOCK).open(file.as_path());
            let _ = opened.and_then(|mut file| file.write_all(line.as_bytes()));
            Ok(())
        };
        let _ = fork::fork_child(None, &mut with_error_reporting(&self.error_sockets.1, append));
    }

    pub fn reap(&mut self) -> ReapResult {
        // SAFETY: all zeroes is a valid `rusage`, and `wait4` writes only to what it is given.
        let (pid, status, usage) = unsafe {
            let (mut status, mut usage) = (0, std::mem::zeroed());
            (libc::wait4(-1, &mut status, libc::WNOHANG | libc::__WALL, &mut usage), status, usage)
        };
        if pid < 0 {
            self.spawn_errors.clear();
            return ReapResult::NoChildren;
        }
        let Some(pid) = Pid::from_raw(pid) else { return ReapResult::Running };
        let exit = match libc::WIFSIGNALED(status) {
            true => Exit { code: 0, signal: libc::WTERMSIG(status) as u8 },
            false => Exit { code: libc::WEXITSTATUS(status) as u8, signal: 0 },
        };
        let failure = if exit.is_success() { None } else { self.take_spawn_error(pid) };
        ReapResult::Ended(Box::new(ReapedChild { pid, exit, usage, failure }))
    }

    fn take_spawn_error(&mut self, child: Pid) -> Option<String> {
        let mut buffer = [0; 8192];
        while let Ok(length) = self.error_sockets.0.recv(&mut buffer) {
            let message = String::from_utf8_lossy(&buffer[..length]);
            let (pid, cause) = message.split_once(' ')?;
            self.spawn_errors.push((Pid::from_raw(pid.parse().ok()?)?, cause.into()));
        }
        let index = self.spawn_errors.iter().position(|(pid, _)| *pid == child)?;
        Some(self.spawn_errors.swap_remove(index).1)
    }
}

/// Wraps `body` to send any failure to `supervisor` and return an exit code: as in Slurm, the
/// errno.
fn with_error_reporting(
    supervisor: &UnixDatagram,
    mut body: impl FnMut() -> Result<(), SpawnError>,
) -> impl FnMut() -> i32 {
    move || {
        let Err(SpawnError { action, cause }) = body() else { return 0 };
        let description = cause.to_string();
        let description = description.split(" (os error").next().unwrap_or_default();
        let message = format!("{} cannot {action:.2000}: {description}", rustix::process::getpid());
        let _ = supervisor.send(message.as_bytes());
        cause.raw_os_error().unwrap_or(1)
    }
}

impl Isolation<'_> {
    fn matches_supervisor(self) -> bool {
        let effective_uid = rustix::process::geteuid().as_raw();
        self.cgroup.is_none() && self.owner.is_none_or(|owner| owner.uid == effective_uid)
    }

    fn apply(self) -> Result<(), SpawnError> {
        rustix::process::setsid().map_err(with_action(|| "start a session".into()))?;
        if !self.cpus.is_empty() {
            let mut set = CpuSet::new();
            self.cpus.iter().for_each(|&cpu| set.set(cpu as usize));
            rustix::thread::sched_setaffinity(None, &set)
                .map_err(with_action(|| "bind to its CPUs".into()))?;
        }
        let Some(owner) = self.owner else { return Ok(()) };
        switch_user(owner).map_err(with_action(|| format!("become the user {}", owner.name)))
    }
}

fn switch_user(owner: &Identity) -> rustix::io::Result<()> {
    let effective_uid = rustix::process::geteuid();
    if !effective_uid.is_root() && effective_uid.as_raw() == owner.uid {
        return Ok(());
    }
    let groups: Vec<_> = owner.gids.iter().map(|&gid| Gid::from_raw(gid)).collect();
    let (uid, gid) = (Uid::from_raw(owner.uid), Gid::from_raw(owner.gid));
    match rustix::thread::set_thread_groups(&groups) {
        // In a user namespace, even root may be unable to change groups.
        Err(rustix::io::Errno::PERM) if uid.is_root() => {}
        changed => changed?,
    }
    rustix::thread::set_thread_res_gid(gid, gid, gid)?;
    rustix::thread::set_thread_res_uid(uid, uid, uid)
}

impl ProcessSettings<'_> {
    fn apply(self) -> Result<(), SpawnError> {
        rustix::process::umask(rustix::fs::Mode::from_bits_truncate(self.umask.unwrap_or(0o022)));
        rustix::process::chdir(self.dir)
            .map_err(with_action(|| format!("change to directory {}", self.dir.display())))
    }
}

impl Streams<'_> {
    /// Opening a FIFO blocks until its other end is opened.
    fn may_block(&self, dir: &Path) -> bool {
        let Streams::Files { input, output, error, .. } = *self else { return false };
        let is_fifo = |name: &Bytes| {
            dir.join(name.as_path()).metadata().is_ok_and(|file| file.file_type().is_fifo())
        };
        [input, Some(output), error].into_iter().flatten().any(is_fifo)
    }

    fn attach(&self) -> Result<(), SpawnError> {
        let attached = match *self {
            Streams::Files { input, output, error, append } => {
                let create = |name: &Bytes| {
                    slotwise_step::output::create(name.as_path(), append)
                        .map_err(with_action(|| format!("write to {name}")))
                };
                let open = |name: &Bytes| {
                    File::open(name.as_path()).map_err(with_action(|| format!("read {name}")))
                };
                let (input, output) = (input.map(open).transpose()?, create(output)?);
                let error = error.map(create).transpose()?;
                let input = input.as_ref().map_or(rustix::stdio::stdin(), AsFd::as_fd);
                redirect([input, output.as_fd(), error.as_ref().unwrap_or(&output).as_fd()], false)
            }
            Streams::Descriptors { streams, on_terminal } => redirect(streams, on_terminal),
        };
        attached.map_err(with_action(|| "attach its standard streams".into()))
    }
}

fn redirect(
    [input, output, error]: [BorrowedFd<'_>; 3],
    on_terminal: bool,
) -> rustix::io::Result<()> {
    rustix::stdio::dup2_stdin(input)?;
    rustix::stdio::dup2_stdout(output)?;
    rustix::stdio::dup2_stderr(error)?;
    if on_terminal { rustix::process::ioctl_tiocsctty(input) } else { Ok(()) }
}
