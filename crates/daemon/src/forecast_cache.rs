//! The scheduling thread's side of forecasting: it records events, passes them to the forecast
//! worker with a clone of the core, and caches the latest result.

use std::mem::take;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration as StdDuration;

use rustc_hash::FxHashMap;
use slotwise_core::insight::{
    Calibration, Forecast, ForecastModel, Forecasts, JobHistory, PeakUsage,
};
use slotwise_core::{Duration, Job, JobId, JobRef, Scheduler, Time};
use slotwise_store::{JobRecord, Query, Transaction};
use tokio::sync::{Notify, oneshot};

use crate::jobs::{JobEvent, JobTable, Jobs};

pub const CALIBRATION_KEY: &str = "calibration";
/// Number of most recently ended jobs that are loaded into the history statistics at start-up.
const RECOVERY_HISTORY_SIZE: usize = 5000;
/// Forecasts expire even without events, because each job that keeps running rules out an early
/// end.
const FORECAST_TTL: Duration = Duration(10);
/// If the last forecast run took no longer than this, a request waits for a new one.
const MAX_AWAITED_FORECAST_DURATION: StdDuration = StdDuration::from_millis(10);

pub enum ForecastEvent {
    Arrived(Arc<Job>),
    Started(JobRef, Time),
    /// The job was modified or has ended.
    Invalidated(JobRef),
}

/// The input of a forecast run.
pub struct ForecastInput {
    pub events: Vec<ForecastEvent>,
    /// `None` if no job is pending.
    pub core: Option<Scheduler>,
    pub version: StateVersion,
    /// Must be dropped after the result of this run is published.
    pub waiters: Vec<oneshot::Sender<()>>,
}

/// The output of a forecast run.
#[derive(Default)]
pub struct ForecastResult {
    pub forecasts: Forecasts,
    pub model: ForecastModel,
    pub version: StateVersion,
    pub elapsed: StdDuration,
}

/// Identifies the daemon state from which a forecast was computed.
#[derive(Clone, Copy, Default)]
pub struct StateVersion {
    change_count: u64,
    time: Time,
}

#[derive(Default)]
pub struct Notifiers {
    pub changed: Notify,
    pub requested: Notify,
}

#[derive(Default)]
pub struct ForecastCache {
    history: JobHistory,
    latest_result: Arc<ForecastResult>,
    notifiers: Arc<Notifiers>,
    events: Vec<ForecastEvent>,
    change_count: u64,
    /// Jobs that are new or modified since `latest_result`, each with the `change_count` of that
    /// change.
    stale_jobs: FxHashMap<JobId, u64>,
    waiters: Vec<oneshot::Sender<()>>,
}

impl ForecastCache {
    pub fn recover(table: &JobTable) -> slotwise_store::Result<ForecastCache> {
        let store = table.store();
        let mut ended = Vec::new();
        store.scan_ended(Query::for_jobs(&[]), |record| {
            ended.push(record);
            if ended.len() < RECOVERY_HISTORY_SIZE {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })?;
        let calibration: Calibration = store.get_metadata(CALIBRATION_KEY)?.unwrap_or_default();
        let latest_result = ForecastResult {
            model: ForecastModel::from_calibration(calibration),
            ..ForecastResult::default()
        };
        let mut cache =
            ForecastCache { latest_result: Arc::new(latest_result), ..ForecastCache::default() };
        ended.iter().rev().for_each(|record| cache.add_to_history(record));
        let mut jobs: Vec<_> = ended.iter().chain(table.iter()).map(|it| &it.job).collect();
        jobs.sort_by_key(|job| (job.submitted, job.id));
        jobs.dedup_by_key(|job| job.id);
        jobs.into_iter().for_each(|job| cache.record_arrival(job));
        Ok(cache)
    }

    pub fn write(&self, store: &mut Transaction) -> slotwise_store::Result<()> {
        store.set_metadata(CALIBRATION_KEY, self.latest_result.model.calibration())
    }

    /// Records a change that may affect start times, and wakes the forecast worker.
    pub fn mark_stale(&mut self) {
        self.change_count += 1;
        self.notifiers.changed.notify_one();
    }

    pub fn observe(&mut self, event: &JobEvent) {
        match event {
            JobEvent::Arrived(job) => self.record_arrival(job),
            JobEvent::Updated(job) => {
                self.push_event(ForecastEvent::Invalidated(*job));
                self.stale_jobs.insert(job.id, self.change_count);
            }
            JobEvent::Started(job, start) => self.push_event(ForecastEvent::Started(*job, *start)),
            JobEvent::Ended { record, .. } => {
                self.push_event(ForecastEvent::Invalidated(record.reference()));
                self.add_to_history(record);
            }
            JobEvent::UsageMeasured(record) => {
                if let Some(peak_usage) = get_peak_usage(record) {
                    self.history.update_peak_usage(&record.job, record.task, peak_usage);
                }
            }
            JobEvent::DependencyNeverSatisfied(_) | JobEvent::Reconfigured => {}
        }
    }

    fn record_arrival(&mut self, job: &Arc<Job>) {
        self.push_event(ForecastEvent::Arrived(job.clone()));
        self.stale_jobs.insert(job.id, self.change_count);
    }

    fn push_event(&mut self, event: ForecastEvent) {
        self.events.push(event);
        self.mark_stale();
    }

    fn add_to_history(
        &mut self,
        record @ JobRecord { job, task, metadata, run_state, .. }: &JobRecord,
    ) {
        if let Some(run) = run_state.run.as_ref().filter(|_| record.restarts == 0) {
            self.history.record_wait(job, &metadata.resolved, run.start);
        }
        if let Some(peak_usage) = get_peak_usage(record) {
            self.history.record_peak_usage(job, *task, peak_usage);
        }
    }

    pub fn history(&self) -> &JobHistory {
        &self.history
    }

    pub fn latest_result(&self) -> &Arc<ForecastResult> {
        &self.latest_result
    }

    pub fn notifiers(&self) -> &Arc<Notifiers> {
        &self.notifiers
    }

    pub fn take_input(&mut self, jobs: &Jobs) -> ForecastInput {
        ForecastInput {
            events: take(&mut self.events),
            core: (jobs.core().pending_count() > 0).then(|| jobs.core().clone()),
            version: StateVersion { change_count: self.change_count, time: jobs.now() },
            waiters: take(&mut self.waiters),
        }
    }

    /// Returns the previous result, which may be slow to drop.
    pub fn publish(&mut self, result: ForecastResult) -> Arc<ForecastResult> {
        self.stale_jobs.retain(|_, change| *change > result.version.change_count);
        self.stale_jobs.shrink_to_fit();
        std::mem::replace(&mut self.latest_result, Arc::new(result))
    }

    pub fn is_stale(&self, job: JobId) -> bool {
        self.stale_jobs.contains_key(&job)
    }

    pub fn get_forecast(&self, job: JobRef, now: Time) -> Option<Forecast> {
        self.latest_result.forecasts.get(job, now).filter(|_| !self.is_stale(job.id))
    }

    /// Whether the forecasts are outdated and fast enough to recompute while a request waits.
    pub fn should_refresh(&self, now: Time) -> bool {
        let ForecastResult { version, elapsed, .. } = *self.latest_result;
        (version.change_count != self.change_count || now - version.time > FORECAST_TTL)
            && elapsed <= MAX_AWAITED_FORECAST_DURATION
    }

    /// The returned channel closes when a forecast that includes all events so far is published.
    pub fn request_forecast(&mut self) -> oneshot::Receiver<()> {
        let (waiter, receiver) = oneshot::channel();
        self.waiters.push(waiter);
        self.notifiers.requested.notify_one();
        receiver
    }
}

fn get_peak_usage(JobRecord { run_state, state, .. }: &JobRecord) -> Option<PeakUsage> {
    run_state.end.as_ref()?.get_peak_usage(run_state.run.as_ref()?, *state)
}
