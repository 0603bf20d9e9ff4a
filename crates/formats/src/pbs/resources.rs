//! What a PBS job requested, and which hosts it was allocated.

use std::collections::BTreeMap;

use slotwise_core::{Duration, Name};

use super::record::Attributes;
use crate::{ReadError, duration};

/// The resources that are modeled, that follow from those, or that only limit a job's processes.
const KNOWN_RESOURCES: [&str; 30] = [
    "advres",
    "cput",
    "file",
    "gpus",
    "max_walltime",
    "mem",
    "min_walltime",
    "mpiprocs",
    "naccesspolicy",
    "ncpus",
    "neednodes",
    "ngpus",
    "nice",
    "nodect",
    "nodes",
    "ompthreads",
    "pcput",
    "place",
    "pmem",
    "ppn",
    "procs",
    "pvmem",
    "select",
    "soft_walltime",
    "vmem",
    "walltime",
    "lprocs",
    "memory",
    "swap",
    "maxtpn",
];

/// Words in a Torque node specification that are modes and not node properties.
const NODE_MODES: [&str; 9] = [
    "default",
    "shared",
    "exclusive",
    "exclusive_process",
    "exclusive_thread",
    "reseterr",
    "usecores",
    "usethreads",
    "allowthreads",
];

/// Amounts over all of a job's nodes. 0 if they are not recorded.
#[derive(Default)]
pub(super) struct Totals {
    pub cpus: u64,
    pub memory_mb: u64,
    pub gpus: u64,
}

#[derive(Default)]
pub(super) struct ResourceRequest<'a> {
    pub totals: Totals,
    pub nodes: u64,
    pub memory_mb_per_cpu: u64,
    pub time_limit: Option<Duration>,
    pub exclusive: bool,
    /// The node properties, and the values of string resources, that every chunk requires.
    pub features: Vec<&'a str>,
    /// The name of the first requested resource that is not modeled.
    pub unmodeled: Option<&'a str>,
}

/// Parses the resources `list.ncpus`, `list.mem` and `list.ngpus`.
pub(super) fn parse_totals(attributes: &Attributes, list: &str) -> Result<Totals, ReadError> {
    let parse_count = |name| parse_count(attributes, &format!("{list}.{name}"));
    Ok(Totals {
        cpus: parse_count("ncpus")?.max(parse_count("procs")?),
        memory_mb: parse_size(attributes, &format!("{list}.mem"))?,
        gpus: parse_count("ngpus")?.max(parse_count("gpus")?),
    })
}

pub(super) fn parse_request<'a>(
    attributes: &Attributes<'a>,
) -> Result<ResourceRequest<'a>, ReadError> {
    let parse_walltime = |text: &str| match text.split_once(':') {
        None => text.parse().ok().map(Duration),
        Some(_) => duration::parse(text).ok(),
    };
    let mut request = ResourceRequest {
        totals: parse_totals(attributes, "Resource_List")?,
        nodes: parse_count(attributes, "Resource_List.nodect")?,
        memory_mb_per_cpu: parse_size(attributes, "Resource_List.pmem")?,
        time_limit: attributes.parse_value(
            "Resource_List.walltime",
            "a duration such as 12:00:00",
            parse_walltime,
        )?,
        exclusive: is_exclusive(attributes),
        ..ResourceRequest::default()
    };
    // OpenPBS has `select`, and Torque has `nodes` or, after `-L`, `tasks`.
    let key = ["Resource_List.select", "Resource_List.nodes", "tasks"]
        .into_iter()
        .find(|key| attributes.get(key).is_some());
    let expected = "a list of chunks such as 2:ncpus=8:mem=4gb+1:ncpus=1";
    attributes.parse_value(key.unwrap_or_default(), expected, |text| request.add_chunks(text))?;
    let is_unmodeled = |(name, value): &(&str, &str)| {
        !KNOWN_RESOURCES.contains(name)
            && !request.features.iter().any(|feature| [name, value].contains(&feature))
            && !is_zero(value)
    };
    let job_wide = attributes.iter_resources("Resource_List").find(is_unmodeled);
    request.unmodeled = request.unmodeled.or(job_wide.map(|(name, _)| name));
    Ok(request)
}

impl<'a> ResourceRequest<'a> {
    /// Adds the chunks of `text`, such as `2:ppn=8:gpus=1:bigmem+node7`.
    fn add_chunks(&mut self, text: &'a str) -> Option<()> {
        let (mut totals, mut common_features) = (Totals::default(), None::<Vec<&str>>);
        // Torque puts modifiers of the whole list after a `#`.
        for chunk in text.split('#').next()?.split('+') {
            let mut items = chunk.split(':').peekable();
            let first = items.next_if(|item| !item.contains('='));
            let count = first.map_or(Ok(1), str::parse::<u64>).unwrap_or_else(|_| {
                self.unmodeled.get_or_insert("host");
                1
            });
            let add = |total: &mut u64, amount: u64| {
                *total = total.saturating_add(amount.saturating_mul(count))
            };
            let mut features = Vec::new();
            for (name, value) in items.map(|item| item.split_once('=').unwrap_or((item, "true"))) {
                let is_word = value.starts_with(char::is_alphabetic);
                match name {
                    "ncpus" | "ppn" => add(&mut totals.cpus, value.parse().ok()?),
                    "ngpus" | "gpus" => add(&mut totals.gpus, value.parse().ok()?),
                    "mem" | "memory" => add(&mut totals.memory_mb, parse_megabytes(value)?),
                    _ if KNOWN_RESOURCES.contains(&name)
                        || NODE_MODES.contains(&name)
                        || is_zero(value) => {}
                    _ if value.eq_ignore_ascii_case("true") => features.push(name),
                    _ if is_word && !["host", "vnode"].contains(&name) => features.push(value),
                    _ => drop(self.unmodeled.get_or_insert(name)),
                }
            }
            let common = common_features.get_or_insert_with(|| features.clone());
            if *common != features {
                self.unmodeled.get_or_insert("chunks with different features");
                common.retain(|feature| features.contains(feature));
            }
        }
        self.totals = Totals {
            cpus: self.totals.cpus.max(totals.cpus),
            memory_mb: self.totals.memory_mb.max(totals.memory_mb),
            gpus: self.totals.gpus.max(totals.gpus),
        };
        self.features = common_features.unwrap_or_default();
        Some(())
    }
}

pub(super) fn is_exclusive(attributes: &Attributes) -> bool {
    let mut placement = attributes.get("Resource_List.place").unwrap_or_default().split(':');
    placement.any(|word| ["excl", "exclhost"].contains(&word))
        || attributes.get("Resource_List.naccesspolicy") == Some("singlejob")
}

/// Returns the distinct hosts of `exec_host`, each with its number of slots. OpenPBS writes a chunk
/// as `host/0*16`, and Torque as `host/0+host/1` or `host/0-3,8`.
pub(super) fn parse_exec_host(attributes: &Attributes) -> Result<Vec<(Name, u64)>, ReadError> {
    let count_range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(u64::from(last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?) + 1)
    };
    let parse_hosts = |text: &str| {
        let mut hosts: BTreeMap<Name, u64> = BTreeMap::new();
        for chunk in text.split('+').filter(|chunk| !chunk.is_empty()) {
            let (host, slots) = chunk.split_once('/').unwrap_or((chunk, "0"));
            *hosts.entry(shorten_host_name(host)).or_default() += match slots.split_once('*') {
                Some((_, count)) => count.parse::<u32>().ok()?.into(),
                None => slots.split(',').map(count_range).sum::<Option<u64>>()?,
            };
        }
        Some(hosts.into_iter().collect())
    };
    Ok(attributes
        .parse_value("exec_host", "a list such as n1/0*8+n2/0-7", parse_hosts)?
        .unwrap_or_default())
}

/// Returns the distinct hosts of a list such as `(n1:ncpus=8)+(n2[0]:ncpus=4+n2[1]:ncpus=4)`.
pub(super) fn parse_vnodes(list: &str) -> Vec<Name> {
    let vnodes = list.split('+').map(|vnode| vnode.trim_matches(['(', ')']));
    let mut hosts: Vec<Name> = vnodes.map(shorten_host_name).filter(|it| !it.is_empty()).collect();
    hosts.sort();
    hosts.dedup();
    hosts
}

/// Removes a domain, a port or a vnode index.
fn shorten_host_name(name: &str) -> Name {
    let host = name.split([':', '[']).next().unwrap_or_default();
    let is_address = host.starts_with(|it: char| it.is_ascii_digit());
    host.split_once('.').filter(|_| !is_address).map_or(host, |(short_name, _)| short_name).into()
}

fn is_zero(value: &str) -> bool {
    parse_megabytes(value) == Some(0) || value.eq_ignore_ascii_case("false")
}

fn parse_count(attributes: &Attributes, key: &str) -> Result<u64, ReadError> {
    Ok(attributes.parse_value(key, "a whole number", |text| text.parse().ok())?.unwrap_or(0))
}

fn parse_size(attributes: &Attributes, key: &str) -> Result<u64, ReadError> {
    Ok(attributes.parse_value(key, "a size such as 4gb", parse_megabytes)?.unwrap_or(0))
}

/// Parses bytes (`4096`, `4kb`) or words of 8 bytes (`4mw`), and rounds up.
fn parse_megabytes(text: &str) -> Option<u64> {
    let text = text.to_ascii_lowercase();
    let (size, unit_bytes) = match text.strip_suffix('w') {
        Some(size) => (size, 8),
        None => (text.trim_end_matches('b'), 1),
    };
    let power = size.chars().last().and_then(|prefix| "kmgtp".find(prefix)).map_or(0, |it| it + 1);
    let count: u64 = size[..size.len() - usize::from(power > 0)].parse().ok()?;
    Some(count.saturating_mul(unit_bytes << (10 * power)).div_ceil(1 << 20))
}
