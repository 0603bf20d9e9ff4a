//! Turns a start decision into a supervisor's `Launch`: selects devices and resource constraints.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::{env, io};

use slotwise_api::{Home, HomeKind};
use slotwise_core::{Cpus, Memory, Name, Policy};
use slotwise_engine::{Inventory, StartCommand};
use slotwise_formats::license;
use slotwise_model::{Devices, RunView};

use crate::cgroup::Subtree;
use crate::hardware::{Card, Gpu, Machine, gpu_lock, selection};
use crate::protocol::{ArrayShape, Identity, Launch, ResourceConstraints, SiteConfig};

/// Environment variable with the path of the delegated cgroup. If unset, no cgroup is used.
const CGROUP_VARIABLE: &str = "SLOTWISE_CGROUP";
const CLUSTER_NAME: &str = "slotwise";

/// Why a run cannot start now, through no fault of the job.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error("its CPUs are in use")]
    CpusInUse,
    #[error("its GPUs are in use")]
    GpusInUse,
    #[error("cannot lock GPU {uuid}: {cause}")]
    GpuLock { uuid: String, cause: io::Error },
    #[error("its supervisor has exited")]
    SupervisorExited,
}

pub struct Launcher {
    pub machine: Machine,
    pub subtree: Option<Subtree>,
    /// A site daemon constrains every job to its allocation. A personal daemon constrains only the
    /// resources that the job requested explicitly.
    is_site: bool,
    site: Arc<SiteConfig>,
    /// The partitions that set `default_memory_per_cpu`.
    default_memory_partitions: BTreeSet<Name>,
    busy_cpus: BTreeSet<u32>,
    busy_gpus: BTreeSet<u32>,
}

impl Launcher {
    pub fn new(machine: Machine, home: &Home, is_site: bool) -> Launcher {
        let acquire_subtree = |root: PathBuf| {
            Subtree::acquire(root.clone())
                .inspect_err(|error| {
                    let (path, error) = (root.display(), format!("{error:#}"));
                    tracing::warn!(%path, error, "cannot use the cgroup");
                })
                .ok()
        };
        let home = (home.kind == HomeKind::Explicit).then(|| home.dir.clone().into());
        Launcher {
            machine,
            subtree: env::var_os(CGROUP_VARIABLE)
                .filter(|root| !root.is_empty())
                .and_then(|root| acquire_subtree(root.into())),
            is_site,
            site: Arc::new(SiteConfig { home, ..SiteConfig::default() }),
            default_memory_partitions: BTreeSet::new(),
            busy_cpus: BTreeSet::new(),
            busy_gpus: BTreeSet::new(),
        }
    }

    pub fn build_inventory(&self) -> Inventory {
        let mechanism = match &self.subtree {
            None => "CPU affinity and measured memory",
            Some(Subtree { has_cpuset: false, .. }) => "cgroup v2 for memory, and CPU affinity",
            Some(_) => "cgroup v2",
        };
        let devices = if self.restricts_devices() { ", with GPU device limits" } else { "" };
        let scope = if self.is_site { "" } else { ", for what a job requests" };
        let restriction = self.machine.restriction.iter();
        let gpus: String =
            restriction.map(|it| format!("; the daemon was started with {it}")).collect();
        Inventory {
            cluster_name: CLUSTER_NAME.into(),
            nodes: vec![self.machine.node.clone()],
            enforcement: Some(format!("{mechanism}{devices}{scope}{gpus}")),
            ..Inventory::default()
        }
    }

    pub fn configure(&mut self, policy: &Policy) {
        let (prolog, epilog) = (policy.jobs.prolog.clone(), policy.jobs.epilog.clone());
        let home = self.site.home.clone();
        self.site = Arc::new(SiteConfig { prolog, epilog, kill_wait: policy.jobs.kill_wait, home });
        let with_default =
            policy.partitions.iter().filter(|(_, rules)| rules.default_memory_per_cpu.is_some());
        self.default_memory_partitions = with_default.map(|(name, _)| name.clone()).collect();
    }

    fn restricts_devices(&self) -> bool {
        self.subtree.is_some() && self.has_physical_gpus() && rustix::process::geteuid().is_root()
    }

    pub fn has_physical_gpus(&self) -> bool {
        !self.machine.cards.list.is_empty()
    }

    pub fn free_gpus(&self) -> impl Iterator<Item = Gpu> {
        self.machine.gpus.iter().copied().filter(|gpu| !self.busy_gpus.contains(&gpu.index))
    }

    pub fn allocate(&mut self, devices: &Devices) {
        self.busy_cpus.extend(&devices.cpus);
        self.busy_gpus.extend(&devices.gpus);
    }

    /// Allocates the devices of a run that a previous daemon started.
    pub fn adopt(&mut self, run: &RunView) {
        if !self.has_physical_gpus() {
            let counts = self.machine.node.list_gpu_counts(&run.sum_resources());
            self.machine.retype_virtual_gpus(&run.devices.gpus, counts, &self.busy_gpus);
        }
        self.allocate(&run.devices);
    }

    pub fn release(&mut self, devices: &Devices) {
        devices.cpus.iter().for_each(|cpu| _ = self.busy_cpus.remove(cpu));
        devices.gpus.iter().for_each(|gpu| _ = self.busy_gpus.remove(gpu));
    }

    /// Returns the launch parameters and the locks on its GPUs.
    pub fn prepare_launch(
        &self,
        start: &StartCommand,
        owner: Identity,
        is_withheld: impl Fn(&Gpu) -> bool,
        step_socket: PathBuf,
    ) -> Result<(Launch, Vec<OwnedFd>), LaunchError> {
        let (requested, all_cards) = (start.run.sum_resources(), &self.machine.cards.list);
        let free: Vec<Gpu> = self.free_gpus().filter(|gpu| !is_withheld(gpu)).collect();
        let gpus = selection::select_gpus(
            &free,
            &self.machine.node.list_gpu_counts(&requested),
            all_cards,
        )
        .ok_or(LaunchError::GpusInUse)?;
        let cards = || gpus.iter().filter_map(|&gpu| all_cards.get(gpu as usize));
        let gpu_locks = cards().map(lock_gpu).collect::<Result<_, _>>()?;
        let gpu_numa_nodes: Vec<u32> = cards().filter_map(|card| card.numa).collect();
        let cpus = selection::select_cpus(
            &self.machine.cpus,
            &self.busy_cpus,
            requested.cpus.max(0) as usize,
            &gpu_numa_nodes,
        );
        let cpus = cpus.ok_or(LaunchError::CpusInUse)?;
        let constraints =
            self.build_constraints(start, cpus.iter().map(|cpu| cpu.kernel_id).collect(), &gpus);
        let cpus = cpus.iter().map(|cpu| cpu.id).collect();
        let devices = Devices { cpus, gpus, step_socket: Some(step_socket) };
        Ok((self.build_launch(start, owner, devices, constraints), gpu_locks))
    }

    fn build_constraints(
        &self,
        start: &StartCommand,
        cpus: Vec<u32>,
        gpus: &[u32],
    ) -> ResourceConstraints {
        let request = &start.job.request;
        let binds_cpus = self.is_site || matches!(request.cpus, Cpus::Exactly(_));
        let limits_memory = self.is_site
            || request.memory != Memory::Share
            || self.default_memory_partitions.contains(&start.run.partition);
        let other_gpus =
            (0..).zip(&self.machine.cards.list).filter(|(index, _)| !gpus.contains(index));
        ResourceConstraints {
            cpus: if binds_cpus { cpus } else { Vec::new() },
            memory_mb: u32::try_from(start.run.sum_resources().memory_mb)
                .ok()
                .filter(|&limit| limits_memory && limit > 0),
            cgroup: self
                .subtree
                .as_ref()
                .map(|tree| tree.get_run_path(start.raw_id, start.id.restarts)),
            denied_devices: self
                .restricts_devices()
                .then(|| other_gpus.map(|(_, Card { device, .. })| *device).collect()),
        }
    }

    fn build_launch(
        &self,
        start: &StartCommand,
        owner: Identity,
        devices: Devices,
        constraints: ResourceConstraints,
    ) -> Launch {
        let array = start.job.array.as_ref().map(|array| &array.tasks).and_then(|tasks| {
            Some(ArrayShape {
                count: tasks.len(),
                first: tasks.first()?,
                last: tasks.last()?,
                step: tasks.step(),
            })
        });
        Launch {
            run: start.id,
            raw_id: start.raw_id,
            name: start.job.name.clone(),
            owner: Arc::new(owner),
            account: start.account.clone(),
            qos: start.qos.clone(),
            partition: start.run.partition.clone(),
            cluster: CLUSTER_NAME.into(),
            node: self.machine.node.name.clone(),
            start: start.run.start,
            time_limit: start.time_limit,
            memory: start.job.request.memory,
            licenses: Some(license::format_list(&start.job.request.licenses))
                .filter(|list| !list.is_empty()),
            array,
            details: start.details.clone(),
            holder_pid: start.holder_pid.filter(|_| start.payload.script.is_none()),
            devices,
            gpu_vendor: self.machine.cards.vendor,
            constraints,
            site: self.site.clone(),
        }
    }
}

fn lock_gpu(card: &Card) -> Result<OwnedFd, LaunchError> {
    gpu_lock::acquire(card).map_err(|cause| match cause.kind() {
        io::ErrorKind::AddrInUse => LaunchError::GpusInUse,
        _ => LaunchError::GpuLock { uuid: card.uuid.clone(), cause },
    })
}
