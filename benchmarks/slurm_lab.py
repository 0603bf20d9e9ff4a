"""Shared code of the benchmarks on real Slurm: a lab cluster, a daemon, and temporary users."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SCRIPT = ROOT / "scripts/slurm-lab"
DEFAULT_BINARY = ROOT / "target/release/slotwise"
FIRST_UID = 61_000
NAMESPACE_MARKER = "SLOTWISE_BENCHMARK_HAS_OWN_MOUNTS"


def enter_mount_namespace() -> None:
    """Re-executes this program in a private mount namespace, where it can replace /etc/passwd."""
    if os.geteuid() != 0:
        sys.exit("this benchmark starts Slurm, so it must run as root")
    if NAMESPACE_MARKER not in os.environ:
        command = ["unshare", "--mount", sys.executable, *sys.argv]
        os.execvpe(command[0], command, {**os.environ, NAMESPACE_MARKER: "yes"})


def create_temporary_users(names: Iterable[str], temp_directory: Path) -> None:
    """Creates users that exist only in this process's mount namespace."""
    lines = [f"{name}:x:{uid}:65534::/:/bin/sh\n" for uid, name in enumerate(names, FIRST_UID)]
    passwd = temp_directory / "passwd"
    passwd.write_text(Path("/etc/passwd").read_text() + "".join(lines))
    passwd.chmod(0o644)
    subprocess.run(["mount", "--bind", passwd, "/etc/passwd"], check=True)


class Lab:
    def __init__(self, directory: Path, binary: Path) -> None:
        self.directory = directory
        self.binary = binary
        self.work_directory = directory / "work"
        self.env = {
            # The first Slurm on this process's PATH.
            "PATH": f"{Path(shutil.which('slurmctld') or '/usr/sbin/slurmctld').parent}:/usr/sbin:/usr/bin",
            "SLURM_CONF": str(directory / "cluster/slurm.conf"),
            "SLURM_TIME_FORMAT": "%s",
            "SLOTWISE_HOME": str(directory / "home"),
        }

    def run_command(self, *command: str | Path, user: str | None = None) -> str:
        return subprocess.check_output(
            command, env=self.env, cwd=self.work_directory, text=True, user=user, group=user and 65534
        )

    def submit_job(self, user: str, options: Sequence[str], script: str) -> None:
        self.run_command("sbatch", "-Q", "-o", "/dev/null", *options, "--wrap", script, user=user)

    def count_jobs(self, states: str) -> int:
        return len(self.run_command("squeue", "-h", "-t", states, "-o", "%i").splitlines())

    def describe_environment(self) -> str:
        slurm = self.run_command("sbatch", "--version").strip()
        return f"{slurm}, {os.cpu_count()} cores, load average {os.getloadavg()[1]:.1f}"

    def find_controller_pid(self) -> int:
        """Returns the pid of slurmctld in this namespace. Its pid file is local to the lab's."""
        init_pid = int((self.directory / "cluster/run/init.pid").read_text())
        children = Path(f"/proc/{init_pid}/task/{init_pid}/children").read_text().split()
        names = {Path(f"/proc/{pid}/comm").read_text().strip(): int(pid) for pid in children}
        return names["slurmctld"]

    @contextmanager
    def run_steering_daemon(self, policy: Path) -> Iterator[subprocess.Popen[bytes]]:
        command = [str(self.binary), "serve", "--engine=slurm", "--steer", f"--config={policy}"]
        (self.directory / "home/socket").unlink(missing_ok=True)
        # Linux autogroups divide CPU time by session, and each of Slurm's daemons has its own.
        with subprocess.Popen(command, env=self.env, start_new_session=True) as daemon:
            try:
                while not (self.directory / "home/socket").exists():
                    if daemon.poll() is not None:
                        sys.exit("the daemon did not start")
                    time.sleep(0.1)
                yield daemon
            finally:
                daemon.kill()


@contextmanager
def run_lab(binary: Path, options: Sequence[str], settings: Iterable[str], gated: bool) -> Iterator[Lab]:
    """`options` are those of `slurm-lab up`, and `settings` are lines of slurm.conf."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        lab = Lab(Path(name), binary)
        lab.directory.chmod(0o755)
        lab.work_directory.mkdir()
        lab.work_directory.chmod(0o1777)
        if gated:
            lab.run_command(binary, "slurm", "setup", lab.directory / "setup")
            options = [*options, "--steered", str(lab.directory / "setup")]
        lines = [word for line in settings for word in ("--set", line)]
        lab.run_command(
            SCRIPT, "up", lab.directory / "cluster", "--owner", str(os.getpid()), *options, *lines
        )
        try:
            yield lab
        finally:
            lab.run_command(SCRIPT, "down", lab.directory / "cluster")
