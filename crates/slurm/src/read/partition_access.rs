//! The controller's settings that decide who may run what, in the form that the importer converts.

use slotwise_formats::slurm_conf::SlurmConf;

use super::cluster_state::ClusterState;
use super::native_policy::build_line;
use super::scontrol_line::ScontrolLine;

const CLUSTER_KEYS: [&str; 5] = [
    "AccountingStorageEnforce",
    "PriorityType",
    "PriorityFlags",
    "PriorityWeightQOS",
    "PriorityWeightFairshare",
];

const PARTITION_KEYS: [&str; 11] = [
    "PartitionName",
    "State",
    "QoS",
    "AllowAccounts",
    "DenyAccounts",
    "AllowQos",
    "DenyQos",
    "AllowGroups",
    "MinNodes",
    "MaxNodes",
    "MaxTime",
];

impl ClusterState {
    /// Has only the nodes with generic resources, which limits may name.
    pub fn build_access_conf(&self) -> SlurmConf {
        let build_partition_line =
            |line: ScontrolLine| build_line(PARTITION_KEYS.map(|key| (key, line.get(key))));
        let partitions = ScontrolLine::parse_all(&self.partition_listing, "PartitionName=");
        let slurm_user = self.config.get("SlurmUser").split('(').next().unwrap_or_default();
        let settings = CLUSTER_KEYS.map(|key| (key, self.config.get(key)));
        let mut nodes =
            Vec::from_iter(self.cluster.nodes().iter().filter(|it| !it.gres.is_empty()));
        nodes.dedup_by_key(|node| &node.gres);
        SlurmConf {
            nodes: nodes.into_iter().cloned().collect(),
            settings: vec![build_line(settings.into_iter().chain([("SlurmUser", slurm_user)]))],
            partition_lines: partitions.map(build_partition_line).collect(),
            ..SlurmConf::default()
        }
    }

    /// Whether `AllowAccounts` and `DenyAccounts` cover subaccounts, as they do from Slurm 23.02.
    pub fn has_hierarchical_account_lists(&self) -> bool {
        let year = self.config.get("SLURM_VERSION").split('.').next().unwrap_or_default();
        year.parse::<u32>().ok().is_none_or(|year| year >= 23)
    }
}
