//! Reads Slurm's accounting database on background threads: a query may take minutes, and must not
//! block steering.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use std::thread;
use std::time::{Duration as StdDuration, UNIX_EPOCH};

use slotwise_core::{Duration, JobRef, Time};
use slotwise_engine::{Event, EventSender, Inventory};
use tracing::warn;

use crate::Error;
use crate::read::database;
use crate::read::{ClusterState, Config, parse_private_data};
use crate::rules::RulesReader;
use crate::usage_collector::UsageCollector;

/// How much history a first start reads: four default fair-share half-lives.
const MAX_HISTORY_AGE: Duration = Duration::days(28);

pub struct AccountingReader {
    /// A file whose mtime is the time up to which every job end has been reported to the daemon.
    checkpoint_path: PathBuf,
    since: Time,
    catch_up_thread: Option<thread::JoinHandle<()>>,
    pub rules: RulesReader,
}

impl AccountingReader {
    pub fn open(state_dir: &Path, config: &Config) -> AccountingReader {
        let checkpoint_path = state_dir.join("slurm-bookmark");
        let modified =
            checkpoint_path.metadata().and_then(|file| file.modified()).unwrap_or(UNIX_EPOCH);
        let checkpoint_time =
            Time(modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64);

        let since = checkpoint_time.max(Time(slotwise_model::now().0 - MAX_HISTORY_AGE.0));
        AccountingReader {
            checkpoint_path,
            since,
            catch_up_thread: None,
            rules: RulesReader::spawn(config),
        }
    }

    /// Jobs that ended by this time were already reported, or are too old to matter.
    pub fn since(&self) -> Time {
        self.since
    }

    pub fn build_inventory(&mut self, site: &ClusterState, is_steering: bool) -> Inventory {
        let (config, database) = self.rules.refresh(site);
        let inventory = site.build_inventory();
        let partitions = config.rules.remove_own_limits(inventory.partitions);
        let private_data = site.config.get_items("PrivateData").chain(database.private_data());
        Inventory {
            partitions,
            preemption: site.build_qos_preemption(&config).unwrap_or(inventory.preemption),
            config,
            visibility: parse_private_data(private_data),
            external_policy: (!is_steering).then(|| Box::new(site.build_native_policy())),
            ..inventory
        }
    }

    /// Reports the jobs that ended while no daemon ran and that are not in `listed`. Jobs in
    /// `missing` (absent from the queue) that are not in the database either are reported as
    /// vanished.
    pub fn catch_up(
        &mut self,
        events: EventSender,
        usage_collector: UsageCollector,
        listed: BTreeSet<JobRef>,
        mut missing: BTreeSet<JobRef>,
    ) {
        let (mut from, until) = (self.since, slotwise_model::now());
        self.catch_up_thread = Some(thread::spawn(move || {
            let result = ClusterState::read().and_then(|site| {
                // Query one day at a time, because the database rejects or stalls on large queries.
                while database::is_configured(&site.config) && from < until {
                    let to = until.min(from + Duration::days(1));
                    let mut jobs = database::query_ended_jobs(&site, from, to)?;
                    jobs.retain(|job| !listed.contains(&job.reference()));
                    jobs.iter().for_each(|job| _ = missing.remove(&job.reference()));
                    usage_collector.report_jobs(jobs);
                    from = to;
                }
                Ok(())
            });
            if let Err(error) = result {
                warn!(%error, "continuing without Slurm's history");
            }
            missing.into_iter().for_each(|job| events.send(Event::Vanished(job)));
        }));
    }

    pub fn save_checkpoint(&self, time: Time) -> Result<(), Error> {
        if self.catch_up_thread.as_ref().is_none_or(|thread| !thread.is_finished()) {
            return Ok(());
        }
        // Subtract one second: more jobs may still end in the current second.
        let mtime = UNIX_EPOCH + StdDuration::from_secs(time.0.unsigned_abs().saturating_sub(1));
        let result = File::create(&self.checkpoint_path).and_then(|file| file.set_modified(mtime));
        result.map_err(|cause| Error::File { path: self.checkpoint_path.clone(), cause })
    }
}
