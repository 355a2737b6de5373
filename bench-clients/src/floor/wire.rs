//! Reads the load client's upgrade requests and publish commands.

use anyhow::{Context, Result};
use memchr::memchr;

use crate::websocket;

const MAX_HEADERS: usize = 32;

pub struct Upgrade<'a> {
    pub request_bytes: usize,
    /// The topic of a request for `/room/TOPIC`.
    pub room: Option<&'a str>,
    pub answer: String,
}

pub fn parse_upgrade(bytes: &[u8]) -> Result<Option<Upgrade<'_>>> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(request_bytes) = request.parse(bytes)? else {
        return Ok(None);
    };
    let key = websocket::find_header(request.headers, "Sec-WebSocket-Key");
    let accept = websocket::accept_key(key.context("the request is not an upgrade")?);
    Ok(Some(Upgrade {
        request_bytes,
        room: request.path.and_then(|path| path.strip_prefix("/room/")),
        answer: format!(
            "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\
             Connection: Upgrade\r\nSec-WebSocket-Accept: {accept}\r\n\r\n"
        ),
    }))
}

/// Cuts the topic and the payload out of exactly `{"pub":"TOPIC","b":"PAYLOAD"}`. Parsing JSON is
/// a real server's cost, so the floor must not pay it.
pub fn split_publish(command: &[u8]) -> Option<(&[u8], &[u8])> {
    let inner = command.strip_prefix(br#"{"pub":""#)?.strip_suffix(br#""}"#)?;
    let (topic, rest) = inner.split_at(memchr(b'"', inner)?);
    Some((topic, rest.strip_prefix(br#"","b":""#)?))
}
