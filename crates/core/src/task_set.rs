//! A set of array task indices, stored as ranges so that a million tasks cost no more than one.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The tasks `first`, `first + step`, … `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
struct TaskRange {
    first: u32,
    last: u32,
    step: u32,
}

impl TaskRange {
    fn len(&self) -> usize {
        ((self.last - self.first) / self.step) as usize + 1
    }
}

/// A set of task indices. It prints as `0-9,15,20-30:5`.
#[derive(Clone, Debug, Default, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<TaskRange>", into = "Vec<TaskRange>")]
pub struct TaskSet {
    /// Ascending and non-overlapping.
    #[serde(rename = "runs")]
    ranges: Vec<TaskRange>,
}

/// Compares the tasks, because equal sets may be split into different ranges.
impl PartialEq for TaskSet {
    fn eq(&self, other: &TaskSet) -> bool {
        self.ranges == other.ranges || (self.len() == other.len() && self.iter().eq(other.iter()))
    }
}

impl TaskSet {
    /// Every `step`th index from `first` up to `last`.
    pub fn from_range(first: u32, last: u32, step: u32) -> TaskSet {
        let step = step.max(1);
        let range = |width: u32| TaskRange { first, last: last - width % step, step };
        TaskSet { ranges: last.checked_sub(first).map(range).into_iter().collect() }
    }

    pub fn len(&self) -> usize {
        self.ranges.iter().map(TaskRange::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    pub fn first(&self) -> Option<u32> {
        self.ranges.first().map(|range| range.first)
    }

    pub fn last(&self) -> Option<u32> {
        self.ranges.last().map(|range| range.last)
    }

    /// The step if the tasks form one range, and otherwise 1.
    pub fn step(&self) -> u32 {
        if let [range] = self.ranges[..] { range.step } else { 1 }
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.ranges.iter().flat_map(|range| (range.first..=range.last).step_by(range.step as usize))
    }

    pub fn contains(&self, task: u32) -> bool {
        self.find_range(task).is_ok_and(|index| {
            (task - self.ranges[index].first).is_multiple_of(self.ranges[index].step)
        })
    }

    pub fn insert(&mut self, task: u32) {
        if self.contains(task) {
            return;
        }
        let index = match self.find_range(task) {
            Ok(index) => self.split_range(index, task),
            Err(index) => index,
        };
        self.ranges.insert(index, TaskRange { first: task, last: task, step: 1 });
        self.merge_with_previous(index + 1);
        self.merge_with_previous(index);
    }

    /// Returns whether the task was in the set.
    pub fn remove(&mut self, task: u32) -> bool {
        let is_present = self.contains(task);
        if let (true, Ok(index)) = (is_present, self.find_range(task)) {
            self.split_range(index, task);
        }
        is_present
    }

    /// Returns the index of the range whose bounds contain `task`, or else `Err` with the insertion
    /// index.
    fn find_range(&self, task: u32) -> Result<usize, usize> {
        let index = self.ranges.partition_point(|range| range.last < task);
        self.ranges.get(index).filter(|range| range.first <= task).map(|_| index).ok_or(index)
    }

    /// Splits the range at `index` into the parts below and above `task`, and returns the index
    /// between them.
    fn split_range(&mut self, index: usize, task: u32) -> usize {
        let TaskRange { first, last, step } = self.ranges[index];
        let below = task.checked_sub(1).map(|end| TaskSet::from_range(first, end, step).ranges);
        let next = (task - (task - first) % step).checked_add(step);
        let above = next.map(|next| TaskSet::from_range(next, last, step).ranges);
        let below = below.unwrap_or_default();
        let gap_index = index + below.len();
        self.ranges.splice(index..=index, below.into_iter().chain(above.unwrap_or_default()));
        gap_index
    }

    /// Merges the range at `index` into the previous one, if it continues that range.
    fn merge_with_previous(&mut self, index: usize) {
        let Some(&[before, after]) = self.ranges.get(index.wrapping_sub(1)..=index) else { return };
        let gap = after.first - before.last;
        let continues = |range: TaskRange| range.step == gap || range.first == range.last;
        if continues(before) && continues(after) && (gap == 1 || before.len() + after.len() > 2) {
            self.ranges[index - 1] = TaskRange { first: before.first, last: after.last, step: gap };
            self.ranges.remove(index);
        }
    }
}

impl Extend<u32> for TaskSet {
    fn extend<I: IntoIterator<Item = u32>>(&mut self, tasks: I) {
        tasks.into_iter().for_each(|task| self.insert(task));
    }
}

impl FromIterator<u32> for TaskSet {
    fn from_iter<I: IntoIterator<Item = u32>>(tasks: I) -> TaskSet {
        let mut set = TaskSet::default();
        set.extend(tasks);
        set
    }
}

impl From<TaskSet> for Vec<TaskRange> {
    fn from(set: TaskSet) -> Vec<TaskRange> {
        set.ranges
    }
}

impl TryFrom<Vec<TaskRange>> for TaskSet {
    type Error = &'static str;

    fn try_from(ranges: Vec<TaskRange>) -> Result<TaskSet, Self::Error> {
        let is_normalized = |range: &TaskRange| {
            TaskSet::from_range(range.first, range.last, range.step).ranges == [*range]
        };
        if ranges.iter().all(is_normalized)
            && ranges.windows(2).all(|pair| pair[0].last < pair[1].first)
        {
            Ok(TaskSet { ranges })
        } else {
            Err("the ranges of a task set must ascend, and each must end on one of its steps")
        }
    }
}

impl fmt::Display for TaskSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, TaskRange { first, last, step }) in self.ranges.iter().enumerate() {
            write!(f, "{}{first}", if index == 0 { "" } else { "," })?;
            match (first == last, step) {
                (true, _) => {}
                (false, 1) => write!(f, "-{last}")?,
                (false, _) => write!(f, "-{last}:{step}")?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn formats_as_ranges() {
        let mut set = TaskSet::from_range(1, 100, 2);
        assert_eq!((set.to_string().as_str(), set.len()), ("1-99:2", 50));
        set.remove(5);
        assert_eq!(set.to_string(), "1-3:2,7-99:2");
        assert_eq!((0..=10).chain([20, 15]).collect::<TaskSet>().to_string(), "0-10,15,20");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn matches_btree_set_model(
            step in 1..5u32,
            changes in prop::collection::vec((any::<bool>(), 0..40u32), 0..60),
        ) {
            let mut set = TaskSet::from_range(3, 30, step);
            let mut model: BTreeSet<u32> = (3..=30).step_by(step as usize).collect();
            for (insert, task) in changes {
                if insert {
                    set.insert(task);
                    model.insert(task);
                } else {
                    prop_assert_eq!(set.remove(task), model.remove(&task));
                }
                prop_assert!(set.iter().eq(model.iter().copied()));
                prop_assert_eq!(set.len(), model.len());
            }
        }
    }
}
