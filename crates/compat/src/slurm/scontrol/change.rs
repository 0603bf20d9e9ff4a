//! `scontrol hold`, `release`, `requeue` and `update`.

use slotwise_api::{Action, ApiError, ChangeJobs, Filter, LimitChange, SetNodeState, Update};
use slotwise_core::{AdmissionError, Constraint, Cpus, Memory, Name, NodeState};
use slotwise_formats::{constraint, dependency, duration, license};

use super::reservation;
use super::session::{Session, parse_keywords};
use crate::failure::Failure;
use crate::options::{Opt, Value, ValueError};
use crate::parsers::job_id;
use crate::slurm::get_caller_filter;
use crate::submit;
use crate::submit::shape::{GresRequest, parse_megabytes, parse_min_nodes};
use crate::submit::table::{parse_nice, parse_priority};
use crate::timestamp::{self, DateBias};

#[derive(Default)]
struct JobChange {
    filter: Filter,
    update: Update,
}

const JOB_KEYWORDS: &[Opt<JobChange>] = options! { c, value;
    "JobId Job", "" => c.filter.jobs.extend(job_id::parse_list(&value.to_text())?);
    "UserId", "" => c.filter.users = value.parse_names();
    "Name JobName", "" => c.update.name = value.to_name();
    "TimeLimit Time", "" => c.update.time_limit = Some(parse_limit_change(&value.to_text())?);
    "TimeMin", "" => c.update.min_time_limit = Some(duration::parse_limit(&value.to_text())?);
    "Deadline", "" => c.update.deadline = Some(timestamp::parse(&value.to_text(), DateBias::Future)?);
    "Account", "" => c.update.account = value.to_name();
    "QOS", "" => c.update.qos = value.to_name();
    "Partition", "" => c.update.partitions = Some(value.parse_names());
    "Nice", "" => c.update.nice = Some(parse_nice(value)?);
    "Priority", "" => c.update.priority = Some(parse_priority(value)?);
    "StartTime EligibleTime", ""
        => c.update.begin = Some(timestamp::parse(&value.to_text(), DateBias::Future)?);
    "Dependency", "" => c.update.dependency = Some(dependency::parse(&value.to_text())?);
    "ArrayTaskThrottle", "" => c.update.throttle = Some(value.parse_number()?);
    "NumNodes", "" => c.update.nodes = Some(parse_min_nodes(&value.to_text())?);
    "NumCPUs MinCPUsNode", "" => c.update.cpus = Some(Cpus::Exactly(value.parse_count()?));
    "NumTasks ReqProcs", "" => c.update.tasks = Some(value.parse_count()?);
    "CPUsPerTask", "" => c.update.cpus_per_task = Some(value.parse_count()?);
    "OverSubscribe Shared", "" => c.update.exclusive = Some(!value.parse_bool()?);
    "MinMemoryNode", "" => c.update.memory = Some(parse_memory(Memory::PerNode, value)?);
    "MinMemoryCPU", "" => c.update.memory = Some(parse_memory(Memory::PerCpu, value)?);
    "Gres TresPerNode", "" => set_gres(&mut c.update, value)?;
    "Licenses", "" => c.update.licenses = Some(license::parse_list(&value.to_text())?);
    "Features", "" => c.update.constraint = Some(parse_features(value)?);
    "ReqNodeList", "" => c.update.include = Some(value.parse_hostlist()?);
    "ExcNodeList", "" => c.update.exclude = Some(value.parse_hostlist()?);
    "Requeue", "" => c.update.no_requeue = Some(!value.parse_bool()?);
    "Comment", "" => c.update.comment = Some(value.to_text());
};

fn parse_limit_change(text: &str) -> Result<LimitChange, ValueError> {
    let Some(amount) = text.strip_prefix(['+', '-']).filter(|_| text != "-1") else {
        return Ok(LimitChange::To(duration::parse_limit(text)?));
    };
    let seconds = duration::parse(amount)?.0;
    Ok(LimitChange::By(if text.starts_with('-') { -seconds } else { seconds }))
}

fn parse_memory(variant: fn(u32) -> Memory, value: Value) -> Result<Memory, ValueError> {
    parse_megabytes(&value.to_text())
        .map(|size| if size == 0 { Memory::All } else { variant(size) })
}

fn set_gres(update: &mut Update, value: Value) -> Result<(), ValueError> {
    let GresRequest { gpus, others } = GresRequest::parse(&value.to_text())?;
    update.gpus = Some((gpus.count.try_into()?, gpus.model));
    update.gres = Some(others);
    Ok(())
}

fn parse_features(value: Value) -> Result<Constraint, ValueError> {
    Ok(if value.is_empty() {
        Constraint::AllOf(Vec::new())
    } else {
        constraint::parse(&value.to_text())?
    })
}

#[derive(Default)]
struct NodeChange {
    nodes: Vec<Name>,
    state: Option<NodeState>,
    reason: String,
}

const NODE_STATES: [(&str, NodeState); 5] = [
    ("DRAIN", NodeState::Drained),
    ("DOWN", NodeState::Down),
    ("RESUME", NodeState::Up),
    ("UNDRAIN", NodeState::Up),
    ("IDLE", NodeState::Up),
];

const NODE_KEYWORDS: &[Opt<NodeChange>] = options! { c, value;
    "NodeName Node", "" => c.nodes = value.parse_hostlist()?;
    "State", "" => c.state = Some(value.parse_choice(&NODE_STATES)?);
    "Reason", "" => c.reason = value.to_text();
};

pub fn run_update(args: &[String], session: &mut Session) -> Result<(), Failure> {
    let mut args = match args {
        // Accept the form `update job 12`.
        [entity, name, rest @ ..] if !entity.contains('=') && !name.contains('=') => {
            [&[format!("{entity}={name}")], rest].concat()
        }
        _ => args.to_vec(),
    };
    for word in args.iter_mut().filter(|word| word.to_ascii_lowercase().starts_with("timelimit")) {
        *word = word.replacen("+=", "=+", 1).replacen("-=", "=-", 1);
    }
    let has_any_key = |keys: [&str; 2]| {
        let key = |word: &String| word.split('=').next().unwrap_or_default().to_ascii_lowercase();
        args.iter().any(|word| keys.contains(&&*key(word)))
    };
    if has_any_key(["jobid", "job"]) {
        update_jobs(parse_keywords(JOB_KEYWORDS, &args)?, session)
    } else if has_any_key(["jobname", "name"]) {
        let mut change: JobChange = parse_keywords(JOB_KEYWORDS, &args)?;
        change.filter.names.extend(change.update.name.take());
        if change.filter.users.is_empty() {
            change.filter.users = get_caller_filter();
        }
        update_jobs(change, session)
    } else if has_any_key(["nodename", "node"]) {
        update_nodes(parse_keywords(NODE_KEYWORDS, &args)?, session)
    } else if has_any_key(["reservationname", "reservation"]) {
        reservation::update_reservation(&args, session)
    } else {
        Err(Failure::error(
            "JobId=, JobName=, NodeName= or ReservationName= is required; partitions are set in slotwise.toml",
        ))
    }
}

fn update_jobs(
    JobChange { filter, mut update }: JobChange,
    session: &mut Session,
) -> Result<(), Failure> {
    if (filter.jobs.is_empty() && filter.names.is_empty()) || update == Update::default() {
        return Err(Failure::Verbatim("No changes specified".into()));
    }
    // In Slurm, setting the priority to 0 holds the job.
    if update.priority.take_if(|priority| *priority == 0.0).is_some() {
        apply_action(filter.clone(), Action::Hold { as_user: false }, session)?;
    }
    match update == Update::default() {
        true => Ok(()),
        false => apply_action(filter, Action::Update(Box::new(update)), session),
    }
}

fn update_nodes(
    NodeChange { nodes, state, reason }: NodeChange,
    session: &mut Session,
) -> Result<(), Failure> {
    let state = state.ok_or_else(|| Failure::error("State= is required to update a node"))?;
    if state != NodeState::Up && reason.is_empty() {
        let text = "You must specify a reason when DOWNING or DRAINING a node. Request denied";
        return Err(Failure::Verbatim(text.into()));
    }
    session.console.call(&SetNodeState { nodes, state, reason })
}

/// Applies `action` to the jobs that `args` selects, by id or as `Name=train`.
pub fn change_jobs(args: &[String], action: Action, session: &mut Session) -> Result<(), Failure> {
    let mut filter = Filter::default();
    for word in args {
        let (key, value) = word.split_once('=').unwrap_or(("job", word));
        match &*key.to_ascii_lowercase() {
            "name" | "jobname" => filter.names.push(value.into()),
            _ if word.eq_ignore_ascii_case("job") => {}
            "job" | "jobid" => {
                filter.jobs.extend(job_id::parse_list(value).map_err(Failure::Error)?)
            }
            _ => return Err(Failure::Error(format!("Invalid job id {word}"))),
        }
    }
    if filter == Filter::default() {
        return Err(Failure::usage("a job id is required"));
    }
    if matches!(action, Action::Requeue { .. }) && std::env::var_os("SLURM_JOB_ID").is_some() {
        // A job that requeues itself is terminated at once, possibly before this command has exited.
        // SAFETY: `SIG_IGN` installs no handler.
        unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) };
    }
    apply_action(filter, action, session)
}

fn apply_action(filter: Filter, action: Action, session: &mut Session) -> Result<(), Failure> {
    let name = filter.names.first().filter(|_| filter.jobs.is_empty()).cloned();
    let changed = session.console.call(&ChangeJobs { filter, action })?;
    if let Some(name) = name.filter(|_| changed.count == 0 && changed.failures.is_empty()) {
        return Err(Failure::Error(format!("no job named {name} could be changed")));
    }
    let format_failure =
        |(job, error): &(_, ApiError)| format!("{} for job {job}", format_slurm_error(error));
    let lines: Vec<String> = changed.failures.iter().map(format_failure).collect();
    if lines.is_empty() { Ok(()) } else { Err(Failure::Verbatim(lines.join("\n"))) }
}

pub fn format_slurm_error(error: &ApiError) -> String {
    match error {
        ApiError::NoSuchJob(_) => "Invalid job id specified".into(),
        ApiError::Ended(_) => "Job has already finished".into(),
        ApiError::NotRunning(_) => "Job is pending execution".into(),
        ApiError::NotPending(_) | ApiError::Refused(AdmissionError::Running(_)) => {
            "Job is no longer pending execution".into()
        }
        ApiError::Refused(cause) => format!("{} ({cause})", submit::get_slurm_summary(cause)),
        ApiError::NotRequeueable(_) => "Requested operation is presently disabled".into(),
        ApiError::Forbidden(cause) => format!("Access/permission denied ({cause})"),
        other => other.to_string(),
    }
}
