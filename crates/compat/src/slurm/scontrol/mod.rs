//! `scontrol`: shows and changes jobs, nodes and reservations.

mod change;
pub mod reservation;
mod session;
mod show;
mod show_job;

use std::ffi::OsString;

pub use change::format_slurm_error;
use session::{Session, is_abbreviation};
use slotwise_api::{Action, GetStatus, Reload};
use slotwise_core::Name;

use super::STRUCTURED_OUTPUT_OPTIONS;
use crate::console::Console;
use crate::failure::Failure;
use crate::options::{Opt, Syntax};

#[derive(Default)]
struct Options {
    one_line: bool,
    quiet: bool,
    details: bool,
    clusters: Vec<Name>,
}

const OPTIONS: &[Opt<Options>] = options! { o, value;
    "-o --oneliner", "One line for each record" => o.one_line = true;
    "-M --clusters --cluster=NAME $SLURM_CLUSTERS", "Must name the local cluster" => o.clusters = value.parse_names();
    "-a --all --hide -F --future", "Default behavior: nothing is hidden" => ();
    "-Q --quiet", "Do not report that a list is empty, or a job or node unknown" => o.quiet = true;
    "-d --details", "Add the cores and GPUs that a job has" => o.details = true;
    "--local --federation --sibling", "Default behavior: there is one cluster" => ();
};

const SYNTAX: Syntax<Options> = Syntax::new(
    "scontrol [OPTIONS] COMMAND

  show job|node|partition|reservation|licenses [NAME]
  show config | hostnames [NODES] | hostlist NAMES
  hold|uhold|release|requeue|requeuehold ID... | Name=NAME
  update JobId=ID|JobName=NAME TimeLimit=[+|-]TIME Partition= QOS= Account= Name= Nice= Priority=
         StartTime= Dependency= ArrayTaskThrottle= NumNodes= NumCPUs= NumTasks= CPUsPerTask=
         MinMemoryNode= MinMemoryCPU= Gres= Licenses= Features= ReqNodeList= ExcNodeList=
         OverSubscribe=YES|NO Requeue= Comment= TimeMin= Deadline=
  update NodeName=NODES State=DRAIN|DOWN|RESUME Reason=TEXT
  create reservation Flags=MAINT StartTime=TIME Duration=TIME|EndTime=TIME [Nodes=]
         [ReservationName=]
  update|delete ReservationName=NAME ...
  reconfigure | ping | version",
    &[OPTIONS],
)
.with_ignored(&[&["-v --verbose"]])
.with_unsupported(&[
    STRUCTURED_OUTPUT_OPTIONS,
    &[("-u --uid=X", "the caller is identified by uid, so use `sudo -u USER scontrol`")],
]);

/// A subcommand handler. It receives the arguments after the subcommand name.
type Subcommand = fn(&[String], &mut Session) -> Result<(), Failure>;

/// The name, minimum abbreviation length and handler of each subcommand.
const SUBCOMMANDS: [(&str, usize, Subcommand); 12] = [
    ("show", 3, show::run_show),
    ("hold", 4, |ids, session| change::change_jobs(ids, Action::Hold { as_user: false }, session)),
    ("uhold", 5, |ids, session| change::change_jobs(ids, Action::Hold { as_user: true }, session)),
    ("release", 3, |ids, session| change::change_jobs(ids, Action::Release, session)),
    ("requeue", 3, |ids, session| {
        change::change_jobs(ids, Action::Requeue { hold: false }, session)
    }),
    ("requeuehold", 8, |ids, session| {
        change::change_jobs(ids, Action::Requeue { hold: true }, session)
    }),
    ("update", 1, change::run_update),
    ("create", 2, reservation::create_reservation),
    ("delete", 3, reservation::delete_reservation),
    ("reconfigure", 3, run_reconfigure),
    ("ping", 1, run_ping),
    ("version", 4, |_, _| Err(Failure::Version)),
];

pub fn main(args: Vec<OsString>, console: &mut Console) -> Result<(), Failure> {
    let (options, operands) = SYNTAX.parse(args, console)?;
    let (word, rest) =
        operands.split_first().ok_or_else(|| Failure::usage("a command is required"))?;
    let subcommand =
        SUBCOMMANDS.iter().find(|(name, min_length, _)| is_abbreviation(word, name, *min_length));
    let (.., subcommand) = subcommand.ok_or_else(|| build_unknown_subcommand_error(word))?;
    console.resolve_cluster(&options.clusters)?;
    let Options { one_line, quiet, details, .. } = options;
    subcommand(rest, &mut Session { console, one_line, quiet, details })
}

fn build_unknown_subcommand_error(word: &str) -> Failure {
    let advice = match &*word.to_ascii_lowercase() {
        "suspend" | "resume" => {
            "jobs cannot be suspended; `scancel --full --signal STOP` pauses one"
        }
        "top" => "to reorder your jobs, raise the Nice= of those that can wait",
        "write" => "a job's script is private, and cannot be read back",
        _ => return Failure::Verbatim(format!("invalid keyword: {word}")),
    };
    Failure::error(advice)
}

fn run_reconfigure(_: &[String], session: &mut Session) -> Result<(), Failure> {
    for warning in session.console.call(&Reload {})?.warnings {
        session.console.print_notice(format_args!("warning: {warning}"));
    }
    Ok(())
}

fn run_ping(_: &[String], session: &mut Session) -> Result<(), Failure> {
    let host = session.console.call(&GetStatus {})?.host;
    session.console.print_line(format_args!("Slurmctld(primary) at {host} is UP"))
}
