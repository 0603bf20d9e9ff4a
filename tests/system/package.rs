//! The Debian package.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::capture_stdout;

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

fn build_package(dir: &Path) -> PathBuf {
    let mut command = Command::new(Path::new(REPOSITORY).join("packaging/build-deb"));
    capture_stdout(command.arg(dir).arg(env!("CARGO_BIN_EXE_slotwise"))).into()
}

#[test]
fn package_runs_a_job_has_its_manual_and_shadows_no_other_command() {
    let dir = tempfile::tempdir().unwrap();
    capture_stdout(
        Command::new("dpkg-deb").arg("-x").arg(build_package(dir.path())).arg(dir.path()),
    );
    let sh = |line: &str| {
        let mut shell = Command::new("bash");
        shell.args(["-ec", line]).current_dir(&dir).env("SLOTWISE_HOME", dir.path().join("home"));
        capture_stdout(&mut shell)
    };
    assert_eq!(sh("ls usr/bin"), "slotwise");
    assert_eq!(sh("PATH=/a; . etc/profile.d/slotwise.sh; echo $PATH"), "/a:/usr/lib/slotwise/bin");
    assert_eq!(sh("ls usr/share/man/man1 | sed /^slotwise/d"), "");
    assert!(sh("zcat usr/share/man/man1/slotwise-sbatch.1.gz").contains("\\-\\-gres"));
    let complete = |words: &str| {
        sh(&format!(
            ". usr/share/bash-completion/completions/slotwise
             COMP_WORDS=(slotwise {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _slotwise slotwise ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo $COMPREPLY"
        ))
    };
    assert_eq!(["nod", "sba", "sbatch --depe"].map(complete), ["nodes", "sbatch", "--dependency"]);
    assert_eq!(
        sh("trap 'usr/bin/slotwise stop >&2' EXIT; usr/lib/slotwise/bin/srun echo ran"),
        "ran"
    );
}

/// `guest/check` says what is tested: the systemd units, cgroup v2, and a reboot.
#[test]
#[ignore = "needs qemu-system-x86, busybox-static, cpio and systemd, and downloads a kernel"]
fn the_installed_package_confines_jobs_with_cgroup_v2_in_a_guest() {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("guest");
    let mut run = Command::new(Path::new(REPOSITORY).join("tests/system/guest/run"));
    let console = capture_stdout(run.arg(build_package(&dir)).arg(&dir));
    println!("{console}");
    assert!(console.contains("ALL PASSED"));
}
