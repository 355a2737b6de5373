//! What the server knows of a payload before it reads any field.

/// A payload, as views and redaction see it.
#[derive(Clone, Copy, Debug)]
pub enum Document<'a> {
    /// Validated, and UTF-8.
    Json(&'a [u8]),
    /// Validated.
    MessagePack(&'a [u8]),
    /// Neither, which counts as not being an object.
    Opaque,
}
