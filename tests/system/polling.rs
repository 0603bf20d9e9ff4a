//! The load that the daemon puts on `slurmctld`.

use std::time::Duration;
use std::{fs, thread};

use crate::cluster::{ALICE, BOB, Cluster};

/// The period over which RPCs are counted.
const SAMPLE_PERIOD: Duration = Duration::from_secs(15);

#[test]
fn idle_daemon_rarely_reads_the_node_table() {
    let cluster = Cluster::start_steered("", &["--nodes", "1"]);
    let job = cluster.submit_job(ALICE, "");
    cluster.wait_for_running(&job, "n1");
    cluster.cancel_jobs(&job);
    cluster.wait_for_queue(ALICE, &[format!("{job} CA n1")]);
    let count_rpcs = || -> u32 {
        let filter = r"sed -nE 's/^\s*REQUEST_NODE_INFO\s.* count:([0-9]+).*/\1/p'";
        cluster.run_checked(&format!("sdiag | {filter}")).parse().expect("one count")
    };
    let initial_count = count_rpcs();
    thread::sleep(SAMPLE_PERIOD);
    let read_count = count_rpcs() - initial_count;
    assert!(read_count <= 3, "{read_count} reads of the node table in {SAMPLE_PERIOD:?}");

    cluster.run_checked("scontrol update NodeName=n1 State=drain Reason='bad fan'");
    cluster.wait_for_output("slotwise nodes | grep -c 'bad fan' || :", "1");
}

#[test]
fn watcher_leaves_its_user_an_rpc_allowance() {
    let site = "SlurmctldParameters=rl_enable";
    let mut cluster = Cluster::start_stock(&["--nodes", "1", "--site", site]);
    if !cluster.is_release_at_least("23.02") {
        return;
    }
    cluster.start_daemon_as(BOB, "", "");
    // Another user keeps the queue changing. Root is exempt from the limit.
    let submit = "sbatch -Q -o /dev/null --wrap true";
    let seconds = 2 * SAMPLE_PERIOD.as_secs();
    cluster.run_checked(&format!("for i in $(seq {seconds}); do {submit}; sleep 1; done"));
    cluster.run_checked_as(BOB, "for i in $(seq 10); do squeue; done");
    let log = fs::read_to_string(cluster.lab.cluster_dir().join("log/slurmctld.log")).unwrap();
    assert!(log.contains("rate limiting enabled") && !log.contains("rate limit exceeded"), "{log}");
}
