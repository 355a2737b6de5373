//! Pages, and their queued edits.

use std::borrow::Cow;
use std::sync::Mutex;

use fanfare::record::{Error, Page, Record, Value};

use crate::model::*;

fn numbered(count: u8) -> Page<'static> {
    Page::build((0..count).map(|number| Value::from_iter([("n", number)]))).unwrap()
}

#[test]
fn closures_run_only_for_records_that_are_read_and_in_order() {
    let calls = Mutex::new(Vec::new());
    let note =
        |name, value: &Value<'_>| calls.lock().unwrap().push(format!("{name} {}", tree_of(value)));
    let taken = || std::mem::take(&mut *calls.lock().unwrap());
    let page = numbered(100)
        .dig_mut(&["n"], |number| note("first", number))
        .map(|record| *record.get_mut("n").unwrap() = "mapped".into())
        .dig_mut(&["absent"], |value| note("never", value))
        .dig_mut(&["n"], |number| note("last", number));
    assert_eq!(page.count(), Ok(100));
    assert!(page.get(100).unwrap().is_none());
    assert!(taken().is_empty());

    assert_eq!(page.get(42).unwrap().unwrap().to_json().unwrap(), r#"{"n":"mapped"}"#);
    assert_eq!(taken(), ["first 42", r#"last "mapped""#]);
    page.iter().nth(7).unwrap().unwrap();
    assert_eq!(taken(), ["first 7", r#"last "mapped""#]);
}

#[test]
fn an_untouched_page_is_the_bytes_that_came_in() {
    // Neither the shortest encoding nor even valid.
    let bytes = hex("cd 00 01 c1");
    let page = Page::from_bytes(&bytes);
    assert!(matches!(page.to_bytes(), Ok(Cow::Borrowed(same)) if same.as_ptr() == bytes.as_ptr()));
    assert_eq!(page.get(0).unwrap().unwrap().as_bytes(), &bytes[..3]);
    assert_eq!(page.get(5).unwrap_err(), Error::ReservedByte);
    assert_eq!(Vec::from_iter(page.iter().map(|record| record.is_ok())), [true, false]);
}

#[test]
fn dig_mut_leaves_the_bytes_around_its_value_alone() {
    // Decoding would shorten the header and the integer, and replace the byte that is not UTF-8.
    let page = Page::from_bytes(hex("de 00 03 a1 61 cd 00 01 a1 62 a1 78 a1 63 a1 ff"));
    let page = page.dig_mut(&["b"], |value| {
        let Value::Str(text @ Cow::Borrowed(_)) = value else { panic!("{value:?}") };
        text.to_mut().push('y');
    });
    assert_eq!(page.to_bytes().unwrap(), hex("de 00 03 a1 61 cd 00 01 a1 62 a2 78 79 a1 63 a1 ff"));
}

#[test]
fn building_and_editing_agree_with_rmpv() {
    let mut edited = 0;
    for_seeds(1500, |random| {
        let samples = Vec::from_iter((0..random.u8(..4)).map(|_| Sample::new(random)));
        let records =
            Vec::from_iter(samples.iter().map(|sample| Record::from_msgpack(&sample.msgpack)));
        let mut page = Page::build(records.iter().map(|record| record.value().unwrap())).unwrap();
        let mut trees = Vec::from_iter(samples.iter().map(|sample| sample.tree.clone()));
        for tag in 0..random.u8(..5) {
            let path = if random.u8(..6) == 0 { Vec::new() } else { path(random) };
            page =
                page.dig_mut(&path, move |value| *value = vec![value.clone(), tag.into()].into());
            for old in trees.iter_mut().filter_map(|tree| dig_mut(tree, &path)) {
                *old = Tree::Array(vec![old.clone(), tag.into()]);
                edited += 1;
            }
        }
        assert_eq!(page.to_bytes().unwrap(), Vec::from_iter(trees.iter().flat_map(encode)));
        for (index, tree) in trees.iter().enumerate() {
            assert_eq!(page.get(index).unwrap().unwrap().as_bytes(), encode(tree));
        }
    });
    assert!(edited > 1000, "only {edited} edits");
}

#[test]
fn lengths_take_their_shortest_form() {
    for len in [15, 16, 31, 32, 255, 256, 65_535, 65_536] {
        for value in [
            Value::from("x".repeat(len)),
            Value::Bin(vec![0; len].into()),
            Value::Ext(1, vec![0; len].into()),
            Value::Array(vec![Value::Nil; len]),
            Value::Map(vec![(Value::Nil, Value::Nil); len]),
        ] {
            let expected = encode(&tree_of(&value));
            assert!(Page::build([value]).unwrap().to_bytes().unwrap() == expected, "{len}");
        }
    }
}

#[test]
fn what_could_not_be_read_back_is_not_written() {
    for int in [i128::from(u64::MAX) + 1, i128::from(i64::MIN) - 1, i128::MIN, i128::MAX] {
        assert_eq!(Page::build([Value::Int(int)]).unwrap_err(), Error::TooLarge);
    }
    let nested = |depth| (0..depth).fold(Value::Nil, |inner, _| vec![inner].into());
    assert!(Page::build([nested(128)]).is_ok());
    let page = numbered(1).dig_mut(&["n"], move |value| *value = nested(128));
    assert_eq!(page.get(0).unwrap_err(), Error::TooDeep);
}
