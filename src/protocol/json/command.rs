//! Reads a command. Its body is checked and located, never decoded.

use super::fields::{self, Fields, Rejection};
use crate::protocol::without_byte_order_mark;
use crate::record::json;
use crate::topic::Pattern;

#[derive(Debug, PartialEq, Eq)]
pub enum Action<'a> {
    Subscribe(Pattern),
    Unsubscribe(Pattern),
    Publish { topic: &'a [u8], body: &'a [u8] },
    Ping,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Command<'a> {
    /// As the client wrote it. It is found in a bad command too, if it comes before any bad syntax.
    pub id: Option<&'a [u8]>,
    pub action: Result<Action<'a>, Rejection>,
}

impl<'a> Command<'a> {
    /// `text` must be UTF-8. `scratch` holds a topic that was written with escapes.
    #[inline]
    pub fn parse(text: &'a [u8], scratch: &'a mut Vec<u8>) -> Self {
        let mut fields = Fields::new();
        let scanned = json::for_each_member(without_byte_order_mark(text), |member| {
            fields.set(["id", "sub", "unsub", "pub", "ping", "b"], member, scratch);
        });
        let [id, values @ ..] = fields.values;
        let usable_id = id.filter(|id| matches!(id[0], b'"' | b'-' | b'0'..=b'9'));
        let action = fields.check(scanned).and_then(|()| match id == usable_id {
            true => action(values, scratch),
            false => Err(Rejection::bad_request("\"id\" must be a number or a string")),
        });
        Self { id: usable_id, action }
    }
}

#[inline]
fn action<'a>(
    values: [Option<&'a [u8]>; 5],
    scratch: &'a mut Vec<u8>,
) -> Result<Action<'a>, Rejection> {
    let [subscribe, unsubscribe, publish, ping, body] = values;
    let action = match (subscribe, unsubscribe, publish, ping) {
        (None, None, Some(topic), None) => {
            let (topic, body) = fields::topic_and_body(topic, body, scratch)?;
            return Ok(Action::Publish { topic, body });
        }
        (Some(value), None, None, None) => Action::Subscribe(pattern("sub", value, scratch)?),
        (None, Some(value), None, None) => Action::Unsubscribe(pattern("unsub", value, scratch)?),
        (None, None, None, Some(b"true")) => Action::Ping,
        (None, None, None, Some(_)) => return Err(Rejection::bad_request("\"ping\" must be true")),
        _ => {
            let message = r#"a command needs exactly one of "sub", "unsub", "pub" and "ping""#;
            return Err(Rejection::bad_request(message));
        }
    };
    match body {
        None => Ok(action),
        Some(_) => Err(Rejection::bad_request("\"b\" goes only with \"pub\"")),
    }
}

fn pattern(key: &str, value: &[u8], scratch: &mut Vec<u8>) -> Result<Pattern, Rejection> {
    let text = fields::string(key, value, scratch)?;
    Pattern::parse(text).map_err(|why| Rejection::bad_name("pattern", text, why))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_may_come_in_any_order_and_with_escapes() {
        let text = "\u{FEFF} {\"b\" : [1, 2.50] ,\r\n\"p\\u0075b\":\"a\\u002eb\",\"id\":\"x\"}\n";
        let action = Ok(Action::Publish { topic: b"a.b", body: b"[1, 2.50]" });
        let mut scratch = Vec::new();
        let command = Command::parse(text.as_bytes(), &mut scratch);
        assert_eq!(command, Command { id: Some(b"\"x\""), action });
    }

    #[test]
    fn a_rejection_names_its_cause_and_keeps_the_id() {
        for (text, cause) in [
            (
                r#"{"id":1,"sub":"a",}"#,
                "malformed JSON: expected a key in double quotes at byte 18",
            ),
            (r#"{"colour":1,"id":1}"#, r#"unknown key "colour""#),
            (r#"{"id":1,"sub":"a","sub":"b"}"#, r#"repeated key "sub""#),
            (r#"{"id":1,"sub":"a.>.b"}"#, r#"bad pattern "a.>.b": '>' may only be the last"#),
            (r#"{"id":1,"sub":5}"#, r#""sub" must be a string"#),
            (r#"{"id":1,"sub":"\ud800"}"#, "half of a surrogate pair"),
            (r#"{"id":1,"pub":"a.*","b":1}"#, r#"bad topic "a.*""#),
            (r#"{"id":1,"pub":"a"}"#, "needs a body"),
            (r#"{"id":1,"sub":"a","b":1}"#, "goes only with"),
            (r#"{"id":1,"sub":"a","ping":true}"#, "exactly one of"),
            (r#"{"id":1,"ping":false}"#, "must be true"),
        ] {
            let mut scratch = Vec::new();
            let command = Command::parse(text.as_bytes(), &mut scratch);
            let message = command.action.unwrap_err().message;
            assert!(message.contains(cause), "{text}: {message}");
            assert_eq!(command.id, Some(&b"1"[..]), "{text}");
        }
    }
}
