//! Keeps a daemon from changing Slurm unless it has recently confirmed that it holds the lease.
//!
//! Slurm accepts no fencing token, so each command carries its own deadline, as a timer that
//! terminates it. A command therefore cannot outlive the lease even if the daemon is paused between
//! checking the lease and starting the command.

use std::cell::Cell;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Mutex, PoisonError, RwLock, RwLockReadGuard};
use std::time::Duration;
use std::{io, ptr};

use rustix::time::{ClockId, clock_gettime};

use crate::Error;

/// The time since boot. Unlike `Instant`, it advances while the machine is suspended.
pub type Uptime = Duration;

/// Commands may change Slurm until this time. `None` in a process that is not a daemon.
static DEADLINE: Mutex<Option<Uptime>> = Mutex::new(None);
/// Each fenced command holds a read lock while it runs.
static RUNNING_COMMANDS: RwLock<()> = RwLock::new(());

thread_local! {
    static IS_EXEMPT: Cell<bool> = const { Cell::new(false) };
}

pub fn get_uptime() -> Uptime {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

fn get_deadline() -> Option<Uptime> {
    *DEADLINE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Allows changes until `deadline`.
pub fn allow_changes(deadline: Uptime) {
    *DEADLINE.lock().unwrap_or_else(PoisonError::into_inner) = Some(deadline);
}

/// Forbids changes, and waits for the commands that are running.
pub fn forbid_changes() {
    allow_changes(Uptime::ZERO);
    drop(RUNNING_COMMANDS.write());
}

pub fn are_changes_allowed() -> bool {
    get_deadline().is_none_or(|deadline| get_uptime() < deadline)
}

/// Runs `change`, whose commands need no lease.
pub fn run_exempt<T>(change: impl FnOnce() -> T) -> T {
    let was_exempt = IS_EXEMPT.replace(true);
    let result = change();
    IS_EXEMPT.set(was_exempt);
    result
}

/// Limits `command` to the current deadline. Keep the returned permit until the command has exited.
pub fn guard(command: &mut Command) -> Result<Option<RwLockReadGuard<'static, ()>>, Error> {
    if IS_EXEMPT.get() {
        return Ok(None);
    }
    let permit = RUNNING_COMMANDS.read().unwrap_or_else(PoisonError::into_inner);
    match get_deadline() {
        Some(deadline) if get_uptime() >= deadline => return Err(Error::Fenced),
        Some(deadline) => terminate_at(command, deadline),
        None => {}
    }
    Ok(Some(permit))
}

/// Makes `command` fail to start after `deadline`, and receive SIGALRM if it is still running then.
pub fn terminate_at(command: &mut Command, deadline: Uptime) {
    let set_timer = move || {
        let remaining = deadline.saturating_sub(get_uptime());
        // A zero interval would disable the timer.
        if remaining.as_micros() == 0 {
            return Err(io::Error::from_raw_os_error(libc::ETIMEDOUT));
        }
        let timer = libc::itimerval {
            it_interval: libc::timeval { tv_sec: 0, tv_usec: 0 },
            it_value: libc::timeval {
                tv_sec: remaining.as_secs() as _,
                tv_usec: remaining.subsec_micros() as _,
            },
        };
        // SAFETY: `timer` is valid for the call, and the old value may be null.
        match unsafe { libc::setitimer(libc::ITIMER_REAL, &timer, ptr::null_mut()) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    // SAFETY: `set_timer` makes only system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(set_timer) };
}

/// Whether `command` is a `scancel`, or an `scontrol` with a verb that changes Slurm.
pub fn is_change(command: &Command) -> bool {
    let verb = command.get_args().find(|arg| !arg.as_encoded_bytes().starts_with(b"-"));
    match command.get_program().to_str() {
        Some("scancel") => true,
        Some("scontrol") => verb.is_some_and(|verb| verb != "show" && verb != "ping"),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn command_does_not_start_after_its_deadline() {
        let mut command = Command::new("true");
        terminate_at(&mut command, get_uptime());
        assert_eq!(command.status().unwrap_err().kind(), io::ErrorKind::TimedOut);
    }

    #[test]
    fn command_is_terminated_at_its_deadline() {
        let mut command = Command::new("sleep");
        terminate_at(command.arg("600"), get_uptime() + Duration::from_secs(2));
        assert_eq!(command.status().unwrap().signal(), Some(libc::SIGALRM));
    }

    #[test]
    fn only_queries_need_no_lease() {
        let cases = [
            ("scontrol --all --oneliner show node", false),
            ("squeue --me", false),
            ("scontrol --all update JobId=1 Comment=show", true),
            ("scontrol requeue 1", true),
            ("scancel 1", true),
        ];
        for (line, expected) in cases {
            let mut words = line.split(' ');
            let mut command = Command::new(words.next().unwrap());
            assert_eq!(is_change(command.args(words)), expected, "{line}");
        }
    }
}
