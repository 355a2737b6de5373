//! What a core does besides reacting to events. Each file is a pair of hooks: *prepare* says how
//! long the poll may block for its sake, and *check* does its work after the turn's I/O.

mod accepting;
mod draining;
mod expecting;
mod flushing;
mod linking;
mod pressure;
mod routing;
mod shutdown;
mod tidying;

pub use accepting::Accepting;
pub use draining::Draining;
pub use expecting::Expecting;
pub use linking::Linking;
pub use pressure::{Pressure, Waiting};
pub use routing::Routing;
pub use shutdown::Shutdown;
pub use tidying::Tidying;

use super::Core;
use crate::reactor::EventLoop;

pub fn install(event_loop: &mut EventLoop<Core>) {
    // Routing takes the core's notification, so it comes before all that a notification can be for.
    event_loop.add_hooks(routing::prepare, routing::check);
    event_loop.add_hooks(flushing::prepare, flushing::check);
    event_loop.add_hooks(expecting::prepare, expecting::check);
    event_loop.add_hooks(linking::prepare, linking::check);
    event_loop.add_hooks(accepting::prepare, accepting::check);
    event_loop.add_hooks(pressure::prepare, pressure::check);
    event_loop.add_hooks(tidying::prepare, tidying::check);
    event_loop.add_hooks(draining::prepare, draining::check);
    event_loop.add_hooks(shutdown::prepare, shutdown::check);
}
