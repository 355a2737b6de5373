//! The receiving side of the io_uring backend. It submits ("arms") a multishot receive for each
//! socket, and queues the received input until the service fetches it.

use std::collections::VecDeque;

use super::UringBackend;
use super::arrivals::{Arrivals, Input};
use super::ring::{Completion, Tag};
use crate::reactor::backend::{CROWD, CROWDED_READ_BYTES};
use crate::reactor::{Event, ReadBuffer, Wait};

/// A poll stops entering the kernel when fewer buffers than this are free, because further receives
/// would mostly fail for lack of a buffer.
pub const MIN_FREE_BUFFERS: usize = 20;

#[derive(Default)]
pub struct Inputs {
    /// The ID of the buffer that is currently lent to the service.
    pub lent_buffer_id: u16,
    arrived: Arrivals,
    /// Sockets that need a new receive, and got no data from their previous one. They go first,
    /// because a single busy socket can take every buffer.
    starved: VecDeque<Tag>,
    /// Sockets that need a new receive, and did get data from their previous one.
    served: VecDeque<Tag>,
    /// False while the service has paused input from all sockets.
    is_wanted: bool,
    /// How many large reads have completed since receives were last armed.
    large_reads: usize,
}

impl UringBackend {
    /// Queues the socket for a new receive, unless it is paused or already armed.
    pub(super) fn queue_receive(&mut self, tag: Tag) {
        let slot = &mut self.slots[tag.index as usize];
        if slot.receiving && !std::mem::replace(&mut slot.is_armed, true) {
            match std::mem::take(&mut slot.has_received_since_armed) {
                true => self.inputs.served.push_back(tag),
                false => self.inputs.starved.push_back(tag),
            }
        }
    }

    /// Submits receives for the queued sockets, at most one for each free buffer. A multishot receive
    /// can take every buffer, so if a crowd has much input, each of its sockets gets one small read.
    pub(super) fn arm_receives(&mut self, wait: Wait) {
        let Inputs { starved, served, is_wanted, large_reads, .. } = &mut self.inputs;
        *is_wanted = wait.receive;
        let count = if wait.receive { self.ring.buffers.available() } else { 0 };
        let has_much_input = count > 0 && std::mem::take(large_reads) > CROWD;
        let is_crowded = wait.is_crowded || has_much_input && starved.len() + served.len() > CROWD;
        for _ in 0..count {
            let inputs = &mut self.inputs;
            let Some(tag) = inputs.starved.pop_front().or_else(|| inputs.served.pop_front()) else {
                break;
            };
            let Some(slot) = self.slot_of(tag) else { continue };
            slot.is_armed = slot.receiving;
            let slot = &self.slots[tag.index as usize];
            if slot.receiving && is_crowded {
                self.ring.receive_once(&slot.stream().socket, CROWDED_READ_BYTES, tag);
            } else if slot.receiving {
                self.ring.receive(&slot.stream().socket, tag);
            }
        }
    }

    pub(super) fn has_input_work(&self) -> bool {
        let Inputs { arrived, starved, served, is_wanted, .. } = &self.inputs;
        *is_wanted && !(arrived.is_empty() && starved.is_empty() && served.is_empty())
    }

    pub(super) fn on_received(&mut self, Completion { tag, result, buffer, is_last }: Completion) {
        let len = *result.as_ref().unwrap_or(&0);
        self.inputs.large_reads += usize::from(len >= CROWDED_READ_BYTES);
        if let Some(buffer) = buffer {
            self.inputs.arrived.push(tag, Input::Data { buffer, len });
        }
        let Some(slot) = self.slot_of(tag) else { return };
        slot.has_received_since_armed |= len > 0;
        match result.map_err(|error| error.raw_os_error()) {
            Ok(0) => self.inputs.arrived.push(tag, Input::Ended),
            Ok(_) if !is_last => {}
            Ok(_) | Err(Some(libc::ENOBUFS | libc::ECANCELED | libc::EAGAIN | libc::EINTR)) => {
                slot.is_armed = false;
                self.queue_receive(tag);
            }
            Err(_) => self.inputs.arrived.push(tag, Input::Failed),
        }
    }

    pub(super) fn next_input(&mut self) -> Option<Event<ReadBuffer>> {
        while self.inputs.is_wanted {
            let (tag, input) = self.inputs.arrived.pop()?;
            let is_open = self.slot_of(tag).is_some();
            match input {
                Input::Data { buffer, len } => {
                    // SAFETY: a completion named this buffer, and each completion is queued only
                    // once.
                    let bytes = unsafe { self.ring.buffers.take(buffer) };
                    if is_open && len > 0 {
                        self.inputs.lent_buffer_id = buffer;
                        return Some(Event::Received(tag.index, ReadBuffer { bytes, len }));
                    }
                    self.ring.buffers.give(buffer, bytes);
                }
                Input::Ended if is_open => return Some(Event::Ended(tag.index)),
                Input::Failed if is_open => return Some(Event::Failed(tag.index)),
                Input::Ended | Input::Failed => {}
            }
        }
        None
    }
}
