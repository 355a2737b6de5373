//! Requests and answers. To the driver a request is a publish, and its answer a delivery to the
//! caller. The connection that has no topic is the one that answers, by echoing.
//!
//! A request's id is the number that its payload begins with, so that each answer can be checked
//! against the id that it came under.

use anyhow::{Result, ensure};

use super::framed::{END_OF_HEAD, last_string, upgrade, write_text};
use super::nats::CONNECT;
use super::{Exchange, Framed, Item, Nats, Parsed, Protocol, Role, line_at};
use crate::client::NUMBER_DIGITS;
use crate::websocket::{self, TEXT};

/// Fanfare's `/ws`.
pub struct FramedCalls;

/// Request and reply as NATS's own libraries do it, with one wildcard inbox for each connection.
pub struct NatsCalls;

impl Protocol for FramedCalls {
    fn handshake(&self, role: &Role) -> Vec<Exchange> {
        vec![upgrade(if role.topics.is_empty() { "/ws?client=echo" } else { "/ws" }, END_OF_HEAD)]
    }

    fn publish(&self, _: bool, _: usize, payload: &[u8], out: &mut Vec<u8>) {
        let id = &payload[..NUMBER_DIGITS];
        write_text(&[br#"{"id":""#, id, br#"","to":"echo","b":""#, payload, br#""}"#], out);
    }

    fn parse(&self, bytes: &[u8], replies: &mut Vec<u8>) -> Result<Parsed> {
        const OPENING: &[u8] = br#"{"id":""#;
        let Some(frame) = websocket::parse_frame(bytes).filter(|frame| frame.kind == TEXT) else {
            return Framed::Json.parse(bytes, replies);
        };
        let (text, end) = (frame.payload, frame.total_bytes);
        if text.starts_with(br#"{"oid":"#) {
            // A request from a caller with no name reads the same as its echo.
            write_text(&[text], replies);
            return Ok(Some((Item::Other, end)));
        }
        let item = last_string(text, end, OPENING, br#""}"#)?;
        check_id(&text[OPENING.len()..], &item, bytes)?;
        Ok(Some((item, end)))
    }

    fn echoes(&self) -> bool {
        true
    }
}

impl Protocol for NatsCalls {
    fn handshake(&self, role: &Role) -> Vec<Exchange> {
        let subject =
            role.topics.first().map_or("echo".into(), |inbox| format!("_INBOX.{inbox}.*"));
        vec![Exchange::new(format!("{CONNECT}SUB {subject} 1\r\nPING\r\n"), "PONG\r\n")]
    }

    fn publish(&self, _: bool, inbox: usize, payload: &[u8], out: &mut Vec<u8>) {
        let id = payload[..NUMBER_DIGITS].escape_ascii();
        out.extend(format!("PUB echo _INBOX.{inbox}.{id} {}\r\n", payload.len()).bytes());
        out.extend_from_slice(payload);
        out.extend(b"\r\n");
    }

    fn parse(&self, bytes: &[u8], replies: &mut Vec<u8>) -> Result<Parsed> {
        let parsed = Nats.parse(bytes, replies)?;
        let Some((item @ Item::Message { .. }, end)) = &parsed else { return Ok(parsed) };
        if let Some(from_inbox_on) = bytes[..*end].strip_prefix(b"MSG echo 1 ") {
            replies.extend_from_slice(b"PUB ");
            replies.extend_from_slice(from_inbox_on);
            return Ok(Some((Item::Other, *end)));
        }
        let line = line_at(bytes, 0).map_or(&[][..], |(line, _)| line);
        check_id(line.rsplit(|&byte| byte == b'.').next().unwrap_or_default(), item, bytes)?;
        Ok(parsed)
    }

    fn echoes(&self) -> bool {
        true
    }
}

fn check_id(from_id_on: &[u8], answer: &Item, bytes: &[u8]) -> Result<()> {
    let is_right = matches!(answer, Item::Message { payload }
        if bytes[payload.clone()].get(..NUMBER_DIGITS) == from_id_on.get(..NUMBER_DIGITS));
    ensure!(is_right, "an answer came under another request's id");
    Ok(())
}
