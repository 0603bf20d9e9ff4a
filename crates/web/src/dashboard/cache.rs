//! A cached daemon response, shared by all clients. The time to live grows with the fetch time, so
//! the daemon spends at most about a tenth of its time on it, whatever the number of clients.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::error::HttpError;

/// A value whose fetch takes longer than this is refreshed in the background, while clients get the
/// stale value.
const SLOW_FETCH_THRESHOLD: Duration = Duration::from_millis(100);
/// How long after its expiry a stale value may still be served.
const MAX_STALENESS: Duration = Duration::from_secs(30);
/// Once a background refresh has taken this long, callers wait for the daemon, so that a stale
/// value does not hide a hang.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Cached<T>(Arc<Shared<T>>);

struct Shared<T> {
    fetch: Box<dyn Fn() -> Result<T, HttpError> + Send + Sync>,
    min_ttl: Duration,
    entry: Mutex<Option<Entry<T>>>,
}

struct Entry<T> {
    value: Arc<T>,
    expires: Instant,
    was_slow: bool,
    refresh_deadline: Option<Instant>,
}

impl<T> Entry<T> {
    fn allows_stale_use(&self, now: Instant) -> bool {
        self.was_slow
            && now < self.expires + MAX_STALENESS
            && self.refresh_deadline.is_none_or(|deadline| now < deadline)
    }
}

impl<T: Send + Sync + 'static> Cached<T> {
    pub fn new(
        min_ttl: Duration,
        fetch: impl Fn() -> Result<T, HttpError> + Send + Sync + 'static,
    ) -> Cached<T> {
        Cached(Arc::new(Shared { fetch: Box::new(fetch), min_ttl, entry: Mutex::default() }))
    }

    pub fn get(&self) -> Result<Arc<T>, HttpError> {
        let (mut slot, now) = (self.0.lock(), Instant::now());
        match &mut *slot {
            Some(entry) if now < entry.expires => Ok(entry.value.clone()),
            Some(entry) if entry.allows_stale_use(now) => {
                if entry.refresh_deadline.is_none() {
                    entry.refresh_deadline = Some(now + REFRESH_TIMEOUT);
                    let shared = self.0.clone();
                    // On failure the entry is cleared, so the next caller fetches again and gets
                    // the error.
                    thread::spawn(move || {
                        let refreshed = shared.refresh().ok();
                        *shared.lock() = refreshed;
                    });
                }
                Ok(entry.value.clone())
            }
            _ => Ok(slot.insert(self.0.refresh()?).value.clone()),
        }
    }

    /// Returns `None` on error or after `SLOW_FETCH_THRESHOLD`. For optional data: a slow fetch
    /// still fills the cache.
    pub fn get_with_timeout(&self) -> Option<Arc<T>> {
        let ((sender, receiver), cached) = (mpsc::channel(), Cached(self.0.clone()));
        thread::spawn(move || sender.send(cached.get()).is_ok());
        receiver.recv_timeout(SLOW_FETCH_THRESHOLD).ok()?.ok()
    }
}

impl<T> Shared<T> {
    fn lock(&self) -> MutexGuard<'_, Option<Entry<T>>> {
        self.entry.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn refresh(&self) -> Result<Entry<T>, HttpError> {
        let started_at = Instant::now();
        let value = Arc::new((self.fetch)()?);
        let elapsed = started_at.elapsed();
        let expires = Instant::now() + self.min_ttl.max(elapsed * 9);
        Ok(Entry {
            value,
            expires,
            was_slow: elapsed > SLOW_FETCH_THRESHOLD,
            refresh_deadline: None,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[test]
    fn callers_share_one_value_and_errors_are_not_cached() {
        let calls = AtomicU32::new(0);
        let cached = Cached::new(Duration::from_secs(3600), move || {
            let call = calls.fetch_add(1, Ordering::Relaxed);
            if call == 0 { Err(HttpError::bad_request("no".into())) } else { Ok(call) }
        });
        assert!(cached.get().is_err());
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| assert_eq!(*cached.get().unwrap(), 1));
            }
        });
    }

    #[test]
    fn value_is_cached_after_caller_times_out() {
        let (sender, receiver) = mpsc::channel();
        let receiver = Mutex::new(receiver);
        let fetch = move || Ok(receiver.lock().unwrap().recv().unwrap());
        let cached = Cached::new(Duration::from_secs(3600), fetch);
        assert_eq!(cached.get_with_timeout(), None);
        sender.send("late").unwrap();
        assert_eq!(*cached.get().unwrap(), "late");
    }

    #[test]
    fn stale_value_is_not_served_after_refresh_timeout() {
        let fetch = || Err(HttpError::bad_request("no reply".into()));
        let cached = Cached::new(Duration::from_secs(3600), fetch);
        let (value, expires) = (Arc::new("old"), Instant::now());
        let refresh_deadline = Some(expires);
        *cached.0.lock() = Some(Entry { value, expires, was_slow: true, refresh_deadline });
        assert!(cached.get().is_err());
    }

    #[test]
    fn stale_value_is_served_during_slow_refresh() {
        let (sender, receiver) = mpsc::channel();
        let receiver = Mutex::new(receiver);
        let fetch = move || Ok(receiver.lock().unwrap().recv().unwrap());
        let cached = Cached::new(Duration::from_secs(3600), fetch);
        let (value, expires) = (Arc::new("old"), Instant::now());
        *cached.0.lock() = Some(Entry { value, expires, was_slow: true, refresh_deadline: None });
        assert_eq!([*cached.get().unwrap(), *cached.get().unwrap()], ["old", "old"]);
        sender.send("new").unwrap();
        while *cached.get().unwrap() != "new" {
            thread::yield_now();
        }
    }
}
