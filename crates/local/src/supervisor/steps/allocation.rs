//! Allocates a job's CPUs and GPUs to its steps.

use slotwise_model::{Devices, TaskLayout};
use slotwise_step::{GpuBinding, MAX_TASKS, Request};

/// A step request with the job's defaults filled in. It fits in the job when no other step runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepRequirements {
    pub tasks: u32,
    pub cpus_per_task: Option<u32>,
    cpus: usize,
    /// `None` shares all of the job's GPUs.
    gpus: Option<usize>,
    gpu_binding: GpuBinding,
    binds_tasks_to_cores: bool,
    /// The step is bound to its own CPUs, and not merely counted against them.
    is_exact: bool,
    overlaps: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct StepAllocation {
    pub requirements: StepRequirements,
    /// Indexes into the job's CPUs.
    pub cpus: Vec<usize>,
    pub gpus: Vec<u32>,
}

impl StepRequirements {
    /// Returns an error that names the resource if `request` exceeds the job's allocation.
    pub fn from_request(
        request: &Request,
        job: TaskLayout,
        devices: &Devices,
    ) -> Result<StepRequirements, String> {
        let tasks = request.tasks.or(job.count).or(job.per_node).unwrap_or(1).max(1);
        let cpus_per_task = request.cpus_per_task.or(job.cpus_per_task);
        let requested = tasks as usize * cpus_per_task.unwrap_or(1).max(1) as usize;
        let (cpus, gpus) = (devices.cpus.len(), devices.gpus.len());
        let inherited = job.gpus_per_task.filter(|_| request.gpus.is_none());
        let gpus_per_task = request.gpus_per_task.or(inherited);
        let gpu_binding = (request.gpu_binding.clone())
            .or(gpus_per_task.map(GpuBinding::GpusPerTask))
            .or(request.tasks_per_gpu.or(job.per_gpu).map(GpuBinding::TasksPerGpu));
        let requirements = StepRequirements {
            tasks,
            cpus_per_task,
            cpus: if request.overcommit { requested.min(cpus) } else { requested },
            gpus: gpus_per_task
                .map(|per_task| per_task as usize * tasks as usize)
                .or(request.gpus.map(|total| total as usize)),
            gpu_binding: gpu_binding.unwrap_or(GpuBinding::All),
            binds_tasks_to_cores: request.binds_tasks_to_cores,
            is_exact: request.exact || request.cpus_per_task.is_some(),
            overlaps: request.overlap,
        };
        match requirements.gpus {
            _ if requirements.cpus > cpus => Err("More processors requested than permitted".into()),
            _ if tasks > MAX_TASKS => Err(format!("a step may have at most {MAX_TASKS} tasks")),
            Some(requested) if requested > gpus => {
                Err("Invalid generic resource (gres) specification".into())
            }
            step_gpus => {
                requirements.check_gpu_binding(step_gpus.unwrap_or(gpus)).map(|()| requirements)
            }
        }
    }

    /// A step with no GPU has nothing to bind, whichever binding it inherits from its job.
    fn check_gpu_binding(&self, gpu_count: usize) -> Result<(), String> {
        let required_count = match &self.gpu_binding {
            GpuBinding::All | GpuBinding::TasksPerGpu(_) => 0,
            GpuBinding::GpusPerTask(count) => *count as usize * self.tasks as usize,
            GpuBinding::ByRank(indexes) => {
                let used = indexes.iter().take(self.tasks as usize).flatten();
                used.max().map_or(0, |index| *index as usize + 1)
            }
        };
        if (1..required_count).contains(&gpu_count) {
            return Err(format!(
                "--gpu-bind needs {required_count} GPUs, numbered from 0, but the step has {gpu_count}"
            ));
        }
        Ok(())
    }

    /// Returns `None` while `others` hold too many CPUs or GPUs.
    pub fn try_allocate<'a>(
        &self,
        devices: &Devices,
        others: impl Iterator<Item = &'a StepAllocation> + Clone,
    ) -> Option<StepAllocation> {
        let exclusive_steps = others.filter(|other| !self.overlaps && !other.requirements.overlaps);
        let used_cpu_count: usize = exclusive_steps.clone().map(|other| other.cpus.len()).sum();
        if used_cpu_count + self.cpus > devices.cpus.len() {
            return None;
        }
        let is_free =
            |index: &usize| !exclusive_steps.clone().any(|other| other.cpus.contains(index));
        let cpus = (0..devices.cpus.len()).filter(is_free).take(self.cpus).collect();
        let Some(count) = self.gpus else {
            return Some(StepAllocation {
                requirements: self.clone(),
                cpus,
                gpus: devices.gpus.clone(),
            });
        };
        let gpu_steps = exclusive_steps.clone().filter(|other| other.requirements.gpus.is_some());
        let is_free = |gpu: &u32| !gpu_steps.clone().any(|other| other.gpus.contains(gpu));
        let gpus: Vec<u32> = devices.gpus.iter().copied().filter(is_free).take(count).collect();
        (gpus.len() == count).then(|| StepAllocation { requirements: self.clone(), cpus, gpus })
    }
}

impl StepAllocation {
    /// Returns how many of the job's `job_cpu_count` CPUs the step may use.
    pub fn count_usable_cpus(&self, job_cpu_count: usize) -> usize {
        if self.requirements.is_exact { self.cpus.len() } else { job_cpu_count }
    }

    /// Returns a task's subset of `job_cpus`, the kernel CPU numbers to which the job is bound.
    pub fn select_task_cpus(&self, rank: u32, job_cpus: &[u32]) -> Vec<u32> {
        let step_cpus = self.cpus.iter().filter_map(|&index| job_cpus.get(index).copied());
        if self.requirements.binds_tasks_to_cores {
            // The cores repeat if the step is overcommitted.
            let per_task = self.requirements.cpus_per_task.unwrap_or(1).max(1) as usize;
            let offset = rank as usize * per_task % self.cpus.len().max(1);
            step_cpus.cycle().skip(offset).take(per_task.min(self.cpus.len())).collect()
        } else if self.requirements.is_exact {
            step_cpus.collect()
        } else {
            job_cpus.into()
        }
    }

    pub fn select_task_gpus(&self, rank: u32) -> Vec<u32> {
        let (rank, gpus) = (rank as usize, self.gpus.iter().copied());
        match &self.requirements.gpu_binding {
            GpuBinding::All => gpus.collect(),
            GpuBinding::GpusPerTask(count) => {
                gpus.skip(*count as usize * rank).take(*count as usize).collect()
            }
            GpuBinding::TasksPerGpu(count) => {
                gpus.cycle().nth(rank / (*count).max(1) as usize).into_iter().collect()
            }
            GpuBinding::ByRank(indexes) => {
                let indexes = indexes.iter().cycle().nth(rank).into_iter().flatten();
                indexes.filter_map(|&index| self.gpus.get(index as usize).copied()).collect()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_job_devices() -> Devices {
        Devices { cpus: vec![8, 9, 10, 11], gpus: vec![2, 5], step_socket: None }
    }

    fn allocate(
        request: Request,
        others: &[&StepAllocation],
    ) -> Result<Option<StepAllocation>, String> {
        Ok(StepRequirements::from_request(&request, TaskLayout::default(), &build_job_devices())?
            .try_allocate(&build_job_devices(), others.iter().copied()))
    }

    #[test]
    fn steps_get_exclusive_devices_or_wait() {
        let half = || Request { cpus_per_task: Some(2), gpus: Some(1), ..Request::default() };
        let first = allocate(half(), &[]).unwrap().unwrap();
        let second = allocate(half(), &[&first]).unwrap().unwrap();
        assert_eq!(
            (second.select_task_cpus(0, &build_job_devices().cpus), second.select_task_gpus(0)),
            (vec![10, 11], vec![5])
        );
        assert_eq!(allocate(Request::default(), &[&first, &second]), Ok(None));
        let overlapping =
            allocate(Request { overlap: true, ..Request::default() }, &[&first, &second]);
        assert_eq!(overlapping.unwrap().unwrap().select_task_gpus(0), [2, 5]);
    }

    #[test]
    fn tasks_are_bound_to_consecutive_cores_which_repeat_if_overcommitted() {
        let request = Request {
            tasks: Some(3),
            cpus_per_task: Some(2),
            overcommit: true,
            binds_tasks_to_cores: true,
            ..Request::default()
        };
        let step = allocate(request, &[]).unwrap().unwrap();
        let select_cpus = |rank| step.select_task_cpus(rank, &build_job_devices().cpus);
        assert_eq!([0, 1, 2].map(select_cpus), [[8, 9], [10, 11], [8, 9]]);
    }

    #[test]
    fn gpu_binding_indexes_the_steps_gpus_and_must_not_exceed_them() {
        let bind = |binding| {
            let request =
                Request { tasks: Some(3), gpu_binding: Some(binding), ..Request::default() };
            let step = allocate(request, &[])?.unwrap();
            Ok::<_, String>([0, 1, 2].map(|rank| step.select_task_gpus(rank)).concat())
        };
        assert_eq!(bind(GpuBinding::ByRank(vec![vec![1], vec![0, 1]])), Ok(vec![5, 2, 5, 5]));
        assert_eq!(bind(GpuBinding::TasksPerGpu(1)), Ok(vec![2, 5, 2]));
        for binding in [GpuBinding::ByRank(vec![vec![2]]), GpuBinding::GpusPerTask(1)] {
            assert!(bind(binding).unwrap_err().contains("needs 3 GPUs"));
        }
    }

    #[test]
    fn step_larger_than_its_job_is_rejected() {
        let five = || Request { tasks: Some(5), ..Request::default() };
        assert!(allocate(five(), &[]).is_err());
        assert!(allocate(Request { overcommit: true, ..five() }, &[]).is_ok());
        assert!(
            allocate(Request { tasks: Some(3), gpus_per_task: Some(1), ..Request::default() }, &[])
                .is_err()
        );
    }
}
