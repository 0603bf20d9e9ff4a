//! Steered jobs go to the nodes that the site's configuration and their own options call for.

use crate::cluster::{ALICE, BOB, Cluster};
use crate::harness::wait_for;

/// Submits a job, waits until it runs on `nodes`, and cancels it.
#[track_caller]
fn assert_runs_on(cluster: &Cluster, user: &str, options: &str, nodes: &str) {
    let job = cluster.submit_job(user, options);
    cluster.wait_for_running(&job, nodes);
    cluster.cancel_jobs(&job);
}

#[test]
fn placement_follows_weights_preferences_and_node_sizes() {
    let site = "
        NodeName=big1 CPUs=128 RealMemory=256000 Weight=1
        NodeName=n1 CPUs=32 RealMemory=64000 Weight=30 Features=fast
        NodeName=n2 CPUs=32 RealMemory=64000 Weight=20
        NodeName=n3 CPUs=32 RealMemory=64000 Weight=10
        scontrol update NodeName=big1 State=drain Reason=repair";
    let cluster = Cluster::start_steered("", &["--site", site]);
    assert_runs_on(&cluster, ALICE, "-c4", "n3");
    assert_runs_on(&cluster, ALICE, "-n64", "n[2-3]");
    assert_runs_on(&cluster, ALICE, "-n6 --spread-job", "n[1-3]");

    cluster.wait_for_running(&cluster.submit_job(ALICE, "--prefer=fast --exclusive"), "n1");
    assert_runs_on(&cluster, BOB, "--prefer=fast", "n3");
    assert!(!cluster.read_log().contains("did not start"));
}

#[test]
fn awake_node_is_used_before_one_is_powered_up() {
    let site = "
        SuspendProgram=/bin/true
        ResumeProgram=/bin/true
        SuspendTime=3600
        SuspendTimeout=1
        ResumeTimeout=600";
    let cluster = Cluster::start_steered("", &["--nodes", "2", "--site", site]);
    cluster.stop_slurm_daemon("n1");
    cluster.run_checked("scontrol update NodeName=n1 State=power_down");
    cluster.wait_for_output("sinfo -h -n n1 -o %t", "idle~");
    cluster.wait_for_output("slotwise when -t 10", "It would start now, on n2.");
    cluster.wait_for_running(&cluster.submit_job(ALICE, "--exclusive"), "n2");
    assert_eq!(cluster.run_checked("sinfo -h -n n1 -o %t"), "idle~");

    let job = cluster.submit_job(BOB, "");
    cluster.wait_for_fields(&job, "State,NodeList", "CONFIGURING|n1");
    cluster.wait_for_output(&format!("slotwise queue | grep -c '^ *{job} .*n1' || :"), "1");
    let nodes = cluster.run_checked("slotwise nodes");
    assert!(!nodes.split_whitespace().any(|word| word == "down"), "{nodes}");
}

#[test]
fn reservations_serve_their_users_and_exclude_others() {
    let create = format!("scontrol create reservation Users={BOB} Start=now Duration=600");
    let site = format!(
        "NodeName=n[1-4] CPUs=8 RealMemory=16000
         {create} Reservation=cores Nodes=n1 CoreCnt=6
         {create} Reservation=course Nodes=n3
         {create} Reservation=magnet Nodes=n4 Flags=MAGNETIC"
    );
    let cluster = Cluster::start_steered("", &["--site", &site]);
    cluster.wait_for_running(&cluster.submit_job(ALICE, "-c8"), "n2");
    cluster.wait_for_running(&cluster.submit_job(ALICE, "-c2"), "n1");
    let excluded = cluster.submit_job(ALICE, "-c2");
    assert_runs_on(&cluster, BOB, "-c6 --reservation=cores", "n1");
    assert_runs_on(&cluster, BOB, "-c8 --reservation=course", "n3");
    let attracted = cluster.submit_job(BOB, "-c8");
    cluster.wait_for_fields(&attracted, "State,NodeList,Reservation", "RUNNING|n4|magnet");

    cluster.wait_for_reason(&excluded, "");
    let report = cluster.run_checked(&format!("slotwise nodes; slotwise why {excluded}"));
    let is_misleading = |word: &str| ["down", "maintenance"].contains(&&*word.to_lowercase());
    assert!(!report.split(|c: char| !c.is_alphabetic()).any(is_misleading), "{report}");
    assert!(!cluster.read_log().contains("did not start"));
}

#[test]
fn minimum_time_lets_a_job_start_before_maintenance() {
    let site =
        "scontrol create reservation Users=root Nodes=ALL Flags=MAINT Start=now+2hours Duration=60
                SchedulerParameters=bf_interval=2";
    let cluster = Cluster::start_steered("", &["--nodes", "1", "--site", site]);
    let too_long = cluster.submit_job(ALICE, "--time=300");
    let flexible = cluster.submit_job(ALICE, "--time=300 --time-min=30");
    cluster.wait_for_running(&flexible, "n1");
    // Stock Slurm gives it either the minimum or the time left, depending on the release.
    let ends_in_time =
        |limit: &String| ["30:00", "1:5", "2:00:00"].iter().any(|it| limit.starts_with(it));
    wait_for(|| cluster.get_fields(&flexible, "TimeLimit"), ends_in_time);
    assert_eq!(cluster.get_fields(&too_long, "State,TimeLimit"), "PENDING|5:00:00");
}

#[test]
fn switch_count_is_honored() {
    let site = "
        SwitchName=left Nodes=n[1-2]
        SwitchName=right Nodes=n[3-4]
        SwitchName=spine Switches=left,right";
    let cluster = Cluster::start_steered("", &["--site", site]);
    cluster.wait_for_running(&cluster.submit_job(BOB, "-w n1 --exclusive"), "n1");
    assert_runs_on(&cluster, ALICE, "-N2 --switches=1", "n[3-4]");
    assert!(!cluster.read_log().contains("did not start"));
}
