//! One way to walk JSON and MessagePack, so that lookups, filters and edits are each written once.
//!
//! A cursor checks what it passes over, and nothing else. It allocates nothing.

use super::Error;
use super::json::Scanner;
use super::msgpack::json_form::{Bare, Form, next_form, next_key};
use super::msgpack::{self, Token};
use super::number::Number;
use super::path::index_of_step;
use super::text::Text;

/// A value that is no container, as JSON has it.
#[derive(Clone, Copy)]
pub enum Scalar<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Text(Text<'a>),
}

/// An object or array that a cursor is in.
pub struct Container {
    pub is_object: bool,
    /// How many of its children the cursor has come to.
    pub reached: usize,
    /// Known beforehand in MessagePack only.
    len: u32,
}

pub trait Cursor<'a>: Copy {
    const NULL: &'static [u8];

    fn new(document: &'a [u8]) -> Self;

    /// Where the next token starts.
    fn offset(&mut self) -> usize;

    /// Passes over a value.
    fn skip(&mut self) -> Result<&'a [u8], Error>;

    /// Passes over a scalar. At a container, it stays.
    fn scalar(&mut self) -> Result<Option<Scalar<'a>>, Error>;

    /// Passes over the opening of a container. At a scalar, it stays.
    fn enter(&mut self) -> Result<Option<Container>, Error>;

    /// Goes on to the next child, whose key (in an object) and value the caller must then pass
    /// over. If there is none, it leaves the container and returns false.
    fn advance(&mut self, container: &mut Container) -> Result<bool, Error>;

    fn key(&mut self) -> Result<Text<'a>, Error>;

    /// Appends a value that `skip` returned.
    fn write_json(value: &[u8], out: &mut Vec<u8>);

    /// Makes the object that `object` starts with say that it has only `len` members.
    fn shorten_object(object: &mut [u8], len: usize);

    /// Goes from a value to its child of this name. Of repeated keys, the first counts.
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
        } else if let Some(index) = index_of_step(step) {
            while self.advance(&mut container)? {
                if container.reached > index {
                    return Ok(Some(self));
                }
                self.skip()?;
            }
        }
        Ok(None)
    }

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

impl<'a> Cursor<'a> for JsonCursor<'a> {
    const NULL: &'static [u8] = b"null";

    fn new(document: &'a [u8]) -> Self {
        Self(Scanner::new(document))
    }

    fn offset(&mut self) -> usize {
        self.0.next_offset()
    }

    #[inline(always)]
    fn skip(&mut self) -> Result<&'a [u8], Error> {
        self.0.plain_string(b"").map_or_else(|| self.0.value().map_err(Error::of_json), Ok)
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
        Ok((is_object || self.0.accept(b'[')).then_some(Container {
            is_object,
            reached: 0,
            len: 0,
        }))
    }

    #[inline(always)]
    fn advance(&mut self, container: &mut Container) -> Result<bool, Error> {
        let closer = if container.is_object { b'}' } else { b']' };
        let has_more = match container.reached {
            0 => !self.0.accept(closer),
            _ if self.0.accept(b',') => true,
            _ => self
                .0
                .expect(closer, "a closing bracket")
                .map(|()| false)
                .map_err(Error::of_json)?,
        };
        container.reached += usize::from(has_more);
        Ok(has_more)
    }

    #[inline(always)]
    fn key(&mut self) -> Result<Text<'a>, Error> {
        let quoted = match self.0.plain_string(b":") {
            Some(quoted) => quoted,
            None => self.0.key().map_err(Error::of_json)?,
        };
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

impl<'a> Cursor<'a> for MsgpackCursor<'a> {
    const NULL: &'static [u8] = &[0xc0];

    fn new(document: &'a [u8]) -> Self {
        Self { rest: document, document_bytes: document.len() }
    }

    fn offset(&mut self) -> usize {
        self.document_bytes - self.rest.len()
    }

    #[inline(always)]
    fn skip(&mut self) -> Result<&'a [u8], Error> {
        msgpack::split_value(&mut self.rest).map_err(Error::of_msgpack)
    }

    fn scalar(&mut self) -> Result<Option<Scalar<'a>>, Error> {
        let mut rest = self.rest;
        let scalar = match next_form(&mut rest).map_err(Error::of_msgpack)? {
            Form::Array(_) | Form::Map(_) => return Ok(None),
            Form::Text(text) => Scalar::Text(text),
            Form::Bare(Bare::Null) => Scalar::Null,
            Form::Bare(Bare::Bool(value)) => Scalar::Bool(value),
            Form::Bare(Bare::Int(value)) => Scalar::Number(Number::Int(value)),
            Form::Bare(Bare::Double(value)) => Scalar::Number(Number::from_float(value)),
            // Widening 0.1f32 would not give the 0.1 that a subscriber reads.
            Form::Bare(bare @ (Bare::Single(_) | Bare::Time { .. })) => {
                Scalar::Number(bare.spell(Number::parse))
            }
        };
        self.rest = rest;
        Ok(Some(scalar))
    }

    #[inline(always)]
    fn enter(&mut self) -> Result<Option<Container>, Error> {
        let mut rest = self.rest;
        let (is_object, len) = match msgpack::next_token(&mut rest).map_err(Error::of_msgpack)? {
            Token::Map(len) => (true, len),
            Token::Array(len) => (false, len),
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
        next_key(&mut self.rest, 0).map_err(Error::of_msgpack)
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
