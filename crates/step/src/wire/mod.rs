//! The JSON format of the supervisor protocol and journal.
//!
//! Supervisors outlive an upgrade, so the format must not follow the program's own types. Each of
//! those has a [`Wire`] type, whose keys and tags are string literals.
//!
//! | Version | Change |
//! | --- | --- |
//! | 1 | States no version. A peer disconnects on a message that it cannot decode |
//! | 2 | Peers state their versions, and skip a message that they cannot decode |
//!
//! Every version ignores unknown keys. So a new field needs only a default, whereas a new variant
//! needs a new [`PROTOCOL_VERSION`](crate::messages::PROTOCOL_VERSION),
//! and may be sent only to a peer that has stated that version.

mod codec;
mod steps;
mod values;

pub use codec::{Shared, Wire};
pub use values::*;
