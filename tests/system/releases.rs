//! A job that Slotwise cannot place waits for its turn and its limits, and is then released
//! without a pin.

use crate::cluster::{ALICE, BOB, CAROL, Cluster};

const SHARD_SITE: &str = "
    GresTypes=gpu,shard
    NodeName=n[1-4] CPUs=8 RealMemory=16000 Gres=gpu:a100:2,shard:4
    SchedulerParameters=bf_interval=2";

#[test]
fn unplaceable_jobs_wait_for_the_policy_limits() {
    let policy = "user_limits.jobs = 1\npartitions.batch.max_time = '2h'";
    let cluster = Cluster::start_steered(policy, &["--site", SHARD_SITE]);
    let too_long = cluster.submit_job(BOB, "-t 6-0");
    let mut running = cluster.submit_job(ALICE, "");
    cluster.wait_for_fields(&running, "State", "RUNNING");
    for options in ["-N2 --contiguous", "--gres=shard:1", "-n1 : -n1"] {
        let job = cluster.submit_job(ALICE, options);
        let leader = format!("squeue -h -j {job} -S i -O State:0'|',admin_comment:0 | head -1");
        cluster.wait_for_output(&format!("{leader} | grep -c '^PENDING.*1 running job' || :"), "1");
        cluster.cancel_jobs(&running);
        cluster.wait_for_output(&format!("squeue -h -j {job} -o %T | uniq"), "RUNNING");
        running = job;
    }
    cluster.wait_for_reason(&too_long, "TimeLimit");
    assert_eq!(cluster.get_fields(&too_long, "Licenses"), "slotwise");
}

#[test]
fn unplaceable_jobs_leave_the_interactive_pool_free() {
    let policy = "qos.interactive = { users = ['*'], tier = 1 }
                  reserve = { qos = 'interactive', size = 2, per_user = 2, route_interactive = true }";
    let cluster = Cluster::start_steered(policy, &["--site", SHARD_SITE]);
    let array = cluster.submit_job(ALICE, "--array=1-6 -N2 --contiguous --gres=gpu:1");
    let count_running = format!("squeue -h -t running -j {array} | wc -l");
    cluster.wait_for_output(&format!("test $({count_running}) -ge 2; echo $?"), "0");
    cluster.wait_for_reason(&format!("{array}_6"), "");
    let session = "srun --immediate=60 --gres=gpu:2 printenv SLURM_GPUS_ON_NODE 2>/dev/null";
    assert_eq!(cluster.run_checked_as(BOB, session), "2");
}

#[test]
fn released_job_is_not_hidden_behind_gated_jobs() {
    let cluster = Cluster::start_steered(
        "",
        &["--site", "SchedulerParameters=bf_max_job_user=50,sched_interval=3600"],
    );
    cluster.wait_for_running(&cluster.submit_job(BOB, "-w n1 --exclusive"), "n1");
    let submit = "sbatch -Q -o /dev/null -w n1 --wrap true";
    cluster.run_checked_as(ALICE, &format!("for i in $(seq 600); do {submit}; done"));
    let job = cluster.submit_job(ALICE, "-N3 --contiguous");
    cluster.wait_for_running(&job, "n[2-4]");
}

#[test]
fn pin_waits_for_backfill_behind_an_unsteered_job_of_a_higher_tier() {
    let site = "
        PartitionName=batch Nodes=ALL Default=YES DefaultTime=10
        PartitionName=urgent Nodes=ALL PriorityTier=5 DefaultTime=60
        SchedulerParameters=bf_interval=10";
    let options = ["--nodes", "2", "--site", site, "--setup-option", "--partition=batch"];
    let cluster = Cluster::start_steered("", &options);
    cluster.wait_for_running(&cluster.submit_job(BOB, "-p urgent -w n1 --exclusive"), "n1");
    let blocked = cluster.submit_job(BOB, "-p urgent -N2 --exclusive");
    cluster.wait_for_fields(&blocked, "Reason", "Resources");
    for user in [ALICE, CAROL] {
        cluster.wait_for_running(&cluster.submit_job(user, ""), "n2");
    }
    assert!(!cluster.read_log().contains("did not start"));
}
