//! Commands against a daemon that is stopped, or whose connection limit their user has reached.

use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Sandbox, wait_for};

const NODE: &str = "NodeName=n1 CPUs=4 RealMemory=4096";

#[test]
fn commands_time_out_while_the_daemon_is_stopped_but_waits_survive() {
    let sandbox = Sandbox::with_node(NODE);
    let mut waiter =
        sandbox.build_shell("sbatch -W --parsable --wrap 'wait_until go' > id").spawn().unwrap();
    sandbox.wait_for_text("id", "1");
    let daemon = Pid::from_raw(sandbox.daemon_pid() as i32).unwrap();
    kill_process(daemon, Signal::STOP).unwrap();
    // The script exceeds the socket's buffer, so its submission blocks while it writes.
    let output = sandbox.run_shell(
        "{ echo '#!/bin/sh'; seq 400000; } > large; sbatch -H large 2> sbatch.err &
         squeue || status=$?; wait; exit $status",
    );
    kill_process(daemon, Signal::CONT).unwrap();
    output.assert_failure("slurm_load_jobs error: Socket timed out on send/recv operation");
    assert!(sandbox.read_file("sbatch.err").contains("the daemon is stopped or overloaded"));
    sandbox.release_barrier("go");
    assert!(waiter.wait().unwrap().success());
}

#[test]
fn more_waiting_commands_than_connections_do_not_lock_their_user_out() {
    const WAITER_COUNT: usize = 80;
    let sandbox = Sandbox::new();
    // A personal daemon admits half as many connections as it may open files.
    let serve = format!("ulimit -n 128; exec slotwise serve --node '{NODE}'");
    let mut daemon = sandbox.build_shell(&serve).stderr(Stdio::null()).spawn().unwrap();
    wait_for(|| sandbox.resolve_path("home/socket").exists(), |exists| *exists);
    let spawn_waiter = |_| sandbox.build_shell("sbatch -QWH --wrap 'exit 7'").spawn().unwrap();
    let waiters: Vec<Child> = (0..WAITER_COUNT).map(spawn_waiter).collect();
    wait_for(|| sandbox.run_checked("squeue -h").lines().count(), |count| *count == WAITER_COUNT);

    assert_eq!(sandbox.run_checked("srun echo started"), "started");
    sandbox.run_checked("scontrol release Name=wrap");
    for mut waiter in waiters {
        assert_eq!(waiter.wait().unwrap().code(), Some(7));
    }
    sandbox.run_checked("slotwise stop");
    assert!(daemon.wait().unwrap().success());
}
