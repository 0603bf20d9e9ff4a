//! NVIDIA GPUs, through the driver's NVML library if it is installed.

use nvml_wrapper::enum_wrappers::device::{P2pCapabilitiesIndex, P2pStatus, TopologyLevel};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use slotwise_api::resolve_system_path;

use super::gpu::{Card, Cards, DeviceNumber, GpuProbe, GpuReading, LinkType, Vendor, parse_model};
use super::sysfs::read_value;
use crate::processes;

/// The major device number of `/dev/nvidiaN`.
const MAJOR: u32 = 195;
/// Desktop processes that open a compute context, by `comm` name (truncated to 15 bytes).
const DESKTOP_PROCESSES: [&str; 7] =
    ["Xorg", "Xwayland", "gnome-shell", "gnome-remote-de", "kwin_x11", "kwin_wayland", "sway"];

struct Driver {
    nvml: Nvml,
    card_count: u32,
}

pub fn detect() -> Option<(Cards, Box<dyn GpuProbe>)> {
    match Nvml::init().and_then(|nvml| Ok((list_cards(&nvml)?, nvml))) {
        Ok((list, nvml)) if !list.is_empty() => {
            let driver = Driver { nvml, card_count: list.len() as u32 };
            Some((Cards { vendor: Vendor::Nvidia, list }, Box::new(driver)))
        }
        Ok(_) | Err(NvmlError::LibloadingError(_)) => None,
        Err(error) => {
            tracing::warn!(%error, "NVIDIA's library is installed, but finds no GPU");
            None
        }
    }
}

/// A card that does not respond keeps its index, and every reading of it reports the fault.
fn list_cards(nvml: &Nvml) -> Result<Vec<Card>, NvmlError> {
    let count = nvml.device_count()?;
    let card = |index| {
        let device = nvml.device_by_index(index)?;
        let links =
            (0..count).map(|other| get_link_type(&device, nvml.device_by_index(other).ok()));
        Ok::<_, NvmlError>(Card {
            uuid: device.uuid()?,
            model: parse_model(&device.name()?),
            // Rounded up, because cards of one model differ by a few megabytes and must be one
            // type.
            memory_mb: device
                .memory_info()
                .map_or(0, |memory| to_megabytes(memory.total))
                .next_multiple_of(1024),
            device: DeviceNumber { major: MAJOR, minor: device.minor_number().unwrap_or(index) },
            numa: read_numa_node(&device),
            links: links.collect(),
        })
    };
    let unknown = |index| Card {
        uuid: format!("nvidia{index}"),
        model: "unknown".into(),
        device: DeviceNumber { major: MAJOR, minor: u32::MAX },
        ..Card::default()
    };
    Ok((0..count).map(|index| card(index).unwrap_or_else(|_| unknown(index))).collect())
}

fn get_link_type(device: &Device<'_>, other: Option<Device<'_>>) -> LinkType {
    let Some(other) = other else { return LinkType::AcrossSockets };
    if matches!(device.p2p_status(&other, P2pCapabilitiesIndex::NvLink), Ok(P2pStatus::Ok)) {
        return LinkType::Direct;
    }
    match device.topology_common_ancestor(other) {
        Ok(TopologyLevel::Internal | TopologyLevel::Single) => LinkType::SameSwitch,
        Ok(TopologyLevel::Multiple | TopologyLevel::HostBridge) => LinkType::SameBridge,
        Ok(TopologyLevel::Node) => LinkType::SameSocket,
        Ok(TopologyLevel::System) | Err(_) => LinkType::AcrossSockets,
    }
}

fn read_numa_node(device: &Device<'_>) -> Option<u32> {
    let pci = device.pci_info().ok()?;
    let address = format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device);
    read_value(&resolve_system_path(&format!("sys/bus/pci/devices/{address}/numa_node")))
}

fn to_megabytes(bytes: u64) -> u32 {
    (bytes >> 20) as u32
}

impl GpuProbe for Driver {
    fn read(&self) -> Vec<GpuReading> {
        let failed = |error| GpuReading {
            fault: Some(format!("driver error: {error}")),
            ..GpuReading::default()
        };
        let read = |index| read_device(&self.nvml.device_by_index(index)?);
        (0..self.card_count).map(|index| read(index).unwrap_or_else(failed)).collect()
    }
}

fn read_device(device: &Device<'_>) -> Result<GpuReading, NvmlError> {
    let compute_processes = match device.running_compute_processes() {
        // This card or driver never lists processes. After any other error the card may be in use.
        Err(
            NvmlError::NotSupported | NvmlError::NoPermission | NvmlError::FailedToLoadSymbol(_),
        ) => Vec::new(),
        compute_processes => compute_processes?,
    };
    let is_desktop = |pid| {
        processes::read_process_name(pid).is_some_and(|name| DESKTOP_PROCESSES.contains(&&*name))
    };
    let is_mig_enabled = device.mig_mode().is_ok_and(|mode| mode.current == 1);
    Ok(GpuReading {
        processes: compute_processes
            .iter()
            .map(|process| process.pid)
            .filter(|&pid| !is_desktop(pid))
            .collect(),
        fault: is_mig_enabled.then(|| "it is split with MIG, which is not supported".into()),
        busy_percent: read_busy_percent(device),
        used_mb: device.memory_info().ok().map(|memory| to_megabytes(memory.used)),
    })
}

/// Returns the utilization of the busiest engine. NVML's GPU utilization counts only kernels, so a
/// job that encodes or decodes video may read 0%. Some cards have no encoder or no decoder.
fn read_busy_percent(device: &Device<'_>) -> Option<u32> {
    let mut percent = device.utilization_rates().ok()?.gpu;
    for reading in [device.encoder_utilization(), device.decoder_utilization()] {
        match reading {
            Ok(reading) => percent = percent.max(reading.utilization),
            Err(
                NvmlError::NotSupported
                | NvmlError::NoPermission
                | NvmlError::FailedToLoadSymbol(_),
            ) => {}
            Err(_) if percent == 0 => return None,
            Err(_) => {}
        }
    }
    Some(percent)
}
