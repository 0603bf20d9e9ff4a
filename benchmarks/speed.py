#!/usr/bin/env python3
"""Measures Slotwise beside Slurm, task-spooler and xargs, through the commands that users call.

Needs a release build and Debian's task-spooler; for Slurm also root, slurm-wlm and munge.
"""

import argparse
import ctypes
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import systems
from systems import SLOTS, System

JOB_COUNT = 2000
# Slurm would take minutes for JOB_COUNT jobs, and its rate does not depend on the count.
SLURM_JOB_COUNT = 200
PENDING_COUNT = 50_000
HISTORY_JOB_COUNT = 1_000_000
COLUMNS = ["Slotwise", "Slurm", "task-spooler", "xargs"]


@dataclass
class Benchmark:
    directory: Path
    program: Path
    with_slurm: bool
    rounds: int
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    def record_sample(self, label: str, system: System, value: float) -> None:
        self.samples.setdefault(label, {}).setdefault(system.name, []).append(value)

    def measure_command(self, label: str, system: System, args: Sequence[str], repeat_count: int) -> None:
        for _ in range(repeat_count):
            self.record_sample(f"{label} (ms)", system, 1000 * system.time_command(args))

    def create_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.directory))

    def start_schedulers(self, stack: ExitStack, scheduling: str) -> list[System]:
        started = [stack.enter_context(systems.run_slotwise(self.create_directory(), self.program))]
        if self.with_slurm:
            started.append(stack.enter_context(systems.run_slurm(self.create_directory(), scheduling)))
        return started

    def print_rows(self) -> None:
        for label, columns in self.samples.items():
            medians = [statistics.median(columns[c]) if c in columns else None for c in COLUMNS]
            cells = ["" if m is None else systems.format_number(m) for m in medians]
            print(f"| {label} | {' | '.join(cells)} | {os.getloadavg()[0]:.1f} |", flush=True)
        self.samples.clear()


def measure_rate(system: System, job_count: int, line: str, wait: Callable[[], object]) -> float:
    """Returns jobs per second, from the first submission to the last end."""
    started_at = time.perf_counter()
    system.run_shell(line)
    wait()
    return job_count / (time.perf_counter() - started_at)


def build_loop(repeat_count: int, command: str) -> str:
    return f"for job in $(seq {repeat_count}); do {command} >/dev/null; done"


def measure_throughput(benchmark: Benchmark) -> None:
    """Interleaves the systems in each round, so that background load affects them equally."""
    array, quiet = "`true` as one array (jobs/s)", "The same with `-o /dev/null` (jobs/s)"
    separate = "`true` as separate submissions (jobs/s)"
    with ExitStack() as stack:
        xargs = systems.prepare_xargs(benchmark.create_directory())
        spooler = stack.enter_context(systems.run_task_spooler(benchmark.create_directory()))
        schedulers = benchmark.start_schedulers(stack, systems.LOW_LATENCY_SETTINGS)
        for round_index in range(benchmark.rounds):
            line = f"seq {JOB_COUNT} | xargs -P{SLOTS} -n1 ./true.sh"
            benchmark.record_sample(array, xargs, measure_rate(xargs, JOB_COUNT, line, lambda: None))
            for system in schedulers[: 1 if round_index else None]:
                job_count = JOB_COUNT if system.name == "Slotwise" else SLURM_JOB_COUNT
                # Slurm's `sbatch --wait` polls only every few seconds.
                sbatch = "sbatch --wait" if system.name == "Slotwise" else "sbatch"
                for label, line in [
                    (array, f"{sbatch} -a 1-{job_count} true.sh"),
                    (quiet, f"{sbatch} -a 1-{job_count} -o /dev/null true.sh"),
                    (separate, build_loop(job_count, "sbatch true.sh")),
                ]:
                    benchmark.record_sample(
                        label, system, measure_rate(system, job_count, line, system.wait_until_idle)
                    )
                output_count = len(list(system.work_directory.glob("slurm-*.out")))
                if output_count != 2 * job_count * (round_index + 1):
                    raise RuntimeError(f"{system.name} did not run every job")
            line = build_loop(JOB_COUNT, "tsp ./true.sh")
            benchmark.record_sample(
                separate, spooler, measure_rate(spooler, JOB_COUNT, line, lambda: spooler.run_shell("tsp -w"))
            )


def measure_start_latency_ms(system: System, submit_args: Sequence[str]) -> float:
    """Measures from the launch of the submit command until the job's first line has run."""
    pipe = os.open(system.work_directory / "started", os.O_RDWR)
    started_at = time.perf_counter()
    args = [*submit_args, "./announce.sh"]
    with subprocess.Popen(args, cwd=system.work_directory, env=system.env, stdout=subprocess.DEVNULL):
        os.read(pipe, 1)
        elapsed = time.perf_counter() - started_at
    os.close(pipe)
    return 1000 * elapsed


def measure_latency(benchmark: Benchmark) -> None:
    with ExitStack() as stack:
        spooler = stack.enter_context(systems.run_task_spooler(benchmark.create_directory()))
        schedulers = benchmark.start_schedulers(stack, systems.LOW_LATENCY_SETTINGS)
        for system, submit_args in [*((system, ["sbatch"]) for system in schedulers), (spooler, ["tsp"])]:
            system.run_shell(r"printf '#!/bin/sh\necho > started\n' > announce.sh; chmod +x announce.sh")
            os.mkfifo(system.work_directory / "started")
            for _ in range(15 if system.name == "Slurm" else 200):
                benchmark.record_sample(
                    "Submission to start, when idle (ms)",
                    system,
                    measure_start_latency_ms(system, submit_args),
                )
                time.sleep(0.3 if system.name == "Slurm" else 0.01)
        for system in schedulers:
            benchmark.measure_command("`srun true`", system, ["srun", "true"], 50)


def measure_long_queue(benchmark: Benchmark) -> None:
    """One job occupies every slot. Each pending job has a distinct name and environment."""
    with ExitStack() as stack:
        # Scheduling at each submission would make Slurm's queue take hours to fill.
        for system in benchmark.start_schedulers(stack, "SchedulerParameters=defer"):
            system.run_shell(f"sbatch -c {SLOTS} -t 600 --wrap 'exec sleep 36000'")
            for size in ["an empty queue", f"{PENDING_COUNT:,} waiting"]:
                benchmark.measure_command(f"`squeue -j`, {size}", system, ["squeue", "-j", "1"], 100)
                benchmark.measure_command(f"`sbatch`, {size}", system, ["sbatch", "-t", "60", "true.sh"], 100)
                if size == "an empty queue":
                    sbatch = "sbatch -J job@ --export ALL,ITEM=@ -t 60 true.sh"
                    system.run_shell(f"seq {PENDING_COUNT} | xargs -P2 -I@ {sbatch} >/dev/null")
            benchmark.record_sample(
                f"Daemon's memory, {PENDING_COUNT:,} waiting (MB)", system, system.read_memory_mb("VmRSS")
            )
            benchmark.measure_command(f"`squeue`, {PENDING_COUNT:,} waiting", system, ["squeue"], 10)
            benchmark.record_sample(
                "Its peak, with those listings (MB)", system, system.read_memory_mb("VmHWM")
            )
            million = ["sbatch", "-a", "1-1000000", "true.sh"]
            benchmark.measure_command("Accepting an array of a million tasks", system, million, 1)


def read_cpu_seconds(pid: int) -> float:
    """Reads the CPU clock of process `pid`, which includes threads that have exited."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) != 0:
        raise RuntimeError(f"process {pid} has no CPU clock")
    return time.clock_gettime(clock.value)


def measure_long_history(benchmark: Benchmark) -> None:
    system = systems.prepare_slotwise(benchmark.create_directory(), benchmark.program)
    with systems.run_daemon(system):
        system.run_shell(
            build_loop(JOB_COUNT // 2, "sbatch true.sh") + f"; sbatch -W -a 1-{JOB_COUNT // 2} true.sh"
        )
        system.wait_until_idle()
    systems.multiply_history(system, HISTORY_JOB_COUNT)
    size = f"{HISTORY_JOB_COUNT:,} in history"
    benchmark.record_sample(
        f"State file, {size} (MB)", system, systems.get_database_path(system).stat().st_size / 2**20
    )
    started_at = time.perf_counter()
    with systems.run_daemon(system):
        system.run_command(["squeue"])
        benchmark.record_sample(
            f"Restart to first answer, {size} (ms)", system, 1000 * (time.perf_counter() - started_at)
        )
        benchmark.measure_command(
            f"`sacct -j`, {size}", system, ["sacct", "-j", str(HISTORY_JOB_COUNT // 2 + 1)], 100
        )
        time.sleep(3)
        before = read_cpu_seconds(system.pid)
        time.sleep(20)
        benchmark.record_sample(
            "Idle daemon (ms of CPU a minute)", system, 3000 * (read_cpu_seconds(system.pid) - before)
        )


PARTS = {
    "throughput": measure_throughput,
    "latency": measure_latency,
    "long_queue": measure_long_queue,
    "long_history": measure_long_history,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS, help="run just this part")
    parser.add_argument("--no-slurm", action="store_true", help="leave Slurm out")
    parser.add_argument("--rounds", type=int, default=5, help="repeats of each throughput run")
    systems.add_options(parser)
    options = parser.parse_args()
    print(f"| Work (median) | {' | '.join(COLUMNS)} | Load |\n| --- |{' ---: |' * 5}")
    with tempfile.TemporaryDirectory(prefix="speed", dir=options.dir) as directory:
        benchmark = Benchmark(Path(directory), options.program, not options.no_slurm, options.rounds)
        for name in options.only or PARTS:
            PARTS[name](benchmark)
            benchmark.print_rows()


if __name__ == "__main__":
    main()
