//! Access control: which accounts and QOS a user may use.

use std::collections::{BTreeMap, BTreeSet};

use crate::policy::{DEFAULT_ACCOUNT, DEFAULT_QOS};
use crate::{AdmissionError, Entity, Job, Name, Policy};

/// The users, groups and accounts that may use an account, QOS, partition or buy-in.
pub(crate) struct AccessList<'a> {
    pub users: &'a [Name],
    pub groups: &'a [Name],
    pub accounts: &'a [Name],
}

impl AccessList<'_> {
    pub fn is_empty(&self) -> bool {
        self.users.is_empty() && self.groups.is_empty() && self.accounts.is_empty()
    }

    /// Whether the list covers the job's user, a group of the job, or `account` or one of its
    /// ancestors.
    pub fn includes(&self, job: &Job, account: &Name, policy: &Policy) -> bool {
        self.users.iter().any(|user| *user == job.user || &**user == "*")
            || self.groups.iter().any(|group| job.groups.contains(group))
            || policy.iter_account_ancestry(account).any(|account| self.accounts.contains(account))
    }
}

impl Policy {
    /// The QOS that `job` gets if it specifies none.
    pub fn find_default_qos(&self, job: &Job) -> Name {
        let account = resolve_account(job, self).unwrap_or_else(|_| DEFAULT_ACCOUNT.into());
        super::external::find_default_qos(job, &account, self)
    }

    /// Returns `(account, is_default, allowed QOS)` for each account that the job's user may
    /// charge.
    pub fn list_memberships(&self, job: &Job) -> Vec<(Name, bool, Vec<Name>)> {
        fn collect_names<T>(declared: &BTreeMap<Name, T>, default_name: &str) -> BTreeSet<Name> {
            declared.keys().cloned().chain([default_name.into()]).collect()
        }
        let resolve_allowed_account =
            |account| resolve_account(&Job { account, ..job.clone() }, self).ok();
        let (default, all_qos) =
            (resolve_allowed_account(None), collect_names(&self.qos, DEFAULT_QOS));
        let membership = |account: Name| {
            let id = self.external.select_association(&account, &job.user, None);
            let allowed = self.external.find_allowed_qos(&id);
            let qos =
                (all_qos.iter().filter(|qos| allowed.is_none_or(|allowed| allowed.contains(qos))))
                    .filter_map(|qos| resolve_qos(job, Some(qos), &account, self).ok());
            (account.clone(), default.as_ref() == Some(&account), qos.collect())
        };
        let accounts = collect_names(&self.accounts, DEFAULT_ACCOUNT).into_iter();
        accounts
            .filter_map(|account| resolve_allowed_account(Some(account)))
            .map(membership)
            .collect()
    }
}

/// Returns the account to charge. If the policy declares no accounts, all jobs share one.
pub(super) fn resolve_account(job: &Job, policy: &Policy) -> Result<Name, AdmissionError> {
    let is_member = |name: &Name| match policy.accounts.get(name) {
        Some(account) => {
            AccessList { users: &account.users, groups: &account.groups, accounts: &[] }
                .includes(job, name, policy)
        }
        None => false,
    };
    let default = policy.users.get(&job.user).and_then(|user| user.default_account.as_ref());
    let name = match job.account.as_ref().filter(|_| !policy.accounts.is_empty()).or(default) {
        Some(name) => name.clone(),
        None => {
            let mut member_accounts = policy.accounts.keys().filter(|name| is_member(name));
            member_accounts
                .find(|name| ***name != *DEFAULT_ACCOUNT)
                .cloned()
                .unwrap_or(DEFAULT_ACCOUNT.into())
        }
    };
    let is_open = &*name == DEFAULT_ACCOUNT
        && policy
            .accounts
            .get(&name)
            .is_none_or(|account| account.users.is_empty() && account.groups.is_empty())
        // Otherwise a member could bypass their account's limits and share.
        && !policy.accounts.keys().any(is_member);
    if is_open || is_member(&name) || (default == Some(&name)) {
        Ok(name)
    } else if policy.accounts.contains_key(&name) || &*name == DEFAULT_ACCOUNT {
        Err(AdmissionError::Denied { user: job.user.clone(), entity: Entity::Account, name })
    } else {
        Err(AdmissionError::Unknown(Entity::Account, name))
    }
}

/// Returns the job's QOS. If the policy declares no QOS, all jobs use the default.
pub(super) fn resolve_qos(
    job: &Job,
    requested: Option<&Name>,
    account: &Name,
    policy: &Policy,
) -> Result<Name, AdmissionError> {
    let name =
        requested.filter(|_| !policy.qos.is_empty()).cloned().unwrap_or_else(|| DEFAULT_QOS.into());
    let Some(qos) = policy.qos.get(&name) else {
        return if &*name == DEFAULT_QOS {
            Ok(name)
        } else {
            Err(AdmissionError::Unknown(Entity::Qos, name))
        };
    };
    let access_list =
        AccessList { users: &qos.users, groups: &qos.groups, accounts: &qos.accounts };
    if access_list.is_empty() || access_list.includes(job, account, policy) {
        Ok(name)
    } else {
        Err(AdmissionError::Denied { user: job.user.clone(), entity: Entity::Qos, name })
    }
}
