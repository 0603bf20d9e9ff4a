//! Early exits of a command, with the messages and exit statuses that Slurm and PBS use.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use slotwise_api::{ApiError, ClientError};
use slotwise_formats::license;
use slotwise_model::escape_control_characters;

use crate::version::{PBS_VERSION, SLURM_VERSION};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The arguments are invalid.
    #[error("{0}")]
    Usage(String),
    /// An option's value is invalid. Unlike `Usage`, it does not refer to `--help`.
    #[error("{0}")]
    InvalidValue(String),
    /// Each line is printed with the command name as a prefix.
    #[error("{0}")]
    Error(String),
    /// Printed unchanged, because other programs match this exact text.
    #[error("{0}")]
    Verbatim(String),
    #[error(transparent)]
    Daemon(#[from] ClientError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Licenses(#[from] license::Error),
    /// Exit with this status. Any message has already been printed.
    #[error("exit status {0}")]
    Status(u8),
    #[error("{0}")]
    Help(String),
    #[error("slotwise {}", env!("CARGO_PKG_VERSION"))]
    Version,
}

/// Groups of commands that share an error format and usage exit status.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ErrorStyle {
    SlurmSubmit,
    SlurmQuery,
    Pbs,
}

impl ErrorStyle {
    /// Formats `--version` output. It reports the emulated release, because other programs select
    /// options by version.
    pub fn format_version(self) -> String {
        match self {
            ErrorStyle::Pbs => format!("pbs_version = {PBS_VERSION} ({})", Failure::Version),
            _ => format!("slurm {SLURM_VERSION} ({})", Failure::Version),
        }
    }

    fn usage_exit_status(self) -> u8 {
        match self {
            ErrorStyle::SlurmSubmit => 255,
            ErrorStyle::SlurmQuery => 1,
            ErrorStyle::Pbs => 2,
        }
    }
}

impl Failure {
    pub(crate) fn error(cause: impl Display) -> Failure {
        Failure::Error(cause.to_string())
    }

    pub(crate) fn usage(cause: impl Display) -> Failure {
        Failure::Usage(cause.to_string())
    }

    /// Returns the `ApiError`, if the daemon responded with one.
    pub(crate) fn as_api_error(&self) -> Option<&ApiError> {
        match self {
            Failure::Daemon(ClientError::Api(error)) => Some(error),
            _ => None,
        }
    }

    /// Prints the error and returns the exit status.
    pub(crate) fn report(self, name: &str, style: ErrorStyle) -> u8 {
        let label = if style == ErrorStyle::Pbs { "" } else { "error: " };
        let print_error = |text: &str| {
            text.lines().for_each(|line| print_stderr(format!("{name}: {label}{line}")))
        };
        match &self {
            Failure::Status(status) => return *status,
            // Expected in a pipeline such as `squeue | head`.
            Failure::Io(error) if error.kind() == ErrorKind::BrokenPipe => return 0,
            Failure::Usage(text) => {
                print_stderr(format!("{name}: {text}"));
                print_stderr(format!("Try \"{name} --help\" for more information"));
                return style.usage_exit_status();
            }
            Failure::InvalidValue(text) => {
                print_error(text);
                return style.usage_exit_status();
            }
            Failure::Verbatim(text) => text.lines().for_each(print_stderr),
            Failure::Daemon(cause)
                if self.as_api_error().is_none() && style == ErrorStyle::SlurmQuery =>
            {
                print_error(&cause.to_string());
                // Workflow tools match this text to treat job states as unknown rather than final.
                print_stderr(match cause {
                    ClientError::Unreachable { cause, .. }
                        if cause.kind() == ErrorKind::TimedOut =>
                    {
                        "slurm_load_jobs error: Socket timed out on send/recv operation"
                    }
                    _ => {
                        "slurm_load_jobs error: Unable to contact slurm controller (connect failure)"
                    }
                });
            }
            _ => print_error(&self.to_string()),
        }
        1
    }
}

/// Writes `line` to standard error. Write errors are ignored, because they cannot be reported.
pub(crate) fn print_stderr(line: impl AsRef<str>) {
    let _ = io::stderr()
        .write_all(format!("{}\n", escape_control_characters(line.as_ref())).as_bytes());
}
