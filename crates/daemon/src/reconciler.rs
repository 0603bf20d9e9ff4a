//! Tracks the jobs of an external scheduler, which is authoritative for them. Each report gives a
//! job's current state, and the record and the core are reconciled to it from any previous state.

use std::sync::Arc;

use slotwise_core::policy::{DEFAULT_ACCOUNT, DEFAULT_QOS};
use slotwise_core::{Duration, Hold, JobRef, PendingReason, ResolvedJob, Resources, TaskSet, Time};
use slotwise_engine::{ControlMode, ExternalJob, ExternalReason, ExternalState, ReasonKind};
use slotwise_model::{JobEnd, JobState, RunView, Usage};
use slotwise_store::{ExternalPendingStatus, JobMetadata, JobRecord, PendingTermination, RunState};

use crate::dispatcher::Dispatcher;
use crate::jobs::{Jobs, get_run_id};
use crate::owners::OwnerCache;

pub struct Reconciler<'a> {
    jobs: &'a mut Jobs,
    dispatcher: &'a mut Dispatcher,
    owners: &'a mut OwnerCache,
}

impl<'a> Reconciler<'a> {
    pub fn new(
        jobs: &'a mut Jobs,
        dispatcher: &'a mut Dispatcher,
        owners: &'a mut OwnerCache,
    ) -> Self {
        Reconciler { jobs, dispatcher, owners }
    }

    pub fn reconcile(&mut self, external: ExternalJob) {
        let (job, state) = (external.reference(), external.state.clone());
        self.jobs.split_array_task(job);
        let mut observed = self.build_record(external);
        self.end_run_if_requeued(&observed, &state);
        match state {
            ExternalState::Pending { reason, expected_start, control_mode } => {
                let control_mode = self.refine_control_mode(&observed, &reason, control_mode);
                if control_mode == ControlMode::Unmanaged {
                    Arc::make_mut(&mut observed.job).hold = Some(Hold::Admin);
                }
                let is_planned = control_mode == ControlMode::Predicted;
                let status =
                    ExternalPendingStatus { code: reason.code, expected_start, is_planned };
                observed.run_state.external_status =
                    (control_mode != ControlMode::Managed).then(|| Box::new(status));
                self.reconcile_pending(observed);
            }
            ExternalState::Running(run) => self.jobs.importer().import_running(observed, &run),
            ExternalState::Ended { state, run, end } => {
                self.reconcile_ended(observed, state, run, end)
            }
        }
        self.jobs.request_cycle();
    }

    fn end_run_if_requeued(&mut self, observed: &JobRecord, state: &ExternalState) {
        let job = observed.reference();
        let Some(existing) = self.jobs.table().get(job).filter(|it| it.is_running()) else {
            return;
        };
        let is_pending_again =
            existing.run_state.is_start_confirmed && matches!(state, ExternalState::Pending { .. });
        if is_pending_again || observed.restarts > existing.restarts {
            let requested = self.get_pending_termination(job);
            let termination = requested.unwrap_or(self.jobs.build_termination(JobState::Requeued));
            let termination = PendingTermination { requeue: true, ..termination };
            self.jobs.finalize_run(job, termination, self.jobs.now(), Usage::default());
        }
    }

    /// If history has the dependency target that failed, the core takes the job, because it gives a
    /// more specific reason than the external scheduler.
    fn refine_control_mode(
        &mut self,
        observed: &JobRecord,
        reason: &ExternalReason,
        reported: ControlMode,
    ) -> ControlMode {
        if reason.kind != ReasonKind::DependencyNeverSatisfied
            || !self.jobs.importer().is_dependency_never_satisfied(observed)
        {
            reported
        } else if self.dispatcher.engine().capabilities().follows_decisions {
            ControlMode::Managed
        } else {
            ControlMode::Predicted
        }
    }

    pub fn handle_job_vanished(&mut self, job: JobRef) {
        self.jobs.split_array_task(job);
        let Some(record) = self.jobs.table().get(job) else { return };
        let name = self.dispatcher.engine().name();
        let cause = Some(format!("it was purged from {name} before its final state was read"));
        if let Some(run) =
            record.run_state.run.as_ref().filter(|_| record.run_state.is_start_confirmed)
        {
            let limit = record.job.time_limit.map_or(Time::MAX, |limit| run.start + limit);
            let termination =
                PendingTermination { cause, ..self.jobs.build_termination(JobState::Failed) };
            self.jobs.finalize_run(job, termination, limit.min(self.jobs.now()), Usage::default());
        } else if record.run_state.tasks.is_some() {
            // The tasks may just have been split from the array, in which case they will be
            // reported individually.
            self.jobs.importer().set_array_tasks(job, TaskSet::default());
        } else {
            self.cancel_unstarted(job, JobEnd { cause, ..JobEnd::default() });
        }
        self.jobs.request_cycle();
    }

    /// Builds a pending record of the job, using only accounts and QOS that the policy defines.
    fn build_record(&mut self, external: ExternalJob) -> JobRecord {
        let existing =
            self.jobs.table().get(external.reference()).map(|existing| existing.job.submitted);
        let ExternalJob { mut job, task, raw_id, external_id, owner, restarts, .. } = external;
        let owner = self.owners.resolve(owner, &mut job, self.jobs.now());
        // The external scheduler resets the submission time of a requeued job; keep the original.
        job.submitted = existing.unwrap_or(job.submitted);
        self.jobs.importer().clear_unknown_account_and_qos(&mut job);
        let resolved = ResolvedJob {
            account: job.account.clone().unwrap_or_else(|| DEFAULT_ACCOUNT.into()),
            qos: job.qos.clone().unwrap_or_else(|| DEFAULT_QOS.into()),
            partitions: job.partitions.clone(),
            time_limit: job.time_limit,
            per_node: Resources::default(),
        };
        let metadata = self.jobs.importer().intern_metadata(JobMetadata {
            owner,
            details: Arc::default(),
            batch: !job.interactive,
            resolved,
        });
        let mut record =
            JobRecord { task, raw_id, restarts, ..JobRecord::new(Arc::new(job), metadata) };
        record.run_state.tasks.take_if(|_| task.is_some());
        record.run_state.external_id = external_id;
        record
    }

    fn reconcile_pending(&mut self, mut observed: JobRecord) {
        let Some(listed) = observed.run_state.tasks.take() else {
            return self.jobs.importer().import_pending(observed);
        };
        // A task gets its own record when its start command is issued, but the external scheduler
        // may not have started it.
        let split_tasks =
            self.jobs.table().iter_by_id(observed.job.id).filter(|record| record.task.is_some());
        let split_tasks: Vec<JobRecord> =
            split_tasks.filter(|it| it.task.is_some_and(|t| listed.contains(t))).cloned().collect();
        let mut remaining_tasks = *listed;
        for task in split_tasks.iter().filter_map(|record| record.task) {
            remaining_tasks.remove(task);
        }
        self.jobs.importer().set_array_tasks(observed.reference(), remaining_tasks.clone());
        if !remaining_tasks.is_empty() {
            let run_state =
                RunState { tasks: Some(Box::new(remaining_tasks)), ..observed.run_state.clone() };
            self.jobs.importer().import_pending(JobRecord { run_state, ..observed.clone() });
        }
        for JobRecord { task, raw_id, restarts, run_state, .. } in split_tasks {
            let run_state =
                RunState { external_id: run_state.external_id, ..observed.run_state.clone() };
            let record = JobRecord { task, raw_id, restarts, run_state, ..observed.clone() };
            self.jobs.importer().import_pending(record);
        }
    }

    fn reconcile_ended(
        &mut self,
        observed: JobRecord,
        state: JobState,
        run: Option<RunView>,
        end: JobEnd,
    ) {
        let job = observed.reference();
        match (self.jobs.table().get(job), run) {
            (Some(existing), run) if existing.run_state.is_start_confirmed || run.is_some() => {
                if let Some(run) = run.filter(|_| !existing.run_state.is_start_confirmed) {
                    self.jobs.importer().import_running(observed, &run);
                }
                let requested = self.get_pending_termination(job).filter(|it| {
                    state == JobState::Failed || (state == JobState::Cancelled && !it.requeue)
                });
                let termination = requested.unwrap_or(self.jobs.build_termination(state));
                // The preemption warning signal ended the job while no daemon was running, so it
                // must still be requeued.
                if let Some(run) =
                    self.jobs.table().get(job).map(get_run_id).filter(|_| termination.requeue)
                {
                    self.dispatcher.requeue_ended_run(run);
                }
                let termination =
                    PendingTermination { requeue: false, exit: Some(end.exit), ..termination };
                self.jobs.finalize_run(job, termination, end.time, end.usage);
            }
            (None, run) if observed.run_state.tasks.is_none() => {
                self.jobs.importer().import_ended(observed, state, run, end)
            }
            _ => {
                let records = self.jobs.table().iter_by_id(job.id);
                let matching =
                    records.filter(|it| it.task.is_some() && !it.run_state.is_start_confirmed);
                let covered_tasks: Vec<JobRef> =
                    matching.map(JobRecord::reference).filter(|it| observed.covers(*it)).collect();
                for job in covered_tasks.into_iter().chain([job]) {
                    self.cancel_unstarted(job, end.clone());
                }
            }
        }
    }

    /// Cancels a job that never started, even if its start command was already issued.
    fn cancel_unstarted(&mut self, job: JobRef, end: JobEnd) {
        if self.jobs.table().get(job).is_some_and(JobRecord::is_running) {
            let reason = PendingReason::StartRefused { cause: "it has ended".into() };
            self.jobs.revert_start(job, reason, Duration::ZERO);
        }
        self.jobs.cancel_pending(job, end);
    }

    fn get_pending_termination(&self, job: JobRef) -> Option<PendingTermination> {
        self.jobs.table().get(job)?.run_state.termination.as_deref().cloned()
    }
}
