//! The JSON protocol of `/ws`: the commands that clients send, and what the server writes to them.

mod command;
mod output;

pub use command::{Action, Command, Rejection};
pub use output::{Code, write_acknowledgement, write_delivery, write_error};
