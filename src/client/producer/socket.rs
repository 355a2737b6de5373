//! A link's bytes. Only this file reads or writes a stream, so this is where one would be wrapped.

use std::io::{self, ErrorKind, Read, Write};

use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

use super::worker::LinkId;
use crate::protocol::link::Fault;

/// Room for any write but one that ends with a large message.
const KEPT_OUTPUT_BYTES: usize = 512 << 10;

pub struct Socket {
    pub link: LinkId,
    stream: TcpStream,
    /// What has been read and not consumed: at most a frame and a read.
    pub input: Vec<u8>,
    /// Whole frames, of which `written` bytes have gone. It is refilled only when it is empty.
    pub output: Vec<u8>,
    written: usize,
    is_readable: bool,
    is_writable: bool,
    /// The stream has ended, but what it still holds is read first. That may be a GOODBYE.
    is_ending: bool,
}

impl Socket {
    pub fn new(
        link: LinkId,
        stream: std::net::TcpStream,
        registry: &Registry,
        token: Token,
    ) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        let mut stream = TcpStream::from_std(stream);
        registry.register(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self {
            link,
            stream,
            input: Vec::new(),
            output: Vec::new(),
            written: 0,
            is_readable: false,
            is_writable: true,
            is_ending: false,
        })
    }

    pub fn note(&mut self, event: &Event) {
        self.is_ending |= event.is_read_closed() || event.is_error();
        self.is_readable |= event.is_readable();
        self.is_writable |= event.is_writable();
    }

    pub fn has_more_to_read(&self) -> bool {
        self.is_readable || self.is_ending
    }

    /// Reads once if there is reason to, and returns whether the input has grown.
    pub fn read(&mut self, scratch: &mut [u8]) -> Result<bool, Fault> {
        if !self.has_more_to_read() {
            return Ok(false);
        }
        match self.stream.read(scratch) {
            Ok(0) => Err(Fault::new("it closed the connection")),
            Ok(len) => {
                self.input.extend_from_slice(&scratch[..len]);
                self.is_readable = len == scratch.len();
                Ok(true)
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(false),
            Err(error) if error.kind() == ErrorKind::WouldBlock && !self.is_ending => {
                self.is_readable = false;
                Ok(false)
            }
            Err(error) => Err(Fault::new(format!("the connection broke: {error}"))),
        }
    }

    /// Writes what the stream takes, and returns whether that emptied the output. A failure is left
    /// for `read` to report.
    pub fn write(&mut self) -> bool {
        while self.is_writable && self.written < self.output.len() {
            match self.stream.write(&self.output[self.written..]) {
                Ok(len) => self.written += len,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    self.is_writable = false;
                    self.is_ending |= error.kind() != ErrorKind::WouldBlock;
                }
            }
        }
        if self.output.is_empty() || self.written < self.output.len() {
            return false;
        }
        self.written = 0;
        self.output.clear();
        self.output.shrink_to(KEPT_OUTPUT_BYTES);
        true
    }

    /// The farewell is a courtesy, and is not waited for.
    pub fn hang_up(mut self, farewell: &[u8]) {
        self.output.extend_from_slice(farewell);
        self.write();
    }
}
