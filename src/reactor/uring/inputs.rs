//! Receiving: which sockets have a receive in the kernel, and the input that awaits the service.

use std::collections::VecDeque;

use super::UringBackend;
use super::ring::{Completion, Tag};
use crate::reactor::{Event, ReadBuffer};

/// With fewer buffers than this, more work for the kernel would mostly end receives for want of one.
pub const LOW_BUFFERS: usize = 20;

enum Input {
    Data { buffer: u16, len: usize },
    Ended,
    Failed,
}

#[derive(Default)]
pub struct Inputs {
    /// The buffer that the service is looking at.
    pub lent: u16,
    arrived: VecDeque<(Tag, Input)>,
    /// Sockets that need a receive. One receive can take every buffer, so those whose last receive
    /// got nothing have a queue of their own, which goes first.
    starved: VecDeque<Tag>,
    fed: VecDeque<Tag>,
    is_wanted: bool,
}

impl UringBackend {
    pub(super) fn want_receive(&mut self, tag: Tag) {
        let slot = &mut self.slots[tag.index as usize];
        if slot.receiving && !std::mem::replace(&mut slot.is_armed, true) {
            match std::mem::take(&mut slot.has_received_since_armed) {
                true => self.inputs.fed.push_back(tag),
                false => self.inputs.starved.push_back(tag),
            }
        }
    }

    /// Asks for as many receives as there are buffers for.
    pub(super) fn arm_receives(&mut self, is_wanted: bool) {
        self.inputs.is_wanted = is_wanted;
        for _ in 0..if is_wanted { self.ring.buffers.available() } else { 0 } {
            let inputs = &mut self.inputs;
            let Some(tag) = inputs.starved.pop_front().or_else(|| inputs.fed.pop_front()) else {
                break;
            };
            let Some(slot) = self.slot_of(tag) else { continue };
            slot.is_armed = slot.receiving;
            if slot.receiving {
                self.ring.receive(&self.slots[tag.index as usize].stream().socket, tag);
            }
        }
    }

    pub(super) fn has_input_work(&self) -> bool {
        let Inputs { arrived, starved, fed, is_wanted, .. } = &self.inputs;
        *is_wanted && !(arrived.is_empty() && starved.is_empty() && fed.is_empty())
    }

    pub(super) fn note_received(
        &mut self,
        Completion { tag, result, buffer, is_last }: Completion,
    ) {
        let len = *result.as_ref().unwrap_or(&0);
        self.inputs.arrived.extend(buffer.map(|buffer| (tag, Input::Data { buffer, len })));
        let Some(slot) = self.slot_of(tag) else { return };
        slot.has_received_since_armed |= len > 0;
        match result.map_err(|error| error.raw_os_error()) {
            Ok(0) => self.inputs.arrived.push_back((tag, Input::Ended)),
            Ok(_) if !is_last => {}
            Ok(_) | Err(Some(libc::ENOBUFS | libc::ECANCELED | libc::EAGAIN | libc::EINTR)) => {
                slot.is_armed = false;
                self.want_receive(tag);
            }
            Err(_) => self.inputs.arrived.push_back((tag, Input::Failed)),
        }
    }

    pub(super) fn next_input(&mut self) -> Option<Event<ReadBuffer>> {
        while self.inputs.is_wanted {
            let (tag, input) = self.inputs.arrived.pop_front()?;
            let is_open = self.slot_of(tag).is_some();
            match input {
                Input::Data { buffer, len } => {
                    // SAFETY: a completion named it, and each completion is queued once.
                    let bytes = unsafe { self.ring.buffers.take(buffer) };
                    if is_open && len > 0 {
                        self.inputs.lent = buffer;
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
