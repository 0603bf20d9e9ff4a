//! Allocates job ids, and the raw ids of array tasks, from one sequence.

use slotwise_core::JobId;

pub struct IdAllocator {
    last_id: JobId,
}

impl IdAllocator {
    pub fn new(last_id: JobId) -> IdAllocator {
        IdAllocator { last_id }
    }

    pub fn last_id(&self) -> JobId {
        self.last_id
    }

    pub fn next_id(&self) -> JobId {
        JobId(self.last_id.0 + 1)
    }

    pub fn allocate(&mut self) -> JobId {
        self.last_id = self.next_id();
        self.last_id
    }
}
