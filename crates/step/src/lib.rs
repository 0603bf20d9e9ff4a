//! The client with which `srun` and `salloc` run steps in an [`Allocation`]. The public modules
//! are what it shares with the other end of the socket, the local engine's supervisor.

pub mod channel;
mod client;
pub mod messages;
pub mod output;
pub mod pattern;
mod relay;
pub mod signals;
mod streams;
mod terminal;
pub mod wire;

pub use client::{Allocation, ClientOptions, Error, Notice, SOCKET_VARIABLE, Warnings};
pub use messages::{GpuBinding, MAX_TASKS, Request};
pub use streams::Streams;
