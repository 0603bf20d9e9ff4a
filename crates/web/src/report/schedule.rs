//! The run times of the jobs of a trace.

use slotwise_core::Policy;
use slotwise_formats::trace::TraceJob;
use slotwise_replay::{Calendar, Interval};

/// When each job ran, in the recorded history or under a policy.
#[derive(Clone, Copy)]
pub struct JobSchedule<'a> {
    pub jobs: &'a [TraceJob],
    pub times: &'a [Option<Interval>],
    /// Determines the share targets.
    pub policy: &'a Policy,
    pub calendar: &'a Calendar,
}

impl<'a> JobSchedule<'a> {
    pub fn iter_started(self) -> impl Iterator<Item = (&'a TraceJob, Interval)> {
        self.jobs.iter().zip(self.times).filter_map(|(job, time)| Some((job, (*time)?)))
    }

    /// Omits the jobs of the warm-up and of reservations.
    pub fn iter_measured(self) -> impl Iterator<Item = (&'a TraceJob, Interval)> {
        self.iter_started().filter(move |(job, _)| self.calendar.is_measured(job))
    }
}
