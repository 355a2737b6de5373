//! Reads text as editors and shells save it.

use std::io::{self, BufRead, BufReader};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Drops a byte order mark, and converts from UTF-16 if the mark says so.
pub fn decode<'a>(mut input: impl BufRead + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    // The decoder waits for three bytes, which a short first line in a pipe may not have.
    if !matches!(input.fill_buf()?, [0xEF | 0xFE | 0xFF, ..]) {
        return Ok(Box::new(input));
    }
    let decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    Ok(Box::new(BufReader::new(decoder)))
}
