//! The pending and running jobs. [`Jobs`] keeps the scheduling core and the job records consistent.

mod caches;
mod core_sync;
mod event;
mod id_allocator;
mod import;
mod lifecycle;
mod records;
mod table;
mod termination;

pub use core_sync::{build_core_run, clear_unknown_account_and_qos};
pub use event::JobEvent;
pub use lifecycle::{Jobs, NewJob};
pub use records::{get_first_job_ref, get_run_id, resolve_job_ref};
pub use table::JobTable;
pub use termination::get_start_refusal;
