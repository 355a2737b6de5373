//! Topics, the patterns that match them, and a tree that finds those patterns quickly.
//!
//! Nothing here knows who subscribes, or to what end.

mod pattern;
mod tree;

pub use pattern::{Pattern, TopicError, check_publishable};
pub use tree::TopicTree;
