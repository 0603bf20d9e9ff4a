//! Shadow mode simulates the policy on the reported jobs. The cluster has one node, each job needs
//! all of it, and times are in minutes from the daemon's first start, ten hours ago.

use std::sync::LazyLock;

use slotwise_api::{ApiError, GetShadowReport, Reload, ShadowJob, ShadowReport};
use slotwise_core::policy::{
    AdvanceReservation, Maintenance, PreemptionKey, PreemptionRule, Timestamp,
};
use slotwise_core::{
    Array, Condition, Cpus, Dependency, Duration, Hold, JobId, Memory, NodeState, Policy, TaskSet,
    Time,
};
use slotwise_engine::{Event, ExternalJob, ExternalState};
use slotwise_model::{JobEnd, JobState, NodeStateReason};

use crate::harness::*;
use crate::scripted_engine::Command;

static ORIGIN: LazyLock<Time> = LazyLock::new(|| slotwise_model::now() + Duration::hours(-10));

fn to_time(minute: i64) -> Time {
    *ORIGIN + Duration::minutes(minute)
}

fn start_daemon(policy: &str) -> Daemon {
    let daemon = Daemon::start_shadow(*ORIGIN);
    let mut inventory = build_inventory(&["n1"]);
    inventory.external_policy = Some(Box::new(Policy::default()));
    daemon.send(Event::Inventory(inventory));
    daemon.write_policy(&format!("preset = 'fifo'\n{policy}"));
    daemon.call(Reload {});
    daemon
}

fn build_job(id: u64, submit_minute: i64) -> ExternalJob {
    let mut external = build_pending_job(JobId(id));
    external.job.submitted = to_time(submit_minute);
    external.job.time_limit = Some(Duration::days(1));
    external
}

fn to_started(job: &ExternalJob, start_minute: i64) -> ExternalJob {
    let mut running = to_running(job);
    if let ExternalState::Running(run) = &mut running.state {
        run.start = to_time(start_minute);
    }
    running
}

fn to_finished(job: &ExternalJob, start_minute: i64, end_minute: i64) -> ExternalJob {
    let ExternalState::Running(run) = to_started(job, start_minute).state else { unreachable!() };
    let end = JobEnd { time: to_time(end_minute), ..JobEnd::default() };
    let state = ExternalState::Ended { state: JobState::Completed, run: Some(run), end };
    ExternalJob { state, ..job.clone() }
}

/// Formats each job as `id actual-start shadow-start`, with `~` after a provisional start.
fn list_starts(daemon: &Daemon) -> Vec<String> {
    let format_start =
        |start: Option<Time>| start.map_or("-".into(), |it| ((it - *ORIGIN).0 / 60).to_string());
    let format_job = |job: &ShadowJob| {
        let [actual, shadow] = [job.actual.start, job.shadow.start].map(format_start);
        format!("{} {actual} {shadow}{}", job.job, if job.is_provisional { "~" } else { "" })
    };
    daemon.call(GetShadowReport {}).jobs.iter().map(format_job).collect()
}

#[test]
fn policy_reorders_the_real_jobs_and_the_engine_gets_no_command() {
    let daemon = start_daemon("");
    daemon.report([
        to_finished(&build_job(1, -30), -20, 10),
        to_finished(&build_job(2, 1), 70, 90),
        to_finished(&build_job(3, 2), 10, 70),
    ]);
    assert_eq!(list_starts(&daemon), ["2 70 10", "3 10 30"]);
    let ShadowReport { summary, jobs, .. } = daemon.call(GetShadowReport {});
    assert_eq!((summary.job_count, summary.earlier_count, summary.later_count), (2, 1, 1));
    let means = [summary.actual_waits, summary.shadow_waits].map(|it| it.unwrap().mean.0);
    assert_eq!(means, [(69 + 8) * 30, (9 + 28) * 30]);
    assert_eq!(jobs[0].shadow.nodes.as_deref(), Some("n1"));
    daemon.assert_commands([Command::Adopt { running: vec![], pending: vec![] }]);
}

#[test]
fn start_behind_an_unfinished_job_is_provisional_until_that_job_ends() {
    let daemon = start_daemon("");
    let [first, second] = [build_job(1, 0), build_job(2, 5)];
    daemon.report([first.clone(), to_finished(&second, 5, 15)]);
    assert_eq!(list_starts(&daemon), ["1 - 0", "2 5 -~"]);
    daemon.report([to_started(&first, 500)]);
    assert_eq!(list_starts(&daemon), ["1 500 0", "2 5 -~"]);
    daemon.report([to_finished(&first, 500, 540)]);
    assert_eq!(list_starts(&daemon), ["1 500 0", "2 5 40"]);
}

#[test]
fn run_time_of_a_job_does_not_affect_its_own_start() {
    for end_minute in [101, 500] {
        let daemon = start_daemon("");
        daemon.write_policy("");
        daemon.call(Reload {});
        daemon.report([
            to_finished(&build_job(1, -30), -20, 10),
            to_finished(&build_job(2, 1), 10, 100),
            to_finished(&build_job(3, 2), 100, end_minute),
        ]);
        assert_eq!(list_starts(&daemon), ["2 10 10", "3 100 100"]);
    }
}

#[test]
fn held_and_dependent_jobs_wait_as_they_did_even_after_a_restart() {
    let daemon = start_daemon("");
    let half_node = |mut job: ExternalJob| {
        job.job.request.cpus = Cpus::Exactly(NODE_CPUS / 2);
        job
    };
    let [parent, child, held] = [2, 3, 4].map(|id| half_node(build_job(id, 1)));
    let (mut waiting_child, mut waiting_held) = (child.clone(), held.clone());
    let conditions = vec![Condition::Succeeded(JobId(2).into())];
    waiting_child.job.dependency = Some(Dependency { any: false, conditions });
    waiting_held.job.hold = Some(Hold::User);
    daemon.report([waiting_child, waiting_held]);
    assert_eq!(list_starts(&daemon), ["3 - -", "4 - -"]);

    let daemon = daemon.restart();
    daemon.report([
        to_finished(&build_job(1, 0), 100, 150),
        to_finished(&parent, 1, 21),
        to_finished(&child, 22, 30),
        to_finished(&held, 300, 310),
    ]);
    assert_eq!(list_starts(&daemon), ["1 100 0", "2 1 50", "3 22 70", "4 300 300"]);
}

#[test]
fn cancelled_job_leaves_the_queue_or_frees_its_node() {
    let daemon = start_daemon("");
    let cancel = |job: &ExternalJob, minute| {
        let end = JobEnd { time: to_time(minute), ..JobEnd::default() };
        let state = ExternalState::Ended { state: JobState::Cancelled, run: None, end };
        ExternalJob { state, ..job.clone() }
    };
    daemon.report([
        cancel(&build_job(1, 0), 30),
        cancel(&build_job(2, 1), 20),
        to_finished(&build_job(3, 2), 2, 12),
    ]);
    assert_eq!(list_starts(&daemon), ["1 - 0", "2 - -", "3 2 30"]);
}

#[test]
fn array_tasks_start_one_by_one() {
    let daemon = start_daemon("");
    let build_array = |first, last| {
        let mut array = build_job(1, 0);
        array.job.array =
            Some(Array { tasks: TaskSet::from_range(first, last, 1), throttle: None });
        array
    };
    let build_task = |task| ExternalJob {
        task: Some(task),
        raw_id: JobId(10 + u64::from(task)),
        ..build_array(task, task)
    };
    daemon.report([build_array(1, 100_000)]);
    daemon.report([to_finished(&build_task(1), 100, 110), to_finished(&build_task(2), 110, 130)]);
    assert_eq!(list_starts(&daemon), ["1 - -~", "1_1 100 0", "1_2 110 10", "1_3 - 30"]);
    assert_eq!(daemon.call(GetShadowReport {}).summary.job_count, 100_000);
}

#[test]
fn jobs_that_cannot_be_placed_are_listed_with_the_reason() {
    let daemon = start_daemon("[user_limits]\ncpus = 3");
    let mut contiguous = build_job(2, 1);
    contiguous.job.request.cpus = Cpus::Exactly(1);
    contiguous.release_cause = Some("it needs contiguous nodes".into());
    daemon.report([to_finished(&build_job(1, 0), 0, 10), to_finished(&contiguous, 10, 20)]);
    assert_eq!(list_starts(&daemon), ["1 0 -", "2 10 1"]);
    let jobs = daemon.restart().call(GetShadowReport {}).jobs;
    assert!(jobs[0].unplaced_reason.as_ref().is_some_and(|it| it.contains('3')), "{jobs:?}");
    assert_eq!(jobs[1].unplaced_reason.as_deref(), Some("it needs contiguous nodes"));
}

#[test]
fn later_outages_and_maintenance_do_not_change_earlier_starts() {
    let daemon = start_daemon("");
    daemon.report([to_finished(&build_job(1, 5), 8, 20)]);
    let mut inventory = build_inventory(&["n1"]);
    let [start, end] = [900, 960].map(|minute| Timestamp(to_time(minute)));
    inventory
        .maintenance
        .insert("firmware".into(), Maintenance { nodes: None, start, end, reservation: None });
    inventory.unavailable.insert("n1".into(), (NodeState::Down, NodeStateReason::default()));
    daemon.send(Event::Inventory(inventory));
    assert_eq!(list_starts(&daemon), ["1 8 5"]);

    let mut new = build_pending_job(JobId(2));
    new.job.submitted = slotwise_model::now();
    daemon.report([new]);
    assert_eq!(list_starts(&daemon), ["1 8 5", "2 - -"]);
}

#[test]
fn policy_that_does_not_fit_the_cluster_is_rejected() {
    let daemon = start_daemon("");
    daemon.write_policy("[partitions.gpu]\nnodes = 'g7'");
    assert!(daemon.call_for_error(Reload {}).to_string().contains("g7"));
}

#[test]
fn report_needs_shadow_mode() {
    let error = Daemon::start(STEERING).call_for_error(GetShadowReport {});
    assert!(matches!(error, ApiError::Unsupported(message) if message.contains("--shadow")));
}

#[test]
fn external_schedulers_preemption_is_simulated() {
    for (suspends, expected_start) in [(false, "1 200 30"), (true, "1 200 0")] {
        let daemon = start_daemon("[qos.low]\nusers = ['*']\n[qos.high]\nusers = ['*']");
        let mut inventory = build_inventory(&["n1"]);
        let rule =
            PreemptionRule { preemptors: ["high".into()].into(), suspends, ..Default::default() };
        inventory.preemption.key = PreemptionKey::Qos;
        inventory.preemption.rules.insert("low".into(), rule);
        daemon.send(Event::Inventory(inventory));
        let [mut low, mut high, mut next] = [build_job(1, 0), build_job(2, 10), build_job(3, 40)];
        (low.job.qos, high.job.qos) = (Some("low".into()), Some("high".into()));
        next.job.qos = low.job.qos.clone();
        // A suspended job keeps its memory.
        for external in [&mut low, &mut high] {
            external.job.request.memory = Memory::PerNode(1024);
        }
        daemon.report([
            to_finished(&low, 200, 260),
            to_finished(&high, 10, 30),
            to_finished(&next, 300, 310),
        ]);
        let expected_next = if suspends { "3 300 80" } else { "3 300 90" };
        assert_eq!(list_starts(&daemon), [expected_start, "2 10 10", expected_next]);
        assert_eq!(daemon.call(GetShadowReport {}).jobs[0].preemption_count, 1);
    }
}

#[test]
fn reservation_is_stored_with_its_access_rules() {
    let daemon = start_daemon("");
    let mut inventory = build_inventory(&["n1"]);
    let [start, end] = [900, 960].map(|minute| Timestamp(to_time(minute)));
    let reservation =
        Some(Box::new(AdvanceReservation { is_flexible: true, ..Default::default() }));
    inventory
        .maintenance
        .insert("course".into(), Maintenance { nodes: None, start, end, reservation });
    daemon.send(Event::Inventory(inventory));
    let daemon = daemon.restart();
    daemon.call(GetShadowReport {});
    let stored =
        std::fs::read_to_string(daemon.home.state_directory().join("shadow.json")).unwrap();
    assert!(stored.contains(r#""is_flexible":true"#), "{stored}");
}

#[test]
fn report_starts_later_if_too_many_jobs_have_ended() {
    let daemon = start_daemon("");
    let build_finished = |id: u64| {
        let minute = id as i64 / 100;
        to_finished(&build_job(id, minute), minute, minute)
    };
    daemon.report((1..=50_250).map(build_finished));
    let report = daemon.call(GetShadowReport {});
    assert_eq!(report.start, to_time(2) + Duration(1));
    assert_eq!((report.summary.job_count, report.summary.later_count), (50_250 - 299, 0));
    assert!(report.jobs.iter().all(|job| job.shadow.start == job.actual.start));
}
