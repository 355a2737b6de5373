//! The ring itself: the operations that we ask of it, and the tags that tell their completions apart.

use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};

use super::buffer_ring::{self, BufferRing};
use crate::reactor::os;

/// A slice of a flush, and as much again for whatever else is waiting.
const SUBMISSIONS: u32 = 512;
/// Beyond this the kernel keeps completions in a list, and none is lost.
const COMPLETIONS: u32 = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Wake,
    Accept,
    Receive,
    AwaitRoom,
    Send,
    Cancel,
}

/// Comes back with each completion. `generation` tells a connection from earlier ones of its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag {
    pub operation: Operation,
    pub generation: u16,
    pub index: u32,
}

impl Tag {
    pub fn new(operation: Operation, index: usize) -> Self {
        Self { operation, generation: 0, index: index as u32 }
    }

    fn pack(self) -> u64 {
        (self.operation as u64) << 48 | u64::from(self.generation) << 32 | u64::from(self.index)
    }

    fn unpack(bits: u64) -> Self {
        use Operation::*;
        let operation = [Wake, Accept, Receive, AwaitRoom, Send, Cancel][(bits >> 48) as usize];
        Self { operation, generation: (bits >> 32) as u16, index: bits as u32 }
    }
}

pub struct Completion {
    pub tag: Tag,
    pub result: io::Result<usize>,
    /// The buffer that the kernel filled.
    pub buffer: Option<u16>,
    /// Whether the operation has ended, and has to be asked for again if it is still wanted.
    pub is_last: bool,
}

pub struct Ring {
    ring: IoUring,
    pub buffers: BufferRing,
    /// For the sends that are in the kernel.
    headers: Vec<libc::msghdr>,
}

impl Ring {
    /// The kernel does a single issuer's deferred work only when that thread asks it to. Nothing
    /// interrupts a flush, and no buffer is written between our calls.
    pub fn new() -> io::Result<Self> {
        let mut builder = IoUring::builder();
        builder.setup_single_issuer().setup_defer_taskrun().setup_taskrun_flag();
        let ring = builder.setup_submit_all().setup_cqsize(COMPLETIONS).build(SUBMISSIONS)?;
        Ok(Self { buffers: BufferRing::register(&ring.submitter())?, ring, headers: Vec::new() })
    }

    /// Completes whenever the descriptor gains one of `events`, and with those that it has then. The
    /// kernel adds errors and hang-ups to them.
    pub fn watch(&mut self, descriptor: &impl AsRawFd, events: i16, tag: Tag) {
        let poll = opcode::PollAdd::new(Fd(descriptor.as_raw_fd()), events as u32);
        self.push_plain(poll.multi(true).build(), tag);
    }

    pub fn accept(&mut self, listener: &impl AsRawFd, tag: Tag) {
        let flags = libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
        self.push_plain(
            opcode::AcceptMulti::new(Fd(listener.as_raw_fd())).flags(flags).build(),
            tag,
        );
    }

    pub fn receive(&mut self, socket: &impl AsRawFd, tag: Tag) {
        self.push_plain(
            opcode::RecvMulti::new(Fd(socket.as_raw_fd()), buffer_ring::GROUP).build(),
            tag,
        );
    }

    pub fn cancel(&mut self, tag: Tag) {
        self.push_plain(
            opcode::AsyncCancel::new(tag.pack()).build(),
            Tag::new(Operation::Cancel, 0),
        );
    }

    /// Submits the sends together, and returns when all have completed. Their completions are added
    /// to `completions`, tagged with their position, along with any others that come meanwhile.
    pub fn send_all<'a>(
        &mut self,
        sends: impl ExactSizeIterator<Item = (RawFd, &'a [IoSlice<'a>])>,
        completions: &mut Vec<Completion>,
    ) {
        // With this flag a full socket fails the send, where the kernel would otherwise hold on to it.
        const FLAGS: i32 = os::SEND_FLAGS | libc::MSG_DONTWAIT;
        let mut outstanding = sends.len();
        self.headers.clear();
        self.headers.reserve(outstanding);
        for (position, (socket, slices)) in sends.take(outstanding).enumerate() {
            let entry = if let [only] = slices {
                let len = u32::try_from(only.len()).expect("a slice comes from a span or a chunk");
                opcode::Send::new(Fd(socket), only.as_ptr(), len).flags(FLAGS).build()
            } else {
                // SAFETY: all zeros is a header with no address and no control data.
                let header = self.headers.push_mut(unsafe { std::mem::zeroed() });
                // `IoSlice` is guaranteed to have the layout of an iovec.
                (header.msg_iov, header.msg_iovlen) =
                    (slices.as_ptr() as *mut _, slices.len() as _);
                opcode::SendMsg::new(Fd(socket), header).flags(FLAGS as u32).build()
            };
            // SAFETY: the slices are borrowed, and the headers have the room not to move, until the
            // loop below has seen every send complete. Nothing in between unwinds.
            unsafe { self.push(entry, Tag::new(Operation::Send, position)) };
        }
        while outstanding > 0 {
            self.enter_or_abort(1);
            let seen = completions.len();
            self.reap(completions);
            outstanding -= completions[seen..]
                .iter()
                .filter(|done| done.tag.operation == Operation::Send)
                .count();
        }
    }

    /// Submits, has the kernel do its deferred work, and waits as long as `timeout` for a completion.
    pub fn enter(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let result = match timeout {
            None => self.ring.submit_and_wait(1),
            Some(Duration::ZERO) if !self.has_kernel_work() => Ok(0),
            Some(Duration::ZERO) => self.ring.submit(),
            Some(timeout) => {
                let timeout = Timespec::from(timeout);
                self.ring.submitter().submit_with_args(1, &SubmitArgs::new().timespec(&timeout))
            }
        };
        result.map(drop).or_else(|error| if is_passing(&error) { Ok(()) } else { Err(error) })
    }

    pub fn has_kernel_work(&mut self) -> bool {
        let submissions = self.ring.submission();
        !submissions.is_empty() || submissions.taskrun() || submissions.cq_overflow()
    }

    pub fn reap(&mut self, completions: &mut Vec<Completion>) {
        completions.extend(self.ring.completion().map(|entry| {
            let buffer =
                cqueue::buffer_select(entry.flags()).inspect(|_| self.buffers.note_filled());
            let result = usize::try_from(entry.result());
            Completion {
                tag: Tag::unpack(entry.user_data()),
                result: result.map_err(|_| io::Error::from_raw_os_error(-entry.result())),
                buffer,
                is_last: !cqueue::more(entry.flags()),
            }
        }));
    }

    fn push_plain(&mut self, entry: squeue::Entry, tag: Tag) {
        // SAFETY: these operations point to no memory but the buffer ring, which outlives them.
        unsafe { self.push(entry, tag) };
    }

    /// # Safety
    /// The memory that the entry points to stays valid until its last completion.
    unsafe fn push(&mut self, entry: squeue::Entry, tag: Tag) {
        let entry = entry.user_data(tag.pack());
        // SAFETY: that is the caller's promise.
        while unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.enter_or_abort(0);
        }
    }

    /// Unwinding could free memory that a send in the queue points to.
    fn enter_or_abort(&mut self, completions: usize) {
        if let Err(error) = self.ring.submit_and_wait(completions)
            && !is_passing(&error)
        {
            tracing::error!(%error, "io_uring refuses its own ring");
            std::process::abort();
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // After this no receive can pick a buffer, even one that is not cancelled yet.
        _ = self.ring.submitter().unregister_buf_ring(buffer_ring::GROUP);
    }
}

fn is_passing(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EINTR | libc::ETIME | libc::EBUSY | libc::EAGAIN))
}
