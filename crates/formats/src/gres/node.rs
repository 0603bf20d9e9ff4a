//! The `Gres=` list of a node.

use std::fmt;
use std::str::FromStr;

use slotwise_core::{GpuGroup, Gres, GresId};

use super::{Error, NO_CONSUME_FLAG, format_list, parse_item, split_items};

/// A node's generic resources, divided as in [`Node`](slotwise_core::Node).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeGres {
    pub gpus: Vec<GpuGroup>,
    /// The consumable resources other than GPUs, one item for each name and type.
    pub gres: Vec<Gres>,
    /// The items that are not scheduled as Slurm schedules them.
    pub unsupported: Vec<(Gres, UnsupportedGres)>,
}

/// Why an item of a node's `Gres=` list is not scheduled as in Slurm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnsupportedGres {
    GpuShare,
    NonConsumable,
    NonConsumableGpu,
}

impl fmt::Display for UnsupportedGres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            UnsupportedGres::GpuShare => "ignored, because GPUs are only allocated whole",
            UnsupportedGres::NonConsumable => {
                "ignored, because no_consume is not supported: use a node feature"
            }
            UnsupportedGres::NonConsumableGpu => {
                "no_consume is ignored, because a GPU is allocated to one job at a time"
            }
        })
    }
}

impl FromStr for NodeGres {
    type Err = Error;

    fn from_str(list: &str) -> Result<NodeGres, Error> {
        let (mut items, mut non_consumable) = (Vec::new(), Vec::new());
        for text in split_items(list) {
            let gres = parse_item(text)?;
            // In Slurm, the flag applies to every type of the same name on the node.
            if text.split([':', '(']).any(|part| part == NO_CONSUME_FLAG) {
                non_consumable.push(GresId { model: None, ..gres.id.clone() });
            }
            items.push(gres);
        }
        let mut node = NodeGres { gpus: group_gpus_by_model(&items)?, ..NodeGres::default() };
        for gres in items.into_iter().filter(|gres| gres.count > 0) {
            let is_consumable = !non_consumable.iter().any(|id| id.includes(&gres.id));
            match (gres.id.is_gpu(), is_consumable) {
                (true, true) => {}
                (true, false) => node.unsupported.push((gres, UnsupportedGres::NonConsumableGpu)),
                _ if gres.id.is_gpu_share() => {
                    node.unsupported.push((gres, UnsupportedGres::GpuShare));
                }
                (false, true) => node.add_consumable(gres),
                (false, false) => node.unsupported.push((gres, UnsupportedGres::NonConsumable)),
            }
        }
        Ok(node)
    }
}

impl NodeGres {
    fn add_consumable(&mut self, gres: Gres) {
        let has_same_id = |it: &&mut Gres| it.id.includes(&gres.id) && gres.id.includes(&it.id);
        match self.gres.iter_mut().find(has_same_id) {
            Some(existing) => existing.count = existing.count.saturating_add(gres.count),
            None => self.gres.push(gres),
        }
    }
}

/// Groups the GPUs in a node's GRES `list` by model. A model name such as `a100_80gb` or `1g.10gb`
/// also sets the group's `memory_mb`.
pub fn group_gpus_by_model(list: &[Gres]) -> Result<Vec<GpuGroup>, Error> {
    let mut groups: Vec<GpuGroup> = Vec::new();
    for gres in list.iter().filter(|gres| gres.id.is_gpu() && gres.count > 0) {
        let existing_index = groups.iter().position(|group| group.model == gres.id.model);
        let total =
            gres.count.saturating_add(existing_index.map_or(0, |index| groups[index].count.into()));
        let count = u16::try_from(total).map_err(|_| Error::TooManyGpus(total))?;
        match existing_index {
            Some(index) => groups[index].count = count,
            None => {
                let memory_mb = gres.id.model.as_deref().and_then(parse_memory_from_model);
                groups.push(GpuGroup { model: gres.id.model.clone(), count, memory_mb });
            }
        }
    }
    Ok(groups)
}

fn parse_memory_from_model(model: &str) -> Option<u32> {
    let parse_gigabytes = |word: &str| word.strip_suffix("gb")?.parse::<u16>().ok();
    let memory_gb = model.to_ascii_lowercase().split(['_', '-', '.']).find_map(parse_gigabytes)?;
    Some(u32::from(memory_gb) * 1024)
}

/// Formats a node's GPUs as a GRES list such as `gpu:a100:2,gpu:a40:4`.
pub fn format_gpus(groups: &[GpuGroup]) -> String {
    format_list(groups.iter().map(|group| Gres {
        id: GresId::from_gpu_model(group.model.clone()),
        count: group.count.into(),
    }))
}
