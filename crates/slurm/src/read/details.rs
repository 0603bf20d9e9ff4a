//! The parts of a request that only `scontrol show job` prints.

use std::collections::HashMap;

use slotwise_core::{JobId, TaskSet};
use slotwise_formats::array;

use super::queue::Scope;
use super::scontrol_line::ScontrolLine;
use crate::Error;
use crate::command::{build_command, stream_output};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobDetails {
    /// The job may use any number of nodes. `squeue` then prints an estimate as its maximum.
    pub has_no_max_nodes: bool,
    /// The only node counts that the job accepts, as in `--nodes=1,4`.
    pub node_counts: Option<Box<TaskSet>>,
    pub is_spread: bool,
    pub has_tasks_per_gpu: bool,
}

/// Returns the details of the jobs in `scope`, by raw id.
pub fn query_details(scope: Scope) -> Result<HashMap<JobId, JobDetails>, Error> {
    let mut scontrol = build_command("scontrol");
    scontrol.args(["--all", "--oneliner", "show", "job"]);
    if let Scope::Job(id) = scope {
        scontrol.arg(id.to_string());
    }
    let mut details = HashMap::new();
    stream_output(&mut scontrol, |output| {
        std::io::BufRead::split(output, b'\n').try_for_each(|line| {
            add_record(&mut details, &String::from_utf8_lossy(&line?));
            Ok(())
        })
    })?;
    Ok(details)
}

/// A job's name or comment can forge a record but cannot hide the real one, so a job with two
/// records gets the defaults.
fn add_record(details: &mut HashMap<JobId, JobDetails>, record: &str) {
    let line = ScontrolLine(record);
    let Some(id) = line.get_number("JobId").filter(|_| record.starts_with("JobId=")) else {
        return;
    };
    let nodes = line.get("NumNodes");
    let parsed = JobDetails {
        has_no_max_nodes: nodes.parse::<u32>().is_ok(),
        node_counts: Some(nodes)
            .filter(|nodes| nodes.contains([',', ':']))
            .and_then(|nodes| Some(Box::new(array::parse(nodes).ok()?.tasks))),
        is_spread: record.contains("SpreadJob=Yes"),
        has_tasks_per_gpu: record.contains(" NtasksPerTRES"),
    };
    details.entry(JobId(id)).and_modify(|it| *it = JobDetails::default()).or_insert(parsed);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forged_record_changes_no_other_job() {
        let mut details = HashMap::new();
        for record in ["JobId=1 NumNodes=1,4", "JobId=2 NumNodes=1-1", "JobId=2 NumNodes=3"] {
            add_record(&mut details, record);
        }
        assert_eq!(details[&JobId(1)].node_counts.as_ref().unwrap().to_string(), "1,4");
        assert_eq!(details[&JobId(2)], JobDetails::default());
    }
}
