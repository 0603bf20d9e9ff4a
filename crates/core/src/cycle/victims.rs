//! Chooses the running jobs to preempt, so that the least work is lost.

use std::collections::{BTreeMap, BTreeSet};

use crate::access_class::PreemptionScope;
use crate::admission::{Admission, Candidate, Route};
use crate::jobs::RunningJob;
use crate::plan::{Direction, PlanView, Timeline, TimelineId};
use crate::pool_layout::PoolLayout;
use crate::resources::Demand;
use crate::shape::Shape;
use crate::{Condition, Duration, JobId, JobRef, NodeId, Run, Scheduler, Time, Window};

/// What a running job holds on one timeline.
#[derive(Clone, Copy)]
pub(super) struct Victim<'a> {
    pub job: JobRef,
    pub amounts: &'a [i64],
    /// From the victim's preemption deadline to its planned end.
    pub freed_window: Window,
    /// Billed seconds.
    work_lost: f64,
}

/// The possible victims on each timeline, sorted by ascending `work_lost`.
pub(super) type VictimsByTimeline<'a> = BTreeMap<TimelineId, Vec<Victim<'a>>>;

/// Whether the job could preempt some preemptible job of `victim_tier`.
pub(super) fn may_displace_tier(admission: &Admission, route: &Route, victim_tier: i32) -> bool {
    route.access().preemption_scope != PreemptionScope::Outranked
        || outranks(admission, route, victim_tier)
}

fn outranks(admission: &Admission, route: &Route, victim_tier: i32) -> bool {
    route.tier > victim_tier || (route.tier == victim_tier && !admission.is_preemptible())
}

/// Excludes a `victim` that would outrank `candidate` once requeued, because it would only restart.
fn may_displace(candidate: &Candidate, victim: &Admission, run: &Run) -> bool {
    let mut owned = victim.routes.iter().filter(|route| route.access().owns_nodes);
    let runs_as_owner =
        owned.any(|route| run.allocation.iter().any(|(node, _)| route.shape.allows(*node)));
    let outranks = outranks(&candidate.admission, &candidate.route, victim.max_tier());
    // The right to reclaim nodes does not extend to a job that only holds licenses, on other nodes.
    let is_on_route = run.allocation.iter().any(|(node, _)| candidate.route.shape.allows(*node));
    match candidate.route.access().preemption_scope {
        PreemptionScope::All if is_on_route => true,
        PreemptionScope::GuestsAndOutranked if is_on_route => outranks || !runs_as_owner,
        _ => outranks && !runs_as_owner,
    }
}

/// The targets of the job's `after` dependencies. Requeuing one would block the job again, in an
/// endless loop.
pub(super) fn list_after_dependencies(scheduler: &Scheduler, job: JobRef) -> Vec<JobId> {
    let dependency = scheduler.get_job(job).and_then(|job| job.dependency.as_ref());
    let after_target = |condition: &Condition| match condition {
        Condition::Started(job) => Some(job.id),
        _ => None,
    };
    dependency.into_iter().flat_map(|it| &it.conditions).filter_map(after_target).collect()
}

pub(super) fn find_victims<'a>(
    scheduler: &'a Scheduler,
    pool_layout: &'a PoolLayout,
    candidate: &Candidate,
) -> VictimsByTimeline<'a> {
    let (Candidate { admission, route, .. }, now) = (candidate, scheduler.plan.now);
    let after_dependencies = list_after_dependencies(scheduler, candidate.job);
    let mut victims = VictimsByTimeline::new();
    let displaceable = scheduler
        .running
        .iter_preemptible()
        .take_while(|(tier, _)| may_displace_tier(admission, route, *tier));
    for (job, (task, running)) in
        displaceable.filter_map(|(_, job)| Some((job, scheduler.jobs.get_running(job)?)))
    {
        let grace = task.admission.association.rules.grace.max(Duration(1));
        let (run, freed_window) = (&running.run, Window { start: now + grace, end: running.end });
        if !may_displace(candidate, &task.admission, run)
            || after_dependencies.contains(&job.id)
            || freed_window.end <= freed_window.start
        {
            continue;
        }
        let nodes = run.allocation.iter().filter(|(node, _)| route.shape.allows(*node));
        // What a borrower has borrowed returns to the interactive pool.
        let nodes = nodes.map(|(node, amounts)| {
            let unborrowed = pool_layout.get_unborrowed(job, *node);
            (node, unborrowed.filter(|_| !route.access().uses_pool).unwrap_or(amounts))
        });
        let licenses = (!running.licenses.is_zero() && route.shape.licenses.is_some())
            .then_some((TimelineId::LICENSES, &running.licenses[..]));
        let freed = nodes.map(|(node, amounts)| ((*node).into(), &amounts[..])).chain(licenses);
        add_victim(&mut victims, scheduler, job, freed, freed_window);
    }
    sort_victims(&mut victims);
    victims
}

/// Adds the running `job` to the timelines on which its preemption frees something.
pub(super) fn add_victim<'a>(
    victims: &mut VictimsByTimeline<'a>,
    scheduler: &Scheduler,
    job: JobRef,
    freed: impl Iterator<Item = (TimelineId, &'a [i64])>,
    freed_window: Window,
) {
    let Some((task, RunningJob { run, .. })) = scheduler.jobs.get_running(job) else { return };
    let work_lost = scheduler.compute_billing_rate(&task.job.request, &run.allocation)
        * (scheduler.plan.now - run.start).as_f64();
    for (id, amounts) in freed {
        victims.entry(id).or_default().push(Victim { job, amounts, freed_window, work_lost });
    }
}

pub(super) fn sort_victims(victims: &mut VictimsByTimeline) {
    victims.values_mut().for_each(|it| it.sort_by(|a, b| a.work_lost.total_cmp(&b.work_lost)));
}

/// `None` if no subset of `victims` lets `candidate` start before `latest`.
pub(super) fn choose_victims(
    plan: PlanView,
    candidate: &Candidate,
    victims: &VictimsByTimeline,
    latest: Time,
) -> Option<BTreeSet<JobRef>> {
    let shape = &candidate.route.shape;
    let start = victims
        .values()
        .flatten()
        .map(|it| it.freed_window.start)
        .max()
        .filter(|it| *it < latest)?;
    let window = Window::from_duration(start, candidate.planned_duration());
    let search = VictimSearch { plan, shape, victims, window };
    let mut chosen = search.choose_on_nodes(&BTreeSet::new())?;
    let holders = search.choose_license_holders(&chosen)?;
    if !holders.is_empty() {
        chosen.extend(&holders);
        // The nodes that the license holders vacate may make other victims unnecessary.
        let mut smaller = search.choose_on_nodes(&holders)?;
        smaller.extend(holders);
        if smaller.is_subset(&chosen) && search.choose_license_holders(&smaller)?.is_empty() {
            chosen = smaller;
        }
    }
    (!chosen.is_empty()).then_some(chosen)
}

/// Makes `shape` fit during `window`. Each method returns the victims that are needed in addition
/// to the `stopped` jobs, or `None` if no set suffices.
struct VictimSearch<'a> {
    plan: PlanView<'a>,
    shape: &'a Shape,
    victims: &'a VictimsByTimeline<'a>,
    window: Window,
}

impl<'a> VictimSearch<'a> {
    fn choose_on_nodes(&self, stopped: &BTreeSet<JobRef>) -> Option<BTreeSet<JobRef>> {
        let shape = self.shape;
        let evaluate_node = |node: NodeId| {
            let chosen = self.choose_on_timeline(node.into(), shape.demand(node), stopped)?;
            Some((!shape.required.contains(&node), sum_work_lost(&chosen), chosen))
        };
        let mut options: Vec<_> =
            self.plan.iter_usable_nodes(shape).filter_map(evaluate_node).collect();
        options.sort_by(|a, b| {
            a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)).then(a.2.len().cmp(&b.2.len()))
        });
        let options = options.get(..shape.nodes)?;
        let required_count = options.iter().filter(|(optional, ..)| !optional).count();
        let chosen = options.iter().flat_map(|(.., chosen)| chosen).map(|it| it.job);
        (required_count == shape.required.len()).then(|| chosen.collect())
    }

    fn choose_license_holders(&self, stopped: &BTreeSet<JobRef>) -> Option<BTreeSet<JobRef>> {
        let Some(demand) = &self.shape.licenses else { return Some(BTreeSet::new()) };
        let chosen = self.choose_on_timeline(TimelineId::LICENSES, demand, stopped)?;
        Some(chosen.iter().map(|it| it.job).collect())
    }

    fn choose_on_timeline(
        &self,
        id: TimelineId,
        demand: &Demand,
        stopped: &BTreeSet<JobRef>,
    ) -> Option<Vec<Victim<'a>>> {
        let (timeline, now) = (self.plan.get_timeline(id), self.plan.now);
        let victims = self.victims.get(&id).map_or(&[][..], Vec::as_slice);
        let is_stopped = |victim: &Victim| stopped.contains(&victim.job);
        if !victims.iter().any(is_stopped) {
            return choose_cheapest(timeline, demand, self.window, victims, now);
        }
        let (returned, others): (Vec<Victim>, _) = victims.iter().partition(|it| is_stopped(it));
        let mut timeline = timeline.clone();
        for Victim { amounts, freed_window, .. } in returned {
            timeline.adjust(Direction::Return, amounts, freed_window, now);
        }
        choose_cheapest(&timeline, demand, self.window, &others, now)
    }
}

fn sum_work_lost(victims: &[Victim]) -> f64 {
    victims.iter().map(|victim| victim.work_lost).sum()
}

/// Returns the cheaper of two victim sets that make `demand` fit: the greedy cheapest-first set
/// with unneeded victims removed, or the cheapest single victim that suffices.
fn choose_cheapest<'a>(
    timeline: &Timeline,
    demand: &Demand,
    window: Window,
    victims: &[Victim<'a>],
    now: Time,
) -> Option<Vec<Victim<'a>>> {
    let fits = |timeline: &Timeline| timeline.find_fit_end(demand, window) == Time::MAX;
    if fits(timeline) || victims.is_empty() {
        return fits(timeline).then(Vec::new);
    }
    let mut timeline = timeline.clone();
    let mut fits_after = |direction: Direction, victim: &Victim| {
        timeline.adjust(direction, victim.amounts, victim.freed_window, now);
        fits(&timeline)
    };
    let single_victim = victims.iter().find(|victim| {
        let is_enough = fits_after(Direction::Return, victim);
        fits_after(Direction::Take, victim);
        is_enough
    });
    let last_index = victims.iter().position(|victim| fits_after(Direction::Return, victim))?;
    let mut victim_set = victims[..=last_index].to_vec();
    victim_set.reverse();
    victim_set.retain(|it| !fits_after(Direction::Take, it) && fits_after(Direction::Return, it));
    let single_victim =
        single_victim.filter(|victim| victim.work_lost <= sum_work_lost(&victim_set));
    Some(single_victim.map_or(victim_set, |victim| vec![*victim]))
}
