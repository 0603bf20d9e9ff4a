//! What Slotwise has learned from the starts that Slurm refused, so that none is repeated unchanged.

use std::collections::BTreeMap;
use std::time::{Duration as StdDuration, Instant};

use slotwise_core::{Duration, JobRef, Name, hostlist};

use crate::poller::Poller;
use crate::read::markers::{Setting, get_other_licenses, is_steered};
use crate::read::{Field, JobRow, Phase};

/// Prefixes of the pending reasons that Slurm gives when one of its own limits blocks a job.
const LIMIT_REASONS: [&str; 4] = ["Assoc", "QOSMax", "QOSGrp", "Max"];
/// How long jobs wait for a limit that the plan does not have, unless a related job ends first.
const LIMIT_RETRY_DELAY: StdDuration = StdDuration::from_secs(30);
/// The delay before a changed attempt. It lets the daemon learn of the change first.
pub const MIN_RETRY_DELAY: Duration = Duration(2);
const INITIAL_BACKOFF: Duration = Duration(10);
const MAX_BACKOFF_DOUBLINGS: u32 = 6;

#[derive(Default)]
pub struct Refusals {
    by_job: BTreeMap<JobRef, Refusal>,
    limit_hits: BTreeMap<LimitKey, LimitHit>,
}

/// A job with a refusal is released at its next turn, and not pinned.
#[derive(Default)]
pub struct Refusal {
    /// Slurm's reason.
    pub cause: String,
    /// The nodes on which Slurm's backfill planned the job. It waits for its turn on those.
    pub suggested_nodes: Vec<Name>,
    release_count: u32,
}

/// The jobs to which Slurm's limits apply alike.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct LimitKey {
    user: String,
    account: String,
    qos: String,
    licenses: String,
    /// The partitions, the size and the time limit.
    request: [String; 3],
}

struct LimitHit {
    code: Name,
    expires_at: Instant,
}

impl LimitKey {
    fn from_row(row: &JobRow) -> LimitKey {
        let get = |field| row.get_text(field).to_owned();
        LimitKey {
            user: get(Field::Uid),
            account: get(Field::Account),
            qos: Setting::Qos.get_requested(row).into(),
            licenses: get_other_licenses(row).collect(),
            request: [Field::Partitions, Field::Totals, Field::TimeLimit].map(get),
        }
    }

    /// Whether the end of the job of `ended` may free the limit with reason `code`.
    fn may_be_freed_by(&self, code: &str, ended: &LimitKey) -> bool {
        match code {
            "Licenses" => !ended.licenses.is_empty(),
            _ if code.starts_with("QOSGrp") => self.qos == ended.qos,
            _ => self.user == ended.user || self.account == ended.account,
        }
    }
}

impl Refusals {
    pub fn get(&self, job: JobRef) -> Option<&Refusal> {
        self.by_job.get(&job)
    }

    pub fn get_suggested_nodes(&self, job: JobRef) -> &[Name] {
        self.get(job).map_or(&[], |refusal| &refusal.suggested_nodes)
    }

    /// Slurm's reason, if one of its limits has just refused a job like that of `row`.
    pub fn get_limit_code(&self, row: &JobRow) -> Option<&Name> {
        let hit =
            (!self.limit_hits.is_empty()).then(|| self.limit_hits.get(&LimitKey::from_row(row)));
        Some(&hit??.code)
    }

    /// Returns the nodes that Slurm's backfill has planned for `job`, unless they are known.
    pub fn find_new_suggestion(&self, job: JobRef, row: &JobRow) -> Option<Vec<Name>> {
        let nodes = hostlist::expand(row.get_text(Field::PlannedNodes)).ok()?;
        (!nodes.is_empty() && nodes != self.get_suggested_nodes(job)).then_some(nodes)
    }

    /// Records that Slurm did not start `job`, and returns the delay before its next attempt.
    pub fn record(
        &mut self,
        job: JobRef,
        cause: &str,
        was_released: bool,
        poller: &mut Poller,
    ) -> Duration {
        let Some(row) = poller.queue.find_covering_row(job) else { return MIN_RETRY_DELAY };
        let suggestion = self.find_new_suggestion(job, row).filter(|_| was_released);
        let refusal = self.by_job.entry(job).or_default();
        refusal.cause = cause.into();
        if cause == "Licenses" || LIMIT_REASONS.iter().any(|prefix| cause.starts_with(prefix)) {
            let key = LimitKey::from_row(row);
            report_matching_jobs(poller, |other| *other == key);
            let expires_at = Instant::now() + LIMIT_RETRY_DELAY;
            self.limit_hits.insert(key, LimitHit { code: cause.into(), expires_at });
        } else if let Some(nodes) = suggestion {
            refusal.suggested_nodes = nodes;
        } else if was_released {
            refusal.release_count += 1;
            return Duration(
                INITIAL_BACKOFF.0 << (refusal.release_count - 1).min(MAX_BACKOFF_DOUBLINGS),
            );
        }
        MIN_RETRY_DELAY
    }

    /// Forgets what the `changed` jobs, the nodes and the time have made obsolete.
    pub fn expire(&mut self, changed: &[JobRef], poller: &mut Poller) {
        let is_pending = |job: &JobRef| {
            poller.queue.find_covering_row(*job).is_some_and(|row| row.phase() == Phase::Pending)
        };
        self.by_job.retain(|job, _| is_pending(job));
        for (job, Refusal { suggested_nodes, .. }) in &mut self.by_job {
            if !suggested_nodes.iter().all(|name| poller.site.is_node_available(name)) {
                suggested_nodes.clear();
                poller.force_report(*job);
            }
        }
        if self.limit_hits.is_empty() {
            return;
        }
        let rows = changed.iter().filter_map(|job| poller.queue.get(*job));
        let ended = rows.filter(|row| matches!(row.phase(), Phase::Ended(_)));
        let ended: Vec<LimitKey> = ended.map(LimitKey::from_row).collect();
        let expired = self.limit_hits.extract_if(.., |key, LimitHit { code, expires_at }| {
            *expires_at <= Instant::now() || ended.iter().any(|it| key.may_be_freed_by(code, it))
        });
        let expired: BTreeMap<_, _> = expired.collect();
        if !expired.is_empty() {
            report_matching_jobs(poller, |key| expired.contains_key(key));
        }
    }
}

fn report_matching_jobs(poller: &mut Poller, matches: impl Fn(&LimitKey) -> bool) {
    poller.report_pending_where(|row| is_steered(row) && matches(&LimitKey::from_row(row)));
}
