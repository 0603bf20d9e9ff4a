//! The trait that every API call implements.

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use slotwise_core::Duration;

pub trait Call: Serialize + DeserializeOwned + JsonSchema + Send + 'static {
    type Reply: Serialize + DeserializeOwned + JsonSchema + Send + 'static;
    const PATH: &'static str;
    const EFFECT: Effect;

    /// How long the daemon may withhold the reply while it waits for an event. Zero unless the call
    /// is a long poll.
    fn long_poll_timeout(&self) -> Duration {
        Duration::ZERO
    }
}

/// The side effect of a call, which determines whether a client may retry it after a lost reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    ReadOnly,
    /// Repeating the call has no further effect.
    Idempotent,
    NonIdempotent,
}

pub(crate) trait CallVisitor {
    fn visit<C: Call>(&mut self);
}
