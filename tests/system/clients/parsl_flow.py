"""Two dependent tasks in a block that Parsl starts with sbatch and srun, and then cancels."""

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider


def get_job_id_and_double(number: int) -> tuple[str, int]:
    import os

    return os.environ["SLURM_JOB_ID"], 2 * number


provider = SlurmProvider(cores_per_node=2, mem_per_node=1, launcher=SrunLauncher(), cmd_timeout=60)
executor = HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=1, provider=provider)
with parsl.load(parsl.Config(executors=[executor], strategy="none")):
    app = parsl.python_app(get_job_id_and_double)
    assert app(app(3)[1]).result() == ("1", 12)
    assert [status.state.name for status in provider.status(["1"])] == ["RUNNING"]
