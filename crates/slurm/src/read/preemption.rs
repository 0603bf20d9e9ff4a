//! Slurm's own preemption, by partition or by QOS.

use slotwise_core::policy::{ExternalPreemption, PreemptionKey, PreemptionRule};
use slotwise_core::{Duration, Name};

use super::cluster_state::ClusterState;
use super::partition::PartitionInfo;
use super::values::parse_time_limit;

impl ClusterState {
    pub fn build_preemption(&self) -> ExternalPreemption {
        match self.config.get("PreemptType") {
            _ if self.config.get("PreemptMode") == "OFF" => ExternalPreemption::default(),
            "preempt/partition_prio" => self.build_partition_preemption(),
            _ => ExternalPreemption::default(),
        }
    }

    fn build_partition_preemption(&self) -> ExternalPreemption {
        let build_entry = |(name, victim): (&Name, &PartitionInfo)| {
            let higher = self.partitions.iter().filter(|(_, it)| it.rules.tier > victim.rules.tier);
            let preemptors = higher.map(|(name, _)| name.clone());
            Some((name.clone(), self.build_rule(preemptors, &victim.preempt_mode, None)?))
        };
        let rules = self.partitions.iter().filter_map(build_entry).collect();
        ExternalPreemption { key: PreemptionKey::Partition, rules }
    }

    /// Returns `None` if nothing preempts a job with `mode`.
    pub(super) fn build_rule(
        &self,
        preemptors: impl Iterator<Item = Name>,
        mode: &str,
        exempt_time: Option<Duration>,
    ) -> Option<PreemptionRule> {
        let has_mode = |name: &str| mode.split(',').any(|it| it.eq_ignore_ascii_case(name));
        let exempt_time = exempt_time.or(parse_time_limit(self.config.get("PreemptExemptTime")));
        let rule = PreemptionRule {
            preemptors: preemptors.collect(),
            suspends: has_mode("SUSPEND"),
            // Slurm does not exempt a job from suspension.
            exempt_time: exempt_time.filter(|_| !has_mode("SUSPEND")).unwrap_or_default(),
        };
        let is_enabled = ["CANCEL", "REQUEUE", "SUSPEND"].into_iter().any(has_mode);
        (is_enabled && !rule.preemptors.is_empty()).then_some(rule)
    }
}
