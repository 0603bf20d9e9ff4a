//! Redacts from replies the data that the site hides from the caller.

use slotwise_api::PendingJobReport;
use slotwise_core::insight::ExcludedNodeCounts;
use slotwise_core::{Name, NodeCounts, PendingReason, Policy, ReservationOwner};
use slotwise_engine::Visibility;

const PRIVATE_NAME: &str = "(private)";

pub fn redact_owner(owner: &mut ReservationOwner, visibility: Visibility) {
    match owner {
        ReservationOwner::Job(_) if visibility.private_jobs => *owner = ReservationOwner::Private,
        ReservationOwner::Maintenance(name) | ReservationOwner::AdvanceReservation(name)
            if visibility.private_reservations =>
        {
            *name = PRIVATE_NAME.into()
        }
        _ => {}
    }
}

fn redact_node_counts(counts: &mut NodeCounts, visibility: Visibility) {
    if visibility.private_nodes {
        *counts = NodeCounts { needed: counts.needed, ..NodeCounts::default() };
    }
    if let Some(scarce) = counts.scarce.as_mut().filter(|_| visibility.private_jobs) {
        scarce.holder = None;
    }
}

pub fn redact_reason(reason: &mut PendingReason, visibility: Visibility) {
    match reason {
        PendingReason::Maintenance { name, .. } if visibility.private_reservations => {
            *name = PRIVATE_NAME.into();
        }
        PendingReason::Priority { nodes, blocking_reservation: reservations } => {
            redact_node_counts(nodes, visibility);
            reservations
                .iter_mut()
                .for_each(|reservation| redact_owner(&mut reservation.owner, visibility));
        }
        PendingReason::NodesUnavailable { nodes }
        | PendingReason::Resources { nodes }
        | PendingReason::NotEligible { nodes, .. } => redact_node_counts(nodes, visibility),
        _ => {}
    }
}

pub fn redact_report(
    PendingJobReport { diagnosis, similar_waits, .. }: &mut PendingJobReport,
    visibility: Visibility,
) {
    if visibility.private_jobs {
        (diagnosis.root, diagnosis.ahead, *similar_waits) = (None, None, None);
    }
    if visibility.private_usage {
        diagnosis.ahead.iter_mut().for_each(|ahead| ahead.crossover = None);
    }
    if visibility.private_nodes {
        diagnosis.excluded_nodes = ExcludedNodeCounts::default();
    }
    redact_node_counts(&mut diagnosis.nodes, visibility);
    let roots = diagnosis.root.iter_mut().flat_map(|root| &mut root.reason);
    diagnosis.rules.iter_mut().chain(roots).for_each(|reason| redact_reason(reason, visibility));
    let window_owners = diagnosis.blocked_windows.iter_mut().map(|window| &mut window.owner);
    let reservation_owners = diagnosis
        .blocking_reservation
        .iter_mut()
        .map(|reservation_owners| &mut reservation_owners.owner);
    reservation_owners.chain(window_owners).for_each(|owner| redact_owner(owner, visibility));
}

/// The policy needs redaction because it includes the external scheduler's accounts, partitions and
/// reservations.
pub fn redact_policy(mut policy: Policy, caller_name: &Name, visibility: Visibility) -> Policy {
    if visibility.private_usage {
        let is_caller = |user: &Name| user == caller_name || &**user == "*";
        policy.users.retain(|user, _| is_caller(user));
        policy.external.associations.retain(|id, _| id.user.as_ref().is_some_and(is_caller));
        policy.accounts.retain(|_, account| {
            account.users.retain(is_caller);
            account.parent = None;
            !account.users.is_empty()
        });
    }
    if visibility.private_nodes {
        policy.partitions.values_mut().for_each(|partition| partition.nodes = None);
        policy.buy_in.clear();
    }
    if visibility.private_nodes || visibility.private_reservations {
        policy.maintenance.clear();
    }
    policy
}
