//! Non-blocking messages over a Unix socket, with optional file descriptors. A frame is a length
//! followed by JSON, so a message that cannot be decoded does not affect the next one.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The kernel's limit on the descriptors of one message.
const MAX_DESCRIPTORS: usize = 253;
const HEADER_SIZE: usize = size_of::<u32>();
const READ_SIZE: usize = 2048;

pub struct Channel {
    stream: UnixStream,
    read_buffer: Vec<u8>,
    descriptors: Vec<OwnedFd>,
    write_queue: VecDeque<(Vec<u8>, Vec<OwnedFd>)>,
}

impl Channel {
    pub fn new(stream: UnixStream) -> Channel {
        Channel {
            stream,
            read_buffer: Vec::new(),
            descriptors: Vec::new(),
            write_queue: VecDeque::new(),
        }
    }

    pub fn send(&mut self, message: &impl Serialize) {
        self.send_with_descriptors(message, Vec::new());
    }

    /// If the peer has disconnected, `message` is dropped and [`Channel::fill`] returns false.
    pub fn send_with_descriptors(&mut self, message: &impl Serialize, descriptors: Vec<OwnedFd>) {
        let mut frame = Vec::with_capacity(READ_SIZE);
        frame.extend([0; HEADER_SIZE]);
        if serde_json::to_writer(&mut frame, message).is_ok() {
            let length = (frame.len() - HEADER_SIZE) as u32;
            frame[..HEADER_SIZE].copy_from_slice(&length.to_le_bytes());
            self.write_queue.push_back((frame, descriptors));
            self.flush();
        }
    }

    /// Writes as much of `write_queue` as the socket accepts.
    pub fn flush(&mut self) {
        while let Some((bytes, descriptors)) = self.write_queue.front_mut() {
            match send_bytes(&self.stream, bytes, descriptors) {
                Ok(sent) if sent == bytes.len() => drop(self.write_queue.pop_front()),
                Ok(sent) => {
                    bytes.drain(..sent);
                    descriptors.clear();
                }
                Err(Errno::AGAIN) => return,
                Err(_) => self.write_queue.clear(),
            }
        }
    }

    pub fn has_unsent(&self) -> bool {
        !self.write_queue.is_empty()
    }

    /// The number of bytes that were read from the socket but not yet decoded.
    pub fn buffered_bytes(&self) -> usize {
        self.read_buffer.len()
    }

    pub fn poll_fd(&self) -> PollFd<'_> {
        let write_flags = if self.has_unsent() { PollFlags::OUT } else { PollFlags::empty() };
        PollFd::new(&self.stream, PollFlags::IN | write_flags)
    }

    /// Flushes, then reads into `read_buffer`, without blocking. Returns false once the peer has
    /// disconnected.
    pub fn fill(&mut self) -> bool {
        self.flush();
        let old_length = self.read_buffer.len();
        self.read_buffer.resize(old_length + old_length.clamp(READ_SIZE, 128 * READ_SIZE), 0);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let buffer = &mut [IoSliceMut::new(&mut self.read_buffer[old_length..])];
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let read = rustix::net::recvmsg(&self.stream, buffer, &mut ancillary, flags);
        let read = read.map(|message| message.bytes);
        self.read_buffer.truncate(old_length + read.unwrap_or(0));
        for message in ancillary.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                self.descriptors.extend(descriptors);
            }
        }
        matches!(read, Ok(1..) | Err(Errno::AGAIN)) && self.descriptors.len() <= MAX_DESCRIPTORS
    }

    /// Returns the next message if it is completely buffered. A message that cannot be decoded is
    /// consumed, and yields `ErrorKind::InvalidData`.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let Some((header, rest)) = self.read_buffer.split_first_chunk() else { return Ok(None) };
        let Some(body) = rest.get(..u32::from_le_bytes(*header) as usize) else { return Ok(None) };
        let message = serde_json::from_slice(body);
        self.read_buffer.drain(..HEADER_SIZE + body.len());
        // Descriptors belong to the last message of a read.
        if message.is_err() && self.read_buffer.is_empty() {
            self.descriptors.clear();
        }
        message.map(Some).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }

    /// Blocks until the next message arrives. Returns `None` once the peer has disconnected.
    pub fn receive_blocking<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        loop {
            if let Some(message) = self.receive()? {
                return Ok(Some(message));
            }
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut [self.poll_fd()], None))?;
            if !self.fill() {
                return Ok(None);
            }
        }
    }

    /// Returns the descriptors of the last message. A read never continues past a message with
    /// descriptors.
    pub fn take_descriptors(&mut self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.descriptors)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

fn send_bytes(stream: &UnixStream, bytes: &[u8], descriptors: &[OwnedFd]) -> Result<usize, Errno> {
    let borrowed: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    if !borrowed.is_empty() {
        ancillary.push(SendAncillaryMessage::ScmRights(&borrowed));
    }
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    rustix::net::sendmsg(stream, &[IoSlice::new(bytes)], &mut ancillary, flags)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn message_larger_than_socket_buffer_arrives_intact_with_descriptors() {
        let (sender, receiver) = UnixStream::pair().unwrap();
        let (mut sender, mut receiver) = (Channel::new(sender), Channel::new(receiver));
        let large_message = "x".repeat(3 << 20);
        sender.send_with_descriptors(
            &large_message,
            vec![std::fs::File::open("/dev/null").unwrap().into()],
        );
        sender.send(&"next");
        assert!(sender.has_unsent());
        while sender.has_unsent() {
            assert!(receiver.fill());
            sender.flush();
        }
        drop(sender);
        assert_eq!(receiver.receive_blocking().unwrap(), Some(large_message));
        assert_eq!(receiver.take_descriptors().len(), 1);
        assert_eq!(receiver.receive_blocking().unwrap(), Some("next".to_owned()));
        assert_eq!(receiver.receive_blocking::<String>().unwrap(), None);
    }

    #[test]
    fn unreadable_message_is_consumed_with_its_descriptors() {
        let (sender, receiver) = UnixStream::pair().unwrap();
        let (mut sender, mut receiver) = (Channel::new(sender), Channel::new(receiver));
        let open_descriptor = || vec![std::fs::File::open("/dev/null").unwrap().into()];
        sender.send_with_descriptors(&"not a number", open_descriptor());
        sender.send(&"not a number");
        sender.send_with_descriptors(&7, open_descriptor());
        for _ in 0..2 {
            let error = receiver.receive_blocking::<u32>().unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::InvalidData);
        }
        assert_eq!(receiver.receive_blocking().unwrap(), Some(7));
        assert_eq!(receiver.take_descriptors().len(), 1);
    }
}
