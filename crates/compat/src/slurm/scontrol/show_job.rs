//! The record of `scontrol show job`.

use slotwise_api::JobView;
use slotwise_core::Gres;
use slotwise_formats::duration;

use crate::job;
use crate::parsers::mail;
use crate::size::Units;
use crate::slurm::node;
use crate::timestamp;
use crate::tres::{ResourceTotals, format_gres};

pub fn format_record(job: &JobView, details: bool) -> Vec<String> {
    let mut lines = [
        format_status_lines(job),
        format_time_lines(job),
        format_resource_lines(job),
        if details { format_allocation_lines(job) } else { Vec::new() },
        format_launch_lines(job),
    ]
    .concat();
    // This value contains spaces, so it goes last, where it least affects programs that split on
    // whitespace.
    lines.extend(job::format_explanation(job).map(|text| format!("SystemComment={text}")));
    lines
}

fn or_null(value: Option<String>) -> String {
    value.unwrap_or_else(|| "(null)".into())
}

fn format_status_lines(job: &JobView) -> Vec<String> {
    let throttle = job.array.as_ref().and_then(|array| array.throttle);
    let array = [
        job::format_array_tasks(job)
            .map(|tasks| format!(" ArrayJobId={} ArrayTaskId={tasks}", job.job.id)),
        throttle.map(|throttle| format!(" ArrayTaskThrottle={throttle}")),
    ];
    let array: String = array.into_iter().flatten().collect();
    let (owner, dependency) = (&job.owner, or_null(job::format_dependency(job)));
    let format_id = |id: Option<u32>| id.map_or("N/A".into(), |id| id.to_string());
    let (requeue, batch) = (u8::from(!job.no_requeue), u8::from(job.batch));
    let (restarts, exit) = (job.restarts, job::format_exit_code(job::get_exit(job)));
    vec![
        format!("JobId={}{array} JobName={}", job.raw_id, job.name),
        format!(
            "UserId={}({}) GroupId={}({}) MCS_label=N/A",
            owner.name,
            format_id(owner.uid()),
            owner.group().map_or("N/A", |group| group),
            format_id(owner.gid())
        ),
        format!(
            "Priority={} Nice={} Account={} QOS={}",
            job::get_priority(job),
            job.nice,
            job.account,
            job.qos
        ),
        format!(
            "JobState={} Reason={} Dependency={dependency}",
            job.state.name(),
            job::get_reason_code(job)
        ),
        format!("Requeue={requeue} Restarts={restarts} BatchFlag={batch} Reboot=0 ExitCode={exit}"),
    ]
}

fn format_time_lines(job: &JobView) -> Vec<String> {
    let [elapsed, limit] =
        [job::get_elapsed_time(job), job::get_time_limit(job)].map(duration::format_padded);
    let timestamps = [
        Some(job.submitted),
        job::get_eligible_time(job),
        job::get_expected_start(job),
        job::get_expected_end(job),
    ];
    let [submitted, eligible, start, end] =
        timestamps.map(|time| timestamp::format_cell(time, "Unknown"));
    let min_limit = job.min_time_limit.map_or("N/A".into(), duration::format_padded);
    let deadline = timestamp::format_cell(job::get_launch_option(job, |it| it.deadline), "N/A");
    vec![
        format!("RunTime={elapsed} TimeLimit={limit} TimeMin={min_limit}"),
        format!("SubmitTime={submitted} EligibleTime={eligible}"),
        format!("StartTime={start} EndTime={end} Deadline={deadline}"),
    ]
}

fn format_resource_lines(job: &JobView) -> Vec<String> {
    let totals = ResourceTotals::effective(job);
    let [included, excluded] =
        [&job.request.include, &job.request.exclude].map(|it| or_null(job::format_hostlist(it)));
    let tasks = job::get_launch_option(job, |details| Some(details.tasks)).unwrap_or_default();
    let (task_count, cpus_per_task) = (job::get_task_count(job), tasks.cpus_per_task.unwrap_or(1));
    let (memory_key, memory) = job::get_min_memory(job);
    let memory = Units::Exact.format_megabytes(memory);
    let licenses = or_null(job::format_licenses(job));
    let shared = if job.request.exclusive { "NO" } else { "OK" };
    let lines = [
        Some(format!("Partition={}", job::format_partition(job))),
        Some(format!("ReqNodeList={included} ExcNodeList={excluded}")),
        Some(format!("NodeList={}", job::format_node_list(job).unwrap_or_default())),
        job::get_first_node(job).map(|node| format!("BatchHost={node}")),
        Some(format!(
            "NumNodes={} NumCPUs={} NumTasks={task_count} CPUs/Task={cpus_per_task}",
            totals.nodes, totals.cpus
        )),
        Some(format!("TRES={}", totals.format_list())),
        Some(format!("MinCPUsNode={} {memory_key}={memory} MinTmpDiskNode=0", job.per_node.cpus)),
        Some(format!("Features={}", or_null(job::format_features(job)))),
        Some(format!("OverSubscribe={shared} Contiguous=0 Licenses={licenses} Network=(null)")),
    ];
    lines.into_iter().flatten().collect()
}

/// The lines of `--details`.
fn format_allocation_lines(job: &JobView) -> Vec<String> {
    let mut lines =
        vec![format!("DerivedExitCode={}", job::format_exit_code(job::get_derived_exit(job)))];
    let Some(run) = job.run.as_ref().filter(|_| !job.state.has_ended()) else { return lines };
    let (cpu_ids, gpu_ids) = (format_ranges(&run.devices.cpus), format_ranges(&run.devices.gpus));
    for allocation in &run.nodes {
        let format_gres_list = |gpu_suffix: &str| {
            let format_item =
                |gres: Gres| format_gres(&gres) + if gres.id.is_gpu() { gpu_suffix } else { "" };
            let allocated = allocation.iter_gres().filter(|gres| gres.count > 0);
            allocated.map(format_item).collect::<Vec<_>>().join(",")
        };
        let (node, memory) = (&allocation.node, allocation.resources.memory_mb);
        let indexed_gres = format_gres_list(&format!("(IDX:{gpu_ids})"));
        lines.push(format!("JOB_GRES={}", node::or_null(format_gres_list(""))));
        lines.push(format!("  Nodes={node} CPU_IDs={cpu_ids} Mem={memory} GRES={indexed_gres}"));
    }
    lines
}

/// Formats as `0-2,5`.
fn format_ranges(numbers: &[u32]) -> String {
    let mut numbers = numbers.to_vec();
    numbers.sort_unstable();
    let format_range = |range: &[u32]| match range {
        [first, .., last] => format!("{first}-{last}"),
        _ => range[0].to_string(),
    };
    numbers.chunk_by(|a, b| a + 1 == *b).map(format_range).collect::<Vec<_>>().join(",")
}

fn format_launch_lines(job: &JobView) -> Vec<String> {
    let mut lines = vec![
        format!("Command={}", or_null(job::get_command(job))),
        format!("WorkDir={}", or_null(job::get_work_dir(job))),
    ];
    lines.extend(
        job::get_launch_option(job, |d| d.comment.as_ref()).map(|text| format!("Comment={text}")),
    );
    if let Some([stdin, stdout, stderr]) = job::get_stdio_paths(job) {
        lines.extend([
            format!("StdErr={stderr}"),
            format!("StdIn={stdin}"),
            format!("StdOut={stdout}"),
        ]);
    }
    lines.extend(job::format_tres_per_node(job).map(|list| format!("TresPerNode={list}")));
    if let Some(mail) = job::get_launch_option(job, |details| details.mail.as_ref()) {
        let recipients =
            if mail.to.is_empty() { job.owner.name.to_string() } else { mail.to.join(",") };
        lines.push(format!("MailUser={recipients} MailType={}", mail::format_slurm_types(mail)));
    }
    lines
}
