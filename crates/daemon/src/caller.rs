//! The caller's identity. It comes from the kernel and the user database, never from a request.

use std::ffi::CString;
use std::sync::Arc;

use nix::unistd::{Gid, Group, Uid, User, getgrouplist};
use rustix::fs::{Access, access};
use slotwise_core::policy::{Jobs, PolicyError, ValidationError};
use slotwise_core::{Name, PolicyFile};
use slotwise_model::{Owner, UnixIds};

#[derive(Clone, Debug)]
pub struct Caller {
    pub uid: u32,
    pub gid: u32,
    /// The owner of the jobs that the caller submits.
    pub owner: Arc<Owner>,
    /// The names of all the caller's groups.
    pub groups: Arc<[Name]>,
    /// Set if the caller is a process on this machine.
    pub pid: Option<u32>,
}

impl Caller {
    /// May block on a directory server. A user who is not in the user database is named by `uid`.
    pub fn look_up(uid: u32, gid: u32) -> nix::Result<Caller> {
        let user = User::from_uid(Uid::from_raw(uid))?;
        let mut gids = vec![gid];
        if let Some(user) = &user {
            let name = CString::new(user.name.as_str()).unwrap_or_default();
            let supplementary_gids = getgrouplist(&name, user.gid)?;
            gids.extend(
                supplementary_gids.iter().map(|other| other.as_raw()).filter(|&other| other != gid),
            );
        }
        let groups =
            gids.iter().copied().map(get_group_name).collect::<nix::Result<Arc<[Name]>>>()?;
        let name = user.map_or_else(|| uid.to_string(), |user| user.name).into();
        let unix = Some(UnixIds { uid, gid, group: groups[0].clone(), gids });
        Ok(Caller { uid, gid, owner: Arc::new(Owner { name, unix }), groups, pid: None })
    }

    /// Returns the groups of user `name`, or none if there is no such user.
    pub(crate) fn look_up_groups(name: &str) -> Arc<[Name]> {
        let user = User::from_name(name).ok().flatten();
        let caller =
            user.and_then(|user| Caller::look_up(user.uid.as_raw(), user.gid.as_raw()).ok());
        caller.map(|caller| caller.groups).unwrap_or_default()
    }

    pub fn name(&self) -> &Name {
        &self.owner.name
    }
}

/// Reports the users, groups and hook programs that `file` names but this machine lacks. May block
/// on a directory server.
pub fn find_missing_references(file: &PolicyFile) -> Vec<PolicyError> {
    let mut errors = file.find_unknown_users_and_groups(
        |name| !matches!(User::from_name(name), Ok(None)),
        |name| !matches!(Group::from_name(name), Ok(None)),
    );
    let Jobs { prolog, epilog, .. } = &file.policy.jobs;
    for (key, hook) in [("prolog", prolog), ("epilog", epilog)] {
        if let Some(Err(error)) = hook.as_ref().map(|hook| access(hook, Access::EXEC_OK)) {
            let cause = format!("it cannot be run: {error}");
            errors.push(file.locate_error(ValidationError::new(&["jobs", key], cause)));
        }
    }
    errors
}

fn get_group_name(gid: u32) -> nix::Result<Name> {
    let group = Group::from_gid(Gid::from_raw(gid))?;
    Ok(group.map_or_else(|| gid.to_string(), |group| group.name).into())
}
