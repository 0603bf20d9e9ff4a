//! `sprio`: shows the priority factors of each pending job.

use std::ffi::OsString;

use slotwise_api::{Filter, GetPolicy, ListPriorities, PriorityView};
use slotwise_core::policy::{self, Priority};
use slotwise_core::{Name, PriorityFactor};
use slotwise_render::Describe;

use super::get_caller_filter;
use crate::console::Console;
use crate::failure::Failure;
use crate::job;
use crate::layout::{Cell, Format, SortOrder, Tables};
use crate::options::{Opt, Syntax};
use crate::parsers::job_id;

const DEFAULT_FORMAT: &str = "%.15i %9r %.10Y %.10S %.10A %.10F %.10J";
const LONG_FORMAT: &str =
    "%.15i %9r %.8u %.10Y %.10S %.10A %.10B %.10F %.10J %.10P %.10Q %.11N %.20T";
const NORMALIZED_FORMAT: &str = "%.15i %9r %10y %10a %10f %10j";

#[derive(Default)]
struct Options {
    filter: Filter,
    format: Option<String>,
    sort: String,
    long: bool,
    normalized: bool,
    weights: bool,
    no_heading: bool,
    clusters: Vec<Name>,
}

const OPTIONS: &[Opt<Options>] = options! { o, value;
    "-j --jobs[=IDS]", "Only these jobs" => o.filter.jobs = job_id::parse_list(&value.to_text())?;
    "-u --user --users=NAMES", "Only these users' jobs" => o.filter.users = value.parse_names();
    "--me", "Only your jobs" => o.filter.users = get_caller_filter();
    "-p --partition=NAMES", "Only in these partitions" => o.filter.partitions = value.parse_names();
    "-o --format=FORMAT $FORMAT", "Columns by letter, as in '%i %Y %F'"
        => o.format = Some(value.to_text());
    "-S --sort=LETTERS", "The order, as in -Y" => o.sort = value.to_text();
    "-l --long", "Every factor" => o.long = true;
    "-n --norm", "Each factor before its weight" => o.normalized = true;
    "-w --weights", "The weights, instead of jobs" => o.weights = true;
    "-h --noheader", "Print no heading" => o.no_heading = true;
    "-M --clusters --cluster=NAME $SLURM_CLUSTERS", "Must name the local cluster" => o.clusters = value.parse_names();
    "--local --federation --sibling", "Default behavior: there is one cluster" => ();
};

const SYNTAX: Syntax<Options> = Syntax::new("sprio [OPTIONS] [IDS]", &[OPTIONS])
    .with_ignored(&[&["-v --verbose", "--helpformat"]]);

/// A job's row, or the row of weights if `job` is `None`.
struct Row {
    job: Option<PriorityView>,
    weights: Priority,
}

impl Row {
    fn get_weight(&self, factor: PriorityFactor) -> f64 {
        let Priority { order, learned, multifactor } = &self.weights;
        match (order, factor) {
            (_, PriorityFactor::Fixed) => 1.0,
            (policy::PriorityOrder::Learned, PriorityFactor::FairShare) => learned.fair_share,
            (policy::PriorityOrder::Learned, PriorityFactor::Age) => learned.age,

            (policy::PriorityOrder::Learned, PriorityFactor::RunTime | PriorityFactor::Size) => {
                learned.run_time
            }
            (policy::PriorityOrder::Multifactor, PriorityFactor::FairShare) => {
                multifactor.fair_share
            }
            (policy::PriorityOrder::Multifactor, PriorityFactor::Age) => multifactor.age,
            (policy::PriorityOrder::Multifactor, PriorityFactor::Size) => multifactor.size,
            _ => 0.0,
        }
    }

    fn get_points(&self, factor: PriorityFactor) -> f64 {
        let Some(job) = &self.job else { return self.get_weight(factor) };
        let name = factor.describe();
        job.parts.iter().find(|(part, _)| **part == *name).map_or(0.0, |(_, points)| *points)
    }

    fn get_weighted_value(&self, factor: PriorityFactor) -> i64 {
        self.get_points(factor).round() as i64
    }

    fn format_normalized(&self, factor: PriorityFactor) -> Cell<'static> {
        let weight = self.get_weight(factor);
        let unweighted = if weight == 0.0 { 0.0 } else { self.get_points(factor) / weight };
        Cell::Keyed((unweighted * 1e7) as i64, format!("{unweighted:.7}"))
    }

    fn total(&self) -> Option<i64> {
        self.job.as_ref().map(|job| job.total.round() as i64)
    }
}

const FIELDS: &Tables<Row> = &[fields! { r;
    "JOBID" as "%i" => Cell::or_placeholder(r.job.as_ref().map(|job| job.job.id.0), "Weights");
    "PARTITION" as "%r" => r.job.as_ref().map(|job| job::join_names(&job.partitions));
    "USER" as "%u" => r.job.as_ref().map(|job| &job.user);
    "ACCOUNT" as "%o" => r.job.as_ref().map(|job| &job.account);
    "QOSNAME" as "%n" => r.job.as_ref().map(|job| &job.qos);
    "PRIORITY" as "%Y" => r.total();
    "PRIORITY" as "%y" => r.total().map(|total| Cell::Fraction(total, total.max(0) as u32));
    "SITE" as "%S" => r.get_weighted_value(PriorityFactor::Fixed);
    "AGE" as "%A" => r.get_weighted_value(PriorityFactor::Age);
    "AGE" as "%a" => r.format_normalized(PriorityFactor::Age);
    "ASSOC" as "%B %b" => 0;
    "FAIRSHARE" as "%F" => r.get_weighted_value(PriorityFactor::FairShare);
    "FAIRSHARE" as "%f" => r.format_normalized(PriorityFactor::FairShare);
    "JOBSIZE" as "%J" => r.get_weighted_value(PriorityFactor::Size);
    "JOBSIZE" as "%j" => r.format_normalized(PriorityFactor::Size);
    "PARTITION" as "%P %p" => 0;
    "QOS" as "%Q %q" => r.get_weighted_value(PriorityFactor::Qos);
    "NICE" as "%N" => -r.get_weighted_value(PriorityFactor::Nice);
    "RUNTIME" as "%R" => r.get_weighted_value(PriorityFactor::RunTime);
    "TIER" as "%E" => r.job.as_ref().map(|job| job.tier);
    "TRES" as "%T %t" => "";
}];

pub fn main(args: Vec<OsString>, console: &mut Console) -> Result<(), Failure> {
    let (mut options, operands) = SYNTAX.parse(args, console)?;
    options.filter.jobs.extend(job_id::parse_list(&operands.join(",")).map_err(Failure::Error)?);
    let order = SortOrder::parse(FIELDS, &options.sort).map_err(Failure::Error)?;
    console.resolve_cluster(&options.clusters)?;

    let weights = console.call(&GetPolicy {})?.priority;
    let jobs: Vec<Option<PriorityView>> = match options.weights {
        true => vec![None],
        false => console
            .call(&ListPriorities { filter: options.filter.clone() })?
            .into_iter()
            .map(Some)
            .collect(),
    };
    if jobs.is_empty() && options.filter != Filter::default() {
        return console.print_line("Unable to find jobs matching user/id(s) specified");
    }
    let rows: Vec<Row> =
        jobs.into_iter().map(|job| Row { job, weights: weights.clone() }).collect();
    let default_format = build_default_format(&options, &rows);
    let format = Format::from_letters(FIELDS, options.format.as_ref().unwrap_or(&default_format));
    Ok(format.map_err(Failure::Error)?.print(
        &mut console.out,
        &order.sort_rows(&rows),
        !options.no_heading,
    )?)
}

/// Returns Slurm's default columns, plus one for each additional factor that is nonzero in `rows`.
fn build_default_format(options: &Options, rows: &[Row]) -> String {
    let (default_format, extra_factors): (&str, &[(PriorityFactor, char)]) = match options {
        Options { long: true, .. } => (LONG_FORMAT, &[(PriorityFactor::RunTime, 'R')]),
        Options { normalized: true, .. } => (NORMALIZED_FORMAT, &[]),
        _ => (
            DEFAULT_FORMAT,
            &[
                (PriorityFactor::Qos, 'Q'),
                (PriorityFactor::Nice, 'N'),
                (PriorityFactor::RunTime, 'R'),
            ],
        ),
    };
    let nonzero_factors = extra_factors
        .iter()
        .filter(|(factor, _)| rows.iter().any(|row| row.get_weighted_value(*factor) != 0));
    nonzero_factors
        .fold(default_format.into(), |format, (_, letter)| format!("{format} %.10{letter}"))
}
