//! Indexes of the running jobs.

use std::collections::BTreeSet;

use crate::admission::Admission;
use crate::jobs::RunningJob;
use crate::{JobRef, StartKind, Time};

#[derive(Clone, Debug, Default)]
pub(crate) struct RunningIndex {
    by_planned_end: BTreeSet<(Time, JobRef)>,
    /// The jobs that could be preempted, by tier.
    preemptible: BTreeSet<(i32, JobRef)>,
    /// The jobs that use or have borrowed from the interactive pool.
    pool_jobs: BTreeSet<JobRef>,
    externally_preemptible: BTreeSet<JobRef>,
    /// The jobs that may be inside an advance reservation.
    reservation_jobs: BTreeSet<JobRef>,
}

impl RunningIndex {
    pub fn insert(&mut self, id: JobRef, admission: &Admission, running: &RunningJob) {
        self.by_planned_end.insert((running.end, id));
        if matches!(running.run.kind, StartKind::FromPool | StartKind::Borrowed) {
            self.pool_jobs.insert(id);
        }
        if running.is_externally_preemptible {
            self.externally_preemptible.insert(id);
        }
        if matches!(running.run.kind, StartKind::InReservation | StartKind::External)
            && admission.iter_reservation_indexes().next().is_some()
        {
            self.reservation_jobs.insert(id);
        }
        if admission.is_preemptible() && running.preemption_deadline.is_none() {
            self.preemptible.insert((admission.max_tier(), id));
        }
    }

    /// `admission` and `running` must be as they were when the job was inserted.
    pub fn remove(&mut self, id: JobRef, admission: &Admission, running: &RunningJob) {
        self.by_planned_end.remove(&(running.end, id));
        for jobs in
            [&mut self.pool_jobs, &mut self.externally_preemptible, &mut self.reservation_jobs]
        {
            jobs.remove(&id);
        }
        if admission.is_preemptible() {
            self.preemptible.remove(&(admission.max_tier(), id));
        }
    }

    pub fn len(&self) -> usize {
        self.by_planned_end.len()
    }

    /// Iterates by planned end, earliest first.
    pub fn iter(&self) -> impl Iterator<Item = (Time, JobRef)> {
        self.by_planned_end.iter().copied()
    }

    /// Returns a job whose planned end is not after `now`.
    #[inline]
    pub fn find_overrun(&self, now: Time) -> Option<JobRef> {
        self.by_planned_end.first().filter(|(end, _)| *end <= now).map(|(_, job)| *job)
    }

    pub fn has_preemptible_jobs(&self) -> bool {
        !self.preemptible.is_empty()
    }

    /// Iterates by tier, lowest first.
    pub fn iter_preemptible(&self) -> impl Iterator<Item = (i32, JobRef)> {
        self.preemptible.iter().copied()
    }

    pub fn iter_externally_preemptible(&self) -> impl Iterator<Item = JobRef> {
        self.externally_preemptible.iter().copied()
    }

    pub fn iter_reservation_jobs(&self) -> impl Iterator<Item = JobRef> {
        self.reservation_jobs.iter().copied()
    }

    pub fn iter_pool_jobs(&self) -> impl Iterator<Item = JobRef> {
        self.pool_jobs.iter().copied()
    }
}
