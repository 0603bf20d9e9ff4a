//! Converts Slurm's associations, QOS and partition rules. `slotwise import` calls this with files,
//! and the Slurm engine with the output of Slurm's commands.

mod associations;
mod limits;
mod partitions;
mod qos;

use std::collections::BTreeSet;
use std::fmt::Display;

use slotwise_core::Name;
use slotwise_core::policy::ExternalConfig;

use super::builder::{Omission, matches_any};
use super::dump::{DumpEntry, EntryKind};
use crate::ReadError;
use crate::slurm_conf::SlurmConf;

/// Keys that do not affect scheduling, or that identify the entry.
const DESCRIPTIVE_KEYS: [&str; 16] = [
    "Name",
    "Description",
    "Descr",
    "Organization",
    "AdminLevel",
    "Admin",
    "Coordinator",
    "Comment",
    "DefaultWCKey",
    "WCKeys",
    "ID",
    "Cluster",
    "Account",
    "User",
    "ParentName",
    "Partition",
];

/// Returns the configuration, and the settings that it does not express. Of `conf` it reads the
/// settings, partition lines, licenses and the nodes' generic resources.
pub fn convert_site(
    conf: &SlurmConf,
    entries: &[DumpEntry],
) -> Result<(ExternalConfig, Vec<Omission>), ReadError> {
    let mut converter = Converter {
        conf,
        enforcement: Enforcement::from_conf(conf),
        config: ExternalConfig { licenses: conf.licenses.clone(), ..ExternalConfig::default() },
        omissions: Vec::new(),
    };
    let cluster = conf.get_setting("ClusterName");
    let is_local = |entry: &&DumpEntry| {
        entry.line.get("Cluster").zip(cluster).is_none_or(|(own, name)| matches_any(own, &[name]))
    };
    let (qos_entries, association_entries): (Vec<_>, Vec<_>) =
        entries.iter().filter(is_local).partition(|entry| entry.kind == EntryKind::Qos);
    converter.convert_associations(&association_entries)?;
    converter.convert_qos(&qos_entries)?;
    converter.convert_partitions()?;
    converter.declare_named_qos(!qos_entries.is_empty());
    converter.remove_unenforced_rules(entries.first());
    Ok((converter.config, converter.omissions))
}

/// What `AccountingStorageEnforce` turns on.
#[derive(Clone, Copy)]
struct Enforcement {
    associations: bool,
    limits: bool,
    qos: bool,
}

impl Enforcement {
    const KEY: &str = "AccountingStorageEnforce";

    fn from_conf(conf: &SlurmConf) -> Enforcement {
        let has_any = |options: &[&str]| conf.has_item(Enforcement::KEY, options);
        let (limits, qos) = (has_any(&["limits", "safe", "all", "2"]), has_any(&["qos", "all"]));
        let associations = limits || qos || has_any(&["associations", "wckeys", "1"]);
        Enforcement { associations, limits, qos }
    }
}

struct Converter<'a> {
    conf: &'a SlurmConf,
    enforcement: Enforcement,
    config: ExternalConfig,
    omissions: Vec<Omission>,
}

/// One `key=value` of an entry.
#[derive(Clone, Copy)]
struct Setting<'a> {
    entry: &'a DumpEntry,
    key: &'a str,
    value: &'a str,
}

impl<'a> Setting<'a> {
    /// The settings of `entry` that have a value and may affect scheduling.
    fn iter_all(entry: &'a DumpEntry) -> impl Iterator<Item = Setting<'a>> {
        let settings = entry.line.pairs.iter().map(|(key, value)| Setting { entry, key, value });
        settings.filter(|it| {
            !matches_any(it.key, &DESCRIPTIVE_KEYS) && !matches_any(it.value, &["", "-1"])
        })
    }

    /// One spelling for each key of a dump and its column heading.
    fn normalize_key(&self) -> String {
        let spellings = [
            ("peruser", "pu"),
            ("peraccount", "pa"),
            ("perjob", ""),
            ("submitjobs", "submit"),
            ("wallduration", "wall"),
            ("fairshare", "share"),
            ("default", "def"),
            ("account", "acct"),
        ];
        let key = self.key.to_ascii_lowercase();
        spellings.iter().fold(key, |key, (long, short)| key.replace(long, short))
    }

    /// The names in a list. Slurm's database stores them in lowercase.
    fn iter_names(&self) -> impl Iterator<Item = Name> {
        let items = self.value.split(',').map(str::trim).filter(|item| !item.is_empty());
        items.map(|item| item.to_lowercase().into())
    }

    fn parse_number<T: std::str::FromStr>(&self) -> Result<T, ReadError> {
        self.parse(|value| value.parse().map_err(|_| format!("{value:?} is not a number in range")))
    }

    fn parse<T, E: Display>(&self, parse: impl Fn(&str) -> Result<T, E>) -> Result<T, ReadError> {
        parse(self.value)
            .map_err(|cause| self.entry.line.build_error(format!("{}: {cause}", self.key)))
    }
}

impl Converter<'_> {
    fn record_omission(&mut self, Setting { entry, key, value }: Setting, reason: &str) {
        let setting = format!("{key}={value} of {}", entry.name);
        self.omissions.push(Omission::new(&entry.line, setting, reason));
    }

    /// Declares each QOS that the rules name but no entry describes.
    fn declare_named_qos(&mut self, has_qos_entries: bool) {
        let rules = &self.config.rules;
        let of_associations = rules
            .associations
            .values()
            .flat_map(|it| it.qos.iter().flatten().chain(&it.default_qos));
        let of_partitions =
            rules.partitions.values().flat_map(|it| it.allow_qos.iter().chain(&it.deny_qos));
        let names: BTreeSet<Name> = of_associations.chain(of_partitions).cloned().collect();
        for name in names {
            if !has_qos_entries || self.config.qos.contains_key(&name) {
                self.config.qos.entry(name).or_insert_with(qos::build_open_qos);
            }
        }
    }

    fn remove_unenforced_rules(&mut self, first_entry: Option<&DumpEntry>) {
        let rules = &mut self.config.rules;
        rules.require_association = self.enforcement.associations && !rules.associations.is_empty();
        let mut unenforced = Vec::new();
        if !self.enforcement.qos {
            let mut lists = rules.associations.values().filter_map(|it| it.qos.as_ref());
            let allows_all = |list: &Vec<Name>| self.config.qos.keys().all(|it| list.contains(it));
            if !lists.all(allows_all) {
                unenforced.push(("the associations' lists of QOS", "qos"));
            }
            rules.remove_qos_lists();
        }
        if !self.enforcement.limits && rules.remove_accounting_limits() {
            unenforced.push(("the limits of associations and QOS", "limits"));
        }
        for ((setting, option), entry) in unenforced.into_iter().zip(first_entry.iter().cycle()) {
            let reason = format!("Slurm ignores them too: {} lacks `{option}`", Enforcement::KEY);
            self.omissions.push(Omission::new(&entry.line, setting, reason));
        }
    }
}
