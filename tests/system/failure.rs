//! No job is lost or stuck when Slotwise or Slurm crashes, hangs or restarts.

use crate::cluster::{ALICE, BOB, Cluster};
use crate::harness::{capture_stdout, wait_for};

/// Keeps each user's second job pending on an idle cluster, where stock Slurm would start it.
const ONE_JOB_EACH: &str = "[user_limits]\njobs = 1\n";
/// Slurm notices an open gate only in its next full scheduling cycle, so run one every second.
const FAST_SCHEDULING: [&str; 2] = [
    "--set",
    "SchedulerParameters=disable_job_shrink,batch_sched_delay=0,sched_min_interval=0,sched_interval=1",
];

#[test]
fn slurm_resumes_while_slotwise_hangs_and_steering_resumes_afterwards() {
    let cluster =
        Cluster::start_steered(&format!("{ONE_JOB_EACH}[slurm]\nlease = \"8s\""), &FAST_SCHEDULING);
    let first = cluster.submit_job(ALICE, "-w n1");
    let second = cluster.submit_job(ALICE, "-w n2");
    let held = cluster.submit_job(ALICE, "--hold");
    cluster.wait_for_running(&first, "n1");
    cluster.wait_for_reason(&second, "may have 1 running job");

    cluster.signal_daemon("STOP");
    cluster.wait_for_running(&second, "n2");
    cluster.wait_for_fields(&held, "Reason", "JobHeldUser");

    cluster.signal_daemon("CONT");
    let expected =
        [format!("{first} R n1"), format!("{second} R n2"), format!("{held} PD JobHeldUser")];
    cluster.wait_for_queue(ALICE, &expected);
    cluster.wait_for_output("scontrol show reservation | grep -c State=ACTIVE || :", "1");
    cluster.wait_for_reason(&cluster.submit_job(ALICE, ""), "may have 1 running job");
}

#[test]
fn steering_continues_after_a_restart_of_either_side() {
    let mut cluster = Cluster::start_steered(ONE_JOB_EACH, &[]);
    let jobs = ["n1", "n2", "n3"].map(|node| cluster.submit_job(ALICE, &format!("-w {node}")));
    cluster.wait_for_running(&jobs[0], "n1");
    cluster.wait_for_fields(&jobs[0], "Licenses", "slotwise");
    cluster.wait_for_reason(&jobs[2], "may have 1 running job");

    capture_stdout(cluster.lab.build_lab_command("stop").arg("slurmctld"));
    assert_eq!(cluster.get_queue(ALICE).len(), 3);
    capture_stdout(cluster.lab.build_lab_command("start").arg("slurmctld"));
    cluster.wait_for_output("sinfo -hN -t idle,mixed -o %N 2>&1 | xargs", "n1 n2 n3 n4");
    let fresh = cluster.submit_job(BOB, "-w n2");
    cluster.wait_for_running(&fresh, "n2");
    cluster.run_checked(&format!("scancel {} {fresh}", jobs[0]));
    cluster.wait_for_running(&jobs[1], "n2");
    cluster.wait_for_fields(&jobs[2], "State", "PENDING");

    cluster.kill_daemon();
    cluster.run_checked(&format!("scancel {}", jobs[1]));
    // Simulates a daemon that crashed after pinning a job to nodes that cannot run it.
    let stuck = cluster.submit_job(BOB, "-w n4");
    let saved = "slotwise: pinned; asked for NumNodes=1-1 Nice=0 ReqNodeList=n4";
    cluster.run_checked(&format!(
        "scontrol update NodeName=n1 State=drain Reason=x
         scontrol update job={stuck} ReqNodeList=n1 Licenses= Nice=-2000000000 AdminComment='{saved}'"
    ));
    cluster.start_daemon(ONE_JOB_EACH, "--steer");
    let [first, second, third] = &jobs;
    let expected = [
        format!("{first} CA n1"),
        format!("{second} CA n2"),
        format!("{third} R n3"),
        format!("{fresh} CA n2"),
        format!("{stuck} R n4"),
    ];
    cluster.wait_for_queue(ALICE, &expected);
    cluster.wait_for_running(&stuck, "n4");
}

#[test]
fn second_daemon_is_rejected_and_hand_back_reverts_all_changes() {
    let cluster = Cluster::start_steered(ONE_JOB_EACH, &[]);
    let second_daemon_error = cluster
        .run_failing_as("root", "SLOTWISE_HOME=$PWD/rival slotwise serve --engine slurm --steer");
    assert!(
        second_daemon_error.contains("another Slotwise daemon steers this cluster"),
        "{second_daemon_error}"
    );

    let running = cluster.submit_job(ALICE, "--nice=3 -w n1");
    cluster.wait_for_running(&running, "n1");
    let gated = cluster.submit_job(ALICE, "--array=1-2 -w n2");
    let held = cluster.submit_job(ALICE, "--hold --nice=5");
    cluster.wait_for_reason(&held, "JobHeldUser");
    cluster.wait_for_reason(&gated, "may have 1 running job");
    assert!(cluster.run_failing_as(BOB, "slotwise slurm hand-back").contains("scontrol"));

    cluster.run_checked("slotwise slurm hand-back");
    cluster.wait_for_fields(&gated, "State,Licenses,admin_comment", "RUNNING||\nRUNNING||");
    cluster.wait_for_fields(&held, "Reason,Nice,Licenses,admin_comment", "JobHeldUser|5||");
    cluster.wait_for_fields(&running, "State,Nice,Licenses", "RUNNING|3|");
    wait_for(|| cluster.read_log(), |log| log.contains("handed back"));
    let new = cluster.submit_job(ALICE, "-w n3");
    cluster.wait_for_running(&new, "n3");
    cluster.wait_for_output(&format!("slotwise queue | grep -c '^ *{new} .*running' || :"), "1");
    assert!(cluster.run_checked("scontrol show reservation").starts_with("No reservations"));
}

#[test]
fn daemon_that_cannot_start_leaves_the_gate_open() {
    let cluster = Cluster::start_configured(&[], &[]);
    cluster.run_checked("echo 'user_limits.gpuz = 8' > typo.toml");
    let output =
        cluster.run_failing_as("root", "slotwise serve --engine slurm --steer --config typo.toml");
    assert!(output.contains("gpuz"), "{output}");
    assert!(cluster.run_checked("scontrol show reservation").starts_with("No reservations"));
}
