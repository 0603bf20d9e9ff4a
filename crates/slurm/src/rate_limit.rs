//! Keeps the daemon's RPCs well inside the allowance that `rl_enable` gives its user, who also needs
//! it for their own commands. Slurm counts for each user, so the limiter is global to the process.

use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crate::read::Config;

/// The daemon's fraction of the user's refill rate.
const RATE_FRACTION: f64 = 1.0 / 3.0;
/// The daemon's fraction of the user's bucket.
const BURST_FRACTION: f64 = 0.5;

/// `None` if the user has no limit.
static BUCKET: Mutex<Option<TokenBucket>> = Mutex::new(None);

struct TokenBucket {
    tokens_per_second: f64,
    capacity: f64,
    /// Negative while commands wait.
    tokens: f64,
    refilled_at: Instant,
}

/// Applies the controller's limit, from which root and `SlurmUser` are exempt.
pub fn configure(config: &Config) {
    let get = |key, default| config.get_parameter("SlurmctldParameters", key).unwrap_or(default);
    let is_limited =
        config.has_item("SlurmctldParameters", "rl_enable") && !config.is_privileged_user();
    let rate = get("rl_refill_rate", 2).max(1) as f64 / get("rl_refill_period", 1).max(1) as f64;
    let capacity = BURST_FRACTION * get("rl_bucket_size", 30) as f64;
    let mut bucket = lock_bucket();
    let (tokens, refilled_at) =
        bucket.as_ref().map_or((capacity, Instant::now()), |it| (it.tokens, it.refilled_at));
    let tokens_per_second = RATE_FRACTION * rate;
    *bucket =
        is_limited.then_some(TokenBucket { tokens_per_second, capacity, tokens, refilled_at });
}

/// If true, optional queries should be omitted.
pub fn is_limited() -> bool {
    lock_bucket().is_some()
}

/// Blocks until the allowance covers the RPCs of `command`.
pub fn wait_for_allowance(command: &Command) {
    let rpc_count = match command.get_program().to_str() {
        Some("scontrol" | "squeue" | "sprio") => 2.0,
        Some("sdiag") => 1.0,
        _ => return,
    };
    let delay = lock_bucket().as_mut().map(|bucket| bucket.take(rpc_count, Instant::now()));
    thread::sleep(delay.unwrap_or_default());
}

fn lock_bucket() -> MutexGuard<'static, Option<TokenBucket>> {
    BUCKET.lock().unwrap_or_else(PoisonError::into_inner)
}

impl TokenBucket {
    /// Returns how long the caller must wait for `count` tokens.
    fn take(&mut self, count: f64, now: Instant) -> Duration {
        let refill = (now - self.refilled_at).as_secs_f64() * self.tokens_per_second;
        self.tokens = (self.tokens + refill).min(self.capacity) - count;
        self.refilled_at = now;
        Duration::from_secs_f64((-self.tokens).max(0.0) / self.tokens_per_second)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_beyond_the_burst_wait_for_the_refill() {
        let now = Instant::now();
        let mut bucket =
            TokenBucket { tokens_per_second: 0.5, capacity: 4.0, tokens: 4.0, refilled_at: now };
        let delays = [0; 4].map(|_| bucket.take(2.0, now).as_secs());
        assert_eq!(delays, [0, 0, 4, 8]);
        assert_eq!(bucket.take(2.0, now + Duration::from_secs(100)), Duration::ZERO);
    }
}
