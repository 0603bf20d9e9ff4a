//! Follows Slurm's associations, QOS, licenses and partition rules as they change. The database is
//! read on a background thread, because a slow `slurmdbd` must not block steering.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use slotwise_core::Name;
use slotwise_core::policy::ExternalConfig;
use slotwise_formats::import::{Omission, convert_site};
use slotwise_formats::slurm_conf::SlurmConf;
use tracing::{info, warn};

use crate::read::database::{self, DatabaseContents};
use crate::read::{ClusterState, Config, licenses};
use crate::{Error, rate_limit};

/// The minimum interval between checks for a change.
const MIN_POLL_INTERVAL: Duration = Duration::from_secs(2);
/// The same if the user's RPCs are rate-limited.
const LIMITED_POLL_INTERVAL: Duration = Duration::from_secs(20);
/// The minimum interval between checks, as a multiple of the duration of the last one.
const POLL_INTERVAL_FACTOR: u32 = 5;
/// The interval between checks while the controller shows no sign of a change.
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(60);
/// Everything is read this often, even if the database logs no change.
const FULL_READ_INTERVAL: Duration = Duration::from_secs(300);
/// How long startup waits for the first read before it continues without it.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_LOGGED_NAMES: usize = 20;

/// The state that the worker and the background thread share.
struct Shared {
    /// The controller's latest configuration.
    config: Config,
    database: Arc<DatabaseContents>,
    licenses: BTreeMap<Name, u32>,
}

pub struct RulesReader {
    shared: Arc<Mutex<Shared>>,
    /// Wakes the background thread, which exits when this is dropped.
    wake: mpsc::SyncSender<()>,
    change_count: Option<u64>,
    /// The inputs of the last conversion.
    inputs: Option<(SlurmConf, Arc<DatabaseContents>)>,
    converted: Arc<ExternalConfig>,
    omissions: Vec<Omission>,
}

impl RulesReader {
    pub fn spawn(config: &Config) -> RulesReader {
        let database = Arc::new(match database::is_configured(config) {
            true => DatabaseContents::new_private(),
            false => DatabaseContents::default(),
        });
        let shared = Shared { config: config.clone(), database, licenses: BTreeMap::new() };
        let shared = Arc::new(Mutex::new(shared));
        let ((wake, wakeups), (done, first_read_done)) =
            (mpsc::sync_channel(1), mpsc::sync_channel(1));
        let thread_shared = shared.clone();
        thread::spawn(move || RulesPoller::default().run(&thread_shared, &wakeups, &done));
        let _ = first_read_done.recv_timeout(STARTUP_TIMEOUT);
        RulesReader {
            shared,
            wake,
            change_count: None,
            inputs: None,
            converted: Arc::default(),
            omissions: Vec::new(),
        }
    }

    /// Checks for new rules unless the controller's `change_count` is known and has not moved.
    pub fn check_for_changes(&mut self, change_count: Option<u64>) {
        if std::mem::replace(&mut self.change_count, change_count) != change_count
            || change_count.is_none()
        {
            let _ = self.wake.try_send(());
        }
    }

    /// Returns the current rules, and the database contents that they come from.
    pub fn refresh(&mut self, site: &ClusterState) -> (Arc<ExternalConfig>, Arc<DatabaseContents>) {
        let mut shared = self.shared.lock().unwrap_or_else(PoisonError::into_inner);
        shared.config.clone_from(&site.config);
        let (licenses, database) = (shared.licenses.clone(), shared.database.clone());
        drop(shared);
        let inputs = (SlurmConf { licenses, ..site.build_access_conf() }, database.clone());
        if self.inputs.as_ref() != Some(&inputs) {
            match convert_site(&inputs.0, &database.entries) {
                Ok((mut config, omissions)) => {
                    config.rules.exact_account_lists = !site.has_hierarchical_account_lists()
                        && !config.rules.partitions.is_empty();
                    config.rules.require_association &= !database.is_partial;
                    self.log_changes(&config, &omissions);
                    self.omissions = omissions;
                    // One shared value compares equal to itself in constant time.
                    if config != *self.converted {
                        self.converted = Arc::new(config);
                    }
                }
                Err(error) => {
                    warn!(%error, "cannot convert Slurm's limits; keeping the previous ones")
                }
            }
        }
        self.inputs = Some(inputs);
        (self.converted.clone(), database)
    }

    fn log_changes(&self, new: &ExternalConfig, omissions: &[Omission]) {
        let known: BTreeSet<&str> = self.omissions.iter().map(|it| &*it.setting).collect();
        let unplanned = omissions.iter().filter(|it| !known.contains(&*it.setting));
        if let Some(settings) = format_names(unplanned.map(|it| it.setting.clone()).collect()) {
            info!("the plan leaves out these settings of Slurm's: {settings}");
        }
        let old = &*self.converted;
        let mut changed = BTreeSet::new();
        changed.extend(list_changed("", &old.rules.associations, &new.rules.associations));
        changed.extend(list_changed("account ", &old.accounts, &new.accounts));
        changed.extend(list_changed("user ", &old.users, &new.users));
        changed.extend(list_changed("QOS ", &old.qos, &new.qos));
        changed.extend(list_changed("QOS ", &old.rules.qos, &new.rules.qos));
        changed.extend(list_changed("QOS ", &old.qos_preemption, &new.qos_preemption));
        changed.extend(list_changed("partition ", &old.rules.partitions, &new.rules.partitions));
        changed.extend(list_changed("license ", &old.licenses, &new.licenses));
        if let Some(names) = format_names(changed).filter(|_| self.inputs.is_some()) {
            info!("Slurm's rules have changed for {names}");
        }
    }
}

/// The keys that were added, removed or given another value, each with `prefix`.
fn list_changed<K: Ord + Display, V: PartialEq>(
    prefix: &str,
    old: &BTreeMap<K, V>,
    new: &BTreeMap<K, V>,
) -> Vec<String> {
    let changed = old.keys().chain(new.keys()).filter(|key| old.get(key) != new.get(key));
    changed.map(|key| format!("{prefix}{key}")).collect()
}

/// `None` if `names` is empty.
fn format_names(names: BTreeSet<String>) -> Option<String> {
    let hidden_count = names.len().saturating_sub(MAX_LOGGED_NAMES);
    let rest = (hidden_count > 0).then(|| format!("{hidden_count} more"));
    let shown = names.into_iter().take(MAX_LOGGED_NAMES).chain(rest);
    shown.reduce(|list, name| format!("{list}; {name}"))
}

#[derive(Default)]
struct RulesPoller {
    /// The time of the last read of the database, and the latest transaction before it.
    last_read: Option<(Instant, Option<u64>)>,

    /// Kept so that an outage is logged only once.
    last_error: Option<String>,
}

impl RulesPoller {
    fn run(
        mut self,
        shared: &Mutex<Shared>,
        wakeups: &mpsc::Receiver<()>,
        done: &mpsc::SyncSender<()>,
    ) {
        loop {
            let started_at = Instant::now();
            let error = self.poll(shared).err().map(|error| error.to_string());
            match &error {
                _ if error == self.last_error => {}
                Some(error) => {
                    warn!(%error, "cannot read Slurm's limits; keeping the previous ones")
                }
                None => info!("reading Slurm's limits succeeded again"),
            }
            self.last_error = error;
            let _ = done.try_send(());
            let min_interval =
                if rate_limit::is_limited() { LIMITED_POLL_INTERVAL } else { MIN_POLL_INTERVAL };
            let interval = (started_at.elapsed() * POLL_INTERVAL_FACTOR)
                .clamp(min_interval, MAX_POLL_INTERVAL);
            thread::sleep(interval);
            let timeout = if self.last_error.is_some() {
                Duration::ZERO
            } else {
                MAX_POLL_INTERVAL - interval
            };
            if wakeups.recv_timeout(timeout) == Err(mpsc::RecvTimeoutError::Disconnected) {
                return;
            }
        }
    }

    fn poll(&mut self, shared: &Mutex<Shared>) -> Result<(), Error> {
        let lock = || shared.lock().unwrap_or_else(PoisonError::into_inner);
        let licenses = licenses::read_available()?;
        let config = lock().config.clone();
        lock().licenses = licenses;
        if database::is_configured(&config)
            && let Some(contents) = self.read_database_if_changed(&config)?
        {
            lock().database = Arc::new(contents);
        }
        Ok(())
    }

    fn read_database_if_changed(
        &mut self,
        config: &Config,
    ) -> Result<Option<DatabaseContents>, Error> {
        let latest = database::query_latest_transaction(FULL_READ_INTERVAL * 2);
        // If the log cannot be read, any poll may have missed a change.
        let is_current = |(at, known): (Instant, Option<u64>)| {
            at.elapsed() < FULL_READ_INTERVAL && latest.as_ref().is_ok_and(|id| *id <= known)
        };
        if self.last_read.is_some_and(is_current) {
            return Ok(None);
        }
        let contents = DatabaseContents::read(config)?;
        self.last_read = Some((Instant::now(), latest.unwrap_or_default()));
        Ok(Some(contents))
    }
}

/// Whether Slurm's pending reason `code` is a license or a limit that the core plans with too.
pub fn is_planned_limit(code: &str) -> bool {
    const UNPLANNED: [&str; 7] =
        ["Billing", "Energy", "BB", "Unknown", "GrpWall", "UsageThreshold", "PoweredUp"];
    let is_limit = ["Assoc", "QOS", "Max"].iter().any(|prefix| code.starts_with(prefix));
    let is_budget =
        code.contains("Grp") && code.contains("Minutes") && !code.contains("RunMinutes");
    code == "Licenses" || is_limit && !is_budget && !UNPLANNED.iter().any(|it| code.contains(it))
}
