//! Topology-aware selection of a job's GPUs and CPUs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::cpu::Cpu;
use super::gpu::{Card, Gpu};

/// Selects `requested[i]` GPUs of type index `i`: the set with the highest link score. Ties go to
/// the set with the lowest link score to the GPUs that stay free. Returns `None` if `free` has too
/// few.
pub fn select_gpus(free: &[Gpu], requested: &[u16], cards: &[Card]) -> Option<Vec<u32>> {
    let link_score = |from: &Gpu, to: &Gpu| {
        let link =
            cards.get(from.index as usize).and_then(|card| card.links.get(to.index as usize));
        link.filter(|_| from != to).map_or(0, |&link| link as u32)
    };
    let affinity =
        |gpu: &Gpu, set: &[Gpu]| set.iter().map(|other| link_score(gpu, other)).sum::<u32>();
    let total = requested.iter().sum::<u16>() as usize;
    let grow_set = |seed: &Gpu| {
        let (mut set, mut rest, mut missing) = (Vec::new(), free.to_vec(), requested.to_vec());
        while set.len() < total {
            let candidates =
                (0..rest.len()).filter(|&index| missing[rest[index].gpu_type_index] > 0);
            let best = candidates.min_by_key(|&index| {
                (rest[index] != *seed, Reverse(affinity(&rest[index], &set)))
            })?;
            missing[rest[best].gpu_type_index] -= 1;
            set.push(rest.remove(best));
        }
        let total_affinity =
            |others: &[Gpu]| set.iter().map(|gpu| affinity(gpu, others)).sum::<u32>();
        Some(((Reverse(total_affinity(&set)), total_affinity(&rest)), set))
    };
    if total == 0 {
        return Some(Vec::new());
    }
    let seeds = free.iter().take(if cards.is_empty() { 1 } else { free.len() });
    let (_, best) = seeds.filter_map(grow_set).min_by_key(|(score, _)| *score)?;
    let mut indexes: Vec<u32> = best.iter().map(|gpu| gpu.index).collect();
    indexes.sort_unstable();
    Some(indexes)
}

/// Selects `count` CPUs not in `busy`: an equal number from each of `gpu_numa_nodes`, and the rest
/// from the best-fitting NUMA node. Prefers cores with no busy thread.
pub fn select_cpus(
    all: &[Cpu],
    busy: &BTreeSet<u32>,
    count: usize,
    gpu_numa_nodes: &[u32],
) -> Option<Vec<Cpu>> {
    let (taken, free): (Vec<Cpu>, Vec<Cpu>) = all.iter().partition(|cpu| busy.contains(&cpu.id));
    let busy_cores: BTreeSet<u32> = taken.iter().map(|cpu| cpu.core).collect();
    let mut nodes: BTreeMap<u32, Vec<Cpu>> = BTreeMap::new();
    for cpu in free {
        nodes.entry(cpu.numa).or_default().push(cpu);
    }
    nodes.values_mut().for_each(|cpus| cpus.sort_by_key(|cpu| busy_cores.contains(&cpu.core)));
    let mut chosen = Vec::with_capacity(count);
    for numa in gpu_numa_nodes {
        if let Some(cpus) = nodes.get_mut(numa) {
            let per_gpu = count.div_ceil(gpu_numa_nodes.len()).min(count - chosen.len());
            chosen.extend(cpus.drain(..per_gpu.min(cpus.len())));
        }
    }
    while chosen.len() < count {
        let missing = count - chosen.len();
        let available = nodes.values_mut().filter(|cpus| !cpus.is_empty());
        let cpus =
            available.min_by_key(|cpus| (cpus.len() < missing, cpus.len().abs_diff(missing)))?;
        chosen.extend(cpus.drain(..missing.min(cpus.len())));
    }
    Some(chosen)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::LinkType;

    /// Eight GPUs, four per socket, with NVLink between each even-numbered GPU and the next.
    fn choose_gpus(free: &[u32], count: u16) -> Option<Vec<u32>> {
        let link = |from: u32, to: u32| match from ^ to {
            1 => LinkType::Direct,
            0..4 => LinkType::SameSocket,
            _ => LinkType::AcrossSockets,
        };
        let card =
            |from| Card { links: (0..8).map(|to| link(from, to)).collect(), ..Card::default() };
        let free: Vec<_> = free.iter().map(|&index| Gpu { index, gpu_type_index: 0 }).collect();
        select_gpus(&free, &[count], &(0..8).map(card).collect::<Vec<_>>())
    }

    #[test]
    fn gpu_selection_prefers_linked_sets_and_preserves_free_links() {
        assert_eq!(choose_gpus(&[1, 2, 4, 6, 7], 2), Some(vec![6, 7]));
        assert_eq!(choose_gpus(&[0, 1, 3, 4, 5], 1), Some(vec![3]));
        assert_eq!(choose_gpus(&[0, 1, 2, 4, 5, 6, 7], 4), Some(vec![4, 5, 6, 7]));
        assert_eq!(choose_gpus(&[0, 1], 3), None);
        assert_eq!(choose_gpus(&[], 0), Some(vec![]));
    }

    #[test]
    fn gpu_selection_matches_requested_types() {
        let free = [0, 0, 1, 1]
            .into_iter()
            .zip(0..)
            .map(|(gpu_type_index, index)| Gpu { index, gpu_type_index });
        assert_eq!(select_gpus(&free.collect::<Vec<_>>(), &[0, 1], &[]), Some(vec![2]));
    }

    /// Two NUMA nodes of four cores with two threads each.
    fn choose_cpus(busy: &[u32], count: usize, gpu_numa_nodes: &[u32]) -> Option<Vec<u32>> {
        let all: Vec<_> =
            (0..16).map(|id| Cpu { id, kernel_id: id, core: id & !1, numa: id / 8 }).collect();
        let chosen = select_cpus(&all, &busy.iter().copied().collect(), count, gpu_numa_nodes)?;
        Some(chosen.iter().map(|cpu| cpu.id).collect())
    }

    #[test]
    fn cpu_selection_prefers_gpu_numa_nodes_then_a_single_numa_node() {
        assert_eq!(choose_cpus(&[], 2, &[1]), Some(vec![8, 9]));
        assert_eq!(choose_cpus(&[], 4, &[0, 1]), Some(vec![0, 1, 8, 9]));
        assert_eq!(choose_cpus(&[8], 2, &[]), Some(vec![10, 11]));
        assert_eq!(choose_cpus(&[0, 1, 2, 3, 4, 5], 3, &[]), Some(vec![8, 9, 10]));
        assert_eq!(choose_cpus(&[8, 9, 10, 11, 12, 13, 14], 2, &[1]), Some(vec![15, 0]));
        assert_eq!(choose_cpus(&[0], 16, &[]), None);
    }
}
