//! Administrative operations on a cluster: setup for steering, configuration check and hand-back.

mod check;
mod hand_back;
mod parameters;
mod setup;

pub use check::{CheckStatus, Finding, check_cluster};
pub(crate) use check::{require_steerable, require_watchable};
pub(crate) use hand_back::restore_jobs;
pub use hand_back::{HandBackSummary, hand_back};
pub use setup::{CONF_FILE, LUA_FILE, PROFILE_FILE, Setup};
