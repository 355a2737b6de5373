//! The wire formats in which messages are delivered. This is all that fan-out knows of protocols.

use super::json;
use super::websocket::{Header, Opcode};
use crate::message::{Envelope, Kind, Message};
use crate::record::json_string;

/// Precedes each item for a packed JSON client. Valid JSON cannot contain it.
const RECORD_SEPARATOR: u8 = 0x1E;

/// Subscribers of one format receive the same bytes for a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    PackedJson,
    Room,
    PackedRoom,
}

/// An encoded item: `header`, then `body`.
pub struct Encoded<'a> {
    pub header: Header,
    pub body: &'a [u8],
    pub envelope: Envelope,
}

/// A buffer for encoding, shared by all of a core's connections.
pub type Scratch = Vec<u8>;

impl Format {
    pub const COUNT: usize = Format::PackedRoom as usize + 1;

    #[inline]
    pub fn encode<'a>(self, message: Message<'a>, scratch: &'a mut Scratch) -> Encoded<'a> {
        match self {
            Format::Json | Format::PackedJson => {
                self.json_item(scratch, |out| json::write_delivery(message, out))
            }
            Format::Room | Format::PackedRoom => match (message.kind, message.payload) {
                (Kind::Json, literal @ [b'"', ..]) => {
                    self.item(Envelope::Text, json_string::content(literal, scratch).text)
                }
                (Kind::Json | Kind::Text, text) => self.item(Envelope::Text, text),
                (Kind::Binary, bytes) => self.item(Envelope::Binary, bytes),
            },
        }
    }

    /// Encodes the JSON that `write` appends, for a client of one of the JSON formats.
    #[inline]
    pub fn json_item(self, scratch: &mut Scratch, write: impl FnOnce(&mut Vec<u8>)) -> Encoded<'_> {
        scratch.clear();
        if self == Format::PackedJson {
            scratch.push(RECORD_SEPARATOR);
        }
        write(scratch);
        self.item(Envelope::Text, scratch)
    }

    #[inline]
    fn item(self, envelope: Envelope, body: &[u8]) -> Encoded<'_> {
        match self {
            Format::PackedJson | Format::PackedRoom => {
                Encoded { header: Header::default(), body, envelope }
            }
            Format::Json | Format::Room => Encoded {
                header: pack_header(envelope, body.len()),
                body,
                envelope: Envelope::None,
            },
        }
    }
}

/// What goes before `len` bytes of items that share an envelope.
#[inline]
pub fn pack_header(envelope: Envelope, len: usize) -> Header {
    match envelope {
        Envelope::None => Header::default(),
        Envelope::Text => Header::new(Opcode::Text, len),
        Envelope::Binary => Header::new(Opcode::Binary, len),
    }
}
