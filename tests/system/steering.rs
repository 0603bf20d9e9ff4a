//! The policy, applied to a real Slurm with four `slurmd`s.

use crate::cluster::{ALICE, BOB, Cluster};
use crate::harness::wait_for;

#[test]
fn eligibility_limit_lets_a_later_user_go_first() {
    let cluster = Cluster::start_steered(
        "preset = \"multifactor\"\n[flood_control]\nenabled = true\nper_user = 3",
        &[],
    );
    let bulk_jobs: Vec<String> =
        (0..40).map(|_| cluster.submit_job(ALICE, "--gres=gpu:8")).collect();
    cluster.wait_for_output("squeue -h -t running -S i -o %i", &bulk_jobs[..4].join("\n"));
    let late = cluster.submit_job(BOB, "--gres=gpu:8");
    cluster.wait_for_reason(&bulk_jobs[39], &format!("user {ALICE} has 3 eligible jobs waiting"));
    cluster.wait_for_reason(&late, "");

    // The job's owner cannot bypass the gate by updating or releasing the job.
    let last = &bulk_jobs[39];
    cluster.run_checked_as(
        ALICE,
        &format!("scontrol update job={last} Licenses=; scontrol release {last}"),
    );
    cluster.run_checked_as(ALICE, &format!("scontrol update job={last} Licenses=slotwise:0"));
    cluster.wait_for_fields(last, "Licenses", "slotwise");

    let freed = cluster.run_checked(&Cluster::format_squeue(&bulk_jobs[0], "NodeList"));
    cluster.run_checked(&format!("scancel {}", bulk_jobs[0]));
    cluster.wait_for_running(&late, &freed);
    assert_eq!(cluster.run_checked(&format!("squeue -h -t pending -u {ALICE} | wc -l")), "36");
}

#[test]
fn small_jobs_are_packed_so_that_wide_ones_start() {
    let cluster = Cluster::start_steered("", &[]);
    for node in ["n2", "n3", "n4"] {
        cluster
            .wait_for_running(&cluster.submit_job(ALICE, &format!("--gres=gpu:6 -w {node}")), node);
    }
    let small = cluster.submit_job(BOB, "--gres=gpu:1 --array=1-6");
    let list_nodes = format!("squeue -h -t running -j {small} -o %N | sort | xargs");
    cluster.wait_for_output(&list_nodes, "n2 n2 n3 n3 n4 n4");
    let full_node = cluster.submit_job(ALICE, "--gres=gpu:8");
    cluster.wait_for_running(&full_node, "n1");

    let wide = cluster.submit_job(BOB, "--nodes=2-3 --gres=gpu:8 --exclude=n1");
    cluster.run_checked(&format!("scancel {full_node}; scancel --nodelist=n2,n4"));
    cluster.wait_for_running(&wide, "n[2,4]");
    cluster.wait_for_fields(&wide, "Nice,Licenses", "0|slotwise");
}

#[test]
fn jobs_keep_their_slurm_semantics() {
    let cluster = Cluster::start_steered("", &[]);
    let held = cluster.submit_job(ALICE, "--hold --nice=7 -w n3");
    let after = cluster.submit_job(ALICE, &format!("--dependency=afterany:{held} -w n3"));
    let later = cluster.submit_job(ALICE, "--begin=now+1hour");
    let array = cluster.submit_job(BOB, "--array=1-9:2%2 -w n4");
    let running_tasks = format!("squeue -h -t running -j {array} -S i -o %K | sort | xargs");
    cluster.wait_for_output(&running_tasks, "1 3");
    cluster.wait_for_reason(&held, "JobHeldUser");
    cluster.wait_for_reason(&later, "BeginTime");
    cluster.wait_for_reason(&format!("{array}_9"), "at most 2 at a time");
    cluster.run_checked(&format!("scancel {array}_5; scancel {array}_1"));
    cluster.wait_for_output(&running_tasks, "3 7");
    cluster.run_checked(&format!("scancel {array} {later}"));

    assert_eq!(
        cluster.run_checked_as(BOB, "srun -N2 -x n1,n3 printenv SLURMD_NODENAME | sort | xargs"),
        "n2 n4"
    );
    assert_eq!(
        cluster.run_checked_as(BOB, "salloc -Q -n100 -w n[1-2] printenv SLURM_JOB_NODELIST"),
        "n[1-2]"
    );
    let unsupported = cluster.submit_job(BOB, "-N2 --contiguous");
    cluster.wait_for_fields(
        &unsupported,
        "State,admin_comment",
        "RUNNING|slotwise: released without a pin, because it needs contiguous nodes; asked for Nice=0",
    );

    cluster.wait_for_reason(&after, "Dependency: it depends on another job");
    cluster.run_checked_as(ALICE, &format!("scontrol release {held}"));
    cluster.wait_for_running(&held, "n3");
    cluster.wait_for_fields(&held, "Nice,Licenses", "7|slotwise");
    cluster.run_checked(&format!("scancel {held}"));
    cluster.wait_for_running(&after, "n3");
}

#[test]
fn chain_is_traced_to_its_root_and_forecast() {
    let cluster = Cluster::start_steered("", &[]);
    let mut chain = vec![cluster.submit_job(ALICE, "--hold --time=30")];
    for link in 0..2 {
        chain.push(cluster.submit_job(ALICE, &format!("--time=20 -d afterok:{}", chain[link])));
    }
    let [root, middle, last] = &chain[..] else { unreachable!() };
    let wait_for_explanation = |text: String| {
        wait_for(
            || cluster.run_checked(&format!("slotwise why {last} 2>&1 || :")),
            |it| it.contains(&text),
        );
    };
    wait_for_explanation(format!("root of the chain is job {root}, which waits too: held"));
    cluster.run_checked(&format!("scontrol release {root}"));
    cluster.wait_for_running(root, "n1");
    wait_for_explanation(format!("root of the chain is job {root}, which is running"));
    wait_for_explanation("(in 50 min)".into());

    cluster.run_checked(&format!("scancel {root}"));
    cluster.wait_for_fields(middle, "Reason", "DependencyNeverSatisfied");
    cluster.wait_for_reason(middle, &format!("because of how job {root} ended"));
    wait_for_explanation(format!("`scontrol update JobId={middle} Dependency=` releases it"));
    cluster.run_checked(&format!("scontrol update JobId={middle} Dependency="));
    cluster.wait_for_fields(&format!("{middle},{last}"), "State", "RUNNING\nPENDING");
}

#[test]
fn resources_are_reserved_for_a_wide_unmanaged_job() {
    let parameters = "SchedulerParameters=disable_job_shrink,batch_sched_delay=0,\
                      sched_min_interval=0,bf_interval=1";
    let unsteered = "PartitionName=private Nodes=ALL MaxCPUsPerNode=32 DefaultTime=60";
    let cluster = Cluster::start_steered("", &["--set", parameters, "--set", unsteered]);
    let blocker = cluster.submit_job(ALICE, "--gres=gpu:8 -w n1 --time=60");
    cluster.wait_for_running(&blocker, "n1");
    let wide = cluster.submit_job(BOB, "-N4 -p private --gres=gpu:8");
    let query =
        "slotwise when --gres=gpu:8 --time=120 | grep -c 'reserved for .*slurm-backfill' || :";
    cluster.wait_for_output(query, "1");

    let long = cluster.submit_job(ALICE, "--gres=gpu:8 --time=120");
    let short = cluster.submit_job(ALICE, "--gres=gpu:8 --time=10 -w n2");
    cluster.wait_for_running(&short, "n2");
    cluster.run_checked(&format!("scancel {blocker} {short}"));
    cluster.wait_for_running(&wide, "n[1-4]");
    cluster.wait_for_fields(&long, "State", "PENDING");
    cluster.run_checked(&format!("scancel {wide}"));
    cluster.wait_for_fields(&long, "State", "RUNNING");
}

#[test]
fn released_job_that_does_not_fit_waits_for_the_nodes_that_slurm_plans() {
    let cluster = Cluster::start_steered("", &["--site", "SchedulerParameters=bf_interval=1"]);
    let blockers = ["-w n2 --time=60", "-w n4 --time=600"]
        .map(|options| cluster.submit_job(ALICE, &format!("--exclusive {options}")));
    cluster.wait_for_running(&blockers[0], "n2");
    cluster.wait_for_running(&blockers[1], "n4");
    let contiguous = cluster.submit_job(BOB, "-N2 --contiguous --exclusive");
    cluster.wait_for_reason(&contiguous, "first in line");

    // It no longer holds the two idle nodes, which are not adjacent.
    let short = cluster.submit_job(ALICE, "-N2 --exclusive --time=5");
    cluster.wait_for_running(&short, "n[1,3]");
    cluster.run_checked(&format!("scancel {short} {}", blockers[0]));
    cluster.wait_for_fields(&contiguous, "State", "RUNNING");
}

#[test]
fn job_starts_in_its_second_partition_without_waiting_for_backfill() {
    let site = "
        PartitionName=condo Nodes=n1 PriorityTier=5 DefaultTime=60
        PartitionName=public Nodes=n[2-4] Default=YES DefaultTime=60
        SchedulerParameters=bf_interval=3000";
    let cluster = Cluster::start_steered("", &["--site", site]);
    for node in ["n1", "n2"] {
        cluster.wait_for_running(&cluster.submit_job(ALICE, "-p condo,public --exclusive"), node);
    }
    assert!(!cluster.read_log().contains("did not start"));
}

#[test]
fn plan_avoids_drained_and_failed_nodes() {
    let cluster = Cluster::start_steered("", &[]);
    cluster.run_checked("scontrol update NodeName=n[1-2] State=drain Reason='bad fan'");
    cluster.run_checked(
        "scontrol create reservation start=now+30minutes duration=60 nodes=n3 users=root",
    );
    cluster.wait_for_output("slotwise nodes | grep -c 'bad fan' || :", "2");
    cluster.wait_for_output("slotwise when --gres=gpu:8 --time=60", "It would start now, on n4.");
    let first = cluster.submit_job(ALICE, "--gres=gpu:8 --time=60");
    cluster.wait_for_running(&first, "n4");
    cluster.wait_for_running(&cluster.submit_job(BOB, "--gres=gpu:8 --time=10"), "n3");

    // The requeued job is gated again and no longer pinned.
    cluster.wait_for_fields(&first, "Licenses", "slotwise");
    cluster.run_checked("scontrol update NodeName=n4 State=down Reason=dead");
    cluster.wait_for_fields(&first, "State,ReqNodes,Licenses", "PENDING||slotwise");
    cluster.run_checked(&format!(
        "scontrol update NodeName=n2 State=resume; scontrol update job={first} StartTime=now"
    ));
    cluster.wait_for_running(&first, "n2");
}

#[test]
fn limits_apply_to_corrected_and_overcommitted_requests() {
    let short = ["--set", "PartitionName=short Nodes=n[3-4] MaxTime=30"];
    let cluster = Cluster::start_steered("user_limits.jobs = 1", &short);
    cluster.wait_for_running(&cluster.submit_job(ALICE, "--overcommit -N1 -n200"), "n1");
    let too_long = cluster.submit_job(ALICE, "-p short -t 60");
    cluster.wait_for_reason(&too_long, "PartitionTimeLimit");
    cluster.run_checked_as(ALICE, &format!("scontrol update JobId={too_long} TimeLimit=10"));
    cluster.wait_for_reason(&too_long, "may have 1 running job");
}

const POOL_POLICY: &str = r#"
[qos.interactive]
users = ["*"]
tier = 1

[reserve]
qos = "interactive"
size = 4
per_user = 2
route_interactive = true
"#;

#[test]
fn interactive_pool_serves_a_full_cluster_up_to_the_user_cap() {
    let cluster = Cluster::start_steered(POOL_POLICY, &[]);
    let batch = cluster.submit_job(ALICE, "--gres=gpu:4 --array=1-20");
    let running = format!("squeue -h -t running -j {batch} | wc -l");
    cluster.wait_for_output(&running, "7");

    let shell = |user| {
        cluster.run_checked_as(user, "salloc --gres=gpu:2 --no-shell >/dev/null 2>&1 &");
    };
    let shells =
        |state: &str| format!("squeue -h -n interactive,no-shell -t {state} -S i -o %u | xargs");
    shell(BOB);
    cluster.wait_for_output(&shells("running"), BOB);
    shell(BOB);
    cluster.wait_for_output(&shells("pending"), BOB);
    let second = cluster.run_checked(&format!("squeue -h -t pending -u {BOB} -o %i"));
    cluster.wait_for_reason(&second, "the interactive reserve allows each user 2 GPUs");
    assert_eq!(
        cluster.run_checked("srun --gres=gpu:2 printenv SLURM_GPUS_ON_NODE 2>/dev/null"),
        "2"
    );
    assert_eq!(
        [cluster.run_checked(&running), cluster.run_checked(&shells("pending"))],
        ["7", BOB]
    );
}

const BUY_IN: &str = r#"
[qos.scavenger]
users = ["*"]
tier = -1
preempt = "requeue"
grace = "3s"

[buy_in.lab]
nodes = "n1"
users = ["bin"]
guest_time = "10m"
"#;

#[test]
fn owners_preempt_guests_and_slurm_limits_do_not_block_other_jobs() {
    let options =
        ["--accounting", "--set", "AccountingStorageEnforce=limits", "--set", "KillWait=1"];
    let mut cluster = Cluster::start_configured(&[], &options);
    cluster.run_checked(&format!(
        "set -e; exec >/dev/null; sacctmgr -i add qos scavenger; sacctmgr -i add account physics
         sacctmgr -i add user {ALICE},{BOB} account=physics qos=normal,scavenger
         sacctmgr -i modify user {ALICE} set MaxJobs=1"
    ));
    let accepted = format!(
        "sbatch --test-only --uid {BOB} --qos=scavenger --wrap true 2>&1 | grep -ci 'invalid' || :"
    );
    cluster.wait_for_output(&accepted, "0");
    cluster.start_daemon(BUY_IN, "--steer");

    let guest = "trap 'touch warned; exit 1' TERM; sleep 999 & wait";
    let guest = format!(
        "sbatch --parsable -o /dev/null --qos=scavenger -w n1 --gres=gpu:8 --wrap \"{guest}\""
    );
    let guest = cluster.run_checked_as(ALICE, &guest);
    cluster.wait_for_running(&guest, "n1");

    let beyond_limit = cluster.submit_job(ALICE, "-w n2 --gres=gpu:8");
    cluster.wait_for_reason(&beyond_limit, "AssocMaxJobsLimit");
    cluster.wait_for_fields(&beyond_limit, "Licenses,Nice,ReqNodes", "slotwise|0|n2");
    cluster.wait_for_running(&cluster.submit_job(BOB, "-w n2 --gres=gpu:8"), "n2");

    cluster.wait_for_running(&cluster.submit_job(BOB, "-w n1 --gres=gpu:8"), "n1");
    cluster.wait_for_fields(&guest, "State,RestartCnt,Licenses,ReqNodes", "PENDING|1|slotwise|n1");
    cluster.run_checked("test -e warned");

    // A job that does not handle the warning signal is requeued too.
    cluster.run_checked(&format!("scancel {beyond_limit} {guest}; scancel --nodelist=n1"));
    let no_handler = cluster.submit_job(BOB, "--qos=scavenger -w n3 --gres=gpu:8");
    cluster.wait_for_running(&no_handler, "n3");
    cluster.wait_for_running(&cluster.submit_job(BOB, "-w n3 --gres=gpu:8"), "n3");
    cluster.wait_for_fields(&no_handler, "State,RestartCnt,Licenses", "PENDING|1|slotwise");
}

#[test]
fn steering_coexists_with_site_rules_and_can_be_limited_to_partitions() {
    let config_directory = tempfile::tempdir().unwrap();
    let (batch, urgent) =
        ("PartitionName=batch Nodes=ALL", "PartitionName=urgent Nodes=n4 PriorityTier=5");
    let conf = format!("Licenses=ansys:1\nJobSubmitPlugins=lua\n{batch}\n{urgent}\n");
    let lua = "function slurm_job_submit(job) job.admin_comment = 'vetted' return slurm.SUCCESS end
               function slurm_job_modify(job) return job.partition and slurm.SUCCESS or slurm.ERROR end\nreturn slurm.SUCCESS\n";
    let conf_path = config_directory.path().join("slurm.conf");
    std::fs::write(&conf_path, conf).unwrap();
    std::fs::write(config_directory.path().join("job_submit.lua"), lua).unwrap();
    let setup = ["--join", conf_path.to_str().unwrap(), "--partition", "batch"];
    let mut cluster = Cluster::start_configured(&setup, &["--set", urgent]);
    let report = cluster.run_checked("slotwise slurm check");
    assert!(report.contains("gates jobs in: batch\nok       left to Slurm: urgent"), "{report}");
    cluster.start_daemon("", "--steer");

    let unmanaged = cluster.submit_job(ALICE, "-p urgent --gres=gpu:8");
    cluster.wait_for_fields(&unmanaged, "State,Licenses,admin_comment", "RUNNING||vetted");
    cluster.wait_for_queue(ALICE, &["1 CA".into(), "2 CA".into(), format!("{unmanaged} R n4")]);
    let managed = cluster.submit_job(BOB, "-L ansys -N3 --gres=gpu:8");
    cluster.wait_for_fields(&managed, "NodeList,Licenses", "n[1-3]|ansys,slotwise");

    let moved = cluster.submit_job(ALICE, "-p urgent --gres=gpu:8");
    // Slurm 24.11 and later sometimes reject a partition change with a retryable error.
    let moving = format!("scontrol update job={moved} Partition=batch 2>&1 || :");
    wait_for(|| cluster.run_checked_as(ALICE, &moving), String::is_empty);
    let comment = "vetted slotwise: Resources: it is first in line, and waits for resources";
    let read_fields =
        || cluster.run_checked(&Cluster::format_squeue(&moved, "Licenses,admin_comment"));
    wait_for(read_fields, |fields| fields.starts_with(&format!("slotwise|{comment}")));
}
