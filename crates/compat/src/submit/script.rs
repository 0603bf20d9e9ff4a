//! Reads, validates and normalizes a job script.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use slotwise_api::limits::MAX_SCRIPT_BYTES;

use crate::failure::Failure;

pub struct Script {
    /// The name of the script in messages.
    pub origin: String,
    /// The content, with Unix line endings and no byte-order mark.
    pub text: Vec<u8>,
}

impl Script {
    /// Reads the script from `path`, or from standard input if it is `None`.
    pub fn read(path: Option<&Path>) -> Result<Script, Failure> {
        let origin = path.map_or("standard input".into(), |path| path.display().to_string());
        let to_read_error =
            |cause| Failure::Error(format!("Unable to open file {origin}: {cause}"));
        let source: Box<dyn Read> = match path {
            Some(path) => Box::new(File::open(path).map_err(to_read_error)?),
            None => Box::new(io::stdin()),
        };
        let mut bytes = Vec::new();
        source.take(MAX_SCRIPT_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(to_read_error)?;
        Script::new(origin, &bytes)
    }

    pub fn new(origin: String, bytes: &[u8]) -> Result<Script, Failure> {
        let problem = match bytes {
            _ if bytes.len() > MAX_SCRIPT_BYTES => {
                &format!("is larger than {MAX_SCRIPT_BYTES} bytes")
            }
            _ if bytes.contains(&0) => "contains NUL bytes: it is a binary, or was saved as UTF-16",
            _ if bytes.contains(&b'\r') && !bytes.contains(&b'\n') => {
                "ends its lines with carriage returns: save it with Unix line ends"
            }
            _ if bytes.trim_ascii().is_empty() => {
                return Err(Failure::error("Batch script is empty!"));
            }
            _ => return Ok(Script { origin, text: normalize_line_endings(bytes) }),
        };
        Err(Failure::Error(format!("{origin} {problem}")))
    }

    pub fn has_interpreter(&self) -> bool {
        self.text.starts_with(b"#!")
    }
}

fn normalize_line_endings(bytes: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(bytes.len());
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    for line in bytes.split_inclusive(|byte| *byte == b'\n') {
        match line.strip_suffix(b"\r\n") {
            Some(content) => text.extend(content.iter().chain(b"\n")),
            None => text.extend(line),
        }
    }
    text
}
