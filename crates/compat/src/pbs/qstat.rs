//! `qstat`: lists jobs, queues or the server.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;

use slotwise_api::{Filter, GetCluster, JobView, ListHistory, PartitionView};
use slotwise_core::{Duration, JobId, JobRef, Name};

use super::record::{Job, Record, RecordFormat, format_hms};
use super::summary::{self, Summary};
use super::{
    FINISHED_JOB, UNKNOWN_JOB, build_illegal_id_error, format_id, get_server_name, parse_user_list,
};
use crate::console::Console;
use crate::failure::Failure;
use crate::job;
use crate::layout::{Cell, Format, Tables};
use crate::options::{Opt, Syntax};
use crate::parsers::job_id::parse_pbs_id;
use crate::slurm::{get_all_states, list_jobs};
use crate::timestamp;
use crate::tres::ResourceTotals;

/// How much history `-x` lists when no ids are given. Matches PBS's default `job_history_duration`.
const HISTORY_DURATION: Duration = Duration::days(14);

#[derive(Default)]
struct Options {
    target: ListTarget,
    full: bool,
    record_format: RecordFormat,
    history: bool,
    with_tasks: bool,
    alternate: bool,
    wide: bool,
    only_arrays: bool,
    sorts_by_id: bool,
    percent_done: bool,
    start_times: bool,
    /// Replaces the memory column, for another unit.
    memory_column: Option<&'static str>,
    comments: bool,
    hosts: bool,
    one_line: bool,
    /// Only jobs in these states.
    states: Option<&'static str>,
    users: Vec<Name>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum ListTarget {
    #[default]
    Jobs,
    Queues,
    QueueLimits,
    Server,
}

const OPTIONS: &[Opt<Options>] = options! { o, value;
    "-f", "Every attribute, with the scheduler's comment" => o.full = true;
    "-F=json|dsv", "The same as JSON, or as one delimited line each" => o.record_format.set_kind(value)?;
    "-D=DELIMITER", "The delimiter of dsv (default: |)" => o.record_format.delimiter = Some(value.to_text());
    "-J", "Only arrays, or with -t only their tasks" => o.only_arrays = true;
    "-E", "Sort by id, rather than as the ids are given" => o.sorts_by_id = true;
    "-p", "The percentage done, in place of the CPU time" => o.percent_done = true;
    "-T", "The expected start, in place of the elapsed time" => (o.alternate, o.start_times) = (true, true);
    "-G", "Memory in gigabytes" => (o.alternate, o.memory_column) = (true, Some("%.6G"));
    "-M", "Memory in megawords of 8 MB" => (o.alternate, o.memory_column) = (true, Some("%.6W"));
    "-x", "Add finished jobs" => o.history = true;
    "-H", "Only finished jobs" => (o.history, o.alternate, o.states) = (true, true, Some("F"));
    "-t", "Add each array's tasks" => o.with_tasks = true;
    "-a", "Add each job's requested resources" => o.alternate = true;
    "-s", "Add the scheduler's comment" => (o.alternate, o.comments) = (true, true);
    "-n", "Add each job's nodes" => (o.alternate, o.hosts) = (true, true);
    "-u=USERS", "Only these users' jobs" => (o.alternate, o.users) = (true, parse_user_list(value));
    "-r", "Only running jobs" => (o.alternate, o.states) = (true, Some("RBE"));
    "-i", "Only pending jobs" => (o.alternate, o.states) = (true, Some("QHW"));
    "-Q", "List queues" => o.target = ListTarget::Queues;
    "-q", "List queues with their limits" => o.target = ListTarget::QueueLimits;
    "-B", "Describe the server" => o.target = ListTarget::Server;
    "-1", "Put the nodes and the comment on the job's line" => o.one_line = true;
    "-w", "Wider columns" => o.wide = true;
};

const SYNTAX: Syntax<Options> =
    Syntax::new("qstat [OPTIONS] [ID | QUEUE | @SERVER]...", &[OPTIONS]);

const COLUMNS: &Tables<Job> = &[fields! { j;
    "Job id" as "%i" => format!("{:17}", j.id());
    "Job ID" as "%I" => format!("{:15}", j.id());
    "Job ID" as "%w" => format!("{:30}", j.id());
    "% done" as "%p" => format_percent_done(j);
    "Start" as "%S" => format_expected_start(j);
    "Memory" as "%G" => format!("{}gb", (ResourceTotals::requested(&j.view).memory_mb + 1023) / 1024);
    "Memory" as "%W" => format!("{}mw", (ResourceTotals::requested(&j.view).memory_mb + 7) / 8);
    "Name" as "%j" => &j.view.name;
    "User" as "%u" => &j.view.owner.name;
    "Time Use" as "%c" => Cell::or_placeholder(j.cpu_time().map(format_hms), "0");
    "S" as "%t" => j.state.to_string();
    "Queue" as "%q" => job::format_partition(&j.view);
    "NDS" as "%D" => j.view.request.nodes;
    "TSK" as "%C" => ResourceTotals::effective(&j.view).cpus;
    "Memory" as "%m" => match ResourceTotals::requested(&j.view).memory_mb {
        size @ ..10_000 => format!("{size}mb"),
        size => format!("{}gb", size / 1024),
    };
    "Time" as "%l" => format_hours_minutes(j.time_limit());
    "Time" as "%M" => format_hours_minutes(j.elapsed());
    "Nodes" as "%N" => Cell::or_placeholder(job::format_node_list(&j.view), " -- ");
    "Comment" as "%k" => Cell::or_placeholder(j.format_comment(), " -- ");
}];

/// A heading and a row format, for normal and for `-w` output.
type Layouts = [[&'static str; 2]; 2];

const DEFAULT_LAYOUTS: Layouts = [
    [
        "Job id            Name             User              Time Use S Queue
----------------  ---------------- ----------------  -------- - -----",
        "%i %16j %17u %.8c %t %q",
    ],
    [
        "Job id                         Name            User            Time Use S Queue
-----------------------------  --------------- --------------- -------- - ---------------",
        "%w %15j %15u %.8c %t %q",
    ],
];

const ALTERNATE_LAYOUTS: Layouts = [
    [
        "                                                            Req'd  Req'd   Elap
Job ID          Username Queue    Jobname    SessID NDS TSK Memory Time  S Time
--------------- -------- -------- ---------- ------ --- --- ------ ----- - -----",
        "%I %8u %8q %10j    --  %.3D %.3C %.6m %.5l %t %.5M",
    ],
    [
        "                                                                                                   Req'd  Req'd   Elap
Job ID                         Username        Queue           Jobname         SessID   NDS  TSK   Memory Time  S Time
------------------------------ --------------- --------------- --------------- -------- ---- ----- ------ ----- - -----",
        "%w %15u %15q %15j      --  %.4D %.5C %.6m %.5l %t %.5M",
    ],
];

impl Options {
    fn prints_records(&self) -> bool {
        self.full || self.record_format.kind.is_some()
    }

    /// Returns the heading and the row format of the job table.
    fn build_layout(&self) -> [String; 2] {
        let layouts = if self.alternate { ALTERNATE_LAYOUTS } else { DEFAULT_LAYOUTS };
        let [mut heading, mut row] = layouts[usize::from(self.wide)].map(String::from);
        if self.percent_done {
            (heading, row) = (heading.replace("Time Use", " % done "), row.replace("%.8c", "%.8p"));
        }
        if self.start_times {
            (heading, row) = (heading.replace("  Elap", " Start"), row.replace("%.5M", "%.5S"));
        }
        if let Some(column) = self.memory_column {
            row = row.replace("%.6m", column);
        }
        let separator = if self.one_line { " " } else { "\n   " };
        for (is_enabled, column) in [(self.hosts, "%N"), (self.comments, "%k")] {
            row.extend(is_enabled.then_some([separator, column]).into_iter().flatten());
        }
        [heading, row]
    }
}

/// Formats an array's share of ended tasks, or a job's share of its time limit.
fn format_percent_done(job: &Job) -> String {
    let used_percent = || Some((100 * job.elapsed()?.0).checked_div(job.time_limit()?.0)? as usize);
    job.ended_task_percent.or_else(used_percent).map_or("--".into(), |percent| percent.to_string())
}

/// Formats the expected start in five characters, less precisely the later it is.
fn format_expected_start(job: &Job) -> String {
    let Some(start) = job.view.pending.as_ref().and(job::get_expected_start(&job.view)) else {
        return "-- ".into();
    };
    let is_same = |pattern| {
        timestamp::format_with_pattern(start, pattern)
            == timestamp::format_with_pattern(timestamp::now(), pattern)
    };
    if is_same("%F") {
        timestamp::format_with_pattern(start, "%H:%M")
    } else if start - timestamp::now() < Duration::days(7) {
        let [day, hour] =
            ["%a", "%H"].map(|pattern| timestamp::format_with_pattern(start, pattern));
        format!("{day:.2} {hour}")
    } else {
        timestamp::format_with_pattern(start, if is_same("%Y") { "%b" } else { "%Y" })
    }
}

fn format_hours_minutes(duration: Option<Duration>) -> String {
    match duration.map(|Duration(seconds)| (seconds / 3600, seconds / 60 % 60)) {
        None => "-- ".into(),
        Some((hours @ ..100, minutes)) => format!("{hours:02}:{minutes:02}"),
        Some((hours, _)) => format!("{hours}h"),
    }
}

pub fn main(args: Vec<OsString>, console: &mut Console) -> Result<(), Failure> {
    let (options, operands) = SYNTAX.parse(args, console)?;
    let server = get_server_name(console)?;
    let mut filter = Filter { users: options.users.clone(), ..Filter::default() };
    for operand in &operands {
        match operand.split('@').next().unwrap_or_default() {
            "" => {}
            id if id.starts_with(|c: char| c.is_ascii_digit()) => {
                filter.jobs.push(parse_pbs_id(id).ok_or_else(|| build_illegal_id_error(operand))?);
            }
            queue if options.target != ListTarget::Server => filter.partitions.push(queue.into()),
            _ => {}
        }
    }
    let partitions = get_queues(&filter.partitions, options.target, console)?;
    if options.target != ListTarget::Jobs {
        return print_summaries(&options, &partitions, &server, console);
    }
    // An array's percentage counts its finished tasks.
    let reads_history = options.history || options.percent_done;
    let mut jobs =
        find_jobs(&filter, reads_history, options.with_tasks, options.full, &server, console)?;
    let status = report_missing_jobs(&filter.jobs, &jobs, options.history, &server, console);
    jobs.retain(|job| {
        (options.history || job.state != 'F')
            && options.states.is_none_or(|only| only.contains(job.state))
            && (!options.only_arrays
                || (job.view.array.is_some() && job.is_array_parent() != options.with_tasks))
    });
    if !options.sorts_by_id {
        let positions: HashMap<JobId, usize> =
            filter.jobs.iter().map(|job| job.id).zip(0..).collect();
        jobs.sort_by_key(|job| positions.get(&job.view.job.id).copied());
    }
    print_jobs(&options, &jobs, &server, console)?;
    status
}

fn get_queues(
    names: &[Name],
    target: ListTarget,
    console: &mut Console,
) -> Result<Vec<PartitionView>, Failure> {
    if names.is_empty() && target == ListTarget::Jobs {
        return Ok(Vec::new());
    }
    let mut partitions = console.call(&GetCluster {})?.partitions;
    if let Some(name) =
        names.iter().find(|name| partitions.iter().all(|partition| partition.name != **name))
    {
        return Err(Failure::Error(format!("Unknown queue {name}")));
    }
    partitions.retain(|partition| names.is_empty() || names.contains(&partition.name));
    Ok(partitions)
}

/// Returns the jobs that match `filter`, possibly including finished ones. An array task requested
/// by id is returned without the rest of its array.
pub(super) fn find_jobs(
    filter: &Filter,
    history: bool,
    with_tasks: bool,
    details: bool,
    server: &Name,
    console: &mut Console,
) -> Result<Vec<Job>, Failure> {
    let views: Vec<JobView> = if history || !filter.jobs.is_empty() {
        let since =
            filter.jobs.is_empty().then(|| timestamp::now() + Duration(-HISTORY_DURATION.0));
        console
            .call(&ListHistory {
                filter: filter.clone(),
                since,
                details,
                ..ListHistory::default()
            })?
            .0
    } else {
        list_jobs(console, filter, Some(get_all_states()), details)?
    };
    let requested_ids: HashSet<JobRef> = filter.jobs.iter().copied().collect();
    let has_task_ids = requested_ids.iter().any(|job| job.task.is_some());
    let mut jobs = Job::from_views(&views, with_tasks || has_task_ids, server);
    let is_in_requested_array = |job: JobRef| with_tasks && requested_ids.contains(&job.id.into());
    jobs.retain(|job| {
        !has_task_ids
            || requested_ids.contains(&job.view.job)
            || is_in_requested_array(job.view.job)
    });
    Ok(jobs)
}

fn report_missing_jobs(
    requested_ids: &[JobRef],
    jobs: &[Job],
    history: bool,
    server: &str,
    console: &Console,
) -> Result<(), Failure> {
    let found: HashSet<JobId> = jobs.iter().map(|job| job.view.job.id).collect();
    let mut status = Ok(());
    for job in jobs.iter().filter(|job| job.state == 'F' && !history && !requested_ids.is_empty()) {
        let advice = "Job has finished, use -x or -H to obtain historical job information";
        console.print_notice(format_args!("{} {advice}", job.id()));
        status = Err(Failure::Status(FINISHED_JOB));
    }
    for job in requested_ids.iter().filter(|job| !found.contains(&job.id)) {
        console.print_notice(format_args!("Unknown Job Id {}", format_id(*job, false, server)));
        status = Err(Failure::Status(UNKNOWN_JOB));
    }
    status
}

fn print_jobs(
    options: &Options,
    jobs: &[Job],
    server: &str,
    console: &mut Console,
) -> Result<(), Failure> {
    if options.prints_records() {
        let records = jobs.iter().map(Record::from_job);
        return options.record_format.print_records(["Jobs", "Job Id: "], records, server, console);
    } else if jobs.is_empty() {
        return Ok(());
    } else if options.alternate {
        console.print_line(format_args!("\n{server}: "))?;
    }
    let [heading, line] = options.build_layout();
    console.print_line(heading)?;
    let format = Format::from_letters(COLUMNS, &line).map_err(Failure::Error)?;
    Ok(format.print(&mut console.out, &jobs.iter().collect::<Vec<_>>(), false)?)
}

fn print_summaries(
    options: &Options,
    queues: &[PartitionView],
    server: &Name,
    console: &mut Console,
) -> Result<(), Failure> {
    let jobs = summary::list_active_jobs(server, console)?;
    let (headings, summaries) = match options.target {
        ListTarget::Server => {
            (["Server", "Server: "], vec![Summary::from_server(server, queues, &jobs)])
        }
        _ => (["Queue", "Queue: "], Summary::from_queues(queues, &jobs)),
    };
    match options.target {
        _ if options.prints_records() => {
            let records = summaries.iter().map(Summary::to_record);
            options.record_format.print_records(headings, records, server, console)
        }
        ListTarget::Server => summary::print_server_table(&summaries[0], console),
        ListTarget::QueueLimits => summary::print_queue_limits(&summaries, server, console),
        _ => summary::print_queue_table(&summaries, console),
    }
}
