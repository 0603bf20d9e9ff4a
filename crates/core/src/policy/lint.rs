//! Warnings for keys that are valid but have no effect.

use super::*;
use crate::{Cluster, GresId, Node};
use std::collections::BTreeSet;

#[derive(Default)]
struct IneffectiveKeys(Vec<ValidationError>);

impl IneffectiveKeys {
    fn add_if(&mut self, is_ineffective: bool, key: &[&str], cause: &str) {
        self.0.extend(
            is_ineffective.then(|| ValidationError::new(key, format!("has no effect, as {cause}"))),
        );
    }
}

impl PolicyFile {
    /// Returns a warning for each key that other keys, or the hardware of `cluster`, make
    /// ineffective. Keys that equal the preset's value are not reported.
    pub fn find_ineffective_keys(&self, cluster: Option<&Cluster>) -> Vec<PolicyError> {
        let (policy, mut ineffective_keys) = (&self.policy, IneffectiveKeys::default());
        let preset = policy.preset.as_deref().and_then(PolicyFile::from_preset);
        let defaults = preset.map(|file| file.policy).unwrap_or_default();
        policy.lint_ordering(&defaults, &mut ineffective_keys);
        policy.lint_billing(&defaults, cluster, &mut ineffective_keys);
        policy.lint_site(&mut ineffective_keys);
        cluster.into_iter().for_each(|it| policy.lint_gres(it, &mut ineffective_keys));
        ineffective_keys.0.into_iter().map(|warning| self.locate_error(warning)).collect()
    }

    /// Returns a warning for each user or group in the policy that fails `is_user` or `is_group`.
    pub fn find_unknown_users_and_groups(
        &self,
        is_user: fn(&str) -> bool,
        is_group: fn(&str) -> bool,
    ) -> Vec<PolicyError> {
        let (policy, mut warnings) = (&self.policy, Vec::new());
        let mut check_names =
            |key: &[&str], names: &[Name], kind: &str, exists: fn(&str) -> bool| {
                for name in names.iter().filter(|name| ***name != *"*" && !exists(name)) {
                    let cause = format!("this machine has no {kind} {name}");
                    warnings.push(self.locate_error(ValidationError::new(key, cause)));
                }
            };
        let access_lists = (policy
            .accounts
            .iter()
            .map(|(name, it)| ("accounts", name, &it.users, &it.groups)))
        .chain(policy.qos.iter().map(|(name, it)| ("qos", name, &it.users, &it.groups)))
        .chain(
            policy.partitions.iter().map(|(name, it)| ("partitions", name, &it.users, &it.groups)),
        )
        .chain(policy.buy_in.iter().map(|(name, it)| ("buy_in", name, &it.users, &it.groups)));
        for (table, name, users, groups) in access_lists {
            check_names(&[table, name, "users"], users, "user", is_user);
            check_names(&[table, name, "groups"], groups, "group", is_group);
        }
        for name in policy.users.keys() {
            check_names(&["users", name], std::slice::from_ref(name), "user", is_user);
        }
        check_names(
            &["jobs", "idle_gpus", "exempt_users"],
            &policy.jobs.idle_gpus.exempt_users,
            "user",
            is_user,
        );
        check_names(&["admin_group"], policy.admin_group.as_slice(), "group", is_group);
        warnings
    }

    /// Returns a warning if `[external]` is set, which an engine replaces with the current rules.
    pub fn lint_external_rules(&self) -> Option<PolicyError> {
        let cause = "has no effect, as the daemon reads the current rules; \
                     `slotwise import --omit-live` leaves out this table and other copies";
        let is_set = !self.policy.external.is_empty();
        is_set.then(|| self.locate_error(ValidationError::new(&["external"], cause)))
    }

    /// Returns a warning if `[jobs]` is set, which has no effect when an external scheduler
    /// launches the jobs.
    pub fn lint_local_engine_keys(&self) -> Option<PolicyError> {
        let mut ineffective_keys = IneffectiveKeys::default();
        ineffective_keys.add_if(
            self.policy.jobs != Jobs::default(),
            &["jobs"],
            "another scheduler runs the jobs",
        );
        ineffective_keys.0.pop().map(|warning| self.locate_error(warning))
    }
}

impl Policy {
    fn lint_ordering(&self, defaults: &Policy, ineffective_keys: &mut IneffectiveKeys) {
        let Priority { order, learned, multifactor } = &self.priority;
        let is_ineffective =
            *order != PriorityOrder::Learned && *learned != defaults.priority.learned;
        ineffective_keys.add_if(
            is_ineffective,
            &["priority", "learned"],
            "the order is not \"learned\"",
        );
        let is_ineffective =
            *order != PriorityOrder::Multifactor && *multifactor != defaults.priority.multifactor;
        ineffective_keys.add_if(
            is_ineffective,
            &["priority", "multifactor"],
            "the order is not \"multifactor\"",
        );

        let (configured, preset) = (&self.backfill, &defaults.backfill);
        let is_ineffective = configured.reservations == 0
            && configured.slack > 0.0
            && configured.slack != preset.slack;
        ineffective_keys.add_if(
            is_ineffective,
            &["backfill", "slack"],
            "there are no reservations",
        );
        let is_ineffective = configured.slack > 0.0 && configured.guarantee != preset.guarantee;
        ineffective_keys.add_if(is_ineffective, &["backfill", "promise"], "slack is not 0");

        let (configured, preset) = (&self.flood_control, &defaults.flood_control);
        let is_set =
            (configured.per_user, configured.per_account) != (preset.per_user, preset.per_account);
        ineffective_keys.add_if(
            is_set && !configured.enabled,
            &["flood_control"],
            "it needs `enabled = true`",
        );
    }

    fn lint_billing(
        &self,
        defaults: &Policy,
        cluster: Option<&Cluster>,
        ineffective_keys: &mut IneffectiveKeys,
    ) {
        let billing = &self.billing;
        let has_weights = *billing != Billing { combine: billing.combine, ..Billing::default() };
        let ignores_weights = billing.combine == BillingMode::Count;
        ineffective_keys.add_if(
            has_weights && ignores_weights,
            &["billing"],
            "`combine` is \"count\"",
        );
        let is_ineffective =
            !has_weights && billing.combine == BillingMode::Max && *billing != defaults.billing;
        ineffective_keys.add_if(is_ineffective, &["billing", "combine"], "no weight is set");
        let Some(cluster) = cluster else { return };
        for name in billing.gpu_models.keys() {
            let groups = cluster.nodes().iter().flat_map(|node| &node.gpus);
            let exists = groups.flat_map(|it| &it.model).any(|it| it.eq_ignore_ascii_case(name));
            ineffective_keys.add_if(
                !exists,
                &["billing", "gpu_models", name],
                "no node has that model",
            );
        }
    }

    fn lint_gres(&self, cluster: &Cluster, ineffective_keys: &mut IneffectiveKeys) {
        let configured: BTreeSet<GresId> =
            cluster.nodes().iter().flat_map(Node::iter_gres).map(|it| it.id).collect();
        let billed = self.billing.gres.keys().map(|id| (vec!["billing"], id));
        let limited = self
            .iter_limits()
            .flat_map(|(key, it)| it.gres.keys().map(move |id| (key.clone(), id)));
        for (key, id) in billed.chain(limited) {
            ineffective_keys.add_if(
                !configured.iter().any(|it| id.includes(it)),
                &[&key[..], &["gres", &id.to_string()]].concat(),
                "no node has that generic resource",
            );
        }
    }

    fn lint_site(&self, ineffective_keys: &mut IneffectiveKeys) {
        for (name, qos) in &self.qos {
            let is_ineffective = qos.preempt.is_none() && qos.grace != Qos::default().grace;
            ineffective_keys.add_if(
                is_ineffective,
                &["qos", name, "grace"],
                "the QOS is not preemptible",
            );
        }
        let accounts = self.accounts.iter().map(|(name, it)| ("accounts", name, it.shares));
        let users = self.users.iter().map(|(name, it)| ("users", name, it.shares));
        if let Some((table, name, _)) = accounts.chain(users).find(|(.., shares)| *shares != 1) {
            let is_ineffective = !self.priority.uses_fair_share();
            ineffective_keys.add_if(
                is_ineffective,
                &[table, name, "shares"],
                "the order does not read fair share",
            );
        }
    }
}
