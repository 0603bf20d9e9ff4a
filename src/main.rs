//! The `slotwise` binary. Each subcommand is a module with an `Args` type and its `run` method.

mod audit;
mod backup;
mod command_prefix;
mod completions;
mod dashboard;
mod efficiency;
mod import;
mod link;
mod logging;
mod manual;
mod nodes;
mod openapi;
mod output;
mod policy;
mod queue;
mod replay;
mod restore;
mod serve;
mod shadow;
mod shares;
mod slurm;
mod stop;
mod tune;
mod usage;
mod when;
mod why;

use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

const ENVIRONMENT_HELP: &str = "\
Commands go to the daemon in the directory that SLOTWISE_HOME names, or else to the site's in
/var/lib/slotwise, or else to a personal one in ~/.local/state/slotwise, which starts by itself.";

/// A batch scheduler for shared CPU and GPU clusters.
#[derive(Parser)]
#[command(name = "slotwise", version, after_long_help = ENVIRONMENT_HELP)]
enum Command {
    Queue(queue::Args),
    Why(why::Args),
    When(when::Args),
    Nodes(nodes::Args),
    Efficiency(efficiency::Args),
    Shares(shares::Args),
    Usage(usage::Args),
    Shadow(shadow::Args),
    Audit(audit::Args),
    Dashboard(dashboard::Args),
    Policy(policy::Args),
    Serve(serve::Args),
    Stop(stop::Args),
    Backup(backup::Args),
    Restore(restore::Args),
    Link(link::Args),
    Slurm(slurm::Args),
    Replay(Box<replay::Args>),
    Tune(Box<tune::Args>),
    Import(import::Args),
    Openapi(openapi::Args),
    Completions(completions::Args),
    Manual(manual::Args),
}

impl Command {
    fn run(self) -> anyhow::Result<()> {
        match self {
            Command::Queue(args) => args.run(),
            Command::Why(args) => args.run(),
            Command::When(args) => args.run(),
            Command::Nodes(args) => args.run(),
            Command::Efficiency(args) => args.run(),
            Command::Shares(args) => args.run(),
            Command::Usage(args) => args.run(),
            Command::Shadow(args) => args.run(),
            Command::Audit(args) => args.run(),
            Command::Dashboard(args) => args.run(),
            Command::Policy(args) => args.run(),
            Command::Serve(args) => args.run(),
            Command::Stop(args) => args.run(),
            Command::Backup(args) => args.run(),
            Command::Restore(args) => args.run(),
            Command::Link(args) => args.run(),
            Command::Slurm(args) => args.run(),
            Command::Replay(args) => args.run(),
            Command::Tune(args) => args.run(),
            Command::Import(args) => args.run(),
            Command::Openapi(args) => args.run(),
            Command::Completions(args) => args.run(build_cli()),
            Command::Manual(args) => args.run(build_cli()),
        }
    }
}

/// The Slurm and PBS commands parse their own options, and are added here only for help text.
fn build_cli() -> clap::Command {
    let compat_commands = slotwise_compat::COMMANDS.iter().map(|command| {
        let help = format!("{}\n\n{}", command.about, command.get_help());
        clap::Command::new(command.name).about(command.about).override_help(help)
    });
    Command::command().subcommands(compat_commands)
}

fn main() -> ExitCode {
    if let Some((command, args)) = slotwise_compat::find_invoked_command(std::env::args_os()) {
        return command.run(args);
    }
    if std::env::args_os().nth(1).is_some_and(|arg| arg == slotwise_local::SUPERVISE) {
        return slotwise_local::supervise();
    }
    let command = Command::from_arg_matches(&build_cli().get_matches());
    match command.unwrap_or_else(|error| error.exit()).run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("slotwise: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// As in `slotwise queue | head`.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
