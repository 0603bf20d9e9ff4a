//! The controller's configuration.

use std::collections::BTreeMap;

use slotwise_core::Duration;
use slotwise_engine::Visibility;

use crate::command::run_scontrol;
use crate::{Error, rate_limit};

/// The output of `scontrol show config`, by lowercase key.
#[derive(Clone, Debug, Default)]
pub struct Config(BTreeMap<String, String>);

impl Config {
    pub fn read() -> Result<Config, Error> {
        let config = Config::parse(&run_scontrol(["show", "config"])?);
        rate_limit::configure(&config);
        Ok(config)
    }

    pub fn parse(text: &str) -> Config {
        let pairs = text.lines().rev().filter_map(|line| line.split_once('='));
        Config(pairs.map(|(key, value)| (key.trim().to_lowercase(), value.trim().into())).collect())
    }

    pub fn get(&self, key: &str) -> &str {
        self.0
            .get(&key.to_lowercase())
            .and_then(|value| super::values::non_null(value))
            .unwrap_or_default()
    }

    /// Parses the leading number of a value such as `30 sec`.
    pub fn get_number(&self, key: &str) -> Option<u64> {
        self.get(key).split(' ').next()?.parse().ok()
    }

    pub fn get_items(&self, key: &str) -> impl Iterator<Item = &str> {
        self.get(key).split(',').map(str::trim).filter(|item| !item.is_empty())
    }

    pub fn has_item(&self, key: &str, item: &str) -> bool {
        self.get_items(key).any(|listed| listed.eq_ignore_ascii_case(item))
    }

    /// The number in the item `name=NUMBER` of the list `key`.
    pub fn get_parameter(&self, key: &str, name: &str) -> Option<u64> {
        let mut pairs = self.get_items(key).filter_map(|item| item.split_once('='));
        pairs.find(|(own, _)| own.eq_ignore_ascii_case(name))?.1.parse().ok()
    }

    /// How long a job that Slurm's main scheduler does not reach may wait to be evaluated.
    pub fn get_evaluation_time(&self) -> Duration {
        let get_interval =
            |name, default| self.get_parameter("SchedulerParameters", name).unwrap_or(default);
        // One interval of the backfill scheduler, and as long again for its cycle.
        let backfill_time = 2 * get_interval("bf_interval", 30);
        let is_backfill = self.get("SchedulerType").ends_with("backfill");
        let seconds = if is_backfill { backfill_time } else { get_interval("sched_interval", 60) };
        Duration(seconds.min(3600) as i64 + 10)
    }

    /// Before 23.02, Slurm by default lists no cloud node that is powered down.
    pub fn hides_cloud_nodes(&self) -> bool {
        self.get("SLURM_VERSION") < "23.02"
            && !self.get("ResumeProgram").is_empty()
            && !self.has_item("PrivateData", "cloud")
    }

    pub fn has_block_topology(&self) -> bool {
        self.get("TopologyPlugin").ends_with("block")
    }

    /// If false, jobs share a node's memory without limit, whatever they request.
    pub fn is_memory_consumable(&self) -> bool {
        self.get("SelectTypeParameters").to_uppercase().contains("MEMORY")
    }

    /// If false, each thread of a core can be allocated to a different job.
    pub fn allocates_whole_cores(&self) -> bool {
        !self.get("SelectTypeParameters").to_uppercase().contains("CR_CPU")
    }

    /// The time between the SIGTERM and the SIGKILL with which Slurm stops a job.
    pub fn kill_wait(&self) -> Duration {
        Duration(self.get_number("KillWait").unwrap_or(30) as i64)
    }

    /// The interval between samples of a job's memory, or `None` if Slurm does not gather job
    /// usage.
    pub fn get_sampling_interval(&self) -> Option<Duration> {
        let parse_task_frequency =
            |item: &str| item.strip_prefix("task=").unwrap_or(item).parse().ok();
        let interval =
            self.get_items("JobAcctGatherFrequency").find_map(parse_task_frequency).unwrap_or(30);
        let is_enabled = !["", "jobacct_gather/none"].contains(&self.get("JobAcctGatherType"));
        is_enabled.then_some(if interval > 0 { Duration(interval) } else { Duration::MAX })
    }

    /// The uid of `SlurmUser`, which is printed as `slurm(64030)`.
    fn slurm_uid(&self) -> Option<u32> {
        self.get("SlurmUser").rsplit_once('(')?.1.strip_suffix(')')?.parse().ok()
    }

    /// Whether this process runs as root or `SlurmUser`.
    pub fn is_privileged_user(&self) -> bool {
        let uid = rustix::process::geteuid();
        uid.is_root() || self.slurm_uid() == Some(uid.as_raw())
    }
}

/// Converts the items of `PrivateData` to a [`Visibility`].
pub fn parse_private_data<'a>(items: impl Iterator<Item = &'a str>) -> Visibility {
    let mut visibility = Visibility::default();
    for item in items {
        match &*item.to_lowercase() {
            "jobs" => visibility.private_jobs = true,
            "usage" | "users" | "accounts" => visibility.private_usage = true,
            "nodes" | "partitions" => visibility.private_nodes = true,
            "reservations" => visibility.private_reservations = true,
            _ => {}
        }
    }
    visibility
}
