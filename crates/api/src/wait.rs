//! Waits for a job: with a long poll, or by polling if the user has too many long polls open.

use std::thread;
use std::time::{Duration as StdDuration, Instant};

use slotwise_core::Duration;

use crate::{ApiError, Client, ClientError, JobView, WaitForJob, WaitTarget};

const MIN_POLL_INTERVAL: StdDuration = StdDuration::from_millis(500);
const MAX_POLL_INTERVAL: StdDuration = StdDuration::from_secs(8);

impl Client {
    /// Like calling `request`, but never fails because of the user's connection limit.
    pub fn wait_for_job(&mut self, request: &WaitForJob) -> Result<JobView, ClientError> {
        let (started_at, mut interval) = (Instant::now(), MIN_POLL_INTERVAL);
        let get_remaining = || {
            let elapsed = started_at.elapsed().as_secs() as i64;
            request.timeout.map(|timeout| Duration(timeout.0.saturating_sub(elapsed).max(0)))
        };
        loop {
            if let Some(view) = self.call_if_admitted(request, get_remaining())? {
                return Ok(view);
            }
            if let Some(view) = self.call_if_admitted(request, Some(Duration::ZERO))?
                && has_reached(&view, request.until)
            {
                return Ok(view);
            }
            self.disconnect();
            thread::sleep(interval);
            interval = (interval * 2).min(MAX_POLL_INTERVAL);
        }
    }

    fn call_if_admitted(
        &mut self,
        request: &WaitForJob,
        timeout: Option<Duration>,
    ) -> Result<Option<JobView>, ClientError> {
        match self.call(&WaitForJob { timeout, ..*request }) {
            Err(ClientError::Api(ApiError::TooManyConnections(_))) => Ok(None),
            result => result.map(Some),
        }
    }
}

fn has_reached(view: &JobView, target: WaitTarget) -> bool {
    let accepts_steps = view.run.as_ref().is_some_and(|run| run.devices.step_socket.is_some());
    view.state.has_ended() || (target == WaitTarget::Start && accepts_steps)
}
