//! What reading a record may not cost.

use std::hint::black_box;

use fanfare::internals::record::{Path, View, redact};
use fanfare::record::{Page, Record};

use crate::model::*;

#[test]
fn pages_and_lookups_allocate_nothing() {
    let json = br#"{"tags":["x",{"y":"\n"}],"\u0068ttp":{"path":"/a","status":502}}"#;
    let bytes = encode(&parse(json)).repeat(3);
    let allocated = allocation_counter::measure(|| {
        let page = Page::from_bytes(&bytes);
        for record in [page.get(2).unwrap().unwrap(), Record::from_json(json)] {
            assert_eq!(record.dig(&["http", "status"]), Ok(Some(502.into())));
            assert_eq!(record.dig(&["http", "path"]), Ok(Some("/a".into())));
            assert_eq!(record.get("absent"), Ok(None));
        }
    });
    assert_eq!(allocated.count_total, 0);
}

#[test]
fn views_and_redaction_allocate_nothing() {
    let filter = br#"{"$or":[{"a":{"$contains":"YW"}},{"b":{"$in":[0.1,"a",[1],{"a":1}]}},
        {"0":{"$prefix":"ext"}},{"a.b":{"$gt":1.5}},{"1":{"$eq":{"a":"b"}}}]}"#;
    let view = View::parse(Some(filter), Some(br#"["a.1","a.b","b","true"]"#)).unwrap();
    let path = Path::parse("a.b").unwrap();
    let mut out = Vec::with_capacity(1 << 20);
    for_seeds(2000, |random| {
        let sample = Sample::new(random);
        let allocated = allocation_counter::measure(|| {
            for document in sample.documents() {
                out.clear();
                black_box(view.matches(document));
                view.write_selection(document, &mut out);
                redact(document, &[&path], usize::MAX, &mut out);
            }
        });
        assert_eq!(allocated.count_total, 0, "{}", sample.tree);
    });
}
