//! Parsers and formatters for structured option values.

pub mod job_id;
pub mod mail;
pub mod signal;
