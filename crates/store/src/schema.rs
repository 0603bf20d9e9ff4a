//! The database schema and its migrations.

use rusqlite::Connection;

use crate::error::{Damage, Error, Result};

/// "Slot" in ASCII, stored in the SQLite file header.
const APPLICATION_ID: u32 = 0x536c_6f74;

/// The format version is the number of migrations applied. Append only; never edit an entry.
/// A change to the records in `format` also needs an entry, even if no table changes.
const MIGRATIONS: &[&str] = &[
    "
    -- One run of a job or task, or the tasks of an array that have not been split from it.
    CREATE TABLE jobs (
        raw_id     INTEGER NOT NULL,
        submitted  INTEGER NOT NULL,
        restarts   INTEGER NOT NULL,
        id         INTEGER NOT NULL,
        task       INTEGER NOT NULL, -- or -1
        name       TEXT NOT NULL,
        state      TEXT NOT NULL,
        ended      INTEGER,
        superseded INTEGER NOT NULL, -- the job was requeued after this run
        spec       INTEGER NOT NULL,
        progress   TEXT NOT NULL,
        UNIQUE (raw_id, task, submitted, restarts)
    ) STRICT;
    CREATE INDEX jobs_by_array ON jobs (id, task) WHERE id != raw_id;
    CREATE INDEX jobs_by_end ON jobs (ended);

    -- Fields shared by similar jobs.
    CREATE TABLE specs (id INTEGER PRIMARY KEY, digest INTEGER NOT NULL, body TEXT NOT NULL) STRICT;
    CREATE INDEX specs_by_digest ON specs (digest);

    -- The payload needed to run a job. Deleted soon after the job ends.
    CREATE TABLE submissions (
        id          INTEGER PRIMARY KEY,
        uid         INTEGER NOT NULL,
        token       TEXT,
        script      INTEGER NOT NULL,
        args        INTEGER NOT NULL,
        environment INTEGER NOT NULL
    ) STRICT;
    CREATE INDEX submissions_by_token ON submissions (token, uid) WHERE token IS NOT NULL;

    -- Each distinct script, list of arguments and environment.
    CREATE TABLE texts (id INTEGER PRIMARY KEY, digest INTEGER NOT NULL, body TEXT NOT NULL) STRICT;
    CREATE INDEX texts_by_digest ON texts (digest);

    CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
",
    "-- Format 2: an owner may have no uid, and `progress` may have an `external_id`.",
    "-- Format 3: a hold may be `restore`, a state DEADLINE, and specs have more optional keys.",
];

/// Fails if `db` has no tables, belongs to another program or has a newer format.
pub fn check_compatibility(db: &Connection) -> Result<()> {
    if !db.prepare("SELECT 1 FROM sqlite_schema")?.exists([])? {
        return Err(Damage::Empty.into());
    }
    if read_pragma(db, "application_id")? != APPLICATION_ID {
        return Err(Error::WrongApplicationId);
    }
    let (found, known) = (read_pragma(db, "user_version")?, MIGRATIONS.len() as u32);
    if found > known { Err(Error::TooNew { found, known }) } else { Ok(()) }
}

pub fn migrate(db: &mut Connection) -> Result<()> {
    for (index, migration) in
        MIGRATIONS.iter().enumerate().skip(read_pragma(db, "user_version")? as usize)
    {
        let transaction = db.transaction()?;
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", index as u32 + 1)?;
        transaction.commit()?;
    }
    Ok(())
}

fn read_pragma(db: &Connection, pragma: &str) -> Result<u32> {
    Ok(db.pragma_query_value(None, pragma, |row| row.get::<_, i64>(0))? as u32)
}
