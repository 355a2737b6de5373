//! Reads text as people give it.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::record::json;

/// A body that is valid JSON is that value, and any other is a string.
pub fn as_json(body: &str) -> Cow<'_, str> {
    match json::validate(body.as_bytes()) {
        Ok(_) => body.into(),
        Err(_) => serde_json::Value::from(body).to_string().into(),
    }
}

/// Valid JSON has line breaks only between tokens.
pub fn on_one_line(json: &str) -> String {
    json.replace(['\r', '\n'], " ")
}

/// Drops a byte order mark, and converts from UTF-16 if the mark says so.
pub fn decode<'a>(mut input: impl BufRead + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    // The decoder waits for three bytes, which a short first line in a pipe may not have.
    if !matches!(input.fill_buf()?, [0xEF | 0xFE | 0xFF, ..]) {
        return Ok(Box::new(input));
    }
    let decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    Ok(Box::new(BufReader::new(decoder)))
}
