//! The thread that syncs the write-ahead log. All requests that arrive during one sync share the
//! next (group commit).

use std::sync::mpsc::{self, Receiver, Sender};
use std::{io, iter, thread};

use slotwise_engine::RunId;
use slotwise_store::WriteAheadLog;

use crate::error::ApiResult;

/// Sends a deferred reply once the store has been synced or has failed.
pub type SyncCallback = Box<dyn FnOnce(ApiResult<()>) + Send>;

pub struct Syncer(Sender<SyncRequest>);

/// The callbacks and ended runs that wait for committed writes to become durable.
#[derive(Default)]
pub struct SyncRequest {
    pub callbacks: Vec<SyncCallback>,
    pub ended_runs: Vec<RunId>,
}

impl Syncer {
    /// `report` receives the runs whose ends have become durable, or the error of a failed sync.
    /// That error is final: the kernel may have dropped the dirty pages, so a retry could succeed
    /// without writing them.
    pub fn spawn(
        wal: WriteAheadLog,
        report: impl Fn(io::Result<Vec<RunId>>) + Send + 'static,
    ) -> io::Result<Syncer> {
        let (sender, requests) = mpsc::channel();
        thread::Builder::new().name("sync".into()).spawn(move || {
            if let Err(error) = run_sync_loop(&wal, &requests, |runs| report(Ok(runs))) {
                report(Err(error));
            }
        })?;
        Ok(Syncer(sender))
    }

    pub fn request_sync(&self, request: SyncRequest) {
        let _ = self.0.send(request);
    }
}

fn run_sync_loop(
    wal: &WriteAheadLog,
    requests: &Receiver<SyncRequest>,
    report: impl Fn(Vec<RunId>),
) -> io::Result<()> {
    while let Ok(first) = requests.recv() {
        let batch: Vec<SyncRequest> = iter::once(first).chain(requests.try_iter()).collect();
        wal.sync()?;
        for SyncRequest { callbacks, ended_runs } in batch {
            callbacks.into_iter().for_each(|callback| callback(Ok(())));
            if !ended_runs.is_empty() {
                report(ended_runs);
            }
        }
    }
    Ok(())
}
