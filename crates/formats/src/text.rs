//! Text file decoding and reading, whole or line by line.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::ReadError;

const MAX_CONFIG_FILE_BYTES: usize = 64 << 20;
const MAX_LINE_BYTES: usize = 4 << 20;
const BUFFER_BYTES: usize = 64 << 10;

pub(crate) fn decode(bytes: impl Read) -> impl BufRead {
    let mut builder = DecodeReaderBytesBuilder::new();
    let decoder = builder.encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(bytes);
    BufReader::with_capacity(BUFFER_BYTES, decoder)
}

/// Reads a whole configuration file and normalizes its line endings to LF.
pub fn read_config_file(path: &Path) -> Result<String, ReadError> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| decode(file).take(MAX_CONFIG_FILE_BYTES as u64).read_to_string(&mut text))
        .map_err(|error| ReadError::from(error).in_file(path))?;
    if text.len() == MAX_CONFIG_FILE_BYTES {
        let cause = format!("the file is larger than {} MB", MAX_CONFIG_FILE_BYTES >> 20);
        return Err(ReadError::new(cause).in_file(path));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Reads lines terminated by LF, CRLF or CR into a reused buffer.
pub(crate) struct LineReader<R> {
    input: R,
    line_number: u64,
}

impl<R: BufRead> LineReader<R> {
    pub fn new(input: R) -> LineReader<R> {
        LineReader { input, line_number: 0 }
    }

    /// The number of the last line read.
    pub fn line_number(&self) -> u64 {
        self.line_number
    }

    /// Reads the next line into `line`. Returns false at the end of the input.
    pub fn read_line(&mut self, line: &mut String) -> Result<bool, ReadError> {
        let mut bytes = std::mem::take(line).into_bytes();
        bytes.clear();
        self.line_number += 1;
        let terminator = loop {
            let chunk = self.input.fill_buf()?;
            let end = memchr::memchr2(b'\n', b'\r', chunk);
            let (length, terminator) = (end.unwrap_or(chunk.len()), end.map(|end| chunk[end]));
            bytes.extend_from_slice(&chunk[..length]);
            self.input.consume(length + usize::from(end.is_some()));
            if bytes.len() > MAX_LINE_BYTES {
                let cause = format!("the line is longer than {} MB", MAX_LINE_BYTES >> 20);
                return Err(ReadError::at_line(self.line_number, cause));
            }
            if end.is_some() || length == 0 {
                break terminator;
            }
        };
        if terminator == Some(b'\r') && self.input.fill_buf()?.starts_with(b"\n") {
            self.input.consume(1);
        }
        *line = String::from_utf8(bytes)
            .map_err(|error| ReadError::at_line(self.line_number, error))?;
        Ok(terminator.is_some() || !line.is_empty())
    }
}
