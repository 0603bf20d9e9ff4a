//! The dashboard's HTTP server. It is a separate process and an ordinary client of the daemon, so
//! it shows only what its user may see, and no browser connects to the scheduler.

mod access;
mod assets;
mod cache;
mod error;
mod job_index;
mod load;
mod metrics;
mod node_search;
mod pages;
mod query;
mod search;
mod source;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{RawQuery, State};
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::response::Response;
use axum::routing::{MethodRouter, get};
use axum::{Json, Router, middleware};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use slotwise_api::Home;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

pub use access::{Access, Token};
use error::HttpError;
use source::DataSource;

const MAX_CONNECTIONS: usize = 512;
/// The maximum number of requests that are handled concurrently.
const WORKER_COUNT: usize = 8;
/// How long a connection may stay open without sending complete request headers.
const HEADER_READ_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 16 << 10;

const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

/// Serves the dashboard for the daemon of `home` until the process ends, across daemon restarts.
pub fn serve(listener: std::net::TcpListener, home: Home, access: Access) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let router = build_router(DataSource::new(home), access);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().max_blocking_threads(WORKER_COUNT).build()?.block_on(async {
        let (listener, semaphore) =
            (TcpListener::from_std(listener)?, Semaphore::new(MAX_CONNECTIONS));
        let semaphore = Arc::new(semaphore);
        loop {
            let permit = semaphore.clone().acquire_owned().await;
            let Ok((stream, _)) = listener.accept().await else {
                // Descriptors may have run out.
                tokio::time::sleep(Duration::from_millis(200)).await;
                continue;
            };
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEADER_READ_TIMEOUT)
                .max_buf_size(MAX_REQUEST_BYTES)
                .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
            tokio::spawn(async move { drop((connection.await, permit)) });
        }
    })
}

fn build_router(source: DataSource, access: Access) -> Router {
    let access = Arc::new(access);
    let scrape = |State(source): State<Arc<DataSource>>| async move {
        let text = run_blocking(move || Ok(metrics::render(&source))).await?;
        Ok::<_, HttpError>(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text))
    };
    Router::new()
        .route("/data/overview", build_page_route(pages::build_overview_page))
        .route("/data/nodes", build_page_route(pages::build_nodes_page))
        .route("/data/plan", build_page_route(pages::build_plan_page))
        .route("/data/queue", build_page_route(pages::build_queue_page))
        .route("/data/job", build_page_route(pages::build_job_page))
        .route("/data/when", build_page_route(pages::build_when_page))
        .route("/data/shares", build_page_route(pages::build_shares_page))
        .route("/data/shadow", build_page_route(pages::build_shadow_page))
        .route("/metrics", get(scrape))
        .route_layer(middleware::from_fn_with_state(access.clone(), access::require_token))
        .route("/openapi.json", get(|| async { Json(slotwise_api::build_openapi_document()) }))
        .merge(assets::build_routes())
        .layer(middleware::from_fn_with_state(access, access::require_known_host))
        .layer(middleware::map_response(|mut response: Response| async {
            let headers = HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value)));
            response.headers_mut().extend(headers);
            response
        }))
        .with_state(Arc::new(source))
}

/// Returns a route that serves the data from `build_page`, with the time and status that every page
/// shows.
fn build_page_route<Q: DeserializeOwned + Send + 'static>(
    build_page: fn(&DataSource, Q) -> Result<Value, HttpError>,
) -> MethodRouter<Arc<DataSource>> {
    get(move |State(source): State<Arc<DataSource>>, RawQuery(query): RawQuery| {
        run_blocking(move || {
            let (query, ignored) = query::parse_query(query.as_deref().unwrap_or_default())?;
            let (status, page) = (source.get_status()?, build_page(&source, query)?);
            let now = slotwise_model::now();
            Ok(Json(json!({ "now": now, "status": *status, "ignored": ignored, "page": page })))
        })
    })
}

async fn run_blocking<T: Send + 'static>(
    task: impl FnOnce() -> Result<T, HttpError> + Send + 'static,
) -> Result<T, HttpError> {
    let to_http_error = |error: tokio::task::JoinError| {
        HttpError(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    };
    tokio::task::spawn_blocking(task).await.map_err(to_http_error)?
}
