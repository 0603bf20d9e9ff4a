//! Builds a job's initial environment.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::unistd::{Uid, User};
use rustix::fs::{MemfdFlags, memfd_create};
use slotwise_api::limits::MAX_ENVIRONMENT_BYTES;
use slotwise_model::Bytes;

use crate::failure::Failure;
use crate::options::{Value, ValueError};

pub type Environment = BTreeMap<OsString, OsString>;

/// Variables that configure the commands. They are exported regardless of `--export`.
const CONFIG_VARIABLES: [&str; 4] =
    ["SLOTWISE_HOME", "SLOTWISE_SYSROOT", "SLURM_CONF", "SLURM_TIME_FORMAT"];

#[derive(Clone, Default)]
pub struct Export {
    pub base: BaseEnvironment,
    /// Each item is `NAME` or `NAME=value`.
    pub explicit: Vec<OsString>,
    /// Whether to start from a login environment, which the other variables override.
    pub login: bool,
    /// The variables of this process that are never exported, unless they are in `explicit`.
    pub excluded: &'static [&'static str],
    /// The variables of `--export-file`, which replace those of this process.
    file_variables: Option<Environment>,
    /// The original value of `--export`, for `SLURM_EXPORT_ENV`.
    raw_value: Option<OsString>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum BaseEnvironment {
    /// The environment of this process.
    #[default]
    All,
    /// The environment of a new login shell.
    Login,
    Empty,
}

impl Export {
    /// Applies the value of Slurm's `--export`. As in `sbatch`, `ALL` overrides the items before it.
    /// Returns those whose value it changes.
    pub fn set(&mut self, list: &OsStr) -> Vec<OsString> {
        let keywords = [
            ("ALL", BaseEnvironment::All),
            ("NONE", BaseEnvironment::Login),
            ("NIL", BaseEnvironment::Empty),
        ];
        let keyword =
            |item: &OsStr| keywords.iter().find(|(word, _)| item.eq_ignore_ascii_case(word));
        self.explicit = split_items(list);
        self.base = self
            .explicit
            .iter()
            .find_map(|item| keyword(item))
            .map_or(BaseEnvironment::Login, |found| found.1);
        let all_index = self.explicit.iter().position(|item| item.eq_ignore_ascii_case("ALL"));
        let differs_from_own = |item: &mut OsString| {
            parse_variable(item.as_bytes())
                .is_some_and(|(name, value)| env::var_os(name).is_some_and(|own| own != value))
        };
        let overridden =
            self.explicit.extract_if(..all_index.unwrap_or(0), differs_from_own).collect();
        self.explicit.retain(|item| keyword(item).is_none());
        self.raw_value = Some(list.to_owned());
        overridden
    }

    /// Reads NUL-separated `NAME=value` entries from `source`: a path, or a descriptor's number.
    pub fn read_file(&mut self, source: Value) -> Result<(), ValueError> {
        let path = match source.parse_number::<u32>() {
            Ok(descriptor @ 3..) => PathBuf::from(format!("/dev/fd/{descriptor}")),
            _ => source.0.into(),
        };
        let mut bytes = Vec::new();
        File::open(&path)
            .and_then(|file| file.take(MAX_ENVIRONMENT_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|cause| format!("{}: {cause}", path.display()))?;
        if bytes.len() > MAX_ENVIRONMENT_BYTES {
            return Err(
                format!("{} is larger than {MAX_ENVIRONMENT_BYTES} bytes", path.display()).into()
            );
        }
        let entries = bytes.split(|byte| *byte == 0).filter_map(parse_variable);
        self.file_variables = Some(entries.collect());
        Ok(())
    }

    /// Builds the environment of a new job. It excludes the `SLURM_*` and `PBS_*` variables of an
    /// enclosing job.
    pub(super) fn build_job_environment(&self) -> Result<Environment, Failure> {
        let needs_login = self.login || self.base == BaseEnvironment::Login;
        let mut environment = if needs_login {
            get_login_environment(PasswdEntry::from_effective_uid())?
        } else {
            Environment::new()
        };
        let in_job = env::var_os("SLURM_JOB_ID").is_some();
        let is_enclosing_job_variable = |name: &OsString| {
            let prefixed = [&b"SLURM_"[..], b"PBS_"].iter().any(|p| name.as_bytes().starts_with(p));
            in_job && prefixed && !CONFIG_VARIABLES.iter().any(|setting| name == setting)
        };
        environment.extend(
            self.get_exported_variables()
                .into_iter()
                .filter(|(name, _)| !is_enclosing_job_variable(name)),
        );
        environment.extend(self.raw_value.clone().map(|list| ("SLURM_EXPORT_ENV".into(), list)));
        Ok(environment)
    }

    /// Returns the exported variables of this process, overridden by the explicit values.
    pub fn get_exported_variables(&self) -> Environment {
        let is_always_exported = |name: &OsString| {
            name.as_bytes().starts_with(b"SLURM_")
                || CONFIG_VARIABLES.iter().any(|setting| name == setting)
        };
        let exports_all = self.base == BaseEnvironment::All && self.file_variables.is_none();
        let inherited = env::vars_os().filter(|(name, _)| exports_all || is_always_exported(name));
        let inherited = inherited.filter(|(name, _)| !self.excluded.iter().any(|it| name == it));
        let inherited = inherited.chain(self.file_variables.clone().unwrap_or_default());
        let explicit = self.explicit.iter().filter_map(|item| {
            parse_variable(item.as_bytes()).or_else(|| Some((item.clone(), env::var_os(item)?)))
        });
        inherited.chain(explicit).collect()
    }
}

/// Splits `list` at unquoted commas, and removes the quotes.
pub fn split_items(list: &OsStr) -> Vec<OsString> {
    let mut items = vec![OsString::new()];
    let mut quote = None;
    for (index, &byte) in list.as_bytes().iter().enumerate() {
        let has_closing_quote = || list.as_bytes()[index + 1..].contains(&byte);
        match (byte, quote, items.last_mut()) {
            (b',', None, _) => items.push(OsString::new()),
            (b'"' | b'\'', None, _) if has_closing_quote() => quote = Some(byte),
            _ if quote == Some(byte) => quote = None,
            (_, _, item) => item.into_iter().for_each(|item| item.push(OsStr::from_bytes(&[byte]))),
        }
    }
    let trimmed = items.iter().map(|item| OsStr::from_bytes(item.as_bytes().trim_ascii_start()));
    trimmed.filter(|item| !item.is_empty()).map(OsStr::to_owned).collect()
}

/// Parses `NAME=value`.
pub fn parse_variable(text: &[u8]) -> Option<(OsString, OsString)> {
    let equals_index = text.iter().position(|byte| *byte == b'=')?;
    Some((
        OsStr::from_bytes(&text[..equals_index]).into(),
        OsStr::from_bytes(&text[equals_index + 1..]).into(),
    ))
}

pub fn encode_environment(environment: Environment) -> Vec<Bytes> {
    let encode_entry =
        |(name, value): (OsString, OsString)| [name, value].join(OsStr::new("=")).into();
    environment.into_iter().map(encode_entry).collect()
}

/// The caller's entry in the password database. Environment variables are not used, because under
/// `sudo -E` they describe another user.
pub struct PasswdEntry {
    pub name: OsString,
    pub home: PathBuf,
    pub shell: OsString,
}

impl PasswdEntry {
    pub fn from_effective_uid() -> PasswdEntry {
        let uid = Uid::effective();
        let (name, home, shell) = match User::from_uid(uid) {
            Ok(Some(user)) => (user.name, user.dir, user.shell),
            _ => (uid.to_string(), env::home_dir().unwrap_or_else(|| "/".into()), PathBuf::new()),
        };
        let is_login_shell =
            shell.file_name().is_some_and(|name| name != "nologin" && name != "false");
        let shell = if is_login_shell { shell.into() } else { "/bin/sh".into() };
        PasswdEntry { name: name.into(), home, shell }
    }
}

/// Returns the environment of the user's login shell, with the Slotwise commands kept on `PATH`.
fn get_login_environment(
    PasswdEntry { name, home, shell }: PasswdEntry,
) -> Result<Environment, Failure> {
    let initial = [
        ("USER", name.clone()),
        ("LOGNAME", name),
        ("HOME", home.into()),
        ("SHELL", shell.clone()),
        ("PATH", "/usr/local/bin:/usr/bin:/bin".into()),
    ];
    // These defaults remain if the profile never returns, for example if it ends with `exec zsh`.
    let mut environment: Environment = initial.map(|(name, value)| (name.into(), value)).into();
    let output = capture_shell_environment(shell.as_ref(), &environment).map_err(|cause| {
        Failure::Error(format!("cannot run {} for its variables: {cause}", shell.display()))
    })?;
    environment.extend(output.split(|byte| *byte == 0).skip(1).filter_map(parse_variable));
    let path = environment.entry("PATH".into()).or_default();
    if let Some(links) =
        find_link_directory().filter(|links| env::split_paths(path).all(|dir| dir != *links))
    {
        *path = [links.as_os_str(), path].join(OsStr::new(":"));
    }
    Ok(environment)
}

/// Runs a login shell. Returns the profile's output followed by each variable, all NUL-terminated.
fn capture_shell_environment(shell: &Path, initial: &Environment) -> io::Result<Vec<u8>> {
    // Use a memfd: a background process started by the profile would keep a pipe open indefinitely.
    let mut file = File::from(memfd_create("login", MemfdFlags::CLOEXEC)?);
    let mut command = Command::new(shell);
    // A leading dash in `argv[0]` requests a login shell portably; tcsh rejects `-l` together with
    // `-c`.
    command.arg0(OsString::from_iter(["-".as_ref(), shell.file_name().unwrap_or_default()]));
    command.args(["-c", r"printf '\0'; env -0"]).env_clear().envs(initial);
    command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(Stdio::null()).status()?;
    let mut output = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut output)?;
    Ok(output)
}

fn find_link_directory() -> Option<PathBuf> {
    let program = env::current_exe().ok()?;
    let has_links =
        |dir: &PathBuf| dir.join("srun").canonicalize().is_ok_and(|target| target == program);
    env::split_paths(&env::var_os("PATH")?).find(has_links)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run_login_with_profile(profile: &str) -> Environment {
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join(".profile"), profile).unwrap();
        get_login_environment(PasswdEntry {
            name: "ada".into(),
            home: home.path().into(),
            shell: "/bin/sh".into(),
        })
        .unwrap()
    }

    #[test]
    fn profile_output_and_background_processes_are_ignored() {
        let background_loop = "while [ -d $HOME ]; do sleep 0.1; done &";
        let environment =
            run_login_with_profile(&format!("echo B=2; export A=1; {background_loop}"));
        assert_eq!(
            [environment.get(OsStr::new("A")), environment.get(OsStr::new("B"))],
            [Some(&"1".into()), None]
        );
    }

    #[test]
    fn profile_that_calls_exec_keeps_default_path() {
        let environment = run_login_with_profile("exec true");
        assert!(
            env::split_paths(&environment[OsStr::new("PATH")])
                .any(|dir| dir == Path::new("/usr/bin"))
        );
    }
}
