//! Accepts connections on the Unix socket, and on TCP if enabled, until the daemon stops.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tracing::warn;

use super::connection::{ConnectionLimiter, handle_accept_error, serve_requests};
use super::{handlers, remote, routes};
use crate::handle::DaemonHandle;
use crate::options::Options;

/// How often the daemon checks that its socket still exists.
const SOCKET_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// Returns when the daemon has stopped and the last replies have been sent.
pub async fn serve(
    listener: UnixListener,
    tcp_listener: Option<TcpListener>,
    daemon: DaemonHandle,
    options: &Options,
) {
    let (limiter, router) =
        (Arc::new(ConnectionLimiter::new(options.site)), handlers::build_router(&daemon));
    let connections = GracefulShutdown::new();
    let accept_local = async {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let watcher = connections.watcher();
                    tokio::spawn(handle_connection(
                        stream,
                        limiter.clone(),
                        router.clone(),
                        watcher,
                    ));
                }
                Err(error) => handle_accept_error(&error).await,
            }
        }
    };
    let accept_remote = async {
        match tcp_listener {
            Some(tcp_listener) => {
                remote::accept_connections(tcp_listener, &limiter, &router, &connections).await
            }
            None => std::future::pending().await,
        }
    };
    let stop_if_socket_removed = async {
        while options.home.socket_path().try_exists().unwrap_or(true) {
            tokio::time::sleep(SOCKET_CHECK_INTERVAL).await;
        }
        warn!("stopping, because the socket has been removed");
        daemon.stop().await;
    };
    tokio::select! {
        () = accept_local => {}
        () = accept_remote => {}
        () = stop_if_socket_removed => {}
        () = daemon.wait_until_stopped() => {}
    }
    drop(listener);
    let _ = tokio::time::timeout(Duration::from_secs(1), connections.shutdown()).await;
}

async fn handle_connection(
    mut stream: UnixStream,
    limiter: Arc<ConnectionLimiter>,
    router: Router,
    watcher: Watcher,
) {
    let Ok(peer) = stream.peer_cred() else { return };
    let (mut context, _permit) = match limiter.admit(peer.uid(), peer.gid()).await {
        Ok(admitted) => admitted,
        Err(error) => return drop(stream.write_all(&routes::build_error_response(&error)).await),
    };
    // The kernel gives zero for a process outside this pid namespace.
    context.caller.pid = peer.pid().filter(|&pid| pid > 0).map(|pid| pid as u32);
    serve_requests(stream, context, router, watcher).await;
}
