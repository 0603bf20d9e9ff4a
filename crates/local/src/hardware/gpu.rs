//! Vendor-independent types for physical GPUs.

use slotwise_core::{GpuGroup, Name};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Vendor {
    #[default]
    Nvidia,
    Amd,
}

impl Vendor {
    /// The environment variable that selects the GPUs visible to the vendor's runtime.
    pub fn visible_devices_variable(self) -> &'static str {
        match self {
            Vendor::Nvidia => "CUDA_VISIBLE_DEVICES",
            Vendor::Amd => "ROCR_VISIBLE_DEVICES",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeviceNumber {
    pub major: u32,
    pub minor: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Cards {
    pub vendor: Vendor,
    /// In the driver's index order.
    pub list: Vec<Card>,
}

impl Cards {
    /// Returns the cards, with their indexes, that `visible_devices` lists by index or UUID prefix.
    /// `None` selects all.
    pub fn filter_visible(&self, visible_devices: Option<&str>) -> Vec<(u32, &Card)> {
        let is_visible = |&(index, card): &(u32, &Card)| {
            let matches_card = |token: &str| {
                token.parse() == Ok(index)
                    || token.starts_with("GPU-") && card.uuid.starts_with(token)
            };
            visible_devices.is_none_or(|list| list.split(',').map(str::trim).any(matches_card))
        };
        (0..).zip(&self.list).filter(is_visible).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Card {
    /// The same for every user and container on the machine.
    pub uuid: String,
    pub model: Name,
    pub memory_mb: u32,
    pub device: DeviceNumber,
    pub numa: Option<u32>,
    /// The link to each card, by index.
    pub links: Vec<LinkType>,
}

impl Card {
    pub fn belongs_to(&self, group: &GpuGroup) -> bool {
        group.model.as_ref().is_some_and(|model| model.eq_ignore_ascii_case(&self.model))
            && group.memory_mb.is_none_or(|memory| memory == self.memory_mb)
    }
}

/// The interconnect between two GPUs. The discriminant is its score: higher is faster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkType {
    AcrossSockets = 0,
    SameSocket = 2,
    SameBridge = 3,
    SameSwitch = 4,
    /// NVLink or XGMI.
    Direct = 16,
}

/// One sample of a GPU's state. A value that could not be read is `None`, never zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GpuReading {
    /// The PIDs of the compute processes on the GPU.
    pub processes: Vec<u32>,
    /// Why the GPU is unusable.
    pub fault: Option<String>,
    pub busy_percent: Option<u32>,
    pub used_mb: Option<u32>,
}

pub trait GpuProbe: Send {
    /// Returns one reading per card. May block on the driver.
    fn read(&self) -> Vec<GpuReading>;
}

/// Returns the `--gres` type for `product`: "NVIDIA GeForce RTX 4070 Ti" is `rtx4070ti`.
pub fn parse_model(product: &str) -> Name {
    const BRANDS: [&str; 7] = ["nvidia", "geforce", "tesla", "quadro", "amd", "instinct", "radeon"];
    const SUFFIXES: [&str; 5] = ["ti", "super", "ada", "xt", "xtx"];
    let product = product.to_ascii_lowercase();
    let tokens = product.split(|c: char| !c.is_ascii_alphanumeric());
    let mut model = String::new();
    for token in tokens.filter(|token| !BRANDS.contains(token)) {
        if model.contains(|c: char| c.is_ascii_digit()) && !SUFFIXES.contains(&token) {
            break;
        }
        model.push_str(token);
    }
    model.into()
}

/// A schedulable GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// The driver's index, which for a physical GPU is also the index into [`Cards`].
    pub index: u32,
    /// Index into the node's list of GPU types.
    pub gpu_type_index: usize,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn product_names_parse_to_gres_types() {
        for (product, model) in [
            ("NVIDIA A100-SXM4-80GB", "a100"),
            ("NVIDIA H100 80GB HBM3", "h100"),
            ("Tesla V100-PCIE-32GB", "v100"),
            ("NVIDIA L40S", "l40s"),
            ("NVIDIA GeForce RTX 4070 Ti SUPER", "rtx4070tisuper"),
            ("NVIDIA RTX 6000 Ada Generation", "rtx6000ada"),
            ("NVIDIA TITAN RTX", "titanrtx"),
            ("AMD Instinct MI300X OAM", "mi300x"),
        ] {
            assert_eq!(&*parse_model(product), model);
        }
    }
}
