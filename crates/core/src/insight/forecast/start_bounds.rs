//! The times at which a job cannot start, however early the other jobs end. A forecast is
//! interpolated and corrected, so without these bounds it could name such a time.

use rustc_hash::FxHashMap;

use crate::access_class::AccessClass;
use crate::admission::{Admission, Route};
use crate::jobs::Task;
use crate::plan::{Overlay, Plan, PlanView};
use crate::{Duration, JobRef, Scheduler, Time};

pub(super) struct StartBounds<'a> {
    scheduler: &'a Scheduler,
    /// A plan with only maintenance and advance reservations. `None` if there are none.
    empty_plan: Option<(Plan, Overlay)>,
    /// The first start that overlaps no window, by (shape id, duration, start of the search).
    searches: FxHashMap<(usize, Duration, Time), Time>,
    earliest_starts: FxHashMap<JobRef, Time>,
}

impl<'a> StartBounds<'a> {
    pub fn new(scheduler: &'a Scheduler) -> StartBounds<'a> {
        let empty_plan = (!scheduler.config.windows.is_empty()).then(|| {
            let (plan, mut overlay) =
                (Plan::new(&scheduler.config, scheduler.now()), Overlay::default());
            overlay.reset(&plan);
            (plan, overlay)
        });
        let (searches, earliest_starts) = Default::default();
        StartBounds { scheduler, empty_plan, searches, earliest_starts }
    }

    /// The earliest start that the begin time, the dependencies and the reservations allow.
    pub fn get_earliest_start(&mut self, id: JobRef) -> Time {
        // Depth first with an explicit stack, because a chain may be of any length.
        let mut stack = vec![(id, false)];
        while let Some((id, has_visited_targets)) = stack.pop() {
            let record = self.scheduler.jobs.get_record(id);
            let Some(task) = record.filter(|_| !self.scheduler.jobs.is_running(id)) else {
                continue;
            };
            if has_visited_targets {
                let start = self.compute_earliest_start(id, task);
                self.earliest_starts.insert(id, start);
            } else if !self.earliest_starts.contains_key(&id) {
                // The placeholder ends the search in a cycle of singleton dependencies.
                self.earliest_starts.insert(id, self.scheduler.now());
                stack.push((id, true));
                stack.extend(self.list_targets(id, task).into_iter().map(|it| (it, false)));
            }
        }
        self.earliest_starts.get(&id).copied().unwrap_or(self.scheduler.now())
    }

    /// Returns `time`, or the end of the maintenance or reservation that rules out a start then.
    pub fn round_up(&mut self, admission: &Admission, time: Time) -> Time {
        let starts = admission.routes.iter();
        let starts = starts.map(|route| self.round_up_on(route, admission.min_duration(), time));
        starts.min().unwrap_or(time)
    }

    fn list_targets(&self, id: JobRef, task: &Task) -> Vec<JobRef> {
        let targets = self.scheduler.dependency_evaluator().list_unmet_targets(&task.job, id.task);
        targets.into_iter().map(|it| self.scheduler.jobs.resolve_first_pending(it)).collect()
    }

    fn compute_earliest_start(&mut self, id: JobRef, task: &Task) -> Time {
        let now = self.scheduler.now();
        let target_starts = (self.list_targets(id, task).into_iter())
            .map(|target| self.earliest_starts.get(&target).copied().unwrap_or(now));
        let needs_any = task.job.dependency.as_ref().is_some_and(|it| it.any);
        let after_targets = if needs_any { target_starts.min() } else { target_starts.max() };
        let time = after_targets.max(task.job.begin).map_or(now, |time| time.max(now));
        self.round_up(&task.admission, time)
    }

    fn round_up_on(&mut self, route: &Route, duration: Duration, time: Time) -> Time {
        let Some((plan, overlay)) = &self.empty_plan else { return time };
        let windows = &self.scheduler.config.windows;
        if let AccessClass::AdvanceReservation(index) = route.access_class {
            return time.max(windows[index as usize].window.start);
        }
        let overlapping = (windows.iter().map(|it| it.window))
            .filter(|window| window.start < time + duration && time < window.end);
        let starts = overlapping.map(|window| {
            let from = Time(window.start.0.saturating_sub(duration.0 - 1)).max(plan.now);
            *self.searches.entry((route.shape.id, duration, from)).or_insert_with(|| {
                let slot =
                    PlanView::new(plan, overlay).find_earliest_slot(&route.shape, duration, from);
                slot.map_or(from, |slot| slot.window.start)
            })
        });
        starts.fold(time, Time::max)
    }
}
