#!/usr/bin/env python3
"""Times each of Slotwise's other commands, API calls and pages, with short and long queues."""

import argparse
import http.client
import json
import random
import socket
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import systems
from systems import System

NODE = "NodeName=box CPUs=64 RealMemory=512000 Gres=gpu:a100:8"
ENDED_PER_PENDING_JOB = 20
REAL_JOB_COUNT = 100
DAY = 86400
# LAST stands for the newest pending job, and OLD for a job that ended six months ago.
COMMANDS = [
    "squeue",
    "squeue -j LAST",
    "squeue --start",
    "squeue -t running",
    "squeue -t all -o %i,%T,%Z",
    "sprio",
    "sinfo",
    "sshare",
    "sacct",
    "sacct -j OLD",
    "sacct -S now-30days",
    "sacct -S now-400days -s FAILED",
    "sacctmgr show assoc",
    "seff OLD",
    "scontrol show job",
    "scontrol show job LAST",
    "scontrol show node",
    "scontrol hold LAST",
    "scontrol release LAST",
    "scontrol update job=LAST TimeLimit=45",
    "scontrol reconfigure",
    "sbatch --test-only -G 2 true.sh",
    "sbatch -G 2 -t 30 true.sh",
    "sbatch -d afterok:OLD -t 30 true.sh",
    "scancel -n nothing",
    "qsub true.sh",
    "qstat",
    "qstat -f LAST",
    "qstat -Q",
    "qselect -s Q",
    "pbsnodes -a",
    "slotwise queue",
    "slotwise queue --json",
    "slotwise nodes",
    "slotwise shares",
    "slotwise why LAST",
    "slotwise when -G 4 -t 60",
    "slotwise usage --from 2000-01-01",
    "slotwise policy show",
]
# API calls that no command above measures in isolation.
CALLS: dict[str, dict[str, int]] = {
    "status": {},
    "jobs/list": {},
    "jobs/forecasts": {},
    "openings": {},
    "nodes/idle": {},
    "plan": {"horizon": 7 * DAY},
    "activity": {"span": 7 * DAY},
}
PAGES = ["overview", "nodes", "plan", "queue", "job?id=LAST", "shares"]


class ApiClient(http.client.HTTPConnection):
    def __init__(self, system: System) -> None:
        super().__init__("localhost")
        self.path = f"{system.env['SLOTWISE_HOME']}/socket"

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(self.path)

    def call_api(self, path: str, request: object) -> bytes:
        self.request("POST", f"/v1/{path}", json.dumps(request).encode())
        reply = self.getresponse()
        if reply.status != 200:
            raise RuntimeError(f"{path}: {reply.read().decode()}")
        return reply.read()


def submit_jobs(system: System, job_indexes: range) -> None:
    """Submits jobs with 240 combinations of request and time limit. They sleep if they start."""
    payload = {"script": "#!/bin/sh\nexec sleep 36000\n", "environment": ["PATH=/usr/bin:/bin"]}
    details = {"work_dir": str(system.work_directory), "stdout": "/dev/null"}
    with closing(ApiClient(system)) as api:
        for job_index in job_indexes:
            pick = random.Random(job_index).choice
            request = {
                "cpus": {"exactly": pick([1, 2, 4, 8, 16])},
                "gpus": pick([0, 1, 2, 8]),
                "memory": {"per_node": pick([4000, 64000])},
            }
            limit = 3600 * pick([1, 2, 4, 12, 24, 72])
            job = {"name": f"job{job_index}", "request": request, "time_limit": limit}
            api.call_api("jobs/submit", {"job": job, "details": details, "payload": payload})


@contextmanager
def run_dashboard(system: System) -> Iterator[str]:
    args = ["slotwise", "dashboard", "--listen", "127.0.0.1:0", "--no-token", "--no-open"]
    with subprocess.Popen(args, env=system.env, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip() if server.stdout else ""
        finally:
            server.terminate()


def call_endpoint(system: System, path: str) -> None:
    with closing(ApiClient(system)) as api:
        api.call_api(path, CALLS[path])


def fetch_url(url: str) -> None:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
        page.read()


def measure_median_ms(system: System, operation: Callable[[], object], last_job_id: int) -> float:
    """Updates a job before each sample of `operation`, to invalidate cached responses."""
    durations: list[float] = []
    while len(durations) < 3 or (len(durations) < 9 and sum(durations) < 0.3):
        system.run_command(
            ["scontrol", "update", f"job={last_job_id - 1}", f"TimeLimit={60 + len(durations)}"]
        )
        started_at = time.perf_counter()
        operation()
        durations.append(time.perf_counter() - started_at)
    return 1000 * statistics.median(durations)


def measure_operations(system: System, pending_count: int) -> dict[str, float]:
    ended_count = pending_count * ENDED_PER_PENDING_JOB
    with systems.run_daemon(system, NODE):
        system.run_shell(f"for job in $(seq {REAL_JOB_COUNT}); do sbatch -c $((job % 8 + 1)) true.sh; done")
        system.wait_until_idle()
    systems.multiply_history(system, ended_count)
    with (
        systems.run_daemon(system, NODE),
        run_dashboard(system) as base_url,
        ThreadPoolExecutor(8) as clients,
    ):
        system.run_shell("sbatch -c 64 -G 8 -t 600 --wrap 'exec sleep 36000'")
        list(clients.map(partial(submit_jobs, system), [range(n, pending_count, 8) for n in range(8)]))
        last_job_id = ended_count + 1 + pending_count

        def substitute_job_ids(text: str) -> str:
            return text.replace("LAST", str(last_job_id)).replace("OLD", str(ended_count // 2))

        operations: dict[str, Callable[[], object]] = {
            **{
                f"`{line}`": partial(system.time_command, substitute_job_ids(line).split())
                for line in COMMANDS
            },
            **{f"API `{path}`": partial(call_endpoint, system, path) for path in CALLS},
            **{
                f"Page `{page}`": partial(fetch_url, substitute_job_ids(f"{base_url}data/{page}"))
                for page in PAGES
            },
            "`/metrics`": partial(fetch_url, f"{base_url}metrics"),
        }
        results = {
            name: measure_median_ms(system, operation, last_job_id) for name, operation in operations.items()
        }
        results["Daemon's peak memory (MB)"] = system.read_memory_mb("VmHWM")
        results["`scancel --me`"] = 1000 * system.time_command(["scancel", "--me"])
        return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--waiting", type=int, nargs="+", default=[50, 5000, 50_000])
    systems.add_options(parser)
    options = parser.parse_args()
    columns = []
    for pending_count in options.waiting:
        with tempfile.TemporaryDirectory(prefix="scale", dir=options.dir) as directory:
            system = systems.prepare_slotwise(Path(directory), options.program)
            columns.append(measure_operations(system, pending_count))
    sizes = [f"{n:,} waiting, {n * ENDED_PER_PENDING_JOB:,} ended" for n in options.waiting]
    print(f"| Milliseconds (median) | {' | '.join(sizes)} |\n| --- |{' ---: |' * len(sizes)}")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(systems.format_number(column[name]) for column in columns)} |")


if __name__ == "__main__":
    main()
