//! The lock that allows only one daemon per home directory.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use slotwise_api::{Home, with_short_path};
use tokio::net::UnixListener;

use crate::options::Options;

/// A daemon that was just killed may hold the lock, and even the socket, for this long.
const EXIT_GRACE_PERIOD: Duration = Duration::from_millis(300);
/// How long to wait for the lock while its holder accepts no connections, as during start-up or
/// shutdown.
const LOCK_TIMEOUT: Duration = Duration::from_secs(20);

/// Dropping it removes the socket, then releases the lock.
pub struct InstanceLock {
    socket: PathBuf,
    _lock: File,
}

impl InstanceLock {
    pub fn acquire(options: &Options) -> anyhow::Result<InstanceLock> {
        InstanceLock::acquire_for_home(&options.home, options.site)
    }

    pub fn acquire_for_home(home: &Home, is_site: bool) -> anyhow::Result<InstanceLock> {
        let dir = home.dir.display();
        DirBuilder::new()
            .recursive(true)
            .mode(if is_site { 0o755 } else { 0o700 })
            .create(&home.dir)
            .with_context(|| format!("cannot create {dir}"))?;
        let mode = check_ownership(&home.dir)?;
        if is_site {
            // Anyone with write access could install a policy with a prolog.
            ensure!(mode & 0o022 == 0, "others may write to {dir}: run `chmod go-w` on it");
            fs::set_permissions(&home.dir, Permissions::from_mode(mode | 0o011))?;
        }
        DirBuilder::new().recursive(true).mode(0o700).create(home.state_directory())?;
        check_ownership(&home.state_directory())?;
        fs::set_permissions(home.state_directory(), Permissions::from_mode(0o700))?;

        let lock = File::create(home.state_directory().join("lock"))?;
        let accepts_connections =
            || with_short_path(&home.socket_path(), |path| UnixStream::connect(path)).is_ok();
        let started_at = Instant::now();
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(InstanceLock { socket: home.socket_path(), _lock: lock }),
                Err(TryLockError::Error(cause)) => bail!("cannot lock {dir}: {cause}"),
                Err(TryLockError::WouldBlock) => {}
            }
            let waited = started_at.elapsed();
            if waited > LOCK_TIMEOUT || (waited > EXIT_GRACE_PERIOD && accepts_connections()) {
                bail!("a daemon is already running in {dir}; `slotwise stop` ends it");
            }
            thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn listen(&self, options: &Options) -> anyhow::Result<UnixListener> {
        let command_file = options.home.command_file_path();
        match &options.command {
            // Skip an unchanged file, because rewriting it would fail on a full disk.
            Some(command) if fs::read_to_string(&command_file).is_ok_and(|old| old == *command) => {
            }
            Some(command) => fs::write(&command_file, command)?,
            None => remove_if_exists(&command_file)?,
        }
        let mode = Permissions::from_mode(if options.site { 0o666 } else { 0o600 });
        // Bind to a temporary path and rename, so that the socket appears only when it is listening
        // and has its mode.
        let temporary_path = self.socket.with_extension("new");
        remove_if_exists(&temporary_path)
            .and_then(|()| with_short_path(&temporary_path, |path| UnixListener::bind(path)))
            .and_then(|listener| {
                fs::set_permissions(&temporary_path, mode)?;
                fs::rename(&temporary_path, &self.socket)?;
                Ok(listener)
            })
            .with_context(|| format!("cannot listen on {}", self.socket.display()))
    }
}

impl Drop for InstanceLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.socket);
    }
}

/// Checks that the effective user owns `directory`, and returns its mode.
fn check_ownership(directory: &Path) -> anyhow::Result<u32> {
    let file_metadata = fs::metadata(directory)?;
    let is_owned = file_metadata.uid() == rustix::process::geteuid().as_raw();
    ensure!(
        is_owned,
        "{} belongs to another user, uid {}",
        directory.display(),
        file_metadata.uid()
    );
    Ok(file_metadata.mode())
}

fn remove_if_exists(file: &Path) -> io::Result<()> {
    match fs::remove_file(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
