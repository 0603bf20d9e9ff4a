//! Decides which daemon holds the gate, using only Slurm's reservations.
//!
//! The holder may change jobs for [`AUTHORITY`] from the start of a renewal, provided that a listing
//! after the renewal shows no other gate. A standby that has seen no renewal for the longer
//! [`TAKEOVER_TIMEOUT`] creates a gate that starts where the holder's ends, and proceeds only if a
//! listing after that still shows no renewal. Each side writes before it reads, so at least one
//! sees the other. Slurm rejects overlapping gates, so one of several standbys wins. Both timeouts
//! are measured on the daemon's own clock.

use std::time::Duration;

use slotwise_core::{Name, Time};
use slotwise_model::{LeaseRole, LeaseStatus};

use super::controller::{Controller, GateChange, GateReservation};
use crate::Error;
use crate::fence::Uptime;

pub const POLL_INTERVAL: Duration = Duration::from_millis(1500);
/// Selects every second poll. Each renewal makes Slurm run a scheduling cycle.
const MIN_RENEWAL_INTERVAL: Duration = Duration::from_millis(2500);
const AUTHORITY: Duration = Duration::from_secs(8);
const TAKEOVER_TIMEOUT: Duration = Duration::from_secs(9);
/// A longer interval between two listings counts as only this much toward [`TAKEOVER_TIMEOUT`]:
/// the controller may have been unavailable to the holder too.
const MAX_COUNTED_INTERVAL: Duration = Duration::from_secs(3);
/// Covers the truncation of a gate's end to whole seconds, and the time between two listings.
const EXPIRY_MARGIN: Duration = Duration::from_secs(2);

/// A change of role or of the gate, for the logs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transition {
    Closed,
    ClosedAfterLapse,
    TookOver {
        from: Name,
    },
    Displaced {
        by: Name,
    },
    HandedBack,
    /// Another daemon began to steer after a hand-back.
    Rearmed {
        by: Name,
    },
    HandedOver {
        to: Name,
    },
    Opened,
}

pub struct Election<C> {
    controller: C,
    name: Name,
    pub lease: Duration,
    role: LeaseRole,
    /// Whether the daemon returns to standby when another one steers after a hand-back.
    rearms: bool,
    /// The last successful listing.
    listing: Option<Listing>,
    /// As a holder: when the last successful renewal began, and the lease that it set.
    last_renewal: Option<(Uptime, Duration)>,
    /// As a holder: the time until which an earlier holder may still have authority.
    quarantine_end: Uptime,
    /// As a standby: the time for which no renewal has been observed.
    silence: Duration,
    takeover_count: u64,
    lapse_count: u64,
    transitions: Vec<Transition>,
}

#[derive(Clone)]
struct Listing {
    gates: Vec<GateReservation>,
    uptime: Uptime,
    time: Time,
}

impl Listing {
    fn iter_unexpired(&self) -> impl Iterator<Item = &GateReservation> {
        self.gates.iter().filter(|gate| gate.end >= self.time)
    }

    /// Returns a gate that was created or changed after `earlier`.
    fn find_renewed_since(&self, earlier: &Listing) -> Option<&GateReservation> {
        self.gates.iter().find(|gate| !earlier.gates.contains(gate))
    }

    /// Whether a gate would still exist at the next listing, unless an admin deleted it.
    fn has_lasting_gate(&self) -> bool {
        let min_end = self.time + slotwise_core::Duration(EXPIRY_MARGIN.as_secs() as i64);
        self.gates.iter().any(|gate| gate.end > min_end && !gate.is_released)
    }
}

impl<C: Controller> Election<C> {
    /// With [`LeaseRole::Holder`], the first step closes the gate unless another daemon has.
    pub fn new(controller: C, name: Name, lease: Duration, role: LeaseRole, rearms: bool) -> Self {
        Election {
            controller,
            name,
            lease,
            role,
            rearms,
            listing: None,
            last_renewal: None,
            quarantine_end: Uptime::ZERO,
            silence: Duration::ZERO,
            takeover_count: 0,
            lapse_count: 0,
            transitions: Vec::new(),
        }
    }

    pub fn get_status(&self) -> LeaseStatus {
        let latest = self.listing.iter().flat_map(|it| &it.gates).max_by_key(|gate| gate.end);
        LeaseStatus {
            role: self.role,
            holder: latest.map(|gate| gate.name.clone()),
            expires: latest.map(|gate| gate.end),
            takeover_count: self.takeover_count,
            lapse_count: self.lapse_count,
        }
    }

    pub fn take_transitions(&mut self) -> Vec<Transition> {
        std::mem::take(&mut self.transitions)
    }

    /// Call every [`POLL_INTERVAL`]. Unless `is_healthy`, no gate is renewed or created.
    pub fn run_step(&mut self, is_healthy: bool) -> Result<(), Error> {
        match self.role {
            LeaseRole::Holder => self.run_holder_step(is_healthy),
            LeaseRole::Standby => {
                self.run_standby_step(is_healthy).inspect_err(|_| self.silence = Duration::ZERO)
            }
            LeaseRole::HandedBack if self.rearms => self.rearm_if_renewed(),
            LeaseRole::HandedBack => Ok(()),
        }
    }

    fn run_holder_step(&mut self, is_healthy: bool) -> Result<(), Error> {
        let started_at = self.controller.get_uptime();
        let elapsed = self.last_renewal.map(|(renewed_at, lease)| (started_at - renewed_at, lease));
        let is_due = is_healthy && elapsed.is_none_or(|(time, _)| time >= MIN_RENEWAL_INTERVAL);
        let renewal = GateChange::Renew { lease: self.lease };
        let renewal = is_due.then(|| self.change_gate(&self.name, renewal, started_at));
        let listing = self.list_gates()?;
        if let Some(other) = listing.iter_unexpired().find(|gate| gate.name != self.name) {
            self.set_role(LeaseRole::Standby, Transition::Displaced { by: other.name.clone() });
        } else if listing.iter_unexpired().any(|gate| !gate.is_released) {
            if renewal.transpose()?.is_some() {
                if elapsed.is_some_and(|(time, lease)| time > lease) {
                    self.record_lapse();
                }
                self.grant_authority(started_at);
            }
        } else {
            self.controller.set_fence(None);
            return self.handle_open_gate(listing, is_healthy);
        }
        self.listing = Some(listing);
        Ok(())
    }

    /// As a holder, handles a `listing` that has no closed gate.
    fn handle_open_gate(&mut self, listing: Listing, is_healthy: bool) -> Result<(), Error> {
        let is_deleted = listing.gates.iter().all(|gate| gate.name != self.name);
        if let Some((renewed_at, lease)) = self.last_renewal.filter(|_| is_deleted) {
            if listing.uptime + EXPIRY_MARGIN < renewed_at + lease && !self.has_restarted()? {
                self.listing = Some(listing);
                self.set_role(LeaseRole::HandedBack, Transition::HandedBack);
                return Ok(());
            }
            // A standby may have taken over, and not yet have noticed that its gate is gone too.
            self.quarantine_end = listing.uptime + AUTHORITY;
        }
        let was_held = self.last_renewal.is_some();
        if is_healthy && self.claim_gate(&listing)? {
            if was_held { self.record_lapse() } else { self.transitions.push(Transition::Closed) }
        }
        Ok(())
    }

    fn run_standby_step(&mut self, is_healthy: bool) -> Result<(), Error> {
        let listing = self.list_gates()?;
        match &self.listing {
            Some(earlier) if listing.gates.is_empty() && earlier.has_lasting_gate() => {
                if !self.has_restarted()? {
                    self.set_role(LeaseRole::HandedBack, Transition::HandedBack);
                }
                self.silence = Duration::ZERO;
            }
            Some(earlier) if listing.find_renewed_since(earlier).is_none() => {
                self.silence += (listing.uptime - earlier.uptime).min(MAX_COUNTED_INTERVAL);
            }
            _ => self.silence = Duration::ZERO,
        }
        let earlier = self.listing.replace(listing.clone());
        let is_released =
            !listing.gates.is_empty() && listing.gates.iter().all(|gate| gate.is_released);
        if !is_healthy || !(is_released || self.silence >= TAKEOVER_TIMEOUT) {
            return Ok(());
        }
        if self.claim_gate(&listing)? {
            let previous = earlier.iter().chain([&listing]).flat_map(|it| &it.gates).last();
            self.takeover_count += u64::from(previous.is_some());
            let transition = previous.map_or(Transition::Closed, |gate| Transition::TookOver {
                from: gate.name.clone(),
            });
            self.transitions.push(transition);
            self.lapse_count +=
                u64::from(previous.is_some() && listing.iter_unexpired().next().is_none());
        }
        Ok(())
    }

    /// A gate that merely appears is not enough: a controller that crashed may have restored it.
    fn rearm_if_renewed(&mut self) -> Result<(), Error> {
        let listing = self.list_gates()?;
        let earlier = self.listing.as_ref().filter(|earlier| !earlier.gates.is_empty());
        if let Some(gate) = earlier.and_then(|earlier| listing.find_renewed_since(earlier)) {
            self.set_role(LeaseRole::Standby, Transition::Rearmed { by: gate.name.clone() });
        }
        self.listing = Some(listing);
        Ok(())
    }

    /// Replaces the gates of `observed`, whose daemons have no authority, with this daemon's own.
    /// Returns `false` if they have changed since.
    fn claim_gate(&mut self, observed: &Listing) -> Result<bool, Error> {
        let (started_at, lease) = (self.controller.get_uptime(), self.lease);
        let change_own = |change| self.change_gate(&self.name, change, started_at);
        let others_end = observed.iter_unexpired().filter(|gate| gate.name != self.name);
        let start = others_end.map(|gate| gate.end).max();
        let own = observed.gates.iter().find(|gate| gate.name == self.name);
        let is_closed = |gate: &GateReservation| {
            !gate.is_released && (gate.start..=gate.end).contains(&observed.time)
        };
        if start.is_none() && own.is_some_and(is_closed) {
            change_own(GateChange::Renew { lease })?;
        } else {
            own.map(|_| change_own(GateChange::Delete)).transpose()?;
            change_own(GateChange::Create { start, lease })?;
        }

        let mut others = self.list_gates()?;
        others.gates.retain(|gate| gate.name != self.name);
        let was_deleted = |gate: &GateReservation| {
            gate.name != self.name
                && gate.end >= others.time
                && !gate.is_released
                && !others.gates.contains(gate)
        };
        if others.find_renewed_since(observed).is_some() || observed.gates.iter().any(was_deleted) {
            change_own(GateChange::Delete)?;
            self.silence = Duration::ZERO;
            return Ok(false);
        }

        // Activate before deleting, so that the gate is never open.
        let activate = || start.map(|_| change_own(GateChange::Activate { lease })).transpose();
        let activation = activate();
        for gate in &others.gates {
            // The next listing shows whether the gate is gone, as it is if Slurm has purged it.
            let _ = self.change_gate(&gate.name, GateChange::Delete, started_at);
        }
        if activation.is_err() {
            // This fails again if the gate has started by itself, which the listing shows too.
            let _ = activate();
        }

        let listing = self.list_gates()?;
        let is_acquired = matches!(&listing.gates[..], [gate]
            if gate.name == self.name && gate.start <= listing.time);
        self.silence = Duration::ZERO;
        if is_acquired {
            self.role = LeaseRole::Holder;
            self.grant_authority(started_at);
            self.listing = Some(listing);
        }
        Ok(is_acquired)
    }

    /// Stops steering, and offers the gate to a standby. Returns whether this daemon held it.
    pub fn release_gate(&mut self) -> Result<bool, Error> {
        self.controller.set_fence(None);
        if self.role != LeaseRole::Holder {
            return Ok(false);
        }
        self.change_gate(&self.name, GateChange::MarkReleased, self.controller.get_uptime())?;
        Ok(true)
    }

    /// After [`Election::release_gate`], returns whether a standby has begun to take over.
    pub fn is_gate_claimed(&mut self) -> Result<bool, Error> {
        let other = self.list_gates()?.gates.into_iter().find(|gate| gate.name != self.name);
        let is_claimed = other.is_some();
        self.transitions.extend(other.map(|gate| Transition::HandedOver { to: gate.name }));
        Ok(is_claimed)
    }

    /// Deleting the gate, unlike its expiry, makes Slurm run a scheduling cycle immediately.
    pub fn open_gate(&mut self) -> Result<(), Error> {
        self.change_gate(&self.name, GateChange::Delete, self.controller.get_uptime())?;
        self.transitions.push(Transition::Opened);
        Ok(())
    }

    fn grant_authority(&mut self, renewed_at: Uptime) {
        self.last_renewal = Some((renewed_at, self.lease));
        if renewed_at >= self.quarantine_end {
            let duration = AUTHORITY.min(self.lease.saturating_sub(EXPIRY_MARGIN));
            self.controller.set_fence(Some(renewed_at + duration));
        }
    }

    fn record_lapse(&mut self) {
        self.lapse_count += 1;
        self.transitions.push(Transition::ClosedAfterLapse);
    }

    fn set_role(&mut self, role: LeaseRole, transition: Transition) {
        self.controller.set_fence(None);
        (self.role, self.last_renewal, self.silence) = (role, None, Duration::ZERO);
        self.transitions.push(transition);
    }

    /// Whether the controller has restarted, and so may have lost a gate, since the last listing.
    fn has_restarted(&self) -> Result<bool, Error> {
        let boot_time = self.controller.get_boot_time()?;
        Ok(self.listing.as_ref().is_some_and(|listing| boot_time > listing.time))
    }

    fn list_gates(&self) -> Result<Listing, Error> {
        let gates = self.controller.list_gates()?;
        let (uptime, time) = (self.controller.get_uptime(), self.controller.get_time());
        Ok(Listing { gates, uptime, time })
    }

    /// The change is dropped if the daemon has been paused since `decided_at`, for long enough that
    /// another daemon may have taken over.
    fn change_gate(&self, name: &str, change: GateChange, decided_at: Uptime) -> Result<(), Error> {
        self.controller.change_gate(name, change, decided_at + AUTHORITY)
    }
}
