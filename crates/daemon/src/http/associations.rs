//! Lists the accounts and QOS that each user may use.

use std::collections::BTreeSet;

use slotwise_api::{ApiError, Association, limits};
use slotwise_core::{Job, Name, Policy};

use crate::caller::Caller;

/// Looks up users, so it may block on a directory server.
pub fn list_associations(
    policy: &Policy,
    caller: &Caller,
    users: Vec<Name>,
) -> Result<Vec<Association>, ApiError> {
    let limit = limits::MAX_NAMED_USERS;
    if users.len() > limit {
        return Err(ApiError::TooLarge { what: "the list of users".into(), limit });
    }
    let mut users = BTreeSet::from_iter(users);
    if users.is_empty() {
        let members = policy.accounts.values().flat_map(|account| &account.users);
        let configured_users = members.chain(policy.users.keys()).filter(|user| &***user != "*");
        users.extend(configured_users.chain([caller.name()]).cloned());
    }
    let list_for_user = |user: Name| {
        let is_caller = user == *caller.name();
        let groups = if is_caller { caller.groups.clone() } else { Caller::look_up_groups(&user) };
        let job = Job { user: user.clone(), groups: groups.to_vec(), ..Job::default() };
        policy.list_memberships(&job).into_iter().map(move |(account, is_default, qos)| {
            Association { user: user.clone(), account, is_default, qos }
        })
    };
    Ok(users.into_iter().flat_map(list_for_user).collect())
}
