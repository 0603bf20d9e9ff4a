//! Generic resources (GRES, `gpu:a100:2`) and trackable resources (TRES,
//! `cpu=4,mem=8G,gres/gpu=2`), in the syntax of old and new Slurm releases.

mod node;
mod tres;

pub use slotwise_core::parse_count;
use slotwise_core::{Gres, GresId, Name};

pub use node::{NodeGres, UnsupportedGres, format_gpus, group_gpus_by_model};
pub use tres::{Tres, parse_tres_name};

/// Marks a node's resource as one that jobs can require but do not use up.
const NO_CONSUME_FLAG: &str = "no_consume";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is not a generic resource such as gpu:2 or gpu:a100:2")]
    Gres(String),
    #[error("{0:?} is not a trackable resource such as cpu=4, mem=8G or gres/gpu=2")]
    Tres(String),
    #[error("{0} GPUs are more than one node can have")]
    TooManyGpus(u64),
}

/// Parses a comma-separated list of items such as `gpu`, `gpu:2`, `gpu:a100` or `gpu:a100:2`. An
/// item may have a `gres:` or `gres/` prefix, `=` before the count, and a suffix such as `(S:0-1)`
/// or `(IDX:0,2)`.
pub fn parse_list(list: &str) -> Result<Vec<Gres>, Error> {
    split_items(list).map(parse_item).collect()
}

fn parse_item(text: &str) -> Result<Gres, Error> {
    let syntax_error = || Error::Gres(text.to_owned());
    let spec = text.replace(":(null)", "");
    let spec = spec.split('(').next().unwrap_or_default();
    let spec = strip_tres_type(spec, "gres").unwrap_or(spec);
    let parts: Vec<_> = spec.split([':', '=']).filter(|part| *part != NO_CONSUME_FLAG).collect();
    let (name, model, count) = match parts[..] {
        _ if parts.contains(&"") => return Err(syntax_error()),
        [name] => (name, None, 1),
        [name, last] => match parse_count(last) {
            Some(count) => (name, None, count),
            None if spec.contains('=') || last.starts_with('-') => return Err(syntax_error()),
            None => (name, Some(last), 1),
        },
        [name, model, last] => (name, Some(model), parse_count(last).ok_or_else(syntax_error)?),
        _ => return Err(syntax_error()),
    };
    Ok(Gres { id: GresId { name: name.into(), model: model.map(Name::from) }, count })
}

/// Formats as `gpu:a100:2,fpga:1`.
pub fn format_list(list: impl IntoIterator<Item = Gres>) -> String {
    list.into_iter().map(|gres| gres.to_string()).collect::<Vec<_>>().join(",")
}

/// Sums the items of `list` that one resource of a node could serve, as a [`Request`] requires:
/// `nic:a:1,nic:2` becomes `nic:3`. Drops the items whose count is 0.
///
/// [`Request`]: slotwise_core::Request
pub fn merge_overlapping(list: impl IntoIterator<Item = Gres>) -> Vec<Gres> {
    let mut merged: Vec<Gres> = Vec::new();
    for mut gres in list.into_iter().filter(|gres| gres.count > 0) {
        while let Some(index) = merged.iter().position(|other| other.id.overlaps(&gres.id)) {
            let other = merged.remove(index);
            let id = if other.id.includes(&gres.id) { other.id } else { gres.id };
            gres = Gres { id, count: gres.count.saturating_add(other.count) };
        }
        merged.push(gres);
    }
    merged
}

/// Strips a prefix such as `gres/` or `gres:`, ignoring letter case.
fn strip_tres_type<'a>(text: &'a str, tres_type: &str) -> Option<&'a str> {
    let (prefix, rest) = text.split_once(['/', ':'])?;
    prefix.eq_ignore_ascii_case(tres_type).then_some(rest)
}

/// Splits `list` at commas outside parentheses, and drops Slurm's null values such as `(null)`.
fn split_items(list: &str) -> impl Iterator<Item = &str> {
    let mut in_parentheses = false;
    let is_separator = move |c: char| {
        in_parentheses = c == '(' || (in_parentheses && c != ')');
        c == ',' && !in_parentheses
    };
    let is_null_value = |item: &str| {
        ["", "(null)", "n/a", "none"].iter().any(|word| item.eq_ignore_ascii_case(word))
    };
    list.split(is_separator).map(str::trim).filter(move |item| !is_null_value(item))
}

#[cfg(test)]
mod tests;
