//! Creates a child process that runs a closure and exits with its return value.

use std::ffi::{c_int, c_void};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::process::Pid;

/// `execvp` may copy the argument list, of at most 6 MB, to the stack. Untouched pages use no
/// memory.
const STACK_BYTES: usize = 8 << 20;

/// Forks a child that runs `body`. Creating it directly in `cgroup` saves the milliseconds that a
/// migration would take.
pub fn fork_child(
    cgroup: Option<BorrowedFd<'_>>,
    body: &mut dyn FnMut() -> i32,
) -> io::Result<Pid> {
    const INTO_CGROUP: u64 = 1 << 33;
    // SAFETY: the supervisor is single-threaded, so the child may run any code, and `_exit` runs
    // none of the parent's exit handlers. The array is a `clone_args`: flags, exit signal and
    // cgroup.
    unsafe {
        let pid = match cgroup.map(|group| group.as_raw_fd() as u64) {
            None => libc::fork(),
            Some(group) => {
                let args = [INTO_CGROUP, 0, 0, 0, libc::SIGCHLD as u64, 0, 0, 0, 0, 0, group];
                libc::syscall(libc::SYS_clone3, &args, size_of_val(&args)) as libc::pid_t
            }
        };
        if pid == 0 {
            libc::_exit(body());
        }
        check_pid(pid)
    }
}

/// Spawns children that share this process's memory, as with `vfork`.
pub struct VforkSpawner {
    stack: Vec<u128>,
}

impl VforkSpawner {
    pub fn new() -> VforkSpawner {
        VforkSpawner { stack: Vec::with_capacity(STACK_BYTES / size_of::<u128>()) }
    }

    /// Takes a third of the time of `fork_child`, but suspends this process until the child calls
    /// `exec` or exits. So `body` must not block or change user.
    pub fn spawn(&mut self, mut body: &mut dyn FnMut() -> i32) -> io::Result<Pid> {
        extern "C" fn child_main(body: *mut c_void) -> c_int {
            // SAFETY: `body` points to the argument of `spawn`, which has not yet returned.
            unsafe { (*body.cast::<&mut dyn FnMut() -> i32>())() }
        }
        let stack_top = self.stack.spare_capacity_mut().as_mut_ptr_range().end;
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: the child has a stack of its own, and nothing else runs in this memory meanwhile:
        // there is one thread, which is suspended, and no signal handler.
        check_pid(unsafe {
            libc::clone(child_main, stack_top.cast(), flags, (&raw mut body).cast())
        })
    }
}

fn check_pid(pid: libc::pid_t) -> io::Result<Pid> {
    Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)
}
