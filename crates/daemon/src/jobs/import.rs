//! Applies the changes that an external scheduler has already made, and that the core therefore
//! cannot refuse.

use std::sync::Arc;

use slotwise_core::{
    Array, Condition, Job, JobRef, ResolvedJob, Scheduler, StartKind, TaskSet, Time,
};
use slotwise_engine::Capabilities;
use slotwise_model::{JobEnd, JobState, RunView, Usage};
use slotwise_store::{JobMetadata, JobRecord, RunState};

use super::caches::MetadataInterner;
use super::core_sync::{self, build_core_run, build_run_view};
use super::event::JobEvent;
use super::records::{get_array_tasks, get_first_job_ref};
use super::table::JobTable;
use crate::error::ApiResult;

/// Borrowed from [`Jobs`](super::Jobs), whose invariant it keeps.
pub struct Importer<'a> {
    pub(super) core: &'a mut Scheduler,
    pub(super) table: &'a mut JobTable,
    pub(super) metadata: &'a mut MetadataInterner,
    pub(super) events: &'a mut Vec<JobEvent>,
    pub(super) capabilities: Capabilities,
    pub(super) now: Time,
}

impl Importer<'_> {
    pub fn intern_metadata(&mut self, metadata: JobMetadata) -> Arc<JobMetadata> {
        self.metadata.intern(metadata)
    }

    pub fn clear_unknown_account_and_qos(&mut self, job: &mut Job) {
        core_sync::clear_unknown_account_and_qos(self.core, job);
    }

    /// Whether history shows that the dependency of `record` can never be satisfied.
    pub fn is_dependency_never_satisfied(&mut self, record: &JobRecord) -> bool {
        let Some(dependency) = &record.job.dependency else { return false };
        let mut targets = dependency.conditions.iter().filter_map(Condition::target);
        targets.all(|job| core_sync::load_final_state(self.core, self.table, job).is_ok())
            && self.core.is_dependency_never_satisfied(&record.job, get_first_job_ref(record).task)
    }

    /// Sets the tasks that the record of `array` represents, if that record exists.
    pub fn set_array_tasks(&mut self, array: JobRef, tasks: TaskSet) {
        let Some(record) = self.table.get(array).filter(|record| record.tasks() != tasks) else {
            return;
        };
        let (job, previous_tasks) = (record.job.clone(), record.tasks());
        for task in previous_tasks.iter().filter(|task| !tasks.contains(*task)) {
            self.core.cancel(array.id.task(task), self.now);
        }
        let added: TaskSet = tasks.iter().filter(|task| !previous_tasks.contains(*task)).collect();
        if !added.is_empty() {
            self.core.restore_job(job, Some(added), self.now);
        }
        if tasks.is_empty() {
            self.table.remove(array);
        } else if let Some(record) = self.table.get_mut(array) {
            record.run_state.tasks = Some(Box::new(tasks));
        }
    }

    /// Adds or updates a pending job. Has no effect if its start command has been issued.
    pub fn import_pending(&mut self, mut observed: JobRecord) {
        let job = observed.reference();
        let Some(existing) = self.table.get(job) else {
            return self.add_external_job(observed);
        };
        if existing.is_running() {
            return;
        }
        if let (Some(existing), Some(array)) = (&existing.job.array, &observed.job.array) {
            let array = Array { tasks: existing.tasks.clone(), throttle: array.throttle };
            Arc::make_mut(&mut observed.job).array = Some(array);
        }
        let is_same = existing.key() == observed.key()
            && existing.run_state.external_id == observed.run_state.external_id
            && *existing.job
                == Job { fixed_priority: existing.job.fixed_priority, ..Job::clone(&observed.job) };
        if existing.job != observed.job {
            core_sync::force_update(self.core, self.table, &observed, self.now);
        }
        // External priorities and reasons change constantly and are read again after a restart, so
        // they are not stored.
        match self.table.get_mut_untracked(job).filter(|_| is_same) {
            Some(existing) => {
                existing.run_state.external_status = observed.run_state.external_status;
                if existing.job != observed.job {
                    existing.job = observed.job;
                }
            }
            None => {
                self.events.push(JobEvent::Updated(job));
                self.insert_record(observed);
            }
        }
    }

    fn add_external_job(&mut self, record: JobRecord) {
        if self.table.iter_by_id(record.job.id).next().is_none() {
            self.events.push(JobEvent::Arrived(record.job.clone()));
        }
        self.core.restore_job(record.job.clone(), get_array_tasks(&record), self.now);
        // The core may already have the array, with the request of another of its tasks.
        let existing = self.core.get_job(get_first_job_ref(&record));
        if existing.is_some_and(|existing| *existing != record.job) {
            core_sync::force_update(self.core, self.table, &record, self.now);
        }
        self.insert_record(record);
    }

    /// Inserts `record` into the job table, with the resolved values that the core computes for its
    /// job.
    fn insert_record(&mut self, mut record: JobRecord) {
        if let Some(resolved) = self.core.get_resolved_job(get_first_job_ref(&record)) {
            record.metadata = self.metadata.intern_resolved(&record.metadata, resolved);
        }
        self.table.insert(record);
    }

    pub fn import_running(&mut self, observed: JobRecord, view: &RunView) {
        let job = observed.reference();
        if self.table.get(job).is_none() {
            self.add_external_job(observed.clone());
        }
        let Some(existing) = self.table.get(job).cloned() else { return };
        let kind = existing.run_state.run.as_ref().map_or(StartKind::External, |run| run.kind);
        let run = build_core_run(self.core, &RunView { kind, ..view.clone() }, self.capabilities);
        if self.core.get_run(job) != Some(&run) {
            self.core.adopt_running_job(job, run.clone(), self.now);
        }
        // For a running job the external scheduler reports the allocated resources, not the
        // requested ones.
        let (name, time_limit) = (observed.job.name.clone(), observed.job.time_limit);
        let revised = Arc::new(Job { name, time_limit, ..Job::clone(&existing.job) });
        if revised != existing.job {
            let _ = self.core.update(revised.clone(), job.task, self.now);
        }
        let resolved = ResolvedJob { time_limit, ..existing.metadata.resolved.clone() };
        let run = Some(Box::new(build_run_view(self.core, &revised.request, &run, &resolved.qos)));
        let record = JobRecord {
            job: revised,
            state: if existing.is_running() { existing.state } else { JobState::Running },
            metadata: self.metadata.intern_resolved(&existing.metadata, resolved),
            run_state: RunState {
                run,
                is_start_confirmed: true,
                external_status: None,
                external_id: observed.run_state.external_id,
                ..existing.run_state.clone()
            },
            ..observed
        };
        if record != existing {
            self.events.push(JobEvent::Started(job, view.start));
            self.table.insert(record);
        }
    }

    /// Records a job that was never observed pending or running.
    pub fn import_ended(
        &mut self,
        mut record: JobRecord,
        state: JobState,
        run: Option<RunView>,
        end: JobEnd,
    ) {
        if let Some(view) = run {
            let view = RunView { kind: StartKind::External, ..view };
            let run = build_core_run(self.core, &view, self.capabilities);
            self.core.record_external_run(&record.job, &run, end.time.min(self.now));
            record.run_state.run = Some(Box::new(build_run_view(
                self.core,
                &record.job.request,
                &run,
                &record.metadata.resolved.qos,
            )));
        }
        (record.state, record.run_state.end) = (state, Some(Box::new(end)));
        self.events.push(JobEvent::ended(&record, self.table));
        self.table.add_ended(record);
    }

    /// Adds to history the `usage` of the last ended run of `job`.
    pub fn import_usage(&mut self, job: JobRef, usage: Usage) -> ApiResult<()> {
        let mut runs = Vec::new();
        self.table.for_each_ended(job, |record| runs.push(record.clone()))?;
        let matching = runs.into_iter().filter(|record| record.reference() == job);
        if let Some(mut record) = matching.max_by_key(|it| (it.job.submitted, it.restarts)) {
            record.run_state.end.iter_mut().for_each(|end| end.usage = usage);
            self.events.push(JobEvent::UsageMeasured(Box::new(record.clone())));
            self.table.replace_ended(record);
        }
        Ok(())
    }
}
