//! Job and node updates, and mail notifications.

use slotwise_api::GetCluster;
use slotwise_core::{Duration, JobRef};
use slotwise_model::JobState;
use slotwise_model::JobState::{
    Cancelled, Completed, Failed, NodeFail, Pending, Requeued, Running,
};

use crate::harness::{Sandbox, wait_for};

const NODE: &str = "NodeName=box CPUs=2 RealMemory=4000";

fn get_states(sandbox: &Sandbox, job: impl Into<JobRef>) -> Vec<JobState> {
    sandbox.get_runs(job).iter().map(|run| run.state).collect()
}

#[test]
fn running_or_recently_ended_job_is_requeued_with_its_id() {
    let sandbox = Sandbox::with_node(NODE);
    let job = sandbox.submit_job(
        "",
        "echo $SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0} >> runs; wait_until go; exit 3",
    );
    sandbox.wait_for_text("runs", "1.0");
    sandbox.run_checked("scontrol requeuehold 1");
    wait_for(|| get_states(&sandbox, job), |states| states == &[Requeued, Pending]);
    assert_eq!(sandbox.get_reason_code(job), "JobHeldUser");
    sandbox.release_barrier("go");
    sandbox.run_checked("scontrol release 1");
    sandbox.wait_for_state(job, Failed);
    sandbox.run_checked("scontrol requeue 1");
    wait_for(|| get_states(&sandbox, job), |states| states == &[Requeued, Failed, Failed]);
    assert_eq!(sandbox.read_file("runs"), "1.0\n1.1\n1.2");

    let no_requeue = sandbox.submit_job("--no-requeue", "true");
    sandbox.wait_for_state(no_requeue, Completed);
    assert_ne!(sandbox.run_shell(&format!("scontrol requeue {no_requeue}")).code, Some(0));
    assert_eq!(get_states(&sandbox, no_requeue), [Completed]);
}

#[test]
fn per_task_holds_updates_and_cancellations_survive_a_restart() {
    let mut sandbox = Sandbox::with_node(NODE);
    let array = sandbox.submit_job("-H -a 1-5 -t 10", "echo $SLURM_ARRAY_TASK_ID >> ran");
    sandbox.run_checked("scancel 1_2; scontrol update job=1_3 TimeLimit=20; scontrol release 1_4");
    sandbox.wait_for_state(array.task(4), Completed);
    sandbox.kill_daemon();
    sandbox.start_daemon();
    assert_eq!(sandbox.get_job(array.task(2)).state, Cancelled);
    assert_eq!(sandbox.get_job(array.task(3)).time_limit, Some(Duration::minutes(20)));
    assert_eq!(sandbox.get_job(array.task(5)).time_limit, Some(Duration::minutes(10)));
    assert_eq!(sandbox.get_reason_code(array.task(3)), "JobHeldUser");
    sandbox.run_checked("scontrol release 1");
    sandbox.wait_for_empty_queue();
    sandbox.run_checked("scontrol requeue 1_5");
    sandbox.wait_for_empty_queue();
    assert_eq!(sandbox.run_checked("sort ran"), "1\n3\n4\n5\n5");
}

#[test]
fn cancelling_an_array_cancels_running_and_pending_tasks() {
    let sandbox = Sandbox::with_node(NODE);
    let array = sandbox.submit_job("-a 1-1000000", "wait_until never");
    sandbox.wait_for_state(array.task(2), Running);
    sandbox.run_checked("scancel 1");
    sandbox.wait_for_empty_queue();
    assert_eq!(get_states(&sandbox, array), [Cancelled; 3]);
    assert_eq!(sandbox.get_job(array.task(500)).state, Cancelled);
    sandbox.wait_for_state(sandbox.submit_job("-c2 -d afternotok:1", "true"), Completed);
}

#[test]
fn drained_node_finishes_its_jobs_and_stays_drained_after_a_restart() {
    let mut sandbox = Sandbox::with_node(NODE);
    let running = sandbox.submit_job("", "wait_until go");
    sandbox.wait_for_state(running, Running);
    sandbox.run_checked("scontrol update node=box state=drain reason='new fan'");
    let pending = sandbox.submit_job("", "true");
    sandbox.kill_daemon();
    sandbox.start_daemon();
    assert_eq!(sandbox.get_reason_code(pending), "ReqNodeNotAvail");
    let nodes = sandbox.run_checked("slotwise nodes");
    assert!(nodes.contains("draining") && nodes.contains("new fan"), "{nodes}");
    sandbox.release_barrier("go");
    sandbox.wait_for_state(running, Completed);
    sandbox.run_checked("scontrol update node=box state=resume");
    sandbox.wait_for_state(pending, Completed);
}

#[test]
fn down_node_requeues_the_jobs_that_allow_it() {
    let sandbox = Sandbox::with_node(NODE);
    let (requeued, no_requeue) = (
        sandbox.submit_job("", "wait_until go"),
        sandbox.submit_job("--no-requeue", "wait_until go"),
    );
    sandbox.wait_for_state(no_requeue, Running);
    sandbox.run_checked("scontrol update node=box state=down reason=smoke");
    sandbox.wait_for_state(no_requeue, NodeFail);
    wait_for(|| get_states(&sandbox, requeued), |states| states == &[NodeFail, Pending]);
}

#[test]
fn job_overlapping_maintenance_gets_a_warning_and_starts_when_shortened() {
    let mut sandbox = Sandbox::with_node(NODE);
    sandbox.run_checked(
        "scontrol create reservation ReservationName=power StartTime=now+30hours Duration=60 \
            Nodes=ALL Flags=MAINT Users=root",
    );
    sandbox.kill_daemon();
    sandbox.start_daemon();
    let submitted = sandbox.run_shell("sbatch -t 240:00:00 --wrap true");
    assert!(submitted.stderr.contains("maintenance power; a limit of 1 d "), "{submitted:?}");
    let job = slotwise_core::JobId(1);
    assert_eq!(sandbox.get_reason_code(job), "ReqNodeNotAvail");
    sandbox.run_checked("scontrol update job=1 TimeLimit=29:00:00");
    sandbox.wait_for_state(job, Completed);
    sandbox.run_checked("scontrol delete ReservationName=power");
    assert_eq!(sandbox.create_client().call(&GetCluster {}).unwrap().maintenance, []);
}

#[test]
fn mail_is_sent_for_requested_events_and_once_per_array() {
    let sandbox = Sandbox::new();
    let sendmail = sandbox.install_script(
        "sendmail",
        "#!/bin/sh\nprintf '%s\\n' \"$* $(grep ^Subject:)\" >> \"$WORK/mail\"\n",
    );
    let sandbox = sandbox.with_daemon(&["--node", NODE], &format!("jobs.sendmail = {sendmail:?}"));
    sandbox.run_checked("sbatch -W --mail-user a@example.org --mail-type FAIL --wrap true");
    sandbox.run_shell("sbatch -W -J \"$(printf 'x\\nBcc: y')\" --mail-user a@example.org --mail-type BEGIN,FAIL --wrap false");
    sandbox.run_shell("sbatch -W -J many -a 0-3 --mail-user b --mail-type END --wrap 'test $SLURM_ARRAY_TASK_ID != 0'");
    sandbox.wait_for_text(
        "mail",
        "-i -- a@example.org Subject: Job 2 (x\\nBcc: y) has started\n\
         -i -- a@example.org Subject: Job 2 (x\\nBcc: y) has ended as FAILED\n\
         -i -- b Subject: Job 3 (many) has ended as FAILED",
    );
    sandbox
        .run_shell("sbatch --mail-user '|cat' --mail-type END --wrap true")
        .assert_failure("not a mail address");
}
