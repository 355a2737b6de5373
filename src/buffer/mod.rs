//! Memory: the node-wide pool, and the buffers that are charged to it.
//!
//! Nothing here knows what the bytes mean.
#![allow(unsafe_code)]

mod arena;
mod chunk;
mod input;
mod pool;
mod writes;

pub use arena::{Arena, Span};
pub use chunk::{SharedSlice, WeakSlice};
pub use input::{InputBuffer, Leftover};
pub use pool::{Account, Charge, Pool};
pub use writes::{SliceList, Write, Written};

/// The bytes that a vector has reserved, used or not.
pub fn reserved_bytes<T>(vector: &Vec<T>) -> usize {
    vector.capacity() * size_of::<T>()
}
