//! TCP connections from the cluster's other machines. They are authenticated with MUNGE and are
//! read-only.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper_util::server::graceful::GracefulShutdown;
use slotwise_api::{ApiError, munge};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::connection::{ConnectionLimiter, handle_accept_error, serve_requests};
use super::routes;
use crate::handle::run_blocking;

/// Maximum number of connections being authenticated. Further ones wait in the kernel's backlog.
const MAX_UNAUTHENTICATED_CONNECTIONS: usize = 64;
const AUTHENTICATION_TIMEOUT: Duration = Duration::from_secs(3);

pub async fn accept_connections(
    listener: TcpListener,
    limiter: &Arc<ConnectionLimiter>,
    router: &Router,
    connections: &GracefulShutdown,
) {
    let unauthenticated_slots = Arc::new(Semaphore::new(MAX_UNAUTHENTICATED_CONNECTIONS));
    loop {
        let unauthenticated_permit = unauthenticated_slots.clone().acquire_owned().await;
        let mut stream = match listener.accept().await {
            Ok((stream, _)) => BufReader::new(stream),
            Err(error) => {
                handle_accept_error(&error).await;
                continue;
            }
        };
        let (limiter, router, watcher) = (limiter.clone(), router.clone(), connections.watcher());
        tokio::spawn(async move {
            let admitted = match authenticate(&mut stream).await {
                Ok((uid, gid)) => limiter.admit(uid, gid).await,
                Err(error) => Err(error),
            };
            match admitted {
                Ok((mut context, _permit)) => {
                    drop(unauthenticated_permit);
                    context.is_read_only = true;
                    serve_requests(stream, context, router, watcher).await;
                }
                Err(error) => drop(
                    tokio::time::timeout(AUTHENTICATION_TIMEOUT, reject_connection(stream, error))
                        .await,
                ),
            }
        });
    }
}

async fn authenticate(stream: &mut BufReader<TcpStream>) -> Result<(u32, u32), ApiError> {
    let to_forbidden =
        |cause: io::Error| ApiError::Forbidden(format!("MUNGE authentication failed: {cause}"));
    stream.get_ref().set_nodelay(true).map_err(to_forbidden)?;
    let (mut credential, mut line) = (Vec::new(), stream.take(munge::MAX_CREDENTIAL_BYTES as u64));
    let reading =
        tokio::time::timeout(AUTHENTICATION_TIMEOUT, line.read_until(b'\n', &mut credential));
    reading.await.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(to_forbidden)?;
    run_blocking(move || munge::verify_credential(&credential)).await?.map_err(to_forbidden)
}

/// Sends `error`, then drains the request: closing with unread data would reset the connection and
/// lose the reply.
async fn reject_connection(mut stream: BufReader<TcpStream>, error: ApiError) -> io::Result<u64> {
    stream.write_all(&routes::build_error_response(&error)).await?;
    stream.shutdown().await?;
    tokio::io::copy_buf(&mut stream, &mut tokio::io::sink()).await
}
