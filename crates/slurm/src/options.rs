//! The options of the Slurm engine.

use std::path::PathBuf;

pub struct Options {
    /// The daemon's state directory, which it has locked.
    pub state_dir: PathBuf,
    pub steer: bool,
    /// Steer only once no other daemon does. Requires `steer`.
    pub standby: bool,
}
