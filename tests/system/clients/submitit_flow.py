"""An array, a job with two tasks, and a job that nears its limit, is requeued and resumes."""

import os
import time

import submitit


class Training(submitit.helpers.Checkpointable):
    def __init__(self) -> None:
        self.attempts = 0

    def __call__(self) -> tuple[int, str]:
        self.attempts += 1
        while self.attempts == 1:
            time.sleep(0.1)
        return self.attempts, os.environ["SLURM_RESTART_COUNT"]


def get_rank_and_gpus() -> tuple[int, str]:
    return submitit.JobEnvironment().global_rank, os.environ["CUDA_VISIBLE_DEVICES"]


def create_executor(**parameters: int) -> submitit.AutoExecutor:
    executor = submitit.AutoExecutor(folder="logs")
    assert executor.cluster == "slurm"
    executor.update_parameters(**parameters)
    return executor


training = create_executor(timeout_min=1, slurm_signal_delay_s=40).submit(Training())
powers = create_executor(slurm_array_parallelism=2).map_array(pow, [2, 3, 4], [2, 2, 2])
ranks = create_executor(tasks_per_node=2, gpus_per_node=2, mem_gb=2).submit(get_rank_and_gpus)

assert [job.result() for job in powers] == [4, 9, 16]
assert ranks.results() == [(0, "0,1"), (1, "0,1")]
assert training.result() == (2, "1")
