//! Job steps started by `srun`: their I/O streams, signals and resources.

use std::process::Stdio;

use slotwise_model::JobState;

use crate::harness::{Sandbox, wait_until};
use crate::running::{is_alive, wait_for_file};

const NODE: &str = "NodeName=n1 CPUs=8 RealMemory=8000 Gres=gpu:4";

fn sort_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn every_task_gets_its_rank_its_gpus_and_all_of_the_input() {
    let sandbox = Sandbox::with_node(NODE);
    let task = "read word; printf %s \"$word $SLURM_PROCID/$SLURM_NTASKS $CUDA_VISIBLE_DEVICES\"";
    let output =
        sandbox.run_checked(&format!("echo hello | srun -l -n 2 --gpus-per-task=2 sh -c '{task}'"));
    assert_eq!(sort_lines(&output), ["0: hello 0/2 0,1", "1: hello 1/2 2,3"]);
}

#[test]
fn tasks_that_share_gpus_are_each_bound_to_one() {
    let sandbox = Sandbox::with_node(NODE);
    let (size, task) = ("-n4 -c1 --ntasks-per-gpu=2", "-l printenv CUDA_VISIBLE_DEVICES");
    for line in [format!("srun {size} {task}"), format!("salloc {size} srun {task}")] {
        assert_eq!(
            sort_lines(&sandbox.run_checked(&line)),
            ["0: 0", "1: 0", "2: 1", "3: 1"],
            "{line}"
        );
    }
}

#[test]
fn step_respects_node_lists_and_warns_of_job_only_options() {
    let sandbox = Sandbox::with_node(NODE);
    assert_eq!(sandbox.run_checked("salloc srun -w n1 echo here"), "here");
    for option in ["-w n2", "-x n1"] {
        sandbox
            .run_shell(&format!("salloc srun {option} true"))
            .assert_failure("node configuration");
    }
    let held = sandbox.run_shell("salloc srun --hold true");
    assert!(held.stderr.contains("--hold has no effect on a step"), "{held:?}");
}

#[test]
fn output_lines_of_tasks_are_not_interleaved() {
    let sandbox = Sandbox::with_node(NODE);
    let task = "printf start-; touch began-$SLURM_PROCID; wait_until began-0; wait_until began-1; echo end";
    assert_eq!(sandbox.run_checked(&format!("srun -n 2 sh -c '{task}'")), "start-end\nstart-end");
    assert_eq!(sandbox.run_checked("srun -n 3 seq 100000 | wc -c"), (3 * 588_895).to_string());
}

#[test]
fn tasks_write_separate_files_and_the_highest_exit_code_is_returned() {
    let sandbox = Sandbox::with_node(NODE);
    let output = sandbox
        .run_shell("srun -n 3 -o logs/%J_%t sh -c 'echo $SLURM_PROCID >&2; exit $SLURM_PROCID'");
    assert_eq!((output.code, &*sandbox.read_file("logs/1.0_1")), (Some(2), "1"), "{output:?}");
    sandbox
        .run_shell("srun no-such-program")
        .assert_failure("no-such-program: No such file or directory");
}

#[test]
fn steps_wait_for_each_others_cpus_and_need_no_daemon() {
    let mut sandbox = Sandbox::with_node(NODE);
    let script = "wait_until alone; srun -n 2 sh -c 'touch began; wait_until go; echo first >> log' &
                  wait_until began; srun -n 1 sh -c 'echo second >> log' 2> waited; wait; echo done";
    let job = sandbox.submit_job("-n 2 -o out", script);
    wait_until("it has begun", || sandbox.resolve_path("work/out").exists());
    sandbox.kill_daemon();
    sandbox.release_barrier("alone");
    wait_for_file(&sandbox, "waited");
    sandbox.release_barrier("go");
    sandbox.wait_for_text("out", "done");
    sandbox.start_daemon();
    let steps = sandbox.wait_for_state(job, JobState::Completed).run.clone().unwrap().steps;
    assert_eq!(
        steps.iter().map(|step| (step.tasks, step.end.is_some())).collect::<Vec<_>>(),
        [(2, true), (1, true)]
    );
    assert!(sandbox.read_file("log").starts_with("first"), "{}", sandbox.read_file("log"));
}

#[test]
fn signal_reaches_steps_once_and_the_shell_only_with_batch() {
    let sandbox = Sandbox::with_node(NODE);
    let listen = |label| {
        format!(
            "trap \"echo {label} >> log\" USR2; echo > {label}; while [ -d $WORK ]; do sleep 0.05 || :; done"
        )
    };
    let job =
        sandbox.submit_job("", &format!("srun sh -c '{}' & {}", listen("task"), listen("shell")));
    wait_until("both listen", || {
        ["work/task", "work/shell"].iter().all(|name| sandbox.resolve_path(name).exists())
    });
    sandbox.run_checked(&format!("scancel --signal=USR2 {job}"));
    sandbox.wait_for_text("log", "task");
    sandbox.run_checked(&format!("scancel --batch --signal=USR2 {job}"));
    sandbox.wait_for_text("log", "task\nshell");
}

#[test]
fn step_and_its_job_end_with_their_srun() {
    let sandbox = Sandbox::with_node(NODE);
    let mut srun =
        sandbox.build_shell("exec srun sh -c 'trap \"\" TERM; echo $$ > pid; wait_until never'");
    let mut srun = srun.stderr(Stdio::null()).spawn().unwrap();
    let task = wait_for_file(&sandbox, "pid");
    srun.kill().and_then(|()| srun.wait()).unwrap();
    sandbox.wait_for_empty_queue();
    assert!(!is_alive(&task));
}

#[test]
fn leftover_step_processes_are_killed_when_the_step_ends() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.submit_job("", "srun sh -c 'sleep 100 & echo $! > pid'; wait_until never");
    let leftover_pid = wait_for_file(&sandbox, "pid");
    wait_until("it has gone", || !is_alive(&leftover_pid));
}

#[test]
fn pty_gives_the_task_its_own_terminal_of_the_same_size() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.install_script(
        "inner",
        "#!/bin/sh\nstty size < /dev/tty; tty > inner; srun echo nested; exit 7",
    );
    sandbox.install_script(
        "outer",
        "#!/bin/sh\nstty rows 31 cols 97; tty > outer; stty -g > before
                          srun --pty inner; echo status $?; stty -g > after",
    );
    let output =
        sandbox.run_checked("wait_until after | script -qec outer /dev/null").replace('\r', "");
    assert!(output.starts_with("31 97\nnested\n") && output.ends_with("status 7"), "{output:?}");
    assert_ne!(sandbox.read_file("inner"), sandbox.read_file("outer"));
    assert_eq!(sandbox.read_file("before"), sandbox.read_file("after"));
}
