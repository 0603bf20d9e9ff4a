//! Resource usage of ended jobs, from the accounting records of their steps.

use std::collections::BTreeMap;

use slotwise_core::policy::Megabytes;
use slotwise_core::{Duration, JobRef, Window};
use slotwise_formats::gres::Tres;
use slotwise_formats::{duration, job_id};
use slotwise_model::{JobState, Usage};

use super::row::Phase;
use super::values::parse_time;
use crate::Error;
use crate::command::{build_command, capture_output};

/// None of these columns contains user-supplied text.
const COLUMNS: &str =
    "JobID,State,Start,End,NNodes,UserCPU,SystemCPU,TRESUsageInMax,TRESUsageInTot,AllocTRES";
/// Peak memory is unknown if the steps too short to be sampled last longer than this fraction of
/// the longest step.
const MAX_UNSAMPLED_FRACTION: f64 = 0.1;

struct Step {
    time: Window,
    /// Slurm does not record the CPU time of a killed step's child processes.
    was_killed: bool,
    cpu_ms: [Option<u64>; 2],
    /// The sum of the tasks' peak memory, per node.
    memory_kb: Option<u64>,
    gpu_memory_mb: Option<u64>,
    /// The peak utilization of the step's GPUs, from 0 to 1.
    peak_gpu_busy: Option<f32>,
}

/// Omits the jobs whose end is not yet in the database.
pub fn query_usage(
    jobs: impl Iterator<Item = JobRef>,
    sampling_interval: Duration,
) -> Result<BTreeMap<JobRef, Usage>, Error> {
    let jobs: Vec<String> = jobs.map(|job| job.to_string()).collect();
    let mut sacct = build_command("sacct");
    sacct.args(["--allusers", "--local", "--noheader", "--parsable2", "--units=K"]);
    sacct.args(["--format", COLUMNS, "--jobs", &jobs.join(",")]);
    Ok(parse(&capture_output(&mut sacct)?, sampling_interval))
}

/// `sampling_interval` is the time between Slurm's memory samples.
pub fn parse(listing: &str, sampling_interval: Duration) -> BTreeMap<JobRef, Usage> {
    let mut jobs: BTreeMap<JobRef, Option<Vec<Step>>> = BTreeMap::new();
    for (id, fields) in listing.lines().filter_map(|line| line.split_once('|')) {
        let (job, step_name) = id.split_once('.').unwrap_or((id, ""));
        let Some(job) = job_id::parse(job) else { continue };
        let steps = jobs.entry(job).or_insert_with(|| Some(Vec::new()));
        match (Step::parse(fields), steps.as_mut()) {
            (None, _) => *steps = None,
            (Some(step), Some(steps)) if !step_name.is_empty() => steps.push(step),
            _ => {}
        }
    }
    jobs.into_iter()
        .filter_map(|(job, steps)| Some((job, aggregate_usage(&steps?, sampling_interval))))
        .collect()
}

impl Step {
    /// Returns `None` if the step has not ended.
    fn parse(fields: &str) -> Option<Step> {
        let fields: Vec<&str> = fields.split('|').collect();
        let [state, start, end, nodes, user, system, max_usage, total_usage, allocated] =
            fields[..]
        else {
            return None;
        };
        let Phase::Ended(state) = Phase::from_state(state.split(' ').next()?) else { return None };
        let per_node = |sum: u64| sum.div_ceil(nodes.parse().unwrap_or(1).max(1));
        Some(Step {
            time: Window { start: parse_time(start)?, end: parse_time(end)? },
            was_killed: !matches!(state, JobState::Completed | JobState::Failed),
            cpu_ms: [user, system].map(parse_milliseconds),
            memory_kb: parse_size_mb(total_usage, "mem")
                .map(per_node)
                .max(parse_size_mb(max_usage, "mem"))
                .map(|it| it.saturating_mul(1024)),
            gpu_memory_mb: parse_size_mb(max_usage, "gres/gpumem"),
            peak_gpu_busy: parse_gpu_utilization(total_usage, allocated),
        })
    }

    fn duration(&self) -> Duration {
        self.time.end - self.time.start
    }
}

fn parse_milliseconds(text: &str) -> Option<u64> {
    let fraction = text.split_once('.').map_or(Ok(0), |(_, digits)| digits.parse::<u16>()).ok()?;
    let seconds = u64::try_from(duration::parse(text).ok()?.0).ok()?;
    seconds.checked_mul(1000)?.checked_add(fraction.into())
}

/// Slurm adds up the peak percentage of each task on each of its GPUs, and records no mean.
fn parse_gpu_utilization(total_usage: &str, allocated: &str) -> Option<f32> {
    let percent: f32 = find_value(total_usage, "gres/gpuutil")?.parse().ok()?;
    let gpu_count = allocated.parse::<Tres>().ok()?.gpus.filter(|count| *count > 0)?;
    Some((percent / 100.0 / gpu_count as f32).clamp(0.0, 1.0))
}

fn find_value<'a>(list: &'a str, key: &str) -> Option<&'a str> {
    list.split(',').find_map(|item| item.strip_prefix(key)?.strip_prefix('='))
}

/// Returns `None` for a size of zero, which means that no sample was taken.
fn parse_size_mb(list: &str, key: &str) -> Option<u64> {
    Some(find_value(list, key)?.parse::<Megabytes>().ok()?.0).filter(|size| *size > 0)
}

fn aggregate_usage(steps: &[Step], sampling_interval: Duration) -> Usage {
    let is_cpu_time_complete = !steps.is_empty() && !steps.iter().any(|step| step.was_killed);
    let [user_cpu_ms, system_cpu_ms] = [0, 1].map(|kind| {
        let add = |sum: u64, step: &Step| sum.checked_add(step.cpu_ms[kind]?);
        steps.iter().try_fold(0, add).filter(|_| is_cpu_time_complete)
    });
    let durations = || steps.iter().map(Step::duration);
    let unsampled_seconds: f64 =
        durations().filter(|duration| *duration <= sampling_interval).map(Duration::as_f64).sum();
    let is_sampled = durations().max().is_some_and(|it| {
        it > sampling_interval && unsampled_seconds <= MAX_UNSAMPLED_FRACTION * it.as_f64()
    });
    let peak_if_sampled =
        |size: fn(&Step) -> Option<u64>| compute_peak(steps, size).filter(|_| is_sampled);
    Usage {
        user_cpu_ms,
        system_cpu_ms,
        peak_memory_kb: peak_if_sampled(|step| step.memory_kb),
        peak_gpu_memory_mb: peak_if_sampled(|step| step.gpu_memory_mb)
            .and_then(|size| size.try_into().ok()),
        gpu_busy: None,
        peak_gpu_busy: steps
            .iter()
            .filter_map(|step| step.peak_gpu_busy)
            .reduce(f32::max)
            .filter(|_| is_sampled),
    }
}

/// Assumes that concurrent steps peak at the same time and on the same node.
fn compute_peak(steps: &[Step], size: fn(&Step) -> Option<u64>) -> Option<u64> {
    let changes = steps.iter().filter_map(|step| {
        let size = i128::from(size(step)?);
        Some([(step.time.start, size), (step.time.end, -size)])
    });
    let mut changes: Vec<_> = changes.flatten().collect();
    changes.sort_unstable();
    let levels = changes.iter().scan(0, |level, (_, change)| {
        *level += change;
        Some(*level)
    });
    levels.max()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_usage(steps: &str) -> Option<Usage> {
        let listing = format!("7_1|COMPLETED|0|1000|2|00:00:00|00:00:00|||\n{steps}");
        parse(&listing, Duration(30)).into_values().next()
    }

    #[test]
    fn step_memory_is_summed_only_while_steps_overlap() {
        let usage = parse_usage(
            "7_1.batch|COMPLETED|0|1000|1|00:01.500|00:00.250|mem=10240K|mem=10240K|\n\
             7_1.0|COMPLETED|0|500|2|1-00:00:00|00:00:00|mem=102400K,gres/gpumem=2048K|mem=409600K,gres/gpuutil=300|gres/gpu=4\n\
             7_1.1|FAILED|500|1000|2|00:00.001|00:00:00|vmem=9999999K,mem=153600K|mem=163840K|",
        );
        let expected = Usage {
            user_cpu_ms: Some(86_401_501),
            system_cpu_ms: Some(250),
            peak_memory_kb: Some(210 * 1024),
            peak_gpu_memory_mb: Some(2),
            peak_gpu_busy: Some(0.75),
            gpu_busy: None,
        };
        assert_eq!(usage, Some(expected));
    }

    #[test]
    fn incomplete_measurements_are_reported_as_unknown() {
        assert_eq!(parse_usage(""), Some(Usage::default()));
        let short_step =
            parse_usage("7_1.batch|COMPLETED|0|20|1|00:01.000|00:00:00|mem=900K|mem=900K|")
                .unwrap();
        assert_eq!((short_step.user_cpu_ms, short_step.peak_memory_kb), (Some(1000), None));
        let killed =
            parse_usage("7_1.batch|CANCELLED|0|1000|1|00:01.000|00:00:00|mem=900K|mem=900K|")
                .unwrap();
        assert_eq!((killed.user_cpu_ms, killed.peak_memory_kb), (None, Some(1024)));
        assert_eq!(parse_usage("7_1.batch|RUNNING|0|Unknown|1|00:00:00|00:00:00|||"), None);
    }
}
