//! Selects the jobs to which a request applies.

use std::collections::{BTreeMap, BTreeSet};

use slotwise_api::{ApiError, Filter, limits};
use slotwise_core::{JobRef, Name};
use slotwise_model::JobState;
use slotwise_store::{JobRecord, RowSummary};

use crate::jobs::JobTable;

/// A [`Filter`] indexed for fast matching, regardless of the length of its lists.
#[derive(Clone, Debug, Default)]
pub struct JobSelector {
    /// Sorted and deduplicated.
    pub jobs: Vec<JobRef>,
    pub users: BTreeSet<Name>,
    uids: BTreeSet<u32>,
    names: BTreeSet<Name>,
    accounts: BTreeSet<Name>,
    qos: BTreeSet<Name>,
    partitions: BTreeSet<Name>,
    nodes: BTreeSet<Name>,
    pub states: BTreeSet<JobState>,
    /// Set if the caller may see only this uid's jobs.
    pub restricted_uid: Option<u32>,
}

impl JobSelector {
    pub fn new(filter: Filter) -> Result<JobSelector, ApiError> {
        let Filter { mut jobs, users, names, accounts, qos, partitions, nodes, states } = filter;
        let limit = limits::MAX_NAMED_JOBS;
        if jobs.len() > limit {
            return Err(ApiError::TooLarge { what: "the list of jobs".into(), limit });
        }
        jobs.sort_unstable();
        jobs.dedup();
        Ok(JobSelector {
            jobs,
            uids: users.iter().filter_map(|user| user.parse().ok()).collect(),
            users: BTreeSet::from_iter(users),
            names: BTreeSet::from_iter(names),
            accounts: BTreeSet::from_iter(accounts),
            qos: BTreeSet::from_iter(qos),
            partitions: BTreeSet::from_iter(partitions),
            nodes: BTreeSet::from_iter(nodes),
            states: BTreeSet::from_iter(states),
            restricted_uid: None,
        })
    }

    /// Whether `record` matches every criterion except `jobs`, which callers use for lookup
    /// instead.
    pub fn matches(&self, record: &JobRecord) -> bool {
        let JobRecord { job, state, metadata, run_state, .. } = record;
        let (run, resolved) = (run_state.run.as_deref(), &metadata.resolved);
        let partitions =
            run.map_or(&resolved.partitions[..], |run| std::slice::from_ref(&run.partition));
        let nodes = run.iter().flat_map(|run| &run.nodes).map(|allocation| &allocation.node);
        self.matches_summary(RowSummary { name: &job.name, state: *state, metadata })
            && matches_any(&self.partitions, partitions)
            && matches_any(&self.nodes, nodes)
    }

    /// Whether the row matches the criteria other than `jobs`, `partitions` and `nodes`.
    pub fn matches_summary(&self, RowSummary { name, state, metadata }: RowSummary) -> bool {
        let (owner, resolved) = (&metadata.owner, &metadata.resolved);
        self.restricted_uid.is_none_or(|uid| owner.has_uid(uid))
            && matches_any(&self.states, [&state])
            && (matches_any(&self.users, [&owner.name])
                || owner.uid().is_some_and(|uid| self.uids.contains(&uid)))
            && (self.names.is_empty() || self.names.contains(name))
            && matches_any(&self.accounts, [&resolved.account])
            && matches_any(&self.qos, [&resolved.qos])
    }

    /// Yields each selected active record with its selected job or task, in order.
    pub fn iter_selected<'a>(
        &'a self,
        table: &'a JobTable,
    ) -> impl Iterator<Item = (&'a JobRecord, JobRef)> {
        let requested = self.jobs.iter().flat_map(|&job| table.iter_covering(job));
        let requested: BTreeMap<JobRef, &JobRecord> =
            requested.map(|record| (record.reference(), record)).collect();
        let all = self.jobs.is_empty().then(|| table.iter()).into_iter().flatten();
        let matching = all.chain(requested.into_values()).filter(|record| self.matches(record));
        matching.flat_map(|record| self.select_job_refs(record).map(move |job| (record, job)))
    }

    /// Returns the record's own reference or, for an array record, only the tasks listed in `jobs`.
    pub fn select_job_refs(&self, record: &JobRecord) -> impl Iterator<Item = JobRef> {
        let record_ref = record.reference();
        let start_index = self.jobs.partition_point(|job| job.id < record_ref.id);
        let requested_refs =
            &self.jobs[start_index..self.jobs.partition_point(|job| job.id <= record_ref.id)];
        let selects_tasks = record.run_state.tasks.is_some()
            && requested_refs.first().is_some_and(|job| job.task.is_some());
        let task_refs = if selects_tasks { requested_refs } else { &[] };
        let task_refs = task_refs.iter().copied().filter(|&job| record.covers(job));
        task_refs.chain((!selects_tasks).then_some(record_ref))
    }
}

fn matches_any<'a, T: Ord + 'a>(
    allowed: &BTreeSet<T>,
    values: impl IntoIterator<Item = &'a T>,
) -> bool {
    allowed.is_empty() || values.into_iter().any(|value| allowed.contains(value))
}
