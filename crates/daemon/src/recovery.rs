//! Restores the jobs of the previous daemon from the store, after a clean stop or a crash.

use std::fs;

use slotwise_api::resolve_system_path;
use slotwise_core::Time;
use slotwise_engine::Capabilities;
use slotwise_store::{JobRecord, Store};

use crate::config::Config;
use crate::jobs::{JobTable, Jobs};
use crate::persistence::load_snapshot;

pub fn recover_jobs(
    store: Store,
    config: &Config,
    capabilities: Capabilities,
    now: Time,
) -> anyhow::Result<Jobs> {
    let (snapshot_time, snapshot) = load_snapshot(&store)?.unzip();
    let table = JobTable::load(store)?;
    // The core's clock resumes from its last known time, so that a job that has ended since is
    // charged only until its end.
    let get_latest_time =
        |it: &JobRecord| it.run_state.run.as_ref().map_or(it.job.submitted, |run| run.start);
    let latest_time = table.iter().map(get_latest_time).chain(snapshot_time).max();
    let core = config.create_scheduler(latest_time.map_or(now, |time| time.min(now)))?;
    let mut jobs = Jobs::restore(core, table, snapshot, capabilities, read_boot_id())?;
    jobs.set_time(now);
    Ok(jobs)
}

/// Returns the first 32 bits of the kernel's random boot id.
fn read_boot_id() -> u32 {
    let id = fs::read_to_string(resolve_system_path("proc/sys/kernel/random/boot_id"))
        .unwrap_or_default();
    id.get(..8).and_then(|digits| u32::from_str_radix(digits, 16).ok()).unwrap_or_default()
}
