//! Recovery from killed daemons, lost replies, reboots and a full disk.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs, thread};

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, prlimit};
use slotwise_api::{Action, ChangeJobs, Client, Filter, GetCluster, JobView, ListHistory, Submit};
use slotwise_core::{Array, Job, JobId, TaskSet};
use slotwise_model::JobState::{Cancelled, Completed, Completing, Failed, NodeFail, Running};
use slotwise_model::{Exit, LaunchOptions, Payload};

use crate::harness::{CommandOutput, Sandbox, wait_for, wait_until};

fn has_exited(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
}

#[test]
fn after_sigkill_jobs_are_adopted_exits_are_recorded_and_pending_jobs_run_once() {
    let mut sandbox = Sandbox::with_node("CPUs=2 RealMemory=4000 Gres=gpu:2");
    let long = sandbox.submit_job("-c1 -G1", "echo $CUDA_VISIBLE_DEVICES >> long; wait_until go");
    let failing = sandbox.submit_job("-c1", "echo $$ > pid; wait_until fail; exit 3");
    let pending = sandbox.submit_job("-c1 -G1", "echo $CUDA_VISIBLE_DEVICES >> waiting");
    let pid = wait_for(|| sandbox.read_file("pid"), |pid| !pid.is_empty());
    sandbox.wait_for_text("long", "0");
    sandbox.kill_daemon();
    sandbox.release_barrier("fail");
    wait_until("the job has exited", || has_exited(&pid));
    let exited = slotwise_model::now();
    wait_until("time has passed", || slotwise_model::now().0 > exited.0 + 1);
    let restarted = slotwise_model::now();
    sandbox.start_daemon();

    let end = sandbox.wait_for_state(failing, Failed).end.clone().unwrap();
    assert_eq!(end.exit, Exit { code: 3, signal: 0 });
    assert!(end.time < restarted);
    sandbox.wait_for_state(pending, Completed);
    assert_eq!(sandbox.get_job(long).state, Running);
    sandbox.release_barrier("go");
    sandbox.wait_for_state(long, Completed);
    assert_eq!((sandbox.read_file("long"), sandbox.read_file("waiting")), ("0".into(), "1".into()));
}

#[test]
fn allocation_that_ends_while_the_daemon_is_down_keeps_its_status() {
    let mut sandbox = Sandbox::with_node("CPUs=2 RealMemory=4000");
    let clients = [("srun", 0), ("salloc", 4)].map(|(command, status)| {
        let line =
            format!("{command} -c1 sh -c 'echo up > {command}; wait_until go; exit {status}'");
        let client = sandbox.build_shell(&line).spawn().unwrap();
        sandbox.wait_for_text(command, "up");
        client
    });
    sandbox.kill_daemon();
    sandbox.release_barrier("go");
    assert_eq!(clients.map(|mut client| client.wait().unwrap().code()), [Some(0), Some(4)]);
    sandbox.start_daemon();
    sandbox.wait_for_state(JobId(1), Completed);
    assert_eq!(
        sandbox.wait_for_state(JobId(2), Failed).end.clone().unwrap().exit,
        Exit { code: 4, signal: 0 }
    );
}

#[test]
fn job_being_cancelled_during_a_crash_ends_as_cancelled() {
    let mut sandbox = Sandbox::with_node("CPUs=1 RealMemory=4000");
    let job = sandbox.submit_job("", "trap '' TERM; echo up > out; wait_until go");
    sandbox.wait_for_text("out", "up");
    sandbox.run_checked("scancel 1");
    sandbox.kill_daemon();
    sandbox.start_daemon();
    assert_eq!(sandbox.get_job(job).state, Completing);
    sandbox.release_barrier("go");
    sandbox.wait_for_state(job, Cancelled);
}

#[test]
fn submission_retried_after_a_lost_reply_creates_one_job() {
    let sandbox = Sandbox::with_node("CPUs=1 RealMemory=4000");
    fs::create_dir(sandbox.resolve_path("proxy")).unwrap();
    let proxy = UnixListener::bind(sandbox.resolve_path("proxy/socket")).unwrap();
    let daemon = sandbox.resolve_path("home/socket");
    let relay = thread::spawn(move || {
        for deliver in [false, true] {
            let (mut client, mut daemon) =
                (proxy.accept().unwrap().0, UnixStream::connect(&daemon).unwrap());
            let (mut from, mut to) = (client.try_clone().unwrap(), daemon.try_clone().unwrap());
            thread::spawn(move || std::io::copy(&mut from, &mut to));
            let mut reply = [0; 4096];
            let length = daemon.read(&mut reply).unwrap();
            assert!(reply.starts_with(b"HTTP/1.1 200"));
            client.write_all(&reply[..if deliver { length } else { 0 }]).unwrap();
            client.shutdown(std::net::Shutdown::Both).unwrap();
        }
    });
    let mut sbatch = sandbox.build_shell("sbatch --parsable --wrap 'echo ran >> out'");
    sbatch.env("SLOTWISE_HOME", sandbox.resolve_path("proxy"));
    assert_eq!(CommandOutput::capture(sbatch).assert_success(), "1");
    relay.join().unwrap();
    sandbox.wait_for_empty_queue();
    assert_eq!(sandbox.read_file("out"), "ran");
    assert_eq!(sandbox.submit_job("", "true"), JobId(2));
}

#[test]
fn reboot_requeues_running_jobs_unless_no_requeue() {
    let mut sandbox = Sandbox::with_node("CPUs=2 RealMemory=4000");
    let script = "echo $$ $PPID > pids.$SLURM_JOB_ID; exec wait_until go";
    let (requeued, no_requeue) =
        (sandbox.submit_job("", script), sandbox.submit_job("--no-requeue", script));
    let pids = || format!("{} {}", sandbox.read_file("pids.1"), sandbox.read_file("pids.2"));
    let pids = wait_for(pids, |pids| pids.split_whitespace().count() == 4);
    sandbox.kill_daemon();
    for pid in pids.split(' ').rev() {
        let _ = kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), Signal::KILL);
        wait_until("the process is gone", || has_exited(pid));
    }
    sandbox.set_boot_id("00000002");
    sandbox.release_barrier("go");
    sandbox.start_daemon();
    sandbox.wait_for_state(no_requeue, NodeFail);
    sandbox.wait_for_state(requeued, Completed);
    assert_eq!(
        sandbox.get_runs(requeued).iter().map(|run| run.state).collect::<Vec<_>>(),
        [NodeFail, Completed]
    );
}

#[test]
fn full_disk_rejects_new_jobs_and_loses_none() {
    let mut sandbox = Sandbox::with_node("CPUs=1 RealMemory=4000");
    let running = sandbox.submit_job("", "echo up > out; wait_until go");
    let pending = sandbox.submit_job("", "echo ran >> waiting");
    sandbox.wait_for_text("out", "up");
    let (daemon, original_limit) =
        (Pid::from_raw(sandbox.daemon_pid() as i32), getrlimit(Resource::Fsize));
    prlimit(daemon, Resource::Fsize, Rlimit { current: Some(0), ..original_limit }).unwrap();

    sandbox
        .run_shell("sbatch --wrap 'echo ran >> refused'")
        .assert_failure("cannot use its state file");
    sandbox.release_barrier("go");
    sandbox.wait_for_state(running, Completed);
    assert_eq!(sandbox.get_reason_code(pending), "JobLaunchFailure");

    prlimit(daemon, Resource::Fsize, original_limit).unwrap();
    sandbox.wait_for_state(pending, Completed);
    sandbox.kill_daemon();
    sandbox.start_daemon();
    let all = sandbox.create_client().call(&ListHistory::default()).unwrap().0;
    let all: Vec<_> = all.iter().map(|job| (job.job.id, job.state)).collect();
    assert_eq!(all, [(running, Completed), (pending, Completed)]);
    assert_eq!(
        (sandbox.read_file("waiting"), sandbox.read_file("refused")),
        ("ran".into(), "".into())
    );
}

/// A job that a client submitted, and the actions requested on it since, acknowledged or not.
#[derive(Debug, Default)]
struct SubmittedJob {
    name: String,
    tasks: usize,
    cancelled: bool,
    requeues: u32,
}

/// For a long run: `SLOTWISE_KILLS=1000 SLOTWISE_SEED=7 cargo test --test cli random_kills`.
#[test]
fn random_kills_lose_no_job_run_none_twice_and_leak_nothing() {
    let read_setting = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (kills, seed): (u64, u64) =
        (read_setting("SLOTWISE_KILLS", 12), read_setting("SLOTWISE_SEED", 1));
    let mut sandbox = Sandbox::with_node("CPUs=4 RealMemory=4000 Gres=gpu:2");
    let (done, work) = (AtomicBool::new(false), sandbox.resolve_path("work"));
    let mut supervisors_killed = 0;
    let submissions: BTreeMap<JobId, SubmittedJob> = thread::scope(|scope| {
        let clients = [1, 2, 3].map(|number| {
            let (client, done, work) = (sandbox.create_client(), &done, work.clone());
            scope.spawn(move || generate_load(client, work, seed * 4 + number, done))
        });
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..kills {
            thread::sleep(Duration::from_micros(rng.u64(..120_000)));
            let supervisor =
                rng.choice(list_children(sandbox.daemon_pid())).filter(|_| rng.u8(..4) == 0);
            supervisors_killed +=
                supervisor.map_or(0, |pid| kill_process(pid, Signal::KILL).map_or(0, |()| 1));
            sandbox.kill_daemon();
            sandbox.start_daemon();
        }
        done.store(true, Ordering::Relaxed);
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    sandbox.wait_for_empty_queue();

    let history = ListHistory { earlier_runs: true, ..ListHistory::default() };
    let runs = sandbox.create_client().call(&history).unwrap().0;
    let lost_count = check_runs(&submissions, &runs, &sandbox.read_file("ran"));
    assert!(
        lost_count <= supervisors_killed,
        "{lost_count} runs were lost with {supervisors_killed} supervisors"
    );
    let node = sandbox.create_client().call(&GetCluster {}).unwrap().nodes.remove(0);
    assert_eq!(node.free, node.node.capacity());
    assert_eq!(sandbox.run_checked("srun -c4 -G2 printenv CUDA_VISIBLE_DEVICES"), "0,1");
    sandbox.stop_daemon();
    sandbox.start_daemon();
    // A daemon keeps one spare supervisor, and removes the files of those that have exited.
    let count_entries = |directory| fs::read_dir(sandbox.resolve_path(directory)).unwrap().count();
    wait_for(
        || ["home/jobs", "home/state/supervisors"].map(count_entries),
        |counts| *counts == [1, 1],
    );
    let jobs = submissions.len();
    println!(
        "{kills} kills, {supervisors_killed} supervisors, {jobs} jobs, {} runs, {lost_count} failed",
        runs.len()
    );
}

fn list_children(parent: u32) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).unwrap().flatten();
    let lists: String =
        threads.flat_map(|it| fs::read_to_string(it.path().join("children"))).collect();
    lists.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}

fn generate_load(
    mut client: Client,
    work: std::path::PathBuf,
    seed: u64,
    done: &AtomicBool,
) -> BTreeMap<JobId, SubmittedJob> {
    let (mut rng, mut submissions) =
        (fastrand::Rng::with_seed(seed), BTreeMap::<JobId, SubmittedJob>::new());
    for count in (0..).take_while(|_| !done.load(Ordering::Relaxed)) {
        thread::sleep(Duration::from_millis(rng.u64(..40)));
        let recent = submissions.iter_mut().nth_back(rng.usize(..3)).filter(|_| rng.u8(..3) == 0);
        if let Some((&id, job)) = recent {
            let action = if rng.bool() { Action::Cancel } else { Action::Requeue { hold: false } };
            job.cancelled |= action == Action::Cancel;
            job.requeues += u32::from(action != Action::Cancel);
            let _ = client.call(&ChangeJobs { filter: Filter::from_job(id), action });
            continue;
        }
        let (name, tasks) = (format!("{seed}-{count}"), if rng.u8(..4) == 0 { 3 } else { 1 });
        let array =
            (tasks > 1).then(|| Array { tasks: TaskSet::from_range(1, 3, 1), throttle: None });
        let mut job = Job { name: name.as_str().into(), array, ..Job::default() };
        job.request.gpus = rng.u16(..4) / 3;
        let script =
            "#!/bin/sh\necho $SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0} >> ran; exec sleep 0.01\n";
        let payload = Payload { script: Some(script.into()), ..Payload::default() };
        let (work_dir, stdout) = (work.clone().into(), Some("/dev/null".into()));
        let options = LaunchOptions { work_dir, stdout, ..LaunchOptions::default() };
        if let Ok(submitted) = client.submit(Submit { job, details: options, payload, token: None })
        {
            submissions
                .insert(submitted.id, SubmittedJob { name, tasks, ..SubmittedJob::default() });
        }
    }
    submissions
}

/// Returns the number of failed runs. Each must be explained by a killed supervisor.
fn check_runs(
    submissions: &BTreeMap<JobId, SubmittedJob>,
    runs: &[JobView],
    start_log: &str,
) -> usize {
    let mut starts = BTreeMap::<&str, u32>::new();
    start_log.lines().for_each(|run| *starts.entry(run).or_default() += 1);
    assert!(starts.values().all(|&count| count == 1), "a run began twice: {starts:?}");
    assert!(!submissions.is_empty());
    let runs_by_job: Vec<&[JobView]> = runs.chunk_by(|a, b| a.job.id == b.job.id).collect();
    assert_eq!(runs_by_job.len(), submissions.len(), "a job was lost, or duplicated");
    for (runs, (id, submission)) in runs_by_job.into_iter().zip(submissions) {
        for run in runs {
            assert_eq!((run.job.id, &*run.name), (*id, &*submission.name));
            assert!(run.restarts <= submission.requeues, "{submission:?} {run:?}");
            assert!(run.state != Cancelled || submission.cancelled, "{submission:?} {run:?}");
            let has_started = starts.remove(&*format!("{}.{}", run.raw_id, run.restarts)).is_some();
            assert!(has_started || run.state != Completed, "it completed without running: {run:?}");
            assert!(!has_started || run.run.is_some(), "it ran unrecorded: {run:?}");
        }
        let first_runs = runs.iter().filter(|run| run.restarts == 0);
        let tasks: usize =
            first_runs.map(|run| run.array.as_ref().map_or(1, |it| it.tasks.len())).sum();
        assert_eq!(tasks, submission.tasks, "{submission:?} {runs:?}");
    }
    assert!(starts.is_empty(), "runs missing from the history: {starts:?}");
    runs.iter().filter(|run| run.state == Failed).count()
}
