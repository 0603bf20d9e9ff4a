//! Opens the output file of a job or a task.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Creates missing parent directories. Always uses `O_APPEND`, even after truncating, so that no
/// writer overwrites another.
pub fn create(path: &Path, append: bool) -> io::Result<File> {
    let flags = libc::O_NOCTTY | if append { 0 } else { libc::O_TRUNC };
    let open = || File::options().append(true).create(true).custom_flags(flags).open(path);
    match (open(), path.parent()) {
        (Err(error), Some(dir)) if error.kind() == ErrorKind::NotFound => {
            fs::create_dir_all(dir).and_then(|()| open())
        }
        (opened, _) => opened,
    }
}
