//! Models future job arrivals by replaying recent submissions.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::{Duration, Job, Time};

const DAY: Duration = Duration::days(1);
const HISTORY_DAYS: i64 = 7;
const MAX_HISTORY_JOBS: usize = 20_000;
/// Bursts tend to continue, so each sample begins by replaying the last this many hours.
const BURST_REPLAY_HOURS: [i64; 5] = [0, 1, 2, 4, 8];

/// Recent jobs, sorted by submission time.
#[derive(Clone, Debug, Default)]
pub(super) struct ArrivalHistory(VecDeque<Arc<Job>>);

impl ArrivalHistory {
    pub fn add(&mut self, job: &Arc<Job>) {
        let is_stale =
            |old: &Arc<Job>| job.submitted - old.submitted > Duration::days(HISTORY_DAYS + 1);
        while self.0.len() >= MAX_HISTORY_JOBS || self.0.front().is_some_and(is_stale) {
            self.0.pop_front();
        }
        // An external scheduler's jobs may be discovered out of order.
        let index = self.0.partition_point(|old| old.submitted <= job.submitted);
        self.0.insert(index, job.clone());
    }

    /// Returns the arrivals of sample `sample_index`: a replay of the last hours, then of the last
    /// days at the same times of day. A period is replayed only if the history covers all of it.
    pub fn replay(&self, now: Time, sample_index: u64) -> impl Iterator<Item = (Time, &Job)> {
        let history_duration = self.0.front().map_or(Duration::ZERO, |first| now - first.submitted);
        let burst_duration =
            Duration::hours(BURST_REPLAY_HOURS[sample_index as usize % BURST_REPLAY_HOURS.len()]);
        let burst_duration =
            if burst_duration <= history_duration { burst_duration } else { Duration::ZERO };
        let days = (history_duration.0 / DAY.0).min(HISTORY_DAYS);
        let period = Duration::days(1 + sample_index as i64 % days.max(1));
        let is_repeated = days > 0 && self.iter_shifted(now, period, period).next().is_some();
        let repetitions = (1..).take_while(move |_| is_repeated);
        let later = repetitions.flat_map(move |repetition| {
            self.iter_shifted(now, period, Duration(period.0 * repetition))
        });
        self.iter_shifted(now, burst_duration, burst_duration)
            .chain(later.skip_while(move |(time, _)| *time <= now + burst_duration))
    }

    /// Returns the jobs of the last `period`, with submission times delayed by `shift`.
    fn iter_shifted(
        &self,
        now: Time,
        period: Duration,
        shift: Duration,
    ) -> impl Iterator<Item = (Time, &Job)> {
        let first = self.0.partition_point(|job| job.submitted + period <= now);
        self.0.range(first..).map(move |job| (job.submitted + shift, &**job))
    }
}
