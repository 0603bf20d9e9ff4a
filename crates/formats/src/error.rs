//! The error type for reading input files.

use std::fmt;
use std::path::{Path, PathBuf};

/// A read or parse error, with the file and line number if they are known.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub struct ReadError {
    pub path: Option<PathBuf>,
    pub line: Option<u64>,
    pub cause: String,
}

impl ReadError {
    pub fn new(cause: impl fmt::Display) -> ReadError {
        ReadError { path: None, line: None, cause: cause.to_string() }
    }

    pub fn at_line(line: u64, cause: impl fmt::Display) -> ReadError {
        ReadError { line: Some(line), ..ReadError::new(cause) }
    }

    /// Sets `path`, unless it is already set (to an included file).
    pub fn in_file(self, path: &Path) -> ReadError {
        ReadError { path: self.path.or_else(|| Some(path.to_owned())), ..self }
    }
}

impl From<std::io::Error> for ReadError {
    fn from(error: std::io::Error) -> ReadError {
        ReadError::new(error)
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.iter().try_for_each(|path| write!(f, "{}: ", path.display()))?;
        self.line.iter().try_for_each(|line| write!(f, "line {line}: "))?;
        f.write_str(&self.cause)
    }
}
