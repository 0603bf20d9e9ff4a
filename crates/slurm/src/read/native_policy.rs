//! Models Slurm's own scheduling as a policy, so that forecasts and shares in watch mode describe
//! what Slurm will do.

use slotwise_core::{Policy, PolicyFile};
use slotwise_formats::import;
use slotwise_formats::slurm_conf::{Line, SlurmConf};

use super::cluster_state::ClusterState;

const KEYS: [&str; 10] = [
    "PriorityType",
    "PriorityWeightFairshare",
    "PriorityWeightAge",
    "PriorityWeightJobSize",
    "PriorityMaxAge",
    "PriorityDecayHalfLife",
    "PriorityFavorSmall",
    "PriorityFlags",
    "SchedulerType",
    "SchedulerParameters",
];

impl ClusterState {
    /// Falls back to the `multifactor` preset if the controller's settings do not yield a valid
    /// policy.
    pub fn build_native_policy(&self) -> Policy {
        let partitions = self.partitions.iter().map(|(name, partition)| {
            let default = if partition.rules.default { "YES" } else { "NO" };
            build_line([
                ("PartitionName", &**name),
                ("Default", default),
                ("TRESBillingWeights", &partition.billing),
            ])
        });
        let conf = SlurmConf {
            settings: vec![build_line(KEYS.map(|key| (key, self.config.get(key))))],
            partition_lines: partitions.collect(),
            ..SlurmConf::default()
        };
        let imported = import::import_scheduling_policy(&conf)
            .filter(|file| file.validate(&self.cluster).is_ok());
        let file = imported.or_else(|| PolicyFile::from_preset("multifactor"));
        let mut policy = file.map(|it| it.policy).unwrap_or_default();
        policy.backfill.whole_nodes = true;
        policy
    }
}

pub(super) fn build_line<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Line {
    let non_empty = pairs.into_iter().filter(|(_, value)| !value.is_empty());
    Line {
        pairs: non_empty.map(|(key, value)| (key.into(), value.into())).collect(),
        ..Line::default()
    }
}

#[cfg(test)]
mod tests {
    use slotwise_core::Duration;

    use super::super::Config;
    use super::super::cluster_state::tests::build_test_cluster;

    #[test]
    fn imports_controller_weights_backfill_depth_and_billing() {
        let mut site = build_test_cluster();
        site.config = Config::parse(
            "PriorityType = priority/multifactor\nPriorityWeightFairShare = 500\n\
             PriorityDecayHalfLife = 14-00:00:00\nPriorityFavorSmall = No\nPriorityFlags = \n\
             SchedulerParameters = bf_continue,bf_max_job_test=50",
        );
        site.partitions.get_mut("gpu").unwrap().billing = "CPU=1.0,GRES/gpu=20".into();
        let policy = site.build_native_policy();
        let weights = policy.priority.multifactor;
        assert_eq!(
            (weights.fair_share, weights.age, policy.backfill.reservations),
            (500.0, 0.0, 50)
        );
        assert_eq!(
            (policy.fair_share.half_life, policy.billing.gpu),
            (Duration::days(14), Some(20.0))
        );
        assert!(!policy.flood_control.enabled);
    }
}
