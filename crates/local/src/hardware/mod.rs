//! Hardware detection, and selection of the devices for a job.

mod amd;
mod cpu;
mod gpu;
pub mod gpu_lock;
mod gpu_types;
mod nvidia;
pub mod selection;
mod sysfs;

use std::collections::BTreeSet;
use std::env;

use anyhow::Context;
use slotwise_api::resolve_system_path;
use slotwise_core::{GpuGroup, Node};
use slotwise_formats::slurm_conf::{Line, parse_node_gres, parse_node_spec};

pub use cpu::Cpu;
pub use gpu::*;
use sysfs::read_value;

pub struct Machine {
    /// The node's GPU types are in the core's order.
    pub node: Node,
    /// One for each of the node's CPUs.
    pub cpus: Vec<Cpu>,
    /// One for each of the node's GPUs.
    pub gpus: Vec<Gpu>,
    /// The physical GPUs. Empty if the node was declared with more GPUs than were detected.
    pub cards: Cards,
    /// The daemon's visible-devices variable, as `NAME=value`, if it hides some of the GPUs.
    pub restriction: Option<String>,
}

impl Machine {
    /// Detects the hardware, overridden by `spec`. Also returns the GPU probe if the GPUs are
    /// physical.
    pub fn detect(spec: Option<&str>) -> anyhow::Result<(Machine, Option<Box<dyn GpuProbe>>)> {
        let cpus = cpu::detect().context("cannot count the CPUs")?;
        let (cards, probe) = nvidia::detect().or_else(amd::detect).unzip();
        let cards = cards.unwrap_or_default();
        // An empty value or -1 is ignored: labs set that in every shell to make users submit jobs.
        let variable = cards.vendor.visible_devices_variable();
        let visible_devices =
            env::var(variable).ok().filter(|list| !list.is_empty() && list != "-1");
        let visible = cards.filter_visible(visible_devices.as_deref());
        let restriction = visible_devices.filter(|_| visible.len() < cards.list.len());
        let restriction = restriction.map(|list| format!("{variable}={list}"));
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let mut node = Node {
            weight: 0,
            name: host.split('.').next().unwrap_or_default().into(),
            cpus: cpus.len() as u32,
            memory_mb: detect_memory_mb(),
            gpus: group_cards(&visible),
            gres: Vec::new(),
            features: Vec::new(),
        };
        if let Some(spec) = spec {
            node = parse_node_spec(spec, &node).context("--node")?;
            for (gres, reason) in parse_node_gres(&Line::parse(spec)?)?.unsupported {
                tracing::warn!(%gres, %reason, "--node has an unsupported generic resource");
            }
        }
        // `Cluster::new` validates the sizes and sorts the GPU types.
        let node = slotwise_core::Cluster::new(vec![node])?.nodes()[0].clone();
        let (gpus, cards, probe) = match assign_physical_gpus(&node.gpus, &visible) {
            Some(gpus) => (gpus, cards, probe),
            None => (build_virtual_gpus(&node.gpus), Cards::default(), None),
        };
        let cpus = cpu::resize(&cpus, node.cpus);
        Ok((Machine { cpus, node, gpus, cards, restriction }, probe))
    }

    /// Swaps the types of virtual GPUs until `held` has `counts[i]` GPUs of type index `i`, as the
    /// core counts them. Virtual GPUs are numbered in the order of their types, which `--node` can
    /// change while a job holds some. GPUs in `busy` keep their types.
    pub fn retype_virtual_gpus(
        &mut self,
        held: &[u32],
        mut counts: Vec<u16>,
        busy: &BTreeSet<u32>,
    ) {
        let mut take_type = |gpu: &Gpu| {
            let count = &mut counts[gpu.gpu_type_index];
            count.checked_sub(1).map(|remaining| *count = remaining).is_some()
        };
        let available = self.gpus.iter_mut().filter(|gpu| !busy.contains(&gpu.index));
        let (mut mistyped, others): (Vec<_>, Vec<_>) =
            available.partition(|gpu| held.contains(&gpu.index));
        mistyped.retain(|gpu| !take_type(gpu));
        for (gpu, other) in
            mistyped.into_iter().zip(others.into_iter().filter(|gpu| take_type(gpu)))
        {
            std::mem::swap(&mut gpu.gpu_type_index, &mut other.gpu_type_index);
        }
    }
}

/// The machine's memory, or a container's limit if that is less.
fn detect_memory_mb() -> u32 {
    let machine = rustix::system::sysinfo();
    let bytes = u128::from(machine.totalram) * u128::from(machine.mem_unit);
    let limit = read_value(&resolve_system_path("sys/fs/cgroup/memory.max")).unwrap_or(bytes);
    u32::try_from(bytes.min(limit) >> 20).unwrap_or(u32::MAX)
}

fn group_cards(cards: &[(u32, &Card)]) -> Vec<GpuGroup> {
    let mut groups: Vec<GpuGroup> = Vec::new();
    for (_, card) in cards {
        match groups.iter_mut().find(|group| card.belongs_to(group)) {
            Some(group) => group.count += 1,
            None => {
                let model = Some(card.model.clone());
                groups.push(GpuGroup { model, count: 1, memory_mb: Some(card.memory_mb) });
            }
        }
    }

    groups
}

/// Assigns to each group the cards of its model, then any other cards. Returns `None` if `cards`
/// has too few.
fn assign_physical_gpus(groups: &[GpuGroup], cards: &[(u32, &Card)]) -> Option<Vec<Gpu>> {
    let mut gpu_type_indexes: Vec<Option<usize>> = vec![None; cards.len()];
    let mut missing: Vec<u16> = groups.iter().map(|group| group.count).collect();
    for allows_any_model in [false, true] {
        for ((_, card), gpu_type_index) in cards
            .iter()
            .zip(&mut gpu_type_indexes)
            .filter(|(_, gpu_type_index)| gpu_type_index.is_none())
        {
            let accepts = |&gpu_type_index: &usize| {
                missing[gpu_type_index] > 0
                    && (allows_any_model || card.belongs_to(&groups[gpu_type_index]))
            };
            *gpu_type_index = (0..groups.len()).find(accepts);
            gpu_type_index.inspect(|&gpu_type_index| missing[gpu_type_index] -= 1);
        }
    }
    let gpus = cards.iter().zip(gpu_type_indexes).filter_map(|(&(index, _), gpu_type_index)| {
        Some(Gpu { index, gpu_type_index: gpu_type_index? })
    });
    missing.iter().all(|&count| count == 0).then(|| gpus.collect())
}

fn build_virtual_gpus(groups: &[GpuGroup]) -> Vec<Gpu> {
    let gpu_type_indexes = groups.iter().enumerate();
    let gpu_type_indexes = gpu_type_indexes.flat_map(|(gpu_type_index, group)| {
        std::iter::repeat_n(gpu_type_index, group.count.into())
    });
    (0..)
        .zip(gpu_type_indexes)
        .map(|(index, gpu_type_index)| Gpu { index, gpu_type_index })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_card(model: &str, memory_mb: u32) -> Card {
        Card { model: model.into(), memory_mb, ..Card::default() }
    }

    #[test]
    fn declared_gpus_map_to_physical_cards_by_model_if_enough_exist() {
        let cards =
            [build_card("t400", 2000), build_card("a100", 40_000), build_card("a100", 80_000)];
        let cards: Vec<_> = (0..).zip(&cards).collect();
        let declare = |model: Option<&str>, count| {
            let group = GpuGroup { model: model.map(Into::into), count, memory_mb: None };
            let gpus = assign_physical_gpus(&[group], &cards)?;
            Some(gpus.iter().map(|gpu| gpu.index).collect::<Vec<_>>())
        };
        assert_eq!(declare(Some("A100"), 2), Some(vec![1, 2]));
        assert_eq!(declare(None, 2), Some(vec![0, 1]));
        assert_eq!(declare(None, 4), None);
        let gpu_type_indexes = assign_physical_gpus(&group_cards(&cards), &cards).unwrap();
        assert_eq!(
            gpu_type_indexes.iter().map(|gpu| gpu.gpu_type_index).collect::<Vec<_>>(),
            [0, 1, 2]
        );
    }
}
