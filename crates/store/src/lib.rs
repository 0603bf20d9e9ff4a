//! Jobs, job history and scheduler state in one SQLite file.
//!
//! A write survives a process crash once [`Store::write`] returns, and a power failure once a later
//! [`WriteAheadLog::sync`] returns. One thread can therefore keep writing while another syncs, and
//! many writes share one sync (group commit). After [`Store::close`], the file alone has every write.

mod backup;
mod error;
mod files;
mod format;
mod integrity;
mod purge;
mod reader;
mod record;
mod salvage;
mod schema;
mod wal;
mod watermark;
mod writer;

pub use backup::{RestoreSource, Rollback, StagedRestore, write_backup};
pub use error::{Damage, Error, Result};
pub use reader::{Query, Reader, RowSummary};
pub use record::{
    ExternalPendingStatus, JobMetadata, JobRecord, PendingTermination, RecordKey, RunState,
};
pub use wal::WriteAheadLog;
pub use writer::{Store, Submission, Transaction};
