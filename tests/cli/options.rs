//! Options whose effect the differential test cannot compare with Slurm's: those that depend on the
//! scheduler, and those that are rejected.

use slotwise_core::{Duration, JobId};
use slotwise_model::JobState::{Completed, Deadline, Pending, Running};

use crate::harness::Sandbox;

const NODE: &str = "NodeName=n1 CPUs=4 RealMemory=4096 Gres=gpu:a100:2,fpga:4";

#[test]
fn job_is_removed_once_it_cannot_meet_its_deadline_also_across_a_restart() {
    let mut sandbox = Sandbox::with_node(NODE);
    let expiring = sandbox.submit_job("-H -t 10 -a 1-3 --deadline=now+603", "true");
    let distant = sandbox.submit_job("-H -t 10 --deadline=now+1day", "true");
    let dependent = sandbox.submit_job(&format!("-d afternotok:{expiring}"), "true");
    sandbox.kill_daemon();
    sandbox.start_daemon();
    sandbox.wait_for_state(expiring, Deadline);
    sandbox.wait_for_state(dependent, Completed);
    assert_eq!(sandbox.get_job(distant).state, Pending);
    let explanation = sandbox.run_checked(&format!("slotwise why {expiring}"));
    assert!(explanation.contains("remained until its deadline"), "{explanation}");
}

#[test]
fn job_with_no_time_limit_ends_by_its_deadline() {
    let sandbox = Sandbox::with_node(NODE);
    let job = sandbox.submit_job("--deadline=now+3659", "wait_until never");
    assert_eq!(sandbox.wait_for_state(job, Running).time_limit, Some(Duration::minutes(60)));
}

#[test]
fn time_min_backfills_a_job_without_delaying_the_reserved_one() {
    let sandbox = Sandbox::with_policy(NODE, "backfill.slack = 0");
    let running = sandbox.submit_job("-c3 -t 60", "wait_until never");
    let start = sandbox.wait_for_state(running, Running).run.clone().unwrap().start;
    let reserved = sandbox.submit_job("-c4 -t 60 --priority=TOP", "true");
    let too_long = sandbox.submit_job("-c1 -t 600 --time-min=90", "true");
    let flexible = sandbox.submit_job("-c1 -t 600 --time-min=30", "wait_until never");

    let flexible = sandbox.wait_for_state(flexible, Running);
    let (limit, flexible_start) =
        (flexible.time_limit.unwrap(), flexible.run.clone().unwrap().start);
    assert!(limit >= Duration::minutes(50), "{limit}");
    assert!(flexible_start + limit <= start + Duration::minutes(60), "{limit}");
    assert_eq!([reserved, too_long].map(|job| sandbox.get_job(job).state), [Pending; 2]);
    assert_eq!(sandbox.get_job(too_long).time_limit, Some(Duration::minutes(600)));
}

#[test]
fn time_min_starts_each_array_task_before_maintenance() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.run_checked(
        "scontrol create reservation StartTime=now+2hours Duration=60 Nodes=ALL Flags=MAINT",
    );
    let array = sandbox.submit_job("-a 1-3 -t 1-0 --time-min=60", "wait_until never");
    for task in 1..=3 {
        let limit = sandbox.wait_for_state(array.task(task), Running).time_limit.unwrap();
        assert!((Duration::minutes(60)..=Duration::minutes(120)).contains(&limit), "{limit}");
    }
}

#[test]
fn tres_per_task_multiplies_by_the_task_count() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.submit_job("-H -n2 --tres-per-task=cpu=2,gres/gpu:a100=1,gres/fpga=2", "true");
    assert_eq!(sandbox.run_checked("squeue -ho '%C %b'"), "4 gres:gpu:a100:2,gres:fpga:4");
}

#[test]
fn mpi_type_is_rejected_for_several_tasks() {
    let sandbox = Sandbox::with_node(NODE);
    for line in
        ["srun -n2 --mpi=pmix", "salloc -n2 srun --mpi=pmi2", "SLURM_MPI_TYPE=pmix srun -n2"]
    {
        let output = sandbox.run_shell(&format!("{line} echo ran"));
        output.assert_failure("Start an MPI program with mpirun");
        assert_eq!(output.stdout, "", "{line}");
    }
    assert_eq!(sandbox.run_checked("srun --mpi=pmix echo ran"), "ran");
}

#[test]
fn options_that_would_change_the_result_if_ignored_are_rejected_with_advice() {
    let sandbox = Sandbox::with_node(NODE);
    let cases = [
        ("sbatch --gres=gpu:0.5 --wrap true", "For part of a GPU, request a MIG slice"),
        ("sbatch -G a100:1/2 --wrap true", "For part of a GPU, request a MIG slice"),
        ("sbatch --container=/image --wrap true", "--container is not supported"),
        ("SBATCH_CONTAINER=/image sbatch --wrap true", "(from SBATCH_CONTAINER) is not supported"),
        ("sbatch --uid=bin --wrap true", "sudo -u"),
        ("sbatch --propagate=CPU --wrap true", "is not one of NONE, ALL, STACK"),
        ("srun --task-prolog=/bin/true true", "--task-prolog is not supported"),
        ("srun -n1 echo a : -n1 echo b", "heterogeneous jobs"),
        ("qsub -W stagein=a@n1:b -- true", "files are not staged"),
        ("qsub -u no-such-user -- true", "sudo -u"),
        ("squeue --json", "slotwise queue --json"),
    ];
    for (line, advice) in cases {
        sandbox.run_shell(line).assert_failure(advice);
    }
    assert_eq!(sandbox.submit_job("-H", "true"), JobId(1));
    sandbox.run_shell("srun -n2 -G2 --gpu-bind=map_gpu:0,2 true").assert_failure("needs 3 GPUs");
}

#[test]
fn srun_ignores_the_listed_signals_and_quits_on_interrupt() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.install_script(
        "task",
        "#!/bin/sh\ntrap 'echo USR1 >> log' USR1; trap 'echo USR2 >> log' USR2; trap '' INT
         echo started > log; while [ -d $WORK ]; do sleep 0.05 || :; done",
    );
    let line = "exec srun --ignore-signals=USR1 --quit-on-interrupt task";
    let mut srun = sandbox.build_shell(line).spawn().unwrap();
    sandbox.wait_for_text("log", "started");
    sandbox.run_checked(&format!("kill -USR1 {0}; kill -USR2 {0}", srun.id()));
    sandbox.wait_for_text("log", "started\nUSR2");
    sandbox.run_checked(&format!("kill -INT {}", srun.id()));
    assert_eq!(srun.wait().unwrap().code(), Some(137));
}

#[test]
fn salloc_sends_the_kill_command_signal_when_the_job_ends() {
    let sandbox = Sandbox::with_node(NODE);
    let script = "trap \"echo USR1; exit\" USR1; scancel $SLURM_JOB_ID; while [ -d $WORK ]; do sleep 0.05; done";
    assert_eq!(sandbox.run_shell(&format!("salloc -KUSR1 sh -c '{script}'")).stdout, "USR1");
}

#[test]
fn unknown_license_is_reported() {
    let sandbox = Sandbox::with_policy(NODE, "licenses.matlab = 1");
    sandbox
        .run_shell("scontrol show licenses frob")
        .assert_failure("there is no license frob, only matlab");
}
