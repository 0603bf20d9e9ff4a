//! The locations of a daemon's socket and state, and the rules for starting a daemon automatically.

use std::env;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const SITE_HOME: &str = "var/lib/slotwise";
const SITE_CONFIG: &str = "etc/slotwise/slotwise.toml";
const SITE_SERVER: &str = "etc/slotwise/server";
const SLURM_CONFIGS: [&str; 4] = [
    "etc/slurm/slurm.conf",
    "etc/slurm-llnl/slurm.conf",
    "usr/local/etc/slurm.conf",
    "run/slurm/conf/slurm.conf",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Home {
    pub dir: PathBuf,
    /// The policy file, which may not exist.
    pub config: PathBuf,
    pub kind: HomeKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HomeKind {
    /// Named by `SLOTWISE_HOME`.
    Explicit,
    Site,
    Personal,
}

impl Home {
    /// Returns the first that applies: `SLOTWISE_HOME`, the installed site daemon's home, the
    /// user's personal home.
    pub fn discover() -> io::Result<Home> {
        let home = Home::discover_site()?;
        if home.kind == HomeKind::Explicit || home.dir.exists() || home.config.exists() {
            return Ok(home);
        }
        // The host name keeps the queues of machines that share a home directory separate.
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Ok(Home {
            dir: resolve_xdg_directory("XDG_STATE_HOME", ".local/state")?.join(host),
            config: resolve_xdg_directory("XDG_CONFIG_HOME", ".config")?.join("slotwise.toml"),
            kind: HomeKind::Personal,
        })
    }

    /// Returns `SLOTWISE_HOME` if it is set, and otherwise the site daemon's home.
    pub fn discover_site() -> io::Result<Home> {
        Ok(match get_env_path("SLOTWISE_HOME") {
            Some(dir) => Home::from_directory(std::path::absolute(dir)?),
            None => Home {
                dir: resolve_system_path(SITE_HOME),
                config: resolve_system_path(SITE_CONFIG),
                kind: HomeKind::Site,
            },
        })
    }

    pub fn from_directory(dir: PathBuf) -> Home {
        Home { config: dir.join("slotwise.toml"), dir, kind: HomeKind::Explicit }
    }

    pub fn socket_path(&self) -> PathBuf {
        self.dir.join("socket")
    }

    /// Returns the `HOST:PORT` of a remote daemon: `SLOTWISE_SERVER`, or else the content of the
    /// site's server file. The file is ignored if `SLOTWISE_HOME` is set or a local socket exists.
    pub fn find_server_address(&self) -> Option<String> {
        let may_be_remote = || self.kind != HomeKind::Explicit && !self.socket_path().exists();
        let read_site_server = || {
            may_be_remote().then(|| fs::read_to_string(resolve_system_path(SITE_SERVER)).ok())?
        };
        let address = env::var("SLOTWISE_SERVER").ok().or_else(read_site_server)?;
        Some(address.trim().to_owned()).filter(|server| !server.is_empty())
    }

    /// The state directory, readable only by the daemon's user.
    pub fn state_directory(&self) -> PathBuf {
        self.dir.join("state")
    }

    /// The database of jobs, history and usage.
    pub fn state_file_path(&self) -> PathBuf {
        self.state_directory().join("slotwise.db")
    }

    /// The file that receives the standard error of an automatically started daemon.
    pub fn log_path(&self) -> PathBuf {
        self.dir.join("daemon.log")
    }

    /// The file that stores the command line of a daemon that was started with options. A daemon
    /// started without those options would treat the same jobs differently.
    pub fn command_file_path(&self) -> PathBuf {
        self.dir.join("started-with")
    }

    /// If a command must not start a daemon in this home, returns a message with the reason and the
    /// alternative.
    pub fn find_auto_start_blocker(&self) -> Option<String> {
        let dir = self.dir.display();
        if self.kind == HomeKind::Site {
            return Some(
                "this machine has a site daemon, and it is not running: ask an administrator to \
                 start it (systemctl start slotwise)"
                    .into(),
            );
        }
        if let Ok(command) = fs::read_to_string(self.command_file_path()) {
            return Some(format!("the daemon of {dir} is not running: start it with `{command}`"));
        }
        let uid = rustix::process::geteuid().as_raw();
        if fs::metadata(&self.dir).is_ok_and(|dir| dir.uid() != uid) {
            return Some(format!("no daemon runs in {dir}, which belongs to another user"));
        }
        let slurm_config_path = find_slurm_config().filter(|_| self.kind == HomeKind::Personal)?;
        Some(format!(
            "this machine belongs to a Slurm cluster ({}), so no personal daemon was started: use \
             Slurm's own commands, or set SLOTWISE_HOME to a directory for a private queue",
            slurm_config_path.display()
        ))
    }
}

/// Calls `open` with a path to `socket` that fits in the 108 bytes of `sun_path`.
pub fn with_short_path<T>(
    socket: &Path,
    open: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    match (socket.parent(), socket.file_name()) {
        (Some(dir), Some(name)) if socket.as_os_str().len() >= 108 => {
            use rustix::fs::{Mode, OFlags};
            let dir =
                File::from(rustix::fs::open(dir, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
            open(&Path::new("/proc/self/fd").join(dir.as_raw_fd().to_string()).join(name))
        }
        _ => open(socket),
    }
}

fn find_slurm_config() -> Option<PathBuf> {
    get_env_path("SLURM_CONF")
        .into_iter()
        .chain(SLURM_CONFIGS.map(resolve_system_path))
        .find(|path| path.exists())
}

/// Resolves `path` against `SLOTWISE_SYSROOT`, or against `/` if that is unset.
pub fn resolve_system_path(path: &str) -> PathBuf {
    get_env_path("SLOTWISE_SYSROOT").unwrap_or_else(|| "/".into()).join(path)
}

fn resolve_xdg_directory(name: &str, default_path: &str) -> io::Result<PathBuf> {
    let base = get_env_path(name).filter(|dir| dir.is_absolute());
    let base = base.or_else(|| Some(env::home_dir()?.join(default_path)));
    let missing_home_error =
        || io::Error::other("this user has no home directory: set SLOTWISE_HOME");
    Ok(base.ok_or_else(missing_home_error)?.join("slotwise"))
}

fn get_env_path(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
