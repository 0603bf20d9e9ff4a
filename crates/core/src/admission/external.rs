//! The access rules of an external scheduler.

use crate::accounting::Association;
use crate::policy::{AssociationId, ExternalRules, PartitionRules, PartitionState};
use crate::{AdmissionError, Entity, Job, Name, Policy};

pub(super) fn find_default_qos(job: &Job, account: &Name, policy: &Policy) -> Name {
    let default_partition = || policy.partitions.iter().find(|(_, it)| it.default).map(|it| it.0);
    let partition = job.partitions.first().or_else(default_partition);
    let external = &policy.external;
    external.find_default_qos(&external.select_association(account, &job.user, partition))
}

pub(super) fn get_requested_qos(job: &Job, account: &Name, policy: &Policy) -> Name {
    job.qos.clone().unwrap_or_else(|| find_default_qos(job, account, policy))
}

pub(super) fn check_access(
    job: &Job,
    Association { user, account, external_qos: qos, .. }: &Association,
    partition: &Name,
    policy: &Policy,
) -> Result<(), AdmissionError> {
    let external = &policy.external;
    let deny = |entity, name: &Name| {
        Err(AdmissionError::Denied { user: user.clone(), entity, name: name.clone() })
    };
    let id = external.select_association(account, user, Some(partition));
    if external.require_association && !external.associations.contains_key(&id) {
        let mut later_ids = external.associations.range(&id..).map(|(id, _)| id);
        return match later_ids.next() {
            Some(next) if (&next.account, &next.user) == (account, &id.user) => {
                deny(Entity::Partition, partition)
            }
            _ => deny(Entity::Account, account),
        };
    }
    if external.find_allowed_qos(&id).is_some_and(|allowed| !allowed.contains(qos)) {
        return deny(Entity::Qos, qos);
    }
    let Some(rules) = external.partitions.get(partition) else { return Ok(()) };
    // If the policy declares no accounts, the job's own is only a label.
    let account = job.account.as_ref().filter(|_| policy.accounts.is_empty()).unwrap_or(account);
    let partition = partition.clone();
    if !admits_groups(rules, job) {
        deny(Entity::Partition, &partition)
    } else if !admits_account(rules, account, external) {
        Err(AdmissionError::AccountNotInPartition { partition, account: account.clone() })
    } else if !passes_lists(&rules.allow_qos, &rules.deny_qos, |list| list.contains(qos)) {
        Err(AdmissionError::QosNotInPartition { partition, qos: qos.clone() })
    } else if rules.state == PartitionState::Down {
        Err(AdmissionError::PartitionDown(partition))
    } else {
        Ok(())
    }
}

fn admits_groups(rules: &PartitionRules, job: &Job) -> bool {
    rules.allow_groups.is_empty()
        || rules.exempt_users.contains(&job.user)
        || rules.allow_groups.iter().any(|group| job.groups.contains(group))
}

fn admits_account(rules: &PartitionRules, account: &Name, external: &ExternalRules) -> bool {
    let id = AssociationId::from_account(account.clone());
    passes_lists(&rules.allow_accounts, &rules.deny_accounts, |list| {
        list.contains(account)
            || !external.exact_account_lists
                && external.iter_ancestry(&id).any(|(it, _)| list.contains(&it.account))
    })
}

fn passes_lists(allowed: &[Name], denied: &[Name], is_listed: impl Fn(&[Name]) -> bool) -> bool {
    if allowed.is_empty() { denied.is_empty() || !is_listed(denied) } else { is_listed(allowed) }
}
