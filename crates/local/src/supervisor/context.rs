//! State that is shared by successive jobs of a supervisor.

use super::script::Script;
use super::spawn::Spawner;
use crate::directories::SupervisorDirectories;
use crate::protocol::Report;

pub struct SupervisorContext {
    pub directories: SupervisorDirectories,
    pub spawner: Spawner,
    pub script: Script,
    /// Not yet sent to the daemon.
    pub reports: Vec<Report>,
}
