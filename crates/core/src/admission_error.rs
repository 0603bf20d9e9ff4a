//! Errors that reject a submission or a job update.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Duration, GpuGroup, Gres, GresId, JobId, JobRef, LimitViolation, Name, ResourceKind};

/// The maximum number of tasks in one array.
pub const MAX_ARRAY_TASKS: usize = 4_000_000;

#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AdmissionError {
    #[error("there is no {0} named {1}")]
    Unknown(Entity, Name),
    #[error("user {user} may not use {entity} {name}")]
    Denied { user: Name, entity: Entity, name: Name },
    #[error("partition {partition} does not take jobs of QOS {qos}")]
    QosNotInPartition { partition: Name, qos: Name },
    #[error("partition {partition} does not take jobs of account {account}")]
    AccountNotInPartition { partition: Name, account: Name },
    #[error("partition {0} is down, so it starts no jobs")]
    PartitionDown(Name),
    #[error("partition {0} is draining, so it accepts no new jobs")]
    PartitionDraining(Name),
    #[error("the site has no default partition, so the job must name one")]
    NoPartition,
    #[error("{entity} {name} allows {limit}, and the job asks for {requested}")]
    TooLong {
        entity: Entity,
        name: Name,
        limit: Duration,
        #[serde(rename = "asked")]
        requested: Duration,
    },
    #[error("{0}")]
    Limit(Box<LimitViolation>),
    #[error("no node could ever run this job: {0}")]
    #[serde(rename = "impossible")]
    Unsatisfiable(UnsatisfiableRequest),
    #[error("the job requests {requested} {name} licenses, and the cluster has {total}")]
    TooManyLicenses { name: Name, total: u32, requested: u32 },
    #[error("the generic resource {0} is requested twice")]
    DuplicateGres(GresId),
    #[error("a job needs at least one node, one core and one second")]
    Empty,
    #[error("an array must have from 1 to {MAX_ARRAY_TASKS} tasks, and let at least one run")]
    ArraySize,
    #[error("it depends on job {0}, which never existed")]
    UnknownDependency(JobRef),
    #[error("it would depend on itself")]
    CircularDependency,
    #[error("job {0} exists already")]
    Duplicate(JobId),
    #[error("job {0} is not waiting or running")]
    NoSuchJob(JobRef),
    #[error("job {0} is running, so only its name and time limit can change")]
    Running(JobRef),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Entity {
    Account,
    Qos,
    Partition,
    Node,
    Gres,
    License,
}

/// Why the cluster can never satisfy a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum UnsatisfiableRequest {
    /// No node matches the constraint, node list, exclusions and partition.
    NoNodeMatches,
    /// The job would fit only by using the interactive pool's capacity.
    #[serde(rename = "reserve")]
    InteractivePool,
    /// The nodes that fit are buy-in nodes, and the job's time limit exceeds this guest time.
    GuestTime(Duration),
    /// The request is too large. Holds the largest shapes that fit.
    TooLarge(Vec<LargestShape>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LargestShape {
    pub nodes: u32,
    pub cpus: u32,
    pub memory_mb: u32,
    pub gpus: Vec<GpuGroup>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gres: Vec<Gres>,
}

impl fmt::Display for Entity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Entity::Account => "account",
            Entity::Qos => "QOS",
            Entity::Partition => "partition",
            Entity::Node => "node",
            Entity::Gres => "generic resource",
            Entity::License => "license",
        })
    }
}

impl fmt::Display for UnsatisfiableRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            UnsatisfiableRequest::NoNodeMatches => {
                write!(f, "none in its partition matches its constraint, node list and exclusions")
            }
            UnsatisfiableRequest::InteractivePool => {
                write!(f, "it needs hardware that the interactive reserve keeps")
            }
            UnsatisfiableRequest::GuestTime(limit) => {
                write!(
                    f,
                    "the nodes that fit have owners, and take others' jobs of at most {limit}"
                )
            }
            UnsatisfiableRequest::TooLarge(shapes) => {
                let shapes: Vec<String> = shapes.iter().map(ToString::to_string).collect();
                write!(f, "the largest that fits is {}", shapes.join(", or "))
            }
        }
    }
}

impl fmt::Display for LargestShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = ResourceKind::Nodes.format_amount(self.nodes.into());
        let cpus = ResourceKind::Cpus.format_amount(self.cpus.into());
        write!(
            f,
            "{nodes} with {cpus}, {}",
            ResourceKind::MemoryMb.format_amount(self.memory_mb.into())
        )?;
        if self.gpus.is_empty() {
            write!(f, " and no GPU")?;
        }
        for group in &self.gpus {
            write!(f, " and {}", ResourceKind::Gpus.format_amount(group.count.into()))?;
            group.model.iter().try_for_each(|model| write!(f, " of type {model}"))?;
            group.memory_mb.iter().try_for_each(|size| write!(f, " ({size}M each)"))?;
        }
        self.gres.iter().try_for_each(|gres| write!(f, " and {} {}", gres.count, gres.id))
    }
}
