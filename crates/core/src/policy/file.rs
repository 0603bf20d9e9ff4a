//! Parses a policy from TOML, with line numbers in errors.

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::{Policy, ValidationError};
use crate::Cluster;

/// The name and text of each preset.
pub const PRESETS: [(&str, &str); 6] = [
    ("default", include_str!("../../presets/default.toml")),
    ("fifo", include_str!("../../presets/fifo.toml")),
    ("easy", include_str!("../../presets/easy.toml")),
    ("multifactor", include_str!("../../presets/multifactor.toml")),
    ("multifactor-shallow", include_str!("../../presets/multifactor-shallow.toml")),
    ("largest-first", include_str!("../../presets/largest-first.toml")),
];

/// The keys that earlier releases accepted, each with what replaces it.
const REMOVED_KEYS: [(&str, &str); 10] = [
    ("priority.learned.owed", "a shortfall now counts in the fair-share rank"),
    ("priority.learned.day", "`priority.learned.age` is now the points per day"),
    ("priority.learned.size", "`priority.learned.run_time` scales it"),
    ("priority.learned.short_chance", "`priority.learned.run_time` includes it"),
    ("priority.learned.time_limit", "`priority.learned.run_time` includes it"),
    ("priority.learned.give_way", "`backfill.slack` sets how far a job yields"),
    ("backfill.max_slack", "`backfill.slack` sets how far a job yields"),
    ("backfill.firm_after", "`backfill.slack` sets how far a job yields"),
    ("backfill.promise_after", "`backfill.overdue` sets when a start is guaranteed"),
    ("fair_share.look_ahead", "it is one hour in the learned order, and 0 in the others"),
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{cause}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct PolicyError {
    pub line: Option<usize>,
    pub cause: String,
}

/// A policy with its source text, which is kept to find the line of a validation error.
#[derive(Clone, Debug)]
pub struct PolicyFile {
    pub policy: Policy,
    text: String,
}

impl PolicyFile {
    pub fn from_preset(name: &str) -> Option<PolicyFile> {
        PolicyFile::parse(get_preset_text(name)?).ok()
    }

    /// Parses `text` and merges it over the preset that it names, or over the defaults.
    pub fn parse(text: &str) -> Result<PolicyFile, PolicyError> {
        let to_policy_error = |error: toml::de::Error| PolicyError {
            line: error.span().map(|span| get_line_number(text, span.start)),
            cause: error.message().to_owned(),
        };
        let deserialize =
            |table| Policy::deserialize(Deserializer::from(table)).map_err(to_policy_error);
        let mut file_table = DeTable::parse(text).map_err(to_policy_error)?;
        reject_removed_keys(file_table.get_ref(), text)?;
        quote_datetimes(file_table.get_mut());
        let mut file = PolicyFile { policy: deserialize(file_table.clone())?, text: text.into() };
        if let Some(name) = file.policy.preset.clone() {
            let Some(preset) = get_preset_text(&name) else {
                let names = PRESETS.map(|(name, _)| name).join(", ");
                let cause = format!("there is no preset {:?}; there are {names}", &*name);
                return Err(file.locate_error(ValidationError::new(&["preset"], cause)));
            };
            let mut merged = DeTable::parse(preset).map_err(to_policy_error)?;
            merge_tables(merged.get_mut(), file_table.into_inner());
            file.policy = deserialize(merged)?;
        }
        Ok(file)
    }

    /// Checks the keys for consistency with each other and with `cluster`.
    pub fn validate(&self, cluster: &Cluster) -> Result<(), PolicyError> {
        self.policy.validate(cluster).map_err(|error| self.locate_error(error))
    }

    /// Returns a function that tells whether the text sets the key with a given path.
    pub(super) fn index_keys(&self) -> impl Fn(&[&str; 3]) -> bool {
        let root = DeTable::parse(&self.text).map(Spanned::into_inner).unwrap_or_default();
        move |[tables @ .., key]| {
            let table =
                tables.iter().try_fold(&root, |table, name| table.get(*name)?.get_ref().as_table());
            table.is_some_and(|table| table.contains_key(*key))
        }
    }

    /// Adds the line of the error's key, or of the nearest enclosing table in the text.
    pub fn locate_error(&self, error: ValidationError) -> PolicyError {
        let root = DeTable::parse(&self.text).map(Spanned::into_inner).unwrap_or_default();
        let (mut table, mut line) = (Some(&root), None);
        for part in &error.key {
            let Some((key, value)) = table.and_then(|table| table.get_key_value(&**part)) else {
                break;
            };
            line = Some(get_line_number(&self.text, key.span().start));
            table = if let DeValue::Table(inner) = value.get_ref() { Some(inner) } else { None };
        }
        PolicyError { line, cause: error.to_string() }
    }
}

fn reject_removed_keys(root: &DeTable, text: &str) -> Result<(), PolicyError> {
    let find_offset = |path: &str| {
        let (tables, name) = path.rsplit_once('.')?;
        let table = tables
            .split('.')
            .try_fold(root, |table, name| table.get(name)?.get_ref().as_table())?;
        Some(table.get_key_value(name)?.0.span().start)
    };
    let found =
        REMOVED_KEYS.iter().filter_map(|(path, advice)| Some((find_offset(path)?, path, advice)));
    let mut found: Vec<_> = found.collect();
    found.sort_unstable();
    let Some((first_offset, ..)) = found.first() else { return Ok(()) };
    let causes =
        found.iter().map(|(_, path, advice)| format!("{path} was removed, so delete it: {advice}"));
    Err(PolicyError {
        line: Some(get_line_number(text, *first_offset)),
        cause: causes.collect::<Vec<_>>().join("\n"),
    })
}

fn get_preset_text(name: &str) -> Option<&'static str> {
    PRESETS.iter().find(|(known, _)| *known == name).map(|(_, text)| *text)
}

fn get_line_number(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// Converts TOML date-times to strings, so that quotes are optional.
fn quote_datetimes(table: &mut DeTable) {
    for (_, value) in table.iter_mut() {
        match value.get_mut() {
            DeValue::Table(inner) => quote_datetimes(inner),
            DeValue::Datetime(it) => *value.get_mut() = DeValue::String(it.to_string().into()),
            _ => {}
        }
    }
}

fn merge_tables<'a>(base: &mut DeTable<'a>, overrides: DeTable<'a>) {
    for (key, value) in overrides {
        match (base.get_mut(&key).map(Spanned::get_mut), value.get_ref()) {
            (Some(DeValue::Table(inner)), DeValue::Table(nested)) => {
                merge_tables(inner, nested.clone())
            }
            _ => drop(base.insert(key, value)),
        }
    }
}
