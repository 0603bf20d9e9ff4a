//! The CPUs that the daemon may use, and their topology.

use std::fs;
use std::io;

use rustix::thread::CpuSet;
use slotwise_api::resolve_system_path;

use super::sysfs::list_numbered_entries;

/// A hardware thread, which is what Slurm calls a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    /// The CPU's id in job records.
    pub id: u32,
    /// The kernel's CPU number. Differs from `id` only on a node declared with more CPUs than it
    /// has.
    pub kernel_id: u32,
    /// The first thread of the same core.
    pub core: u32,
    pub numa: u32,
}

pub fn detect() -> io::Result<Vec<Cpu>> {
    let allowed = rustix::thread::sched_getaffinity(None)?;
    let ids = (0..CpuSet::MAX_CPU).filter(|&id| allowed.is_set(id));
    let mut cpus: Vec<Cpu> = ids.map(|id| read_topology(id as u32)).collect();
    cpus.sort_by_key(|cpu| (cpu.numa, cpu.core, cpu.id));
    Ok(cpus)
}

fn read_topology(id: u32) -> Cpu {
    let dir = resolve_system_path(&format!("sys/devices/system/cpu/cpu{id}"));
    let siblings = fs::read_to_string(dir.join("topology/thread_siblings_list"));
    let core = siblings.ok().and_then(|list| list.split([',', '-', '\n']).next()?.parse().ok());
    let numa = list_numbered_entries(&dir, "node").first().copied().unwrap_or(0);
    Cpu { id, kernel_id: id, core: core.unwrap_or(id), numa }
}

/// Returns the first `count` of `cpus`. If there are fewer, each physical CPU backs several logical
/// ones.
pub fn resize(cpus: &[Cpu], count: u32) -> Vec<Cpu> {
    match cpus.get(..count as usize) {
        Some(prefix) => prefix.to_vec(),
        None => (0..count)
            .zip(cpus.iter().cycle())
            .map(|(id, &cpu)| Cpu { id, core: id, ..cpu })
            .collect(),
    }
}
