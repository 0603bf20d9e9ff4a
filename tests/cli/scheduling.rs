//! Scheduling decisions, applied to real processes.

use slotwise_core::StartKind;
use slotwise_model::JobState::{Cancelled, Completed, Failed, Pending, Preempted, Running};

use crate::harness::{Sandbox, wait_for};

#[test]
fn short_job_backfills_ahead_of_a_wide_one_without_delaying_it() {
    let sandbox = Sandbox::with_policy("CPUs=4 RealMemory=4000", "preset = 'easy'");
    let first = sandbox.submit_job("-c2 -t60", "wait_until first");
    sandbox.wait_for_state(first, Running);
    let wide = sandbox.submit_job("-c4 -t60", "echo wide >> order; wait_until wide");
    let long = sandbox.submit_job("-c2 -t120", "echo long >> order");
    let short = sandbox.submit_job("-c2 -t10", "echo short >> order");

    let finished = sandbox.wait_for_state(short, Completed);
    assert_eq!(finished.run.as_ref().unwrap().kind, StartKind::Backfilled);
    assert_eq!(
        (sandbox.get_reason_code(wide), sandbox.get_reason_code(long)),
        ("Resources".into(), "Priority".into())
    );
    let planned_start = sandbox.get_job(wide).pending.as_ref().unwrap().planned_start.unwrap();
    assert_eq!(planned_start.0, sandbox.get_job(first).run.as_ref().unwrap().start.0 + 3600);

    sandbox.release_barrier("first");
    sandbox.wait_for_state(wide, Running);
    assert_eq!(sandbox.get_job(long).state, Pending);
    sandbox.release_barrier("wide");
    sandbox.wait_for_state(long, Completed);
    assert_eq!(sandbox.read_file("order"), "short\nwide\nlong");
}

#[test]
fn unsatisfiable_request_is_rejected_and_consumes_no_id() {
    let sandbox = Sandbox::with_node("CPUs=4 RealMemory=4096 Gres=gpu:a100:2");
    sandbox
        .run_shell("sbatch --gres=gpu:3 --wrap true")
        .assert_failure("4 cores, 4G of memory and 2 GPUs");
    assert_eq!(sandbox.submit_job("", "true").0, 1);
}

#[test]
fn tasks_get_their_own_ids_and_the_last_inherits_the_array_id() {
    let sandbox = Sandbox::with_node("CPUs=4 RealMemory=4000");
    let array = sandbox
        .submit_job("-a 1-3%1", "echo $SLURM_ARRAY_TASK_ID:$SLURM_JOB_ID >> ids; wait_until go");
    sandbox.wait_for_state(array.task(1), Running);
    assert_eq!(sandbox.get_reason_code(array.task(2)), "JobArrayTaskLimit");
    sandbox.release_barrier("go");
    sandbox.wait_for_empty_queue();
    assert_eq!(sandbox.read_file("ids"), "1:2\n2:3\n3:1");
    assert_eq!(sandbox.get_runs(array).len(), 3);
    assert_eq!(sandbox.get_job(slotwise_core::JobId(3)).job, array.task(2));
    assert_eq!(sandbox.submit_job("", "true").0, 4);
}

#[test]
fn waiting_for_an_array_returns_the_highest_exit_code() {
    let sandbox = Sandbox::with_node("CPUs=2 RealMemory=4000");
    let output =
        sandbox.run_shell("sbatch -W -a 0-3 --wrap 'exit $((SLURM_ARRAY_TASK_ID * 7 % 21))'");
    assert_eq!(output.code, Some(14));
}

#[test]
fn dependencies_see_jobs_and_tasks_that_ended_before_a_restart() {
    let mut sandbox = Sandbox::with_node("CPUs=4 RealMemory=4000");
    let good = sandbox.submit_job("", "true");
    let mixed = sandbox.submit_job("-a 0-1", "exit $SLURM_ARRAY_TASK_ID");
    sandbox.wait_for_empty_queue();
    let before = sandbox.submit_job("-H -d afterok:1", "true");
    let prerequisite = sandbox.submit_job("", "wait_until go");
    sandbox.run_checked(&format!(
        "scontrol update job={before} Dependency=afterok:{good}:{prerequisite}"
    ));
    sandbox.run_checked(&format!("scontrol release {before}"));
    sandbox.kill_daemon();
    sandbox.start_daemon();

    assert_eq!(sandbox.get_reason_code(before), "Dependency");
    sandbox.wait_for_state(
        sandbox.submit_job(&format!("-d afterok:{mixed}_0,afternotok:{mixed}_1"), "true"),
        Completed,
    );
    assert_eq!(
        sandbox.get_reason_code(sandbox.submit_job(&format!("-d afterok:{mixed}"), "true")),
        "DependencyNeverSatisfied"
    );
    let paired = sandbox.submit_job(&format!("-a 0-1 -d aftercorr:{mixed}"), "true");
    sandbox.wait_for_state(paired.task(0), Completed);
    assert_eq!(sandbox.get_reason_code(paired.task(1)), "DependencyNeverSatisfied");
    sandbox.run_shell("sbatch -d afterok:999 --wrap true").assert_failure("never existed");
    sandbox.release_barrier("go");
    sandbox.wait_for_state(before, Completed);
}

#[test]
fn kill_on_invalid_dep_cancels_a_chain_whose_root_fails() {
    let sandbox = Sandbox::with_node("CPUs=4 RealMemory=4000");
    let root = sandbox.submit_job("", "wait_until go; exit 1");
    let second =
        sandbox.submit_job(&format!("--kill-on-invalid-dep=yes -d afterok:{root}"), "true");
    let third = sandbox
        .submit_job(&format!("--kill-on-invalid-dep=yes -a 1-3 -d afterok:{second}"), "true");
    sandbox.release_barrier("go");
    sandbox.wait_for_state(root, Failed);
    for job in [second, third] {
        let cause =
            sandbox.wait_for_state(job, Cancelled).end.as_ref().unwrap().cause.clone().unwrap();
        assert!(cause.contains("can never be met"), "{cause}");
    }
}

#[test]
fn preempted_job_is_signalled_and_reruns_after_the_preemptor() {
    let policy = "[qos.spare]\nusers = ['*']\ntier = -1\npreempt = 'requeue'\ngrace = '1m'";
    let sandbox = Sandbox::with_policy("CPUs=2 RealMemory=4000", policy);
    let script = "trap 'echo warned >> order; wait_until saved; exit' TERM; echo run${SLURM_RESTART_COUNT:-0} >> order; wait_until go & wait";
    let filler = sandbox.submit_job("-c2 -q spare", script);
    sandbox.wait_for_text("order", "run0");
    let urgent = sandbox.submit_job("-c2", "echo urgent >> order");
    sandbox.wait_for_text("order", "run0\nwarned");
    let explanation = sandbox.run_checked(&format!("slotwise why {filler}; slotwise why {urgent}"));
    let preempted = format!("It was preempted in favour of job {urgent}.");
    for phrase in [&preempted, "It will then be queued again.", "Preempted jobs free its resources"]
    {
        assert!(explanation.contains(phrase), "{phrase} is not in: {explanation}");
    }
    sandbox.release_barrier("saved");
    sandbox.wait_for_text("order", "run0\nwarned\nurgent\nrun1");
    let states = || sandbox.get_runs(filler).iter().map(|run| run.state).collect::<Vec<_>>();
    wait_for(states, |states| states == &[Preempted, Running]);
}

#[test]
fn job_starts_at_its_begin_time() {
    let sandbox = Sandbox::with_node("CPUs=1 RealMemory=4000");
    let job = sandbox.submit_job("--begin now+1", "echo started > out");
    sandbox.wait_for_text("out", "started");
    let job = sandbox.get_job(job);
    assert!(job.run.as_ref().unwrap().start >= job.begin.unwrap());
}

#[test]
fn pending_allocation_is_cancelled_when_its_client_is_killed() {
    let sandbox = Sandbox::with_node("CPUs=1 RealMemory=4000");
    sandbox.wait_for_state(sandbox.submit_job("", "wait_until go"), Running);
    let mut srun = sandbox.build_shell("exec srun true 2>/dev/null").spawn().unwrap();
    let pending = slotwise_core::JobId(2);
    wait_for(|| sandbox.get_runs(pending), |runs| !runs.is_empty());
    srun.kill().unwrap();
    srun.wait().unwrap();
    sandbox.wait_for_state(pending, Cancelled);
}
