#!/usr/bin/env python3
"""Repeat the replay experiments behind Slotwise's published results, and print them as Markdown.

The directory holds NAME.swf.gz logs, and NAME.csv.gz traces with NAME.conf beside them. The experiments
on site rules and on orders need gpu48 among them. If it has baselines.csv (another simulator's
results: trace, policy and the metrics), `default` is compared with that instead of the presets.
docs/replay.md says where the traces come from.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import replay_default
import replay_forecasts
import replay_rules
import replay_tune
from replay_harness import Benchmark

EXPERIMENTS: dict[str, Callable[[Benchmark], None]] = {
    "baselines": replay_default.compare_with_baselines,
    "robustness": replay_default.compare_on_changed_workloads,
    "orders": replay_default.compare_simple_orders,
    "placement": replay_default.compare_placements,
    "shares": replay_rules.measure_shares,
    "flood": replay_rules.measure_flood_control,
    "reserve": replay_rules.measure_interactive_pool,
    "forecasts": replay_forecasts.measure_forecasts,
    "tune": replay_tune.measure_tuning,
}


def main() -> None:
    default_binary = Path(__file__).parent.parent / "target/release/slotwise"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path, help="a directory of traces")
    parser.add_argument("--only", nargs="+", choices=list(EXPERIMENTS), default=list(EXPERIMENTS))
    parser.add_argument("--slotwise", type=Path, default=default_binary, help="the binary to measure")
    args = parser.parse_args()
    if not args.slotwise.is_file():
        parser.error(f"{args.slotwise} does not exist: run cargo build --release")
    with tempfile.TemporaryDirectory() as temp_directory:
        benchmark = Benchmark(args.slotwise, args.traces, Path(temp_directory))
        if not benchmark.traces:
            parser.error(f"{args.traces} has no *.swf.gz or *.csv.gz")
        for name in args.only:
            EXPERIMENTS[name](benchmark)
    print(f"Targets missed: {benchmark.missed_count} of {benchmark.target_count}", file=sys.stderr)


if __name__ == "__main__":
    main()
