//! A supervisor's run journal: the starts and ends that the daemon may not have persisted.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use slotwise_engine::{RunId, RunResult};
use slotwise_step::messages::PROTOCOL_VERSION;

use crate::protocol::{JournalEntry, RunEnd, RunJournal, RunStart, Versioned};

/// After this many lines, the file is rewritten without the ends that have been persisted.
const MAX_LINES: usize = 2048;

impl RunJournal {
    fn apply(&mut self, entry: JournalEntry) {
        self.current = None;
        match entry {
            JournalEntry::Started(start) => self.current = Some(start.value),
            // A rejected run is started again under the same id, so its end must not be kept.
            JournalEntry::Ended(end) if matches!(end.value.result, RunResult::Refused { .. }) => {}
            JournalEntry::Ended(end) => self.ended.push(end.value),
        }
    }

    /// Reads a journal file, which may contain ends that were persisted long ago. An entry of a
    /// newer version is an error, because its meaning may differ even if it can be decoded.
    pub fn read(path: &Path) -> io::Result<RunJournal> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => read?,
        };
        let mut journal = RunJournal::default();
        // A line without a newline is a partial write, so the supervisor did not act on it.
        for line in
            bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"))
        {
            journal.apply(parse_entry(line)?);
        }
        Ok(journal)
    }
}

/// Writes a journal to a file, one line per start or end. The lines are not synced: they survive
/// the death of any process, and after a power failure the job must run again anyway.
pub struct JournalWriter {
    pub journal: RunJournal,
    path: PathBuf,
    /// `None` if the file is incomplete or too long, and must be rewritten.
    file: Option<File>,
    line_count: usize,
}

impl JournalWriter {
    pub fn create(path: PathBuf) -> io::Result<JournalWriter> {
        Ok(JournalWriter {
            journal: RunJournal::default(),
            file: Some(File::create_new(&path)?),
            path,
            line_count: 0,
        })
    }

    /// The run must not start unless this succeeds.
    pub fn record_start(&mut self, start: RunStart) -> io::Result<()> {
        self.append(JournalEntry::Started(Versioned::new(start)))
    }

    /// If the write fails, as on a full disk, the end is kept in memory and `sync` retries.
    pub fn record_end(&mut self, ended: RunEnd) {
        let _ = self.append(JournalEntry::Ended(Versioned::new(ended)));
    }

    pub fn forget(&mut self, persisted_runs: &[RunId]) {
        self.journal.ended.retain(|ended| !persisted_runs.contains(&ended.run));
    }

    pub fn sync(&mut self) -> io::Result<()> {
        let file = self.file.take().map_or_else(|| self.rewrite(), Ok)?;
        self.file.insert(file).sync_all()
    }

    fn append(&mut self, entry: JournalEntry) -> io::Result<()> {
        let line = serialize_entry(&entry)?;
        self.journal.apply(entry);
        self.line_count += 1;
        self.file = Some(match self.file.take().filter(|_| self.line_count < MAX_LINES) {
            Some(mut file) => file.write_all(&line).map(|()| file)?,
            None => self.rewrite()?,
        });
        Ok(())
    }

    fn rewrite(&mut self) -> io::Result<File> {
        let RunJournal { current, ended } = self.journal.clone();
        let entries = ended.into_iter().map(Versioned::new).map(JournalEntry::Ended);
        let entries = entries.chain(current.map(Versioned::new).map(JournalEntry::Started));
        let lines = entries.map(|entry| serialize_entry(&entry)).collect::<io::Result<Vec<_>>>()?;
        let temporary_path = self.path.with_extension("new");
        let mut file = File::create(&temporary_path)?;
        file.write_all(&lines.concat())?;
        fs::rename(temporary_path, &self.path)?;
        self.line_count = 0;
        Ok(file)
    }
}

fn parse_entry(line: &[u8]) -> io::Result<JournalEntry> {
    let entry = serde_json::from_slice(line)?;
    let version = match &entry {
        JournalEntry::Started(start) => start.version,
        JournalEntry::Ended(end) => end.version,
    };
    if version > PROTOCOL_VERSION {
        let message =
            format!("its version is {version}, and this program reads up to {PROTOCOL_VERSION}");
        return Err(io::Error::new(ErrorKind::InvalidData, message));
    }
    Ok(entry)
}

fn serialize_entry(entry: &JournalEntry) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(entry)?;
    line.push(b'\n');
    Ok(line)
}

#[cfg(test)]
mod tests {
    use slotwise_core::{Duration, JobId};
    use slotwise_model::Devices;

    use super::*;

    fn build_run_start(id: u64) -> RunStart {
        let run = RunId { job: JobId(id).into(), restarts: 0 };
        RunStart { run, devices: Devices::default(), cgroup: None, marker: String::new() }
    }

    #[test]
    fn compaction_bounds_file_and_keeps_unpersisted_ends() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("ledger");
        let mut writer = JournalWriter::create(path.clone()).unwrap();
        for id in 0..2 * MAX_LINES as u64 {
            writer.record_start(build_run_start(id)).unwrap();
            writer.record_end(RunEnd::now(build_run_start(id).run, RunResult::Rebooted));
            writer.forget(&[build_run_start(id.max(1)).run]);
        }
        writer.record_start(build_run_start(9999)).unwrap();
        let read = RunJournal::read(&path).unwrap();
        assert_eq!(
            (read.current, read.ended[0].run),
            (Some(build_run_start(9999)), build_run_start(0).run)
        );
        assert!(read.ended.len() < MAX_LINES);
    }

    #[test]
    fn rejected_run_and_truncated_line_are_ignored_and_corruption_is_an_error() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("ledger");
        let mut writer = JournalWriter::create(path.clone()).unwrap();
        writer.record_start(build_run_start(1)).unwrap();
        let refused = RunResult::Refused { cause: String::new(), retry_after: Duration::ZERO };
        writer.record_end(RunEnd::now(build_run_start(1).run, refused));
        let mut file = writer.file.unwrap();
        file.write_all(b"{\"Beg").unwrap();
        assert_eq!(RunJournal::read(&path).unwrap(), RunJournal::default());
        file.write_all(b"\n").unwrap();
        assert!(RunJournal::read(&path).is_err());
    }
}
