//! Properties that hold while nothing fails and no job exceeds its time limit.

use slotwise_core::{Decision, Duration, JobRef, PlannedJob, Window};

use super::for_each_seed;
use super::generator::{Features, OWNER, ScenarioGenerator, USERS, drain_queue};
use super::invariants::{check_invariants, may_have_reordered};
use super::model::{JobModel, fits_with_holders};
use crate::scenario::*;

#[test]
fn invariants_hold_and_each_job_starts_once_unless_preempted() {
    for_each_seed(40, |seed| {
        let mut generator = ScenarioGenerator::new(seed);
        let mut scenario = generator.build_scenario();
        let check = |scenario: &mut Scenario, decisions: &[Decision]| {
            check_invariants(scenario, decisions);
            let is_action =
                |it: &Decision| matches!(it, Decision::Start(..) | Decision::Preempt { .. });
            let missed_action =
                scenario.scheduler.clone().run_cycle(scenario.now).into_iter().find(is_action);
            let is_done = missed_action.is_none() || may_have_reordered(scenario, decisions);
            assert!(is_done, "at {:?}: {missed_action:?}", scenario.now);
        };
        generator.run_workload(&mut scenario, |_, scenario, decisions| check(scenario, decisions));
        drain_queue(&mut scenario, check);
        for job in scenario.outcomes.keys() {
            let requeued =
                scenario.get_runs(*job).iter().filter(|it| it.requeue == Some(true)).count();
            assert_eq!(scenario.get_runs(*job).len(), requeued + 1);
        }
    });
}

#[test]
fn queries_do_not_affect_decisions() {
    for_each_seed(20, |seed| {
        let [baseline, queried] = [false, true].map(|runs_queries| {
            let mut generator = ScenarioGenerator::new(seed);
            let mut scenario = generator.build_scenario();
            generator.run_workload(&mut scenario, |_, scenario, _| {
                for job in scenario.get_pending_jobs().into_iter().filter(|_| runs_queries).take(2)
                {
                    scenario.scheduler.get_pending_reason(job);
                    scenario.scheduler.get_priority(job);
                    scenario.scheduler.diagnose_pending_job(job);
                    scenario.scheduler.explain_idle_resources();
                    scenario.scheduler.plan_all();
                    scenario.list_shares();
                }
            });
            scenario.decisions.clone()
        });
        baseline.iter().zip(&queried).for_each(|(a, b)| assert_eq!(a, b));
        assert_eq!(baseline.len(), queried.len());
    });
}

#[test]
fn every_preemptor_starts_within_the_grace_time() {
    for_each_seed(40, |seed| {
        let mut generator = ScenarioGenerator::new(seed);
        generator.features = Features {
            preemption: true,
            tiers: false,
            buy_in: false,
            pool_jobs: false,
            ..generator.features
        };
        let mut scenario = generator.build_scenario();
        generator.run_workload(&mut scenario, |_, _, _| ());
        drain_queue(&mut scenario, |_, _| ());
        for (time, decision) in &scenario.decisions {
            if let Decision::Preempt { preemptor, .. } = decision {
                let max_grace = Duration::minutes(15);
                assert!(scenario.get_start_time(*preemptor) <= *time + max_grace, "{decision:?}");
            }
        }
    });
}

/// Submission order with first-fit placement, so that the plan has no incidental changes.
fn build_stable_planner(generator: &mut ScenarioGenerator, guarantee: bool) -> String {
    let depth = generator.pick(&[0, 1, 3, 100]);
    format!(
        "placement = 'first-fit'
        priority.order = 'submission'
        backfill = {{ reservations = {depth}, promise = {guarantee}, slack = 0, overdue = 'unlimited' }}"
    )
}

#[test]
fn backfill_never_delays_a_reservation() {
    for_each_seed(30, |seed| {
        let mut generator = ScenarioGenerator::new(seed);
        let base = Features {
            tiers: false,
            preemption: false,
            buy_in: false,
            pool_jobs: false,
            ..generator.features
        };
        generator.features = Features { flood_control: false, interactive_pool: false, ..base };
        generator.planner_policy = build_stable_planner(&mut generator, false);
        let mut scenario = generator.build_scenario();
        generator.run_workload(&mut scenario, |generator, scenario, _| {
            let mut trial = scenario.clone();
            if trial.try_add_job(generator.generate_job(scenario)).is_ok()
                && !trial.run_cycle().is_empty()
            {
                for job in scenario.get_pending_jobs() {
                    let [before, after] =
                        [&mut *scenario, &mut trial].map(|it| it.scheduler.get_planned_start(job));
                    assert!(
                        before.is_none() || after == before,
                        "at {:?}, {job}: {before:?} to {after:?}",
                        scenario.now
                    );
                }
            }
        });
    });
}

/// The default policy recomputes a postponed reservation in each cycle, from the new drain time. So
/// the property is that the reserved resources stay free, or else that the job is planned no later.
#[test]
fn backfill_never_takes_reserved_resources_under_the_default_policy() {
    for_each_seed(40, |seed| {
        let mut generator = ScenarioGenerator::with_default_policy(seed);
        let mut scenario = generator.build_scenario();
        // A new user would change the others' ranks, and so which jobs have the reservations.
        USERS.iter().for_each(|user| scenario.scheduler.declare_user(&(*user).into(), None));
        generator.run_workload(&mut scenario, |generator, scenario, _| {
            let mut trial = scenario.clone();
            let spec = generator.generate_job(scenario).with(|job| {
                (job.nice, job.array) = (1_000_000, None);
            });
            let Ok(backfill) = trial.try_add_job(spec).map(JobRef::from) else { return };
            let is_backlog = !is_eligible(&trial, backfill);
            trial.run_cycle();
            if trial.is_running(backfill) {
                check_reservations_after_backfill(scenario, &trial, backfill, is_backlog);
            }
        });
    });
}

fn is_eligible(scenario: &Scenario, job: JobRef) -> bool {
    scenario.scheduler.get_priority(job).is_some_and(|it| it.eligible)
}

/// Whether the reservation of `holder` binds `backfill`, which has the lowest priority of its group.
/// A job that could start makes each earlier group reserve past `backfill.reservations`. Those
/// reservations bind only later groups, and may displace theirs unless they are guaranteed.
fn is_reservation_binding(holder: &JobModel, backfill: &JobModel, is_backlog: bool) -> bool {
    let scenario = holder.scenario;
    let pending = scenario.get_pending_jobs();
    let others = || pending.iter().map(|job| JobModel::new(scenario, *job));
    let has_later_group = others()
        .any(|it| !is_eligible(scenario, it.id) || holder.outranks(&it) || it.is_preemptible());
    let precedes_backfill = is_backlog || holder.get_tier_range().0 > backfill.get_tier_range().1;
    let has_earlier_group = others().any(|it| it.id != holder.id && it.outranks(holder));
    !backfill.outranks(holder)
        && (scenario.get_guaranteed_start(holder.id).is_some()
            || (!has_earlier_group && (precedes_backfill || !has_later_group)))
}

fn check_reservations_after_backfill(
    before: &Scenario,
    after: &Scenario,
    backfill: JobRef,
    is_backlog: bool,
) {
    let backfill = JobModel::new(after, backfill);
    let run = after.get_last_run(backfill.id);
    let reservations: Vec<PlannedJob> = (before.get_pending_jobs().into_iter())
        .filter_map(|job| before.scheduler.get_reservation(job))
        .filter(|it| is_reservation_binding(&JobModel::new(before, it.job), &backfill, is_backlog))
        .collect();
    let running = before.running.iter().map(|(job, record)| {
        // A preempted job releases its resources at its deadline.
        let end = record.requeue.map_or_else(
            || record.run.start + JobModel::new(before, *job).get_time_limit(),
            |_| record.end,
        );
        (*job, &record.run.allocation, Window { start: record.run.start, end })
    });
    let reserved = (reservations.iter())
        .map(|it| (it.job, &it.allocation, Window { start: it.start, end: it.end }));
    let window = Window::from_duration(run.start, backfill.get_time_limit());
    let holdings: Vec<_> =
        running.chain(reserved).chain([(backfill.id, &run.allocation, window)]).collect();
    for PlannedJob { job, start, allocation, .. } in &reservations {
        let held =
            holdings.iter().filter(|(.., window)| (window.start..window.end).contains(start));
        let new_start = after.is_running(*job).then_some(after.now);
        let new_start = new_start.or_else(|| after.scheduler.get_planned_start(*job));
        assert!(
            fits_with_holders(
                after,
                allocation,
                held.map(|(job, allocation, _)| (*job, *allocation))
            ) || new_start.is_some_and(|it| it <= *start),
            "at {:?}, {} delays {job} from {start:?} to {new_start:?}",
            after.now,
            backfill.id
        );
    }
}

#[test]
fn lower_tier_never_delays_an_eligible_higher_tier_job() {
    for_each_seed(30, |seed| {
        let mut generator = ScenarioGenerator::new(seed);
        generator.features =
            Features { tiers: true, buy_in: false, pool_jobs: false, ..generator.features };
        let guarantee = generator.rng.bool();
        generator.planner_policy = build_stable_planner(&mut generator, guarantee);
        let mut scenario = generator.build_scenario();
        generator.run_workload(&mut scenario, |generator, scenario, _| {
            let mut trial = scenario.clone();
            let low = generator.generate_job(scenario).qos("demo").partitions("main");
            if trial.try_add_job(low).is_err() || trial.run_cycle().is_empty() {
                return;
            }
            let after = trial.scheduler.plan_all();
            for before in scenario.scheduler.plan_all() {
                if is_eligible(scenario, before.job)
                    && JobModel::new(scenario, before.job).get_tier_range().0 >= 0
                {
                    // The new job may make the interactive pool move, which can let this one start.
                    let planned = after.iter().find(|it| it.job == before.job).map(|it| it.start);
                    let start = trial.is_running(before.job).then_some(trial.now).or(planned);
                    let is_kept = start.is_some_and(|start| start <= before.start);
                    assert!(is_kept, "at {:?}, {before:?} moves to {start:?}", scenario.now);
                }
            }
        });
    });
}

#[test]
fn guests_delay_an_owner_by_at_most_the_guest_time() {
    for_each_seed(40, |seed| {
        let mut generator = ScenarioGenerator::new(seed);
        generator.features =
            Features { buy_in: true, limits: false, maintenance: false, ..generator.features };
        let owned_count = generator.node_count() as u32 / 3;
        if owned_count == 0 {
            return;
        }
        let mut scenario = generator.build_scenario();
        generator.run_workload(&mut scenario, |generator, scenario, _| {
            scenario
                .specs
                .clone()
                .values()
                .filter(|it| &*it.job.user == OWNER)
                .for_each(|it| scenario.cancel(it.job.id));
            scenario.run_cycle();
            if generator.one_in(8) {
                let mut trial = scenario.clone();
                let owner_job =
                    new_job(OWNER).nodes(owned_count).with(|job| job.request.exclusive = true);
                let id = trial.submit(owner_job.qos(generator.pick(&["demo", "normal", "filler"])));
                // The guest time, and then the longest grace of a preemptible guest.
                for _ in 0..9 {
                    let guest = generator.generate_job(&trial).with(|job| job.user = "eve".into());
                    _ = trial.try_add_job(guest);
                    trial.run_cycle();
                    trial.advance_to(trial.now + Duration::minutes(15));
                }
                trial.run_cycle();
                assert!(
                    !trial.get_runs(id).is_empty(),
                    "at {:?}: {:?}",
                    scenario.now,
                    trial.get_reason(id)
                );
            }
        });
    });
}
