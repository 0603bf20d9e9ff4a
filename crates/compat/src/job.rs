//! Job values that several commands print, derived from the daemon's `JobView`.

use std::borrow::Cow;

use slotwise_api::JobView;
use slotwise_core::{
    Condition, Duration, Gres, GresId, JobRef, Memory, Name, PendingReason, Request, Time, hostlist,
};
use slotwise_formats::{array, constraint, dependency, license};
use slotwise_model::{Bytes, Exit, JobState, LaunchOptions, Step};
use slotwise_render::Describe;
use slotwise_step::pattern;

use crate::{timestamp, tres};

/// Formats the job id as `12`, `12_3` or `12_[4-9%2]`.
pub fn format_id(job: &JobView) -> String {
    match (&job.array, job.job.task) {
        (Some(tasks), None) => format!("{}_[{}]", job.job.id, array::format_array(tasks)),
        _ => job.job.to_string(),
    }
}

/// Formats the task ids as `3` or `4-9%2`. Returns `None` unless `job` belongs to an array.
pub fn format_array_tasks(job: &JobView) -> Option<String> {
    job.job
        .task
        .map(|task| task.to_string())
        .or_else(|| job.array.as_ref().map(array::format_array))
}

/// Expands an array record into one view per task. Any other job is returned unchanged.
pub fn expand_array_tasks(job: JobView) -> Vec<JobView> {
    match (&job.array, job.job.task) {
        (Some(array), None) => {
            let task_view = |task| JobView { job: job.job.id.task(task), ..job.clone() };
            array.tasks.iter().map(task_view).collect()
        }
        _ => vec![job],
    }
}

pub fn join_names(names: &[Name]) -> Cow<'_, str> {
    match names {
        [only] => Cow::Borrowed(only),
        _ => names.join(",").into(),
    }
}

/// Returns the partition of the job's run, or its requested partitions if it has not started.
pub fn format_partition(job: &JobView) -> Cow<'_, str> {
    job.run
        .as_ref()
        .map_or_else(|| join_names(&job.partitions), |run| Cow::Borrowed(&run.partition))
}

pub fn get_first_node(job: &JobView) -> Option<&Name> {
    Some(&job.run.as_ref()?.nodes.first()?.node)
}

pub fn format_node_list(job: &JobView) -> Option<String> {
    let names = job.run.as_ref()?.nodes.iter().map(|allocation| allocation.node.clone());
    Some(hostlist::compress(&names.collect::<Vec<_>>()))
}

/// Formats `names` as a hostlist, or returns `None` if it is empty.
pub fn format_hostlist(names: &[Name]) -> Option<String> {
    (!names.is_empty()).then(|| hostlist::compress(names))
}

pub fn get_start_time(job: &JobView) -> Option<Time> {
    job.run.as_ref().map(|run| run.start)
}

pub fn get_end_time(job: &JobView) -> Option<Time> {
    job.end.as_ref().map(|end| end.time)
}

/// Returns the actual start time, or else the expected one.
pub fn get_expected_start(job: &JobView) -> Option<Time> {
    let planned = || {
        job.pending.as_ref()?.planned_start.or(job.begin.filter(|begin| *begin > timestamp::now()))
    };
    get_start_time(job).or_else(planned)
}

/// Returns the actual end time, or else the expected start plus the time limit.
pub fn get_expected_end(job: &JobView) -> Option<Time> {
    let limit_end =
        || Some(get_expected_start(job)? + get_time_limit(job)).filter(|time| *time != Time::MAX);
    get_end_time(job).or_else(limit_end)
}

/// Returns when the job became eligible to start, or `None` while it is held or blocked by a
/// dependency.
pub fn get_eligible_time(job: &JobView) -> Option<Time> {
    get_blocker(job)
        .is_none()
        .then(|| job.begin.map_or(job.submitted, |begin| begin.max(job.submitted)))
}

/// Returns the time from `since` until the job started or ended, or until now if it is pending.
pub fn get_wait_time(job: &JobView, since: Time) -> Duration {
    (get_start_time(job).or(get_end_time(job)).unwrap_or(timestamp::now()) - since)
        .max(Duration::ZERO)
}

pub fn get_elapsed_time(job: &JobView) -> Duration {
    let elapsed_since =
        |start| (get_end_time(job).unwrap_or(timestamp::now()) - start).max(Duration::ZERO);
    get_start_time(job).map_or(Duration::ZERO, elapsed_since)
}

pub fn get_time_limit(job: &JobView) -> Duration {
    job.time_limit.unwrap_or(Duration::MAX)
}

pub fn get_remaining_time(job: &JobView) -> Duration {
    match get_time_limit(job) {
        Duration::MAX => Duration::MAX,
        Duration(limit) => Duration((limit - get_elapsed_time(job).0).max(0)),
    }
}

pub fn get_pending_reason(job: &JobView) -> Option<&PendingReason> {
    job.pending.as_ref()?.reason.as_ref()
}

/// Why a pending job is not eligible to start.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Blocker {
    Hold,
    Dependency,
    FailedDependency,
}

fn get_blocker(job: &JobView) -> Option<Blocker> {
    let pending = job.pending.as_ref()?;
    match &pending.reason {
        Some(PendingReason::Held { .. }) => Some(Blocker::Hold),
        Some(PendingReason::Dependency { .. }) => Some(Blocker::Dependency),
        Some(PendingReason::DependencyNeverSatisfied { .. }) => Some(Blocker::FailedDependency),
        Some(_) => None,
        // A job that Slurm schedules has only Slurm's reason code.
        None => match &*pending.code {
            "DependencyNeverSatisfied" => Some(Blocker::FailedDependency),
            code if code.starts_with("Dependency") => Some(Blocker::Dependency),
            code => code.starts_with("JobHeld").then_some(Blocker::Hold),
        },
    }
}

pub fn is_held(job: &JobView) -> bool {
    get_blocker(job) == Some(Blocker::Hold)
}

pub fn is_blocked_by_dependency(job: &JobView) -> bool {
    matches!(get_blocker(job), Some(Blocker::Dependency | Blocker::FailedDependency))
}

/// Returns Slurm's reason code for a pending or failed job.
pub fn get_reason_code(job: &JobView) -> &str {
    match (&job.pending, job.state) {
        (Some(pending), _) => &pending.code,
        (_, JobState::Failed) if get_exit(job).signal != 0 => "RaisedSignal",
        (_, JobState::Failed) => "NonZeroExitCode",
        (_, JobState::Timeout) => "TimeLimit",
        (_, JobState::OutOfMemory) => "OutOfMemory",
        (_, JobState::Deadline) => "DeadLine",
        (_, JobState::NodeFail) => "NodeDown",
        _ => "None",
    }
}

/// Formats the pending reason or termination cause as a sentence.
pub fn format_explanation(job: &JobView) -> Option<String> {
    get_pending_reason(job).map(PendingReason::describe).or_else(|| job.end.as_ref()?.cause.clone())
}

pub fn get_exit(job: &JobView) -> Exit {
    job.end.as_ref().map(|end| end.exit).unwrap_or_default()
}

pub fn format_exit_code(Exit { code, signal }: Exit) -> String {
    format!("{code}:{signal}")
}

/// Converts an `Exit` to a shell's exit status: the code, or 128 plus the signal.
pub fn to_shell_status(Exit { code, signal }: Exit) -> u8 {
    if signal == 0 { code } else { signal.saturating_add(128) }
}

/// Returns the integer priority. As in Slurm, 0 means held.
pub fn get_priority(job: &JobView) -> i64 {
    if is_held(job) { 0 } else { (job.priority.round() as i64).max(1) }
}

pub fn format_dependency(job: &JobView) -> Option<String> {
    let is_never_satisfied = get_blocker(job)? == Blocker::FailedDependency;
    let unmet = job.dependency.as_ref()?;
    let status_suffix =
        |_: &Condition| if is_never_satisfied { "(failed)" } else { "(unfulfilled)" }.into();
    Some(dependency::format_dependency(unmet, status_suffix)).filter(|text| !text.is_empty())
}

pub fn format_features(job: &JobView) -> Option<String> {
    job.request.constraint.as_ref().map(constraint::format_constraint)
}

/// Returns Slurm's field name and the size in MB of the memory request, per CPU or per node as
/// requested.
pub fn get_min_memory(job: &JobView) -> (&'static str, i64) {
    match job.request.memory {
        Memory::PerCpu(size) => ("MinMemoryCPU", size.into()),
        _ => ("MinMemoryNode", job.per_node.memory_mb.into()),
    }
}

/// The generic resources that the job requests on each node, GPUs first.
pub fn iter_requested_gres(job: &JobView) -> impl Iterator<Item = Gres> {
    let Request { gpus, gpu_model, gres, .. } = &job.request;
    let gpus = Gres { id: GresId::from_gpu_model(gpu_model.clone()), count: (*gpus).into() };
    [gpus].into_iter().chain(gres.iter().cloned()).filter(|gres| gres.count > 0)
}

/// Formats the requested generic resources as `gres:gpu:a100:2,gres:fpga:1`.
pub fn format_tres_per_node(job: &JobView) -> Option<String> {
    let items = iter_requested_gres(job).map(|gres| format!("gres:{}", tres::format_gres(&gres)));
    Some(items.collect::<Vec<_>>().join(",")).filter(|list| !list.is_empty())
}

/// Formats the requested licenses as `ansys:1,matlab:2`.
pub fn format_licenses(job: &JobView) -> Option<String> {
    Some(license::format_list(&job.request.licenses)).filter(|list| !list.is_empty())
}

pub fn get_launch_option<'a, V>(
    job: &'a JobView,
    get: fn(&'a LaunchOptions) -> Option<V>,
) -> Option<V> {
    job.details.as_deref().and_then(get)
}

pub fn get_task_count(job: &JobView) -> u32 {
    get_launch_option(job, |details| details.tasks.count).unwrap_or(job.request.nodes)
}

pub fn get_command(job: &JobView) -> Option<String> {
    get_launch_option(job, |details| details.command.as_ref().map(Bytes::to_string))
}

pub fn get_work_dir(job: &JobView) -> Option<String> {
    get_launch_option(job, |details| Some(details.work_dir.to_string()))
}

/// Returns the absolute paths of a batch job's stdin, stdout and stderr.
pub fn get_stdio_paths(job: &JobView) -> Option<[String; 3]> {
    let details = job.details.as_deref().filter(|_| job.batch)?;
    let task = job.job.task.or(job.array.as_ref().and_then(|array| array.tasks.first()));
    let fields = pattern::PatternFields {
        job: JobRef { task, ..job.job },
        raw_id: job.raw_id,
        name: job.name.clone(),
        user: job.owner.name.clone(),
        node: get_first_node(job).cloned().unwrap_or("%N".into()),
        ..pattern::PatternFields::default()
    };
    let default_output = pattern::get_default_output(fields.job).to_vec();
    let stdin = details.stdin.clone().unwrap_or("/dev/null".into());
    let stdout = details.stdout.clone().unwrap_or(Bytes(default_output));
    let stderr = details.stderr.clone().unwrap_or(stdout.clone());
    // The pattern stays unexpanded in a view that represents several array tasks.
    let expand = |file: Bytes| {
        if task == job.job.task { Bytes(pattern::expand(&file, &fields)) } else { file }
    };
    let path = |file: Bytes| details.work_dir.as_path().join(expand(file).as_path());
    Some([stdin, stdout, stderr].map(|file| path(file).display().to_string()))
}

pub fn get_steps(job: &JobView) -> &[Step] {
    job.run.as_ref().map_or(&[], |run| &run.steps)
}

/// Returns the worst exit status of the job's steps.
pub fn get_derived_exit(job: &JobView) -> Exit {
    let exits = get_steps(job).iter().filter_map(|step| Some(step.end.as_ref()?.exit));
    exits.max_by_key(|exit| (exit.code, exit.signal)).unwrap_or_default()
}

/// Returns the reason code of a pending job, and `None` as Slurm spells it for any other.
pub fn get_pending_code(job: &JobView) -> &str {
    job.pending.as_ref().map_or("None", |pending| &pending.code)
}
