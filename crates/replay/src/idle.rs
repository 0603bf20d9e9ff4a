//! Idle time, by cause.

use serde::Serialize;
use slotwise_core::Time;
use slotwise_core::insight::IdleCause;
use slotwise_formats::trace::TraceJob;

use crate::{Observer, Step};

/// Accumulates all unallocated resource time over the period in which utilization is measured.
#[derive(Clone, Debug)]
pub struct IdleTime {
    totals: [IdleTotal; IdleCause::ALL.len()],
    /// Idle (GPUs, cores) by cause since the last step.
    idle: [(u64, u64); IdleCause::ALL.len()],
    since: Option<Time>,
    until: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct IdleTotal {
    pub cause: IdleCause,
    pub gpu_seconds: u64,
    pub cpu_seconds: u64,
}

impl IdleTime {
    /// Measures until the last submission, after which the cluster only drains. If all jobs were
    /// submitted at once, measures the whole replay.
    pub fn from_jobs(jobs: &[TraceJob]) -> IdleTime {
        let until = match jobs {
            [first, .., last] if first.submitted < last.submitted => last.submitted,
            _ => Time::MAX,
        };
        let zero_total = |cause| IdleTotal { cause, gpu_seconds: 0, cpu_seconds: 0 };
        IdleTime {
            totals: IdleCause::ALL.map(zero_total),
            idle: Default::default(),
            since: None,
            until,
        }
    }

    pub fn totals(&self) -> Vec<IdleTotal> {
        self.totals.into()
    }
}

impl Observer for IdleTime {
    fn after_cycle(&mut self, step: &Step<'_>) {
        if step.now > self.until {
            return;
        }
        let seconds = self.since.replace(step.now).map_or(0, |since| (step.now - since).0 as u64);
        for (total, (gpus, cpus)) in self.totals.iter_mut().zip(std::mem::take(&mut self.idle)) {
            total.gpu_seconds = total.gpu_seconds.saturating_add(gpus.saturating_mul(seconds));
            total.cpu_seconds = total.cpu_seconds.saturating_add(cpus.saturating_mul(seconds));
        }
        for (_, part) in step.scheduler.explain_idle_resources() {
            let (gpus, cpus) = &mut self.idle[part.cause as usize];
            *gpus += u64::from(part.gpus);
            *cpus += u64::from(part.cpus);
        }
    }
}
