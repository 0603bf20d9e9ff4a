# shellcheck shell=bash disable=SC2016
# The effect of each option, in the format of differential.sh and with its functions.

# Commands

# GPU binding, and the variables of steps.
for binding in single:2 per_task:1 map_gpu:1,0 'map_gpu:3*2,0' mask_gpu:0x3,0xc closest; do srun -Q -n4 -G4 -l --gpu-bind="$binding" sh -c 'echo $CUDA_VISIBLE_DEVICES $SLURM_STEP_GPUS' 2>/dev/null | sort; done
srun -Q -n2 --gpus-per-task=2 -l sh -c 'echo $CUDA_VISIBLE_DEVICES $SLURM_GPUS_ON_NODE $SLURM_STEP_GPUS' | sort
@22.05 srun -Q -n2 -G2 --accel-bind=gn printenv CUDA_VISIBLE_DEVICES 2>/dev/null
run_batch '-n2 -G2 --gpu-bind=single:1' 'srun -l printenv CUDA_VISIBLE_DEVICES | sort'
run_batch '-c8 --gres=gpu:4' 'srun -n1 -c2 --exact --gres=gpu:1 printenv SLURM_GPUS_ON_NODE SLURM_CPUS_ON_NODE SLURM_JOB_CPUS_PER_NODE SLURM_JOB_GPUS'
run_batch '-n4 --gres=gpu:2' 'for options in -n1 "-n2 --exact" "-n1 --gres=none"; do srun $options sh -c "echo \$SLURM_CPUS_ON_NODE/\$SLURM_GPUS_ON_NODE/\$SLURM_STEP_GPUS"; done'
run_batch '-n4 -J job' 'srun -n1 -E printenv SLURM_NTASKS SLURM_NPROCS SLURM_STEP_NUM_TASKS; srun -n1 -J step printenv SLURM_JOB_NAME; srun -n1 printenv SLURM_JOB_NAME'
@since 24.11 run_batch '-n2 --tres-per-task=cpu=3,gres/gpu=2' 'printenv SLURM_CPUS_PER_TASK SLURM_CPUS_ON_NODE SLURM_GPUS_ON_NODE; srun -l printenv CUDA_VISIBLE_DEVICES | sort'
@since 24.11 srun -Q -n2 -G2 -l --tres-bind=gres/gpu:map:1,0 printenv CUDA_VISIBLE_DEVICES | sort

# Task counts and the environment.
run_batch '-O -n16' 'printenv SLURM_NTASKS SLURM_CPUS_ON_NODE SLURM_OVERCOMMIT; srun echo task | wc -l'
srun -Q -O -n12 printenv SLURM_CPUS_ON_NODE | uniq -c
run_batch '-N1 --sockets-per-node=2' 'printenv SLURM_NTASKS SLURM_CPUS_ON_NODE' 2>/dev/null
run_batch '-B 3:1:1' 'printenv SLURM_NTASKS' 2>/dev/null
run_batch '-G2 --gpus-per-task=1' 'printenv SLURM_NTASKS'
SLURM_UMASK=077 run_batch -n1 umask
for list in ALL,B=3 B=3,ALL B=3; do B=2 run_batch --export=$list 'echo $B' 2>/dev/null; done
run_batch -n4 'srun -n2 --ntasks-per-node=2 printenv SLURM_NTASKS_PER_NODE'
SLURM_NTASKS=3 srun -Q echo task
@22.05 printf 'A=x\ny\0B=2\0' > variables; C=3 run_batch --export-file=variables 'echo "$A/$B/$C"'
@22.05 printf 'A=1\0' > variables; run_batch --export-file=5 'echo $A' 5< variables
echo n1 > nodes; srun -Q -w ./nodes printenv SLURM_NODELIST
srun -Q -n2 --mpi=none --cpu-bind=none -X --quit-on-interrupt true 2>/dev/null && run_batch -n1 "srun -r0 echo first"

# Steps that end early or cannot start.
srun -Q -W1 -n2 sh -c '[ $SLURM_PROCID = 0 ] || exec sleep 600' 2>&1 | grep -o 'srun: error.*Killed'
run_batch -c2 'srun -c2 sh -c "touch started; exec sleep 600" & until [ -e started ]; do sleep 0.1; done; srun -I -c2 true 2>&1 | tail -1 > busy' > /dev/null; cat busy

run_batch '-c2 --gres=gpu:a100:2' 'scontrol -d show job $SLURM_JOB_ID' | select_keys JOB_GRES CPU_IDs GRES

# Verbose output. Slurm goes on to log its plugins.
sbatch -v -J name -t5 -c2 --mem=1G --hold --wrap true 2>&1 | sed -n '/: defined options/,/end of defined/p'; scancel -n name
srun -vv -n2 -l true 2>&1 | sed -n '/: defined options/,/end of defined/p'
salloc -v -n2 true 2>&1 | sed -n '/: defined options/,/end of defined/p'

# Deadlines.
id=$(sbatch --parsable --deadline=2037-01-01 -b 2036-12-01 -t 20 --time-min=5 --wrap true); squeue -j "$id" -O Deadline,MinTime; scontrol update JobId="$id" Deadline=2037-02-01 TimeMin=7; scontrol show job "$id" | select_keys TimeMin Deadline; scancel "$id"
run_batch '--deadline=now+630 -t 20 --time-min=5' 'squeue -h -j $SLURM_JOB_ID -o %l'

# An array in mixed states: one task has failed, one runs, one is cancelled and one is held.
sbatch -Q -J mixed -a 1-7%1 -t 30 --mem 100 --wckey=key --wrap '[ $SLURM_ARRAY_TASK_ID = 1 ] && exit 4; exec sleep 600'; id=$(get_id mixed); wait_for_state "${id}_2" RUNNING; scancel "${id}_3"; scontrol uhold "${id}_5"; wait_for_reason "${id}_5" JobHeldUser; wait_for_reason "${id}_7" JobArrayTaskLimit
@22.05 squeue --array-unique -n mixed -o '%i %t %r %K'
squeue -n mixed -r -o '%i %t %r'
squeue -n mixed -t F,R -S i -o '%i %T %F'
id=$(get_id mixed); squeue -j "${id}_2,${id}_6" -rho '%i %t'; squeue -h -o %i -t R -j "$id"; squeue -ho %i -t R -j
wait_until $'FAILED\nRUNNING' sacct -nXP --name mixed -s F,R -S midnight -E now+60 -o State; sacct -nXP --name mixed -s R -S midnight -E now+60 -o JobID,State,ExitCode
sacct -nXP --name mixed -s R -o JobID; sacct -nXP --name mixed -s F -S now+1hour -E now+2hours -o JobID
for filter in '-k 30' '-k 29' '-k 10 -K 40' '-i 1' '-i 2-4' '-I 1-2' '-I 2' '-g root' '-g bin' '-C fast'; do echo "$filter: $(sacct -nXP --name mixed -s R $filter -o JobID)"; done
now=$(date +%FT%T); sacct -nXP --name mixed -s R -T -S "$now" -E "$now" -o Elapsed
scontrol -d show job "$(get_id mixed)_2" | select_keys DerivedExitCode Nodes Mem
SLURM_TIME_FORMAT=relative squeue -hn mixed -t R -o %V | mask_ids
sacct -X --name mixed -s R -b -o JobName | head -1
@22.05 squeue -n frob -o %all
sacct -nXP --name mixed -o JobID | sed -n '1,2s/.*_//p'
squeue -h -R frob; squeue --hide --federation --local --sibling --cluster=all -hP -n mixed -t R -o %i
@22.05 squeue -n mixed -t R -O "$(printf '%s:|,' admin_comment BoardsPerNode BurstBuffer Container DelayBoot DerivedEC HetJobID HetJobOffset MCSLabel Network NTPerCore Origin Prefer Profile Reboot ReqSwitch ResizeTime SiblingsActive tres-freq Wait4Switch)"
timeout 20 stdbuf -oL squeue -i 1 -hn mixed -t R -o %i | head -3; true
@since 24.11 squeue --notme -h; squeue --expand-patterns -hn mixed -t R -o %i
@since 24.11 sacct -nXP --array -j "$(get_id mixed)" -o JobID | grep -c '\[' || true
@since 26.05 squeue --running-under=60 -hn mixed -t R -o %i; squeue --running-over=60 -hn mixed -t R -o %i

# Options of the other listings.
sinfo -d; sinfo -r -ho %N; sinfo -t comp,fail; sinfo --hide --federation -ho %P
sinfo -O StateComplete,Comment,Extra,PreemptMode,PriorityJobFactor
sshare -ahP -o Account,User | head -1; sshare -m | head -2
sprio --local --federation -h -j 999
scontrol -Q show job 999
scontrol -Q show node n9

# scancel.
scancel 999
scancel -v 999 2>&1 | grep -E 'Terminating|Kill job'
id=$(sbatch --parsable -H --wrap true); scancel -v "$id" 2>&1 | grep Terminating | mask_ids
sbatch -QH -J asked --wrap true; printf 'x\nn\n' | scancel -i -n asked | mask_ids; squeue -hn asked -o %t; echo y | scancel -i -n asked | mask_ids; wait_until '' squeue -hn asked
sbatch -QH -J first --wckey=first --wrap true; scancel -R frob; scancel --wckey=first; wait_until '' squeue -hn first; squeue -hn mixed -t R -o %t
scancel --me; wait_until '' squeue -h

# Rejected submissions. Some consume a job id in Slurm, so they come last.
@22.05 id=$(sbatch --parsable --deadline=now+10minutes -t 20 --wrap true) || exit; wait_for_state "$id" DEADLINE; squeue -t DL -ho '%t %r'; wait_until DEADLINE sacct -nXP -j "$id" -o State; sacct -nXP -j "$id" -o ExitCode
sbatch --deadline=2020-01-01 --wrap true
sbatch --deadline=now+1hour -b now+2hours --wrap true
sbatch -t 5 --time-min=10 --wrap true
sbatch --open-mode=frob --wrap true 2>&1 | cut -d : -f 1-3
srun -G1 --gpu-bind=frob true 2>/dev/null || echo rejected
sbatch --gres=gpu:0.5 --wrap true 2>/dev/null
