//! Buffers the entries of the audit log, and makes them durable without blocking scheduling.

use std::fs::File;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;
use std::{io, thread};

use slotwise_api::AuditEntry;
use tracing::{error, info};

use super::file::AuditFiles;

/// The minimum interval between syncs, which compete with those of the store.
const SYNC_INTERVAL: Duration = Duration::from_millis(500);
/// While the log cannot be written, entries beyond this size are dropped.
const MAX_BUFFER_BYTES: usize = 8 << 20;

pub struct AuditWriter {
    files: AuditFiles,
    buffer: Vec<u8>,
    dropped_count: u64,
    failure: Option<String>,
    sync_requests: SyncSender<()>,
}

impl AuditWriter {
    pub fn spawn(files: AuditFiles) -> io::Result<AuditWriter> {
        let ((sync_requests, receiver), synced_files) = (mpsc::sync_channel(1), files.clone());
        thread::Builder::new().name("audit".into()).spawn(move || {
            for () in receiver {
                sync_files(&synced_files);
                thread::sleep(SYNC_INTERVAL);
            }
        })?;
        Ok(AuditWriter {
            files,
            buffer: Vec::new(),
            dropped_count: 0,
            failure: None,
            sync_requests,
        })
    }

    /// The error of the last write, if it failed.
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    pub fn push(&mut self, entry: &AuditEntry) {
        if self.buffer.len() >= MAX_BUFFER_BYTES && self.failure.is_none() {
            self.flush();
        }
        if self.buffer.len() >= MAX_BUFFER_BYTES {
            self.dropped_count += 1;
        } else if serde_json::to_writer(&mut self.buffer, entry).is_ok() {
            self.buffer.push(b'\n');
        }
    }

    /// Writes the buffered entries, so that they survive `kill -9`, and requests a sync.
    pub fn flush(&mut self) {
        if self.buffer.is_empty() {
            return;
        }
        let path = || self.files.get_path(0).display().to_string();
        match self.files.append(&self.buffer) {
            Ok(()) => {
                if self.failure.take().is_some() {
                    info!(path = path(), "the audit log can be written again");
                }
                self.buffer = Vec::new();
                // A full channel already holds a request.
                let _ = self.sync_requests.try_send(());
            }
            Err(error) => {
                if self.failure.replace(error.to_string()).is_none() {
                    error!(path = path(), %error, "cannot write the audit log");
                }
            }
        }
    }

    /// Once writes succeed again, returns the number of entries that were dropped.
    pub fn take_dropped_count(&mut self) -> u64 {
        if self.failure.is_none() { std::mem::take(&mut self.dropped_count) } else { 0 }
    }

    pub fn sync(&mut self) {
        self.flush();
        sync_files(&self.files);
    }

    /// Opens the files, newest first, with every entry so far.
    pub fn open_files(&mut self) -> io::Result<Vec<File>> {
        self.flush();
        self.files.open_all()
    }
}

fn sync_files(files: &AuditFiles) {
    if let Err(error) = files.sync() {
        error!(path = %files.get_path(0).display(), %error, "cannot sync the audit log");
    }
}
