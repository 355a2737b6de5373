//! Reads and edits MessagePack and JSON records where they lie, decoding only what is asked for.
//!
//! A [`Record`] is one encoded value, and a [`Page`] is many in one buffer. The bytes need not be
//! trusted: bad ones give an [`Error`], and nothing is allocated by a length that they claim.
//!
//! ```
//! use fanfare::record::{Page, Value};
//!
//! let line = |level, status: u16| {
//!     let http = Value::from_iter([("status", status)]);
//!     Value::from_iter([("level", Value::from(level)), ("http", http)])
//! };
//! let bytes = Page::build([line("info", 200), line("error", 502)])?.to_bytes()?.into_owned();
//!
//! let mut statuses = Vec::new();
//! for record in Page::from_bytes(&bytes).iter() {
//!     let record = record?;
//!     if record.get("level")? == Some("error".into()) {
//!         statuses.extend(record.dig(&["http", "status"])?.map(Value::into_owned));
//!     }
//! }
//! assert_eq!(statuses, [Value::Int(502)]);
//! # Ok::<(), fanfare::record::Error>(())
//! ```

// Nothing here knows about topics, messages or any door.

mod cursor;
pub(crate) mod document;
mod error;
pub(crate) mod json;
pub(crate) mod json_string;
mod lazy;
pub(crate) mod msgpack;
mod number;
mod page;
pub(crate) mod path;
pub(crate) mod redact;
mod splice;
mod text;
mod value;
pub(crate) mod view;

pub use error::Error;
pub use lazy::Record;
pub use page::Page;
pub use value::Value;

pub(crate) use {document::Document, path::Path, redact::redact, view::View};
