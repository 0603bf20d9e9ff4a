"""The default policy against the baselines, against simple orders, and against first fit."""

import csv
import random
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean, geometric_mean

from replay_harness import MINUTE, Benchmark, Result, Run, format_hours, print_table

BASELINES = ["fifo", "easy", "multifactor", "multifactor-shallow"]
WAITS = ["wait", "user_wait", "wide_wait", "p99_wait", "max_wait"]

# The targets are upper bounds on the ratio of `default` to this model of a tuned Slurm.
REFERENCE = "multifactor-shallow"
MEAN_TARGETS = {
    "slowdown": 0.65,
    "wait": 0.65,
    "user_wait": 0.85,
    "wide_wait": 1.0,
    "p99_wait": 0.7,
    "max_wait": 1.0,
}
OTHER_WORKLOAD_MEAN_TARGETS = {"slowdown": 0.75, "wait": 0.7}
TRACE_TARGETS = {"slowdown": 1.0, "wait": 1.0, "user_wait": 1.1}
SPEED_TARGETS = {("curie", "easy"): 1, ("curie", "default"): 5}

# The baselines perform so badly on this trace that it skews every mean in favor of `default`.
OUTLIER_TRACE = "curie"

Results = dict[str, dict[str, Result]]


def replay_all_traces(benchmark: Benchmark, policies: list[str], *options: str) -> Results:
    return {
        name: {policy: benchmark.run_replay(path, policy, *options) for policy in policies}
        for name, path in benchmark.traces.items()
    }


def compute_ratios(results: Results, metric: str) -> dict[str, float]:
    """Returns `default` / `REFERENCE` for each trace that has `metric`, after raising both to 1."""
    return {
        name: max(by_policy["default"][metric], 1) / max(by_policy[REFERENCE][metric], 1)
        for name, by_policy in results.items()
        if metric in by_policy[REFERENCE].metrics
    }


def compute_mean_ratio(results: Results, metric: str) -> float | None:
    ratios = [ratio for name, ratio in compute_ratios(results, metric).items() if name != OUTLIER_TRACE]
    return geometric_mean(ratios) if ratios else None


def format_ratio(benchmark: Benchmark, ratio: float | None, target: float | None) -> str:
    if ratio is None:
        return "-"
    return f"{ratio:.2f}" if target is None else f"{ratio:.2f} ({benchmark.check_target(ratio <= target)})"


def format_targets(targets: dict[str, float]) -> str:
    return ", ".join(f"{metric} {target}" for metric, target in targets.items())


def compare_with_baselines(benchmark: Benchmark) -> None:
    results = replay_all_traces(benchmark, [*BASELINES, "largest-first", "default"])
    print_table(
        "Every preset on every trace",
        "CPU time is that of the whole command, reading included.",
        ["Trace", "Policy", "slowdown", *WAITS, "utilization", "CPU time"],
        (
            [
                name,
                policy,
                f"{result['slowdown']:.1f}",
                *(format_hours(result[wait]) if wait in result.metrics else "-" for wait in WAITS),
                f"{result['utilization']:.1f}%",
                f"{result.cpu_seconds:.1f} s",
            ]
            for name, by_policy in results.items()
            for policy, result in by_policy.items()
        ),
    )
    print_table(
        "Speed of replay",
        "CPU time of the whole command.",
        ["Replay", "CPU time", "Target", "Result"],
        generate_speed_rows(benchmark, results),
    )
    if benchmark.baselines.exists():
        results = load_external_baselines(benchmark.baselines, results)
    print_table(
        f"`default` as a ratio to `{REFERENCE}`",
        f"The targets for each trace: {format_targets(TRACE_TARGETS)}. For the geometric mean without "
        f"{OUTLIER_TRACE}: {format_targets(MEAN_TARGETS)}.",
        ["Trace", *MEAN_TARGETS],
        generate_ratio_rows(benchmark, results),
    )


def generate_speed_rows(benchmark: Benchmark, results: Results) -> Iterator[list[str]]:
    times = {
        (name, policy): result.cpu_seconds
        for name, by_policy in results.items()
        for policy, result in by_policy.items()
    }
    slowest = max(times, key=lambda replay: times[replay])
    for (name, policy), limit in [*SPEED_TARGETS.items(), (slowest, MINUTE)]:
        if (cpu_seconds := times.get((name, policy))) is not None:
            label = f"{name} under {policy}" + (", the slowest" if limit == MINUTE else "")
            yield [
                label,
                f"{cpu_seconds:.1f} s",
                f"at most {limit} s",
                benchmark.check_target(cpu_seconds <= limit),
            ]


def load_external_baselines(path: Path, preset_results: Results) -> Results:
    """Prints the ratios of the presets to `path`, and returns results with its metrics instead."""
    results = {name: dict(by_policy) for name, by_policy in preset_results.items()}
    with path.open() as file:
        for row in csv.DictReader(file):
            name, policy = row.pop("trace"), row.pop("policy")
            if policy in results.get(name, {}):
                metrics = {metric: float(value) for metric, value in row.items()}
                results[name][policy] = replace(results[name][policy], metrics=metrics)

    def format_agreement(name: str, policy: str) -> str:
        preset, external = preset_results[name][policy], results[name][policy]
        return ", ".join(f"{preset[metric] / external[metric]:.2f}" for metric in ["slowdown", "wait"])

    print_table(
        f"The baseline presets as a ratio to {path.name}",
        "Slowdown and mean wait. The next table compares `default` with that file's figures.",
        ["Trace", *BASELINES],
        ([name, *(format_agreement(name, policy) for policy in BASELINES)] for name in preset_results),
    )
    return results


def generate_ratio_rows(benchmark: Benchmark, results: Results) -> Iterator[list[str]]:
    ratios = {metric: compute_ratios(results, metric) for metric in MEAN_TARGETS}
    for name in results:
        yield [name, *(format_ratio(benchmark, ratios[it].get(name), TRACE_TARGETS.get(it)) for it in ratios)]
    yield ["Mean", *(format_ratio(benchmark, compute_mean_ratio(results, it), MEAN_TARGETS[it]) for it in ratios)]


def compare_on_changed_workloads(benchmark: Benchmark) -> None:
    def build_row(change: str) -> list[str]:
        results = replay_all_traces(benchmark, [REFERENCE, "default"], *change.split())
        means = (
            format_ratio(benchmark, compute_mean_ratio(results, metric), OTHER_WORKLOAD_MEAN_TARGETS.get(metric))
            for metric in MEAN_TARGETS
        )
        maximums = (
            format_ratio(benchmark, max(compute_ratios(results, metric).values()), target)
            for metric, target in TRACE_TARGETS.items()
        )
        return [f"`{change}`", *means, *maximums]

    print_table(
        "`default` on changed workloads",
        f"Ratios to `{REFERENCE}`. The targets for the geometric mean without {OUTLIER_TRACE}: "
        f"{format_targets(OTHER_WORKLOAD_MEAN_TARGETS)}. For the worst trace: {format_targets(TRACE_TARGETS)}.",
        ["Change", *MEAN_TARGETS, *(f"Worst {metric}" for metric in TRACE_TARGETS)],
        map(build_row, ["--resample 1", "--resample 2", "--resample 3", "--load 0.9", "--load 1.1"]),
    )


def compute_queued_fraction(runs: Iterable[Run]) -> float:
    """Returns the fraction of time between the first and last submission with a job pending."""
    ordered = sorted(runs, key=lambda run: run.submit)
    first, last = ordered[0].submit, ordered[-1].submit
    total, covered = 0, first
    for run in ordered:
        until = min(run.start, last)
        total += max(0, until - max(covered, run.submit))
        covered = max(covered, until)
    return total / (last - first)


def compare_simple_orders(benchmark: Benchmark) -> None:
    trace = benchmark.write_trace("gpu48", *benchmark.load_gpu48())
    policies = {name: name for name in ["fifo", "multifactor", "largest-first"]}
    for order in ["smallest-first", "shortest-first"]:
        policies[order] = f'preset = "largest-first"\npriority.order = "{order}"\n'
    policies["default"] = "default"

    def build_row(load: str, name: str) -> list[str]:
        result = benchmark.run_replay(trace, policies[name], "--load", load, schedule=True)
        return [
            load,
            name,
            f"{result['utilization']:.1f}%",
            *(format_hours(result[wait]) for wait in ["wait", "wide_wait", "max_wait"]),
            f"{result['jobs_per_day']:.0f}",
            f"{compute_queued_fraction(result.runs.values()):.0%}",
        ]

    print_table(
        "Simple orders on gpu48",
        "The three orders by size or length take the first node that fits, skip what does not fit "
        "and reserve nothing.",
        ["Load", "Policy", "Utilization", "Mean wait", "8 or more GPUs", "Longest", "Jobs a day", "Queued"],
        (build_row(load, name) for load in ["1", "2"] for name in policies),
    )


def compare_placements(benchmark: Benchmark) -> None:
    small, large = 40 * 1024, 80 * 1024
    slurm_conf = "".join(
        f"NodeName=gpu{node:03} CPUs=48 RealMemory=384000 Gres=gpu:a100_{size}gb:8\n"
        for node, size in enumerate([40, 80] * 24, start=1)
    )
    first_fit = 'preset = "default"\nplacement = "first-fit"\n'

    def measure_placement(large_fraction: float, policy: str, seed: int) -> list[float]:
        rng = random.Random(seed)
        jobs = [
            replace(job, gpu_mem_mb=large if rng.random() < large_fraction else small)
            for job in benchmark.load_gpu48()[0]
        ]
        result = benchmark.run_replay(benchmark.write_trace("mixed", jobs, slurm_conf), policy, schedule=True)
        waits = (
            fmean(result.runs[job.job].wait for job in jobs if job.gpu_mem_mb == size)
            for size in [large, small]
        )
        return [result["wait"], *waits, result["utilization"]]

    def generate_rows() -> Iterator[list[str]]:
        for large_fraction in [0.2, 0.4]:
            for name, policy in [("first fit", first_fit), ("packed", "default")]:
                samples = [measure_placement(large_fraction, policy, seed) for seed in range(3)]
                *waits, utilization = map(fmean, zip(*samples, strict=True))
                yield [f"{large_fraction:.0%}", name, *map(format_hours, waits), f"{utilization:.1f}%"]

    print_table(
        "Placement on mixed 40 and 80 GB nodes",
        "gpu48 under `default`, with 80 GB cards in every second node. Jobs drawn at random need "
        "80 GB, and the rest 40. Means of three draws.",
        ["Need 80 GB", "Placement", "Mean wait", "Of 80 GB jobs", "Of the rest", "Utilization"],
        generate_rows(),
    )
