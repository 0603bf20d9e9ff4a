//! The audit log has each decision and admin action, with who and why.

use std::fs;

use slotwise_api::{
    Action, ApiError, AuditEntry, AuditEvent, ChangeJobs, Filter, GetStatus, ListAuditEntries,
    Reload, SetNodeState, Submit, Update, limits,
};
use slotwise_core::policy::{PreemptionKey, PreemptionRule};
use slotwise_core::{Duration, JobId, NodeState};
use slotwise_engine::{Capabilities, Event, ExternalJob, RunResult};
use slotwise_model::Usage;

use crate::harness::*;

const JOB: JobId = JobId(1);

fn list_entries(daemon: &Daemon, events: &[AuditEvent]) -> Vec<AuditEntry> {
    daemon.call(ListAuditEntries { events: events.into(), ..ListAuditEntries::default() })
}

/// Formats the entries about jobs as `event actor job owner: reason`.
fn list_job_entries(daemon: &Daemon) -> Vec<String> {
    let format_entry = |AuditEntry { event, actor, job, owner, reason, .. }| {
        Some(format!("{} {actor} {} {}: {reason}", AuditEvent::name(event), job?, owner?))
    };
    list_entries(daemon, &[]).into_iter().filter_map(format_entry).collect()
}

#[track_caller]
fn assert_prefixes(actual: &[String], expected: &[&str]) {
    let is_match = actual.len() == expected.len()
        && actual.iter().zip(expected).all(|(line, prefix)| line.starts_with(prefix));
    assert!(is_match, "expected {expected:#?}, got {actual:#?}");
}

#[test]
fn starts_refusals_and_releases_are_logged_and_survive_a_restart() {
    let daemon = Daemon::start(STEERING);
    daemon.report([build_pending_job(JOB)]);
    daemon.call(GetStatus {});
    let (run, time, usage) = (get_first_run(JOB), slotwise_model::now(), Usage::default());
    daemon.send(Event::Released { run, cause: "it needs contiguous nodes".into() });
    let result = RunResult::Refused { cause: "n1 is busy".into(), retry_after: Duration::hours(1) };
    daemon.send(Event::Ended { run, time, result, usage });
    daemon.report([to_running(&build_pending_job(JobId(2)))]);
    daemon.report([to_running(&build_pending_job(JobId(2)))]);
    let counters = daemon.call(GetStatus {}).counters;
    assert_eq!((counters.refusals, counters.releases), (1, 1));

    let entries = list_job_entries(&daemon.restart());
    assert_prefixes(
        &entries,
        &[
            "start slotwise 1 alice: first in priority order; on n1 in partition ",
            "release slotwise 1 alice: it needs contiguous nodes",
            "refusal Orchestrator 1 alice: ",
            "start Orchestrator 2 alice: not chosen by Slotwise; on n1",
        ],
    );
    assert!(entries[2].ends_with("n1 is busy"), "{entries:?}");
}

#[test]
fn preemption_names_the_victim_and_the_preemptor() {
    let daemon = Daemon::start(STEERING);
    daemon.write_policy("[qos.low]\nusers = ['*']\ntier = -1\npreempt = 'requeue'");
    daemon.call(Reload {});
    let mut victim = build_pending_job(JOB);
    victim.job.qos = Some("low".into());
    daemon.report([to_running(&victim), build_pending_job(JobId(2))]);
    let entries = list_entries(&daemon, &[AuditEvent::Preemption]);
    let [AuditEntry { job, preemptor, reason, .. }] = &entries[..] else { panic!("{entries:?}") };
    assert_eq!((*job, *preemptor), (Some(JOB.into()), Some(JobId(2).into())));
    assert_eq!(reason, "it was preempted in favour of job 2, and is requeued");
}

#[test]
fn external_preemption_is_told_apart_from_other_requeues() {
    let daemon = Daemon::start(STEERING);
    daemon.write_policy("[qos.low]\nusers = ['*']\n[qos.high]\nusers = ['*']");
    daemon.call(Reload {});
    let mut inventory = build_inventory(&["n1"]);
    let rule = PreemptionRule { preemptors: ["high".into()].into(), ..Default::default() };
    inventory.preemption.key = PreemptionKey::Qos;
    inventory.preemption.rules.insert("low".into(), rule);
    daemon.send(Event::Inventory(inventory));
    let [mut victim, mut preemptor] = [JOB, JobId(2)].map(build_pending_job);
    (victim.job.qos, preemptor.job.qos) = (Some("low".into()), Some("high".into()));

    daemon.report([to_running(&victim)]);
    victim.restarts += 1;
    daemon.report([victim.clone(), to_running(&victim)]);
    assert_eq!(list_entries(&daemon, &[AuditEvent::Preemption]), []);

    daemon.report([preemptor]);
    assert!(list_job_entries(&daemon).last().unwrap().ends_with("over jobs that it may preempt"));
    victim.restarts += 1;
    daemon.report([victim]);
    let entries = list_entries(&daemon, &[AuditEvent::Preemption]);
    let [AuditEntry { job, preemptor, actor, .. }] = &entries[..] else { panic!("{entries:?}") };
    assert_eq!((*job, *preemptor), (Some(JOB.into()), Some(JobId(2).into())));
    assert_eq!(&**actor, "Orchestrator");
}

#[test]
fn admin_actions_and_reloads_name_the_caller() {
    let daemon = Daemon::start(Capabilities {
        accepts_submissions: true,
        accepts_node_changes: true,
        assigns_ids: false,
        ..STEERING
    });
    let reason = "fan\nforged line".into();
    daemon.call(SetNodeState { nodes: vec!["n1".into()], state: NodeState::Drained, reason });
    daemon.call(Submit::default());
    let update = Update { priority: Some(5.0), ..Update::default() };
    for action in [Action::Update(update.into()), Action::Cancel, Action::Cancel] {
        daemon.call(ChangeJobs { filter: Filter::from_job(JOB), action });
    }
    daemon.write_policy("");
    daemon.call(Reload {});
    daemon.write_policy("no_such_key = 1");
    daemon.call_for_error(Reload {});
    daemon.write_policy("");

    let daemon = daemon.restart();
    let entries = list_entries(&daemon, &[AuditEvent::Admin, AuditEvent::Reload]);
    let (caller, uid) = (daemon.call(GetStatus {}).caller, rustix::process::geteuid().as_raw());
    assert!(entries.iter().all(|it| (&it.actor, it.actor_uid) == (&caller, Some(uid))));
    assert_prefixes(
        &entries.into_iter().map(|entry| entry.reason).collect::<Vec<_>>(),
        &[
            "drained n1: fan\nforged line",
            r#"updated the job: {"priority":5.0}"#,
            "cancelled the job",
            "loaded /",
            "rejected: /",
            "stopped the daemon",
        ],
    );
}

#[test]
fn entries_are_filtered_and_limited_to_the_latest() {
    let daemon = Daemon::start(STEERING);
    let build_job = |id| {
        let mut job: ExternalJob = to_running(&build_pending_job(JobId(id)));
        job.owner.name = if id == 2 { "bob" } else { "alice" }.into();
        job
    };
    daemon.report((1..=4).map(build_job));
    let list_ids = |call: ListAuditEntries| -> Vec<u64> {
        daemon.call(call).iter().filter_map(|entry| Some(entry.job?.id.0)).collect()
    };
    let all = ListAuditEntries::default;
    assert_eq!(list_ids(ListAuditEntries { latest: 2, ..all() }), [3, 4]);
    assert_eq!(list_ids(ListAuditEntries { users: vec!["bob".into()], ..all() }), [2]);
    assert_eq!(list_ids(ListAuditEntries { jobs: vec![JOB.into()], latest: 1, ..all() }), [1]);
    let since = Some(slotwise_model::now() + Duration::hours(1));
    assert!(list_ids(ListAuditEntries { since, ..all() }).is_empty());
    let too_many = ListAuditEntries { latest: limits::MAX_AUDIT_ENTRIES + 1, ..all() };
    assert!(matches!(daemon.call_for_error(too_many), ApiError::TooLarge { .. }));
}

#[test]
fn entries_are_kept_while_the_log_cannot_be_written() {
    let daemon = Daemon::start(STEERING);
    let path = daemon.home.state_directory().join("audit.jsonl");
    fs::remove_file(&path).unwrap();
    fs::create_dir(&path).unwrap();
    daemon.report([build_pending_job(JOB)]);
    let status = daemon.call(GetStatus {});
    assert!(status.audit_failure.is_some() && status.counters.starts == 1);

    fs::remove_dir(&path).unwrap();
    assert_prefixes(&list_job_entries(&daemon), &["start slotwise 1 alice"]);
    assert_eq!(daemon.call(GetStatus {}).audit_failure, None);
}
