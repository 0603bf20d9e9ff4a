//! The blocking client: connects to the daemon, starts a personal daemon if needed, and retries
//! idempotent calls.

use std::fs::{self, DirBuilder, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use crate::connection::{Connection, connect_unix};
use crate::liveness::MonitoredConnection;
use crate::{ApiError, Call, Effect, Home, Staleness, Submit, Submitted, http, with_short_path};

/// Timeout for a response from a daemon that answers liveness probes, and for its startup.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a call tries to reconnect after losing its response.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a call waits for the user's connection count to fall below its limit. Submissions wait
/// longer, because scripts send thousands at once.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(3);
const SUBMISSION_ADMISSION_TIMEOUT: Duration = Duration::from_secs(120);
const ADMISSION_RETRY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(transparent)]
    Api(#[from] ApiError),
    /// No daemon is listening, and none was started. The request was not sent.
    #[error("{0}")]
    NotRunning(String),
    #[error("cannot reach the daemon at {address}: {cause}")]
    Unreachable { address: String, cause: io::Error },
    #[error("cannot parse the daemon's reply (client and daemon versions may differ): {0}")]
    InvalidResponse(String),
}

/// A client that connects on its first call and reuses the connection.
pub struct Client {
    home: Home,
    /// The `HOST:PORT` of a daemon on another machine.
    server: Option<String>,
    auto_start: bool,
    stream: Option<Connection>,
    response_timeout: Duration,
    warns_of_stale_data: bool,
    staleness: Option<Staleness>,
}

impl Client {
    /// Creates a command's client, for the daemon that `Home::discover` finds. It warns on standard
    /// error of the first reply from stale data.
    pub fn discover() -> Result<Client, ClientError> {
        Home::discover()
            .map(|home| Client { warns_of_stale_data: true, ..Client::new(home) })
            .map_err(|error| ClientError::NotRunning(error.to_string()))
    }

    pub fn new(home: Home) -> Client {
        Client {
            server: home.find_server_address(),
            home,
            auto_start: true,
            stream: None,
            response_timeout: RESPONSE_TIMEOUT,
            warns_of_stale_data: false,
            staleness: None,
        }
    }

    /// Disables starting a personal daemon.
    pub fn without_auto_start(self) -> Client {
        Client { auto_start: false, ..self }
    }

    pub fn with_timeout(self, response_timeout: Duration) -> Client {
        Client { response_timeout, ..self }
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    /// Set if the last reply was computed from stale data.
    pub fn staleness(&self) -> Option<&Staleness> {
        self.staleness.as_ref()
    }

    /// Submits with an idempotency token, so that a retry after a lost reply cannot queue the job
    /// twice.
    pub fn submit(&mut self, mut submit: Submit) -> Result<Submitted, ClientError> {
        // The timestamp prefix makes inserts into the daemon's token index append-only.
        let timestamp_micros = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        let generate_token =
            || format!("{timestamp_micros:014x}{:016x}", RandomState::new().hash_one(0));
        submit.token.get_or_insert_with(generate_token);
        self.call(&submit)
    }

    pub fn call<C: Call>(&mut self, call: &C) -> Result<C::Reply, ClientError> {
        let to_invalid_response =
            |error: serde_json::Error| ClientError::InvalidResponse(error.to_string());
        let body = serde_json::to_vec(call).map_err(to_invalid_response)?;
        let long_poll_timeout = call.long_poll_timeout();
        let mut response = self.send_request::<C>(&body, long_poll_timeout)?;
        // The daemon has not executed a request that it rejects with 429, so any may be repeated.
        let is_submission = C::PATH == Submit::PATH;
        let deadline = Instant::now()
            + if is_submission { SUBMISSION_ADMISSION_TIMEOUT } else { ADMISSION_TIMEOUT };
        while response.status == 429 && long_poll_timeout.0 <= 0 && Instant::now() < deadline {
            thread::sleep(ADMISSION_RETRY_INTERVAL);
            response = self.send_request::<C>(&body, long_poll_timeout)?;
        }
        self.staleness = response.staleness;
        if let Some(staleness) = &self.staleness
            && std::mem::take(&mut self.warns_of_stale_data)
        {
            eprintln!("slotwise: warning: {staleness}");
        }
        if response.status == 200 {
            return serde_json::from_slice(&response.body).map_err(to_invalid_response);
        }
        Err(match serde_json::from_slice(&response.body) {
            Ok(error) => ClientError::Api(error),
            Err(_) => {
                ClientError::InvalidResponse(format!("status {} for {}", response.status, C::PATH))
            }
        })
    }

    pub(crate) fn disconnect(&mut self) {
        self.stream = None;
    }

    fn send_request<C: Call>(
        &mut self,
        body: &[u8],
        long_poll_timeout: slotwise_core::Duration,
    ) -> Result<http::Response, ClientError> {
        let effect = C::EFFECT;
        // The daemon closes idle connections, so only a call that can be retried reuses one.
        let mut stream = match self.stream.take().filter(|_| effect != Effect::NonIdempotent) {
            Some(stream) => stream,
            None => self.connect_or_start()?,
        };
        let is_long_poll = long_poll_timeout.0 > 0;
        let timeout = (long_poll_timeout != slotwise_core::Duration::MAX).then(|| {
            self.response_timeout + Duration::from_secs(long_poll_timeout.0.max(0) as u64)
        });
        let mut deadline = None;
        loop {
            let result = MonitoredConnection::new(&mut stream, timeout, || self.connect())
                .and_then(|mut monitored| http::send_post(&mut monitored, C::PATH, body));
            let cause = match result {
                Ok(response) if response.status == 503 && effect != Effect::NonIdempotent => {
                    io::Error::other(ApiError::Stopping)
                }
                Ok(response) => {
                    self.stream = (response.status != 429).then_some(stream);
                    return Ok(response);
                }
                Err(cause) if cause.kind() == ErrorKind::TimedOut => {
                    return Err(self.build_unreachable_error(cause));
                }
                Err(cause) => cause,
            };
            // A long poll resets the deadline on each failure, so it survives any number of
            // restarts.
            deadline =
                deadline.filter(|_| !is_long_poll).or(Some(Instant::now() + RECONNECT_TIMEOUT));
            let retry_deadline = deadline.filter(|_| effect != Effect::NonIdempotent);
            stream = retry_deadline
                .and_then(|retry_deadline| self.reconnect(retry_deadline))
                .ok_or_else(|| self.build_unreachable_error(cause))?;
        }
    }

    fn reconnect(&self, deadline: Instant) -> Option<Connection> {
        while Instant::now() < deadline {
            thread::sleep(Duration::from_millis(20));
            if let Ok(stream) = self.connect() {
                return Some(stream);
            }
        }
        None
    }

    fn connect_or_start(&self) -> Result<Connection, ClientError> {
        let not_running_errors = [ErrorKind::NotFound, ErrorKind::ConnectionRefused];
        match self.connect() {
            Err(error) if not_running_errors.contains(&error.kind()) && self.server.is_none() => {}
            connected => return connected.map_err(|cause| self.build_unreachable_error(cause)),
        }
        let dir = self.home.dir.display();
        if !self.auto_start {
            return Err(ClientError::NotRunning(format!("no daemon is running in {dir}")));
        }
        if let Some(reason) = self.home.find_auto_start_blocker() {
            return Err(ClientError::NotRunning(reason));
        }
        self.start_daemon().map_err(|cause| {
            ClientError::NotRunning(format!("cannot start a personal daemon in {dir}: {cause}"))
        })
    }

    /// Connects, and checks that the peer is root, the caller or the owner of the daemon's
    /// directory, because requests contain scripts and environments.
    fn connect(&self) -> io::Result<Connection> {
        if let Some(server) = &self.server {
            return Connection::connect_tcp(server);
        }
        let stream = with_short_path(&self.home.socket_path(), connect_unix)?;
        let server_uid = rustix::net::sockopt::socket_peercred(&stream)?.uid;
        if server_uid.is_root()
            || server_uid == rustix::process::geteuid()
            || server_uid.as_raw() == fs::metadata(&self.home.dir)?.uid()
        {
            return Ok(Connection::Unix(stream));
        }
        Err(io::Error::other(format!("the daemon runs as untrusted uid {}", server_uid.as_raw())))
    }

    fn start_daemon(&self) -> io::Result<Connection> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.home.dir)?;
        let open_log = || {
            OpenOptions::new()
                .read(true)
                .append(true)
                .create(true)
                .mode(0o600)
                .open(self.home.log_path())
        };
        // The lock serializes concurrent clients: one starts the daemon and the others connect to
        // it.
        let mut log = open_log()?;
        log.lock()?;
        if let Ok(stream) = self.connect() {
            return Ok(stream);
        }
        log.seek(SeekFrom::End(0))?;
        let mut serve = Command::new(std::env::current_exe()?);
        serve.arg0("slotwise").args(["serve", "--detach"]).current_dir("/");
        if self.home.kind == crate::HomeKind::Explicit {
            serve.env("SLOTWISE_HOME", &self.home.dir);
        }
        let mut daemon =
            serve.stdin(Stdio::null()).stdout(Stdio::null()).stderr(open_log()?).spawn()?;
        let deadline = Instant::now() + RESPONSE_TIMEOUT;
        while daemon.try_wait()?.is_none() && Instant::now() < deadline {
            if let Ok(stream) = self.connect() {
                // A daemon started manually at the same time may have bound the socket first.
                if stream.get_server_pid() == Some(daemon.id()) {
                    let dir = self.home.dir.display();
                    eprintln!(
                        "slotwise: started a personal daemon in {dir}; `slotwise stop` ends it"
                    );
                }
                return Ok(stream);
            }
            thread::sleep(Duration::from_millis(2));
        }
        let mut log_output = String::new();
        log.read_to_string(&mut log_output)?;
        self.connect()
            .map_err(|_| io::Error::other(log_output.trim().trim_start_matches("slotwise: ")))
    }

    fn build_unreachable_error(&self, cause: io::Error) -> ClientError {
        let address =
            self.server.clone().unwrap_or_else(|| self.home.socket_path().display().to_string());
        ClientError::Unreachable { address, cause }
    }
}
