//! The PBS view of a job, and the full-text and JSON formats of PBS records.

use std::borrow::Cow;

use serde_json::{Value, json};
use slotwise_api::JobView;
use slotwise_core::{Duration, GresId, Name, Time};
use slotwise_model::{JobState, escape_control_characters};

use super::control::HoldTypes;
use super::format_id;
use crate::console::Console;
use crate::failure::Failure;
use crate::job;
use crate::layout::{Cell, Field};
use crate::options::{Value as OptionValue, ValueError};
use crate::timestamp;
use crate::tres::ResourceTotals;
use crate::version::PBS_VERSION;

/// A job, a task, or a whole array.
#[derive(Clone)]
pub struct Job {
    pub view: JobView,
    pub state: char,
    pub server: Name,
    /// For a whole array, the percentage of the listed tasks that have ended.
    pub ended_task_percent: Option<usize>,
}

impl Job {
    /// Builds one `Job` per job or array. If `with_tasks` is set, each array is followed by its
    /// tasks.
    pub fn from_views(views: &[JobView], with_tasks: bool, server: &Name) -> Vec<Job> {
        let build_job = |view: JobView| Job {
            state: get_state_letter(&view),
            view,
            server: server.clone(),
            ended_task_percent: None,
        };
        let mut jobs = Vec::new();
        for parts in views.chunk_by(|a, b| a.job.id == b.job.id) {
            let active_part = parts.iter().rfind(|part| !part.state.has_ended());
            let mut parent = build_job(active_part.unwrap_or(&parts[0]).clone());
            parent.view.job.task = None;
            if active_part.is_some()
                && parts.iter().any(|part| part.job.task.is_some() && part.run.is_some())
            {
                parent.state = 'B';
            }
            parent.ended_task_percent = parent.view.array.as_ref().map(|_| {
                let count_tasks = |part: &JobView| match (&part.array, part.job.task) {
                    (Some(array), None) => array.tasks.len(),
                    _ => 1,
                };
                let ended = parts.iter().filter(|part| part.state.has_ended()).map(count_tasks);
                100 * ended.sum::<usize>() / parts.iter().map(count_tasks).sum::<usize>().max(1)
            });
            let has_tasks = with_tasks && parent.view.array.is_some();
            jobs.push(parent);
            let tasks =
                parts.iter().filter(|_| has_tasks).cloned().flat_map(job::expand_array_tasks);
            let mut tasks: Vec<Job> = tasks.map(build_job).collect();
            tasks.sort_by_key(|task| task.view.job);
            // PBS reports an ended task as expired (`X`) until the whole array has finished.
            for task in tasks.iter_mut().filter(|task| task.state == 'F' && active_part.is_some()) {
                task.state = 'X';
            }
            jobs.append(&mut tasks);
        }
        jobs
    }

    pub fn id(&self) -> String {
        format_id(self.view.job, self.view.array.is_some(), &self.server)
    }

    pub fn is_array_parent(&self) -> bool {
        self.view.array.is_some() && self.view.job.task.is_none()
    }

    pub fn cpu_time(&self) -> Option<Duration> {
        let usage = self.view.end.as_ref()?.usage;
        Some(Duration(((usage.user_cpu_ms? + usage.system_cpu_ms?) / 1000) as i64))
    }

    pub fn elapsed(&self) -> Option<Duration> {
        self.view.run.as_ref().map(|_| job::get_elapsed_time(&self.view))
    }

    pub fn time_limit(&self) -> Option<Duration> {
        self.view.time_limit.filter(|limit| *limit != Duration::MAX)
    }

    /// Formats the scheduler's `comment` attribute.
    pub fn format_comment(&self) -> Option<String> {
        let view = &self.view;
        let explanation = job::format_explanation(view);
        let Some(run) = &view.run else { return Some(format!("Not Running: {}", explanation?)) };
        let start = timestamp::format_with_pattern(run.start, "%a %b %d at %H:%M");
        let result_suffix = match (view.state, explanation) {
            (_, Some(cause)) => format!(" and stopped: {cause}"),
            (JobState::Completed, _) => " and finished".into(),
            (JobState::Failed, _) => " and failed".into(),
            (state, _) => if state.has_ended() { " and terminated" } else { "" }.into(),
        };
        Some(format!("Job run at {start} on {}{result_suffix}", job::format_node_list(view)?))
    }
}

fn get_state_letter(view: &JobView) -> char {
    match view.state {
        JobState::Pending if job::is_held(view) || job::is_blocked_by_dependency(view) => 'H',
        JobState::Pending if job::get_reason_code(view) == "BeginTime" => 'W',
        JobState::Pending => 'Q',
        JobState::Running => 'R',
        JobState::Completing => 'E',
        _ => 'F',
    }
}

/// Formats a duration as `HH:MM:SS`. The hours are unbounded.
pub fn format_hms(Duration(seconds): Duration) -> String {
    format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

fn format_timestamp(time: Time) -> String {
    timestamp::format_with_pattern(time, "%a %b %e %H:%M:%S %Y")
}

/// Job attributes. Empty values are omitted from the output.
const ATTRIBUTES: &[Field<Job>] = fields! { j;
    "Job_Name" => &j.view.name;
    "Job_Owner" => format!("{}@{}", j.view.owner.name, j.server);
    "resources_used.cput" => j.cpu_time().map(format_hms);
    "resources_used.mem"
        => j.view.end.as_ref().and_then(|end| end.usage.peak_memory_kb).map(|kb| format!("{kb}kb"));
    "resources_used.ncpus" => ResourceTotals::allocated(&j.view).map(|allocated| allocated.cpus);
    "resources_used.walltime" => j.elapsed().map(format_hms);
    "job_state" => j.state.to_string();
    "queue" => job::format_partition(&j.view);
    "server" => &j.server;
    "Account_Name" => &j.view.account;
    "ctime" => format_timestamp(j.view.submitted);
    "depend" => job::format_dependency(&j.view);
    "Error_Path" => job::get_stdio_paths(&j.view).map(|[.., stderr]| format!("{}:{stderr}", j.server));
    "exec_host" => format_exec_host(&j.view);
    "Execution_Time" => j.view.begin.map(format_timestamp);
    "Hold_Types" => HoldTypes::from_job(&j.view).format_letter();
    "Output_Path" => job::get_stdio_paths(&j.view).map(|[_, stdout, _]| format!("{}:{stdout}", j.server));
    "Priority" => -j.view.nice;
    "qtime" => format_timestamp(j.view.submitted);
    "Rerunable" => if j.view.no_requeue { "False" } else { "True" };
    "Resource_List.mem" => format!("{}mb", ResourceTotals::requested(&j.view).memory_mb);
    "Resource_List.ncpus" => ResourceTotals::requested(&j.view).cpus;
    "Resource_List.ngpus" => ResourceTotals::requested(&j.view).gpu_count() as i64;
    "Resource_List.nodect" => j.view.request.nodes;
    "Resource_List.walltime" => j.time_limit().map(format_hms);
    "stime" => job::get_start_time(&j.view).map(format_timestamp);
    "obittime" => job::get_end_time(&j.view).map(format_timestamp);
    "estimated.start_time" => j.view.pending.as_ref().and(job::get_expected_start(&j.view)).map(format_timestamp);
    "comment" => j.format_comment();
    "Exit_status" => j.view.run.as_ref().and(j.view.end.as_ref()).map(|end| match end.exit.signal {
        0 => i32::from(end.exit.code),
        signal => 256 + i32::from(signal),
    });
    "run_count" => j.view.restarts + u32::from(j.view.run.is_some());
    "array" => j.is_array_parent().then_some("True");
    "array_index" => j.view.job.task;
    "project" => job::get_launch_option(&j.view, |details| details.wckey.as_deref());
};

fn format_exec_host(view: &JobView) -> Option<String> {
    let hosts =
        view.run.as_ref()?.nodes.iter().map(|it| format!("{}/0*{}", it.node, it.resources.cpus));
    Some(hosts.collect::<Vec<_>>().join("+"))
}

/// The name and attributes of a job, node, queue or server. In JSON, the first dot in a key creates
/// a nested object.
pub struct Record<'a>(pub String, pub Vec<(Cow<'static, str>, Cell<'a>)>);

impl<'a> Record<'a> {
    pub fn new<R>(name: String, row: &'a R, table: &[Field<R>]) -> Record<'a> {
        let attributes = table.iter().map(|field| (field.heading.into(), (field.value)(row)));
        Record(name, attributes.filter(|(_, value)| *value != Cell::from("")).collect())
    }

    pub fn from_job(job: &Job) -> Record<'_> {
        let (mut record, totals) =
            (Record::new(job.id(), job, ATTRIBUTES), ResourceTotals::requested(&job.view));
        record.add_gres("Resource_List", &totals);
        for (name, count) in &totals.licenses {
            record.add_resource("Resource_List", name, (*count).into());
        }
        record
    }

    /// Adds each generic resource as a custom resource of `group`. PBS has `ngpus` for GPUs.
    pub fn add_gres(&mut self, group: &str, totals: &ResourceTotals) {
        for (name, count) in
            totals.iter_gres_by_name().filter(|(name, _)| ***name != *GresId::GPU_NAME)
        {
            self.add_resource(group, name, count);
        }
    }

    /// Inserts `group.name` after the other keys of `group`, unless that key exists.
    fn add_resource(&mut self, group: &str, name: &str, count: u64) {
        let key = format!("{group}.{}", escape_control_characters(name));
        if self.1.iter().all(|(other, _)| *other != key) {
            let last = self.1.iter().rposition(|(other, _)| other.starts_with(group));
            let value = Cell::Number(count.try_into().unwrap_or(i64::MAX));
            self.1.insert(last.map_or(self.1.len(), |index| index + 1), (key.into(), value));
        }
    }

    pub fn to_json(&self) -> Value {
        let mut object = json!({});
        for (key, cell) in &self.1 {
            let slot = key.splitn(2, '.').fold(&mut object, |inner, part| &mut inner[part]);
            *slot = if let Cell::Number(number) = cell {
                json!(number)
            } else {
                json!(cell.to_string())
            };
        }
        object
    }
}

/// The options that select how whole records are printed.
#[derive(Default)]
pub struct RecordFormat {
    pub kind: Option<RecordFormatKind>,
    pub delimiter: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RecordFormatKind {
    Json,
    Delimited,
}

impl RecordFormat {
    pub fn set_kind(&mut self, value: OptionValue) -> Result<(), ValueError> {
        let kinds = [("json", RecordFormatKind::Json), ("dsv", RecordFormatKind::Delimited)];
        self.kind = Some(value.parse_choice(&kinds)?);
        Ok(())
    }

    /// `json_key` names the collection, and `heading` precedes each record's name in the other
    /// formats.
    pub fn print_records<'a>(
        &self,
        [json_key, heading]: [&str; 2],
        records: impl IntoIterator<Item = Record<'a>>,
        server: &str,
        console: &mut Console,
    ) -> Result<(), Failure> {
        match self.kind {
            None => print_full(heading, records, console),
            Some(RecordFormatKind::Json) => print_json(json_key, records, server, console),
            Some(RecordFormatKind::Delimited) => {
                print_delimited(heading, records, self.delimiter.as_deref().unwrap_or("|"), console)
            }
        }
    }
}

/// Prints one line per record. A backslash precedes a delimiter within a value.
fn print_delimited<'a>(
    heading: &str,
    records: impl IntoIterator<Item = Record<'a>>,
    delimiter: &str,
    console: &mut Console,
) -> Result<(), Failure> {
    let heading = if heading.is_empty() { "Name=" } else { heading };
    let escape = |text: String| match delimiter {
        "" => text,
        _ => text.replace(delimiter, &format!("\\{delimiter}")),
    };
    records.into_iter().try_for_each(|Record(name, attributes)| {
        let mut items = vec![format!("{heading}{}", escape_control_characters(&name))];
        items.extend(
            attributes.iter().map(|(key, value)| format!("{key}={}", escape(value.to_string()))),
        );
        console.print_line(items.join(delimiter))
    })
}

/// Prints `records` in the `qstat -f` format, without wrapping long lines.
fn print_full<'a>(
    heading: &str,
    records: impl IntoIterator<Item = Record<'a>>,
    console: &mut Console,
) -> Result<(), Failure> {
    // `pbsnodes`, which has no heading, indents further than `qstat`.
    let indent = if heading.is_empty() { "     " } else { "    " };
    for Record(name, attributes) in records {
        console.print_line(format_args!("{heading}{}", escape_control_characters(&name)))?;
        attributes.iter().try_for_each(|(key, value)| {
            console.print_line(format_args!("{indent}{key} = {value}"))
        })?;
        console.print_line("")?;
    }
    Ok(())
}

fn print_json<'a>(
    key: &str,
    records: impl IntoIterator<Item = Record<'a>>,
    server: &str,
    console: &mut Console,
) -> Result<(), Failure> {
    let header = [
        ("timestamp", json!(timestamp::now().0)),
        ("pbs_version", json!(PBS_VERSION)),
        ("pbs_server", json!(server)),
    ];
    console.print_line("{")?;
    header
        .iter()
        .try_for_each(|(key, value)| console.print_line(format_args!("  \"{key}\": {value},")))?;
    console.print_line(format_args!("  \"{key}\": {{"))?;
    // Serialize one record at a time, because a long queue as a single JSON value would use
    // gigabytes.
    let mut records = records.into_iter().peekable();
    while let Some(record) = records.next() {
        let body = format!("{:#}", record.to_json()).replace('\n', "\n    ");
        let comma = if records.peek().is_some() { "," } else { "" };
        console.print_line(format_args!("    {}: {body}{comma}", json!(record.0)))?;
    }
    console.print_line("  }\n}")
}
