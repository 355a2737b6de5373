//! Server-sent events.
//!
//! Over HTTP/1.1 each event is a chunk of its own. Some clients would otherwise hold events back
//! until a buffer of theirs has filled.

use std::io::Write;

use crate::record::json_string::write_quoted;

/// The second line asks nginx not to buffer.
pub const HEADERS: &str = "Cache-Control: no-cache, no-transform\r\nX-Accel-Buffering: no\r\n";
pub const CONTENT_TYPE: &str = "text/event-stream; charset=utf-8";

#[inline]
pub fn write_delivery(is_chunked: bool, out: &mut Vec<u8>, write_json: impl FnOnce(&mut Vec<u8>)) {
    write_block(is_chunked, out, |out| {
        out.extend_from_slice(b"data: ");
        let mut at = out.len();
        write_json(out);
        // Valid JSON has line breaks only between tokens, and here they would end the data.
        while let Some(found) = memchr::memchr2(b'\r', b'\n', &out[at..]) {
            at += found;
            out[at] = b' ';
        }
    });
}

/// Clients ignore a comment, but it keeps proxies from closing a quiet stream.
pub fn write_comment(text: &str, is_chunked: bool, out: &mut Vec<u8>) {
    write_block(is_chunked, out, |out| out.extend_from_slice(format!(": {text}").as_bytes()));
}

/// An event that is no delivery. `data` is one line.
pub fn write_event(name: &str, data: &[u8], is_chunked: bool, out: &mut Vec<u8>) {
    write_block(is_chunked, out, |out| {
        out.extend_from_slice(&[b"event: ", name.as_bytes(), b"\ndata: ", data].concat());
    });
}

/// Writes the last event, and ends the body.
pub fn write_close(code: u16, reason: &str, is_chunked: bool, out: &mut Vec<u8>) {
    let mut data = format!(r#"{{"event":"close","code":{code},"reason":"#).into_bytes();
    write_quoted(reason.as_bytes(), &mut data);
    data.push(b'}');
    write_event("close", &data, is_chunked, out);
    if is_chunked {
        out.extend_from_slice(b"0\r\n\r\n");
    }
}

#[inline]
fn write_block(is_chunked: bool, out: &mut Vec<u8>, write_lines: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    write_lines(out);
    out.extend_from_slice(b"\n\n");
    if is_chunked {
        let len = out.len() - start;
        write!(out, "{len:x}\r\n").expect("writing to a vector cannot fail");
        out[start..].rotate_left(len);
        out.extend_from_slice(b"\r\n");
    }
}
