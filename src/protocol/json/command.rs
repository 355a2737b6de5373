//! Reads a command. Its body is checked and located, never decoded.

use super::Code;
use crate::record::json::{self, Member};
use crate::record::json_string;
use crate::topic::{self, Pattern, TopicError};

const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();

#[derive(Debug, PartialEq, Eq)]
pub enum Action<'a> {
    Subscribe(Pattern),
    Unsubscribe(Pattern),
    Publish { topic: &'a [u8], body: &'a [u8] },
    Ping,
}

/// Why a command is not carried out.
#[derive(Debug, PartialEq, Eq)]
pub struct Rejection {
    pub code: Code,
    pub message: String,
}

impl Rejection {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    #[cold]
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(Code::BadRequest, message)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Command<'a> {
    /// As the client wrote it. It is found in a bad command too, if it comes before any bad syntax.
    pub id: Option<&'a [u8]>,
    pub action: Result<Action<'a>, Rejection>,
}

/// The values of a command's keys, as they were written.
#[derive(Default)]
struct Fields<'a> {
    id: Option<&'a [u8]>,
    subscribe: Option<&'a [u8]>,
    unsubscribe: Option<&'a [u8]>,
    publish: Option<&'a [u8]>,
    ping: Option<&'a [u8]>,
    body: Option<&'a [u8]>,
}

impl<'a> Command<'a> {
    /// `text` must be UTF-8. `scratch` holds a topic that was written with escapes.
    #[inline]
    pub fn parse(text: &'a [u8], scratch: &'a mut Vec<u8>) -> Self {
        let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
        let mut fields = Fields::default();
        let mut fault = None;
        let scanned = json::for_each_member(text, |member| {
            if let Err(rejection) = fields.set(member, scratch) {
                fault.get_or_insert(rejection);
            }
        });
        let action = match (scanned, fault) {
            (Err(error), _) => Err(Rejection::bad_request(format!("malformed JSON: {error}"))),
            (_, Some(rejection)) => Err(rejection),
            _ => fields.action(scratch),
        };
        Self { id: fields.id, action }
    }
}

impl<'a> Fields<'a> {
    #[inline]
    fn set(&mut self, member: Member<'a>, scratch: &mut Vec<u8>) -> Result<(), Rejection> {
        let key = json_string::content(member.key, scratch).text;
        let field = match key {
            b"id" if matches!(member.value[0], b'"' | b'-' | b'0'..=b'9') => &mut self.id,
            b"id" => return Err(Rejection::bad_request("\"id\" must be a number or a string")),
            b"sub" => &mut self.subscribe,
            b"unsub" => &mut self.unsubscribe,
            b"pub" => &mut self.publish,
            b"ping" => &mut self.ping,
            b"b" => &mut self.body,
            _ => return Err(Rejection::bad_request(format!("unknown key {}", excerpt(key)))),
        };
        if field.is_some() {
            return Err(Rejection::bad_request(format!("repeated key {}", excerpt(key))));
        }
        *field = Some(member.value);
        Ok(())
    }

    #[inline]
    fn action(&self, scratch: &'a mut Vec<u8>) -> Result<Action<'a>, Rejection> {
        let action = match (self.subscribe, self.unsubscribe, self.publish, self.ping) {
            (None, None, Some(value), None) => {
                let topic = string("pub", value, scratch)?;
                topic::check_publishable(topic).map_err(|why| bad_name("topic", topic, why))?;
                let missing = || Rejection::bad_request("\"pub\" needs a body in \"b\"");
                return Ok(Action::Publish { topic, body: self.body.ok_or_else(missing)? });
            }
            (Some(value), None, None, None) => Action::Subscribe(pattern("sub", value, scratch)?),
            (None, Some(value), None, None) => {
                Action::Unsubscribe(pattern("unsub", value, scratch)?)
            }
            (None, None, None, Some(b"true")) => Action::Ping,
            (None, None, None, Some(_)) => {
                return Err(Rejection::bad_request("\"ping\" must be true"));
            }
            _ => {
                let message = r#"a command needs exactly one of "sub", "unsub", "pub" and "ping""#;
                return Err(Rejection::bad_request(message));
            }
        };
        match self.body {
            None => Ok(action),
            Some(_) => Err(Rejection::bad_request("\"b\" goes only with \"pub\"")),
        }
    }
}

#[inline]
fn string<'a>(key: &str, value: &'a [u8], scratch: &'a mut Vec<u8>) -> Result<&'a [u8], Rejection> {
    if value[0] != b'"' {
        return Err(Rejection::bad_request(format!("\"{key}\" must be a string")));
    }
    let content = json_string::content(value, scratch);
    if content.had_lone_surrogate {
        return Err(Rejection::bad_request(format!("\"{key}\" has half of a surrogate pair")));
    }
    Ok(content.text)
}

fn pattern(key: &str, value: &[u8], scratch: &mut Vec<u8>) -> Result<Pattern, Rejection> {
    let text = string(key, value, scratch)?;
    Pattern::parse(text).map_err(|why| bad_name("pattern", text, why))
}

fn bad_name(what: &str, name: &[u8], why: TopicError) -> Rejection {
    Rejection::bad_request(format!("bad {what} {}: {why}", excerpt(name)))
}

/// Quotes a client's text in an error, briefly.
fn excerpt(text: &[u8]) -> String {
    const MOST_BYTES: usize = 80;
    let text = String::from_utf8_lossy(text);
    let (shown, rest) = text.split_at(text.floor_char_boundary(MOST_BYTES));
    format!("\"{shown}{}\"", if rest.is_empty() { "" } else { "…" })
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
