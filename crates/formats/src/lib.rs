//! Parsers that convert external formats (Slurm syntax, `slurm.conf`, `sacct`, PBS logs, SWF,
//! CSV) to the core's types.

pub mod array;
pub mod constraint;
pub mod dependency;
pub mod duration;
mod error;
pub mod gres;
pub mod import;
pub mod job_id;
pub mod license;
mod pbs;
pub mod sacct;
pub mod slurm_conf;
mod table;
pub mod text;
pub mod trace;

pub use error::ReadError;
