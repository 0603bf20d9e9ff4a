//! The daemon's behaviour depends on the engine's capabilities, and its messages on the engine's
//! name and syntax.

use slotwise_api::{
    Action, ApiError, ChangeJobs, ExplainJob, Filter, GetCluster, GetStatus, Reload, SetNodeState,
    Submit,
};
use slotwise_core::policy::{Maintenance, Timestamp};
use slotwise_core::{Duration, JobId, NodeState};
use slotwise_engine::{Capabilities, ControlMode, Event, ExternalJob, ExternalReason, StopCause};
use slotwise_model::{JobState, Mode};

use crate::harness::*;
use crate::scripted_engine::Command;

const JOB: JobId = JobId(1);
const SUBMITTING: Capabilities =
    Capabilities { accepts_submissions: true, assigns_ids: false, ..STEERING };

fn build_cancel_call() -> ChangeJobs {
    ChangeJobs { filter: Filter::from_job(JOB), action: Action::Cancel }
}

fn build_node_down_call() -> SetNodeState {
    SetNodeState { nodes: vec!["n1".into()], state: NodeState::Down, reason: "fan".into() }
}

fn build_refusal(command: &str) -> ApiError {
    ApiError::Unsupported(format!("Orchestrator runs this cluster: use its {command}"))
}

#[test]
fn status_is_derived_from_capabilities() {
    let cases = [
        (Capabilities::WATCH_ONLY, Mode::Watch, false),
        (Capabilities { can_suspend: true, ..STEERING }, Mode::Steer, true),
        (SUBMITTING, Mode::Local, false),
    ];
    for (capabilities, mode, can_suspend) in cases {
        let status = Daemon::start(capabilities).call(GetStatus {});
        assert_eq!(
            (&*status.engine, status.mode, status.can_suspend),
            ("Orchestrator", mode, can_suspend)
        );
    }
}

#[test]
fn unsupported_requests_are_refused_with_the_engines_commands() {
    let daemon = Daemon::start(STEERING);
    assert_eq!(daemon.call_for_error(Submit::default()), build_refusal("orchctl create"));
    assert_eq!(daemon.call_for_error(build_cancel_call()), build_refusal("orchctl patch"));
    assert_eq!(daemon.call_for_error(build_node_down_call()), build_refusal("orchctl cordon"));
    assert!(daemon.list_active_jobs().is_empty());
}

#[test]
fn submissions_and_node_changes_are_separate_capabilities() {
    let daemon = Daemon::start(SUBMITTING);
    assert_eq!(daemon.call(Submit::default()).id, JOB);
    daemon.assert_commands([Command::Start(get_first_run(JOB))]);
    assert_eq!(daemon.call(build_cancel_call()).count, 1);
    daemon.assert_commands([Command::Stop(get_first_run(JOB), StopCause::Cancelled)]);
    assert_eq!(daemon.call_for_error(build_node_down_call()), build_refusal("orchctl cordon"));

    let daemon = Daemon::start(Capabilities { accepts_node_changes: true, ..STEERING });
    daemon.call(build_node_down_call());
    daemon.report([build_pending_job(JOB)]);
    daemon.assert_commands([]);
}

#[test]
fn watching_daemon_starts_no_job() {
    let daemon = Daemon::start(Capabilities::WATCH_ONLY);
    let state = build_pending_state(ExternalReason::default(), ControlMode::Predicted);
    daemon.report([ExternalJob { state, ..build_pending_job(JOB) }]);
    daemon.assert_commands([]);
    assert_eq!(daemon.get_job(JOB).state, JobState::Pending);
}

#[test]
fn job_settings_cause_a_warning_unless_the_engine_applies_them() {
    for (applies_job_settings, warning_count) in [(false, 1), (true, 0)] {
        let daemon = Daemon::start(Capabilities { applies_job_settings, ..STEERING });
        daemon.write_policy("jobs.kill_wait = '7s'");
        assert_eq!(daemon.call(Reload {}).warnings.len(), warning_count);
    }
}

#[test]
fn licenses_cause_a_warning_and_are_not_listed_unless_the_engine_uses_them() {
    for (uses_policy_licenses, warning_count, license_count) in [(false, 1, 0), (true, 0, 1)] {
        let daemon = Daemon::start(Capabilities { uses_policy_licenses, ..STEERING });
        daemon.write_policy("[licenses]\nmatlab = 2");
        let warnings = daemon.call(Reload {}).warnings;
        assert_eq!(warnings.len(), warning_count);
        assert!(warnings.iter().all(|it| it.contains("licenses") && it.contains("has no effect")));
        assert_eq!(daemon.call(GetCluster {}).licenses.len(), license_count);
    }
}

#[test]
fn advice_uses_the_engines_syntax_and_the_external_id() {
    let daemon = Daemon::start(STEERING);
    let [start, end] =
        [30, 90].map(|minutes| Timestamp(slotwise_model::now() + Duration::minutes(minutes)));
    let mut inventory = build_inventory(&["n1"]);
    inventory
        .maintenance
        .insert("firmware".into(), Maintenance { nodes: None, start, end, reservation: None });
    daemon.send(Event::Inventory(inventory));
    daemon.report([build_pending_job(JOB)]);

    let explanation = daemon.call(ExplainJob { job: JOB.into() });
    assert_eq!(&*explanation.engine, "Orchestrator");
    let advice = explanation.report.unwrap().advice;
    assert!(
        advice.iter().any(|it| it.command.starts_with("orchctl patch pod-1 --deadline ")),
        "{advice:?}"
    );
}
