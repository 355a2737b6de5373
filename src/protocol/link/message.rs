//! MESSAGE frames. Payloads and names are validated here, so that nothing that arrives by a link
//! can corrupt a subscriber's stream.

use super::{Command, Frame, HeaderKey, LinkError};
use crate::message::{HeaderField, MAX_NAME_BYTES, Message, MessageHeader, PayloadKind, Timestamp};
use crate::protocol::check_event;
use crate::record::{json, msgpack};
use crate::topic::{MAX_TOPIC_BYTES, Namespace};

#[inline]
pub fn write_message(message: Message<'_>, out: &mut Vec<u8>) {
    write_as(Command::Message, message, out);
}

/// Writes a STORE, which is a MESSAGE for a kept topic, and is read like one.
pub fn write_store(message: Message<'_>, out: &mut Vec<u8>) {
    write_as(Command::Store, message, out);
}

#[inline]
fn write_as(command: Command, message: Message<'_>, out: &mut Vec<u8>) {
    payload_frame(command, message.from, message.kind, message.payload)
        .with(HeaderKey::Topic, message.topic)
        .with(HeaderKey::Header, Some(message.header.0).filter(|header| !header.is_empty()))
        .with(HeaderKey::Shard, (message.namespace == Namespace::Shards).then_some(&[][..]))
        .write(out);
}

#[inline]
pub fn read_message<'a>(frame: &Frame<'a>, max_message: usize) -> Result<Message<'a>, LinkError> {
    let topic = frame.header(HeaderKey::Topic).filter(|topic| topic.len() <= MAX_TOPIC_BYTES);
    let topic = topic.ok_or_else(|| LinkError::new("a message's topic is missing or too long"))?;
    let namespace = frame.header(HeaderKey::Shard).map_or(Namespace::Topics, |_| Namespace::Shards);
    let (kind, payload) = read_payload(frame, max_message)?;
    let header = MessageHeader(frame.header(HeaderKey::Header).unwrap_or_default());
    if !header.0.is_empty() {
        check_header(header)?;
    }
    let from = read_name(frame, HeaderKey::From)?;
    Ok(Message { namespace, topic, from, header, kind, payload })
}

fn check_header(header: MessageHeader<'_>) -> Result<(), LinkError> {
    // Subscribers are sent a position as it is, and would resume from it.
    if header.get(HeaderField::Position).is_some() {
        return Err(LinkError::new("only the journal gives a message a position"));
    }
    let checked = header.get(HeaderField::Event).map(check_event).transpose();
    checked.map_err(|error| LinkError::new(error.message))?;
    let user = header.get(HeaderField::User).map(str::from_utf8).transpose();
    user.map(drop).map_err(|_| LinkError::new("a user's id is not UTF-8"))
}

/// Starts a MESSAGE or a FORWARD, with the headers that both have.
#[inline]
pub(super) fn payload_frame<'a>(
    command: Command,
    from: &'a [u8],
    kind: PayloadKind,
    payload: &'a [u8],
) -> Frame<'a> {
    let kind: Option<&[u8]> = match kind {
        PayloadKind::Bytes => None,
        PayloadKind::Json => Some(&[1]),
        PayloadKind::Text => Some(&[2]),
        PayloadKind::Binary => Some(&[3]),
        PayloadKind::MessagePack => Some(&[4]),
        PayloadKind::Entry => Some(&[5]),
    };
    let from = Some(from).filter(|from| !from.is_empty());
    Frame::new(command, payload).with(HeaderKey::Kind, kind).with(HeaderKey::From, from)
}

#[inline]
pub(super) fn read_payload<'a>(
    frame: &Frame<'a>,
    max_message: usize,
) -> Result<(PayloadKind, &'a [u8]), LinkError> {
    let (body, len) = (frame.body, frame.body.len());
    let code = frame.numeric_header::<1>(HeaderKey::Kind)?;
    if len > max_message + if code == Some(5) { Timestamp::BYTES } else { 0 } {
        return Err(LinkError::new(format!(
            "a payload of {len} bytes is over max-message, {max_message}"
        )));
    }
    Ok(match code {
        Some(1 | 2) if simdutf8::basic::from_utf8(body).is_err() => {
            return Err(LinkError::new("a payload of text or JSON is not UTF-8"));
        }
        Some(1) => {
            let malformed =
                |reason| LinkError::new(format!("a payload is malformed JSON: {reason}"));
            (PayloadKind::Json, json::validate(body).map_err(malformed)?)
        }
        Some(2) => (PayloadKind::Text, body),
        Some(3) => (PayloadKind::Binary, body),
        Some(4) => {
            check_record(body)?;
            (PayloadKind::MessagePack, body)
        }
        Some(5) => {
            let (_, record) = Timestamp::split(body)
                .ok_or_else(|| LinkError::new("a log entry has no valid time"))?;
            check_record(record)?;
            (PayloadKind::Entry, body)
        }
        _ => (PayloadKind::Bytes, body),
    })
}

fn check_record(record: &[u8]) -> Result<(), LinkError> {
    msgpack::validate(record)
        .map_err(|reason| LinkError::new(format!("a payload is malformed MessagePack: {reason}")))
}

/// Reads a client's name from a header. The name is empty if the header is absent.
#[inline]
pub(super) fn read_name<'a>(frame: &Frame<'a>, key: HeaderKey) -> Result<&'a [u8], LinkError> {
    match frame.header(key) {
        None => Ok(&[]),
        Some(name) if name.len() <= MAX_NAME_BYTES && str::from_utf8(name).is_ok() => Ok(name),
        Some(_) => Err(LinkError::new("a client's name is too long, or not UTF-8")),
    }
}
