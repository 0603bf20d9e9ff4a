//! The limits and access rules of an external scheduler. They have their own scopes and precedence,
//! which are Slurm's, and apply in addition to the rest of the policy.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DEFAULT_QOS, Limits, MAX_ACCOUNT_DEPTH, Partition};
use crate::{Duration, Name};

/// The account above every account that has no parent.
pub const ROOT_ACCOUNT: &str = "root";

/// Slurm's limits and access rules, as `slotwise import` writes them. A daemon on a Slurm cluster
/// replaces them with the current ones.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExternalRules {
    /// Rejects a job whose user has no association with its account.
    pub require_association: bool,
    /// A partition's lists of accounts do not cover their descendants, as before Slurm 23.02.
    pub exact_account_lists: bool,
    pub associations: BTreeMap<AssociationId, AssociationRules>,
    pub qos: BTreeMap<Name, QosRules>,
    pub partitions: BTreeMap<Name, PartitionRules>,
}

/// An account, a user in it, or that user in one partition: "lab", "lab:ann" or "lab:ann:gpu".
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(from = "String", into = "String")]
pub struct AssociationId {
    pub account: Name,
    pub user: Option<Name>,
    pub partition: Option<Name>,
}

/// What a limit bounds.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum LimitKind {
    /// The resources of all jobs in the scope.
    #[default]
    Total,
    /// The resources of each user's jobs.
    PerUser,
    /// The resources of each account's jobs.
    PerAccount,
    /// The resources of the running jobs, times the minutes until their time limits.
    RunMinutes,
    RunMinutesPerUser,
    RunMinutesPerAccount,
    PerJob,
    /// A job's resources on each of its nodes.
    PerNode,
    /// A job's resources times the minutes of its time limit.
    MinutesPerJob,
    /// The least that a job must request.
    MinPerJob,
}

/// `total` and `run_minutes` count the association and its descendants. Its other limits, `qos`,
/// `default_qos` and `max_time` are inherited by descendants that do not set them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AssociationRules {
    /// An account's parent. Defaults to "root".
    pub parent: Option<Name>,
    /// A user's weight in this account, unless `users` gives them one.
    pub shares: Option<u32>,
    /// The QOS that its jobs may have.
    pub qos: Option<Vec<Name>>,
    pub default_qos: Option<Name>,
    pub max_time: Option<Duration>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<LimitKind, Limits>,
}

/// A limit of a QOS replaces the associations' limits of the same kind on the same resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct QosRules {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<QosFlag>,
    /// Multiplies the run minutes that its running jobs hold.
    pub usage_factor: Option<f64>,
    /// Multiplies the associations' `total` and `per_job` limits on resources.
    pub limit_factor: Option<f64>,
    pub max_time: Option<Duration>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<LimitKind, Limits>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum QosFlag {
    /// Its limits take precedence over those of the partition's QOS.
    OverPartitionQos,
    /// Its jobs are exempt from the partition's `max_time`.
    PartitionTimeLimit,
    /// Its jobs are exempt from the partition's `max_nodes`.
    PartitionMaxNodes,
    /// Its jobs are exempt from the partition's `min_nodes`.
    PartitionMinNodes,
    /// `usage_factor` also multiplies a pending job's time limit when limits are checked.
    UsageFactorSafe,
}

/// A job must pass every list. A list of denied names applies only if none are listed as allowed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PartitionRules {
    pub state: PartitionState,
    /// The QOS whose limits apply to every job in the partition, before those of the job's own.
    pub qos: Option<Name>,
    pub allow_accounts: Vec<Name>,
    pub deny_accounts: Vec<Name>,
    pub allow_qos: Vec<Name>,
    pub deny_qos: Vec<Name>,
    pub allow_groups: Vec<Name>,
    /// The users who are exempt from `allow_groups`.
    pub exempt_users: Vec<Name>,
    pub min_nodes: Option<u32>,
    pub max_nodes: Option<u32>,
    pub max_time: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PartitionState {
    #[default]
    Up,
    /// Accepts no new jobs, but starts the pending ones.
    Drain,
    /// Starts no jobs.
    Down,
}

impl ExternalRules {
    pub fn is_empty(&self) -> bool {
        *self == ExternalRules::default()
    }

    /// The association of `user` in `account` that applies in `partition`. It may not be listed.
    pub fn select_association(
        &self,
        account: &Name,
        user: &Name,
        partition: Option<&Name>,
    ) -> AssociationId {
        let (account, user) = (account.clone(), Some(user.clone()));
        let id = AssociationId { account, user, partition: partition.cloned() };
        if self.associations.contains_key(&id) {
            id
        } else {
            AssociationId { partition: None, ..id }
        }
    }

    /// Returns `id` and its ancestors up to the root, skipping those that are not listed.
    pub fn iter_ancestry(
        &self,
        id: &AssociationId,
    ) -> impl Iterator<Item = (&AssociationId, &AssociationRules)> + Clone {
        let get_parent = |id: &AssociationId| {
            let parent = match (&id.user, self.associations.get(id)) {
                (Some(_), _) => &id.account,
                _ if &*id.account == ROOT_ACCOUNT => return None,
                (None, rules) => rules.and_then(|it| it.parent.as_deref()).unwrap_or(ROOT_ACCOUNT),
            };
            Some(AssociationId::from_account(parent.into()))
        };
        // Validation rejects a loop of parents, but may not have run yet.
        let ids = std::iter::successors(Some(id.clone()), get_parent).take(MAX_ACCOUNT_DEPTH + 2);
        ids.filter_map(|id| self.associations.get_key_value(&id))
    }

    /// `None` if the association may use any QOS.
    pub fn find_allowed_qos(&self, id: &AssociationId) -> Option<&[Name]> {
        self.iter_ancestry(id).find_map(|(_, rules)| rules.qos.as_deref())
    }

    /// The QOS of the association's jobs that specify none.
    pub fn find_default_qos(&self, id: &AssociationId) -> Name {
        let configured = self.iter_ancestry(id).find_map(|(_, rules)| rules.default_qos.as_ref());
        match (configured, self.find_allowed_qos(id)) {
            (Some(name), _) | (None, Some([name])) => name.clone(),
            _ => DEFAULT_QOS.into(),
        }
    }

    pub(crate) fn iter_limits(&self) -> impl Iterator<Item = &Limits> {
        let of_associations = self.associations.values().map(|rules| &rules.limits);
        of_associations
            .chain(self.qos.values().map(|rules| &rules.limits))
            .flat_map(BTreeMap::values)
    }

    pub fn has_qos_flag(&self, qos: &str, flag: QosFlag) -> bool {
        self.qos.get(qos).is_some_and(|rules| rules.flags.contains(&flag))
    }

    /// Removes the rules that depend on who a user is today. A recorded job had passed those of its
    /// own time, and a trace has no Unix groups.
    pub fn remove_membership_rules(&mut self) {
        self.require_association = false;
        self.partitions.values_mut().for_each(|partition| partition.allow_groups.clear());
        self.remove_qos_lists();
    }

    /// Opens every QOS to every association. A sole allowed QOS remains the default.
    pub fn remove_qos_lists(&mut self) {
        let with_list = self.associations.iter().filter(|(_, rules)| rules.qos.is_some());
        let defaults =
            Vec::from_iter(with_list.map(|(id, _)| (id.clone(), self.find_default_qos(id))));
        let are_all_implicit = defaults.iter().all(|(_, name)| &**name == DEFAULT_QOS);
        for (id, name) in defaults {
            self.associations.entry(id).and_modify(|rules| {
                rules.qos = None;
                rules.default_qos =
                    rules.default_qos.take().or((!are_all_implicit).then_some(name));
            });
        }
    }

    /// Removes the limits of the associations and QOS. Returns whether there were any.
    pub fn remove_accounting_limits(&mut self) -> bool {
        let of_associations =
            self.associations.values_mut().map(|it| (&mut it.limits, &mut it.max_time));
        let of_qos = self.qos.values_mut().map(|it| (&mut it.limits, &mut it.max_time));
        let mut had_limits = false;
        for (limits, max_time) in of_associations.chain(of_qos) {
            had_limits |= !std::mem::take(limits).is_empty() | max_time.take().is_some();
        }
        had_limits
    }

    /// Returns `partitions` without the limits that these rules hold for them, and that a QOS may
    /// waive.
    pub fn remove_own_limits(
        &self,
        mut partitions: BTreeMap<Name, Partition>,
    ) -> BTreeMap<Name, Partition> {
        for (name, partition) in &mut partitions {
            let has_max_time = self.partitions.get(name).is_some_and(|it| it.max_time.is_some());
            partition.max_time.take_if(|_| has_max_time);
        }
        partitions
    }

    /// For a replay, which covers times at which each partition was up.
    pub fn reset_partition_states(&mut self) {
        self.partitions.values_mut().for_each(|partition| partition.state = PartitionState::Up);
    }

    /// Gives `user` a copy of each association of `origin`.
    pub fn copy_user(&mut self, origin: &Name, user: &Name) {
        let copies: Vec<_> = (self.associations.iter())
            .filter(|(id, _)| id.user.as_ref() == Some(origin))
            .map(|(id, it)| (AssociationId { user: Some(user.clone()), ..id.clone() }, it.clone()))
            .collect();
        self.associations.extend(copies);
    }
}

impl AssociationId {
    pub fn from_account(account: Name) -> AssociationId {
        AssociationId { account, user: None, partition: None }
    }
}

impl From<String> for AssociationId {
    fn from(text: String) -> AssociationId {
        let mut parts = text.splitn(3, ':').map(Name::from);
        let account = parts.next().unwrap_or_default();
        AssociationId { account, user: parts.next(), partition: parts.next() }
    }
}

impl From<AssociationId> for String {
    fn from(AssociationId { account, user, partition }: AssociationId) -> String {
        let parts = [Some(&*account), user.as_deref(), partition.as_deref()];
        parts.into_iter().flatten().collect::<Vec<_>>().join(":")
    }
}

impl fmt::Display for AssociationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.user.iter().try_for_each(|user| write!(f, "user {user} in "))?;
        write!(f, "account {}", self.account)?;
        self.partition.iter().try_for_each(|partition| write!(f, " and partition {partition}"))
    }
}

impl LimitKind {
    /// Whether the limit is on one job, regardless of the others.
    pub fn is_per_job(self) -> bool {
        use LimitKind::*;
        matches!(self, PerJob | PerNode | MinutesPerJob | MinPerJob)
    }

    /// Whether amounts are multiplied by minutes.
    pub fn counts_minutes(self) -> bool {
        use LimitKind::*;
        matches!(self, RunMinutes | RunMinutesPerUser | RunMinutesPerAccount | MinutesPerJob)
    }
}
