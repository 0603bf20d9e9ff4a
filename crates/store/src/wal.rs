//! Makes committed writes durable, and advances the watermark.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::files::get_wal_path;
use crate::watermark::{Position, Watermark};

/// SQLite's write-ahead log. Syncing it after a commit is all that `synchronous = FULL` adds.
#[derive(Clone)]
pub struct WriteAheadLog(Arc<Shared>);

struct Shared {
    file: File,
    committed: Mutex<Position>,
    /// `None` if the file cannot be created, as on a full disk, and once the store is closed.
    watermark: Mutex<Option<(File, Position)>>,
}

impl WriteAheadLog {
    /// Syncs what a previous process may have left unsynced, and marks the store as open.
    pub(crate) fn open(database: &Path, position: Position) -> io::Result<WriteAheadLog> {
        let file = File::open(get_wal_path(database))?;
        file.sync_data()?;
        let watermark = Watermark::open_file(database).and_then(|file| {
            Watermark { position, is_closed: false }.write(&file)?;
            file.sync_data().map(|()| (file, position))
        });
        let (committed, watermark) = (Mutex::new(position), Mutex::new(watermark.ok()));
        Ok(WriteAheadLog(Arc::new(Shared { file, committed, watermark })))
    }

    /// Makes every committed write durable across a power failure.
    pub fn sync(&self) -> io::Result<()> {
        let position = self.get_committed();
        self.0.file.sync_data()?;
        if let Some((file, synced)) = &mut *lock(&self.0.watermark)
            && synced.is_behind(position)
            // A watermark that lags is valid, so a failed write only waits for the next sync.
            && (Watermark { position, is_closed: false }).write(file).is_ok()
        {
            *synced = position;
        }
        Ok(())
    }

    pub(crate) fn get_committed(&self) -> Position {
        *lock(&self.0.committed)
    }

    pub(crate) fn set_committed(&self, position: Position) {
        *lock(&self.0.committed) = position;
    }

    /// Call once the database file has every committed write.
    pub(crate) fn mark_closed(&self) -> io::Result<()> {
        let Some((file, _)) = lock(&self.0.watermark).take() else { return Ok(()) };
        Watermark { position: self.get_committed(), is_closed: true }.write(&file)?;
        file.sync_data()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
