"""A sum on a worker that dask-jobqueue starts and stops, through `slurm` or `pbs`."""

import sys

from dask_jobqueue import PBSCluster, SLURMCluster
from distributed import Client

cluster_class = {"slurm": SLURMCluster, "pbs": PBSCluster}[sys.argv[1]]
cluster = cluster_class(
    cores=2,
    processes=1,
    memory="1GB",
    walltime="00:10:00",
    log_directory="logs",
    local_directory=".",
    nanny=False,
    worker_extra_args=["--host", "127.0.0.1", "--no-dashboard"],
    scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
)
with cluster, Client(cluster) as client:
    cluster.scale(jobs=1)
    client.wait_for_workers(1, timeout=120)
    assert client.submit(sum, client.map(abs, range(-4, 0))).result() == 10
