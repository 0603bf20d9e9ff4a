//! `scontrol show`.

use std::collections::{BTreeMap, BTreeSet};

use slotwise_api::{
    ClusterView, Filter, GetCluster, GetPolicy, GetStatus, NodeView, PartitionView,
};
use slotwise_core::{Duration, GresId, LicenseUsage, MAX_ARRAY_TASKS, Name, NodeState, hostlist};
use slotwise_formats::{duration, license};
use slotwise_model::escape_control_characters;

use super::session::{Session, is_abbreviation};
use super::{reservation, show_job};
use crate::failure::Failure;
use crate::job;
use crate::parsers::job_id;
use crate::tres::ResourceTotals;

use crate::slurm::node::{self, State, or_null};
use crate::slurm::{NO_SUCH_JOB, get_all_states, list_jobs};
use crate::timestamp;
use crate::version::SLURM_VERSION;

/// Prints one entity type. The first argument is the name that follows the entity, which may be
/// empty.
type EntityPrinter = fn(&str, &mut Session) -> Result<(), Failure>;

/// The name, minimum abbreviation length and printer of each entity.
const ENTITIES: [(&str, usize, EntityPrinter); 13] = [
    ("jobs", 1, show_jobs),
    ("jobid", 4, show_jobs),
    ("nodes", 1, show_nodes),
    ("nodename", 5, show_nodes),
    ("partitions", 1, show_partitions),
    ("partitionname", 10, show_partitions),
    ("reservations", 1, show_reservations),
    ("reservationname", 12, show_reservations),
    ("licenses", 2, show_licenses),
    ("config", 1, show_config),
    ("hostnames", 5, show_hostnames),
    ("hostlist", 5, |list, session| {
        session.console.print_line(hostlist::compress(&parse_hostlist(list)?))
    }),
    ("hostlistsorted", 9, show_sorted_hostlist),
];

pub fn run_show(args: &[String], session: &mut Session) -> Result<(), Failure> {
    let (first, rest) =
        args.split_first().ok_or_else(|| Failure::usage("an entity to show is required"))?;
    let rest = rest.join(",");
    let (word, name) = first.split_once('=').unwrap_or((first, &rest));
    let entity =
        ENTITIES.iter().find(|(entity, min_length, _)| is_abbreviation(word, entity, *min_length));
    let unknown = || Failure::Verbatim(format!("invalid entity:{word} for keyword:show"));
    entity.ok_or_else(unknown)?.2(name, session)
}

fn show_jobs(ids: &str, session: &mut Session) -> Result<(), Failure> {
    let filter =
        Filter { jobs: job_id::parse_list(ids).map_err(Failure::Error)?, ..Filter::default() };
    match &list_jobs(session.console, &filter, Some(get_all_states()), true)?[..] {
        [] if ids.is_empty() => session.print_remark("No jobs in the system"),
        [] if session.quiet => Err(Failure::Status(1)),
        [] => Err(Failure::Verbatim(NO_SUCH_JOB.into())),
        jobs => jobs.iter().try_for_each(|job| {
            session.print_record(&show_job::format_record(job, session.details))
        }),
    }
}

/// Prints the `records` whose names are in `names`, or all of them if `names` is empty.
fn print_named_records(
    kind: &str,
    names: &[Name],
    records: impl Iterator<Item = (Name, Vec<String>)>,
    session: &mut Session,
) -> Result<(), Failure> {
    let mut missing: BTreeSet<&Name> = names.iter().collect();
    for (name, record) in records {
        if names.is_empty() || missing.remove(&name) {
            session.print_record(&record)?;
        }
    }
    let Some(name) = missing.first() else { return Ok(()) };
    session.print_remark(format_args!("{kind} {name} not found"))?;
    Err(Failure::Status(1))
}

fn show_nodes(list: &str, session: &mut Session) -> Result<(), Failure> {
    let cluster = session.console.call(&GetCluster {})?;
    let records = cluster
        .nodes
        .iter()
        .map(|node| (node.node.name.clone(), format_node_record(node, &cluster)));
    print_named_records("Node", &parse_hostlist(list)?, records, session)
}

fn show_partitions(list: &str, session: &mut Session) -> Result<(), Failure> {
    let cluster = session.console.call(&GetCluster {})?;
    let records = cluster
        .partitions
        .iter()
        .map(|it| (it.name.clone(), format_partition_record(it, &cluster)));
    print_named_records("Partition", &parse_hostlist(list)?, records, session)
}

fn show_reservations(list: &str, session: &mut Session) -> Result<(), Failure> {
    let windows = reservation::list_windows(&session.console.call(&GetCluster {})?);
    if windows.is_empty() && list.is_empty() {
        return session.print_remark(reservation::NO_RESERVATIONS);
    }
    let records =
        windows.iter().map(|window| (window.name.clone(), reservation::format_record(window)));
    print_named_records("Reservation", &parse_hostlist(list)?, records, session)
}

/// A `name` that is not declared is an error, as in releases of Slurm after 22.05.
fn show_licenses(name: &str, session: &mut Session) -> Result<(), Failure> {
    let licenses = session.console.call(&GetCluster {})?.licenses;
    if licenses.is_empty() {
        return session.console.print_line("No licenses configured in Slurm.");
    }
    if !name.is_empty() && licenses.iter().all(|license| *license.name != *name) {
        let names: Vec<Name> = licenses.iter().map(|license| license.name.clone()).collect();
        let names = job::join_names(&names);
        return Err(Failure::Error(format!("there is no license {name}, only {names}")));
    }
    let separator = if session.one_line { " " } else { "\n    " };
    let mut selected = licenses.iter().filter(|license| name.is_empty() || *license.name == *name);
    selected.try_for_each(|LicenseUsage { name, total, used }| {
        let (name, free) = (escape_control_characters(name), total.saturating_sub(*used));
        let counts = format!("Total={total} Used={used} Free={free} Reserved=0 Remote=no");
        session.console.print_line(format_args!("LicenseName={name}{separator}{counts}"))
    })
}

fn collect_license_totals(cluster: &ClusterView) -> BTreeMap<Name, u32> {
    cluster.licenses.iter().map(|license| (license.name.clone(), license.total)).collect()
}

/// Formats the names of the cluster's generic resources. `gpu` is always valid, and is first.
fn format_gres_types(cluster: &ClusterView) -> String {
    let others = cluster.nodes.iter().flat_map(|view| &view.node.gres);
    let others: BTreeSet<&str> = others.map(|gres| &*gres.id.name).collect();
    [GresId::GPU_NAME].into_iter().chain(others).collect::<Vec<_>>().join(",")
}

fn format_node_record(view: &NodeView, cluster: &ClusterView) -> Vec<String> {
    let (name, cpus, features) = (&view.node.name, view.node.cpus, node::format_features(view));
    let load = State::from_load(view).names()[1].to_ascii_uppercase();
    let state = match (view.state, State::from_node(view, cluster)) {
        (NodeState::Down, _) => "DOWN".into(),
        (NodeState::Drained, _) => load + "+DRAIN",
        (_, State::Maintenance) => load + "+MAINTENANCE",
        _ => load,
    };
    let partitions = cluster.partitions.iter().filter(|partition| partition.nodes.contains(name));
    let partitions: Vec<Name> = partitions.map(|partition| partition.name.clone()).collect();
    let format_node_tres = |resources| {
        ResourceTotals { nodes: 0, ..ResourceTotals::from_nodes([resources]) }.format_list()
    };
    let memory = (view.node.memory_mb, view.allocated.memory_mb, view.free.memory_mb);
    let attribution = view
        .note
        .as_ref()
        .map(|note| format!(" [{}@{}]", note.by, timestamp::format_timestamp(note.time)));
    let mut lines = vec![
        format!("NodeName={name} CoresPerSocket={cpus}"),
        format!("CPUAlloc={} CPUEfctv={cpus} CPUTot={cpus} CPULoad=N/A", view.allocated.cpus),
        format!("AvailableFeatures={features}"),
        format!("ActiveFeatures={features}"),
        format!("Gres={}", node::format_gres(view)),
        format!("GresUsed={}", node::format_gres_used(view)),
        format!("NodeAddr={name} NodeHostName={name}"),
        format!(
            "RealMemory={} AllocMem={} FreeMem={} Sockets=1 Boards=1",
            memory.0, memory.1, memory.2
        ),
        format!("State={state} ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A"),
        format!("Partitions={}", job::join_names(&partitions)),
        format!("CfgTRES={}", format_node_tres(view.node.capacity())),
        format!("AllocTRES={}", format_node_tres(view.allocated.clone())),
    ];
    lines.extend(
        node::format_reason(view)
            .map(|text| format!("Reason={text}{}", attribution.unwrap_or_default())),
    );
    lines
}

/// Formats a partition record. No value is empty, because Open OnDemand cannot parse empty values.
fn format_partition_record(view: &PartitionView, cluster: &ClusterView) -> Vec<String> {
    let rules = &view.rules;
    let [groups, accounts, qos] = [&rules.groups, &rules.accounts, &rules.qos]
        .map(|names| if names.is_empty() { "ALL".into() } else { job::join_names(names) });
    let members: BTreeSet<&Name> = view.nodes.iter().collect();
    let members = cluster.nodes.iter().filter(|node| members.contains(&node.node.name));
    let total = ResourceTotals {
        licenses: collect_license_totals(cluster),
        ..ResourceTotals::from_nodes(members.map(|view| view.node.capacity()))
    };

    let default_time = rules.default_time.map_or("NONE".into(), duration::format_padded);
    let max_time = duration::format_padded(rules.max_time.unwrap_or(Duration::MAX));
    let tier = i32::from(rules.tier) + 1;
    vec![
        format!("PartitionName={}", view.name),
        format!("AllowGroups={groups} AllowAccounts={accounts} AllowQos={qos}"),
        format!("AllocNodes=ALL Default={} QoS=N/A", if rules.default { "YES" } else { "NO" }),
        format!(
            "DefaultTime={default_time} DisableRootJobs=NO ExclusiveUser=NO GraceTime=0 Hidden=NO"
        ),
        format!("MaxNodes=UNLIMITED MaxTime={max_time} MinNodes=0 LLN=NO MaxCPUsPerNode=UNLIMITED"),
        format!("Nodes={}", or_null(hostlist::compress(&view.nodes))),
        format!("PriorityJobFactor=1 PriorityTier={tier} RootOnly=NO ReqResv=NO OverSubscribe=NO"),
        "OverTimeLimit=NONE PreemptMode=OFF".into(),
        format!(
            "State=UP TotalCPUs={} TotalNodes={} SelectTypeParameters=NONE",
            total.cpus, total.nodes
        ),
        "JobDefaults=(null)".into(),
        match rules.default_memory_per_cpu {
            Some(size) => format!("DefMemPerCPU={} MaxMemPerNode=UNLIMITED", size.0),
            None => "DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED".into(),
        },
        format!("TRES={}", or_null(total.format_list())),
    ]
}

fn show_config(_: &str, session: &mut Session) -> Result<(), Failure> {
    let status = session.console.call(&GetStatus {})?;
    let policy = session.console.call(&GetPolicy {})?;
    let cluster = session.console.call(&GetCluster {})?;
    let weights = &policy.priority.multifactor;
    let settings = [
        ("AccountingStorageType", "accounting_storage/slurmdbd".into()),
        ("BOOT_TIME", timestamp::format_timestamp(status.started)),
        ("ClusterName", status.cluster_name.to_string()),
        ("GresTypes", format_gres_types(&cluster)),
        ("KillWait", format!("{} sec", status.kill_wait.0)),
        ("Licenses", or_null(license::format_list(&collect_license_totals(&cluster)))),
        ("MaxArraySize", MAX_ARRAY_TASKS.to_string()),
        ("MinJobAge", format!("{} sec", status.min_job_age.0)),
        ("MpiDefault", "none".into()),
        ("NEXT_JOB_ID", status.next_id.to_string()),
        ("PriorityDecayHalfLife", duration::format_padded(policy.fair_share.half_life)),
        ("PriorityMaxAge", duration::format_padded(weights.max_age)),
        ("PriorityType", "priority/multifactor".into()),
        ("PriorityWeightAge", weights.age.to_string()),
        ("PriorityWeightFairShare", weights.fair_share.to_string()),
        ("PriorityWeightJobSize", weights.size.to_string()),
        ("SchedulerType", "sched/backfill".into()),
        ("SelectType", "select/cons_tres".into()),
        ("SelectTypeParameters", "CR_CORE_MEMORY".into()),
        ("SLOTWISE_VERSION", status.version),
        ("SLURM_VERSION", SLURM_VERSION.into()),
        ("SlurmctldHost[0]", status.host.to_string()),
    ];
    session.console.print_line(format_args!(
        "Configuration data as of {}",
        timestamp::format_timestamp(timestamp::now())
    ))?;
    settings
        .iter()
        .try_for_each(|(key, value)| session.console.print_line(format_args!("{key:23} = {value}")))
}

fn parse_hostlist(list: &str) -> Result<Vec<Name>, Failure> {
    hostlist::expand(list).map_err(Failure::error)
}

fn show_hostnames(list: &str, session: &mut Session) -> Result<(), Failure> {
    let current_job_nodes =
        || std::env::var("SLURM_JOB_NODELIST").map_err(|_| Failure::error("host list is empty"));
    let list = if list.is_empty() { current_job_nodes()? } else { list.into() };
    parse_hostlist(&list)?.iter().try_for_each(|name| session.console.print_line(name))
}

fn show_sorted_hostlist(list: &str, session: &mut Session) -> Result<(), Failure> {
    let mut names = parse_hostlist(list)?;
    let stem = |name: &Name| name.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned();
    names.sort_by_cached_key(|name| (stem(name), name.len(), name.clone()));
    session.console.print_line(hostlist::compress(&names))
}
