//! The completion-based backend, with one io_uring per core. It needs Linux 6.1 or later.
//!
//! Accepts and receives are multishot: one submission produces many completions, and is repeated
//! only when the kernel ends it. The sends of one `send` call are submitted with one system call.

mod arrivals;
mod buffer_ring;
mod inputs;
mod ring;

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IoSlice, Write as _};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use socket2::Socket;

use super::stream::{self, CountingStream};
use super::{Backend, Event, ReadBuffer, SendProgress, Token, Wait};
use crate::buffer::Write;
use inputs::Inputs;
use ring::{Completion, Operation, Ring, Tag};

/// The kernel runs only a few pieces of deferred work in each `io_uring_enter`, so one poll makes
/// up to this many calls.
const MAX_ENTERS_PER_POLL: usize = 4;

/// The state of the connection that currently uses a token.
#[derive(Default)]
struct Slot {
    stream: Option<CountingStream>,
    /// Increases on each close, so that late completions for a closed socket can be ignored.
    generation: u16,
    receiving: bool,
    /// True if no new receive is needed: one is in the kernel or queued, or the input has ended.
    is_armed: bool,
    has_received_since_armed: bool,
    /// True if a multishot poll is watching the socket for writability. The poll is submitted at
    /// the socket's first short write.
    is_watched: bool,
    /// True if the last write was short, so `Event::Writable` is due when the socket has room.
    awaits_writable: bool,
}

struct UringListener {
    socket: Socket,
    is_armed: bool,
}

/// An `eventfd`, to which other threads write to wake the loop.
struct EventFd(File);

impl Wake for EventFd {
    /// Every write triggers the poll that watches the descriptor, so its counter is never read.
    fn wake(self: Arc<Self>) {
        (&self.0).write_all(&1u64.to_ne_bytes()).expect("an open event descriptor can be written");
    }
}

pub struct UringBackend {
    ring: Ring,
    waker: Arc<EventFd>,
    listeners: Vec<UringListener>,
    accepting: bool,
    slots: Vec<Slot>,
    inputs: Inputs,
    /// The results of accepts. Unlike input, they are reported even while receiving is paused.
    events: VecDeque<Event<ReadBuffer>>,
    /// Sockets that have become writable. Each generation is checked again when the event is
    /// reported, because the socket may have been closed in between.
    writable: Vec<Tag>,
    completions: Vec<Completion>,
    /// True if a wake-up was reaped outside a poll, in which case the next poll must not block.
    is_woken: bool,
    is_input_next: bool,
}

impl UringBackend {
    pub fn new() -> io::Result<Self> {
        let mut ring = Ring::new()?;
        // SAFETY: `eventfd` takes no pointer.
        let descriptor = unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) };
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, so nothing else owns it.
        let waker = Arc::new(EventFd(unsafe { File::from_raw_fd(descriptor) }));
        ring.watch(&waker.0, libc::POLLIN, Tag::new(Operation::Wake, 0));
        Ok(Self {
            ring,
            waker,
            listeners: Vec::new(),
            accepting: true,
            slots: Vec::new(),
            inputs: Inputs::default(),
            events: VecDeque::new(),
            writable: Vec::new(),
            completions: Vec::new(),
            is_woken: false,
            is_input_next: false,
        })
    }

    fn stream(&self, token: Token) -> &CountingStream {
        self.slots[token as usize].stream()
    }

    fn tag(&self, operation: Operation, token: Token) -> Tag {
        Tag { operation, generation: self.slots[token as usize].generation, index: token }
    }

    /// Returns the slot of the connection that `tag` refers to, or `None` if it has been closed.
    fn slot_of(&mut self, tag: Tag) -> Option<&mut Slot> {
        Some(&mut self.slots[tag.index as usize]).filter(|slot| slot.generation == tag.generation)
    }

    fn arm_listeners(&mut self) {
        for (index, listener) in self.listeners.iter_mut().enumerate() {
            if self.accepting && !std::mem::replace(&mut listener.is_armed, true) {
                self.ring.accept(&listener.socket, Tag::new(Operation::Accept, index));
            }
        }
    }

    /// Handles the completions that have been reaped. The tag of a send is an index into `writes`.
    fn dispatch(&mut self, writes: &mut [Write]) {
        let mut completions = std::mem::take(&mut self.completions);
        for completion in completions.drain(..) {
            match completion.tag.operation {
                Operation::Send => {
                    let write = &mut writes[completion.tag.index as usize];
                    write.outcome = self.slots[write.socket as usize]
                        .stream_mut()
                        .record_send(completion.result);
                }
                Operation::Receive => self.on_received(completion),
                Operation::Accept => self.on_accepted(completion),
                Operation::PollWritable => self.on_writable(completion),
                Operation::Wake => {
                    self.is_woken = true;
                    if completion.is_last {
                        self.ring.watch(&self.waker.0, libc::POLLIN, completion.tag);
                    }
                }
                Operation::Cancel => {}
            }
        }
        self.completions = completions;
    }

    fn watch_writable(&mut self, token: Token) {
        let tag = self.tag(Operation::PollWritable, token);
        let slot = &mut self.slots[token as usize];
        if !std::mem::replace(&mut slot.is_watched, true) {
            self.ring.watch(&slot.stream().socket, libc::POLLOUT, tag);
        }
    }

    fn on_writable(&mut self, Completion { tag, result, is_last, .. }: Completion) {
        let Some(slot) = self.slot_of(tag) else { return };
        slot.is_watched = !is_last;
        // The poll also completes when the peer shuts down its sending side, which does not make
        // the socket writable.
        let is_only_half_close = result.is_ok_and(|events| events == libc::POLLRDHUP as usize);
        if (is_last || !is_only_half_close) && std::mem::take(&mut slot.awaits_writable) {
            self.writable.push(tag);
        }
    }

    fn on_accepted(&mut self, Completion { tag, result, is_last, .. }: Completion) {
        let listener = tag.index as usize;
        self.listeners[listener].is_armed = !is_last;
        // SAFETY: the result of an accept is a new descriptor, which nothing else owns.
        let accepted = result.map(|descriptor| unsafe { Socket::from_raw_fd(descriptor as _) });
        self.events.push_back(match accepted {
            Ok(socket) => Event::Accepted(listener, socket),
            Err(error) => match error.raw_os_error() {
                Some(libc::ECANCELED | libc::ECONNABORTED | libc::EAGAIN | libc::EINTR) => return,
                _ => Event::AcceptFailed(error),
            },
        });
    }
}

impl Slot {
    fn stream(&self) -> &CountingStream {
        self.stream.as_ref().expect("the token is attached")
    }

    fn stream_mut(&mut self) -> &mut CountingStream {
        self.stream.as_mut().expect("the token is attached")
    }
}

impl Backend for UringBackend {
    fn waker(&self) -> Waker {
        self.waker.clone().into()
    }

    fn listen(&mut self, socket: Socket) -> io::Result<()> {
        self.listeners.push(UringListener { socket, is_armed: false });
        Ok(())
    }

    fn set_accepting(&mut self, accepting: bool) {
        if std::mem::replace(&mut self.accepting, accepting) && !accepting {
            (0..self.listeners.len())
                .for_each(|index| self.ring.cancel(Tag::new(Operation::Accept, index)));
        }
    }

    fn attach(&mut self, token: Token, socket: Socket) -> io::Result<()> {
        if self.slots.len() <= token as usize {
            self.slots.resize_with(token as usize + 1, Slot::default);
        }
        self.slots[token as usize].stream = Some(CountingStream::new(socket));
        self.set_receiving(token, true);
        Ok(())
    }

    fn set_receiving(&mut self, token: Token, receiving: bool) {
        let tag = self.tag(Operation::Receive, token);
        self.slots[token as usize].receiving = receiving;
        if receiving { self.queue_receive(tag) } else { self.ring.cancel(tag) }
    }

    fn poll(&mut self, wait: Wait) -> io::Result<()> {
        self.arm_listeners();
        self.arm_receives(wait);
        let has_work = self.is_woken
            || !self.events.is_empty()
            || !self.writable.is_empty()
            || self.has_input_work();
        let mut timeout = if has_work { Some(Duration::ZERO) } else { wait.timeout };
        for _ in 0..MAX_ENTERS_PER_POLL {
            self.ring.enter(timeout)?;
            self.ring.reap(&mut self.completions);
            if !self.ring.has_kernel_work()
                || self.ring.buffers.available() < inputs::MIN_FREE_BUFFERS
            {
                break;
            }
            timeout = Some(Duration::ZERO);
        }
        self.dispatch(&mut []);
        self.is_woken = false;
        Ok(())
    }

    fn next_event(&mut self) -> Option<Event<ReadBuffer>> {
        while let Some(tag) = self.writable.pop() {
            if self.slot_of(tag).is_some() {
                return Some(Event::Writable(tag.index));
            }
        }
        // Accepts and input alternate, so that a flood of either does not hold up the other.
        self.is_input_next = !self.is_input_next;
        let input = if self.is_input_next { self.next_input() } else { None };
        input.or_else(|| self.events.pop_front()).or_else(|| self.next_input())
    }

    fn recycle(&mut self, buffer: ReadBuffer) {
        self.ring.buffers.give(self.inputs.lent_buffer_id, buffer.bytes);
    }

    fn send(&mut self, writes: &mut [Write], slices: &[IoSlice<'_>]) {
        // The flag is set before sending, because the completion that reports room after a short
        // send can be reaped together with that send.
        writes.iter().for_each(|write| self.slots[write.socket as usize].awaits_writable = true);
        let output = |write: &Write| &slices[write.slices.clone()];
        if let [only] = writes {
            // A single write has no system call to share, and a plain send costs less than the
            // ring.
            only.outcome = self.slots[only.socket as usize].stream_mut().send(output(only));
        } else {
            let socket =
                |write: &Write| self.slots[write.socket as usize].stream().socket.as_raw_fd();
            let sends = writes.iter().map(|write| (socket(write), output(write)));
            self.ring.send_all(sends, &mut self.completions);
            self.dispatch(writes);
        }
        for write in writes {
            if stream::is_short_write(write.outcome, output(write)) {
                self.watch_writable(write.socket);
            } else {
                self.slots[write.socket as usize].awaits_writable = false;
            }
        }
    }

    fn send_progress(&self, token: Token) -> SendProgress {
        self.stream(token).progress()
    }

    fn shutdown(&mut self, token: Token) {
        self.stream(token).shutdown(Shutdown::Write);
    }

    fn close(&mut self, token: Token) {
        // Queued operations are submitted first, or they would act on the next socket that gets
        // this descriptor. The error can be ignored, because the next poll would fail too.
        _ = self.ring.enter(Some(Duration::ZERO));
        // Operations in the kernel keep the socket open. Shutting it down ends them, and tells the
        // peer at once.
        self.stream(token).shutdown(Shutdown::Both);
        let slot = &mut self.slots[token as usize];
        *slot = Slot { generation: slot.generation.wrapping_add(1), ..Slot::default() };
    }
}

impl Drop for UringBackend {
    fn drop(&mut self) {
        // The kernel tears a ring down asynchronously, and would keep the sockets open until then.
        let streams = self.slots.iter().flat_map(|slot| &slot.stream).map(|stream| &stream.socket);
        for socket in self.listeners.iter().map(|listener| &listener.socket).chain(streams) {
            _ = socket.shutdown(Shutdown::Both);
        }
        // This moves connections that were accepted but not yet reported into `events`, which
        // closes them when it is dropped.
        self.ring.reap(&mut self.completions);
        self.dispatch(&mut []);
    }
}
