//! Lets the scheduler choose what a job left unspecified.

use crate::Duration;

/// Not part of the policy file: only a daemon whose engine sizes its own jobs sets these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FlexibleDefaults {
    /// A GPU job that requests no cores starts with fewer than its share, if no more are free.
    pub cpus: bool,
    /// The minimum time limit of a job that would have no limit. With it, the job can start before
    /// maintenance.
    pub min_time_limit: Option<Duration>,
}
