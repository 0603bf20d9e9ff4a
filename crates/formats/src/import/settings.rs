//! Lists the cluster-wide settings of `slurm.conf` that a policy does not express. A key is passed
//! over only if it is imported or is known not to affect scheduling.

use super::builder::{NOT_IN_POLICY, PolicyBuilder, matches_any};
use crate::slurm_conf::{Line, SlurmConf};

/// Keys that are imported, or whose items are listed where they are imported.
const IMPORTED_KEYS: &str = "PriorityWeightFairshare PriorityWeightAge PriorityWeightJobSize
    PriorityWeightQOS PriorityMaxAge PriorityDecayHalfLife PriorityFavorSmall PriorityFlags
    SchedulerParameters DefMemPerCPU Licenses";

/// Prefixes of the keys that do not affect which job runs where, when or for how long.
const IRRELEVANT_PREFIXES: &str = "AccountingStor AcctGather Auth Backup BatchStartTimeout Bcast Cert
    ClusterName Communication Control CoreSpecPlugin CredType CryptoType DataParser DebugFlags
    DisableRootJobs EioTimeout EpilogMsgTime EpilogTimeout ExtSensors FastSchedule FirstJobId
    GetEnvTimeout GresTypes GroupUpdate HashPlugin HealthCheckInterval HealthCheckNodeState
    HealthCheckTimeout HttpParser InteractiveStepOptions JobAcctGather JobComp JobContainer
    JobCredential JobFileAppend KeepAliveTime Launch LogTimeFormat Mail MaxDBDMsgs MaxJobId
    MaxStepCount MessageTimeout Metrics MinJobAge Mpi Namespace PluginDir PlugStackConfig PrEp
    PrivateData ProctrackType PrologEpilogTimeout PrologTimeout Propagate RebootProgram ReconfigFlags
    ResvEpilog ResvProlog ReturnToService RoutePlugin SallocDefaultCommand Sbcast SchedulerAuth
    SchedulerPort Scron Slurm Srun StateSaveLocation Switch Task TCPTimeout TLS TmpFS TrackWCKey
    TreeWidth Unkillable UrlParser UsePAM WaitTime X11";

/// Values that turn a setting off.
const OFF_VALUES: [&str; 9] =
    ["", "0", "no", "none", "off", "unlimited", "infinite", "(null)", "n/a"];

pub(super) const POWER_SAVING: &str = "nodes are not powered down, so no job waits for one to boot";
pub(super) const DEFAULT_SIZE: &str =
    "a replayed job has its recorded size, and a new one gets its share of a node";
const IDLE_GAP: &str = "a node is free for the next job as soon as a job ends";

/// Prefixes of keys, each with the reason that it is not imported. The first match applies.
const OMITTED_PREFIXES: [(&str, &str); 48] = [
    ("PriorityWeightTRES", "size is one factor here: the requested fraction of the cluster"),
    ("PriorityWeightPartition", "a partition has a tier here, and no weight"),
    ("PriorityWeightAssoc", "an account has shares here, and no priority"),
    ("PriorityCalcPeriod", "priorities are recomputed in every scheduling cycle"),
    ("PriorityUsageResetPeriod", "usage decays, and is never reset"),
    ("Priority", "there is no such setting"),
    ("FairShareDampeningFactor", "fair share is always ranked as in Fair Tree"),
    ("SchedulerTimeSlice", "jobs are not gang-scheduled"),
    ("Scheduler", "there is no such setting"),
    ("Select", "jobs share nodes by cores, memory and generic resources"),
    ("Preempt", "only jobs in a QOS that sets `preempt` are preempted"),
    ("Topology", "placement is not topology-aware"),
    ("DefMem", DEFAULT_SIZE),
    ("DefCpuPerGPU", DEFAULT_SIZE),
    ("MaxMemPerCPU", NOT_IN_POLICY),
    ("MaxMemPerNode", "a job that requests more is not refused"),
    ("MaxTasksPerNode", "cores are counted, and tasks are not"),
    ("MaxArraySize", "use `submitted` under [user_limits]"),
    ("MaxJobCount", "use `submitted` under [user_limits]"),
    ("MaxNodeCount", "dynamic nodes are not in slurm.conf: give them to `replay --add-nodes`"),
    ("MaxBatchRequeue", "a job may be requeued any number of times"),
    ("OverTimeLimit", "the scheduler assumes that jobs end at their time limit"),
    ("ResvOverRun", "jobs in a reservation keep their recorded times"),
    ("InactiveLimit", "an inactive allocation is not cancelled"),
    ("KillOnBadExit", "run times are not changed by a task's failure"),
    ("VSizeFactor", "virtual memory is not limited"),
    ("EnforcePartLimits", "a job that could never run is always refused"),
    ("AllowSpecResourcesUsage", "no job may use specialized cores"),
    ("JobSubmitPlugins", "what the plugin does to jobs is not known here"),
    ("CliFilter", "what the plugin does to jobs is not known here"),
    ("JobRequeue", "each job says whether it may be requeued"),
    ("RequeueExit", "a job is not requeued for its exit code"),
    ("DependencyParameters", "there is no such setting"),
    ("Federation", "only this cluster is scheduled"),
    ("BurstBuffer", "burst buffers are not scheduled"),
    ("MCS", "jobs share nodes whatever their security labels"),
    ("NodeFeaturesPlugins", "features are fixed, so no job waits for a reboot"),
    ("LicenseParameters", "a license is a count for the whole cluster"),
    ("CpuFreq", "run times do not depend on clock frequencies"),
    ("GpuFreq", "run times do not depend on clock frequencies"),
    ("HealthCheckProgram", "the nodes that it drains are known only to `replay --node-events`"),
    ("Suspend", POWER_SAVING),
    ("Resume", POWER_SAVING),
    ("Power", POWER_SAVING),
    ("Prolog", IDLE_GAP),
    ("Epilog", IDLE_GAP),
    ("CompleteWait", IDLE_GAP),
    ("KillWait", IDLE_GAP),
];

pub(super) fn record_omitted_settings(conf: &SlurmConf, builder: &mut PolicyBuilder) {
    for line in &conf.settings {
        if let Some(nodes) = line.get_leading_value("DownNodes") {
            builder.record_omission(line, format!("DownNodes={nodes}"), NOT_IN_POLICY);
        } else if !is_entity(line) {
            line.pairs.iter().for_each(|(key, value)| record_setting(line, key, value, builder));
        }
    }
}

/// Whether `line` defines something with keys of its own, none of which affects scheduling.
fn is_entity(line: &Line) -> bool {
    ["NodeSet", "FrontendName", "PowerAction"].iter().any(|it| line.get_leading_value(it).is_some())
}

fn record_setting(line: &Line, key: &str, value: &str, builder: &mut PolicyBuilder) {
    let mut has_options = false;
    for option in value.split(',').map(str::trim).filter(|option| !option.is_empty()) {
        let Some(reason) = explain_option(key, option) else { break };
        has_options = true;
        reason
            .into_iter()
            .for_each(|it| builder.record_omission(line, format!("{key}={option}"), it));
    }
    let has_prefix = |it: &str| key.get(..it.len()).is_some_and(|head| matches_any(head, &[it]));
    let is_passed_over = has_options
        || is_default(key, value)
        || IMPORTED_KEYS.split_whitespace().any(|imported| matches_any(key, &[imported]))
        || IRRELEVANT_PREFIXES.split_whitespace().any(has_prefix);
    if !is_passed_over {
        let known = OMITTED_PREFIXES.iter().find(|(prefix, _)| has_prefix(prefix));
        let reason = known.map_or("this key is not known here", |(_, reason)| reason);
        builder.record_omission(line, format!("{key}={value}"), reason);
    }
}

/// Whether the value leaves Slurm behaving as the imported policy does.
fn is_default(key: &str, value: &str) -> bool {
    let equivalents: &[&str] = match &*key.to_ascii_lowercase() {
        "prioritytype" => &["priority/basic", "priority/multifactor"],
        "schedulertype" => &["sched/backfill", "sched/builtin"],
        "preempttype" => &["preempt/qos"],
        "topologyplugin" => &["topology/default", "topology/flat"],
        "suspendtime" => &["-1"],
        "jobrequeue" => return value == "1",
        "overtimelimit" => return value == "0",
        _ => &[],
    };
    matches_any(value, equivalents) || matches_any(value, &OFF_VALUES) || value.ends_with("/none")
}

/// For a key whose options are listed one by one, returns why `option` is not imported, if it
/// affects scheduling. `None` for any other key.
fn explain_option(key: &str, option: &str) -> Option<Option<&'static str>> {
    let option = option.to_ascii_lowercase();
    let name = option.split('=').next().unwrap_or_default();
    Some(match (&*key.to_ascii_lowercase(), name) {
        ("selecttype", "select/cons_tres" | "select/cons_res") => None,
        ("selecttype", "select/linear") => Some(NOT_IN_POLICY),
        ("selecttypeparameters", _) => explain_select_option(name),
        ("preemptmode", "off" | "requeue" | "cancel") => None,
        ("preemptmode", "suspend" | "gang") => Some("jobs are not suspended or gang-scheduled"),
        ("preemptmode", _) => Some("only a job of a higher tier preempts"),
        ("accountingstorageenforce", "wckeys") => Some("workload keys are not checked"),
        ("prologflags", "serial") => Some("jobs start on a node without waiting for each other"),
        ("slurmctldparameters", "max_powered_nodes") => Some(POWER_SAVING),
        ("slurmdparameters", "l3cache_as_socket" | "numa_node_as_socket") => {
            Some("sockets are as slurm.conf counts them")
        }
        ("jobacctgatherparams", "overmemorykill") => Some("run times do not depend on memory use"),
        (
            "accountingstorageenforce"
            | "prologflags"
            | "slurmctldparameters"
            | "slurmdparameters"
            | "jobacctgatherparams",
            _,
        ) => None,
        _ => return None,
    })
}

/// `option` is an item of `SelectTypeParameters`, in lowercase.
pub(super) fn explain_select_option(option: &str) -> Option<&'static str> {
    match option {
        "cr_core_memory" | "cr_cpu_memory" | "none" => None,
        "cr_core" | "cr_cpu" | "cr_socket" | "cr_socket_memory" => Some(NOT_IN_POLICY),
        "cr_memory" => Some("a replay lets 64 jobs share a core; in Slurm any number may"),
        "cr_one_task_per_core" => Some("a job's size is its number of CPUs, not of tasks"),
        "cr_lln" => Some("jobs are not spread over the least loaded nodes"),
        _ => Some("the scheduler chooses nodes, and not the cores or devices in them"),
    }
}
