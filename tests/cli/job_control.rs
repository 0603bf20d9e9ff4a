//! Dependencies, holds and the rest of job control, through `sbatch` and `scontrol`.

use slotwise_core::JobId;
use slotwise_model::JobState::{Cancelled, Completed, Failed, Running};

use crate::harness::{Sandbox, User, wait_for};

const NODE: &str = "NodeName=n1 CPUs=4 RealMemory=4096 Features=fast,big";

/// Waits until `squeue` reports `reason` for `job`.
#[track_caller]
fn wait_for_reason(sandbox: &Sandbox, job: JobId, reason: &str) {
    wait_for(
        || sandbox.run_checked(&format!("squeue -h -t PD -j {job} -o %r")),
        |actual| actual == reason,
    );
}

#[test]
fn each_dependency_type_waits_for_its_event() {
    let sandbox = Sandbox::with_node(NODE);
    let first = sandbox.submit_job("-H", "wait_until go; exit 1");
    let [after, ok, not_ok, any] = ["after", "afterok", "afternotok", "afterany"]
        .map(|kind| sandbox.submit_job(&format!("-d {kind}:{first}"), "true"));
    wait_for_reason(&sandbox, after, "Dependency");
    assert_eq!(
        sandbox.run_checked(&format!("squeue -hj {ok} -o %E")),
        format!("afterok:{first}(unfulfilled)")
    );

    sandbox.run_checked(&format!("scontrol release {first}"));
    sandbox.wait_for_state(after, Completed);
    [ok, not_ok, any].into_iter().for_each(|job| wait_for_reason(&sandbox, job, "Dependency"));

    sandbox.release_barrier("go");
    sandbox.wait_for_state(not_ok, Completed);
    sandbox.wait_for_state(any, Completed);
    wait_for_reason(&sandbox, ok, "DependencyNeverSatisfied");
    sandbox.run_checked(&format!("scontrol update JobId={ok} Dependency="));
    sandbox.wait_for_state(ok, Completed);
}

#[test]
fn comma_requires_all_conditions_and_question_mark_any() {
    let sandbox = Sandbox::with_node(NODE);
    let (done, held) = (sandbox.submit_job("", "true"), sandbox.submit_job("-H", "true"));
    let all = sandbox.submit_job(&format!("-d afterok:{done},afterok:{held}"), "true");
    let any = sandbox.submit_job(&format!("-d 'afterok:{done}?afterok:{held}'"), "true");
    sandbox.wait_for_state(any, Completed);
    wait_for_reason(&sandbox, all, "Dependency");
    sandbox
        .run_shell("sbatch -d afterok:999 --wrap true")
        .assert_failure("job 999, which never existed");
    sandbox
        .run_shell(&format!("scontrol update JobId={held} Dependency=afterok:{all}"))
        .assert_failure("itself");
}

#[test]
fn aftercorr_pairs_tasks_and_singleton_serializes_by_name() {
    let sandbox = Sandbox::with_node(NODE);
    let first = sandbox.submit_job("-a 0-1", "wait_until go$SLURM_ARRAY_TASK_ID");
    let second = sandbox.submit_job(&format!("-a 0-1 -d aftercorr:{first}"), "true");
    sandbox.release_barrier("go1");
    sandbox.wait_for_state(second.task(1), Completed);
    assert_eq!(
        sandbox.run_checked(&format!("squeue -hj {second} -o '%i %r'")),
        format!("{second}_[0] Dependency")
    );

    let singleton = sandbox.submit_job("-J wrap -d singleton", "true");
    sandbox.wait_for_state(sandbox.submit_job("-J other -d singleton", "true"), Completed);
    wait_for_reason(&sandbox, singleton, "Dependency");
    sandbox.release_barrier("go0");
    sandbox.wait_for_state(singleton, Completed);
}

#[test]
fn throttle_blocks_tasks_until_raised() {
    let sandbox = Sandbox::with_node(NODE);
    let array = sandbox.submit_job("-a 1-5%1", "wait_until go");
    wait_for_reason(&sandbox, array, "JobArrayTaskLimit");
    let tasks = || sandbox.run_checked("squeue -h -S t,i -o '%K %t'");
    assert_eq!(tasks(), "2-5%1 PD\n1 R");
    sandbox.run_checked(&format!("scontrol update JobId={array} ArrayTaskThrottle=3"));
    wait_for(tasks, |tasks| tasks == "4-5%3 PD\n1 R\n2 R\n3 R");
}

#[test]
#[ignore = "needs root"]
fn only_an_admin_releases_an_admin_hold_or_extends_a_running_job() {
    let sandbox = Sandbox::with_site_daemon(NODE, "");
    let as_owner = |line: String| sandbox.run_shell_as(User::Daemon, &line);
    let job = sandbox.submit_job_as(User::Daemon, "-H -t 10", "wait_until go");
    wait_for_reason(&sandbox, job, "JobHeldUser");
    sandbox
        .run_shell_as(User::Bin, &format!("scontrol release {job}"))
        .assert_failure("Access/permission denied");
    sandbox
        .run_shell_as(User::Bin, &format!("scancel {job}"))
        .assert_failure("Access/permission denied");

    sandbox.run_checked(&format!("scontrol hold {job}"));
    wait_for_reason(&sandbox, job, "JobHeldAdmin");
    as_owner(format!("scontrol release {job}")).assert_failure("Access/permission denied");
    sandbox.run_checked(&format!("scontrol release {job}"));
    sandbox.wait_for_state(job, Running);

    as_owner(format!("scontrol update JobId={job} TimeLimit=20"))
        .assert_failure("permission denied");
    as_owner(format!("scontrol update JobId={job} TimeLimit=-1:00")).assert_success();
    sandbox.run_checked(&format!("scontrol update job {job} TimeLimit+=1:00:00"));
    assert_eq!(sandbox.run_checked("squeue -ho %l"), "1:09:00");
}

#[test]
fn begin_time_can_be_brought_forward() {
    let sandbox = Sandbox::with_node(NODE);
    let job = sandbox.submit_job("--begin 2099-03-01T08:00", "true");
    assert_eq!(sandbox.run_checked("squeue -ho '%r %S'"), "BeginTime 2099-03-01T08:00:00");
    sandbox.run_checked(&format!("scontrol update JobId={job} StartTime=now"));
    sandbox.wait_for_state(job, Completed);
}

#[test]
fn nice_puts_a_job_behind_later_ones() {
    let sandbox = Sandbox::with_policy(NODE, "[backfill]\npromise = false");
    sandbox.wait_for_state(sandbox.submit_job("--exclusive", "wait_until go"), Running);
    let [_, changed, _] = ["--nice=20000", "", ""].map(|nice| {
        sandbox.submit_job(&format!("--exclusive {nice}"), "echo $SLURM_JOB_ID >> order")
    });
    sandbox.run_checked(&format!("scontrol update JobId={changed} Nice=10000"));
    sandbox.release_barrier("go");
    sandbox.wait_for_text("order", "4\n3\n2");
}

#[test]
fn constraints_node_lists_and_exclusions_select_a_node_or_reject() {
    let sandbox = Sandbox::with_node(NODE);
    for options in ["-C 'slow|fast'", "-C 'fast&big'", "-C '(slow|big)&fast'", "-w n1"] {
        sandbox.wait_for_state(sandbox.submit_job(options, "true"), Completed);
    }
    for options in ["-C 'fast&slow'", "-x n1", "-N 2"] {
        sandbox
            .run_shell(&format!("sbatch {options} --wrap true"))
            .assert_failure("no node could ever run");
    }
    sandbox.run_shell("sbatch -w n2 --wrap true").assert_failure("Invalid node name specified");
}

#[test]
fn exclusive_job_allocates_the_whole_node() {
    let sandbox = Sandbox::with_node(NODE);
    let exclusive = sandbox.submit_job("--exclusive", "wait_until go");
    sandbox.wait_for_state(exclusive, Running);
    let other = sandbox.submit_job("", "true");
    wait_for_reason(&sandbox, other, "Resources");
    assert_eq!(sandbox.run_checked("sinfo -ho '%t %C'"), "alloc 4/0/0/4");
    sandbox.run_checked(&format!("scancel {exclusive}"));
    sandbox.wait_for_state(exclusive, Cancelled);
    sandbox.wait_for_state(other, Completed);
}

#[test]
fn pending_job_request_can_be_updated() {
    let sandbox = Sandbox::with_node(NODE);
    let first = sandbox.submit_job("", "wait_until go");
    sandbox.wait_for_state(first, Running);
    let script = "srun -l sh -c 'echo $SLURM_CPUS_PER_TASK $SLURM_MEM_PER_NODE' | sort > ran";
    let job = sandbox.submit_job("-H -J late -c4 --mem 4G -C fast -w n1", script);
    let update_by_name =
        |fields: &str| sandbox.run_shell(&format!("scontrol update JobName=late {fields}"));
    let update_by_id =
        |fields: &str| sandbox.run_shell(&format!("scontrol update JobId={job} {fields}"));

    update_by_name("Features='slow|big' ReqNodeList= OverSubscribe=NO").assert_success();
    assert_eq!(sandbox.run_checked(&format!("squeue -hj {job} -o '%f,%n,%h'")), "slow|big,,NO");
    update_by_id("Features='slow&big'").assert_failure("no node could ever run");
    update_by_id("ExcNodeList=n1").assert_failure("no node could ever run");
    update_by_id("NumTasks=3 NumCPUs=2").assert_failure("too few");
    update_by_name("NumTasks=2 NumCPUs=2 MinMemoryNode=100").assert_success();
    sandbox.run_checked("scontrol release Name=late");
    wait_for_reason(&sandbox, job, "Resources");
    update_by_name("OverSubscribe=YES").assert_success();
    sandbox.wait_for_text("ran", "0: 1 100\n1: 1 100");
    sandbox.run_shell("scontrol hold Name=frob").assert_failure("no job named frob");
}

#[test]
fn pending_jobs_have_slurm_reason_codes() {
    let policy = "qos.few = { users = ['*'], user_limits.jobs = 1 }
        qos.small = { users = ['*'], user_limits.cpus = 1 }";
    let mut sandbox = Sandbox::with_policy(NODE, policy);
    for (qos, reason) in [("few", "QOSMaxJobsPerUserLimit"), ("small", "QOSMaxCpuPerUserLimit")] {
        sandbox.wait_for_state(sandbox.submit_job(&format!("-q {qos}"), "wait_until go"), Running);
        wait_for_reason(&sandbox, sandbox.submit_job(&format!("-q {qos}"), "true"), reason);
    }
    let first = sandbox.submit_job("--exclusive -C fast", "true");
    wait_for_reason(&sandbox, first, "Resources");
    wait_for_reason(&sandbox, sandbox.submit_job("--exclusive --nice", "true"), "Priority");

    sandbox.stop_daemon();
    let sandbox = sandbox.with_daemon(&["--node", "NodeName=n1 CPUs=4 RealMemory=4096"], policy);
    wait_for_reason(&sandbox, first, "BadConstraints");
    sandbox.run_checked(&format!("scontrol update JobId={first} Features="));
    sandbox.release_barrier("go");
    sandbox.wait_for_empty_queue();
}

#[test]
fn multi_partition_job_runs_in_a_partition_that_accepts_it() {
    let policy = "[partitions.short]\ndefault = true\nmax_time = '1h'\n[partitions.long]";
    let sandbox = Sandbox::with_policy(NODE, policy);
    let job = sandbox.submit_job("-H -p short,long -t 2:00:00", "echo $SLURM_JOB_PARTITION > ran");
    sandbox.run_shell("sbatch -t 2:00:00 --wrap true").assert_failure("partition short allows 1 h");
    sandbox
        .run_shell(&format!("scontrol update JobId={job} Partition=short"))
        .assert_failure("allows 1 h");
    sandbox.run_checked(&format!("scontrol release {job}"));
    sandbox.wait_for_text("ran", "long");
}

#[test]
fn job_requeues_itself_and_keeps_its_id() {
    let sandbox = Sandbox::with_node(NODE);
    let script = "echo $SLURM_JOB_ID ${SLURM_RESTART_COUNT:-0}
        [ $SLURM_RESTART_COUNT ] || { scontrol requeue $SLURM_JOB_ID; wait_until never; }";
    let job = sandbox.submit_job("--open-mode=append -o log", script);
    sandbox.wait_for_state(job, Completed);
    let log = sandbox.read_file("log");
    assert!(log.starts_with("1 0\n") && log.ends_with("\n1 1"), "{log}");
    assert_eq!(sandbox.run_checked("sacct -nXDP -o JobID,State"), "1|REQUEUED\n1|COMPLETED");

    let no_requeue = sandbox.submit_job("--no-requeue", "false");
    sandbox.wait_for_state(no_requeue, Failed);
    sandbox
        .run_shell(&format!("scontrol requeue {no_requeue}"))
        .assert_failure("presently disabled");
    sandbox.run_checked(&format!("scontrol requeuehold {job}"));
    wait_for(|| sandbox.run_checked("squeue -ho %r"), |reason| reason.starts_with("JobHeld"));
}

#[test]
fn drained_node_and_reservation_keep_jobs_pending() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.run_checked("scontrol update NodeName=n1 State=drain Reason='new fan'");
    assert_eq!(sandbox.run_checked("sinfo -hR -o '%N %T %E'"), "n1 drained new fan");
    let job = sandbox.submit_job("-t 2:00:00", "true");
    wait_for_reason(&sandbox, job, "ReqNodeNotAvail");

    sandbox.run_checked(
        "scontrol create res Reservation=fw Start=now+1hour Duration=30 Flags=maint Nodes=ALL",
    );
    sandbox.run_checked(
        "scontrol update NodeName=n1 State=resume; scontrol update Reservation=fw Duration=45",
    );
    assert!(
        sandbox.run_checked("scontrol show res fw").contains("Duration=00:45:00\n   Nodes=n1 ")
    );
    assert!(sandbox.run_checked(&format!("scontrol show job {job}")).contains("maintenance"));
    sandbox.run_checked("scontrol delete reservation=fw");
    sandbox.wait_for_state(job, Completed);
    sandbox
        .run_shell("scontrol create res Start=now Duration=30 Users=bin")
        .assert_failure("Flags=MAINT");
}

#[test]
fn reconfigure_applies_a_valid_file_and_reports_the_line_of_an_error() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.set_policy("[partitions.day]\nmax_time = '1d'");
    assert_eq!(sandbox.run_checked("scontrol reconfigure; sinfo -ho '%P %l'"), "day* 1-00:00:00");
    sandbox.set_policy("[partitions.week]\nmax_tim = '7d'");
    sandbox.run_shell("scontrol reconfigure").assert_failure("line 2");
    assert_eq!(sandbox.run_checked("sinfo -ho %R"), "day");
}
