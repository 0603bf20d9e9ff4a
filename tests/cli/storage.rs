//! Backups, restores, and state files and directories that are damaged or deleted.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use slotwise_api::{GetCluster, ListHistory};
use slotwise_core::JobId;
use slotwise_model::JobState::{self, Completed, NodeFail, Pending, Running};

use crate::harness::{Sandbox, wait_for, wait_until};

const NODE: &str = "NodeName=box CPUs=2 RealMemory=4000 Gres=gpu:2";
const STATE_FILE: &str = "home/state/slotwise.db";
const PAGE_BYTES: usize = 2048;
/// Logs each start, and each end that is not a kill.
const LOGGED_SCRIPT: &str = "echo start >> long; wait_until go; echo end >> long";

fn list_states(sandbox: &Sandbox) -> Vec<(u64, JobState)> {
    let history = sandbox.create_client().call(&ListHistory::default()).unwrap().0;
    history.iter().map(|view| (view.job.id.0, view.state)).collect()
}

#[track_caller]
fn assert_held_by_restore(sandbox: &Sandbox, job: JobId) {
    sandbox.wait_for_state(job, Pending);
    assert_eq!(sandbox.get_reason_code(job), "JobHeldUser");
    let explanation = sandbox.run_checked(&format!("slotwise why {job} | tr -s ' \n' ' '"));
    assert!(explanation.contains("restored from a backup"), "{explanation}");
}

#[test]
fn state_file_alone_is_complete_after_stop() {
    let mut sandbox = Sandbox::with_node(NODE);
    // `sacct` leaves a read connection open.
    sandbox.run_checked("sbatch -W --wrap true; sacct; sbatch --hold --wrap true");
    sandbox.stop_daemon();

    let copy = Sandbox::new();
    fs::create_dir(copy.resolve_path("home/state")).unwrap();
    fs::copy(sandbox.resolve_path(STATE_FILE), copy.resolve_path(STATE_FILE)).unwrap();
    let copy = copy.with_daemon(&["--node", NODE], "");
    assert_eq!(list_states(&copy), [(1, Completed), (2, Pending)]);
    assert_eq!(copy.submit_job("", "true"), JobId(3));
}

#[test]
fn restore_holds_jobs_that_may_have_run_and_reuses_no_id() {
    let mut sandbox = Sandbox::with_node(NODE);
    let continuing = sandbox.submit_job("-c1", LOGGED_SCRIPT);
    let ending = sandbox.submit_job("-c1", "echo ran >> ending; wait_until first");
    let pending = sandbox.submit_job("-c1", "echo ran >> pending");
    let array = sandbox.submit_job("-c1 -a 1-2", "echo ran >> array");
    sandbox.wait_for_text("ending", "ran");
    sandbox.run_checked("slotwise backup saved.db");
    sandbox.release_barrier("first");
    sandbox.wait_for_text("array", "ran\nran");
    sandbox.run_checked("sbatch -W -c1 --wrap true");
    sandbox.run_shell("slotwise restore saved.db").assert_failure("`slotwise stop`");
    // A restart deletes the journals that hold the result of `ending`.
    sandbox.stop_daemon();
    sandbox.start_daemon();
    let count_supervisors =
        || fs::read_dir(sandbox.resolve_path("home/state/supervisors")).unwrap().count();
    wait_for(count_supervisors, |&count| count == 2);
    sandbox.stop_daemon();

    let report = sandbox.run_checked("slotwise restore saved.db");
    assert!(report.contains("after the backup: 2.") && report.contains("id is 7."), "{report}");
    assert!(sandbox.resolve_path("home/state/replaced-1.db").exists());
    sandbox.start_daemon();
    assert_eq!(sandbox.run_checked("sbatch -W --parsable -c1 --wrap true"), "7");
    [ending, pending, array].into_iter().for_each(|job| assert_held_by_restore(&sandbox, job));
    assert_eq!(sandbox.get_runs(ending)[0].state, NodeFail);
    assert_eq!([sandbox.read_file("ending"), sandbox.read_file("pending")], ["ran", "ran"]);

    sandbox.run_checked(&format!("scontrol release {pending}"));
    sandbox.wait_for_text("pending", "ran\nran");
    // A job that ran throughout is not held, even when it is requeued.
    assert_eq!(sandbox.get_job(continuing).state, Running);
    sandbox.run_checked(&format!("scontrol requeue {continuing}"));
    sandbox.wait_for_text("long", "start\nstart");
}

#[test]
fn job_that_started_after_the_backup_keeps_running_and_keeps_its_devices() {
    let mut sandbox = Sandbox::with_node(NODE);
    sandbox.run_checked("slotwise backup saved.db");
    sandbox.submit_job("-c1 -G1", LOGGED_SCRIPT);
    sandbox.wait_for_text("long", "start");
    sandbox.stop_daemon();
    sandbox.run_checked("slotwise restore saved.db");
    sandbox.start_daemon();

    assert_eq!(sandbox.run_checked("srun -c1 -G1 printenv CUDA_VISIBLE_DEVICES"), "1");
    let wide = sandbox.submit_job("-c2", "cat long > seen");
    assert_eq!(sandbox.get_job(wide).state, Pending);
    let nodes = sandbox.run_checked("slotwise nodes");
    assert!(nodes.contains("job 1 runs, but its start is not in the state file"), "{nodes}");
    sandbox.release_barrier("go");
    sandbox.wait_for_text("seen", "start\nend");
}

#[test]
fn released_job_waits_for_its_own_unrecorded_run() {
    let mut sandbox = Sandbox::with_node(NODE);
    let job = sandbox.submit_job("-c1 --hold", LOGGED_SCRIPT);
    sandbox.run_checked("slotwise backup saved.db; scontrol release 1");
    sandbox.wait_for_text("long", "start");
    sandbox.stop_daemon();
    sandbox.run_checked("slotwise restore saved.db");
    sandbox.start_daemon();

    sandbox.run_checked("scontrol release 1");
    wait_until("the start is refused", || sandbox.read_log().contains("has not ended"));
    assert_eq!(sandbox.read_file("long"), "start");
    sandbox.run_checked(&format!("scancel {job}"));
    sandbox.release_barrier("go");
    sandbox.wait_for_text("long", "start\nend");
}

#[test]
fn older_copy_installed_by_hand_is_treated_as_a_restore() {
    let mut sandbox = Sandbox::with_node(NODE);
    sandbox.run_checked("scontrol update node=box state=drain reason=test");
    let job = sandbox.submit_job("", "true");
    sandbox.run_checked("slotwise backup saved.db; scancel 1; sbatch --wrap true");
    sandbox.stop_daemon();
    sandbox.run_checked(&format!("rm ../{STATE_FILE}*; cp saved.db ../{STATE_FILE}"));
    sandbox.start_daemon();
    assert!(sandbox.read_log().contains("replaced with an older copy"));
    assert_held_by_restore(&sandbox, job);
    assert_eq!(sandbox.submit_job("", "true"), JobId(3));
}

#[test]
fn restore_on_a_new_machine_skips_the_ids_that_may_have_been_assigned() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.run_checked("sbatch -W --wrap true; slotwise backup 'file:my backup'");
    let backup = sandbox.resolve_path("work/file:my backup");
    assert_eq!(fs::metadata(&backup).unwrap().permissions().mode() & 0o777, 0o600);

    let other = Sandbox::new();
    other.run_checked(&format!("slotwise restore '{}'", backup.display()));
    let other = other.with_daemon(&["--node", NODE], "");
    assert_eq!(list_states(&other), [(1, Completed)]);
    assert_eq!(other.submit_job("", "true"), JobId(1_000_002));
}

#[test]
fn invalid_backup_or_destination_changes_nothing() {
    let mut sandbox = Sandbox::with_node(NODE);
    sandbox.run_checked("sbatch -W --wrap true; slotwise backup saved.db; echo text > text");
    sandbox.stop_daemon();
    sandbox.run_checked("head -c 5000 saved.db > truncated; touch empty");
    let original = fs::read(sandbox.resolve_path(STATE_FILE)).unwrap();
    for (arguments, expected) in [
        ("restore truncated", "cannot restore truncated: it is damaged"),
        ("restore text", "cannot restore text: it is damaged"),
        ("restore empty", "cannot restore empty: it is empty"),
        ("restore absent", "cannot restore absent: No such file"),
        ("restore .", "cannot restore .: Is a directory"),
        ("restore", "required"),
        ("backup text", "to text: the destination exists"),
        ("backup absent/saved.db", "to absent/saved.db: No such file"),
    ] {
        sandbox.run_shell(&format!("slotwise {arguments}")).assert_failure(expected);
    }
    assert!(fs::read(sandbox.resolve_path(STATE_FILE)).unwrap() == original);
    assert_eq!(sandbox.read_file("text"), "text");
    Sandbox::new().run_shell("slotwise backup saved.db").assert_failure("slotwise.db: No such");
}

#[test]
fn damaged_state_file_is_refused_unmodified_and_kills_no_job() {
    let mut sandbox = Sandbox::with_node(NODE);
    let job = sandbox.submit_job("", LOGGED_SCRIPT);
    sandbox.wait_for_text("long", "start");
    sandbox.run_checked("slotwise backup saved.db");
    sandbox.stop_daemon();
    let path = sandbox.resolve_path(STATE_FILE);
    let intact = fs::read(&path).unwrap();
    let assert_refused = |expected: &str| {
        let output = sandbox.run_shell("slotwise serve");
        output.assert_failure(&format!("cannot open {}: {expected}", path.display()));
        output.assert_failure("`slotwise restore BACKUP`");
    };

    let zero_page = |index: usize| {
        let mut bytes = intact.clone();
        bytes[index * PAGE_BYTES..][..PAGE_BYTES].fill(0);
        (bytes, "it is damaged")
    };
    let truncated = (intact[..3 * PAGE_BYTES].to_vec(), "it is damaged");
    let zeroed = (0..intact.len() / PAGE_BYTES).map(zero_page);
    for (bytes, expected) in zeroed.chain([truncated, (Vec::new(), "it is empty")]) {
        fs::write(&path, &bytes).unwrap();
        assert_refused(expected);
        assert!(fs::read(&path).unwrap() == bytes);
    }
    sandbox.run_shell("slotwise backup other.db").assert_failure("it is empty");
    sandbox.run_checked(&format!("rm ../{STATE_FILE}*"));
    assert_refused("it is missing");

    sandbox.run_checked("slotwise restore saved.db");
    sandbox.start_daemon();
    sandbox.release_barrier("go");
    sandbox.wait_for_state(job, Completed);
    assert_eq!(sandbox.read_file("long"), "start\nend");
}

#[test]
fn restore_without_a_backup_keeps_running_jobs_and_reuses_no_id() {
    let mut sandbox = Sandbox::with_node(NODE);
    sandbox.submit_job("", LOGGED_SCRIPT);
    sandbox.wait_for_text("long", "start");
    sandbox.stop_daemon();
    fs::write(sandbox.resolve_path(STATE_FILE), "").unwrap();
    sandbox.run_checked("slotwise restore --empty");
    sandbox.start_daemon();
    assert_eq!(sandbox.run_checked("sbatch -W --parsable --wrap true"), "2");
    sandbox.release_barrier("go");
    sandbox.wait_for_text("long", "start\nend");
}

#[test]
fn salvage_keeps_the_readable_jobs() {
    const JOB_COUNT: usize = 60;
    let mut sandbox = Sandbox::with_node(NODE);
    sandbox.run_checked(&format!("sbatch -W -o /dev/null -c1 -a 1-{JOB_COUNT} --wrap true"));
    let pending = sandbox.submit_job("--hold", "echo ran > out");
    sandbox.stop_daemon();
    let path = sandbox.resolve_path(STATE_FILE);
    let intact = fs::read(&path).unwrap();
    let count_records =
        |page: &[u8]| page.windows(10).filter(|text| text.starts_with(b"COMPLETED")).count();
    let pages = || intact.chunks(PAGE_BYTES).enumerate();
    // Neither the first page of jobs nor the last, which has the pending job.
    let (index, page) = pages().filter(|(_, page)| count_records(page) > 1).nth(3).unwrap();
    let mut damaged = intact.clone();
    damaged[index * PAGE_BYTES..][..PAGE_BYTES].fill(0);
    fs::write(&path, &damaged).unwrap();

    sandbox.run_shell("slotwise serve").assert_failure("`slotwise restore --salvage`");
    sandbox.run_checked("slotwise restore --salvage");
    assert!(fs::read(sandbox.resolve_path("home/state/replaced-1.db")).unwrap() == damaged);
    sandbox.start_daemon();
    let completed_count =
        list_states(&sandbox).iter().filter(|(_, state)| *state == Completed).count();
    assert!(
        (JOB_COUNT - count_records(page)..JOB_COUNT).contains(&completed_count),
        "{completed_count}"
    );
    sandbox.run_checked(&format!("scontrol release {pending}"));
    sandbox.wait_for_text("out", "ran");
    assert_eq!(sandbox.submit_job("", "true").0, pending.0 + 1);
    sandbox.stop_daemon();

    // Whether a page is zeroed or the file is truncated, the result opens.
    for index in 1..intact.len() / PAGE_BYTES {
        let mut damaged = intact.clone();
        damaged[index * PAGE_BYTES..][..PAGE_BYTES].fill(0);
        fs::write(&path, if index % 2 == 0 { &damaged } else { &intact[..index * PAGE_BYTES] })
            .unwrap();
        sandbox.run_checked("slotwise restore --salvage");
    }
}

#[test]
fn loss_of_the_log_after_a_crash_is_refused_until_the_advised_restore() {
    let mut sandbox = Sandbox::with_node(NODE);
    let lost = sandbox.submit_job("--hold", "true");
    sandbox.kill_daemon();
    sandbox.run_checked(&format!("rm ../{STATE_FILE}-*"));
    let output = sandbox.run_shell("slotwise serve");
    output.assert_failure("it lacks the last changes");
    let command = output.stderr.split('`').find(|part| part.starts_with("slotwise restore"));
    sandbox.run_checked(command.unwrap());
    sandbox.start_daemon();
    assert!(sandbox.submit_job("", "true") > lost);
}

/// Asserts that `why`, `nodes` and `sinfo` give `cause`, and that no start is forecast.
#[track_caller]
fn assert_launch_failure_is_reported(sandbox: &Sandbox, job: JobId, cause: &str) {
    // A job that is retried counts as running for a moment.
    let run_until = |command: &str, expected: &str| {
        let command = format!("{command} | tr -s ' \n' ' '");
        wait_for(|| sandbox.run_checked(&command), |text| text.contains(expected))
    };
    let explanation = run_until(&format!("slotwise why {job}"), cause);
    assert!(explanation.contains("It has no forecast"), "{explanation}");
    let nodes = run_until("slotwise nodes", cause);
    assert!(nodes.contains("jobs cannot be started") && !nodes.contains("no demand"), "{nodes}");
    run_until("scontrol show node", cause);
}

#[test]
fn full_disk_is_named_by_why_when_nodes_and_the_log() {
    let sandbox = Sandbox::with_node(NODE);
    let running = sandbox.submit_job("-c2", LOGGED_SCRIPT);
    let pending = sandbox.submit_job("-c2", "true");
    sandbox.wait_for_text("long", "start");
    let (daemon, original_limit) =
        (Pid::from_raw(sandbox.daemon_pid() as i32), getrlimit(Resource::Fsize));
    prlimit(daemon, Resource::Fsize, Rlimit { current: Some(0), ..original_limit }).unwrap();
    sandbox.release_barrier("go");
    sandbox.wait_for_state(running, Completed);

    let cause = "the state file cannot be written";
    assert_launch_failure_is_reported(&sandbox, pending, cause);
    sandbox.run_shell("slotwise when -c1").assert_failure("cannot use its state file");
    prlimit(daemon, Resource::Fsize, original_limit).unwrap();
    sandbox.wait_for_state(pending, Completed);
    assert!(sandbox.read_log().contains("can be written again previous_error="));
    let node = sandbox.create_client().call(&GetCluster {}).unwrap().nodes.remove(0);
    assert_eq!(node.launch_failure, None);
}

#[test]
fn stop_fails_if_the_state_file_cannot_be_completed() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.submit_job("--hold", "true");
    let limit = Rlimit { current: Some(0), ..getrlimit(Resource::Fsize) };
    prlimit(Pid::from_raw(sandbox.daemon_pid() as i32), Resource::Fsize, limit).unwrap();
    sandbox.run_shell("slotwise stop").assert_failure("cannot store the last changes");
}

#[test]
fn deleted_jobs_directory_is_created_again() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.run_checked("sbatch -W --wrap true; rm -r ../home/jobs");
    sandbox.run_checked("sbatch -W --wrap 'srun true'");
    let mode = fs::metadata(sandbox.resolve_path("home/jobs")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o711);
    assert!(sandbox.read_log().contains("files were deleted"), "{}", sandbox.read_log());
}

#[test]
fn jobs_directory_that_cannot_be_created_is_named_by_why_nodes_and_the_log() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.run_checked("sbatch -W --wrap true; mv ../home/jobs ../old; touch ../home/jobs");
    let job = sandbox.submit_job("", "true");
    let cause = format!("cannot create {}", sandbox.resolve_path("home/jobs").display());
    assert_launch_failure_is_reported(&sandbox, job, &cause);
    assert_eq!(sandbox.read_log().matches(&cause).count(), 1, "{}", sandbox.read_log());
}
