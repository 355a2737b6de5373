//! A non-blocking socket that remembers unfinished input and unsent output.

use std::io::{ErrorKind, IoSlice, Read, Write};

use anyhow::{Result, bail, ensure};
use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

/// Also the limit on one incoming frame. Only the pages that reads reach become resident.
pub const READ_BUFFER_BYTES: usize = 1 << 20;

pub struct Stream {
    socket: TcpStream,
    unfinished: Vec<u8>,
    unsent: Vec<u8>,
}

/// What one read gave, after whatever was unfinished before it.
pub struct Input<'a> {
    pub bytes: &'a [u8],
    /// The poller is edge-triggered, so a caller that sees this must read again.
    pub may_have_more: bool,
}

impl Stream {
    pub fn register(mut socket: TcpStream, registry: &Registry, token: Token) -> Result<Self> {
        // Linux reports writability again only after a send fell short, so always asking is free.
        registry.register(&mut socket, token, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self { socket, unfinished: Vec::new(), unsent: Vec::new() })
    }

    /// Makes the poller report input that an earlier event was ignored for.
    pub fn report_again(&mut self, registry: &Registry, token: Token) -> Result<()> {
        Ok(registry.reregister(&mut self.socket, token, Interest::READABLE | Interest::WRITABLE)?)
    }

    pub fn read<'a>(&mut self, event: &Event, buffer: &'a mut [u8]) -> Result<Option<Input<'a>>> {
        let kept_bytes = self.unfinished.len();
        ensure!(kept_bytes < buffer.len(), "a frame exceeds {} bytes", buffer.len());
        let end = match self.socket.read(&mut buffer[kept_bytes..]) {
            Ok(0) => bail!("the peer closed the connection"),
            Ok(read_bytes) => kept_bytes + read_bytes,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        buffer[..kept_bytes].copy_from_slice(&self.unfinished);
        self.unfinished.clear();
        Ok(Some(Input {
            // A short read emptied the socket, which saves the call that would say so.
            may_have_more: end == buffer.len() || event.is_read_closed(),
            bytes: &buffer[..end],
        }))
    }

    /// Keeps bytes to put before those of the next read.
    pub fn keep(&mut self, unfinished: &[u8]) {
        self.unfinished.extend_from_slice(unfinished);
    }

    /// Sends the parts in one system call if the socket has room, and keeps what it will not take.
    pub fn send(&mut self, mut parts: &mut [IoSlice<'_>]) -> Result<()> {
        if self.unsent.is_empty() {
            parts = write_until_full(&mut self.socket, parts)?;
        }
        for part in parts {
            self.unsent.extend_from_slice(part);
        }
        Ok(())
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// To be called when the socket becomes writable.
    pub fn resume_sending(&mut self) -> Result<()> {
        let parts = &mut [IoSlice::new(&self.unsent)];
        let left = write_until_full(&mut self.socket, parts)?;
        let sent_bytes = self.unsent.len() - left.first().map_or(0, |part| part.len());
        self.unsent.drain(..sent_bytes);
        Ok(())
    }
}

fn write_until_full<'a, 'b>(
    socket: &mut TcpStream,
    mut parts: &'a mut [IoSlice<'b>],
) -> Result<&'a mut [IoSlice<'b>]> {
    // Drops empty parts at the front, so that having nothing to send makes no call.
    IoSlice::advance_slices(&mut parts, 0);
    loop {
        let result = match &*parts {
            [] => return Ok(parts),
            [only] => socket.write(only),
            several => socket.write_vectored(several),
        };
        match result {
            Ok(sent_bytes) => IoSlice::advance_slices(&mut parts, sent_bytes),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(parts),
            Err(error) => return Err(error.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net;
    use std::time::Duration;

    use super::*;

    #[test]
    fn what_the_socket_would_not_take_is_sent_later_and_in_order() -> Result<()> {
        let listener = net::TcpListener::bind("127.0.0.1:0")?;
        let socket = net::TcpStream::connect(listener.local_addr()?)?;
        socket.set_nonblocking(true)?;
        let (mut peer, _) = listener.accept()?;
        peer.set_read_timeout(Some(Duration::from_secs(10)))?;
        let poll = mio::Poll::new()?;
        let mut stream = Stream::register(TcpStream::from_std(socket), poll.registry(), Token(0))?;

        let mut sent = Vec::new();
        let mut random = fastrand::Rng::with_seed(1);
        let mut chunk = vec![0; 100_000];
        while stream.unsent.len() < 3 * chunk.len() {
            random.fill(&mut chunk);
            let (head, tail) = chunk.split_at(333);
            stream.send(&mut [IoSlice::new(head), IoSlice::new(tail)])?;
            sent.extend_from_slice(&chunk);
        }
        let mut received = Vec::new();
        while received.len() < sent.len() {
            stream.resume_sending()?;
            let read_bytes = peer.read(&mut chunk)?;
            received.extend_from_slice(&chunk[..read_bytes]);
        }
        assert!(received == sent);
        Ok(())
    }
}
