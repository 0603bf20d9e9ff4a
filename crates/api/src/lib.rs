//! The daemon's API types, and a blocking client that starts fast enough for each `sbatch` process.
//! Every call is a `POST` of JSON to [`Call::PATH`]. The response is JSON: the call's
//! [`Call::Reply`] with status 200, or else an [`ApiError`].

mod activity;
mod audit;
mod call;
mod calls;
mod client;
mod cluster;
mod connection;
mod endpoints;
mod error;
mod home;
mod http;
mod insight;
pub mod limits;
mod liveness;
pub mod munge;
mod openapi;
mod series;
mod shadow;
mod staleness;
mod view;
mod wait;

pub use activity::*;
pub use audit::*;
pub use call::{Call, Effect};
pub use calls::*;
pub use client::{Client, ClientError};
pub use cluster::*;
pub use error::ApiError;
pub use home::{Home, HomeKind, resolve_system_path, with_short_path};
pub use insight::*;
pub use openapi::build_openapi_document;
pub use series::{Grid, TimeSeries, WaitStatistics};
pub use shadow::*;
pub use staleness::Staleness;
pub use view::*;
