//! `sacct`: lists past and present jobs, with their steps.

mod criteria;
mod row;

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::rc::Rc;

use criteria::{Criteria, parse_range, parse_time_limit, was_in_state};
use row::{DETAIL_FIELDS, FIELDS, Row, RowContext};
use slotwise_api::{Filter, GetStatus, JobView, ListHistory};
use slotwise_core::{JobRef, Name, Time};
use slotwise_model::JobState;

use super::{
    STRUCTURED_OUTPUT_OPTIONS, format_state_names, get_caller_filter, parse_states,
    warn_unknown_users,
};
use crate::console::Console;
use crate::failure::Failure;
use crate::job;
use crate::layout::{self, Report, Style};
use crate::options::{Opt, Syntax, Unsupported};
use crate::parsers::job_id::{self, StepFilter, StepId};
use crate::size::Units;
use crate::timestamp::{self, DateBias};

const DEFAULT_FORMAT: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const BRIEF_FORMAT: &str = "JobID,State,ExitCode";
const LONG_FORMAT: &str = "JobID,JobIDRaw,JobName,Partition,MaxRSS,NTasks,AllocCPUS,Elapsed,TotalCPU,\
    State,ExitCode,ReqMem,ReqTRES,AllocTRES";

#[derive(Default)]
struct Options {
    ids: Vec<(JobRef, Option<StepId>)>,
    filter: Filter,
    states: Option<Vec<JobState>>,
    all_users: bool,
    since: Option<Time>,
    until: Option<Time>,
    earlier_runs: bool,
    no_steps: bool,
    fields: Vec<String>,
    /// These follow `fields`, whatever the order of the options.
    preset_fields: Vec<String>,
    style: Style,
    units: Units,
    clusters: Vec<Name>,
    list_fields: bool,
    list_states: bool,
    criteria: Criteria,
    expand_arrays: bool,
    truncate: bool,
}

const OPTIONS: &[Opt<Options>] = options! { o, value;
    "-j --jobs=IDS", "Only these jobs or steps, regardless of age"
        => o.ids.extend(job_id::parse_steps(&value.to_text())?);
    "-u --user --uid=NAMES", "These users' jobs, rather than yours"
        => o.filter.users.extend(value.parse_names());
    "-a --allusers", "Everyone's jobs" => o.all_users = true;
    "--name=NAMES", "Only jobs of these names" => o.filter.names.extend(value.parse_names());
    "-r --partition=NAMES", "Only in these partitions" => o.filter.partitions.extend(value.parse_names());
    "-A --accounts=NAMES", "Only of these accounts" => o.filter.accounts.extend(value.parse_names());
    "-q --qos=NAMES", "Only of these QOS" => o.filter.qos.extend(value.parse_names());
    "-N --nodelist=NODES", "Only on these nodes" => o.filter.nodes.extend(value.parse_hostlist()?);
    "-g --gid --group=GROUPS", "Only of these groups" => o.criteria.groups.extend(value.parse_names());
    "-C --constraints=FEATURES", "Only jobs that requested all these features"
        => o.criteria.features.extend(value.parse_names());
    "-R --reason=REASONS", "Only with these pending reasons" => o.criteria.reasons.extend(value.parse_names());
    "-W --wckeys=KEYS", "Only with these labels" => o.criteria.wckeys.extend(value.parse_names());
    "-i --nnodes=N[-MAX]", "Only with this many nodes" => o.criteria.node_counts = Some(parse_range(value)?);
    "-I --ncpus=N[-MAX]", "Only with this many cores" => o.criteria.cpu_counts = Some(parse_range(value)?);
    "-k --timelimit-min=TIME", "Only with this time limit" => o.criteria.min_time_limit = parse_time_limit(value)?;
    "-K --timelimit-max=TIME", "With -k, any time limit up to this" => o.criteria.max_time_limit = parse_time_limit(value)?;
    "-s --state=STATES", "Only jobs that were in these states during the period"
        => o.states.get_or_insert_default().extend(parse_states(value)?);
    "-S --starttime=TIME", "The start of the period (default: midnight)"
        => o.since = Some(timestamp::parse(&value.to_text(), DateBias::Current)?);
    "-E --endtime=TIME", "The end of the period"
        => o.until = Some(timestamp::parse(&value.to_text(), DateBias::Current)?);
    "-T --truncate", "Limit Start, End and Elapsed to the period" => o.truncate = true;
    "--array", "One line for each task of an array" => o.expand_arrays = true;
    "-D --duplicates", "Add the earlier runs of requeued jobs" => o.earlier_runs = true;
    "-X --allocations", "Omit steps" => o.no_steps = true;
    "-o --format --fields=FIELDS", "Columns, as in JobID,State%20" => o.fields.push(value.to_text());
    "-b --brief", "Id, state and exit code" => o.preset_fields.push(BRIEF_FORMAT.into());
    "-l --long", "Requested and used resources" => o.preset_fields.push(LONG_FORMAT.into());
    "-e --helpformat --help-fields", "List the fields" => o.list_fields = true;
    "--helpstate", "List the states" => o.list_states = true;
    "-n --noheader", "Print no heading" => o.style.no_heading = true;
    "-p --parsable", "End each value with |" => o.style.parsable = Some(true);
    "-P --parsable2", "Put | between values" => o.style.parsable = Some(false);
    "--delimiter=TEXT", "Use this delimiter instead of |" => o.style.delimiter = Some(value.to_text());
    "--units=K|M|G|T|P", "Memory in this unit" => o.units = Units::parse(&value.to_text())?;
    "--noconvert", "Memory in its stored unit" => o.units = Units::Unconverted;
    "-M --clusters --cluster=NAME $SLURM_CLUSTERS", "Must name the local cluster" => o.clusters = value.parse_names();
    "-L --allclusters", "Default behavior" => ();
    "--local --federation", "Default behavior: there is one cluster" => ();
    "--use-local-uid", "Default behavior" => ();
    "--expand-patterns", "Default behavior" => ();
    "--whole-hetjob[=yes|no]", "Default behavior: there are no heterogeneous jobs" => value.parse_bool()?;
};

const SYNTAX: Syntax<Options> = Syntax::new("sacct [OPTIONS]", &[OPTIONS])
    .with_ignored(&[&["-v --verbose"]])
    .with_unsupported(&[STRUCTURED_OUTPUT_OPTIONS, UNSUPPORTED_OPTIONS]);

const UNSUPPORTED_OPTIONS: &[Unsupported] = &[
    ("-B --batch-script", "a job's script is private, and cannot be read back"),
    ("--env-vars", "a job's environment is private, and cannot be read back"),
    ("-c --completion", "there is no completion log; the history has the same jobs"),
    ("-f --file=X", "there is no completion log; `slotwise replay` reads exported jobs"),
    ("-F --flags=X", "one scheduler starts every job"),
    ("-x --associations=X", "associations have no ids, so select by --accounts and --user"),
    ("--helpreason", "`sacct -o Reason` prints each job's"),
];

pub fn main(args: Vec<OsString>, console: &mut Console) -> Result<(), Failure> {
    let options = SYNTAX.parse_without_operands(args, console)?;
    if options.list_fields {
        return console.print_line(layout::format_field_names(FIELDS));
    } else if options.list_states {
        return console.print_line(format_state_names());
    }
    let fields = match [&options.fields[..], &options.preset_fields].concat().join(",") {
        list if list.is_empty() => std::env::var("SACCT_FORMAT").unwrap_or(DEFAULT_FORMAT.into()),
        list => list,
    };
    let report = Report::parse(FIELDS, &fields).map_err(Failure::Error)?;
    console.resolve_cluster(&options.clusters)?;
    let status = console.call(&GetStatus {})?;
    let details = report.uses_any_field(DETAIL_FIELDS) || !options.criteria.wckeys.is_empty();
    let query = options.build_query(status.caller_is_admin, details)?;
    let period = query.since.unwrap_or(Time::MIN)..=query.until.unwrap_or(Time::MAX);
    let mut jobs = console.call(&query)?.0;
    jobs.retain(|job| options.criteria.matches(job) && options.matches_state(job, &period));
    if options.expand_arrays {
        jobs = jobs.into_iter().flat_map(job::expand_array_tasks).collect();
    }
    // An array's pending tasks follow those that were split from it.
    jobs.sort_by_key(|job| (job.job.id, job.job.task.unwrap_or(u32::MAX)));
    warn_unknown_users(&query.filter, jobs.is_empty(), console);

    let steps = StepFilter::new(&options.ids);
    let context = Rc::new(RowContext {
        cluster: status.cluster_name,
        units: options.units,
        truncation: options.truncate.then_some(period),
    });
    let rows = jobs.into_iter().flat_map(|job| {
        let row_steps = if options.no_steps { vec![None] } else { select_row_steps(&job, &steps) };
        Row::from_steps(job, row_steps, &context)
    });
    Ok(report.print(&mut console.out, rows, &options.style)?)
}

impl Options {
    /// Otherwise, as in Slurm, `--state=running` lists the jobs that are running now.
    fn has_explicit_period(&self) -> bool {
        self.since.is_some() || !self.ids.is_empty()
    }

    fn matches_state(&self, job: &JobView, period: &RangeInclusive<Time>) -> bool {
        let matches = |state: &JobState| match self.has_explicit_period() {
            true => was_in_state(job, *state, period),
            false => job.state == *state,
        };
        self.states.as_ref().is_none_or(|states| states.iter().any(matches))
    }

    fn build_query(&self, is_admin: bool, details: bool) -> Result<ListHistory, Failure> {
        let mut filter = self.filter.clone();
        filter.jobs = self.ids.iter().map(|(job, _)| *job).collect();
        filter.states = self.states.clone().unwrap_or_default();
        if self.has_explicit_period() && filter.states.iter().any(|state| !state.has_ended()) {
            filter.states.clear();
        }
        let has_job_ids = !filter.jobs.is_empty();
        if self.all_users {
            filter.users.clear();
        } else if filter.users.is_empty() && !has_job_ids && !is_admin {
            filter.users = get_caller_filter();
        }
        let midnight = || timestamp::parse("midnight", DateBias::Current).map_err(Failure::Error);
        let since =
            if self.since.is_some() || has_job_ids { self.since } else { Some(midnight()?) };
        if since.zip(self.until).is_some_and(|(since, until)| since > until) {
            return Err(Failure::error("Start time requested is after end time."));
        }
        let (until, earlier_runs) = (self.until, self.earlier_runs);
        Ok(ListHistory { filter, since, until, details, earlier_runs, latest: None })
    }
}

/// Returns the rows of `job` that `step_filter` selects: `None` for the job itself, then one id per
/// step.
fn select_row_steps(job: &JobView, step_filter: &StepFilter) -> Vec<Option<StepId>> {
    let batch = (job.batch && job.run.is_some()).then_some(StepId::Batch);
    let numbered = job.run.iter().flat_map(|run| &run.steps).map(|step| StepId::Number(step.id));
    let row_steps = std::iter::once(None).chain(batch.into_iter().chain(numbered).map(Some));
    row_steps.filter(|step| step_filter.matches(job, *step)).collect()
}
