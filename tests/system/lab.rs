//! A real Slurm cluster for one test, started by `scripts/slurm-lab`.

use std::env;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{self, Command};
use std::sync::LazyLock;
use std::thread;

use tempfile::TempDir;

use crate::harness::{capture_stdout, wait_for};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/slurm-lab");

/// The `PATH` of every command. It selects the same Slurm as the `PATH` of the test process.
pub static SLURM_PATH: LazyLock<String> = LazyLock::new(|| {
    let path = env::var_os("PATH").unwrap_or_default();
    let directory = env::split_paths(&path).find(|entry| entry.join("slurmctld").exists());
    format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", directory.unwrap_or("/usr/sbin".into()).display())
});

/// The cluster stops on drop, or when the test process exits. The logs are kept if the test failed.
pub struct SlurmLab {
    root: TempDir,
}

impl SlurmLab {
    /// Starts a cluster. `options` are passed to `slurm-lab up`.
    pub fn start(options: &[&str]) -> SlurmLab {
        let root = tempfile::Builder::new().prefix("slurm-lab").tempdir_in("/tmp");
        let lab = SlurmLab { root: root.expect("a temporary directory") };
        fs::create_dir(lab.work_dir()).expect("the work directory can be created");
        for (dir, mode) in [(lab.root.path(), 0o755), (&lab.work_dir(), 0o1777)] {
            fs::set_permissions(dir, PermissionsExt::from_mode(mode)).expect("the mode can be set");
        }
        capture_stdout(
            lab.build_lab_command("up").args(["--owner", &process::id().to_string()]).args(options),
        );
        lab
    }

    /// Builds the command `slurm-lab ACTION DIR`.
    pub fn build_lab_command(&self, action: &str) -> Command {
        let mut command = Command::new(SCRIPT);
        command.env("PATH", &*SLURM_PATH).arg(action).arg(self.cluster_dir());
        command
    }

    /// Holds `slurm.conf` and the logs.
    pub fn cluster_dir(&self) -> PathBuf {
        self.root.path().join("cluster")
    }

    /// The working directory of commands. It is world-writable.
    pub fn work_dir(&self) -> PathBuf {
        self.root.path().join("work")
    }

    /// Builds a command whose Slurm clients use only this cluster.
    pub fn build_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", &*SLURM_PATH);
        command.env("SLURM_CONF", self.cluster_dir().join("slurm.conf"));
        command.current_dir(self.work_dir());
        command
    }

    /// Runs `command_line`, asserts that it succeeds, and returns its stdout without trailing
    /// newlines.
    pub fn run_checked(&self, command_line: &str) -> String {
        capture_stdout(self.build_command("sh").args(["-ec", command_line]))
    }
}

impl Drop for SlurmLab {
    fn drop(&mut self) {
        let stopped = self.build_lab_command("down").status().is_ok_and(|status| status.success());
        if thread::panicking() || !stopped {
            self.root.disable_cleanup(true);
            eprintln!("Slurm's logs are in {}", self.cluster_dir().join("log").display());
        }
    }
}

#[test]
fn two_labs_are_separate_clusters() {
    let (first, second) =
        (SlurmLab::start(&["--nodes", "2"]), SlurmLab::start(&["--nodes", "1", "--gpus", "0"]));
    assert_eq!(
        first.run_checked("srun -N2 --gres=gpu:8 printenv SLURMD_NODENAME | sort"),
        "n1\nn2"
    );
    wait_for(|| first.run_checked("squeue -h -t all -o %T"), |states| states == "COMPLETED");
    assert_eq!(second.run_checked("squeue -h -t all; sinfo -h -o '%N %G'"), "n1 (null)");
}

#[test]
fn site_declares_nodes_partitions_accounts_and_reservations() {
    let site = "
        NodeName=c[1-2] Sockets=1 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=8000 Weight=5
        NodeName=g1 CPUs=4 RealMemory=8000 Gres=gpu:v100:2,gpu:t4:1,shard:6 Features=fast
        GresTypes=gpu,shard
        PartitionName=all Nodes=ALL Default=YES
        SwitchName=leaf Nodes=c[1-2],g1
        AccountingStorageEnforce=limits
        sacctmgr add account physics Description='two words'
        scontrol create reservation Reservation=r Users=root Nodes=c2 Start=now Duration=60";
    let lab = SlurmLab::start(&["--site", site]);
    assert_eq!(
        lab.run_checked("sinfo -hN -o '%N %P %c %w %f'"),
        "c1 all* 8 5 (null)\nc2 all* 8 5 (null)\ng1 all* 4 1 fast"
    );
    assert_eq!(lab.run_checked("srun --gres=gpu:t4:1 printenv CUDA_VISIBLE_DEVICES"), "2");
    assert_eq!(lab.run_checked("srun --gres=shard:2 printenv SLURMD_NODENAME"), "g1");
    assert_eq!(lab.run_checked("sacctmgr -nP show account physics format=descr"), "two words");
    assert!(lab.run_checked("scontrol show reservation r").contains("Nodes=c2"));
    assert!(lab.run_checked("scontrol show topology").contains("SwitchName=leaf"));
}
