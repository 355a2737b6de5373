//! Who may do what. [`Credentials`] say who a connection is, and its [`Permit`] decides the rest.

mod credentials;
mod exposure;
pub mod origin;
mod permit;
pub mod token;

pub use credentials::Credentials;
pub use exposure::Exposure;
pub use permit::{Act, Grants, Permit};
