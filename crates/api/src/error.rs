//! The error type of API calls.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotwise_core::{AdmissionError, JobRef, Name};

/// Why the daemon rejected or failed a request.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", tag = "error", content = "detail")]
pub enum ApiError {
    #[error(transparent)]
    Refused(#[from] AdmissionError),
    #[error("there is no job {0}")]
    NoSuchJob(JobRef),
    #[error("job {0} has already ended")]
    Ended(JobRef),
    #[error("job {0} is not running")]
    NotRunning(JobRef),
    #[error("job {0} is no longer waiting")]
    #[serde(rename = "not_waiting")]
    NotPending(JobRef),
    #[error("job {0} cannot be queued again: it has no script, or was submitted with --no-requeue")]
    NotRequeueable(JobRef),
    #[error("there is no node named {0}")]
    NoSuchNode(Name),
    #[error("permission denied: {0}")]
    Forbidden(String),
    #[error("{what} is larger than the limit of {limit}")]
    TooLarge { what: String, limit: usize },
    #[error("{0}")]
    Invalid(String),
    /// The daemon's engine does not support the operation.
    #[error("{0}")]
    Unsupported(String),
    #[error("the daemon cannot use its state file: {0}")]
    Storage(String),
    #[error("this user has too many connections to the daemon: the limit is {0}")]
    TooManyConnections(usize),
    #[error("the daemon is stopping")]
    Stopping,
}

impl ApiError {
    pub fn http_status(&self) -> u16 {
        match self {
            Self::Invalid(_) => 400,
            Self::Forbidden(_) => 403,
            Self::NoSuchJob(_) | Self::NoSuchNode(_) => 404,
            Self::Ended(_) | Self::NotRunning(_) | Self::NotPending(_) => 409,
            Self::NotRequeueable(_) => 409,
            Self::TooLarge { .. } => 413,
            Self::Refused(_) => 422,
            Self::TooManyConnections(_) => 429,
            Self::Unsupported(_) => 501,
            Self::Stopping => 503,
            Self::Storage(_) => 507,
        }
    }
}
