//! The free amounts of one resource vector as a function of time.

use crate::resources::Demand;
use crate::{Duration, ResourceVector, Time, Window};

/// Whether a change takes amounts from a timeline or returns them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Take = -1,
    Return = 1,
}

impl Direction {
    pub fn reverse(self) -> Direction {
        if self == Direction::Take { Direction::Return } else { Direction::Take }
    }

    #[inline]
    pub fn apply(self, amounts: &[i64], free: &mut [i64]) {
        free.iter_mut().zip(amounts).for_each(|(free, amount)| *free += self as i64 * amount);
    }
}

/// A step function of time. It always has a step at [`Time::MIN`].
#[derive(Clone, Debug, Default)]
pub(crate) struct Timeline {
    /// One row for each step: its time, then the amounts that are free until the next step. Rows
    /// share one buffer, because a search is bound by memory latency.
    rows: Vec<i64>,
    row_len: usize,
    step_count: usize,
    /// Contains every step at which some resource decreases. Running jobs only ever release
    /// resources, so this is often `None` or short regardless of the number of steps.
    decrease_window: Option<Window>,
}

impl Timeline {
    pub fn new(free: &[i64]) -> Timeline {
        let rows = [&[Time::MIN.0], free].concat();
        Timeline { row_len: rows.len(), rows, step_count: 1, decrease_window: None }
    }

    /// Like `clone_from`, reusing the buffer.
    pub fn copy_from(&mut self, other: &Timeline) {
        self.rows.clone_from(&other.rows);
        *self = Timeline { rows: std::mem::take(&mut self.rows), ..*other };
    }

    /// Takes or returns `amounts` throughout `window`, and discards the steps that end by `now`.
    pub fn adjust(&mut self, direction: Direction, amounts: &[i64], window: Window, now: Time) {
        if self.step_count > 1 && self.get_time(1) <= now {
            self.remove_steps(0, self.find_step_index(now));
            self.rows[0] = Time::MIN.0;
            self.decrease_window.take_if(|decrease_window| decrease_window.end <= now);
        }
        if window.end <= window.start.max(now) {
            return;
        }
        let first = if window.start <= now { 0 } else { self.split_at(window.start) };
        let end = if window.end == Time::MAX { self.step_count } else { self.split_at(window.end) };
        for (offset, amount) in amounts.iter().enumerate().filter(|(_, amount)| **amount != 0) {
            let column = &mut self.rows[first * self.row_len + 1 + offset..end * self.row_len];
            column.iter_mut().step_by(self.row_len).for_each(|it| *it += direction as i64 * amount);
        }
        self.normalize_step(end);
        self.normalize_step(first);
    }

    #[inline]
    pub fn get_free_at(&self, time: Time) -> &[i64] {
        self.get_free(self.find_step_index(time))
    }

    /// The amounts that are free throughout `window`.
    pub fn get_min_free_during(&self, window: Window) -> ResourceVector {
        let index = self.find_step_index(window.start);
        let decreases = self.iter_decreases(index, window.end);
        decreases.fold(self.get_free(index).into(), |min_free, index| {
            min_free.component_min(self.get_free(index))
        })
    }

    /// The first time in `window` at which `demand` stops fitting, or `Time::MAX` if it fits
    /// throughout.
    #[inline]
    pub fn find_fit_end(&self, demand: &Demand, window: Window) -> Time {
        let index = self.find_step_index(window.start);
        if !demand.fits(self.get_free(index)) {
            return window.start;
        }
        self.find_shortage(demand, index, window.end).map_or(Time::MAX, |it| self.get_time(it))
    }

    /// The earliest start at or after `from` at which `demand` fits for `duration`.
    pub fn find_earliest_start(
        &self,
        demand: &Demand,
        from: Time,
        duration: Duration,
    ) -> Option<Time> {
        let mut index = self.find_step_index(from);
        loop {
            let mut rest = &self.rows[index * self.row_len..];
            loop {
                let (row, tail) = rest.split_at_checked(self.row_len)?;
                if demand.fits(&row[1..]) {
                    break;
                }
                (rest, index) = (tail, index + 1);
            }
            let window = Window::from_duration(self.get_time(index).max(from), duration);
            index = match self.find_shortage(demand, index, window.end) {
                None => return Some(window.start),
                // The shortage is due to the choice of types, so a later start may avoid it.
                Some(shortage_index) if demand.fits(self.get_free(shortage_index)) => index + 1,
                Some(shortage_index) => shortage_index,
            };
        }
    }

    /// The time of the last step.
    pub fn last_change_time(&self) -> Time {
        self.get_time(self.step_count - 1)
    }

    /// The first step before `end` at which a job that started at step `index` would not fit.
    #[inline(always)]
    fn find_shortage(&self, demand: &Demand, index: usize, end: Time) -> Option<usize> {
        self.decrease_window.filter(|decreases| decreases.start < end)?;
        self.scan_for_shortage(demand, index, end)
    }

    fn scan_for_shortage(&self, demand: &Demand, index: usize, end: Time) -> Option<usize> {
        let mut decreases = self.iter_decreases(index, end);
        if !demand.has_choices() {
            return decreases.find(|index| !demand.fits(self.get_free(*index)));
        }
        // A job cannot switch between types, so checking each step separately is not sufficient.
        let mut min_free = ResourceVector::from(self.get_free(index));
        decreases.find(|index| {
            min_free = std::mem::take(&mut min_free).component_min(self.get_free(*index));
            !demand.fits(&min_free)
        })
    }

    /// The indexes of the steps after `index` and before `end` at which a resource may decrease.
    #[inline]
    fn iter_decreases(&self, index: usize, end: Time) -> impl Iterator<Item = usize> {
        let (first, end) = match self.decrease_window {
            Some(decreases) if decreases.start < end && index + 1 < self.step_count => {
                let first = match decreases.start <= self.get_time(index + 1) {
                    true => index + 1,
                    false => self.count_steps_while(|time| time < decreases.start),
                };
                (first, end.min(decreases.end))
            }
            _ => (self.step_count, end),
        };
        (first..self.step_count).take_while(move |index| self.get_time(*index) < end)
    }

    #[inline]
    fn get_time(&self, index: usize) -> Time {
        Time(self.rows[index * self.row_len])
    }

    #[inline]
    fn get_free(&self, index: usize) -> &[i64] {
        &self.rows[index * self.row_len + 1..(index + 1) * self.row_len]
    }

    #[inline]
    fn find_step_index(&self, time: Time) -> usize {
        if self.step_count > 1 && self.get_time(1) <= time {
            self.count_steps_while(|step_time| step_time <= time) - 1
        } else {
            0
        }
    }

    /// Binary search: `predicate` must hold for a prefix of the steps.
    #[inline]
    fn count_steps_while(&self, predicate: impl Fn(Time) -> bool) -> usize {
        let (mut first, mut len) = (0, self.step_count);
        while len > 1 {
            let middle = first + len / 2;
            first =
                std::hint::select_unpredictable(predicate(self.get_time(middle)), middle, first);
            len -= len / 2;
        }
        first + usize::from(predicate(self.get_time(first)))
    }

    /// Returns the index of the step that begins at `time`, inserting one if needed.
    fn split_at(&mut self, time: Time) -> usize {
        let index = self.find_step_index(time);
        if self.get_time(index) == time {
            return index;
        }
        let (start, old_len) = (index * self.row_len, self.rows.len());
        self.rows.resize(old_len + self.row_len, 0);
        self.rows.copy_within(start..old_len, start + self.row_len);
        self.rows[start + self.row_len] = time.0;
        self.step_count += 1;
        index + 1
    }

    fn remove_steps(&mut self, index: usize, count: usize) {
        self.rows.drain(index * self.row_len..(index + count) * self.row_len);
        self.step_count -= count;
    }

    /// Removes the step at `index` if it equals the previous one; extends `decrease_window` if a
    /// resource decreases at it.
    fn normalize_step(&mut self, index: usize) {
        if index == 0 || index >= self.step_count {
            return;
        }
        let mut pairs = self.get_free(index - 1).iter().zip(self.get_free(index));
        if pairs.clone().any(|(before, after)| after < before) {
            let step = Window::from_duration(self.get_time(index), Duration(1));
            let Window { start, end } = self.decrease_window.unwrap_or(step);
            self.decrease_window =
                Some(Window { start: start.min(step.start), end: end.max(step.end) });
        } else if pairs.all(|(before, after)| before == after) {
            self.remove_steps(index, 1);
        }
    }
}
