//! A record that stays encoded, and gives up only the values that are asked for.

use std::borrow::Cow;

use super::cursor::{Cursor, JsonCursor, MsgpackCursor};
use super::{Error, Value, json, msgpack, text};

/// One MessagePack or JSON value, usually a map, that is decoded only as far as it is read.
///
/// A lookup checks the bytes that it passes and stops at its value, so damage further on goes
/// unnoticed. [`value`](Self::value) and [`to_json`](Self::to_json) check all of them.
///
/// ```
/// use fanfare::record::{Record, Value};
///
/// let record = Record::from_json(br#"{"level":"error","http":{"status":502},"tags":["a","b"]}"#);
/// assert_eq!(record.get("level")?, Some(Value::from("error")));
/// assert_eq!(record.dig(&["http", "status"])?, Some(Value::Int(502)));
/// assert_eq!(record.dig(&["tags", "1"])?, Some(Value::from("b")));
/// assert_eq!(record.get("user")?, None);
/// # Ok::<(), fanfare::record::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Record<'a> {
    bytes: Cow<'a, [u8]>,
    encoding: Encoding,
}

#[derive(Clone, Copy, Debug)]
enum Encoding {
    MessagePack,
    Json,
}

impl<'a> Record<'a> {
    /// Borrows or takes MessagePack, and reads none of it.
    pub fn from_msgpack(bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        Self { bytes: bytes.into(), encoding: Encoding::MessagePack }
    }

    /// Borrows or takes JSON text, and reads none of it.
    pub fn from_json(bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        Self { bytes: bytes.into(), encoding: Encoding::Json }
    }

    /// The value under one key: [`dig`](Self::dig) with a path of one step.
    pub fn get(&self, key: &str) -> Result<Option<Value<'_>>, Error> {
        self.dig(&[key])
    }

    /// Decodes the value at `path`, and nothing else.
    ///
    /// Each step is a key as the record's JSON form shows it, or an index such as `"0"` in an
    /// array. Of repeated keys, the first counts. It allocates only for an array, a map, or a
    /// string that has escapes or is not UTF-8.
    pub fn dig(&self, path: &[&str]) -> Result<Option<Value<'_>>, Error> {
        match self.encoding {
            Encoding::MessagePack => (MsgpackCursor::new(&self.bytes).dig(path)?)
                .map(|mut found| Value::read_msgpack(&mut found.rest, path.len())),
            Encoding::Json => (JsonCursor::new(&self.bytes).dig(path)?)
                .map(|mut found| Value::read_json(&mut found, path.len())),
        }
        .transpose()
    }

    /// Decodes the whole record.
    pub fn value(&self) -> Result<Value<'_>, Error> {
        let mut valid = self.validate()?;
        match self.encoding {
            Encoding::MessagePack => Value::read_msgpack(&mut valid, 0),
            Encoding::Json => Value::read_json(&mut JsonCursor::new(valid), 0),
        }
    }

    /// The record as JSON text, as a subscriber would receive it.
    pub fn to_json(&self) -> Result<String, Error> {
        let valid = self.validate()?;
        Ok(match self.encoding {
            Encoding::Json => text::lossy(valid).into_owned(),
            Encoding::MessagePack => {
                let mut json = Vec::new();
                msgpack::write_json(valid, &mut json);
                String::from_utf8(json).expect("the JSON form is UTF-8")
            }
        })
    }

    /// The record in its own encoding.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn validate(&self) -> Result<&[u8], Error> {
        let bytes = self.as_bytes();
        match self.encoding {
            Encoding::Json => json::validate(bytes).map_err(Error::of_json),
            Encoding::MessagePack => {
                msgpack::validate(bytes).map(|()| bytes).map_err(Error::of_msgpack)
            }
        }
    }
}
