"""The systems that speed.py and scale.py measure. Each gets a private queue."""

import argparse
import os
import sqlite3
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

SLOTS = 2
NODE = f"CPUs={SLOTS} RealMemory=8000"
YEAR = 365 * 86400
REPOSITORY = Path(__file__).resolve().parent.parent
# The settings that gave Slurm its lowest latency and highest throughput on short jobs.
LOW_LATENCY_SETTINGS = "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,default_queue_depth=1000"
HIGH_LIMIT_SETTINGS = ["MaxJobCount=1100000", "MaxArraySize=1000001", "MinJobAge=10"]
QUIET_LOG_SETTINGS = ["SlurmctldDebug=error", "SlurmdDebug=error"]


@dataclass
class System:
    """The working directory and environment for the commands of one system under test."""

    name: str
    work_directory: Path
    env: dict[str, str]
    pid: int = 0

    def run_shell(self, line: str) -> str:
        return self.run_command(["sh", "-ec", line])

    def run_command(self, args: Sequence[str], stdout: int = subprocess.PIPE) -> str:
        process = subprocess.run(
            args,
            cwd=self.work_directory,
            env=self.env,
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            check=False,
        )
        if process.returncode != 0:
            raise RuntimeError(f"{self.name}: {' '.join(args)}: {process.stderr}")
        return process.stdout

    def time_command(self, args: Sequence[str]) -> float:
        started_at = time.perf_counter()
        self.run_command(args, subprocess.DEVNULL)
        return time.perf_counter() - started_at

    def read_memory_mb(self, field: str) -> float:
        """Reads `field`, VmRSS or VmHWM, from the daemon's /proc status."""
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024

    def wait_until_idle(self) -> None:
        while self.run_command(["squeue", "-h", "-o", "%i"]):
            time.sleep(0.005)


def add_options(parser: argparse.ArgumentParser) -> None:
    default_binary = REPOSITORY / "target/release/slotwise"
    parser.add_argument("--program", type=Path, default=default_binary, help="the binary to measure")
    parser.add_argument("--dir", default="/var/tmp", help="a directory on a real disk, for the state")


def format_number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1}f}"


def prepare_system(name: str, directory: Path, path: str = "", **variables: str) -> System:
    """Pads the environment with 60 variables (3 KB) to resemble a login shell."""
    work_directory = directory / "work"
    work_directory.mkdir(parents=True)
    (work_directory / "true.sh").write_text("#!/bin/sh\ntrue\n")
    (work_directory / "true.sh").chmod(0o755)
    padding_variables = {f"SETTING_{n}": f"/opt/software/package-{n}/release/share" for n in range(60)}
    env = {
        "PATH": f"{path}/usr/bin:/bin:/usr/sbin",
        "HOME": str(work_directory),
        **padding_variables,
        **variables,
    }
    return System(name, work_directory, env)


def prepare_xargs(directory: Path) -> System:
    return prepare_system("xargs", directory)


@contextmanager
def run_task_spooler(directory: Path) -> Iterator[System]:
    spooler = prepare_system(
        "task-spooler",
        directory,
        TS_SOCKET=str(directory / "socket"),
        TS_SLOTS=str(SLOTS),
        TMPDIR=str(directory / "work"),
    )
    try:
        yield spooler
    finally:
        spooler.run_command(["tsp", "-K"])


def prepare_slotwise(directory: Path, program: Path) -> System:
    system = prepare_system("Slotwise", directory, f"{directory}/bin:", SLOTWISE_HOME=str(directory / "home"))
    system.run_command([str(program), "link", str(directory / "bin")])
    (directory / "bin/slotwise").symlink_to(program.resolve())
    return system


@contextmanager
def run_daemon(system: System, node: str = NODE) -> Iterator[System]:
    """Runs Slotwise's daemon with its default policy."""
    args = ["slotwise", "serve", "--node", node]
    with subprocess.Popen(args, env=system.env, stderr=subprocess.PIPE, text=True) as daemon:
        output = daemon.stderr.readline() if daemon.stderr else ""
        if "serving" not in output:
            daemon.terminate()
            raise RuntimeError(f"the daemon did not start: {output}")
        system.pid = daemon.pid
        try:
            yield system
        finally:
            system.run_shell("scancel --me")
            system.wait_until_idle()
            system.run_command(["slotwise", "stop"])


def get_database_path(system: System) -> Path:
    return Path(system.env["SLOTWISE_HOME"]) / "state/slotwise.db"


def multiply_history(system: System, job_count: int) -> None:
    """Grows the history to `job_count` rows by backdating copies of real rows over one year."""
    with closing(sqlite3.connect(get_database_path(system))) as db, db:
        (real_job_count,) = db.execute("SELECT count(*) FROM jobs").fetchone()
        db.execute(
            """WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies LIMIT :copies),
                   moved AS (SELECT jobs.*, n * :real AS ids, (:copies + 1 - n) * :step AS back
                             FROM copies, jobs)
               INSERT INTO jobs SELECT raw_id + ids, submitted - back - 900, restarts, id + ids, task, name,
                   state, ended - back, superseded, spec,
                   json_set(progress, '$.run.start', ended - back - 600, '$.end.time', ended - back)
               FROM moved""",
            {
                "copies": job_count // real_job_count - 1,
                "real": real_job_count,
                "step": YEAR * real_job_count // job_count,
            },
        )


@contextmanager
def run_slotwise(directory: Path, program: Path) -> Iterator[System]:
    with run_daemon(prepare_slotwise(directory, program)) as system:
        yield system


@contextmanager
def run_slurm(directory: Path, scheduling: str) -> Iterator[System]:
    lab_script, cluster_directory = str(REPOSITORY / "scripts/slurm-lab"), directory / "cluster"
    system = prepare_system("Slurm", directory, SLURM_CONF=str(cluster_directory / "slurm.conf"))
    settings = [
        word for line in [scheduling, *HIGH_LIMIT_SETTINGS, *QUIET_LOG_SETTINGS] for word in ("--set", line)
    ]
    shape = ["--nodes", "1", "--gpus", "0", "--shape", NODE, "--owner", str(os.getpid())]
    system.run_command([lab_script, "up", str(cluster_directory), *shape, *settings])
    try:
        system.pid = find_controller_pid(cluster_directory)
        yield system
    finally:
        system.run_command([lab_script, "down", str(cluster_directory)])


def find_controller_pid(cluster_directory: Path) -> int:
    """Searches the children of the lab's init process, because slurmctld.pid is namespace-local."""
    init_pid = int((cluster_directory / "run/init.pid").read_text())
    children = Path(f"/proc/{init_pid}/task/{init_pid}/children").read_text().split()
    controller_pids = (pid for pid in children if Path(f"/proc/{pid}/comm").read_text() == "slurmctld\n")
    return int(next(controller_pids))
