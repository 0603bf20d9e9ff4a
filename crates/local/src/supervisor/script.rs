//! A job's script, as a file that only its owner can read.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use slotwise_model::Bytes;

/// The file is kept for the next job, which in an array or a sweep has the same script.
pub struct Script {
    path: PathBuf,
    text: Vec<u8>,
    fingerprint: Option<FileFingerprint>,
}

/// The file's owner, inode and ctime. Detects scripts that edit or remove themselves.
#[derive(PartialEq)]
struct FileFingerprint(u32, u64, i64, i64);

impl FileFingerprint {
    fn from_metadata(file: &Metadata) -> FileFingerprint {
        FileFingerprint(file.uid(), file.ino(), file.ctime(), file.ctime_nsec())
    }
}

impl Script {
    pub fn new(path: PathBuf) -> Script {
        Script { path, text: Vec::new(), fingerprint: None }
    }

    pub fn install(&mut self, text: &[u8], owner: u32) -> io::Result<()> {
        let found = fs::metadata(&self.path).ok().filter(|file| file.uid() == owner);
        if self.text == text
            && found
                .is_some_and(|file| Some(FileFingerprint::from_metadata(&file)) == self.fingerprint)
        {
            return Ok(());
        }
        self.fingerprint = None;
        self.fingerprint =
            Some(FileFingerprint::from_metadata(&write_owned_file(owner, &self.path, text)?));
        self.text = text.into();
        Ok(())
    }

    /// Returns the interpreter, its option and the script's path, parsing the `#!` line as the
    /// kernel does. That way an error can name a missing interpreter, and the directory may be
    /// mounted `noexec`.
    pub fn build_command(&self) -> Vec<Bytes> {
        let first_line = self.text.split(|&byte| byte == b'\n').next().unwrap_or_default();
        let line =
            first_line.strip_prefix(b"#!").map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
        let words = line.unwrap_or(b"/bin/sh").splitn(2, u8::is_ascii_whitespace);
        words
            .map(|word| Bytes(word.trim_ascii().into()))
            .chain([self.path.clone().into()])
            .collect()
    }
}

/// Always creates a new file, because the owner of the previous one may still have it open.
pub fn write_owned_file(owner: u32, path: &Path, text: &[u8]) -> io::Result<Metadata> {
    let _ = fs::remove_file(path);
    let mut file = File::options().write(true).create_new(true).mode(0o500).open(path)?;
    file.write_all(text)?;
    std::os::unix::fs::fchown(&file, Some(owner), None)?;
    file.metadata()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shebang_yields_interpreter_and_one_option() {
        let command = |text: &str| {
            let script = Script { text: text.into(), ..Script::new("s".into()) };
            script.build_command().iter().map(Bytes::to_string).collect::<Vec<_>>()
        };
        assert_eq!(command("#!/bin/bash\necho"), ["/bin/bash", "s"]);
        assert_eq!(
            command("#! /usr/bin/env \t-S python3 -u \r\n"),
            ["/usr/bin/env", "-S python3 -u", "s"]
        );
        assert_eq!(command("echo"), ["/bin/sh", "s"]);
    }
}
