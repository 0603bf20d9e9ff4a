//! Preemption by an external scheduler. The preemptor is started on nodes that its victims still
//! occupy, and that scheduler then chooses and stops them by its own rules.

use super::SchedulingCycle;
use super::victims::{VictimsByTimeline, add_victim, choose_victims, sort_victims};
use crate::admission::{Admission, Candidate, Route};
use crate::plan::{Direction, Slot};
use crate::queue::PriorityGroup;
use crate::resources::CPUS;
use crate::{Name, Scheduler, Time, Window};

impl SchedulingCycle<'_> {
    pub(super) fn may_preempt_externally_in(&self, group: PriorityGroup) -> bool {
        let scheduler = &*self.scheduler;
        scheduler.running.iter_externally_preemptible().next().is_some()
            && scheduler.queue.iter_group(group).any(|class| {
                get_preemptor_name(scheduler, &class.admission, &class.route).is_some()
            })
    }

    /// Starts `candidate` if it fits once the jobs that it may preempt are gone.
    pub(super) fn try_start_over_victims(&mut self, candidate: &Candidate) -> bool {
        let Candidate { job, admission, route } = candidate;
        let Some(name) = get_preemptor_name(&self.scheduler, admission, route) else {
            return false;
        };
        let (key, limit) = ((route.shape.id, name.clone()), candidate.planned_duration());
        if self.failed_external_preemptions.get(&key).is_some_and(|shortest| *shortest <= limit)
            || self.exceeds_limit(candidate, self.now() + limit)
        {
            return false;
        }
        let has_started = self.try_without_reservation(*job, |cycle| {
            let slot = cycle.find_slot_over_victims(candidate, &key.1);
            slot.map(|slot| cycle.commit_start(candidate, slot)).is_some()
        });
        if !has_started {
            self.failed_external_preemptions.insert(key, limit);
        }
        has_started
    }

    fn find_slot_over_victims(&mut self, candidate: &Candidate, preemptor: &Name) -> Option<Slot> {
        let (scheduler, tentative) = (&*self.scheduler, &mut *self.tentative);
        let (plan, victims) = (&scheduler.plan, find_victims(scheduler, candidate, preemptor));
        let chosen = choose_victims(tentative.view(plan), candidate, &victims, Time::MAX)?;
        let transaction = tentative.begin();
        for (id, victims) in &victims {
            for victim in victims.iter().filter(|victim| chosen.contains(&victim.job)) {
                let (amounts, window) = (victim.amounts, victim.freed_window);
                tentative.adjust_one(plan, *id, Direction::Return, amounts, window);
            }
        }
        let window = Window::from_duration(plan.now, candidate.planned_duration());
        let slot = tentative.view(plan).find_slot_during(&candidate.route.shape, window);
        tentative.roll_back(plan, transaction);
        slot
    }
}

/// The partition or QOS with which a job preempts, if it may preempt any job.
fn get_preemptor_name<'a>(
    scheduler: &'a Scheduler,
    admission: &'a Admission,
    route: &Route,
) -> Option<&'a Name> {
    let (config, qos) = (&scheduler.config, &admission.association.qos);
    let preemption = &config.policy.external_preemption;
    let name = preemption.select_name(&config.partitions[route.partition].name, qos);
    preemption.rules.values().any(|rule| rule.preemptors.contains(name)).then_some(name)
}

fn find_victims<'a>(
    scheduler: &'a Scheduler,
    candidate: &Candidate,
    preemptor: &Name,
) -> VictimsByTimeline<'a> {
    let (now, mut victims) = (scheduler.plan.now, VictimsByTimeline::new());
    for (job, running, rule) in scheduler.iter_externally_preemptible() {
        if !rule.preemptors.contains(preemptor) || now < running.run.start + rule.exempt_time {
            continue;
        }
        let nodes = running.run.allocation.iter();
        let freed = nodes
            .filter(|(node, _)| candidate.route.shape.allows(*node))
            .map(|(node, it)| ((*node).into(), if rule.suspends { &it[..=CPUS] } else { &it[..] }));
        add_victim(&mut victims, scheduler, job, freed, Window { start: now, end: running.end });
    }
    sort_victims(&mut victims);
    victims
}
