"""Shared code of the replay experiments: running the binary, and handling traces and tables."""

import csv
import gzip
import json
import resource
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path

MINUTE = 60
HOUR = 3600
DAY = 86_400


@dataclass(frozen=True)
class Job:
    """A row of a trace CSV."""

    job: str
    user: str
    submit: int
    runtime: int
    time_limit: int
    nodes: int
    cpus_per_node: int
    gpus_per_node: int
    account: str = ""
    qos: str = ""
    gpu_mem_mb: int = 0

    @property
    def gpus(self) -> int:
        return self.nodes * self.gpus_per_node


@dataclass(frozen=True)
class Run:
    submit: int
    start: int
    end: int

    @property
    def wait(self) -> int:
        return self.start - self.submit


@dataclass(frozen=True)
class Result:
    metrics: dict[str, float]
    cpu_seconds: float
    skipped_count: int
    # The last run of each job, if `run_replay` was called with `schedule=True`.
    runs: dict[str, Run]

    def __getitem__(self, metric: str) -> float:
        return self.metrics[metric]


class Benchmark:
    def __init__(self, binary: Path, directory: Path, temp_directory: Path) -> None:
        self.baselines = directory / "baselines.csv"
        self.binary = binary
        self.temp_directory = temp_directory
        paths = sorted([*directory.glob("*.swf.gz"), *directory.glob("*.csv.gz")])
        self.traces = {path.name.split(".")[0]: path for path in paths}
        self.target_count = 0
        self.missed_count = 0

    def run_replay(self, trace: Path, policy: str, *options: str, schedule: bool = False) -> Result:
        """`policy` is a preset's name or the text of a policy file."""
        if "=" in policy:
            policy = str(self.write_file("policy.toml", policy))
        runs = self.temp_directory / "schedule.csv"
        command = [str(self.binary), "replay", str(trace), "--json", "--policy", policy, *options]
        before = get_children_cpu_seconds()
        output = subprocess.check_output([*command, "--schedule", str(runs)] if schedule else command)
        cpu_seconds = get_children_cpu_seconds() - before
        (result,) = json.loads(output)["policies"]
        metrics = {key: value for key, value in result.items() if isinstance(value, int | float)}
        skipped_count = sum(summary["count"] for summary in result["left_out"].values())
        if skipped_count:
            print(f"{trace.name} under {policy} skipped {result['left_out']}", file=sys.stderr)
        return Result(metrics, cpu_seconds, skipped_count, read_schedule(runs) if schedule else {})

    def write_file(self, name: str, text: str) -> Path:
        path = self.temp_directory / name
        path.write_text(text)
        return path

    def write_trace(self, name: str, jobs: Iterable[Job], slurm_conf: str) -> Path:
        self.write_file(f"{name}.conf", slurm_conf)
        path = self.temp_directory / f"{name}.csv"
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, [field.name for field in fields(Job)])
            writer.writeheader()
            writer.writerows(asdict(job) for job in sorted(jobs, key=lambda job: job.submit))
        return path

    def load_gpu48(self) -> tuple[list[Job], str]:
        """Returns the jobs and the slurm.conf of the gpu48 trace."""
        if "gpu48" not in self.traces:
            sys.exit("this experiment needs gpu48.csv.gz and gpu48.conf in the directory")
        with gzip.open(self.traces["gpu48"], "rt") as file:
            rows = list(csv.reader(file))[1:]
        jobs = [
            Job(job, user, int(submit), int(runtime), int(limit), int(nodes), int(cpus), int(gpus))
            for job, user, submit, runtime, limit, nodes, cpus, gpus in rows
        ]
        return jobs, self.traces["gpu48"].with_name("gpu48.conf").read_text()

    def check_target(self, is_met: bool) -> str:
        self.target_count += 1
        self.missed_count += not is_met
        return "met" if is_met else "**missed**"


def get_children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def read_schedule(path: Path) -> dict[str, Run]:
    with path.open() as file:
        return {
            row["job"]: Run(int(row["submit"]), int(row["start"]), int(row["end"]))
            for row in csv.DictReader(file)
        }


def format_hours(seconds: float) -> str:
    return f"{seconds / HOUR:.2f} h"


def print_table(title: str, method: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Flushes each row as it is generated, because `rows` may be slow."""
    print(f"\n### {title}\n\n{method}\n")
    for row in (header, ["---"] * len(header)):
        print(f"| {' | '.join(row)} |")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
