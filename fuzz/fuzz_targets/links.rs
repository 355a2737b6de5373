//! The input is read as a handshake, as a stream of frames, and as the fields of one frame.
#![no_main]

use std::time::Duration;

use fanfare::Secret;
use fanfare::internals::control::ControlMessage;
use fanfare::internals::message::{Message, PresenceChange, Timestamp};
use fanfare::internals::protocol::json;
use fanfare::internals::protocol::link::{
    self, CallKind, ControlReader, Features, Forward, Frame, Greeting, Handshake, InterestFrame,
    InterestWriter, Introduction, LinkError, LinkSide, NodeId, PresenceFrame, PresenceWriter,
    StoreOutcome,
};
use fanfare::internals::{Leftover, Pool};
use fanfare_fuzz::input::{assert_charged_for, same_however_split};
use fanfare_fuzz::values::assert_json;

const MAX_MESSAGE: usize = 200;
const MAX_FRAME_BYTES: usize = 2000;
const MAX_PROOF_FRAME_BYTES: usize = 1024;
/// The command and the length.
const PREFIX_BYTES: usize = 5;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let built = build_frame(data).unwrap_or_default();
    for stream in [data, &built] {
        let (frames, _) = same_however_split(stream, split_frames);
        frames.iter().for_each(|frame| check_frame(&parse(frame)));
    }

    let greeted = [&shake_hands(LinkSide::Dialer, &[], &[&[]]).1, &*built].concat();
    for stream in [data, &greeted] {
        let side = if data.len().is_multiple_of(2) { LinkSide::Dialer } else { LinkSide::Listener };
        _ = same_however_split(stream, |reads| shake_hands(side, &[], reads));
        let (outcome, sent) = shake_hands(LinkSide::Listener, &["key".into()], &[stream]);
        assert!(!matches!(outcome, Ok(Some(_))), "a stranger was let in");
        assert_eq!(sent, shake_hands(LinkSide::Listener, &[], &[&[]]).1, "a stranger got a proof");
    }
});

/// Makes the lengths add up, which random changes seldom do. The input is a command, a destination,
/// a number of hops, then headers as a key, a length and a value, then a 0, and then the body.
fn build_frame(data: &[u8]) -> Option<Vec<u8>> {
    let (&[command, destination, hops], mut rest) = data.split_first_chunk()?;
    let (mut count, mut headers) = (0u8, Vec::new());
    while let &key @ 1.. = rest.split_off_first()? {
        let len = *rest.split_off_first()?;
        headers.extend([&[key, 0, len], rest.split_off(..usize::from(len))?].concat());
        count = count.checked_add(1)?;
    }
    let hops = hops % 6;
    let path = Vec::from_iter(data.iter().copied().cycle().take(9 * usize::from(hops)));
    let (destination, len) = (u64::from(destination).to_be_bytes(), rest.len() as u32);
    let fields = [&destination[..], &[count], &headers, &[hops], &path, &len.to_be_bytes(), rest];
    let fields = fields.concat();
    Some([&[command][..], &(fields.len() as u32).to_be_bytes(), &fields].concat())
}

/// Each as it is written again.
fn split_frames(reads: &[&[u8]]) -> (Vec<Vec<u8>>, Option<LinkError>) {
    let (pool, mut leftover, mut frames) = (Pool::new(1 << 20), Leftover::default(), Vec::new());
    for read in reads {
        let outcome = leftover.feed(read, &pool, |input| {
            while let Some(frame) = Frame::parse(input, MAX_FRAME_BYTES)? {
                let bytes = written(|out| frame.write(out));
                assert_eq!(parse(&bytes), frame);
                frames.push(bytes);
            }
            assert!(input.len() < PREFIX_BYTES + MAX_FRAME_BYTES);
            Ok(())
        });
        if outcome.is_err() {
            return (frames, outcome.err());
        }
    }
    (frames, None)
}

/// Reads it in every way, whatever its command.
fn check_frame(frame: &Frame<'_>) {
    if let Ok(message) = link::read_message(frame, MAX_MESSAGE) {
        check_message(message);
    }
    if let Ok(forward) = Forward::read(frame, MAX_MESSAGE) {
        check_forward(forward);
    }
    if let Ok(interests) = InterestFrame::parse(frame.body) {
        check_interests(&interests);
    }
    if let Ok(patterns) = link::read_kept(frame.body) {
        assert_eq!(parse(&written(|out| link::write_kept(patterns.iter(), out))).body, frame.body);
    }
    if let Ok((number, outcome)) = StoreOutcome::parse(frame.body) {
        let bytes = written(|out| outcome.write(number, out));
        assert_eq!(StoreOutcome::parse(parse(&bytes).body), Ok((number, outcome)));
    }
    let pool = Pool::new(1 << 20);
    if let Ok(presence) = PresenceFrame::parse(frame.body, &pool) {
        check_presence(&presence, &pool);
    }
    if let Ok(Some(text)) = ControlReader::default().read(frame.body, &pool) {
        check_control(&text, &pool);
    }
    assert_eq!(pool.used(), 0);
    assert!(!LinkError::from_goodbye(frame.body).to_string().contains(char::is_control));
}

fn check_message(message: Message<'_>) {
    assert!(message.payload.len() <= MAX_MESSAGE + Timestamp::BYTES);
    let bytes = written(|out| link::write_message(message, out));
    assert_eq!(link::read_message(&parse(&bytes), MAX_MESSAGE), Ok(message));
    // No other topic matches a pattern of a subscriber who speaks JSON.
    if str::from_utf8(message.topic).is_ok() {
        assert_json(&written(|out| json::write_delivery(message, out)));
    }
}

fn check_forward(mut forward: Forward<'_>) {
    assert_json(&written(|out| match forward.call {
        CallKind::Outcome(outcome) => json::write_outcome(None, outcome, forward.data.body, out),
        _ => json::write_request(forward.back.oid(), forward.data, out),
    }));
    let bytes = written(|out| forward.write(out));
    let again = Forward::read(&parse(&bytes), MAX_MESSAGE).unwrap();
    if let CallKind::Request { timeout } = &mut forward.call {
        let rounded_up = timeout.saturating_add(Duration::from_millis(1));
        *timeout = rounded_up.min(Duration::from_millis(u64::MAX));
    }
    // An empty body is sent without a kind.
    if forward.data.body.is_empty() {
        forward.data.kind = again.data.kind;
    }
    assert_eq!(again, forward);
}

fn check_interests(interests: &InterestFrame) {
    let mut writer = InterestWriter::default();
    for (interest, is_wanted) in &interests.changes {
        _ = interest.pattern();
        writer.add(interest, *is_wanted);
    }
    let frames = writer.finish(interests.sequence.unwrap_or(0));
    assert_eq!(InterestFrame::parse(parse(&frames[0]).body).as_ref(), Ok(interests));
}

fn check_presence(presence: &PresenceFrame, pool: &Pool) {
    let mut writer = PresenceWriter::new(presence.is_first_list);
    for change in &presence.changes {
        match change {
            PresenceChange::Added { stamp, topic, member } => {
                assert_json(&written(|out| json::write_members(std::slice::from_ref(member), out)));
                writer.add(*stamp, topic, member);
            }
            PresenceChange::Removed { stamp } => writer.remove(*stamp),
        }
    }
    match writer.finish() {
        Some(bytes) => {
            assert_eq!(PresenceFrame::parse(parse(&bytes).body, pool).as_ref(), Ok(presence))
        }
        None => assert!(presence.changes.is_empty()),
    }
}

/// A message that is understood can be passed on, and arrives the same in one piece or two.
fn check_control(text: &[u8], pool: &Pool) {
    let Ok(message) = serde_json::from_slice::<ControlMessage>(text) else { return };
    let text = serde_json::to_vec(&message).unwrap();
    assert!(serde_json::from_slice::<ControlMessage>(&text).is_ok());
    let (mut reader, (head, tail)) = (ControlReader::default(), text.split_at(text.len() / 2));
    assert!(reader.read(&[&[0], head].concat(), pool).unwrap().is_none());
    let last = written(|out| link::write_control(tail, out));
    assert_eq!(reader.read(parse(&last).body, pool).unwrap().as_deref(), Some(&text[..]));
}

/// How it ends, and what was sent.
fn shake_hands(
    side: LinkSide,
    keys: &[Secret],
    reads: &[&[u8]],
) -> (Result<Option<Introduction>, LinkError>, Vec<u8>) {
    let greeting = Greeting { features: Features::default(), node: NodeId(1), nonce: [7; 16] };
    let mut handshake = Handshake::new(side, greeting, Some(MAX_MESSAGE));
    let (pool, mut leftover, mut sent) = (Pool::new(1 << 20), Leftover::default(), Vec::new());
    for read in [&[][..]].iter().chain(reads) {
        let outcome = leftover.feed(read, &pool, |input| handshake.feed(input, keys, &mut sent));
        if outcome != Ok(None) {
            return (outcome, sent);
        }
        assert!(leftover.bytes().len() < PREFIX_BYTES + MAX_PROOF_FRAME_BYTES);
        assert_charged_for(&pool, leftover.bytes().len());
    }
    (Ok(None), sent)
}

fn parse(mut bytes: &[u8]) -> Frame<'_> {
    let frame = Frame::parse(&mut bytes, usize::MAX).unwrap().unwrap();
    assert!(bytes.is_empty());
    frame
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut out);
    out
}
