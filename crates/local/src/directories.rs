//! The directories and file paths of supervisors.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use slotwise_api::Home;

/// The directories of one supervisor, or the parent directories of all supervisors.
#[derive(Clone, Debug)]
pub struct SupervisorDirectories {
    /// Mode 0700: accessible only to the daemon's user.
    pub private: PathBuf,
    /// Mode 0711: a job's owner can open a file by name.
    pub public: PathBuf,
}

impl SupervisorDirectories {
    pub fn from_home(home: &Home) -> io::Result<SupervisorDirectories> {
        let private = std::path::absolute(home.state_directory().join("supervisors"))?;
        Ok(SupervisorDirectories { private, public: std::path::absolute(home.dir.join("jobs"))? })
    }

    pub fn join(&self, name: impl AsRef<Path>) -> SupervisorDirectories {
        SupervisorDirectories { private: self.private.join(&name), public: self.public.join(&name) }
    }

    pub fn create(&self) -> io::Result<()> {
        [(&self.private, 0o700), (&self.public, 0o711)].into_iter().try_for_each(|(dir, mode)| {
            let create = || {
                fs::create_dir_all(dir)?;
                fs::set_permissions(dir, Permissions::from_mode(mode))
            };
            create().map_err(|error: io::Error| {
                io::Error::new(error.kind(), format!("cannot create {}: {error}", dir.display()))
            })
        })
    }

    /// Ignores errors, because the next daemon retries the removal.
    pub fn remove(&self) {
        let _ = fs::remove_dir_all(&self.public);
        let _ = fs::remove_dir_all(&self.private);
    }

    /// Returns the directories of each supervisor under these parent directories.
    pub fn list(&self) -> io::Result<Vec<SupervisorDirectories>> {
        fs::read_dir(&self.private)?.map(|entry| Ok(self.join(entry?.file_name()))).collect()
    }

    pub fn find_missing_socket(&self) -> Option<PathBuf> {
        [self.step_socket(), self.control_socket()].into_iter().find(|path| !path.exists())
    }

    pub fn control_socket(&self) -> PathBuf {
        self.private.join("control")
    }

    pub fn journal_path(&self) -> PathBuf {
        self.private.join("ledger")
    }

    pub fn step_socket(&self) -> PathBuf {
        self.public.join("steps")
    }

    pub fn script_path(&self) -> PathBuf {
        self.public.join("slurm_script")
    }

    pub fn node_file_path(&self) -> PathBuf {
        self.public.join("nodes")
    }
}
