#!/usr/bin/env python3
"""Times `slotwise why`, the whole command, for jobs sampled from a long queue."""

import argparse
import random
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import scale
import systems
from systems import System

TARGET_MS = 50
SAMPLE_COUNT = 40
CLIENT_COUNT = 8
# On a partly idle node, `why` also simulates advice. On a full node it only explains the queue.
RUNNING_JOB_OPTIONS = {"full": "-c 64 -G 8", "part idle": "-c 32 -G 4"}
# Starts before any pending job could end, so that the idle resources stay idle.
MAINTENANCE = "ReservationName=work StartTime=now+50minutes Duration=60 Nodes=ALL Flags=maint Users=root"


def time_why_ms(system: System, job: int) -> float:
    """Submits a job first, to invalidate cached results."""
    system.run_command(["sbatch", "-c", "64", "-t", "600", "true.sh"])
    return 1000 * system.time_command(["slotwise", "why", str(job)])


def measure_why(system: System, running_options: str, pending_count: int) -> list[float]:
    with systems.run_daemon(system, scale.NODE), ThreadPoolExecutor(CLIENT_COUNT) as clients:
        system.run_shell(f"sbatch {running_options} -t 45 --wrap 'exec sleep 36000'")
        system.run_shell(f"scontrol create reservation {MAINTENANCE}")
        index_ranges = [range(first, pending_count, CLIENT_COUNT) for first in range(CLIENT_COUNT)]
        list(clients.map(partial(scale.submit_jobs, system), index_ranges))
        system.run_shell("squeue --start -j 2")
        queue = [int(job) for job in system.run_shell("squeue -h -t pending -o %i").split()]
        if len(queue) < pending_count:
            raise RuntimeError(f"only {len(queue)} of {pending_count} jobs are pending")
        return [time_why_ms(system, job) for job in random.Random(1).sample(queue, SAMPLE_COUNT)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--waiting", type=int, nargs="+", default=[100, 4000, 100_000])
    systems.add_options(parser)
    options = parser.parse_args()
    print(f"| Jobs waiting | Machine | Median ms | Slowest of {SAMPLE_COUNT} | Under {TARGET_MS} ms |")
    print("| ---: | --- | ---: | ---: | --- |")
    for pending_count in options.waiting:
        for name, running_options in RUNNING_JOB_OPTIONS.items():
            with tempfile.TemporaryDirectory(prefix="why", dir=options.dir) as directory:
                system = systems.prepare_slotwise(Path(directory), options.program)
                durations = measure_why(system, running_options, pending_count)
            cells = f"{statistics.median(durations):.1f} | {max(durations):.1f}"
            within_target_count = sum(duration < TARGET_MS for duration in durations)
            print(
                f"| {pending_count:,} | {name} | {cells} | {within_target_count} of {SAMPLE_COUNT} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
