//! Test harness: a scheduler with a fake engine, which applies its decisions and ends jobs in
//! simulated time.

mod changes;
mod jobs;
mod nodes;
mod trace;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use jobs::{JobSpec, new_job};
pub use nodes::{GB, Nodes, build_cpu_nodes, build_gpu_nodes, build_gres};
use slotwise_core::{
    AdmissionError, Decision, Duration, Job, JobId, JobRef, NodeId, NodeState, Outcome,
    PendingReason, Policy, PolicyFile, ResourceVector, Run, Scheduler, Share, Time, hostlist,
};
use slotwise_render::ReasonCode;

/// Policy that makes start times exact: the first pending job is guaranteed its earliest start. A
/// test's own policy text is appended to it.
pub const EXACT_POLICY: &str = "
    priority.order = 'submission'
    backfill = { reservations = 1, promise = true, slack = 0, overdue = 'unlimited' }
";

/// Parses a duration in policy-file syntax: "90s", "2h" or "1d12h".
pub fn parse_duration(text: &str) -> Duration {
    text.parse().expect("a valid duration")
}

/// Returns the time at offset `text` from `Time(0)`, where scenarios start by default.
pub fn parse_time(text: &str) -> Time {
    Time(0) + parse_duration(text)
}

pub fn parse_policy(text: &str) -> Policy {
    PolicyFile::parse(text).expect("a valid policy").policy
}

/// One run of a job.
#[derive(Clone, Debug, PartialEq)]
pub struct RunRecord {
    pub run: Run,
    /// Actual or scheduled end time.
    pub end: Time,
    /// `Some` if the run was interrupted; the value says whether the job is requeued.
    pub requeue: Option<bool>,
}

#[derive(Clone)]
pub struct Scenario {
    pub scheduler: Scheduler,
    pub now: Time,
    pub specs: BTreeMap<JobId, JobSpec>,
    /// Array tasks that differ from their array's record.
    modified_tasks: BTreeMap<JobRef, Job>,
    pub running: BTreeMap<JobRef, RunRecord>,
    /// Runs that have ended, in order.
    pub finished_runs: Vec<(JobRef, RunRecord)>,
    pub outcomes: BTreeMap<JobRef, Outcome>,
    pub decisions: Vec<(Time, Decision)>,
}

impl Scenario {
    pub fn new(nodes: Nodes, policy_text: &str) -> Scenario {
        Scenario::with_start_time(Time(0), nodes, parse_policy(policy_text))
    }

    /// Creates a scenario under [`EXACT_POLICY`] followed by `extra_policy`.
    pub fn with_exact_policy(nodes: Nodes, extra_policy: &str) -> Scenario {
        Scenario::new(nodes, &format!("{EXACT_POLICY}{extra_policy}"))
    }

    pub fn with_start_time(now: Time, nodes: Nodes, policy: Policy) -> Scenario {
        let scheduler = Scheduler::new(nodes.into_cluster(), policy, now)
            .expect("a policy that fits the cluster");
        let (specs, modified_tasks, running, finished_runs, outcomes, decisions) =
            Default::default();
        Scenario {
            scheduler,
            now,
            specs,
            modified_tasks,
            running,
            finished_runs,
            outcomes,
            decisions,
        }
    }

    /// Submits the job without running a scheduling cycle.
    pub fn try_add_job(&mut self, mut spec: JobSpec) -> Result<JobId, AdmissionError> {
        let id = JobId(self.specs.len() as u64 + 1);
        (spec.job.id, spec.job.submitted) = (id, self.now);
        self.restore_dependency_targets(&spec.job);
        self.scheduler.submit(Arc::new(spec.job.clone()), self.now)?;
        self.specs.insert(id, spec);
        Ok(id)
    }

    #[track_caller]
    pub fn add_job(&mut self, spec: JobSpec) -> JobId {
        self.try_add_job(spec).expect("the job is accepted")
    }

    #[track_caller]
    pub fn add_jobs(&mut self, count: usize, spec: JobSpec) -> Vec<JobId> {
        (0..count).map(|_| self.add_job(spec.clone())).collect()
    }

    /// Submits a job that must be rejected, and returns the error message.
    #[track_caller]
    pub fn submit_rejected(&mut self, spec: JobSpec) -> String {
        self.try_add_job(spec).expect_err("the job is refused").to_string()
    }

    /// Submits the job and runs a scheduling cycle.
    #[track_caller]
    pub fn submit(&mut self, spec: JobSpec) -> JobId {
        let id = self.add_job(spec);
        self.run_cycle();
        id
    }

    /// Submits a job and asserts that it starts immediately.
    #[track_caller]
    pub fn submit_running(&mut self, spec: JobSpec) -> JobId {
        let id = self.submit(spec);
        assert!(
            self.is_running(id),
            "job {id} is pending: {:?}",
            self.scheduler.get_pending_reason(id.into())
        );
        id
    }

    /// Submits a job and asserts that it stays pending.
    #[track_caller]
    pub fn submit_pending(&mut self, spec: JobSpec) -> JobId {
        let id = self.submit(spec);
        assert!(!self.is_running(id), "job {id} started on {}", self.get_node_list(id));
        id
    }

    pub fn run_cycle(&mut self) -> Vec<Decision> {
        let decisions = self.scheduler.run_cycle(self.now);
        for decision in &decisions {
            match *decision {
                Decision::Start(job, ref run) => self.launch_job(job, run.clone()),
                Decision::Preempt { job, deadline, requeue, .. } => {
                    let record =
                        self.running.get_mut(&job).expect("only running jobs are preempted");
                    if deadline < record.end {
                        (record.end, record.requeue) = (deadline, Some(requeue));
                    }
                }
                // `launch_job` has read the shortened limit.
                Decision::ShortenTimeLimit { .. }
                | Decision::Guarantee { .. }
                | Decision::DependencyNeverSatisfied { .. } => {}
            }
        }
        self.decisions.extend(decisions.iter().map(|decision| (self.now, decision.clone())));
        decisions
    }

    /// Returns the time of the next job end or scheduler wakeup.
    pub fn get_next_event_time(&self) -> Option<Time> {
        let ends = self.running.values().map(|record| record.end).filter(|end| *end != Time::MAX);
        ends.chain(self.scheduler.next_wakeup()).min()
    }

    /// Processes all events before `time` and ends the jobs due at `time`. The caller runs the
    /// cycle at `time`.
    pub fn advance_to(&mut self, time: Time) {
        while let Some(next) = self.get_next_event_time().filter(|next| *next < time) {
            self.jump_to(next);
            self.run_cycle();
        }
        self.jump_to(time);
    }

    pub fn run_until(&mut self, time: &str) {
        self.run_cycle();
        self.advance_to(parse_time(time));
        self.run_cycle();
    }

    /// Processes all events, and asserts that no job is left running or pending.
    #[track_caller]
    pub fn run_to_completion(&mut self) {
        self.run_cycle();
        while let Some(next) = self.get_next_event_time() {
            self.jump_to(next);
            self.run_cycle();
        }
        assert_eq!((self.scheduler.pending_count(), self.running.len()), (0, 0), "jobs are left");
    }

    /// Advances the clock to `time` and ends the jobs that are due, without running a cycle.
    pub fn jump_to(&mut self, time: Time) {
        self.now = self.now.max(time);
        let due: Vec<_> = self.running.extract_if(.., |_, record| record.end <= time).collect();
        for (job, record) in due {
            if record.requeue == Some(true) {
                self.scheduler.requeue(job, self.now);
            } else {
                let outcome =
                    record.requeue.map_or(self.specs[&job.id].outcome, |_| Outcome::Failed);
                self.scheduler.finish(job, outcome, self.now);
                self.outcomes.insert(job, outcome);
            }
            self.finished_runs.push((job, record));
        }
    }

    fn launch_job(&mut self, job: JobRef, run: Run) {
        assert!(!self.outcomes.contains_key(&job), "job {job} started after its end");
        let limit = self.scheduler.get_resolved_job(job).and_then(|terms| terms.time_limit);
        let run_time = self.specs[&job.id].run_time.or(limit).unwrap_or(Duration::MAX);
        let record = RunRecord { run: run.clone(), end: self.now + run_time, requeue: None };
        assert_eq!(self.running.insert(job, record), None, "job {job} started twice");
        for &(node, ref held) in &run.allocation {
            let hardware = self.scheduler.cluster().node(node);
            assert_eq!(
                self.scheduler.node_state(node),
                NodeState::Up,
                "job {job} is on {hardware:?}"
            );
            // A reconfiguration may have overcommitted a resource that the job does not use.
            let idle = self.compute_idle(node);
            let is_covered = held.iter().zip(&*idle).all(|(held, idle)| *held == 0 || *idle >= 0);
            assert!(is_covered, "{hardware:?} is oversubscribed");
        }
        for name in self.get_job(job).request.licenses.keys() {
            assert!(self.count_idle_licenses(name) >= 0, "license {name} is oversubscribed");
        }
    }
}

/// Queries.
impl Scenario {
    pub fn find_node(&self, name: &str) -> NodeId {
        self.scheduler.cluster().find_node(name).expect("a node of the cluster")
    }

    /// Returns the capacity of `node` minus the allocations of the running jobs.
    pub fn compute_idle(&self, node: NodeId) -> ResourceVector {
        let hardware = self.scheduler.cluster().node(node);
        let allocations = self.running.values().flat_map(|record| &record.run.allocation);
        let on_node = allocations.filter(|(id, _)| *id == node);
        on_node.fold(hardware.to_vector(&hardware.capacity()), |idle, (_, held)| idle - held)
    }

    /// Sums the licenses named `name` that the running jobs requested.
    pub fn count_used_licenses(&self, name: &str) -> u32 {
        self.running.keys().map(|job| self.get_job(*job).request.get_license_count(name)).sum()
    }

    /// Negative if the policy has fewer licenses named `name` than are in use.
    pub fn count_idle_licenses(&self, name: &str) -> i64 {
        let total = self.scheduler.policy().licenses.get(name).copied().unwrap_or(0);
        i64::from(total) - i64::from(self.count_used_licenses(name))
    }

    pub fn is_running(&self, job: impl Into<JobRef>) -> bool {
        self.running.contains_key(&job.into())
    }

    /// Counts the running jobs and array tasks of `user`.
    pub fn count_running(&self, user: &str) -> usize {
        self.running.keys().filter(|job| &*self.specs[&job.id].job.user == user).count()
    }

    /// Returns the runs of `job` in order, including the current one.
    pub fn get_runs(&self, job: impl Into<JobRef>) -> Vec<&RunRecord> {
        let job = job.into();
        let finished =
            self.finished_runs.iter().filter(|(id, _)| *id == job).map(|(_, record)| record);
        finished.chain(self.running.get(&job)).collect()
    }

    /// Returns the latest run of `job`.
    #[track_caller]
    pub fn get_last_run(&self, job: impl Into<JobRef>) -> &Run {
        &self.get_runs(job).pop().expect("the job has started").run
    }

    #[track_caller]
    pub fn get_start_time(&self, job: impl Into<JobRef>) -> Time {
        self.get_last_run(job).start
    }

    #[track_caller]
    pub fn get_node_list(&self, job: impl Into<JobRef>) -> String {
        let name = |(node, _): &(NodeId, _)| self.scheduler.cluster().node(*node).name.clone();
        hostlist::compress(&self.get_last_run(job).allocation.iter().map(name).collect::<Vec<_>>())
    }

    #[track_caller]
    pub fn get_reason(&self, job: impl Into<JobRef>) -> PendingReason {
        self.scheduler.get_pending_reason(job.into()).expect("the job has a pending reason")
    }

    #[track_caller]
    pub fn get_reason_code(&self, job: impl Into<JobRef>) -> String {
        self.get_reason(job).reason_code().to_owned()
    }

    /// Returns the billing rate of the latest run of `job`.
    #[track_caller]
    pub fn get_billing_rate(&self, job: impl Into<JobRef>) -> f64 {
        let job = job.into();
        let request = &self.get_job(job).request;
        self.scheduler.compute_billing_rate(request, &self.get_last_run(job).allocation)
    }

    /// Returns each preempted job with its deadline, in order.
    pub fn get_preemptions(&self) -> Vec<(JobRef, Time)> {
        let as_preemption = |(_, decision): &(Time, Decision)| match *decision {
            Decision::Preempt { job, deadline, .. } => Some((job, deadline)),
            _ => None,
        };
        self.decisions.iter().filter_map(as_preemption).collect()
    }

    /// The user's row of the fair-share tree.
    #[track_caller]
    pub fn list_shares(&mut self) -> Vec<Share> {
        self.scheduler.advance_for_query(self.now);
        self.scheduler.list_shares()
    }

    pub fn get_share(&mut self, user: &str) -> Share {
        let mut rows = self.list_shares().into_iter();
        rows.find(|row| row.user.as_deref() == Some(user)).expect("the user is in the tree")
    }

    pub fn get_guaranteed_start(&self, job: impl Into<JobRef>) -> Option<Time> {
        self.scheduler.get_guaranteed_start(job.into())
    }
}
