//! Compares what a client got with what the broker gave it.

use crate::broker::{Client, Door};
use crate::network::{Ending, Pipe};
use crate::wire::{self, BINARY, CLOSE, Frame, TEXT, http, resp};

/// Returns the number of frames that were compared.
pub fn check(client: &Client, pipe: &Pipe, is_tight: bool, is_slow: bool) -> usize {
    let profile = &client.profile;
    // The broker cannot tell when a slow consumer was closed, and so stopped being counted.
    let hides_counts = is_tight;
    let (mut actual, is_whole) = match profile.door {
        Door::Json | Door::Room(_) => wire::decode(&pipe.output),
        Door::Sse { is_chunked } => http::decode_events(&pipe.output, is_chunked),
        Door::Http => http::decode_responses(&pipe.output),
        Door::Redis => resp::decode(&pipe.output, hides_counts),
    };
    let is_farewell = |last: &mut Frame| *last == slow_consumer_farewell(profile.door);
    let was_too_slow = is_tight && is_slow && actual.pop_if(is_farewell).is_some();

    let mut expected = client.expected.clone();
    match profile.door {
        Door::Redis => {
            let bytes: Vec<_> = expected.iter().map(|reply| &reply.payload[..]).collect();
            (expected, _) = resp::decode(&bytes.concat(), hides_counts);
            order_globs_like(&mut expected, &actual);
        }
        Door::Json if profile.pack => actual = actual.into_iter().flat_map(split_records).collect(),
        Door::Room(_) if profile.pack => {
            // Joining makes an empty payload invisible.
            expected.retain(|frame| !frame.payload.is_empty());
            actual = split_like(actual, &expected);
        }
        _ => {}
    }

    for (index, frame) in actual.iter().enumerate() {
        assert_eq!(Some(frame), expected.get(index), "frame {index} of {:?}", profile);
    }
    if pipe.ending != Ending::Reset {
        assert!(is_whole, "the output of {:?} ends inside a frame", profile);
        let missing = expected.get(actual.len()).filter(|_| !was_too_slow);
        assert_eq!(missing, None, "frame {} of {:?} is missing", actual.len(), profile);
        let should_end = was_too_slow || client.has_closed || pipe.ending == Ending::HalfClosed;
        assert_eq!(pipe.is_shut_down || pipe.is_closed, should_end, "{:?}", profile);
    }
    actual.len()
}

fn slow_consumer_farewell(door: Door) -> Frame {
    match door {
        Door::Redis => Frame::item(resp::FAREWELL),
        Door::Sse { .. } => Frame::item(http::SSE_FAREWELL),
        _ => Frame::new(CLOSE, [&4008u16.to_be_bytes()[..], b"slow consumer"].concat()),
    }
}

/// The deliveries of one message through several globs may come in any order.
fn order_globs_like(expected: &mut [Frame], actual: &[Frame]) {
    for (index, reply) in actual.iter().enumerate() {
        let Some(message) = resp::glob_message(reply) else { continue };
        let is_same = |other: &&Frame| resp::glob_message(other) == Some(message);
        let found =
            expected.iter().skip(index).take_while(is_same).position(|other| other == reply);
        if let Some(offset) = found {
            expected.swap(index, index + offset);
        }
    }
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
