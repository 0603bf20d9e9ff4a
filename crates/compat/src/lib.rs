//! Slurm- and PBS-compatible commands. Each parses its options from a table, calls the API, and
//! prints the same output as the original. Other programs parse standard output, so advice goes to
//! standard error.

#[macro_use]
mod options;
#[macro_use]
mod layout;

mod console;
mod failure;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod job;
mod parsers;
mod pbs;
mod size;
mod slurm;
mod submit;
mod timestamp;
mod tres;
mod version;

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::ExitCode;

use console::Console;
use failure::ErrorStyle::{self, Pbs, SlurmQuery, SlurmSubmit};
pub use failure::Failure;
pub use slurm::sbatch::build_submission;
pub use slurm::seff::suggest_request;
pub use submit::Submission;

pub struct Command {
    pub name: &'static str,
    pub about: &'static str,
    error_style: ErrorStyle,
    main: Main,
}

type Main = fn(Vec<OsString>, &mut Console) -> Result<(), Failure>;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    define_command("sbatch", "Submit a batch script", SlurmSubmit, slurm::sbatch::main),
    define_command("srun", "Run tasks as a new job or as a job step", SlurmSubmit, slurm::srun::main),
    define_command("salloc", "Allocate resources for a shell or a program", SlurmSubmit, slurm::salloc::main),
    define_command("squeue", "List pending and running jobs", SlurmQuery, slurm::squeue::main),
    define_command("scancel", "Cancel or signal jobs", SlurmQuery, slurm::scancel::main),
    define_command("scontrol", "Show and change jobs, nodes, reservations", SlurmQuery, slurm::scontrol::main),
    define_command("sinfo", "List partitions and nodes", SlurmQuery, slurm::sinfo::main),
    define_command("sacct", "List job accounting data", SlurmQuery, slurm::sacct::main),
    define_command("sacctmgr", "List users, accounts and QOS", SlurmQuery, slurm::sacctmgr::main),
    define_command("sprio", "Show the factors of job priorities", SlurmQuery, slurm::sprio::main),
    define_command("sshare", "Show the fair-share tree", SlurmQuery, slurm::sshare::main),
    define_command("seff", "Compare a job's usage with its request", SlurmQuery, slurm::seff::main),
    define_command("qsub", "Submit a PBS script", Pbs, pbs::qsub::main),
    define_command("qstat", "List jobs, queues or the server as PBS does", Pbs, pbs::qstat::main),
    define_command("qselect", "Print the PBS ids of matching jobs", Pbs, pbs::qselect::main),
    define_command("qdel", "Cancel jobs by their PBS ids", Pbs, pbs::control::run_qdel),
    define_command("qhold", "Hold jobs by their PBS ids", Pbs, pbs::control::run_qhold),
    define_command("qrls", "Release jobs by their PBS ids", Pbs, pbs::control::run_qrls),
    define_command("pbsnodes", "List nodes as PBS does", Pbs, pbs::pbsnodes::main),
];

const fn define_command(
    name: &'static str,
    about: &'static str,
    error_style: ErrorStyle,
    main: Main,
) -> Command {
    Command { name, about, error_style, main }
}

/// Returns the command that `args` selects, by symlink name or as `slotwise NAME`, and the
/// remaining arguments.
pub fn find_invoked_command(
    mut args: impl Iterator<Item = OsString>,
) -> Option<(&'static Command, Vec<OsString>)> {
    let find = |name: &OsStr| COMMANDS.iter().find(|command| name == command.name);
    let from_program_name = Path::new(&args.next()?).file_name().and_then(find);
    Some((from_program_name.or_else(|| find(&args.next()?))?, args.collect()))
}

impl Command {
    /// Returns the usage and option list.
    pub fn get_help(&self) -> String {
        match (self.main)(vec!["--help".into()], &mut Console::new(self.name)) {
            Err(Failure::Help(text)) => text,
            _ => String::new(),
        }
    }

    /// Runs the command. `args` excludes the command name.
    pub fn run(&self, args: Vec<OsString>) -> ExitCode {
        let mut console = Console::new(self.name);
        let result = match (self.main)(args, &mut console) {
            Err(Failure::Help(text)) => {
                console.print_line(format_args!("{}\n\n{text}", self.about))
            }
            Err(Failure::Version) => console.print_line(self.error_style.format_version()),
            result => result,
        };
        let flushed = console.flush();
        match result.and(flushed) {
            Ok(()) => ExitCode::SUCCESS,
            Err(failure) => failure.report(self.name, self.error_style).into(),
        }
    }
}
