//! Returns a cluster to Slurm's own scheduling. Needs neither a daemon nor a daemon's state.

use std::collections::BTreeMap;

use crate::Error;
use crate::read::markers::{Setting, Settings, has_saved_settings};
use crate::read::{Phase, Queue, Scope};
use crate::steer::{JobUpdate, open_gates};

/// Jobs start, end and arrive while the queue is being restored, so failed updates are retried.
const MAX_ATTEMPTS: usize = 3;

#[derive(Debug, Default)]
pub struct HandBackSummary {
    pub gates_opened: usize,
    pub jobs_restored: usize,
    /// The number of running jobs that stay pinned, because Slurm does not allow changing their
    /// node lists.
    pub still_pinned: usize,
}

/// Deletes every gate and restores all jobs. A daemon that finds its gate deleted stops steering.
pub fn hand_back() -> Result<HandBackSummary, Error> {
    let gates_opened = open_gates()?.into();
    Ok(HandBackSummary { gates_opened, ..restore_jobs()? })
}

pub fn restore_jobs() -> Result<HandBackSummary, Error> {
    let (mut queue, mut jobs_restored, mut attempt_count) = (Queue::default(), 0, 0);
    loop {
        queue.refresh(Scope::All)?;
        let mut targets_by_update: BTreeMap<JobUpdate, Vec<String>> = BTreeMap::new();
        let (mut failure, mut single_count) = (None, 0);
        for (_, row) in queue.iter().filter(|(job, row)| queue.get_leader(row).job() == *job) {
            match JobUpdate::restore(row) {
                // `scontrol` changes the node list of only one job at a time.
                Some(update) if has_saved_settings(row) || row.get_heterogeneous_id().is_some() => {
                    failure = update.apply_to(row, &queue).err().or(failure);
                    single_count += 1;
                }
                Some(update) => {
                    targets_by_update.entry(update).or_default().push(JobUpdate::format_target(row))
                }
                None => {}
            }
        }
        for (update, targets) in &targets_by_update {
            failure = update.apply_to_all(targets).err().or(failure);
        }
        jobs_restored = jobs_restored
            .max(single_count + targets_by_update.values().map(Vec::len).sum::<usize>());
        attempt_count += 1;
        match failure {
            Some(error) if attempt_count == MAX_ATTEMPTS => return Err(error),
            Some(_) => continue,
            None => break,
        }
    }
    let running = queue.iter().filter(|(_, row)| row.phase() == Phase::Running);
    let saved = running.filter_map(|(_, row)| Settings::from_comment(row));
    let still_pinned = saved
        .filter(|it| it.contains(Setting::RequiredNodes) || it.contains(Setting::ExcludedNodes))
        .count();
    Ok(HandBackSummary { jobs_restored, still_pinned, ..HandBackSummary::default() })
}
