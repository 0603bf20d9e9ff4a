//! Advice on changes that would start a job sooner. Candidate changes are derived from the plan,
//! and are advised only after simulation on a clone of the scheduler.

use std::collections::BTreeSet;
use std::mem::discriminant;
use std::ops::ControlFlow;
use std::sync::Arc;

use super::diagnosis::{find_exceeded_pool_limits, iter_main_routes};
use super::simulation::{Simulation, TimeLimitWorkload};
use super::{Advice, JobChange, PeakUsage};
use crate::accounting::Accounting;
use crate::admission::{Admission, Admitter, Route};
use crate::cycle::DryRunView;
use crate::jobs::Task;
use crate::plan::PlanView;
use crate::{
    Cpus, Duration, Job, JobRef, Memory, Name, NodeId, ResourceVector, Resources, Scheduler, Time,
    Window,
};

/// The work budget of one simulation: a few milliseconds.
const SIMULATION_BUDGET: u64 = 50_000;
const MAX_REACTION_MARGIN: Duration = Duration::minutes(5);
/// Longer time limits are treated as unlimited.
pub(super) const MAX_ADVISED_TIME_LIMIT: Duration = Duration::days(366);
/// The limit advised to a job that would start with any limit, and has no history.
const FALLBACK_TIME_LIMIT: Duration = Duration::days(1);
const MIN_GAIN: Duration = Duration::minutes(1);
/// Without usage history, advice divides the requested cores or memory by at most this factor.
const MAX_REDUCTION_FACTOR: u32 = 4;
/// With shorter or more numerous chain segments, startup overhead would dominate.
const MIN_SEGMENT_DURATION: Duration = Duration::minutes(30);
const MAX_SEGMENT_COUNT: i64 = 24;
/// The maximum number of changes that are evaluated when `has_large_queue` is true.
const MAX_CHANGES_IN_LARGE_QUEUE: usize = 2;

impl JobChange {
    pub fn apply(&self, job: &Job) -> Job {
        let mut job = job.clone();
        match self {
            JobChange::TimeLimit(limit)
            | JobChange::GuestTime(limit)
            | JobChange::Chain { segment_duration: limit, .. } => job.time_limit = Some(*limit),
            JobChange::Cpus(count) => job.request.cpus = Cpus::Exactly(*count),
            JobChange::MemoryMb(size) => job.request.memory = Memory::PerNode(*size),
            JobChange::GpuModel(model) => job.request.gpu_model = Some(model.clone()),
            JobChange::Partition(name) => job.partitions = vec![name.clone()],
            JobChange::DropConstraint => job.request.constraint = None,
            JobChange::InteractivePool { qos, time_limit } => {
                job.qos = Some(qos.clone());
                job.time_limit = time_limit.or(job.time_limit);
            }
        }
        job
    }
}

/// Candidate changes to a job, with a clone of the scheduler to simulate them on.
pub struct WhatIfCandidates {
    scheduler: Scheduler,
    job: JobRef,
    original_job: Arc<Job>,
    /// The job itself or, for an array, the task whose start time is measured.
    first_task: JobRef,
    changes: Vec<JobChange>,
}

impl Scheduler {
    /// The fast phase of advice. Returns `None` if the job is not queued or has no candidate
    /// change. In a large queue, keeps only changes that could start the job immediately.
    pub fn find_what_if_candidates(
        &self,
        id: JobRef,
        peak_usage: Option<&PeakUsage>,
    ) -> Option<WhatIfCandidates> {
        let first_task = self.jobs.resolve_first_pending(id);
        self.jobs.get_eligibility(first_task)?;
        let Task { job, admission, .. } = self.jobs.get_record(first_task)?;
        let mut changes = self.with_dry_run(Some(first_task), |view| {
            generate_changes(view, job, admission, peak_usage)
        });
        // Only the routes of the changed jobs are read, and those do not depend on usage.
        let (mut admitter, mut accounting) =
            (Admitter::new(&self.config), Accounting::new(&self.config, self.now()));
        changes.retain(|change| {
            let Ok(changed) = admitter.admit(&change.apply(job), &mut accounting) else {
                return false;
            };
            peak_usage.is_none_or(|peak_usage| {
                self.covers_peak_usage(peak_usage, change, admission, &changed)
            }) && !self.moves_onto_gpu_nodes(job, admission, &changed)
                && (!self.has_large_queue()
                    || self.with_dry_run(Some(first_task), |view| fits_now(view.plan, &changed)))
        });
        if self.has_large_queue() {
            changes.truncate(MAX_CHANGES_IN_LARGE_QUEUE);
        }
        let original_job = self.get_job(id).filter(|_| !changes.is_empty())?.clone();
        Some(WhatIfCandidates {
            scheduler: self.clone(),
            job: id,
            original_job,
            first_task,
            changes,
        })
    }

    /// Whether a job that uses no generic resource would gain GPU nodes, where it may strand GPUs.
    fn moves_onto_gpu_nodes(&self, job: &Job, old: &Admission, new: &Admission) -> bool {
        let is_gained = |node: &NodeId| !old.routes.iter().any(|route| route.shape.allows(*node));
        let mut gained =
            new.routes.iter().flat_map(|route| route.shape.allowed_nodes()).filter(is_gained);
        !self.config.policy.advice.cpu_jobs_on_gpu_nodes
            && job.request.gpus == 0
            && job.request.gres.is_empty()
            && gained.any(|node| !self.cluster().node(node).gpus.is_empty())
    }

    /// Whether `change` leaves enough time, cores, memory and GPU memory for `peak_usage`.
    fn covers_peak_usage(
        &self,
        peak_usage: &PeakUsage,
        change: &JobChange,
        old: &Admission,
        new: &Admission,
    ) -> bool {
        let get_min = |admission: &Admission, get_amount: fn(&Resources) -> i32| {
            admission
                .routes
                .iter()
                .map(|route| get_amount(&route.shape.per_node))
                .min()
                .unwrap_or(0)
        };
        let is_sufficient = |before: i32, after: i32, needed: Option<u32>| {
            after >= before || needed.is_none_or(|needed| after as u32 >= needed)
        };
        let min_gpu_memory_mb = |admission: &Admission| {
            let route_gpu_memory_mb = |route: &Route| {
                let shape = &route.shape;
                let node_gpu_memory_mb = |node| {
                    let capacity = self.plan.get_capacity(node);
                    capacity
                        .get_max_gpu_memory_mb(&shape.demand(node).allocate_from(&capacity.amounts))
                };
                shape.allowed_nodes().map(node_gpu_memory_mb).filter(|size| *size > 0).min()
            };
            admission
                .routes
                .iter()
                .filter_map(route_gpu_memory_mb)
                .min()
                .map_or(i32::MAX, |size| size as i32)
        };
        let resumes = matches!(change, JobChange::Chain { .. });
        (resumes
            || new.planned_duration()
                >= old
                    .planned_duration()
                    .min(peak_usage.recommend_time_limit().unwrap_or_default()))
            && is_sufficient(
                get_min(old, |it| it.cpus),
                get_min(new, |it| it.cpus),
                peak_usage.recommend_cpus(),
            )
            && is_sufficient(
                get_min(old, |it| it.memory_mb),
                get_min(new, |it| it.memory_mb),
                peak_usage.recommend_memory_mb(),
            )
            && is_sufficient(
                min_gpu_memory_mb(old),
                min_gpu_memory_mb(new),
                peak_usage.gpu_memory_mb,
            )
    }
}

fn fits_now(plan: PlanView, admission: &Admission) -> bool {
    let limit = admission.planned_duration();
    admission.routes.iter().any(|route| plan.get_backfill_window(&route.shape, limit) >= limit)
}

fn generate_changes(
    view: &mut DryRunView,
    job: &Job,
    admission: &Admission,
    peak_usage: Option<&PeakUsage>,
) -> Vec<JobChange> {
    let (config, request) = (&*view.scheduler.config, &job.request);
    let mut changes = generate_time_limit_changes(view, admission, peak_usage);
    let pool_route = admission.routes.iter().find(|route| route.access().uses_pool);
    let normal_route = admission.routes.iter().find(|route| !route.access().uses_pool);
    for route in [pool_route, normal_route].into_iter().flatten().filter(|_| !request.exclusive) {
        changes.extend(generate_size_changes(
            view.plan,
            job,
            route,
            admission.planned_duration(),
            peak_usage,
        ));
    }
    if let Some(requested_model) = &request.gpu_model {
        let examples = config.iter_example_nodes().flat_map(|node| &node.gpus);
        let others = examples.filter(|group| !group.has_model(requested_model));
        let models: BTreeSet<Name> = others.filter_map(|group| group.model.clone()).collect();
        changes.extend(models.into_iter().map(JobChange::GpuModel));
    }
    let is_own = |index: usize| admission.routes.iter().any(|route| route.partition == index);
    let others = config.partitions.iter().enumerate().filter(|(index, _)| !is_own(*index));
    changes.extend(others.map(|(_, partition)| JobChange::Partition(partition.name.clone())));
    changes.extend(request.constraint.as_ref().map(|_| JobChange::DropConstraint));
    let pool = config.policy.reserve.iter().filter(|pool| pool.qos != admission.association.qos);
    changes.extend(pool.map(|pool| JobChange::InteractivePool {
        qos: pool.qos.clone(),
        time_limit: pool.max_time.filter(|longest| admission.planned_duration() > *longest),
    }));
    changes
}

/// Candidate time limits: the longest that fits now or in the next gap, the interactive pool's
/// maximum, the buy-in guest times, and the limit that `peak_usage` suggests.
fn generate_time_limit_changes(
    view: &mut DryRunView,
    admission: &Admission,
    peak_usage: Option<&PeakUsage>,
) -> Vec<JobChange> {
    let (limit, needed) =
        (admission.planned_duration(), peak_usage.and_then(PeakUsage::recommend_time_limit));
    let DryRunView { scheduler, plan, .. } = *view;
    let limit_fitting_now = find_limit_fitting_now(view, admission);
    let guest_times: BTreeSet<Duration> =
        scheduler.config.buy_ins.iter().map(|buy_in| buy_in.rules.guest_time).collect();
    let guest_times = guest_times.iter().copied().rev().filter(|time| *time < limit);
    let pool_time_limit =
        find_exceeded_pool_limits(scheduler, admission).and_then(|bounds| bounds.time_limit);
    let limits_fitting_later = iter_main_routes(admission).filter(|_| !scheduler.has_large_queue());
    let limits_fitting_later = limits_fitting_later
        .filter_map(|route| find_next_gap_duration(plan, route, limit))
        .map(subtract_reaction_margin);
    let limits: BTreeSet<Duration> = [limit_fitting_now, pool_time_limit, needed]
        .into_iter()
        .flatten()
        .chain(limits_fitting_later)
        .collect();
    let mut changes: Vec<JobChange> =
        limits.range(..limit).rev().copied().map(JobChange::TimeLimit).collect();
    changes.extend(guest_times.clone().map(JobChange::GuestTime));
    let segment_duration =
        guest_times.chain(limit_fitting_now).max().filter(|each| *each >= MIN_SEGMENT_DURATION);
    if let (Some(segment), Some(needed)) = (segment_duration, needed) {
        let segment_count = (needed.min(limit).0 + segment.0 - 1) / segment.0;
        let is_count_in_range = (2..=MAX_SEGMENT_COUNT).contains(&segment_count);
        changes.extend(is_count_in_range.then_some(JobChange::Chain {
            segment_count: segment_count as u32,
            segment_duration: segment,
        }));
    }
    changes
}

/// The longest limit below the job's own with which it would start now and delay nobody.
fn find_limit_fitting_now(view: &mut DryRunView, admission: &Admission) -> Option<Duration> {
    let limit = admission.planned_duration();
    let windows =
        admission.routes.iter().map(|route| view.plan.get_backfill_window(&route.shape, limit));
    let window = windows.max().filter(|window| *window < limit)?;
    let blocking = view.find_longest_gap(admission.routes.iter(), limit);
    let gap = blocking.and_then(|it| it.fits_before).map_or(window, |gap| gap.min(window));
    Some(if gap > MAX_ADVISED_TIME_LIMIT {
        FALLBACK_TIME_LIMIT
    } else {
        subtract_reaction_margin(gap)
    })
}

/// Returns the duration of the first gap that a shorter job would fit in, or `None` if that gap
/// begins now or lasts for all of `limit`.
fn find_next_gap_duration(
    plan: PlanView,
    Route { shape, .. }: &Route,
    limit: Duration,
) -> Option<Duration> {
    let slot = plan.find_earliest_slot(shape, MIN_SEGMENT_DURATION.min(limit), plan.now)?;
    let window = Window::from_duration(slot.window.start, limit);
    let ends = slot
        .allocation
        .iter()
        .map(|(node, _)| plan.get_timeline(*node).find_fit_end(shape.demand(*node), window));
    ends.min()
        .filter(|end| *end < window.end && window.start > plan.now)
        .map(|end| end - window.start)
        .filter(|gap| *gap <= MAX_ADVISED_TIME_LIMIT)
}

/// Shortens `gap` by a margin, because it shrinks while the user reads the advice, and rounds down
/// to whole minutes.
pub(crate) fn subtract_reaction_margin(gap: Duration) -> Duration {
    let margin = gap.scaled(0.02).clamp(Duration(15), MAX_REACTION_MARGIN);
    Duration::minutes((gap.0 - margin.0).max(0) / 60)
}

/// Candidate sizes: the largest core count and memory that fit now, and the amounts that
/// `peak_usage` suggests.
fn generate_size_changes(
    plan: PlanView,
    job: &Job,
    route: &Route,
    limit: Duration,
    peak_usage: Option<&PeakUsage>,
) -> Vec<JobChange> {
    let (shape, window) = (&route.shape, Window::from_duration(plan.now, limit));
    // Interactive pool jobs take precedence over all backfill reservations.
    let get_timeline = |node: NodeId| {
        if route.access().uses_pool {
            plan.plan.get_committed(node)
        } else {
            plan.get_timeline(node)
        }
    };
    let get_amounts = |node: NodeId| {
        let (demand, free) = (shape.demand(node), get_timeline(node).get_min_free_during(window));
        let to_resources =
            |amounts: &ResourceVector| plan.cluster().node(node).to_resources(amounts);
        (demand.fits_gres(&free) && free.cpus() > 0)
            .then(|| (to_resources(&demand.allocate_from(&free)), to_resources(&free)))
    };
    let node_amounts: Vec<(Resources, Resources)> =
        plan.iter_usable_nodes(shape).filter_map(get_amounts).collect();
    let max_on_enough_nodes = |amount: &dyn Fn(&(Resources, Resources)) -> i32| {
        let mut amounts: Vec<i32> = node_amounts.iter().map(amount).collect();
        amounts.sort_unstable();
        amounts.iter().rev().nth(shape.nodes - 1).map_or(0, |amount| (*amount).max(0) as u32)
    };
    let memory_follows_cores = matches!(job.request.memory, Memory::Share | Memory::PerCpu(_));
    let cpus = max_on_enough_nodes(&|(requested, free)| match free.memory_mb {
        memory if memory >= requested.memory_mb => free.cpus,
        memory if memory_follows_cores && memory > 0 => {
            let covered =
                i64::from(requested.cpus) * i64::from(memory) / i64::from(requested.memory_mb);
            free.cpus.min(covered as i32)
        }
        _ => 0,
    });
    let memory = max_on_enough_nodes(&|(requested, free)| {
        free.memory_mb * i32::from(free.cpus >= requested.cpus)
    });
    let memory = if memory > 4096 { memory / 1024 * 1024 } else { memory };
    let list_smaller_amounts = |requested: i32, fits: u32, needed: Option<u32>| {
        let accepted = Some(fits)
            .filter(|fits| needed.is_some() || fits * MAX_REDUCTION_FACTOR >= requested as u32);
        accepted
            .into_iter()
            .chain(needed)
            .filter(move |amount| (1..requested as u32).contains(amount))
    };
    // Each task needs a core.
    let tasks = if let Cpus::Share { at_least } = job.request.cpus { at_least } else { 1 };
    let cpus = list_smaller_amounts(
        shape.per_node.cpus,
        cpus,
        peak_usage.and_then(PeakUsage::recommend_cpus),
    );
    let memory = list_smaller_amounts(
        shape.per_node.memory_mb,
        memory,
        peak_usage.and_then(PeakUsage::recommend_memory_mb),
    );
    let cpus = cpus.filter(|count| *count >= tasks).map(JobChange::Cpus);
    cpus.chain(memory.map(JobChange::MemoryMb)).collect()
}

impl WhatIfCandidates {
    /// The slow phase of advice. Returns the best change of each kind, earliest start first. Takes
    /// `&mut self` so that the caller can drop the clone, which is slow, after replying.
    pub fn evaluate(&mut self) -> Vec<Advice> {
        let changes = std::mem::take(&mut self.changes).into_iter();
        let mut results: Vec<Advice> = if self.scheduler.has_large_queue() {
            let start = self.scheduler.plan.now;
            let immediate = changes.filter(|change| self.starts_immediately(change));
            immediate.map(|change| Advice { change, start, baseline_start: None }).collect()
        } else {
            let baseline_start = self.simulate_start(self.scheduler.clone());
            let advice = |change| {
                Some(Advice { start: self.simulate_start_with(&change)?, change, baseline_start })
            };
            let is_improvement = |it: &Advice| {
                baseline_start.is_none_or(|unchanged| it.start + MIN_GAIN <= unchanged)
            };
            changes.filter_map(advice).filter(is_improvement).collect()
        };
        results.sort_by_key(|advice| advice.start);
        let mut seen_kinds = Vec::new();
        results.retain(|advice| {
            let kind = discriminant(&advice.change);
            let is_first = !seen_kinds.contains(&kind);
            seen_kinds.push(kind);
            is_first
        });
        results
    }

    /// Leaves `change` applied to `self.scheduler`, to avoid a clone.
    fn starts_immediately(&mut self, change: &JobChange) -> bool {
        let WhatIfCandidates { scheduler, original_job, job, first_task, .. } = self;
        scheduler.update(Arc::new(change.apply(original_job)), job.task, scheduler.plan.now).is_ok()
            && scheduler.get_pending_reason(*first_task).is_none()
            && scheduler.starts_in_next_cycle(*first_task)
    }

    fn simulate_start_with(&self, change: &JobChange) -> Option<Time> {
        let mut scheduler = self.scheduler.clone();
        scheduler
            .update(Arc::new(change.apply(&self.original_job)), self.job.task, scheduler.plan.now)
            .ok()?;
        self.simulate_start(scheduler)
    }

    fn simulate_start(&self, scheduler: Scheduler) -> Option<Time> {
        let mut start = None;
        Simulation::new(scheduler, TimeLimitWorkload).run(SIMULATION_BUDGET, |started, run| {
            start = (started == self.first_task).then_some(run.start);
            if start.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        start
    }
}
