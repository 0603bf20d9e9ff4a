//! Node builders for scenarios.

use slotwise_core::{Cluster, GpuGroup, Gres, Node, hostlist};

pub const GB: u32 = 1024;

/// A list of nodes, built from host lists such as "g[1-4]".
#[derive(Clone)]
pub struct Nodes(pub Vec<Node>);

/// Builds nodes with 16 cores and 64 GB each.
pub fn build_cpu_nodes(names: &str) -> Nodes {
    let node = |name| Node { name, cpus: 16, memory_mb: 64 * GB, ..Node::default() };
    Nodes(hostlist::expand(names).expect("a host list").into_iter().map(node).collect())
}

/// Builds nodes with 8 GPUs, 64 cores and 512 GB each.
pub fn build_gpu_nodes(names: &str) -> Nodes {
    build_cpu_nodes(names).cpus(64).memory_gb(512).gpus("a100", 8, 40)
}

pub fn build_gres(id: &str, count: u64) -> Gres {
    Gres { id: id.parse().expect("a valid GRES id"), count }
}

impl Nodes {
    pub fn cpus(self, cpus: u32) -> Nodes {
        self.modify_each(|node| node.cpus = cpus)
    }

    pub fn memory_gb(self, size: u32) -> Nodes {
        self.modify_each(|node| node.memory_mb = size * GB)
    }

    /// Adds GPUs of one type.
    pub fn gpus(self, model: &str, count: u16, memory_gb: u32) -> Nodes {
        let group = GpuGroup { model: Some(model.into()), count, memory_mb: Some(memory_gb * GB) };
        self.modify_each(|node| node.gpus.push(group.clone()))
    }

    /// Adds `count` of the generic resource `id`, such as "fpga" or "fpga:u250".
    pub fn gres(self, id: &str, count: u64) -> Nodes {
        self.modify_each(|node| node.gres.push(build_gres(id, count)))
    }

    pub fn feature(self, name: &str) -> Nodes {
        self.modify_each(|node| node.features.push(name.into()))
    }

    pub fn concat(mut self, other: Nodes) -> Nodes {
        self.0.extend(other.0);
        self
    }

    pub fn into_cluster(self) -> Cluster {
        Cluster::new(self.0).expect("a valid cluster")
    }

    fn modify_each(mut self, change: impl FnMut(&mut Node)) -> Nodes {
        self.0.iter_mut().for_each(change);
        self
    }
}
