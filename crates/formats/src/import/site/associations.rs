//! Converts the associations: the account tree, its shares, and who may use which QOS.

use std::collections::{BTreeMap, BTreeSet};

use slotwise_core::Name;
use slotwise_core::policy::{AssociationId, AssociationRules, ROOT_ACCOUNT};

use super::super::builder::matches_any;
use super::super::dump::{DumpEntry, EntryKind};
use super::{Converter, Setting};
use crate::ReadError;

/// The values that stand for `Fairshare=parent`.
const FAIRSHARE_PARENT_VALUES: [&str; 2] = ["parent", "2147483647"];

impl Converter<'_> {
    /// A parent must precede its children, as it does in `sacctmgr`'s output.
    pub(super) fn convert_associations(&mut self, entries: &[&DumpEntry]) -> Result<(), ReadError> {
        for entry in entries.iter().filter(|entry| entry.kind == EntryKind::Account) {
            self.config.accounts.entry(entry.name.as_str().into()).or_default();
        }
        let mut default_accounts = BTreeMap::new();
        for entry in entries {
            if let Some(account) = entry.line.get_any(&["DefaultAccount", "DefAcct"]) {
                default_accounts.insert(&*entry.name, Name::from(account.to_lowercase()));
            }
            if entry.kind != EntryKind::UserDefaults {
                self.convert_association(entry)?;
            }
        }
        self.add_members(&default_accounts);
        Ok(())
    }

    fn convert_association(&mut self, entry: &DumpEntry) -> Result<(), ReadError> {
        let parent = entry.parent.as_deref().map(Name::from);
        if let Some(parent) = parent.as_ref().filter(|it| !self.config.accounts.contains_key(*it)) {
            let cause = format!("its parent {:?} is not an account", &**parent);
            return Err(entry.line.build_error(cause));
        }
        let (name, mut rules) = (Name::from(entry.name.as_str()), AssociationRules::default());
        let parent_id = AssociationId::from_account(parent.clone().unwrap_or(ROOT_ACCOUNT.into()));
        let id = match entry.kind {
            EntryKind::User => {
                let partition = entry.line.get("Partition").filter(|name| !name.is_empty());
                let partition = partition.map(|name| self.find_partition_name(name));
                AssociationId { user: Some(name), partition, ..parent_id.clone() }
            }
            EntryKind::Account => {
                rules.parent = parent;
                AssociationId::from_account(name)
            }
            _ => AssociationId::from_account(ROOT_ACCOUNT.into()),
        };
        for setting in Setting::iter_all(entry) {
            match &*setting.normalize_key() {
                "defacct" => {}
                "share" | "shares" if matches_any(setting.value, &FAIRSHARE_PARENT_VALUES) => {
                    self.record_omission(
                        setting,
                        "it gets one share, and is ranked by its own usage",
                    );
                }
                "share" | "shares" => rules.shares = Some(setting.parse_number()?),
                "defqos" => rules.default_qos = setting.iter_names().next(),
                "qos" | "qoslevel" => {
                    let inherited = self.config.rules.find_allowed_qos(&parent_id);
                    let allowed = apply_qos_list(setting, inherited.unwrap_or_default());
                    rules.qos = (Some(&allowed[..]) != inherited).then_some(allowed);
                }
                _ => self.convert_limit(setting, &mut rules.limits, &mut rules.max_time)?,
            }
        }
        if id.user.is_none() {
            let shares = rules.shares.take();
            if let Some(account) = self.config.accounts.get_mut(&id.account) {
                (account.parent, account.shares) = (rules.parent.clone(), shares.unwrap_or(1));
            }
        }
        self.config.rules.associations.insert(id, rules);
        Ok(())
    }

    /// Slurm's database stores names in lowercase, and `slurm.conf` need not.
    fn find_partition_name(&self, name: &str) -> Name {
        let lines = self.conf.partition_lines.iter();
        let mut declared = lines.filter_map(|line| line.get_leading_value("PartitionName"));
        declared.find(|it| it.eq_ignore_ascii_case(name)).unwrap_or(name).into()
    }

    /// Lists the users of each account, and gives each user their shares and default account.
    fn add_members(&mut self, default_accounts: &BTreeMap<&str, Name>) {
        let config = &mut self.config;
        let mut shares_by_user: BTreeMap<Name, BTreeMap<Name, u32>> = BTreeMap::new();
        for (AssociationId { account, user, .. }, rules) in &config.rules.associations {
            let Some(user) = user else { continue };
            let shares = shares_by_user.entry(user.clone()).or_default();
            if !shares.contains_key(account) {
                shares.insert(account.clone(), rules.shares.unwrap_or(1));
                config.accounts.entry(account.clone()).or_default().users.push(user.clone());
            }
        }
        let mut users_with_one_value = BTreeSet::new();
        for (user, shares) in shares_by_user {
            let default = default_accounts.get(&*user).filter(|it| shares.contains_key(*it));
            if let Some(account) = default.filter(|_| shares.len() > 1) {
                config.users.entry(user.clone()).or_default().default_account =
                    Some(account.clone());
            }
            if let [value] = Vec::from_iter(BTreeSet::from_iter(shares.into_values()))[..] {
                if value != 1 {
                    config.users.entry(user.clone()).or_default().shares = value;
                }
                users_with_one_value.insert(user);
            }
        }
        for (id, rules) in &mut config.rules.associations {
            let is_redundant = id.user.as_ref().is_some_and(|it| users_with_one_value.contains(it));
            rules.shares.take_if(|shares| is_redundant || *shares == 1);
        }
    }
}

/// Returns the sorted QOS of a list such as `normal,high`, or of `+high,-normal`, which changes the
/// `inherited` ones.
fn apply_qos_list(setting: Setting, inherited: &[Name]) -> Vec<Name> {
    let is_relative = setting.iter_names().all(|item| item.starts_with(['+', '-']));
    let mut allowed = BTreeSet::from_iter(inherited.iter().filter(|_| is_relative).cloned());
    for item in setting.iter_names() {
        match item.strip_prefix('-') {
            Some(removed) => allowed.remove(removed),
            None => allowed.insert(item.trim_start_matches('+').into()),
        };
    }
    allowed.into_iter().collect()
}
