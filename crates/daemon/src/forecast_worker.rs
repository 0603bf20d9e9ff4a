//! Background task that repeatedly forecasts the whole queue, off the scheduling thread.

use std::time::{Duration, Instant};

use slotwise_api::ApiError;
use slotwise_core::insight::Forecaster;
use tokio::time::{sleep, timeout};

use crate::forecast_cache::{ForecastEvent, ForecastInput, ForecastResult};
use crate::handle::{DaemonHandle, run_blocking};
use crate::memory;
use crate::state::State;

/// Unless a request is waiting, the pause before a forecast run is this multiple of the previous
/// run's duration. This limits forecasting to 5% of one core.
const PAUSE_FACTOR: u32 = 19;
const MIN_PAUSE: Duration = Duration::from_secs(1);
/// Interval between forecast runs while the state does not change.
const IDLE_REFRESH_INTERVAL: Duration = Duration::from_secs(60);

/// Runs until the daemon stops.
pub async fn run_forecast_loop(daemon: DaemonHandle) -> Result<(), ApiError> {
    let read_state = |state: &mut State| {
        (state.forecasts().notifiers().clone(), state.forecasts().latest_result().clone())
    };
    let (notifiers, initial_result) = daemon.read(read_state).await?;
    let mut forecaster = Forecaster::from(initial_result.model.clone());
    let mut pause = MIN_PAUSE;
    loop {
        let is_due = async {
            sleep(pause).await;
            timeout(IDLE_REFRESH_INTERVAL, notifiers.changed.notified()).await
        };
        tokio::select! {
            _ = is_due => {}
            () = notifiers.requested.notified() => {}
        }
        let mut input = daemon.read(State::take_forecast_input).await?;
        let waiters = std::mem::take(&mut input.waiters);
        let result;
        (result, forecaster) =
            run_blocking(move || (compute_forecasts(&mut forecaster, input), forecaster)).await?;
        pause = MIN_PAUSE.max(result.elapsed * PAUSE_FACTOR);
        let previous_result = daemon.read(|state| state.publish_forecast(result)).await?;
        drop(waiters);
        let free_memory = move || {
            drop(previous_result);
            memory::trim_heaps();
        };
        run_blocking(free_memory).await?;
    }
}

fn compute_forecasts(
    forecaster: &mut Forecaster,
    ForecastInput { events, core, version, .. }: ForecastInput,
) -> ForecastResult {
    let started_at = Instant::now();
    for event in events {
        match event {
            ForecastEvent::Arrived(job) => forecaster.record_arrival(&job),
            ForecastEvent::Started(job, start) => forecaster.record_start(job, start),
            ForecastEvent::Invalidated(job) => forecaster.discard_forecast(job),
        }
    }
    let forecasts = core.map(|core| forecaster.model().forecast_all(&core)).unwrap_or_default();
    forecaster.register_forecasts(&forecasts);
    ForecastResult {
        forecasts,
        model: forecaster.model().clone(),
        version,
        elapsed: started_at.elapsed(),
    }
}
