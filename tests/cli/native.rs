//! `slotwise queue`, `nodes`, `shares` and `link`.

use slotwise_api::{ClusterView, JobView, ShareView};
use slotwise_model::JobState;

use crate::harness::Sandbox;

fn normalize_whitespace(line: &str) -> String {
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn tables_and_their_json_describe_jobs_nodes_and_shares() {
    let sandbox = Sandbox::with_node("NodeName=box CPUs=8 RealMemory=8192 Gres=gpu:a100:2");
    sandbox.submit_job("-H -a 1-9 -J \"$(printf 'red\\033[31m')\"", "true");
    sandbox.wait_for_state(
        sandbox.submit_job("-G1 -t 90 -J train", "wait_until go"),
        JobState::Running,
    );

    let queue = sandbox.run_checked("slotwise queue --me");
    let lines: Vec<String> = queue.lines().map(normalize_whitespace).collect();
    assert!(lines[1].starts_with("2 train ") && lines[1].contains(" running 4 4G 1 "), "{queue}");
    assert!(lines[1].ends_with(" 1 h 30 min box"), "{queue}");
    assert!(lines[2].starts_with("1_[1-9] red\\u{1b}[31m "), "{queue}");
    assert!(lines[2].ends_with(" none held by its owner"), "{queue}");
    let nodes = sandbox.run_checked("slotwise nodes");
    assert!(
        normalize_whitespace(&nodes).contains("box up 1 4 of 8 4G of 8G 1 of 2 a100"),
        "{nodes}"
    );
    assert!(sandbox.run_checked("slotwise shares").contains("default/"));

    let jobs: Vec<JobView> =
        serde_json::from_str(&sandbox.run_checked("slotwise queue --json")).unwrap();
    assert_eq!(jobs.iter().map(|job| job.job.id.0).collect::<Vec<_>>(), [2, 1]);
    let cluster: ClusterView =
        serde_json::from_str(&sandbox.run_checked("slotwise nodes --json")).unwrap();
    assert_eq!(cluster.nodes[0].jobs, [jobs[0].job]);
    let shares: Vec<ShareView> =
        serde_json::from_str(&sandbox.run_checked("slotwise shares --json")).unwrap();
    assert!(shares.iter().any(|share| share.user.as_ref() == Some(&jobs[0].owner.name)));
}

#[test]
fn link_creates_working_commands_and_overwrites_no_other_program() {
    let sandbox = Sandbox::with_node("CPUs=1 RealMemory=4000");
    sandbox.run_checked("slotwise link links; slotwise link links");
    assert_eq!(sandbox.run_checked("links/sbatch -H --wrap true"), "Submitted batch job 1");
    sandbox
        .run_shell("mkdir slurm; echo real > slurm/squeue; slotwise link slurm")
        .assert_failure("another program");
    assert_eq!(sandbox.run_checked("ls slurm; cat slurm/squeue"), "squeue\nreal");
    sandbox.run_checked("touch slurm/sbatch");
    let link = |path| sandbox.run_shell(&format!("PATH={path} ../bin/slotwise link links")).stderr;
    assert_eq!(link("slurm:links"), "");
    assert_eq!(
        link("links:slurm"),
        "slotwise: warning: links is earlier on PATH than slurm/sbatch"
    );
}

#[test]
fn help_covers_slurm_and_pbs_commands() {
    let sandbox = Sandbox::new();
    assert!(
        normalize_whitespace(&sandbox.run_checked("slotwise --help"))
            .contains("qsub Submit a PBS script")
    );
    assert_eq!(
        sandbox.run_checked("slotwise help sbatch").trim_end(),
        sandbox.run_checked("sbatch --help").trim_end()
    );
}
