//! The records of `specs.body`: a job's request, owner, launch options and resolved values.

use serde::{Deserialize, Serialize};
use slotwise_model::UnixIds;

use super::convert::{Record, record_enums, record_structs};
use super::values::{Bytes, Gres, Hold, Name, Resources, TaskSet};
use crate::record::JobMetadata;
use std::collections::BTreeMap;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Body {
    pub job: Job,
    pub setting: Metadata,
}

impl Body {
    /// Clears the fields that are columns of `jobs`, so that similar jobs have equal bodies.
    pub fn new(job: &slotwise_core::Job, metadata: &JobMetadata) -> Body {
        let mut job = Job::from_domain(job);
        (job.id, job.name, job.submitted) = (0, Name::default(), 0);
        Body { job, setting: Metadata::from_domain(metadata) }
    }
}

/// For an owner who is not a Unix user, `uid`, `gid` and `group` are null. Their keys are required,
/// so that a damaged row is an error and does not silently lose its owner.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Owner {
    name: Name,
    #[serde(deserialize_with = "Deserialize::deserialize")]
    uid: Option<u32>,
    #[serde(deserialize_with = "Deserialize::deserialize")]
    gid: Option<u32>,
    #[serde(deserialize_with = "Deserialize::deserialize")]
    group: Option<Name>,
    gids: Vec<u32>,
}

impl Record<slotwise_model::Owner> for Owner {
    fn from_domain(slotwise_model::Owner { name, unix }: &slotwise_model::Owner) -> Owner {
        let name = Name::from_domain(name);
        match unix.clone() {
            Some(UnixIds { uid, gid, group, gids }) => Owner {
                name,
                uid: Some(uid),
                gid: Some(gid),
                group: Some(Name::from_domain(&group)),
                gids,
            },
            None => Owner { name, uid: None, gid: None, group: None, gids: Vec::new() },
        }
    }

    fn into_domain(self) -> slotwise_model::Owner {
        let Owner { name, uid, gid, group, gids } = self;
        let build_ids =
            || Some(UnixIds { uid: uid?, gid: gid?, group: group?.into_domain(), gids });
        slotwise_model::Owner { name: name.into_domain(), unix: build_ids() }
    }
}

record_structs! {
    struct Job for slotwise_core::Job {
        id: u64,
        name: Name,
        user: Name,
        groups: Vec<Name>,
        submitted: i64,
        request: Request,
        time_limit: Option<i64>,
        #[omit_if = "Option::is_none"] min_time_limit: Option<i64>,
        account: Option<Name>,
        qos: Option<Name>,
        partitions: Vec<Name>,
        nice: i32,
        begin: Option<i64>,
        hold: Option<Hold>,
        dependency: Option<Dependency>,
        array: Option<Array>,
        no_requeue: bool,
        interactive: bool,
        fixed_priority: Option<f64>,
    }

    struct Request for slotwise_core::Request {
        nodes: u32,
        cpus: Cpus,
        memory: Memory,
        gpus: u16,
        gpu_model: Option<Name>,
        gpu_memory_mb: Option<u32>,
        #[omit_if = "Vec::is_empty"]
        gres: Vec<Gres>,
        #[omit_if = "BTreeMap::is_empty"]
        licenses: BTreeMap<Name, u32>,
        exclusive: bool,
        constraint: Option<Constraint>,
        include: Vec<Name>,
        exclude: Vec<Name>,
        #[omit_if = "Option::is_none"] placement: Option<Box<PlacementOptions>>,
    }

    struct PlacementOptions for slotwise_core::PlacementOptions {
        prefer: Option<Constraint>,
        reservations: Vec<Name>,
        totals: Option<Totals>,
        alternatives: Vec<NodeSplit>,
    }

    struct NodeSplit for slotwise_core::NodeSplit {
        nodes: u32,
        cpus: u32,
        memory: Memory,
        gpus: u16,
        totals: Option<Totals>,
    }

    struct Totals for slotwise_core::Totals {
        cpus: u64,
        memory_mb: Option<u64>,
        gpus: u64,
    }

    struct Dependency for slotwise_core::Dependency {
        any: bool,
        conditions: Vec<Condition>,
    }

    struct JobRef for slotwise_core::JobRef {
        id: u64,
        #[omit_if = "Option::is_none"] task: Option<u32>,
    }

    struct Array for slotwise_core::Array {
        tasks: TaskSet,
        throttle: Option<u32>,
    }

    struct Metadata for JobMetadata {
        owner: Owner,
        details: LaunchOptions,
        batch: bool,
        terms => resolved: ResolvedJob,
    }

    struct LaunchOptions for slotwise_model::LaunchOptions {
        dialect: Dialect,
        #[omit_if = "Option::is_none"] command: Option<Bytes>,
        work_dir: Bytes,
        submit_dir: Bytes,
        umask: Option<u32>,
        #[omit_if = "Option::is_none"] ulimits: Option<Ulimits>,
        #[omit_if = "Option::is_none"] stdin: Option<Bytes>,
        #[omit_if = "Option::is_none"] stdout: Option<Bytes>,
        #[omit_if = "Option::is_none"] stderr: Option<Bytes>,
        append: bool,
        #[omit_if = "std::ops::Not::not"] truncate: bool,
        tasks: TaskLayout,
        #[omit_if = "Option::is_none"] warning: Option<WarningSignal>,
        #[omit_if = "Option::is_none"] mail: Option<MailOptions>,
        #[omit_if = "Option::is_none"] comment: Option<String>,
        #[omit_if = "Option::is_none"] wckey: Option<String>,
        kill_on_invalid_dependency: bool,
        #[omit_if = "Option::is_none"] deadline: Option<i64>,
    }

    struct Ulimits for slotwise_model::Ulimits {
        stack_bytes: Option<u64>,
        core_bytes: Option<u64>,
        open_files: Option<u64>,
    }

    struct TaskLayout for slotwise_model::TaskLayout {
        #[omit_if = "Option::is_none"] count: Option<u32>,
        #[omit_if = "Option::is_none"] per_node: Option<u32>,
        #[omit_if = "Option::is_none"] per_gpu: Option<u32>,
        #[omit_if = "Option::is_none"] cpus_per_task: Option<u32>,
        #[omit_if = "Option::is_none"] gpus_per_task: Option<u32>,
    }

    struct WarningSignal for slotwise_model::WarningSignal {
        signal: i32,
        before: i64,
        to_shell: bool,
    }

    struct MailOptions for slotwise_model::MailOptions {
        to: Vec<String>,
        on: Vec<MailEvent>,
        each_task: bool,
    }

    struct ResolvedJob for slotwise_core::ResolvedJob {
        account: Name,
        qos: Name,
        partitions: Vec<Name>,
        time_limit: Option<i64>,
        per_node: Resources,
    }
}

record_enums! {
    enum Cpus for slotwise_core::Cpus {
        share { at_least: u32 } => Share,
        exactly(count: u32) => Exactly,
    }

    enum Memory for slotwise_core::Memory {
        share => Share,
        per_node(megabytes: u32) => PerNode,
        per_cpu(megabytes: u32) => PerCpu,
        per_gpu(megabytes: u32) => PerGpu,
        all => All,
    }

    enum Constraint for slotwise_core::Constraint {
        feature(name: Name) => Feature,
        all_of(operands: Vec<Constraint>) => AllOf,
        any_of(operands: Vec<Constraint>) => AnyOf,
    }

    enum Condition for slotwise_core::Condition {
        started(job: JobRef) => Started,
        succeeded(job: JobRef) => Succeeded,
        failed(job: JobRef) => Failed,
        ended(job: JobRef) => Ended,
        corresponding(array_id: u64) => Corresponding,
        singleton => Singleton,
    }

    enum Dialect for slotwise_model::Dialect {
        slurm => Slurm,
        pbs => Pbs,
    }

    enum MailEvent for slotwise_model::MailEvent {
        begin => Begin,
        end => End,
        fail => Fail,
        requeue => Requeue,
        invalid_dependency => InvalidDependency,
        time_limit(percent: u8) => TimeLimit,
    }
}
