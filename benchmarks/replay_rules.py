"""Site policy under load: fair share, flood control and the interactive pool."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import fmean

from replay_harness import (
    DAY,
    HOUR,
    MINUTE,
    Benchmark,
    Job,
    Result,
    Run,
    format_hours,
    print_table,
)

CPUS_PER_GPU = 6

# Samples a job's GPU count, run time and time limit.
JobSampler = Callable[[random.Random], tuple[int, int, int]]


def create_uniform_sampler(gpus: int, runtime: int) -> JobSampler:
    return lambda rng: (gpus, int(runtime * rng.uniform(0.5, 1)), runtime)


def sample_varied_job(rng: random.Random) -> tuple[int, int, int]:
    limit = rng.choice([HOUR, 4 * HOUR, DAY])
    return rng.choice([1, 1, 1, 2, 4, 8, 16]), rng.randint(MINUTE, limit), limit


def sample_bimodal_job(rng: random.Random) -> tuple[int, int, int]:
    """Mostly short jobs, which make the predictor underestimate the long ones."""
    return 1, 12 * HOUR if rng.random() < 0.2 else MINUTE, 12 * HOUR


SAMPLERS: dict[str, JobSampler] = {
    "1 GPU, 4 h": create_uniform_sampler(1, 4 * HOUR),
    "1 GPU, 20 min": create_uniform_sampler(1, 20 * MINUTE),
    "8 GPUs, 1 d": create_uniform_sampler(8, DAY),
    "16 GPUs, 4 h": create_uniform_sampler(16, 4 * HOUR),
    "varied": sample_varied_job,
    "1 GPU, 1 min or 12 h": sample_bimodal_job,
}
MIXES = [
    ("1 GPU, 4 h", "1 GPU, 4 h"),
    ("varied", "varied"),
    ("8 GPUs, 1 d", "1 GPU, 20 min"),
    ("1 GPU, 20 min", "8 GPUs, 1 d"),
    ("16 GPUs, 4 h", "1 GPU, 4 h"),
    ("1 GPU, 4 h", "16 GPUs, 4 h"),
    ("varied", "1 GPU, 1 min or 12 h"),
]
SHARE_NODES = 8
SHARE_PERIOD = 28 * DAY


def generate_saturating_jobs(account: str, sampler: JobSampler) -> Iterator[Job]:
    """Yields enough work to fill the cluster alone, submitted two days before it could run."""
    rng, ideal_start, index = random.Random(account), 0.0, 0
    while ideal_start < SHARE_PERIOD + 2 * DAY:
        gpus, runtime, limit = sampler(rng)
        gpus_per_node, submit = min(gpus, 8), max(0, int(ideal_start) - 2 * DAY)
        index += 1
        shape = (gpus // gpus_per_node, gpus_per_node * CPUS_PER_GPU, gpus_per_node)
        user = f"{account}{index % 3}"
        yield Job(f"{account}{index}", user, submit, runtime, limit, *shape, account=account)
        ideal_start += gpus * runtime / (8 * SHARE_NODES)


def measure_shares(benchmark: Benchmark) -> None:
    slurm_conf = f"NodeName=gpu[1-{SHARE_NODES}] CPUs=48 RealMemory=384000 Gres=gpu:8\n"
    accounts = "accounts.large.shares = 3\naccounts.small.shares = 1\n"

    def generate_rows() -> Iterator[list[str]]:
        for large, small in MIXES:
            jobs = [
                *generate_saturating_jobs("large", SAMPLERS[large]),
                *generate_saturating_jobs("small", SAMPLERS[small]),
            ]
            trace = benchmark.write_trace("shares", jobs, slurm_conf)
            for preset in ["default", "multifactor-shallow"]:
                runs = benchmark.run_replay(trace, f'preset = "{preset}"\n{accounts}', schedule=True).runs
                used: dict[str, int] = defaultdict(int)
                for job in jobs:
                    run = runs[job.job]
                    used[job.account] += job.gpus * max(0, min(run.end, SHARE_PERIOD) - run.start)
                large_fraction = used["large"] / sum(used.values())
                utilization = sum(used.values()) / (8 * SHARE_NODES * SHARE_PERIOD)
                status = benchmark.check_target(abs(large_fraction - 0.75) <= 0.03)
                yield [large, small, preset, f"{large_fraction:.1%}", f"{utilization:.1%}", status]

    print_table(
        "Shares of 3:1",
        f"Two accounts of three users, each with enough work to fill {SHARE_NODES} nodes of 8 GPUs, "
        "over 28 days. Jobs take cores in proportion to GPUs, so GPU time is billed use. The "
        "target is 75%, within 3 points.",
        ["Jobs of 3 shares", "Jobs of 1 share", "Preset", "Use by 3 shares", "GPUs busy", "Result"],
        generate_rows(),
    )


FLOOD_JOBS = 20_000


def measure_flood_control(benchmark: Benchmark) -> None:
    jobs, slurm_conf = benchmark.load_gpu48()
    start = jobs[0].submit + 30 * DAY
    flood_jobs = [
        Job(f"flood{index}", "flooder", start, 4 * HOUR, 4 * HOUR, 1, CPUS_PER_GPU, 1)
        for index in range(FLOOD_JOBS)
    ]
    others = [job for job in jobs if start <= job.submit < start + 14 * DAY]
    baseline_trace = benchmark.write_trace("calm", jobs, slurm_conf)
    flooded_trace = benchmark.write_trace("flooded", jobs + flood_jobs, slurm_conf)
    policies = {
        "multifactor, age 10,000 and fair share 1,000": 'preset = "multifactor"\n'
        "priority.multifactor = { age = 10000, fair_share = 1000 }\n",
        "default": 'preset = "default"\n',
    }

    def generate_rows() -> Iterator[list[str]]:
        for name, policy in policies.items():
            added = {}
            for enabled in ["false", "true"]:
                text = f"{policy}flood_control.enabled = {enabled}\n"
                before, after = (
                    benchmark.run_replay(trace, text, schedule=True)
                    for trace in [baseline_trace, flooded_trace]
                )
                waits = [fmean(result.runs[job.job].wait for job in others) for result in [before, after]]
                added[enabled] = waits[1] - waits[0]
                flood_end = max(after.runs[job.job].end for job in flood_jobs)
                cells = [
                    *map(format_hours, waits),
                    format_hours(added[enabled]),
                    f"day {flood_end / DAY:.0f}",
                ]
                if enabled == "false":
                    yield [name, "off", *cells, "", ""]
                    continue
                removed = 1 - added["true"] / added["false"]
                status = "" if name == "default" else benchmark.check_target(removed >= 0.5)
                yield [name, "on", *cells, f"{removed:.0%}", status]

    print_table(
        "A flood",
        f"On day 30 of gpu48 one more user queues {FLOOD_JOBS:,} one-GPU, four-hour jobs. Waits are "
        "the mean of other people's jobs of the next 14 days. The target is to remove half of what "
        "it adds.",
        ["Policy", "Flood control", "No flood", "Flood", "Added", "It ends", "Removed", "Result"],
        generate_rows(),
    )


INTERACTIVE_CAP = 4
PREEMPTIBLE_FRACTION = 0.2


def generate_interactive_jobs(until: int, busy_gpus: float) -> Iterator[Job]:
    shortest, longest = 10 * MINUTE, 8 * HOUR
    rate = busy_gpus / ((shortest + longest) / 2)
    rng, now, index = random.Random(1), 0.0, 0
    while (now := now + rng.expovariate(rate)) < until:
        index += 1
        user, runtime = f"shell{rng.randrange(20)}", rng.randint(shortest, longest)
        yield Job(f"i{index}", user, int(now), runtime, longest, 1, CPUS_PER_GPU, 1, qos="shell")


def get_waits_within_cap(jobs: list[Job], result: Result) -> list[int]:
    """Returns the waits of jobs whose user had fewer than INTERACTIVE_CAP active jobs."""
    waits = []
    active_runs: dict[str, list[Run]] = defaultdict(list)
    for job in jobs:
        earlier = [run for run in active_runs[job.user] if run.end > job.submit]
        if len(earlier) < INTERACTIVE_CAP:
            waits.append(result.runs[job.job].wait)
        active_runs[job.user] = [*earlier, result.runs[job.job]]
    return waits


def measure_interactive_pool(benchmark: Benchmark) -> None:
    batch, slurm_conf = benchmark.load_gpu48()
    interactive_jobs = list(generate_interactive_jobs(batch[-1].submit, busy_gpus=0.1 * 48 * 8 / 2))
    rng = random.Random(2)
    batch_with_spot = [replace(j, qos="spot") if rng.random() < PREEMPTIBLE_FRACTION else j for j in batch]
    base_policy = 'preset = "default"\nqos.shell.users = ["*"]\n'
    spot_policy = 'qos.spot = { users = ["*"], preempt = "requeue", grace = "0s" }\n'
    pool_policy = f'[reserve]\nqos = "shell"\nsize = "10%"\nmax_time = "8h"\nper_user = {INTERACTIVE_CAP}\n'
    cases = [
        ("None", batch, base_policy),
        ("Floating", batch, base_policy + pool_policy),
        ("Floating, lent", batch_with_spot, f"{base_policy}{spot_policy}{pool_policy}lend = true\n"),
    ]

    def generate_rows() -> Iterator[list[str]]:
        for name, jobs, policy in cases:
            trace = benchmark.write_trace("reserve", jobs + interactive_jobs, slurm_conf)
            result = benchmark.run_replay(trace, policy, schedule=True)
            immediate_fraction = fmean(wait == 0 for wait in get_waits_within_cap(interactive_jobs, result))
            yield [
                name,
                f"{immediate_fraction:.1%}",
                f"{result['utilization']:.1f}%",
                format_hours(fmean(result.runs[job.job].wait for job in jobs if job.job in result.runs)),
                f"{result['preemptions']:.0f}",
                ""
                if policy == base_policy
                else benchmark.check_target(immediate_fraction >= 0.95 and not result.skipped_count),
            ]

    print_table(
        "A 10% interactive reserve",
        "gpu48 under `default`, plus one-GPU interactive jobs of 20 users (Poisson arrivals, 10 min "
        f"to 8 h, half the reserve on average, at most {INTERACTIVE_CAP} a user). Where it is lent, "
        f"{PREEMPTIBLE_FRACTION:.0%} of batch jobs are preemptible with no grace time, and lost work is "
        "not use. The target is that 95% of those within their cap start at once.",
        ["Reserve", "Start at once", "Utilization", "Batch jobs' mean wait", "Preemptions", "Result"],
        generate_rows(),
    )
