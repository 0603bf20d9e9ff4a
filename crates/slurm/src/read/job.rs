//! Converts an `squeue` row to the job that is reported to the daemon.

use slotwise_core::{Hold, Job, NameInterner};
use slotwise_engine::{ControlMode, ExternalJob, ExternalReason, ExternalState, ReasonKind};
use slotwise_formats::dependency;
use slotwise_model::{Exit, JobEnd, Owner, RunView};

use super::allocation;
use super::cluster_state::ClusterState;
use super::markers::{Setting, get_requested_nice, is_steered};
use super::queue::Queue;
use super::request::{ResolvedRequest, resolve_request};
use super::row::{Field, JobRow, Phase};
use super::values::{non_null, parse_time_limit};

/// Who decides when a pending job starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Supervision {
    /// Slurm decides for every job.
    Watched,
    Steered,
    /// Slurm decides for this job, and Slotwise for others.
    LeftToSlurm,
}

impl Supervision {
    pub fn from_row(row: &JobRow, queue: &Queue, site: &ClusterState, is_steering: bool) -> Self {
        match is_steered(queue.get_leader(row)) && site.find_unsupported_setting(row).is_none() {
            _ if !is_steering => Supervision::Watched,
            true => Supervision::Steered,
            false => Supervision::LeftToSlurm,
        }
    }
}

/// Returns `None` while the job is `COMPLETING`, so that the daemon keeps its previous state.
pub fn to_external_job(
    row: &JobRow,
    site: &ClusterState,
    supervision: Supervision,
    names: &mut NameInterner,
) -> Option<ExternalJob> {
    let ResolvedRequest { request, release_cause } = resolve_request(row, site, &[]);
    let control_mode = get_control_mode(row, supervision, release_cause.is_none());
    let unsupported_setting =
        site.find_unsupported_setting(row).filter(|_| supervision == Supervision::Watched);
    let release_cause = match unsupported_setting {
        Some(setting) => Some(names.intern(&format!("its partition has {setting}"))),
        None => release_cause.map(|cause| names.intern(cause)),
    };
    let build_run = || {
        let nodes = allocation::get_node_allocations(row, &request, site);
        let (start, partition) =
            (row.get_time(Field::Start)?, row.get_raw(Field::Partitions).into());
        Some(RunView { start, partition, nodes, ..RunView::default() })
    };
    let state = match row.phase() {
        Phase::Completing => return None,
        Phase::Pending => ExternalState::Pending {
            reason: build_reason(row, control_mode, names),
            expected_start: row
                .get_time(Field::Start)
                .filter(|_| control_mode != ControlMode::Managed),
            control_mode,
        },
        Phase::Running => ExternalState::Running(build_run()?),
        Phase::Ended(state) => {
            let run = build_run().filter(|run| !run.nodes.is_empty());
            let (time, exit) = (
                row.get_time(Field::End).unwrap_or_else(slotwise_model::now),
                parse_exit_status(row),
            );
            ExternalState::Ended { state, run, end: JobEnd { time, exit, ..JobEnd::default() } }
        }
    };
    let (uid, gid) = (row.get_number(Field::Uid)?, row.get_number(Field::Gid)?);
    let (name, group) =
        (names.intern(row.get_raw(Field::User)), names.intern(row.get_raw(Field::Group)));
    let job = Job {
        request,
        fixed_priority: row
            .get_number(Field::Priority)
            .filter(|_| supervision == Supervision::Watched),
        ..build_job(row, names)
    };
    Some(ExternalJob {
        job,
        task: row.job().task,
        raw_id: row.raw_id(),
        external_id: None,
        owner: Owner::from_unix_user(name, uid, gid, group),
        restarts: row.restarts(),
        release_cause,
        state,
    })
}

fn build_reason(
    row: &JobRow,
    control_mode: ControlMode,
    names: &mut NameInterner,
) -> ExternalReason {
    match control_mode {
        // Slurm's reason describes the gate rather than the job.
        ControlMode::Managed => ExternalReason::default(),
        _ => ExternalReason { code: names.intern(row.reason()), kind: get_reason_kind(row) },
    }
}

fn get_reason_kind(row: &JobRow) -> ReasonKind {
    match row.reason() {
        "DependencyNeverSatisfied" => ReasonKind::DependencyNeverSatisfied,
        _ if row.get_external_blocker().is_some() => ReasonKind::Ineligible,
        _ => ReasonKind::Other,
    }
}

fn get_control_mode(row: &JobRow, supervision: Supervision, is_modelled: bool) -> ControlMode {
    /// Prefixes of the Slurm pending reasons that the core models too: a lack of free resources, or
    /// a rule that it shares.
    const PREDICTABLE_REASONS: [&str; 10] = [
        "None",
        "Priority",
        "Resources",
        "ReqNodeNotAvail",
        "Nodes required",
        "BeginTime",
        "Dependency",
        "JobHeld",
        "JobArrayTaskLimit",
        "Cleaning",
    ];
    let is_predictable =
        (PREDICTABLE_REASONS.iter().any(|prefix| row.reason().starts_with(prefix))
            || crate::rules::is_planned_limit(row.reason()))
            && get_reason_kind(row) != ReasonKind::DependencyNeverSatisfied;
    match supervision {
        Supervision::Steered if row.get_external_blocker().is_none() => ControlMode::Managed,
        Supervision::Watched if is_modelled && is_predictable => ControlMode::Predicted,
        _ => ControlMode::Unmanaged,
    }
}

fn build_job(row: &JobRow, names: &mut NameInterner) -> Job {
    let held_by = if row.reason() == "JobHeldUser" { Hold::User } else { Hold::Admin };
    let is_pending = row.phase() == Phase::Pending;
    let begin_field = if row.reason() == "BeginTime" { Field::Start } else { Field::Eligible };
    Job {
        id: row.job().id,
        name: row.get_raw(Field::Name).into(),
        user: names.intern(row.get_raw(Field::User)),
        submitted: row.get_time(Field::Submitted).unwrap_or_default(),
        time_limit: parse_time_limit(row.get_raw(Field::TimeLimit)),
        min_time_limit: parse_time_limit(row.get_raw(Field::MinTimeLimit)),
        account: non_null(row.get_raw(Field::Account)).map(|name| names.intern(name)),
        qos: non_null(if is_pending {
            Setting::Qos.get_requested(row)
        } else {
            row.get_raw(Field::Qos)
        })
        .map(|name| names.intern(name)),
        partitions: row
            .get_text(Field::Partitions)
            .split_terminator(',')
            .map(|p| names.intern(p))
            .collect(),
        nice: get_requested_nice(row),
        begin: row.get_time(begin_field).filter(|time| is_pending && *time > slotwise_model::now()),
        hold: (is_pending && row.is_held()).then_some(held_by),
        dependency: non_null(row.get_raw(Field::Dependency))
            .and_then(|d| dependency::parse(d).ok()),
        array: row.parse_array(),
        no_requeue: row.get_raw(Field::Requeue) == "0" || row.get_raw(Field::Batch) == "0",
        interactive: row.get_raw(Field::Batch) == "0",
        ..Job::default()
    }
}

/// Slurm prints the raw `wait` status or, in later releases, `code:signal`.
fn parse_exit_status(row: &JobRow) -> Exit {
    match row.get_number::<u32>(Field::Status) {
        Some(status) => Exit { code: (status >> 8) as u8, signal: status as u8 & 0x7f },
        None => parse_code_and_signal(row.get_raw(Field::Status)),
    }
}

pub fn parse_code_and_signal(text: &str) -> Exit {
    let (code, signal) = text.split_once(':').unwrap_or_default();
    Exit { code: code.parse().unwrap_or(0), signal: signal.parse().unwrap_or(0) }
}
