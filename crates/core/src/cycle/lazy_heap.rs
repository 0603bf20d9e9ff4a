//! A priority queue that heapifies lazily, for when usually only one or two of many items are
//! popped.

use std::collections::BinaryHeap;

/// Building a heap costs about as much as this many linear scans.
const MAX_LINEAR_SCANS: u8 = 3;

pub(super) struct LazyHeap<T> {
    unsorted: Vec<T>,
    /// Empty until `MAX_LINEAR_SCANS` scans have been made.
    heap: BinaryHeap<T>,
    scan_count: u8,
}

impl<T: Ord> Default for LazyHeap<T> {
    fn default() -> LazyHeap<T> {
        LazyHeap::from(Vec::new())
    }
}

impl<T: Ord> From<Vec<T>> for LazyHeap<T> {
    fn from(unsorted: Vec<T>) -> LazyHeap<T> {
        LazyHeap { unsorted, heap: BinaryHeap::new(), scan_count: 0 }
    }
}

impl<T: Ord> LazyHeap<T> {
    pub fn push(&mut self, item: T) {
        if self.heap.is_empty() { self.unsorted.push(item) } else { self.heap.push(item) }
    }

    /// Removes and returns the greatest item.
    pub fn pop(&mut self) -> Option<T> {
        if self.scan_count < MAX_LINEAR_SCANS {
            self.scan_count += 1;
            let (index, _) = self.unsorted.iter().enumerate().max_by(|a, b| a.1.cmp(b.1))?;
            return Some(self.unsorted.swap_remove(index));
        }
        if self.heap.is_empty() {
            self.heap = std::mem::take(&mut self.unsorted).into();
        }
        self.heap.pop()
    }

    pub fn retain(&mut self, predicate: impl FnMut(&T) -> bool) {
        let mut items = self.take_all();
        items.retain(predicate);
        *self = items.into();
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.unsorted.iter().chain(&self.heap)
    }

    pub fn take_all(&mut self) -> Vec<T> {
        let LazyHeap { unsorted, heap, .. } = std::mem::take(self);
        if heap.is_empty() { unsorted } else { heap.into_vec() }
    }
}
