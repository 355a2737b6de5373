//! Writes deliveries, requests, answers, acknowledgements and errors.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::Rejection;
use crate::message::{Failure, Kind, Message, Outcome, Parcel};
use crate::record::json;
use crate::record::json_string::write_quoted;
use crate::topic::Namespace;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    BadRequest,
    Forbidden,
    Limit,
    RateLimited,
    NoRoute,
    Timeout,
    Overloaded,
    Disconnected,
    Remote,
}

impl Code {
    pub fn name(self) -> &'static str {
        match self {
            Code::BadRequest => "bad_request",
            Code::Forbidden => "forbidden",
            Code::Limit => "limit",
            Code::RateLimited => "rate_limited",
            Code::Timeout => "timeout",
            Code::Overloaded => "overloaded",
            Code::NoRoute => "no_route",
            Code::Disconnected => "disconnected",
            Code::Remote => "remote",
        }
    }
}

impl Failure {
    pub fn code_and_message(self) -> (Code, &'static str) {
        match self {
            Failure::NoRoute => (Code::NoRoute, "no client of that name is connected"),
            Failure::Timeout => (Code::Timeout, "the client did not answer in time"),
            Failure::Disconnected => (Code::Disconnected, "the client went before it answered"),
            Failure::TooManyRequests => {
                (Code::Overloaded, "this connection has max-requests requests open")
            }
            Failure::Backlogged => (Code::Overloaded, "the client is not keeping up"),
            Failure::NoMemory => (Code::Overloaded, "the server has no memory for more requests"),
        }
    }
}

impl From<Failure> for Rejection {
    fn from(failure: Failure) -> Self {
        let (code, message) = failure.code_and_message();
        Self::new(code, message)
    }
}

/// Writes a message, or a one-way, which has no topic.
#[inline]
pub fn write_delivery(message: Message<'_>, out: &mut Vec<u8>) {
    out.push(b'{');
    if message.namespace != Namespace::Clients {
        out.extend_from_slice(b"\"t\":");
        write_quoted(message.topic, out);
        out.push(b',');
    }
    write_ending(message.from, message.kind, message.payload, out);
}

/// Writes a request for the client that is to answer it.
#[inline]
pub fn write_request(oid: u64, parcel: Parcel<'_>, out: &mut Vec<u8>) {
    out.extend_from_slice(b"{\"oid\":");
    out.extend_from_slice(itoa::Buffer::new().format(oid).as_bytes());
    out.push(b',');
    write_ending(parcel.from, parcel.kind, parcel.body, out);
}

#[inline]
fn write_ending(from: &[u8], kind: Kind, payload: &[u8], out: &mut Vec<u8>) {
    if !from.is_empty() {
        out.extend_from_slice(b"\"from\":");
        write_quoted(from, out);
        out.push(b',');
    }
    write_body(kind, payload, out);
    out.push(b'}');
}

/// Tells a caller how its request has ended. `body` is the JSON that came from the other client.
#[inline]
pub fn write_outcome(id: Option<&[u8]>, outcome: Outcome, body: &[u8], out: &mut Vec<u8>) {
    match outcome {
        Outcome::Answered | Outcome::Sent => {
            write_opening(id, out);
            write_body(Kind::Json, if body.is_empty() { b"null" } else { body }, out);
            out.push(b'}');
        }
        Outcome::Declined => write_remote_error(id, body, out),
        Outcome::Failed(failure) => {
            let (code, message) = failure.code_and_message();
            write_error(id, code, message, out);
        }
    }
}

/// The code is ours, so that a client cannot pass its error off as one of the server's.
fn write_remote_error(id: Option<&[u8]>, error: &[u8], out: &mut Vec<u8>) {
    let mut message = error;
    // Any value will do as an error, and only an object has members.
    _ = json::for_each_member(error, |member| {
        if member.key == b"\"message\"" {
            message = member.value;
        }
    });
    write_error_opening(id, Code::Remote, out);
    match message {
        [b'"', ..] => out.extend_from_slice(message),
        _ => write_quoted(b"the client answered with an error", out),
    }
    out.extend_from_slice(b",\"data\":");
    out.extend_from_slice(error);
    out.extend_from_slice(b"}}");
}

#[inline]
fn write_body(kind: Kind, payload: &[u8], out: &mut Vec<u8>) {
    if matches!(kind, Kind::Bytes | Kind::Binary) && simdutf8::basic::from_utf8(payload).is_err() {
        out.extend_from_slice(b"\"b64\":\"");
        let start = out.len();
        out.resize(start + payload.len().div_ceil(3) * 4, 0);
        BASE64.encode_slice(payload, &mut out[start..]).expect("there is room for padded base64");
        return out.push(b'"');
    }
    out.extend_from_slice(b"\"b\":");
    match (kind, payload.trim_ascii_start()) {
        (Kind::Json, _) => out.extend_from_slice(payload),
        (_, [b'{' | b'[', ..]) if let Ok(value) = json::validate(payload) => {
            out.extend_from_slice(value);
        }
        _ => write_quoted(payload, out),
    }
}

pub fn write_acknowledgement(id: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(b"{\"id\":");
    out.extend_from_slice(id);
    out.push(b'}');
}

#[inline]
fn write_opening(id: Option<&[u8]>, out: &mut Vec<u8>) {
    out.push(b'{');
    if let Some(id) = id {
        out.extend_from_slice(b"\"id\":");
        out.extend_from_slice(id);
        out.push(b',');
    }
}

/// Everything up to the message.
fn write_error_opening(id: Option<&[u8]>, code: Code, out: &mut Vec<u8>) {
    write_opening(id, out);
    out.extend_from_slice(b"\"error\":{\"code\":");
    write_quoted(code.name().as_bytes(), out);
    out.extend_from_slice(b",\"message\":");
}

pub fn write_error(id: Option<&[u8]>, code: Code, message: &str, out: &mut Vec<u8>) {
    write_error_opening(id, code, out);
    write_quoted(message.as_bytes(), out);
    out.extend_from_slice(b"}}");
}
