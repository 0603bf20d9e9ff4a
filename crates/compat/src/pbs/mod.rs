//! PBS Professional commands. They also accept Torque's syntax.

pub mod control;
pub mod pbsnodes;
pub mod qselect;
pub mod qstat;
pub mod qsub;
mod record;
mod summary;

use slotwise_api::GetCluster;
use slotwise_core::{JobRef, Name};

use crate::console::Console;
use crate::failure::Failure;
use crate::options::Value;
use crate::submit::pbs::strip_host_suffix;

/// A PBS exit status is the low byte of the PBS error number.
const UNKNOWN_JOB: u8 = 153;
const FINISHED_JOB: u8 = 35;

/// Returns the PBS server name. It is the name of the first node, as in a job's `PBS_JOBID`.
fn get_server_name(console: &mut Console) -> Result<Name, Failure> {
    let cluster = console.call(&GetCluster {})?;
    Ok(cluster.nodes.first().map_or(cluster.name, |view| view.node.name.clone()))
}

fn format_id(job: JobRef, is_array: bool, server: &str) -> String {
    match (job.task, is_array) {
        (Some(task), _) => format!("{}[{task}].{server}", job.id),
        (None, true) => format!("{}[].{server}", job.id),
        (None, false) => format!("{}.{server}", job.id),
    }
}

fn build_illegal_id_error(text: &str) -> Failure {
    Failure::Error(format!("illegally formed job identifier: {text}"))
}

/// Parses `USER[@HOST],...`. There is one host, so the suffixes select nothing.
fn parse_user_list(list: Value) -> Vec<Name> {
    list.parse_names().iter().map(|user| strip_host_suffix(user).into()).collect()
}
