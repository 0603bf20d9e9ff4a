//! The site's prolog and epilog.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use rustix::fs::MemfdFlags;
use rustix::process::Pid;

use super::environment::Environment;
use super::spawn::{Isolation, ProcessSettings, Program, ReapedChild, Spawner, Streams};

/// How long a hook may run before it is killed.
pub const TIMEOUT: Duration = Duration::from_secs(300);
/// The number of bytes at the end of a hook's output that a failure message may quote.
const OUTPUT_TAIL_BYTES: u64 = 400;

pub struct Hook {
    pub pid: Pid,
    role: &'static str,
    output: File,
}

impl Hook {
    pub fn start(
        role: &'static str,
        path: &Path,
        environment: Environment,
        spawner: &mut Spawner,
    ) -> io::Result<Hook> {
        let output = File::from(rustix::fs::memfd_create("hook", MemfdFlags::CLOEXEC)?);
        let streams = [rustix::stdio::stdin(), output.as_fd(), output.as_fd()];
        let program = Program {
            command: &[path.to_owned().into()],
            role,
            environment,
            settings: ProcessSettings { dir: Path::new("/"), umask: None, ulimits: None },
            streams: Streams::Descriptors { streams, on_terminal: false },
        };
        Ok(Hook { pid: spawner.spawn(Isolation::default(), program)?, role, output })
    }

    /// Returns an error message if the hook failed.
    pub fn describe_failure(&self, child: &ReapedChild) -> Option<String> {
        if child.exit.is_success() || child.failure.is_some() {
            return child.failure.clone();
        }
        let status = match child.exit.signal {
            0 => format!("exited with code {}", child.exit.code),
            signal => format!("was ended by signal {signal}"),
        };
        let mut tail = [0; OUTPUT_TAIL_BYTES as usize];
        let offset =
            self.output.metadata().map_or(0, |file| file.len().saturating_sub(OUTPUT_TAIL_BYTES));
        let length = self.output.read_at(&mut tail, offset).unwrap_or(0);
        let tail = String::from_utf8_lossy(tail[..length].trim_ascii());
        let last_line = tail.lines().last().map(|line| format!(": {line}")).unwrap_or_default();
        Some(format!("{} {status}{last_line}", self.role))
    }
}
