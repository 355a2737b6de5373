//! MessagePack as subscribers receive it.

use fanfare::record::Record;

use crate::model::*;

fn json(msgpack: &[u8]) -> String {
    Record::from_msgpack(msgpack).to_json().unwrap()
}

#[test]
fn agrees_with_rmpv_and_serde_json() {
    for_seeds(3000, |random| {
        let sample = Sample::new(random);
        assert_eq!(json(&sample.msgpack), serde_json::to_string(&sample.seen).unwrap());
    });
}

#[test]
fn what_json_lacks_has_a_stated_form() {
    for (msgpack, expected) in [
        ("c4 02 00 ff", r#""AP8=""#),
        ("a4 61 ff 0a c3", "\"a\u{fffd}\\n\u{fffd}\""),
        ("ca 3d cc cc cd", "0.1"),
        ("cb 7f f0 00 00 00 00 00 00", "null"),
        ("d7 00 00 00 00 05 00 00 00 0a", "5.00000001"),
        ("d7 00 00 00 00 05 ff ff ff ff", r#""ext:0:AAAABf////8=""#),
        ("d6 ff 00 00 00 05", "5.0"),
        ("c7 0c ff 00 00 00 01 80 00 00 00 00 00 00 00", "-9223372036854775807.999999999"),
        ("d4 fe 10", r#""ext:-2:EA==""#),
        ("83 c0 01 91 01 02 d6 ff 00 00 00 05 03", r#"{"null":1,"kQE=":2,"5.0":3}"#),
    ] {
        assert_eq!(json(&hex(msgpack)), expected);
    }
}

#[test]
fn the_form_is_at_most_seven_times_as_long() {
    let falses = encode(&Tree::Map(vec![(false.into(), false.into()); 1000]));
    assert!((6 * falses.len()..=7 * falses.len()).contains(&json(&falses).len()));
    let keys_in_keys = [[0x81; 128], [0xc2; 128]].concat().into_iter().chain([0xc2]);
    assert!(json(&Vec::from_iter(keys_in_keys)).len() < 2 * 257);
    for_seeds(20_000, |random| {
        let bytes = Vec::from_iter((0..random.u8(1..7)).map(|_| random.u8(..)));
        let len = Record::from_msgpack(&bytes).to_json().map_or(0, |json| json.len());
        assert!(len <= 7 * bytes.len(), "{bytes:x?}");
    });
}
