//! What `slotwise slurm setup` writes and `check` reports, on a real Slurm.

use std::fs;

use crate::cluster::{ALICE, BOB, Cluster};
use crate::harness::wait_for;

#[test]
fn partition_that_cannot_be_honored_fails_the_check_and_is_left_to_slurm() {
    let site = "
        PartitionName=batch Nodes=n1 Default=YES DefaultTime=60
        PartitionName=shared Nodes=n2 OverSubscribe=FORCE:4 DefaultTime=60";
    let mut cluster = Cluster::start_joined(&["--nodes", "2", "--site", site]);
    let report = cluster.run_failing_as("root", "slotwise slurm check");
    let names_setting = |line: &str| line.contains("shared") && line.contains("OverSubscribe");
    assert!(report.lines().any(names_setting), "{report}");

    cluster.start_daemon("user_limits.jobs = 1", "--steer");
    let array = cluster.submit_job(ALICE, "-p shared -c64 --array=1-3");
    cluster.wait_for_output(&format!("squeue -h -t running -j {array} | wc -l"), "3");
    cluster.wait_for_running(&cluster.submit_job(BOB, ""), "n1");
    cluster.wait_for_reason(&cluster.submit_job(BOB, ""), "may have 1 running job");
}

#[test]
fn join_keeps_each_setting_of_the_site_or_names_the_change() {
    let parameters = [
        "batch_sched_delay=5",
        "sched_min_interval=2000000",
        "default_queue_depth=123456",
        "partition_job_depth=4321",
        "bf_window=2880",
    ];
    let site = format!(
        "SchedulerParameters={}
         JobSubmitPlugins=lua,require_timelimit
         Licenses=matlab:2
         PartitionName=batch Nodes=ALL Default=YES
         PartitionName=urgent Nodes=ALL PriorityTier=2",
        parameters.join(",")
    );
    let lua = "function slurm_job_submit(job)
                   if job.time_limit == slurm.NO_VAL then job.time_limit = 7 end
                   return slurm.SUCCESS
               end
               function slurm_job_modify() return slurm.SUCCESS end";
    let cluster = Cluster::start_joined(&["--nodes", "1", "--site", &site, "--job-submit", lua]);
    let output = fs::read_to_string(cluster.lab.cluster_dir().join("log/setup.log")).unwrap();
    let config = cluster.run_checked("scontrol show config | grep ^SchedulerParameters");
    for parameter in parameters {
        assert!(config.contains(parameter) || output.contains(parameter), "{config}\n{output}");
    }
    // `require_timelimit` would reject this job if it ran before the site's script.
    let job = cluster.submit_job(ALICE, "--hold -L matlab");
    assert_eq!(cluster.get_fields(&job, "TimeLimit,Licenses"), "7:00|matlab,slotwise");
}

#[test]
fn check_names_jobs_that_cannot_be_gated_and_the_site_may_refuse_them() {
    let options = ["--nodes", "1", "--site", "ScronParameters=enable"];
    let install_table = "echo '0 0 1 1 * true' >table.$$ && scrontab table.$$ </dev/null";
    let permissive = Cluster::start_joined(&options);
    let report = permissive.run_checked("slotwise slurm check");
    assert!(report.contains("scrontab"), "{report}");
    // Debian 12's packages lack the command.
    if permissive.run_checked("command -v scrontab || :").is_empty() {
        return;
    }
    permissive.run_checked_as(ALICE, install_table);
    assert_eq!(permissive.run_checked("squeue -h -o %u"), ALICE);

    let strict =
        Cluster::start_joined(&[&options[..], &["--setup-option", "--refuse-ungated"]].concat());
    strict.run_checked_as(ALICE, &format!("{install_table} || :"));
    assert_eq!(strict.run_checked("squeue -h"), "");
    strict.submit_job(ALICE, "");
}

#[test]
fn squeue_profile_shows_the_reason_and_the_forecast() {
    let cluster = Cluster::start_steered("", &["--nodes", "1", "--site", "Licenses=matlab:1"]);
    cluster.wait_for_running(&cluster.submit_job(ALICE, "-L matlab"), "n1");
    let profile = cluster.lab.cluster_dir().join("setup/slotwise-squeue.sh");
    for (options, reason) in [("-L matlab", "Licenses"), ("--exclusive", "Resources|Priority")] {
        let job = cluster.submit_job(BOB, options);
        let squeue = format!(". {}; squeue -h -j {job}", profile.display());
        let has_reason =
            |row: &String| reason.split('|').any(|code| row.contains(&format!("slotwise: {code}")));
        wait_for(
            || cluster.run_checked_as(BOB, &squeue),
            |it| has_reason(it) && it.contains("start"),
        );
    }
}
