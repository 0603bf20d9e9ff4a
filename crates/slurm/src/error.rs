//! The error type of the Slurm engine and its administrative commands.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{program}: {cause}")]
    Command { program: String, cause: String },
    #[error("{0}")]
    Unsupported(String),
    #[error(
        "another Slotwise daemon steers this cluster: it holds the reservation {0}. Stop that \
         daemon, start this one with --standby, or run `slotwise slurm hand-back`"
    )]
    GateConflict(slotwise_core::Name),
    #[error("this daemon has no confirmed lease on the gate, so it may not change Slurm")]
    Fenced,
    #[error("{}: {cause}", path.display())]
    File { path: std::path::PathBuf, cause: std::io::Error },
}
