//! The `argv` and `envp` of a command, prepared so that the child needs no allocation before
//! `exec`.

use std::ffi::c_char;
use std::io::{self, Write};

use slotwise_model::Bytes;

use super::environment::{Environment, truncate_at_nul};

unsafe extern "C" {
    static mut environ: *const *const c_char;
}

pub struct ExecImage {
    /// `arguments` and `variables` are null-terminated, and point into `pid_variable` and `_owned`.
    arguments: Vec<*const c_char>,
    variables: Vec<*const c_char>,
    /// The buffer for `SLURM_TASK_PID`, which only the child can fill in.
    pid_variable: [u8; 32],
    _owned: (Vec<Vec<u8>>, Environment),
    original_environ: *const *const c_char,
}

impl ExecImage {
    pub fn new(command: &[Bytes], environment: Environment) -> ExecImage {
        let c_strings: Vec<_> =
            command.iter().map(|argument| [truncate_at_nul(argument), b"\0"].concat()).collect();
        let pointer = |text: &[u8]| text.as_ptr().cast();
        let null = std::ptr::null();
        ExecImage {
            arguments: c_strings.iter().map(|argument| pointer(argument)).chain([null]).collect(),
            variables: [null]
                .into_iter()
                .chain(environment.entries().map(pointer))
                .chain([null])
                .collect(),
            pid_variable: [0; 32],
            _owned: (c_strings, environment),
            // SAFETY: there is no other thread to change it.
            original_environ: unsafe { environ },
        }
    }

    /// Returns only if `exec` fails.
    pub fn execute(&mut self) -> io::Error {
        let [program, _, ..] = self.arguments[..] else { return io::ErrorKind::NotFound.into() };
        let _ = write!(&mut self.pid_variable[..], "SLURM_TASK_PID={}", rustix::process::getpid());
        self.variables[0] = self.pid_variable.as_ptr().cast();
        // SAFETY: both arrays are null-terminated and hold C strings. `execvp` takes the new
        // environment, and the PATH that it searches, from `environ`.
        unsafe {
            environ = self.variables.as_ptr();
            libc::execvp(program, self.arguments.as_ptr());
        }
        io::Error::last_os_error()
    }
}

impl Drop for ExecImage {
    /// Restores `environ`, which a child that shared this process's memory left pointing into the
    /// image.
    fn drop(&mut self) {
        // SAFETY: there is no other thread to read it.
        unsafe { environ = self.original_environ };
    }
}
