//! The cluster: who is in it, whom to dial, and what each worker wants from its sources.
//!
//! Only `membership` does I/O or reads a clock, on threads of its own.

mod backoff;
mod interests;
mod member;
pub mod membership;
mod peers;

pub use backoff::redial_delay;
pub use interests::Interests;
pub use member::{Member, Roles, greeting, random_node_id};
pub use peers::Peers;
