//! The HTTP server, and a handler for each API call.

mod activity;
mod associations;
mod audit;
mod connection;
mod handlers;
mod history;
mod insight;
mod remote;
mod routes;
mod server;
mod shadow;
mod timeline;

pub use server::serve;
pub use shadow::SharedReportCache;
