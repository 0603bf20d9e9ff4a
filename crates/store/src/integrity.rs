//! Verifies a database file before anything relies on it.

use std::path::Path;

use rusqlite::OptionalExtension;

use crate::error::{Damage, Result};
use crate::reader::Reader;
use crate::schema;

/// The table and the column of every stored JSON document.
pub const JSON_COLUMNS: [(&str, &str); 4] =
    [("jobs", "progress"), ("specs", "body"), ("texts", "body"), ("facts", "value")];

/// Reads the whole file without modifying it. Fails unless it is an intact database of a known
/// format.
pub fn open_verified(path: &Path) -> Result<Reader> {
    // SQLite takes an empty file for a new database, and deletes its write-ahead log.
    if path.metadata()?.len() == 0 {
        return Err(Damage::Empty.into());
    }
    let reader = Reader::open(path)?;
    schema::check_compatibility(&reader.db)?;
    let report: String = reader.db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if report != "ok" {
        // The first line only names the schema.
        return Err(Damage::Corrupt(report.lines().last().unwrap_or_default().into()).into());
    }
    // `quick_check` does not see damage within a value, such as a zeroed last overflow page.
    for (table, column) in JSON_COLUMNS {
        let sql = format!("SELECT rowid FROM {table} WHERE NOT json_valid({column})");
        let row_id: Option<i64> = reader.db.query_row(&sql, [], |row| row.get(0)).optional()?;
        if let Some(row_id) = row_id {
            let cause = format!("row {row_id} of the `{table}` table is not valid JSON");
            return Err(Damage::Corrupt(cause).into());
        }
    }
    Ok(reader)
}
