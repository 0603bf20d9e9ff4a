//! AMD GPUs, through the sysfs files of the kernel's compute driver (KFD).

use std::fs;
use std::path::{Path, PathBuf};

use slotwise_api::resolve_system_path;

use super::gpu::{Card, Cards, DeviceNumber, GpuProbe, GpuReading, LinkType, Vendor, parse_model};
use super::sysfs::{list_numbered_entries, read_value};
use crate::processes::sum_values;

/// The major device number of `/dev/dri/renderDN`.
const MAJOR: u32 = 226;
/// The `type` property of an XGMI link.
const XGMI_LINK_TYPE: u64 = 11;

struct Driver {
    kfd: PathBuf,
    nodes: Vec<TopologyNode>,
}

struct TopologyNode {
    number: u32,
    dir: PathBuf,
    gpu_id: u64,
    render_minor: u32,
    /// The GPU's PCI device directory.
    device: PathBuf,
}

pub fn detect() -> Option<(Cards, Box<dyn GpuProbe>)> {
    let kfd = resolve_system_path("sys/class/kfd/kfd");
    let topology = kfd.join("topology/nodes");
    let node = |number: u32| {
        let dir = topology.join(number.to_string());
        // The CPUs are nodes too, with an id of 0.
        let gpu_id = read_value(&dir.join("gpu_id")).filter(|&id| id != 0)?;
        let render_minor = read_property(&dir, "drm_render_minor")? as u32;
        let device = resolve_system_path(&format!("sys/class/drm/renderD{render_minor}/device"));
        Some(TopologyNode { number, dir, gpu_id, render_minor, device })
    };
    let nodes: Vec<_> = list_numbered_entries(&topology, "").into_iter().filter_map(node).collect();
    let list: Vec<_> = nodes.iter().map(|node| node.build_card(&nodes)).collect();
    let cards = Some(Cards { vendor: Vendor::Amd, list }).filter(|cards| !cards.list.is_empty())?;
    Some((cards, Box::new(Driver { kfd, nodes })))
}

impl TopologyNode {
    fn build_card(&self, nodes: &[TopologyNode]) -> Card {
        let product =
            read_value(&self.device.join("product_name")).filter(|name: &String| !name.is_empty());
        let product = product.or_else(|| read_value(&self.dir.join("name"))).unwrap_or_default();
        let links = self.dir.join("io_links");
        let links =
            list_numbered_entries(&links, "").into_iter().map(|link| links.join(link.to_string()));
        let direct = links.filter(|link| read_property(link, "type") == Some(XGMI_LINK_TYPE));
        let direct: Vec<u64> = direct.filter_map(|link| read_property(&link, "node_to")).collect();
        let link = |other: &TopologyNode| match direct.contains(&other.number.into()) {
            true => LinkType::Direct,
            false if other.read_numa_node() == self.read_numa_node() => LinkType::SameSocket,
            false => LinkType::AcrossSockets,
        };
        Card {
            uuid: format!("amd-{}", self.gpu_id),
            model: parse_model(&product),
            memory_mb: self
                .read_megabytes("mem_info_vram_total")
                .unwrap_or(0)
                .next_multiple_of(256),
            device: DeviceNumber { major: MAJOR, minor: self.render_minor },
            numa: self.read_numa_node(),
            links: nodes.iter().map(link).collect(),
        }
    }

    fn read_numa_node(&self) -> Option<u32> {
        read_value(&self.device.join("numa_node"))
    }

    fn read_megabytes(&self, file: &str) -> Option<u32> {
        read_value::<u64>(&self.device.join(file)).map(|bytes| (bytes >> 20) as u32)
    }
}

impl GpuProbe for Driver {
    fn read(&self) -> Vec<GpuReading> {
        let clients = list_numbered_entries(&self.kfd.join("proc"), "");
        let read = |node: &TopologyNode| {
            // A process has this file for every GPU that is visible to it, even an unused one.
            let vram_path = |pid| self.kfd.join(format!("proc/{pid}/vram_{}", node.gpu_id));
            let uses_vram = |&pid: &u32| read_value::<u64>(&vram_path(pid)) > Some(0);
            GpuReading {
                processes: clients.iter().copied().filter(uses_vram).collect(),
                fault: None,
                busy_percent: read_value(&node.device.join("gpu_busy_percent")),
                used_mb: node.read_megabytes("mem_info_vram_used"),
            }
        };
        self.nodes.iter().map(read).collect()
    }
}

fn read_property(dir: &Path, key: &str) -> Option<u64> {
    sum_values(&fs::read_to_string(dir.join("properties")).ok()?, &[key])
}
