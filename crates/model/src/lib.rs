//! What the daemon, the store and the engines share about a job and its runs. What a job requests
//! from the scheduler is [`slotwise_core::Job`].

mod bytes;
mod health;
mod inheritance;
mod launch;
mod mode;
mod node;
mod owner;
mod run;
mod state;
mod visibility;

use std::time::{SystemTime, UNIX_EPOCH};

pub use bytes::Bytes;
pub use health::{EngineHealth, LeaseRole, LeaseStatus};
pub use inheritance::{Ulimits, read_umask};
pub use launch::*;
pub use mode::Mode;
pub use node::*;
pub use owner::{Owner, UnixIds};
pub use run::*;
pub use state::JobState;
pub use visibility::Visibility;

/// Returns the wall-clock time.
pub fn now() -> slotwise_core::Time {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    slotwise_core::Time(elapsed.as_secs() as i64)
}

/// Escapes the control characters in untrusted `text`, to prevent terminal escape injection.
pub fn escape_control_characters(text: &str) -> std::borrow::Cow<'_, str> {
    let is_printable_ascii =
        text.bytes().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'));
    if is_printable_ascii || !text.contains(char::is_control) {
        return text.into();
    }
    let escape =
        |c: char| if c.is_control() { c.escape_default().collect() } else { c.to_string() };
    text.chars().map(escape).collect::<String>().into()
}
