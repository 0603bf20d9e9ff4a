//! The options that `sbatch`, `srun` and `salloc` share.

use std::fs;
use std::os::unix::ffi::OsStrExt;

use slotwise_core::{Hold, Memory, Name, hostlist};
use slotwise_formats::duration;

use super::binding;
use super::job_options::JobOptions;
use super::shape::{Gpus, parse_min_nodes};
use crate::options::{Opt, Unsupported, Value, ValueError};
use crate::parsers::{mail, signal};
use crate::timestamp::{self, DateBias};

/// Resource options. Inside a job, they apply to a step.
pub const RESOURCE_OPTIONS: &[Opt<JobOptions>] = options! { o, value;
    "-N --nodes=N[-MAX] $NNODES $JOB_NUM_NODES", "Node count; for a range, the minimum is used"
        => o.shape.nodes = Some(parse_min_nodes(&value.to_text())?);
    "-n --ntasks=N $NPROCS $NTASKS", "Total number of tasks" => o.shape.tasks = Some(value.parse_count()?);
    "--ntasks-per-node --tasks-per-node=N $NTASKS_PER_NODE", "Tasks on each node"
        => o.shape.tasks_per_node = Some(value.parse_count()?);
    "--ntasks-per-gpu --ntasks-per-tres=N $NTASKS_PER_GPU", "Tasks for each GPU" => o.shape.tasks_per_gpu = Some(value.parse_count()?);
    "-c --cpus-per-task=N $CPUS_PER_TASK", "Cores for each task"
        => o.shape.cpus_per_task = Some(value.parse_count()?);
    "--cpus-per-gpu=N $CPUS_PER_GPU", "Cores for each GPU"
        => o.shape.cpus_per_gpu = Some(value.parse_count()?);
    "--mincpus=N", "Minimum cores on each node" => o.shape.min_cpus = Some(value.parse_count()?);
    "--mem=SIZE $MEM_PER_NODE", "Memory on each node, in MB or with a unit; 0 is all"
        => o.shape.set_memory(Memory::PerNode, &value.to_text())?;
    "--mem-per-cpu=SIZE $MEM_PER_CPU", "Memory for each core"
        => o.shape.set_memory(Memory::PerCpu, &value.to_text())?;
    "--mem-per-gpu=SIZE $MEM_PER_GPU", "Memory for each GPU"
        => o.shape.set_memory(Memory::PerGpu, &value.to_text())?;
    "--gres=NAME[:TYPE][:N],... $GRES", "Generic resources on each node, as in gpu:a100:2,fpga:1"
        => o.shape.gres = Some(value.to_text());
    "-G --gpus=[TYPE:]N $GPUS", "Total number of GPUs" => o.shape.gpus = Some(Gpus::parse(&value.to_text())?);
    "--gpus-per-node=[TYPE:]N $GPUS_PER_NODE", "GPUs on each node"
        => o.shape.gpus_per_node = Some(Gpus::parse(&value.to_text())?);
    "--gpus-per-task=[TYPE:]N $GPUS_PER_TASK", "GPUs for each task"
        => o.shape.gpus_per_task = Some(Gpus::parse(&value.to_text())?);
    "--tres-per-task=TRES=N,... $TRES_PER_TASK", "Resources for each task, as in cpu=4,gres/gpu=1" => {
        o.shape.set_tres_per_task(&value.to_text())?;
        o.set_variable("SLURM_TRES_PER_TASK", value);
    };
    "--gpus-per-socket=[TYPE:]N $GPUS_PER_SOCKET", "GPUs for each of --sockets-per-node"
        => o.shape.gpus_per_socket = Some(Gpus::parse(&value.to_text())?);
    "--sockets-per-node=N", "With -N and no -n, multiplies the number of tasks"
        => o.shape.topology[0] = parse_topology_count(o, value)?;
    "--cores-per-socket=N", "Likewise" => o.shape.topology[1] = parse_topology_count(o, value)?;
    "--threads-per-core=N $THREADS_PER_CORE", "Likewise"
        => o.shape.topology[2] = parse_topology_count(o, value)?;
    "-B --extra-node-info=S[:C[:T]]", "The previous three, also without -N" => set_topology(o, value)?;
    "--exclusive[=user] $EXCLUSIVE", "Take whole nodes; for a step, only the requested resources" => {
        if !value.is_empty() {
            value.parse_choice(&["user", "mcs", "topo", "allocation", "exclusive"].map(|kind| (kind, ())))?;
        }
        o.job.request.exclusive = true;
    };
    "-t --time=TIME $TIMELIMIT", "The time limit: minutes, H:M:S or D-H:M:S"
        => o.job.time_limit = Some(duration::parse_limit(&value.to_text())?);
};

/// Options that a job passes to its steps through `SLURM_*` variables.
pub const INHERITED_OPTIONS: &[Opt<JobOptions>] = options! { o, value;
    "-O --overcommit $OVERCOMMIT", "Allow more tasks than cores" => {
        o.shape.overcommit = true;
        o.set_variable("SLURM_OVERCOMMIT", Value("1".as_ref()));
    };
    "--gpu-bind=BINDING $GPU_BIND", "Each task's GPUs: none, single:N, per_task:N, map_gpu:LIST, mask_gpu:LIST" => {
        binding::set_gpu_binding(o, &value.to_text())?;
        o.set_variable("SLURM_GPU_BIND", value);
    };
    "--tres-bind=gres/gpu:BINDING $TRES_BIND", "Likewise" => {
        binding::set_tres_binding(o, &value.to_text())?;
        o.set_variable("SLURM_TRES_BIND", value);
    };
};

/// Placement, timing and accounting options.
pub const JOB_OPTIONS: &[Opt<JobOptions>] = options! { o, value;
    "-J --job-name=NAME $JOB_NAME", "The job's name" => o.name = value.to_name();
    "-A --account=NAME $ACCOUNT", "The account to charge" => o.job.account = value.to_name();
    "-q --qos=NAME $QOS", "The quality of service" => o.job.qos = value.to_name();
    "-p --partition=NAMES $PARTITION", "Run in whichever can start it first"
        => o.job.partitions = value.parse_names();
    "-C --constraint=FEATURES $CONSTRAINT", "Features that its nodes need, with & and |"
        => o.constraint = Some(value.to_text());
    "-L --licenses=NAME[:N],...", "Licenses of the cluster, as in matlab:2"
        => o.licenses = Some(value.to_text());
    "-w --nodelist=NODES", "Required nodes" => o.job.request.include = parse_nodes(value)?;
    "-F --nodefile=FILE", "Required nodes, listed in a file"
        => o.job.request.include = read_node_file(value)?;
    "-x --exclude=NODES", "Excluded nodes" => o.job.request.exclude = parse_nodes(value)?;
    "-d --dependency=KIND:ID[,...] $DEPENDENCY", "Wait for other jobs, as in afterok:12"
        => o.dependency = Some(value.to_text());
    "-b --begin=TIME", "The earliest start time, as in 16:00 or now+1hour"
        => o.job.begin = Some(timestamp::parse(&value.to_text(), DateBias::Future)?);
    "--deadline=TIME", "Remove the job once it can no longer end by this time"
        => o.details.deadline = Some(timestamp::parse(&value.to_text(), DateBias::Future)?);
    "--time-min=TIME", "Lower the time limit as far as this, if the job then starts earlier"
        => o.job.min_time_limit = Some(duration::parse_limit(&value.to_text())?);
    "-H --hold", "Wait for `scontrol release`" => o.job.hold = Some(Hold::User);
    "--nice[=N]", "Lower its priority, by 100 if no N is given" => o.job.nice = parse_nice(value)?;
    "--priority=N|TOP", "Fix its priority (admins only)"
        => o.job.fixed_priority = Some(parse_priority(value)?);
    "-D --chdir --workdir=DIR $REMOTE_CWD $WORKING_DIR", "The working directory" => o.work_dir = Some(value.0.into());
    "--signal=[B:]SIG[@SECONDS] $SIGNAL", "Warn the steps, or with B: the script, before the limit"
        => o.details.warning = Some(signal::parse_warning(&value.to_text())?);
    "--mail-type=TYPES", "Send mail on BEGIN, END, FAIL, REQUEUE, ALL, TIME_LIMIT[_50|_80|_90]"
        => mail::add_slurm_types(&mut o.mail, value)?;
    "--mail-user=ADDRESSES", "Mail recipients" => o.mail.to = parse_addresses(value);
    "--comment=TEXT", "A comment stored with the job" => o.details.comment = Some(value.to_text());
    "--wckey=KEY $WCKEY", "A label stored with the job" => o.details.wckey = Some(value.to_text());
    "-M --clusters --cluster=NAME $SLURM_CLUSTERS $CLUSTERS", "Must name the local cluster" => o.clusters = value.parse_names();
    "-Q --quiet", "Print only errors" => o.quiet = true;
    "-v --verbose $DEBUG", "List the options that are set" => o.verbosity += 1;
    "--wait-all-nodes=0|1 $WAIT_ALL_NODES", "Default behavior: a job starts with all its nodes" => value.parse_bool()?;
};

/// Options of the commands that launch processes: `sbatch` and `srun`.
pub const LAUNCH_OPTIONS: &[Opt<JobOptions>] = options! { o, value;
    "-o --output=FILE $STDOUTMODE $OUTPUT", "Standard output, with %j, %A, %a, %x and the like"
        => o.details.stdout = Some(value.to_bytes());
    "-e --error=FILE $STDERRMODE $ERROR", "Standard error, if it is not to join the output"
        => o.details.stderr = Some(value.to_bytes());
    "-i --input=FILE $STDINMODE $INPUT", "Standard input" => o.details.stdin = Some(value.to_bytes());
    "--open-mode=append|truncate $OPEN_MODE", "How to open existing output files"
        => {
            o.details.append =
                value.parse_choice(&[("append", true), ("truncate", false), ("a", true), ("t", false)])?;
            o.details.truncate = !o.details.append;
        };
    "--export=ALL|NONE|VARS $EXPORT $EXPORT_ENV", "The variables to export, as NAME or NAME=value"
        => for item in o.export.set(value.0) {
            o.warn(format!("--export={} has no effect: the ALL after it exports the caller's value", item.display()));
        };
    "--propagate[=LIMITS]", "NONE keeps the caller's STACK, CORE and NOFILE limits from the job"
        => set_propagated_limits(o, value)?;
    "--test-only", "Print the expected start time without submitting" => o.test_only = true;
};

/// Options that tune placement, speed or accounting in ways that one machine lacks. Without them a
/// job computes the same result.
pub const IGNORED_OPTIONS: &[&str] = &[
    "--acctg-freq=X $ACCTG_FREQ",
    "--bb=X $BURST_BUFFER",
    "--bbf=X",
    "--cluster-constraint=X",
    "--consolidate-segments",
    "--contiguous",
    "-S --core-spec=X $CORE_SPEC",
    "--cpu-freq=X $CPU_FREQ_REQ",
    "--delay-boot=X $DELAY_BOOT",
    "-m --distribution=X $DISTRIBUTION",
    "--extra=X",
    "--gpu-freq=X $GPU_FREQ",
    "--gres-flags=X $GRES_FLAGS",
    "--hint=X $SLURM_HINT $HINT",
    "--mcs-label=X",
    "--mem-bind=X $MEM_BIND",
    "--mem-update=X",
    "--network=X $NETWORK",
    "-k --no-kill[=X] $NO_KILL",
    "--ntasks-per-core=X $NTASKS_PER_CORE",
    "--ntasks-per-socket=X $NTASKS_PER_SOCKET",
    "--oom-kill-step[=X]",
    "-s --oversubscribe --share",
    "--power=X $POWER",
    "--prefer=X",
    "--profile=X $PROFILE",
    "--reboot",
    "--reservation=X $RESERVATION",
    "--segment=X $SEGMENT_SIZE",
    "--spread-job $SPREAD_JOB",
    "--spread-segments",
    "--stepmgr",
    "--switches=X $REQ_SWITCH",
    "--thread-spec=X $THREAD_SPEC",
    "--tmp=X",
    "--use-min-nodes $USE_MIN_NODES",
];

const NO_CONTAINERS: &str = "start the container runtime in the job's command";

pub const UNSUPPORTED_OPTIONS: &[Unsupported] = &[
    ("--container=X $CONTAINER", NO_CONTAINERS),
    ("--container-id=X $CONTAINER_ID", NO_CONTAINERS),
    ("--container-type=X $CONTAINER_TYPE", NO_CONTAINERS),
    ("--gid=X", "a job has its submitter's group, so submit it through `sg GROUP`"),
    ("--uid=X", "a job runs as its submitter, so submit it through `sudo -u USER`"),
    ("--resources=X", "request cluster-wide resources with --licenses"),
    ("--resv-ports[=X] $RESV_PORTS", "no ports are reserved, so bind to port 0"),
];

/// Parses a count of sockets, cores or threads. `*` is any count, and a range is its minimum.
fn parse_topology_count(options: &mut JobOptions, value: Value) -> Result<Option<u32>, ValueError> {
    options.warn("socket, core and thread counts have no effect on which cores a job gets");
    let text = value.to_text();
    let minimum = text.split('-').next().filter(|minimum| *minimum != "*");
    minimum.map(|minimum| Value(minimum.as_ref()).parse_count()).transpose()
}

fn set_topology(options: &mut JobOptions, value: Value) -> Result<(), ValueError> {
    for (index, count) in value.to_text().splitn(3, ':').enumerate() {
        options.shape.topology[index] = parse_topology_count(options, Value(count.as_ref()))?;
    }
    options.shape.has_full_topology = true;
    Ok(())
}

fn set_propagated_limits(options: &mut JobOptions, list: Value) -> Result<(), ValueError> {
    let names = list.parse_names();
    let choices =
        [("NONE", true), ("ALL", false), ("STACK", false), ("CORE", false), ("NOFILE", false)];
    for name in &names {
        options.uses_default_ulimits = Value(name.trim().as_ref()).parse_choice(&choices)?;
    }
    if !options.uses_default_ulimits {
        options.warn(
            "--propagate has no effect: STACK, CORE and NOFILE are propagated, and no other limit",
        );
    }
    Ok(())
}

/// Parses a hostlist. As in Slurm, a value with a slash is the path of a file that lists the nodes.
fn parse_nodes(value: Value) -> Result<Vec<Name>, ValueError> {
    if value.0.as_bytes().contains(&b'/') { read_node_file(value) } else { value.parse_hostlist() }
}

fn read_node_file(path: Value) -> Result<Vec<Name>, ValueError> {
    let text =
        fs::read_to_string(path.0).map_err(|cause| format!("{}: {cause}", path.to_text()))?;
    let words = text.trim_start_matches('\u{feff}').split_whitespace();
    let mut hosts = hostlist::expand(&words.collect::<Vec<_>>().join(","))?;
    hosts.sort_unstable();
    hosts.dedup();
    Ok(hosts)
}

pub fn parse_nice(value: Value) -> Result<i32, ValueError> {
    if value.is_empty() { Ok(100) } else { value.parse_number() }
}

pub fn parse_priority(value: Value) -> Result<f64, ValueError> {
    Ok(if value.0.eq_ignore_ascii_case("top") { u32::MAX } else { value.parse_number()? }.into())
}

pub fn parse_addresses(value: Value) -> Vec<String> {
    value
        .parse_names()
        .iter()
        .map(|address| address.trim().trim_matches(['<', '>']).into())
        .collect()
}
