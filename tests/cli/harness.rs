//! Test harness: a temporary directory with its own daemon, and a shell in which `sbatch` and the
//! other commands use that daemon.

use std::borrow::BorrowMut;
use std::fmt::Debug;
use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use slotwise_api::{
    Action, ChangeJobs, Client, Filter, GetStatus, Home, JobView, ListHistory, ListJobs, Stop,
};
use slotwise_core::{JobId, JobRef};
use slotwise_model::JobState;
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_slotwise");
/// Timeout of every wait. Only a failing test reaches it.
const WAIT_TIMEOUT: Duration = Duration::from_secs(90);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A barrier for jobs: `wait_until NAME` returns once the test calls `release_barrier(NAME)` or
/// ends.
const WAIT_UNTIL_SCRIPT: &str =
    "#!/bin/sh\nwhile [ -d \"$WORK\" ] && [ ! -e \"$WORK/$1\" ]; do sleep 0.02; done\n";

/// Accounts that exist on every Debian system. Each has a group with the same name and id.
#[derive(Clone, Copy, Debug)]
pub enum User {
    Root = 0,
    Daemon = 1,
    Bin = 2,
}

/// On drop, cancels all jobs and stops the daemon. The files are kept if the test failed.
pub struct Sandbox {
    root: TempDir,
    serve_options: Vec<String>,
    daemon: Option<Child>,
}

/// Exit code and output of a command, without trailing newlines.
#[derive(Debug)]
pub struct CommandOutput {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    /// Creates a sandbox without a daemon.
    pub fn new() -> Sandbox {
        let root = tempfile::Builder::new().prefix("slotwise").tempdir_in("/tmp").unwrap();
        let sandbox = Sandbox { root, serve_options: Vec::new(), daemon: None };
        for (dir, mode) in [("", 0o755), ("bin", 0o755), ("home", 0o755), ("work", 0o1777)] {
            fs::create_dir_all(sandbox.resolve_path(dir)).unwrap();
            fs::set_permissions(sandbox.resolve_path(dir), PermissionsExt::from_mode(mode))
                .unwrap();
        }
        symlink(PROGRAM, sandbox.resolve_path("bin/slotwise")).unwrap();
        for command in slotwise_compat::COMMANDS {
            symlink("slotwise", sandbox.resolve_path("bin").join(command.name)).unwrap();
        }
        sandbox.install_script("wait_until", WAIT_UNTIL_SCRIPT);
        sandbox.set_boot_id("00000001");
        sandbox
    }

    /// Creates a sandbox with a personal daemon. `node` is the value of `serve --node`.
    pub fn with_node(node: &str) -> Sandbox {
        Sandbox::with_policy(node, "")
    }

    pub fn with_policy(node: &str, policy: &str) -> Sandbox {
        Sandbox::new().with_daemon(&["--node", node], policy)
    }

    /// Creates a sandbox whose daemon serves every [`User`]. Panics unless run as root.
    pub fn with_site_daemon(node: &str, policy: &str) -> Sandbox {
        Sandbox::for_all_users().with_daemon(&["--site", "--node", node], policy)
    }

    /// Creates a sandbox without a daemon, whose binary every [`User`] can run. Panics unless run
    /// as root, so mark the test `#[ignore = "needs root"]`.
    pub fn for_all_users() -> Sandbox {
        assert!(rustix::process::geteuid().is_root(), "this test must run as root");
        let sandbox = Sandbox::new();
        // Other users may have no access to the build directory.
        sandbox
            .run_checked(&format!("cd ../bin; rm slotwise; ln '{PROGRAM}' . || cp '{PROGRAM}' ."));
        sandbox
    }

    pub fn with_daemon(mut self, options: &[&str], policy: &str) -> Sandbox {
        self.set_policy(policy);
        self.serve_options = options.iter().map(|option| option.to_string()).collect();
        self.start_daemon();
        self
    }

    /// Resolves `relative` in the sandbox. `home` is the daemon's directory, and commands run in
    /// `work`.
    pub fn resolve_path(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative)
    }

    /// Writes `slotwise.toml`, without reloading it.
    pub fn set_policy(&self, policy: &str) {
        fs::write(self.resolve_path("home/slotwise.toml"), policy).unwrap();
    }

    /// Sets the boot id that the next daemon reads.
    pub fn set_boot_id(&self, id: &str) {
        fs::create_dir_all(self.resolve_path("system/proc/sys/kernel/random")).unwrap();
        fs::write(self.resolve_path("system/proc/sys/kernel/random/boot_id"), id).unwrap();
    }

    /// Puts a script on PATH, and returns its path.
    pub fn install_script(&self, name: &str, script: &str) -> PathBuf {
        // A child process writes the file: another test's fork could inherit our descriptor and
        // cause ETXTBSY.
        let path = self.resolve_path("bin").join(name);
        let write = ["-c", "printf %s \"$1\" > \"$0\" && chmod 755 \"$0\""];
        capture_stdout(Command::new("sh").args(write).arg(&path).arg(script));
        path
    }

    /// Starts the daemon with `serve_options`, and waits until it responds.
    pub fn start_daemon(&mut self) {
        let log = File::options()
            .append(true)
            .create(true)
            .open(self.resolve_path("daemon.log"))
            .unwrap();
        let mut serve = self.build_command(self.resolve_path("bin/slotwise"));
        let mut daemon = serve.arg("serve").args(&self.serve_options).stderr(log).spawn().unwrap();
        wait_until("the daemon answers", || {
            assert!(daemon.try_wait().unwrap().is_none(), "the daemon ended: {}", self.read_log());
            self.create_client().call(&GetStatus {}).is_ok()
        });
        self.daemon = Some(daemon);
    }

    /// Sends SIGKILL to the daemon and reaps it.
    pub fn kill_daemon(&mut self) {
        let mut daemon = self.daemon.take().unwrap();
        daemon.kill().unwrap();
        daemon.wait().unwrap();
    }

    pub fn stop_daemon(&mut self) {
        self.run_checked("slotwise stop");
        assert!(self.daemon.take().unwrap().wait().unwrap().success(), "{}", self.read_log());
    }

    pub fn daemon_pid(&self) -> u32 {
        self.daemon.as_ref().unwrap().id()
    }

    pub fn read_log(&self) -> String {
        fs::read_to_string(self.resolve_path("daemon.log")).unwrap_or_default()
    }

    /// Creates a client that never auto-starts a daemon.
    pub fn create_client(&self) -> Client {
        Client::new(Home::from_directory(self.resolve_path("home"))).without_auto_start()
    }

    /// Builds a command that runs in `work`, isolated from the host's own daemons and Slurm.
    pub fn build_command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        let path = format!("{}:/usr/bin:/bin", self.resolve_path("bin").display());
        command.env_clear().env("PATH", path).env("TZ", "UTC").stdin(Stdio::null());
        let directories = [
            ("SLOTWISE_HOME", "home"),
            ("SLOTWISE_SYSROOT", "system"),
            ("LD_LIBRARY_PATH", "system/lib"),
            ("HOME", "work"),
            ("WORK", "work"),
        ];
        command.envs(directories.map(|(name, dir)| (name, self.resolve_path(dir))));
        command.current_dir(self.resolve_path("work"));
        command
    }

    pub fn build_shell(&self, command_line: &str) -> Command {
        let mut shell = self.build_command("sh");
        shell.args(["-ec", command_line]);
        shell
    }

    pub fn build_shell_as(&self, user: User, command_line: &str) -> Command {
        let mut shell = self.build_shell(command_line);
        shell.uid(user as u32).gid(user as u32);
        shell
    }

    pub fn run_shell(&self, command_line: &str) -> CommandOutput {
        CommandOutput::capture(self.build_shell(command_line))
    }

    pub fn run_shell_as(&self, user: User, command_line: &str) -> CommandOutput {
        CommandOutput::capture(self.build_shell_as(user, command_line))
    }

    /// Runs `command_line`, asserts that it succeeds, and returns its stdout.
    #[track_caller]
    pub fn run_checked(&self, command_line: &str) -> String {
        self.run_shell(command_line).assert_success()
    }

    /// `sbatch OPTIONS --wrap SCRIPT`
    #[track_caller]
    pub fn submit_job(&self, options: &str, script: &str) -> JobId {
        self.run_sbatch(self.build_shell(&format_sbatch(options, script)))
    }

    #[track_caller]
    pub fn submit_job_as(&self, user: User, options: &str, script: &str) -> JobId {
        self.run_sbatch(self.build_shell_as(user, &format_sbatch(options, script)))
    }

    #[track_caller]
    fn run_sbatch(&self, sbatch: Command) -> JobId {
        JobId(CommandOutput::capture(sbatch).assert_success().parse().unwrap())
    }

    /// Releases the jobs that are blocked in `wait_until NAME`.
    pub fn release_barrier(&self, name: &str) {
        fs::write(self.resolve_path("work").join(name), "").unwrap();
    }

    /// Reads the file `name` in `work`, without trailing whitespace. Returns an empty string if it
    /// is missing.
    pub fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.resolve_path("work").join(name))
            .unwrap_or_default()
            .trim_end()
            .into()
    }

    /// Every run of the job or of its tasks, with details.
    pub fn get_runs(&self, job: impl Into<JobRef>) -> Vec<JobView> {
        let filter = Filter::from_job(job);
        let request =
            ListHistory { filter, details: true, earlier_runs: true, ..Default::default() };
        self.create_client().call(&request).unwrap().0
    }

    /// Returns the latest run of `job`.
    #[track_caller]
    pub fn get_job(&self, job: impl Into<JobRef>) -> JobView {
        self.get_runs(job).pop().expect("the job is known")
    }

    /// Returns Slurm's reason code for the pending `job`.
    #[track_caller]
    pub fn get_reason_code(&self, job: impl Into<JobRef>) -> String {
        let job = self.get_job(job);
        job.pending
            .as_ref()
            .unwrap_or_else(|| panic!("the job is not pending: {job:?}"))
            .code
            .to_string()
    }

    /// Waits until the latest run of `job` is in `state`. Fails immediately if it ends in another
    /// state.
    #[track_caller]
    pub fn wait_for_state(&self, job: impl Into<JobRef>, state: JobState) -> JobView {
        let job = job.into();
        let view =
            wait_for(|| self.get_job(job), |view| view.state == state || view.state.has_ended());
        assert_eq!(view.state, state, "{view:?}");
        view
    }

    /// Waits until the file `name` in `work` equals `expected`.
    #[track_caller]
    pub fn wait_for_text(&self, name: &str, expected: &str) {
        wait_for(|| self.read_file(name), |actual| actual == expected);
    }

    /// Waits until no job is pending or running.
    #[track_caller]
    pub fn wait_for_empty_queue(&self) {
        wait_for(|| self.create_client().call(&ListJobs::default()).unwrap().0, Vec::is_empty);
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let mut client = self.create_client();
        let filter = Filter { states: JobState::ACTIVE.into(), ..Filter::default() };
        if client.call(&ChangeJobs { filter, action: Action::Cancel }).is_ok() {
            let started_at = Instant::now();
            while started_at.elapsed() < Duration::from_secs(5)
                && client.call(&ListJobs::default()).is_ok_and(|jobs| !jobs.0.is_empty())
            {
                thread::sleep(Duration::from_millis(5));
            }
            let _ = client.call(&Stop {});
        }
        if let Some(mut daemon) = self.daemon.take() {
            let _ = daemon.kill().and_then(|()| daemon.wait());
        }
        if thread::panicking() {
            self.root.disable_cleanup(true);
            // Jobs blocked in `wait_until` exit when `work` disappears.
            let _ = fs::rename(self.resolve_path("work"), self.resolve_path("work.failed"));
            eprintln!(
                "The files are in {}. The log:\n{}",
                self.resolve_path("").display(),
                self.read_log()
            );
        }
    }
}

impl CommandOutput {
    pub fn capture(mut command: impl BorrowMut<Command>) -> CommandOutput {
        let command = command.borrow_mut();
        let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let text = |bytes| String::from_utf8_lossy(bytes).trim_end_matches('\n').to_owned();
        CommandOutput {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// Asserts exit code 0 and returns stdout.
    #[track_caller]
    pub fn assert_success(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout
    }

    /// Asserts that the command failed and that stderr contains `expected_message`.
    #[track_caller]
    pub fn assert_failure(&self, expected_message: &str) {
        assert!(
            self.code != Some(0) && self.stderr.contains(expected_message),
            "expected {expected_message:?}: {self:?}"
        );
    }
}

/// Runs `command`, asserts that it succeeds, and returns its stdout without trailing newlines.
#[track_caller]
pub fn capture_stdout(command: &mut Command) -> String {
    let CommandOutput { code, stdout, stderr } = CommandOutput::capture(&mut *command);
    assert_eq!(code, Some(0), "{command:?}\n{stdout}\n{stderr}");
    stdout
}

fn format_sbatch(options: &str, script: &str) -> String {
    format!("sbatch --parsable {options} --wrap {}", shell_words::quote(script))
}

/// Calls `poll` until `is_expected` accepts its value, and returns that value.
#[track_caller]
pub fn wait_for<T: Debug>(mut poll: impl FnMut() -> T, is_expected: impl Fn(&T) -> bool) -> T {
    let started_at = Instant::now();
    loop {
        let value = poll();
        if is_expected(&value) {
            return value;
        }
        let elapsed = started_at.elapsed();
        assert!(elapsed < WAIT_TIMEOUT, "timed out; the last value was {value:?}");
        // Back off, because `poll` may spawn processes.
        thread::sleep((elapsed / 20).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL));
    }
}

#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    wait_for(|| (description, condition()), |(_, is_met)| *is_met);
}
