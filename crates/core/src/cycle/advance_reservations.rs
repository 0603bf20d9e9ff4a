//! Jobs inside advance reservations. The committed plan withholds each reservation's resources
//! from every job. A cycle opens one reservation at a time, while it schedules that one's jobs.

use std::collections::BTreeMap;

use super::SchedulingCycle;
use crate::access_class::AccessClass;
use crate::plan::Direction;
use crate::resolved_window::ResolvedWindow;
use crate::{NodeId, ResourceVector, Scheduler, Time, Window};

/// Amounts, of either sign, to add to the free resources of a node.
pub(super) struct Adjustment {
    node: NodeId,
    amounts: ResourceVector,
    window: Window,
}

impl SchedulingCycle<'_> {
    /// Closes the open reservation, if any, and opens that of `next`.
    pub(super) fn switch_advance_reservation(&mut self, next: AccessClass) {
        let opening = std::mem::take(&mut self.reservation_opening);
        self.apply_adjustments(Direction::Take, &opening);
        if let AccessClass::AdvanceReservation(index) = next {
            let opening = build_opening(&self.scheduler, index);
            self.apply_adjustments(Direction::Return, &opening);
            self.reservation_opening = opening;
        } else if self.group.access_class < AccessClass::Owner && next >= AccessClass::Owner {
            let credits = list_credits(&self.scheduler);
            self.apply_adjustments(Direction::Return, &credits);
        }
    }

    fn apply_adjustments(&mut self, direction: Direction, adjustments: &[Adjustment]) {
        for Adjustment { node, amounts, window } in adjustments {
            let plan = &self.scheduler.plan;
            self.tentative.adjust_one(plan, (*node).into(), direction, amounts, *window);
        }
    }
}

/// Returns the changes after which the nodes of reservation `index` offer only its unused part.
fn build_opening(scheduler: &Scheduler, index: u32) -> Vec<Adjustment> {
    let (plan, now) = (&scheduler.plan, scheduler.plan.now);
    let ResolvedWindow { window, amounts, .. } = &scheduler.config.windows[index as usize];
    let mut used: BTreeMap<NodeId, ResourceVector> = BTreeMap::new();
    for (_, usage) in iter_inside_usage(scheduler).filter(|(owner, _)| *owner == index) {
        *used.entry(usage.node).or_default() += &usage.amounts;
    }
    let mut opening = Vec::new();
    for (node, reserved) in amounts {
        let mut add = |amounts, window| opening.push(Adjustment { node: *node, amounts, window });
        if window.contains(now) {
            let unused = reserved.clone() - &used.remove(node).unwrap_or_default();
            let shift = unused - plan.get_committed(*node).get_free_at(now);
            add(select_reserved(&shift, reserved), *window);
        } else {
            let end = if now < window.start { window.start } else { Time::MAX };
            add(-plan.get_capacity(*node).amounts.clone(), Window { start: now, end });
            add(reserved.clone(), *window);
        }
    }
    opening
}

/// The committed plan counts a job inside a reservation twice: as running, and as reserved.
fn list_credits(scheduler: &Scheduler) -> Vec<Adjustment> {
    iter_inside_usage(scheduler).map(|(_, usage)| usage).collect()
}

/// Yields what each running job uses of a reservation on each node, with the reservation's index.
fn iter_inside_usage(scheduler: &Scheduler) -> impl Iterator<Item = (u32, Adjustment)> {
    let jobs = scheduler.running.iter_reservation_jobs();
    jobs.filter_map(|job| scheduler.jobs.get_running(job)).flat_map(move |(task, running)| {
        running.run.allocation.iter().filter_map(move |(node, allocated)| {
            task.admission.iter_reservation_indexes().find_map(|index| {
                let reservation = &scheduler.config.windows[index as usize];
                let end = running.end.min(reservation.window.end);
                let usage = Adjustment {
                    node: *node,
                    amounts: select_reserved(allocated, reservation.get_amounts(*node)?),
                    window: Window { end, ..reservation.window },
                };
                reservation.window.contains(scheduler.plan.now).then_some((index, usage))
            })
        })
    })
}

/// `amounts`, with 0 for each resource that the reservation shares with other jobs.
fn select_reserved(amounts: &[i64], reserved: &[i64]) -> ResourceVector {
    let pairs = amounts.iter().zip(reserved);
    pairs.map(|(amount, reserved)| if *reserved > 0 { *amount } else { 0 }).collect()
}
