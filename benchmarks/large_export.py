#!/usr/bin/env python3
"""Time `slotwise replay` on synthetic sacct exports of up to a million rows, and print Markdown.

Every row is a job with a unique name, which costs more than the step rows of real exports.
Times are local and span a DST change, and the cluster is inferred from the node lists.
"""

import argparse
import heapq
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from zoneinfo import ZoneInfo

ZONE = "Europe/Oslo"
HEADER = (
    "JobID|User|Account|QOS|Partition|State|Submit|Eligible|Start|End|ElapsedRaw|TimelimitRaw|"
    "ReqTRES|AllocTRES|NodeList|JobName\n"
)
NODE_COUNT, GPUS_PER_NODE, USER_COUNT = 48, 8, 500
MEAN_RUNTIME, LOAD = 3600, 0.8
FIRST_SUBMIT = 1_754_000_000


@lru_cache(maxsize=4096)
def format_local_minute(minute: int) -> str:
    return datetime.fromtimestamp(minute * 60, ZoneInfo(ZONE)).strftime("%Y-%m-%dT%H:%M")


def format_local_time(timestamp: int) -> str:
    return f"{format_local_minute(timestamp // 60)}:{timestamp % 60:02}"


def generate_rows(row_count: int) -> Iterator[str]:
    """Yields one-GPU jobs, each on the GPU that becomes free first."""
    rng, now = random.Random(1), float(FIRST_SUBMIT)
    free = [(0, gpu) for gpu in range(NODE_COUNT * GPUS_PER_NODE)]
    for job in range(1, row_count + 1):
        now += rng.expovariate(LOAD * len(free) / MEAN_RUNTIME)
        user, runtime = rng.randrange(USER_COUNT), 1 + int(rng.expovariate(1 / MEAN_RUNTIME))
        start, gpu = max(int(now), free[0][0]), free[0][1]
        heapq.heapreplace(free, (start + runtime, gpu))
        submit, limit = format_local_time(int(now)), 240 * (1 + runtime // (240 * 60))
        yield (
            f"{job}|user{user}|lab{user % 40}|normal|gpu|COMPLETED|{submit}|{submit}|"
            f"{format_local_time(start)}|{format_local_time(start + runtime)}|{runtime}|{limit}|"
            "billing=6,cpu=6,gres/gpu=1,mem=48G,node=1|"
            "billing=6,cpu=6,gres/gpu:a100=1,gres/gpu=1,mem=48G,node=1|"
            f"gpu{gpu // GPUS_PER_NODE:02}|train-seed{job}\n"
        )


def measure_command(command: list[str], expected: str) -> str:
    """Returns the wall time, CPU time and peak memory of `command` as table cells."""
    started_at = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        assert process.stdout
        output = process.stdout.read().decode()
        usage = os.wait4(process.pid, 0)[2]
    wall, cpu = time.perf_counter() - started_at, usage.ru_utime + usage.ru_stime
    if expected not in output:
        sys.exit(f"{' '.join(command)} did not print {expected!r}:\n{output}")
    return f"{wall:.2f} s | {cpu:.2f} s | {usage.ru_maxrss * 1024 / 1e6:.0f} MB"


def main() -> None:
    default_binary = Path(__file__).parent.parent / "target/release/slotwise"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slotwise", type=Path, default=default_binary, help="the binary to measure")
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    args = parser.parse_args()
    print("| Rows | Work | Time | CPU time | Memory |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as temp_directory:
        export, report = Path(temp_directory, "history.sacct"), Path(temp_directory, "report.html")
        replay = [str(args.slotwise), "replay", str(export), "--time-zone", ZONE]
        for row_count in args.rows:
            with export.open("w") as file:
                file.write(HEADER)
                file.writelines(generate_rows(row_count))
            # The unknown node is detected only after reading the jobs and inferring the cluster.
            cells = measure_command([*replay, "--remove-nodes", "absent"], "has no node absent")
            size = export.stat().st_size / 1e6
            print(f"| {row_count:,} | Read {size:.0f} MB and infer the cluster | {cells} |", flush=True)
            cells = measure_command([*replay, "--report", str(report)], f"Trace: {row_count} jobs")
            size = report.stat().st_size / 1e6
            print(f"| {row_count:,} | The same, replay, and a report of {size:.1f} MB | {cells} |")


if __name__ == "__main__":
    main()
