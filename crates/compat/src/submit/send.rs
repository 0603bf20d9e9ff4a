//! Sends a submission to the daemon, and reports the result.

use slotwise_api::{
    ApiError, GetCluster, JobView, PredictStart, Submitted, WaitForJob, WaitTarget, WhatIfReport,
};
use slotwise_core::{AdmissionError, Entity, JobId, UnsatisfiableRequest, hostlist};

use super::job_options::{BAD_ARRAY, BAD_DEPENDENCY, BAD_TIME_LIMIT, Submission};
use super::shape::BAD_GRES;
use crate::console::Console;
use crate::failure::Failure;
use crate::{job, timestamp};

const BAD_LICENSE: &str = "Invalid license specification";

/// Submits the job, and prints its warnings and the daemon's notices.
pub fn send_submission(
    mut submission: Submission,
    console: &mut Console,
) -> Result<Submitted, Failure> {
    submission.resolve_licenses(console.get_client()?)?;
    console.print_warnings(&submission.warnings);
    let submitted = console.get_client()?.submit(submission.submit)?;
    submitted.notices.iter().for_each(|notice| console.print_notice(notice));
    Ok(submitted)
}

pub fn wait_for_end(id: JobId, console: &mut Console) -> Result<JobView, Failure> {
    console.flush()?;
    console.wait_for_job(&WaitForJob { job: id.into(), until: WaitTarget::End, timeout: None })
}

/// Implements `--test-only`: prints the predicted start without submitting the job.
pub fn run_test_only(mut submission: Submission, console: &mut Console) -> Result<(), Failure> {
    let add_summary = |failure| add_slurm_summary(failure, "allocation failure");
    submission.resolve_licenses(console.get_client()?).map_err(add_summary)?;
    console.print_warnings(&submission.warnings);
    let nodes = submission.submit.job.request.nodes;
    let report = console.call(&PredictStart::from(submission.submit));
    let WhatIfReport { now, resolved_job, nodes: mut candidate_nodes, report } =
        report.map_err(add_summary)?;
    // Nodes are selected only at start time, so list those of the job's partition instead.
    if candidate_nodes.is_empty() {
        let partitions = console.call(&GetCluster {})?.partitions.into_iter();
        let job_partitions =
            partitions.filter(|partition| resolved_job.partitions.contains(&partition.name));
        candidate_nodes = job_partitions.take(1).flat_map(|partition| partition.nodes).collect();
    }
    let start = report.map_or(Some(now), |pending_report| Some(pending_report.forecast?.likely));
    console.print_notice(format_args!(
        "Job {} to start at {} using {} processors on nodes {} in partition {}",
        resolved_job.id,
        timestamp::format_cell(start, "Unknown"),
        i64::from(resolved_job.per_node.cpus) * i64::from(nodes),
        hostlist::compress(&candidate_nodes),
        job::join_names(&resolved_job.partitions),
    ));
    Ok(())
}

/// Appends Slurm's summary line to the daemon's error message, because other programs match that
/// line.
pub fn add_slurm_summary(failure: Failure, heading: &str) -> Failure {
    let summary = match failure.as_api_error() {
        None if matches!(failure, Failure::Licenses(_)) => BAD_LICENSE,
        None => return failure,
        Some(ApiError::Refused(error)) => get_slurm_summary(error),
        Some(ApiError::Forbidden(_)) => "Access/permission denied",
        Some(ApiError::Storage(_)) => "I/O error writing script/environment to file",
        Some(ApiError::TooManyConnections(_)) => "Resource temporarily unavailable",
        Some(_) => "Requested operation not supported on this system",
    };

    let heading = if summary == BAD_GRES { String::new() } else { format!("{heading}: ") };
    Failure::Error(format!("{failure}\n{heading}{summary}"))
}

pub fn get_slurm_summary(error: &AdmissionError) -> &'static str {
    match error {
        AdmissionError::Denied { entity: Entity::Partition, .. } => {
            "User's group not permitted to use this partition"
        }
        AdmissionError::Unknown(entity, _) | AdmissionError::Denied { entity, .. } => {
            match entity {
                Entity::Account => "Invalid account or account/partition combination specified",
                Entity::Qos => "Invalid qos specification",
                Entity::Partition => "Invalid partition name specified",
                Entity::Node => "Invalid node name specified",
                Entity::Gres => BAD_GRES,
                Entity::License => BAD_LICENSE,
            }
        }
        AdmissionError::QosNotInPartition { .. } => "Invalid qos specification",
        AdmissionError::AccountNotInPartition { .. } => {
            "Invalid account or account/partition combination specified"
        }
        AdmissionError::PartitionDown(_) | AdmissionError::PartitionDraining(_) => {
            "Required partition not available (inactive or drain)"
        }
        AdmissionError::NoPartition => "No partition specified or system default partition",
        AdmissionError::TooLong { .. }
        | AdmissionError::Unsatisfiable(UnsatisfiableRequest::GuestTime(_)) => BAD_TIME_LIMIT,
        AdmissionError::Limit(_) => {
            "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
        }
        AdmissionError::TooManyLicenses { .. } => BAD_LICENSE,
        AdmissionError::DuplicateGres(_) => BAD_GRES,
        AdmissionError::ArraySize => BAD_ARRAY,
        AdmissionError::UnknownDependency(_) => BAD_DEPENDENCY,
        AdmissionError::CircularDependency => "Circular job dependency",
        _ => "Requested node configuration is not available",
    }
}
