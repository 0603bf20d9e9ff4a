//! Slurm's `preempt/qos`, whose rules are in the accounting database.

use slotwise_core::Name;
use slotwise_core::policy::{ExternalConfig, ExternalPreemption, PreemptionKey, QosPreemption};

use super::cluster_state::ClusterState;

impl ClusterState {
    /// Returns `None` unless Slurm preempts by QOS.
    pub fn build_qos_preemption(&self, config: &ExternalConfig) -> Option<ExternalPreemption> {
        let cluster_mode = self.config.get("PreemptMode");
        if self.config.get("PreemptType") != "preempt/qos" || cluster_mode == "OFF" {
            return None;
        }
        let build_entry = |(name, victim): (&Name, &QosPreemption)| {
            let listing = config.qos_preemption.iter().filter(|(_, it)| it.preempts.contains(name));
            let preemptors = listing.map(|(name, _)| name.clone());
            let own_mode = victim.modes.join(",");
            let mode = if own_mode.is_empty() { cluster_mode } else { &own_mode };
            Some((name.clone(), self.build_rule(preemptors, mode, victim.exempt_time)?))
        };
        let rules = config.qos_preemption.iter().filter_map(build_entry).collect();
        Some(ExternalPreemption { key: PreemptionKey::Qos, rules })
    }
}
