//! Parses the output of `sacctmgr dump`, and the tables of `sacctmgr --parsable2 show` for QOS,
//! associations and users.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use slotwise_core::policy::ROOT_ACCOUNT;

use crate::ReadError;
use crate::slurm_conf::Line;
use crate::table::{Row, Table};
use crate::text::{self, LineReader};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EntryKind {
    Cluster,
    Account,
    User,
    /// A user's settings that belong to no association.
    UserDefaults,
    Qos,
}

/// A cluster, an account, a user association or a QOS.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DumpEntry {
    pub(super) kind: EntryKind,
    pub(super) name: String,
    /// The parent account, or `None` directly under the root.
    pub(super) parent: Option<String>,
    pub(super) line: Line,
}

pub fn read_dumps(paths: &[PathBuf]) -> Result<Vec<DumpEntry>, ReadError> {
    let dumps = paths.iter().map(|path| parse_dump(&text::read_config_file(path)?, path));
    Ok(dumps.collect::<Result<Vec<_>, _>>()?.concat())
}

pub fn parse_dump(text: &str, path: &Path) -> Result<Vec<DumpEntry>, ReadError> {
    let line_at =
        |number| Line { path: Some(path.to_owned()), number: Some(number), pairs: Vec::new() };
    let entries = match parse_table(text, line_at).map_err(|error| error.in_file(path))? {
        Some(entries) => entries,
        None => parse_dump_lines(text, line_at)?,
    };
    if entries.is_empty() {
        return Err(ReadError::new("the file has no cluster, account, user or QOS").in_file(path));
    }
    Ok(entries)
}

fn parse_dump_lines(
    text: &str,
    line_at: impl Fn(u64) -> Line,
) -> Result<Vec<DumpEntry>, ReadError> {
    let lines = (1..).zip(text.lines().map(str::trim));
    let lines = lines.filter(|(_, text)| !text.is_empty() && !text.starts_with('#'));
    let (mut entries, mut parent) = (Vec::new(), None);
    for (number, text) in lines {
        let line = line_at(number);
        let syntax_error = || {
            line.build_error("expected Cluster, Parent, Account, User or QOS, a dash and a name")
        };
        let (keyword, rest) = text.split_once('-').ok_or_else(syntax_error)?;
        let (name, pairs) = split_specifications(rest);
        let kind = match keyword.trim().to_ascii_lowercase().as_str() {
            _ if name.is_empty() => return Err(syntax_error()),
            "parent" => {
                parent = Some(name.to_lowercase()).filter(|name| name != ROOT_ACCOUNT);
                continue;
            }
            "cluster" | "machine" => EntryKind::Cluster,
            "account" | "project" => EntryKind::Account,
            "user" => EntryKind::User,
            "qos" => EntryKind::Qos,
            _ => return Err(syntax_error()),
        };
        let name = if kind == EntryKind::User { name } else { name.to_lowercase() };
        entries.push(DumpEntry {
            kind,
            name,
            parent: parent.clone(),
            line: Line { pairs, ..line },
        });
    }
    Ok(entries)
}

/// Returns `None` if `text` has no table header.
fn parse_table(
    text: &str,
    line_at: impl Fn(u64) -> Line,
) -> Result<Option<Vec<DumpEntry>>, ReadError> {
    let (mut lines, mut header) = (LineReader::new(text.as_bytes()), String::new());
    let mut table = loop {
        if !lines.read_line(&mut header)? {
            return Ok(None);
        }
        let is_dump_line = header.contains(['#', '=', '\'']) || header.contains(" - ");
        let table = (!is_dump_line).then(|| Table::from_header(&header));
        if let Some(table) = table.filter(|table| table.find_column(&["Name", "User"]).is_some()) {
            break table;
        }
    };
    if table.separator().is_none() {
        let cause = "fixed-width columns truncate values: use sacctmgr --parsable2 show qos";
        return Err(ReadError::at_line(lines.line_number(), cause));
    }
    let (mut row, mut entries) = (Row::default(), Vec::new());
    let has_column = |name| table.find_column(&[name]).is_some();
    let (lists_qos, lists_associations) = (has_column("Name"), has_column("Account"));
    if lists_associations && !has_column("ParentName") {
        let cause = "the table has no ParentName column: add it to format=, or use sacctmgr dump";
        return Err(ReadError::at_line(lines.line_number(), cause));
    }
    while table.read_row(&mut lines, &mut row)? {
        let line = Line { pairs: table.to_key_value_pairs(&row), ..line_at(row.line) };
        if row.width() < table.count_named_columns() || !row.is_empty_from(table.width()) {
            return Err(line.build_error("the row and the header have different numbers of cells"));
        }
        let get_name =
            |key| line.get(key).ok_or_else(|| line.build_error(format!("{key} is empty")));
        let (kind, name, parent) = match line.get("User") {
            _ if lists_qos => (EntryKind::Qos, get_name("Name")?.to_lowercase(), None),
            _ if !lists_associations => (EntryKind::UserDefaults, get_name("User")?.into(), None),
            Some(user) => (EntryKind::User, user.into(), Some(get_name("Account")?)),
            None => match get_name("Account")?.to_lowercase() {
                name if name == ROOT_ACCOUNT => (EntryKind::Cluster, name, None),
                name => (EntryKind::Account, name, line.get("ParentName")),
            },
        };
        let parent = parent.map(str::to_lowercase).filter(|name| name != ROOT_ACCOUNT);
        entries.push(DumpEntry { kind, name, parent, line });
    }
    Ok(Some(add_hidden_accounts(entries)))
}

/// Adds the accounts that are only named as parents. With `PrivateData`, `sacctmgr` lists a user's
/// own associations without their ancestors.
fn add_hidden_accounts(entries: Vec<DumpEntry>) -> Vec<DumpEntry> {
    let mut hidden = BTreeSet::from_iter(entries.iter().filter_map(|entry| entry.parent.clone()));
    for entry in entries.iter().filter(|entry| entry.kind == EntryKind::Account) {
        hidden.remove(&entry.name);
    }
    let to_entry =
        |name| DumpEntry { kind: EntryKind::Account, name, parent: None, line: Line::default() };
    hidden.into_iter().map(to_entry).chain(entries).collect()
}

/// Splits `'name':Key='a:b':Key=gres/gpu:a100=2` at the colons that separate settings.
fn split_specifications(text: &str) -> (String, Vec<(String, String)>) {
    let mut quote = None;
    let is_separator = |c: char| {
        match quote {
            None if c == '\'' || c == '"' => quote = Some(c),
            Some(open) if c == open => quote = None,
            _ => {}
        }
        c == ':' && quote.is_none()
    };
    let unquote = |text: &str| text.trim().trim_matches(['\'', '"']).to_owned();
    let mut parts = text.split(is_separator);
    let name = unquote(parts.next().unwrap_or_default());
    let mut pairs: Vec<(String, String)> = Vec::new();
    for part in parts.filter(|part| !part.trim().is_empty()) {
        let ends_in_gres_name = |value: &str| {
            value
                .rsplit(',')
                .next()
                .is_some_and(|last| last.starts_with("gres/") && !last.contains('='))
        };
        match (part.split_once('='), pairs.last_mut()) {
            (pair, Some((_, value))) if pair.is_none() || ends_in_gres_name(value) => {
                value.extend([":", part.trim()]);
            }
            (Some((key, value)), _) => pairs.push((key.trim().to_owned(), unquote(value))),
            (None, _) => pairs.push((part.trim().to_owned(), String::new())),
        }
    }
    (name, pairs)
}
