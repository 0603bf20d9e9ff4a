//! Parses `qsub -l` resource lists such as `select=2:ncpus=8:mem=30gb` and
//! `nodes=1:ppn=4,walltime=600`.

use std::collections::BTreeSet;

use slotwise_core::{Duration, Job, Memory, Name};

use super::environment::{Export, split_items};
use super::shape::{Gpus, Shape, parse_megabytes};
use crate::options::{Opt, Value, ValueError, apply_keyword};

/// The resources requested with `-l`. A field is `None` if it was not specified.
#[derive(Clone, Default)]
pub struct Resources {
    /// The sum of the chunks of `select` or `nodes`.
    chunks: Option<ChunkResources>,
    /// Job-wide amounts, which take precedence over `chunks`.
    job_wide: ChunkResources,
    chunk_count: u32,
    memory_per_cpu: Option<u32>,
    walltime: Option<Duration>,
    pub min_walltime: Option<Duration>,
    pub features: Vec<String>,
    hosts: Vec<Name>,
    /// Whether each chunk needs a separate node.
    scatter: bool,
    exclusive: bool,
    pub unknown: Vec<String>,
    /// The items that were skipped because of `keeps_first_value`.
    pub overridden: Vec<String>,
    /// Whether to skip a resource that is in `names`.
    pub keeps_first_value: bool,
    names: BTreeSet<String>,
}

#[derive(Clone, Copy, Default)]
struct ChunkResources {
    cpus: Option<u32>,
    tasks: Option<u32>,
    gpus: Option<u32>,
    memory_mb: Option<u32>,
    /// OpenMP thread count: `ompthreads`, or else `ncpus`. With several chunks, the first value
    /// applies.
    threads: Option<u32>,
}

const CHUNK_KEYWORDS: &[Opt<ChunkResources>] = options! { amount, value;
    "ncpus", "" => {
        amount.cpus = Some(value.parse_count()?);
        amount.threads = amount.threads.or(amount.cpus);
    };
    "ompthreads", "" => amount.threads = Some(value.parse_count()?);
    "mpiprocs", "" => amount.tasks = Some(value.parse_count()?);
    "ppn procs", "" => (amount.cpus, amount.tasks) = (Some(value.parse_count()?), Some(value.parse_count()?));
    "ngpus gpus", "" => amount.gpus = Some(value.parse_number()?);
    "mem", "" => amount.memory_mb = Some(parse_size(value)?);
};

const JOB_KEYWORDS: &[Opt<Resources>] = options! { resources, value;
    "select nodes", "" => resources.set_chunks(&value.to_text())?;
    "min_walltime", "" => resources.min_walltime = Some(parse_walltime(&value.to_text())?);
    "walltime max_walltime", "" => resources.walltime = Some(parse_walltime(&value.to_text())?);
    "pmem", "" => resources.memory_per_cpu = Some(parse_size(value)?);
    "feature", "" => resources.features.push(value.to_text());
    "place", "" => {
        resources.scatter = value.to_text().split(':').any(|word| word == "scatter");
        resources.exclusive = value.to_text().split(':').any(|word| word.starts_with("excl"));
    };
};

/// Parses a size and returns it in MB. A number without a unit is in bytes.
pub fn parse_size(value: Value) -> Result<u32, ValueError> {
    let text = value.to_text();
    parse_megabytes(&if text.ends_with(char::is_alphabetic) { text } else { text + "b" })
}

/// Parses `[[[DAYS:]HOURS:]MINUTES:]SECONDS`.
pub fn parse_walltime(text: &str) -> Result<Duration, ValueError> {
    let fields: Vec<&str> = text.split('.').next().unwrap_or_default().rsplit(':').collect();
    let to_seconds =
        |(field, unit): (&&str, i64)| Some(i64::from(field.parse::<u32>().ok()?) * unit);
    let seconds: Option<i64> = fields.iter().zip([1, 60, 3600, 86_400]).map(to_seconds).sum();
    let seconds = seconds.filter(|_| fields.len() <= 4);
    Ok(Duration(
        seconds
            .ok_or_else(|| format!("{text:?} is not a time such as 600 (seconds) or 4:00:00"))?,
    ))
}

/// Returns the host in `host=n1` or `vnode=n1`, or in Torque's syntax, a bare `word` at the start
/// of `chunk`.
fn parse_host<'a>(word: &'a str, chunk: &str) -> Option<&'a str> {
    match word.split_once('=') {
        Some((key, name)) => ["host", "vnode"].contains(&key).then_some(name),
        None => (chunk.split(':').next() == Some(word)).then_some(word),
    }
}

impl Resources {
    pub fn add(&mut self, list: Value) -> Result<(), ValueError> {
        for item in split_items(list.0).iter().map(|item| Value(item).to_text()) {
            let item = item.trim();
            let name = item.split('=').next().unwrap_or_default().to_ascii_lowercase();
            if !self.names.insert(name) && self.keeps_first_value {
                self.overridden.push(item.into());
                continue;
            }
            if !apply_keyword(JOB_KEYWORDS, item, self)?
                && !apply_keyword(CHUNK_KEYWORDS, item, &mut self.job_wide)?
            {
                self.unknown.push(item.into());
            }
        }
        Ok(())
    }

    /// Parses chunks such as `2:ncpus=8+1:ngpus=1`.
    fn set_chunks(&mut self, text: &str) -> Result<(), ValueError> {
        let mut sum = ChunkResources::default();
        self.chunk_count = 0;
        self.hosts.clear();
        for chunk_text in text.split('+') {
            let mut words = chunk_text.split(':').peekable();
            let count = words.next_if(|word| word.starts_with(|c: char| c.is_ascii_digit()));
            let count = Value(count.unwrap_or("1").as_ref()).parse_count()?;
            let mut chunk = ChunkResources::default();
            for word in words {
                match word {
                    _ if let Some(host) = parse_host(word, chunk_text) => {
                        self.hosts.push(host.into())
                    }
                    _ if apply_keyword(CHUNK_KEYWORDS, word, &mut chunk)? => {}
                    // GPUs are always in shared mode, so these need no action.
                    "shared" | "default" => {}
                    _ => self.unknown.push(word.into()),
                }
            }
            let add = |sum: Option<u32>, per_chunk: Option<u32>| match per_chunk {
                Some(per_chunk) => {
                    Some(sum.unwrap_or(0).saturating_add(per_chunk.saturating_mul(count)))
                }
                None => sum,
            };
            sum = ChunkResources {
                cpus: add(sum.cpus, chunk.cpus),
                tasks: add(sum.tasks, chunk.tasks.or(Some(1))),
                gpus: add(sum.gpus, chunk.gpus),
                memory_mb: add(sum.memory_mb, chunk.memory_mb),
                threads: sum.threads.or(chunk.threads),
            };
            self.chunk_count = self.chunk_count.saturating_add(count);
        }
        self.chunks = Some(sum);
        Ok(())
    }

    /// Writes the request into the arguments. As in PBS, chunks may share a node, so they are summed
    /// onto one node unless `scatter` is set.
    pub fn apply_to(mut self, job: &mut Job, shape: &mut Shape, export: &mut Export) {
        self.hosts.sort_unstable();
        self.hosts.dedup();
        job.request.include = self.hosts;
        let (job_wide, chunks) = (self.job_wide, self.chunks.unwrap_or_default());
        let nodes = if self.scatter { self.chunk_count.max(1) } else { 1 };
        let divide_by_nodes = |amount: Option<u32>| amount.map(|amount| amount.div_ceil(nodes));

        shape.nodes = self.scatter.then_some(nodes);
        shape.tasks = job_wide.tasks.or(chunks.tasks).filter(|tasks| *tasks > 1);
        shape.min_cpus = divide_by_nodes(job_wide.cpus.or(chunks.cpus));
        shape.gpus = job_wide.gpus.or(chunks.gpus).map(|count| Gpus { count, model: None });
        let per_node =
            divide_by_nodes(job_wide.memory_mb.or(chunks.memory_mb)).map(Memory::PerNode);
        let memory = per_node.or(self.memory_per_cpu.map(Memory::PerCpu));
        shape.memory = memory.filter(|memory| *memory != Memory::PerNode(0)).unwrap_or_default();
        let threads = job_wide.threads.or(chunks.threads);
        for name in ["NCPUS", "OMP_NUM_THREADS"] {
            export.explicit.extend(threads.map(|count| format!("{name}={count}").into()));
        }
        job.time_limit = self.walltime;
        job.request.exclusive = self.exclusive;
    }
}
