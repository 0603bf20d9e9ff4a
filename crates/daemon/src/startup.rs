//! Starts the daemon's threads, and waits for them to end.

use std::net::SocketAddr;
use std::os::unix::net::UnixDatagram;
use std::sync::mpsc;
use std::{io, thread};

use anyhow::Context;
use slotwise_engine::{Engine, EventSender};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tracing::info;

use crate::audit::Actor;
use crate::handle::DaemonHandle;
use crate::instance_lock::InstanceLock;
use crate::options::Options;
use crate::state::{Message, State};
use crate::state_file::{describe_open_error, open_store};
use crate::syncer::Syncer;
use crate::{forecast_worker, http, memory};

/// Runs the daemon until it is stopped. `create_engine` is called under the instance lock.
pub fn serve(
    options: Options,
    create_engine: impl FnOnce(EventSender) -> anyhow::Result<Box<dyn Engine>>,
) -> anyhow::Result<()> {
    memory::configure_allocator();
    let instance_lock = InstanceLock::acquire(&options)?;
    let store_path = options.home.state_file_path();
    let store = open_store(&store_path)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let tcp_listener =
        options.listen.map(|address| runtime.block_on(bind_tcp(address))).transpose()?;

    let (sender, receiver) = mpsc::channel();
    let (event_sender, sync_sender) = (sender.clone(), sender.clone());
    let send_event = move |event| drop(event_sender.send(Message::Event(Box::new(event))));
    let engine = create_engine(EventSender::new(send_event))?;
    let (engine_name, health) = (engine.name(), engine.share_health());
    let report_sync = move |result| drop(sync_sender.send(Message::Synced(result)));
    let syncer = Syncer::spawn(store.wal().clone(), report_sync)?;
    let state = State::recover(&options, store, engine, syncer).map_err(|error| {
        error.downcast_ref().map(|cause| describe_open_error(&store_path, cause)).unwrap_or(error)
    })?;

    let (shutdown_sender, shutdown_receiver) = watch::channel(None);
    let daemon = DaemonHandle::new(sender, store_path, shutdown_receiver, (engine_name, health));
    let listener = {
        let _context = runtime.enter();
        install_signal_handlers(&daemon)?;
        tokio::spawn(forecast_worker::run_forecast_loop(daemon.clone()));
        instance_lock.listen(&options)?
    };
    // Scripts wait for these words.
    info!(engine = engine_name, "serving on {}", options.home.socket_path().display());
    notify_systemd();
    let scheduling_thread = thread::Builder::new().name("schedule".into()).spawn(move || {
        let result = state.run(&receiver);
        // In this order, so that a new daemon can start as soon as `slotwise stop` returns.
        drop((instance_lock, receiver));
        shutdown_sender.send_replace(result.as_ref().err().map(|error| format!("{error:#}")));
        result
    })?;
    runtime.block_on(http::serve(listener, tcp_listener, daemon, &options));
    runtime.shutdown_background();
    scheduling_thread.join().map_err(|_| anyhow::anyhow!("the scheduling thread failed"))?
}

async fn bind_tcp(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bind = async {
        let listener = TcpListener::bind(address).await?;
        info!("answering other machines at {}", listener.local_addr()?);
        io::Result::Ok(listener)
    };
    bind.await.with_context(|| format!("cannot listen at {address}"))
}

fn install_signal_handlers(daemon: &DaemonHandle) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    // With SIGXFSZ handled, a write past `ulimit -f` returns an error, as on a full disk.
    drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
    let daemon = daemon.clone();
    let reload = |state: &mut State| state.reload_policy(Actor::Signal("SIGHUP"));
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => daemon.stop_on_signal("SIGTERM").await,
                _ = interrupt.recv() => daemon.stop_on_signal("SIGINT").await,
                // The reload logs its own result.
                _ = hang_up.recv() => drop(daemon.change(reload).await),
            }
        }
    });
    Ok(())
}

/// Sends the readiness notification, so that `systemctl start` returns only when requests are
/// served.
fn notify_systemd() {
    if let Some(socket) = std::env::var_os("NOTIFY_SOCKET") {
        let _ = UnixDatagram::unbound().and_then(|client| client.send_to(b"READY=1", socket));
    }
}
