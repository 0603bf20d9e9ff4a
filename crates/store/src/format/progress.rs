//! The records of `jobs.progress`: a job's run, pending termination and end.

use std::path::PathBuf;

use super::convert::{Record, record_enums, record_structs};
use super::values::{Hold, Name, Resources, TaskSet};

record_structs! {
    // Large fields are boxed, because deserialization moves the struct several times per row.
    struct Progress for crate::record::RunState {
        #[omit_if = "Option::is_none"] tasks: Option<Box<TaskSet>>,
        #[omit_if = "Option::is_none"] run: Option<Box<Run>>,
        #[omit_if = "std::ops::Not::not"] begun => is_start_confirmed: bool,
        #[omit_if = "Option::is_none"] limiting_maintenance: Option<i64>,
        #[omit_if = "Option::is_none"] verdict => termination: Option<Box<Termination>>,
        #[omit_if = "Option::is_none"] end: Option<Box<JobEnd>>,
        #[omit_if = "Option::is_none"] holder_pid: Option<u32>,
        #[omit_if = "Option::is_none"] boot: Option<u32>,
        #[omit_if = "Option::is_none"] foreign => external_status: Option<Box<ExternalStatus>>,
        #[omit_if = "Option::is_none"] external_id: Option<Name>,
    }

    struct Run for slotwise_model::RunView {
        start: i64,
        partition: Name,
        kind: StartKind,
        nodes: Vec<NodeAllocation>,
        price => billing_rate: f64,
        devices: Devices,
        #[omit_if = "Vec::is_empty"] steps: Vec<Step>,
        #[omit_if = "Option::is_none"] gpus_idle: Option<i64>,
    }

    struct NodeAllocation for slotwise_model::NodeAllocation {
        node: Name,
        resources: Resources,
        #[omit_if = "Option::is_none"] gpu_model: Option<Name>,
    }

    struct Devices for slotwise_model::Devices {
        #[omit_if = "Vec::is_empty"] cpus: Vec<u32>,
        #[omit_if = "Vec::is_empty"] gpus: Vec<u32>,
        #[omit_if = "Option::is_none"] step_socket: Option<PathBuf>,
    }

    struct Step for slotwise_model::Step {
        id: u32,
        name: Name,
        start: i64,
        tasks: u32,
        cpus: u32,
        end: Option<StepEnd>,
    }

    struct StepEnd for slotwise_model::StepEnd {
        time: i64,
        exit: Exit,
        usage: Usage,
    }

    struct Termination for crate::record::PendingTermination {
        state: JobState,
        deadline: i64,
        requeue: bool,
        hold: Option<Hold>,
        cancelled_by: Option<u32>,
        cause: Option<String>,
        exit: Option<Exit>,
    }

    struct JobEnd for slotwise_model::JobEnd {
        time: i64,
        exit: Exit,
        usage: Usage,
        #[omit_if = "Option::is_none"] cause: Option<String>,
        #[omit_if = "Option::is_none"] cancelled_by: Option<u32>,
    }

    struct Exit for slotwise_model::Exit {
        code: u8,
        signal: u8,
    }

    struct Usage for slotwise_model::Usage {
        #[omit_if = "Option::is_none"] user_cpu_ms: Option<u64>,
        #[omit_if = "Option::is_none"] system_cpu_ms: Option<u64>,
        #[omit_if = "Option::is_none"] peak_memory_kb: Option<u64>,
        #[omit_if = "Option::is_none"] gpu_busy: Option<f32>,
        #[omit_if = "Option::is_none"] peak_gpu_busy: Option<f32>,
        #[omit_if = "Option::is_none"] peak_gpu_memory_mb: Option<u32>,
    }

    struct ExternalStatus for crate::record::ExternalPendingStatus {
        code: Name,
        expected_start: Option<i64>,
        is_planned: bool,
    }
}

record_enums! {
    enum StartKind for slotwise_core::StartKind {
        in_order => InOrder,
        backfilled => Backfilled,
        from_reserve => FromPool,
        borrowed => Borrowed,
        as_owner => AsOwner,
        as_guest => AsGuest,
        in_reservation => InReservation,
        foreign => External,
    }

    enum JobState for slotwise_model::JobState {
        pending => Pending,
        running => Running,
        completing => Completing,
        completed => Completed,
        failed => Failed,
        cancelled => Cancelled,
        timeout => Timeout,
        out_of_memory => OutOfMemory,
        node_fail => NodeFail,
        preempted => Preempted,
        requeued => Requeued,
        deadline => Deadline,
    }
}
