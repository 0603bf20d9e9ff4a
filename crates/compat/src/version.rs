//! The releases whose commands are emulated.

pub const SLURM_VERSION: &str = "22.05.8";
pub const PBS_VERSION: &str = "20.0.1";
