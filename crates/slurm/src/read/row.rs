//! One row of `squeue` output, stored unparsed.

use std::str::FromStr;
use std::sync::LazyLock;

use slotwise_core::{Array, JobId, JobRef, Time};
use slotwise_formats::dependency;
use slotwise_formats::gres::Tres;
use slotwise_model::JobState;

use super::details::JobDetails;
use super::values::non_null;
use crate::command::{build_command, capture_output};

macro_rules! fields {
    ($($field:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Field { $($field,)* }

        /// As `squeue --Format` names them, in every release from 22.05.
        const FIELD_NAMES: &[&str] = &[$($name,)*];
    };
}

fields! {
    RawId "JobID",
    Id "ArrayJobID",
    Tasks "ArrayTaskID",
    State "State",
    Reason "Reason",
    Licences "Licenses",
    AdminComment "admin_comment",
    Nice "Nice",
    Priority "PriorityLong",
    Restarts "RestartCnt",
    User "UserName",
    Uid "UserID",
    Group "GroupName",
    Gid "GroupID",
    Account "Account",
    Qos "QOS",
    Partitions "Partition",
    Submitted "SubmitTime",
    Eligible "EligibleTime",
    Start "StartTime",
    End "EndTime",
    TimeLimit "TimeLimit",
    MinTimeLimit "MinTime",
    PreemptTime "PreemptTime",
    Batch "BatchFlag",
    Requeue "Requeue",
    Status "exit_code",
    Dependency "Dependency",
    Heterogeneous "HetJobID",
    Reservation "Reservation",
    BurstBuffer "BurstBuffer",
    Contiguous "Contiguous",
    Sharing "OverSubscribe",
    Constraint "Feature",
    Prefer "Prefer",
    Switches "ReqSwitch",
    RequiredNodes "ReqNodes",
    Nodes "NodeList",
    PlannedNodes "SchedNodes",
    MaxNodes "MaxNodes",
    CpusPerNode "MinCpus",
    TaskCount "NumTasks",
    CpusPerTask "cpus-per-task",
    TasksPerNode "NTPerNode",
    ThreadsPerCore "Threads",
    SocketsPerNode "Sockets",
    Memory "MinMemory",
    Scratch "MinTmpDisk",
    Totals "tres-alloc",
    PerJob "tres-per-job",
    PerNode "tres-per-node",
    PerSocket "tres-per-socket",
    PerTask "tres-per-task",
    CpusPerGpu "cpus-per-tres",
    MemoryPerGpu "mem-per-tres",
    Name "Name",
}

/// The output of `squeue --helpFormat`, an option that Slurm has since 23.02.
static FORMAT_HELP: LazyLock<Option<String>> =
    LazyLock::new(|| capture_output(build_command("squeue").arg("--helpFormat")).ok());

/// Recent releases have an `Exclusive` field, and no longer report exclusive jobs in
/// `OverSubscribe`.
static HAS_EXCLUSIVE_FIELD: LazyLock<bool> = LazyLock::new(|| {
    FORMAT_HELP.iter().flat_map(|it| it.split_whitespace()).any(|name| name == "Exclusive")
});

pub fn get_field_names() -> Vec<&'static str> {
    let mut names = FIELD_NAMES.to_vec();
    if *HAS_EXCLUSIVE_FIELD {
        names[Field::Sharing as usize] = "Exclusive";
    }
    names
}

/// A job, one array task, or the tasks that have not been split from an array record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobRow {
    /// The NUL-terminated fields, in the order of [`Field`].
    fields: Box<str>,
    /// The nodes that the job excludes, read by a second `squeue` call.
    pub excluded_nodes: Box<str>,
    /// Read only if [`JobRow::needs_details`].
    pub details: JobDetails,
    /// The array throttle, with zero for unlimited. `squeue` omits it when it lists a split task in
    /// the same row as its array.
    pub throttle: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Pending,
    Running,
    /// The job's nodes are being cleaned up; Slurm does not yet show whether it ends or is
    /// requeued.
    Completing,
    Ended(JobState),
}

impl Phase {
    /// Maps the name of a Slurm job state to a phase.
    pub fn from_state(state: &str) -> Phase {
        match state {
            "PENDING" | "REQUEUED" | "REQUEUE_HOLD" | "REQUEUE_FED" | "RESV_DEL_HOLD"
            | "SPECIAL_EXIT" | "EXPEDITING" => Phase::Pending,
            "COMPLETING" => Phase::Completing,
            "BOOT_FAIL" => Phase::Ended(JobState::NodeFail),
            "DEADLINE" | "REVOKED" => Phase::Ended(JobState::Cancelled),
            "STAGE_OUT" => Phase::Ended(JobState::Completed),
            "LAUNCH_FAILED" | "RECONFIG_FAIL" => Phase::Ended(JobState::Failed),
            // Any other state, such as CONFIGURING or SUSPENDED, is assumed to hold its nodes.
            _ => JobState::parse(state)
                .filter(|s| s.has_ended())
                .map_or(Phase::Running, Phase::Ended),
        }
    }
}

impl JobRow {
    pub fn new(fields: &str) -> JobRow {
        let row = JobRow {
            fields: fields.into(),
            excluded_nodes: Box::default(),
            details: JobDetails::default(),
            throttle: None,
        };
        JobRow { throttle: row.parse_array().and_then(|array| array.throttle), ..row }
    }

    pub fn get_raw(&self, field: Field) -> &str {
        self.fields.split('\0').nth(field as usize).unwrap_or_default()
    }

    /// Returns the field, or an empty string for Slurm's null values.
    pub fn get_text(&self, field: Field) -> &str {
        non_null(self.get_raw(field)).unwrap_or_default()
    }

    pub fn get_number<T: FromStr>(&self, field: Field) -> Option<T> {
        self.get_raw(field).parse().ok()
    }

    pub fn get_time(&self, field: Field) -> Option<Time> {
        super::values::parse_time(self.get_raw(field))
    }

    pub fn parse_total_tres(&self) -> Tres {
        self.get_text(Field::Totals).parse().unwrap_or_default()
    }

    pub fn job(&self) -> JobRef {
        let id = JobId(self.get_number(Field::Id).unwrap_or_default());
        JobRef { id, task: self.get_number(Field::Tasks) }
    }

    pub fn raw_id(&self) -> JobId {
        JobId(self.get_number(Field::RawId).unwrap_or_default())
    }

    pub fn restarts(&self) -> u32 {
        self.get_number(Field::Restarts).unwrap_or_default()
    }

    pub fn phase(&self) -> Phase {
        Phase::from_state(self.get_raw(Field::State))
    }

    /// Returns the tasks of this row, if it belongs to an array.
    pub fn parse_array(&self) -> Option<Array> {
        let array = slotwise_formats::array::parse(non_null(self.get_raw(Field::Tasks))?).ok()?;
        let throttle = array.throttle.or(self.throttle).filter(|limit| *limit > 0);
        Some(Array { throttle, ..array })
    }

    /// Whether the row represents several array tasks.
    pub fn is_array(&self) -> bool {
        self.job().task.is_none() && !self.get_text(Field::Tasks).is_empty()
    }

    pub fn is_exclusive(&self) -> bool {
        match self.get_raw(Field::Sharing) {
            "NO" => !*HAS_EXCLUSIVE_FIELD,
            sharing => ["NODE", "USER", "MCS", "TOPO"].contains(&sharing),
        }
    }

    /// Slurm counts fewer CPUs than tasks only with `--overcommit`.
    pub fn is_overcommitted(&self, totals: &Tres) -> bool {
        let counts = totals.cpus.zip(self.get_number(Field::TaskCount));
        counts.is_some_and(|(cpus, tasks)| cpus < tasks)
    }

    /// Whether the job could be divided among nodes in more than one way.
    pub fn needs_details(&self) -> bool {
        self.get_number(Field::TaskCount) > Some(1u32)
            || self.get_number(Field::MaxNodes) > Some(1u32)
            || !self.get_text(Field::PerJob).is_empty()
    }

    pub fn get_max_nodes(&self) -> Option<u32> {
        self.get_number(Field::MaxNodes).filter(|_| !self.details.has_no_max_nodes)
    }

    /// The task count that every update of the job must repeat. Some releases since 23.02 otherwise
    /// replace it with the product of the node count and the tasks for each node or GPU.
    pub fn get_fragile_task_count(&self) -> Option<u32> {
        let is_derivable =
            self.get_number(Field::TasksPerNode) > Some(0u32) || self.details.has_tasks_per_gpu;
        let is_fragile =
            is_derivable && self.get_heterogeneous_id().is_none() && FORMAT_HELP.is_some();
        self.get_number(Field::TaskCount).filter(|_| is_fragile)
    }

    /// The id of the first component, if the job is a component of a heterogeneous job.
    pub fn get_heterogeneous_id(&self) -> Option<JobId> {
        self.get_number(Field::Heterogeneous).filter(|id| *id > 0).map(JobId)
    }

    pub fn is_suspended(&self) -> bool {
        self.get_raw(Field::State) == "SUSPENDED"
    }

    /// Whether Slurm is preempting the job, or cleaning up after it.
    pub fn is_vacating(&self) -> bool {
        match self.phase() {
            Phase::Running => self.get_time(Field::PreemptTime).is_some() && !self.is_suspended(),
            phase => phase == Phase::Completing,
        }
    }

    pub fn is_held(&self) -> bool {
        self.get_raw(Field::Priority) == "0"
    }

    /// Returns the reason code and description of a blocking condition that only Slurm evaluates.
    pub fn get_external_blocker(&self) -> Option<(&str, &'static str)> {
        match self.reason() {
            code @ "DependencyNeverSatisfied" => Some((code, "its dependency can never be met")),
            _ if dependency::parse(self.get_text(Field::Dependency)).is_err() => {
                Some(("Dependency", "it depends on another job"))
            }
            code @ ("PartitionDown" | "PartitionInactive") => {
                Some((code, "its partition starts no jobs"))
            }
            _ => None,
        }
    }

    /// Returns the reason code without its details, or the whole reason if it is a sentence.
    pub fn reason(&self) -> &str {
        let reason = self.get_raw(Field::Reason);
        reason.split_once(", ").filter(|(code, _)| !code.contains(' ')).map_or(reason, |(c, _)| c)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// Builds the row of a pending one-CPU job, with `overrides` applied.
    pub fn build_row(overrides: &[(Field, &str)]) -> JobRow {
        let defaults = [
            (Field::RawId, "7"),
            (Field::Id, "7"),
            (Field::State, "PENDING"),
            (Field::Reason, "Licenses"),
            (Field::Licences, "slotwise"),
            (Field::Priority, "1"),
            (Field::Nice, "0"),
            (Field::Partitions, "gpu"),
            (Field::MaxNodes, "1"),
            (Field::Memory, "1024M"),
            (Field::Totals, "cpu=1,mem=1G,node=1,billing=1"),
        ];
        let mut fields = vec!["N/A"; FIELD_NAMES.len()];
        for (field, value) in defaults.iter().chain(overrides) {
            fields[*field as usize] = value;
        }
        JobRow::new(&fields.join("\0"))
    }
}
