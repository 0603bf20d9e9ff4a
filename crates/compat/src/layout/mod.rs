//! Tables of output fields, and Slurm's two layouts: a [`Format`] as in `squeue`, and a [`Report`]
//! with an underlined heading as in `sacct`.

#[macro_use]
mod field;
mod format;
mod report;

pub use field::{Cell, Field, SortOrder, Tables, format_duration, format_field_names};
pub use format::Format;
pub use report::{Report, Style};
