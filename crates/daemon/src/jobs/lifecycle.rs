//! The state transitions of a job, each applied to the core and to the job's record together.

use std::sync::Arc;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use slotwise_api::ApiError;
use slotwise_core::policy::ValidationError;
use slotwise_core::{
    AdmissionError, Cluster, Condition, Decision, Duration, Hold, Job, JobId, JobRef, NodeId,
    NodeState, PendingReason, Policy, ResolvedJob, Resources, Run, Scheduler, SchedulerSnapshot,
    Time,
};
use slotwise_engine::{Capabilities, RunId, RunResult};
use slotwise_model::{Devices, JobEnd, JobState, LaunchOptions, Payload, RunView, Step, Usage};
use slotwise_store::{
    JobMetadata, JobRecord, PendingTermination, RunState, Submission, Transaction,
};
use tracing::warn;

use super::caches::MetadataInterner;
use super::core_sync::{self, build_run_view};
use super::event::JobEvent;
use super::id_allocator::IdAllocator;
use super::import::Importer;
use super::records::{
    build_requeued_record, get_array_tasks, get_first_job_ref, get_run_id, remove_implied_limit,
};
use super::table::JobTable;
use super::termination::{build_lost_termination, get_start_refusal, resolve_termination};
use crate::caller::Caller;
use crate::error::ApiResult;
use crate::flexible_defaults::{compute_defaults, find_next_maintenance, has_no_limit};

/// Maximum number of steps stored in a job's record. Later steps still run.
const MAX_RECORDED_STEPS: usize = 1000;

/// Invariant: `core` and `table` hold the same jobs, with the same requests and runs.
pub struct Jobs {
    core: Scheduler,
    table: JobTable,
    ids: IdAllocator,
    metadata: MetadataInterner,
    events: Vec<JobEvent>,
    capabilities: Capabilities,
    boot_id: u32,
    /// The time of the current iteration of the event loop.
    now: Time,
    /// Something has changed since the last scheduling cycle.
    needs_cycle: bool,
    /// The start that the engine last refused, unless a run has ended since.
    last_refusal: Option<(JobRef, PendingReason)>,
}

/// A submission that the caller is permitted to make.
pub struct NewJob {
    pub job: Job,
    pub details: LaunchOptions,
    pub payload: Payload,
    pub token: Option<String>,
}

/// Construction, queries and the scheduling cycle.
impl Jobs {
    /// Restores the jobs of `table` into `core`, which must have none. The clock starts at the
    /// core's time.
    pub fn restore(
        mut core: Scheduler,
        table: JobTable,
        snapshot: Option<SchedulerSnapshot>,
        capabilities: Capabilities,
        boot_id: u32,
    ) -> anyhow::Result<Jobs> {
        let flexible_defaults = compute_defaults(core.policy(), capabilities, core.now());
        if flexible_defaults != core.policy().flexible_defaults {
            let policy = Policy { flexible_defaults, ..core.policy().clone() };
            core.reconfigure(core.cluster().clone(), policy, core.now())?;
        }
        if capabilities.resolves_dependencies {
            core.use_external_dependency_evaluation();
        }
        core_sync::restore_jobs(&mut core, &table, capabilities)?;
        if let Some(snapshot) = snapshot {
            core.restore_snapshot(snapshot);
        }
        let mut jobs = Jobs {
            ids: IdAllocator::new(table.store().get_last_id()?),
            metadata: MetadataInterner::default(),
            events: Vec::new(),
            now: core.now(),
            needs_cycle: true,
            last_refusal: None,
            core,
            table,
            capabilities,
            boot_id,
        };
        jobs.refresh_resolved_values();
        Ok(jobs)
    }

    pub fn core(&self) -> &Scheduler {
        &self.core
    }

    pub fn advance_for_query(&mut self, now: Time) {
        self.core.advance_for_query(now);
    }

    pub fn validate_job(&mut self, job: &Job) -> Result<ResolvedJob, AdmissionError> {
        self.core.validate_job(job)
    }

    pub fn table(&self) -> &JobTable {
        &self.table
    }

    pub fn policy(&self) -> &Policy {
        self.core.policy()
    }

    pub fn importer(&mut self) -> Importer<'_> {
        let Jobs { core, table, metadata, events, capabilities, now, .. } = self;
        Importer { core, table, metadata, events, capabilities: *capabilities, now: *now }
    }

    pub fn ids(&self) -> &IdAllocator {
        &self.ids
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn set_time(&mut self, now: Time) {
        self.now = now;
    }

    pub fn get_time_ago(&self, duration: Duration) -> Time {
        Time(self.now.0.saturating_sub(duration.0))
    }

    pub fn take_events(&mut self) -> Vec<JobEvent> {
        std::mem::take(&mut self.events)
    }

    pub fn request_cycle(&mut self) {
        self.needs_cycle = true;
    }

    /// Returns when the next scheduling cycle is due.
    pub fn get_next_cycle_time(&self) -> Option<Time> {
        if self.needs_cycle { Some(self.now) } else { self.core.next_wakeup() }
    }

    /// The caller must pass each start to [`Jobs::begin_run`].
    pub fn run_cycle(&mut self) -> Vec<Decision> {
        self.needs_cycle = false;
        self.core.run_cycle(self.now)
    }

    /// Writes the unsaved records, then runs `write_more` in the same transaction.
    pub fn save<T>(
        &mut self,
        write_more: impl FnOnce(&Scheduler, &mut Transaction) -> slotwise_store::Result<T>,
    ) -> slotwise_store::Result<T> {
        self.table.save(|transaction| write_more(&self.core, transaction))
    }

    /// An external job has an empty payload. The error is a message for the job's owner.
    pub fn load_payload(&mut self, job: JobId) -> Result<Arc<Payload>, String> {
        if !self.capabilities.accepts_submissions {
            return Ok(Arc::default());
        }
        let payload = self.table.load_payload(job).map_err(|error| error.to_string())?;
        payload.ok_or_else(|| format!("job {job} is missing from the `submissions` table"))
    }

    /// Whether the machine has rebooted since the run of `record` started or its holder submitted
    /// it.
    pub fn has_rebooted_since(&self, record: &JobRecord) -> bool {
        record.run_state.boot != Some(self.boot_id)
    }
}

/// The policy and the nodes.
impl Jobs {
    /// Changes nothing if it fails.
    pub fn reconfigure(
        &mut self,
        cluster: Cluster,
        mut policy: Policy,
    ) -> Result<(), ValidationError> {
        policy.flexible_defaults = compute_defaults(&policy, self.capabilities, self.now);
        self.core.reconfigure(cluster, policy, self.now)?;
        self.refresh_resolved_values();
        self.events.push(JobEvent::Reconfigured);
        Ok(())
    }

    /// Call before each cycle, because the defaults depend on the time.
    pub fn refresh_flexible_defaults(&mut self) -> Result<(), ValidationError> {
        let policy = self.core.policy();
        if compute_defaults(policy, self.capabilities, self.now) != policy.flexible_defaults {
            self.reconfigure(self.core.cluster().clone(), policy.clone())?;
            self.request_cycle();
        }
        Ok(())
    }

    /// A new policy may change the account, partitions or time limit of a pending job.
    fn refresh_resolved_values(&mut self) {
        let find_update = |record: &JobRecord| {
            let resolved = self.core.get_resolved_job(get_first_job_ref(record))?;
            (resolved != record.metadata.resolved).then(|| (record.reference(), resolved))
        };
        let pending = self.table.iter().filter(|record| !record.is_running());
        for (job, resolved) in pending.filter_map(find_update).collect::<Vec<_>>() {
            if let Some(record) = self.table.get_mut(job) {
                record.metadata = self.metadata.intern_resolved(&record.metadata, resolved);
            }
        }
    }

    pub fn set_node_state(&mut self, node: NodeId, state: NodeState) {
        self.core.set_node_state(node, state, self.now);
        self.request_cycle();
    }

    pub fn set_powered_down_nodes(&mut self, nodes: Vec<NodeId>) {
        self.core.set_powered_down_nodes(nodes, self.now);
    }

    pub fn set_external_usage(&mut self, node: NodeId, usage: &Resources) {
        self.core.set_external_usage(node, usage, self.now);
        self.request_cycle();
    }
}

/// Pending jobs.
impl Jobs {
    /// `job.id` must be the next id.
    pub fn submit(&mut self, caller: &Caller, new_job: NewJob) -> ApiResult<ResolvedJob> {
        let NewJob { job, details, payload, token } = new_job;
        let job = Arc::new(job);
        let resolved = self.core.submit(job.clone(), self.now)?;
        let (id, is_batch) = (self.ids.allocate(), payload.script.is_some());
        let metadata = self.metadata.intern(JobMetadata {
            owner: caller.owner.clone(),
            details: Arc::new(details),
            batch: is_batch,
            resolved: resolved.clone(),
        });
        self.events.push(JobEvent::Arrived(job.clone()));
        let mut record = JobRecord::new(job, metadata);
        if !is_batch {
            (record.run_state.holder_pid, record.run_state.boot) = (caller.pid, Some(self.boot_id));
        }
        let payload = Arc::new(payload);
        self.table.add_submission(Submission { id, uid: caller.uid, token, payload });
        self.table.insert(record);
        Ok(resolved)
    }

    /// Removes the jobs whose submission is not in the store.
    pub fn discard_unsaved_submissions(&mut self) {
        for id in self.table.discard_unsaved_submissions() {
            self.core.cancel(id.into(), self.now);
        }
    }

    /// Rewrites each dependency on a task's raw id as array id and index, and loads the final
    /// states of ended targets.
    pub fn resolve_dependency(&mut self, job: &mut Job) -> ApiResult<()> {
        for condition in job.dependency.iter_mut().flat_map(|it| &mut it.conditions) {
            let Some(target) = condition.target() else { continue };
            let canonical = core_sync::load_final_state(&mut self.core, &self.table, target)?;
            if let Condition::Started(target_ref)
            | Condition::Succeeded(target_ref)
            | Condition::Failed(target_ref)
            | Condition::Ended(target_ref) = condition
            {
                *target_ref = canonical;
            }
        }
        Ok(())
    }

    /// Gives the task `job` its own record, if it is still part of its array record.
    pub fn split_array_task(&mut self, job: JobRef) {
        let Some(task) = job.task.filter(|_| self.table.get(job).is_none()) else { return };
        let Some(array) = self.table.get_mut(job.id.into()) else { return };
        let Some(mut remaining_tasks) = array.run_state.tasks.take() else { return };
        let task_record =
            remaining_tasks.remove(task).then(|| JobRecord { task: job.task, ..array.clone() });
        let is_last = remaining_tasks.is_empty();
        array.run_state.tasks = Some(remaining_tasks);
        let Some(mut task_record) = task_record else { return };
        task_record.run_state.external_id = None;
        // The last task inherits the array's id.
        if is_last {
            self.table.remove(job.id.into());
        } else if !self.capabilities.assigns_ids {
            task_record.raw_id = self.ids.allocate();
        }
        self.table.insert(task_record);
    }

    /// Replaces the request of a job, a task, or the tasks that remain in an array record.
    pub fn replace_job(&mut self, job: JobRef, revised: Job) -> ApiResult<()> {
        let revised = Arc::new(revised);
        let resolved = self.core.update(revised.clone(), job.task, self.now)?;
        self.events.push(JobEvent::Updated(job));
        self.split_array_task(job);
        let record = self.table.get_mut(job).ok_or(ApiError::Ended(job))?;
        record.job = revised;
        record.metadata = self.metadata.intern_resolved(&record.metadata, resolved);
        if job.task.is_none() {
            core_sync::reapply_task_overrides(&mut self.core, &self.table, job.id, self.now);
        }
        Ok(())
    }

    pub fn set_launch_options(&mut self, job: JobRef, details: LaunchOptions) {
        if let Some(record) = self.table.get_mut(job).filter(|it| *it.metadata.details != details) {
            Arc::make_mut(&mut record.metadata).details = Arc::new(details);
        }
    }

    pub fn requeue_ended(&mut self, ended: JobRecord, hold: Option<Hold>) -> ApiResult<()> {
        // Cancelling and requeueing a job must not release an admin hold.
        let hold = ended.job.hold.filter(|hold| *hold == Hold::Admin).or(hold);
        let mut job = Job { hold, ..Job::clone(&ended.job) };
        self.resolve_dependency(&mut job)?;
        let (id, record) =
            (job.id, JobRecord { job: Arc::new(job), ..build_requeued_record(&ended) });
        self.core.restore_job(record.job.clone(), get_array_tasks(&record), self.now);
        self.events.push(JobEvent::Updated(record.reference()));
        self.table.replace_ended(JobRecord { superseded: true, ..ended });
        self.table.insert(record);
        core_sync::reapply_task_overrides(&mut self.core, &self.table, id, self.now);
        Ok(())
    }

    /// Cancels a pending job, one pending task, or the tasks that remain in an array record.
    pub fn cancel_pending(&mut self, job: JobRef, end: JobEnd) {
        self.end_pending(job, JobState::Cancelled, end);
    }

    /// Like [`Jobs::cancel_pending`], with `state` as the final state.
    pub fn end_pending(&mut self, job: JobRef, state: JobState, end: JobEnd) {
        self.split_array_task(job);
        let Some(record) = self.table.take(job) else { return };
        // In the core, an array's id also includes its pending split tasks, so cancel task by task.
        if job.task.is_none() && self.table.iter_by_id(job.id).any(|task| !task.is_running()) {
            record.tasks().iter().for_each(|task| self.core.cancel(job.id.task(task), self.now));
        } else {
            self.core.cancel(job, self.now);
        }
        self.close_record(record, state, JobEnd { time: self.now, ..end });
    }

    /// Cancels a pending allocation whose holder process has exited, because a killed holder cannot
    /// cancel its own job.
    pub fn cancel_if_abandoned(&mut self, job: JobRef) {
        let Some(record) = self.table.get(job).filter(|it| !it.is_running()) else { return };
        let holder = record.run_state.holder_pid.and_then(|pid| Pid::from_raw(pid as i32));
        let has_exited =
            |pid| self.has_rebooted_since(record) || test_kill_process(pid) == Err(Errno::SRCH);
        if holder.is_some_and(has_exited) {
            let cause = Some("the command that waited for it has ended".into());
            self.cancel_pending(job, JobEnd { cause, ..JobEnd::default() });
        }
    }

    pub fn handle_failed_dependency(&mut self, job: JobRef, cause: JobRef) {
        let pending = self.table.iter_covering(job).filter(|record| !record.is_running());
        let pending: Vec<JobRecord> = pending.cloned().collect();
        if let Some(record) = pending.first().filter(|_| job.task.is_none()) {
            self.events.push(JobEvent::DependencyNeverSatisfied(Box::new(record.clone())));
        }
        for record in pending.iter().rev() {
            if record.metadata.details.kill_on_invalid_dependency {
                let cause = format!("its dependency can never be met, because of job {cause}");
                let end = JobEnd { cause: Some(cause), ..JobEnd::default() };
                self.cancel_pending(JobRef { task: record.task.or(job.task), ..job }, end);
            }
        }
    }
}

/// Runs.
impl Jobs {
    /// Records a start that the core decided, and that the engine has yet to confirm.
    pub fn begin_run(&mut self, job: JobRef, run: &Run) -> Option<RunId> {
        self.split_array_task(job);
        let record = self.table.get_mut(job)?;
        let view =
            build_run_view(&self.core, &record.job.request, run, &record.metadata.resolved.qos);
        record.state = JobState::Running;
        record.run_state.run = Some(Box::new(view));
        record.run_state.boot = Some(self.boot_id);
        Some(get_run_id(record))
    }

    /// Records the time limit that the core has given a job at its start.
    pub fn record_time_limit(&mut self, job: JobRef, limit: Duration) {
        let Some(record) = self.table.get_mut(job) else { return };
        let next =
            find_next_maintenance(self.core.policy(), self.now).filter(|_| has_no_limit(record));
        record.run_state.limiting_maintenance = next.map(|(_, start)| start);
        Arc::make_mut(&mut record.job).time_limit = Some(limit);
        let resolved = ResolvedJob { time_limit: Some(limit), ..record.metadata.resolved.clone() };
        record.metadata = self.metadata.intern_resolved(&record.metadata, resolved);
    }

    /// With `None`, the current time limit of `job` becomes its own.
    pub fn set_limiting_maintenance(&mut self, job: JobRef, start: Option<Time>) {
        self.table
            .get_mut(job)
            .into_iter()
            .for_each(|it| it.run_state.limiting_maintenance = start);
    }

    pub fn revert_start(&mut self, job: JobRef, reason: PendingReason, retry_after: Duration) {
        let Some(record) = self.table.get_mut(job) else { return };
        record.state = JobState::Pending;
        (record.run_state.run, record.run_state.is_start_confirmed) = (None, false);
        let revised = remove_implied_limit(record).then(|| Job::clone(&record.job));
        self.core.reject_start(job, reason, self.now + retry_after, self.now);
        revised.into_iter().for_each(|revised| _ = self.replace_job(job, revised));
        self.request_cycle();
    }

    pub fn confirm_start(&mut self, run: RunId, devices: Devices) {
        let Some(view) = self.get_run_mut(run) else { return };
        view.devices = devices;
        let start = view.start;
        let Some(record) = self.table.get_mut(run.job) else { return };
        if !std::mem::replace(&mut record.run_state.is_start_confirmed, true) {
            self.events.push(JobEvent::Started(run.job, start));
        }
        // The restored record is current, since its run still exists.
        if record.job.hold == Some(Hold::Restore) {
            let job = Job { hold: None, ..Job::clone(&record.job) };
            let _ = self.replace_job(run.job, job);
        }
    }

    pub fn record_step(&mut self, run: RunId, step: Step) {
        let Some(RunView { steps, .. }) = self.get_run_mut(run) else { return };
        match steps.binary_search_by_key(&step.id, |existing| existing.id) {
            Ok(index) => steps[index] = step,
            Err(index) if steps.len() < MAX_RECORDED_STEPS => steps.insert(index, step),
            Err(_) => {}
        }
    }

    pub fn record_idle_gpus(&mut self, run: RunId, duration: Duration) {
        if let Some(view) = self.get_run_mut(run) {
            view.gpus_idle = view.gpus_idle.max(Some(duration));
        }
    }

    fn get_run_mut(&mut self, run: RunId) -> Option<&mut RunView> {
        self.table.get_by_run(run)?;
        self.table.get_mut(run.job)?.run_state.run.as_deref_mut()
    }

    /// Builds a termination whose deadline is `jobs.kill_wait` from now.
    pub fn build_termination(&self, state: JobState) -> PendingTermination {
        let deadline = self.now + self.core.policy().jobs.kill_wait;
        PendingTermination { state, deadline, ..PendingTermination::default() }
    }

    /// Records that a running job is to be stopped. It keeps its resources until the engine reports
    /// its end.
    pub fn set_termination(
        &mut self,
        job: JobRef,
        termination: PendingTermination,
    ) -> Option<RunId> {
        let record = self.table.get_mut(job)?;
        // A preempted job stays in state `Running` during its grace time.
        if termination.state != JobState::Preempted {
            record.state = JobState::Completing;
        }
        let deadline = record.run_state.termination.as_ref().map_or(Time::MAX, |old| old.deadline);
        let deadline = deadline.min(termination.deadline);
        record.run_state.termination =
            Some(Box::new(PendingTermination { deadline, ..termination }));
        Some(get_run_id(record))
    }

    /// Applies the engine's `result`, unless `run` is not the job's current run.
    pub fn end_run(&mut self, run: RunId, time: Time, result: RunResult, usage: Usage) {
        let Some(record) = self.table.get_by_run(run) else { return };
        match get_start_refusal(&result).filter(|_| record.run_state.termination.is_none()) {
            // The engine finds no trace of a run that ended between a backup and its restore.
            Some(_) if record.job.hold == Some(Hold::Restore) => {
                self.finalize_run(run.job, build_lost_termination(record), Time::MIN, usage)
            }
            Some((reason, retry_after)) => {
                self.record_refusal(run.job, &reason);
                self.revert_start(run.job, reason, retry_after)
            }
            None => {
                self.last_refusal = None;
                self.finalize_run(run.job, resolve_termination(record, result), time, usage)
            }
        }
    }

    /// Logs each cause once, because a job is retried every few seconds.
    fn record_refusal(&mut self, job: JobRef, reason: &PendingReason) {
        let PendingReason::StartRefused { cause } = reason else { return };
        let previous = self.last_refusal.replace((job, reason.clone()));
        if previous.is_none_or(|(_, previous)| previous != *reason) {
            warn!(%job, %cause, "cannot start a job, which will be retried");
        }
    }

    /// Returns the reason of the last refused start, while its job waits to be retried.
    pub fn get_current_refusal(&self) -> Option<PendingReason> {
        let (job, reason) = self.last_refusal.as_ref()?;
        self.core.is_start_refused(*job).then(|| reason.clone())
    }

    /// Ends the record of a running job, and requeues the job if `termination.requeue` is set.
    pub fn finalize_run(
        &mut self,
        job: JobRef,
        termination: PendingTermination,
        time: Time,
        usage: Usage,
    ) {
        let Some(mut record) = self.table.take(job) else { return };
        let PendingTermination { state, requeue, hold, cancelled_by, cause, exit, .. } =
            termination;
        let start = record.run_state.run.as_ref().map_or(time, |run| run.start);
        let end = JobEnd {
            time: time.max(start),
            exit: exit.unwrap_or_default(),
            usage,
            cause,
            cancelled_by,
        };
        let had_implied_limit = remove_implied_limit(&mut record);
        if requeue {
            self.core.requeue(job, self.now);
            self.events.push(JobEvent::Updated(job));
            self.table.insert(build_requeued_record(&record));
            record.superseded = true;
        } else {
            self.core.finish(job, state.outcome(), end.time.min(self.now));
        }
        if hold.is_some() || (requeue && had_implied_limit) {
            let hold = hold.or(record.job.hold);
            let _ = self.replace_job(job, Job { hold, ..Job::clone(&record.job) });
        }
        self.close_record(record, state, end);
    }

    fn close_record(&mut self, mut record: JobRecord, state: JobState, end: JobEnd) {
        let RunState { tasks, mut run, external_id, .. } = record.run_state;
        if let Some(run) = &mut run {
            run.devices.step_socket = None;
        }
        record.state = state;
        record.run_state =
            RunState { tasks, run, external_id, end: Some(Box::new(end)), ..RunState::default() };
        self.events.push(JobEvent::ended(&record, &self.table));
        self.table.add_ended(record);
        self.request_cycle();
    }
}
