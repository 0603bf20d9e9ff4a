//! Control groups (v2), used only inside a subtree that was delegated to the daemon.

mod devices;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, ensure};
use slotwise_core::JobId;

use crate::processes;
use crate::protocol::ResourceConstraints;

/// The delegated subtree. Contains one cgroup for the supervisors, and one for each run.
#[derive(Clone)]
pub struct Subtree {
    root: PathBuf,
    /// An unprivileged user's subtree often lacks the cpuset controller.
    pub has_cpuset: bool,
}

impl Subtree {
    pub fn acquire(root: PathBuf) -> anyhow::Result<Subtree> {
        let available = fs::read_to_string(root.join("cgroup.controllers"))
            .context("cannot read cgroup.controllers: not a v2 cgroup")?;
        let has_controller =
            |controller| available.split_ascii_whitespace().any(|name| name == controller);
        ensure!(has_controller("memory"), "cgroup.controllers lacks the memory controller");
        // Only the machine's root cgroup has no `cgroup.type`, and it must never be taken over.
        ensure!(root.join("cgroup.type").exists(), "it is the machine's root cgroup");
        let subtree = Subtree { has_cpuset: has_controller("cpuset"), root };
        fs::create_dir_all(subtree.root.join("supervisors"))
            .context("cannot create the child cgroup `supervisors`")?;
        // A cgroup that enables controllers for its children must not contain processes.
        for process in
            processes::parse_pids(&fs::read_to_string(subtree.root.join("cgroup.procs"))?)
        {
            subtree.add_process(process.as_raw_pid() as u32)?;
        }
        let controllers = if subtree.has_cpuset { "+memory +cpuset" } else { "+memory" };
        write_setting(&subtree.root, "cgroup.subtree_control", controllers)?;
        Ok(subtree)
    }

    /// Moves `process` to the supervisors' cgroup, where a daemon restart does not affect it.
    pub fn add_process(&self, process: u32) -> io::Result<()> {
        write_setting(&self.root.join("supervisors"), "cgroup.procs", &process.to_string())
    }

    pub fn get_run_path(&self, raw_id: JobId, restarts: u32) -> PathBuf {
        self.root.join(format!("job-{raw_id}.{restarts}"))
    }
}

/// The cgroup of one run. Removed on drop.
pub struct Cgroup {
    path: PathBuf,
    dir: File,
}

impl Cgroup {
    pub fn create(path: &Path, constraints: &ResourceConstraints) -> io::Result<Cgroup> {
        fs::create_dir_all(path)?;
        let cgroup = Cgroup { path: path.into(), dir: File::open(path)? };
        if let Some(megabytes) = constraints.memory_mb {
            write_setting(path, "memory.max", &format!("{megabytes}M"))?;
            write_setting(path, "memory.oom.group", "1")?;
            write_optional_setting(path, "memory.swap.max", "0")?;
        }
        if !constraints.cpus.is_empty() {
            let cpus: Vec<_> = constraints.cpus.iter().map(u32::to_string).collect();
            write_optional_setting(path, "cpuset.cpus", &cpus.join(","))?;
        }
        if let Some(denied_devices) =
            constraints.denied_devices.as_ref().filter(|denied_devices| !denied_devices.is_empty())
        {
            devices::deny_devices(cgroup.as_fd(), denied_devices)?;
        }
        Ok(cgroup)
    }

    /// Excludes the page cache, with which every job that reads files would appear to be at its
    /// limit.
    pub fn read_memory_kb(&self) -> Option<u64> {
        Some(self.sum_values("memory.stat", &["anon", "shmem"])? / 1024)
    }

    pub fn has_oom_kill(&self) -> bool {
        self.sum_values("memory.events", &["oom_kill"]) > Some(0)
    }

    pub fn kill(&self) {
        kill_members(&self.path);
    }

    fn sum_values(&self, file: &str, keys: &[&str]) -> Option<u64> {
        processes::sum_values(&fs::read_to_string(self.path.join(file)).ok()?, keys)
    }
}

impl AsFd for Cgroup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.dir.as_fd()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.path);
    }
}

/// Kills the members of the cgroup at `path` and removes it. For a run whose supervisor was killed.
pub fn kill_and_remove(path: &Path) {
    let read_populated = || {
        processes::sum_values(&fs::read_to_string(path.join("cgroup.events")).ok()?, &["populated"])
    };
    while read_populated() == Some(1) {
        kill_members(path);
        thread::sleep(Duration::from_millis(25));
    }
    let _ = fs::remove_dir(path);
}

fn kill_members(path: &Path) {
    // Kernels before 5.14 lack `cgroup.kill`.
    if write_setting(path, "cgroup.kill", "1").is_err() {
        let members = fs::read_to_string(path.join("cgroup.procs")).unwrap_or_default();
        processes::kill_process_groups(&processes::parse_pids(&members));
    }
}

fn write_setting(cgroup: &Path, file: &str, value: &str) -> io::Result<()> {
    let opened = File::options().write(true).open(cgroup.join(file));
    let written = opened.and_then(|mut file| io::Write::write_all(&mut file, value.as_bytes()));
    written.map_err(|error| io::Error::new(error.kind(), format!("cannot set {file}: {error}")))
}

fn write_optional_setting(cgroup: &Path, file: &str, value: &str) -> io::Result<()> {
    match write_setting(cgroup, file, value) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
