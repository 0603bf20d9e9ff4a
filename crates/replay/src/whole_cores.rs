//! Slurm allocates whole cores, so a job gets more CPUs than it requests if CPUs are threads. An export
//! shows that only in its allocated sizes.

use std::collections::BTreeMap;

use slotwise_core::{Name, hostlist};
use slotwise_formats::ReadError;
use slotwise_formats::slurm_conf::{Line, SlurmConf};
use slotwise_formats::trace::Trace;

/// The number of CPUs in a core, for each node on which that is above 1.
#[derive(Clone, Default)]
pub(crate) struct CoreSizes(BTreeMap<Name, u32>);

impl CoreSizes {
    pub fn from_slurm_conf(conf: &SlurmConf) -> Result<CoreSizes, ReadError> {
        let parameters = conf.get_setting("SelectTypeParameters").unwrap_or_default();
        let allocates_threads = parameters.to_ascii_uppercase().contains("CR_CPU");
        let mut sizes = BTreeMap::new();
        for line in conf.node_lines.iter().filter(|_| !allocates_threads) {
            if let size @ 2.. = count_cpus_per_core(line)? {
                let names = line.parse_value("NodeName", hostlist::expand)?.unwrap_or_default();
                sizes.extend(names.into_iter().map(|name| (name, size)));
            }
        }
        Ok(CoreSizes(sizes))
    }

    /// If `trace` has only requested sizes, rounds each job's CPUs up to whole cores of the nodes on
    /// which it ran.
    pub fn round_up_requests(&self, trace: &mut Trace) {
        if !trace.missing_columns.allocation || self.0.is_empty() {
            return;
        }
        for job in &mut trace.jobs {
            let list = job.recorded.as_ref().and_then(|run| run.nodes.as_deref());
            let names = hostlist::expand(list.unwrap_or_default()).unwrap_or_default();
            let size = names.iter().map(|name| self.0.get(name).copied().unwrap_or(1)).min();
            let cpus = &mut job.shape.cpus;
            *cpus = cpus.checked_next_multiple_of(size.unwrap_or(1)).unwrap_or(*cpus);
        }
    }
}

/// `CPUs` may count a node's cores instead of its threads.
fn count_cpus_per_core(line: &Line) -> Result<u32, ReadError> {
    let get_count = |key| line.parse_number::<u32>(key).map(|count| count.unwrap_or(1));
    let sockets_per_board = line.parse_number::<u32>("SocketsPerBoard")?;
    let sockets = match sockets_per_board {
        Some(count) => count.saturating_mul(get_count("Boards")?),
        None => get_count("Sockets")?,
    };
    let cores = sockets.saturating_mul(get_count("CoresPerSocket")?);
    let counts_cores = line.parse_number::<u32>("CPUs")? == Some(cores);
    if counts_cores { Ok(1) } else { get_count("ThreadsPerCore") }
}
