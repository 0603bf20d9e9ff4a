//! The usage that one cycle holds for the jobs with a reservation, so that no other job consumes
//! their quota.

use rustc_hash::FxHashMap;

use super::Quotas;
use crate::{JobRef, Time};

#[derive(Debug, Default)]
pub(crate) struct ReservedUsage {
    by_counter: FxHashMap<usize, Vec<ReservedEntry>>,
}

#[derive(Debug)]
struct ReservedEntry {
    job: JobRef,
    amount: u64,
    /// `None` if the reservation is not guaranteed.
    guaranteed_start: Option<Time>,
}

impl ReservedUsage {
    pub fn insert(&mut self, quotas: &Quotas, job: JobRef, guaranteed_start: Option<Time>) {
        for quota in quotas.iter() {
            let entry = ReservedEntry { job, amount: quota.requested, guaranteed_start };
            self.by_counter.entry(quota.counter).or_default().push(entry);
        }
    }

    pub fn remove(&mut self, quotas: &Quotas, job: JobRef) {
        for quota in quotas.iter() {
            let entries = self.by_counter.entry(quota.counter);
            entries.and_modify(|entries| entries.retain(|it| it.job != job));
        }
    }

    pub fn clear(&mut self) {
        self.by_counter.clear();
    }

    /// The reserved amount that competes with a job that ends at `end`.
    pub(super) fn sum_before(&self, counter: usize, end: Time) -> u64 {
        let entries = self.by_counter.get(&counter).filter(|_| end > Time::MIN);
        let Some(entries) = entries else { return 0 };
        // A reservation with no guarantee survives only while all of them fit within the limit.
        let counts_all = entries.iter().any(|entry| entry.guaranteed_start.is_none());
        let counted = entries.iter().filter(|it| counts_all || it.guaranteed_start < Some(end));
        counted.map(|entry| entry.amount).fold(0, u64::saturating_add)
    }
}
