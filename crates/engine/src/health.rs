//! An engine's health, shared between its threads and the daemon's. It is not sent as an event,
//! because it must be readable while the engine's threads are blocked.

use std::sync::{Arc, Mutex, PoisonError};

use slotwise_model::EngineHealth;

#[derive(Clone, Default)]
pub struct SharedHealth(Arc<Mutex<EngineHealth>>);

impl SharedHealth {
    pub fn get(&self) -> EngineHealth {
        self.update(|health| health.clone())
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut EngineHealth) -> T) -> T {
        change(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Records an attempt to read the external scheduler, which succeeded if `error` is `None`.
    pub fn record_read(&self, error: Option<String>) {
        self.update(|health| {
            if error.is_none() {
                health.last_read = Some(slotwise_model::now());
            }
            health.read_error = error;
        });
    }
}
