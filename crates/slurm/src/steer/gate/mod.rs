//! The license reservation that keeps jobs pending. It is also the lease that entitles one daemon
//! to steer. A thread of its own maintains it, so that slow polls of the queue delay no renewal.

mod controller;
mod election;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use slotwise_core::Name;
use slotwise_engine::{Event, EventSender, SharedHealth};
use slotwise_model::{LeaseRole, LeaseStatus};
use tracing::{info, warn};

pub use controller::{LICENSE_COUNT, find_gates};

use crate::command::run_scontrol;
use crate::read::ClusterState;
use crate::{Error, Options};
use controller::{Controller, NAME_PREFIX, Scontrol};
use election::{Election, POLL_INTERVAL, Transition};

/// Renewals stop once a heartbeat is this late, or a quarter of the lease late if that is less.
const MAX_HEARTBEAT_DELAY: Duration = Duration::from_secs(20);
/// How long a stopping daemon keeps the gate closed for a standby: one poll, and time to act.
const HANDOVER_TIMEOUT: Duration = POLL_INTERVAL.saturating_add(Duration::from_secs(1));
const HANDOVER_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Bounds the shutdown when the controller does not respond.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(8);
/// A standby may create a gate while a hand-back deletes the others.
const MAX_OPEN_ATTEMPTS: usize = 5;

#[derive(Clone)]
pub struct Gate(Arc<Shared>);

struct Shared {
    name: Name,
    is_standby: bool,
    events: EventSender,
    health: SharedHealth,
    state: Mutex<State>,
}

struct State {
    lease: Duration,
    /// When the unanswered heartbeat was requested. Its reply passes through the daemon's
    /// scheduling thread and the worker, so the gate is not renewed while either hangs.
    heartbeat_requested: Option<Instant>,
    /// Dropping the first stops the gate's thread, which drops the sender of the second.
    thread: Option<(Sender<()>, Receiver<()>)>,
}

impl Gate {
    /// Fails if another daemon holds the gate, unless `options.standby` is set. Changes nothing
    /// before [`Gate::start`], so that a daemon that fails to start blocks no jobs.
    pub fn new(
        options: &Options,
        site: &ClusterState,
        events: EventSender,
        health: SharedHealth,
    ) -> Result<Gate, Error> {
        let name = build_gate_name(&options.state_dir);
        let active = || find_gates(site).filter(|gate| gate.active);
        let role = match active().find(|gate| gate.name != name) {
            Some(other) if !options.standby => return Err(Error::GateConflict(other.name.clone())),
            None if !options.standby || active().next().is_some() => LeaseRole::Holder,
            _ => LeaseRole::Standby,
        };
        health.update(|it| it.lease = Some(LeaseStatus { role, ..LeaseStatus::default() }));
        let state = State { lease: Duration::ZERO, heartbeat_requested: None, thread: None };
        let (is_standby, state) = (options.standby, Mutex::new(state));
        Ok(Gate(Arc::new(Shared { name, is_standby, events, health, state })))
    }

    pub fn role(&self) -> LeaseRole {
        self.0.health.update(|health| health.lease.as_ref().map(|it| it.role).unwrap_or_default())
    }

    pub fn set_lease(&self, lease: slotwise_core::Duration) {
        self.lock_state().lease = Duration::from_secs(lease.0.unsigned_abs());
    }

    pub fn record_heartbeat(&self) {
        self.lock_state().heartbeat_requested = None;
    }

    /// Call after [`Gate::set_lease`]. Unless the daemon is a standby, the gate is closed when this
    /// returns.
    pub fn start(&self) {
        let (name, lease, role) = (self.0.name.clone(), self.lock_state().lease, self.role());
        if role == LeaseRole::Standby {
            info!("standing by: this daemon will steer if no other renews the gate");
        }
        let election = Election::new(Scontrol, name, lease, role, self.0.is_standby);
        let mut maintainer = Maintainer { gate: self.clone(), election, last_error: None };
        maintainer.run_step();
        let ((stop_sender, stop), (done_sender, done)) = (mpsc::channel(), mpsc::channel());
        self.lock_state().thread = Some((stop_sender, done));
        thread::spawn(move || {
            while stop.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                maintainer.run_step();
            }
            if let Err(error) = maintainer.release_gate() {
                warn!(%error, "cannot release the gate; it opens when its lease ends");
            }
            maintainer.publish_status();
            drop(done_sender);
        });
    }

    /// Passes the gate to a standby or, if there is none, opens it.
    pub fn stop(&self) {
        let Some((stop, done)) = self.lock_state().thread.take() else { return };
        drop(stop);
        let _ = done.recv_timeout(SHUTDOWN_TIMEOUT);
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs the election, and reports its results.
struct Maintainer {
    gate: Gate,
    election: Election<Scontrol>,
    /// Kept so that an outage is logged only once.
    last_error: Option<String>,
}

impl Maintainer {
    fn run_step(&mut self) {
        let State { lease, heartbeat_requested, .. } = *self.gate.lock_state();
        let max_delay = MAX_HEARTBEAT_DELAY.min(lease / 4);
        self.election.lease = lease;
        let result =
            self.election.run_step(heartbeat_requested.is_none_or(|it| it.elapsed() < max_delay));
        let error = result.err().map(|error| error.to_string());
        if let Some(error) = error.as_ref().filter(|_| error != self.last_error) {
            warn!(%error, "cannot maintain the gate; retrying");
        }
        self.last_error = error;
        self.publish_status();
        // The reply also wakes the worker, which then sees a new role.
        let mut state = self.gate.lock_state();
        if state.heartbeat_requested.is_none() {
            state.heartbeat_requested = Some(Instant::now());
            self.gate.0.events.send(Event::ReasonsRequested(Vec::new()));
        }
    }

    fn release_gate(&mut self) -> Result<(), Error> {
        if !self.election.release_gate()? {
            return Ok(());
        }
        let deadline = Instant::now() + HANDOVER_TIMEOUT;
        while !self.election.is_gate_claimed()? {
            if Instant::now() >= deadline {
                return self.election.open_gate();
            }
            thread::sleep(HANDOVER_POLL_INTERVAL);
        }
        Ok(())
    }

    fn publish_status(&mut self) {
        let Shared { events, health, .. } = &*self.gate.0;
        health.update(|health| health.lease = Some(self.election.get_status()));
        for transition in self.election.take_transitions() {
            let text = describe_transition(&transition);
            match transition {
                Transition::Closed
                | Transition::Rearmed { .. }
                | Transition::HandedOver { .. }
                | Transition::Opened => info!("{text}"),
                _ => warn!("{text}"),
            }
            events.send(Event::LeaseChanged(text));
        }
    }
}

fn describe_transition(transition: &Transition) -> String {
    match transition {
        Transition::Closed => "closed the gate: steering".into(),
        Transition::ClosedAfterLapse => {
            "the gate was open, so Slurm may have started jobs by itself; closed it again".into()
        }
        Transition::TookOver { from } => format!("took over the gate from {from}: steering"),
        Transition::Displaced { by } => format!("another daemon has the gate {by}: standing by"),
        Transition::HandedBack => "the cluster was handed back to Slurm: only watching it".into(),
        Transition::Rearmed { by } => format!("a daemon steers again, with {by}: standing by"),
        Transition::HandedOver { to } => format!("passed the gate to the standby {to}"),
        Transition::Opened => "opened the gate: Slurm schedules".into(),
    }
}

/// The name identifies this daemon uniquely, and is stable across restarts.
fn build_gate_name(state_dir: &Path) -> Name {
    let path = state_dir.as_os_str().as_encoded_bytes();
    let digest = path.iter().fold(0u32, |sum, byte| sum.wrapping_mul(131) ^ u32::from(*byte));
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    format!("{NAME_PREFIX}{host}-{digest:08x}").into()
}

/// Deletes every gate, which every daemon takes as a hand-back. Returns whether there was one.
pub fn open_gates() -> Result<bool, Error> {
    let mut last_error = None;
    for attempt in 0..MAX_OPEN_ATTEMPTS {
        let gates = Scontrol.list_gates()?;
        if gates.is_empty() {
            return Ok(attempt > 0);
        }
        for gate in gates {
            let result = run_scontrol(["delete", &format!("ReservationName={}", gate.name)]);
            last_error = result.err().or(last_error);
        }
    }
    Err(last_error.unwrap_or(Error::Unsupported("a daemon keeps closing the gate again".into())))
}
