"""The gain of `slotwise tune` on jobs that it has not seen."""

import gzip
import json
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

from replay_harness import Benchmark, get_children_cpu_seconds, print_table

METRICS = ["wait", "slowdown", "user_wait", "wide_wait", "max_wait"]
MAX_TRACE_WAIT_RATIO = 1.0
MAX_MEAN_WAIT_RATIO = 0.9


def split_trace(benchmark: Benchmark, name: str) -> list[Path]:
    """Writes each half of the trace's jobs to a file of the same format, and returns the two paths."""
    trace = benchmark.traces[name]
    with gzip.open(trace, "rt") as file:
        lines = file.readlines()
    is_swf = ".swf" in trace.suffixes
    header = [line for line in lines if line.startswith(";")] if is_swf else lines[:1]
    jobs = [line for line in lines if not line.startswith(";")] if is_swf else lines[1:]
    middle = len(jobs) // 2
    paths = []
    for stem, half in [(f"{name}-first", jobs[:middle]), (f"{name}-second", jobs[middle:])]:
        paths.append(benchmark.temp_directory / trace.name.replace(name, stem, 1))
        with gzip.open(paths[-1], "wt") as file:
            file.writelines(header + half)
        if not is_swf:
            shutil.copyfile(trace.with_name(f"{name}.conf"), benchmark.temp_directory / f"{stem}.conf")
    return paths


def generate_tuning_rows(benchmark: Benchmark) -> Iterator[list[str]]:
    wait_ratios = []
    for name in benchmark.traces:
        first_half, second_half = split_trace(benchmark, name)
        before = get_children_cpu_seconds()
        result = json.loads(subprocess.check_output([benchmark.binary, "tune", first_half, "--json"]))
        cpu_seconds = get_children_cpu_seconds() - before
        default, tuned = (benchmark.run_replay(second_half, policy) for policy in ["default", result["policy"]])
        ratios = {metric: tuned[metric] / default[metric] for metric in METRICS if default.metrics.get(metric)}
        wait_ratios.append(ratios["wait"])
        changes = ", ".join(f"`{change['key']}` {change['tuned']:.10g}" for change in result["changes"])
        causes = ", ".join(f"`{rejection['cause']}`" for rejection in result["rejections"])
        yield [
            name,
            f"{cpu_seconds:.0f} s",
            changes if result["changed"] else f"Unchanged: {causes}",
            *(f"{ratios[metric]:.2f}" if metric in ratios else "-" for metric in METRICS),
        ]
    for label, ratio, target in [
        ("Worst", max(wait_ratios), MAX_TRACE_WAIT_RATIO),
        ("Geometric mean", geometric_mean(wait_ratios), MAX_MEAN_WAIT_RATIO),
    ]:
        yield [label, "", "", f"{ratio:.2f} ({benchmark.check_target(ratio <= target)})", *[""] * len(METRICS[1:])]


def measure_tuning(benchmark: Benchmark) -> None:
    print_table(
        "Tuning",
        "`slotwise tune` sees the first half of each trace's jobs. Figures are ratios of its policy to `default` on "
        f"the second half. The targets for mean wait: at most {MAX_TRACE_WAIT_RATIO} on each trace, and "
        f"{MAX_MEAN_WAIT_RATIO} in the geometric mean. Durations are in seconds.",
        ["Trace", "CPU time", "Result", *METRICS],
        generate_tuning_rows(benchmark),
    )
