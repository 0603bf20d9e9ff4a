//! Reduces Slurm's task, CPU, GRES and memory options to per-node amounts.

use std::fmt::Display;
use std::mem::discriminant;

use slotwise_core::policy::Megabytes;
use slotwise_core::{Cpus, Gres, Memory, Name, Request};
use slotwise_formats::gres;
use slotwise_model::TaskLayout;

use super::environment::Environment;
use crate::failure::Failure;
use crate::options::{Value, ValueError};

/// Slurm's commands print this before they submit, so it never has a rejection prefix.
pub const BAD_GRES: &str = "Invalid generic resource (gres) specification";

const WHOLE_GPU_ADVICE: &str = "GPUs are only allocated whole, as in gpu:1. For part of a GPU, \
    request a MIG slice by its type, as in gpu:1g.10gb:1, or share one among the job's tasks with \
    --ntasks-per-gpu";

#[derive(Clone, Default)]
pub struct Shape {
    pub nodes: Option<u32>,
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub tasks_per_gpu: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub cpus_per_gpu: Option<u32>,
    pub min_cpus: Option<u32>,
    pub gres: Option<String>,
    pub gpus: Option<Gpus>,
    pub gpus_per_node: Option<Gpus>,
    pub gpus_per_task: Option<Gpus>,
    pub gpus_per_socket: Option<Gpus>,
    /// The generic resources other than GPUs that each task needs.
    gres_per_task: Vec<Gres>,
    /// Sockets per node, cores per socket and threads per core.
    pub topology: [Option<u32>; 3],
    /// Whether `--extra-node-info` set `topology`.
    pub has_full_topology: bool,
    /// The tasks of a node share the cores of one task.
    pub overcommit: bool,
    pub memory: Memory,
    /// The memory options seen in the current source (directives, environment or command line).
    memory_options: Vec<Memory>,
}

#[derive(Clone)]
pub struct Gpus {
    pub count: u32,
    pub model: Option<Name>,
}

impl Gpus {
    /// Parses `2` or `a100:2`.
    pub fn parse(text: &str) -> Result<Gpus, ValueError> {
        check_whole_count(text)?;
        match GresRequest::parse(&format!("gpu:{}", text.trim_start_matches("gpu:"))) {
            Ok(GresRequest { gpus, others }) if others.is_empty() => Ok(gpus),
            _ => Err(format!("{text:?} is not a number of GPUs such as 2 or a100:2").into()),
        }
    }

    fn format_spec(&self) -> String {
        self.model
            .as_ref()
            .map_or(self.count.to_string(), |model| format!("{model}:{}", self.count))
    }
}

/// The value of `--gres`, divided as in [`Request`].
pub struct GresRequest {
    pub gpus: Gpus,
    pub others: Vec<Gres>,
}

impl GresRequest {
    pub fn parse(list: &str) -> Result<GresRequest, ValueError> {
        list.split(',').filter(|item| item.contains("gpu")).try_for_each(check_whole_count)?;
        let (gpus, mut others): (Vec<Gres>, Vec<Gres>) =
            gres::parse_list(list)?.into_iter().partition(|gres| gres.id.is_gpu());
        others.retain(|gres| gres.count > 0);
        if let Some(Gres { id, .. }) = others.iter().find(|gres| gres.id.is_gpu_share()) {
            return Err(format!("{} is not supported: {WHOLE_GPU_ADVICE}", id.name).into());
        }
        let gpus = match &gpus[..] {
            [] => Gpus { count: 0, model: None },
            [only] => Gpus { count: only.count.try_into()?, model: only.id.model.clone() },
            _ => return Err("a job may ask for only one type of GPU".into()),
        };
        Ok(GresRequest { gpus, others })
    }
}

/// Rejects a GPU count such as `0.5`, `1/2` or `50%`, which would otherwise be taken for a type.
fn check_whole_count(item: &str) -> Result<(), ValueError> {
    let count = item.rsplit([':', '=']).next().unwrap_or_default();
    let is_numeric = count.chars().all(|c| c.is_ascii_digit() || "./%".contains(c));
    if is_numeric && count.contains(['.', '/', '%']) {
        return Err(format!("{count} is not a whole number: {WHOLE_GPU_ADVICE}").into());
    }
    Ok(())
}

fn build_gres_failure(cause: impl Display) -> Failure {
    Failure::Error(format!("{cause}\n{BAD_GRES}"))
}

/// Parses a size in the format of `--mem`.
pub fn parse_megabytes(text: &str) -> Result<u32, ValueError> {
    let Megabytes(size) = text.parse()?;
    Ok(size.try_into().map_err(|_| format!("{text} is more than any node has"))?)
}

/// Parses `2`, `2-4` or `1,2,4`, and returns the minimum.
pub fn parse_min_nodes(text: &str) -> Result<u32, ValueError> {
    let counts: Option<Vec<u64>> =
        text.split(['-', ',']).map(|n| gres::parse_count(n.trim())).collect();
    let min_count =
        counts.filter(|counts| counts.is_sorted()).and_then(|counts| counts[0].try_into().ok());
    let invalid = || format!("{text:?} is not a number of nodes such as 2 or 2-4");
    Ok(min_count.filter(|min_count| *min_count > 0).ok_or_else(invalid)?)
}

impl Shape {
    /// Sets the memory request. A size of 0 means all of the node's memory.
    pub fn set_memory(&mut self, variant: fn(u32) -> Memory, text: &str) -> Result<(), ValueError> {
        let size = parse_megabytes(text)?;
        self.memory_options.push(variant(size));
        self.memory = if size == 0 { Memory::All } else { variant(size) };
        Ok(())
    }

    /// Applies a list such as `cpu=4,gres/gpu:a100=1`.
    pub fn set_tres_per_task(&mut self, list: &str) -> Result<(), ValueError> {
        let mut gres_items = Vec::new();
        for item in list.split(',').map(str::trim) {
            match item.split_once(['=', ':', '/']) {
                Some(("cpu", count)) => {
                    self.cpus_per_task = Some(Value(count.as_ref()).parse_count()?)
                }
                Some(("gres", _)) => gres_items.push(item),
                Some(("license", _)) => return Err("request licenses with --licenses".into()),
                _ => return Err(format!("{item:?} is neither cpu=N nor gres/NAME=N").into()),
            }
        }
        let GresRequest { gpus, others } = GresRequest::parse(&gres_items.join(","))?;
        self.gres_per_task = others;
        if gpus.count > 0 {
            self.gpus_per_task = Some(gpus);
        }
        Ok(())
    }

    /// The tasks on each node that `--gpus` and `--gpus-per-task` together imply.
    fn count_gpu_tasks(&self, nodes: u32) -> Option<u32> {
        let total = self.gpus.as_ref()?.count.checked_div(self.gpus_per_task.as_ref()?.count)?;
        Some(total.div_ceil(nodes).max(1))
    }

    /// As in Slurm, a topology with no task count implies one task for each of its threads.
    fn count_topology_tasks(&self) -> Option<u32> {
        let applies =
            (self.nodes.is_some() || self.has_full_topology) && self.tasks_per_gpu.is_none();
        self.topology.into_iter().flatten().reduce(u32::saturating_mul).filter(|_| applies)
    }

    /// Fails if the current source used more than one kind of memory option. A later source may use
    /// a different kind.
    pub(super) fn finish_source(&mut self) -> Result<(), Failure> {
        let memory_options = std::mem::take(&mut self.memory_options);
        match memory_options.windows(2).all(|pair| discriminant(&pair[0]) == discriminant(&pair[1]))
        {
            true => Ok(()),
            false => Err(Failure::error(
                "--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.",
            )),
        }
    }

    /// Sets the resource amounts in `request`, and returns the specified parts of the task layout.
    pub fn resolve(&self, request: &mut Request) -> Result<TaskLayout, Failure> {
        let implied_nodes =
            self.tasks.zip(self.tasks_per_node).map(|(total, per_unit)| total.div_ceil(per_unit));
        let nodes = self.nodes.or(implied_nodes).unwrap_or(request.include.len().max(1) as u32);
        let node_tasks = self.tasks.map(|total| total.div_ceil(nodes)).or(self.tasks_per_node);
        if let Some(max_tasks) =
            self.tasks_per_node.filter(|max_tasks| node_tasks > Some(*max_tasks))
        {
            return Err(Failure::Error(format!(
                "--ntasks exceeds {nodes} nodes × {max_tasks} tasks per node"
            )));
        }
        let node_tasks = node_tasks.or(self.count_gpu_tasks(nodes)).or(self.count_topology_tasks());
        let gres = GresRequest::parse(self.gres.as_deref().unwrap_or_default())
            .map_err(build_gres_failure)?;
        let gpus = self.resolve_gpus_per_node(gres.gpus, nodes, node_tasks)?;
        let tasks_from_gpus =
            self.tasks_per_gpu.map(|per_unit| per_unit.saturating_mul(gpus.count).max(1));
        let node_tasks = node_tasks.or(tasks_from_gpus);
        let tasks = node_tasks.unwrap_or(1);

        let scale_by_tasks =
            |it: &Gres| Gres { id: it.id.clone(), count: it.count.saturating_mul(tasks.into()) };
        request.gres =
            gres.others.into_iter().chain(self.gres_per_task.iter().map(scale_by_tasks)).collect();

        let tasks = if self.overcommit { 1 } else { tasks };
        let cpus_from_tasks = self.cpus_per_task.map(|per_unit| per_unit.saturating_mul(tasks));
        let cpus_from_gpus = self.cpus_per_gpu.map(|per_unit| per_unit.saturating_mul(gpus.count));
        request.cpus = match cpus_from_tasks.or(cpus_from_gpus).max(self.min_cpus) {
            Some(cpus) => Cpus::Exactly(cpus.max(tasks)),
            None => Cpus::Share { at_least: tasks },
        };
        if gpus.count == 0 && matches!(self.memory, Memory::PerGpu(_)) {
            return Err(Failure::error("--mem-per-gpu needs a GPU"));
        }
        request.nodes = nodes;
        request.memory = self.memory;
        request.gpus = gpus.count.try_into().unwrap_or(u16::MAX);
        request.gpu_model = gpus.model.filter(|_| gpus.count > 0);
        Ok(TaskLayout {
            count: self.tasks.or(node_tasks.map(|per_unit| per_unit.saturating_mul(nodes))),
            per_node: self.tasks_per_node,
            per_gpu: self.tasks_per_gpu,
            cpus_per_task: self.cpus_per_task,
            gpus_per_task: self.gpus_per_task.as_ref().map(|gpus| gpus.count),
        })
    }

    /// Returns the largest per-node GPU count that any option implies.
    fn resolve_gpus_per_node(
        &self,
        gres_gpus: Gpus,
        nodes: u32,
        tasks: Option<u32>,
    ) -> Result<Gpus, Failure> {
        let scaled = |gpus: &Option<Gpus>, scale: &dyn Fn(u32) -> u32| {
            gpus.clone().map(|gpus| Gpus { count: scale(gpus.count), ..gpus })
        };
        let requested = [
            Some(gres_gpus),
            self.gpus_per_node.clone(),
            scaled(&self.gpus_per_socket, &|count| {
                count.saturating_mul(self.topology[0].unwrap_or(1))
            }),
            scaled(&self.gpus, &|total| total.div_ceil(nodes)),
            scaled(&self.gpus_per_task, &|per_unit| per_unit.saturating_mul(tasks.unwrap_or(1))),
            tasks
                .zip(self.tasks_per_gpu)
                .map(|(total, per_unit)| Gpus { count: total.div_ceil(per_unit), model: None }),
        ];
        let count = requested.iter().flatten().map(|gpus| gpus.count).max().unwrap_or(0);
        let mut models = requested.iter().flatten().filter_map(|gpus| gpus.model.as_ref());
        let model = models.next().cloned();
        match models.all(|other| Some(other) == model.as_ref()) {
            true => Ok(Gpus { count, model }),
            false => Err(build_gres_failure("the options specify different GPU types")),
        }
    }

    /// Returns the environment variables for options that the daemon receives only in resolved
    /// form.
    pub fn build_environment(&self) -> Environment {
        let number = |number: Option<u32>| number.map(|number| number.to_string());
        let variables = [
            ("SLURM_GPUS", self.gpus.as_ref().map(Gpus::format_spec)),
            ("SLURM_GPUS_PER_NODE", self.gpus_per_node.as_ref().map(Gpus::format_spec)),
            ("SLURM_GPUS_PER_SOCKET", self.gpus_per_socket.as_ref().map(Gpus::format_spec)),
            ("SLURM_CPUS_PER_GPU", number(self.cpus_per_gpu)),
            ("SLURM_NTASKS_PER_GPU", number(self.tasks_per_gpu)),
        ];
        variables
            .into_iter()
            .filter_map(|(name, value)| Some((name.into(), value?.into())))
            .collect()
    }
}
