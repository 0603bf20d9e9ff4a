//! Computes the report of shadow mode on request, one at a time.

use std::sync::Arc;
use std::time::{Duration as StdDuration, Instant};

use slotwise_api::{ApiError, GetShadowReport, ShadowReport};
use slotwise_core::{Duration, Time};
use slotwise_store::Reader;
use tokio::sync::Mutex;

use crate::caller::Caller;
use crate::error::{ApiResult, to_storage_error};
use crate::handle::{DaemonHandle, run_blocking};
use crate::shadow::{MAX_REPORT_LENGTH, RealJob, ShadowInputs, Workload, simulate_policy};
use crate::state::State;

/// After this long a simulation stops, and later reports cover a shorter period.
const SIMULATION_TIMEOUT: StdDuration = StdDuration::from_secs(60);
/// A report that took at least this long is reused, for [`CACHE_TIME_FACTOR`] times as long.
const MIN_CACHED_COST: StdDuration = StdDuration::from_secs(1);
const CACHE_TIME_FACTOR: u32 = 9;

pub type SharedReportCache = Arc<Mutex<ReportCache>>;

#[derive(Default)]
pub struct ReportCache {
    /// With the time at which it expires.
    latest: Option<(ShadowReport, Instant)>,
    /// Set once a simulation has timed out: the longest period that a report may cover.
    max_length: Option<Duration>,
}

pub async fn get_shadow_report(
    daemon: DaemonHandle,
    caller: Caller,
    _: GetShadowReport,
) -> ApiResult<ShadowReport> {
    let requester = daemon.read(move |state| state.authorize(&caller)).await?;
    // A task of its own keeps the lock until the simulation ends, even if the caller disconnects.
    let task = tokio::spawn(async move {
        let cache = daemon.shadow_reports().clone();
        cache.lock().await.get_report(&daemon).await
    });
    let mut report = task.await.map_err(|_| ApiError::Stopping)??;
    let visibility = requester.visibility();
    if visibility.private_jobs {
        report.retain_jobs(|job| job.uid == Some(requester.caller().uid));
    }
    if visibility.private_nodes {
        report.jobs.iter_mut().for_each(|job| (job.actual.nodes, job.shadow.nodes) = (None, None));
    }
    Ok(report)
}

impl ReportCache {
    async fn get_report(&mut self, daemon: &DaemonHandle) -> ApiResult<ShadowReport> {
        self.latest.take_if(|(_, expires)| Instant::now() >= *expires);
        if let Some((report, _)) = &self.latest {
            return Ok(report.clone());
        }
        let (started_at, max_length) = (Instant::now(), self.max_length);
        let read_state = |state: &mut State| {
            let unstored = state.table().iter().chain(state.table().unsaved_ended());
            (unstored.map(RealJob::from_record).collect(), state.get_shadow_inputs())
        };
        let load_workload = move |(unstored, inputs): (_, ApiResult<ShadowInputs>),
                                  store: &Reader| {
            let inputs = inputs?;
            let length = max_length.unwrap_or(MAX_REPORT_LENGTH);
            let min_start = inputs.observations.since.max(Time(inputs.now.0 - length.0));
            Ok((Workload::load(store, unstored, min_start).map_err(to_storage_error)?, inputs))
        };
        let (workload, inputs) = daemon.read_with_history(read_state, load_workload).await?;
        let (now, deadline) = (inputs.now, started_at + SIMULATION_TIMEOUT);
        let report = run_blocking(move || simulate_policy(inputs, workload, deadline)).await?;
        let report = report.map_err(|error| ApiError::Invalid(error.to_string()))?;
        if report.end < now {
            self.max_length = Some((now - report.start).scaled(0.5));
        }
        let cost = started_at.elapsed();
        if cost >= MIN_CACHED_COST {
            self.latest = Some((report.clone(), Instant::now() + cost * CACHE_TIME_FACTOR));
        }
        Ok(report)
    }
}
