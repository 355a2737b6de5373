//! A pipelining Redis publisher, as cheap as one can be: it allocates nothing, writes once for a
//! batch, and reads replies only long after they have come.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Result, ensure};

use super::payload::{PAYLOAD_BYTES, TOPIC};
use crate::client::dial;

/// Replies may be left unread for this many publishes, as confirms may for the producer.
pub const WINDOW: usize = 8192;

pub struct RedisPublisher {
    socket: TcpStream,
    /// All of a command but its payload.
    opening: Vec<u8>,
    reply: Vec<u8>,
    buffer: Vec<u8>,
    unanswered: usize,
}

impl RedisPublisher {
    /// Every publish has to reach exactly this many subscribers.
    pub fn open(address: SocketAddr, subscribers: usize) -> Result<Self> {
        let opening =
            format!("*3\r\n$7\r\nPUBLISH\r\n${}\r\n{TOPIC}\r\n${PAYLOAD_BYTES}\r\n", TOPIC.len());
        Ok(Self {
            socket: dial(address)?,
            opening: opening.into(),
            reply: format!(":{subscribers}\r\n").into(),
            buffer: Vec::new(),
            unanswered: 0,
        })
    }

    pub fn publish(&mut self, payloads: impl Iterator<Item = impl AsRef<[u8]>>) -> Result<()> {
        self.buffer.clear();
        for payload in payloads {
            for part in [&self.opening, payload.as_ref(), b"\r\n"] {
                self.buffer.extend_from_slice(part);
            }
            self.unanswered += 1;
        }
        self.socket.write_all(&self.buffer)?;
        if self.unanswered >= WINDOW {
            self.read_replies(self.unanswered - WINDOW / 2)?;
        }
        Ok(())
    }

    pub fn finish(&mut self) -> Result<()> {
        self.read_replies(self.unanswered)
    }

    fn read_replies(&mut self, count: usize) -> Result<()> {
        self.buffer.resize(count * self.reply.len(), 0);
        self.socket.read_exact(&mut self.buffer)?;
        let wrong = self.buffer.chunks(self.reply.len()).find(|reply| *reply != self.reply);
        ensure!(wrong.is_none(), "a publish got `{}`", wrong.unwrap_or_default().escape_ascii());
        self.unanswered -= count;
        Ok(())
    }
}
