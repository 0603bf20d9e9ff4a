//! The stored form of jobs: `specs.body`, `texts.body`, `jobs.progress` and `jobs.state`.
//!
//! This module alone defines that form. Its records are private types whose fields and variants are
//! spelled as on disk, and their conversions name every field of the domain type, so a change to a
//! domain type is a compile error here. An unknown key is an error, and so is a missing key unless
//! its field is marked `omit_if`.
//!
//! # Changing the format
//!
//! Renaming a domain field does not change the format: write `stored_name => new_name: Type`.
//! Storing anything new does:
//!
//! 1. Append an entry to `MIGRATIONS` in `schema.rs`; an SQL comment is enough. That raises
//!    `user_version`, so an older binary refuses the file before it reads an unknown key.
//!    All the changes of one release share an entry.
//! 2. Extend the records so that they read both the old and the new rows. No row is rewritten.
//!    - A new field is marked `omit_if`, so an old row reads as its default, and a value that does
//!      not use it is written as before:
//!      `#[omit_if = "Vec::is_empty"] licenses: Vec<License>`.
//!    - A field that becomes optional changes from `T` to `Option<T>`, which still reads a `T`.
//!    - A value that is unique to a job belongs in `jobs`, as a nullable column or a field of
//!      `Progress`. In a spec it would prevent similar jobs from sharing the row.
//!    - If the domain type no longer has the record's shape, keep the record's fields, and
//!      implement [`Record`] for it by hand.
//! 3. Add golden data for the new format. The golden tests of earlier formats stay as they are.

mod convert;
mod progress;
mod spec;
mod values;

use std::sync::Arc;

use serde::de::Error as _;
use slotwise_core::Job;
use slotwise_model::{JobState, Payload};

use crate::error::{Error, Result};
use crate::record::{JobMetadata, RunState};
use convert::Record;
use values::Bytes;

/// A decoded row of `specs`. The id, name and submission time of `job` are placeholders.
pub struct Spec {
    pub job: Job,
    pub metadata: Arc<JobMetadata>,
}

/// Encodes `specs.body`, which is equal for jobs that differ only in id, name and submission time.
pub fn encode_spec(job: &Job, metadata: &JobMetadata) -> Result<String> {
    Ok(serde_json::to_string(&spec::Body::new(job, metadata))?)
}

pub fn decode_spec(json: &str) -> Result<Spec> {
    let spec::Body { job, setting } = serde_json::from_str(json)?;
    Ok(Spec { job: job.into_domain(), metadata: setting.into_domain() })
}

/// Encodes `jobs.progress`.
pub fn encode_run_state(run_state: &RunState) -> Result<String> {
    encode::<progress::Progress, _>(run_state)
}

pub fn decode_run_state(json: &str) -> Result<RunState> {
    decode::<progress::Progress, _>(json)
}

/// Encodes the script, the arguments and the environment, each as a `texts.body`.
pub fn encode_payload(Payload { script, args, environment }: &Payload) -> Result<[String; 3]> {
    Ok([
        encode::<Option<Bytes>, _>(script)?,
        encode::<Vec<Bytes>, _>(args)?,
        encode::<Vec<Bytes>, _>(environment)?,
    ])
}

pub fn decode_payload([script, args, environment]: [&str; 3]) -> Result<Payload> {
    Ok(Payload {
        script: decode::<Option<Bytes>, _>(script)?,
        args: decode::<Vec<Bytes>, _>(args)?,
        environment: decode::<Vec<Bytes>, _>(environment)?,
    })
}

/// Encodes `jobs.state`.
pub fn encode_state(state: JobState) -> &'static str {
    match state {
        JobState::Pending => "PENDING",
        JobState::Running => "RUNNING",
        JobState::Completing => "COMPLETING",
        JobState::Completed => "COMPLETED",
        JobState::Failed => "FAILED",
        JobState::Cancelled => "CANCELLED",
        JobState::Timeout => "TIMEOUT",
        JobState::OutOfMemory => "OUT_OF_MEMORY",
        JobState::NodeFail => "NODE_FAIL",
        JobState::Preempted => "PREEMPTED",
        JobState::Requeued => "REQUEUED",
        JobState::Deadline => "DEADLINE",
    }
}

pub fn decode_state(text: &str) -> Result<JobState> {
    let mut states = JobState::ALL.iter().map(|&(state, _name, _code)| state);
    let build_error = || serde_json::Error::custom(format_args!("unknown state `{text}`"));
    states.find(|&state| encode_state(state) == text).ok_or_else(|| Error::Corrupt(build_error()))
}

fn encode<R: Record<D>, D>(value: &D) -> Result<String> {
    Ok(serde_json::to_string(&R::from_domain(value))?)
}

fn decode<R: Record<D>, D>(json: &str) -> Result<D> {
    Ok(serde_json::from_str::<R>(json)?.into_domain())
}
