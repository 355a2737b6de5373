//! Reads the commonest commands in one pass, if they are written as encoders write them: with no
//! white space or escapes outside the body. That takes a third of the time.
//!
//! Only valid commands are read here. Whatever is declined is for [`JsonCommand::parse`] to judge.

use super::command::{call, is_usable_id, whole_number};
use super::{CommandKind, JsonCommand};
use crate::record::json::Scanner;
use crate::request::Outcome;
use crate::topic;

#[derive(Debug, PartialEq, Eq)]
pub struct CompactPublish<'a> {
    pub id: Option<&'a [u8]>,
    pub topic: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> CompactPublish<'a> {
    /// `text` must be UTF-8.
    #[inline(always)]
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let (mut scanner, id) = read_opening(text)?;
        scanner.accept_exactly(br#""pub":"#).then_some(())?;
        let [_, topic @ .., _] = scanner.plain_string(br#","b":"#)? else { return None };
        let body = scanner.string_or_other_value().ok()?;
        let id = read_closing(scanner, id)?;
        topic::check_publishable(topic).is_ok().then_some(Self { id, topic, body })
    }
}

/// Reads a request, a one-way or an answer. `text` must be UTF-8.
#[inline]
pub fn parse_compact_call(text: &[u8]) -> Option<JsonCommand<'_>> {
    let (mut scanner, id) = read_opening(text)?;
    if scanner.accept_exactly(br#""oid":"#) {
        let oid = whole_number("oid", scanner.value().ok()?).ok()?;
        scanner.accept_exactly(br#","b":"#).then_some(())?;
        let body = scanner.string_or_other_value().ok()?;
        let id = read_closing(scanner, id)?;
        let answer = CommandKind::Answer { oid, outcome: Outcome::Answered, body };
        return Some(JsonCommand { id, action: Ok(answer) });
    }
    scanner.accept_exactly(br#""to":"#).then_some(())?;
    let [_, to @ .., _] = scanner.plain_string(br#","b":"#)? else { return None };
    let body = scanner.string_or_other_value().ok()?;
    let mut timeout = None;
    if scanner.accept_exactly(br#","timeout_ms":"#) {
        timeout = Some(scanner.value().ok()?);
    }
    let id = read_closing(scanner, id)?;
    Some(JsonCommand { id, action: Ok(call(id, to, Some(body), timeout).ok()?) })
}

/// Reads what precedes the verb, and returns the id if that comes first.
#[inline(always)]
fn read_opening(text: &[u8]) -> Option<(Scanner<'_>, Option<&[u8]>)> {
    let mut scanner = Scanner::new(text);
    if !scanner.accept_exactly(br#"{"id":"#) {
        return scanner.accept_exactly(b"{").then_some((scanner, None));
    }
    let id = scanner.value().ok()?;
    scanner.accept_exactly(b",").then_some((scanner, Some(id)))
}

/// Reads to the end, where the id may be if the opening had none, and returns the command's id.
#[inline(always)]
fn read_closing<'a>(
    mut scanner: Scanner<'a>,
    mut id: Option<&'a [u8]>,
) -> Option<Option<&'a [u8]>> {
    if id.is_none() && scanner.accept_exactly(br#","id":"#) {
        id = Some(scanner.value().ok()?);
    }
    let is_valid =
        scanner.accept_exactly(b"}") && scanner.is_at_end() && id.is_none_or(is_usable_id);
    is_valid.then_some(id)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::json::command::MAX_REQUEST_ID_BYTES;

    fn parse_compact(text: &[u8]) -> Option<JsonCommand<'_>> {
        let Some(CompactPublish { id, topic, body }) = CompactPublish::parse(text) else {
            return parse_compact_call(text);
        };
        Some(JsonCommand {
            id,
            action: Ok(CommandKind::Publish { topic, body, header: Vec::new() }),
        })
    }

    #[test]
    fn the_quick_way_to_read_a_command_agrees_with_the_general_one() {
        let tokens =
            ["", " ", ",", "}", "\"", "\\", "*", "$", "1", "null", r#","id":2"#, r#","b":3"#];
        let longest_id = format!(r#"{{"id":{},"to":"a","b":1}}"#, "1".repeat(MAX_REQUEST_ID_BYTES));
        let mut random = fastrand::Rng::with_seed(1);
        for command in [
            r#"{"pub":"a.b","b":"a text that is longer than a block"}"#,
            r#"{"id":1,"pub":"a","b":{"c":[1]}}"#,
            r#"{"pub":"a","b":5,"id":"x"}"#,
            r#"{"id":1,"to":"a","b":"text"}"#,
            r#"{"to":"a","b":[1]}"#,
            r#"{"to":"a","b":1,"timeout_ms":20,"id":2}"#,
            r#"{"oid":18446744073709551615,"b":null}"#,
            &longest_id,
        ] {
            let mut quick_count = 0;
            for _ in 0..10_000 {
                let (mut text, start) = (command.to_owned(), random.usize(..command.len()));
                let end = text.len().min(start + random.usize(..4));
                text.replace_range(start..end, random.choice(tokens).unwrap());
                if let Some(quick) = parse_compact(text.as_bytes()) {
                    assert_eq!(
                        quick,
                        JsonCommand::parse(text.as_bytes(), &mut Vec::new()),
                        "{text}"
                    );
                    quick_count += 1;
                }
            }
            assert!(quick_count > 300, "{command}");
        }
    }
}
