//! `seff`: compares a job's resource usage with its request.

use std::collections::BTreeSet;
use std::ffi::OsString;

use slotwise_api::{Filter, GetStatus, JobView, ListHistory};
use slotwise_core::insight::{PeakUsage, get_series_name};
use slotwise_core::policy::Megabytes;
use slotwise_core::{Duration, Name, Time};
use slotwise_formats::duration;
use slotwise_model::{JobState, Usage, escape_control_characters};

use crate::console::Console;
use crate::failure::Failure;
use crate::job;
use crate::options::Syntax;
use crate::parsers::job_id;
use crate::timestamp;
use crate::tres::ResourceTotals;

const SYNTAX: Syntax<()> = Syntax::new("seff ID...", &[]);
/// How much of the user's job history the suggested request must also cover.
const HISTORY_DURATION: Duration = Duration::days(30);
const MAX_HISTORY_JOBS: u32 = 200;

pub fn main(args: Vec<OsString>, console: &mut Console) -> Result<(), Failure> {
    let ((), operands) = SYNTAX.parse(args, console)?;
    let jobs = job_id::parse_list(&operands.join(",")).map_err(Failure::Error)?;
    if jobs.is_empty() {
        return Err(Failure::usage("a job id is required"));
    }
    let cluster = console.call(&GetStatus {})?.cluster_name;
    let filter = Filter { jobs, ..Filter::default() };
    let query = ListHistory { filter, details: true, ..ListHistory::default() };
    let jobs = console.call(&query)?.0;
    if jobs.is_empty() {
        return Err(Failure::Verbatim("Job not found.".into()));
    }
    let users =
        jobs.iter().filter(|job| job.get_peak_usage().is_some()).map(|job| job.owner.name.clone());
    let history = list_recent_jobs(users.collect(), console)?;
    let reports = jobs.iter().map(|job| {
        let suggestion =
            suggest_request(job, &history).map(|options| format!("Next request: {options}"));
        [
            format_header_lines(job, &cluster),
            format_efficiency_lines(job),
            Vec::from_iter(suggestion),
        ]
        .concat()
    });
    let join_lines = |lines: Vec<String>| {
        lines.iter().map(|line| escape_control_characters(line)).collect::<Vec<_>>().join("\n")
    };
    console.print_line(reports.map(join_lines).collect::<Vec<_>>().join("\n\n"))
}

fn list_recent_jobs(users: BTreeSet<Name>, console: &mut Console) -> Result<Vec<JobView>, Failure> {
    if users.is_empty() {
        return Ok(Vec::new());
    }
    let states = vec![JobState::Completed, JobState::Timeout, JobState::OutOfMemory];
    let filter = Filter { users: Vec::from_iter(users), states, ..Filter::default() };
    let (since, latest) =
        (Some(Time(timestamp::now().0 - HISTORY_DURATION.0)), Some(MAX_HISTORY_JOBS));
    Ok(console.call(&ListHistory { filter, since, latest, ..ListHistory::default() })?.0)
}

/// Returns `sbatch` options that would have been sufficient for `job` and for the jobs of the same
/// series in `history`. Returns `None` unless `job` completed or hit a limit.
pub fn suggest_request(job: &JobView, history: &[JobView]) -> Option<String> {
    let job_series = get_series_name(&job.name);
    let is_same_series =
        |it: &&JobView| it.owner.name == job.owner.name && get_series_name(&it.name) == job_series;
    let others = history.iter().filter(is_same_series).filter_map(|other| other.get_peak_usage());
    let peak_usage = others.fold(job.get_peak_usage()?, PeakUsage::merge);
    let has_one_task_per_node = job::get_task_count(job) <= job.request.nodes;
    let cpus = peak_usage.recommend_cpus().filter(|_| has_one_task_per_node);
    let options = [
        peak_usage
            .recommend_time_limit()
            .map(|time| format!("--time={}", duration::format_padded(time))),
        cpus.map(|cpus| format!("--cpus-per-task={cpus}")),
        peak_usage.recommend_memory_mb().map(|size| format!("--mem={}", Megabytes(size.into()))),
    ];
    Some(options.into_iter().flatten().collect::<Vec<_>>().join(" "))
}

fn format_header_lines(job: &JobView, cluster: &Name) -> Vec<String> {
    let mut lines = vec![format!("Job ID: {}", job.raw_id)];
    lines.extend(job.array.as_ref().map(|_| format!("Array Job ID: {}", job::format_id(job))));
    lines.push(format!("Cluster: {cluster}"));
    lines.push(format!(
        "User/Group: {}/{}",
        job.owner.name,
        job.owner.group().map_or("N/A", |group| group)
    ));
    lines.push(match job.state {
        JobState::Pending | JobState::Running => format!("State: {}", job.state.name()),
        state => format!("State: {} (exit code {})", state.name(), job::get_exit(job).code),
    });
    match ResourceTotals::effective(job) {
        ResourceTotals { cpus: 1, .. } => lines.push("Cores: 1".into()),
        ResourceTotals { cpus, nodes, .. } => {
            lines.extend([
                format!("Nodes: {nodes}"),
                format!("Cores per node: {}", cpus / nodes.max(1)),
            ]);
        }
    }
    lines
}

/// A missing measurement is printed as "not measured", because 0 would imply an inefficient job.
fn format_efficiency_lines(job: &JobView) -> Vec<String> {
    let (Some(allocated), Some(end)) = (ResourceTotals::allocated(job), &job.end) else {
        return vec![match job.state.has_ended() {
            true => "Efficiency not available for jobs that never ran.".into(),
            false => {
                format!("Efficiency not available for jobs in the {} state.", job.state.name())
            }
        }];
    };
    let Usage {
        user_cpu_ms,
        system_cpu_ms,
        peak_memory_kb,
        gpu_busy,
        peak_gpu_busy,
        peak_gpu_memory_mb,
    } = end.usage;
    let elapsed = job::get_elapsed_time(job);
    let core_time = Duration(elapsed.0.saturating_mul(allocated.cpus));
    let cpu =
        [user_cpu_ms, system_cpu_ms].into_iter().sum::<Option<u64>>().map(|ms| ms as f64 / 1000.0);
    let peak_mb = peak_memory_kb.map(|size| size as f64 / 1024.0);
    let memory_mb = allocated.memory_mb as f64;

    let mut measurements = vec![
        (
            "CPU Utilized",
            cpu.map(|seconds| duration::format_padded(Duration(seconds.round() as i64))),
        ),
        (
            "CPU Efficiency",
            cpu.map(|seconds| {
                format!(
                    "{} of {} core-walltime",
                    format_percent(seconds, core_time.as_f64()),
                    duration::format_padded(core_time)
                )
            }),
        ),
        ("Job Wall-clock time", Some(duration::format_padded(elapsed))),
        ("Memory Utilized", peak_mb.map(format_size)),
        (
            "Memory Efficiency",
            peak_mb.map(|peak| {
                format!("{} of {}", format_percent(peak, memory_mb), format_size(memory_mb))
            }),
        ),
    ];
    if allocated.gpu_count() > 0 {
        let format_busy = |busy: f32| format_percent(busy.into(), 1.0);
        let peak_text = peak_gpu_busy.map(|busy| format!("{} at its peak", format_busy(busy)));
        measurements.extend([
            ("GPUs", Some(allocated.gpu_count().to_string())),
            ("GPU Efficiency", gpu_busy.map(format_busy).or(peak_text)),
            ("GPU Memory Utilized", peak_gpu_memory_mb.map(|peak| format_size(peak.into()))),
        ]);
    }
    let format_line = |(name, value): (&str, Option<String>)| {
        format!("{name}: {}", value.unwrap_or("not measured".into()))
    };
    measurements.into_iter().map(format_line).collect()
}

fn format_percent(part: f64, total: f64) -> String {
    format!("{:.2}%", if total > 0.0 { 100.0 * part / total } else { 0.0 })
}

fn format_size(megabytes: f64) -> String {
    match megabytes {
        ..1024.0 => format!("{megabytes:.2} MB"),
        _ => format!("{:.2} GB", megabytes / 1024.0),
    }
}
