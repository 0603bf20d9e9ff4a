//! What the caller of a request may see and do.

use slotwise_api::ApiError;
use slotwise_core::{Name, Policy};
use slotwise_engine::Visibility;
use slotwise_store::JobRecord;

use crate::caller::Caller;
use crate::error::ApiResult;
use crate::selection::JobSelector;

/// A caller, with the permissions that the current policy grants.
pub struct Requester {
    caller: Caller,
    is_admin: bool,
    visibility: Visibility,
}

impl Requester {
    /// Admins are root, the daemon's own user, and the members of the policy's `admin_group`.
    pub fn new(caller: Caller, policy: &Policy, site_visibility: Visibility) -> Requester {
        let is_admin = [0, rustix::process::geteuid().as_raw()].contains(&caller.uid)
            || policy.admin_group.as_ref().is_some_and(|group| caller.groups.contains(group));
        let visibility = if is_admin { Visibility::default() } else { site_visibility };
        Requester { caller, is_admin, visibility }
    }

    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    pub fn name(&self) -> &Name {
        self.caller.name()
    }

    pub fn is_admin(&self) -> bool {
        self.is_admin
    }

    /// The data that is hidden from this caller.
    pub fn visibility(&self) -> Visibility {
        self.visibility
    }

    /// Nobody owns a job whose owner has no uid.
    pub fn owns(&self, record: &JobRecord) -> bool {
        record.metadata.owner.has_uid(self.caller.uid)
    }

    pub fn can_see(&self, record: &JobRecord) -> bool {
        !self.visibility.private_jobs || self.owns(record)
    }

    pub fn restrict_to_visible(&self, selector: &mut JobSelector) {
        selector.restricted_uid = self.visibility.private_jobs.then_some(self.caller.uid);
    }

    pub fn require_admin(&self, operation: &str) -> ApiResult<()> {
        let build_error = || ApiError::Forbidden(format!("only an admin may {operation}"));
        self.is_admin.then_some(()).ok_or_else(build_error)
    }

    pub fn require_owner(&self, record: &JobRecord) -> ApiResult<()> {
        if self.owns(record) { Ok(()) } else { self.require_admin("change another user's job") }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use slotwise_api::Filter;
    use slotwise_core::{Job, ResolvedJob};
    use slotwise_model::Owner;
    use slotwise_store::JobMetadata;

    use super::*;

    fn build_requester(uid: u32) -> Requester {
        let owner = Arc::new(Owner::from_unix_user("alice".into(), uid, uid, "users".into()));
        let caller = Caller { uid, gid: uid, owner, groups: Arc::default(), pid: None };
        let visibility = Visibility { private_jobs: true, ..Visibility::default() };
        Requester::new(caller, &Policy::default(), visibility)
    }

    fn build_record(owner: Arc<Owner>) -> JobRecord {
        let resolved = ResolvedJob {
            account: Name::default(),
            qos: Name::default(),
            partitions: Vec::new(),
            time_limit: None,
            per_node: Default::default(),
        };
        let metadata = JobMetadata { owner, details: Arc::default(), batch: true, resolved };
        JobRecord::new(Arc::new(Job::default()), Arc::new(metadata))
    }

    #[test]
    fn job_without_uid_belongs_to_neither_root_nor_a_user_of_the_same_name() {
        let (alice, root) = (build_requester(71_501), build_requester(0));
        let own = build_record(alice.caller().owner.clone());
        let without_uid = build_record(Arc::new(Owner { name: "alice".into(), unix: None }));
        assert!(!root.owns(&without_uid) && root.can_see(&without_uid));
        assert!(alice.can_see(&own) && !alice.can_see(&without_uid));
        assert!(alice.require_owner(&own).is_ok() && alice.require_owner(&without_uid).is_err());

        let mut selector = JobSelector::new(Filter::default()).unwrap();
        alice.restrict_to_visible(&mut selector);
        assert!(selector.matches(&own) && !selector.matches(&without_uid));
    }
}
