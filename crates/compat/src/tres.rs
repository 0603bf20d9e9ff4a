//! Totals of trackable resources (TRES), and the lists in which Slurm's commands print them.

use std::collections::BTreeMap;

use slotwise_api::JobView;
use slotwise_core::{Gres, GresId, Name, ResourceKind, Resources};

use crate::job;
use crate::size::Units;

/// Resources summed over the nodes of a job or a partition.
#[derive(Clone, Default)]
pub struct ResourceTotals {
    pub nodes: i64,
    pub cpus: i64,
    pub memory_mb: i64,
    /// An id with no type holds the total over all types of its name.
    pub gres: BTreeMap<GresId, u64>,
    pub licenses: BTreeMap<Name, u32>,
}

impl ResourceTotals {
    pub fn from_nodes(nodes: impl IntoIterator<Item = Resources>) -> ResourceTotals {
        let mut totals = ResourceTotals::default();
        for Resources { cpus, memory_mb, gres } in nodes {
            totals.nodes += 1;
            totals.cpus += i64::from(cpus);
            totals.memory_mb += i64::from(memory_mb);
            for Gres { id, count } in gres {
                if id.model.is_some() {
                    totals.add_gres(GresId { model: None, ..id.clone() }, count);
                }
                totals.add_gres(id, count);
            }
        }
        totals
    }

    pub fn requested(job: &JobView) -> ResourceTotals {
        let node_count = job.request.nodes;
        let nodes = std::iter::repeat_n(job.per_node.clone(), node_count as usize);
        let mut totals = ResourceTotals::from_nodes(nodes);
        // `per_node` has the types of one node that fits, so list only the requested types.
        totals.gres.retain(|id, _| id.model.is_none());
        for Gres { id, count } in job::iter_requested_gres(job).filter(|it| it.id.model.is_some()) {
            totals.add_gres(id, count.saturating_mul(node_count.into()));
        }
        ResourceTotals { licenses: job.request.licenses.clone(), ..totals }
    }

    pub fn allocated(job: &JobView) -> Option<ResourceTotals> {
        let nodes = job.run.as_ref()?.nodes.iter().map(|allocation| {
            let Resources { cpus, memory_mb, .. } = allocation.resources;
            Resources { cpus, memory_mb, gres: allocation.iter_gres().collect() }
        });
        let licenses = job.request.licenses.clone();
        Some(ResourceTotals { licenses, ..ResourceTotals::from_nodes(nodes) })
    }

    /// Returns the allocated resources, or the requested ones if the job has not started.
    pub fn effective(job: &JobView) -> ResourceTotals {
        ResourceTotals::allocated(job).unwrap_or_else(|| ResourceTotals::requested(job))
    }

    fn add_gres(&mut self, id: GresId, count: u64) {
        let total = self.gres.entry(id).or_default();
        *total = total.saturating_add(count);
    }

    /// The total of each generic resource over its types.
    pub fn iter_gres_by_name(&self) -> impl Iterator<Item = (&Name, u64)> {
        let untyped = self.gres.iter().filter(|(id, _)| id.model.is_none());
        untyped.map(|(id, count)| (&id.name, *count))
    }

    pub fn gpu_count(&self) -> u64 {
        self.gres.get(&GresId::from_gpu_model(None)).copied().unwrap_or(0)
    }

    /// The amounts other than 0, in the order of `scontrol`.
    pub fn iter_amounts(&self) -> impl Iterator<Item = (ResourceKind, u64)> {
        let built_in = [
            (ResourceKind::Cpus, self.cpus),
            (ResourceKind::MemoryMb, self.memory_mb),
            (ResourceKind::Nodes, self.nodes),
        ];
        let gres = self.gres.iter().map(|(id, count)| (ResourceKind::Gres(id.clone()), *count));
        let licenses = (self.licenses.iter())
            .map(|(name, count)| (ResourceKind::License(name.clone()), u64::from(*count)));
        (built_in.into_iter().map(|(kind, amount)| (kind, amount.max(0) as u64)))
            .chain(gres)
            .chain(licenses)
            .filter(|(_, amount)| *amount > 0)
    }

    /// Formats as `scontrol` and `squeue` do: `cpu=2,mem=4G,node=1,gres/gpu=1,license/matlab=2`.
    pub fn format_list(&self) -> String {
        format_items(self.iter_amounts(), Units::Exact).join(",")
    }
}

/// Formats a TRES list as `sacct` and `sacctmgr` do, with its items sorted.
pub fn format_sorted_list(
    amounts: impl Iterator<Item = (ResourceKind, u64)>,
    units: Units,
) -> String {
    let mut items = format_items(amounts, units);
    items.sort_unstable();
    items.join(",")
}

fn format_items(amounts: impl Iterator<Item = (ResourceKind, u64)>, units: Units) -> Vec<String> {
    let format_item = |(kind, amount): (ResourceKind, u64)| {
        Some(match kind {
            ResourceKind::Cpus => format!("cpu={amount}"),
            ResourceKind::MemoryMb => {
                format!("mem={}", units.format_megabytes(amount.try_into().unwrap_or(i64::MAX)))
            }
            ResourceKind::Nodes => format!("node={amount}"),
            ResourceKind::Gpus => format!("gres/{}={amount}", GresId::GPU_NAME),
            ResourceKind::Gres(id) => format!("gres/{id}={amount}"),
            ResourceKind::License(name) => format!("license/{}={amount}", name.to_lowercase()),
            ResourceKind::Jobs | ResourceKind::Submitted => return None,
        })
    };
    amounts.filter_map(format_item).collect()
}

/// Formats as in `Gres=`, where a multiple of 1024 has a suffix: `fpga:2`, `scratch:4G`.
pub fn format_gres(Gres { id, count }: &Gres) -> String {
    const SUFFIXES: [&str; 6] = ["", "K", "M", "G", "T", "P"];
    let power = if *count == 0 { 0 } else { count.trailing_zeros() as usize / 10 };
    let power = power.min(SUFFIXES.len() - 1);
    format!("{id}:{}{}", count >> (10 * power), SUFFIXES[power])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gres_count_has_a_suffix_only_if_it_is_exact() {
        let format = |count| format_gres(&Gres { id: "tmp".parse().unwrap(), count });
        assert_eq!(
            [0, 1023, 1024, 1536, 3 << 30, 1 << 60].map(format),
            ["tmp:0", "tmp:1023", "tmp:1K", "tmp:1536", "tmp:3G", "tmp:1024P"]
        );
    }
}
