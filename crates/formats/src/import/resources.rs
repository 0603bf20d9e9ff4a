//! Resolves the TRES names of limits and billing weights.

use slotwise_core::ResourceKind;

use crate::slurm_conf::SlurmConf;
use crate::{gres, license};

pub(super) const NOT_ON_ANY_NODE: &str = "no node in slurm.conf has it as a consumable resource";

/// Returns the resource that `tres_name` counts, or why a policy cannot refer to it.
pub(super) fn resolve_tres_name(
    conf: &SlurmConf,
    tres_name: &str,
) -> Result<ResourceKind, &'static str> {
    match gres::parse_tres_name(tres_name) {
        None => Err("only cores, memory, nodes, generic resources and licenses are counted"),
        Some(ResourceKind::License(name)) => license::find_declared(&conf.licenses, &name)
            .map(|(name, _)| ResourceKind::License(name.clone()))
            .ok_or("Licenses= does not list it: declare a remote license under [licenses]"),
        Some(ResourceKind::Gres(id)) if id.is_gpu_share() => Err("GPUs are only allocated whole"),
        Some(ResourceKind::Gres(id))
            if !id.is_gpu()
                && !conf.nodes.iter().flat_map(|node| &node.gres).any(|it| id.includes(&it.id)) =>
        {
            Err(NOT_ON_ANY_NODE)
        }
        Some(kind) => Ok(kind),
    }
}
