//! Admits and serves connections. Each user has a quota of connections and of concurrent requests,
//! so a user who floods the daemon or reads slowly delays only their own requests.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::Watcher;
use hyper_util::service::TowerToHyperService;
use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit};
use slotwise_api::{ApiError, limits};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tracing::warn;

use crate::caller::Caller;
use crate::handle::run_blocking;

/// Per-user limits on concurrent requests. Changes are cheap, and concurrent ones share one sync.
const MAX_CONCURRENT_READS: usize = 4;
const MAX_CONCURRENT_CHANGES: usize = 16;
/// How long a user's groups are cached.
const GROUP_CACHE_TTL: Duration = Duration::from_secs(30);
/// Timeout for receiving a request's headers, and separately its body.
pub const REQUEST_READ_TIMEOUT: Duration = Duration::from_secs(10);

/// Per-connection state, attached to every request as an extension.
#[derive(Clone)]
pub struct ConnectionContext {
    pub caller: Caller,
    pub quota: Arc<UserQuota>,
    /// Set for remote connections, on which only the first line is authenticated.
    pub is_read_only: bool,
}

pub struct UserQuota {
    connections: Arc<Semaphore>,
    /// Fewer than `connections`, so that waiting commands cannot lock their user out.
    long_polls: Arc<Semaphore>,
    max_long_polls: usize,
    pub reads: Arc<Semaphore>,
    pub changes: Arc<Semaphore>,
    /// Locked during a lookup, so that each user has at most one in progress.
    cached_caller: tokio::sync::Mutex<Option<(Caller, Instant)>>,
}

/// Admits or rejects connections.
pub struct ConnectionLimiter {
    /// For a personal daemon, the only uid that is served.
    owner_uid: Option<u32>,
    max_connections: usize,
    quotas: Mutex<FxHashMap<u32, Arc<UserQuota>>>,
}

impl ConnectionLimiter {
    pub fn new(site: bool) -> ConnectionLimiter {
        let max_open_files = getrlimit(Resource::Nofile)
            .current
            .map_or(usize::MAX, |max_open_files| max_open_files as usize);
        ConnectionLimiter {
            owner_uid: (!site).then(|| rustix::process::geteuid().as_raw()),
            max_connections: limits::MAX_CONNECTIONS.min(max_open_files / if site { 8 } else { 2 }),
            quotas: Mutex::default(),
        }
    }

    /// The returned permit must be held for the lifetime of the connection.
    pub async fn admit(
        &self,
        uid: u32,
        gid: u32,
    ) -> Result<(ConnectionContext, OwnedSemaphorePermit), ApiError> {
        if self.owner_uid.is_some_and(|owner| owner != uid) {
            return Err(ApiError::Forbidden("this is another user's personal daemon".into()));
        }
        let quota = self.get_quota(uid);
        let permit = quota.connections.clone().try_acquire_owned();
        let permit = permit.map_err(|_| ApiError::TooManyConnections(self.max_connections))?;
        let caller = quota.resolve_caller(uid, gid).await?;
        Ok((ConnectionContext { caller, quota, is_read_only: false }, permit))
    }

    fn get_quota(&self, uid: u32) -> Arc<UserQuota> {
        let permits = |count| Arc::new(Semaphore::new(count));
        let max_long_polls = self.max_connections * 3 / 4;
        let new_quota = || UserQuota {
            connections: permits(self.max_connections),
            long_polls: permits(max_long_polls),
            max_long_polls,
            reads: permits(MAX_CONCURRENT_READS),
            changes: permits(MAX_CONCURRENT_CHANGES),
            cached_caller: tokio::sync::Mutex::default(),
        };
        let mut quotas = self.quotas.lock().unwrap_or_else(PoisonError::into_inner);
        quotas.entry(uid).or_insert_with(|| Arc::new(new_quota())).clone()
    }
}

impl UserQuota {
    pub fn admit_long_poll(&self) -> Result<OwnedSemaphorePermit, ApiError> {
        let permit = self.long_polls.clone().try_acquire_owned();
        permit.map_err(|_| ApiError::TooManyConnections(self.max_long_polls))
    }

    async fn resolve_caller(&self, uid: u32, gid: u32) -> Result<Caller, ApiError> {
        let mut cached_caller = self.cached_caller.lock().await;
        if let Some((caller, cached_at)) = &*cached_caller
            && caller.gid == gid
            && cached_at.elapsed() < GROUP_CACHE_TTL
        {
            return Ok(caller.clone());
        }
        let to_forbidden =
            |cause| ApiError::Forbidden(format!("cannot look up uid {uid}: {cause}"));
        let caller =
            run_blocking(move || Caller::look_up(uid, gid)).await?.map_err(to_forbidden)?;
        *cached_caller = Some((caller.clone(), Instant::now()));
        Ok(caller)
    }
}

pub async fn handle_accept_error(error: &std::io::Error) {
    warn!(%error, "cannot accept a connection");
    tokio::time::sleep(Duration::from_millis(200)).await;
}

pub async fn serve_requests(
    stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    context: ConnectionContext,
    router: Router,
    watcher: Watcher,
) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: hyper::Request<_>| {
        request.extensions_mut().insert(context.clone());
        router.call(request)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_READ_TIMEOUT)
        .max_buf_size(64 << 10)
        .serve_connection(TokioIo::new(stream), service);
    let _ = watcher.watch(connection).await;
}
