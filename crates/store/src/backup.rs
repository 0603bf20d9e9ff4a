//! Backups, and the replacement of a database with one.

use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use slotwise_core::{Hold, JobId};

use crate::error::Result;
use crate::files::{self, StagedDatabase, append_suffix};
use crate::integrity::open_verified;
use crate::reader::{POSITION, Reader};
use crate::salvage::salvage_rows;
use crate::watermark::{Position, Watermark};
use crate::writer::{self, Store, Transaction};

/// The ids that a restore skips after a crash, since the watermark may then lag.
const SKIPPED_IDS_AFTER_CRASH: u64 = 10_000;
/// The ids that a restore skips if nothing records the ids assigned since the backup.
const SKIPPED_IDS_WITHOUT_WATERMARK: u64 = 1_000_000;

/// Writes a compact, verified snapshot of `database` to the new file `destination`. A daemon may
/// write to `database` meanwhile.
pub fn write_backup(database: &Path, destination: &Path) -> Result<()> {
    if destination.symlink_metadata().is_ok() {
        return Err(io::Error::new(ErrorKind::AlreadyExists, "the destination exists").into());
    }
    let reader = open_verified(database)?;
    // SQLite reads a relative name that begins with `file:` as a URI.
    let destination = std::path::absolute(destination)?;
    let suffix = format!(".partial-{}", std::process::id());
    let staged = StagedDatabase::new(append_suffix(&destination, &suffix))?;
    files::create_private_file(&staged.path)?;
    reader.db.execute("VACUUM INTO CAST(? AS TEXT)", [staged.path.as_os_str().as_bytes()])?;
    Ok(staged.install(&destination)?)
}

/// What a store did on finding that its file is an older copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rollback {
    /// The number of pending records that were put on hold.
    pub held_count: usize,
    /// The number of records that were running when the copy was made.
    pub running_count: usize,
    pub next_id: JobId,
}

#[derive(Clone, Copy, Debug)]
pub enum RestoreSource<'a> {
    Backup(&'a Path),
    /// The rows of the database itself that are still readable.
    Salvage,
    Empty,
}

/// A verified copy of a backup, ready to replace a database.
pub struct StagedRestore {
    staged: StagedDatabase,
    database: PathBuf,
    position: Position,
    record_count: u32,
}

impl StagedRestore {
    /// Changes neither `source` nor `database`.
    pub fn prepare(source: RestoreSource, database: &Path) -> Result<StagedRestore> {
        let staged = StagedDatabase::new(append_suffix(database, ".new"))?;
        match source {
            RestoreSource::Backup(backup) => files::copy_database(backup, &staged.path)?,
            RestoreSource::Salvage => {
                // Opening an empty file would delete its write-ahead log.
                let copy = StagedDatabase::new(append_suffix(database, ".damaged"))?;
                files::copy_database(database, &copy.path)?;
                writer::create_database(&staged.path)?;
                salvage_rows(&copy.path, &staged.path)?;
            }
            RestoreSource::Empty => writer::create_database(&staged.path)?,
        }
        let position = open_verified(&staged.path)?.get_position()?;
        // Closing the last connection moves the copied write-ahead log into the main file.
        let reader = writer::connect(&staged.path)?;
        reader.load_active()?;
        let record_count =
            reader.db.query_row("SELECT count(*) FROM jobs", [], |row| row.get(0))?;
        writer::checkpoint(&reader.db)?;
        Ok(StagedRestore { staged, database: database.into(), position, record_count })
    }

    /// The number of runs and pending records in the copy.
    pub fn get_record_count(&self) -> u32 {
        self.record_count
    }

    /// Replaces the database, which no process may have open, and keeps its files under the name
    /// `replaced`.
    pub fn install(self, replaced: &Path) -> Result<Option<Rollback>> {
        let position = self.compute_new_position();
        // From here on, `Store::open` treats either file as an older copy.
        let watermark_file = Watermark::open_file(&self.database)?;
        Watermark { position, is_closed: true }.write(&watermark_file)?;
        watermark_file.sync_data()?;
        files::rename_database(&self.database, replaced)?;
        self.staged.install(&self.database)?;
        let store = Store::open(&self.database)?;
        store.close()?;
        Ok(store.get_rollback())
    }

    /// Returns a position beyond the backup's, and beyond any that the database may have reached.
    fn compute_new_position(&self) -> Position {
        let current = open_verified(&self.database).and_then(|reader| reader.get_position()).ok();
        let watermark = Watermark::read(&self.database);
        let skipped_ids = match (watermark, current) {
            (Some(Watermark { is_closed: true, .. }), _) | (None, Some(_)) => 0,
            (Some(watermark), Some(current)) if !current.is_behind(watermark.position) => 0,
            (Some(_), _) => SKIPPED_IDS_AFTER_CRASH,
            (None, None) => SKIPPED_IDS_WITHOUT_WATERMARK,
        };
        let known = current.into_iter().chain(watermark.map(|it| it.position));
        let Position { write_count, last_id } = known.fold(self.position, Position::merge);
        Position { write_count: write_count + 1, last_id: last_id + skipped_ids }
    }
}

/// Advances an older copy to `position`, and holds the jobs that may have run or been cancelled
/// since. A running record gets the hold too, until the engine confirms that it still runs.
/// External jobs are left to their own scheduler.
pub(crate) fn roll_forward(reader: &Reader, position: Position) -> Result<Rollback> {
    let mut records = Vec::new();
    for mut record in reader.load_active()? {
        if record.job.hold.is_none() && reader.has_submission(record.job.id)? {
            Arc::make_mut(&mut record.job).hold = Some(Hold::Restore);
            records.push(record);
        }
    }
    let position = position.merge(reader.get_position()?);
    Transaction::new(reader, position).run(|transaction| {
        transaction.set_metadata(POSITION, &position)?;
        records.iter().try_for_each(|record| transaction.upsert(record))
    })?;
    let running_count = records.iter().filter(|record| record.is_running()).count();
    let next_id = JobId(position.last_id + 1);
    Ok(Rollback { held_count: records.len() - running_count, running_count, next_id })
}
