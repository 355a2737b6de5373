//! The Redis protocol, versions 2 and 3: commands in, replies and messages out.

mod inline;
mod reader;
mod writer;

pub use reader::{Arguments, Limits, Reader};
pub use writer::{MESSAGE_OPENING_BYTES, Version, Writer};
