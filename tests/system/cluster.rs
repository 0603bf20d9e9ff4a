//! A Slurm lab cluster with a Slotwise daemon, driven by shell commands.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::LazyLock;
use std::{env, thread};

use crate::harness::{capture_stdout, wait_for};
use crate::lab::{SLURM_PATH, SlurmLab};

/// `SLOTWISE_TEST_BINARY` selects another build, such as a release.
static BINARY: LazyLock<String> = LazyLock::new(|| {
    env::var("SLOTWISE_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_slotwise").into())
});

/// Users that every Debian system has.
pub const ALICE: &str = "daemon";
pub const BOB: &str = "bin";
pub const CAROL: &str = "sys";

pub struct Cluster {
    daemon: Option<Child>,
    pub lab: SlurmLab,
}

impl Cluster {
    /// Starts a cluster with an unmodified Slurm configuration. Unless `lab_options` declare
    /// others, as with `--site`, it has four nodes of 64 cores and 8 GPUs.
    pub fn start_stock(lab_options: &[&str]) -> Cluster {
        let cluster = Cluster { daemon: None, lab: SlurmLab::start(lab_options) };
        // Other users may have no access to the build directory. A child process makes the copy:
        // another test's fork could inherit our descriptor and cause ETXTBSY.
        capture_stdout(cluster.lab.build_command("cp").args([&BINARY, "slotwise"]));
        cluster
    }

    /// Starts a cluster with the files that `slotwise slurm setup` writes for `setup_options`.
    pub fn start_configured(setup_options: &[&str], lab_options: &[&str]) -> Cluster {
        let files = tempfile::tempdir().expect("a temporary directory");
        let dir = files.path().to_str().expect("a UTF-8 path");
        capture_stdout(Command::new(&*BINARY).args(["slurm", "setup", dir]).args(setup_options));
        Cluster::start_stock(&[&["--steered", dir], lab_options].concat())
    }

    /// Starts a cluster whose own configuration `slotwise slurm setup --join` has extended.
    pub fn start_joined(lab_options: &[&str]) -> Cluster {
        Cluster::start_stock(&[&["--setup", &BINARY], lab_options].concat())
    }

    /// Starts a joined cluster and a daemon that steers it under `policy`.
    pub fn start_steered(policy: &str, lab_options: &[&str]) -> Cluster {
        let mut cluster = Cluster::start_joined(lab_options);
        cluster.start_daemon(policy, "--steer");
        cluster
    }

    pub fn start_daemon(&mut self, policy: &str, options: &str) {
        self.start_daemon_as("root", policy, options);
    }

    pub fn start_daemon_as(&mut self, user: &str, policy: &str, options: &str) {
        fs::write(self.lab.work_dir().join("policy.toml"), policy).expect("a policy file");
        let log = File::options().create(true).append(true).open(self.log_path());
        let command_line =
            format!("exec slotwise serve --engine slurm --config policy.toml {options}");
        let daemon = self.build_shell(user, &command_line).stderr(log.expect("a log")).spawn();
        self.daemon = Some(daemon.expect("a daemon"));
        // Before the socket exists, a command would auto-start a personal daemon.
        let probe = "test -S home/socket && slotwise nodes >/dev/null 2>&1; echo $?";
        wait_for(|| self.run_checked_as(user, probe), |status| status == "0");
    }

    pub fn signal_daemon(&self, signal: &str) {
        self.run_checked(&format!(
            "kill -{signal} {}",
            self.daemon.as_ref().expect("a daemon").id()
        ));
    }

    pub fn kill_daemon(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            daemon.kill().and_then(|()| daemon.wait()).expect("the daemon can be killed");
        }
    }

    fn log_path(&self) -> PathBuf {
        self.lab.work_dir().join("daemon.log")
    }

    pub fn read_log(&self) -> String {
        fs::read_to_string(self.log_path()).unwrap_or_default()
    }

    fn build_shell(&self, user: &str, command_line: &str) -> Command {
        let work = self.lab.work_dir();
        let mut shell = self.lab.build_command("setpriv");
        shell.args(["--reuid", user, "--regid", user, "--clear-groups", "sh", "-c", command_line]);
        shell.env("PATH", format!("{}:{}", work.display(), *SLURM_PATH));
        shell.env("SLOTWISE_HOME", work.join("home"));
        shell.env("SLOTWISE_MUNGE_SOCKET", self.lab.cluster_dir().join("run/munge"));
        shell
    }

    /// Runs `command_line` as root, asserts that it succeeds, and returns its stdout.
    #[track_caller]
    pub fn run_checked(&self, command_line: &str) -> String {
        self.run_checked_as("root", command_line)
    }

    #[track_caller]
    pub fn run_checked_as(&self, user: &str, command_line: &str) -> String {
        capture_stdout(&mut self.build_shell(user, command_line))
    }

    /// Runs `command_line` as `user`, asserts that it fails, and returns its stdout and stderr.
    #[track_caller]
    pub fn run_failing_as(&self, user: &str, command_line: &str) -> String {
        self.run_checked_as(user, &format!("! {{ {command_line}; }} 2>&1"))
    }

    /// Waits until `command_line` prints `expected`.
    #[track_caller]
    pub fn wait_for_output(&self, command_line: &str, expected: &str) {
        wait_for(
            || (command_line, self.run_checked(command_line)),
            |(_, actual)| actual == expected,
        );
    }

    /// Submits a job that runs until it is cancelled, and returns its id.
    #[track_caller]
    pub fn submit_job(&self, user: &str, options: &str) -> String {
        self.run_checked_as(
            user,
            &format!("sbatch --parsable -o /dev/null {options} --wrap 'sleep 999'"),
        )
    }

    /// Cancels `jobs`, and waits until they have released their nodes.
    #[track_caller]
    pub fn cancel_jobs(&self, jobs: &str) {
        self.run_checked(&format!("scancel {jobs}"));
        self.wait_for_output("squeue -h -t completing", "");
    }

    /// Stops `slurmctld`, `slurmdbd` or the `slurmd` of a node.
    pub fn stop_slurm_daemon(&self, name: &str) {
        capture_stdout(self.lab.build_lab_command("stop").arg(name));
    }

    /// `release` is a year and a month, such as `23.02`.
    pub fn is_release_at_least(&self, release: &str) -> bool {
        *self.run_checked("sbatch --version | cut -d' ' -f2") >= *release
    }

    /// Builds the command that prints the `squeue --Format` fields `names` of `jobs`, one line per
    /// job.
    pub fn format_squeue(jobs: &str, names: &str) -> String {
        let format = names.replace(',', ":0|,");
        format!("squeue -h -t all -S i -j {jobs} -O '{format}:0' | sed 's/(null)//g'")
    }

    #[track_caller]
    pub fn get_fields(&self, jobs: &str, names: &str) -> String {
        self.run_checked(&Cluster::format_squeue(jobs, names))
    }

    #[track_caller]
    pub fn wait_for_fields(&self, jobs: &str, names: &str, expected: &str) {
        self.wait_for_output(&Cluster::format_squeue(jobs, names), expected);
    }

    #[track_caller]
    pub fn wait_for_running(&self, job: &str, nodes: &str) {
        self.wait_for_fields(job, "State,NodeList", &format!("RUNNING|{nodes}"));
    }

    /// Waits until `job` is pending with a Slotwise comment that contains `expected`.
    #[track_caller]
    pub fn wait_for_reason(&self, job: &str, expected: &str) {
        let poll = || self.run_checked(&Cluster::format_squeue(job, "State,admin_comment"));
        wait_for(poll, |actual| {
            actual.starts_with("PENDING|slotwise: ") && actual.contains(expected)
        });
    }

    /// Returns the output of `slotwise queue --all` for `user`.
    pub fn get_queue(&self, user: &str) -> Vec<slotwise_api::JobView> {
        let json = self.run_checked_as(user, "slotwise queue --all --json");
        serde_json::from_str(&json).expect("a list of jobs")
    }

    /// Waits until the daemon lists exactly `lines`, each as `id state code-or-nodes`.
    #[track_caller]
    pub fn wait_for_queue(&self, user: &str, lines: &[String]) {
        let format_row = |view: slotwise_api::JobView| {
            let nodes =
                view.run.iter().flat_map(|run| &run.nodes).map(|allocation| &*allocation.node);
            let code = view.pending.iter().map(|pending| &*pending.code);
            let rest: Vec<&str> = code.chain(nodes).collect();
            (view.job, format!("{} {} {}", view.job, view.state.code(), rest.join(",")))
        };
        let poll = || {
            let mut actual: Vec<_> = self.get_queue(user).into_iter().map(format_row).collect();
            actual.sort();
            actual.into_iter().map(|(_, row)| row.trim_end().to_owned()).collect::<Vec<_>>()
        };
        wait_for(poll, |actual| actual == lines);
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.kill_daemon();
        if thread::panicking() {
            let queue =
                "squeue -t all -O JobArrayID:9,UserName:8,State,Reason,NodeList:9,admin_comment:0";
            let queue = self
                .build_shell("root", queue)
                .output()
                .map(|output| output.stdout)
                .unwrap_or_default();
            eprintln!("{}Daemon log:\n{}", String::from_utf8_lossy(&queue), self.read_log());
        }
    }
}
