//! Request handling common to all calls: per-user concurrency limits and JSON encoding.

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Extension;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::Serialize;
use slotwise_api::{ApiError, Call, Effect, Staleness, limits};
use tokio::sync::OwnedSemaphorePermit;

use super::connection::{ConnectionContext, REQUEST_READ_TIMEOUT};
use crate::caller::Caller;
use crate::handle::{DaemonHandle, run_blocking};

/// A body up to this size is parsed inline, which is faster than a thread switch.
const MAX_INLINE_PARSE_BYTES: usize = 64 << 10;

pub struct RouterBuilder {
    daemon: DaemonHandle,
    router: Router,
}

impl RouterBuilder {
    pub fn new(daemon: &DaemonHandle) -> RouterBuilder {
        RouterBuilder { daemon: daemon.clone(), router: Router::new() }
    }

    /// Registers `handler` at `C::PATH`.
    pub fn register<C: Call, F>(
        mut self,
        handler: fn(DaemonHandle, Caller, C) -> F,
    ) -> RouterBuilder
    where
        F: Future<Output = Result<C::Reply, ApiError>> + Send + 'static,
    {
        let daemon = self.daemon.clone();
        let serve = move |Extension(context): Extension<ConnectionContext>, body: Body| async move {
            let staleness = daemon.find_staleness().filter(|_| C::EFFECT == Effect::ReadOnly);
            let mut response = handle_request(daemon, context, body, handler)
                .await
                .unwrap_or_else(|error| to_error_response(&error));
            if let Some(Ok(value)) = staleness.map(|it| to_json(&it).try_into()) {
                response.headers_mut().insert(Staleness::HEADER, value);
            }
            response
        };
        self.router = self.router.route(C::PATH, axum::routing::post(serve));
        self
    }

    pub fn build(self) -> Router {
        self.router.fallback(|uri: Uri| async move {
            let message = format!("the daemon has no call {}: is it an older version?", uri.path());
            (StatusCode::NOT_FOUND, to_error_response(&ApiError::Unsupported(message)))
        })
    }
}

async fn handle_request<C: Call, F>(
    daemon: DaemonHandle,
    ConnectionContext { caller, quota, is_read_only }: ConnectionContext,
    body: Body,
    handler: fn(DaemonHandle, Caller, C) -> F,
) -> Result<Response, ApiError>
where
    F: Future<Output = Result<C::Reply, ApiError>>,
{
    let semaphore = if C::EFFECT == Effect::ReadOnly { &quota.reads } else { &quota.changes };
    let permit = semaphore.clone().acquire_owned().await.ok();
    let body = read_body(body).await?;
    if is_read_only && C::EFFECT != Effect::ReadOnly {
        return Err(ApiError::Forbidden(
            "that can be done only on the daemon's own machine".into(),
        ));
    }
    let is_small = body.len() <= MAX_INLINE_PARSE_BYTES;
    let parse = move || serde_json::from_slice::<C>(&body);
    let call = if is_small { parse() } else { run_blocking(parse).await? };
    let call = call.map_err(|error| ApiError::Invalid(format!("bad request: {error}")))?;
    // A long poll may block for days, so it exchanges its permit for one of a separate quota.
    let is_long_poll = call.long_poll_timeout().0 > 0;
    let permit = permit.filter(|_| !is_long_poll);
    let _long_poll_permit = is_long_poll.then(|| quota.admit_long_poll()).transpose()?;
    let reply = handler(daemon, caller, call).await?;
    let may_be_large = C::EFFECT == Effect::ReadOnly && permit.is_some();
    let serialize = move || to_json(&reply);
    let json = if may_be_large { run_blocking(serialize).await? } else { serialize() };
    Ok(build_response(StatusCode::OK, Bytes::from_owner(ResponseBody { json, _permit: permit })))
}

async fn read_body(body: Body) -> Result<Bytes, ApiError> {
    let limit = limits::MAX_REQUEST_BYTES;
    let too_large = || ApiError::TooLarge { what: "the request, in bytes,".into(), limit };
    if hyper::body::Body::size_hint(&body).lower() > limit as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(REQUEST_READ_TIMEOUT, Limited::new(body, limit).collect()).await {
        Ok(Ok(received)) => Ok(received.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => Err(ApiError::Invalid(format!("cannot read the request body: {error}"))),
        Err(_) => Err(ApiError::Invalid(format!(
            "the request took over {REQUEST_READ_TIMEOUT:?} to arrive"
        ))),
    }
}

/// Holds the caller's permit until the body is sent, which bounds the memory that slow readers tie
/// up.
struct ResponseBody {
    json: Vec<u8>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for ResponseBody {
    fn as_ref(&self) -> &[u8] {
        &self.json
    }
}

fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("every map in a reply has string keys")
}

fn build_response(status: StatusCode, json: Bytes) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], json).into_response()
}

fn get_status_code(error: &ApiError) -> StatusCode {
    StatusCode::from_u16(error.http_status()).unwrap_or(StatusCode::BAD_REQUEST)
}

fn to_error_response(error: &ApiError) -> Response {
    build_response(get_status_code(error), to_json(error).into())
}

/// Builds a raw HTTP response for a connection that is closed without reading its request.
pub fn build_error_response(error: &ApiError) -> Vec<u8> {
    let (status, body) = (get_status_code(error), to_json(error));
    let head = format!(
        "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Type: application/json\r\n\
         Content-Length: {}\r\n\r\n",
        body.len()
    );
    [head.into_bytes(), body].concat()
}
