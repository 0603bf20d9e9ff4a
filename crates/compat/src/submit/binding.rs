//! Parses the options that bind a step's tasks to GPUs and cores.

use std::iter;

use slotwise_step::{GpuBinding, MAX_TASKS};

use super::job_options::JobOptions;
use crate::options::{Value, ValueError};

/// Applies the value of `--gpu-bind`, such as `verbose,single:2`.
pub fn set_gpu_binding(options: &mut JobOptions, text: &str) -> Result<(), ValueError> {
    let binding = text.strip_prefix("verbose,").unwrap_or(text);
    if binding != text || binding == "verbose" {
        options.warn("the verbose flag of a GPU binding has no effect here");
    }
    let (kind, argument) = binding.split_once(':').unwrap_or((binding, ""));
    let argument = Value(argument.as_ref());
    options.step.gpu_binding = match kind {
        "verbose" => None,
        "none" => Some(GpuBinding::All),
        "closest" => {
            options.warn(
                "closest binds each task to all of the step's GPUs: all count as equally close",
            );
            Some(GpuBinding::All)
        }
        "single" => Some(GpuBinding::TasksPerGpu(argument.parse_count()?)),
        "per_task" => Some(GpuBinding::GpusPerTask(argument.parse_count()?)),
        "map" | "map_gpu" => {
            Some(parse_rank_list(argument, |index| Ok(vec![index.parse_number()?]))?)
        }
        "mask" | "mask_gpu" => Some(parse_rank_list(argument, parse_mask)?),
        _ => {
            let choices = "none, closest, single:N, per_task:N, map_gpu:LIST or mask_gpu:LIST";
            return Err(format!("{binding:?} is not {choices}").into());
        }
    };
    Ok(())
}

/// Applies the value of `--tres-bind`, such as `gres/gpu:map:1,0+gres/nic:closest`.
pub fn set_tres_binding(options: &mut JobOptions, list: &str) -> Result<(), ValueError> {
    for item in list.split('+') {
        match item.trim_start_matches("gres/").split_once(':') {
            Some(("gpu", binding)) => set_gpu_binding(options, binding)?,
            Some((name, _)) => options.warn(format!("--tres-bind has no effect on {name}")),
            None => {
                return Err(format!("{item:?} is not a binding such as gres/gpu:single:1").into());
            }
        }
    }
    Ok(())
}

/// Parses a list such as `3*2,0`, in which `*` repeats an item.
fn parse_rank_list(
    list: Value,
    parse_item: fn(Value) -> Result<Vec<u32>, ValueError>,
) -> Result<GpuBinding, ValueError> {
    let mut by_rank = Vec::new();
    for item in list.parse_nonempty_names()? {
        let (item, count) = item.split_once('*').unwrap_or((&item, "1"));
        let count = Value(count.as_ref()).parse_count()? as usize;
        let count = count.min(MAX_TASKS as usize - by_rank.len());
        by_rank.extend(iter::repeat_n(parse_item(Value(item.as_ref()))?, count));
    }
    Ok(GpuBinding::ByRank(by_rank))
}

/// Returns the indexes of the set bits of a hexadecimal mask.
fn parse_mask(mask: Value) -> Result<Vec<u32>, ValueError> {
    let text = mask.to_text().to_ascii_lowercase();
    let bits =
        u128::from_str_radix(text.trim_start_matches("0x"), 16).ok().filter(|bits| *bits > 0);
    let bits = bits.ok_or_else(|| format!("{text:?} is not a hexadecimal mask other than 0"))?;
    Ok((0..u128::BITS).filter(|index| bits >> index & 1 == 1).collect())
}

/// Applies the value of `--cpu-bind`, such as `quiet,cores`.
pub fn set_cpu_binding(options: &mut JobOptions, list: Value) -> Result<(), ValueError> {
    for item in list.parse_names() {
        let item = item.to_ascii_lowercase();
        match item.split([':', '=']).next().unwrap_or_default() {
            "q" | "quiet" => {}
            "no" | "none" => options.step.binds_tasks_to_cores = false,
            "core" | "cores" | "thread" | "threads" | "rank" => {
                options.step.binds_tasks_to_cores = true
            }
            "v" | "verbose" => options.warn("the verbose flag of --cpu-bind has no effect here"),
            kind @ ("socket" | "sockets" | "ldom" | "ldoms" | "boards" | "rank_ldom"
            | "map_cpu" | "mask_cpu" | "map_ldom" | "mask_ldom") => {
                options.warn(format!(
                    "--cpu-bind={kind} has no effect here: tasks share the step's cores"
                ));
            }
            // The further items of a map or mask.
            kind if kind.chars().all(|c| c.is_ascii_hexdigit() || "x*".contains(c)) => {}
            _ => return Err(format!("{item:?} is not a binding such as none or cores").into()),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_binding(text: &str) -> Option<GpuBinding> {
        let mut options = JobOptions::default();
        set_tres_binding(&mut options, text).ok().and(options.step.gpu_binding)
    }

    #[test]
    fn repetition_is_limited_to_the_maximum_task_count() {
        let expected = GpuBinding::ByRank(vec![vec![0, 2]; MAX_TASKS as usize]);
        assert_eq!(parse_binding("gres/gpu:mask:0x5*4000000000,1*7"), Some(expected));
    }

    #[test]
    fn invalid_bindings_are_rejected() {
        for text in ["gpu", "gpu:single", "gpu:single:0", "gpu:map:", "gpu:map:-1", "gpu:mask:0"] {
            assert_eq!(parse_binding(text), None, "{text}");
        }
    }
}
