//! The input that the kernel has received and the service has yet to fetch.
//!
//! One busy socket can fill every buffer, which is the work of several turns. A short input from
//! another socket goes ahead of such a queue, so that it waits no longer than it would with epoll.

use std::collections::VecDeque;

use super::ring::Tag;
use crate::reactor::event_loop::MAX_BYTES_PER_TURN;

/// If every buffer held an input this short, they would fill a quarter of a turn. So the inputs that
/// go ahead cannot starve the others.
const SHORT_INPUT_BYTES: usize = 1 << 10;

pub enum Input {
    Data { buffer: u16, len: usize },
    Ended,
    Failed,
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
        if let Input::Data { len, .. } = input {
            if len <= SHORT_INPUT_BYTES && self.queued_bytes >= MAX_BYTES_PER_TURN {
                let own = self.inputs.iter().rposition(|(other, _)| other.index == tag.index);
                position = own.map_or(0, |last| last + 1);
            }
            self.queued_bytes += len;
        }
        self.inputs.insert(position, (tag, input));
    }

    pub fn pop(&mut self) -> Option<(Tag, Input)> {
        let (tag, input) = self.inputs.pop_front()?;
        if let Input::Data { len, .. } = input {
            self.queued_bytes -= len;
        }
        Some((tag, input))
    }
}

#[cfg(test)]
mod tests {
    use super::super::ring::Operation;
    use super::*;

    /// Queues inputs, each given as its socket and its length, and returns their numbers in the
    /// order in which they come out.
    fn order_of(arrivals: &mut Arrivals, inputs: &[(usize, usize)]) -> Vec<u16> {
        for (&(socket, len), buffer) in inputs.iter().zip(0..) {
            arrivals.push(Tag::new(Operation::Receive, socket), Input::Data { buffer, len });
        }
        let number = |(_, input)| match input {
            Input::Data { buffer, .. } => buffer,
            Input::Ended | Input::Failed => panic!("only data was queued"),
        };
        std::iter::from_fn(|| arrivals.pop()).map(number).collect()
    }

    #[test]
    fn a_short_input_overtakes_only_other_sockets_and_only_when_a_whole_turn_is_queued() {
        const HALF: usize = MAX_BYTES_PER_TURN / 2;
        let arrivals = &mut Arrivals::default();
        assert_eq!(order_of(arrivals, &[(0, HALF), (0, HALF), (1, 9), (1, 9)]), [2, 3, 0, 1]);
        assert_eq!(order_of(arrivals, &[(0, HALF), (1, HALF), (0, 9), (1, 9)]), [0, 2, 1, 3]);
        assert_eq!(order_of(arrivals, &[(0, HALF), (0, HALF), (1, HALF)]), [0, 1, 2]);
        assert_eq!(order_of(arrivals, &[(0, HALF), (1, 9), (2, 9)]), [0, 1, 2]);
    }
}
