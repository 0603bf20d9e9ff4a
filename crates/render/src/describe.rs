//! Short descriptions of the core's typed reasons and causes.

use std::fmt;

use slotwise_core::insight::IdleCause;
use slotwise_core::policy::{Billing, BillingMode, Megabytes};
use slotwise_core::{
    BlockingReservation, DelayCause, Duration, Hold, LicenseShortage, NodeCounts, PendingReason,
    PriorityFactor, ReservationOwner, ResourceHolder, ResourceKind, ScarceResource, TaskSet,
};

const MAX_LISTED_TASKS: usize = 20;

pub trait Describe {
    fn write_description(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result;

    /// Returns a lower-case phrase with no full stop.
    fn describe(&self) -> String {
        fmt::from_fn(|f| self.write_description(f)).to_string()
    }
}

impl Describe for PendingReason {
    fn write_description(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            PendingReason::Held { by: Hold::User } => write!(f, "held by its owner"),
            PendingReason::Held { by: Hold::Admin } => write!(f, "held by an admin"),
            PendingReason::Held { by: Hold::Restore } => {
                write!(f, "held, since it was restored from a backup and may already have run")
            }
            PendingReason::BeginTime { remaining, .. } => {
                write!(f, "its begin time is in {remaining}")
            }
            PendingReason::Dependency { on } => write!(f, "it depends on job {on}"),
            PendingReason::DependencyNeverSatisfied { cause, failed_tasks } => {
                write!(f, "its dependency can never be met, because ")?;
                match failed_tasks.len() {
                    0 => write!(f, "of how job {cause} ended"),
                    1 => write!(f, "task {failed_tasks} of job {cause} failed"),
                    count if count <= MAX_LISTED_TASKS => {
                        write!(f, "tasks {failed_tasks} of job {cause} failed")
                    }
                    count => {
                        let first: TaskSet = failed_tasks.iter().take(MAX_LISTED_TASKS).collect();
                        write!(
                            f,
                            "{count} tasks of job {cause} failed, of which the first are {first}"
                        )
                    }
                }
            }
            PendingReason::DependencyUnconfirmed => write!(
                f,
                "its dependency appears to be met, but the cluster's scheduler has not confirmed it"
            ),
            PendingReason::Licenses(shortage) => shortage.write_description(f),
            PendingReason::ArrayThrottle { limit } => {
                write!(f, "its array runs at most {limit} at a time")
            }
            PendingReason::Limit(violation) => write!(f, "{violation}"),
            PendingReason::PoolUserLimit { cap, held, requested, resource_kind } => write!(
                f,
                "the interactive reserve allows each user {}; {held} in use, {requested} asked for",
                resource_kind.format_amount((*cap).into())
            ),
            PendingReason::PoolFull { size: 0, .. } => {
                write!(
                    f,
                    "the interactive reserve is not in force at this hour, and nothing is free"
                )
            }
            PendingReason::PoolFull { size, in_use, requested, resource_kind } => write!(
                f,
                "the interactive reserve has {}; {in_use} in use, {requested} asked for",
                resource_kind.format_amount((*size).into())
            ),
            PendingReason::Invalid { error } => write!(f, "{error}"),
            PendingReason::NodesUnavailable { nodes } => {
                write!(
                    f,
                    "it cannot run without a node that is down or drained: {}",
                    nodes.describe()
                )
            }
            PendingReason::Maintenance { name, fits_before } => {
                let owner = ReservationOwner::Maintenance(name.clone());
                BlockingReservation { owner, fits_before: Some(*fits_before) }.write_description(f)
            }
            PendingReason::AdvanceReservation { name, remaining: Duration::ZERO } => {
                write!(f, "its reservation {name} has too few free resources")
            }
            PendingReason::AdvanceReservation { name, remaining } => {
                write!(f, "its reservation {name} begins in {remaining}")
            }
            PendingReason::Starting => {
                write!(f, "its turn has come, and the cluster's scheduler has yet to start it")
            }
            PendingReason::Preempting { remaining } => {
                write!(f, "preempted jobs free its resources within {remaining}")
            }
            PendingReason::Resources { nodes } => {
                write!(f, "it is first in line; {}", nodes.describe())
            }
            PendingReason::Priority { blocking_reservation: Some(blocking), .. } => {
                blocking.write_description(f)
            }
            PendingReason::Priority { nodes, .. } => {
                write!(f, "other jobs go first; {}", nodes.describe())
            }
            PendingReason::NotEligible { scope, limit, .. } => write!(
                f,
                "{scope} has {limit} eligible jobs waiting, so this one runs only where it delays \
                 nobody"
            ),
            PendingReason::StartRefused { cause } => write!(f, "it could not be started: {cause}"),
            PendingReason::External { code } => {
                write!(f, "the cluster's scheduler blocks it, with the reason {code}")
            }
        }
    }
}

impl Describe for LicenseShortage {
    fn write_description(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let LicenseShortage { name, total, used, reserved, requested } = self;
        let requested = ResourceKind::License(name.clone()).format_amount((*requested).into());
        write!(f, "it needs {requested}; the cluster has {total}, with {used} in use")?;
        if *reserved > 0 {
            write!(f, " and {reserved} reserved for jobs ahead of it")?;
        }
        Ok(())
    }
}

impl Describe for BlockingReservation {
    fn write_description(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the idle resources are reserved for {}", self.owner.describe())?;
        match self.get_advised_limit() {
            None => write!(f, "; a job with a time limit would fit before it"),
            Some(Duration::ZERO) => Ok(()),
            Some(limit) => write!(f, "; a limit of {limit} or less would fit before it"),
        }
    }
}

impl Describe for ReservationOwner {
    fn write_description(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ReservationOwner::Job(job) => write!(f, "job {job}"),
            ReservationOwner::Private => write!(f, "another job"),
            ReservationOwner::InteractivePool => write!(f, "the interactive reserve"),
            ReservationOwner::Maintenance(name) => write!(f, "maintenance {name}"),
            ReservationOwner::AdvanceReservation(name) => write!(f, "reservation {name}"),
        }
    }
}

impl Describe for NodeCounts {
    fn write_description(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let needed = ResourceKind::Nodes.format_amount(self.needed.into());
        let Some(ScarceResource { kind, requested, free, holder }) = self.scarce.as_deref() else {
            return write!(f, "it needs {needed}");
        };
        let format_number = |amount: u64| match kind {
            ResourceKind::MemoryMb => Megabytes(amount).to_string(),
            _ => amount.to_string(),
        };
        write!(f, "it needs {}", kind.format_amount(*requested))?;
        if self.needed > 1 {
            write!(f, " on each of {needed}")?;
        }
        let states = list_node_states(self);
        let node_count: u32 = states.iter().map(|(count, _)| count).sum();
        match (node_count, format_number(*free)) {
            (1, _) if self.unavailable > 0 => write!(f, ", and its node is down or drained")?,
            (1, free) if self.reserved > 0 => write!(f, ", {free} free but reserved for others")?,
            (1, free) => write!(f, ", {free} free")?,
            (_, free) => {
                write!(f, ", at most {free} free on a node; of {node_count} nodes")?;
                for (count, state) in states {
                    write!(f, ", {count} {} {state}", if count == 1 { "is" } else { "are" })?;
                }
            }
        }
        match holder {
            Some(ResourceHolder { user, amount }) if node_count == 1 => {
                write!(f, "; {user} holds {}", format_number(*amount))
            }
            Some(ResourceHolder { user, amount }) => {
                write!(f, "; {user} holds {}", kind.format_amount(*amount))
            }
            None => Ok(()),
        }
    }
}

/// Each state that some of the nodes are in, with their number.
fn list_node_states(counts: &NodeCounts) -> Vec<(u32, String)> {
    let shortages =
        counts.iter_shortages().map(|(kind, count)| (count, format!("short of {kind}")));
    let others = [
        (counts.reserved, "reserved for others"),
        (counts.unavailable, "down or drained"),
        (counts.free, "free"),
    ];
    shortages
        .chain(others.map(|(count, state)| (count, state.into())))
        .filter(|(count, _)| *count > 0)
        .collect()
}

impl Describe for DelayCause {
    fn write_description(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            DelayCause::NodeUnavailable => "one of its nodes is down, drained or no longer fits it",
            DelayCause::Maintenance => "maintenance was declared on its nodes",
            DelayCause::HigherTier => {
                "a job of a higher tier, or of the nodes' owner, needs its nodes"
            }
            DelayCause::InteractivePool => "the interactive reserve needs its nodes",
            DelayCause::Overrun => "something holds its nodes for longer than was planned",
            DelayCause::EarlierGuarantee => "a job with an earlier guaranteed start was delayed",
        })
    }
}

impl Describe for IdleCause {
    fn write_description(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            IdleCause::NoDemand => "no demand",
            IdleCause::Reserved => "reserved for a job",
            IdleCause::InteractivePool => "interactive reserve",
            IdleCause::Stranded => "stranded by cores or memory",
            IdleCause::Fragmented => "fragmented",
            IdleCause::Limit => "blocked by a limit",
            IdleCause::Licenses => "waiting for licenses",
            IdleCause::Down => "down",
            IdleCause::LaunchFailure => "jobs cannot be started",
        })
    }
}

impl Describe for PriorityFactor {
    fn write_description(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            PriorityFactor::FairShare => "fair share",
            PriorityFactor::Age => "age",
            PriorityFactor::Size => "size",
            PriorityFactor::RunTime => "run time",
            PriorityFactor::Qos => "QOS",
            PriorityFactor::Nice => "nice",
            PriorityFactor::Fixed => "fixed priority",
        })
    }
}

/// The sentence that gives the unit of billed hours.
pub fn format_billing_note(billing: &Billing) -> String {
    let unit = match billing.combine {
        BillingMode::Count => "GPU-hours, or core-hours on a cluster with no GPU",
        _ if billing.has_node_weights() => "hours times the weights under [billing] in the policy",
        _ => {
            "core-hours; a job is billed for the largest fraction of a node's cores, memory or GPUs that it holds"
        }
    };
    format!("Billed hours are {unit}.")
}
