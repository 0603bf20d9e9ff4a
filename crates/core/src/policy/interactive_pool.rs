//! The size and schedule of the interactive pool (`[reserve]`).

use std::collections::BTreeSet;

use jiff::civil;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{NodeList, Policy};
use crate::{Cluster, Duration, Name, NodeId, ResourceKind, Time};

/// The interactive pool: capacity set aside for interactive jobs. It is counted in GPUs, each with
/// its share of the node's cores and memory, or in cores if its nodes have no GPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InteractivePoolPolicy {
    /// The only QOS that may use the pool.
    pub qos: Name,
    pub size: Amount,
    /// Makes the pool refill: `size` is kept idle until the idle and used amounts sum to this.
    /// Without it, `size` is a fixed total.
    #[serde(default)]
    pub ceiling: Option<Amount>,
    /// The nodes that the pool may use. Defaults to all nodes that have no owner.
    #[serde(default)]
    pub nodes: Option<NodeList>,
    #[serde(default)]
    pub layout: Layout,
    /// The maximum amount of the pool that one user may hold.
    #[serde(default)]
    pub per_user: Option<u32>,
    /// The maximum time limit of a job in the pool.
    #[serde(default)]
    pub max_time: Option<Duration>,
    /// Assigns the pool's QOS to `srun --pty` and `salloc` jobs that specify no QOS.
    #[serde(default)]
    pub route_interactive: bool,
    /// Lets preemptible jobs run on the pool's idle capacity.
    #[serde(default)]
    pub lend: bool,
    /// When the pool is active. Defaults to always.
    #[serde(default)]
    pub schedule: Option<Schedule>,
}

impl InteractivePoolPolicy {
    pub(crate) fn resolve_nodes(&self, policy: &Policy, cluster: &Cluster) -> Vec<NodeId> {
        let owned: BTreeSet<&Name> = policy.buy_in.values().flat_map(|it| &it.nodes.0).collect();
        let mut nodes = NodeList::resolve(self.nodes.as_ref(), cluster);
        nodes.retain(|node| !owned.contains(&cluster.node(*node).name));
        nodes
    }

    /// Returns the pool's unit, and the total capacity of its nodes in that unit.
    pub fn compute_capacity(&self, policy: &Policy, cluster: &Cluster) -> (ResourceKind, u32) {
        let nodes = self.resolve_nodes(policy, cluster).into_iter().map(|id| cluster.node(id));
        let (cpus, gpus) = nodes.fold((0u32, 0u32), |(cpus, gpus), node| {
            (cpus.saturating_add(node.cpus), gpus + node.gpu_count())
        });
        if gpus > 0 { (ResourceKind::Gpus, gpus) } else { (ResourceKind::Cpus, cpus) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    /// On any nodes with free resources, using as few nodes as possible.
    #[default]
    Floating,
    /// Evenly across the pool's nodes.
    Spread,
}

/// A count such as 4, or a percentage such as "10%", which is rounded up.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a count such as 4, or a percentage such as \"10%\"")]
pub enum Amount {
    Count(u32),
    Percentage(Percent),
}

impl Amount {
    pub fn resolve(self, total: u32) -> u32 {
        match self {
            Amount::Count(count) => count,
            Amount::Percentage(Percent(percent)) => {
                (f64::from(total) * percent / 100.0).ceil() as u32
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Percent(pub f64);

impl TryFrom<String> for Percent {
    type Error = String;

    fn try_from(text: String) -> Result<Percent, String> {
        let number = text.strip_suffix('%').and_then(|number| number.trim().parse().ok());
        let percent = number.filter(|percent| (0.0..=100.0).contains(percent));
        percent
            .map(Percent)
            .ok_or_else(|| format!("{text:?} is not a percentage from \"0%\" to \"100%\""))
    }
}

impl From<Percent> for String {
    fn from(Percent(percent): Percent) -> String {
        format!("{percent}%")
    }
}

/// The same local hours on every day, or on some days of the week.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Schedule {
    /// An IANA time zone such as "Europe/Oslo".
    #[serde(with = "jiff::fmt::serde::tz::required")]
    #[schemars(with = "String")]
    pub time_zone: TimeZone,
    /// Empty means every day.
    #[serde(default)]
    pub days: Vec<Weekday>,
    /// A local time such as "09:00".
    #[schemars(with = "String")]
    pub from: civil::Time,
    /// A local time. If it is not after `from`, it is on the next day.
    #[schemars(with = "String")]
    pub until: civil::Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Weekday {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

impl Schedule {
    /// Returns the periods that end after `now`, in order.
    pub fn iter_periods(&self, now: Time) -> impl Iterator<Item = (Time, Time)> + '_ {
        let today = jiff::Timestamp::from_second(now.0).map(|now| self.time_zone.to_datetime(now));
        let yesterday = today.and_then(|today| today.date().yesterday()).ok();
        std::iter::successors(yesterday, |day| day.tomorrow().ok())
            .filter(|day| self.applies_on(*day))
            .map_while(|day| {
                let last_day = if self.until > self.from { day } else { day.tomorrow().ok()? };
                Some((
                    self.resolve_local_time(day, self.from)?,
                    self.resolve_local_time(last_day, self.until)?,
                ))
            })
            .filter(move |(_, end)| *end > now)
    }

    fn applies_on(&self, day: civil::Date) -> bool {
        let from_monday = day.weekday().to_monday_zero_offset();
        self.days.is_empty() || self.days.iter().any(|listed| *listed as i8 == from_monday)
    }

    fn resolve_local_time(&self, day: civil::Date, time: civil::Time) -> Option<Time> {
        let timestamp = self.time_zone.to_timestamp(day.to_datetime(time)).ok()?;
        Some(Time(timestamp.as_second()))
    }
}
