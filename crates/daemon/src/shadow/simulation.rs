//! Runs the policy on the real arrivals, in simulated time.
//!
//! The scheduler learns a job's run time only as the job ends in the simulation. Where the real job
//! has not ended yet, the simulated one runs to its time limit, and every start that an earlier end
//! could have changed is marked provisional.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::iter;
use std::sync::Arc;
use std::time::Instant;

use slotwise_api::{ShadowJob, ShadowOutcome, ShadowReport, ShadowSummary};
use slotwise_core::policy::ValidationError;
use slotwise_core::{
    AdmissionError, Cluster, Condition, Decision, Dependency, Duration, Interruption, Job, JobId,
    JobRef, Name, NodeState, Outcome, Policy, ResourceKind, Run, Scheduler, SimulatedRuns, TaskSet,
    Time, hostlist,
};
use slotwise_engine::Capabilities;

use super::observations::{ClusterChange, Observations};
use super::workload::{RealJob, Workload};
use crate::jobs::{build_core_run, clear_unknown_account_and_qos};
use crate::policy_sources::restrict_to_cluster;

/// The assumed run time of an unfinished job with no time limit. It outlasts any report.
const UNLIMITED_RUN_TIME: Duration = Duration::days(10_000);

/// The inputs of a simulation other than the jobs.
pub struct ShadowInputs {
    pub cluster: Cluster,
    pub policy: Policy,
    pub observations: Observations,
    /// The time until which the real schedule is known.
    pub now: Time,
}

/// Simulates the workload until `now`. If that is not done by `deadline`, the report ends earlier.
pub fn simulate_policy(
    ShadowInputs { cluster, policy, mut observations, now }: ShadowInputs,
    Workload { start, jobs, past_runs }: Workload,
    deadline: Instant,
) -> Result<ShadowReport, ValidationError> {
    observations.advance_start(start);
    let mut scheduler = Scheduler::new(cluster, policy, start)?;
    for past in past_runs {
        if let Some((view, (end, _))) = past.run.as_ref().zip(past.end) {
            let run = build_core_run(&scheduler, view, Capabilities::WATCH_ONLY);
            scheduler.record_external_run(&past.job, &run, end);
        }
    }
    let mut simulation = Simulation {
        scheduler,
        runs: SimulatedRuns::default(),
        observations: &observations,
        indexes: BTreeMap::new(),
        rejections: BTreeMap::new(),
        entries: Vec::new(),
        now: start,
        known_until: now.max(start),
        settled_until: Time::MAX,
    };
    simulation.set_initial_cluster();
    let changes = simulation.add_jobs(jobs);
    let end = simulation.run(changes, deadline);
    Ok(simulation.build_report(start, end))
}

struct Simulation<'a> {
    scheduler: Scheduler,
    runs: SimulatedRuns,
    observations: &'a Observations,
    entries: Vec<Entry>,
    /// The indexes in `entries` for each reference. Only that of an array can have several.
    indexes: BTreeMap<JobRef, Vec<usize>>,
    rejections: BTreeMap<JobId, AdmissionError>,
    now: Time,
    /// The time until which the real schedule is known.
    known_until: Time,
    /// The earliest time at which a job with an unknown run time may have ended.
    settled_until: Time,
}

/// A real job, and what happened to it in the simulation.
#[derive(Clone)]
struct Entry {
    real: RealJob,
    eligible: Option<Time>,
    is_pending: bool,
    /// The start and the nodes of its latest run.
    run: Option<(Time, String)>,
    preemption_count: u32,
    /// How long it had run when it was last suspended.
    suspended_after: Option<Duration>,
}

/// A job becomes eligible, or stops being so, at the given time.
type EligibilityChange = (Time, usize, bool);

impl Simulation<'_> {
    /// A node that was added later is down until then.
    fn set_initial_cluster(&mut self) {
        let mut initial = self.observations.initial_cluster.clone();
        for node in self.scheduler.cluster().nodes() {
            initial.nodes.entry(node.name.clone()).or_insert(NodeState::Down);
        }
        self.apply_cluster_change(&initial);
    }

    fn apply_cluster_change(&mut self, ClusterChange { nodes, maintenance, .. }: &ClusterChange) {
        for (name, state) in nodes {
            if let Some(node) = self.scheduler.cluster().find_node(name) {
                self.scheduler.set_node_state(node, *state, self.now);
            }
        }
        if maintenance.is_empty() {
            return;
        }
        let (cluster, mut policy) =
            (self.scheduler.cluster().clone(), self.scheduler.policy().clone());
        for (name, window) in maintenance {
            match window.as_ref().and_then(|it| restrict_to_cluster(&it.to_maintenance(), &cluster))
            {
                Some(window) => policy.maintenance.insert(name.clone(), window),
                None => policy.maintenance.remove(name),
            };
        }
        // The windows were valid when observed, and now name only existing nodes.
        let _ = self.scheduler.reconfigure(cluster, policy, self.now);
    }

    /// Adopts the jobs that are running at the start, and returns the changes of the others.
    fn add_jobs(&mut self, jobs: Vec<RealJob>) -> VecDeque<EligibilityChange> {
        let mut changes = Vec::new();
        for (index, real) in jobs.into_iter().enumerate() {
            self.indexes.entry(real.reference).or_default().push(index);
            let is_running = real.start().is_some_and(|start| start < self.now);
            let intervals = if is_running {
                Vec::new()
            } else {
                real.list_eligible_intervals(self.observations)
            };
            for (start, end) in &intervals {
                changes.extend([(*start, index, true), (*end, index, false)]);
            }
            self.entries.push(Entry {
                real,
                eligible: intervals.first().map(|(start, _)| *start),
                is_pending: false,
                run: None,
                preemption_count: 0,
                suspended_after: None,
            });
            if is_running {
                self.adopt_job(index);
            }
        }
        changes.sort_by_key(|(time, index, _)| (*time, *index));
        changes.into()
    }

    fn adopt_job(&mut self, index: usize) {
        self.submit_jobs(&[index]);
        let Entry { real, is_pending, .. } = &mut self.entries[index];
        let Some(view) = &real.run else { return };
        *is_pending = false;
        let run = build_core_run(&self.scheduler, view, Capabilities::WATCH_ONLY);
        self.scheduler.adopt_running_job(real.reference, run.clone(), self.now);
        let (end, outcome) = real.end.unwrap_or((self.now + UNLIMITED_RUN_TIME, Outcome::Failed));
        let start = Decision::Start(real.reference, run);
        self.runs.apply_decision(&start, self.now, |_| (end - self.now, outcome));
    }

    /// Returns the time until which it simulated.
    fn run(&mut self, mut changes: VecDeque<EligibilityChange>, deadline: Instant) -> Time {
        let mut cluster_changes = self.observations.cluster_changes.iter().peekable();
        loop {
            while let Some(change) = cluster_changes.next_if(|change| change.time <= self.now) {
                self.apply_cluster_change(change);
            }
            self.end_runs();
            self.apply_due_changes(&mut changes);
            let decisions = self.scheduler.run_cycle(self.now);
            decisions.iter().for_each(|decision| self.apply_decision(decision));
            let has_preempted = self.preempt_externally(&decisions);
            let next_times = [
                has_preempted.then_some(self.now + Duration(1)),
                cluster_changes.peek().map(|change| change.time),
                self.runs.peek_end_time(),
                changes.front().map(|(time, ..)| *time),
                self.scheduler.next_wakeup().map(|time| time.max(self.now + Duration(1))),
            ];
            match next_times.into_iter().flatten().min().filter(|it| *it <= self.known_until) {
                None => return self.known_until,
                Some(_) if Instant::now() >= deadline => return self.now,
                Some(next) => self.now = next,
            }
        }
    }

    fn apply_due_changes(&mut self, changes: &mut VecDeque<EligibilityChange>) {
        while let Some((_, index, is_eligible)) = changes.pop_front_if(|it| it.0 <= self.now) {
            if !is_eligible {
                self.withdraw_job(index);
                continue;
            }
            let get_id = |index: usize| self.entries[index].real.reference.id;
            let is_same_array = |&mut (time, other, is_eligible): &mut EligibilityChange| {
                time <= self.now && is_eligible && get_id(other) == get_id(index)
            };
            let others = iter::from_fn(|| changes.pop_front_if(is_same_array));
            let indexes: Vec<usize> = iter::once(index).chain(others.map(|it| it.1)).collect();
            self.submit_jobs(&indexes);
        }
    }

    fn end_runs(&mut self) {
        while let Some(run) = self.runs.end_next_run(&mut self.scheduler, self.now) {
            if run.interruption == Some(Interruption::Requeued)
                && let Some(index) = self.find_index(run.job)
            {
                let entry = &mut self.entries[index];
                entry.is_pending = true;
                entry.run.take_if(|_| entry.suspended_after.is_none());
            }
        }
    }

    /// Stops the jobs that the external scheduler would preempt for the starts in `decisions`, and
    /// returns whether there were any. A suspended job is requeued, and keeps its progress.
    fn preempt_externally(&mut self, decisions: &[Decision]) -> bool {
        let mut victims = BTreeSet::new();
        for decision in decisions {
            let Decision::Start(preemptor, _) = *decision else { continue };
            while let Some((job, rule)) = self.scheduler.find_external_victim(preemptor)
                && let Some((index, run)) = self.find_index(job).zip(self.scheduler.get_run(job))
                && victims.insert(job)
            {
                let entry = &mut self.entries[index];
                let earlier_run_time = entry.suspended_after.unwrap_or_default();
                entry.suspended_after =
                    rule.suspends.then_some(self.now + earlier_run_time - run.start);
                let requeue = rule.suspends || !entry.real.job.no_requeue;
                self.apply_decision(&Decision::Preempt {
                    job,
                    preemptor,
                    deadline: self.now,
                    requeue,
                });
                self.end_runs();
            }
        }
        !victims.is_empty()
    }

    /// `indexes` all have one job id. An array's tasks are submitted together, so that they start
    /// in order.
    fn submit_jobs(&mut self, indexes: &[usize]) {
        let (mut recorded, mut tasks) = (None, None::<TaskSet>);
        for index in indexes {
            let Entry { real, is_pending, run: None, .. } = &mut self.entries[*index] else {
                continue;
            };
            *is_pending = true;
            recorded.get_or_insert_with(|| real.job.clone());
            match (&mut tasks, real.get_array_tasks()) {
                (Some(tasks), Some(more)) => tasks.extend(more.iter()),
                (_, first) => tasks = first,
            }
        }
        let Some(recorded) = recorded else { return };
        let existing = self.scheduler.get_job(recorded.id.into()).cloned();
        let job = existing.unwrap_or_else(|| self.build_request(&recorded));
        self.scheduler.restore_job(job, tasks, self.now);
    }

    /// Removes the external scheduler's own decisions from `recorded`, and notes if the policy would
    /// never start it.
    fn build_request(&mut self, recorded: &Job) -> Arc<Job> {
        let mut job = Job {
            hold: None,
            begin: None,
            dependency: None,
            fixed_priority: None,
            ..recorded.clone()
        };
        clear_unknown_account_and_qos(&mut self.scheduler, &mut job);
        let result = self.scheduler.validate_job(&job);
        job.dependency = self.get_remaining_dependency(recorded);
        // The external scheduler has already applied the limits on submissions.
        let is_submit_limit = |error: &AdmissionError| matches!(error, AdmissionError::Limit(it) if it.resource_kind == ResourceKind::Submitted);
        let rejection = result.err().filter(|error| !is_submit_limit(error));
        self.rejections.extend(rejection.map(|error| (job.id, error)));
        Arc::new(job)
    }

    /// The real dependency of `job` is satisfied, but its targets may end later in the simulation.
    fn get_remaining_dependency(&self, job: &Job) -> Option<Dependency> {
        let original = self.observations.get_note(job.id)?.dependency.as_ref()?;
        let is_active = |condition: &&Condition| {
            condition.target().is_none_or(|target| self.scheduler.get_job(target).is_some())
        };
        let conditions: Vec<Condition> =
            original.conditions.iter().filter(is_active).copied().collect();
        let is_satisfied =
            conditions.is_empty() || (original.any && conditions.len() < original.conditions.len());
        (!is_satisfied).then_some(Dependency { any: original.any, conditions })
    }

    /// Has no effect on a job that the simulation has started.
    fn withdraw_job(&mut self, index: usize) {
        let Entry { real, is_pending, .. } = &mut self.entries[index];
        let id = real.reference.id;
        match real.tasks.as_deref() {
            _ if !std::mem::take(is_pending) => {}
            Some(tasks) if *tasks != self.scheduler.get_pending_tasks(id) => {
                tasks.iter().for_each(|task| self.scheduler.cancel(id.task(task), self.now));
            }
            _ => self.scheduler.cancel(real.reference, self.now),
        }
    }

    fn apply_decision(&mut self, decision: &Decision) {
        let mut prediction = (UNLIMITED_RUN_TIME, Outcome::Failed);
        match decision {
            Decision::Start(job, run) => {
                if let Some(index) = self.find_index(*job).or_else(|| self.split_task(*job)) {
                    self.record_start(index, run);
                    prediction = self.get_run_time(index);
                }
            }
            Decision::Preempt { job, .. } => {
                if let Some(index) = self.find_index(*job) {
                    self.entries[index].preemption_count += 1;
                }
            }
            _ => {}
        }
        self.runs.apply_decision(decision, self.now, |_| prediction);
    }

    /// A job that resumes keeps its earlier start.
    fn record_start(&mut self, index: usize, Run { allocation, .. }: &Run) {
        let get_name = |(node, _): &(_, _)| self.scheduler.cluster().node(*node).name.clone();
        let nodes = hostlist::compress(&allocation.iter().map(get_name).collect::<Vec<Name>>());
        self.entries[index].is_pending = false;
        self.entries[index].run.get_or_insert((self.now, nodes));
    }

    /// Returns the remaining run time and the outcome of the job at `index`, which starts now.
    fn get_run_time(&mut self, index: usize) -> (Duration, Outcome) {
        let Entry { real, suspended_after, .. } = &self.entries[index];
        let virtual_start = Time(self.now.0 - suspended_after.unwrap_or_default().0);
        let limit = self.scheduler.get_resolved_job(real.reference).and_then(|job| job.time_limit);
        let limit = limit.unwrap_or(Duration::MAX).min(UNLIMITED_RUN_TIME);
        let (run_time, outcome) = match (real.start(), real.end) {
            (Some(start), Some((end, outcome))) => (end - start, outcome),
            // It never ran, so only its cancellation is known.
            (None, Some((cancelled, outcome))) => (limit.min(cancelled - virtual_start), outcome),
            (start, None) => {
                let elapsed = start.map_or(Duration::ZERO, |start| self.known_until - start);
                self.settled_until = self.settled_until.min(self.now.max(virtual_start + elapsed));
                (limit.max(Duration(elapsed.0 + 1)), Outcome::Failed)
            }
        };
        ((virtual_start + run_time).max(self.now) - self.now, outcome)
    }

    fn find_index(&self, job: JobRef) -> Option<usize> {
        self.indexes.get(&job)?.first().copied()
    }

    /// Gives the task `job`, which has not really started, an entry of its own.
    fn split_task(&mut self, job: JobRef) -> Option<usize> {
        let task = job.task?;
        let remove_task = |index: &&usize| {
            self.entries[**index].real.tasks.as_mut().is_some_and(|tasks| tasks.remove(task))
        };
        let array_index = *self.indexes.get(&job.id.into())?.iter().find(remove_task)?;
        let mut entry = self.entries[array_index].clone();
        (entry.real.reference, entry.real.tasks) = (job, None);
        self.indexes.insert(job, vec![self.entries.len()]);
        self.entries.push(entry);
        Some(self.entries.len() - 1)
    }

    fn build_report(&self, start: Time, end: Time) -> ShadowReport {
        let entries = self.indexes.values().flatten().map(|index| &self.entries[*index]);
        let jobs: Vec<ShadowJob> = entries
            .filter(|Entry { real, .. }| real.start().is_none_or(|time| time >= start))
            .map(|entry| self.build_row(entry, end))
            .filter(|row| row.task_count > 0 && row.submitted <= end)
            .collect();
        ShadowReport { start, end, summary: ShadowSummary::from_jobs(&jobs), jobs }
    }

    fn build_row(&self, entry: &Entry, end: Time) -> ShadowJob {
        let Entry { real, eligible, run, .. } = entry;
        let cancelled = real.get_cancel_time();
        let eligible = eligible.filter(|time| *time <= end);
        let get_wait_end = |start: Option<Time>| start.or(cancelled).unwrap_or(end).min(end);
        let build_outcome = |run: Option<(Time, String)>| {
            let (start, nodes) = run.unzip();
            let wait = eligible.map_or(Duration::ZERO, |time| get_wait_end(start).max(time) - time);
            ShadowOutcome { start, nodes, wait }
        };
        let actual = build_outcome(real.run.as_ref().map(|run| {
            let nodes: Vec<Name> = run.nodes.iter().map(|it| it.node.clone()).collect();
            (run.start, hostlist::compress(&nodes))
        }));
        let shadow = build_outcome(run.clone());
        let note = self.observations.get_note(real.reference.id);
        let release_cause = note.and_then(|note| note.release_cause.as_deref());
        ShadowJob {
            job: real.reference,
            name: real.job.name.clone(),
            user: real.job.user.clone(),
            uid: real.uid,
            task_count: real.tasks.as_ref().map_or(1, |tasks| tasks.len()),
            submitted: real.job.submitted,
            eligible,
            cancelled,
            is_provisional: eligible.is_some() && get_wait_end(shadow.start) > self.settled_until,
            preemption_count: entry.preemption_count,
            unplaced_reason: (self
                .rejections
                .get(&real.reference.id)
                .filter(|_| run.is_none())
                .map(ToString::to_string))
            .or(release_cause.map(String::from)),
            actual,
            shadow,
        }
    }
}
