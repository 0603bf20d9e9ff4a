//! The four baseline presets produce exactly the schedules of a reference simulator.

use fastrand::Rng;
use slotwise_core::{Duration, Memory, Time};

use super::for_each_seed;
use crate::scenario::*;

const USERS: usize = 5;
const GPUS: i64 = 8;
const WEEK: f64 = 7.0 * 86_400.0;

#[derive(Clone, Copy)]
struct Job {
    user: usize,
    submitted: i64,
    run_time: i64,
    limit: i64,
    nodes: usize,
    gpus: i64,
}

/// Start time and node indices.
type Placement = (i64, Vec<usize>);

/// Allocations on one node, as (start, end, GPU count).
type GpuIntervals = Vec<(i64, i64, i64)>;

struct ReferenceSimulator<'a> {
    jobs: &'a [Job],
    nodes: usize,
    by_priority: bool,
    reservations: usize,
    backfill_enabled: bool,
    placements: Vec<Option<Placement>>,
}

impl ReferenceSimulator<'_> {
    fn run(mut self) -> Vec<Option<Placement>> {
        let mut now = -1;
        loop {
            let ends = self.iter_started().map(|(job, (start, _))| start + job.run_time);
            let events = ends.chain(self.jobs.iter().map(|job| job.submitted));
            let Some(next) = events.filter(|time| *time > now).min() else {
                return self.placements;
            };
            now = next;
            self.run_cycle(now);
        }
    }

    fn iter_started(&self) -> impl Iterator<Item = (&Job, &Placement)> {
        self.jobs
            .iter()
            .zip(&self.placements)
            .filter_map(|(job, placement)| Some((job, placement.as_ref()?)))
    }

    fn run_cycle(&mut self, now: i64) {
        let mut intervals = vec![GpuIntervals::new(); self.nodes];
        for (job, placement) in
            self.iter_started().filter(|(job, (start, _))| start + job.run_time > now)
        {
            allocate(&mut intervals, job, placement);
        }
        let mut reserved = 0;
        for index in self.sort_queue(now) {
            let job = &self.jobs[index];
            if let Some(placement) = find_placement(&intervals, job, now) {
                allocate(&mut intervals, job, self.placements[index].insert(placement));
            } else if reserved < self.reservations {
                let mut ends: Vec<i64> =
                    intervals.iter().flatten().map(|(_, end, _)| *end).collect();
                ends.sort_unstable();
                ends.dedup();
                let placement =
                    ends.into_iter().find_map(|end| find_placement(&intervals, job, end));
                allocate(&mut intervals, job, &placement.expect("the cluster is empty in the end"));
                reserved += 1;
            } else if !self.backfill_enabled {
                return;
            }
        }
    }

    fn sort_queue(&self, now: i64) -> Vec<usize> {
        let decay_factor = |time: i64| (-((now - time.min(now)) as f64) / WEEK).exp2();
        let mut usage = [0.0; USERS];
        for (job, (start, _)) in self.iter_started() {
            let size = job.nodes as f64 * job.gpus as f64;
            usage[job.user] += size * (decay_factor(start + job.run_time) - decay_factor(*start));
        }
        let priority = |job: &Job| {
            let lower_usage_count = usage.iter().filter(|other| **other < usage[job.user]).count();
            10_000.0 * (1.0 - lower_usage_count as f64 / USERS as f64)
                + 1000.0 * ((now - job.submitted) as f64 / WEEK).min(1.0)
                + 1000.0 * (job.nodes as f64 * job.gpus as f64) / (self.nodes as f64 * GPUS as f64)
        };
        let is_pending =
            |index: &usize| self.placements[*index].is_none() && self.jobs[*index].submitted <= now;
        let mut queue: Vec<usize> = (0..self.jobs.len()).filter(is_pending).collect();
        if self.by_priority {
            queue.sort_by(|a, b| priority(&self.jobs[*b]).total_cmp(&priority(&self.jobs[*a])));
        }
        queue
    }
}

fn allocate(intervals: &mut [GpuIntervals], job: &Job, (start, nodes): &Placement) {
    nodes.iter().for_each(|node| intervals[*node].push((*start, start + job.limit, job.gpus)));
}

/// Returns the lowest-numbered nodes with enough free GPUs from `start` for the whole time limit.
fn find_placement(intervals: &[GpuIntervals], job: &Job, start: i64) -> Option<Placement> {
    let has_capacity = |node: &usize| {
        let node_intervals = intervals[*node].iter();
        let used = |time| {
            node_intervals
                .clone()
                .filter(|it| it.0 <= time && time < it.1)
                .map(|it| it.2)
                .sum::<i64>()
        };
        let interval_starts = node_intervals
            .clone()
            .map(|it| it.0)
            .filter(|it| (start..start + job.limit).contains(it));
        [start].into_iter().chain(interval_starts).all(|time| used(time) + job.gpus <= GPUS)
    };
    let nodes: Vec<usize> = (0..intervals.len()).filter(has_capacity).take(job.nodes).collect();
    (nodes.len() == job.nodes).then_some((start, nodes))
}

fn generate_workload(rng: &mut Rng, nodes: usize) -> Vec<Job> {
    let mut submitted = 0;
    let job = |_| {
        submitted += rng.i64(0..4000) * i64::from(rng.bool());
        let limit = 600 * rng.i64(1..30);
        let run_time = if rng.bool() { limit } else { rng.i64(1..=limit) };
        let (user, gpus) = (rng.usize(..USERS), rng.i64(1..=10).min(GPUS));
        let max_nodes = rng.usize(1..=nodes);
        Job { user, submitted, run_time, limit, nodes: rng.usize(1..=max_nodes), gpus }
    };
    (0..40).map(job).collect()
}

fn simulate_preset(preset: &str, jobs: &[Job], nodes: usize) -> Vec<Option<Placement>> {
    let mut scenario =
        Scenario::new(build_gpu_nodes(&format!("n[1-{nodes}]")), &format!("preset = '{preset}'"));
    (0..USERS).for_each(|user| scenario.scheduler.declare_user(&user.to_string().into(), None));
    for batch in jobs.chunk_by(|a, b| a.submitted == b.submitted) {
        scenario.advance_to(Time(batch[0].submitted));
        for arrival in batch {
            let mut spec = new_job(&arrival.user.to_string())
                .nodes(arrival.nodes as u32)
                .gpus(arrival.gpus as u16);
            (spec.job.time_limit, spec.run_time) =
                (Some(Duration(arrival.limit)), Some(Duration(arrival.run_time)));
            scenario.add_job(spec.with(|job| job.request.memory = Memory::PerNode(0)));
        }
        scenario.run_cycle();
    }
    scenario.run_to_completion();
    let runs = scenario.specs.keys().map(|id| scenario.get_last_run(*id));
    runs.map(|run| Some((run.start.0, run.allocation.iter().map(|it| it.0.index()).collect())))
        .collect()
}

#[test]
fn baseline_presets_match_the_reference_simulator() {
    for_each_seed(10, |seed| {
        let nodes = [1, 2, 5, 12, 80][seed as usize % 5];
        let jobs = &generate_workload(&mut Rng::with_seed(seed), nodes);
        for (preset, by_priority, reservations, backfill_enabled) in [
            ("fifo", false, 0, false),
            ("easy", false, 1, true),
            ("multifactor", true, 500, false),
            ("multifactor-shallow", true, 1, true),
        ] {
            let placements = vec![None; jobs.len()];
            let reference = ReferenceSimulator {
                jobs,
                nodes,
                by_priority,
                reservations,
                backfill_enabled,
                placements,
            };
            let schedules = simulate_preset(preset, jobs, nodes).into_iter().zip(reference.run());
            for (index, (actual, expected)) in schedules.enumerate() {
                assert_eq!(actual, expected, "job {} under {preset}", index + 1);
            }
        }
    });
}
