//! Licenses: resources of the whole cluster. The harness checks at each start that none is
//! oversubscribed.

use std::assert_matches;

use slotwise_core::insight::{Forecaster, IdleCause};
use slotwise_core::policy::LimitKind;
use slotwise_core::{
    AdmissionError, DelayCause, JobId, LicenseShortage, LimitScope, LimitViolation, PendingReason,
    ReservationDelay, ResourceKind, StartKind,
};

use crate::scenario::*;

const POLICY: &str = "
    licenses = { matlab = 4, abaqus = 2 }
    qos.prod = { users = ['*'], tier = 1 }
    qos.spot = { users = ['*'], preempt = 'requeue', grace = '2m' }
";

/// Above 64 nodes the search uses an index.
const NODE_LISTS: [&str; 3] = ["c1", "c[1-3]", "c[1-70]"];

fn build_scenario(nodes: &str) -> Scenario {
    Scenario::with_exact_policy(build_cpu_nodes(nodes), POLICY)
}

fn new_matlab_job(user: &str, count: u32) -> JobSpec {
    new_job(user).license("matlab", count)
}

/// The reason of a job that lacks some of the 4 matlab licenses.
fn build_matlab_reason(used: u32, reserved: u32, requested: u32) -> PendingReason {
    let name = "matlab".into();
    PendingReason::Licenses(LicenseShortage { name, total: 4, used, reserved, requested })
}

/// Formats each license as `name used/total`.
fn format_licenses(scenario: &Scenario) -> Vec<String> {
    let licenses = scenario.scheduler.list_licenses().into_iter();
    licenses.map(|it| format!("{} {}/{}", it.name, it.used, it.total)).collect()
}

/// One job holds 2 of the 4 matlab licenses until 2 h. Returns the pending job that needs all 4.
fn submit_blocked_job(scenario: &mut Scenario) -> JobId {
    scenario.submit_running(new_matlab_job("ann", 2).time_limit("2h"));
    scenario.submit_pending(new_matlab_job("bob", 4))
}

#[test]
fn licenses_bound_the_running_jobs_under_every_preset() {
    for preset in ["default", "fifo", "easy", "multifactor", "largest-first"] {
        let policy_text = format!("preset = '{preset}'\n{POLICY}");
        let mut scenario = Scenario::new(build_cpu_nodes("c[1-3]"), &policy_text);
        scenario.submit(new_matlab_job("ann", 1).array(10, None));
        assert_eq!(scenario.count_running("ann"), 4, "{preset}");
        assert_eq!(format_licenses(&scenario), ["abaqus 0/2", "matlab 4/4"]);
        scenario.run_to_completion();
        assert_eq!(scenario.now, parse_time("3h"), "{preset}");
        assert_eq!(format_licenses(&scenario), ["abaqus 0/2", "matlab 0/4"]);
    }
}

#[test]
fn license_count_is_per_job_not_per_node() {
    let mut scenario = build_scenario("c[1-3]");
    scenario.submit_running(new_matlab_job("ann", 3).nodes(3));
    scenario.submit_running(new_matlab_job("bob", 1).nodes(2));
    assert_eq!(format_licenses(&scenario), ["abaqus 0/2", "matlab 4/4"]);
}

#[test]
fn requeue_cancellation_and_a_refused_start_return_the_licenses() {
    let stops: [fn(&mut Scenario, JobId); 3] = [
        |scenario, job| scenario.requeue(job),
        |scenario, job| scenario.cancel(job),
        |scenario, job| scenario.refuse_start(job, parse_duration("5m")),
    ];
    for stop in stops {
        let mut scenario = build_scenario("c1");
        let job = scenario.submit_running(new_matlab_job("ann", 3).license("abaqus", 1));
        assert_eq!(format_licenses(&scenario), ["abaqus 1/2", "matlab 3/4"]);
        stop(&mut scenario, job);
        assert_eq!(format_licenses(&scenario), ["abaqus 0/2", "matlab 0/4"]);
    }
}

#[test]
fn reason_names_the_license_that_is_short() {
    let mut scenario = build_scenario("c1");
    scenario.submit_running(new_matlab_job("ann", 3));
    let blocked = scenario.submit_pending(new_matlab_job("bob", 2).license("abaqus", 2));
    assert_eq!(scenario.get_reason(blocked), build_matlab_reason(3, 0, 2));
    assert_eq!(scenario.get_reason_code(blocked), "Licenses");
    scenario.submit_running(new_job("cat").time_limit("1d"));
}

#[test]
fn reason_on_busy_nodes_is_licenses_only_if_running_jobs_hold_them() {
    let mut scenario = build_scenario("c1");
    scenario.submit_running(new_matlab_job("ann", 2).cpus(16));
    let [first, second, third] =
        [2, 2, 3].map(|count| scenario.submit_pending(new_matlab_job("bob", count)));
    assert_eq!(scenario.get_reason_code(first), "Resources");
    assert_eq!(scenario.get_reason_code(second), "Priority");
    assert_eq!(scenario.get_reason(third), build_matlab_reason(2, 0, 3));
}

#[test]
fn reservation_holds_licenses_and_only_a_short_job_backfills() {
    let policies = [EXACT_POLICY, "preset = 'easy'"];
    for (nodes, policy) in NODE_LISTS.into_iter().flat_map(|it| policies.map(|text| (it, text))) {
        let mut scenario = Scenario::new(build_cpu_nodes(nodes), &format!("{policy}\n{POLICY}"));
        let head = submit_blocked_job(&mut scenario);
        assert_eq!(scenario.scheduler.get_planned_start(head.into()), Some(parse_time("2h")));
        let long = scenario.submit_pending(new_matlab_job("cat", 1).time_limit("2h1s"));
        assert_eq!(scenario.get_reason(long), build_matlab_reason(2, 2, 1));
        let short = scenario.submit_running(new_matlab_job("cat", 2).time_limit("2h"));
        assert_eq!(scenario.get_last_run(short).kind, StartKind::Backfilled);
        scenario.submit_running(new_job("cat").license("abaqus", 2).time_limit("1d"));
        scenario.run_to_completion();
        let starts = [head, long].map(|job| scenario.get_start_time(job));
        assert_eq!(starts, ["2h", "3h"].map(parse_time), "{nodes}, {policy}");
    }
}

#[test]
fn long_job_backfills_on_licenses_that_the_reservation_does_not_need() {
    let mut scenario = build_scenario("c1");
    scenario.submit_running(new_matlab_job("ann", 2).time_limit("2h"));
    let head = scenario.submit_pending(new_matlab_job("bob", 3));
    scenario.submit_running(new_matlab_job("cat", 1).time_limit("1d"));
    scenario.submit_pending(new_matlab_job("cat", 1).time_limit("1d"));
    scenario.run_to_completion();
    assert_eq!(scenario.get_start_time(head), parse_time("2h"));
}

#[test]
fn reservation_for_nodes_also_holds_licenses_against_other_nodes() {
    let mut scenario = build_scenario("c[1-2]");
    scenario.submit_running(new_job("ann").cpus(16).on_nodes("c1").time_limit("2h"));
    let head = scenario.submit_pending(new_matlab_job("bob", 4).on_nodes("c1"));
    let long = scenario.submit_pending(new_matlab_job("cat", 1).time_limit("3h"));
    assert_eq!(scenario.get_reason(long), build_matlab_reason(0, 4, 1));
    scenario.run_to_completion();
    assert_eq!(scenario.get_start_time(head), parse_time("2h"));
}

#[test]
fn planned_start_is_the_first_time_with_both_nodes_and_licenses() {
    for nodes in ["c[1-2]", "c[1-70]"] {
        let mut scenario = build_scenario(nodes);
        let whole_node = |name, limit| new_job("ann").cpus(16).on_nodes(name).time_limit(limit);
        // The licenses are free from 1 h to 3 h and from 5 h. Node c1 is free from 150 min.
        scenario.submit_running(whole_node("c1", "150m"));
        scenario.submit_running(new_matlab_job("ann", 4).on_nodes("c2"));
        scenario.submit_running(new_job("ann").on_nodes("c2").time_limit("3h"));
        scenario.submit_pending(whole_node("c2", "2h").license("matlab", 4));
        let job = scenario.submit_pending(new_matlab_job("bob", 1).on_nodes("c1"));
        let plan = scenario.scheduler.plan_all();
        let planned = plan.iter().find(|it| it.job == job.into()).map(|it| it.start);
        assert_eq!(planned, Some(parse_time("5h")), "{nodes}");
        let forecasts = Forecaster::default().model().forecast_all(&scenario.scheduler);
        assert_eq!(forecasts.get(job.into(), scenario.now).and_then(|it| it.by_limits), planned);
        scenario.run_to_completion();
        assert_eq!(Some(scenario.get_start_time(job)), planned, "{nodes}");
    }
}

/// Builds scenarios in which the next job of QOS prod is beyond the backfill depth. With 1000
/// nodes, it is also beyond the jobs that are protected from lower tiers by reservations.
fn build_deep_queue_scenarios() -> [Scenario; 2] {
    [("c[1-2]", 3), ("c[1-1000]", 100)].map(|(nodes, ahead_count)| {
        let policy_text = format!("preset = 'easy'\n{POLICY}");
        let mut scenario = Scenario::new(build_cpu_nodes(nodes), &policy_text);
        scenario.add_jobs(ahead_count, new_job("ann").qos("prod").cpus(16).on_nodes("c1"));
        scenario
    })
}

#[test]
fn lower_tier_backfills_without_delaying_a_job_that_waits_for_licenses() {
    for mut scenario in build_deep_queue_scenarios() {
        scenario.submit_running(new_matlab_job("ann", 2).qos("prod").time_limit("2h"));
        let protected = scenario.submit_pending(new_matlab_job("bob", 4).qos("prod"));
        scenario.submit_pending(new_matlab_job("cat", 1).time_limit("3h"));
        scenario.submit_running(new_matlab_job("cat", 1).time_limit("2h"));
        scenario.submit_running(new_job("cat").time_limit("2h"));
        scenario.run_until("2h");
        assert!(scenario.is_running(protected));
    }
}

#[test]
fn lower_tier_delays_neither_of_two_jobs_that_wait_for_the_same_license() {
    for mut scenario in build_deep_queue_scenarios() {
        let prod_job = |count, limit| new_matlab_job("bob", count).qos("prod").time_limit(limit);
        scenario.submit_running(prod_job(1, "5h"));
        scenario.submit_running(prod_job(2, "2h"));
        scenario.submit_pending(prod_job(4, "1h").with(|job| job.fixed_priority = Some(-1e9)));
        let protected = scenario.submit_pending(prod_job(3, "4h"));
        scenario.submit_pending(new_matlab_job("cat", 1).time_limit("3h"));
        scenario.run_until("2h");
        assert!(scenario.is_running(protected));
    }
}

#[test]
fn guarantee_moves_earlier_when_licenses_are_returned_early() {
    let mut scenario = build_scenario("c1");
    let first = scenario.submit_running(new_matlab_job("ann", 2).time_limit("5h"));
    scenario.submit_running(new_matlab_job("ann", 1).time_limit("2h"));
    let head = scenario.submit_pending(new_matlab_job("bob", 4));
    assert_eq!(scenario.get_guaranteed_start(head), Some(parse_time("5h")));
    scenario.cancel(first);
    scenario.run_cycle();
    assert_eq!(scenario.get_guaranteed_start(head), Some(parse_time("2h")));
}

#[test]
fn guarantee_holds_licenses_against_a_higher_priority_across_a_restart_and_a_reload() {
    let interruptions: [fn(&mut Scenario); 3] = [
        |_| (),
        Scenario::restart,
        // The new license shifts the index of matlab.
        |scenario| reload_licenses(scenario, "abaqus = 2, comsol = 1, matlab = 4"),
    ];
    for interrupt in interruptions {
        let mut scenario = build_scenario("c[1-2]");
        let head = submit_blocked_job(&mut scenario);
        scenario.run_until("1h");
        let urgent = new_matlab_job("cat", 2).with(|job| job.fixed_priority = Some(1e9));
        let urgent = scenario.add_job(urgent.time_limit("2h"));
        interrupt(&mut scenario);
        assert_eq!(scenario.get_guaranteed_start(head), Some(parse_time("2h")));
        scenario.run_to_completion();
        let starts = [head, urgent].map(|job| scenario.get_start_time(job));
        assert_eq!(starts, ["2h", "3h"].map(parse_time));
    }
}

#[test]
fn guarantee_is_delayed_by_a_higher_tier_that_takes_its_licenses_on_another_node() {
    let mut scenario = build_scenario("c[1-2]");
    scenario.submit_running(new_matlab_job("ann", 2).time_limit("2h"));
    let head = scenario.submit_pending(new_matlab_job("bob", 4).on_nodes("c1"));
    scenario.submit_running(new_matlab_job("cat", 1).qos("prod").on_nodes("c2").time_limit("3h"));
    let (from, to) = (parse_time("2h"), parse_time("3h"));
    assert_eq!(
        scenario.scheduler.get_reservation_delay(head.into()),
        Some(ReservationDelay { from, to, cause: DelayCause::HigherTier })
    );
}

#[test]
fn overrunning_job_keeps_its_licenses() {
    let mut scenario = build_scenario("c[1-2]");
    scenario.submit_running(new_matlab_job("ann", 2).on_nodes("c1").run_time("70m"));
    let head = scenario.submit_pending(new_matlab_job("bob", 4).on_nodes("c2"));
    scenario.run_until("65m");
    let delay = scenario.scheduler.get_reservation_delay(head.into());
    assert_eq!(delay.map(|it| it.cause), Some(DelayCause::Overrun));
    scenario.run_to_completion();
    assert_eq!(scenario.get_start_time(head), parse_time("70m"));
}

fn new_spot_job(node: &str) -> JobSpec {
    new_job("ann").qos("spot").on_nodes(node).time_limit("1d")
}

#[test]
fn preemption_frees_licenses_on_other_nodes() {
    let mut scenario = build_scenario("c[1-2]");
    scenario.submit_running(new_spot_job("c1").license("matlab", 2));
    scenario.run_until("10m");
    let youngest_holder = scenario.submit_running(new_spot_job("c1").license("matlab", 2));
    scenario.run_until("20m");
    scenario.submit_running(new_spot_job("c1").license("abaqus", 2));
    scenario.submit_running(new_spot_job("c2"));
    scenario.run_until("1h");
    let preemptor = scenario.submit_pending(new_matlab_job("bob", 2).on_nodes("c2"));
    let remaining = parse_duration("2m");
    assert_eq!(scenario.get_reason(preemptor), PendingReason::Preempting { remaining });
    scenario.run_to_completion();
    assert_eq!(scenario.get_preemptions(), [(youngest_holder.into(), parse_time("1h2m"))]);
    assert_eq!(scenario.get_start_time(preemptor), parse_time("1h2m"));
    assert_eq!(scenario.get_start_time(youngest_holder), parse_time("2h2m"));
}

#[test]
fn preemption_frees_a_node_and_licenses_from_different_victims() {
    let mut scenario = build_scenario("c[1-2]");
    let specs = [new_spot_job("c1").cpus(16), new_spot_job("c2").license("matlab", 4)];
    let victims = specs.map(|spec| scenario.submit_running(spec));
    let preemptor = scenario.submit_pending(new_matlab_job("bob", 1).on_nodes("c1"));
    scenario.run_to_completion();
    assert_eq!(scenario.get_preemptions(), victims.map(|job| (job.into(), parse_time("2m"))));
    assert_eq!(scenario.get_start_time(preemptor), parse_time("2m"));
}

#[test]
fn victim_that_frees_both_a_node_and_licenses_is_the_only_one() {
    // In each case, another victim would lose less work than the one on c1.
    for (other, preemptor) in [
        (new_spot_job("c2").license("matlab", 2), new_matlab_job("bob", 2).on_nodes("c1")),
        (new_spot_job("c2").cpus(16), new_matlab_job("bob", 4)),
    ] {
        let mut scenario = build_scenario("c[1-2]");
        let victim = scenario.submit_running(new_spot_job("c1").cpus(16).license("matlab", 2));
        scenario.run_until("50m");
        scenario.submit_running(other);
        scenario.run_until("1h");
        let preemptor = scenario.submit_pending(preemptor);
        scenario.run_to_completion();
        assert_eq!(scenario.get_preemptions(), [(victim.into(), parse_time("1h2m"))]);
        assert_eq!(scenario.get_start_time(preemptor), parse_time("1h2m"));
    }
}

#[test]
fn no_preemption_if_licenses_or_nodes_would_still_be_short() {
    let holder = new_job("cat").time_limit("5h");
    for blocker in [holder.clone().license("matlab", 1), holder.cpus(16).on_nodes("c2")] {
        let mut scenario = build_scenario("c[1-2]");
        scenario.submit_running(new_spot_job("c1").cpus(16).license("matlab", 3));
        scenario.submit_running(blocker);
        let job = scenario.submit_pending(new_matlab_job("bob", 4).nodes(2));
        scenario.run_until("4h");
        assert_eq!(scenario.get_preemptions(), []);
        scenario.run_to_completion();
        assert_eq!(scenario.get_start_time(job), parse_time("5h2m"));
    }
}

#[test]
fn user_limit_overrides_the_default_per_license() {
    let limits = "user_limits.licenses = { matlab = 1, abaqus = 1 }
        users.ann.limits.licenses.matlab = 3";
    let mut scenario =
        Scenario::with_exact_policy(build_cpu_nodes("c1"), &format!("{POLICY}{limits}"));
    scenario.submit_running(new_matlab_job("ann", 2).license("abaqus", 1));
    let second = scenario.submit_pending(new_matlab_job("ann", 2));
    let violation = LimitViolation {
        scope: LimitScope::User("ann".into()),
        limit_kind: LimitKind::Total,
        resource_kind: ResourceKind::License("matlab".into()),
        limit: 3,
        used: 2,
        reserved: 0,
        requested: 2,
    };
    assert_eq!(scenario.get_reason(second), PendingReason::Limit(violation));
    let third = scenario.submit_pending(new_job("ann").license("abaqus", 1));
    assert_eq!(scenario.get_reason_code(third), "AssocGrpLicense");
    scenario.submit_running(new_job("ann"));
    assert_eq!(
        scenario.submit_rejected(new_matlab_job("bob", 2)),
        "user bob may have 1 matlab license, and this job alone needs 2 matlab licenses"
    );
}

#[test]
fn licenses_are_billed_once_per_job_in_addition_to_its_nodes() {
    for (billing, expected) in [
        ("", 2.0 * 4.0 + 30.0),
        ("cpu = 2, memory_gb = 3,", 2.0 * (8.0 + 3.0) + 30.0),
        ("cpu = 2, memory_gb = 3, combine = 'max',", 2.0 * 8.0 + 30.0),
        ("combine = 'count',", 2.0 * 4.0),
    ] {
        let policy_text = format!("{POLICY}billing = {{ {billing} licenses.matlab = 10 }}");
        let mut scenario = Scenario::with_exact_policy(build_cpu_nodes("c[1-2]"), &policy_text);
        let spec = new_matlab_job("ann", 3).license("abaqus", 1).nodes(2).cpus(4).memory_gb(1);
        let job = scenario.submit_running(spec);
        assert_eq!(scenario.get_billing_rate(job), expected, "{billing}");
        scenario.run_to_completion();
        // The usage has decayed slightly.
        let usage_ratio = scenario.get_share("ann").usage / (expected * 3600.0);
        assert!((0.98..=1.0).contains(&usage_ratio), "{billing}: {usage_ratio}");
    }
}

#[test]
fn unknown_license_and_excessive_count_are_rejected() {
    let mut scenario = build_scenario("c1");
    assert_eq!(
        scenario.submit_rejected(new_job("ann").license("comsol", 1)),
        "there is no license named comsol"
    );
    assert_eq!(
        scenario.submit_rejected(new_matlab_job("ann", u32::MAX)),
        "the job requests 4294967295 matlab licenses, and the cluster has 4"
    );
    let running = scenario.submit_running(new_matlab_job("ann", 4));
    let pending = scenario.submit_pending(new_matlab_job("ann", 1));
    let mut set_count = |job: JobId, count| {
        scenario.update(job, |job| _ = job.request.licenses.insert("matlab".into(), count))
    };
    assert_eq!(set_count(running, 1), Err(AdmissionError::Running(running.into())));
    let error = AdmissionError::TooManyLicenses { name: "matlab".into(), total: 4, requested: 5 };
    assert_eq!(set_count(pending, 5), Err(error));
    assert_eq!(scenario.get_reason(pending), build_matlab_reason(4, 0, 1));
}

#[test]
fn idle_cores_are_attributed_to_missing_licenses() {
    let mut scenario = build_scenario("c[1-2]");
    scenario.submit_running(new_matlab_job("ann", 4).cpus(16).on_nodes("c1"));
    let list_idle_cpus = |scenario: &Scenario| -> Vec<_> {
        let parts = scenario.scheduler.explain_idle_resources().into_iter();
        parts.map(|(_, part)| (part.cause, part.cpus)).collect()
    };
    assert_eq!(list_idle_cpus(&scenario), [(IdleCause::NoDemand, 16)]);
    scenario.submit_pending(new_matlab_job("bob", 1).on_nodes("c1"));
    scenario.submit_pending(new_matlab_job("bob", 1));
    assert_eq!(list_idle_cpus(&scenario), [(IdleCause::Licenses, 16)]);
}

fn reload_licenses(scenario: &mut Scenario, counts: &str) {
    scenario.reload_policy(&format!("licenses = {{ {counts} }}"));
}

#[test]
fn running_job_keeps_its_licenses_by_name_across_reloads() {
    let mut scenario = build_scenario("c1");
    scenario.submit_running(new_matlab_job("ann", 3).license("abaqus", 1));
    reload_licenses(&mut scenario, "matlab = 4, comsol = 5, abaqus = 2");
    assert_eq!(format_licenses(&scenario), ["abaqus 1/2", "comsol 0/5", "matlab 3/4"]);
    reload_licenses(&mut scenario, "matlab = 4");
    assert_eq!(format_licenses(&scenario), ["matlab 3/4"]);
    reload_licenses(&mut scenario, "");
    assert_eq!(format_licenses(&scenario), [""; 0]);
    reload_licenses(&mut scenario, "matlab = 4, abaqus = 2");
    scenario.restart();
    assert_eq!(format_licenses(&scenario), ["abaqus 1/2", "matlab 3/4"]);
    scenario.run_to_completion();
    assert_eq!(format_licenses(&scenario), ["abaqus 0/2", "matlab 0/4"]);
}

#[test]
fn pending_job_is_invalid_until_a_reload_restores_its_licenses() {
    for counts in ["matlab = 3", "abaqus = 2"] {
        let mut scenario = build_scenario("c1");
        let job = submit_blocked_job(&mut scenario);
        reload_licenses(&mut scenario, counts);
        scenario.run_until("1h");
        assert_matches!(scenario.get_reason(job), PendingReason::Invalid { .. });
        assert_eq!(scenario.get_reason_code(job), "Licenses");
        assert_eq!(scenario.get_guaranteed_start(job), None);
        reload_licenses(&mut scenario, "matlab = 6");
        scenario.run_cycle();
        assert!(scenario.is_running(job), "{counts}");
    }
}

#[test]
fn count_lowered_below_its_use_blocks_only_that_license_until_enough_jobs_end() {
    let mut scenario = build_scenario("c1");
    reload_licenses(&mut scenario, "matlab = 9, abaqus = 2");
    for limit in ["1h", "2h", "3h"] {
        scenario.submit_running(new_matlab_job("ann", 3).time_limit(limit));
    }
    reload_licenses(&mut scenario, "matlab = 4, abaqus = 2");
    assert_eq!(format_licenses(&scenario), ["abaqus 0/2", "matlab 9/4"]);
    let blocked = scenario.submit_pending(new_matlab_job("bob", 1));
    assert_eq!(scenario.get_reason(blocked), build_matlab_reason(9, 0, 1));
    assert_eq!(scenario.get_guaranteed_start(blocked), Some(parse_time("2h")));
    scenario.submit_running(new_job("cat").license("abaqus", 2));
    scenario.run_to_completion();
    assert_eq!(scenario.get_start_time(blocked), parse_time("2h"));
    assert_eq!(scenario.get_preemptions(), []);
}

#[test]
fn overcommitted_license_does_not_disturb_a_guarantee_on_another_license() {
    // With an interactive pool, a cycle repeats for as long as it makes decisions.
    for pool in ["qos.shell.users = ['*']\nreserve = { qos = 'shell', size = 1 }", ""] {
        let mut scenario = build_scenario("c1");
        scenario.submit_running(new_job("ann").license("abaqus", 2).time_limit("1d"));
        let head = submit_blocked_job(&mut scenario);
        scenario.reload_policy(&format!("licenses = {{ matlab = 4, abaqus = 1 }}\n{pool}"));
        assert_eq!(scenario.run_cycle(), [], "the guarantee is not issued again");
        scenario.run_to_completion();
        assert_eq!(scenario.get_start_time(head), parse_time("2h"));
    }
}

#[test]
fn queries_affect_neither_each_other_nor_later_decisions() {
    let [baseline, queried] = [false, true].map(|runs_queries| {
        let mut scenario = build_scenario("c[1-2]");
        scenario.submit_running(new_matlab_job("ann", 2).qos("spot").time_limit("1d"));
        // The next cycle starts the first job, and preempts for the second.
        let jobs = [1, 3, 4].map(|count| scenario.add_job(new_matlab_job("bob", count)));
        if runs_queries {
            let scheduler = &scenario.scheduler;
            let snapshot = scheduler.create_snapshot();
            for job in jobs.into_iter().chain(jobs).map(Into::into) {
                let expected = scheduler.clone().get_pending_reason(job);
                assert_eq!(scheduler.get_pending_reason(job), expected);
                scheduler.diagnose_pending_job(job);
                scheduler.explain_idle_resources();
                scheduler.plan_all();
            }
            assert_eq!(format_licenses(&scenario), ["abaqus 0/2", "matlab 2/4"]);
            assert_eq!(scheduler.create_snapshot(), snapshot);
        }
        scenario.run_to_completion();
        assert!(!scenario.get_preemptions().is_empty());
        scenario.decisions.clone()
    });
    assert_eq!(queried, baseline);
}
