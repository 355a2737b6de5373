//! WebSocket frames, written without the server's code so that the two cannot share a mistake.

use std::fmt;
use std::io::Read;

pub const FINAL: u8 = 0x80;
pub const CONTINUATION: u8 = 0;
pub const TEXT: u8 = 1;
pub const BINARY: u8 = 2;
pub const CLOSE: u8 = 8;
pub const PING: u8 = 9;
pub const PONG: u8 = 10;

/// Four different bytes, so that unmasking from a wrong offset shows.
const MASK: [u8; 4] = [0x37, 0xFA, 0x21, 0x3D];

/// A frame that the server sent.
#[derive(Clone, PartialEq, Eq)]
pub enum Frame {
    Text(String),
    Binary(Vec<u8>),
    Ping(Vec<u8>),
    Pong(Vec<u8>),
    Close(Option<u16>, String),
}

impl Frame {
    /// Fails on anything for which a browser would drop the connection.
    #[track_caller]
    pub fn read(input: &mut impl Read) -> Frame {
        let [first, second] = read_array(input);
        let len = match second {
            0..126 => usize::from(second),
            126 => usize::from(u16::from_be_bytes(read_array(input))),
            127 => u64::from_be_bytes(read_array(input)) as usize,
            _ => panic!("the server masked a frame"),
        };
        assert!(len < 1 << 30, "the stream is out of step: a frame claims {len} bytes");
        let mut payload = vec![0; len];
        input.read_exact(&mut payload).expect("the rest of a frame");
        let text = |bytes| String::from_utf8(bytes).expect("text is UTF-8");
        match (first ^ FINAL, &payload[..]) {
            (TEXT, _) => Frame::Text(text(payload)),
            (BINARY, _) => Frame::Binary(payload),
            (PING, _) => Frame::Ping(payload),
            (PONG, _) => Frame::Pong(payload),
            (CLOSE, []) => Frame::Close(None, String::new()),
            (CLOSE, [high, low, reason @ ..]) => {
                Frame::Close(Some(u16::from_be_bytes([*high, *low])), text(reason.to_vec()))
            }
            _ => panic!("a frame of {len} bytes begins with {first:#04x}"),
        }
    }
}

/// Shows only the start of a payload, since some have megabytes.
impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, payload) = match self {
            Frame::Text(text) => ("Text", text.as_bytes()),
            Frame::Binary(bytes) => ("Binary", &bytes[..]),
            Frame::Ping(bytes) => ("Ping", &bytes[..]),
            Frame::Pong(bytes) => ("Pong", &bytes[..]),
            Frame::Close(code, reason) => return write!(f, "Close({code:?}, {reason:?})"),
        };
        let start = payload[..payload.len().min(200)].escape_ascii();
        write!(f, "{name}({} bytes: {start})", payload.len())
    }
}

#[track_caller]
fn read_array<const N: usize>(input: &mut impl Read) -> [u8; N] {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).expect("a frame's header");
    bytes
}

/// A client's header, which may claim anything.
pub fn header(first_byte: u8, len: u64) -> Vec<u8> {
    let length = match len {
        0..126 => vec![0x80 | len as u8],
        126..=0xFFFF => [&[0xFE][..], &(len as u16).to_be_bytes()].concat(),
        _ => [&[0xFF][..], &len.to_be_bytes()].concat(),
    };
    [&[first_byte][..], &length, &MASK].concat()
}

/// A client's frame, which need not be legal.
pub fn raw(first_byte: u8, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let payload = payload.as_ref();
    let mut frame = header(first_byte, payload.len() as u64);
    frame.extend(payload.iter().enumerate().map(|(index, byte)| byte ^ MASK[index % 4]));
    frame
}

pub fn text(payload: impl AsRef<[u8]>) -> Vec<u8> {
    raw(FINAL | TEXT, payload)
}

pub fn binary(payload: impl AsRef<[u8]>) -> Vec<u8> {
    raw(FINAL | BINARY, payload)
}

pub fn ping(payload: impl AsRef<[u8]>) -> Vec<u8> {
    raw(FINAL | PING, payload)
}

pub fn close(code: u16) -> Vec<u8> {
    raw(FINAL | CLOSE, code.to_be_bytes())
}

/// A text frame for each message, to be sent in one write.
pub fn texts(messages: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    messages.into_iter().flat_map(text).collect()
}
