//! Job dependencies.

use slotwise_core::Condition::{Corresponding, Ended, Failed, Singleton, Started, Succeeded};
use slotwise_core::{
    AdmissionError, Condition, Decision, Job, JobId, JobRef, PendingReason, TaskSet, Time,
};

use crate::scenario::*;

fn build_scenario() -> Scenario {
    Scenario::with_exact_policy(build_cpu_nodes("c1"), "")
}

fn set_any_of(job: &mut Job) {
    job.dependency.iter_mut().for_each(|dependency| dependency.any = true);
}

fn get_first_start(scenario: &Scenario, job: impl Into<JobRef>) -> Option<Time> {
    scenario.get_runs(job).first().map(|record| record.run.start)
}

type ConditionConstructor = fn(JobRef) -> Condition;

#[test]
fn each_condition_type_waits_for_its_event() {
    let cases: [(ConditionConstructor, _, _); 4] = [
        (Started, Some("1h"), Some("1h")),
        (Succeeded, Some("2h"), None),
        (Failed, None, Some("2h")),
        (Ended, Some("2h"), Some("2h")),
    ];
    for (kind, after_success, after_failure) in cases {
        for (first, expected) in
            [(new_job("ann"), after_success), (new_job("ann").failing(), after_failure)]
        {
            let mut scenario = build_scenario();
            let first =
                scenario.submit_pending(first.with(|job| job.begin = Some(parse_time("1h"))));
            let second = scenario.submit_pending(new_job("bob").depends_on(kind(first.into())));
            assert_eq!(scenario.get_reason(second), PendingReason::Dependency { on: first.into() });
            scenario.run_until("3h");
            assert_eq!(get_first_start(&scenario, second), expected.map(parse_time));
            let late = scenario.submit(new_job("bob").depends_on(kind(first.into())));
            assert_eq!(scenario.is_running(late), expected.is_some(), "after the event");
        }
    }
}

#[test]
fn cancelled_pending_job_counts_as_started_ended_and_failed() {
    let mut scenario = build_scenario();
    let first =
        scenario.submit_pending(new_job("ann").with(|job| job.begin = Some(parse_time("1h"))));
    let kinds: [ConditionConstructor; 4] = [Started, Ended, Failed, Succeeded];
    let dependents =
        kinds.map(|kind| scenario.submit_pending(new_job("bob").depends_on(kind(first.into()))));
    scenario.cancel(first);
    scenario.run_cycle();
    assert_eq!(dependents.map(|id| scenario.is_running(id)), [true, true, true, false]);
}

#[test]
fn all_of_waits_for_the_last_and_any_of_for_the_first() {
    let mut scenario = build_scenario();
    let [bad, soon, late] = [
        new_job("ann").failing(),
        new_job("ann").time_limit("2h"),
        new_job("ann").time_limit("3h"),
    ]
    .map(|spec| Succeeded(scenario.submit_running(spec).into()));
    let dependents = [
        new_job("bob").depends_on(soon).depends_on(late),
        new_job("bob").depends_on(bad).depends_on(soon).depends_on(late).with(set_any_of),
        new_job("bob").depends_on(bad).depends_on(soon),
        new_job("bob").depends_on(bad).depends_on(bad).with(set_any_of),
    ]
    .map(|spec| scenario.submit_pending(spec));
    scenario.run_until("9h");
    let starts = dependents.map(|id| get_first_start(&scenario, id));
    assert_eq!(starts, [Some(parse_time("3h")), Some(parse_time("2h")), None, None]);
    assert_eq!(scenario.get_reason_code(dependents[3]), "DependencyNeverSatisfied");
}

#[test]
fn unsatisfiable_chain_reports_its_root_and_uses_no_eligible_slot() {
    let mut scenario =
        Scenario::with_exact_policy(build_cpu_nodes("c1"), "flood_control.per_user = 1");
    let root = scenario.submit_running(new_job("ann").failing());
    let child = scenario.submit_pending(new_job("ann").depends_on(Succeeded(root.into())));
    let grandchild = scenario.submit_pending(new_job("ann").depends_on(Succeeded(child.into())));
    scenario.run_until("2h");
    for id in [child, grandchild] {
        assert_eq!(
            scenario.get_reason(id),
            PendingReason::DependencyNeverSatisfied {
                cause: root.into(),
                failed_tasks: TaskSet::default()
            }
        );
        let never_satisfied =
            Decision::DependencyNeverSatisfied { job: id.into(), cause: root.into() };
        assert_eq!(
            scenario.decisions.iter().filter(|(_, decision)| *decision == never_satisfied).count(),
            1
        );
    }
    scenario.submit_running(new_job("bob").cpus(16));
    let next = scenario.submit_pending(new_job("ann"));
    assert!(scenario.scheduler.get_priority(next.into()).unwrap().eligible);

    scenario.cancel(child);
    assert_eq!(
        scenario.get_reason(grandchild),
        PendingReason::DependencyNeverSatisfied {
            cause: root.into(),
            failed_tasks: TaskSet::default()
        }
    );
}

#[test]
fn clearing_an_unsatisfiable_dependency_unblocks_the_chain() {
    let mut scenario = build_scenario();
    let root = scenario.submit_running(new_job("ann").failing());
    let child = scenario.submit_pending(new_job("ann").depends_on(Succeeded(root.into())));
    let grandchild = scenario.submit_pending(new_job("ann").depends_on(Succeeded(child.into())));
    scenario.run_until("2h");
    scenario.update(child, |job| job.dependency = None).unwrap();
    scenario.run_to_completion();
    assert_eq!(scenario.get_start_time(grandchild), parse_time("3h"));
}

#[test]
fn cycle_through_the_dependency_of_one_task_is_rejected() {
    let mut scenario = build_scenario();
    let held = || new_job("ann").with(|job| job.hold = Some(slotwise_core::Hold::User));
    let (single, array) = (scenario.submit(held()), scenario.submit(held().array(3, None)));
    let mut set_dependency = |job: slotwise_core::JobRef, target| {
        let dependency = new_job("ann").depends_on(Ended(target)).job.dependency;
        scenario.update(job, |job| job.dependency = dependency).err()
    };
    assert_eq!(set_dependency(array.task(1), single.into()), None);
    for target in [array.into(), array.task(1)] {
        assert_eq!(set_dependency(single.into(), target), Some(AdmissionError::CircularDependency));
    }
    assert_eq!(set_dependency(single.into(), array.task(2)), None);
}

#[test]
fn unknown_or_circular_dependency_is_rejected() {
    let mut scenario = build_scenario();
    let array = scenario.submit(new_job("ann").array(2, None));
    for unknown in [JobId(9).into(), array.task(2), JobId(2).into()] {
        let refusal = scenario.try_add_job(new_job("ann").depends_on(Ended(unknown)));
        assert_eq!(refusal, Err(AdmissionError::UnknownDependency(unknown)));
    }
    let first = scenario.submit_pending(new_job("ann").depends_on(Ended(array.into())));
    let second = scenario.submit_pending(new_job("ann").depends_on(Ended(first.into())));
    let cycle = new_job("ann").depends_on(Ended(second.into())).job.dependency;
    assert_eq!(
        scenario.update(first, |job| job.dependency = cycle),
        Err(AdmissionError::CircularDependency)
    );
    scenario.run_to_completion();
}

#[test]
fn singleton_waits_for_earlier_jobs_of_the_same_user_and_name() {
    let mut scenario = build_scenario();
    let named_job = |user, name: &str| new_job(user).with(|job| job.name = name.into());
    scenario.submit_running(named_job("ann", "sync"));
    let chain =
        [(); 2].map(|()| scenario.submit_pending(named_job("ann", "sync").depends_on(Singleton)));
    scenario.submit_running(named_job("bob", "sync").depends_on(Singleton));
    scenario.submit_running(named_job("ann", "other").depends_on(Singleton));
    scenario.run_to_completion();
    assert_eq!(chain.map(|id| scenario.get_start_time(id)), [parse_time("1h"), parse_time("2h")]);
}

#[test]
fn job_may_wait_for_a_whole_array_or_one_task() {
    let mut scenario = build_scenario();
    let array = scenario.submit(new_job("ann").array(3, Some(1)));
    let conditions = [Succeeded(array.task(0)), Started(array.into()), Succeeded(array.into())];
    let dependents =
        conditions.map(|condition| scenario.submit_pending(new_job("bob").depends_on(condition)));
    scenario.run_to_completion();
    assert_eq!(
        dependents.map(|id| scenario.get_start_time(id)),
        ["1h", "2h", "3h"].map(parse_time)
    );
}

#[test]
fn one_failed_task_fails_its_array() {
    let mut scenario = build_scenario();
    let array = scenario.submit(new_job("ann").array(3, Some(1)));
    let [good, bad] = [Succeeded, Failed]
        .map(|kind| scenario.submit_pending(new_job("bob").depends_on(kind(array.into()))));
    scenario.cancel(array.task(1));
    scenario.run_until("9h");
    assert_eq!(
        (&*scenario.get_reason_code(good), scenario.get_start_time(bad)),
        ("DependencyNeverSatisfied", parse_time("2h"))
    );
}

#[test]
fn each_task_depends_on_the_corresponding_task() {
    for tasks in [4, 400] {
        let mut scenario = build_scenario();
        let first = scenario.submit(new_job("ann").array(tasks, Some(1)));
        let second = scenario
            .submit_pending(new_job("bob").array(tasks, None).depends_on(Corresponding(first)));
        scenario.cancel(first.task(1));
        scenario.run_until("20d");
        assert_eq!(scenario.get_start_time(second.task(0)), parse_time("1h"));
        assert_eq!(scenario.get_reason_code(second.task(1)), "DependencyNeverSatisfied");
        for task in 2..tasks {
            assert_eq!(scenario.get_start_time(second.task(task)), parse_time(&format!("{task}h")));
        }
    }
}

#[test]
fn single_task_end_releases_every_task_of_a_large_array() {
    let mut scenario = build_scenario();
    let first = scenario
        .submit(new_job("ann").array(400, None).with(|job| job.begin = Some(parse_time("1d"))));
    let prerequisite = scenario.submit(new_job("ann").array(2, None));
    let any_of_job = new_job("bob")
        .depends_on(Corresponding(first))
        .depends_on(Succeeded(prerequisite.task(1)))
        .with(set_any_of);
    scenario.submit_pending(any_of_job.array(400, None));
    scenario.cancel(prerequisite.task(0));
    scenario.run_until("1h");
    assert_eq!(scenario.count_running("bob"), 16);
}
