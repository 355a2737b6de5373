//! Validates JSON (RFC 8259) and finds where its values start and end, without decoding them.
//!
//! Only the grammar is checked here. The caller is responsible for checking UTF-8, because a door
//! has usually done that already.

use super::json_string::plain_prefix_len;

/// The maximum nesting depth of arrays and objects. The scanner keeps one bit for each level.
pub const MAX_NESTING: u32 = u128::BITS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem} at byte {offset}")]
pub struct SyntaxError {
    pub offset: usize,
    pub problem: SyntaxProblem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SyntaxProblem {
    #[error("expected {0}")]
    Expected(&'static str),
    #[error("unescaped control character in a string")]
    ControlCharacter,
    #[error("nested deeper than {MAX_NESTING} levels")]
    TooDeep,
}

/// Checks that `text` is exactly one value, and returns the value without surrounding white space.
pub fn validate(text: &[u8]) -> Result<&[u8], SyntaxError> {
    let mut scanner = Scanner::new(text);
    let value = scanner.value()?;
    scanner.end()?;
    Ok(value)
}

/// A key and its value, exactly as they were written. The key includes its quotes and escapes.
pub struct RawMember<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
}

/// Checks that `text` is exactly one object, and calls `visit` with each member as soon as that
/// member has been validated.
#[inline]
pub fn for_each_member<'a>(
    text: &'a [u8],
    visit: impl FnMut(RawMember<'a>),
) -> Result<(), SyntaxError> {
    let mut scanner = Scanner::new(text);
    scanner.members(visit)?;
    scanner.end()
}

/// A position in JSON text. White space before a token is skipped.
#[derive(Clone, Copy)]
pub struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0 }
    }

    /// Makes a scanner that goes on from where [`next_offset`](Self::next_offset) said another was.
    pub fn starting_at(text: &'a [u8], at: usize) -> Self {
        Self { text, at }
    }

    /// Returns the offset of the next token, or the length of the text if no token is left.
    pub fn next_offset(&mut self) -> usize {
        self.skip_space();
        self.at
    }

    /// Moves past an object, and calls `visit` with each member as soon as it has been validated.
    #[inline]
    pub fn members(&mut self, mut visit: impl FnMut(RawMember<'a>)) -> Result<(), SyntaxError> {
        self.expect(b'{', "an object")?;
        if self.accept(b'}') {
            return Ok(());
        }
        loop {
            let key = self.key()?;
            visit(RawMember { key, value: self.value()? });
            if !self.accept(b',') {
                return self.expect(b'}', "',' or '}'");
            }
        }
    }

    /// The fast path for strings. If a string without escapes starts exactly here and is directly
    /// followed by `suffix`, moves past both and returns the string with its quotes. Most of a
    /// record consists of such strings, and this function is small enough to inline in a lookup.
    #[inline(always)]
    pub fn plain_string(&mut self, suffix: &[u8]) -> Option<&'a [u8]> {
        let rest = &self.text[self.at..];
        let content = rest.strip_prefix(b"\"")?;
        let len = plain_prefix_len(content);
        content[len..].strip_prefix(b"\"")?.strip_prefix(suffix)?;
        self.at += len + 2 + suffix.len();
        Some(&rest[..len + 2])
    }

    /// Does what [`value`](Self::value) does, but is quicker if the value is a plain string.
    #[inline(always)]
    pub fn string_or_other_value(&mut self) -> Result<&'a [u8], SyntaxError> {
        self.plain_string(b"").map_or_else(|| self.value(), Ok)
    }

    /// Moves past `bytes` if they come exactly here, and returns true if it did.
    #[inline(always)]
    pub fn accept_exactly<const N: usize>(&mut self, bytes: &[u8; N]) -> bool {
        let found = self.text[self.at..].first_chunk() == Some(bytes);
        self.at += if found { N } else { 0 };
        found
    }

    /// Moves past one value and returns it. There is no recursion, so no input can overflow the
    /// stack.
    pub fn value(&mut self) -> Result<&'a [u8], SyntaxError> {
        self.skip_space();
        let start = self.at;
        // `objects` is a stack with one bit for each open container, the innermost in the lowest
        // bit. A bit is set for an object and clear for an array.
        let (mut objects, mut depth) = (0u128, 0);
        loop {
            self.skip_space();
            if let Some(opener @ (b'{' | b'[')) = self.peek() {
                if depth == MAX_NESTING {
                    return Err(self.error(SyntaxProblem::TooDeep));
                }
                self.at += 1;
                let is_object = opener == b'{';
                if !self.accept(if is_object { b'}' } else { b']' }) {
                    objects = objects << 1 | u128::from(is_object);
                    depth += 1;
                    if is_object {
                        self.key()?;
                    }
                    continue;
                }
            } else {
                self.scalar()?;
            }
            while depth > 0 && !self.accept(b',') {
                match objects & 1 {
                    1 => self.expect(b'}', "',' or '}'")?,
                    _ => self.expect(b']', "',' or ']'")?,
                }
                objects >>= 1;
                depth -= 1;
            }
            if depth == 0 {
                return Ok(&self.text[start..self.at]);
            }
            if objects & 1 == 1 {
                self.key()?;
            }
        }
    }

    #[inline(always)]
    fn scalar(&mut self) -> Result<(), SyntaxError> {
        let word: &[u8] = match self.peek() {
            Some(b'"') => return self.string(),
            Some(b'-' | b'0'..=b'9') => return self.number(),
            Some(b't') => b"true",
            Some(b'f') => b"false",
            _ => b"null",
        };
        if !self.text[self.at..].starts_with(word) {
            return Err(self.error(SyntaxProblem::Expected("a value")));
        }
        self.at += word.len();
        Ok(())
    }

    /// Moves past a key and its colon, and returns the key with its quotes.
    #[inline(always)]
    pub(super) fn key(&mut self) -> Result<&'a [u8], SyntaxError> {
        self.plain_string(b":").map_or_else(|| self.spaced_or_escaped_key(), Ok)
    }

    fn spaced_or_escaped_key(&mut self) -> Result<&'a [u8], SyntaxError> {
        self.skip_space();
        let start = self.at;
        if self.peek() != Some(b'"') {
            return Err(self.error(SyntaxProblem::Expected("a key in double quotes")));
        }
        self.string()?;
        let key = &self.text[start..self.at];
        self.expect(b':', "':'")?;
        Ok(key)
    }

    #[inline(always)]
    fn string(&mut self) -> Result<(), SyntaxError> {
        if self.plain_string(b"").is_some() { Ok(()) } else { self.escaped_string() }
    }

    fn escaped_string(&mut self) -> Result<(), SyntaxError> {
        let is_hex = u8::is_ascii_hexdigit;
        self.at += 1;
        loop {
            self.at += plain_prefix_len(&self.text[self.at..]);
            self.at += match self.text[self.at..] {
                [b'"', ..] => break,
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(is_hex) => 6,
                [b'\\', ..] => return Err(self.error(SyntaxProblem::Expected("a valid escape"))),
                [_, ..] => return Err(self.error(SyntaxProblem::ControlCharacter)),
                [] => return Err(self.error(SyntaxProblem::Expected("a closing quote"))),
            };
        }
        self.at += 1;
        Ok(())
    }

    fn number(&mut self) -> Result<(), SyntaxError> {
        self.skip_one_of(b"-");
        if !self.skip_one_of(b"0") {
            self.digits()?;
        }
        if self.skip_one_of(b".") {
            self.digits()?;
        }
        if self.skip_one_of(b"eE") {
            self.skip_one_of(b"+-");
            self.digits()?;
        }
        Ok(())
    }

    fn digits(&mut self) -> Result<(), SyntaxError> {
        let count = self.text[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { Err(self.error(SyntaxProblem::Expected("a digit"))) } else { Ok(()) }
    }

    /// Returns true if only white space remains.
    #[inline]
    pub fn is_at_end(&mut self) -> bool {
        self.next_offset() == self.text.len()
    }

    /// Checks that only white space remains.
    pub fn end(&mut self) -> Result<(), SyntaxError> {
        match self.is_at_end() {
            true => Ok(()),
            false => Err(self.error(SyntaxProblem::Expected("nothing more after the value"))),
        }
    }

    /// Moves past `token`, or fails with an error which says that `what` was expected.
    pub fn expect(&mut self, token: u8, what: &'static str) -> Result<(), SyntaxError> {
        if self.accept(token) { Ok(()) } else { Err(self.error(SyntaxProblem::Expected(what))) }
    }

    /// Moves past `token` if it comes next, and returns true if it did.
    #[inline]
    pub fn accept(&mut self, token: u8) -> bool {
        self.skip_space();
        self.skip_one_of(&[token])
    }

    #[inline]
    fn skip_space(&mut self) {
        // The first test makes this a single comparison when there is no white space.
        while self.peek().is_some_and(|byte| byte <= b' ') && self.skip_one_of(b" \t\r\n") {}
    }

    #[inline]
    fn skip_one_of<const N: usize>(&mut self, choices: &[u8; N]) -> bool {
        let found = self.peek().is_some_and(|byte| choices.contains(&byte));
        self.at += usize::from(found);
        found
    }

    fn peek(&self) -> Option<u8> {
        self.text.get(self.at).copied()
    }

    fn error(&self, problem: SyntaxProblem) -> SyntaxError {
        SyntaxError { offset: self.at, problem }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nesting_stops_at_the_limit() {
        let nested = |depth| format!("{}1{}", r#"[{"a":"#.repeat(depth), "}]".repeat(depth));
        assert!(validate(nested(64).as_bytes()).is_ok());
        let too_deep = format!("[{}]", nested(64));
        assert_eq!(validate(too_deep.as_bytes()).unwrap_err().problem, SyntaxProblem::TooDeep);
    }

    #[test]
    fn members_are_shown_as_written() {
        let mut seen = Vec::new();
        let text = br#" { "a" : [1, {"b":2}] , "\u0062":1.0e+2 } "#;
        for_each_member(text, |member| seen.push([member.key, member.value].concat())).unwrap();
        assert_eq!(seen, [&br#""a"[1, {"b":2}]"#[..], br#""\u0062"1.0e+2"#]);
    }

    #[test]
    fn agrees_with_serde_json_on_random_token_sequences() {
        let tokens = [
            "{", "}", "[", "]", ",", ":", " ", "\"a\"", "\"a\":", "\"", "\\", "\\n", "\n", "0",
            "1", "-", ".", "e", "true", "nul", "null", "é",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..200_000 {
            let text: String =
                (0..random.u8(..7)).map(|_| random.choice(tokens).unwrap()).collect();
            let expected = serde_json::from_str::<&serde_json::value::RawValue>(&text).is_ok();
            assert_eq!(validate(text.as_bytes()).is_ok(), expected, "{text:?}");
            accepted += usize::from(expected);
        }
        assert!(accepted > 1000);
    }
}
