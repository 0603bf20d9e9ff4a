//! Changes that users, administrators and faults make to a scenario. None of them runs a scheduling
//! cycle.

use std::sync::Arc;

use slotwise_core::{
    AdmissionError, Cluster, Condition, Duration, Job, JobId, JobRef, NodeState, Outcome,
    PendingReason, Policy, Scheduler, TaskSet, hostlist,
};

use super::{EXACT_POLICY, Nodes, RunRecord, Scenario, parse_policy};

impl Scenario {
    /// Sets the state of the host list `nodes`. Jobs on a node that goes down are requeued.
    pub fn set_node_state(&mut self, nodes: &str, state: NodeState) {
        for name in hostlist::expand(nodes).expect("a host list") {
            let node = self.find_node(&name);
            self.scheduler.set_node_state(node, state, self.now);
            let is_lost = |run_record: &&mut RunRecord| {
                state == NodeState::Down
                    && run_record.run.allocation.iter().any(|(id, _)| *id == node)
            };
            for run_record in self.running.values_mut().filter(is_lost) {
                (run_record.end, run_record.requeue) = (self.now, Some(true));
            }
        }
        self.jump_to(self.now);
    }

    /// Returns the pending and running jobs or array tasks that `job` refers to.
    pub fn get_active_jobs(&self, job: JobRef) -> Vec<JobRef> {
        let all = match (&self.specs[&job.id].job.array, job.task) {
            (Some(array), None) => array.tasks.iter().map(|task| job.id.task(task)).collect(),
            _ => vec![job],
        };
        all.into_iter().filter(|job| !self.outcomes.contains_key(job)).collect()
    }

    /// Returns all pending jobs and array tasks.
    pub fn get_pending_jobs(&self) -> Vec<JobRef> {
        let active = self.specs.keys().flat_map(|id| self.get_active_jobs((*id).into()));
        active.filter(|job| !self.is_running(*job)).collect()
    }

    /// Returns the job as it was submitted or last updated.
    pub fn get_job(&self, job: JobRef) -> &Job {
        self.modified_tasks.get(&job).unwrap_or(&self.specs[&job.id].job)
    }

    pub fn cancel(&mut self, job: impl Into<JobRef>) {
        let job = job.into();
        self.scheduler.cancel(job, self.now);
        for job in self.get_active_jobs(job) {
            match self.running.get_mut(&job) {
                Some(run_record) => (run_record.end, run_record.requeue) = (self.now, Some(false)),
                None => _ = self.outcomes.insert(job, Outcome::Failed),
            }
        }
        self.jump_to(self.now);
    }

    /// Stops a running job and returns it to the queue.
    pub fn requeue(&mut self, job: impl Into<JobRef>) {
        let run_record = self.running.get_mut(&job.into()).expect("the job runs");
        (run_record.end, run_record.requeue) = (self.now, Some(true));
        self.jump_to(self.now);
    }

    /// Simulates an engine that refuses the start it was just given.
    pub fn refuse_start(&mut self, job: impl Into<JobRef>, retry_after: Duration) {
        let job = job.into();
        self.running.remove(&job).expect("the job was started");
        let reason = PendingReason::StartRefused { cause: "no such directory".into() };
        self.scheduler.reject_start(job, reason, self.now + retry_after, self.now);
    }

    /// Applies `change` to a job. For an array, it applies to the pending tasks.
    pub fn update(
        &mut self,
        job: impl Into<JobRef>,
        change: impl FnOnce(&mut Job),
    ) -> Result<(), AdmissionError> {
        let job = job.into();
        let mut record = self.get_job(job).clone();
        change(&mut record);
        self.restore_dependency_targets(&record);
        let resolved = self.scheduler.update(Arc::new(record.clone()), job.task, self.now)?;
        let runs_to_limit = self.specs[&job.id].run_time.is_none();
        if let Some(run_record) =
            self.running.get_mut(&job).filter(|run_record| run_record.requeue.is_none())
            && runs_to_limit
        {
            run_record.end = run_record.run.start + resolved.time_limit.unwrap_or(Duration::MAX);
        }
        if job.task.is_some() {
            self.modified_tasks.insert(job, record);
            return Ok(());
        }
        for task in self.get_active_jobs(job).into_iter().filter(|task| task.task.is_some()) {
            if self.is_running(task) {
                self.modified_tasks.insert(task, self.get_job(task).clone());
            } else {
                self.modified_tasks.remove(&task);
            }
        }
        self.specs.entry(job.id).and_modify(|spec| spec.job = record);
        Ok(())
    }

    /// Replaces the policy with [`EXACT_POLICY`] followed by `extra_policy`.
    pub fn reload_policy(&mut self, extra_policy: &str) {
        self.reconfigure(
            self.scheduler.cluster().clone(),
            parse_policy(&format!("{EXACT_POLICY}{extra_policy}")),
        );
    }

    /// Replaces the cluster and keeps the policy.
    pub fn replace_nodes(&mut self, nodes: Nodes) {
        self.reconfigure(nodes.into_cluster(), self.scheduler.policy().clone());
    }

    /// Converts the allocations of running jobs to `cluster` by name, as a daemon does.
    pub fn reconfigure(&mut self, cluster: Cluster, policy: Policy) {
        for RunRecord { run, .. } in self.running.values_mut() {
            let named = self.scheduler.cluster().to_named_allocation(&run.allocation);
            run.allocation = cluster.resolve_allocation(&named);
        }
        self.scheduler
            .reconfigure(cluster, policy, self.now)
            .expect("a policy that fits the cluster");
    }

    /// Rebuilds the scheduler from the state that a daemon persists.
    pub fn restart(&mut self) {
        let snapshot = serde_json::to_string(&self.scheduler.create_snapshot())
            .expect("a serializable snapshot");
        let (cluster, policy) = (self.scheduler.cluster().clone(), self.scheduler.policy().clone());
        let new = Scheduler::new(cluster, policy, self.scheduler.now()).expect("the same policy");
        let old = std::mem::replace(&mut self.scheduler, new);
        let now = old.now();
        for node in old.cluster().ids() {
            self.scheduler.set_node_state(node, old.node_state(node), now);
        }
        let ids: Vec<JobId> = self.specs.keys().copied().collect();
        let active: Vec<JobRef> =
            ids.iter().flat_map(|id| self.get_active_jobs((*id).into())).collect();
        for job_tasks in active.chunk_by(|a, b| a.id == b.id) {
            let job = Arc::new(self.specs[&job_tasks[0].id].job.clone());
            let tasks = job_tasks.iter().map(|job| job.task).collect();
            self.scheduler.restore_job(job, tasks, now);
        }
        active.iter().for_each(|job| self.restore_dependency_targets(&self.get_job(*job).clone()));
        // A task's request can change only while it is pending, and its time limit can exceed the
        // maximum only while it runs.
        self.reapply_task_updates(&active);
        for (job, run_record) in &self.running {
            self.scheduler.adopt_running_job(*job, run_record.run.clone(), now);
        }
        self.reapply_task_updates(&active);
        self.scheduler.restore_snapshot(serde_json::from_str(&snapshot).expect("a valid snapshot"));
    }

    fn reapply_task_updates(&mut self, active: &[JobRef]) {
        for (task, record) in self.modified_tasks.iter().filter(|(task, _)| active.contains(task)) {
            // A policy loaded after the update may reject it.
            _ = self.scheduler.update(Arc::new(record.clone()), task.task, self.scheduler.now());
        }
    }

    /// Reports the outcomes of the dependency targets of `job` to the scheduler again.
    pub(super) fn restore_dependency_targets(&mut self, job: &Job) {
        let conditions = job.dependency.iter().flat_map(|dependency| &dependency.conditions);
        for id in conditions.filter_map(Condition::target).map(|target| target.id) {
            let tasks = |expected: Outcome| -> TaskSet {
                let ended = self.outcomes.range(id.task(0)..=id.task(u32::MAX));
                ended
                    .filter(|(_, outcome)| **outcome == expected)
                    .filter_map(|(job, _)| job.task)
                    .collect()
            };
            let (succeeded, failed) = (tasks(Outcome::Succeeded), tasks(Outcome::Failed));
            if let Some(outcome) = self.outcomes.get(&id.into()) {
                self.scheduler.restore_outcome(id, *outcome);
            } else if !(succeeded.is_empty() && failed.is_empty()) {
                self.scheduler.restore_task_outcomes(id, succeeded, failed);
            }
        }
    }
}
