//! PBS's job options, which `qsub` accepts, and `sbatch` too as `#PBS` directives.

use std::env;
use std::path::Path;

use jiff::ToSpan;
use jiff::civil::DateTime;
use nix::unistd::{Gid, Group};
use slotwise_core::{Hold, Name, Time};
use slotwise_formats::dependency;
use slotwise_model::{Bytes, Dialect};

use super::directives::Directives;
use super::environment::{PasswdEntry, split_items};
use super::job_options::{JobOptions, JoinMode, PbsOptions};
use super::script::Script;
use super::table;
use crate::failure::Failure;
use crate::options::{Opt, Syntax, Value, ValueError, apply_keyword};
use crate::parsers::{job_id, mail};
use crate::timestamp::{self, DateBias};

pub const DEFAULT_PREFIX: &str = "#PBS";

const JOIN_MODES: [(&str, JoinMode); 3] =
    [("oe", JoinMode::IntoOutput), ("eo", JoinMode::IntoError), ("n", JoinMode::Separate)];

const OPTIONS: &[Opt<JobOptions>] = options! { o, value;
    "-l=RESOURCES", "select=N:ncpus=:mem=:ngpus=, nodes=N:ppn=:gpus=, walltime=, place=, pmem="
        => o.pbs.resources.add(value)?;
    "-N=NAME", "The job's name" => o.name = value.to_name();
    "-q=QUEUE", "The partition"
        => o.job.partitions = Value(strip_host_suffix(&value.to_text()).as_ref()).parse_names();
    "-A=ACCOUNT", "The account to charge" => o.job.account = value.to_name();
    "-P=PROJECT", "A label stored with the job" => o.details.wckey = Some(value.to_text());
    "-o=PATH", "Standard output: a file or a directory" => o.pbs.output = Some(value.to_bytes());
    "-e=PATH", "Standard error, likewise" => o.pbs.error = Some(value.to_bytes());
    "-j=oe|eo|n", "Join the error to the output, or the other way"
        => o.pbs.join = value.parse_choice(&JOIN_MODES)?;
    "-d -w=DIR", "The working directory (default: your home directory)"
        => o.work_dir = Some(value.0.into());
    "-S=SHELL", "Runs a script that has no #! line"
        => o.pbs.shell = Some(strip_host_suffix(&value.to_text()).into());
    "-F=ARGUMENTS", "The script's arguments" => o.pbs.arguments = value.to_text();
    "-v=VARS", "Variables to export, as NAME or NAME=value"
        => o.pbs.variables.extend(split_items(value.0));
    "-V", "Export all variables" => o.pbs.all_variables = true;
    "-J -t=TASKS", "One task for each index, as in 1-99:2%4" => o.array = Some(value.to_text());
    "-h", "Wait for `qrls`" => o.job.hold = Some(Hold::User);
    "-a=[[[CCYY]MM]DD]hhmm[.SS]", "The earliest start time" => o.job.begin = Some(parse_date_time(&value.to_text(), DateBias::Future)?);
    "-r=y|n", "Whether the job may be requeued" => o.job.no_requeue = !value.parse_bool()?;
    "-p=PRIORITY", "Below zero, lowers its priority" => match value.parse_number::<i16>()? {
        1.. => o.warnings.push("-p has no effect above zero".into()),
        priority => o.job.nice = -i32::from(priority),
    };
    "-m=abe|n", "Send mail when it aborts, begins or ends"
        => mail::set_pbs_mail_points(&mut o.mail, &value.to_text())?;
    "-M=ADDRESSES", "Mail recipients" => o.mail.to = table::parse_addresses(value);
    "-W=ATTRIBUTES", "depend=afterok:ID, block=true, max_run_subjobs= or umask=" => apply_attributes(o, value)?;
    "-u=USER", "Must name the caller" => check_user_list(value)?;
    "-C=PREFIX", "What directives begin with (default: #PBS); if empty, none is read"
        => o.pbs.directive_prefix = Some(value.to_text());
    "-f", "Default behavior: qsub does not stay in the background" => ();
    "-I", "Open a shell in the job, in place of a script" => o.step.pty = true;
    "-z", "Do not print the job's id" => o.quiet = true;
};

const BOOLEANS: [(&str, bool); 2] = [("true", true), ("false", false)];

const ATTRIBUTES: &[Opt<JobOptions>] = options! { o, value;
    "depend", "" => o.job.dependency = Some(dependency::parse_with(&value.to_text(), job_id::parse_pbs_id)?);
    "block", "" => o.pbs.block = value.parse_choice(&BOOLEANS)?;
    "interactive", "" => o.step.pty = value.parse_choice(&BOOLEANS)?;
    "max_run_subjobs", "" => o.pbs.max_running_tasks = Some(value.parse_count()?);
    "group_list", "" => check_group_list(o, value)?;
    "sandbox", "" => value.parse_choice(&[("HOME", ()), ("O_WORKDIR", ())])?;
    "stagein stageout", "" => Err("files are not staged, so copy them in the script")?;
    "umask", "" => o.details.umask = Some(u32::from_str_radix(&value.to_text(), 8)? & 0o777);
};

pub const SYNTAX: Syntax<JobOptions> =
    Syntax::new("qsub [OPTIONS] [SCRIPT | -- PROGRAM [ARGUMENTS]]", &[OPTIONS])
        .with_ignored(&[&["-k=X", "-c=X", "-R=X", "-X"]]);

/// Applies a list such as `depend=afterok:1,afterany:2,block=true`, in which an item with no `=`
/// continues the previous value.
fn apply_attributes(options: &mut JobOptions, list: Value) -> Result<(), ValueError> {
    let items: Vec<String> = split_items(list.0).iter().map(|item| Value(item).to_text()).collect();
    for parts in items.chunk_by(|_, next| !next.contains('=')) {
        let attribute = parts.join(",");
        if !apply_keyword(ATTRIBUTES, &attribute, options)? {
            options.warn(format!("-W {attribute} has no effect here"));
        }
    }
    Ok(())
}

fn check_user_list(list: Value) -> Result<(), ValueError> {
    let caller = PasswdEntry::from_effective_uid().name;
    if list.parse_names().iter().any(|user| caller == strip_host_suffix(user)) {
        return Ok(());
    }
    Err("a job runs as its submitter, so submit it through `sudo -u USER`".into())
}

/// A group that this machine lacks is only a label of the cluster that the script was written for.
fn check_group_list(options: &mut JobOptions, list: Value) -> Result<(), ValueError> {
    let find_group = |name: &Name| Group::from_name(strip_host_suffix(name)).ok().flatten();
    match list.parse_names().iter().find_map(find_group) {
        None => options.warn(format!("-W group_list={} has no effect here", list.to_text())),
        Some(group) if group.gid == Gid::effective() => {}
        Some(Group { name, .. }) => {
            return Err(format!(
                "a job has its submitter's group, so submit it through `sg {name}`"
            )
            .into());
        }
    }
    Ok(())
}

pub fn strip_host_suffix(text: &str) -> &str {
    text.split('@').next().unwrap_or_default()
}

/// Parses `[[[[CC]YY]MM]DD]hhmm[.SS]`. Omitted date parts default to today's.
pub fn parse_date_time(text: &str, bias: DateBias) -> Result<Time, ValueError> {
    let (digits, seconds) = text.split_once('.').unwrap_or((text, "00"));
    let recurrence = match digits.len() {
        4 => 1.day(),
        6 => 1.month(),
        8 => 1.year(),
        10 | 12 => 0.days(),
        _ => return Err(format!("{text:?} is not of the form [[[[CC]YY]MM]DD]hhmm[.SS]").into()),
    };
    let today = timestamp::format_with_pattern(timestamp::now(), "%Y%m%d");
    let date_prefix = today.get(..12 - digits.len()).unwrap_or_default();
    let date_time = DateTime::strptime("%Y%m%d%H%M%S", format!("{date_prefix}{digits}{seconds}"))?;
    let time = timestamp::parse(&date_time.to_string(), bias)?;
    if bias == DateBias::Future && time < timestamp::now() {
        return Ok(timestamp::parse(&date_time.checked_add(recurrence)?.to_string(), bias)?);
    }
    Ok(time)
}

/// Applies the directives that begin with `prefix`. As in PBS, the last of two conflicting options
/// wins, but of two values of one resource the first does.
pub fn apply_directives(
    script: &Script,
    prefix: &str,
    options: &mut JobOptions,
) -> Result<(), Failure> {
    if prefix.is_empty() {
        return Ok(());
    }
    options.pbs.resources.keeps_first_value = true;
    let result = Directives::from_script(script, prefix, Dialect::Pbs).apply(&SYNTAX, options);
    options.pbs.resources.keeps_first_value = false;
    result
}

/// Translates `options.pbs` into the common fields of `options`.
pub fn translate_options(options: &mut JobOptions) {
    let resources = std::mem::take(&mut options.pbs.resources);
    options.constraint = Some(resources.features.join("&"));
    options
        .warnings
        .extend(resources.unknown.iter().map(|item| format!("-l {item} has no effect here")));
    let describe_overridden =
        |item| format!("-l {item} has no effect: an earlier directive sets that resource");
    options.warnings.extend(resources.overridden.iter().map(describe_overridden));
    options.job.min_time_limit = resources.min_walltime;
    resources.apply_to(&mut options.job, &mut options.shape, &mut options.export);
    let PbsOptions { output, error, join, variables, .. } = &options.pbs;
    let id = if options.array.is_some() { "%A[%a]" } else { "%j" };
    let stream_pattern = |path: &Option<Bytes>, suffix| {
        Some(build_output_pattern(path.as_ref()?, &format!("{id}.%N.{suffix}")))
    };
    options.details.stdout =
        stream_pattern(if *join == JoinMode::IntoError { error } else { output }, "OU");
    options.details.stderr = stream_pattern(error, "ER").filter(|_| *join == JoinMode::Separate);
    let unset = variables
        .iter()
        .filter(|item| !item.as_encoded_bytes().contains(&b'=') && env::var_os(item).is_none());
    options
        .warnings
        .extend(unset.map(|name| format!("-v {} has no effect: it is not set", name.display())));
    options.export.explicit.extend_from_slice(variables);
}

/// Converts a PBS path (`[HOST:]FILE` or a directory) to an absolute Slurm filename pattern.
pub fn build_output_pattern(path: &Bytes, default_file_name: &str) -> Bytes {
    let text = path.to_string();
    let text =
        text.split_once(':').filter(|(host, _)| !host.contains('/')).map_or(&*text, |it| it.1);
    let file = std::path::absolute(text).unwrap_or_else(|_| text.into());
    let is_directory = text.ends_with('/') || file.is_dir();
    let mut file = file.to_string_lossy().replace('%', "%%");
    for (placeholder, specifier) in
        [("^array_index^", "%a"), ("$PBS_JOBID", "%j.%N"), ("${PBS_JOBID}", "%j.%N")]
    {
        file = file.replace(placeholder, specifier);
    }
    if is_directory { Path::new(&file).join(default_file_name).into() } else { file.into() }
}
