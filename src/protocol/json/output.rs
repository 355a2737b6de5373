//! Writes deliveries, acknowledgements and errors.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use crate::message::{Kind, Message};
use crate::record::json;
use crate::record::json_string::write_quoted;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    BadRequest,
    Forbidden,
    Limit,
    RateLimited,
    Timeout,
    Overloaded,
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
        }
    }
}

#[inline]
pub fn write_delivery(message: Message<'_>, out: &mut Vec<u8>) {
    out.extend_from_slice(b"{\"t\":");
    write_quoted(message.topic, out);
    if !message.from.is_empty() {
        out.extend_from_slice(b",\"from\":");
        write_quoted(message.from, out);
    }
    write_body(message.kind, message.payload, out);
    out.push(b'}');
}

#[inline]
fn write_body(kind: Kind, payload: &[u8], out: &mut Vec<u8>) {
    if matches!(kind, Kind::Bytes | Kind::Binary) && simdutf8::basic::from_utf8(payload).is_err() {
        out.extend_from_slice(b",\"b64\":\"");
        let start = out.len();
        out.resize(start + payload.len().div_ceil(3) * 4, 0);
        BASE64.encode_slice(payload, &mut out[start..]).expect("there is room for padded base64");
        return out.push(b'"');
    }
    out.extend_from_slice(b",\"b\":");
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

pub fn write_error(id: Option<&[u8]>, code: Code, message: &str, out: &mut Vec<u8>) {
    out.push(b'{');
    if let Some(id) = id {
        out.extend_from_slice(b"\"id\":");
        out.extend_from_slice(id);
        out.push(b',');
    }
    out.extend_from_slice(b"\"error\":{\"code\":");
    write_quoted(code.name().as_bytes(), out);
    out.extend_from_slice(b",\"message\":");
    write_quoted(message.as_bytes(), out);
    out.extend_from_slice(b"}}");
}
