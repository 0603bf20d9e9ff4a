//! A cached copy of Slurm's queue, with change detection.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;

use slotwise_core::{JobId, JobRef};

use super::details::{JobDetails, query_details};
use super::markers::has_saved_settings;
use super::row::{Field, JobRow, Phase, get_field_names};
use crate::command::{FieldTerminator, build_command, run_scontrol, stream_output};
use crate::{Error, rate_limit};

/// The details of more jobs than this are read in one listing of the whole queue.
const MAX_SINGLE_QUERIES: usize = 20;

#[derive(Default)]
pub struct Queue {
    rows: BTreeMap<JobRef, JobRow>,
}

/// The jobs to list. The controller serializes its whole queue for any query other than a single
/// id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    All,
    /// An array id selects all its tasks; a task's raw id selects that task.
    Job(JobId),
}

#[derive(Default)]
pub struct Changes {
    /// New, or different in any field.
    pub changed: Vec<JobRef>,
    /// Jobs that left the queue without an observed end state.
    pub vanished: Vec<JobRef>,
}

impl Queue {
    pub fn get(&self, job: JobRef) -> Option<&JobRow> {
        self.rows.get(&job)
    }

    /// Returns the row of `job` or, for a task without its own row, that of its array.
    pub fn find_covering_row(&self, job: JobRef) -> Option<&JobRow> {
        let has_task = |row: &&JobRow| {
            row.parse_array().zip(job.task).is_some_and(|(a, t)| a.tasks.contains(t))
        };
        self.get(job).or_else(|| self.get(job.id.into()).filter(has_task))
    }

    /// Yields the components of a heterogeneous job, first one first, or else only `row`.
    pub fn iter_components<'a>(&'a self, row: &'a JobRow) -> impl Iterator<Item = &'a JobRow> {
        let id = row.get_heterogeneous_id();
        let following = id.into_iter().flat_map(|id| self.rows.range(JobRef::from(id)..));
        let components = following.map(|(_, row)| row);
        components
            .take_while(move |it| it.get_heterogeneous_id() == id)
            .chain(id.is_none().then_some(row))
    }

    /// The row that carries the gate for `row`. An update of it applies to every component.
    pub fn get_leader<'a>(&'a self, row: &'a JobRow) -> &'a JobRow {
        self.iter_components(row).next().unwrap_or(row)
    }

    pub fn iter(&self) -> impl Iterator<Item = (JobRef, &JobRow)> {
        self.rows.iter().map(|(job, row)| (*job, row))
    }

    /// Rereads the jobs in `scope`. On error, the cache is unchanged.
    pub fn refresh(&mut self, scope: Scope) -> Result<Changes, Error> {
        let (mut listed, mut updated_rows) = (HashSet::new(), Vec::new());
        let (mut needs_exclusions, mut needs_details) = (false, Vec::new());
        let (terminator, names) = (FieldTerminator::new(), get_field_names());
        let format: Vec<_> =
            names.iter().map(|name| format!("{name}:0{}", terminator.as_str())).collect();
        run_squeue(
            scope,
            ("SQUEUE_FORMAT2", &format.join(",")),
            &terminator,
            names.len(),
            |fields| {
                let mut row = JobRow::new(fields);
                let (job, known) = (row.job(), self.rows.get(&row.job()));
                // A pin overwrites the exclusions, and undoing it restores them.
                let check_exclusions = (scope != Scope::All
                    || known.is_none_or(has_saved_settings))
                    && row.phase() == Phase::Pending;
                needs_exclusions |= check_exclusions;
                if row.phase() == Phase::Pending && row.needs_details() && is_resized(known, &row) {
                    needs_details.push(row.raw_id());
                }
                if let Some(known) = known {
                    row.excluded_nodes.clone_from(&known.excluded_nodes);
                    row.details.clone_from(&known.details);
                    row.throttle = row.throttle.or(known.throttle);
                }
                if listed.insert(job) && (check_exclusions || known != Some(&row)) {
                    updated_rows.push(row);
                }
            },
        )?;
        if needs_exclusions {
            let mut excluded = query_excluded_nodes(scope)?;
            for row in &mut updated_rows {
                row.excluded_nodes = excluded.remove(&row.raw_id()).unwrap_or_default();
            }
        }
        let mut details = query_all_details(&needs_details);
        for row in &mut updated_rows {
            details.remove(&row.raw_id()).into_iter().for_each(|it| row.details = it);
        }
        for row in updated_rows.iter_mut().filter(|row| scope != Scope::All && row.is_array()) {
            if !row.get_raw(Field::Tasks).contains('%') && row.throttle != Some(0) {
                row.throttle = Some(query_array_throttle(row.raw_id())?);
            }
        }
        Ok(self.apply_listing(scope, updated_rows, &listed))
    }

    fn apply_listing(
        &mut self,
        scope: Scope,
        updated_rows: Vec<JobRow>,
        listed: &HashSet<JobRef>,
    ) -> Changes {
        let mut changes = Changes::default();
        for row in updated_rows {
            if self.rows.get(&row.job()) != Some(&row) {
                changes.changed.push(row.job());
                self.rows.insert(row.job(), row);
            }
        }
        let missing = self.rows.extract_if(scope.range(), |job, _| !listed.contains(job));
        let unfinished = missing.filter(|(_, row)| !matches!(row.phase(), Phase::Ended(_)));
        changes.vanished = unfinished.map(|(job, _)| job).collect();
        // Some releases list a pending task in its array's row even after the task was split from
        // it.
        changes.vanished.retain(|job| self.find_covering_row(*job).is_none());
        changes
    }
}

impl Scope {
    fn range(self) -> RangeInclusive<JobRef> {
        let (first, last) = match self {
            Scope::All => (JobId(0), JobId(u64::MAX)),
            Scope::Job(id) => (id, id),
        };
        first.into()..=last.task(u32::MAX)
    }
}

/// Whether the job is new, pending again, or has a size that differs from the `known` one.
fn is_resized(known: Option<&JobRow>, row: &JobRow) -> bool {
    let fields = [Field::State, Field::MaxNodes, Field::TaskCount, Field::Totals];
    known.is_none_or(|known| fields.iter().any(|it| known.get_raw(*it) != row.get_raw(*it)))
}

/// Omits the jobs that have left the queue meanwhile.
fn query_all_details(ids: &[JobId]) -> HashMap<JobId, JobDetails> {
    let scopes = match ids.len() > if rate_limit::is_limited() { 1 } else { MAX_SINGLE_QUERIES } {
        true => vec![Scope::All],
        false => ids.iter().copied().map(Scope::Job).collect(),
    };
    scopes.into_iter().flat_map(query_details).flatten().collect()
}

/// Returns each job's excluded nodes, by raw id. Not every release has a `--Format` field for them.
fn query_excluded_nodes(scope: Scope) -> Result<HashMap<JobId, Box<str>>, Error> {
    let (terminator, mut excluded) = (FieldTerminator::new(), HashMap::new());
    let format = format!("%A{0}%x{0}", terminator.as_str());
    run_squeue(scope, ("SQUEUE_FORMAT", &format), &terminator, 2, |fields| {
        let mut fields = fields.split('\0');
        let id = fields.next().and_then(|id| id.parse().ok()).map(JobId);
        excluded.extend(id.zip(fields.next().and_then(super::values::non_null).map(Box::from)));
    })?;
    Ok(excluded)
}

/// Returns 0 if there is no throttle. Only the array's owner can forge this output, and Slurm
/// enforces the real value anyway.
fn query_array_throttle(array: JobId) -> Result<u32, Error> {
    let records = run_scontrol(["show", "job", &array.to_string()])?;
    let value = records.split_once(" ArrayTaskThrottle=").and_then(|(_, it)| it.split(' ').next());
    Ok(value.and_then(|value| value.parse().ok()).unwrap_or(0))
}

/// The format is passed in the environment, which other users cannot read, unlike arguments.
fn run_squeue(
    scope: Scope,
    (variable, format): (&str, &str),
    terminator: &FieldTerminator,
    field_count: usize,
    on_record: impl FnMut(&str),
) -> Result<(), Error> {
    let mut squeue = build_command("squeue");
    squeue.args(["--all", "--local", "--noheader", "--noconvert", "--states=all", "--sort=i"]);
    squeue.env(variable, format).env("SQUEUE_ARRAY_UNIQUE", "1");
    if let Scope::Job(id) = scope {
        squeue.arg(format!("--jobs={id}"));
    }
    match stream_output(&mut squeue, |out| terminator.read_records(out, field_count, on_record)) {
        Err(Error::Command { cause, .. })
            if scope != Scope::All && cause.contains("Invalid job id") =>
        {
            Ok(())
        }
        result => result,
    }
}
