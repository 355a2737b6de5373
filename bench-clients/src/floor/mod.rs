//! The floor: a fake server that shows what the kernel alone costs.
//!
//! It is told how many messages are coming. It reads them, frames each once, and gives every
//! subscriber the whole batch in one system call. It has no timers, limits or validation, and
//! understands only what the load client sends.

mod room;
mod wire;

use std::collections::HashMap;
use std::io::{ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::num::NonZeroUsize;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use mio::event::Event;
use mio::net::TcpListener;
use mio::{Events, Interest, Poll, Token};

use crate::stream::{READ_BUFFER_BYTES, Stream};
use crate::system;
use crate::websocket::{self, BINARY, TEXT};
use room::Room;

/// Any other token is a connection's number.
const LISTENER: Token = Token(usize::MAX);
const EVENTS_PER_TURN: usize = 1024;

#[derive(Args)]
pub struct Options {
    /// The loopback address to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// Flush when this many messages have come, then start counting again
    #[arg(long, value_name = "N")]
    messages: NonZeroUsize,
    /// The count for the first time, if it differs
    #[arg(long, value_name = "N")]
    first: Option<NonZeroUsize>,
    /// Also flush after every N of those messages
    #[arg(long, value_name = "N")]
    flush_every: Option<NonZeroUsize>,
}

#[derive(Clone, Copy)]
enum State {
    Handshaking,
    Member { room: usize },
    Publisher,
}

struct Floor<'a> {
    options: &'a Options,
    /// By connection number. Numbers are not reused, so rooms need not hear of a close.
    streams: Vec<Option<Stream>>,
    states: Vec<State>,
    rooms: Vec<Room>,
    room_numbers: HashMap<Vec<u8>, usize>,
    messages_counted: usize,
    messages_expected: NonZeroUsize,
    unmasked: Vec<u8>,
}

pub fn serve(options: &Options) -> Result<()> {
    ensure!(options.listen.ip().is_loopback(), "the floor listens on loopback only");
    system::raise_descriptor_limit()?;
    let mut listener = TcpListener::bind(options.listen)
        .with_context(|| format!("cannot listen on {}", options.listen))?;
    let mut poll = Poll::new()?;
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    eprintln!("listening address={}", listener.local_addr()?);

    let mut floor = Floor {
        options,
        streams: Vec::new(),
        states: Vec::new(),
        rooms: Vec::new(),
        room_numbers: HashMap::new(),
        messages_counted: 0,
        messages_expected: options.first.unwrap_or(options.messages),
        unmasked: Vec::new(),
    };
    let mut events = Events::with_capacity(EVENTS_PER_TURN);
    let mut buffer = vec![0; READ_BUFFER_BYTES];
    loop {
        match poll.poll(&mut events, None) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            result => result?,
        }
        for event in &events {
            if event.token() == LISTENER {
                floor.accept(&listener, &poll)?;
            } else if floor.serve(event, &mut buffer).is_err() {
                floor.streams[event.token().0] = None;
            }
        }
    }
}

impl Floor<'_> {
    fn accept(&mut self, listener: &TcpListener, poll: &Poll) -> Result<()> {
        loop {
            let socket = match listener.accept() {
                Ok((socket, _)) => socket,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error).context("cannot accept a connection"),
            };
            socket.set_nodelay(true)?;
            let stream = Stream::register(socket, poll.registry(), Token(self.streams.len()))?;
            self.streams.push(Some(stream));
            self.states.push(State::Handshaking);
        }
    }

    fn stream(&mut self, connection: usize) -> Result<&mut Stream> {
        self.streams[connection].as_mut().context("the connection is closed")
    }

    fn serve(&mut self, event: &Event, buffer: &mut [u8]) -> Result<()> {
        let connection = event.token().0;
        if event.is_writable() {
            self.stream(connection)?.resume_sending()?;
        }
        let mut readable = event.is_readable();
        while readable && let Some(input) = self.stream(connection)?.read(event, buffer)? {
            let mut rest = input.bytes;
            while let Some(consumed_bytes) = self.consume(connection, rest)? {
                rest = &rest[consumed_bytes..];
            }
            self.stream(connection)?.keep(rest);
            readable = input.may_have_more;
        }
        Ok(())
    }

    /// Handles the request or frame that `bytes` begins with, if it is whole, and gives its length.
    fn consume(&mut self, connection: usize, bytes: &[u8]) -> Result<Option<usize>> {
        let own_room = match self.states[connection] {
            State::Handshaking => return self.upgrade(connection, bytes),
            State::Member { room } => Some(room),
            State::Publisher => None,
        };
        let Some(frame) = websocket::parse_frame(bytes) else {
            return Ok(None);
        };
        let (TEXT | BINARY, Some(mask)) = (frame.kind, frame.mask) else {
            bail!("the frame is not a publish");
        };
        self.unmasked.clear();
        self.unmasked.extend_from_slice(frame.payload);
        websocket::apply_mask(&mut self.unmasked, mask);
        if let Some(room) = own_room {
            self.rooms[room].append(frame.kind, &self.unmasked, Some(connection));
        } else {
            let (topic, payload) = wire::split_publish(&self.unmasked).context("not a publish")?;
            if let Some(&room) = self.room_numbers.get(topic) {
                self.rooms[room].append(TEXT, payload, None);
            }
        }
        self.count_message();
        Ok(Some(frame.total_bytes))
    }

    fn upgrade(&mut self, connection: usize, bytes: &[u8]) -> Result<Option<usize>> {
        let Some(upgrade) = wire::parse_upgrade(bytes)? else {
            return Ok(None);
        };
        let answer = &mut [IoSlice::new(upgrade.answer.as_bytes())];
        self.stream(connection)?.send(answer)?;
        self.states[connection] = match upgrade.room {
            Some(topic) => State::Member { room: self.join(topic, connection) },
            None => State::Publisher,
        };
        Ok(Some(upgrade.request_bytes))
    }

    fn join(&mut self, topic: &str, connection: usize) -> usize {
        let room = *self.room_numbers.entry(topic.into()).or_insert_with(|| {
            self.rooms.push(Room::default());
            self.rooms.len() - 1
        });
        self.rooms[room].join(connection);
        room
    }

    fn count_message(&mut self) {
        self.messages_counted = (self.messages_counted + 1) % self.messages_expected;
        if self.messages_counted == 0 {
            self.messages_expected = self.options.messages;
        }
        let batch_size = self.options.flush_every.unwrap_or(self.messages_expected);
        if self.messages_counted % batch_size == 0 {
            for room in &mut self.rooms {
                room.flush(&mut self.streams);
            }
        }
    }
}
