//! What a node has done: counted by each core for itself, added up on demand, and served as text.

mod counters;
pub mod prometheus;
mod stats;

pub use counters::Counters;
pub use stats::Stats;
