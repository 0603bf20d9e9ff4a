"""An array with a job that depends on it, the queue as a table, a cancellation and an srun."""

import datetime

from simple_slurm import Slurm

array = Slurm(array=range(3, 5), job_name="part", time=datetime.timedelta(minutes=4), output="part%a")
array_id = array.sbatch("echo", Slurm.SLURM_ARRAY_TASK_ID)
Slurm(dependency={"afterok": array_id}, output="whole", wait=True).sbatch("cat part3 part4")
with open("whole") as output_file:
    assert output_file.read() == "3\n4\n"

deferred = Slurm(job_name="later", begin="tomorrow")
pending_id = deferred.sbatch("true")
deferred.squeue.update_squeue()
assert [(job["NAME"], job["ST"]) for job in deferred.squeue.jobs.values()] == [("later", "PD")]
deferred.scancel.cancel_job(pending_id)
assert Slurm(ntasks=2).srun("true") == 0
