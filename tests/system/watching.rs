//! Watching a stock Slurm, and per-user visibility of its data.

use crate::cluster::{ALICE, BOB, Cluster};
use crate::harness::wait_for;

#[test]
fn unprivileged_user_can_watch_without_modifying_slurm() {
    let mut cluster = Cluster::start_stock(&["--accounting", "--set", "MinJobAge=2"]);
    cluster.run_checked(&format!("sacctmgr -i add account physics Fairshare=7 && sacctmgr -i add user {ALICE} account=physics"));
    let report = cluster.run_failing_as("root", "slotwise slurm check");
    let error = cluster
        .run_failing_as("root", "SLOTWISE_HOME=$PWD/other slotwise serve --engine slurm --steer");
    for missing in ["Licenses=slotwise:1000000", "JobSubmitPlugins=lua", "disable_job_shrink"] {
        assert!(report.contains(missing) && error.contains(missing), "{report}\n{error}");
    }

    // When the daemon starts, this job exists only in the accounting database.
    let old = cluster.run_checked_as(
        ALICE,
        "sbatch --parsable -A physics -o /dev/null -w n2 --gres=gpu:8 --wrap 'sleep 2; exit 3'",
    );
    cluster.wait_for_output(&format!("sacct -nXP -j {old} -o State"), "FAILED");
    cluster.wait_for_output("squeue -h -t all", "");
    let wide = cluster.submit_job(BOB, "-n100 -w n[1-2]");
    cluster.wait_for_running(&wide, "n[1-2]");
    let pending = cluster.submit_job(BOB, "-N4 --exclusive");
    cluster.wait_for_fields(&pending, "Reason", "Resources");

    cluster.start_daemon_as(BOB, "", "");
    cluster.wait_for_queue(
        BOB,
        &[format!("{old} F n2"), format!("{wide} R n1,n2"), format!("{pending} PD Resources")],
    );
    let jobs = cluster.get_queue(BOB);
    let view = |id: &str| jobs.iter().find(|view| view.job.to_string() == id).unwrap();
    let cpus = view(&wide)
        .run
        .iter()
        .flat_map(|run| &run.nodes)
        .map(|allocation| allocation.resources.cpus);
    assert_eq!(cpus.collect::<Vec<_>>(), [64, 36]);
    assert_eq!(view(&old).end.as_ref().unwrap().exit.code, 3);
    assert_eq!(
        view(&pending).priority.to_string(),
        cluster.run_checked(&format!("squeue -h -j {pending} -o %Q"))
    );

    let shares: Vec<slotwise_api::ShareView> =
        serde_json::from_str(&cluster.run_checked_as(BOB, "slotwise shares --json")).unwrap();
    let physics =
        shares.iter().find(|share| &*share.account == "physics" && share.user.is_none()).unwrap();
    assert!(physics.shares == 7 && physics.usage > 0.0, "{physics:?}");
    assert_eq!(
        cluster.run_checked(&Cluster::format_squeue(&pending, "Licenses,admin_comment")),
        "|"
    );
    assert!(cluster.run_checked("scontrol show reservation").starts_with("No reservations"));
}

#[test]
fn why_and_when_describe_what_slurm_will_do() {
    let settings = [
        "PriorityType=priority/multifactor",
        "PriorityWeightPartition=50000",
        "PartitionName=fast Nodes=ALL PriorityJobFactor=2 DefCpuPerGPU=8",
        "Licenses=rare:1",
    ];
    let mut cluster = Cluster::start_stock(settings.map(|line| ["--set", line]).as_flattened());
    // If it were enforced, this policy would block Alice's other jobs.
    cluster.start_daemon("[user_limits]\njobs = 1", "");
    let full = cluster.submit_job(ALICE, "-p fast -N4 --gres=gpu:7 -L rare --time=30");
    cluster.wait_for_running(&full, "n[1-4]");
    let unlicensed = cluster.submit_job(BOB, "-L rare --nice=1000");
    let second = cluster.submit_job(ALICE, "-N4 --gres=gpu:8 --time=120");
    let first = cluster.submit_job(ALICE, "-p fast -N4 --gres=gpu:8 --time=60");
    let start: i64 = cluster
        .run_checked(&format!("SLURM_TIME_FORMAT=%s squeue -h -j {full} -o %S"))
        .parse()
        .unwrap();
    let minutes_to = |query: &str| {
        let reply = cluster.run_checked_as(ALICE, &format!("slotwise {query}"));
        let reply: serde_json::Value = serde_json::from_str(&reply).unwrap();
        reply["outlook"]["forecast"]["by_limits"].as_i64().map(|time| (time - start) / 60)
    };
    let why = |job: &str| format!("why --json {job}");
    wait_for(|| cluster.get_queue(ALICE).len(), |jobs| *jobs == 4);
    wait_for(
        || [&first, &second].map(|job| minutes_to(&why(job))),
        |it| *it == [Some(30), Some(90)],
    );
    let wide = "when --json -N4 --gres=gpu:8 --time=10";
    assert_eq!([minutes_to(&format!("{wide} -p fast")), minutes_to(wide)], [Some(90), Some(210)]);

    // The license is free once `full` ends.
    let explanation = || cluster.run_checked(&format!("slotwise why {unlicensed}"));
    wait_for(explanation, |explanation| explanation.contains("rare"));
    assert!(minutes_to(&why(&unlicensed)) >= Some(30));

    // Each node has one GPU and eight cores free, and a job gets the cores that Slurm would give.
    assert!(
        cluster.run_checked("slotwise when --gres=gpu:1 -t 5").starts_with("It would start now")
    );
    assert!(cluster.run_checked("slotwise when -c9 -t 5").starts_with("It would wait"));
    // The pending jobs leave cores idle, but Slurm's backfill reserves whole nodes.
    assert!(cluster.run_checked("slotwise when -c1 -t 45").starts_with("It would wait"));
    cluster.run_checked(&format!("scancel {unlicensed} {full}"));
    cluster.wait_for_running(&first, "n[1-4]");
    cluster.wait_for_output(
        &format!("slotwise why {first} | grep -c 'Slurm chose its time' || :"),
        "1",
    );
}

#[test]
fn job_usage_is_read_from_slurm_and_bounds_advice() {
    let gathering = ["JobAcctGatherType=jobacct_gather/linux", "JobAcctGatherFrequency=1"];
    let options = gathering.map(|line| ["--set", line]);
    let mut cluster = Cluster::start_stock(&[&["--accounting"], options.as_flattened()].concat());
    let hold_200_mb = "dd if=/dev/zero bs=200M count=1 | sleep 4";
    cluster.run_checked(&format!(
        "sbatch -W -o /dev/null -J before -c8 --mem=8G --wrap '{hold_200_mb}'"
    ));
    cluster.start_daemon("", "");
    cluster.run_checked("sbatch -o /dev/null -J after -a 1-2 --wrap 'sleep 4'");
    let summary = || cluster.run_checked("slotwise efficiency");
    let summary = wait_for(summary, |it| it.contains("after") && !it.contains('?'));
    assert!(summary.contains("--cpus-per-task=1 --mem=384M"), "{summary}");

    let free = cluster.run_checked("sinfo -h -o %m").parse::<u32>().unwrap() - 1024;
    cluster
        .wait_for_running(&cluster.submit_job(ALICE, &format!("-N4 -t 60 --mem={free}")), "n[1-4]");
    let explanation = || cluster.run_checked("slotwise when -J before --mem=8G -t 5");
    wait_for(explanation, |explanation| explanation.contains("your last such job used 20"));
}

#[test]
fn remote_clients_get_why_and_when_without_private_data() {
    let private = ["--accounting", "--set", "PrivateData=jobs,reservations,users,nodes"];
    let mut cluster = Cluster::start_configured(&[], &private);
    cluster.run_checked(&format!(
        "sacctmgr -i add account physics && sacctmgr -i add user {ALICE} account=physics"
    ));
    let error =
        cluster.run_failing_as(BOB, "SLOTWISE_HOME=$PWD/bobs slotwise serve --engine slurm");
    assert!(error.contains("PrivateData hides the cluster's jobs"), "{error}");
    cluster.run_checked("scontrol create reservation ReservationName=secret start=now+30minutes duration=60 nodes=n4 users=root");
    cluster.start_daemon("backfill.slack = 0.0", "--steer --listen 127.0.0.1:0");
    let running = cluster.submit_job(ALICE, "-N2 -w n[1-2] --gres=gpu:8 --time=60");
    cluster.wait_for_running(&running, "n[1-2]");
    let wide = cluster.submit_job(ALICE, "-N3 -w n[1-3] --gres=gpu:8 --time=60");
    cluster.wait_for_reason(&wide, "Resources");
    let behind = cluster.submit_job(BOB, "-w n3 --gres=gpu:8 --time=7-0 --nice=100000");
    let blocked = cluster.submit_job(BOB, "-w n4 --gres=gpu:8 --time=60");
    cluster.wait_for_reason(&behind, "Priority");
    cluster.wait_for_reason(&blocked, "a reservation");

    let remote = build_remote_command(&cluster);
    let queries = format!(
        "{remote} queue; {remote} why {behind}; {remote} why {blocked};
         {remote} when -w n4 --gres=gpu:8
         {remote} nodes; {remote} shares; {remote} policy show; {remote} sacctmgr list associations"
    );
    let [root_output, bob_output] =
        ["root", BOB].map(|user| cluster.run_checked_as(user, &queries));
    for secret in [ALICE, "physics", "secret", &format!("job {wide}"), "Ahead of it", "cluster's 4"]
    {
        assert!(root_output.contains(secret), "{secret} is not in: {root_output}");
        assert!(
            !bob_output.replace("the daemon", "").contains(secret),
            "{secret} is in: {bob_output}"
        );
    }
    for phrase in ["reserved for another job", "By time limits alone it starts", "It would wait."] {
        assert!(bob_output.contains(phrase), "{phrase} is not in: {bob_output}");
    }
    let error = cluster.run_failing_as(BOB, &format!("{remote} why {wide}"));
    assert_eq!(
        error.replace(&wide, "99"),
        cluster.run_failing_as(BOB, &format!("{remote} why 99"))
    );
}

/// Returns a `slotwise` command line that connects as a remote client.
fn build_remote_command(cluster: &Cluster) -> String {
    let log = wait_for(|| cluster.read_log(), |log| log.contains("other machines at "));
    let address = log.split_once("other machines at ").unwrap().1.lines().next().unwrap();
    format!("SLOTWISE_HOME=/nonexistent SLOTWISE_SERVER={address} slotwise")
}

#[test]
fn job_text_cannot_forge_records_and_remote_clients_respect_private_data() {
    let mut cluster = Cluster::start_configured(&[], &["--set", "PrivateData=jobs,usage"]);
    cluster.start_daemon("", "--steer --listen 127.0.0.1:0");
    let name =
        "x|y~\n99|99|N/A|RUNNING\n     Nodes=n[1-2] CPU_IDs=0 Mem=1 GRES=\nupdate job=2 Nice=9\n\"";
    let text = format!("-J '{name}' --comment '{name}' --account '{name}'");
    let forger = cluster.submit_job(ALICE, &format!("-w n[1-2] -N2 --gres=gpu:8 {text}"));
    let other = cluster.submit_job(BOB, "-w n1 --gres=gpu:1");
    cluster.wait_for_queue("root", &[format!("{forger} R n1,n2"), format!("{other} PD Resources")]);
    cluster.wait_for_fields(&forger, "Licenses", "slotwise");
    let listed = cluster.get_queue("root").remove(0);
    assert_eq!(
        (&*listed.name, listed.run.as_ref().unwrap().sum_resources().gpu_count()),
        (name, 16)
    );
    cluster.wait_for_fields(&other, "State,Nice", "PENDING|0");
    cluster.wait_for_queue(BOB, &[format!("{other} PD Resources")]);

    let remote = build_remote_command(&cluster);
    let ids = |user| {
        cluster
            .run_checked_as(user, &format!("{remote} queue | awk 'NR > 1 {{ print $1 }}' | xargs"))
    };
    assert_eq!(
        [ids(ALICE), ids(BOB), ids("root")],
        [forger.clone(), other.clone(), format!("{forger} {other}")]
    );
    assert!(!cluster.run_checked_as(BOB, &format!("{remote} shares")).contains(ALICE));
    assert!(
        cluster
            .run_failing_as("root", &format!("{remote} stop"))
            .contains("only on the daemon's own machine")
    );

    let other_cluster = crate::lab::SlurmLab::start(&["--nodes", "1"]);
    let other_munge_socket = other_cluster.cluster_dir().join("run/munge");
    let error = cluster.run_failing_as(
        "root",
        &format!("SLOTWISE_MUNGE_SOCKET={} {remote} queue", other_munge_socket.display()),
    );
    assert!(error.contains("MUNGE authentication failed"), "{error}");
}
