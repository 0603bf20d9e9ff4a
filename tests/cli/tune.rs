//! `slotwise tune`.

use crate::harness::Sandbox;
use crate::replay::{create_sandbox_with_files, run_json};

const HEADER: &str = "job,user,submit,runtime,time_limit,nodes,cpus_per_node,gpus_per_node";
const NODES: &str = "NodeName=n1 CPUs=1";
const DAY_COUNT: u32 = 10;
const JOBS_PER_DAY: u32 = 100;

/// `get_job` maps a day and a job's index in it to the job's submit time in that day and its run
/// time. Each 20 consecutive jobs have their own user.
fn create_sandbox_with_trace(get_job: fn(u32, u32) -> (u32, u32), policy: &str) -> Sandbox {
    let mut trace = HEADER.to_owned();
    for job in 0..DAY_COUNT * JOBS_PER_DAY {
        let day = job / JOBS_PER_DAY;
        let (time, runtime) = get_job(day, job % JOBS_PER_DAY);
        let submit = day * 86_400 + time;
        trace += &format!("\n{job},u{},{submit},{runtime},{runtime},1,1,0", job / 20);
    }
    create_sandbox_with_files(&[("t.csv", &trace), ("t.conf", NODES), ("site.toml", policy)])
}

/// Bursts of 20 jobs, of which the first 5 are long.
fn get_burst_job(index: u32) -> (u32, u32) {
    (index / 20 * 17_000, if index % 20 < 5 { 3000 } else { 30 })
}

/// Flood control with a low limit makes the short jobs of a burst wait for the long ones.
const POOR_POLICY: &str = "# The site's policy
licenses.matlab = 4

[flood_control]
per_user = 3 # Too low
";

#[test]
fn validated_gain_is_written_into_the_policy_on_any_thread_count() {
    let sandbox = create_sandbox_with_trace(|_, index| get_burst_job(index), POOR_POLICY);
    let tune = "slotwise tune t.csv --policy site.toml";
    let output = sandbox.run_shell(&format!("RAYON_NUM_THREADS=3 {tune} > tuned.toml"));
    assert!(output.stderr.contains("The policy is changed"), "{output:?}");
    let tuned = sandbox.read_file("tuned.toml");
    assert!(tuned.starts_with("# The site's policy\nlicenses.matlab = 4\n"), "{tuned}");
    assert!(tuned.contains(" # Too low") && !tuned.contains("per_user = 3 "), "{tuned}");
    let replay = run_json(&sandbox, "slotwise replay t.csv --policy site.toml --policy tuned.toml");
    let [start_wait, tuned_wait] =
        [0, 1].map(|it| replay["policies"][it]["wait"].as_f64().unwrap());
    assert!(tuned_wait < 0.9 * start_wait, "{output:?}");

    let result = run_json(&sandbox, &format!("RAYON_NUM_THREADS=1 {tune}"));
    assert_eq!(result["changed"], true);
    assert_eq!(result["policy"].as_str().unwrap().trim_end(), tuned);
}

#[test]
fn policy_is_unchanged_if_the_gain_does_not_hold_on_the_later_part() {
    let get_job = |day, index| if day < 6 { get_burst_job(index) } else { (index * 800, 30) };
    let sandbox = create_sandbox_with_trace(get_job, POOR_POLICY);
    let output = sandbox.run_shell("slotwise tune t.csv --policy site.toml --objective slowdown");
    let expected = "unchanged, because:\n  the objective does not fall by 3% on the later part";
    assert!(output.stderr.contains(expected), "{output:?}");
    assert_eq!(output.assert_success(), POOR_POLICY.trim_end());
}

#[test]
fn policy_is_unchanged_if_no_job_waits() {
    let sandbox = create_sandbox_with_trace(|_, index| (index * 800, 30), "");
    let result = run_json(&sandbox, "slotwise tune t.csv");
    assert_eq!(result["policy"], "preset = \"default\"\n");
    assert_eq!(result["rejections"][0]["cause"], "no_better_candidate");
}

#[test]
fn unsuitable_input_is_reported() {
    let sandbox = create_sandbox_with_trace(|_, index| (index, 30), "partitions.p.nodes = 'x1'");
    let tune = |options: &str| sandbox.run_shell(&format!("slotwise tune t.csv {options}"));
    tune("--policy multifactor").assert_failure("priority.order = \"learned\"");
    tune("--policy site.toml").assert_failure("site.toml: line 1: partitions.p.nodes");
    tune("--objective wide-wait --add-nodes 'NodeName=n2 CPUs=15 RealMemory=1G'")
        .assert_failure("requires jobs of at least 4 cores");
    tune("--load 2").assert_failure("too short to validate on: it spans 4 d 12 h");
    sandbox
        .run_shell("head -n 751 t.csv | slotwise tune - --slurm-conf t.conf")
        .assert_failure("500 jobs in its first two thirds and 250 in its last third");
}

#[test]
fn history_is_tuned_from_the_policy_of_the_daemon() {
    let sandbox = Sandbox::with_policy("CPUs=1 RealMemory=1000", "preset = 'easy'");
    sandbox.submit_job("--time=5", "true");
    sandbox.wait_for_empty_queue();
    sandbox.run_shell("slotwise tune --history").assert_failure("priority.order");
    sandbox.run_shell("slotwise tune --history --policy default").assert_failure("too short");
}
