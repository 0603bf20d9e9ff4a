//! A small file beside the database that records how far the database has been synced.
//!
//! A database cannot tell that it was deleted or replaced with an older copy, nor which job ids
//! were assigned after that copy. The watermark can. It is written after each sync, so it may lag
//! behind the database, but is never ahead of an intact one.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The file is padded to this length and overwritten in place, which also works on a full disk.
const FILE_BYTES: usize = 128;

/// A point in the history of a database. Both fields only increase.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// The number of transactions that have changed a job.
    pub write_count: u64,
    /// The highest job id that was ever stored.
    pub last_id: u64,
}

impl Position {
    /// Returns the maximum of each field.
    pub fn merge(self, other: Position) -> Position {
        Position {
            write_count: self.write_count.max(other.write_count),
            last_id: self.last_id.max(other.last_id),
        }
    }

    pub fn is_behind(self, other: Position) -> bool {
        self.merge(other) != self
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watermark {
    pub position: Position,
    /// The store was closed at `position`, with nothing left in the write-ahead log.
    pub is_closed: bool,
}

impl Watermark {
    /// The name does not begin with the database's, so that `rm slotwise.db*` leaves the file.
    pub fn get_path(database: &Path) -> PathBuf {
        database.with_extension("watermark")
    }

    /// Returns `None` if the file is missing or unreadable.
    pub fn read(database: &Path) -> Option<Watermark> {
        serde_json::from_slice(&fs::read(Watermark::get_path(database)).ok()?).ok()
    }

    pub fn open_file(database: &Path) -> io::Result<File> {
        let path = Watermark::get_path(database);
        File::options().write(true).create(true).truncate(false).mode(0o600).open(path)
    }

    pub fn write(&self, file: &File) -> io::Result<()> {
        let line = format!("{:1$}\n", serde_json::to_string(self)?, FILE_BYTES - 1);
        file.write_all_at(line.as_bytes(), 0)
    }
}
