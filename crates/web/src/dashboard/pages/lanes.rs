//! Stacks the jobs of one node in a timeline. The plan counts GPUs and cores without identifying
//! them, so each job is assigned lanes (rows of the chart) only for drawing.

use std::ops::Range;

use slotwise_core::{Time, Window};

/// Ranges of lanes, in order, each with the time from which it is free.
pub struct Lanes(Vec<(Range<i32>, Time)>);

impl Lanes {
    pub fn new(count: i32) -> Lanes {
        Lanes(vec![(0..count, Time::MIN)])
    }

    /// Allocates `count` lanes during `time`, adjacent if possible. Call in order of start time.
    pub fn allocate(&mut self, mut count: i32, time: Window) -> Vec<Range<i32>> {
        self.0.dedup_by(|(next, next_free), (range, free)| {
            let are_both_free = *free.max(next_free) <= time.start;
            if are_both_free {
                range.end = next.end;
            }
            are_both_free
        });
        let mut allocated = Vec::new();
        while count > 0 {
            let free = self.0.iter().enumerate().filter(|(_, (_, free))| *free <= time.start);
            let waste = |range: &Range<i32>| {
                (range.len() < count as usize, (range.len() as i32).abs_diff(count))
            };
            let Some((index, (range, free))) = free.min_by_key(|(_, (range, _))| waste(range))
            else {
                break;
            };
            let split_at = range.end.min(range.start + count);
            let (used, rest) = ((range.start..split_at, time.end), (split_at..range.end, *free));
            count -= split_at - range.start;
            allocated.push(used.0.clone());
            self.0.splice(
                index..=index,
                [used, rest].into_iter().filter(|(range, _)| !range.is_empty()),
            );
        }
        allocated
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allocated_lanes_match_count_and_never_overlap() {
        let (mut random, mut lanes) = (fastrand::Rng::with_seed(1), Lanes::new(8));
        let mut busy_until = [0; 8];
        for start in 0..5000 {
            let free = busy_until.iter().filter(|until| **until <= start).count() as i32;
            let (count, end) = (random.i32(0..=free), start + random.i64(1..9));
            let ranges = lanes.allocate(count, Window { start: Time(start), end: Time(end) });
            assert_eq!(ranges.iter().map(|range| range.end - range.start).sum::<i32>(), count);
            for lane in ranges.into_iter().flatten() {
                assert!(std::mem::replace(&mut busy_until[lane as usize], end) <= start);
            }
        }
    }
}
