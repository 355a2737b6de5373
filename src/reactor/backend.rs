//! What the loop needs from the kernel, in a shape that readiness and completion models both fit.
//!
//! A backend reports things that have happened (a socket was accepted, bytes were received), never
//! that something could be done, and it owns the descriptors and the buffers that it reads into.

use std::io::{self, IoSlice};
use std::task::Waker;
use std::time::{Duration, Instant};

use socket2::Socket;

use crate::buffer::Write;

/// Names a socket within one loop. The service picks them, and keeps them small: they index tables.
pub type Token = u32;

/// How the next poll may behave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    /// The longest that it may block; without limit if `None`.
    pub timeout: Option<Duration>,
    /// Whether input is wanted from any socket. What is not wanted stays in the kernel.
    pub receive: bool,
}

impl Wait {
    /// Shortens the wait to `timeout` at most.
    pub fn at_most(&mut self, timeout: Duration) {
        self.timeout = Some(self.timeout.map_or(timeout, |current| current.min(timeout)));
    }

    /// Shortens the wait so that it ends by `deadline`, if there is one.
    pub fn until(&mut self, deadline: Option<Instant>, now: Instant) {
        if let Some(deadline) = deadline {
            self.at_most(deadline.saturating_duration_since(now));
        }
    }
}

/// `Data` is how received bytes are held: a backend gives a buffer, and a service sees a slice.
#[derive(Debug)]
pub enum Event<Data> {
    /// A connection came in on the listener with this index.
    Accepted(usize, Socket),
    /// Accepting failed for want of a resource, and would again if it were tried at once.
    AcceptFailed(io::Error),
    Received(Token, Data),
    /// The peer will send no more, but may still be reading.
    Ended(Token),
    /// The connection is gone.
    Failed(Token),
    /// A socket whose last write was short has room again.
    Writable(Token),
}

/// Received bytes, lent by the backend until they are given back with [`Backend::recycle`].
#[derive(Debug)]
pub struct ReadBuffer {
    pub bytes: Box<[u8]>,
    pub len: usize,
}

/// How far a socket's output has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SendProgress {
    /// All the bytes that have left for the peer.
    pub departed: u64,
    /// Whether the kernel holds more, for which the peer has no room.
    pub is_behind: bool,
}

pub trait Backend {
    /// The clock belongs to the backend, so that a simulated one can bring its own.
    fn now(&self) -> Instant;

    /// Ends the current or next poll, from any thread.
    fn waker(&self) -> Waker;

    /// Starts accepting on a listening socket. Listeners are indexed in the order of these calls.
    fn listen(&mut self, listener: Socket) -> io::Result<()>;

    fn set_accepting(&mut self, accepting: bool);

    /// Takes over a connection, and starts receiving from it.
    fn attach(&mut self, token: Token, socket: Socket) -> io::Result<()>;

    /// Input that the backend has already taken from the kernel is reported even so.
    fn set_receiving(&mut self, token: Token, receiving: bool);

    /// Blocks as `wait` allows, unless events are left over.
    fn poll(&mut self, wait: Wait) -> io::Result<()>;

    /// The next event of this poll. Events that are not asked for are kept for the next one.
    fn next_event(&mut self) -> Option<Event<ReadBuffer>>;

    fn recycle(&mut self, buffer: ReadBuffer);

    /// Carries out the writes together, and returns when each has its outcome: the slices are lent
    /// for exactly that long. No write waits for room. A short one is followed by
    /// [`Event::Writable`].
    fn send(&mut self, writes: &mut [Write], slices: &[IoSlice<'_>]);

    fn send_progress(&self, token: Token) -> SendProgress;

    /// Ends the output after what was sent; input can still be received.
    fn shutdown(&mut self, token: Token);

    /// Closes the socket. No later event names it, even once the token is used again.
    fn close(&mut self, token: Token);
}
