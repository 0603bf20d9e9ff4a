//! `sbatch`: submits a script.

use std::ffi::OsString;
use std::path::Path;

use slotwise_model::{Bytes, Dialect, JobState};

use super::reject_heterogeneous_job;
use crate::console::Console;
use crate::failure::Failure;
use crate::job;
use crate::options::{Opt, ParsedArgs, Syntax, Value};
use crate::submit::directives::Directives;
use crate::submit::script::Script;
use crate::submit::shape::BAD_GRES;
use crate::submit::{self, JobOptions, Submission, pbs, table};

const REJECTION_PREFIX: &str = "Batch job submission failed";

const BATCH_OPTIONS: &[Opt<JobOptions>] = options! { o, value;
    "--wrap=COMMAND", "Run this line in sh, instead of a script"
        => o.batch.wrap = Some(value.to_bytes());
    "-a --array=TASKS $ARRAY_INX", "One task for each index, as in 0-99:2%4"
        => o.array = Some(value.to_text());
    "--requeue[=expedite] $REQUEUE", "Allow the job to be requeued" => match value.to_text().as_str() {
        "expedite" => return Err("a requeued job gets no extra priority: use --requeue alone".into()),
        _ => o.job.no_requeue = false,
    };
    "--export-file=FILE|FD", "Export its NUL-separated NAME=value entries, and no other variables"
        => o.batch.export_file = Some(value.0.into());
    "--no-requeue $NO_REQUEUE", "Never requeue the job" => o.job.no_requeue = true;
    "--kill-on-invalid-dep=yes|no", "Cancel it once its dependency can never be met"
        => o.details.kill_on_invalid_dependency = value.parse_bool()?;
    "--get-user-env[=X] $GET_USER_ENV", "Start from a login shell's environment"
        => o.export.login = true;
    "--parsable", "Print only the job's id" => o.batch.parsable = true;
    "-W --wait $WAIT", "Wait for the job, and exit with its status" => o.batch.wait = true;
    "--ignore-pbs $IGNORE_PBS", "Do not read #PBS lines" => o.batch.ignore_pbs = true;
};

const SYNTAX: Syntax<JobOptions> = Syntax::new(
    "sbatch [OPTIONS] [SCRIPT [ARGUMENTS]]",
    &[
        table::RESOURCE_OPTIONS,
        table::INHERITED_OPTIONS,
        table::JOB_OPTIONS,
        table::LAUNCH_OPTIONS,
        BATCH_OPTIONS,
    ],
)
.with_ignored(&[table::IGNORED_OPTIONS, &["--batch=X $BATCH"]])
.with_unsupported(&[table::UNSUPPORTED_OPTIONS])
.with_trailing_command();

pub fn main(args: Vec<OsString>, console: &mut Console) -> Result<(), Failure> {
    let (options, submission) = parse_submission(args, || Script::read(None))?;
    options.print_defined_options(console);
    let cluster = console.resolve_cluster(&options.clusters)?;
    if options.test_only {
        return submit::run_test_only(submission, console);
    }
    let result = submit::send_submission(submission, console);
    let id = result.map_err(|failure| submit::add_slurm_summary(failure, REJECTION_PREFIX))?.id;
    match (cluster, options.batch.parsable) {
        (None, true) => console.print_line(id)?,
        (Some(cluster), true) => console.print_line(format_args!("{id};{cluster}"))?,
        _ if options.quiet => {}
        (None, _) => console.print_line(format_args!("Submitted batch job {id}"))?,
        (Some(name), _) => {
            console.print_line(format_args!("Submitted batch job {id} on cluster {name}"))?
        }
    }
    match options.batch.wait.then(|| submit::wait_for_end(id, console)).transpose()? {
        Some(ended) if ended.state != JobState::Completed => {
            Err(Failure::Status(job::get_exit(&ended).code.max(1)))
        }
        _ => Ok(()),
    }
}

/// Builds the submission that `sbatch` would send for `args`. Standard input is not read: with no
/// script and no `--wrap`, the options alone describe the job.
pub fn build_submission(args: Vec<OsString>) -> Result<Submission, Failure> {
    Ok(parse_submission(args, || Script::new(String::new(), b"#!/bin/sh\n"))?.1)
}

pub fn parse_submission(
    args: Vec<OsString>,
    read_stdin: impl FnOnce() -> Result<Script, Failure>,
) -> Result<(JobOptions, Submission), Failure> {
    let ParsedArgs { settings, operands } = SYNTAX.scan(args)?;
    let variables = SYNTAX.scan_environment("SBATCH_");
    let apply_overrides = |mut options: JobOptions| {
        options.apply(&variables).and_then(|()| options.apply(&settings)).map(|()| options)
    };
    let mut options = apply_overrides(JobOptions::default())?;
    reject_heterogeneous_job(&operands[..operands.len().min(1)])?;
    let path = operands.first().map(Path::new);
    let (script, default_name) = match (options.batch.wrap.take(), path) {
        (Some(_), Some(_)) => {
            return Err(Failure::error("Script arguments not permitted with --wrap option"));
        }
        (Some(line), None) => ([b"#!/bin/sh\n", &*line, b"\n"].concat(), "wrap".into()),
        (None, _) => {
            let script = if path.is_some() { Script::read(path)? } else { read_stdin()? };
            options = apply_overrides(parse_directives(&script, options.batch.ignore_pbs)?)?;
            (
                script.text,
                path.and_then(Path::file_name)
                    .map_or("sbatch".into(), |name| Value(name).to_text()),
            )
        }
    };
    if let Some(source) = &options.batch.export_file {
        let result = options.export.read_file(Value(source));
        result.map_err(|cause| Failure::Error(format!("--export-file: {cause}")))?;
    }
    let mut submission = options.build_submission(&default_name).map_err(add_rejection_prefix)?;
    let details = &mut submission.submit.details;
    details.command = path.map(|path| details.submit_dir.as_path().join(path).into());
    for stream in [&mut details.stdin, &mut details.stdout, &mut details.stderr] {
        if stream.take_if(|file| file.eq_ignore_ascii_case(b"none")).is_some() {
            *stream = Some("/dev/null".into());
        }
    }
    submission.submit.payload.script = Some(Bytes(script));
    submission.submit.payload.args = operands.into_iter().skip(1).map(Bytes::from).collect();
    Ok((options, submission))
}

/// Parses the script's `#SBATCH` directives, or its `#PBS` directives if there are none.
pub fn parse_directives(script: &Script, ignore_pbs: bool) -> Result<JobOptions, Failure> {
    if !script.has_interpreter() {
        return Err(Failure::error(
            "This does not look like a batch script: its first line must be #! and the path of an \
             interpreter, such as #!/bin/sh",
        ));
    }
    let directives = Directives::from_script(script, "#SBATCH", Dialect::Slurm);
    let mut options = JobOptions::default();
    if directives.lines.is_empty() && !ignore_pbs {
        pbs::apply_directives(script, pbs::DEFAULT_PREFIX, &mut options)?;
        pbs::translate_options(&mut options);
    }
    directives.apply(&SYNTAX, &mut options)?;
    Ok(options)
}

/// Formats a client-side validation error like the corresponding rejection from slurmctld.
fn add_rejection_prefix(failure: Failure) -> Failure {
    match failure {
        Failure::Error(text) if !text.ends_with(BAD_GRES) => {
            Failure::Error(text.replacen('\n', &format!("\n{REJECTION_PREFIX}: "), 1))
        }
        other => other,
    }
}
