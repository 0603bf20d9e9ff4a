//! A connection to a daemon: a local Unix socket, or TCP to another machine.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, socket_with};

use crate::munge;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub enum Connection {
    Unix(UnixStream),
    Tcp(TcpStream),
}

/// Like `UnixStream::connect`, which would block for as long as the listener's backlog is full.
pub fn connect_unix(path: &Path) -> io::Result<UnixStream> {
    let socket = socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    set_socket_timeout(&socket, Timeout::Send, Some(CONNECT_TIMEOUT))?;
    let address = SocketAddrUnix::new(path)?;
    match rustix::io::retry_on_intr(|| rustix::net::connect(&socket, &address)) {
        Err(Errno::AGAIN) => Err(Errno::TIMEDOUT.into()),
        result => Ok(result.map(|()| socket.into())?),
    }
}

impl Connection {
    /// Connects to `server` (`HOST:PORT`) and authenticates as this process's user.
    pub fn connect_tcp(server: &str) -> io::Result<Connection> {
        let mut result = Err(io::Error::other("the host name resolves to no address"));
        for address in server.to_socket_addrs()? {
            result = result.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        }
        let mut stream = result?;
        stream.set_nodelay(true)?;
        stream.write_all(munge::create_credential()?.as_bytes())?;
        Ok(Connection::Tcp(stream))
    }

    pub fn get_server_pid(&self) -> Option<u32> {
        let Connection::Unix(stream) = self else { return None };
        rustix::net::sockopt::socket_peercred(stream).ok()?.pid.as_raw_pid().try_into().ok()
    }

    /// Sets the timeout of each read and write, which then fails with `WouldBlock`.
    pub fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        let socket = match self {
            Connection::Unix(stream) => stream.as_fd(),
            Connection::Tcp(stream) => stream.as_fd(),
        };
        set_socket_timeout(socket, Timeout::Recv, timeout)?;
        Ok(set_socket_timeout(socket, Timeout::Send, timeout)?)
    }
}

impl Read for Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Connection::Unix(stream) => stream.read(buffer),
            Connection::Tcp(stream) => stream.read(buffer),
        }
    }
}

impl Write for Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Connection::Unix(stream) => stream.write(bytes),
            Connection::Tcp(stream) => stream.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
