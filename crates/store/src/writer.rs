//! The single write connection.

use std::hash::BuildHasher;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, params};
use rustc_hash::FxBuildHasher;
use serde::Serialize;
use slotwise_core::{Job, JobId};
use slotwise_model::Payload;

use crate::backup::{Rollback, roll_forward};
use crate::error::{Damage, Error, Result};
use crate::files::{
    StagedDatabase, append_suffix, create_private_file, get_wal_path, sync_parent_directory,
};
use crate::integrity::open_verified;
use crate::reader::{POSITION, Reader};
use crate::record::{JobMetadata, JobRecord, RecordKey};
use crate::wal::WriteAheadLog;
use crate::watermark::{Position, Watermark};
use crate::{format, schema};

/// How long a checkpoint waits for readers of older data, such as a backup or a long report.
const CHECKPOINT_TIMEOUT: Duration = Duration::from_secs(20);

/// The write connection. It also dereferences to a [`Reader`] that sees its own writes.
pub struct Store {
    reader: Reader,
    wal: WriteAheadLog,
    last_spec: Option<CachedSpec>,
    rollback: Option<Rollback>,
}

/// The data of a submission that is stored separately from its record.
pub struct Submission {
    pub id: JobId,
    pub uid: u32,
    pub token: Option<String>,
    pub payload: Arc<Payload>,
}

/// Caches the last spec id, so that the tasks of an array do not each look it up.
struct CachedSpec {
    job: Arc<Job>,
    metadata: Arc<JobMetadata>,
    id: i64,
}

impl Store {
    /// Verifies the file and migrates it to the current format, or creates it if there has never
    /// been one. A file that is rejected is not modified.
    pub fn open(path: &Path) -> Result<Store> {
        if !path.try_exists()? {
            if Watermark::get_path(path).exists() || get_wal_path(path).exists() {
                return Err(Damage::Missing.into());
            }
            // Staged, so that a crash cannot leave an empty file.
            let staged = StagedDatabase::new(append_suffix(path, ".new"))?;
            create_database(&staged.path)?;
            staged.install(path)?;
        }
        let position = open_verified(path)?.get_position()?;
        let newer = Watermark::read(path).filter(|it| position.is_behind(it.position));
        // A closed file has no log to lose, so it can be behind only if it was replaced.
        if newer.is_some_and(|watermark| !watermark.is_closed) {
            return Err(Damage::Outdated.into());
        }
        let reader = connect(path)?;
        let rollback = newer.map(|it| roll_forward(&reader, it.position)).transpose()?;
        let wal = WriteAheadLog::open(path, reader.get_position()?)?;
        std::path::absolute(path)?.ancestors().take(2).try_for_each(sync_parent_directory)?;
        Ok(Store { reader, wal, last_spec: None, rollback })
    }

    /// Returns `Some` if [`Store::open`] found an older copy than the last one used at its path.
    pub fn get_rollback(&self) -> Option<Rollback> {
        self.rollback
    }

    /// Moves the write-ahead log into the main file, which alone then has every write. Call it
    /// after the last write. Idle readers may stay connected.
    pub fn close(&self) -> Result<()> {
        checkpoint(&self.reader.db)?;
        Ok(self.wal.mark_closed()?)
    }

    pub fn wal(&self) -> &WriteAheadLog {
        &self.wal
    }

    /// Runs `writes` in one atomic transaction.
    pub fn write<T>(&mut self, writes: impl FnOnce(&mut Transaction) -> Result<T>) -> Result<T> {
        let (last_spec, position) = (self.last_spec.take(), self.wal.get_committed());
        let mut transaction = Transaction { last_spec, ..Transaction::new(&self.reader, position) };
        let value = transaction.run(writes)?;
        self.wal.set_committed(transaction.position);
        self.last_spec = transaction.last_spec;
        Ok(value)
    }
}

impl Deref for Store {
    type Target = Reader;

    fn deref(&self) -> &Reader {
        &self.reader
    }
}

/// Creates a database with no jobs at `path`, which must not exist.
pub(crate) fn create_database(path: &Path) -> Result<()> {
    create_private_file(path)?;
    checkpoint(&connect(path)?.db)
}

/// Opens a write connection, and migrates the file to the current format.
pub(crate) fn connect(path: &Path) -> Result<Reader> {
    let mut db = Connection::open(path)?;
    db.execute_batch(
        "PRAGMA page_size = 2048; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
         PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 16777216;
         PRAGMA temp_store = MEMORY;",
    )?;
    schema::migrate(&mut db)?;
    Ok(Reader::from_connection(db))
}

/// Copies the whole write-ahead log into the main file, syncs that, and empties the log.
pub(crate) fn checkpoint(db: &Connection) -> Result<()> {
    db.busy_timeout(CHECKPOINT_TIMEOUT)?;
    let (_is_busy, frame_count, copied_count): (bool, i64, i64) =
        db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.try_into())?;
    // A reader of the latest data only prevents the truncation.
    let is_complete = frame_count >= 0 && copied_count == frame_count;
    if is_complete { Ok(()) } else { Err(Error::CheckpointBlocked) }
}

pub struct Transaction<'a> {
    pub(crate) db: &'a Connection,
    last_spec: Option<CachedSpec>,
    /// The position of the database once the transaction is committed.
    position: Position,
    has_job_changes: bool,
}

impl<'a> Transaction<'a> {
    pub(crate) fn new(reader: &'a Reader, position: Position) -> Transaction<'a> {
        Transaction { db: &reader.db, last_spec: None, position, has_job_changes: false }
    }

    /// Commits `writes`, or rolls them back on an error.
    pub(crate) fn run<T>(&mut self, writes: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.db.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        let result = writes(self).and_then(|value| self.commit().map(|()| value));
        if result.is_err() && !self.db.is_autocommit() {
            self.db.execute_batch("ROLLBACK")?;
        }
        result
    }

    fn commit(&mut self) -> Result<()> {
        if self.has_job_changes {
            self.position.write_count += 1;
            let position = self.position;
            self.set_metadata(POSITION, &position)?;
        }
        self.db.prepare_cached("COMMIT")?.execute([])?;
        Ok(())
    }

    fn record_job_change(&mut self, raw_id: JobId) {
        self.has_job_changes = true;
        self.position.last_id = self.position.last_id.max(raw_id.0);
    }
}

/// The statements that select and insert a row of a table that stores each distinct body once.
struct InternTable {
    select_sql: &'static str,
    insert_sql: &'static str,
}

const SPECS: InternTable = InternTable {
    select_sql: "SELECT id FROM specs WHERE digest = ? AND body = ?",
    insert_sql: "INSERT INTO specs (digest, body) VALUES (?, ?)",
};

const TEXTS: InternTable = InternTable {
    select_sql: "SELECT id FROM texts WHERE digest = ? AND body = ?",
    insert_sql: "INSERT INTO texts (digest, body) VALUES (?, ?)",
};

impl Transaction<'_> {
    /// Inserts `record`, or replaces the record with the same key.
    pub fn upsert(&mut self, record: &JobRecord) -> Result<()> {
        let JobRecord { job, task, raw_id, restarts, state, superseded, metadata, run_state } =
            record;
        self.record_job_change(*raw_id);
        let spec = self.intern_spec(job, metadata)?;
        let mut statement = self.db.prepare_cached(
            "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
                 name = ?6, state = ?7, ended = ?8, superseded = ?9, spec = ?10, progress = ?11",
        )?;
        statement.execute(params![
            raw_id.0 as i64,
            job.submitted.0,
            restarts,
            job.id.0 as i64,
            encode_task(*task),
            &*job.name,
            format::encode_state(*state),
            run_state.end.as_ref().map(|end| end.time.0),
            superseded,
            spec,
            format::encode_run_state(run_state)?,
        ])?;
        Ok(())
    }

    pub fn remove(&mut self, key: RecordKey) -> Result<()> {
        self.record_job_change(key.raw_id);
        let sql = "DELETE FROM jobs WHERE (raw_id, task, submitted, restarts) = (?, ?, ?, ?)";
        let key = (key.raw_id.0 as i64, encode_task(key.task), key.submitted.0, key.restarts);
        self.db.prepare_cached(sql)?.execute(key)?;
        Ok(())
    }

    pub fn add_submission(&mut self, submission: &Submission) -> Result<()> {
        let Submission { id, uid, token, payload } = submission;
        let [script, args, environment] = format::encode_payload(payload)?;
        let script = self.intern(&TEXTS, &script)?;
        let args = self.intern(&TEXTS, &args)?;
        let environment = self.intern(&TEXTS, &environment)?;
        let mut statement =
            self.db.prepare_cached("INSERT INTO submissions VALUES (?, ?, ?, ?, ?, ?)")?;
        statement.execute((id.0 as i64, uid, token, script, args, environment))?;
        Ok(())
    }

    /// Stores a value for [`Reader::get_metadata`].
    pub fn set_metadata(&mut self, key: &str, value: &impl Serialize) -> Result<()> {
        let mut statement = self.db.prepare_cached("REPLACE INTO facts VALUES (?, ?)")?;
        statement.execute((key, serde_json::to_string(value)?))?;
        Ok(())
    }

    /// Must be called after a spec may have been deleted.
    pub(crate) fn clear_spec_cache(&mut self) {
        self.last_spec = None;
    }

    fn intern_spec(&mut self, job: &Arc<Job>, metadata: &Arc<JobMetadata>) -> Result<i64> {
        if let Some(cached) = &self.last_spec
            && Arc::ptr_eq(&cached.job, job)
            && Arc::ptr_eq(&cached.metadata, metadata)
        {
            return Ok(cached.id);
        }
        let id = self.intern(&SPECS, &format::encode_spec(job, metadata)?)?;
        self.last_spec = Some(CachedSpec { job: job.clone(), metadata: metadata.clone(), id });
        Ok(id)
    }

    /// Returns the id of the row that holds `body`, inserting it if needed. The digest only
    /// narrows the search, so a collision or a new hash function is harmless.
    fn intern(&self, table: &InternTable, body: &str) -> Result<i64> {
        let row = (FxBuildHasher.hash_one(body) as i64, body);
        match self
            .db
            .prepare_cached(table.select_sql)?
            .query_row(row, |row| row.get(0))
            .optional()?
        {
            Some(id) => Ok(id),
            None => Ok(self.db.prepare_cached(table.insert_sql)?.insert(row)?),
        }
    }
}

/// Encodes "no task" as -1, because a unique index treats all NULLs as distinct.
fn encode_task(task: Option<u32>) -> i64 {
    task.map_or(-1, i64::from)
}
