//! The payload table: what each door makes of a message.

use base64::Engine;
use serde_json::Value;

use super::{Message, Payload};
use crate::wire::{BINARY, Frame, TEXT};

/// What room and Redis subscribers get.
pub fn plain(payload: &Payload) -> Vec<u8> {
    match payload {
        Payload::Json(json) => serde_json::from_str(json).unwrap_or(json.clone()).into(),
        Payload::Text(text) => text.clone().into(),
        Payload::Binary(bytes) | Payload::Bytes(bytes) => bytes.clone(),
    }
}

pub fn room(payload: &Payload) -> Frame {
    let bytes = plain(payload);
    let is_text = !matches!(payload, Payload::Binary(_)) && str::from_utf8(&bytes).is_ok();
    Frame::new(if is_text { TEXT } else { BINARY }, bytes)
}

pub fn event(message: &Message) -> Frame {
    Frame::item(format!("data: {}\n\n", json(message).replace(['\r', '\n'], " ")))
}

pub fn json(Message { topic, from, payload }: &Message) -> String {
    let of_text = |text: &str| match serde_json::from_str(text) {
        Ok(Value::Object(_) | Value::Array(_)) => format!(r#""b":{text}"#),
        _ => format!(r#""b":{}"#, Value::from(text)),
    };
    let body = match payload {
        Payload::Json(json) => format!(r#""b":{json}"#),
        Payload::Text(text) => of_text(text),
        Payload::Binary(bytes) | Payload::Bytes(bytes) => {
            str::from_utf8(bytes).map(of_text).unwrap_or_else(|_| {
                format!(r#""b64":"{}""#, base64::engine::general_purpose::STANDARD.encode(bytes))
            })
        }
    };
    let from = from.as_ref().map(|name| format!(r#""from":"{name}","#)).unwrap_or_default();
    format!(r#"{{"t":"{topic}",{from}{body}}}"#)
}
