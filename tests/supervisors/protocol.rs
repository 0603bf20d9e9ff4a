//! Each test starts a job, and then a second daemon that adopts the job through a faulty proxy or
//! finds a faulty journal.

use std::fs;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;

use serde_json::{Value, json};
use slotwise_core::JobId;
use slotwise_model::JobState;

use crate::harness::{Sandbox, wait_for, wait_until};
use crate::proxy::{Filter, forward_all, read_frame, start_proxy, write_frame};

/// A running job that exits with code 3 at the barrier `finish`.
struct Fixture {
    sandbox: Sandbox,
    job: JobId,
    supervisor_pid: String,
    script_pid: String,
    step_socket: PathBuf,
    supervisor_directory: PathBuf,
}

impl Fixture {
    /// Starts the job and stops the daemon.
    fn new() -> Fixture {
        let mut sandbox = Sandbox::with_node("CPUs=2");
        let job = sandbox.submit_job("", "echo $PPID $$ > pids; wait_until finish; exit 3");
        let pids = wait_for(|| sandbox.read_file("pids"), |pids| !pids.is_empty());
        let (supervisor_pid, script_pid) = pids.split_once(' ').unwrap();
        let get_socket = || sandbox.get_job(job).run.clone()?.devices.step_socket;
        let step_socket = wait_for(get_socket, Option::is_some).unwrap();
        let name = step_socket.parent().unwrap().file_name().unwrap();
        let supervisor_directory = sandbox.resolve_path("home/state/supervisors").join(name);
        sandbox.stop_daemon();
        let (supervisor_pid, script_pid) = (supervisor_pid.into(), script_pid.into());
        Fixture { sandbox, job, supervisor_pid, script_pid, step_socket, supervisor_directory }
    }

    fn with_proxy(mut self, command_filter: Filter, report_filter: Filter) -> Fixture {
        start_proxy(&self.supervisor_directory.join("control"), command_filter, report_filter);
        self.sandbox.start_daemon();
        self
    }

    /// Replaces `old` in the journal's file, which the supervisor keeps appending to.
    fn edit_journal(&self, old: &str, new: &str) {
        let path = self.supervisor_directory.join("ledger");
        let journal = fs::read_to_string(&path).unwrap();
        assert!(journal.contains(old) && old.len() == new.len(), "{journal}");
        fs::write(path, journal.replace(old, new)).unwrap();
    }

    fn wait_for_log(&self, expected: &str) {
        wait_for(|| self.sandbox.read_log(), |log| log.contains(expected));
    }

    #[track_caller]
    fn assert_running(&self) {
        assert_eq!(self.sandbox.get_job(self.job).state, JobState::Running);
        assert!(is_alive(&self.script_pid));
    }

    /// Lets the job finish, and asserts that it ran once and has its own exit code.
    #[track_caller]
    fn assert_job_finishes(&self) {
        self.sandbox.release_barrier("finish");
        let end = self.sandbox.wait_for_state(self.job, JobState::Failed).end.clone().unwrap();
        assert_eq!((end.exit.code, end.cause), (3, None));
        assert_eq!(self.sandbox.get_runs(self.job).len(), 1);
    }

    #[track_caller]
    fn assert_job_can_be_cancelled(&self) {
        self.sandbox.run_checked(&format!("scancel {}", self.job));
        self.sandbox.wait_for_state(self.job, JobState::Cancelled);
    }
}

fn is_alive(pid: &str) -> bool {
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|command_line| !command_line.is_empty())
}

fn build_unknown_message() -> Value {
    json!({ "AddedLater": 1 })
}

/// Makes each message with the variant `tag` unreadable.
fn corrupt_messages(tag: &'static str) -> Filter {
    Box::new(move |message| {
        Some(vec![if message.get(tag).is_some() { build_unknown_message() } else { message }])
    })
}

fn prepend_unknown_messages() -> Filter {
    Box::new(|message| Some(vec![build_unknown_message(), message]))
}

#[test]
fn unreadable_reports_are_skipped() {
    let fixture = Fixture::new().with_proxy(forward_all(), prepend_unknown_messages());
    fixture.wait_for_log("skipped an unreadable report");
    fixture.assert_running();
    fixture.assert_job_finishes();
}

#[test]
fn unreadable_end_is_recovered_from_the_journal() {
    let fixture = Fixture::new().with_proxy(forward_all(), corrupt_messages("Ended"));
    // The step's report follows `Hello`, so the job is adopted before it ends.
    fixture.sandbox.run_checked(&format!("srun --jobid {} true", fixture.job));
    wait_for(
        || fixture.sandbox.get_job(fixture.job).run.clone().unwrap().steps,
        |steps| !steps.is_empty(),
    );
    fixture.assert_job_finishes();
    fixture.wait_for_log("skipped an unreadable report");
}

#[test]
fn job_with_unreadable_hello_and_journal_runs_and_can_be_cancelled() {
    let fixture = Fixture::new();
    fixture.edit_journal("Begun", "Other");
    let fixture = fixture.with_proxy(forward_all(), corrupt_messages("Hello"));
    fixture.wait_for_log("skipped an unreadable report");
    fixture.assert_running();
    fixture.assert_job_can_be_cancelled();
    assert!(!is_alive(&fixture.script_pid));
}

#[test]
fn result_in_a_newer_journal_is_kept_for_a_daemon_that_can_read_it() {
    let fixture = Fixture::new();
    fixture.edit_journal(r#""version":2"#, r#""version":9"#);
    let mut fixture = fixture.with_proxy(forward_all(), corrupt_messages("Ended"));
    fixture.sandbox.release_barrier("finish");
    fixture.wait_for_log("a job's state is unknown");
    fixture.wait_for_log("its version is 9");
    assert_eq!(fixture.sandbox.get_job(fixture.job).state, JobState::Running);

    fixture.sandbox.stop_daemon();
    fixture.edit_journal(r#""version":9"#, r#""version":2"#);
    fixture.sandbox.start_daemon();
    fixture.assert_job_finishes();
}

#[test]
fn unreadable_journal_of_a_killed_supervisor_kills_nothing() {
    for (old, new) in [("Begun", "Other"), (r#""version":2"#, r#""version":9"#)] {
        let mut fixture = Fixture::new();
        fixture.sandbox.run_checked(&format!("kill -KILL {}", fixture.supervisor_pid));
        fixture.edit_journal(old, new);
        fixture.sandbox.start_daemon();
        fixture.wait_for_log("a job's state is unknown");
        fixture.assert_running();
        fixture.assert_job_can_be_cancelled();
        assert!(is_alive(&fixture.script_pid));
        wait_until("the journal is removed", || !fixture.supervisor_directory.exists());
    }
}

#[test]
fn daemon_reconnects_and_repeats_a_lost_stop_command() {
    let mut has_closed = false;
    let close_at_first_stop = Box::new(move |command: Value| {
        let is_stop = command.pointer("/Change/1/Stop").is_some();
        (!is_stop || std::mem::replace(&mut has_closed, true)).then(|| vec![command])
    });
    let fixture = Fixture::new().with_proxy(close_at_first_stop, forward_all());
    fixture.assert_job_can_be_cancelled();
    let output = fixture.sandbox.read_file(&format!("slurm-{}.out", fixture.job));
    assert!(output.contains("CANCELLED AT"), "{output}");
}

#[test]
fn job_survives_closed_connections() {
    let (sender, hellos) = mpsc::channel();
    let mut hello_count = 0;
    let close_three_times = Box::new(move |report: Value| {
        hello_count += usize::from(report.get("Hello").is_some());
        let _ = sender.send(hello_count);
        (hello_count > 3).then(|| vec![report])
    });
    let fixture = Fixture::new().with_proxy(forward_all(), close_three_times);
    wait_until("the daemon connects a fourth time", || hellos.try_iter().any(|count| count > 3));
    fixture.assert_running();
    fixture.assert_job_finishes();
}

#[test]
fn job_survives_the_deletion_of_its_control_socket() {
    let mut fixture = Fixture::new();
    fs::remove_file(fixture.supervisor_directory.join("control")).unwrap();
    fixture.sandbox.start_daemon();
    fixture.wait_for_log("cannot connect to a supervisor");
    fixture.assert_running();
    fixture.assert_job_finishes();
}

#[test]
fn supervisor_skips_unreadable_commands() {
    let fixture = Fixture::new().with_proxy(prepend_unknown_messages(), forward_all());
    fixture.wait_for_log("a supervisor skipped an unreadable command of protocol version 2");
    fixture.assert_running();
    fixture.assert_job_can_be_cancelled();
}

#[test]
fn supervisor_of_another_version_finishes_its_job_and_is_retired() {
    for (version, expected_tags) in [(None, &["Change"][..]), (Some(9), &["Hello", "Change"])] {
        let (sender, tags) = mpsc::channel();
        let record_tags = Box::new(move |command: Value| {
            let _ = sender.send(command.as_object()?.keys().next()?.clone());
            Some(vec![command])
        });
        let set_version = Box::new(move |mut report: Value| {
            if let Some(Value::Object(hello)) = report.get_mut("Hello") {
                assert_eq!(hello.remove("version"), Some(json!(2)));
                hello.extend(version.map(|version| ("version".into(), json!(version))));
            }
            Some(vec![report])
        });
        let fixture = Fixture::new().with_proxy(record_tags, set_version);
        let mut received_tags = Vec::new();
        wait_until("the daemon sends the time limit", || {
            received_tags.extend(tags.try_iter());
            received_tags.iter().any(|tag| tag == "Change")
        });
        fixture.assert_job_finishes();
        wait_until("the supervisor exits", || !is_alive(&fixture.supervisor_pid));
        received_tags.extend(tags.try_iter());
        assert_eq!(received_tags, expected_tags);
        fixture.sandbox.run_checked("sbatch --wait --wrap true");
    }
}

#[test]
fn supervisor_rejects_an_unreadable_request_and_serves_the_next() {
    let fixture = Fixture::new();
    let mut client = UnixStream::connect(&fixture.step_socket).unwrap();
    write_frame(&mut client, &build_unknown_message()).unwrap();
    let response = read_frame(&mut client).unwrap();
    assert!(response["TooLarge"].as_str().unwrap().contains("cannot read a request"));
    write_frame(&mut client, &json!({ "Environment": fixture.job.0 })).unwrap();
    assert!(read_frame(&mut client).unwrap()["Environment"].is_array());
}

#[test]
fn srun_states_its_version_and_skips_unreadable_responses() {
    let sandbox = Sandbox::new();
    let listener = UnixListener::bind(sandbox.resolve_path("work/steps")).unwrap();
    let supervisor = thread::spawn(move || {
        let (mut srun, _) = listener.accept().unwrap();
        let request = read_frame(&mut srun).unwrap();
        let fields = json!({
            "job": { "id": 1 }, "raw_id": 1, "name": "", "user": "", "node": "", "rank": 0,
        });
        for response in [
            json!({ "Granted": { "tasks": 1, "fields": fields } }),
            json!({ "TaskEnded": { "rank": 0, "exit": { "code": 3, "signal": 0 } } }),
            json!("Ended"),
        ] {
            write_frame(&mut srun, &build_unknown_message()).unwrap();
            write_frame(&mut srun, &response).unwrap();
        }
        while read_frame(&mut srun).is_ok() {}
        request
    });
    let output = sandbox.run_shell("SLURM_JOB_ID=1 SLOTWISE_STEP_SOCKET=steps srun true");
    assert_eq!(output.code, Some(3), "{output:?}");
    assert_eq!(output.stderr.matches("skipped an unreadable message").count(), 3, "{output:?}");
    assert!(output.stderr.contains("(protocol version 1)"), "{output:?}");
    assert_eq!(supervisor.join().unwrap()["Step"][1]["version"], 2);
}
