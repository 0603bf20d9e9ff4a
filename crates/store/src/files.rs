//! The files that make up a database: the main file, and SQLite's files beside it.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// What SQLite appends to the name of the main file. The main file is last, so that a log is never
/// left without it.
const SUFFIXES: [&str; 4] = ["-journal", "-shm", "-wal", ""];

pub fn append_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub fn get_wal_path(database: &Path) -> PathBuf {
    append_suffix(database, "-wal")
}

/// Creates an empty file that only its owner can read, since a database holds environments.
pub fn create_private_file(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

/// Copies the main file and, if there is one, the write-ahead log.
pub fn copy_database(from: &Path, to: &Path) -> io::Result<()> {
    let copy = |from: &Path, to: &Path| {
        io::copy(&mut File::open(from)?, &mut create_private_file(to)?).map(drop)
    };
    copy(from, to)?;
    ignore_not_found(copy(&get_wal_path(from), &get_wal_path(to)))
}

pub fn rename_database(from: &Path, to: &Path) -> io::Result<()> {
    SUFFIXES.iter().try_for_each(|suffix| {
        ignore_not_found(fs::rename(append_suffix(from, suffix), append_suffix(to, suffix)))
    })
}

pub fn sync_parent_directory(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    File::open(path.parent().unwrap_or(&path))?.sync_all()
}

/// A database that is being written under a temporary name. Its files are removed on drop.
pub struct StagedDatabase {
    pub path: PathBuf,
}

impl StagedDatabase {
    /// Removes what an interrupted process has left at `path`.
    pub fn new(path: PathBuf) -> io::Result<StagedDatabase> {
        let staged = StagedDatabase { path };
        staged.remove_files().map(|()| staged)
    }

    /// Durably renames the main file to `destination`. No connection to it may be open.
    pub fn install(self, destination: &Path) -> io::Result<()> {
        File::open(&self.path)?.sync_all()?;
        fs::rename(&self.path, destination)?;
        sync_parent_directory(destination)
    }

    fn remove_files(&self) -> io::Result<()> {
        let remove = |suffix| ignore_not_found(fs::remove_file(append_suffix(&self.path, suffix)));
        SUFFIXES.into_iter().try_for_each(remove)
    }
}

impl Drop for StagedDatabase {
    fn drop(&mut self) {
        let _ = self.remove_files();
    }
}

fn ignore_not_found(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
