//! The site policy, as written in `slotwise.toml`. The doc comments here are also the descriptions
//! in the JSON Schema.

mod advance_reservation;
mod external;
mod external_preemption;
mod file;
mod flexible_defaults;
mod interactive_pool;
mod lint;
mod merge;
mod ordering;
mod service;
mod site;
mod validation;
mod values;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use advance_reservation::*;
pub use external::*;
pub use external_preemption::*;
pub use file::{PRESETS, PolicyError, PolicyFile};
pub use flexible_defaults::FlexibleDefaults;
pub use interactive_pool::*;
pub use merge::{ExternalConfig, QosPreemption};
pub use ordering::*;
pub use service::*;
pub use site::*;
pub use validation::ValidationError;
pub use values::*;

use crate::Name;

/// A site's scheduling policy. Every key is optional.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// The preset that supplies the keys that this file omits.
    pub preset: Option<Name>,
    /// The Unix group whose members, like root, may change any job or node.
    pub admin_group: Option<Name>,
    pub priority: Priority,
    pub backfill: Backfill,
    pub placement: Placement,
    pub fair_share: FairShare,
    pub billing: Billing,
    pub flood_control: FloodControl,
    /// Hard limits for each user who has none under `users`.
    pub user_limits: Limits,
    pub users: BTreeMap<Name, User>,
    pub accounts: BTreeMap<Name, Account>,
    pub qos: BTreeMap<Name, Qos>,
    pub partitions: BTreeMap<Name, Partition>,
    /// Resources of the whole cluster, each with its count. Jobs request them with `-L`.
    pub licenses: BTreeMap<Name, u32>,
    pub reserve: Option<InteractivePoolPolicy>,
    pub buy_in: BTreeMap<Name, BuyIn>,
    pub maintenance: BTreeMap<Name, Maintenance>,
    #[serde(skip)]
    pub external_preemption: ExternalPreemption,
    #[serde(skip_serializing_if = "ExternalRules::is_empty")]
    pub external: ExternalRules,
    #[serde(skip)]
    pub flexible_defaults: FlexibleDefaults,
    pub jobs: Jobs,
    pub history: History,
    pub advice: AdvicePolicy,
    #[serde(rename = "slurm")]
    pub steering: Steering,
}

/// The maximum nesting depth of accounts.
const MAX_ACCOUNT_DEPTH: usize = 32;

impl Policy {
    /// Every table of hard limits, with its key.
    pub(crate) fn iter_limits(&self) -> impl Iterator<Item = (Vec<&str>, &Limits)> {
        let users = self.users.iter().map(|(name, it)| (vec!["users", name, "limits"], &it.limits));
        let accounts =
            self.accounts.iter().map(|(name, it)| (vec!["accounts", name, "limits"], &it.limits));
        let qos = self.qos.iter().flat_map(|(name, qos)| {
            [("limits", &qos.limits), ("user_limits", &qos.user_limits)]
                .map(|(key, limits)| (vec!["qos", name, key], limits))
        });
        [(vec!["user_limits"], &self.user_limits)]
            .into_iter()
            .chain(users)
            .chain(accounts)
            .chain(qos)
    }

    /// Returns the declared partitions, or else one partition of all nodes. A sole partition is the
    /// default.
    pub fn resolve_partitions(&self) -> BTreeMap<Name, Partition> {
        let mut partitions = self.partitions.clone();
        if partitions.is_empty() {
            partitions.insert(DEFAULT_PARTITION.into(), Partition::default());
        }
        if partitions.len() == 1 {
            partitions.values_mut().for_each(|only| only.default = true);
        }
        partitions
    }

    /// The weight of `user` relative to the other members of `account`.
    pub fn get_user_shares(&self, account: &Name, user: &Name) -> u32 {
        let own = self.users.get(user).map(|it| it.shares).filter(|shares| *shares != 1);
        let id = self.external.select_association(account, user, None);
        own.or_else(|| self.external.associations.get(&id)?.shares).unwrap_or(1)
    }

    /// Returns `account` followed by its ancestors.
    pub fn iter_account_ancestry<'a>(
        &'a self,
        account: &'a Name,
    ) -> impl Iterator<Item = &'a Name> {
        std::iter::successors(Some(account), |name| self.accounts.get(*name)?.parent.as_ref())
    }
}
