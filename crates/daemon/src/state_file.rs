//! Opens, backs up and restores a home's state file, and says how to recover from a damaged one.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use slotwise_api::{Home, HomeKind};
use slotwise_store::{Damage, Error, RestoreSource, Rollback, StagedRestore, Store};
use tracing::warn;

use crate::instance_lock::InstanceLock;

/// The result of [`restore_state`].
pub struct RestoreReport {
    pub record_count: u32,
    pub rollback: Option<Rollback>,
    /// The new path of the previous state file, if there was one.
    pub replaced: Option<PathBuf>,
}

pub fn open_store(path: &Path) -> anyhow::Result<Store> {
    let store = Store::open(path).map_err(|error| describe_open_error(path, &error))?;
    if let Some(Rollback { held_count, next_id, .. }) = store.get_rollback() {
        warn!(
            path = %path.display(), held_count, %next_id,
            "the state file was replaced with an older copy, so its pending jobs are on hold"
        );
    }
    Ok(store)
}

/// Names the file at `path` and, if it is damaged, the way to recover.
pub fn describe_open_error(path: &Path, error: &Error) -> anyhow::Error {
    let advice = match error {
        Error::Damaged(Damage::Outdated) => format!(
            "To go on from it, run `slotwise restore {}`; or restore a newer backup.",
            shell_words::quote(&path.to_string_lossy())
        ),
        Error::Damaged(Damage::Missing | Damage::Empty) | Error::WrongApplicationId => {
            "To recover, run `slotwise restore BACKUP`. With no backup, \
             `slotwise restore --empty` starts with no jobs and no history."
                .into()
        }
        _ if error.is_damage() => "To recover, run `slotwise restore BACKUP`. With no backup, \
             `slotwise restore --salvage` keeps what is still readable."
            .into(),
        _ => return anyhow!("cannot open {}: {error}", path.display()),
    };
    anyhow!("cannot open {}: {error}\nRunning jobs are not affected. {advice}", path.display())
}

/// Writes a snapshot of the state file to the new file `destination`, whether or not a daemon runs.
pub fn back_up_state(home: &Home, destination: &Path) -> anyhow::Result<()> {
    let path = home.state_file_path();
    path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
    slotwise_store::write_backup(&path, destination).map_err(|error| match error.is_damage() {
        true => describe_open_error(&path, &error),
        false => anyhow!("cannot back up {} to {}: {error}", path.display(), destination.display()),
    })
}

/// Replaces the state file. Fails while a daemon runs.
pub fn restore_state(home: &Home, source: RestoreSource) -> anyhow::Result<RestoreReport> {
    let _lock = InstanceLock::acquire_for_home(home, home.kind == HomeKind::Site)?;
    let path = home.state_file_path();
    let staged = StagedRestore::prepare(source, &path).map_err(|error| match source {
        RestoreSource::Backup(backup) => anyhow!("cannot restore {}: {error}", backup.display()),
        RestoreSource::Salvage => anyhow!(
            "cannot salvage {}: {error}; `slotwise restore --empty` starts with no jobs and no history",
            path.display()
        ),
        RestoreSource::Empty => anyhow!("cannot replace {}: {error}", path.display()),
    })?;
    let record_count = staged.get_record_count();
    let replaced = find_unused_path(&home.state_directory());
    let rollback =
        staged.install(&replaced).with_context(|| format!("cannot replace {}", path.display()))?;
    Ok(RestoreReport { record_count, rollback, replaced: replaced.exists().then_some(replaced) })
}

fn find_unused_path(directory: &Path) -> PathBuf {
    let build_path = |number: u32, suffix| directory.join(format!("replaced-{number}.db{suffix}"));
    // The log of a deleted database is kept too.
    let is_unused = |number: &u32| ["", "-wal"].iter().all(|it| !build_path(*number, *it).exists());
    build_path((1..).find(is_unused).unwrap_or_default(), "")
}
