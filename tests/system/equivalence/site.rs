//! Generates sites: nodes, partitions, accounting limits, preemption and reservations.

use fastrand::Rng;

use super::{choose, sample_bool};
use crate::cluster::{ALICE, BOB, CAROL};

pub const USERS: [&str; 3] = [ALICE, BOB, CAROL];
/// The user who may use the advance reservation `project`.
pub const RESERVATION_USER: &str = BOB;
/// The node count of each background job that holds part of a limit, on a node of its own.
const HELD_NODES: u64 = 1;

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub cores: u64,
    pub threads_per_core: u64,
    pub memory_mb: u64,
    pub gpus: u64,
    pub gpu_model: &'static str,
    pub features: &'static [&'static str],
}

impl Node {
    pub fn cpus(&self) -> u64 {
        self.cores * self.threads_per_core
    }
}

/// A maximum of one TRES, or of `jobs`, for one user, in one QOS or in all.
#[derive(Debug)]
pub struct Limit {
    pub user: &'static str,
    pub qos: Option<&'static str>,
    pub resource: &'static str,
    pub max: u64,
    pub is_per_job: bool,
}

#[derive(Default)]
pub struct Site {
    /// The lines of `slurm-lab --site`.
    lines: Vec<String>,
    /// The nodes that requests can use.
    pub nodes: Vec<Node>,
    pub limits: Vec<Limit>,
    /// The user and `sbatch` options of the jobs that run before any request is submitted.
    pub background_jobs: Vec<(&'static str, String)>,
    pub has_accounting: bool,
    pub has_reservation: bool,
    pub has_topology: bool,
    pub is_memory_consumable: bool,
}

impl Site {
    pub fn generate(rng: &mut Rng) -> Site {
        let mut site = Site { has_accounting: sample_bool(rng, 65), ..Site::default() };
        site.add_settings(rng);
        site.add_nodes(rng);
        site.add_partitions(rng);
        if site.has_accounting {
            site.add_accounting(rng);
        }
        site.add_reservations(rng);
        if sample_bool(rng, 50) {
            site.add_preemption(rng);
        }
        site
    }

    pub fn format_lines(&self) -> String {
        self.lines.join("\n")
    }

    pub fn get_node(&self, name: &str) -> &Node {
        self.nodes.iter().find(|node| node.name == name).expect("a node that requests can use")
    }

    fn add_line(&mut self, line: impl Into<String>) {
        self.lines.push(line.into());
    }

    pub fn format_nodes(&self, is_member: impl Fn(&Node) -> bool) -> String {
        let members = self.nodes.iter().filter(|node| is_member(node));
        members.map(|node| &*node.name).collect::<Vec<_>>().join(",")
    }

    fn add_settings(&mut self, rng: &mut Rng) {
        let unit =
            choose(rng, &["Core_Memory", "Core_Memory", "Core_Memory", "CPU_Memory", "Core"]);
        self.is_memory_consumable = unit.ends_with("Memory");
        self.add_line(format!("SelectTypeParameters=CR_{unit}"));
        self.add_line(format!("EnforcePartLimits={}", choose(rng, &["NO", "ANY", "ALL"])));
        self.add_line(format!("DefMemPerCPU={}", choose(rng, &[500, 1000])));
        self.add_line("GresTypes=gpu,shard");
        self.add_line("Licenses=matlab:3");
        self.add_line("PriorityType=priority/multifactor");
        self.add_line(
            "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,\
             bf_interval=1,bf_continue",
        );
    }

    fn add_nodes(&mut self, rng: &mut Rng) {
        let node_types: [(_, _, _, _, _, _, &[&str]); 4] = [
            ("b", 1, choose(rng, &[16, 24]), 128_000, 0, "", &["amd", "bigmem"]),
            ("c", rng.u64(3..=4), choose(rng, &[6, 8]), 32_000, 0, "", &["intel", "fast"]),
            ("g", rng.u64(2..=4), choose(rng, &[8, 12]), 64_000, 4, "a100", &["amd", "fast"]),
            ("v", 1, 8, 48_000, 2, "v100", &["intel"]),
        ];
        let (has_threads, has_weights) = (sample_bool(rng, 60), sample_bool(rng, 50));
        for (prefix, count, cores, memory_mb, gpus, gpu_model, features) in node_types {
            let threads_per_core = if has_threads && sample_bool(rng, 75) { 2 } else { 1 };
            let gres = match gpu_model {
                "" => String::new(),
                "v100" => format!(" Gres=gpu:v100:{gpus},shard:8"),
                _ => format!(" Gres=gpu:{gpu_model}:{gpus}"),
            };
            self.add_line(format!(
                "NodeName={prefix}[1-{count}] Sockets=2 CoresPerSocket={} \
                 ThreadsPerCore={threads_per_core} RealMemory={memory_mb} Features={} Weight={}{gres}",
                cores / 2,
                features.join(","),
                if has_weights { rng.u32(1..=4) } else { 1 },
            ));
            self.nodes.extend((1..=count).map(|index| {
                let name = format!("{prefix}{index}");
                Node { name, cores, threads_per_core, memory_mb, gpus, gpu_model, features }
            }));
        }
        self.add_line("NodeName=x1 CPUs=1 RealMemory=4000");
        self.has_topology = sample_bool(rng, 25);
        if self.has_topology {
            for (switch, has_gpus) in [("cpu", false), ("gpu", true)] {
                let nodes = self.format_nodes(|node| (node.gpus > 0) == has_gpus);
                self.add_line(format!("SwitchName={switch} Nodes={nodes}"));
            }
            self.add_line("SwitchName=service Nodes=x1");
            self.add_line("SwitchName=spine Switches=cpu,gpu,service");
        }
    }

    fn add_partitions(&mut self, rng: &mut Rng) {
        let (all, gpu) = (self.format_nodes(|_| true), self.format_nodes(|node| node.gpus > 0));
        let gpu_defaults = choose(rng, &["", "", "DefCpuPerGPU=2", "DefMemPerGPU=4000"]);
        let access = if self.has_accounting { "AllowAccounts=physics" } else { "" };
        let (short_tier, condo_tier) = choose(rng, &[(2, 2), (2, 4), (3, 4)]);
        for attributes in [
            format!("pub Nodes={all} Default=YES PriorityTier=2"),
            format!("gpu Nodes={gpu} PriorityTier=2 {gpu_defaults}"),
            format!("short Nodes={all} MaxTime=30 MaxNodes=2 PriorityTier={short_tier}"),
            format!("condo Nodes=c[1-2],g1 PriorityTier={condo_tier} {access}"),
            "service Nodes=x1 PriorityTier=2".into(),
        ] {
            self.add_line(format!("PartitionName={attributes} DefaultTime=20 PreemptMode=OFF"));
        }
    }

    fn add_accounting(&mut self, rng: &mut Rng) {
        self.add_line("AccountingStorageEnforce=limits,qos");
        self.add_line("AccountingStorageTRES=gres/gpu,gres/shard");
        self.add_line("sacctmgr add qos high Priority=10");
        self.add_line("sacctmgr add qos low");
        self.add_line("sacctmgr add account physics,biology");
        for (user, account) in USERS.into_iter().zip(["physics", "biology", "biology"]) {
            self.add_line(format!(
                "sacctmgr add user {user} Account={account} QOS=normal,high,low DefaultQOS=normal"
            ));
        }
        // Slurm's check of a node limit is the one that an update by root can waive.
        let max_nodes = rng.u64(1..=3) + HELD_NODES;
        self.add_limit(CAROL, "GrpTRES", "node", max_nodes);
        self.background_jobs.push((CAROL, format!("-p service -N{HELD_NODES}")));
        let (parameter, resource, max) = choose(
            rng,
            &[
                ("GrpTRES", "cpu", 24),
                ("GrpTRES", "gres/gpu", 4),
                ("MaxTRESPerJob", "node", 2),
                ("MaxTRESPerJob", "cpu", 12),
                ("MaxJobs", "jobs", 2),
            ],
        );
        self.add_limit(BOB, parameter, resource, max);
        let (parameter, resource, max) = choose(
            rng,
            &[("MaxTRESPU", "cpu", 16), ("MaxJobsPU", "jobs", 1), ("MaxTRESPerJob", "node", 2)],
        );
        let (qos, is_per_job) = (Some("high"), parameter.ends_with("PerJob"));
        self.add_line(format!(
            "sacctmgr modify qos high set {parameter}={}",
            format_limit(resource, max)
        ));
        self.limits.extend(USERS.map(|user| Limit { user, qos, resource, max, is_per_job }));
    }

    /// A QOS limit overrides the same limit of an association, so `high` is not checked against it.
    fn add_limit(&mut self, user: &'static str, parameter: &str, resource: &'static str, max: u64) {
        self.add_line(format!(
            "sacctmgr modify user {user} set {parameter}={}",
            format_limit(resource, max)
        ));
        let qos = parameter.starts_with("Max").then_some("normal");
        self.limits.push(Limit {
            user,
            qos,
            resource,
            max,
            is_per_job: parameter.ends_with("PerJob"),
        });
    }

    fn add_reservations(&mut self, rng: &mut Rng) {
        self.has_reservation = sample_bool(rng, 50);
        if self.has_reservation {
            let extent = choose(rng, &["", "", "CoreCnt=4", "Flags=MAGNETIC"]);
            self.add_line(format!(
                "scontrol create reservation Reservation=project Users={RESERVATION_USER} \
                 Nodes=c3 Start=now Duration=1-0 {extent}"
            ));
        }
        if sample_bool(rng, 30) {
            self.add_line(format!(
                "scontrol create reservation Reservation=maintenance Users=root Flags=MAINT \
                 Nodes={} Start=now+3hours Duration=60",
                self.format_nodes(|node| node.name != "c3")
            ));
        }
    }

    /// Fills the nodes with preemptable jobs, so that a request runs only by preempting them.
    fn add_preemption(&mut self, rng: &mut Rng) {
        self.add_line("PreemptMode=CANCEL");
        let options = if self.has_accounting && sample_bool(rng, 50) {
            self.add_line("PreemptType=preempt/qos");
            self.add_line("sacctmgr modify qos low set PreemptMode=cancel");
            self.add_line("sacctmgr modify qos normal,high set Preempt=low");
            "--qos=low"
        } else {
            self.add_line("PreemptType=preempt/partition_prio");
            let nodes = self.format_nodes(|_| true);
            self.add_line(format!("PartitionName=scavenger Nodes={nodes} PriorityTier=1"));
            "-p scavenger"
        };
        for node in self.nodes.iter().filter(|node| node.name != "c3") {
            let options = format!("{options} -t 60 -w {} -c {}", node.name, node.cpus());
            self.background_jobs.push((ALICE, options));
        }
    }
}

fn format_limit(resource: &str, max: u64) -> String {
    if resource == "jobs" { max.to_string() } else { format!("{resource}={max}") }
}
