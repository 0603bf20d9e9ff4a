//! Tells a slow reply from a daemon that is stopped, without a short limit on every reply.

use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use crate::connection::Connection;
use crate::http;

/// How long a connection may be silent before the daemon is probed.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// No call has this path, so every version's HTTP server answers without the scheduling thread.
const PROBE_PATH: &str = "/liveness";

/// A connection whose reads and writes fail with `TimedOut` after `timeout`, or as soon as the
/// daemon does not answer a probe on a second connection.
pub struct MonitoredConnection<'a, F> {
    connection: &'a mut Connection,
    connect: F,
    started_at: Instant,
    timeout: Duration,
}

impl<'a, F: Fn() -> io::Result<Connection>> MonitoredConnection<'a, F> {
    /// With no `timeout`, the connection blocks for as long as the daemon is stopped.
    pub fn new(
        connection: &'a mut Connection,
        timeout: Option<Duration>,
        connect: F,
    ) -> io::Result<Self> {
        connection.set_timeout(timeout.and(Some(PROBE_INTERVAL)))?;
        let timeout = timeout.unwrap_or(Duration::MAX);
        Ok(MonitoredConnection { connection, connect, started_at: Instant::now(), timeout })
    }

    fn retry_while_alive(
        &mut self,
        mut transfer: impl FnMut(&mut Connection) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match transfer(self.connection) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result,
            }
            if self.started_at.elapsed() >= self.timeout || self.is_daemon_unresponsive() {
                let seconds = self.started_at.elapsed().as_secs();
                let message = format!(
                    "no reply in {seconds} s: the daemon is stopped or overloaded, and may still \
                     execute the request"
                );
                return Err(io::Error::new(ErrorKind::TimedOut, message));
            }
        }
    }

    /// Only a timeout counts: if the daemon has exited, the monitored connection reports that.
    fn is_daemon_unresponsive(&self) -> bool {
        let reply = (self.connect)().and_then(|mut probe| {
            let remaining = self.timeout.saturating_sub(self.started_at.elapsed());
            probe.set_timeout(Some(remaining.clamp(Duration::from_millis(1), PROBE_TIMEOUT)))?;
            http::send_post(&mut probe, PROBE_PATH, b"")
        });
        reply
            .is_err_and(|error| matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut))
    }
}

impl<F: Fn() -> io::Result<Connection>> Read for MonitoredConnection<'_, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry_while_alive(|connection| connection.read(buffer))
    }
}

impl<F: Fn() -> io::Result<Connection>> Write for MonitoredConnection<'_, F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry_while_alive(|connection| connection.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
