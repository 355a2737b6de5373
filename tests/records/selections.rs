//! `select`.

use std::collections::HashSet;

use fanfare::internals::record::{Document, View};

use crate::model::*;

fn view(paths: &str) -> Result<View, String> {
    View::parse(None, Some(paths.as_bytes()))
}

fn selection(view: &View, document: Document<'_>) -> String {
    let mut out = b"before".to_vec();
    view.write_selection(document, &mut out);
    String::from_utf8(out).unwrap().strip_prefix("before").unwrap().into()
}

fn select(tree: &Tree, paths: &[&[&str]]) -> Option<Tree> {
    if paths.iter().any(|path| path.is_empty()) {
        return Some(tree.clone());
    }
    let child = |name: &str, value| {
        let tails = paths.iter().filter_map(|path| path.strip_prefix(&[name]));
        select(value, &Vec::from_iter(tails))
    };
    match tree {
        Tree::Map(members) => {
            let mut seen = HashSet::new();
            let firsts = members.iter().filter(|(key, _)| seen.insert(name(key)));
            let kept =
                firsts.filter_map(|(key, value)| Some((key.clone(), child(&name(key), value)?)));
            Some(Vec::from_iter(kept)).filter(|kept| !kept.is_empty()).map(Tree::Map)
        }
        Tree::Array(elements) => {
            let kept =
                elements.iter().enumerate().map(|(index, value)| child(&index.to_string(), value));
            let kept = Vec::from_iter(kept);
            let last = kept.iter().rposition(Option::is_some)?;
            Some(kept.into_iter().take(last + 1).map(|kept| kept.unwrap_or(Tree::Nil)).collect())
        }
        _ => None,
    }
}

#[test]
fn agree_with_selecting_from_decoded_values() {
    let mut not_empty = 0;
    for_seeds(5000, |random| {
        let sample = Sample::new(random);
        let paths = Vec::from_iter((0..random.u8(1..10)).map(|_| path(random)));
        let text =
            serde_json::to_string(&Vec::from_iter(paths.iter().map(|path| dotted(path)))).unwrap();
        let paths = Vec::from_iter(paths.iter().map(Vec::as_slice));
        let expected = select(&sample.seen, &paths).filter(Tree::is_map);
        not_empty += usize::from(expected.is_some());
        for document in sample.documents() {
            let ours = parse(selection(&view(&text).unwrap(), document).as_bytes());
            assert_eq!(ours, expected.clone().unwrap_or(Tree::Map(Vec::new())), "{text}");
        }
    });
    assert!(not_empty > 1500, "only {not_empty} selections found anything");
}

#[test]
fn elements_keep_their_indexes() {
    let view = view(r#"["a.2.x","a.10","a.11","b.c"]"#).unwrap();
    let document = br#"{"b":{"d":1},"a":[0,1,{"x":2,"y":2},3,4,5,6,7,8,9,10]}"#;
    let expected = format!(r#"{{"a":[null,null,{{"x":2}},{}10]}}"#, "null,".repeat(7));
    assert_eq!(selection(&view, Document::Json(document)), expected);
    assert_eq!(selection(&view, Document::Opaque), "{}");
}

#[test]
fn order_repeats_and_paths_within_others_make_no_difference() {
    assert_eq!(view(r#"["b.c","a","a.x","b.c"]"#).unwrap(), view(r#"["a","b.c"]"#).unwrap());
    assert_ne!(view(r#"["a.b"]"#).unwrap(), view(r#"["a\\.b"]"#).unwrap());
}

#[test]
fn there_may_be_64_paths() {
    let keys = |count| (0..count).map(|number| format!("k{number}"));
    let list = |count| serde_json::to_string(&Vec::from_iter(keys(count))).unwrap();
    let record = Tree::Map(keys(64).map(|key| (key.into(), Tree::Nil)).collect());
    let all = selection(&view(&list(64)).unwrap(), Document::MessagePack(&encode(&record)));
    assert_eq!(parse(all.as_bytes()), record);
    assert_eq!(view(&list(65)).unwrap_err(), "select: over the limit of 64 paths");
    for wrong in ["[]", "[1]", r#""a""#] {
        assert!(view(wrong).unwrap_err().starts_with("select: must be an array"));
    }
}
