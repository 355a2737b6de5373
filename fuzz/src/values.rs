//! Holds our values and our output to what `serde_json` and `rmpv` make of the same bytes.

use fanfare::record::{Record, Value};
use serde_json::value::RawValue;

/// Unlike `serde_json::Value`, it keeps the order of keys and their repeats.
pub use rmpv::Value as Tree;

/// By the grammar and the encoding alone, with no limit on depth or on numbers.
pub fn is_json(text: &[u8]) -> bool {
    str::from_utf8(text).is_ok_and(|text| serde_json::from_str::<&RawValue>(text).is_ok())
}

#[track_caller]
pub fn assert_json(text: &[u8]) {
    assert!(is_json(text), "not JSON: {}", text.escape_ascii());
}

pub fn agrees(ours: &Value<'_>, theirs: &Tree) -> bool {
    match (ours, theirs) {
        (Value::Nil, Tree::Nil) => true,
        (Value::Bool(ours), Tree::Boolean(theirs)) => ours == theirs,
        (Value::Int(ours), Tree::Integer(theirs)) => {
            theirs.as_i64().map(i128::from).or(theirs.as_u64().map(i128::from)) == Some(*ours)
        }
        // That is how `serde_json` reads `-0`.
        (Value::Int(0), Tree::F64(theirs)) => theirs.to_bits() == (-0f64).to_bits(),
        (Value::F32(ours), Tree::F32(theirs)) => {
            ours.to_bits() == theirs.to_bits() || ours.is_nan() && theirs.is_nan()
        }
        (Value::F64(ours), Tree::F64(theirs)) => ours.to_bits() == theirs.to_bits(),
        (Value::Str(ours), Tree::String(theirs)) => {
            *ours == String::from_utf8_lossy(theirs.as_bytes())
        }
        (Value::Bin(ours), Tree::Binary(theirs)) => ours == theirs,
        (Value::Ext(kind, data), Tree::Ext(their_kind, theirs)) => {
            kind == their_kind && data == theirs
        }
        (Value::Array(ours), Tree::Array(theirs)) => {
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| agrees(a, b))
        }
        (Value::Map(ours), Tree::Map(theirs)) => {
            ours.len() == theirs.len()
                && ours.iter().zip(theirs).all(|(a, b)| agrees(&a.0, &b.0) && agrees(&a.1, &b.1))
        }
        _ => false,
    }
}

/// Decodes what must be JSON.
#[track_caller]
pub fn decode_json(text: &[u8]) -> Value<'static> {
    match Record::from_json(text).value() {
        Ok(value) => value.into_owned(),
        Err(error) => panic!("{error}: {}", text.escape_ascii()),
    }
}

/// The keys of a decoded JSON object or the indexes of an array, each with its value.
pub fn children<'v, 'a>(value: &'v Value<'a>) -> Vec<(String, &'v Value<'a>)> {
    match value {
        Value::Map(members) => {
            members.iter().map(|(key, value)| (key.as_str().unwrap().into(), value)).collect()
        }
        Value::Array(elements) => (0..).map(|at: usize| at.to_string()).zip(elements).collect(),
        _ => Vec::new(),
    }
}

/// A random path that exists in decoded JSON.
pub fn some_path(mut value: &Value<'_>, random: &mut fastrand::Rng) -> Vec<String> {
    let mut path = Vec::new();
    while let Some((step, child)) = random.choice(children(value)) {
        path.push(step);
        value = child;
        if random.u8(..4) == 0 {
            break;
        }
    }
    path
}
