//! A replay's results as one HTML file. Its size does not grow with the number of jobs.

mod groups;
mod outcome;
mod page;
mod schedule;
mod shares;
mod summary;
mod users;

use serde::Serialize;
use slotwise_api::{Grid, TimeSeries};
use slotwise_core::{Policy, Time, Window};
use slotwise_formats::trace::TraceJob;
use slotwise_render::Describe;
use slotwise_replay::{
    ClusterSize, Experiment, IdleTotal, ModelFit, PolicyComparison, ReplayResult,
};

use outcome::{IdleHours, Outcome};
use schedule::JobSchedule;

/// The maximum number of points in a time series.
const MAX_POINTS: usize = 240;

/// One policy's replay.
pub struct PolicyReplay<'a> {
    pub name: &'a str,
    pub policy: &'a Policy,
    pub replayed: &'a ReplayResult,
    pub idle: Vec<IdleTotal>,
}

#[derive(Serialize)]
pub struct Report<'a> {
    title: &'a str,
    version: &'static str,
    /// Describes the input, and what was assumed or omitted.
    provenance: &'a str,
    verdict: summary::ReportSummary,
    scale: ClusterSize,
    /// Times are real dates, and not seconds since the start of the trace.
    dated: bool,
    grid: Grid,
    /// The recorded history comes first, if known.
    outcomes: Vec<Outcome<'a>>,
    /// The index in `outcomes` of the policy that the others are compared with.
    baseline: usize,
    waits: Vec<groups::Breakdown>,
    shares: shares::Shares,
}

impl<'a> Report<'a> {
    /// `comparison` is of the policies of `replays`. Returns `None` if there are none.
    pub fn new(
        title: &'a str,
        provenance: &'a str,
        study: &'a Experiment,
        replays: &[PolicyReplay<'a>],
        comparison: &PolicyComparison,
    ) -> Option<Report<'a>> {
        let (jobs, scale) = (&study.trace.jobs[..], ClusterSize::from_cluster(&study.site.cluster));
        let policy = replays.get(comparison.baseline)?.policy;
        let calendar = &study.calendar;
        let recorded_count = usize::from(study.history.is_some());
        let baseline = recorded_count + comparison.baseline;
        let recorded = study.history.iter().map(|history| {
            (
                JobSchedule { jobs, times: &history.times, policy, calendar },
                "recorded",
                history.metrics.get_measured(),
                None,
            )
        });
        let simulated = replays.iter().map(|replay| {
            let ReplayResult { schedule, metrics, .. } = replay.replayed;
            let job_schedule =
                JobSchedule { jobs, times: &schedule.times, policy: replay.policy, calendar };
            (job_schedule, replay.name, metrics.get_measured(), Some(replay))
        });
        let all: Vec<_> = recorded.chain(simulated).collect();
        let schedules: Vec<JobSchedule> =
            all.iter().map(|(job_schedule, ..)| *job_schedule).collect();
        let period = compute_period(jobs, &schedules);
        let grid = Grid::from_window(period, MAX_POINTS);
        let outcome = |(index, &(job_schedule, name, metrics, replay)): (
            usize,
            &(_, _, _, Option<&PolicyReplay>),
        )| {
            let (in_use, waiting) = compute_load(job_schedule, scale, grid);
            let compared = index.checked_sub(recorded_count).map(|it| &comparison.policies[it]);
            let compared_wait = compared.and_then(|policy| policy.wait);
            Outcome {
                name,
                recorded: replay.is_none(),
                comparable: compared_wait.is_some(),
                compared_wait,
                fit: replay.and_then(|replay| ModelFit::compute(study, replay.replayed)),
                metrics,
                preemptions: replay
                    .map_or(0, |replay| replay.replayed.schedule.count_preemptions()),
                idle: replay
                    .map(|replay| compute_idle_hours(&replay.idle, scale))
                    .unwrap_or_default(),
                in_use,
                waiting,
                people: (index != baseline && compared_wait.is_some())
                    .then(|| users::compare_waits(schedules[baseline], job_schedule)),
            }
        };
        let outcomes: Vec<Outcome> = all.iter().enumerate().map(outcome).collect();
        Some(Report {
            title,
            version: env!("CARGO_PKG_VERSION"),
            provenance,
            verdict: summary::build_summary(&outcomes[recorded_count..], comparison, study, scale),
            scale,
            dated: study.trace.format.is_accounting(),
            grid,
            outcomes,
            baseline,
            waits: groups::build_breakdowns(jobs, &schedules, scale),
            shares: shares::compare_shares(jobs, &schedules, scale, period),
        })
    }

    pub fn to_html(&self) -> String {
        page::render_html(self)
    }
}

/// Returns the window from the first submission to the last or, if all were simultaneous, to the
/// last job's end.
fn compute_period(jobs: &[TraceJob], schedules: &[JobSchedule]) -> Window {
    let submitted = |job: Option<&TraceJob>| job.map(|job| job.submitted).unwrap_or_default();
    let (start, last) = (submitted(jobs.first()), submitted(jobs.last()));
    let ends = schedules
        .iter()
        .flat_map(|job_schedule| job_schedule.iter_started())
        .map(|(_, time)| time.end);
    Window { start, end: if start < last { last } else { ends.fold(start, Time::max) } }
}

/// Returns the time series of the resources in use and of the pending job count.
fn compute_load(job_schedule: JobSchedule, scale: ClusterSize, grid: Grid) -> (Vec<f64>, Vec<f64>) {
    let (mut in_use, mut pending) = (TimeSeries::new(grid), TimeSeries::new(grid));
    for (job, time) in job_schedule.iter_started() {
        scale
            .split_by_size(job, time)
            .for_each(|(part, size)| in_use.add(part.start, part.end, size));
        pending.add(job.submitted, time.start, 1.0);
    }
    (in_use.compute_means(), pending.compute_means())
}

fn compute_idle_hours(totals: &[IdleTotal], scale: ClusterSize) -> Vec<IdleHours> {
    let hours = |total: &IdleTotal| {
        let seconds = if scale.counts_gpus { total.gpu_seconds } else { total.cpu_seconds };
        IdleHours { label: total.cause.describe(), hours: seconds as f64 / 3600.0 }
    };
    totals.iter().map(hours).collect()
}

#[cfg(test)]
mod tests;
