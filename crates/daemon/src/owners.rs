//! Caches the owners of external jobs, because a group lookup may block on a directory server.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use slotwise_core::{Duration, Job, Name, Time};
use slotwise_model::Owner;

use crate::caller::Caller;

const GROUP_CACHE_TTL: Duration = Duration::minutes(10);

#[derive(Default)]
pub struct OwnerCache {
    by_uid: FxHashMap<u32, CachedOwner>,
}

struct CachedOwner {
    owner: Arc<Owner>,
    groups: Arc<[Name]>,
    cached_at: Time,
}

impl OwnerCache {
    /// Returns a shared copy of `owner`, and sets `job.groups` if the owner is a Unix user. Any
    /// other owner must not get the groups of a Unix user of the same name.
    pub fn resolve(&mut self, owner: Owner, job: &mut Job, now: Time) -> Arc<Owner> {
        let Some(uid) = owner.uid() else { return Arc::new(owner) };
        let look_up = |owner: Owner| CachedOwner {
            groups: Caller::look_up_groups(&owner.name),
            owner: Arc::new(owner),
            cached_at: now,
        };
        let cached = self.by_uid.entry(uid).or_insert_with(|| look_up(owner.clone()));
        if now - cached.cached_at > GROUP_CACHE_TTL {
            *cached = look_up(owner);
        } else if *cached.owner != owner {
            cached.owner = Arc::new(owner);
        }
        job.groups = cached.groups.to_vec();
        cached.owner.clone()
    }
}
