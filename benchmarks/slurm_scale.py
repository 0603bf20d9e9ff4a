#!/usr/bin/env python3
"""Measure steering on real Slurm with long queues: how soon freed nodes are used again, and what
it costs the daemon and the controller. Run it as root."""

import argparse
import itertools
import os
import random
import signal
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import slurm_lab
from replay_harness import print_table
from slurm_lab import Lab

USERS = [f"user{number}" for number in range(50)]
# While the file `hold` exists no job ends, so the cluster stays full with no job events.
JOB_SCRIPT = """date +%s.%N >> $SLURMD_NODENAME; sleep {seconds:.2f}
while [ -e hold ]; do sleep 1; done; date +%s.%N >> $SLURMD_NODENAME"""
NODES = [f"n{number}" for number in range(1, 5)]
SETTINGS = ["MaxJobCount=1000000", "SlurmctldDebug=error"]


def fill_queue(lab: Lab, pending_count: int) -> None:
    """Submits jobs that each take all GPUs of a node, with varied users, sizes and time limits."""

    def submit_job(seed: int) -> None:
        rng = random.Random(seed)
        options = ["--gres=gpu:8", f"-c{rng.choice([8, 16, 32])}", f"-t{rng.randint(1, 48)}:00:00"]
        lab.submit_job(rng.choice(USERS), options, JOB_SCRIPT.format(seconds=rng.uniform(1, 3)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(submit_job, range(lab.count_jobs("pending"), pending_count + len(NODES))))


def measure_turnarounds(lab: Lab, seconds: int) -> list[float]:
    """Measures from the last line of one job's script to the first line of the next on its node."""
    started_at = time.time()
    (lab.work_directory / "hold").unlink()
    time.sleep(seconds)
    (lab.work_directory / "hold").touch()
    gaps: list[float] = []
    for node in NODES:
        ends_and_starts = [float(line) for line in (lab.work_directory / node).read_text().split()][1:]
        pairs = itertools.islice(itertools.pairwise(ends_and_starts), 0, None, 2)
        gaps.extend(start - end for end, start in pairs if end > started_at)
    return gaps


def read_cpu_seconds(pid: int) -> float:
    """Returns the CPU time of process `pid` and its reaped children."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def measure_cpu_percent(pids: list[int], seconds: int) -> list[float]:
    before = [read_cpu_seconds(pid) for pid in pids]
    time.sleep(seconds)
    return [
        100 * (read_cpu_seconds(pid) - initial) / seconds for pid, initial in zip(pids, before, strict=True)
    ]


def read_peak_memory_mb(pid: int) -> float:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


def measure_steering(lab: Lab, policy: Path, pending_count: int, seconds: int) -> list[str]:
    """Fills the queue, then starts a daemon and returns one table row."""
    fill_queue(lab, pending_count)
    with lab.run_steering_daemon(policy) as daemon:
        time.sleep(seconds / 2)
        controller_cpu, daemon_cpu = measure_cpu_percent([lab.find_controller_pid(), daemon.pid], seconds)
        daemon.send_signal(signal.SIGSTOP)
        time.sleep(5)
        (baseline_cpu,) = measure_cpu_percent([lab.find_controller_pid()], seconds)
        daemon.send_signal(signal.SIGCONT)
        time.sleep(10)
        gaps = measure_turnarounds(lab, seconds)
        load = os.getloadavg()[0]
        newest = lab.run_command("squeue", "-h", "-t", "pending", "-S", "-i", "-o", "%i").split()[0]
        for query in (["queue"], ["why", newest], ["when", "--gres=gpu:8"]):
            lab.run_command(lab.binary, *query)
        return [
            f"{pending_count:,}",
            f"{statistics.median(gaps):.2f} s, {max(gaps):.2f} s ({len(gaps)})",
            f"{read_peak_memory_mb(daemon.pid):.0f} MB",
            f"{daemon_cpu:.1f}%",
            f"{controller_cpu:.1f}% - {baseline_cpu:.1f}% = {controller_cpu - baseline_cpu:.1f}%",
            f"{load:.1f}",
        ]


def close_gate(lab: Lab) -> Path:
    """Takes a lease long enough to fill the queue without a daemon. Returns the policy path."""
    policy = lab.directory / "policy.toml"
    policy.write_text('slurm.lease = "1h"')
    for name in ["hold", *NODES]:
        (lab.work_directory / name).touch()
        (lab.work_directory / name).chmod(0o666)
    with lab.run_steering_daemon(policy):
        while "Duration=00:02" in lab.run_command("scontrol", "show", "reservation"):
            time.sleep(1)
    return policy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--waiting", type=int, nargs="+", default=[10_000, 50_000])
    parser.add_argument("--seconds", type=int, default=60, help="the length of each measurement")
    parser.add_argument("--slotwise", type=Path, default=slurm_lab.DEFAULT_BINARY, help="the binary")
    args = parser.parse_args()
    slurm_lab.enter_mount_namespace()
    with tempfile.TemporaryDirectory() as temp_directory:
        slurm_lab.create_temporary_users(USERS, Path(temp_directory))
        with slurm_lab.run_lab(args.slotwise.resolve(), [], SETTINGS, gated=True) as lab:
            policy = close_gate(lab)
            print_table(
                "Steering with a long queue",
                f"CPU is in percent of one core, on a full and quiet cluster; {lab.describe_environment()}.",
                [
                    "Waiting",
                    "Turnaround: median, longest (samples)",
                    "Daemon's peak memory",
                    "CPU of the daemon and its commands",
                    "CPU of slurmctld: steered - daemon paused",
                    "Load average",
                ],
                (
                    measure_steering(lab, policy, pending_count, args.seconds)
                    for pending_count in args.waiting
                ),
            )


if __name__ == "__main__":
    main()
