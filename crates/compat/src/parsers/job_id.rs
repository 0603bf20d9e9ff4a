//! Parses job ids (`12`, `12_3`, `12_[1-4,9]`) and step ids (`12.0`, `12.batch`).

use std::collections::HashMap;
use std::fmt;

use slotwise_api::JobView;
use slotwise_api::limits::MAX_NAMED_JOBS;
use slotwise_core::{JobId, JobRef};
use slotwise_formats::{array, job_id};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum StepId {
    Batch,
    Number(u32),
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            StepId::Batch => f.write_str("batch"),
            StepId::Number(number) => number.fmt(f),
        }
    }
}

/// The steps that a list of ids selects, by job. `None` selects the job with all its steps.
pub struct StepFilter(HashMap<JobRef, Vec<Option<StepId>>>);

impl StepFilter {
    pub fn new(ids: &[(JobRef, Option<StepId>)]) -> StepFilter {
        let mut steps: HashMap<JobRef, Vec<_>> = HashMap::new();
        ids.iter().for_each(|(job, step)| steps.entry(*job).or_default().push(*step));
        StepFilter(steps)
    }

    /// Returns whether to show `step` of `job`. A `step` of `None` is the job's own row.
    pub fn matches(&self, job: &JobView, step: Option<StepId>) -> bool {
        self.names(job, None) || self.names(job, step)
    }

    /// Returns whether an id names exactly `step` of `job`. A job with no id counts as named whole.
    pub fn names(&self, job: &JobView, step: Option<StepId>) -> bool {
        let ids = [job.job, job.job.id.into(), job.raw_id.into()];
        let mut selected = ids.iter().filter_map(|id| self.0.get(id)).flatten().peekable();
        match selected.peek() {
            None => step.is_none(),
            Some(_) => selected.any(|selected_step| *selected_step == step),
        }
    }
}

/// Parses comma- or whitespace-separated job ids, each with an optional step.
pub fn parse_steps(list: &str) -> Result<Vec<(JobRef, Option<StepId>)>, String> {
    let mut in_brackets = false;
    let is_separator = |c: char| {
        in_brackets = c == '[' || (in_brackets && c != ']');
        !in_brackets && (c == ',' || c.is_whitespace())
    };
    let mut ids = Vec::new();
    for item in list.split(is_separator).filter(|item| !item.is_empty()) {
        let invalid = || format!("Invalid job id {item}");
        let (job, step) = match item.split_once('.') {
            None => (item, None),
            Some((job, "batch")) => (job, Some(StepId::Batch)),
            Some((job, step)) => (job, Some(StepId::Number(step.parse().map_err(|_| invalid())?))),
        };
        let Some((id, tasks)) = job.split_once("_[") else {
            ids.push((job_id::parse(job).ok_or_else(invalid)?, step));
            continue;
        };
        let id = JobId(id.parse().map_err(|_| invalid())?);
        let tasks = tasks.strip_suffix(']').and_then(|tasks| array::parse(tasks).ok());
        let tasks = tasks.ok_or_else(invalid)?.tasks;
        if ids.len() + tasks.len() > MAX_NAMED_JOBS {
            return Err(format!("one command may name at most {MAX_NAMED_JOBS} jobs and tasks"));
        }
        ids.extend(tasks.iter().map(|task| (id.task(task), step)));
    }
    Ok(ids)
}

/// Like `parse_steps`, but discards the steps.
pub fn parse_list(list: &str) -> Result<Vec<JobRef>, String> {
    Ok(parse_steps(list)?.into_iter().map(|(job, _)| job).collect())
}

/// Parses a PBS job id: `12`, `12.server`, `12[]` or `12[3].server`.
pub fn parse_pbs_id(text: &str) -> Option<JobRef> {
    let unqualified = text.split(['.', '@']).next()?;
    let (id, task) = unqualified.split_once('[').unwrap_or((unqualified, "]"));
    let task = match task.strip_suffix(']')? {
        "" => None,
        index => Some(index.parse().ok()?),
    };
    Some(JobRef { id: JobId(id.parse().ok()?), task })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_array_tasks_and_steps() {
        let ids = parse_steps("7,8_2.batch 9_[1-2,5%2],10_*,11.3").unwrap();
        let format_step = |format_step: Option<StepId>| {
            format_step.map(|format_step| format!(".{format_step}")).unwrap_or_default()
        };
        let ids: Vec<String> =
            ids.into_iter().map(|(job, id)| format!("{job}{}", format_step(id))).collect();
        assert_eq!(ids, ["7", "8_2.batch", "9_1", "9_2", "9_5", "10", "11.3"]);
        for text in ["x", "-1", "1_", "1_[2", "1.x", "1_[0-999999]"] {
            assert!(parse_steps(text).is_err(), "{text}");
        }
    }

    #[test]
    fn parses_pbs_ids_with_or_without_server_suffix() {
        let parse = |text| parse_pbs_id(text).map(|job| job.to_string());
        let ids = ["12", "12.lab.example.org", "12[].lab", "12[3]", "12[3].lab@lab"].map(parse);
        assert_eq!(ids, ["12", "12", "12", "12_3", "12_3"].map(|id| Some(id.to_owned())));
        assert_eq!(["", "workq", "12[", "12[x]", "@lab"].map(parse), [const { None }; 5]);
    }
}
