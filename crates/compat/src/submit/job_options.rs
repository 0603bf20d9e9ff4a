//! The options of a job, as collected from every source, and the submission that they describe.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use slotwise_api::{Client, GetCluster, Submit};
use slotwise_core::{Duration, Job, JobRef, Name};
use slotwise_formats::{array, constraint, dependency, duration, license};
use slotwise_model::{Bytes, LaunchOptions, MailOptions, Payload, Ulimits, read_umask};
use slotwise_step::GpuBinding;

use super::environment::{self, Environment, Export};
use super::pbs_resources::Resources;
use super::shape::Shape;
use crate::console::Console;
use crate::failure::Failure;
use crate::options::{ParsedOption, Value};
use crate::timestamp;

pub const BAD_ARRAY: &str = "Invalid job array specification";
pub const BAD_DEPENDENCY: &str = "Job dependency problem";
pub const BAD_TIME_LIMIT: &str = "Requested time limit is invalid (missing or exceeds some limit)";
const BAD_MIN_TIME_LIMIT: &str =
    "Invalid time-min specification (exceeds job's time or other limits)";

/// A submission that is ready to send after [`Submission::resolve_licenses`].
pub struct Submission {
    pub submit: Submit,
    /// Warnings about options that have no effect, or probably not the intended one.
    pub warnings: Vec<String>,
    /// The unparsed value of `--licenses`.
    pub(super) licenses: Option<String>,
}

impl Submission {
    /// Adds the licenses to the request. If the site declares none, any value is ignored with a
    /// warning, so that a script written for another cluster runs.
    pub fn resolve_licenses(&mut self, client: &mut Client) -> Result<(), Failure> {
        let Some(list) = self.licenses.take() else { return Ok(()) };
        if client.call(&GetCluster {})?.licenses.is_empty() {
            self.warnings.push("--licenses has no effect here".into());
        } else {
            self.submit.job.request.licenses = license::parse_list(&list)?;
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct JobOptions {
    pub job: Job,
    pub details: LaunchOptions,
    pub shape: Shape,
    pub name: Option<Name>,
    pub work_dir: Option<PathBuf>,
    pub mail: MailOptions,
    pub export: Export,
    /// `array`, `dependency`, `constraint` and `licenses` are parsed last, because a later source
    /// may override an invalid placeholder in the script.
    pub array: Option<String>,
    pub dependency: Option<String>,
    pub constraint: Option<String>,
    pub licenses: Option<String>,
    pub clusters: Vec<Name>,
    /// Variables that record options, for the job's script and steps.
    pub variables: Environment,
    /// Whether the job gets the daemon's resource limits, rather than the caller's.
    pub uses_default_ulimits: bool,
    pub quiet: bool,
    pub verbosity: u32,
    /// The last value of each option that was applied, by name, for `--verbose`.
    pub defined: BTreeMap<&'static str, String>,
    pub test_only: bool,
    /// How long `srun` or `salloc` waits for the job to start.
    pub start_timeout: Option<Duration>,
    /// Whether `salloc` exits and leaves the job running.
    pub detached: bool,
    /// The signal that `salloc` sends its program when the job ends.
    pub kill_signal: Option<i32>,
    pub batch: BatchOptions,
    pub step: StepOptions,
    pub pbs: PbsOptions,
    pub warnings: Vec<String>,
}

/// The options that only `sbatch` has.
#[derive(Default)]
pub struct BatchOptions {
    pub wrap: Option<Bytes>,
    pub export_file: Option<OsString>,
    pub parsable: bool,
    pub wait: bool,
    pub ignore_pbs: bool,
}

/// The options that only `srun` has.
#[derive(Default)]
pub struct StepOptions {
    pub job: Option<JobRef>,
    pub pty: bool,
    pub label: bool,
    pub unbuffered: bool,
    pub exact: bool,
    pub overlap: bool,
    pub kill_on_bad_exit: bool,
    pub exit_timeout: Option<Duration>,
    pub gpu_binding: Option<GpuBinding>,
    pub binds_tasks_to_cores: bool,
    pub preserves_task_count: bool,
    pub kills_on_interrupt: bool,
    pub ignored_signals: Vec<i32>,
    /// The value of `--mpi`, unless it is `none`.
    pub mpi_type: Option<String>,
}

/// The options of `qsub` and `#PBS` directives that have no common field.
#[derive(Default)]
pub struct PbsOptions {
    pub resources: Resources,
    pub output: Option<Bytes>,
    pub error: Option<Bytes>,
    pub join: JoinMode,
    pub shell: Option<OsString>,
    pub all_variables: bool,
    pub variables: Vec<OsString>,
    pub arguments: String,
    pub block: bool,
    pub directive_prefix: Option<String>,
    pub max_running_tasks: Option<u32>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum JoinMode {
    #[default]
    Separate,
    IntoOutput,
    IntoError,
}

impl JobOptions {
    /// Applies the options of one source, overriding those of earlier sources.
    pub fn apply(&mut self, settings: &[ParsedOption<JobOptions>]) -> Result<(), Failure> {
        settings.iter().try_for_each(|setting| self.apply_one(setting))?;
        self.shape.finish_source()
    }

    pub fn apply_one(&mut self, setting: &ParsedOption<JobOptions>) -> Result<(), Failure> {
        let mut warnings = Vec::new();
        setting.apply(self, &mut warnings)?;
        warnings.into_iter().for_each(|warning| self.warn(warning));
        let value = setting.value().filter(|value| !value.is_empty());
        self.defined.insert(setting.name(), value.map_or("set".into(), Value::to_text));
        Ok(())
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        let warning = warning.into();
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub fn set_variable(&mut self, name: &str, value: Value) {
        self.variables.insert(name.into(), value.0.into());
    }

    pub fn get_umask(&self) -> u32 {
        let from_variable =
            || Some(u32::from_str_radix(&env::var("SLURM_UMASK").ok()?, 8).ok()? & 0o777);
        self.details.umask.or_else(from_variable).unwrap_or_else(read_umask)
    }

    pub fn get_ulimits(&self) -> Option<Ulimits> {
        (!self.uses_default_ulimits).then(Ulimits::current)
    }

    /// Implements `--verbose`, in Slurm's layout.
    pub fn print_defined_options(&self, console: &Console) {
        if self.verbosity == 0 {
            return;
        }
        let mut defined = self.defined.clone();
        defined.insert("--verbose", self.verbosity.to_string());
        defined.extend(self.job.time_limit.map(|limit| ("--time", duration::format_padded(limit))));
        let rule = format!("{0} {0}", "-".repeat(20));
        console.print_notice("defined options");
        console.print_notice(&rule);
        for (name, value) in defined {
            console.print_notice(format_args!("{:20}: {value}", name.trim_start_matches('-')));
        }
        console.print_notice(&rule);
        console.print_notice("end of defined options");
    }

    fn check_time_options(&self) -> Result<(), Failure> {
        let (deadline, min_time_limit) = (self.details.deadline, self.job.min_time_limit);
        if deadline.zip(self.job.begin).is_some_and(|(deadline, begin)| deadline < begin) {
            return Err(Failure::error("Incompatible begin and deadline time specification"));
        }
        if deadline.is_some_and(|deadline| deadline < timestamp::now()) {
            return Err(Failure::Error(format!("--deadline is in the past\n{BAD_TIME_LIMIT}")));
        }
        if min_time_limit.zip(self.job.time_limit).is_some_and(|(minimum, limit)| minimum > limit) {
            return Err(Failure::Error(format!("--time-min exceeds --time\n{BAD_MIN_TIME_LIMIT}")));
        }
        Ok(())
    }

    /// Builds the submission, without a script. `default_name` applies if the job has no name.
    pub fn build_submission(&self, default_name: &str) -> Result<Submission, Failure> {
        self.check_time_options()?;
        let mut job = self.job.clone();
        let mut details = self.details.clone();
        job.name = self.name.clone().unwrap_or_else(|| default_name.into());
        job.array = parse_optional(&self.array, array::parse, BAD_ARRAY)?;
        if let Some(array) = &mut job.array {
            array.throttle = self.pbs.max_running_tasks.or(array.throttle);
        }
        job.dependency =
            job.dependency.or(parse_optional(&self.dependency, dependency::parse, BAD_DEPENDENCY)?);
        job.dependency.take_if(|dependency| dependency.conditions.is_empty());
        job.request.constraint =
            parse_optional(&self.constraint, constraint::parse, "Invalid feature specification")?;
        details.tasks = self.shape.resolve(&mut job.request)?;

        let current_dir = env::current_dir().map_err(|cause| {
            Failure::Error(format!("cannot find the current directory: {cause}"))
        })?;
        let work_dir =
            self.work_dir.as_ref().map_or_else(|| current_dir.clone(), |dir| current_dir.join(dir));
        details.work_dir = work_dir.components().collect::<PathBuf>().into();
        details.submit_dir = current_dir.into();
        details.umask = Some(self.get_umask());
        details.ulimits = self.get_ulimits();
        details.mail = Some(self.mail.clone()).filter(|mail| !mail.on.is_empty());

        let mut environment = self.export.build_job_environment()?;
        environment.extend(self.shape.build_environment());
        environment.extend(self.variables.clone());
        let payload = Payload {
            environment: environment::encode_environment(environment),
            ..Payload::default()
        };
        let submit = Submit { job, details, payload, token: None };
        let licenses = self.licenses.clone().filter(|list| !list.is_empty());
        Ok(Submission { submit, warnings: self.warnings.clone(), licenses })
    }
}

fn parse_optional<V>(
    text: &Option<String>,
    parse: fn(&str) -> Result<V, String>,
    summary: &str,
) -> Result<Option<V>, Failure> {
    let value = text.as_deref().filter(|text| !text.is_empty()).map(parse).transpose();
    value.map_err(|cause| Failure::Error(format!("{cause}\n{summary}")))
}
