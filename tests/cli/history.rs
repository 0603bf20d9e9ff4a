//! Persistence, retention and state file formats.

use std::fs;

use slotwise_api::{GetCluster, ListHistory, ListShares};
use slotwise_core::{JobId, NodeState};
use slotwise_model::JobState::{Cancelled, Completed, Failed, Pending, Requeued};

use crate::harness::{Sandbox, wait_for, wait_until};

const NODE: &str = "NodeName=box CPUs=2 RealMemory=4000";

#[test]
fn ids_are_not_reused_after_history_is_purged() {
    let mut sandbox = Sandbox::with_policy(NODE, "[history]\nkeep = 0\nlinger = 0");
    sandbox.run_checked("sbatch -W -a 1-3 --wrap true");
    let ended = slotwise_model::now();
    wait_until("time has passed", || slotwise_model::now() > ended);
    sandbox.kill_daemon();
    sandbox.start_daemon();
    wait_for(|| sandbox.create_client().call(&ListHistory::default()).unwrap().0, Vec::is_empty);
    sandbox.kill_daemon();
    sandbox.start_daemon();
    assert_eq!(sandbox.submit_job("", "true"), JobId(4));
}

#[test]
fn usage_survives_a_restart() {
    let mut sandbox = Sandbox::with_node(NODE);
    let get_usage = |sandbox: &Sandbox| {
        let shares = sandbox.create_client().call(&ListShares {}).unwrap();
        shares.iter().filter(|share| share.user.is_some()).map(|share| share.usage).sum::<f64>()
    };
    sandbox.submit_job("-c2", "wait_until go");
    wait_for(|| get_usage(&sandbox), |&usage| usage > 1.0);
    sandbox.release_barrier("go");
    sandbox.wait_for_empty_queue();
    let before = get_usage(&sandbox);
    sandbox.stop_daemon();
    sandbox.start_daemon();
    assert!((get_usage(&sandbox) - before).abs() < 0.01, "{} after {before}", get_usage(&sandbox));
}

/// Starts a daemon on a state file that a release wrote. Never regenerate such a file: add one for
/// each new format.
fn open_released_state(state: &[u8], node: &str, policy: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.resolve_path("home/state")).unwrap();
    fs::write(sandbox.resolve_path("home/state/slotwise.db"), state).unwrap();
    sandbox.with_daemon(&["--node", node], &format!("history.keep = 'unlimited'\n{policy}"))
}

#[test]
fn state_file_of_format_1_is_read() {
    let sandbox = open_released_state(include_bytes!("state-1.db"), NODE, "");
    let history = ListHistory { earlier_runs: true, ..ListHistory::default() };
    let runs = sandbox.create_client().call(&history).unwrap().0;
    let runs: Vec<_> = runs.iter().map(|run| (run.job.to_string(), run.state)).collect();
    let expected = [
        ("1", Completed),
        ("2_0", Completed),
        ("2_1", Failed),
        ("4", Requeued),
        ("4", Cancelled),
        ("5", Pending),
    ];
    assert_eq!(runs, expected.map(|(job, state)| (job.to_owned(), state)));
    assert_eq!(
        sandbox.create_client().call(&GetCluster {}).unwrap().nodes[0].state,
        NodeState::Drained
    );
    // The script of job 5 exits with the sum of its argument and an environment variable.
    sandbox.run_checked("scontrol update node=box state=resume");
    assert_eq!(sandbox.wait_for_state(JobId(5), Failed).end.as_ref().unwrap().exit.code, 42);
    assert_eq!(sandbox.submit_job("", "true"), JobId(6));
}

#[test]
fn state_file_of_format_2_is_read() {
    let node = "NodeName=box CPUs=4 RealMemory=4000 Gres=gpu:a100:1,gpu:v100:1,fpga:2";
    let policy = "licenses.matlab = 2\nfair_share.half_life = 'unlimited'";
    let sandbox = open_released_state(include_bytes!("state-2.db"), node, policy);
    let sacct = "sacct -nP -S 2020-01-01 -E 2090-01-01 -o";
    let expected = "\
        1|1|COMPLETED|0:0\n2_0|3|COMPLETED|0:0\n2_1|2|FAILED|1:0\n4|4|COMPLETED|0:0\n\
        5|5|PREEMPTED|0:0\n5|5|CANCELLED by 0|0:0\n6|6|COMPLETED|0:0\n\
        7|7|PENDING|0:0\n8_[1,3,5%1]|8|PENDING|0:0\n9|9|PENDING|0:0";
    assert_eq!(
        sandbox.run_checked(&format!("{sacct} jobid,jobidraw,state,exitcode -DX")),
        expected
    );
    let (first, steps) =
        (sandbox.get_job(JobId(1)), sandbox.run_checked(&format!("{sacct} jobname -j 1")));
    assert_eq!(steps, "named\nbatch\ntrue");
    let resources = &first.run.as_ref().unwrap().nodes[0].resources;
    let gres = resources.gres.iter().filter(|gres| gres.count > 0);
    let gres: Vec<_> = gres.map(|gres| format!("{}={}", gres.id, gres.count)).collect();
    assert_eq!(gres, ["gpu:v100=1", "fpga=2"]);
    assert_eq!(sandbox.run_checked("squeue -ho '%i %W' -j 7"), "7 matlab:1");
    assert_eq!(sandbox.get_reason_code(JobId(9)), "JobHeldUser");
    let cluster = sandbox.create_client().call(&GetCluster {}).unwrap();
    assert_eq!(cluster.nodes[0].state, NodeState::Drained);
    assert_eq!(&*cluster.maintenance[0].name, "power");
    let shares = sandbox.create_client().call(&ListShares {}).unwrap();
    assert!(shares.iter().any(|share| share.usage > 0.0), "{shares:?}");

    // The script of job 7 exits with the sum of its argument and an environment variable, and
    // array 8 depends on its failure.
    sandbox.run_checked("scontrol update node=box state=resume");
    assert_eq!(sandbox.wait_for_state(JobId(7), Failed).end.as_ref().unwrap().exit.code, 42);
    sandbox.wait_for_state(JobId(8).task(5), Completed);
    assert_eq!(sandbox.submit_job("", "true"), JobId(12));
}

#[test]
fn newer_state_file_is_rejected_and_left_unmodified() {
    let sandbox = Sandbox::new();
    let mut newer = include_bytes!("state-1.db").to_vec();
    // SQLite's `user_version`
    newer[60..64].copy_from_slice(&99u32.to_be_bytes());
    fs::create_dir(sandbox.resolve_path("home/state")).unwrap();
    fs::write(sandbox.resolve_path("home/state/slotwise.db"), &newer).unwrap();
    sandbox.run_shell("slotwise serve").assert_failure("it is in format 99");
    sandbox.run_shell("squeue").assert_failure("it is in format 99");
    assert!(fs::read(sandbox.resolve_path("home/state/slotwise.db")).unwrap() == newer);
}
