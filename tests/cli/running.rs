//! Job environment, limit enforcement and cleanup.

use std::fs;

use slotwise_api::JobView;
use slotwise_model::{Exit, JobState};

use crate::harness::{Sandbox, User, wait_for, wait_until};

const NODE: &str = "NodeName=n1 CPUs=8 RealMemory=8000 Gres=gpu:2";
/// `sbatch --time` has minute resolution, so a limit of seconds must come from a partition.
const SHORT_TIMEOUT_POLICY: &str =
    "jobs.kill_wait = 1\npartitions = { main.default = true, brief.max_time = 3 }";
/// Spawns a process that shares no parent, process group or session with the job, and ignores
/// SIGTERM.
pub const DETACH_SCRIPT: &str = r#"(setsid env -i sh -c 'trap "" TERM; echo $$ > $0; exec sleep 100' \
    escaped-$SLURM_JOB_ID &); wait_until escaped-$SLURM_JOB_ID"#;
/// Allocates about 100 MB and blocks.
pub const ALLOCATE_SCRIPT: &str = "dd if=/dev/zero bs=100M count=1 2>/dev/null | wait_until fed";

pub fn get_end_cause(job: &JobView) -> String {
    job.end.as_ref().and_then(|end| end.cause.clone()).unwrap_or_default()
}

/// A zombie counts as dead, because a container's init may never reap it.
pub fn is_alive(pid: &str) -> bool {
    assert!(pid.parse::<u32>().is_ok(), "{pid:?} is not a process id");
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// Waits until the file `name` in `work` is non-empty, and returns its contents.
pub fn wait_for_file(sandbox: &Sandbox, name: &str) -> String {
    wait_for(|| sandbox.read_file(name), |text| !text.is_empty())
}

#[test]
fn job_gets_its_arguments_directory_files_and_variables() {
    let sandbox = Sandbox::with_node(NODE);
    let report = r#"echo "$1|${PWD##*/}|$(umask)|$(cat)|$KEPT|${SLURM_NTASKS-unset}|\
$SLURM_JOB_NAME $SLURM_JOB_NODELIST $SLURM_CPUS_PER_TASK $SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_MAX|\
$((SLURM_TASK_PID - $$))"; echo oops >&2"#;
    sandbox.install_script("report", &format!("#!/bin/sh\n{report}"));
    sandbox.run_checked(
        "mkdir there; echo fed > there/in; umask 027; KEPT='a b' sbatch -W -J fit -c 2 -a 7 \
            -D there -i in -o logs/%x-%A_%3a.out -e %N.err ../bin/report 'one word'",
    );
    assert_eq!(
        sandbox.read_file("there/logs/fit-1_007.out"),
        "one word|there|0027|fed|a b|unset|fit n1 2 7/7|0"
    );
    assert_eq!(sandbox.read_file("there/n1.err"), "oops");
}

#[test]
fn jobs_and_steps_inherit_ulimits_and_umask() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox
        .install_script("show", "#!/bin/sh\necho $(ulimit -s) $(ulimit -n) $(umask) $(ulimit -t)");
    sandbox.run_checked(
        "ulimit -Ss 4000; ulimit -Sn 300; ulimit -St 500; umask 022
            sbatch -W -o out --wrap 'show; ulimit -Ss 6000; umask 077; srun show'",
    );
    assert_eq!(sandbox.read_file("out"), "4000 300 0022 unlimited\n6000 300 0077 unlimited");
}

#[test]
fn job_sees_only_its_allocated_gpus() {
    let sandbox = Sandbox::with_node(NODE);
    let script = "echo [${CUDA_VISIBLE_DEVICES-unset}]; wait_until go";
    sandbox.submit_job("--gres=gpu:1 -c 1 -o first", script);
    sandbox.submit_job("--gres=gpu:1 -c 1 -o second", script);
    sandbox.submit_job("--export=ALL,CUDA_VISIBLE_DEVICES=1 -o third", script);
    assert_eq!(
        ["first", "second", "third"].map(|name| wait_for_file(&sandbox, name)),
        ["[0]", "[1]", "[]"]
    );
}

#[test]
fn job_that_cannot_start_fails_with_the_cause() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.install_script("odd", "#!/no/such/python\n");
    for (command, message) in [
        (
            "-D /no/such/directory --wrap true",
            "cannot change to directory /no/such/directory: No such file",
        ),
        ("-o /dev/null/out --wrap true", "cannot write to /dev/null/out: Not a directory"),
        ("-i missing --wrap true", "cannot read missing: No such file"),
        ("../bin/odd", "cannot run the interpreter /no/such/python: No such file"),
    ] {
        let id = sandbox.run_checked(&format!("sbatch --parsable {command}")).parse().unwrap();
        let job = sandbox.wait_for_state(slotwise_core::JobId(id), JobState::Failed);
        assert!(get_end_cause(&job).contains(message), "{job:?}");
    }
}

#[test]
fn job_blocked_on_a_fifo_can_be_cancelled() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.run_checked("mkfifo pipe");
    let job = sandbox.submit_job("-o pipe", "true");
    sandbox.wait_for_state(job, JobState::Running);
    sandbox.run_checked(&format!("scancel {job}"));
    sandbox.wait_for_state(job, JobState::Cancelled);
}

#[test]
fn tasks_of_an_array_each_get_the_script_even_if_one_removes_it() {
    let sandbox = Sandbox::with_node("CPUs=1");
    sandbox.run_checked(r#"sbatch -W -a 1-4 --wrap 'echo ran >> log; rm -f "$0"'"#);
    assert_eq!(sandbox.read_file("log").lines().count(), 4);
}

#[test]
fn timeout_sends_the_warning_signal_then_sigterm_then_sigkill() {
    let sandbox = Sandbox::with_policy(NODE, SHORT_TIMEOUT_POLICY);
    let script = "trap 'echo USR1 >> log' USR1; trap 'echo TERM >> log' TERM; while :; do sleep 0.05 || :; done";
    let job = sandbox.submit_job("-p brief --signal=B:USR1@1 -o out", script);
    let ended = sandbox.wait_for_state(job, JobState::Timeout);
    assert_eq!(ended.end.as_ref().unwrap().exit, Exit { code: 0, signal: 9 });
    assert_eq!(sandbox.read_file("log"), "USR1\nTERM");
    assert!(
        sandbox.read_file("out").contains("DUE TO TIME LIMIT ***"),
        "{}",
        sandbox.read_file("out")
    );
}

#[test]
fn no_process_survives_completion_cancellation_or_timeout() {
    let sandbox = Sandbox::with_policy(NODE, SHORT_TIMEOUT_POLICY);
    let blocking_script = format!("{DETACH_SCRIPT}; wait_until never");
    let jobs = [
        (sandbox.submit_job("", DETACH_SCRIPT), JobState::Completed),
        (sandbox.submit_job("", &blocking_script), JobState::Cancelled),
        (sandbox.submit_job("-p brief", &blocking_script), JobState::Timeout),
    ];
    let pids = jobs.map(|(job, _)| wait_for_file(&sandbox, &format!("escaped-{job}")));
    sandbox.run_checked(&format!("scancel {}", jobs[1].0));
    for ((job, state), pid) in jobs.into_iter().zip(pids) {
        sandbox.wait_for_state(job, state);
        assert!(!is_alive(&pid), "{state:?}");
    }
}

#[test]
fn job_with_a_killed_supervisor_is_cleaned_up_and_not_rerun() {
    let sandbox = Sandbox::with_node(NODE);
    let job =
        sandbox.submit_job("", "echo ran >> log; env -i sleep 100 & echo $PPID $! > pids; wait");
    let pids = wait_for_file(&sandbox, "pids");
    let (supervisor, child) = pids.split_once(' ').unwrap();
    sandbox.run_checked(&format!("kill -9 {supervisor}"));
    assert!(get_end_cause(&sandbox.wait_for_state(job, JobState::Failed)).contains("supervisor"));
    assert!(!is_alive(child));
    assert_eq!(sandbox.read_file("log"), "ran");
}

#[test]
fn only_an_explicit_memory_request_is_enforced() {
    let sandbox = Sandbox::with_node("CPUs=8 RealMemory=240");
    let over_limit = sandbox.submit_job("--mem=30 -o out", ALLOCATE_SCRIPT);
    sandbox.submit_job("", ALLOCATE_SCRIPT);
    sandbox.wait_for_state(over_limit, JobState::OutOfMemory);
    assert!(
        sandbox.read_file("out").contains("ran out of memory (it may use 30 MB"),
        "{}",
        sandbox.read_file("out")
    );
    let short_job = sandbox.submit_job("", "sleep 1.5");
    sandbox.wait_for_state(short_job, JobState::Completed);
    assert_eq!(sandbox.run_checked("squeue -h -o %T"), "RUNNING");
}

#[test]
fn shared_memory_of_forked_workers_is_counted_once() {
    let sandbox = Sandbox::with_node(NODE);
    let script = "big=$(head -c 20000000 /dev/zero | tr '\\0' x)
                  for worker in 1 2 3 4 5 6 7 8 9 10; do (sleep 2; true) & done; wait";
    let usage = sandbox
        .wait_for_state(sandbox.submit_job("--mem=120", script), JobState::Completed)
        .end
        .clone()
        .unwrap()
        .usage;
    assert!((19_000..120_000).contains(&usage.peak_memory_kb.unwrap()), "{usage:?}");
    assert!(usage.user_cpu_ms.unwrap() + usage.system_cpu_ms.unwrap() > 10, "{usage:?}");
    assert_eq!(usage.gpu_busy, None);
}

#[test]
fn cpu_time_includes_orphaned_processes() {
    let sandbox = Sandbox::with_node(NODE);
    // The orphan spins until the kernel stops it, and `cat` waits for that.
    let script = "(setsid sh -c 'ulimit -t 1; while :; do :; done' &) | cat";
    let job = sandbox.wait_for_state(sandbox.submit_job("", script), JobState::Completed);
    let usage = job.end.as_ref().unwrap().usage;
    assert!(usage.user_cpu_ms.unwrap() + usage.system_cpu_ms.unwrap() > 500, "{usage:?}");
}

#[test]
fn jobs_with_explicit_cpus_are_bound_to_distinct_cpus() {
    let sandbox = Sandbox::new().with_daemon(&[], "");
    assert_ne!(sandbox.run_checked("nproc"), "1", "this test needs at least 2 CPUs");
    let script = "sed -n 's/Cpus_allowed_list:.//p' /proc/self/status; wait_until go";
    let jobs = [sandbox.submit_job("-c 1", script), sandbox.submit_job("-c 1", script)];
    let cpus: [u32; 2] =
        jobs.map(|job| wait_for_file(&sandbox, &format!("slurm-{job}.out")).parse().unwrap());
    assert_ne!(cpus[0], cpus[1]);
}

#[test]
fn hooks_run_around_each_job_and_a_failing_prolog_fails_it() {
    let sandbox = Sandbox::new();
    let log = sandbox.resolve_path("work/log");
    let log_script = format!(
        "#!/bin/sh\necho $SLURM_SCRIPT_CONTEXT $SLURM_JOB_NAME $SLURM_JOB_EXIT_CODE2 $SECRET >> {}\n",
        log.display()
    );
    let prolog = sandbox.install_script(
        "prolog",
        &format!("{log_script}[ $SLURM_JOB_NAME = good ] || {{ echo no scratch; exit 4; }}"),
    );
    let epilog = sandbox.install_script("epilog", &format!("{log_script}exit 5"));
    let sandbox =
        sandbox.with_daemon(&[], &format!("[jobs]\nprolog = {prolog:?}\nepilog = {epilog:?}\n"));
    sandbox.wait_for_state(
        sandbox.submit_job("-J good --export=ALL,SECRET=x", "echo job >> log; exit 3"),
        JobState::Failed,
    );
    let bad =
        sandbox.wait_for_state(sandbox.submit_job("-J bad", "echo job >> log"), JobState::Failed);
    assert!(get_end_cause(&bad).contains("the prolog exited with code 4: no scratch"), "{bad:?}");
    assert_eq!(
        sandbox.read_file("log"),
        "prolog_slurmd good\njob\nepilog_slurmd good 3:0\nprolog_slurmd bad\nepilog_slurmd bad 0:0"
    );
    wait_until("the log has the epilog's failure", || {
        sandbox.read_log().contains("the epilog exited with code 5")
    });
}

#[test]
#[ignore = "needs root"]
fn site_job_runs_as_its_owner_and_inherits_nothing_from_the_daemon() {
    let sandbox = Sandbox::with_site_daemon(NODE, "");
    let script = "id -u; id -G; echo $HOME ${LD_LIBRARY_PATH-none}; cd /proc/self/fd; echo ?";
    let job = sandbox.submit_job_as(User::Bin, "--export=NONE -o made/out", script);
    sandbox.wait_for_state(job, JobState::Completed);
    // The last descriptor is that of the listing itself.
    assert_eq!(sandbox.read_file("made/out"), "2\n2\n/bin none\n0 1 2 3");
    assert_eq!(sandbox.run_checked("stat -c %U made made/out"), "bin\nbin");
}

#[test]
#[ignore = "needs root"]
fn site_cancellation_kills_only_the_processes_of_that_job() {
    let sandbox = Sandbox::with_site_daemon(NODE, SHORT_TIMEOUT_POLICY);
    let blocking_script = format!("{DETACH_SCRIPT}; wait_until never");
    let jobs = [User::Bin, User::Bin, User::Daemon]
        .map(|user| sandbox.submit_job_as(user, "", &blocking_script));
    let outside = sandbox
        .run_shell_as(User::Bin, "wait_until never > /dev/null 2>&1 & echo $!")
        .assert_success();
    let [cancelled, same_user, other_user] =
        jobs.map(|job| wait_for_file(&sandbox, &format!("escaped-{job}")));
    sandbox
        .run_shell_as(User::Daemon, &format!("kill -9 {cancelled}"))
        .assert_failure("not permitted");
    sandbox.run_shell_as(User::Bin, &format!("scancel {}", jobs[0])).assert_success();
    sandbox.wait_for_state(jobs[0], JobState::Cancelled);
    assert_eq!(
        [cancelled, same_user, other_user, outside].map(|pid| is_alive(&pid)),
        [false, true, true, true]
    );
}

#[test]
#[ignore = "needs root"]
fn site_job_has_only_the_file_access_of_its_owner() {
    let sandbox = Sandbox::with_site_daemon(NODE, "");
    sandbox.run_checked("umask 077; echo secret > private; mkdir closed; ln -s private link");
    for options in ["-o private", "-o link", "-i private", "-D closed", "-o closed/new"] {
        let job = sandbox
            .wait_for_state(sandbox.submit_job_as(User::Bin, options, "cat"), JobState::Failed);
        assert!(get_end_cause(&job).contains("Permission denied"), "{options}: {job:?}");
    }
    assert_eq!(sandbox.read_file("private"), "secret");
}

#[test]
#[ignore = "needs root"]
fn site_denies_other_users_the_job_script_and_step_socket() {
    let sandbox = Sandbox::with_site_daemon(NODE, "");
    let job = sandbox.submit_job_as(
        User::Bin,
        "-o out",
        "echo $0 $$ $SLOTWISE_STEP_SOCKET; wait_until go",
    );
    let output = wait_for_file(&sandbox, "out");
    let [script, pid, socket] = output.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{output}")
    };
    let step = format!("SLURM_JOB_ID={job} SLOTWISE_STEP_SOCKET={socket} srun id -u");
    assert_eq!(sandbox.run_shell_as(User::Bin, &step).assert_success(), "2");
    assert!(
        sandbox
            .run_shell_as(User::Bin, &format!("cat {script}"))
            .assert_success()
            .contains("wait_until go")
    );
    sandbox.run_shell_as(User::Daemon, &step).assert_failure("permission denied");
    for file in [script, &format!("/proc/{pid}/environ")] {
        sandbox
            .run_shell_as(User::Daemon, &format!("cat {file}"))
            .assert_failure("Permission denied");
    }
}

#[test]
#[ignore = "needs root"]
fn site_enforces_default_cpu_and_memory_limits() {
    let sandbox = Sandbox::with_site_daemon("CPUs=8 RealMemory=240", "");
    let job = sandbox.submit_job_as(User::Bin, "-o out", &format!("nproc; {ALLOCATE_SCRIPT}"));
    sandbox.wait_for_state(job, JobState::OutOfMemory);
    assert_eq!(sandbox.read_file("out").lines().next(), Some("1"));
}
