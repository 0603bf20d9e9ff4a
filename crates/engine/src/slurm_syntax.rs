//! The syntax of `sbatch` and `scontrol`, which the local engine shares with Slurm.

use slotwise_core::insight::JobChange;
use slotwise_core::{Duration, Gres, GresId};
use slotwise_formats::{duration, gres};

use crate::syntax::{ChangeTarget, CommandSyntax, Operation};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlurmSyntax {
    /// Slurm's own commands.
    Native,
    /// Slotwise's commands of the same names.
    Compatible,
}

impl CommandSyntax for SlurmSyntax {
    fn name_commands(&self, operation: Operation) -> &'static str {
        match operation {
            Operation::Submit => "sbatch or srun",
            Operation::ChangeJobs => "scancel or scontrol",
            Operation::ChangeNodes => "scontrol",
        }
    }

    fn get_command_prefix(&self) -> &'static str {
        match self {
            SlurmSyntax::Native => "",
            SlurmSyntax::Compatible => "slotwise ",
        }
    }

    fn format_change(&self, target: &ChangeTarget, change: &JobChange) -> Option<String> {
        let request = &target.job.request;
        let setting = match change {
            JobChange::TimeLimit(limit)
            | JobChange::GuestTime(limit)
            | JobChange::Chain { segment_duration: limit, .. } => to_time_setting(*limit),
            JobChange::Cpus(count) => return self.format_cpus_change(target, *count),
            JobChange::MemoryMb(size) => ("mem", "MinMemoryNode", size.to_string()),
            JobChange::GpuModel(model) => {
                // The option replaces the whole list, so it repeats the other resources.
                let gpus = Gres {
                    id: GresId::from_gpu_model(Some(model.clone())),
                    count: request.gpus.into(),
                };
                ("gres", "Gres", gres::format_list([gpus].into_iter().chain(request.gres.clone())))
            }
            JobChange::Partition(name) => ("partition", "Partition", name.to_string()),
            JobChange::DropConstraint => ("constraint", "Features", String::new()),
            JobChange::InteractivePool { qos, time_limit } => {
                let settings = [("qos", "QOS", qos.to_string())].into_iter();
                return Some(format_settings(
                    target,
                    settings.chain(time_limit.map(to_time_setting)),
                ));
            }
        };
        Some(format_settings(target, [setting].into_iter()))
    }
}

/// An option of `sbatch`, the equivalent keyword of `scontrol update`, and their value.
type Setting = (&'static str, &'static str, String);

fn to_time_setting(limit: Duration) -> Setting {
    ("time", "TimeLimit", duration::format_padded(limit))
}

fn format_settings(target: &ChangeTarget, settings: impl Iterator<Item = Setting>) -> String {
    let words = settings.map(|(option, keyword, value)| {
        let value = shell_words::quote(&value);
        match target.id {
            Some(_) => format!("{keyword}={value}"),
            None => format!("--{option}={value}"),
        }
    });
    let command = target.id.map(|id| format!("scontrol update JobId={id}"));
    command.into_iter().chain(words).collect::<Vec<_>>().join(" ")
}

impl SlurmSyntax {
    fn format_cpus_change(self, target: &ChangeTarget, count: u32) -> Option<String> {
        let node_count = target.job.request.nodes;
        // Only the user can decide how several tasks per node would share fewer cores.
        if target.task_count.is_some_and(|task_count| task_count > node_count) {
            return None;
        }
        let Some(id) = target.id else { return Some(format!("--cpus-per-task={count}")) };
        let assignments = match self {
            SlurmSyntax::Compatible => format!("MinCPUsNode={count}"),
            // Slurm stores three CPU counts and uses the largest.
            SlurmSyntax::Native => {
                format!("CPUsPerTask={count} MinCPUsNode={count} NumCPUs={}", count * node_count)
            }
        };
        Some(format!("scontrol update JobId={id} {assignments}"))
    }
}
