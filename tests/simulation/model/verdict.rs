//! Compares what a client got with what the broker gave it.

use crate::broker::Client;
use crate::network::{Ending, Pipe};
use crate::wire::{self, BINARY, CLOSE, Frame, TEXT};

/// Returns the number of frames that were compared.
pub fn check(client: &Client, pipe: &Pipe, may_be_too_slow: bool) -> usize {
    let (mut actual, is_whole) = wire::decode(&pipe.output);
    let farewell = Frame::new(CLOSE, [&4008u16.to_be_bytes()[..], b"slow consumer"].concat());
    let was_too_slow = actual.pop_if(|last| may_be_too_slow && *last == farewell).is_some();

    let mut expected = client.expected.clone();
    match (client.profile.pack, client.profile.room) {
        (false, _) => {}
        (true, None) => actual = actual.into_iter().flat_map(split_records).collect(),
        (true, Some(_)) => {
            // Joining makes an empty payload invisible.
            expected.retain(|frame| !frame.payload.is_empty());
            actual = split_like(actual, &expected);
        }
    }

    for (index, frame) in actual.iter().enumerate() {
        assert_eq!(Some(frame), expected.get(index), "frame {index} of {:?}", client.profile);
    }
    if pipe.ending != Ending::Reset {
        assert!(is_whole, "the output of {:?} ends inside a frame", client.profile);
        let missing = expected.get(actual.len()).filter(|_| !was_too_slow);
        assert_eq!(missing, None, "frame {} of {:?} is missing", actual.len(), client.profile);
        let has_close_frame =
            was_too_slow || actual.last().is_some_and(|last| last.opcode == CLOSE);
        let should_end = has_close_frame || pipe.ending == Ending::HalfClosed;
        assert_eq!(pipe.is_shut_down || pipe.is_closed, should_end, "{:?}", client.profile);
    }
    actual.len()
}

fn split_records(frame: Frame) -> Vec<Frame> {
    if frame.opcode != TEXT {
        return vec![frame];
    }
    let records = frame.payload.strip_prefix(b"\x1E").expect("an item follows a separator");
    records.split(|&byte| byte == 0x1E).map(|record| Frame::new(TEXT, record)).collect()
}

/// Cuts a room's packs at the expected lengths. A pack that ends inside a payload then differs.
fn split_like(packs: Vec<Frame>, expected: &[Frame]) -> Vec<Frame> {
    let mut frames = Vec::new();
    for pack in packs {
        if !matches!(pack.opcode, TEXT | BINARY) {
            frames.push(pack);
            continue;
        }
        let mut rest = &pack.payload[..];
        while !rest.is_empty() {
            let len = expected.get(frames.len()).map_or(usize::MAX, |frame| frame.payload.len());
            frames.push(Frame::new(pack.opcode, rest.split_off(..len.min(rest.len())).unwrap()));
        }
    }
    frames
}
