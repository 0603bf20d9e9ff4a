//! Copy-on-write changes to the committed plan.

use std::ops::Deref;

use fixedbitset::FixedBitSet;

use super::{Direction, Plan, ResourceSet, Timeline, TimelineId};
use crate::Window;
use crate::shape::Shape;

/// Modified copies of some of a plan's timelines.
#[derive(Debug, Default)]
pub(crate) struct Overlay {
    /// By [`TimelineId`]. Only those in `modified` are current; the rest keep their buffers.
    timelines: Vec<Timeline>,
    modified: FixedBitSet,
}

impl Overlay {
    /// Discards every change.
    pub fn reset(&mut self, plan: &Plan) {
        self.timelines.resize_with(plan.supplies.len(), Timeline::default);
        self.modified.grow(plan.supplies.len());
        self.modified.clear();
    }

    pub fn adjust(
        &mut self,
        plan: &Plan,
        id: TimelineId,
        direction: Direction,
        amounts: &[i64],
        window: Window,
    ) {
        if !self.modified.put(id.0) {
            self.timelines[id.0].copy_from(plan.get_committed(id));
        }
        self.timelines[id.0].adjust(direction, amounts, window, plan.now);
    }

    /// Repeats on the copies a change that was made to `plan`.
    pub fn mirror(
        &mut self,
        plan: &Plan,
        direction: Direction,
        resources: ResourceSet,
        window: Window,
    ) {
        for (id, amounts) in resources.iter().filter(|(id, _)| self.modified.contains(id.0)) {
            self.timelines[id.0].adjust(direction, amounts, window, plan.now);
        }
    }
}

/// A plan with an overlay applied. Dereferences to the plan.
#[derive(Clone, Copy)]
pub(crate) struct PlanView<'a> {
    pub plan: &'a Plan,
    overlay: &'a Overlay,
}

impl<'a> PlanView<'a> {
    #[inline]
    pub fn new(plan: &'a Plan, overlay: &'a Overlay) -> PlanView<'a> {
        PlanView { plan, overlay }
    }

    #[inline]
    pub fn get_timeline(self, id: impl Into<TimelineId>) -> &'a Timeline {
        let id = id.into();
        match self.overlay.modified.contains(id.0) {
            true => &self.overlay.timelines[id.0],
            false => self.plan.get_committed(id),
        }
    }

    /// Whether the licenses of `shape` are free throughout `window`.
    #[inline]
    pub fn has_licenses_during(self, shape: &Shape, window: Window) -> bool {
        shape.licenses.as_ref().is_none_or(|demand| {
            self.get_timeline(TimelineId::LICENSES).find_fit_end(demand, window) >= window.end
        })
    }
}

impl Deref for PlanView<'_> {
    type Target = Plan;

    #[inline]
    fn deref(&self) -> &Plan {
        self.plan
    }
}
