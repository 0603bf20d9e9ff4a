//! A part of the trace, and the resampled copies on which candidates are also replayed.

use crate::workload::scale_arrival_rate;
use crate::{ClusterSize, Experiment};

/// A larger increase would turn a lightly used cluster into a different kind of site.
const MAX_HIGHER_LOAD: f64 = 1.25;

pub(super) struct Workload {
    pub recorded: Experiment,
    /// The multiplier of the arrival rate that halves the idle capacity, which about doubles the
    /// queue. Demand grows, and values that are best for a short queue can starve jobs in a long one.
    pub higher_load: f64,
}

impl Workload {
    pub fn new(recorded: Experiment) -> Workload {
        let (jobs, scale) =
            (&recorded.trace.jobs, ClusterSize::from_cluster(&recorded.site.cluster));
        let period =
            jobs.first().zip(jobs.last()).map(|(a, b)| (b.submitted - a.submitted).as_f64());
        let capacity = if scale.counts_gpus { scale.gpus } else { scale.cpus } as f64;
        let work: f64 = jobs.iter().map(|job| scale.compute_work(job)).sum();
        let utilization = work / (capacity * period.unwrap_or(0.0)).max(1.0);
        Workload { higher_load: compute_higher_load(utilization), recorded }
    }

    pub fn resample(&self, seed: u64, at_higher_load: bool) -> Experiment {
        let mut copy = self.recorded.resample(seed);
        if at_higher_load {
            scale_arrival_rate(&mut copy.trace.jobs, &mut copy.calendar, self.higher_load);
        }
        copy
    }
}

fn compute_higher_load(utilization: f64) -> f64 {
    ((1.0 + utilization) / 2.0 / utilization).clamp(1.0, MAX_HIGHER_LOAD)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn higher_load_halves_the_idle_capacity_within_bounds() {
        assert_eq!(
            [0.0, 0.5, 0.8, 1.0, 3.0].map(compute_higher_load),
            [1.25, 1.25, 1.125, 1.0, 1.0]
        );
    }
}
