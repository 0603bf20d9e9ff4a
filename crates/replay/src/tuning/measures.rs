//! What tuning measures in a schedule: the objectives, and the mean wait of each group of jobs.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use slotwise_core::Name;
use slotwise_formats::trace::{Shape, TraceJob};

use crate::metrics::Mean;
use crate::{ClusterSize, Experiment, ReplayResult};

/// The mean wait of a smaller group is too noisy to compare.
const MIN_GROUP_JOB_COUNT: usize = 10;
/// Waits below these many seconds count as equal, so that a negligible difference is not a large
/// ratio.
const OBJECTIVE_WAIT_FLOOR: f64 = 60.0;
const GROUP_WAIT_FLOOR: f64 = 600.0;
/// The minimum size of a wide job, divided by the maximum size of a small job.
const WIDE_TO_SMALL_RATIO: u64 = 8;

/// The metric that tuning minimizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Objective {
    Wait,
    Slowdown,
    WideWait,
}

/// Each job is in one group by its user's usage, and in one by its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Group {
    LightUsers,
    MiddleUsers,
    HeavyUsers,
    /// At most one core, or one GPU if the cluster is measured in GPUs.
    SerialJobs,
    SmallJobs,
    MediumJobs,
    WideJobs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Tail {
    P99Wait,
    MaxWait,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub enum Measure {
    Objective(Objective),
    Tail(Tail),
    /// The mean wait of the group's jobs.
    Group(Group),
}

/// The value of each measure that is defined for one schedule.
pub(super) struct Measurements(pub BTreeMap<Measure, f64>);

impl Group {
    const BY_USAGE: [Group; 3] = [Group::LightUsers, Group::MiddleUsers, Group::HeavyUsers];

    fn from_size(shape: &Shape, scale: ClusterSize) -> Group {
        match scale.job_size(shape) {
            _ if scale.is_wide(shape) => Group::WideJobs,
            ..=1 => Group::SerialJobs,
            size if size <= scale.wide / WIDE_TO_SMALL_RATIO => Group::SmallJobs,
            _ => Group::MediumJobs,
        }
    }
}

impl Measure {
    /// Whether tuning for `objective` limits how far this measure may rise.
    pub(super) fn is_constrained(self, objective: Objective) -> bool {
        // The wait of wide jobs is limited as that of a group.
        ![objective, Objective::WideWait].map(Measure::Objective).contains(&self)
    }

    /// Returns the logarithm of `value`, after raising it to the measure's floor.
    pub(super) fn compute_log(self, value: f64) -> f64 {
        let floor = match self {
            Measure::Objective(Objective::Slowdown) => 1.0,
            Measure::Objective(_) => OBJECTIVE_WAIT_FLOOR,
            Measure::Group(_) | Measure::Tail(_) => GROUP_WAIT_FLOOR,
        };
        value.max(floor).ln()
    }
}

impl Measurements {
    pub fn compute(workload: &Experiment, result: &ReplayResult) -> Measurements {
        let (jobs, metrics) = (&workload.trace.jobs, &result.metrics);
        let scale = ClusterSize::from_cluster(&workload.site.cluster);
        let user_groups = group_users_by_usage(jobs, scale);
        let mut group_waits: BTreeMap<Group, Mean> = BTreeMap::new();
        for (job, time) in jobs.iter().zip(&result.schedule.times) {
            let Some(time) = time else { continue };
            for group in [user_groups[&job.user], Group::from_size(&job.shape, scale)] {
                group_waits.entry(group).or_default().add((time.start - job.submitted).as_f64());
            }
        }
        let groups = (group_waits.into_iter())
            .filter(|(_, mean)| mean.count >= MIN_GROUP_JOB_COUNT)
            .map(|(group, mean)| (Measure::Group(group), mean.get()));
        let totals = [
            (Measure::Objective(Objective::Wait), Some(metrics.wait)),
            (Measure::Objective(Objective::Slowdown), Some(metrics.slowdown)),
            (Measure::Objective(Objective::WideWait), metrics.wide_wait),
            (Measure::Tail(Tail::P99Wait), Some(metrics.p99_wait as f64)),
            (Measure::Tail(Tail::MaxWait), Some(metrics.max_wait as f64)),
        ];
        let values = totals.into_iter().chain(groups);
        Measurements(values.filter_map(|(measure, value)| Some((measure, value?))).collect())
    }

    pub fn get_log(&self, measure: Measure) -> Option<f64> {
        self.0.get(&measure).map(|value| measure.compute_log(*value))
    }
}

/// Sorts users by their total work, and divides them into three groups of equal count.
fn group_users_by_usage(jobs: &[TraceJob], scale: ClusterSize) -> BTreeMap<&Name, Group> {
    let mut usage: BTreeMap<&Name, f64> = BTreeMap::new();
    for job in jobs {
        *usage.entry(&job.user).or_default() += scale.compute_work(job);
    }
    let mut users: Vec<_> = usage.into_iter().collect();
    users.sort_by(|(_, left), (_, right)| left.total_cmp(right));
    let get_group = |rank: usize| Group::BY_USAGE[rank * Group::BY_USAGE.len() / users.len()];
    users.iter().enumerate().map(|(rank, (user, _))| (*user, get_group(rank))).collect()
}

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Measure::Objective(Objective::Wait) => "mean wait",
            Measure::Objective(Objective::Slowdown) => "slowdown",
            Measure::Objective(Objective::WideWait) | Measure::Group(Group::WideJobs) => {
                "wait of wide jobs"
            }
            Measure::Tail(Tail::P99Wait) => "p99 wait",
            Measure::Tail(Tail::MaxWait) => "longest wait",
            Measure::Group(Group::LightUsers) => "wait of light users",
            Measure::Group(Group::MiddleUsers) => "wait of middle users",
            Measure::Group(Group::HeavyUsers) => "wait of heavy users",
            Measure::Group(Group::SerialJobs) => "wait of serial jobs",
            Measure::Group(Group::SmallJobs) => "wait of small jobs",
            Measure::Group(Group::MediumJobs) => "wait of medium jobs",
        })
    }
}
