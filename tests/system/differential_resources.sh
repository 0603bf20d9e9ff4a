# shellcheck shell=bash disable=SC2016
# Licenses and generic resources, in the format of differential.sh and with its functions.

# Commands

# An idle cluster.
sinfo -h -o %G
scontrol show lic; scontrol -o show licenses matlab
@since 26.05 scontrol show li=frob 2>/dev/null
scontrol show config | grep -E '^(GresTypes|Licenses) '
scontrol show part | select_keys TRES

# Job 1 runs, job 2 waits for an FPGA and is then held, and job 3 waits for licenses.
sbatch -L ansys:1024,matlab:2 --gres=fpga:2,nic:ib:1,scratch:1G --wrap 'exec sleep 600'; wait_for_state 1 RUNNING
sbatch --gres=fpga:2 --wrap true; wait_for_reason 2 Resources; scontrol uhold 2
printf '#!/bin/sh\n#SBATCH --licenses=matlab:2 --gres=nic:1\n' | sbatch; wait_for_reason 3 Licenses
@22.05 squeue -S i -o '%i|%W|%b'; squeue -S i -O tres-alloc:0 | mask_dates
squeue -h -L frob,ansys -o %i
@22.05 scontrol show job 1 | select_keys TRES Licenses TresPerNode
scontrol -d show node n1 | select_keys Gres GresUsed CfgTRES AllocTRES | sed 's/gpu:0,//'
sinfo -hO GresUsed:0 | sed 's/gpu:0,//'
scontrol show lic
wait_for_accounting 1 $'RUNNING\nRUNNING'; wait_for_accounting 3 PENDING; sacct -j 1,3 -P -o JobID,ReqTRES,AllocTRES | mask_dates

# Changes.
@22.05 scontrol update JobId=3 Licenses=matlab:3 Gres=fpga:3 && squeue -j 3 -ho '%W %b'
scontrol update JobId=3 Licenses=frob 2>&1 | sed 's/ (.*)//'
scontrol update JobId=3 Licenses=matlab:4 2>&1 | sed 's/ (.*)//'
scontrol update JobId=1 Gres=fpga:1
scancel --me; wait_until '' squeue -h; scontrol -o show lic
@22.05 srun -Q --exclusive --mem=1G --gres=fpga:1 sh -c 'scontrol show job $SLURM_JOB_ID' | select_keys TRES TresPerNode

# Rejected submissions.
sbatch -L frob --wrap true
sbatch -L MATLAB --wrap true
sbatch -L matlab:4 --wrap true
sbatch -L matlab:x --wrap true
sbatch --test-only -L frob --wrap true 2>&1 | grep -o 'allocation failure.*'
srun -L frob true
salloc -L frob true
sbatch --gres=frob:1 --wrap true
sbatch --gres=shard:1 --wrap true
sbatch --gres=fpga:4 --wrap true
