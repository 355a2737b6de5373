//! The input that the kernel has received and the service has yet to fetch.
//!
//! One busy socket can fill every buffer, which is the work of several turns. A short input from
//! another socket goes ahead of such a queue, so that it waits no longer than it would with epoll.

use std::collections::VecDeque;

use super::buffer_ring::BUFFER_COUNT;
use super::ring::Tag;
use crate::reactor::event_loop::MAX_BYTES_PER_TURN;

/// If every buffer held an input this short, they would fill a quarter of a turn. So the inputs that
/// go ahead cannot starve the others.
const SHORT_INPUT_BYTES: usize = MAX_BYTES_PER_TURN / 4 / BUFFER_COUNT as usize;

pub enum Input {
    Data { buffer: u16, len: usize },
    Ended,
    Failed,
}

impl Input {
    fn len(&self) -> usize {
        if let Self::Data { len, .. } = self { *len } else { 0 }
    }

    fn is_short(&self) -> bool {
        matches!(self, Self::Data { len: ..=SHORT_INPUT_BYTES, .. })
    }
}

/// A queue that keeps the order of each socket's input.
#[derive(Default)]
pub struct Arrivals {
    inputs: VecDeque<(Tag, Input)>,
    queued_bytes: usize,
}

impl Arrivals {
    pub fn is_empty(&self) -> bool {
        self.inputs.is_empty()
    }

    pub fn push(&mut self, tag: Tag, input: Input) {
        let mut position = self.inputs.len();
        if input.is_short() && self.queued_bytes >= MAX_BYTES_PER_TURN {
            let already_ahead =
                self.inputs.iter().take_while(|(_, other)| other.is_short()).count();
            let own = self.inputs.iter().rposition(|(other, _)| other.index == tag.index);
            position = already_ahead.max(own.map_or(0, |last| last + 1));
        }
        self.queued_bytes += input.len();
        self.inputs.insert(position, (tag, input));
    }

    pub fn pop(&mut self) -> Option<(Tag, Input)> {
        self.inputs.pop_front().inspect(|(_, input)| self.queued_bytes -= input.len())
    }
}

#[cfg(test)]
mod tests {
    use super::super::ring::Operation;
    use super::*;
    use crate::reactor::Token;

    const HALF_TURN: usize = MAX_BYTES_PER_TURN / 2;
    const END: usize = 0;

    /// Queues inputs, each given as its socket and its length, and returns their numbers in the
    /// order in which they come out.
    fn order_of(arrivals: &mut Arrivals, inputs: &[(Token, usize)]) -> Vec<u16> {
        for (&(index, len), generation) in inputs.iter().zip(0..) {
            let input = if len == END { Input::Ended } else { Input::Data { buffer: 0, len } };
            arrivals.push(Tag { operation: Operation::Receive, generation, index }, input);
        }
        std::iter::from_fn(|| arrivals.pop()).map(|(tag, _)| tag.generation).collect()
    }

    #[test]
    fn a_short_input_overtakes_only_other_sockets_and_only_when_a_whole_turn_is_queued() {
        let arrivals = &mut Arrivals::default();
        for (after_flood, order) in [
            ([(2, 9), (3, 9)], [2, 3, 0, 1]),
            ([(0, 9), (1, 9)], [0, 2, 1, 3]),
            ([(2, SHORT_INPUT_BYTES + 1), (3, SHORT_INPUT_BYTES)], [3, 0, 1, 2]),
            ([(2, HALF_TURN), (2, 9)], [0, 1, 2, 3]),
            ([(2, 9), (0, END)], [2, 0, 1, 3]),
        ] {
            let inputs = [[(0, HALF_TURN), (1, HALF_TURN)], after_flood].concat();
            assert_eq!(order_of(arrivals, &inputs), order, "{after_flood:?}");
        }
        assert_eq!(order_of(arrivals, &[(0, HALF_TURN), (1, 9), (2, 9)]), [0, 1, 2]);
    }
}
