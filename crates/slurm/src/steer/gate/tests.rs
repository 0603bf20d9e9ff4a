//! Elections against a model of Slurm's reservations, in simulated time.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use slotwise_core::Time;
use slotwise_model::LeaseRole::{self, HandedBack, Holder, Standby};

use super::controller::{Controller, GateChange, GateReservation};
use super::election::{Election, POLL_INTERVAL};
use crate::Error;
use crate::fence::Uptime;

const DEFAULT_LEASE: u64 = 120;
const DAEMON_COUNT: usize = 3;
const TICK: Duration = Duration::from_millis(100);
const PURGE_INTERVAL_SECONDS: u64 = 30;

#[derive(Default)]
struct Simulation {
    uptime: Cell<Uptime>,
    gates: RefCell<Vec<GateReservation>>,
    boot_time: Cell<Time>,
    is_controller_down: Cell<bool>,
    daemons: [Daemon; DAEMON_COUNT],
    /// If set, a daemon is sometimes paused just before or after a call to the controller.
    pauses: RefCell<Option<fastrand::Rng>>,
    open_time: Cell<Duration>,
}

#[derive(Default)]
struct Daemon {
    /// Borrowed while the daemon is in a step.
    election: RefCell<Option<Election<Connection>>>,
    next_step: Cell<Uptime>,
    fence: Cell<Option<Uptime>>,
    is_hung: Cell<bool>,
}

struct Connection(Rc<Simulation>, usize);

impl Simulation {
    /// Starts a holder, and then standbys at `indexes`.
    fn start(lease: u64, standby_indexes: &[usize]) -> Rc<Simulation> {
        let simulation = Rc::new(Simulation::default());
        simulation.start_daemon(0, lease, Holder);
        simulation.run_for(1.0);
        standby_indexes.iter().for_each(|index| simulation.start_daemon(*index, lease, Standby));
        simulation.run_for(20.0);
        simulation.open_time.take();
        simulation
    }

    fn start_daemon(self: &Rc<Self>, index: usize, lease: u64, role: LeaseRole) {
        let (connection, name) = (Connection(self.clone(), index), index.to_string().into());
        let election = Election::new(connection, name, Duration::from_secs(lease), role, true);
        self.daemons[index].election.replace(Some(election));
    }

    fn kill_daemon(&self, index: usize) {
        self.daemons[index].election.take();
    }

    fn pause_daemon(&self, index: usize, seconds: u64) {
        self.daemons[index].next_step.set(self.uptime.get() + Duration::from_secs(seconds));
    }

    fn get_time(&self) -> Time {
        Time(1000 + self.uptime.get().as_secs() as i64)
    }

    fn get_role(&self, index: usize) -> LeaseRole {
        self.daemons[index].election.borrow().as_ref().unwrap().get_status().role
    }

    /// Returns the daemon that may change jobs, and asserts that there is at most one.
    fn find_steering(&self) -> Option<usize> {
        let mut steering = (0..DAEMON_COUNT)
            .filter(|index| self.daemons[*index].fence.get() > Some(self.uptime.get()));
        let (first, second) = (steering.next(), steering.next());
        assert_eq!(second, None, "daemon {first:?} also steers at {:?}", self.uptime.get());
        first
    }

    /// Runs every daemon that is not paused inside a step.
    fn run_for(&self, seconds: f64) {
        let end = self.uptime.get() + Duration::from_secs_f64(seconds);
        while self.uptime.get() < end {
            self.uptime.update(|uptime| uptime + TICK);
            let now = self.get_time();
            if self.uptime.get().as_secs().is_multiple_of(PURGE_INTERVAL_SECONDS) {
                self.gates.borrow_mut().retain(|gate| gate.end >= now);
            }
            for daemon in self.daemons.iter().filter(|it| it.next_step.get() <= self.uptime.get()) {
                if let Ok(Some(election)) = daemon.election.try_borrow_mut().as_deref_mut() {
                    let _ = election.run_step(!daemon.is_hung.get());
                    daemon.next_step.set(self.uptime.get() + POLL_INTERVAL);
                }
            }
            self.find_steering();
            if !self.gates.borrow().iter().any(|gate| (gate.start..=gate.end).contains(&now)) {
                self.open_time.update(|time| time + TICK);
            }
        }
    }

    fn pause_randomly(&self) {
        let choose_pause = |rng: &mut fastrand::Rng| match rng.u32(..100) {
            0..4 => rng.f64() * 30.0,
            4..30 => rng.f64() * 2.0,
            _ => 0.0,
        };
        let seconds = self.pauses.borrow_mut().as_mut().map_or(0.0, choose_pause);
        self.run_for(seconds);
    }

    fn call<T>(&self, handle: impl FnOnce() -> Option<T>) -> Result<T, Error> {
        self.pause_randomly();
        let result = if self.is_controller_down.get() { None } else { handle() };
        self.pause_randomly();
        result.ok_or(Error::Unsupported("rejected".into()))
    }

    fn apply_change(&self, name: &str, change: GateChange) -> Option<()> {
        let (mut gates, now) = (self.gates.borrow_mut(), self.get_time());
        let add = |time: Time, lease: Duration| Time(time.0 + lease.as_secs() as i64);
        match (change, gates.iter().position(|gate| &*gate.name == name)) {
            (GateChange::Create { start, lease }, None) => {
                let start = start.unwrap_or(now);
                let end = add(start, lease);
                gates.iter().all(|gate| gate.end <= start || gate.start >= end).then_some(())?;
                gates.push(GateReservation { name: name.into(), start, end, is_released: false });
            }
            (GateChange::Activate { lease }, Some(index)) if gates[index].start > now => {
                (gates[index].start, gates[index].end) = (now, add(now, lease));
            }
            (GateChange::Renew { lease }, Some(index)) if gates[index].start < add(now, lease) => {
                gates[index].end = add(now, lease);
            }
            (GateChange::MarkReleased, Some(index)) => gates[index].is_released = true,
            (GateChange::Delete, Some(index)) => drop(gates.remove(index)),
            _ => return None,
        }
        Some(())
    }

    fn restart_controller(&self, downtime: f64, loses_state: bool) {
        self.is_controller_down.set(true);
        self.run_for(downtime);
        self.gates.borrow_mut().retain(|_| !loses_state);
        self.boot_time.set(self.get_time());
        self.is_controller_down.set(false);
    }
}

impl Controller for Connection {
    fn get_uptime(&self) -> Uptime {
        self.0.uptime.get()
    }

    fn get_time(&self) -> Time {
        self.0.get_time()
    }

    fn list_gates(&self) -> Result<Vec<GateReservation>, Error> {
        self.0.call(|| Some(self.0.gates.borrow().clone()))
    }

    fn get_boot_time(&self) -> Result<Time, Error> {
        self.0.call(|| Some(self.0.boot_time.get()))
    }

    fn change_gate(&self, name: &str, change: GateChange, deadline: Uptime) -> Result<(), Error> {
        self.0.call(|| (self.get_uptime() < deadline).then(|| self.0.apply_change(name, change))?)
    }

    fn set_fence(&self, deadline: Option<Uptime>) {
        self.0.daemons[self.1].fence.set(deadline);
        self.0.find_steering();
    }
}

#[test]
fn one_of_two_standbys_takes_over_within_twelve_seconds_under_any_lease() {
    for (lease, phase) in [8, 15, DEFAULT_LEASE, 3600].into_iter().flat_map(|it| [it; 60]).zip(0..)
    {
        let simulation = Simulation::start(lease, &[1, 2]);
        simulation.run_for(f64::from(phase % 60) / 2.0);
        assert_eq!(simulation.find_steering(), Some(0));
        simulation.kill_daemon(0);
        simulation.run_for(12.0);
        assert_eq!(simulation.find_steering(), Some(1), "lease {lease}, phase {phase}");
        simulation.run_for(60.0);
        assert_eq!((simulation.find_steering(), simulation.get_role(2)), (Some(1), Standby));
        assert!(lease < 15 || simulation.open_time.get().is_zero(), "lease {lease}");
    }
}

#[test]
fn paused_holder_becomes_the_standby_of_its_successor() {
    let simulation = Simulation::start(DEFAULT_LEASE, &[1]);
    simulation.pause_daemon(0, 30);
    simulation.run_for(60.0);
    assert_eq!((simulation.find_steering(), simulation.get_role(0)), (Some(1), Standby));
    simulation.daemons[1].is_hung.set(true);
    simulation.run_for(15.0);
    assert_eq!((simulation.find_steering(), simulation.get_role(1)), (Some(0), Standby));
}

#[test]
fn holder_keeps_the_gate_when_the_controller_restarts() {
    for (downtime, loses_state) in [(2.0, false), (2.0, true), (50.0, false), (500.0, true)] {
        let simulation = Simulation::start(DEFAULT_LEASE, &[1]);
        simulation.restart_controller(downtime, loses_state);
        simulation.run_for(15.0);
        assert_eq!((simulation.find_steering(), simulation.get_role(1)), (Some(0), Standby));
    }
}

#[test]
fn standby_takes_over_if_the_holder_died_with_the_controller() {
    for (downtime, loses_state) in [(2.0, false), (2.0, true), (500.0, false)] {
        let simulation = Simulation::start(DEFAULT_LEASE, &[1]);
        simulation.kill_daemon(0);
        simulation.restart_controller(downtime, loses_state);
        simulation.run_for(12.0);
        assert_eq!(simulation.find_steering(), Some(1));
    }
}

#[test]
fn hand_back_disarms_the_standby_until_a_daemon_steers_again() {
    for standby_pause in [0, 1000] {
        let simulation = Simulation::start(DEFAULT_LEASE, &[1]);
        simulation.pause_daemon(1, standby_pause);
        let deleted = simulation.gates.take();
        simulation.run_for(1100.0);
        assert_eq!([0, 1].map(|index| simulation.get_role(index)), [HandedBack; 2]);

        let restored =
            GateReservation { end: Time(simulation.get_time().0 + 60), ..deleted[0].clone() };
        simulation.gates.replace(vec![restored]);
        simulation.run_for(100.0);
        assert_eq!((simulation.find_steering(), simulation.get_role(1)), (None, HandedBack));

        simulation.start_daemon(0, DEFAULT_LEASE, Holder);
        simulation.run_for(10.0);
        simulation.kill_daemon(0);
        simulation.run_for(12.0);
        assert_eq!(simulation.find_steering(), Some(1));
    }
}

#[test]
fn released_gate_is_taken_over_at_the_next_poll_without_opening() {
    let simulation = Simulation::start(DEFAULT_LEASE, &[1, 2]);
    let mut stopping = simulation.daemons[0].election.take().unwrap();
    assert!(stopping.release_gate().unwrap() && !stopping.is_gate_claimed().unwrap());
    simulation.run_for(POLL_INTERVAL.as_secs_f64());
    assert!(stopping.is_gate_claimed().unwrap());
    assert_eq!((simulation.find_steering(), simulation.open_time.get()), (Some(1), Duration::ZERO));
}

#[test]
fn at_most_one_daemon_steers_under_random_pauses_and_restarts() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let lease = [8, 20, DEFAULT_LEASE][rng.usize(..3)];
        let simulation = Simulation::start(lease, &[1, 2]);
        simulation.pauses.replace(Some(rng.fork()));
        for _ in 0..10 {
            simulation.run_for(rng.f64() * 60.0);
            match rng.u32(..3) {
                0 => simulation.restart_controller(2.0 + rng.f64() * 30.0, rng.bool()),
                _ => simulation.pause_daemon(rng.usize(..DAEMON_COUNT), rng.u64(..40)),
            }
        }
        simulation.pauses.take();
        simulation.run_for(70.0);
        assert!(simulation.find_steering().is_some(), "nobody steers with seed {seed}");
    }
}
