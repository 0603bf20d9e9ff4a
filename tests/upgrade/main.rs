//! Upgrades from the released binary to this build while jobs are running. It uses only the two
//! binaries, and none of the project's libraries. Run it with `scripts/test-upgrade`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use tempfile::TempDir;

const TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const NODE: &str = "NodeName=node1 CPUs=16 RealMemory=16000 Gres=gpu:a100:2";

/// `sh wait-for FILE` returns once FILE exists, or the test has removed its working directory.
const WAIT_SCRIPT: &str = r#"while [ -d "$WORK" ] && [ ! -e "$WORK/$1" ]; do sleep 0.05; done"#;

/// A temporary `SLOTWISE_HOME`, its daemon, and commands linked to the installed binary.
struct Installation {
    root: TempDir,
    daemon: Option<Child>,
}

impl Installation {
    fn new() -> Installation {
        // Socket paths are limited in length, so TMPDIR is not used.
        let root = tempfile::Builder::new().prefix("slotwise-upgrade").tempdir_in("/tmp");
        let root = root.expect("/tmp is writable");
        for directory in ["bin", "home", "system", "work"] {
            fs::create_dir(root.path().join(directory)).expect("the root is writable");
        }
        fs::write(root.path().join("work/wait-for"), WAIT_SCRIPT).expect("the root is writable");
        Installation { root, daemon: None }
    }

    fn resolve_path(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative)
    }

    /// The command cannot see the machine's own daemons, devices or cgroups.
    fn build_command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .env_clear()
            .env("PATH", format!("{}:/usr/bin:/bin", self.resolve_path("bin").display()))
            .env("TZ", "UTC")
            .env("SLOTWISE_HOME", self.resolve_path("home"))
            .env("SLOTWISE_SYSROOT", self.resolve_path("system"))
            .env("HOME", self.resolve_path("work"))
            .env("WORK", self.resolve_path("work"))
            .current_dir(self.resolve_path("work"))
            .stdin(Stdio::null());
        command
    }

    /// Returns the trimmed standard output of `script`, which must succeed.
    #[track_caller]
    fn run_shell(&self, script: &str) -> String {
        let output = self.build_command("sh").args(["-ec", script]).output().expect("sh starts");
        assert!(output.status.success(), "`{script}` failed: {output:?}");
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    /// Replaces `bin/slotwise` with `binary` as a package upgrade would, and starts its daemon.
    fn install_and_start(&mut self, binary: &Path) {
        let copy = ["-ec", r#"cp "$0" ../bin/new; mv ../bin/new ../bin/slotwise"#];
        let status = self.build_command("sh").args(copy).arg(binary).status().expect("sh starts");
        assert!(status.success(), "cannot install {}", binary.display());
        self.run_shell("slotwise link ../bin");

        let log = File::options().append(true).create(true).open(self.resolve_path("daemon.log"));
        let mut command = self.build_command(self.resolve_path("bin/slotwise"));
        command.args(["serve", "--node", NODE]).stderr(log.expect("daemon.log is writable"));
        self.daemon = Some(command.spawn().expect("the daemon starts"));
        // A client command would start a second daemon if this one were not listening yet.
        let socket = self.resolve_path("home/socket");
        let is_listening = || std::os::unix::net::UnixStream::connect(&socket).is_ok();
        assert!(wait_until(is_listening), "timed out connecting to {}", socket.display());
    }

    fn stop_daemon(&mut self) {
        self.run_shell("slotwise stop");
        let status = self.daemon.take().expect("a daemon is running").wait();
        assert!(status.expect("the daemon is a child process").success());
    }

    fn kill_daemon(&mut self) {
        let mut daemon = self.daemon.take().expect("a daemon is running");
        daemon.kill().and_then(|()| daemon.wait()).expect("the daemon is a child process");
    }

    /// Submits a job that appends its name to `starts` and then runs `script`. Returns its id.
    #[track_caller]
    fn submit_job(&self, name: &str, options: &str, script: &str) -> String {
        let text = format!("#!/bin/sh\necho {name}$SLURM_ARRAY_TASK_ID >> starts\n{script}\n");
        fs::write(self.resolve_path("work").join(name), text).expect("the directory is writable");
        self.run_shell(&format!("sbatch --parsable -c1 --mem=100 -t 30 {options} {name}"))
    }

    #[track_caller]
    fn wait_for_output(&self, script: &str, expected: &str) {
        let mut actual = String::new();
        wait_until(|| {
            actual = self.run_shell(script);
            actual == expected
        });
        assert_eq!(actual, expected, "timed out waiting for the output of `{script}`");
    }

    #[track_caller]
    fn wait_for_file(&self, name: &str, expected: &str) {
        self.wait_for_output(&format!("touch {name}; cat {name}"), expected);
    }

    /// Waits until `job` has exactly one run, with `expected` as its state and exit code.
    #[track_caller]
    fn wait_for_result(&self, job: &str, expected: &str) {
        self.wait_for_output(&format!("sacct -nPXD -j {job} -o State,ExitCode"), expected);
    }

    #[track_caller]
    fn assert_pending(&self, job: &str, reason: &str) {
        let actual = self.run_shell(&format!("squeue -h -j {job} -o '%T %r'"));
        assert_eq!(actual, format!("PENDING {reason}"), "job {job}");
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            let _ = daemon.kill().and_then(|()| daemon.wait());
        }
        if thread::panicking() {
            self.root.disable_cleanup(true);
            // This ends every `wait-for`, and so every job and supervisor.
            let _ = fs::rename(self.resolve_path("work"), self.resolve_path("work.failed"));
            let log = fs::read_to_string(self.resolve_path("daemon.log")).unwrap_or_default();
            eprintln!("Files are kept in {}. Daemon log:\n{log}", self.root.path().display());
        }
    }
}

/// Returns false if `condition` is still false after [`TIMEOUT`].
fn wait_until(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        if Instant::now() >= deadline {
            return false;
        }
        thread::sleep(POLL_INTERVAL);
    }
    true
}

fn has_exited(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
}

fn check_upgrade(terminate_daemon: fn(&mut Installation)) {
    let released = env::var_os("SLOTWISE_RELEASED")
        .expect("SLOTWISE_RELEASED must be the released binary's path: use scripts/test-upgrade");
    let mut site = Installation::new();
    site.install_and_start(Path::new(&released));

    // Finished jobs.
    let succeeded = site.submit_job("succeeded", "--comment=first", "srun true");
    let failed = site.submit_job("failed", "", "exit 3");
    site.wait_for_result(&succeeded, "COMPLETED|0:0");
    site.wait_for_result(&failed, "FAILED|3:0");

    // Running jobs.
    let report_gpu = |file| format!("echo $CUDA_VISIBLE_DEVICES > {file}");
    let script = format!("{}; sh wait-for finish", report_gpu("first-gpu"));
    let running = site.submit_job("running", "--gres=gpu:a100:1", &script);
    let script = "srun sh -c 'echo up > old-step; sh wait-for finish; exit 5'";
    let old_step = site.submit_job("with-old-step", "", script);
    let script = "sh wait-for start-step; srun sh -c 'echo $SLURM_JOB_ID > new-step; exit 6'";
    let new_step = site.submit_job("with-new-step", "", script);
    let script = "trap 'echo USR1 >> signals' USR1; echo up > trap-set
                  sh wait-for finish & until wait; do :; done";
    let signalled = site.submit_job("signalled", "", script);
    let cancelled = site.submit_job("cancelled", "", "echo $$ > cancelled.pid; sh wait-for never");
    let script = "echo $$ > offline.pid; sh wait-for daemon-down; exit 7";
    let offline = site.submit_job("offline", "", script);
    let script = "[ $SLURM_ARRAY_TASK_ID = 0 ] || sh wait-for finish";
    let array = site.submit_job("array", "--array=0-3%1", script);

    // Pending jobs, and the administrator's settings.
    let held = site.submit_job("held", "--hold", "true");
    let dependent =
        site.submit_job("dependent", &format!("-d afterok:{running}"), "test -e finish");
    site.wait_for_file("first-gpu", "0");
    site.wait_for_file("old-step", "up");
    site.wait_for_file("trap-set", "up");
    let started = "array0 array1 cancelled failed offline running signalled succeeded \
                   with-new-step with-old-step";
    site.wait_for_output("LC_ALL=C sort starts | xargs", started);
    site.wait_for_output("cat cancelled.pid offline.pid | wc -l", "2");
    site.run_shell("scontrol create res Reservation=firmware Start=now+2days Duration=30 Flags=maint Nodes=ALL");
    site.run_shell("scontrol update NodeName=node1 State=drain Reason='new fan'");

    let show_history = format!(
        "sacct -nP -j {succeeded},{failed},{array}_0 -o JobID,JobName,User,Account,Partition,\
         State,ExitCode,Submit,Start,End,Timelimit,AllocTRES,NodeList,WorkDir,Comment"
    );
    let show_running = format!(
        "squeue -h -t running -j {running},{old_step},{new_step},{signalled},{cancelled},{array} \
         -o '%i %j %u %S %l %C %m %b %N' | sort"
    );
    let queries = [&*show_history, &*show_running, "scontrol show reservation firmware"];
    let expected = queries.map(|query| site.run_shell(query));
    assert!(expected[0].lines().count() >= 3, "history: {}", expected[0]);
    assert_eq!(expected[1].lines().count(), 6, "running jobs: {}", expected[1]);
    assert!(expected[2].contains("firmware"), "reservation: {}", expected[2]);

    // Upgrade. One job exits while no daemon is running.
    terminate_daemon(&mut site);
    let offline_pid = site.run_shell("touch daemon-down; cat offline.pid");
    assert!(wait_until(|| has_exited(&offline_pid)), "process {offline_pid} did not exit");
    site.install_and_start(Path::new(env!("CARGO_BIN_EXE_slotwise")));

    site.wait_for_result(&offline, "FAILED|7:0");
    assert_eq!(queries.map(|query| site.run_shell(query)), expected);
    assert_eq!(site.run_shell("sinfo -hR -o '%N %T %E'"), "node1 draining new fan");
    site.run_shell("scontrol update NodeName=node1 State=resume");

    // A new job gets a new id, and not the GPU that a running job has.
    let new_job = site.submit_job("new", "--gres=gpu:a100:1", &report_gpu("second-gpu"));
    let parse_id = |id: &str| id.parse::<u64>().expect("a job id is a number");
    assert!(parse_id(&new_job) > parse_id(&dependent), "job id {new_job} was reused");
    site.wait_for_result(&new_job, "COMPLETED|0:0");
    site.wait_for_file("second-gpu", "1");
    site.assert_pending(&held, "JobHeldUser");
    site.assert_pending(&dependent, "Dependency");
    site.assert_pending(&format!("{array}_2"), "JobArrayTaskLimit");

    // The released supervisors accept messages from the new daemon and the new srun.
    site.run_shell(&format!("scancel --batch --signal=USR1 {signalled}"));
    site.wait_for_file("signals", "USR1");
    site.run_shell(&format!("scancel {cancelled}"));
    let show_state = format!("sacct -nPXD -j {cancelled} -o State | cut -d' ' -f1");
    site.wait_for_output(&show_state, "CANCELLED");
    let cancelled_pid = site.run_shell("cat cancelled.pid");
    assert!(wait_until(|| has_exited(&cancelled_pid)), "process {cancelled_pid} did not exit");
    site.run_shell("touch start-step");
    site.wait_for_file("new-step", &new_step);
    site.wait_for_result(&new_step, "FAILED|6:0");

    site.run_shell("touch finish");
    site.wait_for_result(&old_step, "FAILED|5:0");
    for job in [&running, &signalled, &dependent] {
        site.wait_for_result(job, "COMPLETED|0:0");
    }
    for task in 0..4 {
        site.wait_for_result(&format!("{array}_{task}"), "COMPLETED|0:0");
    }
    for (job, exit_code) in [(&old_step, 5), (&new_step, 6)] {
        let show_step = format!("sacct -nP -j {job} -o JobID,ExitCode | grep -F {job}.0");
        assert_eq!(site.run_shell(&show_step), format!("{job}.0|{exit_code}:0"));
    }
    site.assert_pending(&held, "JobHeldUser");
    site.run_shell(&format!("scontrol release {held}"));
    site.wait_for_result(&held, "COMPLETED|0:0");
    site.wait_for_output("squeue -h", "");

    // Every job started exactly once.
    let started = "array0 array1 array2 array3 cancelled dependent failed held new offline \
                   running signalled succeeded with-new-step with-old-step";
    assert_eq!(site.run_shell("LC_ALL=C sort starts | xargs"), started);
    assert_eq!(site.run_shell("cat signals"), "USR1");
    assert_eq!(site.run_shell(&show_history), expected[0]);
    site.stop_daemon();
}

#[test]
fn upgrade_after_a_clean_stop_preserves_all_jobs() {
    check_upgrade(Installation::stop_daemon);
}

#[test]
fn upgrade_after_sigkill_preserves_all_jobs() {
    check_upgrade(Installation::kill_daemon);
}
