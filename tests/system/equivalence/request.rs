//! Generates `sbatch` requests. Slurm rejects some, and never starts some others.

use fastrand::Rng;

use super::site::{RESERVATION_USER, Site, USERS};
use super::{choose, sample_bool};

#[derive(Clone, Copy, Debug, Default)]
pub enum Memory {
    #[default]
    Default,
    PerNode(u64),
    PerCpu(u64),
    PerGpu(u64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Gpus {
    #[default]
    None,
    PerJob(u64),
    PerNode(u64),
    PerTask(u64),
}

/// The typed fields are those that the checks need.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub user: &'static str,
    pub options: Vec<String>,
    /// The node counts that `--nodes` allows.
    pub node_counts: Option<Vec<u64>>,
    pub tasks: Option<u64>,
    pub tasks_per_node: Option<u64>,
    pub tasks_per_gpu: Option<u64>,
    pub cpus_per_task: Option<u64>,
    pub cpus_per_gpu: Option<u64>,
    pub min_cpus_per_node: Option<u64>,
    pub gpus: Gpus,
    pub gpu_model: Option<&'static str>,
    pub memory: Memory,
    pub is_exclusive: bool,
    pub is_overcommitted: bool,
    pub uses_one_thread_per_core: bool,
    /// Each node must have all the features of one of these sets.
    pub feature_sets: Option<&'static [&'static [&'static str]]>,
    pub required_node: Option<String>,
    pub excluded_node: Option<String>,
    pub partitions: Option<&'static str>,
    pub has_min_time: bool,
    /// The job also runs a step, and counts its tasks.
    pub runs_step: bool,
}

impl Request {
    pub fn generate(rng: &mut Rng, site: &Site) -> Request {
        let (user, runs_step) = (choose(rng, &USERS), sample_bool(rng, 25));
        let mut request = Request { user, runs_step, ..Request::default() };
        request.add_node_counts(rng);
        request.add_tasks(rng);
        if sample_bool(rng, 45) {
            request.add_gpus(rng);
        }
        request.add_cpus(rng);
        request.add_memory(rng);
        request.add_node_selection(rng, site);
        request.add_scheduling_options(rng, site);
        request
    }

    fn add_option(&mut self, option: impl Into<String>) {
        self.options.push(option.into());
    }

    /// With a probability of `percent`, adds `--name` with one of `values` and returns that value.
    fn add_count(
        &mut self,
        rng: &mut Rng,
        percent: u32,
        name: &str,
        values: &[u64],
    ) -> Option<u64> {
        let value = sample_bool(rng, percent).then(|| choose(rng, values))?;
        self.add_option(format!("--{name}={value}"));
        Some(value)
    }

    fn add_flag(&mut self, rng: &mut Rng, percent: u32, options: &[&str]) -> bool {
        let is_added = sample_bool(rng, percent);
        if is_added {
            self.add_option(choose(rng, options));
        }
        is_added
    }

    fn add_node_counts(&mut self, rng: &mut Rng) {
        let (min, extra) = (choose(rng, &[1, 1, 2, 2, 3]), rng.u64(1..=2));
        let (text, counts) = match rng.u32(0..100) {
            0..50 => return,
            50..75 => (min.to_string(), vec![min]),
            75..95 => (format!("{min}-{}", min + extra), (min..=min + extra).collect()),
            _ => (format!("{min},{}", min + extra + 1), vec![min, min + extra + 1]),
        };
        self.add_option(format!("--nodes={text}"));
        self.node_counts = Some(counts);
    }

    fn add_tasks(&mut self, rng: &mut Rng) {
        // sbatch lowers a node count that exceeds the task count.
        let min_tasks = self.node_counts.as_ref().map_or(1, |counts| counts[0]);
        let task_counts = [1, 2, 3, 4, 5, 7, 8, 10, 16, 20].map(|count| count.max(min_tasks));
        self.tasks = self.add_count(rng, 60, "ntasks", &task_counts);
        self.tasks_per_node = self.add_count(rng, 30, "ntasks-per-node", &[1, 2, 3, 4, 4, 8]);
    }

    fn add_gpus(&mut self, rng: &mut Rng) {
        if self.add_flag(rng, 5, &["--gres=shard:1", "--gres=shard:3"]) {
            return;
        }
        self.gpu_model = sample_bool(rng, 25).then(|| choose(rng, &["a100", "a100", "v100"]));
        let (per_job, per_node) = (choose(rng, &[1, 2, 3, 4, 6, 8]), choose(rng, &[1, 1, 2, 4]));
        let (prefix, count, gpus) = match rng.u32(0..100) {
            0..40 => ("--gpus=", per_job, Gpus::PerJob(per_job)),
            40..60 => ("--gres=gpu:", per_node, Gpus::PerNode(per_node)),
            60..75 => ("--gpus-per-node=", per_node, Gpus::PerNode(per_node)),
            _ => ("--gpus-per-task=", per_node.min(2), Gpus::PerTask(per_node.min(2))),
        };
        let model = self.gpu_model.map(|model| format!("{model}:")).unwrap_or_default();
        self.add_option(format!("{prefix}{model}{count}"));
        self.gpus = gpus;
        if self.tasks_per_node.or(self.tasks).is_none() && !matches!(gpus, Gpus::PerTask(_)) {
            self.tasks_per_gpu = self.add_count(rng, 40, "ntasks-per-gpu", &[1, 2]);
        }
        self.cpus_per_gpu = self.add_count(rng, 20, "cpus-per-gpu", &[1, 2, 3]);
    }

    fn add_cpus(&mut self, rng: &mut Rng) {
        if self.cpus_per_gpu.is_none() {
            self.cpus_per_task = self.add_count(rng, 40, "cpus-per-task", &[1, 2, 2, 3, 4, 6]);
        }
        self.min_cpus_per_node = self.add_count(rng, 3, "mincpus", &[2, 5]);
        self.is_exclusive = self.add_flag(rng, 12, &["--exclusive"]);
        self.is_overcommitted = self.add_flag(rng, 3, &["--overcommit"]);
        self.uses_one_thread_per_core =
            self.add_flag(rng, 10, &["--hint=nomultithread", "--threads-per-core=1"]);
    }

    fn add_memory(&mut self, rng: &mut Rng) {
        self.memory = if let Some(size) = self.add_count(rng, 25, "mem", &[0, 900, 8000, 40_000]) {
            Memory::PerNode(size)
        } else if let Some(size) = self.add_count(rng, 30, "mem-per-cpu", &[300, 2000, 6000]) {
            Memory::PerCpu(size)
        } else if self.gpus != Gpus::None
            && let Some(size) = self.add_count(rng, 35, "mem-per-gpu", &[2000, 20_000])
        {
            Memory::PerGpu(size)
        } else {
            Memory::Default
        };
    }

    fn add_node_selection(&mut self, rng: &mut Rng, site: &Site) {
        const CONSTRAINTS: [&[&[&str]]; 5] = [
            &[&["fast"]],
            &[&["amd"]],
            &[&["intel"]],
            &[&["amd", "fast"]],
            &[&["bigmem"], &["intel"]],
        ];
        self.feature_sets = sample_bool(rng, 18).then(|| choose(rng, &CONSTRAINTS));
        if let Some(sets) = self.feature_sets {
            let terms: Vec<String> = sets.iter().map(|features| features.join("&")).collect();
            self.add_option(format!("--constraint='{}'", terms.join("|")));
        } else if !self.add_flag(rng, 6, &["--prefer=fast", "--prefer=bigmem"]) {
            self.add_flag(rng, 2, &["--constraint='[amd|intel]'", "--constraint='fast*1'"]);
        }
        let name = &site.nodes[rng.usize(..site.nodes.len())].name;
        if sample_bool(rng, 7) {
            self.add_option(format!("--nodelist={name}"));
            self.required_node = Some(name.clone());
        } else if sample_bool(rng, 8) {
            self.add_option(format!("--exclude={name}"));
            self.excluded_node = Some(name.clone());
        }
        self.add_flag(rng, 8, &["--spread-job", "--contiguous", "--use-min-nodes", "-m cyclic"]);
        if site.has_topology {
            self.add_flag(rng, 15, &["--switches=1"]);
        }
    }

    fn add_scheduling_options(&mut self, rng: &mut Rng, site: &Site) {
        let lists = ["gpu", "short", "condo", "condo,pub", "short,pub", "gpu,pub", "short,gpu"];
        self.partitions = sample_bool(rng, 45).then(|| choose(rng, &lists));
        self.options.extend(self.partitions.map(|list| format!("--partition={list}")));
        if self.add_count(rng, 40, "time", &[10, 25, 60, 300]).is_some() {
            self.has_min_time = self.add_flag(rng, 15, &["--time-min=5"]);
        }
        self.add_flag(rng, 10, &["--licenses=matlab", "--licenses=matlab:2"]);
        self.add_flag(rng, 5, &["--nice=100"]);
        if site.has_accounting {
            self.add_flag(rng, 15, &["--qos=high"]);
        }
        if site.has_reservation && self.user == RESERVATION_USER {
            self.add_flag(rng, 20, &["--reservation=project"]);
        }
    }
}
