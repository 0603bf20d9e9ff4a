//! Copies what is still readable out of a damaged database.

use std::path::Path;

use rusqlite::{Connection, params_from_iter};

use crate::error::Result;
use crate::integrity::JSON_COLUMNS;
use crate::reader::Reader;
use crate::schema;
use crate::writer::connect;

const TABLES: [&str; 5] = ["jobs", "specs", "submissions", "texts", "facts"];
/// After an unreadable row, each probe skips this fraction more of the unreadable range, so that a
/// table with no readable page takes only a few thousand probes.
const PROBE_GROWTH_DIVISOR: i64 = 100;

const DELETE_INCOMPLETE_ROWS: &str = "
    DELETE FROM jobs WHERE spec NOT IN (SELECT id FROM specs);
    DELETE FROM submissions WHERE script NOT IN (SELECT id FROM texts)
        OR args NOT IN (SELECT id FROM texts) OR environment NOT IN (SELECT id FROM texts)";

/// Copies the readable rows of `damaged` into `destination`, a database with no rows.
pub fn salvage_rows(damaged: &Path, destination: &Path) -> Result<()> {
    let source = Reader::open(damaged)?.db;
    // Makes SQLite accept a file that is shorter than its header says.
    source.pragma_update(None, "writable_schema", true)?;
    schema::check_compatibility(&source)?;
    let mut db = connect(destination)?.db;
    let transaction = db.transaction()?;
    TABLES.into_iter().try_for_each(|table| copy_table(&source, &transaction, table))?;
    for (table, column) in JSON_COLUMNS {
        transaction.execute(&format!("DELETE FROM {table} WHERE NOT json_valid({column})"), [])?;
    }
    transaction.execute_batch(DELETE_INCOMPLETE_ROWS)?;
    Ok(transaction.commit()?)
}

fn copy_table(source: &Connection, destination: &Connection, table: &str) -> Result<()> {
    let mut select =
        source.prepare(&format!("SELECT rowid, * FROM {table} WHERE rowid >= ? ORDER BY rowid"))?;
    let columns = 1..select.column_count();
    let parameters = vec!["?"; columns.len()].join(", ");
    let mut insert =
        destination.prepare(&format!("INSERT OR IGNORE INTO {table} VALUES ({parameters})"))?;
    let (mut last_copied, mut next) = (0, Some(0));
    while let Some(first) = next {
        let mut rows = select.query([first])?;
        loop {
            match rows.next() {
                Ok(Some(row)) => {
                    let values = columns.clone().map(|it| row.get_ref_unwrap(it));
                    insert.execute(params_from_iter(values))?;
                    last_copied = row.get(0)?;
                }
                Ok(None) => return Ok(()),
                Err(_) => break,
            }
        }
        let failed: i64 = first.max(last_copied);
        next = failed.checked_add(1 + failed.saturating_sub(last_copied) / PROBE_GROWTH_DIVISOR);
    }
    Ok(())
}
