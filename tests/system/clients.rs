//! Workflow tools from PyPI, unmodified, each running a workflow through Slotwise's commands.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::harness::{CommandOutput, Sandbox, capture_stdout};

const WORKFLOW_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/system/clients");
const REQUIREMENTS: &str = include_str!("clients/requirements.txt");
const NODE: &str = "CPUs=8 RealMemory=16384 Gres=gpu:a100:2";

/// The `bin` directory of a virtual environment, which is cached until the requirements change.
static VENV_BIN: LazyLock<PathBuf> = LazyLock::new(|| {
    let venv = Path::new(env!("CARGO_TARGET_TMPDIR")).join("clients");
    let installed = venv.join("installed.txt");
    if fs::read_to_string(&installed).ok().as_deref() != Some(REQUIREMENTS) {
        capture_stdout(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&venv));
        let install = ["install", "--quiet", "--no-compile", "--requirement", "requirements.txt"];
        capture_stdout(
            Command::new(venv.join("bin/pip")).args(install).current_dir(WORKFLOW_DIRECTORY),
        );
        fs::write(installed, REQUIREMENTS).expect("a file in the build directory");
    }
    venv.join("bin")
});

/// Runs `command_line`, in which `$FLOWS` is the workflow directory, and waits for its jobs to end.
fn run_workflow(command_line: &str) -> Sandbox {
    let tools = VENV_BIN.display();
    let sandbox = Sandbox::with_node(NODE);
    let mut shell =
        sandbox.build_shell(&format!("PATH='{tools}':$PATH; timeout 300 {command_line}"));
    shell.env("FLOWS", WORKFLOW_DIRECTORY).env("USER", "root");
    CommandOutput::capture(shell).assert_success();
    sandbox.wait_for_empty_queue();
    sandbox
}

fn get_states(sandbox: &Sandbox) -> String {
    sandbox.run_checked("sacct -nXDP -o State | cut -d' ' -f1 | sort | xargs")
}

#[test]
fn submitit_resumes_a_job_that_neared_its_limit() {
    let sandbox = run_workflow("python $FLOWS/submitit_flow.py");
    assert_eq!(get_states(&sandbox), "COMPLETED ".repeat(5) + "REQUEUED");
}

#[test]
fn dask_jobqueue_starts_and_stops_a_slurm_worker() {
    let sandbox = run_workflow("python $FLOWS/dask_flow.py slurm");
    assert_eq!(
        sandbox.run_checked("sacct -nXP -o JobName,NCPUS,Timelimit"),
        "dask-worker|2|00:10:00"
    );
}

#[test]
fn dask_jobqueue_starts_and_stops_a_pbs_worker() {
    let sandbox = run_workflow("python $FLOWS/dask_flow.py pbs");
    assert_eq!(
        sandbox.run_checked("sacct -nXP -o JobName,NCPUS,Timelimit"),
        "dask-worker|2|00:10:00"
    );
    sandbox.run_checked("grep -q 'Registered to' logs/1.*.ER");
}

#[test]
fn snakemake_runs_each_rule_as_a_job() {
    let sandbox = run_workflow(
        "snakemake -s $FLOWS/Snakefile --executor slurm --jobs 3 \
        --slurm-init-seconds-before-status-checks 1 --seconds-between-status-checks 1",
    );
    assert_eq!(sandbox.read_file("all.txt"), "gpu 0\ncores 2");
    assert_eq!(get_states(&sandbox), "COMPLETED COMPLETED COMPLETED");
}

#[test]
fn parsl_runs_tasks_in_a_block() {
    let sandbox = run_workflow("python $FLOWS/parsl_flow.py");
    assert_eq!(sandbox.run_checked("sacct -nP -o JobID"), "1\n1.batch\n1.0");
}

#[test]
fn simple_slurm_submits_lists_and_cancels() {
    let sandbox = run_workflow("python $FLOWS/simple_slurm_flow.py");
    assert_eq!(get_states(&sandbox), format!("CANCELLED{}", " COMPLETED".repeat(4)));
}
