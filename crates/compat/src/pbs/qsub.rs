//! `qsub`: submits a script with `#PBS` lines.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use slotwise_model::{Bytes, Dialect, Exit, JobState};

use super::{format_id, get_server_name};
use crate::console::Console;
use crate::failure::Failure;
use crate::job;
use crate::options::{ParsedArgs, Value};
use crate::slurm::srun;
use crate::submit::environment::{BaseEnvironment, PasswdEntry};
use crate::submit::pbs::{
    DEFAULT_PREFIX, SYNTAX, apply_directives, build_output_pattern, translate_options,
};
use crate::submit::script::Script;
use crate::submit::{self, JobOptions, JoinMode, Submission};

/// The exit status of `-W block=true` if the job was deleted before it ran.
const DELETED_STATUS: u8 = 3;

/// The parsed command line, with the directives of its script applied.
struct Invocation {
    options: JobOptions,
    /// `None` for an interactive job that names no script.
    script: Option<Script>,
    default_name: String,
    /// The script's arguments, or else the program after `--` and its arguments.
    arguments: Vec<OsString>,
}

pub fn main(args: Vec<OsString>, console: &mut Console) -> Result<(), Failure> {
    let invocation = Invocation::parse(args, || Script::read(None))?;
    if invocation.options.step.pty {
        return invocation.run_interactively(console);
    }
    let (options, submission) = invocation.into_submission()?;
    let is_array = submission.submit.job.array.is_some();
    let id = submit::send_submission(submission, console)?.id;
    let get_pbs_id = |console: &mut Console| {
        get_server_name(console).map(|server| format_id(id.into(), is_array, &server))
    };
    if !options.quiet {
        let pbs_id = get_pbs_id(console)?;
        console.print_line(pbs_id)?;
    }
    match options.pbs.block.then(|| submit::wait_for_end(id, console)).transpose()? {
        Some(ended) if ended.run.is_none() => {
            let cause = job::format_explanation(&ended).unwrap_or("it was deleted".into());
            let pbs_id = get_pbs_id(console)?;
            console.print_notice(format_args!("{pbs_id} did not run: {cause}"));
            Err(Failure::Status(DELETED_STATUS))
        }
        // PBS's status for a signal is 256 plus its number, of which a shell sees the low byte.
        Some(ended) if ended.state != JobState::Completed => {
            let Exit { code, signal } = job::get_exit(&ended);
            Err(Failure::Status(code.max(signal).max(1)))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
pub fn parse_submission(
    args: Vec<OsString>,
    read_stdin: impl FnOnce() -> Result<Script, Failure>,
) -> Result<(JobOptions, Submission), Failure> {
    Invocation::parse(args, read_stdin)?.into_submission()
}

impl Invocation {
    fn parse(
        args: Vec<OsString>,
        read_stdin: impl FnOnce() -> Result<Script, Failure>,
    ) -> Result<Invocation, Failure> {
        let has_program = args.iter().any(|word| word == "--");
        let ParsedArgs { settings, operands } = SYNTAX.scan(args)?;
        let mut cli_options = JobOptions::default();
        cli_options.apply(&settings)?;
        let (script, default_name, arguments) = match &operands[..] {
            program if has_program => (None, "STDIN".into(), program),
            [] if cli_options.step.pty => (None, "STDIN".into(), &[][..]),
            [] => (Some(read_stdin()?), "STDIN".into(), &[][..]),
            [path, ..] if path == "-" => (Some(read_stdin()?), "STDIN".into(), &[][..]),
            [path, rest @ ..] => {
                let name = Value(Path::new(path).file_name().unwrap_or_default()).to_text();
                (Some(Script::read(Some(path.as_ref()))?), name, rest)
            }
        };
        let prefix = cli_options.pbs.directive_prefix.or_else(|| env::var("PBS_DPREFIX").ok());
        let mut options = JobOptions::default();
        if let Some(script) = &script {
            apply_directives(script, prefix.as_deref().unwrap_or(DEFAULT_PREFIX), &mut options)?;
        }
        options.apply(&settings)?;
        if options.array.is_some() && options.step.pty {
            return Err(Failure::usage("an interactive job cannot be an array"));
        }
        translate_options(&mut options);
        options.details.dialect = Dialect::Pbs;
        options.details.kill_on_invalid_dependency = true;
        options.export.excluded = &["NCPUS", "OMP_NUM_THREADS"];
        Ok(Invocation { options, script, default_name, arguments: arguments.into() })
    }

    /// As in PBS, a script contributes only its directives.
    fn run_interactively(self, console: &mut Console) -> Result<(), Failure> {
        let Invocation { mut options, script, default_name, mut arguments } = self;
        if script.is_some() || arguments.is_empty() {
            let shell = options.pbs.shell.clone();
            arguments =
                vec![shell.unwrap_or_else(|| PasswdEntry::from_effective_uid().shell), "-l".into()];
        }
        options.name.get_or_insert(default_name.into());
        (options.details.stdout, options.details.stderr) = (None, None);
        srun::run_as_job(options, arguments, console)
    }

    fn into_submission(self) -> Result<(JobOptions, Submission), Failure> {
        let Invocation { mut options, script, default_name, arguments } = self;
        let script =
            script.map_or_else(|| Script::new(String::new(), b"#!/bin/sh\nexec \"$@\"\n"), Ok)?;
        let account = PasswdEntry::from_effective_uid();
        apply_defaults(&mut options, &account);
        let mut submission = options.build_submission(&default_name)?;

        let shell = options.pbs.shell.as_ref().unwrap_or(&account.shell).as_bytes();
        let interpreter =
            if script.has_interpreter() { Vec::new() } else { [b"#!", shell, b"\n"].concat() };
        let payload = &mut submission.submit.payload;
        payload.script = Some(Bytes([interpreter, script.text].concat()));
        payload.args = arguments.into_iter().map(Bytes::from).collect();
        payload.args.extend(options.pbs.arguments.split_whitespace().map(Bytes::from));
        Ok((options, submission))
    }
}

/// Applies PBS's defaults: the job runs in the home directory with a login environment, and writes
/// its output to the submission directory.
fn apply_defaults(options: &mut JobOptions, account: &PasswdEntry) {
    options.work_dir.get_or_insert_with(|| account.home.clone());
    options.export.base =
        if options.pbs.all_variables { BaseEnvironment::All } else { BaseEnvironment::Login };

    let id = if options.array.is_some() { "%A.%a" } else { "%j" };
    let default_pattern =
        |letter| Some(build_output_pattern(&"./".into(), &format!("%x.{letter}{id}")));
    let (join, details) = (options.pbs.join, &mut options.details);
    details.stdout = details
        .stdout
        .take()
        .or_else(|| default_pattern(if join == JoinMode::IntoError { 'e' } else { 'o' }));
    details.stderr = details
        .stderr
        .take()
        .or_else(|| default_pattern('e').filter(|_| join == JoinMode::Separate));

    let host = OsString::from(rustix::system::uname().nodename().to_string_lossy().into_owned());
    let submit_variables = ["HOME", "LANG", "LOGNAME", "MAIL", "PATH", "SHELL", "TZ"]
        .map(|name| (name, env::var_os(name)));
    let queue = options.job.partitions.first().map(|queue| OsString::from(&**queue));
    for (name, value) in submit_variables.into_iter().chain([
        ("HOST", Some(host)),
        ("QUEUE", queue),
        ("SYSTEM", Some("Linux".into())),
    ]) {
        options.export.explicit.extend(
            value.map(|value| OsString::from_iter([format!("PBS_O_{name}=").into(), value])),
        );
    }
}
