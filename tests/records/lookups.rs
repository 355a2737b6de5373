//! `get`, `dig` and `value`.

use std::borrow::Cow;

use fanfare::record::{Error, Record, Value};

use crate::model::*;

#[test]
fn agree_with_rmpv_and_serde_json() {
    let mut found = 0;
    for_seeds(3000, |random| {
        let sample = Sample::new(random);
        let decoded = [
            (Record::from_msgpack(&sample.msgpack), decode(&sample.msgpack)),
            (Record::from_json(&sample.json), parse(&sample.json)),
        ];
        for (record, tree) in decoded {
            // Encoded, since NaN is unequal to itself.
            assert_eq!(encode(&tree_of(&record.value().unwrap().into_owned())), encode(&tree));
            for path in [(); 4].map(|()| path(random)) {
                let ours = record.dig(&path).unwrap().map(|value| encode(&tree_of(&value)));
                assert_eq!(ours, dig(&tree, &path).as_ref().map(encode), "{path:?} in {tree}");
                found += usize::from(ours.is_some());
            }
        }
    });
    assert!(found > 2000, "only {found} lookups found anything");
}

#[test]
fn strings_borrow_from_the_buffer() {
    let msgpack = hex("81 a1 61 a2 68 69");
    for record in [Record::from_msgpack(&msgpack), Record::from_json(br#"{"a":"hi"}"#)] {
        let Ok(Some(Value::Str(Cow::Borrowed(text)))) = record.get("a") else { panic!() };
        assert_eq!(text, "hi");
        assert!(record.as_bytes().as_ptr_range().contains(&text.as_ptr()));
    }
}

#[test]
fn a_lookup_reads_nothing_beyond_its_value() {
    let msgpack = Record::from_msgpack(hex("82 a1 61 01 a1 62 c1"));
    assert_eq!(msgpack.get("a"), Ok(Some(1.into())));
    assert_eq!(msgpack.get("b"), Err(Error::ReservedByte));
    let json = Record::from_json(br#"{"a":1,"b":?}"#);
    assert_eq!(json.get("a"), Ok(Some(1.into())));
    assert!(matches!(json.get("b"), Err(Error::InvalidJson { offset: 11, .. })));
}

#[test]
fn a_key_that_is_not_utf8_is_found_as_the_json_form_shows_it() {
    let msgpack = hex("81 a3 61 ff 62 01");
    for record in [
        Record::from_msgpack(&msgpack),
        Record::from_json(b"{\"a\xffb\":1}"),
        Record::from_json(b"{\"\\u0061\xffb\":1}"),
        Record::from_json(b"{\"a\xc3\\u0062\":1,\"a\\ufffdb\":2}"),
    ] {
        assert_eq!(record.get("a\u{fffd}b"), Ok(Some(1.into())), "{record:?}");
        assert_eq!(record.value().unwrap().get("a\u{fffd}b"), Some(&1.into()), "{record:?}");
    }
}

#[test]
fn an_index_has_one_spelling() {
    let record = Record::from_json(b"[5,6]");
    assert_eq!(record.get("1"), Ok(Some(6.into())));
    for step in ["01", "+1", "1x", "-1", "2", "", "99999999999999999999999"] {
        assert_eq!(record.get(step), Ok(None), "{step}");
    }
}
