//! The site's own preemption and its administrator's priorities work under steering.

use crate::cluster::{ALICE, BOB, Cluster};

/// Fills both nodes with jobs that have `victim_options`, and preempts one.
fn assert_preempts(site: &str, victim_options: &str, preemptor_options: &str) {
    let cluster = Cluster::start_steered("", &["--nodes", "2", "--accounting", "--site", site]);
    cluster.run_checked("slotwise slurm check");
    let [victim, survivor] = ["n1", "n2"].map(|node| {
        let job = cluster.submit_job(ALICE, &format!("{victim_options} --exclusive -w {node}"));
        cluster.wait_for_running(&job, node);
        job
    });
    let peer = cluster.submit_job(BOB, &format!("{victim_options} -w n2"));
    let preemptor = cluster.submit_job(BOB, &format!("{preemptor_options} -w n1"));
    cluster.wait_for_running(&preemptor, "n1");
    cluster.wait_for_output(&format!("sacct -nXPD -j {victim} -o State | head -1"), "PREEMPTED");
    assert_eq!(cluster.get_fields(&format!("{survivor},{peer}"), "State"), "RUNNING\nPENDING");
    let priority = cluster.run_checked(&format!("sacct -nXP -j {preemptor} -o Priority"));
    assert!(priority.parse::<u32>().is_ok_and(|priority| priority < 1_000_000_000), "{priority}");
}

#[test]
fn higher_partition_tier_preempts_a_scavenger() {
    let site = "
        PreemptType=preempt/partition_prio
        PreemptMode=CANCEL
        PartitionName=scavenger Nodes=ALL DefaultTime=3-0 PriorityTier=1 Default=YES
        PartitionName=owner Nodes=ALL DefaultTime=60 PriorityTier=2 PreemptMode=OFF";
    assert_preempts(site, "-p scavenger", "-p owner");
}

#[test]
fn qos_preempts_the_qos_that_it_lists() {
    let site = format!(
        "PreemptType=preempt/qos
         PreemptMode=CANCEL
         AccountingStorageEnforce=qos
         sacctmgr add qos low
         sacctmgr add qos high Preempt=low
         sacctmgr add account physics
         sacctmgr add user {ALICE},{BOB} Account=physics QOS=normal,low,high DefaultQOS=normal"
    );
    assert_preempts(&site, "--qos=low", "--qos=high");
}

#[test]
fn administrator_can_move_a_job_with_a_priority_or_top() {
    let cluster = Cluster::start_steered("", &["--nodes", "1"]);
    let jobs = [(); 5].map(|()| cluster.submit_job(ALICE, "--exclusive"));
    cluster.wait_for_running(&jobs[0], "n1");
    let mut running = &jobs[0];
    for (job, command) in
        [(&jobs[4], "scontrol update Priority=900000 Job="), (&jobs[3], "scontrol top ")]
    {
        cluster.run_checked(&format!("{command}{job}"));
        cluster.wait_for_reason(job, "first in line");
        cluster.cancel_jobs(running);
        cluster.wait_for_running(job, "n1");
        running = job;
    }
}
