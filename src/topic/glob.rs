//! Redis's globs: `*`, `?`, `[a-z]`, `[^a]` and `\` to escape. Every byte string is one.

#[derive(Clone, Copy)]
pub(super) enum Token<'a> {
    Byte(u8),
    AnyByte,
    AnyBytes,
    /// What follows the `[`, up to and including any `]`.
    Class(&'a [u8]),
}

/// Splits the first token off a glob.
pub(super) fn next_token<'a>(glob: &mut &'a [u8]) -> Option<Token<'a>> {
    let (token, rest) = match *glob {
        [] => return None,
        [b'*', rest @ ..] => (Token::AnyBytes, rest),
        [b'?', rest @ ..] => (Token::AnyByte, rest),
        [b'[', rest @ ..] => {
            let (class, rest) = rest.split_at(read_class(rest, 0).0);
            (Token::Class(class), rest)
        }
        [b'\\', byte, rest @ ..] | [byte, rest @ ..] => (Token::Byte(*byte), rest),
    };
    *glob = rest;
    Some(token)
}

/// The bytes that every match begins with, and whether those are all of the glob.
pub fn literal_prefix(mut glob: &[u8]) -> (Vec<u8>, bool) {
    let mut prefix = Vec::new();
    loop {
        match next_token(&mut glob) {
            Some(Token::Byte(byte)) => prefix.push(byte),
            other => return (prefix, other.is_none()),
        }
    }
}

/// The glob for every topic that begins with `prefix`.
pub fn of_prefix(prefix: &[u8]) -> Vec<u8> {
    prefix.iter().flat_map(|&byte| [b'\\', byte]).chain([b'*']).collect()
}

/// The length of the class that `text` starts with, and whether that holds `byte`.
fn read_class(text: &[u8], byte: u8) -> (usize, bool) {
    let is_negated = text.first() == Some(&b'^');
    let (mut at, mut is_listed) = (usize::from(is_negated), false);
    loop {
        let (len, low, high) = match text[at..] {
            [b'\\', escaped, ..] => (2, escaped, escaped),
            [] | [b']', ..] => return (text.len().min(at + 1), is_listed != is_negated),
            [first, b'-', last, ..] => (3, first.min(last), first.max(last)),
            [single, ..] => (1, single, single),
        };
        is_listed |= (low..=high).contains(&byte);
        at += len;
    }
}

/// Takes time in proportion to the product of the lengths at worst: only the last `*` is ever
/// retried, since it can absorb whatever an earlier one could.
///
/// It adds the bytes that it looked at to `steps`, for callers that have a budget.
pub fn matches(mut glob: &[u8], mut text: &[u8], steps: &mut usize) -> bool {
    // Redis's rule, by which even `*` does not match the empty channel.
    if text.is_empty() {
        return glob.is_empty();
    }
    let mut retry = None;
    while let Some((&byte, rest)) = text.split_first() {
        *steps += 1;
        let is_match = match next_token(&mut glob) {
            Some(Token::AnyBytes) if glob.is_empty() => return true,
            Some(Token::AnyBytes) => {
                retry = Some((glob, text));
                continue;
            }
            Some(Token::AnyByte) => true,
            Some(Token::Byte(wanted)) => wanted == byte,
            Some(Token::Class(class)) => {
                *steps += class.len();
                read_class(class, byte).1
            }
            None => false,
        };
        match &mut retry {
            _ if is_match => text = rest,
            Some((after_star, unabsorbed)) => {
                *unabsorbed = &unabsorbed[1..];
                (glob, text) = (after_star, unabsorbed);
            }
            None => return false,
        }
    }
    glob.iter().all(|&byte| byte == b'*')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_mean_what_they_do_in_redis() {
        for (glob, text, expected) in [
            ("a*", "a", true),
            ("a*c", "a.b.c", true),
            ("a*c", "a.b.cd", false),
            ("*", "", false),
            ("", "", true),
            ("a?c", "abc", true),
            ("a?", "a", false),
            ("[a-c]x", "bx", true),
            ("[c-a]", "b", true),
            ("[^a-c]", "b", false),
            ("[^a-c]", "d", true),
            (r"[\]]", "]", true),
            ("[]", "]", false),
            ("[ab", "b", true),
            (r"\*", "*", true),
            (r"\*", "a", false),
            (r"a\", r"a\", true),
        ] {
            assert_eq!(
                matches(glob.as_bytes(), text.as_bytes(), &mut 0),
                expected,
                "{glob} on {text}"
            );
        }
    }

    #[test]
    fn many_stars_cost_no_more_than_the_product_of_the_lengths() {
        let mut steps = 0;
        assert!(!matches(("a*".repeat(500) + "b").as_bytes(), &[b'a'; 1024], &mut steps));
        assert!(steps < 1024 * 1024, "{steps}");
    }
}
