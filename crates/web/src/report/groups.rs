//! Wait times by job size, run time and account.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;
use slotwise_api::WaitStatistics;
use slotwise_core::{Duration, Name};
use slotwise_formats::trace::TraceJob;
use slotwise_replay::ClusterSize;

use super::schedule::JobSchedule;

/// The maximum number of accounts or users that are shown by name.
pub const MAX_NAMED: usize = 12;

#[derive(Serialize)]
pub struct Breakdown {
    by: &'static str,
    groups: Vec<Group>,
}

#[derive(Serialize)]
struct Group {
    label: String,
    /// One for each outcome.
    waits: Vec<Option<WaitStatistics>>,
}

/// The accounts if the trace has several, and otherwise the users, by descending usage.
pub struct Owners<'a> {
    pub are_accounts: bool,
    pub names: Vec<&'a str>,
    indexes: FxHashMap<&'a str, usize>,
}

impl<'a> Owners<'a> {
    pub fn new(jobs: &'a [TraceJob], scale: ClusterSize) -> Owners<'a> {
        let are_accounts = jobs.windows(2).any(|pair| pair[0].account != pair[1].account);
        let mut usage: FxHashMap<&str, f64> = FxHashMap::default();
        for job in jobs {
            *usage.entry(get_owner_name(job, are_accounts)).or_default() +=
                scale.job_size(&job.shape) as f64 * job.runtime.as_f64();
        }
        let mut names: Vec<&str> = usage.keys().copied().collect();
        names.sort_by(|one, other| usage[other].total_cmp(&usage[one]).then(one.cmp(other)));
        let indexes = names.iter().copied().zip(0..).collect();
        Owners { are_accounts, names, indexes }
    }

    pub fn noun(&self) -> &'static str {
        if self.are_accounts { "account" } else { "user" }
    }

    pub fn get_index(&self, job: &TraceJob) -> usize {
        self.indexes[get_owner_name(job, self.are_accounts)]
    }

    /// Returns the label for `index`, which is at most [`MAX_NAMED`]. That last index represents
    /// all remaining owners.
    pub fn format_label(&self, index: usize) -> String {
        match self.names.len() - index {
            rest if index == MAX_NAMED && rest > 1 => format!("{rest} others"),
            _ => self.names[index].to_owned(),
        }
    }
}

fn get_owner_name(job: &TraceJob, by_account: bool) -> &str {
    let account = || job.account.as_ref().map_or("(none)", |name: &Name| name);
    if by_account { account() } else { &job.user }
}

pub fn build_breakdowns(
    jobs: &[TraceJob],
    schedules: &[JobSchedule],
    scale: ClusterSize,
) -> Vec<Breakdown> {
    let (sizes, owners) = (SizeClasses::new(jobs, scale), Owners::new(jobs, scale));
    let runtime_class = |job: &TraceJob| {
        RUNTIME_CLASSES.partition_point(|(max_runtime, _)| *max_runtime < job.runtime)
    };
    let owner_class = |job: &TraceJob| owners.get_index(job).min(MAX_NAMED);
    vec![
        build_breakdown(
            "size",
            schedules,
            |job| sizes.classify(job),
            |class| sizes.format_label(class),
        ),
        build_breakdown("length", schedules, runtime_class, |class| {
            RUNTIME_CLASSES[class].1.into()
        }),
        build_breakdown(owners.noun(), schedules, owner_class, |index| owners.format_label(index)),
    ]
}

/// The maximum run time and the label of each class.
const RUNTIME_CLASSES: [(Duration, &str); 6] = [
    (Duration::minutes(1), "up to 1 min"),
    (Duration::minutes(10), "1 to 10 min"),
    (Duration::hours(1), "10 min to 1 h"),
    (Duration::hours(6), "1 to 6 h"),
    (Duration::days(1), "6 h to 1 d"),
    (Duration::MAX, "over 1 d"),
];

/// Job size classes. Each upper bound is `2^doublings` times the previous one.
struct SizeClasses {
    scale: ClusterSize,
    doublings: u32,
}

impl SizeClasses {
    const MAX_CLASSES: u32 = 6;

    fn new(jobs: &[TraceJob], scale: ClusterSize) -> SizeClasses {
        let largest = jobs.iter().map(|job| scale.job_size(&job.shape)).fold(2, u64::max);
        SizeClasses { scale, doublings: ((largest - 1).ilog2() + 1).div_ceil(Self::MAX_CLASSES) }
    }

    fn classify(&self, job: &TraceJob) -> usize {
        match self.scale.job_size(&job.shape) {
            size @ 0..=1 => size as usize,
            size => 2 + ((size - 1).ilog2() / self.doublings) as usize,
        }
    }

    fn format_label(&self, class: usize) -> String {
        let unit = if self.scale.counts_gpus { "GPU" } else { "core" };
        let upper_bound = |class: usize| 1_u128 << (self.doublings as usize * (class - 1));
        match class {
            0 => format!("no {unit}"),
            1 => format!("1 {unit}"),
            _ if upper_bound(class) == 2 => format!("2 {unit}s"),
            _ => format!("{} to {} {unit}s", upper_bound(class - 1) + 1, upper_bound(class)),
        }
    }
}

fn build_breakdown(
    by: &'static str,
    schedules: &[JobSchedule],
    class: impl Fn(&TraceJob) -> usize,
    label: impl Fn(usize) -> String,
) -> Breakdown {
    let mut classes: BTreeMap<usize, Vec<Option<WaitStatistics>>> = BTreeMap::new();
    for (index, schedule) in schedules.iter().enumerate() {
        let mut waits: BTreeMap<usize, Vec<Duration>> = BTreeMap::new();
        for (job, time) in schedule.iter_measured() {
            waits.entry(class(job)).or_default().push(time.start - job.submitted);
        }
        for (class, waits) in waits {
            classes.entry(class).or_insert_with(|| vec![None; schedules.len()])[index] =
                WaitStatistics::from_waits(waits);
        }
    }
    let group = |(class, waits)| Group { label: label(class), waits };
    Breakdown { by, groups: classes.into_iter().map(group).collect() }
}
