//! Semantic validation of a policy that parsed successfully.

use std::collections::BTreeMap;

use super::*;
use crate::{Cluster, Duration, Name};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {cause}", key.join("."))]
pub struct ValidationError {
    /// The path of the invalid key, such as `accounts`, `lab`, `parent`.
    pub key: Vec<String>,
    pub cause: String,
}

impl ValidationError {
    pub fn new(key: &[&str], cause: impl Into<String>) -> ValidationError {
        ValidationError {
            key: key.iter().map(|&part| part.to_owned()).collect(),
            cause: cause.into(),
        }
    }
}

type ValidationResult = Result<(), ValidationError>;

fn require(condition: bool, key: &[&str], cause: impl Into<String>) -> ValidationResult {
    if condition { Ok(()) } else { Err(ValidationError::new(key, cause)) }
}

fn require_non_negative(value: f64, key: &[&str]) -> ValidationResult {
    require(value.is_finite() && value >= 0.0, key, "must be a number that is 0 or more")
}

fn require_positive(duration: Option<Duration>, key: &[&str]) -> ValidationResult {
    require(duration != Some(Duration::ZERO), key, "must be longer than 0 s")
}

fn require_declared<T>(
    names: &[Name],
    declared: &BTreeMap<Name, T>,
    implicit_name: &str,
    key: &[&str],
) -> ValidationResult {
    match names.iter().find(|name| !declared.contains_key(*name) && ***name != *implicit_name) {
        Some(name) => {
            Err(ValidationError::new(key, format!("{name:?} is not declared", name = &**name)))
        }
        None => Ok(()),
    }
}

fn require_nodes_exist(
    nodes: Option<&NodeList>,
    cluster: &Cluster,
    key: &[&str],
) -> ValidationResult {
    let Some(NodeList(names)) = nodes else { return Ok(()) };
    match names.iter().find(|name| cluster.find_node(name).is_none()) {
        Some(name) => Err(ValidationError::new(key, format!("the cluster has no node {name}"))),
        None => Ok(()),
    }
}

impl Policy {
    pub fn validate(&self, cluster: &Cluster) -> ValidationResult {
        self.validate_ordering()?;
        self.validate_billing()?;
        self.validate_licenses()?;
        self.validate_accounts()?;
        self.validate_qos()?;
        self.validate_external()?;
        self.validate_jobs()?;
        let cause = format!(
            "must be from {} to {}",
            Steering::LEASE_RANGE.start(),
            Steering::LEASE_RANGE.end()
        );
        require(Steering::LEASE_RANGE.contains(&self.steering.lease), &["slurm", "lease"], cause)?;
        self.validate_partitions(cluster)?;
        self.validate_buy_in(cluster)?;
        self.reserve.iter().try_for_each(|pool| self.validate_interactive_pool(pool, cluster))?;
        self.maintenance.iter().try_for_each(|(name, window)| window.validate(name, cluster))
    }

    fn validate_jobs(&self) -> ValidationResult {
        let Jobs { prolog, epilog, idle_gpus, .. } = &self.jobs;
        for (key, hook) in [("prolog", prolog), ("epilog", epilog)] {
            let is_absolute = hook.as_ref().is_none_or(|path| path.is_absolute());
            require(is_absolute, &["jobs", key], "must be a path that starts with /")?;
        }
        let warns_first = idle_gpus.cancel_after.is_none_or(|limit| limit > idle_gpus.warn_after);
        require(
            warns_first,
            &["jobs", "idle_gpus", "cancel_after"],
            "must be longer than warn_after",
        )
    }

    fn validate_ordering(&self) -> ValidationResult {
        let Priority { learned, multifactor, .. } = &self.priority;
        for (order, key, weight) in [
            ("learned", "fair_share", learned.fair_share),
            ("learned", "age", learned.age),
            ("learned", "run_time", learned.run_time),
            ("multifactor", "fair_share", multifactor.fair_share),
            ("multifactor", "age", multifactor.age),
            ("multifactor", "size", multifactor.size.abs()),
        ] {
            require_non_negative(weight, &["priority", order, key])?;
        }
        require_positive(Some(multifactor.max_age), &["priority", "multifactor", "max_age"])?;

        require_non_negative(self.backfill.slack, &["backfill", "slack"])?;
        require_positive(Some(self.fair_share.half_life), &["fair_share", "half_life"])?;
        let FloodControl { per_user, per_account, .. } = self.flood_control;
        let cause = "must be at least 1; `enabled = false` turns flood control off";
        require(per_user > 0, &["flood_control", "per_user"], cause)?;
        require(per_account != Some(0), &["flood_control", "per_account"], cause)
    }

    fn validate_billing(&self) -> ValidationResult {
        let Billing { cpu, memory_gb, gpu, ref gpu_models, .. } = self.billing;
        for (key, weight) in [("cpu", cpu), ("memory_gb", memory_gb), ("gpu", gpu)] {
            require_non_negative(weight.unwrap_or(0.0), &["billing", key])?;
        }
        for (table, weights) in [("gpu_models", gpu_models), ("licenses", &self.billing.licenses)] {
            for (name, weight) in weights {
                require_non_negative(*weight, &["billing", table, name])?;
            }
        }
        self.billing.gres.iter().try_for_each(|(id, weight)| {
            require_non_negative(*weight, &["billing", "gres", &id.to_string()])
        })
    }

    fn validate_licenses(&self) -> ValidationResult {
        for name in self.licenses.keys() {
            require(
                is_valid_license_name(name),
                &["licenses", name],
                "must be a name with no space and none of `:,;|*=`",
            )?;
        }
        let billed = [(vec!["billing"], Vec::from_iter(self.billing.licenses.keys().cloned()))];
        let limited =
            self.iter_limits().map(|(key, it)| (key, it.licenses.keys().cloned().collect()));
        billed.into_iter().chain(limited).try_for_each(|(key, names)| {
            require_declared(&names, &self.licenses, "", &[&key[..], &["licenses"]].concat())
        })
    }

    fn validate_accounts(&self) -> ValidationResult {
        for (name, account) in &self.accounts {
            let key = ["accounts", name, "parent"];
            require_declared(account.parent.as_slice(), &self.accounts, DEFAULT_ACCOUNT, &key)?;
            let depth = self.iter_account_ancestry(name).take(MAX_ACCOUNT_DEPTH + 1).count();
            let cause = format!("parents form a loop, or nest more than {MAX_ACCOUNT_DEPTH} deep");
            require(depth <= MAX_ACCOUNT_DEPTH, &key, cause)?;
        }
        self.users.iter().try_for_each(|(name, user)| {
            let key = ["users", name, "default_account"];
            require_declared(user.default_account.as_slice(), &self.accounts, DEFAULT_ACCOUNT, &key)
        })
    }

    fn validate_qos(&self) -> ValidationResult {
        self.qos.iter().try_for_each(|(name, qos)| {
            let key = |last| ["qos", name, last];
            require_declared(&qos.accounts, &self.accounts, DEFAULT_ACCOUNT, &key("accounts"))?;
            let entry_count = qos.users.len() + qos.groups.len() + qos.accounts.len();
            let cause =
                "lists no users, groups or accounts; `users = [\"*\"]` opens it to everyone";
            require(entry_count > 0 || **name == *DEFAULT_QOS, &["qos", name], cause)?;
            require(qos.priority.is_finite(), &key("priority"), "must be a number")?;
            require(qos.grace <= Duration::days(1), &key("grace"), "must be at most 1 d")?;
            require_positive(qos.max_time, &key("max_time"))?;
            require_non_negative(qos.charge, &key("charge"))
        })
    }

    fn validate_external(&self) -> ValidationResult {
        for id in self.external.associations.keys() {
            let name = String::from(id.clone());
            let key = ["external", "associations", &name, "parent"];
            let depth = self.external.iter_ancestry(id).filter(|(id, _)| id.user.is_none()).count();
            let cause = format!("parents form a loop, or nest more than {MAX_ACCOUNT_DEPTH} deep");
            require(depth <= MAX_ACCOUNT_DEPTH + 1, &key, cause)?;
        }
        self.external.qos.iter().try_for_each(|(name, rules)| {
            let factors =
                [("usage_factor", rules.usage_factor), ("limit_factor", rules.limit_factor)];
            factors.into_iter().try_for_each(|(key, factor)| {
                require_non_negative(factor.unwrap_or(1.0), &["external", "qos", name, key])
            })
        })
    }

    fn validate_partitions(&self, cluster: &Cluster) -> ValidationResult {
        let mut default = None;
        for (name, partition) in &self.partitions {
            let key = |last| ["partitions", name, last];
            require_nodes_exist(partition.nodes.as_ref(), cluster, &key("nodes"))?;
            require_declared(
                &partition.accounts,
                &self.accounts,
                DEFAULT_ACCOUNT,
                &key("accounts"),
            )?;
            require_declared(&partition.qos, &self.qos, DEFAULT_QOS, &key("qos"))?;
            require_positive(partition.max_time, &key("max_time"))?;
            require_positive(partition.default_time, &key("default_time"))?;
            let is_within_max_time =
                partition.default_time <= partition.max_time.or(Some(Duration::MAX));
            require(is_within_max_time, &key("default_time"), "is longer than max_time")?;
            if let Some(other) = partition.default.then(|| default.replace(name)).flatten() {
                return Err(ValidationError::new(
                    &key("default"),
                    format!("{other} is the default too"),
                ));
            }
        }
        Ok(())
    }

    fn validate_buy_in(&self, cluster: &Cluster) -> ValidationResult {
        let mut owners = BTreeMap::new();
        for (name, buy_in) in &self.buy_in {
            let key = |last| ["buy_in", name, last];
            require(!buy_in.nodes.0.is_empty(), &key("nodes"), "lists no nodes")?;
            require_nodes_exist(Some(&buy_in.nodes), cluster, &key("nodes"))?;
            require_declared(&buy_in.accounts, &self.accounts, DEFAULT_ACCOUNT, &key("accounts"))?;
            let sources = buy_in.guests_from.as_deref().unwrap_or_default();
            let implicit_name = if self.partitions.is_empty() { DEFAULT_PARTITION } else { "" };
            require_declared(sources, &self.partitions, implicit_name, &key("guests_from"))?;
            let entry_count = buy_in.users.len() + buy_in.groups.len() + buy_in.accounts.len();
            require(
                entry_count > 0,
                &["buy_in", name],
                "lists no users, groups or accounts as owners",
            )?;
            for node in &buy_in.nodes.0 {
                if let Some(other) = owners.insert(node, name).filter(|other| *other != name) {
                    return Err(ValidationError::new(
                        &key("nodes"),
                        format!("{other} owns {node} too"),
                    ));
                }
            }
        }
        Ok(())
    }

    fn validate_interactive_pool(
        &self,
        pool: &InteractivePoolPolicy,
        cluster: &Cluster,
    ) -> ValidationResult {
        let key = |last| ["reserve", last];
        require_declared(std::slice::from_ref(&pool.qos), &self.qos, "", &key("qos"))?;
        require_nodes_exist(pool.nodes.as_ref(), cluster, &key("nodes"))?;
        require_positive(pool.max_time, &key("max_time"))?;
        require(pool.per_user != Some(0), &key("per_user"), "must be at least 1")?;
        for (name, buy_in) in &self.buy_in {
            let mut listed = pool.nodes.iter().flat_map(|list| &list.0);
            if let Some(node) = listed.find(|node| buy_in.nodes.0.contains(node)) {
                return Err(ValidationError::new(&key("nodes"), format!("{name} owns {node}")));
            }
        }
        let (unit, capacity) = pool.compute_capacity(self, cluster);
        let size = pool.size.resolve(capacity);
        let cause = format!("must be from 1 to the {capacity} {unit} of its nodes");
        require((1..=capacity).contains(&size), &key("size"), cause)?;
        let ceiling = pool.ceiling.map_or(size, |ceiling| ceiling.resolve(capacity));
        require(ceiling >= size, &key("ceiling"), format!("is less than the size of {size}"))?;
        let has_preemptible_qos = self.qos.values().any(|qos| qos.preempt.is_some());
        require(has_preemptible_qos || !pool.lend, &key("lend"), "no QOS is preemptible")?;
        let preemptible = self.qos.get(&pool.qos).is_some_and(|qos| qos.preempt.is_some());
        require(!preemptible, &key("qos"), "must not be preemptible")
    }
}

impl Maintenance {
    pub fn validate(&self, name: &str, cluster: &Cluster) -> ValidationResult {
        require_nodes_exist(self.nodes.as_ref(), cluster, &["maintenance", name, "nodes"])?;
        require(self.start.0 < self.end.0, &["maintenance", name, "end"], "is not after the start")
    }
}
