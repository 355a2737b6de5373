//! Plain HTTP: subscribers follow server-sent events, and publishers post.

use anyhow::{Result, bail};

use super::framed::{END_OF_HEAD, last_string};
use super::{Exchange, Item, Parsed, Protocol, Role, line_at, topic_name};

pub struct Http;

impl Protocol for Http {
    fn handshake(&self, role: &Role) -> Vec<Exchange> {
        if role.topics.is_empty() {
            return Vec::new();
        }
        let names: Vec<_> = role.topics.iter().copied().map(topic_name).collect();
        let query = names.join("&topic=");
        let request = format!("GET /sse?topic={query} HTTP/1.1\r\nHost: localhost\r\n\r\n");
        vec![Exchange { proof: "HTTP/1.1 200 ".into(), ..Exchange::new(request, END_OF_HEAD) }]
    }

    fn publish(&self, _: bool, topic: usize, payload: &[u8], out: &mut Vec<u8>) {
        let (name, length) = (topic_name(topic), payload.len());
        let head = format!(
            "POST /api/publish/{name} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
        );
        out.extend(head.bytes());
        out.extend_from_slice(payload);
    }

    /// Reads an event stream only, and relies on Fanfare's giving each event a chunk of its own.
    fn parse(&self, bytes: &[u8], _: &mut Vec<u8>) -> Result<Parsed> {
        let Some((digits, start)) = line_at(bytes, 0) else {
            return Ok(None);
        };
        let end = start + u32::from_str_radix(str::from_utf8(digits)?, 16)? as usize;
        let item = match bytes.get(start..end + 2) {
            None => return Ok(None),
            Some(b"\r\n") => bail!("the server ended the stream"),
            Some([b':', .., b'\r', b'\n']) => Item::Ping,
            Some(event) => last_string(event, end + 2, br#"data: {"t":""#, b"\"}\n\n\r\n")?,
        };
        Ok(Some((item, end + 2)))
    }
}
