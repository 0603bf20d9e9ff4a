//! Copies data between the streams of `srun` and those of its tasks.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::thread;

use rustix::event::{PollFd, PollFlags, Timespec};

/// A longer line is forwarded in chunks.
const MAX_LINE_LENGTH: usize = 1 << 16;

/// Forwards one output stream of a task to `sink`.
pub struct Relay {
    source: File,
    sink: Rc<File>,
    /// The prefix of each line. With `None`, output is not line-buffered.
    label: Option<String>,
    line_buffer: Vec<u8>,
}

impl Relay {
    pub fn new(source: OwnedFd, sink: Rc<File>, label: Option<String>) -> Relay {
        Relay { source: source.into(), sink, label, line_buffer: Vec::new() }
    }

    pub fn poll_fd(&self) -> PollFd<'_> {
        PollFd::new(&self.source, PollFlags::IN)
    }

    /// Reads once and forwards the data. Returns false at end of file or on a write error.
    pub fn forward(&mut self) -> bool {
        let mut buffer = [0; MAX_LINE_LENGTH];
        // After its other side closes, a terminal returns an error where a pipe returns end of
        // file.
        let length = self.source.read(&mut buffer).unwrap_or(0);
        self.line_buffer.extend(&buffer[..length]);
        let complete_length = match self.label.as_deref() {
            Some(label) if length > 0 && self.line_buffer.len() < MAX_LINE_LENGTH => {
                let ends_line = |&byte: &u8| byte == b'\n' || byte == b'\r' && label.is_empty();
                self.line_buffer.iter().rposition(ends_line).map_or(0, |end| end + 1)
            }
            _ => self.line_buffer.len(),
        };
        self.write(complete_length).is_ok() && length > 0
    }

    /// Forwards the pending output. The read count is bounded, in case a process keeps writing.
    pub fn forward_pending(&mut self) {
        let zero_timeout = Timespec::default();
        for _ in 0..64 {
            if rustix::event::poll(&mut [self.poll_fd()], Some(&zero_timeout)) != Ok(1)
                || !self.forward()
            {
                return;
            }
        }
    }

    pub fn finish(mut self) {
        self.forward_pending();
        let _ = self.write(self.line_buffer.len());
    }

    fn write(&mut self, length: usize) -> io::Result<()> {
        let mut text: Vec<u8> = self.line_buffer.drain(..length).collect();
        if let Some(label) = self.label.as_ref().filter(|label| !label.is_empty()) {
            let lines = text.split_inclusive(|&byte| byte == b'\n');
            let labelled = |line: &[u8]| {
                [label.as_bytes(), line.strip_suffix(b"\n").unwrap_or(line), b"\n"].concat()
            };
            text = lines.flat_map(labelled).collect();
        }
        (&*self.sink).write_all(&text)
    }
}

/// Copies standard input to each of `sinks`, on a thread that ends at end of file or with the
/// process.
pub fn broadcast_input(mut sinks: Vec<File>) -> io::Result<()> {
    let copy = move || {
        let mut buffer = vec![0; MAX_LINE_LENGTH];
        while let (false, Ok(length @ 1..)) = (sinks.is_empty(), io::stdin().read(&mut buffer)) {
            sinks.retain_mut(|sink| sink.write_all(&buffer[..length]).is_ok());
        }
    };
    thread::Builder::new().spawn(copy).map(drop)
}
