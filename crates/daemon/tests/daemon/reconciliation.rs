//! The daemon follows the jobs of an external scheduler through every transition.

use slotwise_core::{
    Array, Condition, Cpus, Dependency, Duration, JobId, JobRef, PendingReason, StartKind, TaskSet,
};
use slotwise_engine::{
    Capabilities, ControlMode, Event, ExternalJob, ExternalReason, ReasonKind, RunId, RunResult,
};
use slotwise_model::JobState::{Cancelled, Completed, Failed, Pending, Requeued, Running};
use slotwise_model::Usage;

use crate::harness::*;
use crate::scripted_engine::Command::{Adopt, Start};

const FIRST: JobId = JobId(101);
const SECOND: JobId = JobId(102);

/// Starts a daemon in which job `FIRST` is running and job `SECOND` waits for its node.
fn start_with_two_jobs() -> (Daemon, [ExternalJob; 2]) {
    let (daemon, jobs) = (Daemon::start(STEERING), [FIRST, SECOND].map(build_pending_job));
    daemon.report(jobs.clone());
    daemon.assert_commands([Start(get_first_run(FIRST))]);
    daemon.report([to_running(&jobs[0])]);
    (daemon, jobs)
}

fn refuse_start(daemon: &Daemon, job: JobId, result: RunResult) {
    let (run, time) = (get_first_run(job), slotwise_model::now());
    daemon.send(Event::Ended { run, time, result, usage: Usage::default() });
}

fn get_pending_reason(daemon: &Daemon, job: JobId) -> Option<PendingReason> {
    daemon.get_job(job).pending.clone().unwrap().reason
}

#[test]
fn end_of_a_job_starts_the_next() {
    let (daemon, [first, _]) = start_with_two_jobs();
    daemon.assert_commands([]);
    assert_eq!([FIRST, SECOND].map(|id| daemon.get_job(id).state), [Running, Pending]);

    daemon.report([to_ended(&first, 3)]);
    daemon.assert_commands([Start(get_first_run(SECOND))]);
    let ended = daemon.get_job(FIRST);
    assert_eq!((ended.state, ended.end.as_ref().unwrap().exit.code), (Failed, 3));
}

#[test]
fn job_started_by_the_external_scheduler_occupies_its_node() {
    let daemon = Daemon::start(STEERING);
    daemon.report([to_running(&build_pending_job(FIRST)), build_pending_job(SECOND)]);
    daemon.assert_commands([]);
    assert_eq!(daemon.get_job(FIRST).run.as_ref().unwrap().kind, StartKind::External);
}

#[test]
fn job_first_observed_after_its_end_enters_history_and_receives_late_usage() {
    let daemon = Daemon::start(STEERING);
    daemon.report([to_ended(&build_pending_job(FIRST), 0)]);
    let usage = Usage { peak_memory_kb: Some(2048), ..Usage::default() };
    daemon.send(Event::UsageMeasured(vec![(FIRST.into(), usage)]));
    assert_eq!(daemon.list_states(FIRST), [Completed]);
    assert_eq!(daemon.get_job(FIRST).end.as_ref().unwrap().usage, usage);
}

#[test]
fn requeued_job_keeps_its_earlier_run_and_its_submission_time() {
    let daemon = Daemon::start(STEERING);
    let job = build_pending_job(FIRST);
    daemon.report([to_running(&job)]);
    let mut requeued =
        ExternalJob { restarts: 1, external_id: Some("pod-retry".into()), ..job.clone() };
    requeued.job.submitted = slotwise_model::now();
    daemon.report([requeued]);

    daemon.assert_commands([Start(RunId { job: FIRST.into(), restarts: 1 })]);
    let runs = daemon.list_runs(FIRST);
    let summary: Vec<_> = runs.iter().map(|it| (it.state, it.external_id.as_deref())).collect();
    assert_eq!(summary, [(Requeued, Some("pod-101")), (Pending, Some("pod-retry"))]);
    assert_eq!(runs[1].submitted, job.job.submitted);
}

#[test]
fn vanished_job_fails_if_running_and_is_cancelled_if_pending() {
    let (daemon, _) = start_with_two_jobs();
    daemon.send(Event::Vanished(SECOND.into()));
    daemon.send(Event::Vanished(FIRST.into()));
    daemon.assert_commands([]);
    for (id, expected) in [(FIRST, Failed), (SECOND, Cancelled)] {
        let job = daemon.get_job(id);
        let cause = job.end.as_ref().unwrap().cause.as_deref().unwrap();
        assert_eq!(job.state, expected);
        assert_eq!(cause, "it was purged from Orchestrator before its final state was read");
    }
}

#[test]
fn job_cancelled_before_its_start_is_confirmed_frees_its_node() {
    let (daemon, jobs) = (Daemon::start(STEERING), [FIRST, SECOND].map(build_pending_job));
    daemon.report(jobs.clone());
    daemon.assert_commands([Start(get_first_run(FIRST))]);
    daemon.report([to_cancelled(&jobs[0])]);
    daemon.assert_commands([Start(get_first_run(SECOND))]);
    let cancelled = daemon.get_job(FIRST);
    assert_eq!((cancelled.state, &cancelled.run), (Cancelled, &None));
}

#[test]
fn refused_start_returns_the_job_to_pending_with_the_cause() {
    let (daemon, retry_after) = (Daemon::start(STEERING), Duration::hours(5));
    daemon.report([FIRST, SECOND].map(build_pending_job));
    daemon.assert_commands([Start(get_first_run(FIRST))]);

    refuse_start(&daemon, FIRST, RunResult::Refused { cause: "no image".into(), retry_after });
    daemon.assert_commands([Start(get_first_run(SECOND))]);
    refuse_start(&daemon, SECOND, RunResult::ExternalLimit { code: "Quota".into(), retry_after });
    daemon.assert_commands([]);

    let refused = PendingReason::StartRefused { cause: "no image".into() };
    assert_eq!(get_pending_reason(&daemon, FIRST), Some(refused));
    assert_eq!(
        get_pending_reason(&daemon, SECOND),
        Some(PendingReason::External { code: "Quota".into() })
    );
    assert_eq!(daemon.list_states(FIRST), [Pending]);
}

#[test]
fn array_tasks_start_end_and_are_cancelled_individually() {
    let daemon = Daemon::start(STEERING);
    let build_array = |first_task, last_task| {
        let mut array = build_pending_job(FIRST);
        array.job.request.cpus = Cpus::Exactly(NODE_CPUS / 2);
        array.job.array =
            Some(Array { tasks: TaskSet::from_range(first_task, last_task, 1), throttle: None });
        array
    };
    let build_task = |task: u32| ExternalJob {
        task: Some(task),
        raw_id: JobId(200 + u64::from(task)),
        external_id: Some(format!("pod-101-{task}").into()),
        ..build_array(task, task)
    };
    let start_task = |task| Start(get_first_run(FIRST.task(task)));
    daemon.report([build_array(1, 5)]);
    daemon.assert_commands([start_task(1), start_task(2)]);
    assert_eq!(daemon.get_job(FIRST.task(1)).external_id, None);

    daemon.report([to_running(&build_task(1)), to_running(&build_task(2)), build_array(3, 5)]);
    daemon.assert_commands([]);
    let by_raw_id = daemon.get_job(JobId(202));
    assert_eq!(
        (by_raw_id.job, by_raw_id.external_id.as_deref()),
        (FIRST.task(2), Some("pod-101-2"))
    );

    daemon.report([to_cancelled(&build_task(3)), to_ended(&build_task(1), 0), build_array(4, 5)]);
    daemon.assert_commands([start_task(4)]);
    let states = [1, 2, 3, 4, 5].map(|task| daemon.get_job(FIRST.task(task)).state);
    assert_eq!(states, [Completed, Running, Cancelled, Pending, Pending]);
    let starting = daemon.get_job(FIRST.task(4)).pending.clone().and_then(|status| status.reason);
    assert_eq!(starting, Some(PendingReason::Starting));
}

#[test]
fn restarted_daemon_passes_its_jobs_to_the_engine_and_learns_of_missed_ends() {
    let (daemon, [first, _]) = start_with_two_jobs();
    let daemon = daemon.restart();
    let adopted = |id: JobId| vec![(JobRef::from(id), Some(format!("pod-{id}").into()))];
    daemon.assert_commands([Adopt { running: adopted(FIRST), pending: adopted(SECOND) }]);

    daemon.report([to_ended(&first, 0)]);
    daemon.assert_commands([Start(get_first_run(SECOND))]);
    assert_eq!(daemon.list_states(FIRST), [Completed]);
}

#[test]
fn changed_external_id_of_a_pending_job_is_stored() {
    let (daemon, [_, second]) = start_with_two_jobs();
    daemon.assert_commands([]);
    daemon.report([ExternalJob { external_id: Some("pod-replaced".into()), ..second }]);
    assert_eq!(daemon.restart().get_job(SECOND).external_id.as_deref(), Some("pod-replaced"));
}

#[test]
fn unmanaged_job_is_not_started_and_shows_the_external_reason() {
    let daemon = Daemon::start(STEERING);
    let reason = ExternalReason { code: "VolumeUnbound".into(), kind: ReasonKind::Other };
    let state = build_pending_state(reason, ControlMode::Unmanaged);
    daemon.report([ExternalJob { state, ..build_pending_job(FIRST) }]);
    daemon.assert_commands([]);
    let status = daemon.get_job(FIRST).pending.clone().unwrap();
    assert_eq!((&*status.code, status.is_external), ("VolumeUnbound", true));

    daemon.report([build_pending_job(FIRST)]);
    daemon.assert_commands([Start(get_first_run(FIRST))]);
}

fn build_dependent_job() -> ExternalJob {
    let mut job = build_pending_job(SECOND);
    let conditions = vec![Condition::Succeeded(FIRST.into())];
    job.job.dependency = Some(Dependency { any: false, conditions });
    job
}

#[test]
fn failed_dependency_is_recognized_by_its_kind_and_not_by_its_code() {
    let daemon = Daemon::start(STEERING);
    daemon.report([to_ended(&build_pending_job(FIRST), 1)]);
    for (kind, is_external) in
        [(ReasonKind::Other, true), (ReasonKind::DependencyNeverSatisfied, false)]
    {
        let reason = ExternalReason { code: "UpstreamFailed".into(), kind };
        let state = build_pending_state(reason, ControlMode::Unmanaged);
        daemon.report([ExternalJob { state, ..build_dependent_job() }]);
        assert_eq!(daemon.get_job(SECOND).pending.as_ref().unwrap().is_external, is_external);
    }
    daemon.assert_commands([]);
}

#[test]
fn dependency_waits_for_the_engine_only_if_it_resolves_dependencies() {
    for resolves_dependencies in [false, true] {
        let daemon = Daemon::start(Capabilities { resolves_dependencies, ..STEERING });
        let first = build_pending_job(FIRST);
        daemon.report([to_running(&first), build_dependent_job(), to_ended(&first, 0)]);
        if resolves_dependencies {
            daemon.assert_commands([]);
            daemon.report([build_pending_job(SECOND)]);
        }
        daemon.assert_commands([Start(get_first_run(SECOND))]);
    }
}
