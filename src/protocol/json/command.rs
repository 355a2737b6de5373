//! Parses a client's JSON command. A body is validated and located, but never decoded.

use std::sync::Arc;
use std::time::Duration;

use super::fields::{self, Fields};
use super::presence_topic;
use crate::message::{MAX_LAST, Position, ReplayStart, SubscribeOptions};
use crate::protocol::{Rejection, without_byte_order_mark};
use crate::record::View;
use crate::record::json;
use crate::request::Outcome;
use crate::topic::{Pattern, Syntax};

/// A request's id is limited because it is kept for as long as the request is open.
pub(super) const MAX_REQUEST_ID_BYTES: usize = 256;

#[derive(Debug, PartialEq, Eq)]
pub enum CommandKind<'a> {
    /// `sub` subscribes to a pattern.
    Subscribe(Pattern, SubscribeOptions, ReplayStart),
    /// `unsub` ends the subscription with this view number, or the plain one if there is no number.
    /// `leave` and `unwatch` are this too, with the syntax for presence.
    Unsubscribe(Pattern, Option<u64>),
    /// `pub` publishes a message. Its header is empty unless it has a key or an event's name.
    Publish { topic: &'a [u8], body: &'a [u8], header: Vec<u8> },
    /// `to` with an `id` is a request, whose outcome is sent back under that `id`. Without
    /// `timeout_ms`, the timeout is the longest that the server allows.
    Request { id: &'a [u8], to: &'a [u8], body: &'a [u8], timeout: Duration },
    /// `to` without an `id` sends a message that has no answer.
    OneWay { to: &'a [u8], body: &'a [u8] },
    /// `oid` answers or declines the request that the client was given under that number.
    Answer { oid: u64, outcome: Outcome, body: &'a [u8] },
    /// `enter` makes the client present on a topic. The state is empty if there is no `b`.
    Enter { topic: &'a [u8], state: &'a [u8] },
    /// `watch` asks who is present on a topic, now and from now on.
    Watch(&'a [u8]),
    /// `token` authenticates the client, or renews its token.
    Token(&'a [u8]),
    /// `ping` does nothing but get an acknowledgement.
    Ping,
}

#[derive(Debug, PartialEq, Eq)]
pub struct JsonCommand<'a> {
    /// The id as the client wrote it. It is found even in a bad command, if it comes before any bad
    /// syntax.
    pub id: Option<&'a [u8]>,
    pub action: Result<CommandKind<'a>, Rejection>,
}

/// The keys of a command, in the order of [`KEYS`]. The commonest come first, where a search finds
/// them soonest.
#[derive(Clone, Copy)]
enum Key {
    Id,
    Body,
    Pub,
    To,
    Oid,
    Sub,
    Unsub,
    Ping,
    Error,
    Timeout,
    Where,
    Select,
    View,
    Token,
    After,
    Last,
    Every,
    Idempotency,
    Enter,
    Leave,
    Watch,
    Unwatch,
    Event,
}

impl Key {
    fn bit(self) -> u32 {
        1 << self as u32
    }
}

const KEYS: [&str; 23] = [
    "id",
    "b",
    "pub",
    "to",
    "oid",
    "sub",
    "unsub",
    "ping",
    "error",
    "timeout_ms",
    "where",
    "select",
    "view",
    "token",
    "after",
    "last",
    "every",
    "key",
    "enter",
    "leave",
    "watch",
    "unwatch",
    "e",
];
/// A command has exactly one of these keys, which says what kind of command it is.
const VERBS: [Key; 11] = {
    use Key::*;
    [Pub, To, Oid, Sub, Unsub, Ping, Token, Enter, Leave, Watch, Unwatch]
};

/// The values of a command's keys. Each is taken as it is used, so any that is left over is an
/// error.
struct UnusedMembers<'f, 'a> {
    values: &'f [Option<&'a [u8]>; KEYS.len()],
    /// A bit for each key that is present and has not been taken.
    unused: u32,
}

impl<'a> JsonCommand<'a> {
    /// `text` must be UTF-8. `scratch` holds a topic or a name that was written with escapes.
    #[inline]
    pub fn parse(text: &'a [u8], scratch: &'a mut Vec<u8>) -> Self {
        let mut fields = Fields::new();
        let scanned = json::for_each_member(without_byte_order_mark(text), |member| {
            fields.set(KEYS, member, scratch);
        });
        let checked = fields.check(scanned);
        let mut members = UnusedMembers { values: &fields.values, unused: fields.present };
        let id = members.take(Key::Id);
        let usable_id = id.filter(|id| is_usable_id(id));
        let action = checked.and_then(|()| match id == usable_id {
            true => members.into_action(id, scratch),
            false => Err(Rejection::bad_request("\"id\" must be a number or a string")),
        });
        Self { id: usable_id, action }
    }
}

pub(super) fn is_usable_id(id: &[u8]) -> bool {
    matches!(id[0], b'"' | b'-' | b'0'..=b'9')
}

impl<'a> UnusedMembers<'_, 'a> {
    #[inline]
    fn into_action(
        mut self,
        id: Option<&'a [u8]>,
        scratch: &'a mut Vec<u8>,
    ) -> Result<CommandKind<'a>, Rejection> {
        let verbs = self.unused & VERBS.iter().fold(0, |bits, verb| bits | verb.bit());
        let only_verb = VERBS.into_iter().find(|verb| verb.bit() == verbs);
        let Some((verb, value)) = only_verb.and_then(|verb| Some((verb, self.take(verb)?))) else {
            let names = VERBS.map(|verb| KEYS[verb as usize]);
            let message = format!("a command needs exactly one of {names:?}");
            return Err(Rejection::bad_request(message));
        };
        let action = match verb {
            Key::Pub => {
                let (topic, body) = fields::topic_and_body(value, self.take(Key::Body), scratch)?;
                CommandKind::Publish {
                    topic,
                    body,
                    header: fields::header(self.take(Key::Idempotency), self.take(Key::Event))?,
                }
            }
            Key::To => {
                let to = fields::string("to", value, scratch)?;
                call(id, to, self.take(Key::Body), self.take(Key::Timeout))?
            }
            Key::Oid => self.answer(value)?,
            Key::Sub => {
                let view =
                    view(self.take_unless_null(Key::Where), self.take_unless_null(Key::Select))?;
                let every = self.take_unless_null(Key::Every).map(fields::every).transpose()?;
                let start = self.replay_start(id, scratch)?;
                CommandKind::Subscribe(
                    pattern("sub", value, scratch)?,
                    SubscribeOptions { view, every },
                    start,
                )
            }
            Key::Unsub => {
                let view =
                    self.take_unless_null(Key::View).map(|number| whole_number("view", number));
                CommandKind::Unsubscribe(pattern("unsub", value, scratch)?, view.transpose()?)
            }
            Key::Token => CommandKind::Token(fields::string("token", value, scratch)?),
            Key::Enter | Key::Leave | Key::Watch | Key::Unwatch => {
                let topic = presence_topic(fields::string(KEYS[verb as usize], value, scratch)?)?;
                self.presence(verb, topic)
            }
            _ if value == b"true" => CommandKind::Ping,
            _ => return Err(Rejection::bad_request("\"ping\" must be true")),
        };
        let Some(unused) = KEYS.get(self.unused.trailing_zeros() as usize) else {
            return Ok(action);
        };
        let verb = KEYS[verb as usize];
        Err(Rejection::bad_request(format!("{unused:?} does not go with {verb:?}")))
    }

    fn presence(&mut self, verb: Key, topic: &'a [u8]) -> CommandKind<'a> {
        let end = |syntax| CommandKind::Unsubscribe(Pattern::verbatim(topic, syntax), None);
        match verb {
            Key::Enter => CommandKind::Enter { topic, state: self.take(Key::Body).unwrap_or(b"") },
            Key::Watch => CommandKind::Watch(topic),
            Key::Leave => end(Syntax::Enter),
            _ => end(Syntax::Watch),
        }
    }

    fn replay_start(
        &mut self,
        id: Option<&[u8]>,
        scratch: &mut Vec<u8>,
    ) -> Result<ReplayStart, Rejection> {
        let after = self
            .take_unless_null(Key::After)
            .map(|text| fields::string("after", text, scratch).map(Position::parse));
        let last = self
            .take_unless_null(Key::Last)
            .map(|count| fields::number_within("last", count, 1..=MAX_LAST));
        let start = ReplayStart { after: after.transpose()?, last: last.transpose()? };
        match id.is_none() && start.wants_replay() {
            true => Err(Rejection::bad_request("\"after\" and \"last\" need an \"id\"")),
            false => Ok(start),
        }
    }

    fn answer(&mut self, oid: &[u8]) -> Result<CommandKind<'a>, Rejection> {
        let oid = whole_number("oid", oid)?;
        // Libraries that write out every field send a null in the one that is unused.
        let (outcome, body) = match (self.take(Key::Body), self.take(Key::Error)) {
            (Some(body), None | Some(b"null")) => (Outcome::Answered, body),
            (None | Some(b"null"), Some(error)) => (Outcome::Declined, error),
            _ => return Err(Rejection::bad_request("\"oid\" needs either \"b\" or \"error\"")),
        };
        Ok(CommandKind::Answer { oid, outcome, body })
    }

    fn take_unless_null(&mut self, key: Key) -> Option<&'a [u8]> {
        self.take(key).filter(|&value| value != b"null")
    }

    #[inline]
    fn take(&mut self, key: Key) -> Option<&'a [u8]> {
        let value = self.values[key as usize].filter(|_| self.unused & key.bit() != 0);
        self.unused &= !key.bit();
        value
    }
}

/// Parses a view from the `where` and `select` options of a URL or a command line.
pub fn view_of_options(
    filter: Option<&str>,
    select: Option<&str>,
) -> Result<Option<Arc<View>>, Rejection> {
    let filter = filter.filter(|filter| filter.trim() != "null");
    view(filter.map(str::as_bytes), select.map(selection_as_json).as_ref().map(String::as_bytes))
}

/// Returns a selection as a JSON array. Outside JSON, it may also be given as paths separated by
/// commas.
pub fn selection_as_json(paths: &str) -> String {
    if paths.trim_start().starts_with('[') {
        return paths.into();
    }
    serde_json::Value::from_iter(paths.split(',').map(str::trim)).to_string()
}

fn view(filter: Option<&[u8]>, select: Option<&[u8]>) -> Result<Option<Arc<View>>, Rejection> {
    let view = filter.or(select).map(|_| View::parse(filter, select).map(Arc::new));
    view.transpose().map_err(Rejection::bad_request)
}

/// Makes a request if there is an id, and otherwise a one-way.
#[inline(always)]
pub(super) fn call<'a>(
    id: Option<&'a [u8]>,
    to: &'a [u8],
    body: Option<&'a [u8]>,
    timeout: Option<&[u8]>,
) -> Result<CommandKind<'a>, Rejection> {
    fields::check_client_name(to)?;
    let body = body.ok_or_else(|| Rejection::bad_request("\"to\" needs a body in \"b\""))?;
    match (id, timeout) {
        (Some(id), _) if id.len() > MAX_REQUEST_ID_BYTES => Err(Rejection::bad_request(format!(
            "a request's \"id\" is over {MAX_REQUEST_ID_BYTES} bytes"
        ))),
        (Some(id), timeout) => {
            let timeout = timeout.map_or(Ok(Duration::MAX), timeout_ms)?;
            Ok(CommandKind::Request { id, to, body, timeout })
        }
        (None, None) => Ok(CommandKind::OneWay { to, body }),
        (None, Some(_)) => Err(Rejection::bad_request("\"timeout_ms\" needs an \"id\"")),
    }
}

pub(super) fn whole_number(key: &str, digits: &[u8]) -> Result<u64, Rejection> {
    let number = digits.iter().try_fold(0u64, |number, &digit| {
        number.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into())
    });
    number.ok_or_else(|| {
        Rejection::bad_request(format!("{key:?} must be a number that the server gave"))
    })
}

/// Reads the value of `timeout_ms`.
pub fn timeout_ms(number: &[u8]) -> Result<Duration, Rejection> {
    match str::from_utf8(number).ok().and_then(|number| number.parse::<f64>().ok()) {
        Some(millis) if millis > 0.0 => {
            Ok(Duration::try_from_secs_f64(millis / 1000.0).unwrap_or(Duration::MAX))
        }
        _ => Err(Rejection::bad_request("\"timeout_ms\" must be a number above 0")),
    }
}

fn pattern(key: &str, value: &[u8], scratch: &mut Vec<u8>) -> Result<Pattern, Rejection> {
    let text = fields::string(key, value, scratch)?;
    Pattern::parse(text).map_err(|error| Rejection::bad_name("pattern", text, error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_may_come_in_any_order_and_with_escapes() {
        let text = "\u{FEFF} {\"b\" : [1, 2.50] ,\r\n\"p\\u0075b\":\"a\\u002eb\",\"id\":\"x\"}\n";
        let action =
            Ok(CommandKind::Publish { topic: b"a.b", body: b"[1, 2.50]", header: Vec::new() });
        let mut scratch = Vec::new();
        let command = JsonCommand::parse(text.as_bytes(), &mut scratch);
        assert_eq!(command, JsonCommand { id: Some(b"\"x\""), action });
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
            (r#"{"id":1,"sub":"a","b":1}"#, r#""b" does not go with "sub""#),
            (r#"{"id":1,"to":"","b":1}"#, "1 to 1024 bytes"),
            (r#"{"id":1,"to":"bob"}"#, "needs a body"),
            (r#"{"id":1,"to":"bob","b":1,"timeout_ms":0}"#, "above 0"),
            (r#"{"id":1,"to":"bob","b":1,"timeout_ms":"5"}"#, "above 0"),
            (r#"{"id":1,"to":"bob","b":1,"error":1}"#, r#""error" does not go with "to""#),
            (r#"{"id":1,"oid":-1,"b":1}"#, "a number that the server gave"),
            (r#"{"id":1,"oid":99999999999999999999,"b":1}"#, "a number that the server gave"),
            (r#"{"id":1,"oid":1}"#, "either"),
            (r#"{"id":1,"oid":1,"b":1,"error":1}"#, "either"),
            (r#"{"id":1,"sub":"a","ping":true}"#, "exactly one of"),
            (r#"{"id":1,"ping":false}"#, "must be true"),
        ] {
            let mut scratch = Vec::new();
            let command = JsonCommand::parse(text.as_bytes(), &mut scratch);
            let message = command.action.unwrap_err().message;
            assert!(message.contains(cause), "{text}: {message}");
            assert_eq!(command.id, Some(&b"1"[..]), "{text}");
        }
    }
}
