//! Queries to Slurm's accounting database: historical jobs, associations and QOS.

use std::path::Path;
use std::process::Command;

use slotwise_core::{Array, Cpus, Job, JobId, Memory, NameInterner, Request, Time, hostlist};
use slotwise_engine::{ExternalJob, ExternalState};
use slotwise_formats::gres::Tres;
use slotwise_formats::import::{DumpEntry, parse_dump};
use slotwise_model::{JobEnd, Owner, RunView};

use super::allocation;
use super::cluster_state::ClusterState;
use super::config::Config;
use super::job::parse_code_and_signal;
use super::row::Phase;
use super::values::{non_null, parse_time, parse_time_limit};
use crate::Error;
use crate::command::{FieldTerminator, build_command, capture_output, stream_output};

const COLUMNS: &str = "JobID,JobIDRaw,State,ExitCode,Submit,Start,End,Timelimit,User,UID,Group,GID,\
                       Account,QOS,Partition,NodeList,AllocTRES,JobName";
const ENDED_STATES: &str = "BF,CA,CD,DL,F,NF,OOM,PR,TO";

pub fn is_configured(config: &Config) -> bool {
    config.get("AccountingStorageType").ends_with("slurmdbd")
}

/// Returns the jobs that ended after `from` and no later than `until`, sorted by end time.
pub fn query_ended_jobs(
    site: &ClusterState,
    from: Time,
    until: Time,
) -> Result<Vec<ExternalJob>, Error> {
    let (terminator, mut names, mut jobs) =
        (FieldTerminator::new(), NameInterner::default(), Vec::new());
    let format_relative = |time: Time| format!("now-{}", (slotwise_model::now() - time).0.max(0));
    let mut sacct = build_command("sacct");
    sacct.args([
        "--allusers",
        "--allocations",
        "--local",
        "--noheader",
        "--noconvert",
        "--parsable",
    ]);
    sacct.args(["--delimiter", terminator.as_str(), "--format", COLUMNS, "--state", ENDED_STATES]);
    // Widen the window, because `sacct` evaluates `now` slightly later.
    sacct.args([
        "--starttime",
        &format_relative(Time(from.0 - 60)),
        "--endtime",
        &format_relative(Time(until.0 + 60)),
    ]);
    let push_job = |fields: &str| jobs.extend(parse_ended_job(fields, site, &mut names));
    stream_output(&mut sacct, |out| {
        terminator.read_records(out, COLUMNS.split(',').count(), push_job)
    })?;
    jobs.retain(|(end, _)| *end > from && *end <= until);
    jobs.sort_by_key(|(end, _)| *end);
    Ok(jobs.into_iter().map(|(_, job)| job).collect())
}

/// Returns `None` for a job that never ran.
pub fn parse_ended_job(
    fields: &str,
    site: &ClusterState,
    names: &mut NameInterner,
) -> Option<(Time, ExternalJob)> {
    let fields: Vec<&str> = fields.split('\0').collect();
    let get_field = |name| {
        COLUMNS.split(',').position(|c| c == name).and_then(|index| fields.get(index).copied())
    };
    let raw_id = JobId(get_field("JobIDRaw")?.parse().ok()?);
    let (id, task) = match get_field("JobID")?.split_once('_') {
        Some((array, task)) => (JobId(array.parse().ok()?), Some(task.parse().ok()?)),
        None => (raw_id, None),
    };
    let Phase::Ended(state) = Phase::from_state(get_field("State")?.split(' ').next()?) else {
        return None;
    };
    let totals: Tres = get_field("AllocTRES")?.parse().ok()?;
    let nodes =
        allocation::split_evenly(&hostlist::expand(get_field("NodeList")?).ok()?, &totals, site);
    let per_node = nodes.first()?.resources.clone();
    let (user, partition) =
        (names.intern(get_field("User")?), names.intern(get_field("Partition")?));
    let job = Job {
        id,
        name: names.intern(get_field("JobName")?),
        user: user.clone(),
        submitted: parse_time(get_field("Submit")?)?,
        request: Request {
            nodes: nodes.len() as u32,
            cpus: Cpus::Exactly(per_node.cpus as u32),
            memory: Memory::PerNode(per_node.memory_mb as u32),
            gpus: per_node.gpu_count() as u16,
            ..Request::default()
        },
        time_limit: parse_time_limit(get_field("Timelimit")?),
        account: non_null(get_field("Account")?).map(|name| names.intern(name)),
        qos: non_null(get_field("QOS")?).map(|name| names.intern(name)),
        partitions: vec![partition.clone()],
        array: task.map(|task| Array { tasks: [task].into_iter().collect(), throttle: None }),
        ..Job::default()
    };
    let (uid, gid) = (get_field("UID")?.parse().ok()?, get_field("GID")?.parse().ok()?);
    let owner = Owner::from_unix_user(user, uid, gid, names.intern(get_field("Group")?));
    let run = Some(RunView {
        start: parse_time(get_field("Start")?)?,
        partition,
        nodes,
        ..RunView::default()
    });
    let (time, exit) =
        (parse_time(get_field("End")?)?, parse_code_and_signal(get_field("ExitCode")?));
    let state =
        ExternalState::Ended { state, run, end: JobEnd { time, exit, ..JobEnd::default() } };
    Some((
        time,
        ExternalJob {
            job,
            task,
            raw_id,
            external_id: None,
            owner,
            restarts: 0,
            release_cause: None,
            state,
        },
    ))
}

fn run_sacctmgr_list(args: &[&str]) -> Result<String, Error> {
    capture_output(build_command("sacctmgr").args(["--noheader", "--parsable2", "list"]).args(args))
}

/// Whether this process's user has an `AdminLevel` that is exempt from `PrivateData`.
pub fn is_operator(config: &Config) -> bool {
    let query_admin_level = || {
        let user = capture_output(Command::new("id").arg("-un"))?;
        run_sacctmgr_list(&["user", &format!("name={}", user.trim_end()), "format=AdminLevel"])
    };
    is_configured(config)
        && query_admin_level()
            .is_ok_and(|level| ["Operator", "Administrator"].contains(&level.trim()))
}

const ASSOCIATION_FORMAT: &str = "format=Account,ParentName,User,Partition,Share,QOS,DefaultQOS,\
    GrpJobs,GrpSubmitJobs,GrpTRES,GrpTRESMins,GrpTRESRunMins,GrpWall,MaxJobs,MaxSubmitJobs,MaxTRES,\
    MaxTRESPerNode,MaxTRESMins,MaxWall";
const QOS_FORMAT: &str = "format=Name,Priority,Flags,UsageFactor,LimitFactor,Preempt,PreemptMode,\
    GraceTime,PreemptExemptTime,GrpJobs,GrpSubmitJobs,GrpTRES,GrpTRESMins,GrpTRESRunMins,GrpWall,\
    MaxTRES,MaxTRESPerNode,MaxTRESMins,MaxWall,MinTRES,MaxTRESPU,MaxJobsPU,MaxSubmitJobsPU,MaxTRESPA,\
    MaxJobsPA,MaxSubmitJobsPA,MaxTRESRunMinsPU,MaxTRESRunMinsPA";

/// The associations, QOS and users in Slurm's database.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct DatabaseContents {
    pub entries: Vec<DumpEntry>,
    /// Whether `PrivateData` hides other users' associations from this process.
    pub is_partial: bool,
    /// slurmdbd's `PrivateData`, which is separate from the controller's.
    private_data: String,
}

impl DatabaseContents {
    /// The placeholder until the database responds: empty, with jobs and usage treated as private.
    pub fn new_private() -> DatabaseContents {
        DatabaseContents { private_data: "jobs,usage".into(), ..DatabaseContents::default() }
    }

    pub fn read(config: &Config) -> Result<DatabaseContents, Error> {
        let cluster = format!("cluster={}", config.get("ClusterName"));

        let mut entries = read_table(&["associations", &cluster, ASSOCIATION_FORMAT])?;
        entries.extend(read_table(&["qos", QOS_FORMAT])?);
        entries.extend(read_table(&["users", &cluster, "format=User,DefaultAccount"])?);
        let configuration = run_sacctmgr_list(&["configuration"])?;
        let dbd_section = configuration.split("SlurmDBD configuration").last().unwrap_or_default();
        let dbd_config = Config::parse(dbd_section);
        let is_partial =
            ["users", "accounts"].iter().any(|it| dbd_config.has_item("PrivateData", it))
                && !config.is_privileged_user()
                && !is_operator(config);
        Ok(DatabaseContents {
            entries,
            is_partial,
            private_data: dbd_config.get("PrivateData").into(),
        })
    }

    pub fn private_data(&self) -> impl Iterator<Item = &str> {
        self.private_data.split(',')
    }
}

fn read_table(args: &[&str]) -> Result<Vec<DumpEntry>, Error> {
    let text = capture_output(build_command("sacctmgr").args(["--parsable2", "list"]).args(args))?;
    if text.lines().count() < 2 {
        return Ok(Vec::new());
    }
    parse_dump(&text, Path::new(args[0]))
        .map_err(|error| Error::Command { program: "sacctmgr".into(), cause: error.to_string() })
}

/// The id of the latest change to the database in the last `window`. This query is far cheaper than
/// reading the associations.
pub fn query_latest_transaction(window: std::time::Duration) -> Result<Option<u64>, Error> {
    let start = format!("start=now-{}", window.as_secs());
    let ids = run_sacctmgr_list(&["transactions", &start, "format=ID"])?;
    Ok(ids.lines().filter_map(|id| id.trim().parse().ok()).max())
}
