#!/usr/bin/env python3
"""Run slices of a GPU and a CPU trace, compressed in time, on real Slurm: alone, and steered.

Within a run, every slice runs on both at once, each in a lab of its own. Run it as root.
"""

import argparse
import gzip
import math
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import slurm_lab
from replay_harness import DAY, MINUTE, Benchmark, Job, print_table
from slurm_lab import Lab

NODE_COUNT = 8
LOAD = 0.9
# Slurm's limits are whole minutes, and a job needs time to launch and to exit.
LIMIT_MARGIN_SECONDS = 15
SCHEDULERS = ("Slurm", "Steered")

Waits = dict[str, int]


@dataclass(frozen=True)
class Workload:
    """A trace, and the nodes that its slices run on. Without GPUs, a job's CPUs are tasks that may
    be on any nodes, as in an SWF trace."""

    trace: str
    cpus_per_node: int
    gpus_per_node: int
    # The size from which a job counts as wide.
    wide_size: int

    @property
    def capacity(self) -> int:
        return NODE_COUNT * (self.gpus_per_node or self.cpus_per_node)

    @property
    def tres(self) -> str:
        return "gres/gpu" if self.gpus_per_node else "cpu"

    @property
    def shape(self) -> str:
        return f"CPUs={self.cpus_per_node} RealMemory=384000"

    def get_size(self, job: Job) -> int:
        return job.gpus if self.gpus_per_node else job.cpus_per_node

    def format_request(self, job: Job) -> list[str]:
        if not self.gpus_per_node:
            return [f"-n{job.cpus_per_node}"]
        return [f"-N{job.nodes}", f"-c{job.cpus_per_node}", f"--gres=gpu:{job.gpus_per_node}"]


WORKLOADS = (
    Workload("gpu48", cpus_per_node=48, gpus_per_node=8, wide_size=8),
    Workload("sdsc", cpus_per_node=16, gpus_per_node=0, wide_size=32),
)


@dataclass(frozen=True)
class Slice:
    workload: Workload
    jobs: list[Job]
    # Trace seconds per lab second, for run times.
    speedup: float

    def scale_seconds(self, seconds: int) -> int:
        return max(1, round(seconds / self.speedup))

    def scale_to_minutes(self, seconds: int) -> int:
        return math.ceil(self.scale_seconds(seconds) / MINUTE)


def load_jobs(benchmark: Benchmark, workload: Workload) -> list[Job]:
    if workload.gpus_per_node:
        return benchmark.load_gpu48()[0]
    if workload.trace not in benchmark.traces:
        sys.exit(f"this experiment needs {workload.trace}.swf.gz in the directory")
    with gzip.open(benchmark.traces[workload.trace], "rt") as file:
        rows = [line.split() for line in file if line.strip() and not line.startswith(";")]
    jobs = [
        Job(row[0], f"u{row[11]}", int(row[1]), int(row[3]), int(row[8]), 1, int(row[7]), 0) for row in rows
    ]
    return [job for job in jobs if job.runtime > 0 and job.cpus_per_node > 0]


def extract_slice(workload: Workload, trace: list[Job], count: int, seconds: int) -> Slice:
    """Takes the first `count` jobs of at most half the lab, and compresses them to arrive over
    `seconds` at LOAD. Run times are capped at a quarter of `seconds`."""
    max_size = workload.capacity // 2
    jobs = [job for job in trace if workload.get_size(job) <= max_size and job.nodes <= NODE_COUNT // 2]
    jobs = jobs[:count]
    first_submit, span = jobs[0].submit, jobs[-1].submit - jobs[0].submit

    def compress_runtime(job: Job, speedup: float) -> int:
        return min(max(1, round(job.runtime / speedup)), seconds // 4)

    def sum_work(speedup: float) -> int:
        return sum(workload.get_size(job) * compress_runtime(job, speedup) for job in jobs)

    max_work = LOAD * workload.capacity * seconds
    if sum_work(math.inf) > max_work:
        sys.exit(f"{count} jobs of {workload.trace} overload {seconds} seconds")
    speedup = 1.0
    while sum_work(speedup) > max_work:
        speedup *= 1.01

    def compress_job(job: Job) -> Job:
        run = compress_runtime(job, speedup)
        limit = max(min(job.time_limit / speedup, seconds), run + LIMIT_MARGIN_SECONDS)
        return replace(
            job,
            user=job.user.lower(),
            submit=round((job.submit - first_submit) * seconds / span),
            runtime=run,
            time_limit=math.ceil(limit / MINUTE) * MINUTE,
        )

    return Slice(workload, [compress_job(job) for job in jobs], speedup)


def build_site(trace_slice: Slice, gated: bool) -> list[str]:
    """The `multifactor` preset as a site, with every period as short as Slurm allows."""
    tres = trace_slice.workload.tres
    lines = [
        "MinJobAge=86400",
        "PriorityType=priority/multifactor",
        "PriorityWeightFairshare=10000",
        "PriorityWeightAge=1000",
        f"PriorityWeightTRES={tres}=1000",
        "PriorityCalcPeriod=1",
        f"PriorityDecayHalfLife={trace_slice.scale_to_minutes(7 * DAY)}",
        f"PriorityMaxAge={trace_slice.scale_to_minutes(7 * DAY)}",
        "DefMemPerCPU=1",
        f"PartitionName=batch Nodes=ALL Default=YES TRESBillingWeights={tres}=1",
        "sacctmgr add account all",
        f"sacctmgr add user {','.join(sorted({job.user for job in trace_slice.jobs}))} Account=all",
    ]
    main_scheduler = "batch_sched_delay=0,sched_min_interval=0,sched_interval=1,default_queue_depth=1000"
    backfill = "bf_interval=1,bf_resolution=1,bf_continue,bf_max_job_test=500,bf_window=120"
    return lines if gated else [*lines, f"SchedulerParameters={main_scheduler},{backfill}"]


def build_policy(trace_slice: Slice, scheduler: str) -> str:
    """Returns the policy that steers, or the one with which replay models Slurm."""
    week = trace_slice.scale_seconds(7 * DAY)
    if scheduler == "Slurm":
        return f"""
            preset = "multifactor"
            priority.multifactor.max_age = {week}
            fair_share.half_life = {week}
        """
    return f"""
        priority.learned.age = {400 * trace_slice.speedup}
        backfill.overdue = {trace_slice.scale_seconds(6 * DAY)}
        fair_share.half_life = {week}
    """


def run_on_slurm(binary: Path, trace_slice: Slice, scheduler: str) -> Waits:
    workload, gated = trace_slice.workload, scheduler == "Steered"
    options = ["--nodes", str(NODE_COUNT), "--shape", workload.shape, "--gpus", str(workload.gpus_per_node)]
    options += ["--site", "\n".join(build_site(trace_slice, gated))]
    with ExitStack() as stack:
        lab = stack.enter_context(slurm_lab.run_lab(binary, options, [], gated))
        if gated:
            policy = lab.directory / "policy.toml"
            policy.write_text(build_policy(trace_slice, scheduler))
            stack.enter_context(lab.run_steering_daemon(policy))
        waits = submit_and_collect_waits(lab, trace_slice)
        print(
            f"{workload.trace} from job {trace_slice.jobs[0].job}, {scheduler}:"
            f" mean wait {statistics.fmean(waits.values()):.1f} s; {lab.describe_environment()}",
            file=sys.stderr,
        )
        return waits


def submit_and_collect_waits(lab: Lab, trace_slice: Slice) -> Waits:
    started_at = time.monotonic()
    for job in trace_slice.jobs:
        time.sleep(max(0, started_at + job.submit - time.monotonic()))
        options = [f"-J{job.job}", f"-t{job.time_limit // MINUTE}", *trace_slice.workload.format_request(job)]
        lab.submit_job(job.user, options, f"sleep {job.runtime}")
    while lab.count_jobs("pending"):
        time.sleep(5)
    listing = lab.run_command("squeue", "-h", "-t", "all", "-o", "%j %V %S").splitlines()
    return {name: int(start) - int(submit) for name, submit, start in map(str.split, listing)}


def predict_waits(benchmark: Benchmark, trace_slice: Slice, scheduler: str) -> Waits:
    """Replays the slice. A workload without GPUs is one pool of CPUs."""
    workload = trace_slice.workload
    conf = f"NodeName=pool CPUs={workload.capacity}\n"
    if workload.gpus_per_node:
        conf = f"NodeName=n[1-{NODE_COUNT}] {workload.shape} Gres=gpu:{workload.gpus_per_node}\n"
    trace = benchmark.write_trace("slice", trace_slice.jobs, conf)
    result = benchmark.run_replay(trace, build_policy(trace_slice, scheduler), schedule=True)
    return {job: run.wait for job, run in result.runs.items()}


def summarize_waits(workload: Workload, jobs: list[Job], waits: Waits) -> list[float]:
    by_user = defaultdict(list)
    for job in jobs:
        by_user[job.user].append(waits[job.job])
    all_waits = [waits[job.job] for job in jobs]
    return [
        statistics.fmean(all_waits),
        statistics.median(all_waits),
        statistics.fmean(map(statistics.fmean, by_user.values())),
        statistics.fmean(waits[job.job] for job in jobs if workload.get_size(job) >= workload.wide_size),
        max(all_waits),
    ]


def format_spread(values: Sequence[float]) -> str:
    return f"{statistics.fmean(values):.1f} ({min(values):.1f} to {max(values):.1f})"


def print_report(benchmark: Benchmark, slices: list[Slice], runs: list[dict[tuple[str, str], Waits]]) -> None:
    """Each run holds the waits of all slices by trace and scheduler."""
    rows, ratios = [], []
    for workload in WORKLOADS:
        own_slices = [trace_slice for trace_slice in slices if trace_slice.workload == workload]
        jobs = [job for trace_slice in own_slices for job in trace_slice.jobs]
        mean_waits = {}
        for scheduler in SCHEDULERS:
            predicted: Waits = {}
            for trace_slice in own_slices:
                predicted |= predict_waits(benchmark, trace_slice, scheduler)
            summaries = [summarize_waits(workload, jobs, run[workload.trace, scheduler]) for run in runs]
            mean_waits[scheduler] = [summary[0] for summary in summaries]
            cells = map(format_spread, zip(*summaries, strict=True))
            rows.append([workload.trace, scheduler, *cells, f"{statistics.fmean(predicted.values()):.1f}"])
        pairs = zip(mean_waits["Steered"], mean_waits["Slurm"], strict=True)
        by_run = ", ".join(f"{steered / stock:.2f}" for steered, stock in pairs)
        ratios.append(f"{workload.trace}: steered mean wait over Slurm's, by run: {by_run}")
    header = ["Trace", "Scheduler", "Mean", "Median", "Mean of users", "Wide", "Longest", "Replay's mean"]
    print_table("Waits in seconds", f"The mean of {len(runs)} runs, and their range.", header, rows)
    print("", *ratios, sep="\n")


def run_slices(binary: Path, slices: list[Slice]) -> dict[tuple[str, str], Waits]:
    waits: dict[tuple[str, str], Waits] = defaultdict(dict)
    with ThreadPoolExecutor(len(slices) * len(SCHEDULERS)) as pool:
        futures = [
            (trace_slice.workload.trace, scheduler, pool.submit(run_on_slurm, binary, trace_slice, scheduler))
            for trace_slice in slices
            for scheduler in SCHEDULERS
        ]
        for trace, scheduler, future in futures:
            waits[trace, scheduler] |= future.result()
    return waits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path, help="a directory with gpu48.csv.gz, gpu48.conf and sdsc.swf.gz")
    parser.add_argument("--runs", type=int, default=3, help="of the same slices, one after another")
    parser.add_argument("--slices", type=int, default=2, help="evenly spaced through each trace")
    parser.add_argument("--jobs", type=int, default=250, help="in each slice")
    parser.add_argument("--seconds", type=int, default=420, help="over which a slice's jobs arrive")
    parser.add_argument("--slotwise", type=Path, default=slurm_lab.DEFAULT_BINARY, help="the binary")
    args = parser.parse_args()
    slurm_lab.enter_mount_namespace()
    with tempfile.TemporaryDirectory() as temp_directory:
        benchmark = Benchmark(args.slotwise.resolve(), args.traces, Path(temp_directory))
        slices = []
        for workload in WORKLOADS:
            trace = load_jobs(benchmark, workload)
            starts = [len(trace) * (index + 1) // (args.slices + 1) for index in range(args.slices)]
            slices += [extract_slice(workload, trace[first:], args.jobs, args.seconds) for first in starts]
        users = {job.user for trace_slice in slices for job in trace_slice.jobs}
        slurm_lab.create_temporary_users(sorted(users), benchmark.temp_directory)
        print_report(benchmark, slices, [run_slices(benchmark.binary, slices) for _ in range(args.runs)])


if __name__ == "__main__":
    main()
