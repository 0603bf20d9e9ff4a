//! The job records: a write-back cache of the store that holds every pending and running job.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use slotwise_core::{Condition, JobId, JobRef};
use slotwise_engine::RunId;
use slotwise_model::Payload;
use slotwise_store::{JobRecord, Query, RecordKey, Store, Submission, Transaction};

use super::caches::PayloadCache;
use crate::error::{ApiResult, to_storage_error};

pub struct JobTable {
    store: Store,
    payloads: PayloadCache,
    /// Boxed, because monotonically increasing ids leave every B-tree node half empty.
    active: BTreeMap<JobRef, Box<JobRecord>>,
    /// The active tasks whose raw id differs from their array's id.
    by_raw_id: FxHashMap<JobId, JobRef>,
    /// Number of active records per uid.
    counts_by_uid: FxHashMap<u32, usize>,
    unsaved: UnsavedChanges,
}

#[derive(Default)]
struct UnsavedChanges {
    dirty: BTreeSet<JobRef>,
    removed: Vec<RecordKey>,
    ended: Vec<JobRecord>,
    submissions: Vec<Submission>,
}

impl JobTable {
    pub fn load(store: Store) -> slotwise_store::Result<JobTable> {
        let records = store.load_active()?;
        let mut table = JobTable {
            store,
            payloads: PayloadCache::default(),
            active: BTreeMap::new(),
            by_raw_id: FxHashMap::default(),
            counts_by_uid: FxHashMap::default(),
            unsaved: UnsavedChanges::default(),
        };
        records.into_iter().for_each(|record| table.insert_untracked(record));
        Ok(table)
    }

    /// The store lacks the changes since the last [`JobTable::save`].
    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn count_for_uid(&self, uid: u32) -> usize {
        self.counts_by_uid.get(&uid).copied().unwrap_or(0)
    }

    pub fn get(&self, job: JobRef) -> Option<&JobRecord> {
        self.active.get(&job).map(Box::as_ref)
    }

    /// Returns the job's record if `run` is its current run.
    pub fn get_by_run(&self, run: RunId) -> Option<&JobRecord> {
        self.get(run.job).filter(|it| it.is_running() && it.restarts == run.restarts)
    }

    /// Iterates in order of job id and task index.
    pub fn iter(&self) -> impl Iterator<Item = &JobRecord> {
        self.active.values().map(Box::as_ref)
    }

    /// Yields the record of job `id` or, for an array, the array record followed by its split
    /// tasks.
    pub fn iter_by_id(&self, id: JobId) -> impl DoubleEndedIterator<Item = &JobRecord> {
        self.active.range(JobRef::from(id)..=id.task(u32::MAX)).map(|(_, record)| &**record)
    }

    /// The records that [cover](JobRecord::covers) the job.
    pub fn iter_covering(&self, job: JobRef) -> impl DoubleEndedIterator<Item = &JobRecord> {
        let (job_id, task_record) = match job.task {
            None => (Some(job.id), self.by_raw_id.get(&job.id).and_then(|&task| self.get(task))),
            Some(_) => {
                (None, self.get(job).or(self.get(job.id.into()).filter(|it| it.covers(job))))
            }
        };
        job_id.into_iter().flat_map(|id| self.iter_by_id(id)).chain(task_record)
    }

    /// The jobs and tasks on which active jobs depend.
    pub fn collect_dependency_targets(&self) -> BTreeSet<JobRef> {
        let dependencies = self.iter().filter_map(|record| record.job.dependency.as_ref());
        dependencies.flat_map(|it| &it.conditions).filter_map(Condition::target).collect()
    }

    /// Marks the record dirty. The caller must not change its key or its owner.
    pub fn get_mut(&mut self, job: JobRef) -> Option<&mut JobRecord> {
        let record = self.active.get_mut(&job)?;
        self.unsaved.dirty.insert(job);
        Some(record)
    }

    /// Does not mark the record dirty. For changes that need not be stored.
    pub fn get_mut_untracked(&mut self, job: JobRef) -> Option<&mut JobRecord> {
        self.active.get_mut(&job).map(Box::as_mut)
    }

    /// Inserts `record`, replacing any active record of the same job.
    pub fn insert(&mut self, record: JobRecord) {
        let job = record.reference();
        if let Some(old) = self.take(job).filter(|old| old.key() != record.key()) {
            self.unsaved.removed.push(old.key());
        }
        self.unsaved.dirty.insert(job);
        self.insert_untracked(record);
    }

    fn insert_untracked(&mut self, record: JobRecord) {
        let job = record.reference();
        if record.raw_id != job.id {
            self.by_raw_id.insert(record.raw_id, job);
        }
        if let Some(uid) = record.metadata.owner.uid() {
            *self.counts_by_uid.entry(uid).or_default() += 1;
        }
        self.active.insert(job, Box::new(record));
    }

    /// Removes and returns a record. The caller must pass it to `add_ended` or `insert`.
    pub fn take(&mut self, job: JobRef) -> Option<JobRecord> {
        let record = *self.active.remove(&job)?;
        self.by_raw_id.remove(&record.raw_id);
        if let Some(uid) = record.metadata.owner.uid() {
            self.counts_by_uid.entry(uid).and_modify(|count| *count -= 1);
        }
        Some(record)
    }

    /// Deletes a record without adding it to history.
    pub fn remove(&mut self, job: JobRef) {
        if let Some(record) = self.take(job) {
            self.unsaved.removed.push(record.key());
        }
    }

    /// Queues an ended record to be written to history.
    pub fn add_ended(&mut self, record: JobRecord) {
        self.unsaved.ended.push(record);
    }

    /// Like [`JobTable::add_ended`], for a record that may already be in history.
    pub fn replace_ended(&mut self, record: JobRecord) {
        self.unsaved.ended.retain(|earlier| earlier.key() != record.key());
        self.add_ended(record);
    }

    /// The records that have ended and are not yet in the store.
    pub fn unsaved_ended(&self) -> &[JobRecord] {
        &self.unsaved.ended
    }

    /// Calls `visit` with the last run of `job`, or of each of its tasks, if that run has ended.
    pub fn for_each_ended(&self, job: JobRef, mut visit: impl FnMut(&JobRecord)) -> ApiResult<()> {
        let unsaved: Vec<&JobRecord> =
            self.unsaved.ended.iter().filter(|it| it.covers(job)).collect();
        let stored = self.store.scan_ended(Query::for_jobs(&[job]), |record| {
            if unsaved.iter().all(|newer| newer.key() != record.key()) {
                visit(&record);
            }
            ControlFlow::Continue(())
        });
        unsaved.into_iter().filter(|record| !record.superseded).for_each(visit);
        stored.map_err(to_storage_error)
    }

    pub fn add_submission(&mut self, submission: Submission) {
        self.payloads.insert(submission.id, submission.payload.clone());
        self.unsaved.submissions.push(submission);
    }

    /// Returns the job that `uid` submitted with the idempotency token `token`.
    pub fn find_job_by_token(&self, uid: u32, token: &str) -> ApiResult<Option<JobId>> {
        let has_token = |it: &&Submission| it.uid == uid && it.token.as_deref() == Some(token);
        match self.unsaved.submissions.iter().find(has_token) {
            Some(unsaved) => Ok(Some(unsaved.id)),
            None => self.store.find_job_by_token(uid, token).map_err(to_storage_error),
        }
    }

    pub fn load_payload(&mut self, job: JobId) -> slotwise_store::Result<Option<Arc<Payload>>> {
        self.payloads.get_or_load(job, &self.store)
    }

    /// Removes the submissions that are not in the store, with all their records, and returns their
    /// ids.
    pub fn discard_unsaved_submissions(&mut self) -> Vec<JobId> {
        let ids: Vec<JobId> =
            self.unsaved.submissions.drain(..).map(|submission| submission.id).collect();
        for &id in &ids {
            let jobs: Vec<JobRef> = self.iter_by_id(id).map(JobRecord::reference).collect();
            jobs.into_iter().for_each(|job| self.remove(job));
        }
        self.unsaved.ended.retain(|record| !ids.contains(&record.job.id));
        ids
    }

    pub fn is_saved(&self) -> bool {
        self.unsaved.dirty.is_empty()
            && self.unsaved.removed.is_empty()
            && self.unsaved.ended.is_empty()
    }

    /// Writes the unsaved changes, then runs `write_more` in the same transaction.
    pub fn save<T>(
        &mut self,
        write_more: impl FnOnce(&mut Transaction) -> slotwise_store::Result<T>,
    ) -> slotwise_store::Result<T> {
        let UnsavedChanges { dirty, removed, ended, submissions } = &self.unsaved;
        let dirty = dirty.iter().filter_map(|job| self.active.get(job)).map(Box::as_ref);
        let result = self.store.write(|transaction| {
            removed.iter().try_for_each(|&key| transaction.remove(key))?;
            submissions.iter().try_for_each(|submission| transaction.add_submission(submission))?;
            ended.iter().chain(dirty).try_for_each(|record| transaction.upsert(record))?;
            write_more(transaction)
        })?;
        self.unsaved = UnsavedChanges::default();
        Ok(result)
    }
}
