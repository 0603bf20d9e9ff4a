//! `slotwise why`, `when` and `efficiency`, and the forecasts and causes that other commands show.

use slotwise_api::{Explanation, ListForecasts, PendingJobReport, WhatIfReport};
use slotwise_core::insight::{BackfillWindow, JobChange};
use slotwise_core::{Duration, JobId};
use slotwise_model::JobState::{Cancelled, Completed, Failed, Pending, Running};

use crate::harness::{Sandbox, wait_for};

const NODE: &str = "NodeName=box CPUs=16 RealMemory=16384 Gres=gpu:a100:8";
/// Jobs run in submission order, and the first pending job is reserved its earliest start.
const EASY_POLICY: &str = "preset = 'easy'";

#[track_caller]
fn assert_contains_all(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "expected {phrase:?} in:\n{text}");
    }
}

fn run_why(sandbox: &Sandbox, job: JobId) -> String {
    sandbox.run_checked(&format!("slotwise why {job}"))
}

fn get_pending_report(sandbox: &Sandbox, job: JobId) -> PendingJobReport {
    let json = sandbox.run_checked(&format!("slotwise why {job} --json"));
    serde_json::from_str::<Explanation>(&json).unwrap().report.expect("the job is pending")
}

fn run_when(sandbox: &Sandbox, options: &str) -> WhatIfReport {
    serde_json::from_str(&sandbox.run_checked(&format!("slotwise when {options} --json"))).unwrap()
}

/// Creates a sandbox in which four GPUs are busy for two hours, and job 2 then needs all eight.
fn create_reserved_gpu_sandbox() -> Sandbox {
    let sandbox = Sandbox::with_policy(NODE, EASY_POLICY);
    sandbox.wait_for_state(sandbox.submit_job("-G4 -t 120", "wait_until go"), Running);
    sandbox.submit_job("-G8 -t 60", "wait_until go");
    sandbox
}

#[test]
fn why_reports_the_reservation_owner_and_advice_that_starts_the_job() {
    let sandbox = create_reserved_gpu_sandbox();
    let long = sandbox.submit_job("-G2 -t 600", "wait_until go");
    let explanation = run_why(&sandbox, long);
    assert_contains_all(
        &explanation,
        &["reserved for job 2", "1 job (1 of the same user), asking for 8 GPUs"],
    );
    assert_contains_all(
        &explanation,
        &["likely to start", "By time limits alone", "or less starts it now"],
    );
    assert_contains_all(
        &sandbox.run_checked("slotwise nodes"),
        &["reserved for job 2 (4 GPUs, 8 cores)"],
    );
    let shown = sandbox.run_checked(&format!("scontrol show job {long}"));
    assert_contains_all(
        &shown,
        &["Reason=Priority", "SystemComment=the idle resources are reserved for job 2"],
    );

    sandbox.run_checked(explanation.split('`').nth(1).unwrap());
    sandbox.wait_for_state(long, Running);
    assert_contains_all(&run_why(&sandbox, long), &["backfilled", "reaches its time limit"]);
}

#[test]
fn advice_runs_as_printed_where_scontrol_is_another_program() {
    let sandbox = create_reserved_gpu_sandbox();
    let long = sandbox.submit_job("-G2 -t 600", "wait_until go");
    sandbox.run_checked("mkdir other && ln -s /bin/false other/scontrol");
    let run_shadowed =
        |command: &str| sandbox.run_checked(&format!("PATH=$PWD/other:$PATH; {command}"));
    run_shadowed(run_shadowed(&format!("slotwise why {long}")).split('`').nth(1).unwrap());
    sandbox.wait_for_state(long, Running);
}

#[test]
fn advice_for_an_array_does_not_modify_running_tasks() {
    let sandbox = Sandbox::with_policy(NODE, EASY_POLICY);
    let other = sandbox.submit_job("-G4 -t 120", "wait_until other");
    let array = sandbox.submit_job("-G4 -t 600 -a 1-3", "wait_until go");
    sandbox.wait_for_state(array.task(1), Running);
    sandbox.run_checked(
        "scontrol create reservation ReservationName=power StartTime=now+1hour \
            Duration=60 Nodes=ALL Flags=maint Users=root",
    );
    sandbox.release_barrier("other");
    sandbox.wait_for_state(other, Completed);
    sandbox.run_checked(&get_pending_report(&sandbox, array).advice[0].command);
    sandbox.wait_for_state(array.task(2), Running);
    assert_eq!(sandbox.get_job(array.task(1)).time_limit, Some(Duration::hours(10)));
}

#[test]
fn each_advised_command_starts_the_job() {
    let sandbox =
        Sandbox::with_policy("CPUs=8 RealMemory=8192 Gres=gpu:a100:1,gpu:v100:1", EASY_POLICY);
    sandbox.wait_for_state(
        sandbox.submit_job("--gres=gpu:a100:1 -c4 --mem=4G -t 60", "wait_until go"),
        Running,
    );
    for (options, change) in [
        ("-c1 --mem=6G", JobChange::MemoryMb(4096)),
        ("-c6 --mem=1G", JobChange::Cpus(4)),
        ("-c1 --mem=1G --gres=gpu:a100:1", JobChange::GpuModel("v100".into())),
    ] {
        let predicted =
            run_when(&sandbox, &format!("-t 60 {options}")).report.unwrap().advice.remove(0);
        assert_eq!(predicted.advice.change, change);
        assert_eq!(
            run_when(&sandbox, &format!("-t 60 {options} {}", predicted.command)).report,
            None
        );

        let job = sandbox.submit_job(&format!("-t 60 {options}"), "true");
        let advised = get_pending_report(&sandbox, job).advice.remove(0);
        assert_eq!(advised.advice.change, change);
        sandbox.run_checked(&advised.command);
        sandbox.wait_for_state(job, Completed);
    }
    assert_eq!(run_when(&sandbox, "-t 60 -n2 -c3 --mem=1G").report.unwrap().advice, []);
}

#[test]
fn job_overlapping_maintenance_gets_a_warning_at_submission() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.run_checked(
        "scontrol create reservation ReservationName=power StartTime=now+30hours \
            Duration=60 Nodes=ALL Flags=maint Users=root",
    );
    let submitted = sandbox.run_shell("sbatch -G1 -t 240:00:00 --wrap 'wait_until go'");
    assert_contains_all(&submitted.stderr, &["maintenance power", "a limit of 1 d "]);
    assert_contains_all(
        &run_why(&sandbox, JobId(1)),
        &["reserved for maintenance power", "TimeLimit=1-05:5"],
    );
    sandbox.run_checked("scontrol update JobId=1 TimeLimit=29:00:00");
    sandbox.wait_for_state(JobId(1), Running);
}

#[test]
fn why_lists_every_reason_with_the_command_that_clears_it() {
    let sandbox = Sandbox::with_policy(NODE, "user_limits.gpus = 4");
    sandbox.wait_for_state(sandbox.submit_job("-G4", "wait_until go"), Running);
    let root = sandbox.submit_job("-H", "true");
    let middle = sandbox.submit_job(&format!("-d afterok:{root}"), "true");
    let last = sandbox.submit_job(&format!("-H -G1 --begin=now+1hour -d afterok:{middle}"), "true");
    let explanation = run_why(&sandbox, last);
    assert_contains_all(
        &explanation,
        &["Held by", "depends on job 3", "root of the chain is job 2", "begin time"],
    );
    assert_contains_all(&explanation, &["may have 4 GPUs; it has 4 GPUs", "no forecast"]);

    explanation
        .split('`')
        .skip(1)
        .step_by(2)
        .for_each(|command| drop(sandbox.run_checked(command)));
    sandbox.release_barrier("go");
    sandbox.wait_for_state(last, Completed);
}

#[test]
fn why_explains_how_a_job_ended() {
    let sandbox = Sandbox::with_node(NODE);
    let failed = sandbox.submit_job("-J \"$(printf 'red\\033[31m')\"", "exit 3");
    sandbox.wait_for_state(failed, Failed);
    let explanation = run_why(&sandbox, failed);
    assert_contains_all(
        &explanation,
        &["(red\\u{1b}[31m) has ended: FAILED", "first in line", "status 3"],
    );
    let held = sandbox.submit_job("-H", "true");
    sandbox.run_checked(&format!("scancel {held}"));
    sandbox.wait_for_state(held, Cancelled);
    assert_contains_all(
        &run_why(&sandbox, held),
        &["cancelled by its owner", "before it had started"],
    );
    sandbox.run_shell("slotwise why 99").assert_failure("there is no job 99");
    sandbox.run_shell("slotwise why soon").assert_failure("a job's id is a number");
}

#[test]
fn when_accepts_options_and_scripts_and_submits_nothing() {
    let sandbox = create_reserved_gpu_sandbox();
    assert_eq!(sandbox.run_checked("slotwise when -G4 -t 30"), "It would start now, on box.");
    sandbox.run_checked("printf '#!/bin/sh\\n#SBATCH -G4 -t 600\\n' > long.sh");
    assert_contains_all(
        &sandbox.run_checked("slotwise when long.sh"),
        &["would wait", "`--time=01:5"],
    );
    sandbox.run_shell("slotwise when -G9").assert_failure("8 GPUs of type a100");
    sandbox.run_shell("slotwise when --no-such-option").assert_failure("no-such-option");
    let tested = sandbox.run_shell("sbatch --test-only long.sh").stderr;
    assert_contains_all(
        &tested,
        &["sbatch: Job 3 to start at 2", "8 processors on nodes box in partition"],
    );

    let windows: Vec<BackfillWindow> =
        serde_json::from_str(&sandbox.run_checked("slotwise when --json")).unwrap();
    let BackfillWindow { gpus: 4, cpus, memory_mb, time_limit: Some(limit), .. } = windows[0]
    else {
        panic!("{windows:?}");
    };
    let largest =
        sandbox.submit_job(&format!("-G4 -c{cpus} --mem={memory_mb} -t{}", limit.0 / 60), "true");
    assert_eq!((largest.0, cpus, memory_mb), (3, 8, 8192));
    sandbox.wait_for_state(largest, Completed);
}

#[test]
fn what_if_queries_do_not_change_shares() {
    let sandbox = Sandbox::with_node(NODE);
    let before = sandbox.run_checked("slotwise shares");
    sandbox.run_checked("slotwise when; slotwise when -G1; sbatch --test-only --wrap true");
    assert_eq!(sandbox.run_checked("slotwise shares"), before);
}

#[test]
fn squeue_and_queue_show_forecasts_and_the_score_survives_a_restart() {
    let mut sandbox = create_reserved_gpu_sandbox();
    sandbox.submit_job("-G8 -t 60 -a 1-3", "true");
    let held = sandbox.submit_job("-H", "true");
    let listed = sandbox.run_checked("SLURM_TIME_FORMAT=%s squeue --start -r -h -o '%i %S'");
    let (names, starts): (Vec<_>, Vec<_>) =
        listed.lines().map(|line| line.split_once(' ').unwrap()).unzip();
    assert_eq!((names, starts[4]), (vec!["2", "3_1", "3_2", "3_3", "4"], "N/A"));
    assert!(starts[..4].iter().all(|start| start.parse::<i64>().is_ok()), "{listed}");
    let queue: serde_json::Value =
        serde_json::from_str(&sandbox.run_checked("slotwise queue --json")).unwrap();
    let start = queue[0]["run"]["start"].as_i64().unwrap();
    assert_eq!(queue[1]["forecast"]["by_limits"], start + Duration::hours(2).0);

    sandbox.release_barrier("go");
    let score =
        |sandbox: &Sandbox| sandbox.create_client().call(&ListForecasts::default()).unwrap().score;
    let saved_score = wait_for(|| score(&sandbox), |score| score.count() == 4);
    assert_eq!(sandbox.get_job(held).state, Pending);
    sandbox.stop_daemon();
    sandbox.start_daemon();
    assert_eq!(score(&sandbox), saved_score);
}

#[test]
fn past_usage_suggests_the_next_request_and_bounds_advice() {
    let mut sandbox = Sandbox::with_policy("CPUs=4 RealMemory=400", EASY_POLICY);
    // The job buffers 100 MB, as one unterminated line.
    let first = sandbox
        .submit_job("-J fit1 -c2 --mem=380 -t 60", "head -c 100M /dev/zero | tail -n1 >&-; :");
    let peak = sandbox.wait_for_state(first, Completed).end.clone().unwrap().usage.peak_memory_kb;
    assert!(peak > Some(100 << 10), "{peak:?}");
    sandbox.wait_for_state(sandbox.submit_job("-J fit2 --mem=10", "exit 1"), Failed);
    let report = sandbox.run_checked(&format!("seff {first}"));
    let next = report.split_once("Next request: ").unwrap().1;
    assert_contains_all(next, &["--time=00:0", "--mem="]);
    assert_contains_all(
        &sandbox.run_checked("slotwise efficiency"),
        &["fit1", " of 1 h", " of 380M", next],
    );

    sandbox.stop_daemon();
    sandbox.start_daemon();
    sandbox.wait_for_state(sandbox.submit_job("--mem=300 -t 60", "wait_until go"), Running);
    let [known, unknown] = ["fit3", "other"]
        .map(|name| run_when(&sandbox, &format!("-J {name} -c2 --mem=380 -t 60")).report.unwrap());
    assert_eq!((known.peak_usage.unwrap().jobs, known.similar_waits.unwrap().jobs), (1, 1));
    assert_eq!(known.advice, []);
    assert_eq!(unknown.advice[0].advice.change, JobChange::MemoryMb(100));
}

/// Writes a trace of 1-to-8-GPU jobs that keeps a queue on two nodes. Run times after the first
/// `unchanged_count` jobs are doubled.
fn write_trace(sandbox: &Sandbox, unchanged_count: usize) {
    let mut rng = fastrand::Rng::with_seed(1);
    let row = |job: usize| {
        let (user, gpus, runtime) = (rng.u8(..4), 1 << rng.u8(..4), rng.u32(600..3000));
        let runtime = runtime * if job < unchanged_count { 1 } else { 2 };
        format!("{job},u{user},{},{runtime},7200,1,{gpus},{gpus}\n", job * 300)
    };
    let header = "job,user,submit,runtime,time_limit,nodes,cpus_per_node,gpus_per_node\n";
    let rows: String = (0..60).map(row).collect();
    std::fs::write(sandbox.resolve_path("work/jobs.csv"), header.to_owned() + &rows).unwrap();
    sandbox.run_checked("echo 'NodeName=g[1-2] CPUs=16 RealMemory=1000 Gres=gpu:8' > jobs.conf");
}

fn parse_numeric_csv(csv: &str) -> Vec<Vec<i64>> {
    let row = |line: &str| line.split(',').map_while(|cell| cell.parse().ok()).collect();
    csv.lines().skip(1).map(row).collect()
}

#[test]
fn replay_forecasts_do_not_depend_on_future_jobs() {
    let sandbox = Sandbox::new();
    let [original, altered] = [60, 40].map(|unchanged_count| {
        write_trace(&sandbox, unchanged_count);
        let summary = sandbox.run_checked("slotwise replay jobs.csv --forecasts forecasts.csv");
        assert_contains_all(&summary, &["started in their 80% range"]);
        assert!(sandbox.read_file("forecasts.csv").starts_with("job,low,likely,high,by_limits\n"));
        parse_numeric_csv(&sandbox.read_file("forecasts.csv"))
    });
    assert!(original.iter().all(|row| row[0] * 300 <= row[1] && row[1..4].is_sorted()));
    let common_prefix =
        |rows: &[Vec<i64>]| rows[..rows.partition_point(|row| row[0] <= 40)].to_vec();
    assert!(common_prefix(&original).len() > 10 && original != altered);
    assert_eq!(common_prefix(&original), common_prefix(&altered));
}

#[test]
fn replay_idle_causes_sum_to_the_idle_time() {
    let sandbox = Sandbox::new();
    write_trace(&sandbox, 60);
    let json =
        sandbox.run_checked("slotwise replay jobs.csv --idle --json --schedule schedule.csv");
    let summary: serde_json::Value = serde_json::from_str(&json).unwrap();
    let causes = summary["policies"][0]["idle"].as_array().unwrap();
    let idle = |unit: &str| causes.iter().map(|cause| cause[unit].as_i64().unwrap()).sum::<i64>();
    let jobs = parse_numeric_csv(&sandbox.read_file("jobs.csv").replace(",u", ","));
    let end = jobs.iter().map(|job| job[2]).max().unwrap();
    let gpus = |id| jobs.iter().find(|job| job[0] == id).unwrap()[7];
    let runs = parse_numeric_csv(&sandbox.read_file("schedule.csv"));
    let used: i64 = runs.iter().map(|run| gpus(run[0]) * (run[2].min(end) - run[1].min(end))).sum();
    assert_eq!((idle("gpu_seconds"), idle("cpu_seconds")), (16 * end - used, 32 * end - used));
}
