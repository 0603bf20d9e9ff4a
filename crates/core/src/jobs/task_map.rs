//! A sharded copy-on-write map of all tasks. Advice and forecasts clone the scheduler and then
//! change few tasks, so clones share each shard until one of them modifies it.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::task::Task;
use crate::JobRef;

const SHARD_COUNT: u64 = 64;
/// This many consecutive job ids map to one shard, so that a short queue occupies only one or two.
const CONSECUTIVE_IDS_PER_SHARD: u64 = 256;

#[derive(Clone, Debug)]
pub(super) struct TaskMap {
    shards: [Arc<FxHashMap<JobRef, Task>>; SHARD_COUNT as usize],
}

impl Default for TaskMap {
    fn default() -> TaskMap {
        TaskMap { shards: std::array::repeat(Arc::default()) }
    }
}

impl TaskMap {
    pub fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.len()).sum()
    }

    /// Iterates in arbitrary order.
    pub fn iter(&self) -> impl Iterator<Item = (&JobRef, &Task)> {
        self.shards.iter().flat_map(|shard| shard.iter())
    }

    pub fn get(&self, job: &JobRef) -> Option<&Task> {
        self.shards[get_shard_index(job)].get(job)
    }

    pub fn get_mut(&mut self, job: &JobRef) -> Option<&mut Task> {
        self.get_shard_mut(job).get_mut(job)
    }

    pub fn insert(&mut self, job: JobRef, task: Task) {
        self.get_shard_mut(&job).insert(job, task);
    }

    pub fn remove(&mut self, job: &JobRef) -> Option<Task> {
        self.get_shard_mut(job).remove(job)
    }

    fn get_shard_mut(&mut self, job: &JobRef) -> &mut FxHashMap<JobRef, Task> {
        Arc::make_mut(&mut self.shards[get_shard_index(job)])
    }
}

fn get_shard_index(job: &JobRef) -> usize {
    (job.id.0 / CONSECUTIVE_IDS_PER_SHARD % SHARD_COUNT) as usize
}
