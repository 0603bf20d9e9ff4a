//! What several pages share.

use std::cmp::Reverse;
use std::ops::Range;

use jiff::tz::TimeZone;
use serde::Serialize;
use serde_json::Value;

use slotwise_core::Name;

use crate::dashboard::error::HttpError;
use crate::dashboard::source::ClusterSnapshot;

pub type PageResult = Result<Value, HttpError>;

/// One page of a long list.
#[derive(Serialize)]
pub struct Paging {
    total: usize,
    /// 1-based. A number past the end is clamped to the last page.
    page: usize,
    size: usize,
}

impl Paging {
    pub fn new(total: usize, page: usize, size: usize) -> Paging {
        Paging { total, page: page.clamp(1, total.div_ceil(size).max(1)), size }
    }

    pub fn range(&self) -> Range<usize> {
        (self.page - 1) * self.size..self.total.min(self.page * self.size)
    }
}

/// The accounts or, if only one has jobs, the users that get their own color.
#[derive(Serialize)]
pub struct Palette {
    pub by_account: bool,
    /// Those with the largest allocations, sorted by name so that colors seldom change.
    pub names: Vec<Name>,
}

impl Palette {
    const COLOR_COUNT: usize = 7;

    pub fn from_snapshot(ClusterSnapshot { load, .. }: &ClusterSnapshot) -> Palette {
        let by_account = load.accounts.len() > 1;
        let mut owners = Vec::from_iter(if by_account { &load.accounts } else { &load.users });
        owners.sort_by_key(|(_, demand)| Reverse((demand.held.gpus, demand.held.cpus)));
        let mut names: Vec<Name> =
            owners.into_iter().take(Self::COLOR_COUNT).map(|(name, _)| name.clone()).collect();
        names.sort();
        Palette { by_account, names }
    }
}

/// Returns the browser's time zone `name`, or the system's if that is unknown, for formatting
/// times.
pub fn get_time_zone(name: &str) -> TimeZone {
    TimeZone::get(name).unwrap_or_else(|_| TimeZone::system())
}
