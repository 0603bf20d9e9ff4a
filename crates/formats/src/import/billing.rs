//! Imports `TRESBillingWeights`, which are per partition in Slurm and global in a policy.

use slotwise_core::ResourceKind;

use super::builder::{PolicyBuilder, matches_any};
use super::resources::resolve_tres_name;
use crate::ReadError;
use crate::slurm_conf::{Line, SlurmConf};

const KEY: &str = "TRESBillingWeights";

pub(super) fn import_billing(
    conf: &SlurmConf,
    builder: &mut PolicyBuilder,
) -> Result<(), ReadError> {
    if conf.has_item("PriorityFlags", &["MAX_TRES"]) {
        builder.set(&["billing"], "combine", "max", "PriorityFlags=MAX_TRES");
    }
    builder.set(&["billing"], "combine", "sum", "");
    let mut lines: Vec<&Line> = conf.partition_lines.iter().collect();
    lines.sort_by_key(|line| !line.is_yes("Default"));
    let (weighted_lines, unweighted_lines): (Vec<&Line>, Vec<&Line>) =
        lines.into_iter().partition(|line| line.get_list(KEY).next().is_some());
    for line in &weighted_lines {
        line.get_list(KEY).try_for_each(|item| import_weight(conf, line, item, builder))?;
    }
    if weighted_lines.is_empty() {
        builder.set(&["billing"], "cpu", 1.0, "with no TRESBillingWeights, Slurm bills only cores");
        return Ok(());
    }
    // Without a weight for some resource of a node, a policy would bill a job's share of its nodes.
    if builder.has_table(&["billing", "licenses"]) {
        builder.set(&["billing"], "cpu", 0.0, "Slurm bills only the listed TRES");
    }
    for line in unweighted_lines {
        let setting = format!("partition {} has no {KEY}", get_partition_name(line));
        builder.record_omission(line, setting, "it gets the other partitions' weights");
    }
    Ok(())
}

fn get_partition_name(line: &Line) -> &str {
    line.get_leading_value("PartitionName").unwrap_or_default()
}

fn import_weight(
    conf: &SlurmConf,
    line: &Line,
    item: &str,
    builder: &mut PolicyBuilder,
) -> Result<(), ReadError> {
    let syntax_error =
        || line.build_error(format!("{KEY}: {item:?} is not a weight such as Mem=0.25G"));
    let (resource, value) = item.split_once('=').ok_or_else(syntax_error)?;
    // A suffix gives the quantity that the weight applies to. Without one it is 1 (1 MB for
    // memory).
    let number = value.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let units = ["", "K", "M", "G", "T", "P"];
    let power = units.iter().position(|unit| matches_any(&value[number.len()..], &[unit]));
    let power = power.ok_or_else(syntax_error)? as i32;
    let weight = number.parse().ok().filter(|weight: &f64| weight.is_finite() && *weight >= 0.0);
    let weight = weight.ok_or_else(syntax_error)?;
    let unit_weight = weight / 1024f64.powi(power);
    let mut set_weight = |table: &[&str], key: &str, weight: f64| {
        let is_set = builder.set(table, key, weight, item);
        if is_set { Ok(()) } else { Err("all partitions share one set of weights") }
    };
    let result = match resolve_tres_name(conf, resource) {
        Ok(ResourceKind::Cpus) => set_weight(&["billing"], "cpu", unit_weight),
        Ok(ResourceKind::MemoryMb) => {
            let per_gigabyte = weight * 1024f64.powi(if power == 0 { 1 } else { 3 - power });
            set_weight(&["billing"], "memory_gb", per_gigabyte)
        }
        Ok(ResourceKind::Gpus) => set_weight(&["billing"], "gpu", unit_weight),
        Ok(ResourceKind::Gres(id)) => match id.model.as_ref().filter(|_| id.is_gpu()) {
            Some(model) => set_weight(&["billing", "gpu_models"], model, unit_weight),
            None => set_weight(&["billing", "gres"], &id.to_string(), unit_weight),
        },
        Ok(ResourceKind::License(name)) => set_weight(&["billing", "licenses"], &name, unit_weight),
        _ if weight == 0.0 => Ok(()),
        Ok(_) => Err("there is no weight for it"),
        Err(reason) => Err(reason),
    };
    if let Err(reason) = result {
        let setting = format!("{KEY} {item} of partition {}", get_partition_name(line));
        builder.record_omission(line, setting, reason);
    }
    Ok(())
}
