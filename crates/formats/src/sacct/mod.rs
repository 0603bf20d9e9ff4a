//! Parsers for `sacct` output, and for `sacctmgr`'s events and reservations.
//! [`trace::read`](crate::trace::read) detects the format.

mod alignment;
mod calendar;
mod columns;
mod json;
mod record;
mod rows;
mod timestamp;

pub use calendar::{EVENT_COLUMNS, RESERVATION_COLUMNS, read_outages, read_reservations};
pub(crate) use columns::NAMES;
pub(crate) use json::read_json;
pub use record::AccountingRecord;
pub(crate) use rows::read_table;
pub use timestamp::{DateOrder, TimestampParser};

/// The `sacct --format` argument for an export. `Constraints` and `JobName` may contain the
/// separator, so they are not adjacent.
pub const COLUMNS: &str = "JobID,User,Account,QOS,Partition,Reservation,Constraints,State,Submit,\
                           Eligible,Start,End,ElapsedRaw,Suspended,TimelimitRaw,ReqTRES,AllocTRES,NodeList,JobName";

pub fn format_export_hint() -> String {
    format!(
        "This exports all that replay needs:\n  SLURM_TIME_FORMAT=%s sacct --allusers --allocations \
         --duplicates --parsable2 --starttime now-90days --format {COLUMNS}"
    )
}

#[cfg(test)]
mod tests;
