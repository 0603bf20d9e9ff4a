//! Keeps the type of each GPU index across restarts.
//!
//! A card whose model `--node` names always has that type. Other GPUs get the declared types in
//! order, so without a record a reordered `Gres=` would change them.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use slotwise_core::Name;

use super::{Gpu, Machine};

type ModelsByIndex = BTreeMap<u32, Option<Name>>;

impl Machine {
    /// Gives each GPU the type that the file at `path` records, as far as the declared counts
    /// allow. Has no effect if the file is missing or unreadable.
    pub fn restore_gpu_types(&mut self, path: &Path) {
        let read = || serde_json::from_slice::<ModelsByIndex>(&fs::read(path).ok()?).ok();
        let previous = read().unwrap_or_default();
        let (groups, cards) = (&self.node.gpus, &self.cards.list);
        let get_model = |gpu: &Gpu| &groups[gpu.gpu_type_index].model;
        let is_settled = |gpu: &Gpu| {
            let card = cards.get(gpu.index as usize);
            card.is_some_and(|card| card.belongs_to(&groups[gpu.gpu_type_index]))
                || previous.get(&gpu.index) == Some(get_model(gpu))
        };
        for position in 0..self.gpus.len() {
            let gpu = self.gpus[position];
            let Some(model) = previous.get(&gpu.index).filter(|_| !is_settled(&gpu)) else {
                continue;
            };
            if let Some(other) =
                self.gpus.iter_mut().find(|other| get_model(other) == model && !is_settled(other))
            {
                let gpu_type_index =
                    std::mem::replace(&mut other.gpu_type_index, gpu.gpu_type_index);
                self.gpus[position].gpu_type_index = gpu_type_index;
            }
        }
    }

    pub fn save_gpu_types(&self, path: &Path) -> io::Result<()> {
        let to_entry = |gpu: &Gpu| (gpu.index, self.node.gpus[gpu.gpu_type_index].model.clone());
        let json = serde_json::to_vec(&self.gpus.iter().map(to_entry).collect::<ModelsByIndex>())?;
        // On a full disk, rewriting an unchanged file would empty it.
        let is_unchanged = fs::read(path).is_ok_and(|previous| previous == json);
        if is_unchanged { Ok(()) } else { fs::write(path, json) }
    }
}
