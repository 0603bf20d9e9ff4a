//! Signals read from a `signalfd`, so that one `poll` covers signals and I/O.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

/// Until dropped, its signals are blocked in this thread and in the threads that it spawns.
pub struct Signals {
    signal_fd: OwnedFd,
    previous_mask: libc::sigset_t,
}

impl Signals {
    pub fn catch(signals: &[i32]) -> io::Result<Signals> {
        let (set, mut previous_mask) = (build_set(signals), build_set(&[]));
        // SAFETY: both sets are initialised, and the new descriptor has no other owner.
        unsafe {
            let signal_fd = libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK);
            if signal_fd < 0 {
                return Err(io::Error::last_os_error());
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, &mut previous_mask);
            Ok(Signals { signal_fd: OwnedFd::from_raw_fd(signal_fd), previous_mask })
        }
    }

    /// Returns the next pending signal, if any.
    pub fn read_next(&self) -> Option<i32> {
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.signal_fd, &mut record).ok()?;
        record.first_chunk().map(|number| i32::from_ne_bytes(*number))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signal_fd.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        set_mask(&self.previous_mask);
    }
}

pub fn unblock_all() {
    set_mask(&build_set(&[]));
}

/// Restores every signal's default action. An ignored signal would stay ignored in every job, as
/// after `nohup slotwise serve`.
pub fn reset_dispositions() {
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: the default action runs none of our code.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

fn set_mask(set: &libc::sigset_t) {
    // SAFETY: the set is initialised.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, set, std::ptr::null_mut()) };
}

fn build_set(signals: &[i32]) -> libc::sigset_t {
    // SAFETY: on Linux all zeroes is the empty set, and `sigaddset` checks the number.
    unsafe {
        let mut set = std::mem::zeroed();
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}
