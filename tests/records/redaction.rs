//! Removing paths.

use fanfare::internals::record::{Document, Path, redact};

use crate::model::*;

fn redacted(document: Document<'_>, paths: &[&str]) -> Option<Vec<u8>> {
    let paths = Vec::from_iter(paths.iter().map(|path| Path::parse(path).unwrap()));
    let mut out = b"before".to_vec();
    let changed = redact(document, &Vec::from_iter(&paths), usize::MAX, &mut out);
    let appended = out.strip_prefix(b"before").unwrap();
    assert_eq!(changed, !appended.is_empty());
    changed.then(|| appended.into())
}

fn is_named(key: &Tree, step: &str) -> bool {
    name(key) == step || matches!(key, Tree::Binary(bytes) if bytes == step.as_bytes())
}

fn remove(tree: &mut Tree, path: &[&str]) {
    match (tree, path) {
        (Tree::Map(members), [last]) => members.retain(|(key, _)| !is_named(key, last)),
        (Tree::Map(members), [step, rest @ ..]) => {
            let named = members.iter_mut().filter(|(key, _)| is_named(key, step));
            named.for_each(|(_, value)| remove(value, rest));
        }
        (array @ Tree::Array(_), [step, rest @ ..]) => match dig_mut(array, &[step]) {
            Some(element) if rest.is_empty() => *element = Tree::Nil,
            Some(element) => remove(element, rest),
            None => {}
        },
        _ => {}
    }
}

#[test]
fn agrees_with_editing_decoded_values_and_changes_nothing_a_second_time() {
    let mut changed = 0;
    for_seeds(5000, |random| {
        let Sample { mut tree, mut seen, msgpack, json } = Sample::new(random);
        let mut paths = Vec::new();
        // That is the other name of the binary key "a", and has a test of its own.
        for path in (0..random.u8(..9)).map(|_| path(random)).filter(|path| !path.contains(&"YQ=="))
        {
            remove(&mut tree, &path);
            remove(&mut seen, &path);
            paths.push(dotted(&path));
        }
        let paths = Vec::from_iter(paths.iter().map(String::as_str));

        let ours = redacted(Document::MessagePack(&msgpack), &paths);
        assert_eq!(ours.is_some(), encode(&tree) != msgpack);
        changed += usize::from(ours.is_some());
        let ours = ours.unwrap_or(msgpack);
        assert_eq!(encode(&decode(&ours)), encode(&tree), "{paths:?}");
        assert_eq!(redacted(Document::MessagePack(&ours), &paths), None);

        let ours = redacted(Document::Json(&json), &paths).unwrap_or(json);
        assert_eq!(parse(&ours), seen, "{paths:?}");
        assert_eq!(redacted(Document::Json(&ours), &paths), None);
    });
    assert!(changed > 1500, "only {changed} were changed");
}

#[test]
fn repeated_and_escaped_keys_all_go() {
    let json = br#"{"user":{"pw":1,"id":7,"p\u0077":2},"\u0075ser":{"pw":3,"pw":4},"pw":5}"#;
    let left = redacted(Document::Json(json), &["user.pw"]).unwrap();
    assert_eq!(left, br#"{"user":{"id":7},"\u0075ser":{},"pw":5}"#);
    assert_eq!(redacted(Document::Opaque, &["pw"]), None);
}

#[test]
fn keys_that_only_read_as_the_path_go_too() {
    // A long-form string, bytes that are "pass", bytes whose base64 is, and a string that is not UTF-8.
    let msgpack =
        hex("85 d9 04 70 61 73 73 01 c4 04 70 61 73 73 05 c4 03 a5 ab 2c 02 a1 ff 03 a1 6b 04");
    let left = redacted(Document::MessagePack(&msgpack), &["pass", "\u{fffd}"]);
    assert_eq!(left.unwrap(), hex("81 a1 6b 04"));
}

#[test]
fn a_binary_key_that_rules_name_in_both_ways_goes_whole() {
    let msgpack = hex("81 c4 01 61 82 a1 78 01 a1 79 02");
    assert_eq!(redacted(Document::MessagePack(&msgpack), &["a.x", "YQ==.y"]).unwrap(), [0x80]);
}

#[test]
fn nulls_do_not_make_a_message_too_large() {
    let (json, path) = (Document::Json(br#"{"a":[7,8]}"#), Path::parse("a.0").unwrap());
    for (most_bytes, expected) in [(14, r#"{"a":[null,8]}"#), (13, r#"{"a":[0,8]}"#)] {
        let mut out = Vec::new();
        assert!(redact(json, &[&path], most_bytes, &mut out));
        assert_eq!(out, expected.as_bytes());
    }
}

/// If each removal moved the rest of the document, this would take minutes.
#[test]
fn half_a_million_repeats_go_in_one_pass() {
    let pair = [("a".into(), Tree::from("secret")), ("b".into(), Tree::Nil)];
    let msgpack = encode(&Tree::Map(pair.iter().cycle().take(1_000_000).cloned().collect()));
    let left = redacted(Document::MessagePack(&msgpack), &["a"]).unwrap();
    assert!(left == [hex("df 00 07 a1 20"), hex("a1 62 c0").repeat(500_000)].concat());
}
