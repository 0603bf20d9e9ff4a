//! What each API call does on the scheduling thread. Each type borrows only the parts of the daemon
//! that it needs.

pub mod control;
pub mod explain;
mod hypothetical;
pub mod nodes;
pub mod queries;
pub mod submit;
mod update;
pub mod validation;
