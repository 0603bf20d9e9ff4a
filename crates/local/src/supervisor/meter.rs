//! The CPU time and memory that a job or a step uses.

use std::time::{Duration, Instant};

use slotwise_model::Usage;

use crate::cgroup::Cgroup;
use crate::processes;

const FIRST_SAMPLE_DELAY: Duration = Duration::from_millis(200);
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// Sampling uses at most 1 / `SAMPLE_COST_FACTOR` of a core.
const SAMPLE_COST_FACTOR: u32 = 50;

/// Accumulates the `rusage` of exited processes, each of which includes the children that it
/// reaped.
#[derive(Clone, Copy, Default)]
pub struct UsageTotals {
    user_us: u64,
    system_us: u64,
    peak_kb: u64,
}

impl UsageTotals {
    pub fn add(&mut self, rusage: &libc::rusage) {
        let micros = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
        self.user_us += micros(rusage.ru_utime);
        self.system_us += micros(rusage.ru_stime);
        self.peak_kb = self.peak_kb.max(rusage.ru_maxrss as u64);
    }

    pub fn to_usage(self) -> Usage {
        Usage {
            user_cpu_ms: Some(self.user_us / 1000),
            system_cpu_ms: Some(self.system_us / 1000),
            peak_memory_kb: Some(self.peak_kb),
            ..Usage::default()
        }
    }
}

/// Samples a job's total memory, because the kernel records only each process's own peak.
pub struct UsageMeter {
    pub totals: UsageTotals,
    pub next_sample_at: Instant,
}

impl UsageMeter {
    pub fn new(now: Instant) -> UsageMeter {
        UsageMeter { totals: UsageTotals::default(), next_sample_at: now + FIRST_SAMPLE_DELAY }
    }

    /// Takes a sample, and returns whether the job must be stopped for exceeding `limit_mb`.
    /// Returns false if it has a `cgroup`, where the kernel enforces the limit.
    pub fn sample_and_check_limit(
        &mut self,
        cgroup: Option<&Cgroup>,
        limit_mb: Option<u32>,
    ) -> bool {
        let started_at = Instant::now();
        let limit_kb = limit_mb.map_or(u64::MAX, |limit| u64::from(limit) << 10);
        let used_kb = match cgroup {
            Some(cgroup) => cgroup.read_memory_kb().unwrap_or(0),
            None => measure_memory_kb(limit_kb.min(self.totals.peak_kb)),
        };
        self.totals.peak_kb = self.totals.peak_kb.max(used_kb);
        self.next_sample_at =
            started_at + SAMPLE_INTERVAL.max(started_at.elapsed() * SAMPLE_COST_FACTOR);
        cgroup.is_none() && used_kb > limit_kb
    }
}

/// Returns an upper bound (RSS) up to `threshold_kb`, and the exact value (PSS) above it, so that
/// forked workers are not each charged for shared pages.
fn measure_memory_kb(threshold_kb: u64) -> u64 {
    let all = processes::list_descendants().into_iter();
    let sizes: Vec<_> = all.filter_map(|pid| Some((pid, processes::read_rss_kb(pid)?))).collect();
    let upper_bound = sizes.iter().map(|(_, size)| size).sum();
    if upper_bound <= threshold_kb || sizes.len() == 1 {
        return upper_bound;
    }
    // A process whose PSS is unreadable is counted by its RSS, unless it has exited meanwhile.
    let read_size_kb = |pid| processes::read_pss_kb(pid).or_else(|| processes::read_rss_kb(pid));
    sizes.into_iter().filter_map(|(pid, _)| read_size_kb(pid)).sum()
}
