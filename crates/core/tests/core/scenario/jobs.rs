//! Job builder for scenarios: the request, and the simulated run time and outcome.

use slotwise_core::{
    Array, Condition, Cpus, Dependency, Duration, Job, Memory, Outcome, TaskSet, hostlist,
};

use super::{GB, build_gres, parse_duration};

#[derive(Clone, Debug)]
pub struct JobSpec {
    pub job: Job,
    /// `None` runs the job until its time limit.
    pub run_time: Option<Duration>,
    pub outcome: Outcome,
}

/// Creates a job of `user` that requests one core for one hour.
pub fn new_job(user: &str) -> JobSpec {
    let job = Job { user: user.into(), time_limit: Some(Duration::hours(1)), ..Job::default() };
    JobSpec { job, run_time: None, outcome: Outcome::Succeeded }
}

impl JobSpec {
    /// Applies `change`, for fields that have no builder method.
    pub fn with(mut self, change: impl FnOnce(&mut Job)) -> JobSpec {
        change(&mut self.job);
        self
    }

    pub fn nodes(self, count: u32) -> JobSpec {
        self.with(|job| job.request.nodes = count)
    }

    pub fn cpus(self, count: u32) -> JobSpec {
        self.with(|job| job.request.cpus = Cpus::Exactly(count))
    }

    pub fn memory_gb(self, size: u32) -> JobSpec {
        self.with(|job| job.request.memory = Memory::PerNode(size * GB))
    }

    /// Requests `count` GPUs per node, with a proportional share of its cores and memory.
    pub fn gpus(self, count: u16) -> JobSpec {
        self.with(|job| job.request.gpus = count)
    }

    pub fn gpu_model(self, model: &str) -> JobSpec {
        self.with(|job| job.request.gpu_model = Some(model.into()))
    }

    /// Requests `count` per node of the generic resource `id`, such as "fpga" or "fpga:u250".
    pub fn gres(self, id: &str, count: u64) -> JobSpec {
        self.with(|job| job.request.gres.push(build_gres(id, count)))
    }

    pub fn license(self, name: &str, count: u32) -> JobSpec {
        self.with(|job| _ = job.request.licenses.insert(name.into(), count))
    }

    pub fn exclusive(self) -> JobSpec {
        self.with(|job| job.request.exclusive = true)
    }

    pub fn on_nodes(self, nodes: &str) -> JobSpec {
        self.with(|job| job.request.include = hostlist::expand(nodes).expect("a host list"))
    }

    pub fn time_limit(self, time_limit: &str) -> JobSpec {
        self.with(|job| job.time_limit = Some(parse_duration(time_limit)))
    }

    pub fn qos(self, name: &str) -> JobSpec {
        self.with(|job| job.qos = Some(name.into()))
    }

    pub fn account(self, name: &str) -> JobSpec {
        self.with(|job| job.account = Some(name.into()))
    }

    /// `names` is comma-separated.
    pub fn partitions(self, names: &str) -> JobSpec {
        self.with(|job| job.partitions = names.split(',').map(Into::into).collect())
    }

    /// Adds `condition` to the job's all-of dependency.
    pub fn depends_on(self, condition: Condition) -> JobSpec {
        let empty = Dependency { any: false, conditions: Vec::new() };
        self.with(|job| job.dependency.get_or_insert(empty).conditions.push(condition))
    }

    pub fn failing(self) -> JobSpec {
        JobSpec { outcome: Outcome::Failed, ..self }
    }

    /// Makes an array of tasks `0..count`.
    pub fn array(self, count: u32, throttle: Option<u32>) -> JobSpec {
        let tasks = TaskSet::from_range(0, count - 1, 1);
        self.with(|job| job.array = Some(Array { tasks, throttle }))
    }

    /// `duration` may exceed the time limit, to model a job that is slow to terminate.
    pub fn run_time(self, duration: &str) -> JobSpec {
        JobSpec { run_time: Some(parse_duration(duration)), ..self }
    }
}
