//! The NATS client protocol.

use anyhow::{Result, bail};

use super::{Exchange, Item, Parsed, Protocol, Role, counted_at, line_at, topic_name};

pub(super) const CONNECT: &str =
    "CONNECT {\"verbose\":false,\"pedantic\":false,\"echo\":false,\"protocol\":1}\r\n";

pub struct Nats;

impl Protocol for Nats {
    fn handshake(&self, role: &Role) -> Vec<Exchange> {
        let mut request = CONNECT.to_owned();
        for (id, &topic) in role.topics.iter().enumerate() {
            request += &format!("SUB {} {id}\r\n", topic_name(topic));
        }
        vec![Exchange::new(request + "PING\r\n", "PONG\r\n")]
    }

    fn publish(&self, _: bool, topic: usize, payload: &[u8], out: &mut Vec<u8>) {
        out.extend(format!("PUB {} {}\r\n", topic_name(topic), payload.len()).bytes());
        out.extend_from_slice(payload);
        out.extend(b"\r\n");
    }

    fn parse(&self, bytes: &[u8], replies: &mut Vec<u8>) -> Result<Parsed> {
        let Some((line, end)) = line_at(bytes, 0) else {
            return Ok(None);
        };
        if line.starts_with(b"MSG ") {
            let digits = line.rsplit(|&byte| byte == b' ').next().unwrap_or_default();
            let payload = counted_at(bytes, end, digits)?;
            Ok(payload.map(|at| (Item::Message { payload: at.clone() }, at.end + 2)))
        } else if line == b"PING" {
            replies.extend(b"PONG\r\n");
            Ok(Some((Item::Ping, end)))
        } else if line.starts_with(b"INFO ") {
            Ok(Some((Item::Other, end)))
        } else {
            bail!("the server sent `{}`", line.escape_ascii())
        }
    }
}
