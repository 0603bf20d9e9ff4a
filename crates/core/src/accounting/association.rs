//! Associations: a user, an account and a QOS, with their resolved rules.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::fair_share::{FairShareTree, MemberId};
use crate::limits::{LimitSet, LimitTracker};
use crate::policy::Qos;
use crate::{Name, Policy};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AssociationKey {
    pub user: Name,
    pub account: Name,
    pub qos: Name,
    /// The QOS in the external scheduler. It differs from `qos` for a job that was routed to the
    /// interactive pool.
    pub external_qos: Name,
}

#[derive(Debug)]
pub(crate) struct Association {
    pub id: usize,
    pub user: Name,
    /// Dense index of the user, shared by all of the user's associations.
    pub user_id: usize,
    pub account: Name,
    pub qos: Name,
    pub external_qos: Name,
    pub rules: Qos,
    pub member: MemberId,
    /// The limits in a partition that has no external rules.
    limits: Arc<LimitSet>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct AssociationTable {
    associations: FxHashMap<AssociationKey, Arc<Association>>,
    user_ids: FxHashMap<Name, usize>,
    /// By association id and partition.
    partition_limits: FxHashMap<(usize, Name), Arc<LimitSet>>,
}

impl AssociationTable {
    /// Iterates over user names and ids in arbitrary order.
    pub fn users(&self) -> impl Iterator<Item = (&Name, usize)> {
        self.user_ids.iter().map(|(user, id)| (user, *id))
    }

    pub fn get_or_assign_user_id(&mut self, user: &Name) -> usize {
        let next_id = self.user_ids.len();
        *self.user_ids.entry(user.clone()).or_insert(next_id)
    }

    pub fn get_or_insert(
        &mut self,
        key: AssociationKey,
        policy: &Policy,
        fair_share: &mut FairShareTree,
        limit_tracker: &mut LimitTracker,
    ) -> Arc<Association> {
        if let Some(association) = self.associations.get(&key) {
            return association.clone();
        }
        let AssociationKey { user, account, qos, external_qos } = key.clone();
        let association = Arc::new(Association {
            id: self.associations.len(),
            user_id: self.get_or_assign_user_id(&user),
            member: fair_share.get_or_insert_member(&account, &user, policy),
            limits: Arc::new(LimitSet::new(&key, None, policy, limit_tracker)),
            rules: policy.qos.get(&qos).cloned().unwrap_or_default(),
            user,
            account,
            qos,
            external_qos,
        });
        self.associations.insert(key, association.clone());
        association
    }

    pub fn get_or_insert_limits(
        &mut self,
        association: &Association,
        partition: Option<&Name>,
        policy: &Policy,
        limit_tracker: &mut LimitTracker,
    ) -> Arc<LimitSet> {
        let Some(partition) = partition.filter(|_| !policy.external.is_empty()) else {
            return association.limits.clone();
        };
        let resolve_limits = || {
            let key = AssociationKey {
                user: association.user.clone(),
                account: association.account.clone(),
                qos: association.qos.clone(),
                external_qos: association.external_qos.clone(),
            };
            Arc::new(LimitSet::new(&key, Some(partition), policy, limit_tracker))
        };
        let entry = self.partition_limits.entry((association.id, partition.clone()));
        entry.or_insert_with(resolve_limits).clone()
    }
}
