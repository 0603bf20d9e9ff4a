//! The daemon: one scheduling thread that owns the core, the engine and the store, and an HTTP
//! server in front of it.
//!
//! `state` is that thread's event loop. Engine events go to `jobs`, `reconciler` and `config`; API
//! calls go from `http` through `handle` to `requests`. The core's decisions wait in `dispatcher`
//! until `persistence` has stored them.

mod audit;
mod caller;
mod config;
mod deadlines;
mod dispatcher;
mod error;
mod flexible_defaults;
mod forecast_cache;
mod forecast_worker;
#[cfg(test)]
mod golden;
mod handle;
mod http;
mod instance_lock;
mod jobs;
mod mail;
mod memory;
mod options;
mod owners;
mod persistence;
mod policy_impact;
mod policy_sources;
mod privacy;
mod reconciler;
mod recovery;
mod requester;
mod requests;
mod retention;
mod selection;
mod shadow;
mod startup;
mod state;
mod state_file;
mod status;
mod syncer;
mod timers;
mod view;
mod waiters;

pub use caller::find_missing_references;
pub use options::Options;
pub use policy_sources::read_policy;
pub use slotwise_store::{RestoreSource, Rollback};
pub use startup::serve;
pub use state_file::{RestoreReport, back_up_state, restore_state};
