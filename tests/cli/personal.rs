//! Auto-start of the personal daemon, and the cases that forbid it.

use std::fs;

use slotwise_api::GetStatus;
use slotwise_core::JobId;
use slotwise_model::JobState;

use crate::harness::{Sandbox, User, wait_until};

#[test]
fn concurrent_commands_start_one_daemon_and_jobs_survive_its_stop() {
    let sandbox = Sandbox::new();
    // The substitution ends only when every copy of descriptor 3 is closed.
    let first = sandbox
        .run_shell("x=$(for i in 1 2 3 4; do sbatch -H --wrap 'wait_until go' 3>&1 & done; wait)");
    assert_eq!(first.stderr.matches("started a personal daemon").count(), 1, "{first:?}");
    sandbox.run_checked("scontrol release 1");
    sandbox.wait_for_state(JobId(1), JobState::Running);
    sandbox.run_checked("slotwise stop");
    assert!(sandbox.create_client().call(&GetStatus {}).is_err());
    assert_eq!(sandbox.run_checked("squeue -h -o %t -S i"), "R\nPD\nPD\nPD");
}

#[test]
fn default_home_is_in_the_user_xdg_directories() {
    let sandbox = Sandbox::new();
    let output = sandbox.run_checked(
        "unset SLOTWISE_HOME; trap 'slotwise stop' EXIT
         mkdir -p .config/slotwise; echo 'partitions.mine = {}' > .config/slotwise/slotwise.toml
         sinfo -h -o %P; cd .local/state/slotwise/*; stat -c %a . socket state",
    );
    assert_eq!(output, "mine*\n700\n600\n700");
}

#[test]
fn no_auto_start_where_a_site_daemon_or_slurm_is_configured() {
    for (file, advice) in [
        ("etc/slotwise/slotwise.toml", "ask an administrator"),
        ("var/lib/slotwise/state", "ask an administrator"),
        ("etc/slurm/slurm.conf", "use Slurm's own commands"),
    ] {
        let sandbox = Sandbox::new();
        let file = sandbox.resolve_path("system").join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, "").unwrap();
        sandbox.run_shell("unset SLOTWISE_HOME; sbatch --wrap true").assert_failure(advice);
        assert!(!sandbox.resolve_path("work/.local").exists());
    }
}

#[test]
fn no_auto_start_after_a_daemon_that_had_options() {
    let mut sandbox = Sandbox::with_node("CPUs=64 RealMemory=4000");
    sandbox.stop_daemon();
    sandbox.run_shell("squeue").assert_failure("slotwise serve --node 'CPUs=64 RealMemory=4000'");
}

#[test]
fn second_daemon_is_rejected_and_the_first_continues() {
    let sandbox = Sandbox::with_node("CPUs=1 RealMemory=4000");
    sandbox.run_shell("slotwise serve").assert_failure("already running");
    assert_eq!(sandbox.create_client().call(&GetStatus {}).unwrap().pid, sandbox.daemon_pid());
}

#[test]
fn sigterm_stops_the_daemon_cleanly() {
    let sandbox = Sandbox::with_node("CPUs=1 RealMemory=4000");
    sandbox.run_checked(&format!("kill {}", sandbox.daemon_pid()));
    wait_until("the socket is gone", || !sandbox.resolve_path("home/socket").exists());
    assert!(sandbox.read_log().ends_with("stopped\n"), "{}", sandbox.read_log());
}

#[test]
#[ignore = "needs root"]
fn other_users_are_rejected_even_with_a_world_writable_socket() {
    let sandbox = Sandbox::for_all_users();
    let sandbox = sandbox.with_daemon(&["--node", "CPUs=1 RealMemory=4000"], "");
    sandbox.run_shell_as(User::Bin, "sbatch --wrap true").assert_failure("ermission denied");
    sandbox.run_checked("chmod 666 ../home/socket");
    sandbox
        .run_shell_as(User::Bin, "sbatch --wrap true")
        .assert_failure("another user's personal daemon");
}
