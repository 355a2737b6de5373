//! A common interface for walking through JSON and MessagePack, so that lookups, filters and edits
//! are each written once for both encodings.
//!
//! A cursor validates only the bytes that it moves past, and never allocates.

use super::Error;
use super::json::Scanner;
use super::msgpack::json_form::{JsonToken, Unquoted, next_json_token, next_key};
use super::msgpack::{self, RawToken};
use super::number::Number;
use super::path::parse_index;
use super::text::Text;

/// A value other than an object or an array. MessagePack values appear in their JSON form.
#[derive(Clone, Copy)]
pub enum Scalar<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Text(Text<'a>),
}

/// The state of an object or array that a cursor has entered.
pub struct Container {
    pub is_object: bool,
    /// The number of children that the cursor has reached, including the current child.
    pub reached: usize,
    /// The total number of children in MessagePack. JSON does not declare it, and leaves this zero.
    len: u32,
}

/// A position in an encoded document. Copy the cursor to look ahead without moving it.
pub trait ValueCursor<'a>: Copy {
    /// The encoding of null.
    const NULL: &'static [u8];

    fn new(document: &'a [u8]) -> Self;

    /// Returns the offset in the document at which the next token starts.
    fn offset(&mut self) -> usize;

    /// Moves past the next value, and returns its encoded bytes.
    fn skip(&mut self) -> Result<&'a [u8], Error>;

    /// Reads a scalar. If the next value is a container, returns `None` and does not move.
    fn scalar(&mut self) -> Result<Option<Scalar<'a>>, Error>;

    /// Moves into a container. If the next value is a scalar, returns `None` and does not move.
    fn enter(&mut self) -> Result<Option<Container>, Error>;

    /// Moves to the container's next child. The caller must then consume the child's key (in an
    /// object) and its value. If no child is left, moves out of the container and returns false.
    fn advance(&mut self, container: &mut Container) -> Result<bool, Error>;

    fn key(&mut self) -> Result<Text<'a>, Error>;

    /// Appends, as JSON, a value that `skip` returned.
    fn write_json(value: &[u8], out: &mut Vec<u8>);

    /// Rewrites the header at the start of `object` to declare only `len` members. JSON has no such
    /// header, so nothing changes there.
    fn shorten_object(object: &mut [u8], len: usize);

    /// Returns a cursor at the child whose key or array index is `step`. If a key is repeated, its
    /// first occurrence is used.
    #[inline]
    fn child(mut self, step: &str) -> Result<Option<Self>, Error> {
        let Some(mut container) = self.enter()? else { return Ok(None) };
        if container.is_object {
            while self.advance(&mut container)? {
                if self.key()?.compare(step).is_eq() {
                    return Ok(Some(self));
                }
                self.skip()?;
            }
        } else if let Some(index) = parse_index(step) {
            while self.advance(&mut container)? {
                if container.reached > index {
                    return Ok(Some(self));
                }
                self.skip()?;
            }
        }
        Ok(None)
    }

    /// Returns a cursor at the value that a path of keys and array indexes leads to.
    fn dig(mut self, steps: &[impl AsRef<str>]) -> Result<Option<Self>, Error> {
        for step in steps {
            let Some(child) = self.child(step.as_ref())? else { return Ok(None) };
            self = child;
        }
        Ok(Some(self))
    }
}

#[derive(Clone, Copy)]
pub struct JsonCursor<'a>(Scanner<'a>);

impl<'a> ValueCursor<'a> for JsonCursor<'a> {
    const NULL: &'static [u8] = b"null";

    fn new(document: &'a [u8]) -> Self {
        Self(Scanner::new(document))
    }

    fn offset(&mut self) -> usize {
        self.0.next_offset()
    }

    #[inline(always)]
    fn skip(&mut self) -> Result<&'a [u8], Error> {
        self.0.string_or_other_value().map_err(Error::from_json)
    }

    fn scalar(&mut self) -> Result<Option<Scalar<'a>>, Error> {
        if { *self }.enter()?.is_some() {
            return Ok(None);
        }
        Ok(Some(match self.skip()? {
            [b'"', content @ .., _] => Scalar::Text(Text::Escaped(content)),
            [b'n', ..] => Scalar::Null,
            [first @ (b't' | b'f'), ..] => Scalar::Bool(*first == b't'),
            number => Scalar::Number(Number::parse(number)),
        }))
    }

    #[inline]
    fn enter(&mut self) -> Result<Option<Container>, Error> {
        let is_object = self.0.accept(b'{');
        let is_container = is_object || self.0.accept(b'[');
        Ok(is_container.then_some(Container { is_object, reached: 0, len: 0 }))
    }

    #[inline(always)]
    fn advance(&mut self, container: &mut Container) -> Result<bool, Error> {
        let closer = if container.is_object { b'}' } else { b']' };
        let has_more = match container.reached {
            0 => !self.0.accept(closer),
            _ if self.0.accept(b',') => true,
            _ => {
                self.0.expect(closer, "a closing bracket").map_err(Error::from_json)?;
                false
            }
        };
        container.reached += usize::from(has_more);
        Ok(has_more)
    }

    #[inline(always)]
    fn key(&mut self) -> Result<Text<'a>, Error> {
        let quoted = self.0.key().map_err(Error::from_json)?;
        Ok(Text::Escaped(&quoted[1..quoted.len() - 1]))
    }

    fn write_json(value: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(value);
    }

    fn shorten_object(_: &mut [u8], _: usize) {}
}

#[derive(Clone, Copy)]
pub struct MsgpackCursor<'a> {
    pub rest: &'a [u8],
    document_bytes: usize,
}

impl<'a> ValueCursor<'a> for MsgpackCursor<'a> {
    const NULL: &'static [u8] = &[0xc0];

    fn new(document: &'a [u8]) -> Self {
        Self { rest: document, document_bytes: document.len() }
    }

    fn offset(&mut self) -> usize {
        self.document_bytes - self.rest.len()
    }

    #[inline(always)]
    fn skip(&mut self) -> Result<&'a [u8], Error> {
        msgpack::split_value(&mut self.rest).map_err(Error::from_msgpack)
    }

    fn scalar(&mut self) -> Result<Option<Scalar<'a>>, Error> {
        let mut rest = self.rest;
        let scalar = match next_json_token(&mut rest).map_err(Error::from_msgpack)? {
            JsonToken::Array(_) | JsonToken::Map(_) => return Ok(None),
            JsonToken::Text(text) => Scalar::Text(text),
            JsonToken::Unquoted(Unquoted::Null) => Scalar::Null,
            JsonToken::Unquoted(Unquoted::Bool(value)) => Scalar::Bool(value),
            JsonToken::Unquoted(Unquoted::Int(value)) => Scalar::Number(Number::Int(value)),
            JsonToken::Unquoted(Unquoted::F64(value)) => Scalar::Number(Number::from_float(value)),
            // These numbers are parsed from their JSON text, so that filters see what a subscriber
            // sees. For example, widening 0.1f32 to an `f64` would not give 0.1.
            JsonToken::Unquoted(unquoted @ (Unquoted::F32(_) | Unquoted::Time { .. })) => {
                Scalar::Number(unquoted.with_text(Number::parse))
            }
        };
        self.rest = rest;
        Ok(Some(scalar))
    }

    #[inline(always)]
    fn enter(&mut self) -> Result<Option<Container>, Error> {
        let mut rest = self.rest;
        let (is_object, len) = match msgpack::next_token(&mut rest).map_err(Error::from_msgpack)? {
            RawToken::Map(len) => (true, len),
            RawToken::Array(len) => (false, len),
            _ => return Ok(None),
        };
        self.rest = rest;
        Ok(Some(Container { is_object, reached: 0, len }))
    }

    #[inline(always)]
    fn advance(&mut self, container: &mut Container) -> Result<bool, Error> {
        let has_more = container.reached < container.len as usize;
        container.reached += usize::from(has_more);
        Ok(has_more)
    }

    #[inline(always)]
    fn key(&mut self) -> Result<Text<'a>, Error> {
        next_key(&mut self.rest, 0).map_err(Error::from_msgpack)
    }

    fn write_json(value: &[u8], out: &mut Vec<u8>) {
        msgpack::write_json(value, out);
    }

    /// The header keeps its width, so that nothing after it has to move.
    fn shorten_object(object: &mut [u8], len: usize) {
        match object[0] {
            0xde => object[1..3].copy_from_slice(&(len as u16).to_be_bytes()),
            0xdf => object[1..5].copy_from_slice(&(len as u32).to_be_bytes()),
            _ => object[0] = 0x80 | len as u8,
        }
    }
}
