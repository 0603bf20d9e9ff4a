//! Builds a policy file: tables of keys, each with a comment that names its source setting.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use slotwise_core::Duration;
use toml::Value;

use super::ImportResult;
use crate::ReadError;
use crate::slurm_conf::Line;

const FILE_HEADER: &str = "\
# Made by `slotwise import`. It models Slurm's own scheduling, so that a replay can be compared with
# the recorded history. To let Slotwise choose the order instead, remove `preset` and the tables
# on priority, backfill and flood control. Nodes are not listed here: each engine finds its own.
";
const LIVE_TABLES_NOTE: &str = "\
# For a daemon on the Slurm cluster, use `--omit-live`: it reads partitions, accounts, QOS, limits
# and licenses from Slurm, and the copies here would go out of date.
";
const NO_LIVE_TABLES_NOTE: &str = "\
# Partitions, accounts, QOS, limits and licenses are left out: the daemon reads them from Slurm.
";
const LIVE_SECTIONS: [&str; 6] = ["licenses", "partitions", "qos", "accounts", "users", "external"];

const OMISSIONS_HEADING: &str = "# Not carried over, or not exactly:";
const OMISSION_PREFIX: &str = "# - ";

/// The reason for a setting that describes the cluster, and that a replay reads from `slurm.conf`.
pub(super) const NOT_IN_POLICY: &str = "not part of a policy; `replay --slurm-conf` models it";

/// Tables are sorted in this order, then by name.
const SECTION_ORDER: [&str; 12] = [
    "priority",
    "backfill",
    "flood_control",
    "fair_share",
    "licenses",
    "billing",
    "partitions",
    "qos",
    "user_limits",
    "accounts",
    "users",
    "external",
];

/// A setting that was not imported, or was imported only approximately.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Omission {
    /// The file name and line number, as `file:line`.
    pub location: String,
    pub setting: String,
    pub reason: String,
}

impl Omission {
    pub(super) fn new(
        line: &Line,
        setting: impl fmt::Display,
        reason: impl fmt::Display,
    ) -> Omission {
        let file = line.path.as_ref().and_then(|path| path.file_name()).unwrap_or_default();
        let location = format!("{}:{}", file.display(), line.number.unwrap_or_default());
        Omission { location, setting: setting.to_string(), reason: reason.to_string() }
    }
}

impl fmt::Display for Omission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&replace_control_chars(&format!(
            "{} ({}): {}",
            self.setting, self.location, self.reason
        )))
    }
}

#[derive(Clone)]
struct TableEntry {
    name: String,
    value: Value,
    comment: String,
}

#[derive(Clone, Default)]
pub(super) struct PolicyBuilder {
    omits_live_tables: bool,
    tables: BTreeMap<Vec<String>, Vec<TableEntry>>,
    omissions: Vec<Omission>,
}

impl PolicyBuilder {
    fn get_or_insert_table(&mut self, path: &[&str]) -> &mut Vec<TableEntry> {
        self.tables.entry(path.iter().map(|&part| part.to_owned()).collect()).or_default()
    }

    pub fn declare_table(&mut self, table: &[&str]) {
        self.get_or_insert_table(table);
    }

    pub fn has_table(&self, table: &[&str]) -> bool {
        self.tables.contains_key(&table.iter().map(|&part| part.to_owned()).collect::<Vec<_>>())
    }

    /// Sets `key` unless it is already set. Returns whether `key` now equals `value`.
    pub fn set(
        &mut self,
        table: &[&str],
        key: &str,
        value: impl Into<Value>,
        source: &str,
    ) -> bool {
        let (keys, value) = (self.get_or_insert_table(table), value.into());
        if let Some(existing) = keys.iter().find(|existing| existing.name == key) {
            return existing.value == value;
        }
        keys.push(TableEntry { name: key.to_owned(), value, comment: source.to_owned() });
        true
    }

    /// Declares `table`, and sets each key in which `value` differs from its type's default.
    pub fn set_changed_keys<T: Serialize + Default>(
        &mut self,
        table: &[&str],
        value: &T,
    ) -> Result<(), ReadError> {
        let serialize = |value| toml::Table::try_from(value).map_err(ReadError::new);
        let (default, keys) = (T::default(), serialize(value)?);
        let defaults = serialize(&default)?;
        self.declare_table(table);
        for (key, value) in keys.into_iter().filter(|(key, it)| defaults.get(key) != Some(it)) {
            self.set(table, &key, value, "");
        }
        Ok(())
    }

    pub fn record_omission(
        &mut self,
        line: &Line,
        setting: impl fmt::Display,
        reason: impl fmt::Display,
    ) {
        self.omissions.push(Omission::new(line, setting, reason));
    }

    pub fn record_omissions(&mut self, omissions: Vec<Omission>) {
        self.omissions.extend(omissions);
    }

    /// Removes the tables that a daemon reads from Slurm.
    pub fn remove_live_tables(&mut self) {
        self.tables.retain(|path, _| !LIVE_SECTIONS.contains(&&*path[0]));
        self.omits_live_tables = true;
    }

    pub fn finish(self) -> ImportResult {
        let mut tables: Vec<_> = self.tables.into_iter().collect();
        tables
            .sort_by_key(|(path, _)| SECTION_ORDER.iter().position(|section| *section == path[0]));
        let mut policy = FILE_HEADER.to_owned();
        policy += if self.omits_live_tables { NO_LIVE_TABLES_NOTE } else { LIVE_TABLES_NOTE };
        policy += "preset = \"multifactor\"\n";
        for (path, keys) in tables {
            let path: Vec<String> = path.iter().map(|part| format_toml_key(part)).collect();
            policy += &format!("\n[{}]\n", path.join("."));
            for TableEntry { name, value, comment } in keys {
                let comment = if comment.is_empty() {
                    comment
                } else {
                    format!(" # {}", replace_control_chars(&comment))
                };
                policy += &format!("{} = {value}{comment}\n", format_toml_key(&name));
            }
        }
        if !self.omissions.is_empty() {
            policy += &format!("\n{OMISSIONS_HEADING}\n");
            policy.extend(
                self.omissions.iter().map(|omission| format!("{OMISSION_PREFIX}{omission}\n")),
            );
        }
        ImportResult { policy, omissions: self.omissions }
    }
}

/// Returns the omissions that the text of an imported policy lists, but for those that a replay
/// models if `has_slurm_conf`.
pub fn iter_listed_omissions(policy: &str, has_slurm_conf: bool) -> impl Iterator<Item = &str> {
    let lines = policy.lines().skip_while(|line| *line != OMISSIONS_HEADING);
    let omissions = lines.filter_map(|line| line.strip_prefix(OMISSION_PREFIX));
    omissions.filter(move |it| !(has_slurm_conf && it.ends_with(NOT_IN_POLICY)))
}

fn format_toml_key(key: &str) -> String {
    let is_bare = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if is_bare && !key.is_empty() { key.to_owned() } else { Value::from(key).to_string() }
}

fn replace_control_chars(text: &str) -> String {
    text.replace(char::is_control, "?")
}

/// Formats `duration` exactly in policy syntax, as in `1d12h`.
pub(super) fn format_duration(duration: Duration) -> String {
    let seconds = duration.0;
    let parts = [
        (seconds / 86_400, 'd'),
        (seconds / 3600 % 24, 'h'),
        (seconds / 60 % 60, 'm'),
        (seconds % 60, 's'),
    ];
    let parts = parts.into_iter().filter(|(count, _)| *count > 0);
    match duration {
        Duration::MAX => "unlimited".to_owned(),
        Duration::ZERO => "0s".to_owned(),
        _ => parts.map(|(count, unit)| format!("{count}{unit}")).collect(),
    }
}

pub(super) fn matches_any(text: &str, candidates: &[&str]) -> bool {
    candidates.iter().any(|candidate| text.eq_ignore_ascii_case(candidate))
}
