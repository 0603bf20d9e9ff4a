//! Finds the largest jobs that would start immediately. Each size is submitted to the scheduler, so
//! limits, node ownership and the interactive pool all apply.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::BackfillWindow;
use super::advice::{MAX_ADVISED_TIME_LIMIT, subtract_reaction_margin};
use crate::cycle::DryRunView;
use crate::{Cpus, Duration, Job, Memory, Name, Request, ResourceKind, Scheduler};

const MIN_TIME_LIMIT: Duration = Duration::minutes(5);
/// The maximum number of windows per partition and GPU model, each smaller and longer than the
/// previous one.
const MAX_WINDOWS_PER_KIND: usize = 4;

impl Scheduler {
    /// Finds the windows for the owner of `job`, whose id must be unused. Consumes `self`, so call
    /// it on a clone.
    pub fn find_backfill_windows(mut self, job: &Job) -> Vec<BackfillWindow> {
        let unprobed = self.clone();
        self.run_cycle(self.plan.now);
        let (config, mut windows) = (self.config.clone(), Vec::new());
        let groups = config.iter_example_nodes().flat_map(|node| &node.gpus);
        let models: BTreeSet<Option<Name>> = groups.map(|group| group.model.clone()).collect();
        let kinds = models.into_iter().map(|model| (1, model)).chain([(0, None)]);
        let idle: Vec<_> = config.cluster.ids().map(|node| self.get_free_resources(node)).collect();
        let get_max = |kind| idle.iter().map(|it| it.get_amount(&kind)).max().unwrap_or(0) as u32;
        let [cpus, memory_mb, gpus] =
            [ResourceKind::Cpus, ResourceKind::MemoryMb, ResourceKind::Gpus].map(get_max);
        let max_idle = MaxIdle { cpus, memory_mb, gpus };
        for (gpus, gpu_model) in kinds {
            for partition in &config.partitions {
                let smallest = BackfillWindow {
                    partition: partition.name.clone(),
                    qos: None,
                    nodes: 1,
                    gpus,
                    gpu_model: gpu_model.clone(),
                    cpus: 1,
                    memory_mb: 1,
                    time_limit: Some(
                        partition
                            .rules
                            .max_time
                            .map_or(MIN_TIME_LIMIT, |it| it.min(MIN_TIME_LIMIT)),
                    ),
                };
                let mut search = WindowSearch { scheduler: &mut self, job, max_idle };
                windows.extend(search.find_pareto_frontier(smallest.clone()));
                if let Some(pool) = &config.policy.reserve {
                    let mut frontier = search.find_pareto_frontier(BackfillWindow {
                        qos: Some(pool.qos.clone()),
                        ..smallest
                    });
                    frontier.retain(|window| {
                        !search.starts_now(&BackfillWindow { qos: None, ..window.clone() })
                    });
                    windows.append(&mut frontier);
                }
            }
        }
        windows.retain(|window| unprobed.confirm_start(window.apply(job)));
        windows.sort_by(|a, b| a.partition.cmp(&b.partition));
        windows
    }

    /// The probes use dry runs, which neither preempt nor move guarantees, so a real cycle has the
    /// last word. A large queue is too slow to clone, unless preemption requires it.
    fn confirm_start(&self, job: Job) -> bool {
        if self.has_large_queue() && !self.running.has_preemptible_jobs() {
            return true;
        }
        let (mut trial, id) = (self.clone(), job.id);
        let is_accepted = trial.submit(Arc::new(job), self.now()).is_ok();
        trial.run_cycle(self.now());
        is_accepted && trial.jobs.is_running(id.into())
    }
}

impl BackfillWindow {
    /// Returns a copy of `job` with this window's size and time limit.
    pub fn apply(&self, job: &Job) -> Job {
        let request = Request {
            nodes: self.nodes,
            cpus: Cpus::Exactly(self.cpus),
            memory: Memory::PerNode(self.memory_mb),
            gpus: self.gpus,
            gpu_model: self.gpu_model.clone(),
            ..Request::default()
        };
        let time_limit = Some(self.time_limit.unwrap_or(Duration::MAX));
        let (partitions, qos) = (vec![self.partition.clone()], self.qos.clone());
        Job { request, time_limit, partitions, qos: qos.or(job.qos.clone()), ..job.clone() }
    }
}

struct WindowSearch<'a> {
    scheduler: &'a mut Scheduler,
    job: &'a Job,
    max_idle: MaxIdle,
}

/// The maximum idle amount of each resource on any node.
#[derive(Clone, Copy)]
struct MaxIdle {
    cpus: u32,
    memory_mb: u32,
    gpus: u32,
}

impl WindowSearch<'_> {
    fn find_pareto_frontier(&mut self, mut smallest: BackfillWindow) -> Vec<BackfillWindow> {
        let mut frontier = Vec::new();
        for _ in 0..MAX_WINDOWS_PER_KIND {
            if !self.starts_now(&smallest) {
                break;
            }
            let window = self.maximize_window(smallest.clone());
            smallest.time_limit = window.time_limit.map(|limit| limit.scaled(1.5));
            let is_last = window.time_limit.is_none();
            frontier.extend(self.starts_now(&window).then_some(window));
            if is_last {
                break;
            }
        }
        frontier
    }

    /// Maximizes the resources per node, then the node count, then the time limit.
    fn maximize_window(&mut self, mut window: BackfillWindow) -> BackfillWindow {
        let MaxIdle { cpus, memory_mb, gpus } = self.max_idle;
        if window.gpus > 0 {
            self.maximize_dimension(&mut window, 1, gpus, |it, n| it.gpus = n as u16);
        }
        self.maximize_dimension(&mut window, 1, cpus, |it, count| it.cpus = count);
        self.maximize_dimension(&mut window, 1, memory_mb, |it, size| it.memory_mb = size);
        if window.memory_mb > 4096 {
            window.memory_mb -= window.memory_mb % 1024;
        }
        let nodes = self.scheduler.cluster().nodes().len() as u32;
        self.maximize_dimension(&mut window, 1, nodes, |it, count| it.nodes = count);
        let unlimited = BackfillWindow { time_limit: None, ..window.clone() };
        if self.starts_now(&unlimited) {
            return unlimited;
        }
        let minutes = window.time_limit.map_or(0, |limit| limit.0 / 60) as u32;
        self.maximize_dimension(
            &mut window,
            minutes,
            (MAX_ADVISED_TIME_LIMIT.0 / 60) as u32,
            |candidate, count| {
                candidate.time_limit = Some(Duration::minutes(count.into()));
            },
        );
        // Subtract the margin only if the bound is a gap in the plan. A bound from the policy does
        // not shrink.
        let longer = BackfillWindow {
            time_limit: window.time_limit.map(|it| Duration(it.0 + 60)),
            ..window.clone()
        };
        if self.count_allowed_nodes(&longer) == self.count_allowed_nodes(&window) {
            let gap =
                self.find_gap(&window).filter(|gap| *gap >= MIN_TIME_LIMIT && window.qos.is_none());
            let longest = gap.filter(|gap| Some(*gap) < longer.time_limit).or(window.time_limit);
            window.time_limit = longest.map(subtract_reaction_margin);
        }
        window
    }

    /// The time until a reserved job could use the resources of `window`. A longer job may start
    /// too, but would delay that one.
    fn find_gap(&mut self, window: &BackfillWindow) -> Option<Duration> {
        let Scheduler { admitter, accounting, .. } = &mut *self.scheduler;
        let admission = admitter.admit(&window.apply(self.job), accounting).ok()?;
        let find_gap = |view: &mut DryRunView| {
            view.find_longest_gap(admission.routes.iter(), Duration::UNLIMITED_JOB_LENGTH)
        };
        self.scheduler.with_dry_run(None, find_gap)?.fits_before
    }

    /// Binary-searches one dimension from `feasible`, which is known to start, up to `max`.
    fn maximize_dimension(
        &mut self,
        window: &mut BackfillWindow,
        mut feasible: u32,
        max: u32,
        set: impl Fn(&mut BackfillWindow, u32),
    ) {
        let (mut infeasible, mut next) = (max + 1, max);
        while feasible < next {
            let mut larger = window.clone();
            set(&mut larger, next);
            if self.starts_now(&larger) {
                (*window, feasible) = (larger, next);
            } else {
                infeasible = next;
            }
            next = feasible.midpoint(infeasible);
        }
    }

    /// Counts the nodes that the policy allows a job of this size to use.
    fn count_allowed_nodes(&mut self, window: &BackfillWindow) -> usize {
        let Scheduler { admitter, accounting, .. } = &mut *self.scheduler;
        let routes = admitter
            .admit(&window.apply(self.job), accounting)
            .into_iter()
            .flat_map(|it| it.routes);
        routes.map(|route| route.shape.allowed.count_ones(..)).sum()
    }

    fn starts_now(&mut self, window: &BackfillWindow) -> bool {
        let (scheduler, job) = (&mut *self.scheduler, window.apply(self.job));
        let (id, now) = (job.id.into(), scheduler.plan.now);
        let Ok(admission) = scheduler.admitter.admit(&job, &mut scheduler.accounting) else {
            return false;
        };
        let mut shapes = admission.routes.iter().map(|route| &route.shape);
        if !shapes.any(|shape| scheduler.plan.has_enough_fitting_nodes(shape))
            || scheduler.submit(Arc::new(job), now).is_err()
        {
            return false;
        }
        let starts = scheduler.get_pending_reason(id).is_none();
        scheduler.cancel(id, now);
        // Only a committing cycle does this, and each dry run would visit the earlier probes.
        scheduler.queue.remove_empty_classes();
        starts
    }
}
