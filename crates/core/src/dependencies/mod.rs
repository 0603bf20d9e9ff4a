//! The dependencies between jobs, and the outcomes of finished jobs that others depend on.

mod evaluation;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

pub(crate) use evaluation::DependencyEvaluator;

use crate::jobs::{ArrayOutcomes, BlockReason, JobTable, TaskState};
use crate::{Condition, Job, JobId, JobRef, Name, Outcome};

#[derive(Clone, Debug)]
pub(crate) enum FinalState {
    Job(Outcome),
    Array(ArrayOutcomes),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct DependencyGraph {
    /// The jobs that depend on each job.
    dependents: FxHashMap<JobId, BTreeSet<JobId>>,
    /// Final states of finished jobs, retained while they have dependents.
    final_states: FxHashMap<JobId, FinalState>,
    /// Jobs whose final state the caller restored, and which may have no dependent.
    restored: Vec<JobId>,
    /// Job ids by (user, job name). Built when the first singleton job arrives.
    singleton_index: Option<BTreeMap<(Name, Name), BTreeSet<JobId>>>,
    /// If set, a dependency counts as satisfied only once an update removes it from the job.
    is_evaluated_externally: bool,
    jobs_to_reevaluate: BTreeSet<JobRef>,
}

impl DependencyGraph {
    /// The state to carry over to a scheduler with a new policy or cluster, before its jobs.
    pub fn clone_for_reconfigure(&self, jobs: &JobTable) -> DependencyGraph {
        let mut final_states = self.final_states.clone();
        final_states.extend(
            jobs.iter_arrays().map(|(id, it)| (id, FinalState::Array(it.outcomes.clone()))),
        );
        DependencyGraph {
            final_states,
            restored: self.restored.clone(),
            is_evaluated_externally: self.is_evaluated_externally,
            ..DependencyGraph::default()
        }
    }

    pub fn needs_external_confirmation(&self, job: &Job) -> bool {
        self.is_evaluated_externally && !get_conditions(job).is_empty()
    }

    pub fn use_external_evaluation(&mut self) {
        self.is_evaluated_externally = true;
    }

    pub fn use_internal_evaluation(&mut self, jobs: &JobTable) {
        if std::mem::take(&mut self.is_evaluated_externally) {
            let unconfirmed = jobs.iter().filter(|(_, task)| {
                matches!(task.state, TaskState::Blocked(BlockReason::Unconfirmed))
            });
            self.jobs_to_reevaluate.extend(unconfirmed.map(|(job, _)| *job));
        }
    }

    /// Returns a job whose dependency may have changed state.
    pub fn pop_job_to_reevaluate(&mut self) -> Option<JobRef> {
        self.jobs_to_reevaluate.pop_first()
    }

    pub fn take_array_outcomes(&mut self, id: JobId) -> ArrayOutcomes {
        match self.final_states.remove(&id) {
            Some(FinalState::Array(outcomes)) => outcomes,
            _ => ArrayOutcomes::default(),
        }
    }

    /// Records how job `id` ended, unless it is pending or running.
    pub fn restore_final_state(&mut self, id: JobId, final_state: FinalState, jobs: &JobTable) {
        if jobs.get(id.into()).is_none() {
            self.final_states.insert(id, final_state);
            self.restored.push(id);
            self.notify_dependents(id.into(), jobs);
        }
    }

    /// Drops the restored final states that no job depends on.
    pub fn prune_restored(&mut self) {
        for job in self.restored.drain(..).filter(|job| !self.dependents.contains_key(job)) {
            self.final_states.remove(&job);
        }
    }

    pub fn add_job(&mut self, job: &Job, jobs: &JobTable) {
        self.final_states.remove(&job.id);
        self.add_edges(job, jobs);
        self.add_to_singleton_index(job);
        self.notify_dependents(job.id.into(), jobs);
    }

    /// Call when the record of a job or, if `is_whole_job` is false, of one task is replaced.
    pub fn update_job(&mut self, old: &Job, new: &Job, is_whole_job: bool, jobs: &JobTable) {
        self.add_edges(new, jobs);
        if !is_whole_job {
            return;
        }
        if old.name != new.name {
            self.remove_from_singleton_index(old, jobs);
            self.add_to_singleton_index(new);
        }
        let is_dropped = |old: &JobRef| iter_targets(new).all(|new| new.id != old.id);
        self.remove_edges(old.id, iter_targets(old).filter(is_dropped));
    }

    pub fn remove_job(&mut self, job: &Job, final_state: FinalState, jobs: &JobTable) {
        self.remove_edges(job.id, iter_targets(job));
        self.remove_from_singleton_index(job, jobs);
        if self.dependents.contains_key(&job.id) {
            self.final_states.insert(job.id, final_state);
            self.notify_dependents(job.id.into(), jobs);
        }
    }

    /// Schedules the dependents of `target` for re-evaluation after it starts, ends or becomes
    /// unable to start.
    pub fn notify_dependents(&mut self, target: JobRef, jobs: &JobTable) {
        for dependent in self.dependents.get(&target.id).into_iter().flatten() {
            self.jobs_to_reevaluate.extend(iter_affected_records(*dependent, target.task, jobs));
        }
    }

    fn add_edges(&mut self, job: &Job, jobs: &JobTable) {
        for target in iter_targets(job) {
            self.dependents.entry(target.id).or_default().insert(job.id);
        }
        if self.singleton_index.is_none() && get_conditions(job).contains(&Condition::Singleton) {
            self.singleton_index = Some(BTreeMap::new());
            let whole_jobs = jobs.iter().filter(|(id, _)| id.task.is_none());
            whole_jobs.for_each(|(_, task)| self.add_to_singleton_index(&task.job));
        }
    }

    fn remove_edges(&mut self, dependent: JobId, targets: impl Iterator<Item = JobRef>) {
        for target in targets {
            if let Some(dependents) = self.dependents.get_mut(&target.id)
                && dependents.remove(&dependent)
                && dependents.is_empty()
            {
                self.dependents.remove(&target.id);
                self.final_states.remove(&target.id);
            }
        }
    }

    fn add_to_singleton_index(&mut self, job: &Job) {
        if let Some(singleton_index) = &mut self.singleton_index {
            singleton_index.entry(get_singleton_key(job)).or_default().insert(job.id);
        }
    }

    fn remove_from_singleton_index(&mut self, job: &Job, jobs: &JobTable) {
        let Some(singleton_index) = &mut self.singleton_index else { return };
        let Some(job_ids) = singleton_index.get_mut(&get_singleton_key(job)) else { return };
        job_ids.remove(&job.id);
        if let Some(&next) = job_ids.range(job.id..).next() {
            self.jobs_to_reevaluate.extend(iter_affected_records(next, None, jobs));
        } else if job_ids.is_empty() {
            singleton_index.remove(&get_singleton_key(job));
        }
    }
}

/// The records of `dependent` to re-evaluate after a change to its target, or to the target's task
/// `index`. Only the task with the same index, or one with its own dependency, can depend on a
/// single task, so a long list is cut to the former.
fn iter_affected_records(
    dependent: JobId,
    index: Option<u32>,
    jobs: &JobTable,
) -> impl Iterator<Item = JobRef> {
    const MAX_TASKS_TO_REEVALUATE: usize = 256;
    let tasks = jobs.get_array(dependent).into_iter().flat_map(move |array| match index {
        Some(index) if array.split.len() > MAX_TASKS_TO_REEVALUATE => {
            array.split.range(index..=index)
        }
        _ => array.split.range(..),
    });
    std::iter::once(dependent.into()).chain(tasks.map(move |task| dependent.task(*task)))
}

fn get_conditions(job: &Job) -> &[Condition] {
    job.dependency.as_ref().map_or(&[], |dependency| &dependency.conditions)
}

fn iter_targets(job: &Job) -> impl Iterator<Item = JobRef> + '_ {
    get_conditions(job).iter().filter_map(Condition::target)
}

fn get_singleton_key(job: &Job) -> (Name, Name) {
    (job.user.clone(), job.name.clone())
}
