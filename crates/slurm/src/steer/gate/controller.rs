//! The operations on gate reservations, and their implementation with `scontrol`.

use std::time::Duration;

use slotwise_core::{Name, Time};

use crate::Error;
use crate::command::{build_command, capture_output};
use crate::fence::{self, Uptime};
use crate::read::markers::LICENSE;
use crate::read::{ClusterState, Config, Reservation};

/// Exceeds the number of jobs that could run concurrently while the gate is open.
pub const LICENSE_COUNT: u64 = 1_000_000;
pub const NAME_PREFIX: &str = "slotwise-";
/// Marks a gate whose daemon is stopping. The flag has no effect on a reservation without nodes.
const RELEASED_FLAG: &str = "IGNORE_JOBS";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GateReservation {
    pub name: Name,
    pub start: Time,
    pub end: Time,
    /// Its daemon has stopped steering, so a standby need not wait.
    pub is_released: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum GateChange {
    /// Creates a gate that starts at `start`, or now. Fails if it would overlap another gate.
    Create {
        start: Option<Time>,
        lease: Duration,
    },
    /// Makes a future gate start now. Slurm does not check this for overlap.
    Activate {
        lease: Duration,
    },
    /// Makes the gate end `lease` from now. Slurm does not check this for overlap.
    Renew {
        lease: Duration,
    },
    MarkReleased,
    Delete,
}

/// Everything outside the process on which an election depends.
pub trait Controller {
    fn get_uptime(&self) -> Uptime;
    fn get_time(&self) -> Time;
    fn list_gates(&self) -> Result<Vec<GateReservation>, Error>;
    /// Returns when the controller last started.
    fn get_boot_time(&self) -> Result<Time, Error>;
    /// The change is not sent after `deadline`.
    fn change_gate(&self, name: &str, change: GateChange, deadline: Uptime) -> Result<(), Error>;
    /// Allows changes to jobs until `deadline` or, if it is `None`, forbids them.
    fn set_fence(&self, deadline: Option<Uptime>);
}

pub struct Scontrol;

impl Controller for Scontrol {
    fn get_uptime(&self) -> Uptime {
        fence::get_uptime()
    }

    fn get_time(&self) -> Time {
        slotwise_model::now()
    }

    fn list_gates(&self) -> Result<Vec<GateReservation>, Error> {
        let gates = Reservation::read_all()?.into_iter().filter(is_gate);
        let convert = |Reservation { name, start, end, flags, .. }| {
            let is_released = flags.split(',').any(|flag| flag == RELEASED_FLAG);
            GateReservation { name, start, end, is_released }
        };
        Ok(gates.map(convert).collect())
    }

    fn get_boot_time(&self) -> Result<Time, Error> {
        Ok(Time(Config::read()?.get("BOOT_TIME").parse().unwrap_or_default()))
    }

    fn change_gate(&self, name: &str, change: GateChange, deadline: Uptime) -> Result<(), Error> {
        let name = format!("ReservationName={name}");
        let format_end = |lease: Duration| format!("EndTime=now+{}seconds", lease.as_secs());
        let mut command = build_command("scontrol");
        // `scontrol` converts times to local time and back, which is ambiguous except in UTC.
        command.env("TZ", "UTC");
        match change {
            GateChange::Create { start, lease } => {
                let start = start.unwrap_or(self.get_time());
                let end = start + slotwise_core::Duration(lease.as_secs() as i64);
                command.args(["create", "reservation", &name]).args([
                    format!("StartTime={}", format_utc(start)),
                    format!("EndTime={}", format_utc(end)),
                    format!("Licenses={LICENSE}:{LICENSE_COUNT}"),
                ]);
                command.args(["Users=root", "Flags=LICENSE_ONLY"])
            }
            GateChange::Activate { lease } => {
                command.args(["update", &name, "StartTime=now", &format_end(lease)])
            }
            GateChange::Renew { lease } => command.args(["update", &name, &format_end(lease)]),
            GateChange::MarkReleased => {
                command.args(["update", &name, &format!("Flags={RELEASED_FLAG}")])
            }
            GateChange::Delete => command.args(["delete", &name]),
        };
        fence::terminate_at(&mut command, deadline);
        fence::run_exempt(|| capture_output(&mut command)).map(drop)
    }

    fn set_fence(&self, deadline: Option<Uptime>) {
        deadline.map_or_else(fence::forbid_changes, fence::allow_changes);
    }
}

fn format_utc(time: Time) -> String {
    let timestamp = jiff::Timestamp::from_second(time.0).unwrap_or(jiff::Timestamp::MAX);
    timestamp.strftime("%Y-%m-%dT%H:%M:%S").to_string()
}

fn is_gate(reservation: &Reservation) -> bool {
    reservation.name.starts_with(NAME_PREFIX) && reservation.licenses.contains(LICENSE)
}

/// Returns every reservation that a Slotwise daemon has created.
pub fn find_gates(site: &ClusterState) -> impl Iterator<Item = &Reservation> {
    site.reservations.iter().filter(|reservation| is_gate(reservation))
}
