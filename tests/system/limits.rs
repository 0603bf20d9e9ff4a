//! Slurm's own limits, access lists and licenses enter the plan, and follow changes.

use crate::cluster::{ALICE, BOB, Cluster};
use crate::harness::wait_for;

const SITE: &str = "
NodeName=c[1-2] CPUs=16 RealMemory=32000
PartitionName=all Nodes=c[1-2] DefaultTime=60
PartitionName=pub Nodes=c1 Default=YES DefaultTime=60
PartitionName=condo Nodes=c2 DefaultTime=60 PriorityTier=5 AllowAccounts=owners
AccountingStorageEnforce=limits,qos
EnforcePartLimits=ANY
Licenses=matlab:1
sacctmgr add qos small MaxTRESPU=cpu=8
sacctmgr add qos high
sacctmgr add account owners
sacctmgr add account guests qos=normal,small GrpTRES=cpu=12
sacctmgr add user daemon account=owners
sacctmgr add user bin account=guests
";

fn start_steered(policy: &str) -> Cluster {
    Cluster::start_steered(policy, &["--site", SITE])
}

/// Waits until the output of `slotwise ARGUMENTS` as `user` contains `expected`.
#[track_caller]
fn wait_for_answer(cluster: &Cluster, user: &str, arguments: &str, expected: &str) {
    let poll = || cluster.run_checked_as(user, &format!("slotwise {arguments} 2>&1 || :"));
    wait_for(poll, |answer| {
        answer.split_whitespace().collect::<Vec<_>>().join(" ").contains(expected)
    });
}

#[track_caller]
fn assert_no_refused_pin(cluster: &Cluster) {
    assert!(!cluster.read_log().contains("did not start"));
}

#[test]
fn job_is_pinned_only_to_a_partition_that_admits_it() {
    let cluster = start_steered("");
    cluster.wait_for_running(&cluster.submit_job(BOB, "-p condo,pub"), "c1");
    cluster.wait_for_running(&cluster.submit_job(ALICE, "-p condo,pub"), "c2");
    assert_no_refused_pin(&cluster);
}

/// A refused pin would delay the next task until a retry.
#[test]
fn array_at_a_limit_starts_each_task_when_the_previous_one_ends() {
    let cluster = start_steered("");
    for (options, reason) in [
        ("-q small -c8", "user of QOS small may have 8 cores; it has 8 cores"),
        ("-L matlab:1", "matlab"),
    ] {
        let array = cluster.submit_job(BOB, &format!("{options} --array=1-3"));
        for task in 1..=3 {
            let running = format!("squeue -h -t running -j {array} -o %K");
            let running_task = wait_for(|| cluster.run_checked(&running), |it| !it.is_empty());
            assert_eq!(running_task, task.to_string());
            if task == 1 {
                wait_for_answer(&cluster, BOB, &format!("why {array}_2"), reason);
            }
            cluster.run_checked(&format!("scancel {array}_{task}"));
        }
    }
    assert_no_refused_pin(&cluster);
}

#[test]
fn database_changes_apply_even_with_an_imported_policy() {
    let mut cluster = Cluster::start_joined(&["--site", SITE]);
    let policy = cluster.run_checked(
        "sacctmgr dump lab file=accounts.cfg >/dev/null 2>&1 && sacctmgr -P show qos >qos.txt &&
         slotwise import $SLURM_CONF --sacctmgr accounts.cfg --sacctmgr qos.txt",
    );
    cluster.start_daemon(&policy, "--steer");
    cluster.wait_for_running(&cluster.submit_job(BOB, "-c8"), "c1");
    let blocked = cluster.submit_job(BOB, "-c6");
    cluster.wait_for_reason(&blocked, "account guests may have 12 cores");
    cluster.run_checked("sacctmgr -i modify account guests set GrpTRES=cpu=15");
    cluster.wait_for_running(&blocked, "c1");

    wait_for_answer(&cluster, BOB, "when -q high", "user bin may not use QOS high");
    cluster.run_checked("sacctmgr -i modify user bin set qos+=high");
    wait_for_answer(&cluster, BOB, "when -q high", "It would start now");
    cluster.wait_for_running(&cluster.submit_job(BOB, "-q high"), "c1");

    let log = cluster.read_log();
    for expected in
        ["changed for account guests", "changed for user bin in account guests", "--omit-live"]
    {
        assert!(log.contains(expected), "{expected}");
    }
    assert_no_refused_pin(&cluster);
}

#[test]
fn limits_of_slurm_and_of_the_policy_both_hold() {
    let cluster = start_steered("accounts.guests.limits = { cpus = 16, jobs = 2 }");
    cluster.wait_for_running(&cluster.submit_job(BOB, "-c8"), "c1");
    cluster.wait_for_reason(&cluster.submit_job(BOB, "-c6"), "may have 12 cores");
    cluster.wait_for_running(&cluster.submit_job(BOB, ""), "c1");
    cluster.wait_for_reason(&cluster.submit_job(BOB, ""), "may have 2 running jobs");
}

#[test]
fn node_limit_counts_distinct_nodes_as_slurm_does() {
    let cluster = start_steered("");
    cluster.run_checked("sacctmgr -i modify account owners set GrpTRES=node=1");
    wait_for(|| cluster.read_log(), |log| log.contains("changed for account owners"));
    cluster.wait_for_running(&cluster.submit_job(BOB, "-c8"), "c1");
    cluster.wait_for_running(&cluster.submit_job(ALICE, "-p condo"), "c2");
    // Packing alone would choose c1.
    cluster.wait_for_running(&cluster.submit_job(ALICE, "-p all"), "c2");
    cluster.wait_for_reason(&cluster.submit_job(ALICE, "-p pub"), "may have 1 node");
    assert_no_refused_pin(&cluster);
}

#[test]
fn when_and_idle_causes_know_slurms_rules_while_watching_and_steering() {
    for options in ["", "--steer"] {
        let mut cluster = Cluster::start_joined(&["--site", SITE]);
        cluster.start_daemon("", options);
        cluster.wait_for_running(&cluster.submit_job(BOB, "-c12 -L matlab"), "c1");
        let blocked = cluster.submit_job(BOB, "");
        wait_for_answer(&cluster, BOB, &format!("why {blocked}"), "may have 12 cores");
        wait_for_answer(&cluster, BOB, "nodes --json", r#""cause":"limit""#);
        for (user, arguments, expected) in [
            (BOB, "when -q high", "user bin may not use QOS high"),
            (BOB, "when -q absent", "there is no QOS named absent"),
            (BOB, "when -A owners", "user bin may not use account owners"),
            (BOB, "when -p condo", "does not take jobs of account guests"),
            (BOB, "when -c1", "guests may have 12 cores; it has 12 cores"),
            ("sys", "when -c1", "user sys may not use account"),
            (ALICE, "when -L matlab", "matlab"),
            (ALICE, "when -p condo", "It would start now"),
        ] {
            wait_for_answer(&cluster, user, arguments, expected);
        }
        assert!(
            cluster.run_checked_as(ALICE, "slotwise when -L matlab").starts_with("It would wait")
        );
        cluster.run_checked("scontrol update PartitionName=condo State=DOWN");
        wait_for_answer(&cluster, ALICE, "when -p condo", "partition condo is down");
    }
}

#[test]
fn remote_license_is_planned_once_it_is_added() {
    let cluster = start_steered("");
    cluster.run_checked(
        "sacctmgr -i add resource name=ansys server=db count=2 type=license servertype=flexlm \
         cluster=lab percentallowed=50",
    );
    wait_for(|| cluster.read_log(), |log| log.contains("changed for license ansys@db"));
    let first = cluster.submit_job(ALICE, "-L ansys@db");
    cluster.wait_for_running(&first, "c1");
    let second = cluster.submit_job(BOB, "-L ansys@db");
    cluster.wait_for_reason(&second, "ansys@db");
    cluster.run_checked(&format!("scancel {first}"));
    cluster.wait_for_running(&second, "c1");
    assert_no_refused_pin(&cluster);
}
