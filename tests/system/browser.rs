//! The dashboard and the replay report in headless Chromium. The tests are in `crates/web/tests`.

use std::env;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use crate::cluster::{ALICE, BOB, Cluster};
use crate::harness::{PROGRAM, capture_stdout};

/// The directory of the web crate, with its Node.js packages installed.
static WEB_DIRECTORY: LazyLock<&str> = LazyLock::new(|| {
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/crates/web");
    capture_stdout(Command::new("npm").arg("install").current_dir(directory));
    directory
});

#[test]
fn every_page_and_the_report_work_in_a_browser() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
    let build = ["build", "--quiet", "--example", "demo", "--profile", profile];
    capture_stdout(Command::new(env!("CARGO")).args(build).current_dir(root));
    capture_stdout(
        Command::new("npm").arg("test").env("SLOTWISE", PROGRAM).current_dir(*WEB_DIRECTORY),
    );
}

#[test]
fn dashboard_shows_what_the_commands_of_a_real_slurm_show() {
    let cluster = Cluster::start_steered("", &[]);
    let running = cluster.submit_job(ALICE, "-J 'my job' -w n[1-2] -N2 --exclusive -t 40");
    cluster.wait_for_running(&running, "n[1-2]");
    cluster.run_checked(&format!(
        "scontrol update NodeName=n1 State=DRAIN Reason=fan && \
         scontrol create reservation Reservation=course Users={BOB} Nodes=n3 Start=now+1hour Duration=120 && \
         scontrol create reservation Reservation=repair Users=root Flags=MAINT Nodes=n4 Start=now+5hours Duration=60"
    ));
    let pending = cluster.submit_job(BOB, "-w n2 --exclusive -t 10");
    let deferred = cluster.submit_job(ALICE, "--begin=now+8hours -t 10");
    let held = cluster.submit_job(BOB, "--hold -a 1-9 -t 10");
    // The cluster's `PATH` has only Slurm's and the system's directories.
    let caller_path = env::var("PATH").expect("a PATH");
    cluster.run_checked(&format!(
        "RUNNING_JOB={running} PENDING_JOB={pending} DEFERRED_JOB={deferred} HELD_ARRAY={held} \
         SLOTWISE=$PWD/slotwise \"$(PATH={} command -v node)\" {}/tests/slurm.js >&2",
        shell_words::quote(&caller_path),
        shell_words::quote(*WEB_DIRECTORY),
    ));
}
