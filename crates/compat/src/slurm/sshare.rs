//! `sshare`: shows the fair-share tree.

use std::ffi::OsString;

use slotwise_api::{GetStatus, ListShares, ShareView};
use slotwise_core::Name;

use super::STRUCTURED_OUTPUT_OPTIONS;
use crate::console::Console;
use crate::failure::Failure;
use crate::layout::{self, Cell, Report, Style, Tables};
use crate::options::{Opt, Syntax};

const DEFAULT_FORMAT: &str = "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare";
const LONG_FORMAT: &str =
    "Account,User,RawShares,NormShares,RawUsage,NormUsage,EffectvUsage,FairShare,LevelFS";

#[derive(Default)]
struct Options {
    users: Vec<Name>,
    accounts: Vec<Name>,
    all_users: bool,
    only_users: bool,
    long: bool,
    with_partition: bool,
    fields: Option<String>,
    style: Style,
    clusters: Vec<Name>,
    list_fields: bool,
}

const OPTIONS: &[Opt<Options>] = options! { o, value;
    "-u --users=NAMES", "These users, rather than you" => o.users = value.parse_names();
    "-a --all", "Every user" => o.all_users = true;
    "-A --accounts=NAMES", "Only these accounts" => o.accounts = value.parse_names();
    "-U --Users", "Omit account rows" => o.only_users = true;
    "-l --long", "Add LevelFS and NormUsage" => o.long = true;
    "-m --partition", "Add the partition, which is empty: shares apply to all" => o.with_partition = true;
    "-o --format=FIELDS", "Columns, as in Account%30,FairShare" => o.fields = Some(value.to_text());
    "-e --helpformat", "List the fields" => o.list_fields = true;
    "-n -h --noheader", "Print no heading" => o.style.no_heading = true;
    "-p --parsable", "End each value with |" => o.style.parsable = Some(true);
    "-P --parsable2", "Put | between values" => o.style.parsable = Some(false);
    "-M --clusters --cluster=NAME $SLURM_CLUSTERS", "Must name the local cluster" => o.clusters = value.parse_names();
};

const SYNTAX: Syntax<Options> = Syntax::new("sshare [OPTIONS]", &[OPTIONS])
    .with_ignored(&[&["-v --verbose"]])
    .with_unsupported(&[STRUCTURED_OUTPUT_OPTIONS]);

struct Row {
    share: ShareView,
    indent: usize,
    /// The summed usage of all users.
    total_usage: f64,
}

const FIELDS: &Tables<Row> = &[fields! { r;
    "Account", -20 => " ".repeat(r.indent) + &r.share.account;
    "User", 10 => r.share.user.as_ref();
    "Partition", 12 => "";
    "RawShares", 10 => r.share.shares;
    "NormShares", 11 => format_fraction(r.share.share);
    "RawUsage", 11 => r.share.usage.round() as i64;
    "NormUsage", 11
        => format_fraction(if r.total_usage > 0.0 { r.share.usage / r.total_usage } else { 0.0 });
    "EffectvUsage", 13 => format_fraction(r.share.usage_share);
    "FairShare", 10 => r.share.factor.map(format_fraction);
    "LevelFS", 10 => Cell::or_placeholder(r.share.level.map(format_fraction), "inf");
}];

fn format_fraction(value: f64) -> String {
    format!("{value:.6}")
}

pub fn main(args: Vec<OsString>, console: &mut Console) -> Result<(), Failure> {
    let mut options = SYNTAX.parse_without_operands(args, console)?;
    if options.list_fields {
        return console.print_line(layout::format_field_names(FIELDS));
    }
    let mut default_format = String::from(if options.long { LONG_FORMAT } else { DEFAULT_FORMAT });
    if options.with_partition {
        default_format = default_format.replace("User,", "User,Partition,");
    }
    let report = Report::parse(FIELDS, options.fields.as_ref().unwrap_or(&default_format));
    let report = report.map_err(Failure::Error)?;
    console.resolve_cluster(&options.clusters)?;
    if options.users.is_empty() {
        options.users.push(console.call(&GetStatus {})?.caller);
    }
    let shares = console.call(&ListShares {})?;
    let total_usage =
        shares.iter().filter(|share| share.user.is_some()).map(|share| share.usage).sum();
    let is_shown = |share: &ShareView| {
        let matches_user = |user| options.all_users || options.users.contains(user);
        share.user.as_ref().map_or(!options.only_users, matches_user)
            && (options.accounts.is_empty() || options.accounts.contains(&share.account))
    };
    let row = |share: ShareView| Row {
        indent: if options.only_users { 0 } else { share.depth as usize },
        share,
        total_usage,
    };
    Ok(report.print(
        &mut console.out,
        shares.into_iter().filter(is_shown).map(row),
        &options.style,
    )?)
}
