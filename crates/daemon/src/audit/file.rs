//! The audit log's files: `audit.jsonl`, and the older `audit.1.jsonl` and so on.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use slotwise_api::AuditEntry;

const FILE_COUNT: usize = 10;
const MAX_FILE_BYTES: u64 = 32 << 20;

#[derive(Clone)]
pub struct AuditFiles {
    directory: PathBuf,
    max_file_bytes: u64,
}

impl AuditFiles {
    pub fn new(directory: PathBuf) -> AuditFiles {
        AuditFiles { directory, max_file_bytes: MAX_FILE_BYTES }
    }

    /// Generation 0 is the current file.
    pub fn get_path(&self, generation: usize) -> PathBuf {
        match generation {
            0 => self.directory.join("audit.jsonl"),
            _ => self.directory.join(format!("audit.{generation}.jsonl")),
        }
    }

    /// Appends `lines`, and leaves the file as it was if that fails. The file is opened for each
    /// call, so that another program may rename it.
    pub fn append(&self, lines: &[u8]) -> io::Result<()> {
        let mut file = self.open_current()?;
        let mut length = file.metadata()?.len();
        if length >= self.max_file_bytes {
            file.sync_data()?;
            self.rotate()?;
            (file, length) = (self.open_current()?, 0);
        }
        // A power failure may have left an incomplete line.
        let mut last_byte = *b"\n";
        if length > 0 {
            file.read_exact_at(&mut last_byte, length - 1)?;
        }
        let separator: &[u8] = if last_byte == *b"\n" { b"" } else { b"\n" };
        let result = file.write_all(separator).and_then(|()| file.write_all(lines));
        result.inspect_err(|_| drop(file.set_len(length)))
    }

    fn open_current(&self) -> io::Result<File> {
        File::options().read(true).append(true).create(true).mode(0o600).open(self.get_path(0))
    }

    fn rotate(&self) -> io::Result<()> {
        for generation in (1..FILE_COUNT).rev() {
            ignore_missing(fs::rename(self.get_path(generation - 1), self.get_path(generation)))?;
        }
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        let sync_path = |path: &Path| ignore_missing(File::open(path).and_then(|it| it.sync_all()));
        sync_path(&self.get_path(0)).and_then(|_| sync_path(&self.directory)).map(drop)
    }

    /// Opens every file, newest first.
    pub fn open_all(&self) -> io::Result<Vec<File>> {
        let open = |generation| ignore_missing(File::open(self.get_path(generation))).transpose();
        (0..FILE_COUNT).filter_map(open).collect()
    }
}

fn ignore_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Returns the last `max_count` entries of `files` that satisfy `predicate`, oldest first. `files`
/// are ordered newest first. Lines that are not entries are skipped.
pub fn read_latest_entries(
    files: Vec<File>,
    max_count: usize,
    predicate: impl Fn(&AuditEntry) -> bool,
) -> io::Result<Vec<AuditEntry>> {
    let mut latest = VecDeque::new();
    for file in files {
        let (mut matches, remaining_count) = (VecDeque::new(), max_count - latest.len());
        if remaining_count == 0 {
            break;
        }
        for line in BufReader::new(file).split(b'\n') {
            matches.extend(serde_json::from_slice(&line?).ok().filter(&predicate));
            if matches.len() > remaining_count {
                matches.pop_front();
            }
        }
        matches.append(&mut latest);
        latest = matches;
    }
    Ok(latest.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn append_entry(files: &AuditFiles, time: i64) {
        let line = format!(r#"{{"time":{time},"event":"reload","actor":"root","reason":""}}"#);
        files.append(format!("{line}\n").as_bytes()).unwrap();
    }

    fn read_times(files: &AuditFiles, max_count: usize) -> Vec<i64> {
        let entries = read_latest_entries(files.open_all().unwrap(), max_count, |_| true).unwrap();
        entries.iter().map(|entry| entry.time.0).collect()
    }

    #[test]
    fn rotation_keeps_the_newest_files_and_reads_span_them() {
        let directory = tempfile::tempdir().unwrap();
        let files = AuditFiles { directory: directory.path().into(), max_file_bytes: 100 };
        (0..50).for_each(|time| append_entry(&files, time));
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), FILE_COUNT);
        assert_eq!(read_times(&files, 1000), Vec::from_iter(30..50));
        assert_eq!(read_times(&files, 5), Vec::from_iter(45..50));
    }

    #[test]
    fn damaged_lines_hide_no_entry() {
        let directory = tempfile::tempdir().unwrap();
        let files = AuditFiles::new(directory.path().into());
        let edited = br#"{"time":1,"event":"start","actor":"a","reason":"","later_field":1}"#;
        fs::write(files.get_path(0), [&edited[..], b"\r\n\n\xff\0\n{\"time\":2,\"eve"].concat())
            .unwrap();
        append_entry(&files, 3);
        assert_eq!(read_times(&files, 10), [1, 3]);
    }
}
