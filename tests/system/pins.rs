//! A pin changes when and where a job runs, and nothing else.

use crate::cluster::{ALICE, BOB, Cluster};
use crate::harness::wait_for;
use crate::interception::intercept_pins;

/// Submits a job, and returns its id once the daemon has pinned and unpinned it. It stays pending
/// until its begin time is removed.
fn submit_unpinned_job(cluster: &Cluster, user: &str, options: &str) -> String {
    let job = cluster.submit_job(user, &format!("--comment=defer {options}"));
    let poll = || cluster.get_fields(&job, "Comment,admin_comment");
    wait_for(poll, |fields| fields.starts_with("deferred|") && !fields.contains("pinned"));
    job
}

#[test]
fn pin_keeps_the_task_count_and_the_allowed_node_counts() {
    let cluster = Cluster::start_steered("", &["--gpus", "4"]);
    for (options, task_count) in [
        ("-n10 --ntasks-per-node=4", "10"),
        ("-n2 --ntasks-per-node=8", "2"),
        ("--gpus=4 --ntasks-per-gpu=2", "8"),
    ] {
        let script = "echo $SLURM_NTASKS $(srun echo 2>/dev/null | wc -l)";
        let command = format!("sbatch -Q -o {task_count}.out {options} --wrap '{script}'");
        cluster.run_checked_as(ALICE, &command);
        let output = format!("cat {task_count}.out 2>/dev/null || :");
        cluster.wait_for_output(&output, &format!("{task_count} {task_count}"));
    }
    if cluster.is_release_at_least("23.02") {
        cluster.wait_for_running(&cluster.submit_job(ALICE, "-N 1,4 --gpus=8 -n8"), "n[1-4]");
    }
}

#[test]
fn unpinned_job_keeps_its_node_range_and_its_node_limit_after_hand_back() {
    let site = format!(
        "AccountingStorageEnforce=limits
         SchedulerParameters=sched_interval=1
         sacctmgr add account physics
         sacctmgr add user {ALICE} Account=physics GrpTRES=node=2
         sacctmgr add user {BOB} Account=physics MaxJobs=1"
    );
    let cluster = Cluster::start_steered("", &["--gpus", "4", "--site", &site]);
    intercept_pins(&cluster);
    let two_nodes = submit_unpinned_job(&cluster, BOB, "--gpus=8");
    let over_limit = ["-N1-2", "-n8"].map(|options| submit_unpinned_job(&cluster, ALICE, options));
    let at_node_limit = cluster.submit_job(ALICE, "-w n[1-2] --exclusive");
    let at_job_limit = cluster.submit_job(BOB, "-w n3");
    cluster.wait_for_running(&at_node_limit, "n[1-2]");
    cluster.wait_for_running(&at_job_limit, "n3");

    let never_pinned = ["-N1-2", "-n8"].map(|options| cluster.submit_job(ALICE, options));
    let limited_jobs = [over_limit, never_pinned].concat();
    cluster.run_checked(&format!(
        "scontrol update Job={two_nodes},{} StartTime=now",
        limited_jobs[..2].join(",")
    ));
    for job in &limited_jobs {
        cluster.wait_for_reason(job, "NodeLimit");
    }

    cluster.run_checked("slotwise slurm hand-back");
    for job in &limited_jobs {
        cluster.wait_for_fields(job, "State,Reason", "PENDING|AssocGrpNodeLimit");
    }
    cluster.run_checked(&format!("scancel {at_job_limit}"));
    cluster.wait_for_running(&two_nodes, "n[3-4]");
}

#[test]
fn refused_pin_is_not_repeated_and_never_reads_as_a_run() {
    let cluster = Cluster::start_steered("", &["--nodes", "2"]);
    intercept_pins(&cluster);
    cluster.wait_for_running(&cluster.submit_job(BOB, "-w n1 --exclusive"), "n1");
    let job = cluster.submit_job(ALICE, "--comment=misplace");
    let poll = || {
        // The job is read last: if it is pending then, it was pending during `why`.
        let explanation = cluster.run_checked(&format!("slotwise why {job} 2>&1 || :"));
        let fields = cluster.get_fields(&job, "State,admin_comment");
        let is_wrong = explanation.contains("has run") || fields.contains("JobLaunchFailure");
        assert!(!(fields.starts_with("PENDING") && is_wrong), "{explanation}\n{fields}");
        fields
    };
    let fields = wait_for(poll, |fields| fields.starts_with("RUNNING"));
    assert!(fields.contains("released without a pin"), "{fields}");
    assert_eq!(cluster.get_fields(&job, "NodeList,Comment"), "n2|misplace+");
}

#[test]
fn hand_back_succeeds_with_a_suspended_job() {
    let cluster = Cluster::start_steered("", &["--nodes", "1"]);
    let job = cluster.submit_job(ALICE, "--nice=3");
    cluster.wait_for_fields(&job, "State,Nice,Licenses", "RUNNING|3|slotwise");
    cluster.run_checked(&format!("scontrol suspend {job} && slotwise slurm hand-back"));
    assert!(cluster.run_checked("scontrol show reservation").starts_with("No reservations"));
    cluster.run_checked(&format!("scontrol resume {job}"));
    cluster.wait_for_fields(&job, "State,Nice", "RUNNING|3");
}
