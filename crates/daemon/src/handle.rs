//! The handle through which request handlers reach the scheduling thread.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, mpsc};

use slotwise_api::{ApiError, Staleness};
use slotwise_engine::SharedHealth;
use slotwise_store::Reader;
use tokio::sync::{oneshot, watch};

use crate::audit::Actor;
use crate::error::to_storage_error;
use crate::http::SharedReportCache;
use crate::state::{Message, State};
use crate::status::find_staleness;

/// Maximum number of idle store connections kept between requests.
const READER_POOL_SIZE: usize = 2;

#[derive(Clone)]
pub struct DaemonHandle(Arc<Shared>);

struct Shared {
    sender: mpsc::Sender<Message>,
    store_path: PathBuf,
    readers: Mutex<Vec<Reader>>,
    /// Changes, to its error if any, when the scheduling thread has ended.
    shutdown: watch::Receiver<Option<String>>,
    engine_name: &'static str,
    health: SharedHealth,
    shadow_reports: SharedReportCache,
}

impl DaemonHandle {
    pub fn new(
        sender: mpsc::Sender<Message>,
        store_path: PathBuf,
        shutdown: watch::Receiver<Option<String>>,
        (engine_name, health): (&'static str, SharedHealth),
    ) -> DaemonHandle {
        let (readers, shadow_reports) = Default::default();
        DaemonHandle(Arc::new(Shared {
            sender,
            store_path,
            readers,
            shutdown,
            engine_name,
            health,
            shadow_reports,
        }))
    }

    pub fn find_staleness(&self) -> Option<Staleness> {
        find_staleness(self.0.engine_name, &self.0.health.get())
    }

    pub fn shadow_reports(&self) -> &SharedReportCache {
        &self.0.shadow_reports
    }

    /// Runs `read_state` on the scheduling thread, after a scheduling cycle. It blocks scheduling,
    /// so do slow work on its return value, such as a clone of [`State::scheduler`].
    pub async fn read<T: Send + 'static>(
        &self,
        read_state: impl FnOnce(&mut State) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let (reply_sender, reply_receiver) = oneshot::channel();
        self.send(Message::Read(Box::new(move |state| {
            if !reply_sender.is_closed() {
                let _ = reply_sender.send(read_state(state));
            }
        })));
        reply_receiver.await.map_err(|_| ApiError::Stopping)
    }

    /// Like [`DaemonHandle::read`], then runs `search` on another thread with a store snapshot
    /// taken when `read_state` ran. A job that ends in between is therefore seen exactly once.
    pub async fn read_with_history<T: Send + 'static, U: Send + 'static>(
        &self,
        read_state: impl FnOnce(&mut State) -> T + Send + 'static,
        search: impl FnOnce(T, &Reader) -> Result<U, ApiError> + Send + 'static,
    ) -> Result<U, ApiError> {
        let pooled = self.lock_readers().pop();
        let reader = pooled
            .map_or_else(|| Reader::open(&self.0.store_path), Ok)
            .map_err(to_storage_error)?;
        let (snapshot, reader) = self
            .read(|state| reader.begin_snapshot().map(|()| (read_state(state), reader)))
            .await?
            .map_err(to_storage_error)?;
        let daemon = self.clone();
        run_blocking(move || {
            let result = search(snapshot, &reader);
            if reader.end_snapshot().is_ok() && daemon.lock_readers().len() < READER_POOL_SIZE {
                daemon.lock_readers().push(reader);
            }
            result
        })
        .await?
    }

    /// Runs `change` on the scheduling thread, before a scheduling cycle. A successful result is
    /// returned only once the change is durable.
    pub async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut State) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let (reply_sender, reply_receiver) = oneshot::channel();
        self.send(Message::Change(Box::new(move |state| match change(state) {
            Ok(value) => {
                state.call_after_sync(Box::new(|sync_result| {
                    drop(reply_sender.send(sync_result.map(|()| value)))
                }));
            }
            error => drop(reply_sender.send(error)),
        })));
        reply_receiver.await.map_err(|_| ApiError::Stopping)?
    }

    /// Like [`DaemonHandle::stop`], and records that the signal `name` was the cause.
    pub async fn stop_on_signal(&self, name: &'static str) {
        self.send(Message::Change(Box::new(move |state| state.record_stop(Actor::Signal(name)))));
        self.stop().await;
    }

    /// Returns when the scheduling thread has ended and another daemon may start.
    pub async fn stop(&self) {
        self.send(Message::Stop);
        self.wait_until_stopped().await;
    }

    pub async fn wait_until_stopped(&self) {
        let _ = self.0.shutdown.clone().changed().await;
    }

    /// Returns the error with which the scheduling thread has ended.
    pub fn get_exit_error(&self) -> Option<String> {
        self.0.shutdown.borrow().clone()
    }

    /// After shutdown the message is dropped, which closes its reply channel.
    fn send(&self, message: Message) {
        let _ = self.0.sender.send(message);
    }

    fn lock_readers(&self) -> std::sync::MutexGuard<'_, Vec<Reader>> {
        self.0.readers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs `work` on the blocking thread pool, so that it does not delay other requests.
pub async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(work).await.map_err(|failure| match failure.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => ApiError::Stopping,
    })
}
