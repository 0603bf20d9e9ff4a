//! Runs Slurm's commands. Arguments are passed directly, never through a shell or an interactive
//! prompt.

use std::env;
use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufRead, BufReader, Read};
use std::process::{ChildStdout, Command, Stdio};
use std::thread;

use crate::{Error, fence, rate_limit};

/// Prefixes of environment variables that would change what the commands print or act on.
const CLEARED_ENV_PREFIXES: [&str; 7] =
    ["SQUEUE_", "SPRIO_", "SCONTROL_", "SCANCEL_", "SACCT_", "SBATCH_", "SLURM_CLUSTERS"];

pub fn build_command(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        if CLEARED_ENV_PREFIXES
            .iter()
            .any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
        {
            command.env_remove(name);
        }
    }
    command.env("SLURM_TIME_FORMAT", "%s").env("SLURM_BITSTR_LEN", "0").stdin(Stdio::null());
    command
}

pub fn run_scontrol(args: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<String, Error> {
    capture_output(build_command("scontrol").args(["--all", "--oneliner"]).args(args))
}

pub fn capture_output(command: &mut Command) -> Result<String, Error> {
    let mut bytes = Vec::new();
    stream_output(command, |stdout| stdout.read_to_end(&mut bytes).map(drop))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Runs `command` and streams its stdout to `read`.
pub fn stream_output(
    command: &mut Command,
    read: impl FnOnce(&mut BufReader<ChildStdout>) -> io::Result<()>,
) -> Result<(), Error> {
    let _permit = if fence::is_change(command) { fence::guard(command)? } else { None };
    rate_limit::wait_for_allowance(command);
    let program = command.get_program().to_string_lossy().into_owned();
    let command_error = |cause: String| Error::Command { program: program.clone(), cause };
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.map_err(|error| command_error(format!("cannot execute: {error}")))?;
    let stdout = child.stdout.take();
    let (read_result, wait_result) = thread::scope(|scope| {
        let waiter = scope.spawn(|| child.wait_with_output());
        let read_result =
            stdout.map_or(Ok(()), |stdout| read(&mut BufReader::with_capacity(1 << 16, stdout)));
        (read_result, waiter.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let output = wait_result.map_err(|error| command_error(error.to_string()))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    match stderr.lines().rfind(|line| !line.is_empty()) {
        Some(last_line) if !output.status.success() => Err(command_error(last_line.to_owned())),
        _ => read_result.map_err(|error| command_error(error.to_string())).and_then(|()| {
            output
                .status
                .success()
                .then_some(())
                .ok_or_else(|| command_error(output.status.to_string()))
        }),
    }
}

/// The string that ends each field of a listing. Some fields hold user-supplied text and Slurm
/// escapes nothing, so it is generated randomly for each listing: no text can contain it and forge
/// another field or record.
pub struct FieldTerminator(String);

/// The last byte of every terminator, so that the reader only needs to scan for this byte.
const LAST_BYTE: u8 = b'~';

impl FieldTerminator {
    pub fn new() -> FieldTerminator {
        let random = RandomState::new().hash_one(());
        let letter = |index: u32| char::from(b'a' + (random / 26u64.pow(index) % 26) as u8);
        FieldTerminator((0..13).map(letter).chain([char::from(LAST_BYTE)]).collect())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Calls `on_record` with every record of `field_count` fields. Fields are joined by NUL, which
    /// Slurm's strings cannot contain.
    pub fn read_records(
        &self,
        input: &mut impl BufRead,
        field_count: usize,
        mut on_record: impl FnMut(&str),
    ) -> io::Result<()> {
        let (mut record, mut fields_read) = (Vec::new(), 0);
        while input.read_until(LAST_BYTE, &mut record)? > 0 {
            if !record.ends_with(self.0.as_bytes()) {
                continue;
            }
            record.truncate(record.len() - self.0.len());
            record.push(0);
            fields_read += 1;
            if fields_read == field_count {
                on_record(&String::from_utf8_lossy(record.trim_ascii_start()));
                record.clear();
                fields_read = 0;
            }
        }
        match record.trim_ascii() {
            [] => Ok(()),
            _ => Err(io::Error::other("the output is not in the requested format")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_records(terminator: &FieldTerminator, text: &str) -> io::Result<Vec<String>> {
        let mut records = Vec::new();
        let push_record = |record: &str| records.push(record.replace('\0', "/"));
        terminator.read_records(&mut text.as_bytes(), 2, push_record).map(|()| records)
    }

    #[test]
    fn field_text_cannot_forge_the_terminator_with_an_earlier_one() {
        let (earlier, terminator) = (FieldTerminator::new().0, FieldTerminator::new());
        let name = format!("x{earlier}\n2{earlier}~|y");
        let listing = format!("1{0}{name}{0}\n3{0}{0}\n", terminator.0);
        assert_eq!(
            parse_records(&terminator, &listing).unwrap(),
            [format!("1/{name}/"), "3//".into()]
        );
    }

    #[test]
    fn truncated_listing_is_an_error() {
        let terminator = FieldTerminator::new();
        assert!(parse_records(&terminator, &format!("1{0}a{0}\n2{0}", terminator.0)).is_err());
    }
}
