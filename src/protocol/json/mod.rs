//! The JSON protocol of `/ws`: the commands that clients send, and what the server writes to them.
//! HTTP batches and server-sent events use the same objects.

mod batch;
mod command;
mod fields;
mod output;

pub use batch::for_each_publish;
pub use command::{Action, Command};
pub use fields::Rejection;
pub use output::{Code, write_acknowledgement, write_delivery, write_error};
