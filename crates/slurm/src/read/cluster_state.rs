//! The cluster state other than jobs: nodes, partitions and reservations.

use std::collections::BTreeMap;

use slotwise_core::{Cluster, Name, Node};
use slotwise_engine::Inventory;

use super::activity::StaleParts;
use super::config::Config;
use super::node::{NodeInfo, parse_node, parse_node_info};
use super::partition::PartitionInfo;
use super::reservation::Reservation;
use super::row::{Field, JobRow};
use super::scontrol_line::ScontrolLine;
use crate::Error;
use crate::command::run_scontrol;

pub struct ClusterState {
    pub config: Config,
    /// The nodes, sorted by Slurm's `Weight`. Excludes nodes that the core cannot represent.
    pub cluster: Cluster,
    /// Indexed by [`NodeId`](slotwise_core::NodeId).
    pub nodes: Vec<NodeInfo>,
    pub partitions: BTreeMap<Name, PartitionInfo>,
    pub reservations: Vec<Reservation>,
    /// The name of each node that `cluster` excludes, with the reason.
    pub omitted_nodes: Vec<String>,
    /// The `scontrol show` output for partitions, which is parsed again when the nodes change.
    pub(super) partition_listing: String,
}

/// The output of `scontrol show`.
pub struct Listings {
    pub nodes: String,
    pub partitions: String,
    pub reservations: String,
}

impl ClusterState {
    pub fn read() -> Result<ClusterState, Error> {
        let config = Config::read()?;
        let listings = Listings {
            nodes: run_scontrol(["show", "node"])?,
            partitions: run_scontrol(["show", "partition"])?,
            reservations: Reservation::read_listing()?,
        };
        ClusterState::parse(config, listings)
    }

    /// Reads the `stale` parts again. On error, any of them may be unchanged.
    pub fn refresh(&mut self, stale: StaleParts) -> Result<(), Error> {
        if stale.reservations {
            self.reservations = Reservation::read_all()?;
        }
        if stale.partitions {
            self.partition_listing = run_scontrol(["show", "partition"])?;
        }
        if stale.jobs || stale.partitions {
            let config = Config::read()?;
            self.set_nodes(&run_scontrol(["show", "node"])?, config)?;
        }
        Ok(())
    }

    pub(crate) fn parse(config: Config, listings: Listings) -> Result<ClusterState, Error> {
        let mut site = ClusterState {
            config: Config::default(),
            cluster: Cluster::default(),
            nodes: Vec::new(),
            partitions: BTreeMap::new(),
            reservations: Reservation::parse_all(&listings.reservations),
            omitted_nodes: Vec::new(),
            partition_listing: listings.partitions,
        };
        site.set_nodes(&listings.nodes, config).map(|()| site)
    }

    fn set_nodes(&mut self, listing: &str, config: Config) -> Result<(), Error> {
        let mut lines: Vec<ScontrolLine> = ScontrolLine::parse_all(listing, "NodeName=").collect();
        lines.sort_by_cached_key(|line| line.get_number::<u64>("Weight"));
        let (mut hardware, mut nodes, mut omitted_nodes) = (Vec::new(), Vec::new(), Vec::new());
        for line in lines {
            match parse_node(line) {
                Ok(node) => {
                    hardware.push(node);
                    nodes.push(parse_node_info(line));
                }
                Err(cause) => omitted_nodes.push(format!("{}: {cause}", line.get("NodeName"))),
            }
        }
        self.cluster =
            Cluster::new(hardware).map_err(|error| Error::Unsupported(error.to_string()))?;
        (self.config, self.nodes, self.omitted_nodes) = (config, nodes, omitted_nodes);
        self.partitions = ScontrolLine::parse_all(&self.partition_listing, "PartitionName=")
            .map(|line| (line.get("PartitionName").into(), PartitionInfo::parse(line, self)))
            .collect();
        Ok(())
    }

    pub fn iter_partitions_of(&self, row: &JobRow) -> impl Iterator<Item = &PartitionInfo> {
        row.get_text(Field::Partitions).split(',').filter_map(|name| self.partitions.get(name))
    }

    /// Returns a setting that cannot be honoured, if each of the job's partitions has one.
    pub fn find_unsupported_setting(&self, row: &JobRow) -> Option<&str> {
        let settings = self.iter_partitions_of(row).map(|it| it.unsupported_setting.as_deref());
        settings.reduce(|first, next| next.and(first))?
    }

    pub fn is_node_available(&self, name: &str) -> bool {
        self.cluster
            .find_node(name)
            .is_some_and(|id| self.nodes[id.index()].unavailability.is_none())
    }

    pub fn build_inventory(&self) -> Inventory {
        let nodes = || self.cluster.nodes().iter().zip(&self.nodes);
        let unavailability = |(node, info): (&Node, &NodeInfo)| {
            Some((node.name.clone(), info.unavailability.clone()?))
        };
        let powered_down = nodes().filter(|(_, info)| info.is_powered_down);
        let rules = |(name, info): (&Name, &PartitionInfo)| (name.clone(), info.rules.clone());
        let defaults = |(name, info): (&Name, &PartitionInfo)| (name.clone(), info.defaults);
        let to_window = |it: &Reservation| Some((it.name.clone(), it.to_window(self)?));
        Inventory {
            cluster_name: self.config.get("ClusterName").into(),
            nodes: self.cluster.nodes().to_vec(),
            unavailable: nodes().filter_map(unavailability).collect(),
            powered_down: powered_down.map(|(node, _)| node.name.clone()).collect(),
            partitions: self.partitions.iter().map(rules).collect(),
            job_defaults: self.partitions.iter().map(defaults).collect(),
            maintenance: self.reservations.iter().filter_map(to_window).collect(),
            preemption: self.build_preemption(),
            min_grace: self.config.kill_wait(),
            ..Inventory::default()
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use slotwise_core::{NodeState, Time};
    use slotwise_model::NodeStateReason;

    use super::*;

    /// Nodes g1 and g2 have 64 CPUs and 8 GPUs; h1 has 32 CPUs, with two threads per core.
    pub fn build_test_cluster() -> ClusterState {
        let config = "SelectTypeParameters = CR_CORE_MEMORY\nDefMemPerCPU = 1024";
        let nodes = "\
NodeName=h1 CPUEfctv=32 CPUTot=36 AvailableFeatures=amd,ib Gres=(null) OS=Linux 6.1 #1 SMP \
RealMemory=66000 MemSpecLimit=2000 State=MIXED+DRAIN ThreadsPerCore=2 TmpDisk=500 Weight=5 \
Reason=fan [2] State=IDLE [ops@1700000000] Comment=x
NodeName=g1 CPUTot=64 Gres=gpu:a100:8(S:0-1) RealMemory=512000 State=IDLE+CLOUD+POWERED_DOWN Weight=1
NodeName=g2 CPUTot=64 Gres=gpu:a100:8 RealMemory=512000 State=IDLE+NOT_RESPONDING Weight=1
NodeName=huge CPUTot=8 Gres=gpu:2000 RealMemory=1 Weight=1";
        let partitions = "\
PartitionName=gpu AllocNodes=ALL Default=YES MaxTime=UNLIMITED Nodes=g[1-2],mig PriorityTier=1
PartitionName=cpu Default=NO DefaultTime=NONE MaxTime=1-00:00:00 Nodes=h1 PriorityTier=3";
        let reservations = "\
ReservationName=work StartTime=10 EndTime=20 Nodes=g1 TRES=cpu=64 Licenses=(null)
ReservationName=few StartTime=10 EndTime=20 Nodes=h1 Flags=MAGNETIC
     NodeName=h1 CoreIDs=0-1,4
   TRES=cpu=6 Users=ann Accounts=-guests Licenses=(null)
ReservationName=gate StartTime=10 EndTime=20 Nodes=(null) TRES=(null) Licenses=slotwise:5";
        let listings = Listings {
            nodes: nodes.into(),
            partitions: partitions.into(),
            reservations: reservations.into(),
        };
        ClusterState::parse(Config::parse(config), listings).unwrap()
    }

    #[test]
    fn nodes_are_sorted_by_weight_with_allocatable_resources() {
        let site = build_test_cluster();
        let size = |node: &Node| format!("{} {} {}", node.name, node.cpus, node.memory_mb);
        let sizes: Vec<String> = site.cluster.nodes().iter().map(size).collect();
        assert_eq!(sizes, ["g1 64 512000", "g2 64 512000", "h1 32 64000"]);
        assert_eq!(site.omitted_nodes, ["huge: node huge has more than 1024 GPUs"]);
    }

    #[test]
    fn powered_down_node_is_available_and_unresponsive_node_is_not() {
        let unavailable = build_test_cluster().build_inventory().unavailable;
        assert_eq!(unavailable.keys().map(|name| &**name).collect::<Vec<_>>(), ["g2", "h1"]);
        assert_eq!(unavailable["g2"].0, NodeState::Down);
        let note = NodeStateReason {
            text: "fan [2] State=IDLE".into(),
            by: "ops".into(),
            time: Time(1_700_000_000),
        };
        assert_eq!(unavailable["h1"], (NodeState::Drained, note));
    }

    #[test]
    fn reservation_has_its_cores_and_its_users() {
        let windows = build_test_cluster().build_inventory().maintenance;
        assert_eq!(windows.keys().map(|name| &**name).collect::<Vec<_>>(), ["few", "work"]);
        let few = windows["few"].reservation.as_ref().unwrap();
        assert_eq!(few.partial_nodes["h1"].cpus, 6);
        let access = few.attracts.as_ref().unwrap();
        assert_eq!((&*access.users[0], &*access.denied_accounts[0]), ("ann", "guests"));
    }

    #[test]
    fn partition_has_its_tier_and_time_limit() {
        let inventory = build_test_cluster().build_inventory();
        let (cpu, gpu) = (&inventory.partitions["cpu"], &inventory.partitions["gpu"]);
        assert_eq!((cpu.tier, cpu.max_time.unwrap().0, gpu.max_time), (2, 86_400, None));
    }
}
