//! Views: which documents a subscriber wants (`where`), and which parts of them (`select`).

mod filter;
mod literal;
mod needle;
mod parse;
mod selection;

use filter::Filter;
use selection::Selection;

use super::Document;
use super::cursor::{Cursor, JsonCursor, MsgpackCursor};

/// Canonical: views that differ only in how they are spelled, or in the order of their
/// conditions, alternatives or paths, are equal.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct View {
    filter: Filter,
    selection: Option<Selection>,
}

impl View {
    /// Both are JSON text as a client wrote it: an object, and an array of paths. The error is a
    /// message for that client.
    pub fn parse(filter: Option<&[u8]>, select: Option<&[u8]>) -> Result<Self, String> {
        let filter = filter.map(parse::filter).transpose();
        let selection = select.map(parse::selection).transpose();
        Ok(Self {
            filter: filter.map_err(|refusal| format!("where: {refusal}"))?.unwrap_or_default(),
            selection: selection.map_err(|refusal| format!("select: {refusal}"))?,
        })
    }

    /// Allocates nothing.
    pub fn matches(&self, document: Document<'_>) -> bool {
        let verdict = match document {
            Document::Json(bytes) => self.filter.holds(object::<JsonCursor>(bytes)),
            Document::MessagePack(bytes) => self.filter.holds(object::<MsgpackCursor>(bytes)),
            Document::Opaque => self.filter.holds(None::<JsonCursor>),
        };
        verdict.unwrap_or(false)
    }

    pub fn has_selection(&self) -> bool {
        self.selection.is_some()
    }

    /// Appends a JSON object with the selected paths in their nesting, or `{}` if none is there.
    /// Values from a JSON document are copied as they are, with any line breaks in them.
    pub fn write_selection(&self, document: Document<'_>, out: &mut Vec<u8>) {
        let wrote = self.selection.as_ref().is_some_and(|selection| match document {
            Document::Json(bytes) => selection.write(object::<JsonCursor>(bytes), out),
            Document::MessagePack(bytes) => selection.write(object::<MsgpackCursor>(bytes), out),
            Document::Opaque => false,
        });
        if !wrote {
            out.extend_from_slice(b"{}");
        }
    }

    /// About how many passes over a document it can take at worst. At least 1.
    pub fn cost(&self) -> usize {
        (self.filter.cost() + self.selection.as_ref().map_or(0, Selection::cost)).max(1)
    }

    pub fn footprint_bytes(&self) -> usize {
        let selection_bytes = self.selection.as_ref().map_or(0, Selection::heap_bytes);
        size_of::<Self>() + self.filter.heap_bytes() + selection_bytes
    }
}

/// A cursor at the start of the document, if that is an object.
#[inline]
fn object<'a, C: Cursor<'a>>(document: &'a [u8]) -> Option<C> {
    C::new(document).enter().ok()??.is_object.then(|| C::new(document))
}

/// What a slice takes on the heap, given what each of its items points to.
fn slice_bytes<T>(items: &[T], heap_bytes: impl Fn(&T) -> usize) -> usize {
    size_of_val(items) + items.iter().map(heap_bytes).sum::<usize>()
}

/// How many comparisons a binary search makes.
fn search_cost(item_count: usize) -> usize {
    item_count.max(1).next_power_of_two().ilog2() as usize + 1
}
