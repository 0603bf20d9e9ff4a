//! Trace rows that a reader skipped or adjusted, counted by cause.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TraceAnomaly {
    Step,
    PartOfJob,
    ArraySummary,
    StillWaiting,
    NeverStarted,
    NoSubmitTime,
    NoRunTime,
    NoSize,
    Duplicate,
    NoRecord,
    Unsplittable,
    PastLimit,
    Overran,
    Unfinished,
    Suspended,
    Interrupted,
    MissingRun,
    Shrank,
    Grew,
    Heterogeneous,
    RequestedSize,
    UnmodeledRequest,
    InvalidConstraint,
    AlternativeLicenses,
    NoLimit,
    NoUser,
    Unsorted,
    RepeatedId,
    EligibleLater,
    UnevenNodes,
    MixedNodeSizes,
    RepeatedHour,
    StartBeforeSubmit,
    ClockMismatch,
    NoSeconds,
    CutShort,
    UnknownPartition,
    NoPartition,
    UnrecordedGpus,
    PastSiteLimit,
    UnknownGpuModel,
    UntrackedMemory,
    GpuShare,
    NonConsumableGres,
    UnknownGres,
    UnknownGresType,
    UnsatisfiableGres,
    UnknownLicense,
    TooManyLicenses,
    UnsatisfiableConstraint,
    ReservedNodesBusy,
}

impl TraceAnomaly {
    /// Whether the row is skipped rather than adjusted.
    pub fn skips_row(self) -> bool {
        self <= TraceAnomaly::Unsplittable
    }
}

impl fmt::Display for TraceAnomaly {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            TraceAnomaly::Step => "a step of a job",
            TraceAnomaly::PartOfJob => "one part of a job that ran in several",
            TraceAnomaly::ArraySummary => "the summary of an array, whose tasks have their own records",
            TraceAnomaly::StillWaiting => "still pending",
            TraceAnomaly::NeverStarted => "cancelled before it started",
            TraceAnomaly::NoSubmitTime => "no submission time",
            TraceAnomaly::NoRunTime => "no run time",
            TraceAnomaly::NoSize => "no count of processors",
            TraceAnomaly::Duplicate => "the same run as another row",
            TraceAnomaly::NoRecord => "a line that is no accounting record",
            TraceAnomaly::Unsplittable => "its cell count does not match the header",
            TraceAnomaly::PastLimit => "ran past its limit: truncated to the limit",
            TraceAnomaly::Overran => "ran over a minute past its limit, as with OverTimeLimit: runs as long",
            TraceAnomaly::Suspended => "suspended for a time: runs without the pause",
            TraceAnomaly::Interrupted => {
                "ended by a requeue, preemption or node failure: runs only as long as it did"
            }
            TraceAnomaly::MissingRun => {
"restarted, but has no earlier run (was --duplicates given?): the load is understated"
}
 TraceAnomaly::Shrank => "released nodes while it ran: one job, which releases as many",
            TraceAnomaly::Grew => "gained nodes while it ran: the larger part is a separate job",
            TraceAnomaly::Heterogeneous => {
                "a component of a heterogeneous job: need not start with the other components"
            }
            TraceAnomaly::RequestedSize => {
                "no allocated size (is AllocTRES exported?): takes what it requested, which is too \
                 little if it had whole nodes"
            }
            TraceAnomaly::UnmodeledRequest => {
                "a request that affects its placement or priority and is not modeled: ignored"
            }
            TraceAnomaly::InvalidConstraint => "a constraint that cannot be parsed: replayed without it",
            TraceAnomaly::AlternativeLicenses => "a choice of licenses: takes the first",
            TraceAnomaly::UnsatisfiableConstraint => {
                "a constraint that too few nodes of its partition meet: replayed without it"
            }
            TraceAnomaly::ReservedNodesBusy => {
                "ran in a reservation, on nodes that are now busy or missing: waits like any other job"
            }
            TraceAnomaly::Unfinished => "still running: truncated at the time of the export",
            TraceAnomaly::NoLimit => "no time limit: it gets the site's, if there is one",
            TraceAnomaly::NoUser => "no user: counted as the user \"unknown\"",
            TraceAnomaly::Unsorted => "out of order: sorted by submission",
            TraceAnomaly::RepeatedId => "repeated id, as after a requeue: treated as a separate job",
            TraceAnomaly::EligibleLater => "held or dependent at first: arrives when it became eligible",
            TraceAnomaly::UnevenNodes => "uneven over its nodes: rounded up on each",
            TraceAnomaly::MixedNodeSizes => "ran on nodes of different sizes: takes as many whole nodes",
            TraceAnomaly::RepeatedHour => "in the hour that a clock change repeats: resolved from its other times",
            TraceAnomaly::StartBeforeSubmit => {
                "started before its submission (is the time zone right?): counted as no wait"
            }
            TraceAnomaly::ClockMismatch => {
                "Elapsed is not End minus Start (is the time zone right?): Elapsed is used"
            }
            TraceAnomaly::NoSeconds => "times without seconds: its wait may be a minute off",
            TraceAnomaly::CutShort => "a name or node list is truncated with \"+\"",
            TraceAnomaly::UnknownPartition => "a partition that the cluster lacks: sent to another",
            TraceAnomaly::NoPartition => "no partition: may run in any that takes it",
            TraceAnomaly::UnrecordedGpus => {
                "no job shows a GPU (is AllocTRES exported, and gres/gpu in AccountingStorageTRES?): \
                 takes none"
            }
            TraceAnomaly::PastSiteLimit => "requested no limit, and ran past the site's: truncated to that limit",
            TraceAnomaly::UnknownGpuModel => "a type of GPU that the cluster lacks: takes any",
            TraceAnomaly::UntrackedMemory => "memory that no node declares (RealMemory): not counted",
            TraceAnomaly::GpuShare => {
                "a share of a GPU (gres/shard or gres/mps), which is not modeled: takes no GPU, so \
                 GPU usage and waits are understated"
            }
            TraceAnomaly::NonConsumableGres => "a no_consume generic resource: may run on nodes that lack it",
            TraceAnomaly::UnknownGres => "a generic resource that no node has as consumable: replayed without it",
            TraceAnomaly::UnknownGresType => "a type of generic resource that the cluster lacks: takes any",
            TraceAnomaly::UnsatisfiableGres => {
                "generic resources that its partition's nodes cannot supply: replayed without them"
            }
            TraceAnomaly::UnknownLicense => "a license that the policy and the cluster lack: replayed without it",
            TraceAnomaly::TooManyLicenses => "more of a license than the cluster has: takes all",
        })
    }
}

/// The number of occurrences of an anomaly, and the label of the first affected job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct AnomalyCount {
    pub count: u64,
    pub first: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TraceAnomalies(BTreeMap<TraceAnomaly, AnomalyCount>);

impl TraceAnomalies {
    pub fn add(&mut self, anomaly: TraceAnomaly, job: &str) {
        self.0
            .entry(anomaly)
            .or_insert_with(|| AnomalyCount { count: 0, first: job.to_owned() })
            .count += 1;
    }

    pub fn add_if(&mut self, condition: bool, anomaly: TraceAnomaly, job: &str) {
        if condition {
            self.add(anomaly, job);
        }
    }

    pub fn count(&self, anomaly: TraceAnomaly) -> u64 {
        self.0.get(&anomaly).map_or(0, |entry| entry.count)
    }

    /// Iterates over the anomalies, those that skip a row first.
    pub fn iter(&self) -> impl Iterator<Item = (TraceAnomaly, &AnomalyCount)> {
        self.0.iter().map(|(anomaly, entry)| (*anomaly, entry))
    }
}
