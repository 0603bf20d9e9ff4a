//! The environment variables of a job, a task or a hook.

use std::ffi::CStr;
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;

use slotwise_core::{Memory, Time};
use slotwise_model::{Bytes, Dialect};
use slotwise_step::SOCKET_VARIABLE;

use crate::directories::SupervisorDirectories;
use crate::hardware::Vendor;
use crate::processes::MARKER_VARIABLE;
use crate::protocol::Launch;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Environment {
    /// Each entry is `NAME=value` and a NUL.
    block: Vec<u8>,
    /// The names that were set or deliberately left unset. Inherited variables must not override
    /// them.
    reserved_names: Vec<&'static str>,
}

/// A task's rank and resources within its step.
pub struct Task<'a> {
    pub step: u32,
    pub rank: u32,
    pub count: u32,
    pub cpus_per_task: Option<u32>,
    pub step_cpu_count: usize,
    pub step_gpu_count: usize,
    pub gpus: &'a [u32],
    /// The variables that keep their inherited value, or stay unset.
    pub preserved_variables: &'a [String],
}

/// Returns a value of `MARKER_VARIABLE` that is unique among the runs on this machine.
pub fn build_marker(launch: &Launch, directories: &SupervisorDirectories) -> String {
    let supervisor = directories.private.file_name().unwrap_or_default().display();
    format!("{supervisor}/{}.{}", launch.raw_id, launch.run.restarts)
}

impl Environment {
    fn new() -> Environment {
        Environment { block: Vec::with_capacity(8192), reserved_names: Vec::with_capacity(64) }
    }

    /// The environment of `salloc`'s shell.
    pub fn for_allocation(launch: &Launch, directories: &SupervisorDirectories) -> Environment {
        let mut environment = Environment::new();
        // The shell is outside the job's cgroup, so it sees the GPUs under the driver's indexes.
        environment.add_visible_devices(launch.gpu_vendor, &launch.devices.gpus);
        environment.add_job(launch, directories);
        environment
    }

    pub fn for_script(
        launch: &Launch,
        directories: &SupervisorDirectories,
        inherited: &[Bytes],
    ) -> Environment {
        let mut environment = Environment::new();
        environment.set("ENVIRONMENT", "BATCH");
        environment.set("HOSTNAME", &launch.node);
        environment.set("SLURM_GTIDS", 0);
        environment.add_gpus(launch, &launch.devices.gpus);
        environment.add_process(launch, directories, 0, inherited);
        environment
    }

    pub fn for_task(
        launch: &Launch,
        directories: &SupervisorDirectories,
        task: &Task<'_>,
        inherited: &[Bytes],
    ) -> Environment {
        let mut environment = Environment::new();
        environment.set_each(&["SLURM_STEP_ID", "SLURM_STEPID"], task.step);
        environment.set_each(&["SLURM_NTASKS", "SLURM_NPROCS", "SLURM_TASKS_PER_NODE"], task.count);
        environment.set_each(&["SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"], task.count);
        environment.set_each(&["SLURM_LAUNCH_NODE_IPADDR", "SLURM_SRUN_COMM_HOST"], "127.0.0.1");
        environment.set("SLURM_STEP_NODELIST", &launch.node);
        environment.set("SLURM_STEP_NUM_NODES", 1);
        environment.set("SLURM_GTIDS", join_numbers(0..task.count));
        environment.set_optional("SLURM_CPUS_PER_TASK", task.cpus_per_task);
        environment.set("SLURM_CPUS_ON_NODE", task.step_cpu_count);
        let gpu_count = Some(task.step_gpu_count).filter(|&count| count > 0);
        environment.set_optional("SLURM_GPUS_ON_NODE", gpu_count);
        environment.set_optional("SLURM_STEP_GPUS", gpu_count.map(|_| join_numbers(task.gpus)));
        environment.add_gpus(launch, task.gpus);
        environment.add_process(launch, directories, task.rank, inherited);
        environment.restore_inherited(task.preserved_variables, inherited);
        environment
    }

    /// Inherits nothing from the submitter's environment, because a hook may run as root.
    pub fn for_hook(
        launch: &Launch,
        directories: &SupervisorDirectories,
        context: &str,
    ) -> Environment {
        let mut environment = Environment::for_allocation(launch, directories);
        environment.set(MARKER_VARIABLE, build_marker(launch, directories));
        environment.set("PATH", DEFAULT_PATH);
        environment.set("SLURM_SCRIPT_CONTEXT", context);
        environment.set_bytes("SLURM_JOB_WORK_DIR", &launch.details.work_dir);
        environment
    }

    fn add_process(
        &mut self,
        launch: &Launch,
        directories: &SupervisorDirectories,
        rank: u32,
        inherited: &[Bytes],
    ) {
        self.add_job(launch, directories);
        self.set_each(&["SLURM_PROCID", "SLURM_LOCALID"], rank);
        self.set("SLURM_NODEID", 0);
        self.set("SLURMD_NODENAME", &launch.node);
        self.set(MARKER_VARIABLE, build_marker(launch, directories));
        self.reserved_names.push("SLURM_TASK_PID");
        if launch.details.dialect == Dialect::Pbs {
            self.add_pbs(launch, directories);
        }
        for entry in inherited {
            let entry_name = entry.split(|&byte| byte == b'=').next().unwrap_or_default();
            if !self.reserved_names.iter().any(|name| name.as_bytes() == entry_name) {
                self.block.extend(truncate_at_nul(entry));
                self.block.push(0);
            }
        }
        if launch.details.dialect == Dialect::Pbs {
            // `qsub` sets both if the job states its thread or core count.
            let cpu_count = launch.devices.cpus.len().to_string();
            self.set_default("NCPUS", cpu_count.as_bytes());
            self.set_default("OMP_NUM_THREADS", cpu_count.as_bytes());
        }
        self.add_login_defaults(launch);
    }

    /// Gives each `SLURM_` variable in `names` its value in `inherited`, or unsets it.
    fn restore_inherited(&mut self, names: &[String], inherited: &[Bytes]) {
        let is_named = |entry: &&[u8]| {
            entry.starts_with(b"SLURM_") && names.iter().any(|name| has_name(entry, name))
        };
        if !names.is_empty() {
            let restored = inherited.iter().map(|entry| truncate_at_nul(entry)).filter(is_named);
            let entries = self.entries().filter(|entry| !is_named(entry)).chain(restored);
            self.block = entries.flat_map(|entry| [entry, b"\0"]).flatten().copied().collect();
        }
    }

    fn add_job(&mut self, launch: &Launch, directories: &SupervisorDirectories) {
        let (tasks, cpus) = (launch.details.tasks, launch.devices.cpus.len() as u32);
        self.set_each(&["SLURM_JOB_ID", "SLURM_JOBID"], launch.raw_id);
        self.set_each(&["SLURM_JOB_NODELIST", "SLURM_NODELIST", "SLURM_SUBMIT_HOST"], &launch.node);
        self.set_each(&["SLURM_JOB_NUM_NODES", "SLURM_NNODES"], 1);
        self.set_each(&["SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE"], cpus);
        self.set("SLURM_JOB_NAME", &launch.name);
        self.set("SLURM_CLUSTER_NAME", &launch.cluster);
        self.set("SLURM_JOB_PARTITION", &launch.partition);
        self.set("SLURM_JOB_ACCOUNT", &launch.account);
        self.set("SLURM_JOB_QOS", &launch.qos);
        self.set_optional("SLURM_JOB_LICENSES", launch.licenses.as_ref());
        self.set("SLURM_JOB_USER", &launch.owner.name);
        self.set("SLURM_JOB_UID", launch.owner.uid);
        self.set("SLURM_JOB_GID", launch.owner.gid);
        self.set("SLURM_JOB_START_TIME", launch.start.0);
        let end = launch.time_limit.map(|limit| launch.start + limit);
        self.set_optional("SLURM_JOB_END_TIME", end.map(|Time(seconds)| seconds));
        self.set_optional(
            "SLURM_RESTART_COUNT",
            Some(launch.run.restarts).filter(|&count| count > 0),
        );
        self.set_bytes("SLURM_SUBMIT_DIR", &launch.details.submit_dir);
        let count = tasks.count.or(tasks.per_node);
        self.set_optional("SLURM_NTASKS", count);
        self.set_optional("SLURM_NPROCS", count);
        self.set(
            "SLURM_TASKS_PER_NODE",
            count.unwrap_or(cpus / tasks.cpus_per_task.unwrap_or(1).max(1)),
        );
        self.set_optional("SLURM_NTASKS_PER_NODE", tasks.per_node);
        self.set_optional("SLURM_CPUS_PER_TASK", tasks.cpus_per_task);
        self.set_optional("SLURM_GPUS_PER_TASK", tasks.gpus_per_task);
        match launch.memory {
            Memory::PerNode(size) => self.set("SLURM_MEM_PER_NODE", size),
            Memory::PerCpu(size) => self.set("SLURM_MEM_PER_CPU", size),
            Memory::PerGpu(size) => self.set("SLURM_MEM_PER_GPU", size),
            Memory::Share | Memory::All => {}
        }
        let gpus = Some(&launch.devices.gpus).filter(|gpus| !gpus.is_empty());
        self.set_optional("SLURM_GPUS_ON_NODE", gpus.map(Vec::len));
        self.set_optional("SLURM_JOB_GPUS", gpus.map(join_numbers));
        let array = launch.array;
        self.set_optional("SLURM_ARRAY_JOB_ID", array.map(|_| launch.run.job.id));
        self.set_optional("SLURM_ARRAY_TASK_ID", launch.run.job.task);
        self.set_optional("SLURM_ARRAY_TASK_COUNT", array.map(|array| array.count));
        self.set_optional("SLURM_ARRAY_TASK_MIN", array.map(|array| array.first));
        self.set_optional("SLURM_ARRAY_TASK_MAX", array.map(|array| array.last));
        self.set_optional("SLURM_ARRAY_TASK_STEP", array.map(|array| array.step));
        self.set_bytes(SOCKET_VARIABLE, directories.step_socket().as_os_str().as_bytes());
        if let Some(home) = &launch.site.home {
            self.set_bytes("SLOTWISE_HOME", home);
        }
    }

    /// `gpus` is a subset of the job's GPUs.
    fn add_gpus(&mut self, launch: &Launch, gpus: &[u32]) {
        let find_index = |gpu| launch.devices.gpus.iter().position(|job_gpu| job_gpu == gpu);
        let relative_indexes = gpus.iter().filter_map(find_index).map(|index| index as u32);
        match launch.constraints.denied_devices {
            Some(_) => {
                self.add_visible_devices(launch.gpu_vendor, &relative_indexes.collect::<Vec<_>>())
            }
            None => self.add_visible_devices(launch.gpu_vendor, gpus),
        }
    }

    fn add_visible_devices(&mut self, vendor: Vendor, gpus: &[u32]) {
        self.set(vendor.visible_devices_variable(), join_numbers(gpus));
        match vendor {
            Vendor::Nvidia => {
                // Otherwise CUDA orders the fastest GPU first, unlike NVML.
                self.set_optional("CUDA_DEVICE_ORDER", gpus.first().map(|_| "PCI_BUS_ID"));
            }
            Vendor::Amd => {
                // HIP also reads these variables, as indexes into the GPUs that ROCR leaves
                // visible.
                self.set(Vendor::Nvidia.visible_devices_variable(), join_numbers(0..gpus.len()));
                self.reserved_names.extend(["HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"]);
            }
        }
    }

    fn add_pbs(&mut self, launch: &Launch, directories: &SupervisorDirectories) {
        let (job, server) = (launch.run.job, &launch.node);
        let index = job.task.map(|task| format!("[{task}]")).unwrap_or_default();
        self.set("PBS_JOBID", format_args!("{}{index}.{server}", job.id));
        self.set_optional("PBS_ARRAY_ID", job.task.map(|_| format!("{}[].{server}", job.id)));
        self.set_optional("PBS_ARRAY_INDEX", job.task);
        self.set_optional("PBS_ARRAYID", job.task);
        self.set("PBS_JOBNAME", &launch.name);
        self.set("PBS_QUEUE", &launch.partition);
        let kind = if launch.holder_pid.is_some() { "PBS_INTERACTIVE" } else { "PBS_BATCH" };
        self.set("PBS_ENVIRONMENT", kind);
        self.set("PBS_NODENUM", 0);
        self.set("PBS_TASKNUM", 1);
        self.set("PBS_NUM_NODES", 1);
        self.set_each(&["PBS_NP", "PBS_NUM_PPN"], launch.devices.cpus.len());
        self.set_bytes("PBS_O_WORKDIR", &launch.details.submit_dir);
        self.set_bytes("PBS_NODEFILE", directories.node_file_path().as_os_str().as_bytes());
    }

    /// Adds the missing login variables, for a job that was submitted without the user's
    /// environment.
    fn add_login_defaults(&mut self, launch: &Launch) {
        let user = launch.owner.name.as_bytes();
        self.set_default("PATH", DEFAULT_PATH.as_bytes());
        self.set_default("TMPDIR", b"/tmp");
        self.set_default("USER", user);
        self.set_default("LOGNAME", user);
        if !self.contains("HOME")
            && let Some([home, shell]) = get_home_and_shell(launch.owner.uid)
        {
            self.set_default("HOME", &home);
            self.set_default("SHELL", &shell);
        }
    }

    fn contains(&self, name: &str) -> bool {
        self.entries().any(|entry| has_name(entry, name))
    }

    fn set_default(&mut self, name: &str, value: &[u8]) {
        if !self.contains(name) {
            self.push(name, value);
        }
    }

    /// Does nothing if `name` is already in `reserved_names`: the first value wins.
    fn set_bytes(&mut self, name: &'static str, value: &[u8]) {
        if !self.reserved_names.contains(&name) {
            self.reserved_names.push(name);
            self.push(name, value);
        }
    }

    pub fn set(&mut self, name: &'static str, value: impl Display) {
        self.set_bytes(name, value.to_string().as_bytes());
    }

    fn set_each(&mut self, names: &[&'static str], value: impl Display) {
        names.iter().for_each(|name| self.set(name, &value));
    }

    fn set_optional(&mut self, name: &'static str, value: Option<impl Display>) {
        match value {
            Some(value) => self.set(name, value),
            None => self.reserved_names.push(name),
        }
    }

    fn push(&mut self, name: &str, value: &[u8]) {
        for part in [name.as_bytes(), b"=", truncate_at_nul(value), b"\0"] {
            self.block.extend(part);
        }
    }

    /// Returns the `NAME=value` entries. Each slice is followed in memory by a NUL.
    pub fn entries(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.block[..];
        std::iter::from_fn(move || {
            let entry = CStr::from_bytes_until_nul(rest).ok()?.to_bytes();
            rest = &rest[entry.len() + 1..];
            Some(entry)
        })
    }
}

/// Returns `bytes` up to the first NUL, which is all that a C program would read.
pub fn truncate_at_nul(bytes: &[u8]) -> &[u8] {
    CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes)
}

fn has_name(entry: &[u8], name: &str) -> bool {
    entry.get(name.len()) == Some(&b'=') && entry.starts_with(name.as_bytes())
}

fn join_numbers(numbers: impl IntoIterator<Item = impl Display>) -> String {
    numbers.into_iter().map(|number| number.to_string()).collect::<Vec<_>>().join(",")
}

fn get_home_and_shell(uid: u32) -> Option<[Vec<u8>; 2]> {
    // SAFETY: there is no other thread to overwrite the entry before its strings are copied.
    unsafe {
        let entry = libc::getpwuid(uid).as_ref()?;
        Some([entry.pw_dir, entry.pw_shell].map(|text| CStr::from_ptr(text).to_bytes().into()))
    }
}
