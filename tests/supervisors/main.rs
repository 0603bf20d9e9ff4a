//! Tests of a real daemon and real supervisors whose messages, connections or journals are faulty
//! or of another version, and of the log that reports it.

#![allow(clippy::unwrap_used, reason = "a failed step fails its test")]

#[allow(dead_code, reason = "the cli tests use the rest")]
#[path = "../cli/harness.rs"]
mod harness;
mod logging;
mod protocol;
mod proxy;
