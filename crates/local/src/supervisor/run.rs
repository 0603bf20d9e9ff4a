//! What the script and the steps of a run share.

use std::os::fd::AsFd;
use std::time::{Duration as StdDuration, Instant};

use slotwise_core::Duration;
use slotwise_model::Bytes;
use slotwise_step::pattern;

use super::spawn::{Isolation, ProcessSettings};
use crate::cgroup::Cgroup;
use crate::protocol::Launch;

/// The state that all processes of a run share.
pub struct Run {
    pub launch: Box<Launch>,
    pub cgroup: Option<Cgroup>,
}

impl Run {
    pub fn isolation(&self) -> Isolation<'_> {
        let cgroup = self.cgroup.as_ref().map(AsFd::as_fd);
        Isolation { owner: Some(&self.launch.owner), cpus: &self.launch.constraints.cpus, cgroup }
    }

    pub fn process_settings(&self) -> ProcessSettings<'_> {
        let details = &self.launch.details;
        ProcessSettings {
            dir: details.work_dir.as_path(),
            umask: details.umask,
            ulimits: details.ulimits,
        }
    }

    /// Returns the expanded names of the script's input, output and error files.
    pub fn expand_file_names(&self) -> (Option<Bytes>, Bytes, Option<Bytes>) {
        let (details, fields) = (&self.launch.details, self.launch.build_pattern_fields(None));
        let expand = |pattern: &[u8]| Bytes(pattern::expand(pattern, &fields));
        let output =
            expand(details.stdout.as_deref().unwrap_or(pattern::get_default_output(fields.job)));
        (details.stdin.as_deref().map(expand), output, details.stderr.as_deref().map(expand))
    }
}

/// Returns `start + duration`, or `None` on overflow.
pub fn checked_deadline(start: Instant, duration: Duration) -> Option<Instant> {
    start.checked_add(StdDuration::from_secs(duration.0.max(0) as u64))
}
