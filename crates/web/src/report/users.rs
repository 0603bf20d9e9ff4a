//! Compares each user's wait times between two schedules.

use rustc_hash::FxHashMap;
use serde::Serialize;
use slotwise_core::{Duration, Name};
use slotwise_replay::is_significant;

use super::schedule::JobSchedule;

/// The number of users that are listed in each of `gainers` and `losers`.
const MAX_NAMED: usize = 6;

#[derive(Serialize)]
pub struct Comparison {
    pub users: Counts,
    jobs: Counts,
    /// The greatest change first.
    gainers: Vec<WaitChange>,
    pub losers: Vec<WaitChange>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Counts {
    pub sooner: usize,
    pub same: usize,
    pub later: usize,
}

/// A user's mean wait, over their jobs that ran in both schedules.
#[derive(Clone, Serialize)]
pub struct WaitChange {
    pub user: Name,
    pub jobs: usize,
    pub before: Duration,
    pub after: Duration,
}

impl Counts {
    fn add(&mut self, before: Duration, after: Duration) {
        match is_significant(before, after) {
            false => self.same += 1,
            true if after < before => self.sooner += 1,
            true => self.later += 1,
        }
    }
}

pub fn compare_waits(before: JobSchedule, after: JobSchedule) -> Comparison {
    let (mut jobs, mut users) = (Counts::default(), Counts::default());
    let mut totals: FxHashMap<&Name, (usize, f64, f64)> = FxHashMap::default();
    let runs = before.jobs.iter().zip(before.times.iter().zip(after.times));
    for (job, times) in runs.filter(|(job, _)| before.calendar.is_measured(job)) {
        let (Some(before), Some(after)) = times else { continue };
        let (before, after) = (before.start - job.submitted, after.start - job.submitted);
        jobs.add(before, after);
        let total = totals.entry(&job.user).or_default();
        *total = (total.0 + 1, total.1 + before.as_f64(), total.2 + after.as_f64());
    }
    let change = |(user, (jobs, before, after)): (&Name, (usize, f64, f64))| {
        let mean = |total: f64| Duration((total / jobs as f64).round() as i64);
        WaitChange { user: user.clone(), jobs, before: mean(before), after: mean(after) }
    };
    let mut changes: Vec<WaitChange> = totals.into_iter().map(change).collect();
    changes.iter().for_each(|change| users.add(change.before, change.after));
    changes.retain(|change| is_significant(change.before, change.after));
    changes.sort_by_key(|change| (change.after.0 - change.before.0, change.user.clone()));
    let (gainers, losers) = changes.split_at(users.sooner);
    Comparison {
        users,
        jobs,
        gainers: gainers.iter().take(MAX_NAMED).cloned().collect(),
        losers: losers.iter().rev().take(MAX_NAMED).cloned().collect(),
    }
}
