#!/usr/bin/env python3
"""Times the dashboard's queue page at 100,000 jobs, and measures the report size for a million-row export."""

import argparse
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import scale
import systems
from systems import System

DURATION_SECONDS = 20
QUERIES = {
    "First page": "",
    "Search": "q=job77",
    "Search by field, sorted": "q=partition:main+job1&sort=size",
    "Page 1,000 by name": "sort=name&page=1000",
}
COLUMNS = "JobID|User|Account|Submit|Start|End|State|Timelimit|NNodes|AllocTRES"


def time_request_ms(url: str) -> float:
    started_at = time.perf_counter()
    scale.fetch_url(url)
    return 1000 * (time.perf_counter() - started_at)


def measure_queue_page(system: System, job_count: int) -> None:
    """Polls for DURATION_SECONDS, so that the samples include refreshes of the dashboard's cache."""
    with systems.run_daemon(system, scale.NODE), scale.run_dashboard(system) as base_url:
        system.run_shell("sbatch -c 64 -G 8 -t 600 --wrap 'exec sleep 36000'")
        with ThreadPoolExecutor(8) as clients:
            list(clients.map(partial(scale.submit_jobs, system), [range(n, job_count, 8) for n in range(8)]))
        first_ms = time_request_ms(f"{base_url}data/queue")
        print(f"The first request with {job_count:,} jobs takes {first_ms:.0f} ms.\n")
        durations: dict[str, list[float]] = {name: [] for name in QUERIES}
        end = time.monotonic() + DURATION_SECONDS
        while time.monotonic() < end:
            for name, query in QUERIES.items():
                durations[name].append(time_request_ms(f"{base_url}data/queue?{query}"))
                time.sleep(0.05)
        print("| Milliseconds | Median | Slowest |\n| --- | ---: | ---: |")
        for name, times in durations.items():
            print(f"| {name} | {statistics.median(times):.0f} | {max(times):.0f} |", flush=True)


def write_export(path: Path, row_count: int) -> None:
    """Writes jobs of 2,000 users in 100 accounts, which keep 384 GPUs about 85% busy."""
    rng, submit = random.Random(1), 1_700_000_000
    with path.open("w") as export:
        print(COLUMNS, file=export)
        for job in range(1, row_count + 1):
            user, gpus = rng.randrange(2000), rng.choice([1, 1, 1, 2, 4, 8])
            submit += round(rng.expovariate(1 / 31))
            start = submit + rng.randrange(600)
            end = start + rng.randrange(1, 7200)
            print(
                f"{job}|user{user}|account{user % 100}|{submit}|{start}|{end}|COMPLETED|04:00:00|1"
                f"|cpu={6 * gpus},gres/gpu={gpus},mem={32 * gpus}G,node=1",
                file=export,
            )


def measure_report(system: System, row_count: int) -> None:
    write_export(system.work_directory / "history.sacct", row_count)
    (system.work_directory / "slurm.conf").write_text(
        "NodeName=gpu[01-48] CPUs=48 RealMemory=384000 Gres=gpu:8\n"
    )
    replay = "slotwise replay history.sacct --slurm-conf slurm.conf --policy easy --policy default"
    seconds = system.time_command([*replay.split(), "--samples", "0", "--report", "report.html"])
    kilobytes = (system.work_directory / "report.html").stat().st_size / 1000
    print(f"{row_count:,} rows under two policies took {seconds:.0f} s. The report is {kilobytes:.0f} kB.")


def main() -> None:
    experiments = {"queue": (measure_queue_page, 100_000), "report": (measure_report, 1_000_000)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=list(experiments))
    parser.add_argument("--size", type=int, help="the number of jobs or rows")
    systems.add_options(parser)
    options = parser.parse_args()
    experiment, default_size = experiments[options.experiment]
    with tempfile.TemporaryDirectory(prefix="dashboard", dir=options.dir) as directory:
        experiment(systems.prepare_slotwise(Path(directory), options.program), options.size or default_size)


if __name__ == "__main__":
    main()
