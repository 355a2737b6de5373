//! Opens a workload's connections. This is not timed, so it uses blocking calls.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mio::{Registry, Token};
use socket2::SockRef;

use crate::protocol::{Protocol, Role};
use crate::stream::Stream;
use crate::workload::Workload;

/// Handshakes in flight. This fits the smallest common accept queue, whose overflow costs a second.
const WAVE_SIZE: usize = 128;
const STEP_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 4096;

pub fn open_all(
    address: SocketAddr,
    protocol: &dyn Protocol,
    workload: &Workload,
    registry: &Registry,
) -> Result<Vec<Stream>> {
    let total = workload.connections();
    let failed = |connection| format!("cannot open connection {connection} of {total}");
    let mut streams = Vec::with_capacity(total);
    while streams.len() < total {
        let mut wave = Vec::with_capacity(WAVE_SIZE);
        for connection in (streams.len()..total).take(WAVE_SIZE) {
            let handshake = protocol.handshake(Role::of(workload.topic_of(connection)));
            wave.push(dial(address, &handshake).with_context(|| failed(connection))?);
        }
        for mut socket in wave {
            let connection = streams.len();
            read_answer(&mut socket, protocol).with_context(|| failed(connection))?;
            socket.set_nonblocking(true)?;
            let socket = mio::net::TcpStream::from_std(socket);
            streams.push(Stream::register(socket, registry, Token(connection))?);
        }
    }
    Ok(streams)
}

fn dial(address: SocketAddr, handshake: &[u8]) -> Result<TcpStream> {
    let mut socket = TcpStream::connect_timeout(&address, STEP_TIMEOUT)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(STEP_TIMEOUT))?;
    // Closing with a reset leaves no TIME_WAIT, so rounds do not use up the ephemeral ports.
    SockRef::from(&socket).set_linger(Some(Duration::ZERO))?;
    socket.write_all(handshake)?;
    Ok(socket)
}

fn read_answer(socket: &mut TcpStream, protocol: &dyn Protocol) -> Result<()> {
    let mut buffer = [0; MAX_ANSWER_BYTES];
    let mut end = 0;
    loop {
        ensure!(end < buffer.len(), "the handshake's answer is too long");
        let read = socket.read(&mut buffer[end..]);
        let read_bytes = read.context("the handshake was not answered")?;
        ensure!(read_bytes > 0, "the server hung up during the handshake");
        end += read_bytes;
        if let Some(answer_bytes) = protocol.parse_answer(&buffer[..end])? {
            let extra = &buffer[answer_bytes..end];
            ensure!(extra.is_empty(), "extra bytes after the handshake: {}", extra.escape_ascii());
            return Ok(());
        }
    }
}
