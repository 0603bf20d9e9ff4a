//! The advance reservations in which a job may run.

use super::access::AccessList;
use crate::policy::ReservationAccess;
use crate::resolved_config::ResolvedConfig;
use crate::{Job, Name, Policy};

/// Yields the index in `config.windows` of each reservation that `job` names or, if it names none,
/// that attracts it.
pub(super) fn iter_usable_reservations<'a>(
    job: &'a Job,
    account: &'a Name,
    config: &'a ResolvedConfig,
) -> impl Iterator<Item = usize> {
    let requested = &job.request.placement().reservations;
    config.windows.iter().enumerate().filter_map(move |(index, window)| {
        let access = window.reservation.as_ref()?.attracts.as_ref();
        let is_usable = match requested.is_empty() {
            true => access.is_some_and(|access| access.admits(job, account, &config.policy)),
            false => requested.contains(&window.name),
        };
        is_usable.then_some(index)
    })
}

/// Whether `job` may run only inside a reservation. One that has no nodes confines nothing, and is
/// not among the windows.
pub(super) fn is_confined(job: &Job, config: &ResolvedConfig) -> bool {
    let requested = &job.request.placement().reservations;
    config.windows.iter().any(|window| {
        requested.contains(&window.name)
            && window.reservation.as_ref().is_some_and(|it| !it.is_flexible)
    })
}

impl ReservationAccess {
    fn admits(&self, job: &Job, account: &Name, policy: &Policy) -> bool {
        let allowed = [
            AccessList { users: &self.users, groups: &self.groups, accounts: &[] },
            AccessList { users: &[], groups: &[], accounts: &self.accounts },
        ];
        let denied =
            AccessList { users: &self.denied_users, groups: &[], accounts: &self.denied_accounts };
        allowed.iter().all(|list| list.is_empty() || list.includes(job, account, policy))
            && !denied.includes(job, account, policy)
    }
}
