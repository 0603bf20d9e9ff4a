"""Accuracy of the forecasts made at submission."""

import csv
from collections.abc import Iterator
from statistics import median

from replay_harness import MINUTE, Benchmark, print_table

MIN_JOB_COUNT = 2000
COVERAGE_RANGE = (72, 88)
# Upper bound on the median error of `likely`, relative to that of `by_limits`.
MAX_ERROR_RATIO = 0.5


def format_minutes(seconds: float) -> str:
    return f"{seconds / MINUTE:,.1f} min"


def generate_accuracy_rows(benchmark: Benchmark) -> Iterator[list[str]]:
    """Scores the forecast and schedule files, independently of the replay's own summary."""
    path = benchmark.temp_directory / "forecasts.csv"
    for name, trace in benchmark.traces.items():
        runs = benchmark.run_replay(trace, "default", "--forecasts", str(path), schedule=True).runs
        with path.open() as file:
            rows = [(row, runs[row["job"]]) for row in csv.DictReader(file)]
        in_range_count = sum(int(row["low"]) <= run.start <= int(row["high"]) for row, run in rows)
        coverage = 100 * in_range_count / len(rows)
        likely_error, by_limits_error = (
            median(abs(int(row[column]) - run.start) for row, run in rows if row[column])
            for column in ["likely", "by_limits"]
        )
        is_calibrated = len(rows) >= MIN_JOB_COUNT and COVERAGE_RANGE[0] <= coverage <= COVERAGE_RANGE[1]
        is_accurate = likely_error <= MAX_ERROR_RATIO * by_limits_error
        yield [
            name,
            f"{len(rows):,}",
            format_minutes(median(run.wait for _, run in rows)),
            f"{coverage:.1f}% ({benchmark.check_target(is_calibrated)})",
            format_minutes(median(int(row["high"]) - int(row["low"]) for row, _ in rows)),
            format_minutes(likely_error),
            format_minutes(by_limits_error),
            f"{likely_error / max(by_limits_error, 1):.2f} ({benchmark.check_target(is_accurate)})",
        ]


def measure_forecasts(benchmark: Benchmark) -> None:
    print_table(
        "Forecasts made at submission",
        f"Waits, widths and errors are medians. The targets: {COVERAGE_RANGE[0]} to {COVERAGE_RANGE[1]}% in "
        f"range, and a ratio of errors of at most {MAX_ERROR_RATIO}.",
        ["Trace", "Jobs", "Wait", "In range", "Width", "Error, likely", "by limits", "Ratio"],
        generate_accuracy_rows(benchmark),
    )
