//! The daemon's log.

use slotwise_api::GetStatus;

use crate::harness::{Sandbox, wait_for, wait_until};

/// Runs a daemon with the shell assignments or redirections in `prefix`, runs one job, and returns
/// the log. The missing cgroup makes the daemon log a warning that includes its path.
fn capture_log(prefix: &str) -> String {
    let sandbox = Sandbox::new();
    let serve = format!(
        r#"export SLOTWISE_CGROUP="$(printf 'missing\033[2J\nforged x=1')"
           exec 2> log; {prefix} exec slotwise serve --node CPUs=1"#
    );
    let mut daemon = sandbox.build_shell(&serve).spawn().unwrap();
    wait_until("the daemon answers", || sandbox.create_client().call(&GetStatus {}).is_ok());
    sandbox.run_checked("sbatch --wait --wrap true; slotwise stop");
    assert!(daemon.wait().unwrap().success());
    sandbox.read_file("log")
}

#[test]
fn entry_has_timestamp_level_message_and_escaped_fields() {
    let log = capture_log("");
    let (timestamp, entry) = log.lines().next().unwrap().split_once(' ').unwrap();
    assert!(timestamp.parse::<jiff::Timestamp>().is_ok(), "{log}");
    let expected = r#" WARN cannot use the cgroup path="missing\u{1b}[2J\nforged x=1" error=""#;
    assert!(entry.starts_with(expected), "{log}");
    assert!(!log.contains('\x1b') && !log.contains("\nforged"), "{log}");
}

#[test]
fn control_characters_in_a_message_are_escaped() {
    let sandbox = Sandbox::new();
    let epilog = sandbox.install_script("epilog", "#!/bin/sh\nprintf 'a\\033[2J\\rb'; exit 1\n");
    let sandbox = sandbox.with_daemon(&["--node", "CPUs=1"], &format!("jobs.epilog = {epilog:?}"));
    sandbox.submit_job("", "true");
    wait_for(|| sandbox.read_log(), |log| log.contains(r"exited with code 1: a\u{1b}[2J\rb"));
}

#[test]
fn slotwise_log_selects_the_level() {
    let debug_entry = "DEBUG connected to a supervisor";
    assert!(capture_log("export SLOTWISE_LOG=debug;").contains(debug_entry));
    assert!(!capture_log("").contains(debug_entry));
    assert!(!capture_log("export SLOTWISE_LOG=error;").contains("WARN"));
    let output = Sandbox::new().run_shell("SLOTWISE_LOG=loud slotwise serve");
    output.assert_failure(r#"SLOTWISE_LOG is "loud": expected off, error, warn"#);
}

#[test]
fn daemon_runs_jobs_with_a_full_or_closed_standard_error() {
    for redirection in ["exec 2> /dev/full;", "exec 2>&-;"] {
        assert_eq!(capture_log(redirection), "");
    }
}
