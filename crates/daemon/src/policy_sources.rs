//! Reads the policy file, and merges it with the engine's inventory and the admins' maintenance
//! windows.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use slotwise_core::policy::{ExternalRules, Maintenance, ValidationError};
use slotwise_core::{Cluster, Name, Policy, PolicyFile};
use slotwise_engine::Inventory;

const MAX_POLICY_BYTES: u64 = 16 << 20;

/// Returns `None` if `path` does not exist. Errors name the file and, if known, the line.
pub fn read_policy(path: &Path) -> anyhow::Result<Option<PolicyFile>> {
    let read = || {
        let mut text = String::new();
        match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file?.take(MAX_POLICY_BYTES + 1).read_to_string(&mut text)?,
        };
        ensure!(
            text.len() as u64 <= MAX_POLICY_BYTES,
            "it is larger than {MAX_POLICY_BYTES} bytes"
        );
        Ok(Some(PolicyFile::parse(&text)?))
    };
    read().with_context(|| path.display().to_string())
}

/// Returns `window` without the nodes that were removed from `cluster`, which would make the policy
/// invalid, or `None` if it has no others.
pub fn restrict_to_cluster(window: &Maintenance, cluster: &Cluster) -> Option<Maintenance> {
    let mut window = window.clone();
    window.nodes.iter_mut().for_each(|list| list.0.retain(|it| cluster.find_node(it).is_some()));
    window.nodes.as_ref().is_none_or(|list| !list.0.is_empty()).then_some(window)
}

/// The inputs of the effective policy.
pub struct PolicySources<'a> {
    pub policy_path: &'a Path,
    pub file: &'a PolicyFile,
    pub inventory: &'a Inventory,
    pub maintenance: &'a BTreeMap<Name, Maintenance>,
}

impl PolicySources<'_> {
    /// Returns the cluster and the policy that would apply if the daemon steered. The policy lacks
    /// the external scheduler's reservations.
    pub fn resolve_for_shadow(&self) -> anyhow::Result<(Cluster, Policy)> {
        let maintenance = BTreeMap::new();
        let inventory = Inventory { external_policy: None, maintenance, ..self.inventory.clone() };
        PolicySources { inventory: &inventory, ..*self }
            .apply(|cluster, policy| policy.validate(&cluster).map(|()| (cluster, policy)))
    }

    /// Calls `apply` with the cluster and the effective policy.
    pub fn apply<T>(
        &self,
        apply: impl FnOnce(Cluster, Policy) -> Result<T, ValidationError>,
    ) -> anyhow::Result<T> {
        let cluster = Cluster::new(self.inventory.nodes.clone())?;
        let (mut policy, empty_file) = (self.file.policy.clone(), PolicyFile::parse("")?);
        if let Some(external_policy) = self.inventory.external_policy.clone() {
            let Policy { admin_group, history, .. } = policy;
            policy = Policy { admin_group, history, ..*external_policy };
        }
        if !self.inventory.partitions.is_empty() {
            // An engine that reports its own configuration replaces the file's copy, even with none.
            policy.external = ExternalRules::default();
        }
        let file = if self.inventory.external_policy.is_some() { &empty_file } else { self.file };
        policy.merge_external(&self.inventory.config, &self.inventory.partitions, file);
        for qos in policy.qos.values_mut().filter(|qos| qos.preempt.is_some()) {
            qos.grace = qos.grace.max(self.inventory.min_grace);
        }
        policy.external_preemption = self.inventory.preemption.clone();
        for (name, window) in self.maintenance.iter().chain(&self.inventory.maintenance) {
            if let Some(window) = restrict_to_cluster(window, &cluster) {
                policy.maintenance.entry(name.clone()).or_insert(window);
            }
        }
        apply(cluster, policy).map_err(|error| {
            anyhow!("{}: {}", self.policy_path.display(), self.file.locate_error(error))
        })
    }
}
