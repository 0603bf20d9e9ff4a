//! Flood control: limits the number of eligible pending jobs per user and account.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::accounting::Association;
use crate::admission::Admission;
use crate::fair_share::MemberId;
use crate::policy::{DEFAULT_ACCOUNT, FloodControl};
use crate::{JobRef, LimitScope, Name};

#[derive(Clone, Debug)]
pub(super) struct EligibilityLimiter {
    rules: FloodControl,
    /// Number of eligible jobs, by (tier, user id).
    user_counts: FxHashMap<(i32, usize), u32>,
    account_counts: FxHashMap<(i32, Name), u32>,
    /// Ineligible jobs. Each is blocked by a user or account limit.
    backlogs: BTreeMap<(i32, MemberId), (Arc<Association>, BTreeSet<JobRef>)>,
    /// An eligible job was removed since `promote_next` last found nothing to promote.
    has_vacancy: bool,
}

impl EligibilityLimiter {
    pub fn new(rules: FloodControl) -> EligibilityLimiter {
        let (user_counts, account_counts, backlogs) = Default::default();
        EligibilityLimiter { rules, user_counts, account_counts, backlogs, has_vacancy: false }
    }

    /// Returns whether the job is eligible.
    pub fn add_job(&mut self, job: JobRef, admission: &Admission, is_exempt: bool) -> bool {
        let (tier, association) = (admission.max_tier(), &admission.association);
        let eligible = is_exempt || self.find_exhausted_scope(tier, association).is_none();
        if eligible {
            self.adjust_counts(tier, association, 1);
        } else {
            let backlog = self.backlogs.entry((tier, association.member));
            backlog.or_insert_with(|| (association.clone(), BTreeSet::new())).1.insert(job);
        }
        eligible
    }

    pub fn remove_job(&mut self, job: JobRef, admission: &Admission, eligible: bool) {
        if eligible {
            self.adjust_counts(admission.max_tier(), &admission.association, -1);
            self.has_vacancy = true;
        } else {
            self.remove_from_backlog((admission.max_tier(), admission.association.member), job);
        }
    }

    /// Makes one backlog job eligible and returns it. Within an account, the user with the fewest
    /// eligible jobs goes first.
    pub fn promote_next(&mut self) -> Option<JobRef> {
        if !std::mem::take(&mut self.has_vacancy) {
            return None;
        }
        let below_limit = self.backlogs.iter().filter(|((tier, _), (association, _))| {
            self.find_exhausted_scope(*tier, association).is_none()
        });
        let (key, (association, jobs)) =
            below_limit.min_by_key(|((tier, _), (association, jobs))| {
                (
                    self.user_counts.get(&(*tier, association.user_id)).copied().unwrap_or(0),
                    jobs.first(),
                )
            })?;
        let (key, association, job) = (*key, association.clone(), *jobs.first()?);
        self.remove_from_backlog(key, job);
        self.adjust_counts(key.0, &association, 1);
        self.has_vacancy = true;
        Some(job)
    }

    /// Returns the user or account that has reached its limit of eligible jobs, and that limit.
    pub fn find_exhausted_scope(
        &self,
        tier: i32,
        association: &Association,
    ) -> Option<(LimitScope, u32)> {
        let FloodControl { per_user, per_account, .. } = self.rules;
        if self.user_counts.get(&(tier, association.user_id)) >= Some(&per_user) {
            return Some((LimitScope::User(association.user.clone()), per_user));
        }
        let (account, limit) = (&association.account, per_account?);
        (self.account_counts.get(&(tier, account.clone())) >= Some(&limit))
            .then(|| (LimitScope::Account(account.clone()), limit))
    }

    fn adjust_counts(&mut self, tier: i32, association: &Association, delta: i32) {
        let apply = |count: &mut u32| *count = count.saturating_add_signed(delta);
        if self.rules.enabled {
            apply(self.user_counts.entry((tier, association.user_id)).or_default());
            if self.rules.per_account.is_some() && &*association.account != DEFAULT_ACCOUNT {
                apply(self.account_counts.entry((tier, association.account.clone())).or_default());
            }
        }
    }

    fn remove_from_backlog(&mut self, key: (i32, MemberId), job: JobRef) {
        if let Some((_, jobs)) = self.backlogs.get_mut(&key)
            && jobs.remove(&job)
            && jobs.is_empty()
        {
            self.backlogs.remove(&key);
        }
    }
}
