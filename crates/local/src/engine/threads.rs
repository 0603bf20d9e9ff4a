//! Threads for blocking work, which runs without the pool's lock.

use std::io;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Instant;

use slotwise_engine::Event;

use super::connection::{Connection, Poller};
use super::pool::Pool;
use crate::cgroup::{self, Subtree};
use crate::directories::SupervisorDirectories;
use crate::hardware::GpuProbe;
use crate::processes;
use crate::protocol::RunStart;

#[derive(Clone)]
pub struct SharedPool(Arc<Mutex<Pool>>);

impl SharedPool {
    pub fn new(pool: Pool) -> SharedPool {
        SharedPool(Arc::new(Mutex::new(pool)))
    }

    pub fn lock(&self) -> MutexGuard<'_, Pool> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Spawns the thread that handles supervisors' reports, spawns supervisors, and retires idle ones.
pub fn spawn_supervisor_monitor(
    shared: SharedPool,
    poller: Arc<Poller>,
    directories: SupervisorDirectories,
    subtree: Option<Subtree>,
) -> io::Result<()> {
    let monitor = move || {
        let mut timeout = None;
        loop {
            let ready = poller.wait(timeout);
            let mut pool = shared.lock();
            match ready {
                _ if pool.is_closed => return,
                Ok(ready) => {
                    ready.into_iter().for_each(|connection| pool.handle_reports(connection))
                }
                Err(error) => {
                    return pool
                        .events
                        .send(Event::Fatal(format!("cannot poll the supervisors: {error}")));
                }
            }
            let reconnect_delay = pool.reconnect_due();
            for orphaned_run in std::mem::take(&mut pool.orphaned_runs) {
                clean_up_orphaned_run(shared.clone(), orphaned_run);
            }
            timeout = pool.retire_idle().into_iter().chain(reconnect_delay).min();
            if pool.needs_supervisor() {
                drop(pool);
                let spawned = Connection::spawn_supervisor(&directories, subtree.as_ref());
                shared.lock().handle_spawn_result(spawned);
            }
        }
    };
    thread::Builder::new().name("supervisors".into()).spawn(monitor).map(drop)
}

/// Kills the remaining processes of a run whose supervisor died, and only then reports its end.
fn clean_up_orphaned_run(shared: SharedPool, orphaned_run: RunStart) {
    thread::spawn(move || {
        orphaned_run.cgroup.as_deref().into_iter().for_each(cgroup::kill_and_remove);
        processes::kill_marked(&orphaned_run.marker);
        shared.lock().end_orphaned_run(orphaned_run.run);
    });
}

/// Spawns the thread that reads the GPUs periodically and on each message from `reading_requests`.
/// If the driver hangs, only jobs with GPUs are blocked.
pub fn spawn_gpu_monitor(
    shared: SharedPool,
    probe: Box<dyn GpuProbe>,
    reading_requests: Receiver<()>,
) -> io::Result<()> {
    let monitor = move || {
        let _ = reading_requests.recv();
        loop {
            let (read_at, readings) = (Instant::now(), probe.read());
            let mut pool = shared.lock();
            if pool.is_closed {
                return;
            }
            let interval = pool.handle_readings(read_at, &readings);
            drop(pool);
            let _ = reading_requests.recv_timeout(interval);
        }
    };
    thread::Builder::new().name("gpus".into()).spawn(monitor).map(drop)
}
