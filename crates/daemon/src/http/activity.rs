//! Aggregates over active and historical jobs: load, wait times and usage. History is streamed.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use slotwise_api::{
    Activity, ApiError, GetActivity, Grid, JobKind, ListUsage, TimeSeries, UsageRow, UsageTotals,
    WaitStatistics, limits,
};
use slotwise_core::{Duration, Name, Time, Window};
use slotwise_model::RunView;
use slotwise_store::{JobRecord, Query, Reader};

use crate::caller::Caller;
use crate::error::to_storage_error;
use crate::handle::DaemonHandle;
use crate::state::State;

/// Maximum number of points in a curve.
const MAX_CURVE_POINTS: usize = 300;

/// Calls `add` for every run that may overlap `window` and every job that was pending in it. If
/// jobs or usage are private, only the caller's records are included.
async fn aggregate_records<T: Send + 'static>(
    daemon: &DaemonHandle,
    caller: Caller,
    window: Window,
    mut accumulator: T,
    add: fn(&mut T, &JobRecord),
) -> Result<T, ApiError> {
    let requester = daemon.read(move |state| state.authorize(&caller)).await?;
    let visibility = requester.visibility();
    let sees_all = !visibility.private_jobs && !visibility.private_usage;
    let add = move |accumulator: &mut T, record: &JobRecord| {
        if sees_all || requester.owns(record) {
            add(accumulator, record);
        }
    };
    let read_state = |state: &mut State| {
        state.table().iter().chain(state.table().unsaved_ended()).cloned().collect()
    };
    let search = move |active: Vec<JobRecord>, store: &Reader| {
        active.iter().for_each(|record| add(&mut accumulator, record));
        let query = Query { jobs: &[], since: window.start, until: window.end, superseded: true };
        let visit = |record| {
            add(&mut accumulator, &record);
            ControlFlow::Continue(())
        };
        store.scan_ended(query, visit).map_err(to_storage_error)?;
        Ok(accumulator)
    };
    daemon.read_with_history(read_state, search).await
}

fn get_end_time(record: &JobRecord, now: Time) -> Time {
    record.run_state.end.as_ref().map_or(now, |end| end.time)
}

pub async fn get_activity(
    daemon: DaemonHandle,
    caller: Caller,
    call: GetActivity,
) -> Result<Activity, ApiError> {
    let end = slotwise_model::now();
    let window = Window { start: Time(end.0.saturating_sub(call.duration.0).max(0)), end };
    let grid = Grid::from_window(window, MAX_CURVE_POINTS);
    let [gpus, cpus, pending] = [(); 3].map(|()| TimeSeries::new(grid));
    let load = LoadAccumulator { window, gpus, cpus, pending, waits: BTreeMap::new() };
    let load = aggregate_records(
        &daemon,
        caller,
        Window { start: grid.start, end },
        load,
        LoadAccumulator::add,
    )
    .await?;
    let summarize_waits = |(kind, waits)| Some((kind, WaitStatistics::from_waits(waits)?));
    Ok(Activity {
        grid,
        gpus: load.gpus.compute_means(),
        cpus: load.cpus.compute_means(),
        pending: load.pending.compute_means(),
        waits: load.waits.into_iter().filter_map(summarize_waits).collect(),
    })
}

struct LoadAccumulator {
    window: Window,
    gpus: TimeSeries,
    cpus: TimeSeries,
    pending: TimeSeries,
    waits: BTreeMap<JobKind, Vec<Duration>>,
}

impl LoadAccumulator {
    fn add(&mut self, record: &JobRecord) {
        let (job, run) = (&record.job, record.run_state.run.as_deref());
        let end = get_end_time(record, self.window.end);
        // The record of a requeued run does not store when it became pending.
        if record.restarts == 0 {
            let tasks = record.run_state.tasks.as_ref().map_or(1, |tasks| tasks.len());
            self.pending.add(job.submitted, run.map_or(end, |run| run.start), tasks as f64);
        }
        let Some(run) = run else { return };
        let resources = run.sum_resources();
        self.gpus.add(run.start, end, resources.gpu_count().into());
        self.cpus.add(run.start, end, resources.cpus.into());
        if run.start >= self.window.start && record.restarts == 0 && job.dependency.is_none() {
            let eligible_time = job.begin.map_or(job.submitted, |begin| begin.max(job.submitted));
            let wait = (run.start - eligible_time).max(Duration::ZERO);
            self.waits.entry(classify_job(job.interactive, run)).or_default().push(wait);
        }
    }
}

fn classify_job(is_interactive: bool, run: &RunView) -> JobKind {
    let resources = run.sum_resources();
    match (resources.gpu_count(), resources.cpus) {
        _ if is_interactive => JobKind::Interactive,
        _ if run.nodes.len() > 1 => JobKind::MultiNode,
        (0, ..=1) => JobKind::OneCore,
        (0, _) => JobKind::MultiCore,
        (1, _) => JobKind::OneGpu,
        (2..=4, _) => JobKind::FewGpus,
        _ => JobKind::ManyGpus,
    }
}

pub async fn list_usage(
    daemon: DaemonHandle,
    caller: Caller,
    ListUsage { boundaries }: ListUsage,
) -> Result<Vec<UsageRow>, ApiError> {
    let limit = limits::MAX_USAGE_PERIODS;
    if boundaries.len() > limit + 1 {
        return Err(ApiError::TooLarge { what: "the number of periods".into(), limit });
    }
    let window = match boundaries[..] {
        [start, .., end] if boundaries.is_sorted_by(|one, next| one < next) => {
            Window { start, end }
        }
        _ => {
            return Err(ApiError::Invalid(
                "`edges` must be two or more strictly increasing times".into(),
            ));
        }
    };
    let accumulator =
        UsageAccumulator { now: slotwise_model::now(), boundaries, rows: BTreeMap::new() };
    let accumulator =
        aggregate_records(&daemon, caller, window, accumulator, UsageAccumulator::add).await?;
    let build_row =
        |((period, account, user), usage)| UsageRow { period, account, user, totals: usage };
    Ok(accumulator.rows.into_iter().map(build_row).collect())
}

struct UsageAccumulator {
    now: Time,
    boundaries: Vec<Time>,
    rows: BTreeMap<(Time, Name, Name), UsageTotals>,
}

impl UsageAccumulator {
    fn add(&mut self, record: &JobRecord) {
        let Some(run) = record.run_state.run.as_deref() else { return };
        let (resources, end) = (run.sum_resources(), get_end_time(record, self.now).max(run.start));
        let first_index =
            self.boundaries.partition_point(|boundary| *boundary <= run.start).saturating_sub(1);
        let overlaps_run = |period: &&[Time]| period[0] < end || period[0] <= run.start;
        for period in self.boundaries[first_index..].windows(2).take_while(overlaps_run) {
            let hours = (end.min(period[1]) - run.start.max(period[0])).as_f64() / 3600.0;
            let key =
                (period[0], record.metadata.resolved.account.clone(), record.job.user.clone());
            *self.rows.entry(key).or_default() += UsageTotals {
                runs: (period[0] <= run.start).into(),
                billed_hours: hours * run.billing_rate,
                core_hours: hours * f64::from(resources.cpus),
                gpu_hours: hours * f64::from(resources.gpu_count()),
            };
        }
    }
}
