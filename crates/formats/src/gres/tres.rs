//! TRES lists, as in `AllocTRES` and `GrpTRES`.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use slotwise_core::policy::Megabytes;
use slotwise_core::{Gres, GresId, Name, ResourceKind};

use super::{Error, parse_count, split_items, strip_tres_type};

/// Slurm reports these measurements of GPU usage as if they were generic resources.
const ACCOUNTING_ONLY_GRES: [&str; 2] = ["gpumem", "gpuutil"];

/// Job totals from a TRES list such as `AllocTRES`. Other TRES types are ignored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tres {
    pub cpus: Option<u64>,
    pub memory_mb: Option<u64>,
    pub nodes: Option<u64>,
    /// Total GPU count over all models.
    pub gpus: Option<u64>,
    pub gpu_models: Vec<(Name, u64)>,
    /// The generic resources other than GPUs, as listed: an item with no type is the total over all
    /// types of its name. [`Tres::list_disjoint_gres`] counts each resource once.
    pub gres: Vec<Gres>,
    pub licenses: BTreeMap<Name, u32>,
}

impl Tres {
    /// Returns the GPU model if `gpu_models` has exactly one entry.
    pub fn get_single_gpu_model(&self) -> Option<Name> {
        match &self.gpu_models[..] {
            [(model, _)] => Some(model.clone()),
            _ => None,
        }
    }

    /// Returns each of `gres` by type if the types add up to its total, and otherwise by name.
    pub fn list_disjoint_gres(&self) -> Vec<Gres> {
        let iter_same_name = |id: &GresId| {
            let untyped = GresId { model: None, ..id.clone() };
            self.gres.iter().filter(move |other| untyped.includes(&other.id))
        };
        let is_included = |gres: &&Gres| {
            let Some(total) = iter_same_name(&gres.id).find(|it| it.id.model.is_none()) else {
                return true;
            };
            let typed = iter_same_name(&gres.id).filter(|it| it.id.model.is_some());
            let typed_total = typed.map(|it| it.count).reduce(u64::saturating_add);
            (typed_total == Some(total.count)) == gres.id.model.is_some()
        };
        self.gres.iter().filter(is_included).cloned().collect()
    }

    /// Returns `None` if `value` is not an amount of `kind`.
    fn set_amount(&mut self, kind: ResourceKind, value: &str) -> Option<()> {
        match kind {
            ResourceKind::Cpus => self.cpus = Some(parse_count(value)?),
            ResourceKind::MemoryMb => self.memory_mb = Some(value.parse::<Megabytes>().ok()?.0),
            ResourceKind::Nodes => self.nodes = Some(parse_count(value)?),
            ResourceKind::Gpus => self.gpus = Some(parse_count(value)?),
            ResourceKind::Gres(id) => match id.model.clone().filter(|_| id.is_gpu()) {
                Some(model) => self.gpu_models.push((model, parse_count(value)?)),
                None => self.gres.push(Gres { id, count: parse_count(value)? }),
            },
            ResourceKind::License(name) => {
                self.licenses.insert(name, parse_count(value)?.try_into().ok()?);
            }
            ResourceKind::Jobs | ResourceKind::Submitted => {}
        }
        Some(())
    }
}

/// Parses a name such as `cpu`, `gres/gpu:a100` or `license/matlab`. Returns `None` for a TRES that
/// is not scheduled, such as `billing`, `energy` or `gres/gpumem`.
pub fn parse_tres_name(name: &str) -> Option<ResourceKind> {
    if let Some(license) = strip_tres_type(name, "license") {
        return Some(ResourceKind::License(license.into()));
    }
    if let Some(gres) = strip_tres_type(name, "gres") {
        let id: GresId = gres.parse().ok()?;
        if ACCOUNTING_ONLY_GRES.iter().any(|name| id.name.eq_ignore_ascii_case(name)) {
            return None;
        }
        let is_any_gpu = id.is_gpu() && id.model.is_none();
        return Some(if is_any_gpu { ResourceKind::Gpus } else { ResourceKind::Gres(id) });
    }
    // Raw output identifies the built-in TRES types by their database ids.
    let matches = |word: &str, id: &str| name.eq_ignore_ascii_case(word) || name == id;
    match name {
        _ if matches("cpu", "1") => Some(ResourceKind::Cpus),
        _ if matches("mem", "2") => Some(ResourceKind::MemoryMb),
        _ if matches("node", "4") => Some(ResourceKind::Nodes),
        _ => name.eq_ignore_ascii_case(GresId::GPU_NAME).then_some(ResourceKind::Gpus),
    }
}

impl FromStr for Tres {
    type Err = Error;

    fn from_str(list: &str) -> Result<Tres, Error> {
        let mut tres = Tres::default();
        for item in split_items(list) {
            let syntax_error = || Error::Tres(item.to_owned());
            let (name, value) = item.rsplit_once(['=', ':']).ok_or_else(syntax_error)?;
            if let Some(kind) = parse_tres_name(name) {
                tres.set_amount(kind, value.trim()).ok_or_else(syntax_error)?;
            }
        }
        let typed_gpu_total =
            tres.gpu_models.iter().map(|(_, count)| *count).reduce(u64::saturating_add);
        Ok(Tres { gpus: tres.gpus.or(typed_gpu_total), ..tres })
    }
}

/// Formats in `sacct`'s order, which is that of the sorted items:
/// `cpu=4,gres/gpu:a100=2,gres/gpu=2,license/matlab=1,mem=8G,node=1`.
impl fmt::Display for Tres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let models =
            self.gpu_models.iter().map(|(model, count)| format!("gres/gpu:{model}={count}"));
        let mut items: Vec<String> = (self.cpus.map(|cpus| format!("cpu={cpus}")).into_iter())
            .chain(models)
            .chain(self.gpus.map(|gpus| format!("gres/gpu={gpus}")))
            .chain(self.gres.iter().map(|Gres { id, count }| format!("gres/{id}={count}")))
            .chain(self.licenses.iter().map(|(name, count)| format!("license/{name}={count}")))
            .chain(self.memory_mb.map(|size| format!("mem={}", Megabytes(size))))
            .chain(self.nodes.map(|nodes| format!("node={nodes}")))
            .collect();
        items.sort();
        f.write_str(&items.join(","))
    }
}
