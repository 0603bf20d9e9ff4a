//! The selection criteria of `sacct` that the daemon's filter lacks.

use std::ops::RangeInclusive;

use slotwise_api::JobView;
use slotwise_core::{Duration, Name, Time};
use slotwise_formats::{duration, gres};
use slotwise_model::JobState;

use crate::job;
use crate::options::{Value, ValueError};
use crate::tres::ResourceTotals;

/// An empty list or `None` matches every job.
#[derive(Default)]
pub struct Criteria {
    pub features: Vec<Name>,
    /// Names or gids.
    pub groups: Vec<Name>,
    pub reasons: Vec<Name>,
    pub wckeys: Vec<Name>,
    pub node_counts: Option<RangeInclusive<u64>>,
    pub cpu_counts: Option<RangeInclusive<u64>>,
    /// Without `max_time_limit`, the exact limit.
    pub min_time_limit: Option<Duration>,
    pub max_time_limit: Option<Duration>,
}

impl Criteria {
    pub fn matches(&self, job: &JobView) -> bool {
        let contains = |list: &[Name], value: Option<&str>| {
            list.is_empty()
                || list.iter().any(|item| value.is_some_and(|it| item.eq_ignore_ascii_case(it)))
        };
        let has_feature = |name: &Name| {
            let features = job::format_features(job).unwrap_or_default();
            features.split(['&', '|', '(', ')']).any(|feature| feature == &**name)
        };
        let matches_gid =
            || contains(&self.groups, job.owner.gid().map(|gid| gid.to_string()).as_deref());
        let is_in_range = |range: &Option<RangeInclusive<u64>>,
                           get_count: fn(ResourceTotals) -> i64| {
            let count = || get_count(ResourceTotals::effective(job)) as u64;
            range.as_ref().is_none_or(|range| range.contains(&count()))
        };
        let time_limits = self.min_time_limit.map(|min| min..=self.max_time_limit.unwrap_or(min));
        self.features.iter().all(has_feature)
            && (contains(&self.groups, job.owner.group().map(|name| &**name)) || matches_gid())
            && contains(&self.reasons, Some(job::get_pending_code(job)))
            && contains(
                &self.wckeys,
                job::get_launch_option(job, |details| details.wckey.as_deref()),
            )
            && is_in_range(&self.node_counts, |totals| totals.nodes)
            && is_in_range(&self.cpu_counts, |totals| totals.cpus)
            && time_limits.is_none_or(|limits| limits.contains(&job::get_time_limit(job)))
    }
}

/// Parses `N` or `MIN-MAX`.
pub fn parse_range(value: Value) -> Result<RangeInclusive<u64>, ValueError> {
    let text = value.to_text();
    let (min, max) = text.split_once('-').unwrap_or((&text, &text));
    let (min, max) = (gres::parse_count(min).zip(gres::parse_count(max)))
        .ok_or_else(|| format!("{text:?} is not a count such as 2 or 2-4"))?;
    Ok(min..=max)
}

pub fn parse_time_limit(value: Value) -> Result<Option<Duration>, ValueError> {
    Ok(Some(duration::parse_limit(&value.to_text())?))
}

/// Returns whether `job` was in `state` at some time in `period`. A job is in a final state only at
/// the time of its end.
pub fn was_in_state(job: &JobView, state: JobState, period: &RangeInclusive<Time>) -> bool {
    let (start, end) = (job::get_start_time(job), job::get_end_time(job));
    let overlaps = |since: Time, until: Option<Time>| {
        since <= *period.end() && until.is_none_or(|until| until > *period.start())
    };
    match state {
        JobState::Pending => overlaps(job.submitted, start.or(end)),
        JobState::Running => start.is_some_and(|start| overlaps(start, end)),
        _ => job.state == state && end.is_none_or(|end| period.contains(&end)),
    }
}
