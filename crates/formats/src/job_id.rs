//! Job ids in Slurm's syntax.

use slotwise_core::{JobId, JobRef};

/// Parses a job (`12`), an array task (`12_3`) or a whole array (`12` or `12_*`).
pub fn parse(text: &str) -> Option<JobRef> {
    let (id, task) = text.trim().split_once('_').unwrap_or((text.trim(), "*"));
    let task = if task == "*" { None } else { Some(task.parse().ok()?) };
    Some(JobRef { id: JobId(id.parse().ok()?), task })
}
