//! The audit log. The daemon stores each entry as one line of this JSON, so fields may only be
//! added.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotwise_core::{JobRef, Name, Time};

/// Lists the latest matching entries of the audit log, oldest first. An entry must match every
/// non-empty list. A caller who is not an admin gets only the entries about their own jobs.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListAuditEntries {
    /// An array's id matches all its tasks.
    pub jobs: Vec<JobRef>,
    /// Matches the actor, or the job's owner.
    pub users: Vec<Name>,
    pub events: Vec<AuditEvent>,
    pub since: Option<Time>,
    /// The maximum number of entries.
    pub latest: usize,
}

/// Records in the audit log that the caller has handed the cluster back. Admins only.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct RecordHandBack {}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    pub time: Time,
    pub event: AuditEvent,
    /// A user, `slotwise` for the daemon's own decisions, or the external scheduler's name.
    pub actor: Name,
    /// Set if `actor` is a user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub actor_uid: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<JobRef>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner_uid: Option<u32>,
    /// The job in whose favour `job` was preempted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preemptor: Option<JobRef>,
    /// What was done, and why.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AuditEvent {
    Start,
    Preemption,
    /// The job was passed to the external scheduler without a choice of nodes.
    Release,
    /// The engine did not start a job that the daemon chose.
    Refusal,
    Reload,
    /// An admin changed a job, a node or maintenance, stopped the daemon or handed back.
    Admin,
    /// The daemon acquired, lost or gave up the lease.
    Lease,
    /// The daemon started or stopped, or lost entries of this log.
    Daemon,
}

impl AuditEvent {
    pub const NAMES: [&str; 8] =
        ["start", "preemption", "release", "refusal", "reload", "admin", "lease", "daemon"];

    pub fn name(self) -> &'static str {
        AuditEvent::NAMES[self as usize]
    }
}

impl Default for ListAuditEntries {
    fn default() -> ListAuditEntries {
        let (jobs, users, events) = Default::default();
        ListAuditEntries { jobs, users, events, since: None, latest: 100 }
    }
}

impl ListAuditEntries {
    pub fn matches(&self, entry: &AuditEntry) -> bool {
        let covers_job =
            |job: &JobRef| entry.job.is_some_and(|it| *job == it || *job == it.id.into());
        let is_involved = |user: &Name| *user == entry.actor || entry.owner.as_ref() == Some(user);
        (self.jobs.is_empty() || self.jobs.iter().any(covers_job))
            && (self.users.is_empty() || self.users.iter().any(is_involved))
            && (self.events.is_empty() || self.events.contains(&entry.event))
            && self.since.is_none_or(|since| entry.time >= since)
    }
}

#[test]
fn event_names_are_the_serialized_names() {
    for name in AuditEvent::NAMES {
        assert_eq!(serde_json::from_value::<AuditEvent>(name.into()).unwrap().name(), name);
    }
}
