//! Machine-wide GPU locks, which keep daemons from sharing a GPU even before a job opens it.
//!
//! A lock is a socket bound to an abstract address. It needs no world-writable directory, and is
//! released when the last process that holds it ends, however that process ends.

use std::io;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use super::gpu::Card;

pub fn acquire(card: &Card) -> io::Result<OwnedFd> {
    Ok(UnixDatagram::bind_addr(&build_address(card)?)?.into())
}

pub fn is_held(card: &Card) -> bool {
    UnixDatagram::unbound().and_then(|socket| socket.connect_addr(&build_address(card)?)).is_ok()
}

fn build_address(card: &Card) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("slotwise/gpu/{}", card.uuid))
}
