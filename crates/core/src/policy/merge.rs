//! Merges the current configuration of an external scheduler into a policy.

use std::collections::BTreeMap;

use super::{
    Account, ExternalRules, NodeList, Partition, Policy, PolicyFile, PriorityOrder, Qos, User,
};
use crate::{Duration, Name};

/// The accounts, QOS, licenses and limits of an external scheduler.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ExternalConfig {
    pub accounts: BTreeMap<Name, Account>,
    pub users: BTreeMap<Name, User>,
    /// Open to everyone, because `rules` controls access.
    pub qos: BTreeMap<Name, Qos>,
    /// The external scheduler's weight of fair share, to which the priorities in `qos` are relative.
    pub fair_share_weight: u32,
    pub qos_preemption: BTreeMap<Name, QosPreemption>,
    pub licenses: BTreeMap<Name, u32>,
    pub rules: ExternalRules,
}

/// No number is NaN. With this trait, `Arc`s of one value compare equal in constant time.
impl Eq for ExternalConfig {}

/// How an external scheduler preempts for a QOS, and how it preempts the jobs of that QOS.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QosPreemption {
    /// The QOS whose jobs it may preempt.
    pub preempts: Vec<Name>,
    /// In lowercase, such as `requeue` or `within`. Empty if the cluster's mode applies.
    pub modes: Vec<Name>,
    pub grace: Duration,
    /// How long its jobs run before they may be preempted. `None` if the cluster's value applies.
    pub exempt_time: Option<Duration>,
}

impl PolicyFile {
    /// See [`Policy::merge_external`].
    pub fn merge_external(
        &mut self,
        config: &ExternalConfig,
        partitions: &BTreeMap<Name, Partition>,
    ) {
        let mut policy = std::mem::take(&mut self.policy);
        policy.merge_external(config, partitions, self);
        self.policy = policy;
    }
}

impl Policy {
    /// Adds an external scheduler's `config` and `partitions`. Limits and access lists of both
    /// sides hold. For a weight, a tier or a parent, a key that `file` sets takes precedence.
    pub fn merge_external(
        &mut self,
        config: &ExternalConfig,
        partitions: &BTreeMap<Name, Partition>,
        file: &PolicyFile,
    ) {
        let is_set = file.index_keys();
        for (name, external) in &config.accounts {
            let own = self.accounts.entry(name.clone()).or_default();
            override_unless(
                is_set(&["accounts", name, "parent"]),
                &mut own.parent,
                &external.parent,
            );
            override_unless(
                is_set(&["accounts", name, "shares"]),
                &mut own.shares,
                &external.shares,
            );
            own.users.retain(|user| !external.users.contains(user));
            own.users.extend_from_slice(&external.users);
        }
        for (name, external) in &config.users {
            let own = self.users.entry(name.clone()).or_default();
            override_unless(is_set(&["users", name, "shares"]), &mut own.shares, &external.shares);
            own.default_account = external.default_account.clone().or(own.default_account.take());
        }
        let scale = self.compute_priority_scale(config.fair_share_weight);
        for (name, external) in &config.qos {
            let own = self.qos.entry(name.clone()).or_insert_with(|| external.clone());
            let priority = external.priority * scale;
            override_unless(is_set(&["qos", name, "priority"]), &mut own.priority, &priority);
            override_unless(is_set(&["qos", name, "charge"]), &mut own.charge, &external.charge);
            if own.users.is_empty() && own.groups.is_empty() && own.accounts.is_empty() {
                own.users.clone_from(&external.users);
            }
        }
        for (name, count) in &config.licenses {
            let own = self.licenses.entry(name.clone()).or_insert(*count);
            *own = (*count).min(*own);
        }
        if partitions.values().any(|partition| partition.default) {
            self.partitions.values_mut().for_each(|partition| partition.default = false);
        }
        for (name, external) in partitions {
            let merged = match self.partitions.remove(name) {
                Some(own) => merge_partition(own, external, is_set(&["partitions", name, "tier"])),
                None => external.clone(),
            };
            self.partitions.insert(name.clone(), merged);
        }
        if !config.rules.is_empty() {
            self.external = config.rules.clone();
        }
    }

    /// The factor that keeps an external priority in its proportion to fair share.
    fn compute_priority_scale(&self, external_fair_share_weight: u32) -> f64 {
        let own_weight = match self.priority.order {
            PriorityOrder::Learned => self.priority.learned.fair_share,
            _ => self.priority.multifactor.fair_share,
        };
        let scale = own_weight / f64::from(external_fair_share_weight);
        if scale.is_normal() { scale } else { 1.0 }
    }
}

fn override_unless<T: Clone>(is_set: bool, own: &mut T, external: &T) {
    if !is_set {
        own.clone_from(external);
    }
}

/// The external scheduler applies the defaults before a job is queued, so its own are kept.
fn merge_partition(own: Partition, external: &Partition, sets_tier: bool) -> Partition {
    let nodes = match (own.nodes, &external.nodes) {
        (Some(NodeList(mut names)), Some(NodeList(members))) => {
            let members = std::collections::BTreeSet::from_iter(members);
            names.retain(|name| members.contains(name));
            Some(NodeList(names))
        }
        (own, external) => own.or(external.clone()),
    };
    let max_time = own.max_time.into_iter().chain(external.max_time).min();
    let default_time = external.default_time.or(own.default_time);
    Partition {
        nodes,
        default: own.default || external.default,
        users: own.users,
        groups: own.groups,
        accounts: own.accounts,
        qos: own.qos,
        tier: if sets_tier { own.tier } else { external.tier },
        max_time,
        default_time: default_time.map(|time| time.min(max_time.unwrap_or(time))),
        default_memory_per_cpu: external.default_memory_per_cpu.or(own.default_memory_per_cpu),
    }
}
