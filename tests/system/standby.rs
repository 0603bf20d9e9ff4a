//! A standby takes over from a daemon that fails or stops, and two daemons never steer at once.

use std::fs::{self, File};
use std::process::Child;

use slotwise_api::{Client, GetStatus, Home};
use slotwise_model::Mode;

use crate::cluster::{ALICE, BOB, Cluster};
use crate::harness::{capture_stdout, wait_for};

/// Keeps each user's second job pending on an idle cluster, where stock Slurm would start it.
const ONE_JOB_EACH: &str = "[user_limits]\njobs = 1\n";
const LIMIT_REASON: &str = "may have 1 running job";
/// Slurm starts gated jobs within a second if the gate opens.
const FAST_SCHEDULING: [&str; 2] = [
    "--set",
    "SchedulerParameters=disable_job_shrink,batch_sched_delay=0,sched_min_interval=0,sched_interval=1",
];

/// A daemon with a state directory of its own, as on another machine.
struct Peer {
    process: Child,
    home: Home,
}

impl Peer {
    fn start(cluster: &Cluster, name: &str, options: &str) -> Peer {
        let work_directory = cluster.lab.work_dir();
        let home = Home::from_directory(work_directory.join(name));
        fs::write(work_directory.join("peers.toml"), ONE_JOB_EACH).expect("a policy file");
        let log = File::create(home.dir.with_extension("log")).expect("a log");
        let mut command = cluster.lab.build_command(work_directory.join("slotwise"));
        command.args(["serve", "--engine", "slurm", "--config", "peers.toml"]);
        command.args(options.split(' ')).env("SLOTWISE_HOME", &home.dir).stderr(log);
        let peer = Peer { process: command.spawn().expect("a daemon"), home };
        peer.wait_for_log("serving on");
        peer
    }

    fn is_steering(&self) -> bool {
        let status = Client::new(self.home.clone()).without_auto_start().call(&GetStatus {});
        status.expect("the daemon's status").mode == Mode::Steer
    }

    fn read_log(&self) -> String {
        fs::read_to_string(self.home.dir.with_extension("log")).expect("a log")
    }

    #[track_caller]
    fn wait_for_log(&self, expected: &str) {
        wait_for(|| self.read_log(), |log| log.contains(expected));
    }

    fn send_signal(&self, cluster: &Cluster, signal: &str) {
        cluster.run_checked(&format!("kill -{signal} {}", self.process.id()));
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
        if std::thread::panicking() {
            eprintln!("Log of {}:\n{}", self.home.dir.display(), self.read_log());
        }
    }
}

/// Returns a running job of Alice, and one that only the policy keeps pending.
fn submit_running_and_gated(cluster: &Cluster) -> [String; 2] {
    let running = cluster.submit_job(ALICE, "-w n1");
    cluster.wait_for_running(&running, "n1");
    let gated = cluster.submit_job(ALICE, "-w n2");
    cluster.wait_for_reason(&gated, LIMIT_REASON);
    [running, gated]
}

/// Asserts that a daemon starts jobs, and that the gate has never opened for `gated`.
#[track_caller]
fn assert_steered(cluster: &Cluster, gated: &str) {
    let new = cluster.submit_job(BOB, "-w n3");
    cluster.wait_for_running(&new, "n3");
    assert!(cluster.run_checked(&Cluster::format_squeue(&new, "admin_comment")).contains("pinned"));
    cluster.run_checked(&format!("scancel {new}"));
    assert_eq!(cluster.run_checked(&Cluster::format_squeue(gated, "State")), "PENDING");
    assert_eq!(cluster.run_checked("scontrol -o show reservation | wc -l"), "1");
}

/// Waits for the next `count` renewals of the gate.
fn wait_for_renewals(cluster: &Cluster, count: usize) {
    let read_gate = || cluster.run_checked("scontrol -o show reservation");
    (0..count).fold(read_gate(), |previous, _| wait_for(read_gate, |gate| *gate != previous));
}

#[test]
fn one_of_two_standbys_takes_over_after_a_crash_and_the_other_after_the_next() {
    let cluster = Cluster::start_joined(&FAST_SCHEDULING);
    let primary = Peer::start(&cluster, "primary", "--steer");
    let mut standbys = vec![
        Peer::start(&cluster, "second", "--standby"),
        Peer::start(&cluster, "third", "--steer --standby"),
    ];
    let [running, gated] = submit_running_and_gated(&cluster);
    wait_for_renewals(&cluster, 4);
    assert!(primary.is_steering() && !standbys.iter().any(Peer::is_steering));

    drop(primary);
    let winner = wait_for(|| standbys.iter().position(Peer::is_steering), Option::is_some);
    let winner = standbys.remove(winner.expect("an index"));
    assert_steered(&cluster, &gated);
    assert!(!standbys[0].is_steering());

    drop(winner);
    standbys[0].wait_for_log("took over the gate");
    assert_steered(&cluster, &gated);
    cluster.run_checked(&format!("scancel {running}"));
    cluster.wait_for_running(&gated, "n2");
}

#[test]
fn paused_daemon_changes_nothing_when_it_resumes_and_becomes_the_standby() {
    let cluster = Cluster::start_joined(&FAST_SCHEDULING);
    let primary = Peer::start(&cluster, "primary", "--steer");
    let standby = Peer::start(&cluster, "standby", "--standby");
    let [_, gated] = submit_running_and_gated(&cluster);

    primary.send_signal(&cluster, "STOP");
    standby.wait_for_log("took over the gate");
    assert_steered(&cluster, &gated);

    // Under this policy the paused daemon would start the gated job as soon as it resumes.
    cluster.run_checked("echo > peers.toml");
    primary.send_signal(&cluster, "HUP");
    primary.send_signal(&cluster, "CONT");
    primary.wait_for_log("reloaded the policy");
    primary.wait_for_log("another daemon has the gate");
    wait_for_renewals(&cluster, 2);
    assert!(standby.is_steering() && !primary.is_steering());
    assert_steered(&cluster, &gated);

    drop(standby);
    cluster.wait_for_running(&gated, "n2");
    assert!(primary.is_steering());
}

#[test]
fn restart_of_slurmctld_leaves_one_daemon_steering() {
    let cluster = Cluster::start_joined(&FAST_SCHEDULING);
    let peers = [("primary", "--steer"), ("standby", "--standby")]
        .map(|(name, options)| Peer::start(&cluster, name, options));
    let [_, gated] = submit_running_and_gated(&cluster);

    capture_stdout(cluster.lab.build_lab_command("stop").arg("slurmctld"));
    peers.iter().for_each(|peer| peer.wait_for_log("cannot maintain the gate"));
    capture_stdout(cluster.lab.build_lab_command("start").arg("slurmctld"));
    cluster.wait_for_output("sinfo -hN -t idle,mixed -o %N 2>&1 | xargs", "n1 n2 n3 n4");
    wait_for_renewals(&cluster, 4);
    assert_eq!(peers.each_ref().map(Peer::is_steering), [true, false]);
    assert_steered(&cluster, &gated);
}

#[test]
fn orderly_stop_passes_the_gate_to_the_standby_and_the_last_stop_opens_it() {
    let cluster = Cluster::start_joined(&[]);
    let primary = Peer::start(&cluster, "primary", "--steer");
    let standby = Peer::start(&cluster, "standby", "--standby");
    let [_, gated] = submit_running_and_gated(&cluster);

    primary.send_signal(&cluster, "TERM");
    primary.wait_for_log("passed the gate to the standby");
    standby.wait_for_log("took over the gate");
    assert_steered(&cluster, &gated);

    cluster.run_checked("SLOTWISE_HOME=$PWD/standby slotwise stop");
    assert!(cluster.run_checked("scontrol show reservation").starts_with("No reservations"));
    cluster.wait_for_running(&gated, "n2");
}

#[test]
fn hand_back_disarms_the_standby_until_a_daemon_steers_again() {
    let cluster = Cluster::start_joined(&[]);
    let primary = Peer::start(&cluster, "primary", "--steer");
    let standby = Peer::start(&cluster, "standby", "--standby");
    let [_, gated] = submit_running_and_gated(&cluster);

    cluster.run_checked("SLOTWISE_HOME=$PWD/primary slotwise slurm hand-back");
    cluster.wait_for_running(&gated, "n2");
    [&primary, &standby].iter().for_each(|peer| peer.wait_for_log("handed back"));
    drop(primary);
    // Outlasts the time after which an armed standby would close the gate.
    cluster.run_checked_as(ALICE, "srun -w n4 sleep 12");
    assert!(cluster.run_checked("scontrol show reservation").starts_with("No reservations"));
    assert!(!standby.is_steering());

    let restarted = Peer::start(&cluster, "primary", "--steer");
    standby.wait_for_log("a daemon steers again");
    drop(restarted);
    standby.wait_for_log("took over the gate");
    cluster.wait_for_reason(&cluster.submit_job(ALICE, ""), LIMIT_REASON);
}
