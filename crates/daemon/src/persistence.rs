//! Decides when changes are written to the store, and handles write failures.
//!
//! An engine command or a reply to a read requires the changes to be *written*, which survives
//! `kill -9`. A reply to a change requires them to be *synced*, which survives a power failure.
//! Other changes are batched into the next write.

use std::mem::take;
use std::time::{Duration, Instant};

use anyhow::Context;
use slotwise_api::ApiError;
use slotwise_core::{PendingReason, SchedulerSnapshot, Time};
use slotwise_engine::RunId;
use slotwise_store::Store;
use tracing::{error, info, warn};

use crate::config::Config;
use crate::dispatcher::Dispatcher;
use crate::error::describe_storage_error;
use crate::forecast_cache::ForecastCache;
use crate::jobs::Jobs;
use crate::retention::Retention;
use crate::syncer::{SyncCallback, SyncRequest, Syncer};

pub const SNAPSHOT_KEY: &str = "recollection";

/// Maximum time that a change which no request waits for stays unwritten, or a run's end unsynced.
const WRITE_DELAY: Duration = Duration::from_millis(100);
/// Delay between a change and the write of the scheduler snapshot (usage and guaranteed
/// reservations).
const SNAPSHOT_DELAY: Duration = Duration::from_secs(2);
const WRITE_RETRY_DELAY: Duration = Duration::from_secs(1);

/// The parts of the daemon that have state in the store.
pub struct StoredParts<'a> {
    pub jobs: &'a mut Jobs,
    pub config: &'a mut Config,
    pub forecasts: &'a ForecastCache,
}

pub struct Persistence {
    syncer: Syncer,
    retention: Retention,
    next_sync: SyncRequest,
    /// When the next write and sync are due, unless a request triggers them sooner.
    sync_due: Option<Instant>,
    snapshot_due: Option<Instant>,
    failure: Option<String>,
}

/// Returns the last scheduler snapshot, with the core's time when it was taken.
pub fn load_snapshot(store: &Store) -> slotwise_store::Result<Option<(Time, SchedulerSnapshot)>> {
    store.get_metadata(SNAPSHOT_KEY)
}

impl Persistence {
    pub fn new(syncer: Syncer, now: Time) -> Persistence {
        Persistence {
            syncer,
            retention: Retention::new(now),
            next_sync: SyncRequest::default(),
            sync_due: None,
            snapshot_due: None,
            failure: None,
        }
    }

    /// The error message of the last write, if it failed.
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// If the last write failed, the pending reason of the jobs that therefore cannot start.
    pub fn get_pending_reason(&self) -> Option<PendingReason> {
        let cause = format!("the state file cannot be written: {}", self.failure.as_ref()?);
        Some(PendingReason::StartRefused { cause: cause.into() })
    }

    pub fn get_time_until_due(&self) -> Option<Duration> {
        let snapshot_due = self.snapshot_due.filter(|_| self.failure.is_none());
        let next = self.sync_due.into_iter().chain(snapshot_due).min()?;
        Some(next.saturating_duration_since(Instant::now()))
    }

    pub fn schedule_snapshot(&mut self) {
        self.snapshot_due.get_or_insert_with(|| Instant::now() + SNAPSHOT_DELAY);
    }

    pub fn call_after_sync(&mut self, callback: SyncCallback) {
        self.next_sync.callbacks.push(callback);
    }

    /// The syncer reports `run` once its end is durable.
    pub fn record_ended_run(&mut self, run: RunId) {
        self.next_sync.ended_runs.push(run);
    }

    /// Writes what the queued commands, the replies and any pending reads require.
    pub fn save_if_due(
        &mut self,
        mut parts: StoredParts,
        dispatcher: &mut Dispatcher,
        has_reads: bool,
    ) -> anyhow::Result<()> {
        let now = Instant::now();
        let is_due = |due: Option<Instant>| due.is_some_and(|due| due <= now);
        let include_snapshot = is_due(self.snapshot_due);
        let needs_sync = !self.next_sync.callbacks.is_empty() || is_due(self.sync_due);
        if needs_sync || include_snapshot || has_reads || dispatcher.has_commands() {
            match self.write_changes(&mut parts, include_snapshot) {
                Ok(()) if needs_sync => {
                    self.syncer.request_sync(take(&mut self.next_sync));
                    self.sync_due = None;
                }
                Ok(()) => drop(self.sync_due.get_or_insert(now + WRITE_DELAY)),
                Err(error) => self.handle_write_error(&error, parts.jobs, dispatcher),
            }
        }
        let table = parts.jobs.table();
        if !table.is_saved() || !self.next_sync.ended_runs.is_empty() {
            self.sync_due.get_or_insert(now + WRITE_DELAY);
        }
        // Sync the WAL before starting a `no_requeue` job. Other jobs need no sync, because
        // recovery requeues them after a power failure.
        if dispatcher.has_no_requeue_start(table) {
            table.store().wal().sync().context("cannot sync the state file")?;
        }
        Ok(())
    }

    /// Makes every change durable. Returns the ended runs that the syncer has not received.
    pub fn flush(&mut self, mut parts: StoredParts) -> anyhow::Result<Vec<RunId>> {
        self.write_changes(&mut parts, true).context("cannot store the last changes")?;
        parts.jobs.table().store().wal().sync().context("cannot sync the state file")?;
        let SyncRequest { callbacks, ended_runs } = take(&mut self.next_sync);
        callbacks.into_iter().for_each(|callback| callback(Ok(())));
        Ok(ended_runs)
    }

    fn write_changes(
        &mut self,
        parts: &mut StoredParts,
        include_snapshot: bool,
    ) -> slotwise_store::Result<()> {
        let StoredParts { jobs, config, forecasts } = parts;
        if jobs.table().is_saved() && config.is_saved() && !include_snapshot {
            return Ok(());
        }
        let has_ended_jobs = !jobs.table().unsaved_ended().is_empty();
        jobs.save(|core, transaction| {
            config.write(transaction)?;
            if include_snapshot {
                transaction.set_metadata(SNAPSHOT_KEY, &(core.now(), core.create_snapshot()))?;
                forecasts.write(transaction)?;
            }
            Ok(())
        })?;
        config.mark_saved();
        if include_snapshot {
            self.snapshot_due = None;
        } else {
            self.schedule_snapshot();
        }
        if has_ended_jobs {
            self.retention.record_job_end(jobs.now());
        }
        if let Some(previous_error) = self.failure.take() {
            // Repeats the error, because a full disk may have dropped its log entry.
            info!(previous_error, "the state file can be written again");
            jobs.request_cycle();
        }
        Ok(())
    }

    /// Rejects unsaved submissions and reverts queued starts. Other changes stay in memory until a
    /// write succeeds.
    fn handle_write_error(
        &mut self,
        error: &slotwise_store::Error,
        jobs: &mut Jobs,
        dispatcher: &mut Dispatcher,
    ) {
        let error = describe_storage_error(error);
        if self.failure.replace(error.clone()).is_none() {
            error!(%error, "cannot write the state file, so no job will start");
        }
        self.sync_due = Some(Instant::now() + WRITE_RETRY_DELAY);
        // Force a write on retry, because only a successful write clears `failure`.
        self.snapshot_due = Some(Instant::now());
        if let Some(reason) = self.get_pending_reason() {
            dispatcher.revoke_starts(jobs, &reason);
        }
        jobs.discard_unsaved_submissions();
        for callback in take(&mut self.next_sync.callbacks) {
            callback(Err(ApiError::Storage(error.clone())));
        }
    }

    pub fn clean_up_if_due(&mut self, parts: StoredParts) {
        if self.failure.is_none()
            && self.retention.begin_cleanup(parts.jobs.now())
            && let Err(error) = self.clean_up(parts)
        {
            warn!(%error, "cannot remove old jobs from the state file");
        }
    }

    fn clean_up(&mut self, mut parts: StoredParts) -> slotwise_store::Result<()> {
        // Write first, so that the store lists a just-requeued job as active.
        self.write_changes(&mut parts, false)?;
        self.retention.delete_payloads(parts.jobs)?;
        if self.retention.purge_history(parts.jobs)? {
            self.sync_due = Some(Instant::now() + WRITE_DELAY);
        }
        Ok(())
    }
}
