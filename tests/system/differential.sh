# shellcheck shell=bash disable=SC2016
# differential.rs runs each line after "# Commands" in a shell of its own, with these functions.
# After "@since RELEASE", a line runs only from that release of Slurm. After "@22.05", its output is
# compared only with that release, which Slotwise follows where later ones differ.
# Whatever a line filters out is a deliberate difference, listed in docs/compatibility.md.
set -o pipefail

# wait_until EXPECTED COMMAND...: waits until COMMAND prints EXPECTED.
wait_until() {
    until [[ $("${@:2}" 2>&1) == "$1" ]]; do
        ((SECONDS < 30)) || { "${@:2}"; echo "${*:2} never printed $1"; exit 1; }
        sleep 0.1
    done
}

wait_for_state() { wait_until "$2" squeue -h -t all -j "$1" -o %T; }
wait_for_reason() { wait_until "$2" squeue -h -j "$1" -o %r; }
# Until a job's own record reaches slurmdbd, its steps belong to a placeholder named "allocation".
list_placeholders() { sacct -nPX -j "${1%.*}" -o JobName | sed -n '/^allocation$/p'; }
wait_for_accounting() { wait_until "$2" sacct -nP -j "$1" -o State; wait_until '' list_placeholders "$1"; }
mask_dates() { sed -E 's/[0-9]{4}-[0-9-]{5}T[0-9:]{8}/DATE/g; s/billing=[0-9]+,|,billing=[0-9]+//g'; }

get_id() { squeue -h -n "$1" -o %F | head -1; }

# run_batch OPTIONS SCRIPT: runs SCRIPT as a batch job, and prints its output.
# shellcheck disable=SC2086
run_batch() { sbatch -QW -o batch.out $1 --wrap "$2"; cat batch.out; }

# Slurm gives array tasks ids earlier than Slotwise does, so the ids after an array may differ.
mask_ids() { sed -E 's/[0-9]+/ID/g'; }

# select_keys KEY...: prints the matching Key=value fields of the record on stdin.
select_keys() { tr -s ' ' '\n' | grep -E "^($(IFS='|'; echo "$*"))=" | mask_dates; }

# Prints the job variables in file $1, except those that depend on Slurm's daemons, host or time,
# and those that releases after 22.05 added.
list_variables() {
    grep -E '^(SLURM|CUDA_VISIBLE_DEVICES=.)' "$1" | sort | grep -vE "^SLURM_(CONF|WORKING_CLUSTER|\
TOPOLOGY_ADDR.*|NODE_ALIASES|PRIO_PROCESS|UMASK|LABELIO|.*_PORT|TASK_PID|CLUSTER_NAME|SUBMIT_HOST|JOB_(START|END)_TIME)=" |
        grep -vE "^SLURM(D_DEBUG|_JOB_(EXCLUSIVE|OVERSUBSCRIBE|SLUID|GROUP)|_OOM_KILL_STEP|_TRES_(BIND|PER_TASK))=|STEP_?ID=-5"
}

# Commands

# An idle cluster.
sinfo
sinfo -N
sinfo -s
@22.05 sinfo -l | tail -n +2
sinfo -R
sinfo -T
sinfo -t down; sinfo -s -n n9; sinfo -h -t down -o %N; sinfo -N -t down
sinfo -o %P
sinfo '-aho %F/%C'
sinfo -h -o '%c %m %f %G %L %l %a %A %D %N %R %T'
sinfo -ahNO nodelist:10,gres:30,statelong,cpusstate,allocmem,partitionname
squeue
sacct
scontrol show job
scontrol show res
@22.05 scontrol show part -o | mask_dates | sed 's/DefMem[^ ]*//; s/ *$//'
@22.05 scontrol show config | grep -E '^(MinJobAge|SLURM_VERSION) '
scontrol show hostnames 'r[1-2]n[08-10]'
scontrol show hostlist a1,a2,a4,b
sshare -U --format Account%256 --noheader
sshare -UP -o Account,User,RawShares,RawUsage | tr -d ' '
sshare -a | head -2
sacctmgr -n -s list user root format=account%256
sacctmgr -nP show users withassoc format=account,qos where user=root
sacctmgr show qos format=name,priority,usagefactor,maxwall

# Jobs 1 to 5: one runs, one fails, and three are pending.
sbatch -J runner -t 10 -c2 --mem=2G --gres=gpu:a100:1 --comment 'a note' --wrap 'srun true; env > env1; exec sleep 600'
printf '#!/bin/sh\n#SBATCH --job=fail -o %%x-%%3j.out\necho "$@"; exit 3' > fail.sh; sbatch -W --parsable fail.sh 'a b' -c; echo $?; cat fail-002.out
sbatch -H -a 1-9:2%2 -J array --mem 1536 --wrap true
echo '#!/bin/sh' | SBATCH_TIMELIMIT=1-2:03 sbatch -d afterok:1 --no-requeue --nice=5
sbatch -b 2037-03-01T08:00 -n4 -c1 --mem-per-cpu=100 --gres=gpu:2 -w n1 --wrap true
wait_until env1 ls env1; wait_for_state 2 FAILED; wait_for_reason 4 Dependency; wait_for_reason 5 BeginTime; wait_until 1 grep -c ^SLURM_JOBID env1; list_variables env1

squeue -S i | sed -E 's/ +[0-9]+:[0-9]{2} / TIME /'
squeue -l -t PD -S -i | tail -n +2
squeue --start -j 5
squeue -r -j 3
squeue -j 3_5 -r -o %i
squeue --noheader -o '%i %t' -t all -u root -S i
squeue '--format=%i|%T' --states=all --noheader --name fail
squeue -h -j 1 -o '%T %B'
@22.05 squeue --me -t PD -S i -o '"%i","%j","%t","%M","%L","%D","%C","%m","%b","%R"'
@22.05 squeue -t all -S i -o '%a %d %f %g %h %k %l %n %q %r %u %v %w %x %y %z %A %E %F %G %K %N %P %U %W %Z'
squeue -j 1,3 -S i -o '%c %o %e %S %V' | mask_dates
@22.05 squeue -t all -S i --noconvert -O 'JobID:|,JobArrayID:|,MinMemory:|,NumCPUs:|,NumTasks:|,cpus-per-task:|,tres-per-node:|,exit_code:|,Requeue:|,BatchFlag:|,'
@22.05 squeue -j 1 -O 'jobid:###,name:.12,state:5x,username,stdout:###,stdin:###,tres-alloc:###' | mask_dates
@22.05 squeue -t all -S i --noconvert -O "$(printf '%s:\37,' Account BatchHost MinTmpDisk NumNodes Dependency Feature ArrayJobID GroupName GroupID OverSubscribe Sockets Cores Name Threads Comment ArrayTaskID TimeLimit ReqNodes NodeList Contiguous QOS Partition Reason StateCompact State UserName UserID Reservation WCKey Licenses CoreSpec Nice SCT WorkDir tres-alloc NTPerNode Deadline)" | mask_dates
squeue -j 1 -o '%% %.3i%% %3j' 2>/dev/null
squeue -s | sed -E 's/ +[0-9]+:[0-9]{2} / TIME /'
squeue -s -j 1 -o '%i %j %P %u %U %N %A'
squeue -u frob
squeue -j 999
squeue -j 998,999
squeue -j 2
squeue --frob

@22.05 scontrol show job 1 | select_keys JobId JobName UserId GroupId Nice Account QOS JobState Reason Dependency Requeue Restarts BatchFlag ExitCode TimeLimit SubmitTime StartTime EndTime Partition NodeList BatchHost NumNodes NumCPUs NumTasks CPUs/Task TRES MinCPUsNode MinMemoryNode Features Command WorkDir Comment StdErr StdIn StdOut TresPerNode
scontrol -o show job 2 | select_keys JobName JobState Reason ExitCode Command
scontrol show job=3 | select_keys JobId ArrayJobId ArrayTaskId ArrayTaskThrottle Priority Reason EligibleTime StartTime MinMemoryNode
scontrol show job 4 | select_keys JobName Dependency Requeue Nice TimeLimit
scontrol show job 999
scontrol show node n1 | select_keys NodeName CPUAlloc CPUTot AvailableFeatures Gres RealMemory AllocMem State Partitions
scontrol show node n9
sinfo -h -o '%t %C %F'
scontrol show node n1 | select_keys CfgTRES AllocTRES

wait_for_accounting 1.0 COMPLETED; wait_for_accounting 2 $'FAILED\nFAILED'; sacct -j 1,2
sacct -b -j 2,1.0
sacct -o JobID,State,NodeList --parsable2 -j 1 -j 2
sacct -X --noheader --format=jobid,state%20 --job 1,2
sacct -j 1 -n -X -o nodelist%-40
sacct -X -P --clusters all -n --format=JobIdRaw,State --starttime now-1hour --endtime now --name fail
sacct -j 2 -p --delimiter ';' --units G -o User,Group,JobId,JobName,ReqMem,AllocCPUS,ReqCPUS,Timelimit,TimelimitRaw,State,Partition,Submit,Start,End,ReqTRES,AllocTRES,NNodes,NTasks,WorkDir,QOS,UID | mask_dates
sacct -j 1 -XP -o ReqTRES,AllocTRES,End | mask_dates
@22.05 wait_for_accounting 3 PENDING; sacct -j 3 -P -o JobID,JobIDRaw,State,Start,NodeList,AllocCPUS
sacct -o frob

# Changes.
scontrol update JobId=4 TimeLimit=30 Name=renamed Comment=why && squeue -j 4 -ho '%l %j %k'
scontrol update JobId=1 TimeLimit=+5 && squeue -j 1 -ho %l
scontrol update JobName=renamed OverSubscribe=no && squeue -j 4 -ho %h
scontrol update JobId=4 NumTasks=2 && scontrol show job 4 | select_keys NumTasks
scontrol update JobId=4 Partition=frob 2>&1 | sed 's/ (.*)//'
scontrol update JobId=1 NumCPUs=1
scontrol uhold 5 && wait_for_reason 5 JobHeldUser
scontrol release 5 && wait_for_reason 5 BeginTime
scontrol update JobId=999 TimeLimit=3
scontrol update JobId=4 Frob=3
scontrol requeue 4
scontrol frob
scontrol update NodeName=n1 State=drain
scontrol update NodeName=n1 State=drain Reason=fan && sinfo && sinfo -R | mask_dates && scontrol show node | select_keys State
scontrol update NodeName=n1 State=resume
scontrol create reservation StartTime=2037-06-01T08:00 Duration=60 Nodes=all Flags=maint Users=root
sinfo -hT | tr -s ' '
scontrol show res | select_keys ReservationName Duration Nodes NodeCnt State
scontrol delete ReservationName=root_1
scancel 2
scancel
scancel x
scancel 1; wait_for_state 1 CANCELLED; wait_for_reason 4 DependencyNeverSatisfied; squeue -j 4 -ho %E
wait_until 'CANCELLED by 0' sacct -nXP -j 1 -o State; sacct -j 1 -X
scancel --me; wait_until '' squeue -h

# Jobs 6 to 9, with the variables of tasks and allocations.
srun -n2 -c2 -l sh -c 'env > env6.$SLURM_PROCID; echo task' 2>/dev/null | sort; list_variables env6.1
echo input | srun -Q sh -c 'cat; exit 3'
srun -Q sh -c 'kill -9 $$' 2>/dev/null
salloc -Q -n2 sh -c 'env > env9; srun -l printenv SLURM_PROCID | sort; exit 2'; echo $?; list_variables env9 | grep -vE 'CPUS_ON_NODE|JOB_(UID|GID|USER)'

# Job 10 has steps; array 11 has tasks.
sbatch -QW --ntasks-per-node 2 -c1 -G2 --mem-per-cpu 100 --wrap 'env > env10; srun -o step-%J-%t.out printenv SLURM_LOCALID; srun -n1 -G1 printenv SLURM_STEP_ID CUDA_VISIBLE_DEVICES'; grep . step-* slurm-10.out; list_variables env10
wait_for_accounting 10 $'COMPLETED\nCOMPLETED\nCOMPLETED\nCOMPLETED'; sacct -j 10 -P -o JobID,NTasks,State,ExitCode
sbatch -QW -a 2-6:2 --mem 100 --wrap 'env > env11.$SLURM_ARRAY_TASK_ID; exit $SLURM_ARRAY_TASK_ID'; echo $?; ls slurm-11_*; list_variables env11.2
wait_until $'FAILED\nFAILED\nFAILED' sacct -nXP -j 11 -o State; sacct -XP -j 11 -o JobID,JobIDRaw,ExitCode

# Job 14 fills the node, and job 15 waits behind it.
sbatch -Q -c8 --wrap 'export SLURM_LABELIO=1; srun echo task; exec sleep 600'; wait_until '0: task' cat slurm-14.out
sbatch -Q --nice=3 --wrap true; wait_for_reason 15 Resources; sprio -o '%.9i %r %u %N'
@22.05 sprio -l | head -1 | cut -c 1-139
@22.05 sprio -j 999
scancel --me; wait_until '' squeue -h

sbatch -QW -o 'd-%3j-%J-%A-%a-%x-%u-%n-%t-%s-%%-%q' /dev/stdin <<< '#!/bin/sh'; ls d-*
echo input > in; sbatch -QW -i in -o out -e err --wrap 'cat; echo error >&2; kill $$'; echo $?; grep . out err
sbatch -QW -n2 -c1 --gpus-per-task=1 --mem-per-gpu=100 --wrap 'env > env; srun printenv CUDA_VISIBLE_DEVICES | sort > out'; cat out; list_variables env | grep -v GPUS_PER_TASK
@22.05 grep GPUS_PER_TASK env
sbatch -QW --gpus-per-node=a100:1 --cpus-per-gpu=2 --ntasks-per-gpu=2 --mem=1G --wrap 'env > env'; list_variables env | grep -E 'GPU|MEM|TASKS'
sbatch -QW -n2 -G2 -o out --wrap 'srun --ntasks-per-gpu=1 echo each'; cat out
srun -Q -n2 -i 0 -l cat <<< input; srun -Q -n2 -o 1 printenv SLURM_PROCID
srun -Q ./missing 2>/dev/null
script -qec 'srun -Q --pty bash -c "test -t 0 && echo \$SLURM_JOB_NAME > out"' /dev/null > /dev/null; cat out

# Rejected submissions. Some consume a job id in Slurm, so they come last.
sbatch -p frob --wrap true
sbatch -c 99 --wrap true 2>/dev/null
sbatch --mem 1T --wrap true
sbatch --gres gpu:3 --wrap true
sbatch -t 8-0 --wrap true
sbatch -a 1-x --wrap true
sbatch -d frob:1 --wrap true
sbatch --wrap true extra
sbatch < /dev/null
sbatch missing.sh 2>/dev/null
echo true | sbatch 2>/dev/null
sbatch -t frob --wrap true 2>/dev/null
sbatch --mem 2>&1
sbatch -Z 2>&1
srun --mem 1T true
srun 2>/dev/null
