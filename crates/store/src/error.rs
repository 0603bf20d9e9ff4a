//! The errors of the store.

use rusqlite::ErrorCode;
use slotwise_core::JobId;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Sqlite(rusqlite::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// A value cannot be converted to or from its stored form.
    #[error("invalid record: {0}")]
    Corrupt(serde_json::Error),
    /// The row of `table` that belongs to `job` cannot be read or decoded.
    #[error("cannot read job {job} from the `{table}` table: {cause}")]
    UnreadableRow { table: &'static str, job: JobId, cause: Box<Error> },
    #[error(
        "it is in format {found}, and this version of Slotwise reads formats up to {known}: run \
         the newer version that wrote it"
    )]
    TooNew { found: u32, known: u32 },
    #[error("it is another program's database")]
    WrongApplicationId,
    #[error(transparent)]
    Damaged(#[from] Damage),
    #[error("another process is still reading it")]
    CheckpointBlocked,
}

/// Why a database file has lost data.
#[derive(Debug, thiserror::Error)]
pub enum Damage {
    #[error("it is missing, though a daemon has run here before")]
    Missing,
    #[error("it is empty")]
    Empty,
    #[error("it is damaged ({0})")]
    Corrupt(String),
    #[error("it lacks the last changes, because its `-wal` file is missing or damaged")]
    Outdated,
}

impl Error {
    /// Whether the content of the file is at fault, and not its access or its version.
    pub fn is_damage(&self) -> bool {
        matches!(
            self,
            Error::Damaged(_)
                | Error::Corrupt(_)
                | Error::UnreadableRow { .. }
                | Error::WrongApplicationId
        )
    }

    pub(crate) fn with_row(self, table: &'static str, job: JobId) -> Error {
        Error::UnreadableRow { table, job, cause: Box::new(self) }
    }
}

// Not derived: `#[from]` would also make each error a `source`, and an error chain would print it
// twice.
impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Error {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                Damage::Corrupt(error.to_string()).into()
            }
            _ => Error::Sqlite(error),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Error {
        Error::Corrupt(error)
    }
}

pub type Result<T> = std::result::Result<T, Error>;
