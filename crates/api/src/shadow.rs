//! The report of shadow mode: what the policy would have started when, against what did start.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotwise_core::{Duration, JobRef, Name, Time};

use crate::WaitStatistics;

/// Starts that are at most this far apart count as equal, because a simulated start has no latency.
const START_TOLERANCE: Duration = Duration(60);

/// Compares the policy's schedule with the real one. Fails unless the daemon is in shadow mode.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct GetShadowReport {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ShadowReport {
    /// The simulation begins with the jobs that were really running at this time.
    pub start: Time,
    pub end: Time,
    pub summary: ShadowSummary,
    /// The jobs that were pending between `start` and `end`, in order of id.
    pub jobs: Vec<ShadowJob>,
}

/// A job, one array task, or the tasks of an array that started in neither schedule.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ShadowJob {
    pub job: JobRef,
    pub name: Name,
    pub user: Name,
    #[serde(skip)]
    pub uid: Option<u32>,
    pub task_count: usize,
    pub submitted: Time,
    /// When it was first free of holds, dependencies and a begin time. Waits count from then.
    pub eligible: Option<Time>,
    /// When it was cancelled, if it never really ran.
    pub cancelled: Option<Time>,
    pub actual: ShadowOutcome,
    pub shadow: ShadowOutcome,
    /// How often the policy would have preempted it.
    pub preemption_count: u32,
    /// `shadow` may still change, because it depends on a run time that is not yet known.
    pub is_provisional: bool,
    /// Why Slotwise could not have chosen the job's nodes.
    pub unplaced_reason: Option<String>,
}

/// What happened to a job in one schedule.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ShadowOutcome {
    /// The start of the job's last run.
    pub start: Option<Time>,
    /// A compressed host list.
    pub nodes: Option<String>,
    /// Without a start, the wait until the job's cancellation or the end of the report.
    pub wait: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ShadowSummary {
    pub job_count: usize,
    /// The jobs that would have waited over a minute less.
    pub earlier_count: usize,
    /// The jobs that would have waited over a minute more.
    pub later_count: usize,
    pub provisional_count: usize,
    pub unplaced_count: usize,
    /// Both statistics cover the same jobs: those that started in either schedule.
    pub actual_waits: Option<WaitStatistics>,
    pub shadow_waits: Option<WaitStatistics>,
}

impl ShadowJob {
    /// Negative if the job would have waited less under the policy.
    pub fn get_wait_change(&self) -> Duration {
        Duration(self.shadow.wait.0 - self.actual.wait.0)
    }

    pub fn is_earlier(&self) -> bool {
        self.get_wait_change().0 < -START_TOLERANCE.0
    }

    pub fn is_later(&self) -> bool {
        self.get_wait_change() > START_TOLERANCE
    }
}

impl ShadowReport {
    /// Keeps the jobs that satisfy `predicate`, and summarizes only those.
    pub fn retain_jobs(&mut self, predicate: impl FnMut(&ShadowJob) -> bool) {
        self.jobs.retain(predicate);
        self.summary = ShadowSummary::from_jobs(&self.jobs);
    }
}

impl ShadowSummary {
    pub fn from_jobs(jobs: &[ShadowJob]) -> ShadowSummary {
        let count = |predicate: fn(&ShadowJob) -> bool| {
            jobs.iter().filter(|job| predicate(job)).map(|job| job.task_count).sum()
        };
        let started = || jobs.iter().filter(|job| job.actual.start.or(job.shadow.start).is_some());
        ShadowSummary {
            job_count: count(|_| true),
            earlier_count: count(ShadowJob::is_earlier),
            later_count: count(ShadowJob::is_later),
            provisional_count: count(|job| job.is_provisional),
            unplaced_count: count(|job| job.unplaced_reason.is_some()),
            actual_waits: WaitStatistics::from_waits(started().map(|it| it.actual.wait).collect()),
            shadow_waits: WaitStatistics::from_waits(started().map(|it| it.shadow.wait).collect()),
        }
    }
}
