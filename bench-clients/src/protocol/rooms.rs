//! Fanfare over WebSocket. Subscribers join `/room/TOPIC`. Separate publishers use `/ws`, since in
//! the room they would be subscribers too.

use anyhow::{Result, bail, ensure};

use super::{Decoded, Protocol, Role};
use crate::websocket::{self, BINARY, CLOSE, Mask, PING, PONG, TEXT};

const KEY: &str = "YmVuY2gtY2xpZW50cy0xNg==";
const MAX_HEADERS: usize = 32;
const SHORT_HEADER_BYTES: usize = 2;

pub struct Rooms;

impl Protocol for Rooms {
    fn handshake(&self, role: Role) -> Vec<u8> {
        let path = match role {
            Role::Subscriber { topic } => format!("/room/bench.{topic}"),
            Role::Publisher => "/ws".to_owned(),
        };
        let request = format!(
            "GET {path} HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\n\
             Connection: Upgrade\r\nSec-WebSocket-Key: {KEY}\r\nSec-WebSocket-Version: 13\r\n\r\n"
        );
        request.into_bytes()
    }

    fn parse_answer(&self, bytes: &[u8]) -> Result<Option<usize>> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut response = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(answer_bytes) = response.parse(bytes)? else {
            return Ok(None);
        };
        let accept = websocket::find_header(response.headers, "Sec-WebSocket-Accept");
        ensure!(
            response.code == Some(101)
                && accept == Some(websocket::accept_key(KEY.as_bytes()).as_bytes()),
            "the upgrade was not accepted: {}",
            bytes.escape_ascii()
        );
        Ok(Some(answer_bytes))
    }

    fn publish(&self, role: Role, topic: usize, payload: &[u8], out: &mut Vec<u8>) {
        match role {
            Role::Subscriber { .. } => websocket::write_frame(TEXT, mask(), &[payload], out),
            Role::Publisher => {
                let opening = format!(r#"{{"pub":"bench.{topic}","b":""#);
                let parts = [opening.as_bytes(), payload, br#""}"#];
                websocket::write_frame(TEXT, mask(), &parts, out);
            }
        }
    }

    fn decode<'a>(
        &self,
        bytes: &'a [u8],
        mut payloads: Option<&mut Vec<&'a [u8]>>,
        replies: &mut Vec<u8>,
    ) -> Result<Decoded> {
        let mut decoded = Decoded::default();
        while let Some(frame) = websocket::parse_frame(&bytes[decoded.consumed_bytes..]) {
            ensure!(frame.mask.is_none(), "the server masked a frame");
            let mut frames = 1;
            match frame.kind {
                TEXT | BINARY => {
                    if let Some(payloads) = &mut payloads {
                        payloads.push(frame.payload);
                    } else if frame.total_bytes == SHORT_HEADER_BYTES + frame.payload.len() {
                        frames = count_alike(&bytes[decoded.consumed_bytes..], frame.total_bytes);
                    }
                    decoded.messages += frames;
                    decoded.payload_bytes += frames * frame.payload.len();
                }
                PING => {
                    websocket::write_frame(PONG, mask(), &[frame.payload], replies);
                    decoded.pings += 1;
                }
                PONG => {}
                CLOSE => bail!("the server closed the connection{}", close_reason(frame.payload)),
                other => bail!("a frame begins with the unexpected byte {other:#04x}"),
            }
            decoded.consumed_bytes += frames * frame.total_bytes;
        }
        Ok(decoded)
    }
}

/// Counts the leading frames that have the first one's short header. At a fixed stride no load
/// waits for the length in the frame before, which matters at ten million frames a burst.
fn count_alike(bytes: &[u8], frame_bytes: usize) -> usize {
    let header = bytes.first_chunk::<SHORT_HEADER_BYTES>();
    let frames = bytes.chunks_exact(frame_bytes);
    frames.take_while(|frame| frame.first_chunk() == header).count()
}

fn mask() -> Option<Mask> {
    Some(fastrand::u32(..).to_ne_bytes())
}

fn close_reason(payload: &[u8]) -> String {
    payload.split_first_chunk().map_or(String::new(), |(code, reason)| {
        format!(" with {} {}", u16::from_be_bytes(*code), reason.escape_ascii())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRAFFIC: &[u8] = b"\x81\x02ab\x81\x02cd\x89\x02hi\x81\x02ef\x81\x03ghi\x81\x02jk";

    #[test]
    fn counting_agrees_with_listing_wherever_a_read_ends() {
        for end in 0..=TRAFFIC.len() {
            let (bytes, mut payloads) = (&TRAFFIC[..end], Vec::new());
            let listed = Rooms.decode(bytes, Some(&mut payloads), &mut Vec::new()).unwrap();
            assert_eq!(Rooms.decode(bytes, None, &mut Vec::new()).unwrap(), listed);
            assert_eq!(payloads.len(), listed.messages);
            assert!(b"abcdefghijk".starts_with(&payloads.concat()));
        }
    }

    #[test]
    fn a_ping_is_answered_and_is_not_a_message() {
        let mut replies = Vec::new();
        let decoded = Rooms.decode(TRAFFIC, None, &mut replies).unwrap();
        assert_eq!((decoded.messages, decoded.pings), (5, 1));
        let pong = websocket::parse_frame(&replies).unwrap();
        let mut payload = pong.payload.to_vec();
        websocket::apply_mask(&mut payload, pong.mask.unwrap());
        assert_eq!((pong.kind, &payload[..]), (PONG, &b"hi"[..]));
    }

    #[test]
    fn a_close_is_an_error_that_gives_its_reason() {
        let error = Rooms.decode(b"\x88\x06\x0f\xa8slow", None, &mut Vec::new()).unwrap_err();
        assert!(error.to_string().ends_with("4008 slow"), "{error}");
    }
}
