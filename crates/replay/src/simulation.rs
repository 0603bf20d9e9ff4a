//! The replay engine. At each instant it processes job ends, then arrivals, then one scheduling
//! cycle.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use slotwise_core::policy::ValidationError;
use slotwise_core::{
    AdmissionError, Cluster, Condition, Decision, Dependency, Duration, Interruption, Job, JobId,
    JobRef, Policy, Run, Scheduler, SimulatedRun, SimulatedRuns, Time,
};
use slotwise_formats::trace::{EndState, TraceAnomaly, TraceJob};
use slotwise_render::{Describe, ReasonCode};

use crate::admission::{self, PartitionRouter};
use crate::calendar::{self, Playback};
use crate::named_resources::{self, ResourceCatalog};
use crate::{Calendar, Execution, Interval, Schedule};

/// How long after the last arrival or job end the simulation continues before pending jobs count as
/// never started.
const DRAIN_TIMEOUT: Duration = Duration::days(366);

/// Observes a replay. Implemented for closures that take a [`Step`].
pub trait Observer {
    fn after_cycle(&mut self, step: &Step<'_>);
}

impl<F: FnMut(&Step<'_>)> Observer for F {
    fn after_cycle(&mut self, step: &Step<'_>) {
        self(step);
    }
}

/// The state after one cycle. It holds until the next step, which may be at the same instant.
pub struct Step<'a> {
    pub now: Time,
    pub scheduler: &'a Scheduler,
    /// The trace indexes of the jobs that just arrived, including rejected ones.
    pub arrived: Range<usize>,
    pub decisions: &'a [Decision],
}

/// The id under which the job at trace `index` is submitted.
pub fn to_job_id(index: usize) -> JobId {
    JobId(index as u64 + 1)
}

pub fn to_job_index(job: JobRef) -> usize {
    job.id.0 as usize - 1
}

pub(crate) fn run_simulation(
    jobs: &[TraceJob],
    calendar: &Calendar,
    cluster: Cluster,
    policy: Policy,
    router: PartitionRouter,
    observers: &mut [&mut dyn Observer],
) -> Result<Schedule, ValidationError> {
    let start = jobs.first().map(|job| job.submitted).unwrap_or_default();
    let catalog = ResourceCatalog::new(&cluster, &policy);
    let mut scheduler = Scheduler::new(cluster, policy, start)?;
    for (account, user) in admission::collect_field_users(jobs, |job| &job.account) {
        scheduler.declare_user(user, account);
    }
    let mut simulation = Simulation {
        jobs,
        calendar,
        playback: Playback::new(calendar, jobs),
        scheduler,
        router,
        catalog,
        now: start,
        last_event: start,
        arrived_count: 0,
        runs: SimulatedRuns::default(),
        shrinks: BinaryHeap::new(),
        interrupted: FxHashMap::default(),
        rejected: vec![false; jobs.len()],
        schedule: Schedule::with_job_count(jobs.len()),
    };
    while let Some(now) = simulation.find_next_time() {
        simulation.run_step(now, observers)?;
    }
    Ok(simulation.finish())
}

struct Simulation<'a> {
    jobs: &'a [TraceJob],
    calendar: &'a Calendar,
    playback: Playback<'a>,
    scheduler: Scheduler,
    router: PartitionRouter,
    catalog: ResourceCatalog,
    now: Time,
    last_event: Time,
    arrived_count: usize,
    /// Each run has the same index here and in `schedule.runs`.
    runs: SimulatedRuns,
    /// When a run, given by its index, shrinks to a number of nodes.
    shrinks: BinaryHeap<Reverse<(Time, usize, u32)>>,
    /// By id and user, the trace index of each run that a later run of the same job may follow.
    interrupted: FxHashMap<(&'a str, &'a str), usize>,
    rejected: Vec<bool>,
    schedule: Schedule,
}

impl Simulation<'_> {
    fn find_next_time(&mut self) -> Option<Time> {
        let arrival = self.jobs.get(self.arrived_count).map(|job| job.submitted);
        let input = arrival.into_iter().chain(self.playback.peek_fixed_start()).min();
        let has_pending_jobs = self.scheduler.pending_count() > 0;
        let change = self.playback.peek_change_time(self.now).map(|time| time.max(self.now));
        let change = change.filter(|_| has_pending_jobs || input.is_some());
        let shrink = self.shrinks.peek().map(|Reverse((time, ..))| *time);
        let event = [input, change, shrink, self.runs.peek_end_time()].into_iter().flatten().min();
        // An empty queue needs no wakeup, however long the gap in the trace.
        let needs_wakeup = has_pending_jobs && self.now >= self.calendar.first_cycle();
        let wakeup = self.scheduler.next_wakeup().filter(|_| needs_wakeup);
        let wakeup = wakeup.map(|time| time.max(self.now + Duration(1)));
        match wakeup.filter(|time| *time <= self.last_event + DRAIN_TIMEOUT) {
            Some(wakeup) if event.is_none_or(|event| wakeup < event) => Some(wakeup),
            _ => event.inspect(|event| self.last_event = *event),
        }
    }

    fn run_step(
        &mut self,
        now: Time,
        observers: &mut [&mut dyn Observer],
    ) -> Result<(), ValidationError> {
        self.now = now;
        while let Some(run) = self.runs.end_next_run(&mut self.scheduler, now) {
            self.record_end(run);
        }
        self.shrink_runs();
        let first = self.arrived_count;
        while let Some(job) = self.jobs.get(self.arrived_count).filter(|job| job.submitted <= now) {
            if self.calendar.get_fixed_run(job).is_none() {
                self.submit(self.arrived_count);
            }
            self.arrived_count += 1;
        }
        while let Some(index) = self.playback.pop_fixed_start(now) {
            self.start_as_recorded(index);
        }
        if now < self.calendar.first_cycle() {
            return Ok(());
        }
        self.playback.apply_changes(&mut self.scheduler, now)?;
        let decisions = self.scheduler.run_cycle(now);
        let arrived = first..self.arrived_count;
        let step = Step { now, scheduler: &self.scheduler, arrived, decisions: &decisions };
        observers.iter_mut().for_each(|observer| observer.after_cycle(&step));
        decisions.into_iter().for_each(|decision| self.execute(decision));
        Ok(())
    }

    fn execute(&mut self, decision: Decision) {
        self.runs.apply_decision(&decision, self.now, |job| {
            let trace_job = &self.jobs[to_job_index(job)];
            let site_limit = match trace_job.time_limit {
                None => self.scheduler.get_resolved_job(job).and_then(|it| it.time_limit),
                Some(_) => None,
            };
            let runtime = trace_job.runtime.min(site_limit.unwrap_or(Duration::MAX));
            let is_truncated = runtime < trace_job.runtime;
            self.schedule.anomalies.add_if(
                is_truncated,
                TraceAnomaly::PastSiteLimit,
                &trace_job.label,
            );
            (runtime, trace_job.outcome())
        });
        if let Decision::Start(job, Run { allocation, kind, start, .. }) = decision {
            let (job, run_index) = (to_job_index(job), self.schedule.runs.len());
            let shrinks = self.jobs[job].shrinks.iter();
            self.shrinks.extend(shrinks.map(|it| Reverse((start + it.after, run_index, it.nodes))));
            let time = Interval { start, end: start };
            self.schedule.runs.push(Execution { job, time, allocation, kind, interruption: None });
        }
    }

    fn shrink_runs(&mut self) {
        while let Some(&Reverse((time, run_index, node_count))) = self.shrinks.peek()
            && time <= self.now
        {
            self.shrinks.pop();
            let Execution { job, time, .. } = self.schedule.runs[run_index];
            let job = to_job_id(job).into();
            // Preemption may have ended the run.
            if let Some(run) = self.scheduler.get_run(job).filter(|run| run.start == time.start) {
                let mut run = run.clone();
                run.allocation.truncate(node_count as usize);
                self.scheduler.adopt_running_job(job, run, self.now);
            }
        }
    }

    /// Starts the job at trace `index` on its recorded nodes. After the warm-up, the policy may have
    /// given those nodes to other jobs; the job is then submitted instead.
    fn start_as_recorded(&mut self, index: usize) {
        let trace_job = &self.jobs[index];
        let mut job = trace_job.to_job(to_job_id(index));
        self.catalog.adapt_request(&mut job.request);
        let cluster = self.scheduler.cluster();
        let run = calendar::build_recorded_run(trace_job, &job.request, cluster, self.now);
        let fits = run.allocation.len() == trace_job.shape.nodes as usize
            && run.allocation.iter().all(|(node, amounts)| {
                cluster
                    .node(*node)
                    .to_vector(&self.scheduler.get_free_resources(*node))
                    .covers(amounts)
            });
        if !fits && self.now >= self.calendar.first_cycle() {
            self.schedule.anomalies.add(TraceAnomaly::ReservedNodesBusy, &trace_job.label);
            return self.submit(index);
        }
        let id = job.id.into();
        self.scheduler.restore_job(Arc::new(job), None, self.now);
        self.scheduler.adopt_running_job(id, run.clone(), self.now);
        self.execute(Decision::Start(id, run));
    }

    /// Returns a dependency on the previous run of the job at trace `index`, if that has not ended.
    fn link_to_previous_run(&mut self, index: usize) -> Option<Dependency> {
        let job = &self.jobs[index];
        let previous = match job.end_state {
            EndState::Interrupted => self.interrupted.insert((job.get_id(), &job.user), index),
            _ if self.interrupted.is_empty() => None,
            _ => self.interrupted.remove(&(job.get_id(), &*job.user)),
        };
        let previous = to_job_id(previous?).into();
        let dependency = Dependency { any: false, conditions: vec![Condition::Ended(previous)] };
        self.scheduler.get_job(previous).map(|_| dependency)
    }

    fn submit(&mut self, index: usize) {
        let trace_job = &self.jobs[index];
        let dependency = self.link_to_previous_run(index);
        match self.try_submit(Job { dependency, ..trace_job.to_job(to_job_id(index)) }) {
            Ok(anomalies) => {
                anomalies
                    .into_iter()
                    .for_each(|it| self.schedule.anomalies.add(it, &trace_job.label));
            }
            Err(error) => {
                self.rejected[index] = true;
                self.schedule.record_skipped(error.reason_code(), trace_job, &error);
            }
        }
    }

    /// Submits `job` without the licenses, generic resources and constraint that the cluster cannot
    /// supply. Returns the kinds of change to the job.
    fn try_submit(&mut self, mut job: Job) -> Result<BTreeSet<TraceAnomaly>, AdmissionError> {
        let mut anomalies = self.catalog.adapt_request(&mut job.request);
        let can_relax = !job.request.gres.is_empty() || job.request.constraint.is_some();
        let original = can_relax.then(|| job.clone());
        let mut result = self.router.submit(job, &mut self.scheduler, self.now);
        let mut relaxations = original.iter().flat_map(named_resources::iter_relaxations);
        while matches!(result, Err(AdmissionError::Unsatisfiable(_)))
            && let Some((job, changes)) = relaxations.next()
        {
            result = self.router.submit(job, &mut self.scheduler, self.now);
            anomalies.extend(changes.iter().filter(|_| result.is_ok()));
        }
        anomalies.extend(result?);
        Ok(anomalies)
    }

    fn record_end(&mut self, SimulatedRun { index, end, interruption, .. }: SimulatedRun) {
        let run = &mut self.schedule.runs[index];
        (run.time.end, run.interruption) = (end, interruption);
        if interruption != Some(Interruption::Requeued) {
            self.schedule.times[run.job] = Some(run.time);
        }
    }

    fn finish(mut self) -> Schedule {
        for (index, job) in self.jobs.iter().enumerate() {
            if self.schedule.times[index].is_none() && !self.rejected[index] {
                let reason = self.scheduler.get_pending_reason(to_job_id(index).into());
                let reason = reason.map(|reason| reason.describe()).unwrap_or_default();
                self.schedule.record_skipped("NeverStarted", job, &reason);
            }
        }
        self.schedule
    }
}
