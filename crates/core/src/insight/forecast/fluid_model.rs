//! Extrapolates start times beyond the end of a simulation. The remaining queue is modelled as a
//! fluid that drains at its partition's last throughput, shared equally among users.

use rustc_hash::FxHashMap;

use crate::insight::simulation::{Simulation, WorkloadModel};
use crate::jobs::{BlockReason, Task, TaskState};
use crate::{Duration, JobRef, Scheduler, Time};

/// A partition index, and whether the jobs use GPUs.
type QueueId = (usize, bool);

/// Work is measured in whole-cluster seconds.
#[derive(Default)]
struct FluidQueue {
    rate: f64,
    /// Pending work by user, or under one key if the priority order ignores fair share.
    work_by_user: FxHashMap<usize, f64>,
    /// The values of `work_by_user` in ascending order, each with the sum of those before it.
    totals: Vec<(f64, f64)>,
}

impl FluidQueue {
    fn compute_prefix_sums(&mut self) {
        self.totals = self.work_by_user.values().map(|total| (*total, 0.0)).collect();
        self.totals.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut sum = 0.0;
        for (total, before) in &mut self.totals {
            (*before, sum) = (sum, sum + *total);
        }
    }

    /// Returns the time until every user has received `work`, or all their pending work if that is
    /// less.
    fn compute_drain_time(&self, work: f64) -> Duration {
        let drained_count =
            self.totals.partition_point(|(total, _)| *total < work).min(self.totals.len() - 1);
        let total_work =
            self.totals[drained_count].1 + work * (self.totals.len() - drained_count) as f64;
        Duration((total_work / if self.rate > 0.0 { self.rate } else { 1.0 }) as i64)
    }
}

/// The position of a pending job or array in its user's stream of work.
struct StreamPosition {
    queue_id: QueueId,
    work_before: f64,
    work: f64,
    run_time: Duration,
}

/// Adds an estimate to `starts` for each of `jobs` that has none and is expected to start.
pub(super) fn extrapolate_starts(
    simulation: &mut Simulation<impl WorkloadModel>,
    jobs: &[JobRef],
    starts: &mut FxHashMap<JobRef, Time>,
) {
    let from = simulation.runs.peek_end_time().unwrap_or(simulation.scheduler.now());
    let Simulation { scheduler, workload, .. } = simulation;
    let (queues, positions) = build_fluid_queues(scheduler, workload);
    for &job in jobs {
        let Some(task) = scheduler.jobs.get_record(job).filter(|_| !starts.contains_key(&job))
        else {
            continue;
        };
        let Some(position) = positions.get(&job).or(positions.get(&job.id.into())) else {
            continue;
        };
        let rank = estimate_task_rank(scheduler, job);
        let drained = from
            + queues[&position.queue_id]
                .compute_drain_time(position.work_before + rank * position.work);
        let throttle = task.job.array.as_ref().and_then(|array| array.throttle);
        let throttle_batches =
            throttle.map_or(0.0, |throttle| (rank / f64::from(throttle)).floor());
        let ready = match task.state {
            TaskState::Blocked(BlockReason::Begin(at)) => Some(at),
            TaskState::Blocked(BlockReason::Dependency(on)) => {
                estimate_end(scheduler, on, &positions, starts)
            }
            _ => Some(from),
        };
        let start =
            ready.map(|ready| drained.max(ready + position.run_time.scaled(throttle_batches)));
        starts.extend(
            start.filter(|start| !scheduler.is_beyond_horizon(*start)).map(|start| (job, start)),
        );
    }
}

fn build_fluid_queues(
    scheduler: &Scheduler,
    workload: &mut impl WorkloadModel,
) -> (FxHashMap<QueueId, FluidQueue>, FxHashMap<JobRef, StreamPosition>) {
    let (mut queues, mut positions) =
        (FxHashMap::<QueueId, FluidQueue>::default(), FxHashMap::default());
    let mut tasks: Vec<(&JobRef, &Task)> = scheduler.jobs.iter().collect();
    // An array's own record represents its last tasks, so it sorts after the split tasks.
    tasks.sort_unstable_by_key(|(id, _)| (id.id, id.task.is_none(), id.task));
    let by_user = scheduler.config.policy.priority.uses_fair_share();
    for (id, task) in tasks {
        let Some(route) = task.admission.routes.first() else { continue };
        let queue_id = (route.partition, route.shape.requests_gpus);
        let queue = queues.entry(queue_id).or_default();
        match task.state {
            TaskState::Running(_) => queue.rate += route.shape.size,
            TaskState::Blocked(BlockReason::Held(_) | BlockReason::DependencyNeverSatisfied(_)) => {
            }
            _ => {
                let count = match (&task.job.array, id.task) {
                    (Some(_), None) => {
                        scheduler.jobs.get_unsplit_tasks(id.id).map_or(0, |tasks| tasks.len())
                    }
                    _ => 1,
                };
                let run_time = estimate_mean_run_time(workload, task, count);
                let user = if by_user { task.admission.association.user_id } else { 0 };
                let user_work = queue.work_by_user.entry(user).or_default();
                let work = route.shape.size * run_time.as_f64();
                positions.insert(
                    *id,
                    StreamPosition { queue_id, work_before: *user_work, work, run_time },
                );
                *user_work += work * count as f64;
            }
        }
    }
    queues.values_mut().for_each(FluidQueue::compute_prefix_sums);
    (queues, positions)
}

fn estimate_mean_run_time(
    workload: &mut impl WorkloadModel,
    task: &Task,
    count: usize,
) -> Duration {
    let draws = count.clamp(1, 32) as u32;
    let draw = |index| workload.sample_run_time(task.job.id.task(index), task, Duration::ZERO).0;
    Duration((0..draws).map(draw).sum::<i64>() / i64::from(draws))
}

/// Estimates how many tasks of its array must enter the queue before `job`.
fn estimate_task_rank(scheduler: &Scheduler, job: JobRef) -> f64 {
    let rank = |task: u32| {
        let tasks =
            scheduler.jobs.get_unsplit_tasks(job.id).filter(|tasks| tasks.contains(task))?;
        let (first, last) = (tasks.first()?, tasks.last()?);
        Some((tasks.len() - 1) as f64 * f64::from(task - first) / f64::from(last - first).max(1.0))
    };
    job.task.and_then(rank).unwrap_or(0.0)
}

/// Estimates the end of `job`; for an array, of its last task.
fn estimate_end(
    scheduler: &Scheduler,
    job: JobRef,
    positions: &FxHashMap<JobRef, StreamPosition>,
    starts: &FxHashMap<JobRef, Time>,
) -> Option<Time> {
    let Some(position) = positions.get(&job) else {
        return scheduler.jobs.get_running(job).map(|(_, it)| it.end);
    };
    let last =
        JobRef { task: job.task.or_else(|| scheduler.get_pending_tasks(job.id).last()), ..job };
    let is_finished = last.task.is_none() && scheduler.get_job(job)?.array.is_some();
    Some(if is_finished { scheduler.now() } else { *starts.get(&last)? } + position.run_time)
}
