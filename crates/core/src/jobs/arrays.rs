//! Job arrays. An array is one record, from which a few tasks at a time are split off and queued.

use std::collections::BTreeSet;

use super::{JobTable, Task, TaskState};
use crate::admission::Admission;
use crate::{Job, JobId, JobRef, Outcome, TaskSet};

#[derive(Clone, Debug, Default)]
pub(crate) struct ArrayState {
    /// The pending tasks that have no record of their own.
    pub unsplit: TaskSet,
    /// The tasks with their own record: running, queued or individually blocked.
    pub split: BTreeSet<u32>,
    /// The subset of `split` that is blocked only by the throttle.
    throttled: BTreeSet<u32>,
    queued_count: u32,
    pub running_count: u32,
    pub outcomes: ArrayOutcomes,
}

impl ArrayState {
    pub(super) fn record_transition(&mut self, task: u32, old: &TaskState, new: &TaskState) {
        self.throttled.remove(&task);
        let delta = |predicate: fn(&TaskState) -> bool| {
            i32::from(predicate(new)) - i32::from(predicate(old))
        };
        self.queued_count = self
            .queued_count
            .saturating_add_signed(delta(|state| matches!(state, TaskState::Queued(_))));
        self.running_count = self
            .running_count
            .saturating_add_signed(delta(|state| matches!(state, TaskState::Running(_))));
    }

    pub fn has_task(&self, task: u32) -> bool {
        self.split.contains(&task) || self.unsplit.contains(task)
    }

    pub fn is_throttled(&self, job: &Job) -> bool {
        let throttle = job.array.as_ref().and_then(|array| array.throttle);
        throttle.is_some_and(|throttle| self.queued_count + self.running_count >= throttle)
    }
}

/// The outcomes of an array's finished tasks.
#[derive(Clone, Debug, Default)]
pub(crate) struct ArrayOutcomes {
    succeeded: TaskSet,
    failed: TaskSet,
}

impl ArrayOutcomes {
    pub fn is_empty(&self) -> bool {
        self.succeeded.is_empty() && self.failed.is_empty()
    }

    pub fn failed(&self) -> &TaskSet {
        &self.failed
    }

    pub fn record(&mut self, task: u32, outcome: Outcome) {
        self.get_set_mut(outcome).insert(task);
    }

    pub fn record_all(&mut self, mut tasks: TaskSet, outcome: Outcome) {
        let recorded = self.get_set_mut(outcome);
        if recorded.len() < tasks.len() {
            std::mem::swap(recorded, &mut tasks);
        }
        recorded.extend(tasks.iter());
    }

    pub fn remove(&mut self, task: u32) {
        self.succeeded.remove(task);
        self.failed.remove(task);
    }

    fn get_set_mut(&mut self, outcome: Outcome) -> &mut TaskSet {
        if outcome == Outcome::Succeeded { &mut self.succeeded } else { &mut self.failed }
    }

    /// The outcome of `task` or, for `None`, of the array, which failed if any task failed.
    pub fn get_outcome(&self, task: Option<u32>) -> Option<Outcome> {
        let contains_task = |set: &TaskSet| task.map_or(!set.is_empty(), |task| set.contains(task));
        contains_task(&self.failed)
            .then_some(Outcome::Failed)
            .or(contains_task(&self.succeeded).then_some(Outcome::Succeeded))
    }
}

impl JobTable {
    pub fn get_array(&self, id: JobId) -> Option<&ArrayState> {
        self.arrays.get(&id)
    }

    pub fn get_outcomes_mut(&mut self, id: JobId) -> Option<&mut ArrayOutcomes> {
        self.arrays.get_mut(&id).map(|array| &mut array.outcomes)
    }

    /// Iterates in arbitrary order.
    pub fn iter_arrays(&self) -> impl Iterator<Item = (JobId, &ArrayState)> {
        self.arrays.iter().map(|(id, array)| (*id, array))
    }

    /// The pending tasks of array `id` that have no record of their own. Never an empty set.
    pub fn get_unsplit_tasks(&self, id: JobId) -> Option<&TaskSet> {
        self.get_array(id).map(|array| &array.unsplit).filter(|tasks| !tasks.is_empty())
    }

    /// The tasks of array `id` that have their own record and are not running.
    pub fn iter_pending_split_tasks(&self, id: JobId) -> impl DoubleEndedIterator<Item = JobRef> {
        let split = self.get_array(id).into_iter().flat_map(|array| &array.split);
        split.map(move |task| id.task(*task)).filter(|task| !self.is_running(*task))
    }

    /// Returns `job` or, for an array, its first pending split task.
    pub fn resolve_first_pending(&self, job: JobRef) -> JobRef {
        let first_task = || self.iter_pending_split_tasks(job.id).next();
        job.task.is_none().then(first_task).flatten().unwrap_or(job)
    }

    /// The arrays with ready tasks that only their throttle blocks, in arbitrary order.
    pub fn iter_throttled_arrays(&self) -> impl Iterator<Item = &Admission> {
        self.iter_arrays().filter_map(|(id, array)| {
            let record = self.get(id.into())?;
            let is_ready =
                matches!(record.state, TaskState::Unblocked) && !array.unsplit.is_empty();
            (is_ready && array.is_throttled(&record.job)).then_some(&*record.admission)
        })
    }

    /// The queued tasks of array `id` that exceed its throttle, last first.
    pub fn list_tasks_over_throttle(&self, id: JobId) -> Option<Vec<JobRef>> {
        let (array, throttle) =
            (self.get_array(id)?, self.get(id.into())?.job.array.as_ref()?.throttle?);
        let surplus = (array.queued_count + array.running_count).saturating_sub(throttle);
        let queued = self
            .iter_pending_split_tasks(id)
            .rev()
            .filter(|it| self.get_eligibility(*it).is_some());
        Some(queued.take(surplus as usize).collect())
    }

    /// `outcomes` are those of tasks that finished earlier.
    pub fn insert_array(&mut self, id: JobId, unsplit: TaskSet, mut outcomes: ArrayOutcomes) {
        if !outcomes.is_empty() {
            unsplit.iter().for_each(|task| outcomes.remove(task));
        }
        self.arrays.insert(id, ArrayState { unsplit, outcomes, ..ArrayState::default() });
    }

    /// Removes the state of array `id` if it has no task left, and returns its outcomes.
    pub fn remove_array_if_finished(&mut self, id: JobId) -> Option<ArrayOutcomes> {
        self.get_array(id).filter(|array| array.split.is_empty() && array.unsplit.is_empty())?;
        self.arrays.remove(&id).map(|array| array.outcomes)
    }

    /// Returns whether `task` was added to array `id`, which did not have it.
    pub fn add_unsplit_task(&mut self, id: JobId, task: u32) -> bool {
        let Some(array) = self.arrays.get_mut(&id).filter(|it| !it.has_task(task)) else {
            return false;
        };
        array.unsplit.insert(task);
        array.outcomes.remove(task);
        self.arrays_to_refill.insert(id);
        true
    }

    /// Ends all unsplit tasks of array `id` with `outcome`, and returns their number.
    pub fn end_unsplit_tasks(&mut self, id: JobId, outcome: Outcome) -> usize {
        let Some(array) = self.arrays.get_mut(&id) else { return 0 };
        let count = array.unsplit.len();
        array.outcomes.record_all(std::mem::take(&mut array.unsplit), outcome);
        count
    }

    /// Call after removing the record of task `id`.
    pub fn end_split_task(&mut self, id: JobRef, outcome: Outcome) {
        if let (Some(task), Some(array)) = (id.task, self.arrays.get_mut(&id.id)) {
            array.split.remove(&task);
            array.outcomes.record(task, outcome);
        }
    }

    /// Gives a pending array task its own record.
    pub fn split_task(&mut self, id: JobRef) {
        if let Some(task) = id.task
            && let Some(array) = self.arrays.get_mut(&id.id)
            && let Some(record) = self.tasks.get(&id.id.into())
            && array.unsplit.remove(task)
        {
            array.split.insert(task);
            self.tasks.insert(id, Task { state: TaskState::Unblocked, ..record.clone() });
        }
    }

    /// Marks the `Unblocked` array or task `id` as waiting only to be queued.
    pub fn mark_ready(&mut self, id: JobRef) {
        self.arrays_to_refill.insert(id.id);
        if let (Some(task), Some(array)) = (id.task, self.arrays.get_mut(&id.id)) {
            array.throttled.insert(task);
        }
    }

    pub fn pop_array_to_refill(&mut self) -> Option<JobId> {
        self.arrays_to_refill.pop_first()
    }

    /// The task of array `id` to queue next, unless it has `max_queued` or its throttle is reached.
    pub fn find_next_task(&self, id: JobId, max_queued: u32) -> Option<JobRef> {
        let (array, record) = (self.get_array(id)?, self.get(id.into())?);
        if array.queued_count >= max_queued || array.is_throttled(&record.job) {
            return None;
        }
        let unsplit =
            || array.unsplit.first().filter(|_| matches!(record.state, TaskState::Unblocked));
        array.throttled.first().copied().or_else(unsplit).map(|task| id.task(task))
    }
}
