//! Benchmark of scheduling latency on a full cluster with a long queue: `cargo bench -p
//! slotwise-core`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::error::Error;
use std::sync::Arc;
use std::time::{Duration as StdDuration, Instant};

use slotwise_core::{
    Cluster, Cpus, Decision, Duration, GpuGroup, Job, JobId, JobRef, Node, Outcome, Policy,
    Request, Scheduler, Time,
};

const EVENTS: usize = 500;

type BenchResult<T> = Result<T, Box<dyn Error>>;

struct Benchmark {
    scheduler: Scheduler,
    rng: fastrand::Rng,
    user_count: usize,
    last_id: u64,
    end_times: BinaryHeap<Reverse<(Time, JobRef)>>,
}

impl Benchmark {
    /// Builds a full cluster of `node_count` 8-GPU nodes with staggered job starts and
    /// `pending_count` pending jobs.
    fn new(node_count: usize, pending_count: usize) -> BenchResult<Benchmark> {
        let node = |number| Node {
            name: format!("gpu{number}").into(),
            cpus: 64,
            memory_mb: 512_000,
            gpus: vec![GpuGroup { model: None, count: 8, memory_mb: None }],
            ..Node::default()
        };
        let cluster = Cluster::new((0..node_count).map(node).collect())?;
        let mut bench = Benchmark {
            scheduler: Scheduler::new(cluster, Policy::default(), Time(0))?,
            rng: fastrand::Rng::with_seed(1),
            user_count: node_count / 10,
            last_id: 0,
            end_times: BinaryHeap::new(),
        };
        while bench.scheduler.pending_count() < pending_count {
            let now = bench.scheduler.now() + Duration(60);
            while let Some(&Reverse((_, job))) =
                bench.end_times.peek().filter(|next| next.0.0 <= now)
            {
                bench.end_times.pop();
                bench.scheduler.finish(job, Outcome::Succeeded, now);
            }
            bench.run_cycle(now);
            let missing_count = pending_count - bench.scheduler.pending_count();
            (0..missing_count.min(node_count / 10)).try_for_each(|_| bench.submit(now))?;
        }
        bench.run_cycle(bench.scheduler.now());
        while bench.scheduler.pending_count() < pending_count {
            bench.submit(bench.scheduler.now())?;
        }
        Ok(bench)
    }

    /// Submits a random job of 1 GPU to 16 nodes, with a time limit of 10 minutes to 3 days.
    fn submit(&mut self, now: Time) -> BenchResult<()> {
        let (nodes, gpus) = match self.rng.u32(..16) {
            0..6 => (1, 1),
            6..8 => (1, 2),
            8..10 => (1, 4),
            10..13 => (1, 8),
            _ => (2 << self.rng.u32(..4), 8),
        };
        let cpus = Cpus::Exactly(u32::from(gpus) << self.rng.u32(1..=3));
        self.last_id += 1;
        let job = Job {
            id: JobId(self.last_id),
            user: format!("user{}", self.rng.usize(..self.user_count)).into(),
            submitted: now,
            request: Request { nodes, gpus, cpus, ..Request::default() },
            time_limit: Some(Duration::minutes((10.0 * 432f64.powf(self.rng.f64())) as i64)),
            ..Job::default()
        };
        self.scheduler.submit(Arc::new(job), now)?;
        Ok(())
    }

    fn run_cycle(&mut self, now: Time) {
        for decision in self.scheduler.run_cycle(now) {
            if let Decision::Start(job, _) = decision {
                let limit = self.scheduler.get_job(job).and_then(|job| job.time_limit);
                let run_time = limit.unwrap_or_default().scaled(self.rng.f64());
                self.end_times.push(Reverse((now + run_time, job)));
            }
        }
    }

    fn submit_and_schedule(&mut self) -> BenchResult<()> {
        let now = self.scheduler.now();
        self.submit(now)?;
        self.run_cycle(now);
        Ok(())
    }

    fn finish_and_schedule(&mut self) -> BenchResult<()> {
        let Reverse((end, job)) = self.end_times.pop().ok_or("nothing is running")?;
        self.scheduler.finish(job, Outcome::Succeeded, end);
        self.run_cycle(self.scheduler.now());
        Ok(())
    }
}

fn measure_time<T>(operation: impl FnOnce() -> T) -> (T, StdDuration) {
    let start = Instant::now();
    (operation(), start.elapsed())
}

fn read_peak_memory() -> BenchResult<String> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kilobytes: u64 = line.unwrap_or_default().trim().trim_end_matches(" kB").parse()?;
    Ok(format!("{} MB", kilobytes / 1024))
}

fn main() -> BenchResult<()> {
    println!(
        "| Nodes | Waiting | Planned | Whole plan | Pass after a submission | Pass after an end | Peak memory |"
    );
    println!("| --- | --- | --- | --- | --- | --- | --- |");
    let max_nodes = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(10_000);
    for nodes in [max_nodes / 10, max_nodes] {
        let pending_count = nodes * 10;
        let mut bench = Benchmark::new(nodes, pending_count)?;
        let (plan, plan_time) = measure_time(|| bench.scheduler.plan_all());
        let mut cycle_times = [Vec::new(), Vec::new()];
        for _ in 0..EVENTS {
            for (times, event) in cycle_times
                .iter_mut()
                .zip([Benchmark::submit_and_schedule, Benchmark::finish_and_schedule])
            {
                let (result, time) = measure_time(|| event(&mut bench));
                result?;
                times.push(time);
            }
        }
        let [submission, end] = cycle_times.map(|mut times| {
            times.sort_unstable();
            format!("{:.2?}, p99 {:.2?}", times[EVENTS / 2], times[EVENTS * 99 / 100])
        });
        let (planned_count, memory) = (plan.len(), read_peak_memory()?);
        println!(
            "| {nodes} | {pending_count} | {planned_count} | {plan_time:.2?} | {submission} | {end} | {memory} |"
        );
    }
    Ok(())
}
