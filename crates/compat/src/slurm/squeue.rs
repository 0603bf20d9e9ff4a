//! `squeue`: lists the queue.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration as StdDuration;

use slotwise_api::{Filter, GetStatus, JobView, ListForecasts, limits};
use slotwise_core::{Duration, JobRef, Memory, Name};
use slotwise_formats::duration;
use slotwise_model::{Exit, JobState};

use super::{
    NO_SUCH_JOB, STRUCTURED_OUTPUT_OPTIONS, format_state_names, get_all_states, get_caller_filter,
    list_jobs, parse_states, steps,
};
use crate::console::Console;
use crate::failure::Failure;
use crate::job;
use crate::layout::{self, Cell, Field, Format, SortOrder, Tables, format_duration};
use crate::options::{Opt, Syntax};
use crate::parsers::job_id::{self, StepFilter, StepId};
use crate::size::Units;
use crate::timestamp;
use crate::tres::ResourceTotals;

const DEFAULT_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG_FORMAT: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
const START_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";
const NULL: &str = "(null)";

#[derive(Default)]
struct Options {
    ids: Vec<(JobRef, Option<StepId>)>,
    steps: bool,
    filter: Filter,
    licenses: Vec<Name>,
    states: Option<Vec<JobState>>,
    format: Option<Columns>,
    sort: Option<String>,
    no_heading: bool,
    long: bool,
    start: bool,
    expand_arrays: bool,
    units: Units,
    clusters: Vec<Name>,
    list_fields: bool,
    list_states: bool,
    interval: Option<StdDuration>,
    expand_partitions: bool,
    excludes_caller: bool,
    has_reservation: bool,
    min_run_time: Option<Duration>,
    max_run_time: Option<Duration>,
}

enum Columns {
    Letters(String),
    Names(String),
}

impl Options {
    /// Applies the criteria that the daemon's filter lacks.
    fn matches_job(&self, job: &JobView) -> bool {
        let run_time = job.run.as_ref().map(|_| job::get_elapsed_time(job));
        let has_license = |name| job.request.licenses.contains_key(name);
        !self.has_reservation
            && !(self.excludes_caller && job.owner.has_uid(rustix::process::geteuid().as_raw()))
            && (self.licenses.is_empty() || self.licenses.iter().any(has_license))
            && self.min_run_time.is_none_or(|limit| run_time.is_some_and(|time| time > limit))
            && self.max_run_time.is_none_or(|limit| run_time.is_some_and(|time| time < limit))
    }

    fn parse_format<R>(
        &self,
        fields: &Tables<R>,
        default_format: &str,
    ) -> Result<Format<R>, Failure> {
        let format = match &self.format {
            Some(Columns::Letters(text)) => Format::from_letters(fields, text),
            Some(Columns::Names(text)) => Format::from_names(fields, text),
            None => Format::from_letters(fields, default_format),
        };
        format.map_err(Failure::Error)
    }

    fn print<R>(
        &self,
        format: Format<R>,
        rows: &[&R],
        console: &mut Console,
    ) -> Result<(), Failure> {
        let cluster = console.resolve_cluster(&self.clusters)?;
        if !self.no_heading {
            cluster
                .iter()
                .try_for_each(|name| console.print_line(format_args!("CLUSTER: {name}")))?;
            (self.long || self.interval.is_some())
                .then(|| console.print_line(timestamp::format_banner()))
                .transpose()?;
        }
        Ok(format.print(&mut console.out, rows, !self.no_heading)?)
    }
}

const OPTIONS: &[Opt<Options>] = options! { o, value;
    "-j --jobs[=IDS]", "Only these jobs" => o.ids = job_id::parse_steps(&value.to_text())?;
    "-s --steps[=IDS]", "List running steps instead of jobs" => {
        o.steps = true;
        o.ids.extend(job_id::parse_steps(&value.to_text())?);
    };
    "-u --user --users=NAMES $USERS", "Only these users' jobs" => o.filter.users = value.parse_names();
    "--me", "Only your jobs" => o.filter.users = get_caller_filter();
    "--notme", "Only other users' jobs" => o.excludes_caller = true;
    "-R --reservation=NAMES", "Lists nothing: no job runs in a reservation" => o.has_reservation = true;
    "--running-over=TIME", "Only jobs that have run for longer" => o.min_run_time = Some(duration::parse(&value.to_text())?);
    "--running-under=TIME", "Only jobs that have run for less" => o.max_run_time = Some(duration::parse(&value.to_text())?);
    "-n --name=NAMES $NAMES", "Only jobs of these names" => o.filter.names = value.parse_names();
    "-p --partition --partitions=NAMES $PARTITION", "Only in these partitions"
        => o.filter.partitions = value.parse_names();
    "-A --account --accounts=NAMES $ACCOUNT", "Only of these accounts"
        => o.filter.accounts = value.parse_names();
    "-q --qos=NAMES $QOS", "Only of these QOS" => o.filter.qos = value.parse_names();
    "-w --nodelist --nodes --node=NODES", "Only on these nodes" => o.filter.nodes = value.parse_hostlist()?;
    "-L --licenses=NAMES $LICENSES", "Only jobs that request one of these licenses"
        => o.licenses = value.parse_names();
    "-t --states=STATES $STATES", "Only in these states; `all` adds jobs that ended recently"
        => o.states = Some(parse_states(value)?);
    "-o --format=FORMAT $FORMAT", "Columns by letter, as in '%.18i %j'"
        => o.format = Some(Columns::Letters(value.to_text()));
    "-O --Format=FIELDS $FORMAT2", "Columns by name, as in JobID:10,State"
        => o.format = Some(Columns::Names(value.to_text()));
    "--helpFormat --helpformat", "List the fields" => o.list_fields = true;
    "--helpstate", "List the states" => o.list_states = true;
    "-i --iterate=SECONDS", "List again at this interval" => o.interval = Some(value.parse_seconds()?);
    "-P --priority $PRIORITY", "One line for each partition of a pending job" => o.expand_partitions = true;
    "--expand-patterns", "Default behavior" => ();
    "-S --sort=LETTERS $SORT", "The order, as in P,t,-p" => o.sort = Some(value.to_text());
    "-h --noheader", "Print no heading" => o.no_heading = true;
    "-l --long", "Add the time limit" => o.long = true;
    "--start", "Show when pending jobs are expected to start" => o.start = true;
    "-r --array $ARRAY", "One line for each task of an array" => o.expand_arrays = true;
    "--noconvert", "Memory in megabytes" => o.units = Units::Unconverted;
    "-M --clusters --cluster=NAME $SLURM_CLUSTERS", "Must name the local cluster" => o.clusters = value.parse_names();
    "-a --all --hide", "Default behavior: no partition is hidden" => ();
    "--only-job-state", "No effect: other queries are equally fast" => ();
    "--array-unique", "Default behavior: tasks that differ have a line each" => ();
    "--local --federation --sibling", "Default behavior: there is one cluster" => ();
};

const SYNTAX: Syntax<Options> = Syntax::new("squeue [OPTIONS]", &[OPTIONS])
    .with_ignored(&[&["-v --verbose"]])
    .with_unsupported(&[STRUCTURED_OUTPUT_OPTIONS]);

struct Row {
    job: JobView,
    units: Units,
    cluster: Name,
}

const FIELDS: &Tables<Row> =
    &[BASIC_FIELDS, FORECAST_FIELDS, DETAIL_FIELDS, CLUSTER_FIELDS, UNUSED_FIELDS];

const BASIC_FIELDS: &[Field<Row>] = fields! { r;
    "ACCOUNT" as "%a Account" => &r.job.account;
    "TRES_PER_NODE" as "%b tres-per-node Gres" => Cell::or_placeholder(job::format_tres_per_node(&r.job), "N/A");
    "MIN_CPUS" as "%c MinCpus" => r.job.per_node.cpus;
    "MIN_TMP_DISK" as "%d MinTmpDisk" => 0;
    "FEATURES" as "%f Feature" => Cell::or_placeholder(job::format_features(&r.job), NULL);
    "GROUP" as "%g GroupName" => r.job.owner.group();
    "OVER_SUBSCRIBE" as "%h OverSubscribe" => if r.job.request.exclusive { "NO" } else { "OK" };
    "JOBID" as "%i JobArrayID" => Cell::Keyed(r.job.job.id.0 as i64, job::format_id(&r.job));
    "NAME" as "%j Name" => &r.job.name;
    "TIME_LIMIT" as "%l TimeLimit" => format_duration(job::get_time_limit(&r.job));
    "MIN_MEMORY" as "%m MinMemory" => format_memory(job::get_min_memory(&r.job).1, r.units);
    "REQ_NODES" as "%n ReqNodes" => job::format_hostlist(&r.job.request.include);
    "PRIORITY" as "%p Priority" => format_priority_fraction(&r.job);
    "QOS" as "%q QOS" => &r.job.qos;
    "REASON" as "%r Reason" => job::get_reason_code(&r.job);
    "ST" as "%t StateCompact" => r.job.state.code();
    "USER" as "%u UserName" => &r.job.owner.name;
    "RESERVATION" as "%v Reservation" => NULL;
    "EXC_NODES" as "%x ExcNodes" => job::format_hostlist(&r.job.request.exclude);
    "NICE" as "%y Nice" => r.job.nice;
    "S:C:T" as "%z SCT" => "*:*:*";
    "JOBID" as "%A JobID" => r.job.raw_id.0;
    "EXEC_HOST" as "%B BatchHost" => Cell::or_placeholder(job::get_first_node(&r.job), "n/a");
    "CPUS" as "%C NumCPUs" => ResourceTotals::effective(&r.job).cpus;
    "NODES" as "%D NumNodes" => r.job.request.nodes;
    "DEPENDENCY" as "%E Dependency" => Cell::or_placeholder(job::format_dependency(&r.job), NULL);
    "ARRAY_JOB_ID" as "%F ArrayJobID" => r.job.job.id.0;
    "GROUP" as "%G GroupID" => r.job.owner.gid();
    "SOCKETS_PER_NODE" as "%H Sockets" => "*";
    "CORES_PER_SOCKET" as "%I Cores" => "*";
    "THREADS_PER_CORE" as "%J Threads" => "*";
    "ARRAY_TASK_ID" as "%K ArrayTaskID" => Cell::or_placeholder(job::format_array_tasks(&r.job), "N/A");
    "TIME_LEFT" as "%L TimeLeft" => format_duration(job::get_remaining_time(&r.job));
    "TIME" as "%M TimeUsed" => format_duration(job::get_elapsed_time(&r.job));
    "NODELIST" as "%N NodeList" => job::format_node_list(&r.job);
    "CONTIGUOUS" as "%O Contiguous" => 0;
    "PARTITION" as "%P Partition" => job::format_partition(&r.job);
    "PRIORITY" as "%Q PriorityLong" => job::get_priority(&r.job);
    "NODELIST(REASON)" as "%R ReasonList" => format_nodes_or_reason(&r.job);
    "STATE" as "%T State" => r.job.state.name();
    "UID" as "%U UserID" => r.job.owner.uid();
    "SUBMIT_TIME" as "%V SubmitTime" => timestamp::format_cell(Some(r.job.submitted), "");
    "LICENSES" as "%W Licenses" => Cell::or_placeholder(job::format_licenses(&r.job), NULL);
    "CORE_SPEC" as "%X CoreSpec" => "N/A";
    "SCHEDNODES" as "%Y SchedNodes" => NULL;
    "TRES_ALLOC" as "tres-alloc Tres" => ResourceTotals::effective(&r.job).format_list();
    "TRES_PER_JOB" as "tres-per-job" => "N/A";
    "TRES_PER_TASK" as "tres-per-task" => "N/A";
    "MEM_PER_TRES" as "mem-per-tres" => match r.job.request.memory {
        Memory::PerGpu(size) => format!("gres:gpu:{size}"),
        _ => "N/A".into(),
    };
    "ACCRUE_TIME" as "AccrueTime" => timestamp::format_cell(job::get_eligible_time(&r.job), "N/A");
    "TIME_MIN" as "MinTime" => format_duration(r.job.min_time_limit.unwrap_or_default());
    "MAX_CPUS" as "MaxCPUs" => ResourceTotals::effective(&r.job).cpus;
    "MAX_NODES" as "MaxNodes" => r.job.request.nodes;
    "DERIVED_EC" as "DerivedEC" => to_wait_status(job::get_derived_exit(&r.job));
    "SYSTEM_COMMENT" as "system_comment" => Cell::or_placeholder(job::format_explanation(&r.job), NULL);
    "EXIT_CODE" as "exit_code" => to_wait_status(job::get_exit(&r.job));
    "REQUEUE" as "Requeue" => !r.job.no_requeue;
    "RESTART_COUNT" as "RestartCnt" => r.job.restarts;
    "BATCH_FLAG" as "BatchFlag" => r.job.batch;
    "ELIGIBLE_TIME" as "EligibleTime" => timestamp::format_cell(job::get_eligible_time(&r.job), "N/A");
    "PENDING_TIME" as "PendingTime" => job::get_wait_time(&r.job, r.job.submitted).0;
    "EXPLANATION" as "Explanation" => job::format_explanation(&r.job);
};

/// Fields that need a pending job's forecast, which is fetched only if they are used.
const FORECAST_FIELDS: &[Field<Row>] = fields! { r;
    "END_TIME" as "%e EndTime" => timestamp::format_cell(job::get_expected_end(&r.job), "N/A");
    "START_TIME" as "%S StartTime" => timestamp::format_cell(job::get_expected_start(&r.job), "N/A");
};

/// Fields that slow down long listings, so their data is fetched only if they are used.
const DETAIL_FIELDS: &[Field<Row>] = fields! { r;
    "COMMENT" as "%k Comment" => Cell::or_placeholder(job::get_launch_option(&r.job, |d| d.comment.as_deref()), NULL);
    "COMMAND" as "%o Command" => Cell::or_placeholder(job::get_command(&r.job), NULL);
    "WCKEY" as "%w WCKey" => Cell::or_placeholder(job::get_launch_option(&r.job, |d| d.wckey.as_deref()), NULL);
    "WORK_DIR" as "%Z WorkDir" => job::get_work_dir(&r.job);
    "STDIN" as "StdIn" => job::get_stdio_paths(&r.job).map(|[stdin, ..]| stdin);
    "STDOUT" as "StdOut" => job::get_stdio_paths(&r.job).map(|[_, stdout, _]| stdout);
    "STDERR" as "StdErr" => job::get_stdio_paths(&r.job).map(|[.., stderr]| stderr);
    "NTASKS_PER_NODE" as "NTPerNode" => job::get_launch_option(&r.job, |d| d.tasks.per_node).unwrap_or(0);
    "DEADLINE" as "Deadline" => timestamp::format_cell(job::get_launch_option(&r.job, |d| d.deadline), "N/A");
    "TASKS" as "NumTasks" => job::get_task_count(&r.job);
    "CPUS_PER_TASK" as "cpus-per-task"
        => job::get_launch_option(&r.job, |d| d.tasks.cpus_per_task).unwrap_or(1);
};

const CLUSTER_FIELDS: &[Field<Row>] = fields! { r; "CLUSTER" as "Cluster" => &r.cluster; };

/// Fields of features that Slotwise lacks, with Slurm's values for a job that does not use them.
const UNUSED_FIELDS: &[Field<Row>] = fields! { r;
    "" as "%s" => "";
    "ADMIN_COMMENT" as "admin_comment" => NULL;
    "BOARDS_PER_NODE" as "BoardsPerNode" => 0;
    "BURST_BUFFER" as "BurstBuffer" => NULL;
    "BURST_BUFFER_STATE" as "BurstBufferState" => NULL;
    "CLUSTER_FEATURES" as "ClusterFeature" => NULL;
    "CONTAINER" as "Container" => NULL;
    "DELAY_BOOT" as "DelayBoot" => "0:00";
    "HET_JOB_ID" as "HetJobID" => "N/A";
    "HET_JOB_ID_SET" as "HetJobIDSet" => "N/A";
    "HET_JOB_OFFSET" as "HetJobOffset" => "N/A";
    "MCSLABEL" as "MCSLabel" => NULL;
    "NETWORK" as "Network" => NULL;
    "NTASKS_PER_BOARD" as "NTPerBoard" => 0;
    "NTASKS_PER_CORE" as "NTPerCore" => "N/A";
    "NTASKS_PER_SOCKET" as "NTPerSocket" => "N/A";
    "ORIGIN" as "Origin" => "NA";
    "PREFER" as "Prefer" => NULL;
    "PROFILE" as "Profile" => "NotSet";
    "REBOOT" as "Reboot" => 0;
    "REQ_SWITCH" as "ReqSwitch" => 0;
    "RESIZE_TIME" as "ResizeTime" => "N/A";
    "ACTIVE_SIBLINGS" as "SiblingsActive" => "NA";
    "VIABLE_SIBLINGS" as "SiblingsViable" => "NA";
    "SOCKETS_PER_BOARD" as "SPerBoard" => 0;
    "TRES_FREQ" as "tres-freq" => "N/A";
    "TRES_PER_SOCKET" as "tres-per-socket" => "N/A";
    "WAIT4SWITCH" as "Wait4Switch" => "0:00";
};

fn format_memory(size: i64, units: Units) -> Cell<'static> {
    Cell::Keyed(size, units.format_megabytes(size))
}

/// The sort key orders by tier first, matching the order in which jobs start.
fn format_priority_fraction(job: &JobView) -> Cell<'static> {
    let priority = job::get_priority(job);
    let tier = if priority == 0 { i32::MIN >> 8 } else { job.tier };
    Cell::Fraction((i64::from(tier) << 32) + priority, priority as u32)
}

fn format_nodes_or_reason(job: &JobView) -> String {
    match job.state {
        JobState::Pending
        | JobState::Failed
        | JobState::Timeout
        | JobState::OutOfMemory
        | JobState::Deadline => {
            format!("({})", job::get_reason_code(job))
        }
        _ => job::format_node_list(job).unwrap_or_default(),
    }
}

fn to_wait_status(Exit { code, signal }: Exit) -> u16 {
    u16::from_be_bytes([code, signal])
}

pub fn main(args: Vec<OsString>, console: &mut Console) -> Result<(), Failure> {
    let (mut options, operands) = SYNTAX.parse(args, console)?;
    if options.list_fields {
        return console.print_line(layout::format_field_names(FIELDS));
    } else if options.list_states {
        return console.print_line(format_state_names());
    }
    options.ids.extend(job_id::parse_steps(&operands.join(",")).map_err(Failure::Error)?);
    options.filter.jobs = options.ids.iter().map(|(job, _)| *job).collect();
    let print = if options.steps { print_steps } else { print_jobs };
    console.print_repeatedly(options.interval, |console| print(&options, console))
}

fn print_jobs(options: &Options, console: &mut Console) -> Result<(), Failure> {
    let default_format = if options.long { LONG_FORMAT } else { DEFAULT_FORMAT };
    let format =
        options.parse_format(FIELDS, if options.start { START_FORMAT } else { default_format })?;
    let order = options.sort.as_deref().unwrap_or(if options.start { "S" } else { "P,t,-p" });
    let order = SortOrder::parse(FIELDS, order).map_err(Failure::Error)?;
    let uses = |table| format.uses_any_field(table) || order.uses_any_field(table);
    let mut rows = fetch_rows(options, uses(DETAIL_FIELDS), console)?;
    if uses(CLUSTER_FIELDS) {
        let cluster = console.call(&GetStatus {})?.cluster_name;
        rows.iter_mut().for_each(|row| row.cluster.clone_from(&cluster));
    }
    if uses(FORECAST_FIELDS) {
        apply_forecast_starts(&mut rows, options.filter.clone(), console)?;
    }
    options.print(format, &order.sort_rows(&rows), console)
}

fn print_steps(options: &Options, console: &mut Console) -> Result<(), Failure> {
    let format = options.parse_format(steps::FIELDS, steps::DEFAULT_FORMAT)?;
    let order = SortOrder::parse(steps::FIELDS, options.sort.as_deref().unwrap_or_default());
    let mut jobs = list_jobs(console, &options.filter, Some(vec![JobState::Running]), false)?;
    jobs.retain(|job| options.matches_job(job));
    let rows = steps::Row::from_jobs(&jobs, &StepFilter::new(&options.ids));
    options.print(format, &order.map_err(Failure::Error)?.sort_rows(&rows), console)
}

fn apply_forecast_starts(
    rows: &mut [Row],
    mut filter: Filter,
    console: &mut Console,
) -> Result<(), Failure> {
    if rows.iter().all(|row| row.job.pending.is_none()) {
        return Ok(());
    }
    // The tasks that `--array` lists get individual forecasts only if the filter names them.
    let tasks = rows.iter().filter(|row| row.job.pending.is_some() && row.job.job.task.is_some());
    let tasks: Vec<_> = tasks.map(|row| row.job.job).collect();
    let mut forecasts = console.call(&ListForecasts { filter: filter.clone() })?;
    let missing_tasks: Vec<_> =
        tasks.into_iter().filter(|task| forecasts.get(*task).is_none()).collect();
    for jobs in missing_tasks.chunks(limits::MAX_NAMED_JOBS) {
        filter.jobs = jobs.into();
        forecasts.jobs.extend(console.call(&ListForecasts { filter: filter.clone() })?.jobs);
    }
    forecasts.jobs.sort_unstable_by_key(|(job, _)| *job);
    for Row { job, .. } in rows {
        if let Some(forecast) = forecasts.get(job.job)
            && let Some(pending) = &mut Arc::make_mut(&mut job.attributes).pending
        {
            pending.planned_start = Some(forecast.likely);
        }
    }
    Ok(())
}

fn fetch_rows(
    options: &Options,
    details: bool,
    console: &mut Console,
) -> Result<Vec<Row>, Failure> {
    let states = options.states.clone().or(options.start.then(|| vec![JobState::Pending]));
    let mut jobs = list_jobs(console, &options.filter, states, details)?;
    if let ([], [only]) = (&jobs[..], &options.filter.jobs[..])
        && list_jobs(console, &Filter::from_job(only.id), Some(get_all_states()), false)?.is_empty()
    {
        return Err(Failure::Verbatim(NO_SUCH_JOB.into()));
    }
    jobs.retain(|job| options.matches_job(job));
    if options.expand_arrays {
        jobs = jobs.into_iter().flat_map(job::expand_array_tasks).collect();
    }
    if options.expand_partitions {
        jobs = jobs.into_iter().flat_map(expand_partitions).collect();
    }
    let cluster = Name::default();
    Ok(jobs
        .into_iter()
        .map(|job| Row { job, units: options.units, cluster: cluster.clone() })
        .collect())
}

fn expand_partitions(job: JobView) -> Vec<JobView> {
    if job.run.is_some() || job.partitions.len() < 2 {
        return vec![job];
    }
    let build_view = |partition: &Name| {
        let mut view = job.clone();
        Arc::make_mut(&mut view.attributes).partitions = vec![partition.clone()];
        view
    };
    job.partitions.iter().map(build_view).collect()
}
