//! Shadow mode: runs the policy on an external scheduler's jobs, and changes nothing.
//!
//! A job that the policy starts earlier than the external scheduler did would also end earlier, at a
//! time that is known only once the real job has ended. The schedule therefore cannot be computed
//! as events arrive. Each report instead simulates the recent past again, from the job records and
//! from the `observations` that those lack.

mod observations;
mod simulation;
mod workload;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration as StdDuration, Instant};

use slotwise_core::Duration;
use slotwise_engine::Event;
use tracing::{info, warn};

pub use simulation::{ShadowInputs, simulate_policy};
pub use workload::{RealJob, Workload};

use crate::jobs::Jobs;
use observations::Observations;

/// How far back a report reaches.
pub const MAX_REPORT_LENGTH: Duration = Duration::days(7);
const MIN_SAVE_INTERVAL: StdDuration = StdDuration::from_secs(1);
/// The interval between saves, as a multiple of the duration of the last one.
const SAVE_INTERVAL_FACTOR: u32 = 50;

/// Keeps the observations up to date and stored.
pub struct ShadowRecorder {
    path: PathBuf,
    observations: Observations,
    is_saved: bool,
    has_failed: bool,
    next_save: Instant,
}

impl ShadowRecorder {
    pub fn open(state_directory: &Path, jobs: &Jobs) -> ShadowRecorder {
        info!("shadow mode: the policy is simulated, and `slotwise shadow` shows its starts");
        let path = state_directory.join("shadow.json");
        let stored = fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
        let observations = stored.unwrap_or_else(|error: io::Error| {
            if error.kind() != ErrorKind::NotFound {
                warn!(path = %path.display(), %error, "cannot read the file; the report starts now");
            }
            Observations::new(jobs.now())
        });
        let next_save = Instant::now();
        let mut recorder =
            ShadowRecorder { path, observations, is_saved: false, has_failed: false, next_save };
        recorder.observe_cluster(jobs);
        recorder
    }

    pub fn observations(&self) -> &Observations {
        &self.observations
    }

    /// Call before `event` is applied to `jobs`.
    pub fn observe_jobs(&mut self, event: &Event, jobs: &Jobs) {
        let Event::JobsObserved(observed) = event else { return };
        for job in observed {
            let is_known = jobs.table().iter_covering(job.reference()).next().is_some();
            self.is_saved &= !self.observations.observe_job(job, is_known, jobs.now());
        }
    }

    /// Call after the nodes or the maintenance windows may have changed.
    pub fn observe_cluster(&mut self, jobs: &Jobs) {
        self.is_saved &= !self.observations.observe_cluster(jobs.core(), jobs.now());
    }

    pub fn get_time_until_due(&self) -> Option<StdDuration> {
        (!self.is_saved).then(|| self.next_save.saturating_duration_since(Instant::now()))
    }

    pub fn save_if_due(&mut self, jobs: &Jobs) {
        if self.get_time_until_due() == Some(StdDuration::ZERO) {
            self.save(jobs);
        }
    }

    pub fn save(&mut self, jobs: &Jobs) {
        let started_at = Instant::now();
        let is_active = |id| jobs.table().iter_by_id(id).next().is_some();
        self.observations.prune(jobs.get_time_ago(MAX_REPORT_LENGTH), is_active);
        let result = self.write_file();
        if let Some(error) = result.as_ref().err().filter(|_| !self.has_failed) {
            warn!(path = %self.path.display(), %error, "cannot write the file; retrying");
        }
        (self.is_saved, self.has_failed) = (result.is_ok(), result.is_err());
        self.next_save =
            Instant::now() + MIN_SAVE_INTERVAL.max(started_at.elapsed() * SAVE_INTERVAL_FACTOR);
    }

    fn write_file(&self) -> io::Result<()> {
        let temporary_path = self.path.with_extension("new");
        let mut file = File::create(&temporary_path)?;
        file.write_all(&serde_json::to_vec(&self.observations)?)?;
        file.sync_data()?;
        fs::rename(&temporary_path, &self.path)
    }
}
