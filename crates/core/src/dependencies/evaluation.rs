//! Evaluates dependency conditions against the current state of their targets.

use std::collections::BTreeSet;

use super::{DependencyGraph, FinalState, get_conditions, get_singleton_key, iter_targets};
use crate::jobs::{BlockReason, JobTable, Task, TaskState};
use crate::{AdmissionError, Condition, Job, JobRef, Outcome, TaskSet};

/// The state of a dependency target.
#[derive(Clone, Copy, PartialEq)]
enum TargetState {
    Pending,
    /// The target can never start, because of the given job.
    NeverSatisfied(JobRef),
    Started,
    Ended(Outcome),
}

#[derive(Clone, Copy)]
pub(crate) struct DependencyEvaluator<'a> {
    pub graph: &'a DependencyGraph,
    pub jobs: &'a JobTable,
}

impl DependencyEvaluator<'_> {
    /// Returns how the dependency of `job` blocks it, or its `task`. `None` if it is satisfied.
    pub fn evaluate(&self, job: &Job, task: Option<u32>) -> Option<BlockReason> {
        let dependency = job.dependency.as_ref()?;
        let (mut unmet, mut never_satisfied) = (None, None);
        for condition in &dependency.conditions {
            match self.evaluate_condition(*condition, job, task) {
                None if dependency.any => return None,
                None => {}
                block @ Some(BlockReason::DependencyNeverSatisfied(_)) => {
                    never_satisfied = never_satisfied.or(block)
                }
                block => unmet = unmet.or(block),
            }
        }
        if dependency.any { unmet.or(never_satisfied) } else { never_satisfied.or(unmet) }
    }

    /// The jobs that `id` waits for, or through which its dependency can never be satisfied. For an
    /// any-of dependency, only the likeliest to be satisfied.
    pub fn list_blocking_dependencies(&self, id: JobRef) -> Vec<JobRef> {
        let id = self.jobs.resolve_first_pending(id);
        let Some(Task { job, .. }) = self.jobs.get_record(id).filter(|_| !self.jobs.is_running(id))
        else {
            return Vec::new();
        };
        if let Some(BlockReason::DependencyNeverSatisfied(cause)) = self.evaluate(job, id.task) {
            let has_same_cause = |target: &JobRef| {
                self.get_target_state(*target) == Some(TargetState::NeverSatisfied(cause))
            };
            return iter_targets(job).filter(has_same_cause).collect();
        }
        let unmet = self.list_unmet_targets(job, id.task);
        match job.dependency.as_ref().is_some_and(|dependency| dependency.any) {
            true => {
                unmet.into_iter().min_by_key(|it| self.rank_start_delay(*it)).into_iter().collect()
            }
            false => unmet,
        }
    }

    /// The targets of the unsatisfied conditions of `job`.
    pub fn list_unmet_targets(&self, job: &Job, task: Option<u32>) -> Vec<JobRef> {
        let is_unmet = self.evaluate(job, task).is_some();
        let target = |condition: &Condition| match self.evaluate_condition(*condition, job, task)? {
            BlockReason::Dependency(on) => Some(on),
            _ => None,
        };
        get_conditions(job).iter().filter(|_| is_unmet).filter_map(target).collect()
    }

    /// The failed tasks of `target`. Empty unless it is a whole array that has ended.
    pub fn get_failed_tasks(&self, target: JobRef) -> TaskSet {
        match (self.graph.final_states.get(&target.id), target.task) {
            (Some(FinalState::Array(outcomes)), None) => outcomes.failed().clone(),
            _ => TaskSet::default(),
        }
    }

    /// `old` is the record that `job` replaces, whose dependencies were already validated.
    pub fn validate(&self, job: &Job, old: Option<&Job>) -> Result<(), AdmissionError> {
        let is_new = |target: &JobRef| {
            old.is_none_or(|old| iter_targets(old).all(|old_target| old_target != *target))
        };
        if let Some(unknown) =
            iter_targets(job).filter(is_new).find(|target| self.get_target_state(*target).is_none())
        {
            return Err(AdmissionError::UnknownDependency(unknown));
        }
        // Only an update can create a dependency cycle, because nothing depends on a new job.
        let mut stack: Vec<JobRef> =
            iter_targets(job).filter(|target| old.is_some() && is_new(target)).collect();
        let mut visited = BTreeSet::new();
        while let Some(target) = stack.pop() {
            if target.id == job.id {
                return Err(AdmissionError::CircularDependency);
            }
            if visited.insert(target) {
                // A task that was split from its array may have a dependency of its own.
                let tasks = self.jobs.iter_pending_split_tasks(target.id);
                let records = tasks.filter(|_| target.task.is_none()).chain([target]);
                let records = records.filter_map(|id| self.jobs.get_record(id));
                stack.extend(records.flat_map(|record| iter_targets(&record.job)));
            }
        }
        Ok(())
    }

    fn evaluate_condition(
        &self,
        condition: Condition,
        job: &Job,
        task: Option<u32>,
    ) -> Option<BlockReason> {
        let target = match condition {
            Condition::Singleton => {
                let singleton_index =
                    self.graph.singleton_index.as_ref()?.get(&get_singleton_key(job))?;
                return Some(BlockReason::Dependency(
                    (*singleton_index.range(..job.id).next_back()?).into(),
                ));
            }
            // Each task is evaluated separately.
            Condition::Corresponding(_) if job.array.is_some() && task.is_none() => return None,
            Condition::Corresponding(id) => Some(JobRef { id, task })
                .filter(|corresponding| self.get_target_state(*corresponding).is_some())
                .unwrap_or(id.into()),
            _ => condition.target()?,
        };
        let expected = match condition {
            Condition::Succeeded(_) | Condition::Corresponding(_) => Some(Outcome::Succeeded),
            Condition::Failed(_) => Some(Outcome::Failed),
            _ => None,
        };
        match self.get_target_state(target) {
            Some(TargetState::Ended(outcome))
                if expected.is_none_or(|expected| expected == outcome) =>
            {
                None
            }
            Some(TargetState::Ended(_)) => Some(BlockReason::DependencyNeverSatisfied(target)),
            Some(TargetState::Started) if matches!(condition, Condition::Started(_)) => None,
            Some(TargetState::NeverSatisfied(cause)) if expected == Some(Outcome::Succeeded) => {
                Some(BlockReason::DependencyNeverSatisfied(cause))
            }
            // A restored job may arrive before the one that it depends on.
            _ => Some(BlockReason::Dependency(target)),
        }
    }

    /// `None` if `target` is unknown.
    fn get_target_state(&self, target: JobRef) -> Option<TargetState> {
        let record_state = |id: JobRef| match self.jobs.get(id)?.state {
            TaskState::Running(_) => Some(TargetState::Started),
            TaskState::Blocked(BlockReason::DependencyNeverSatisfied(cause)) => {
                Some(TargetState::NeverSatisfied(cause))
            }
            _ => Some(TargetState::Pending),
        };
        match (self.jobs.get_array(target.id), target.task) {
            (Some(array), Some(task)) if array.unsplit.contains(task) => {
                record_state(target.id.into())
            }
            (Some(array), Some(task)) => record_state(target)
                .or(array.outcomes.get_outcome(Some(task)).map(TargetState::Ended)),
            (Some(array), None)
                if array.unsplit.is_empty()
                    && array.running_count as usize == array.split.len() =>
            {
                Some(TargetState::Started)
            }
            _ => {
                record_state(target).or_else(|| match self.graph.final_states.get(&target.id)? {
                    FinalState::Job(outcome) => Some(TargetState::Ended(*outcome)),
                    FinalState::Array(outcomes) => {
                        outcomes.get_outcome(target.task).map(TargetState::Ended)
                    }
                })
            }
        }
    }

    /// Ranks how far `job` is from running: 0 if running, up to 3 if it needs manual intervention.
    pub fn rank_start_delay(&self, job: JobRef) -> u8 {
        match self.jobs.get_record(self.jobs.resolve_first_pending(job)).map(|task| &task.state) {
            None | Some(TaskState::Running(_)) => 0,
            Some(TaskState::Unblocked | TaskState::Queued(_)) => 1,
            Some(TaskState::Blocked(
                BlockReason::Held(_)
                | BlockReason::DependencyNeverSatisfied(_)
                | BlockReason::Invalid(_),
            )) => 3,
            Some(TaskState::Blocked(_)) => 2,
        }
    }
}
