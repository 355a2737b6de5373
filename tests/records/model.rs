//! Random documents, and a plain account of them that decodes everything. `rmpv`'s value serves
//! for JSON too, since it keeps the order of keys and their repeats.

use base64::prelude::{BASE64_STANDARD, Engine};
use fanfare::internals::record::Document;
use fanfare::record::Value;
use fastrand::Rng;
pub use rmpv::Value as Tree;

/// Few, so that paths often hit and keys often repeat. Some are how `odd_key`s read.
const KEYS: [&str; 12] = ["a", "a", "b", "b", "ab", "0", "1", "a.b", "$é\"", "true", "YQ==", "1.5"];
const TEXTS: [&str; 10] = ["", "a", "ab", "aab", "aaab", "b\n\"\\", "é𝄞", "YQ==", "YWFi", "1"];

/// Runs `check` for many seeds, and names the one that fails.
pub fn for_seeds(count: u64, mut check: impl FnMut(&mut Rng)) {
    struct Seed(u64);
    impl Drop for Seed {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("failed with seed {}", self.0);
            }
        }
    }
    (0..count).map(Seed).for_each(|seed| check(&mut Rng::with_seed(seed.0)));
}

pub fn scalar(random: &mut Rng) -> Tree {
    let large = [1 << 53, (1 << 53) + 1, 1 << 63, u64::MAX - 1, u64::MAX];
    let floats = [0.0, 1.0, 0.1, 1.5, -2.0, 9007199254740992.0, 1e30, f64::NAN];
    match random.u8(..16) {
        0 => Tree::Nil,
        1 => random.bool().into(),
        2..=4 => random.i8(-2..3).into(),
        5 => random.choice(large).unwrap().into(),
        6 => (random.i64(..) >> random.u8(..64)).into(),
        7 | 8 => random.choice(floats).unwrap().into(),
        9 => random.choice([0.1f32, 1.0, 1.5, f32::INFINITY]).unwrap().into(),
        10 => Tree::Binary(
            random.choice(TEXTS).unwrap().repeat(1 + random.usize(..9) / 8 * 99).into(),
        ),
        11 => Tree::Ext(random.i8(1..), vec![7; random.usize(..18)]),
        _ => random.choice(TEXTS).unwrap().repeat(1 + random.usize(..9) / 8 * 20).into(),
    }
}

fn odd_key(random: &mut Rng) -> Tree {
    let keys = [0.into(), 1.into(), true.into(), 1.5.into(), Tree::Binary(b"a".into())];
    if random.bool() { random.choice(keys).unwrap() } else { tree(random, 1) }
}

pub fn tree(random: &mut Rng, depth: u32) -> Tree {
    match random.u8(..5) {
        0 if depth > 0 => {
            Tree::Array((0..random.u8(..4)).map(|_| tree(random, depth - 1)).collect())
        }
        1 | 2 if depth > 0 => object(random, depth - 1),
        _ => scalar(random),
    }
}

fn object(random: &mut Rng, depth: u32) -> Tree {
    let len = if random.u8(..20) == 0 { 17 } else { random.u8(..7) };
    let member = |_| {
        let key = if random.u8(..8) == 0 { odd_key(random) } else { step(random).into() };
        (key, tree(random, depth))
    };
    Tree::Map((0..len).map(member).collect())
}

fn step(random: &mut Rng) -> &'static str {
    random.choice(KEYS).unwrap()
}

pub fn path(random: &mut Rng) -> Vec<&'static str> {
    (0..random.choice([1, 1, 2, 2, 3]).unwrap()).map(|_| step(random)).collect()
}

pub fn dotted(path: &[&str]) -> String {
    let steps = path.iter().map(|step| step.replace('.', r"\.").replace('$', r"\$"));
    steps.collect::<Vec<_>>().join(".")
}

/// One document in both encodings.
pub struct Sample {
    pub tree: Tree,
    /// What a subscriber reads.
    pub seen: Tree,
    pub msgpack: Vec<u8>,
    pub json: Vec<u8>,
}

impl Sample {
    pub fn new(random: &mut Rng) -> Self {
        let tree = if random.u8(..20) == 0 { tree(random, 2) } else { object(random, 2) };
        let seen = json_form(&tree);
        Self { msgpack: encode(&tree), json: spell(&seen, random).into(), tree, seen }
    }

    pub fn documents(&self) -> [Document<'_>; 2] {
        [Document::MessagePack(&self.msgpack), Document::Json(&self.json)]
    }
}

pub fn encode(tree: &Tree) -> Vec<u8> {
    let mut bytes = Vec::new();
    rmpv::encode::write_value(&mut bytes, tree).unwrap();
    bytes
}

pub fn decode(mut bytes: &[u8]) -> Tree {
    let tree = rmpv::decode::read_value(&mut bytes).unwrap();
    assert!(bytes.is_empty());
    tree
}

pub fn parse(json: &[u8]) -> Tree {
    serde_json::from_slice(json).unwrap_or_else(|error| panic!("{error}: {}", json.escape_ascii()))
}

pub fn json_form(tree: &Tree) -> Tree {
    match tree {
        Tree::F32(_) | Tree::F64(_) => parse(&serde_json::to_vec(tree).unwrap()),
        Tree::Binary(bytes) => BASE64_STANDARD.encode(bytes).into(),
        Tree::Ext(kind, data) => format!("ext:{kind}:{}", BASE64_STANDARD.encode(data)).into(),
        Tree::Array(elements) => Tree::Array(elements.iter().map(json_form).collect()),
        Tree::Map(members) => Tree::Map(
            members.iter().map(|(key, value)| (name(key).into(), json_form(value))).collect(),
        ),
        other => other.clone(),
    }
}

pub fn name(key: &Tree) -> String {
    match json_form(key) {
        Tree::String(text) => text.into_str().unwrap(),
        Tree::Array(_) | Tree::Map(_) => BASE64_STANDARD.encode(encode(key)),
        bare => serde_json::to_string(&bare).unwrap(),
    }
}

/// JSON text with random white space and needless escapes.
pub fn spell(seen: &Tree, random: &mut Rng) -> String {
    let mut spaced = |tree: &Tree| {
        let [before, after] = [(); 2].map(|()| random.choice(["", "", "", " ", "\r\n\t"]).unwrap());
        format!("{before}{}{after}", spell(tree, random))
    };
    match seen {
        Tree::Array(elements) => {
            format!("[{}]", Vec::from_iter(elements.iter().map(spaced)).join(","))
        }
        Tree::Map(members) => {
            let members = members.iter().map(|(key, value)| spaced(key) + ":" + &spaced(value));
            format!("{{{}}}", Vec::from_iter(members).join(","))
        }
        Tree::String(text) if random.u8(..4) == 0 => {
            let units = text.as_str().unwrap().encode_utf16();
            format!("\"{}\"", String::from_iter(units.map(|unit| format!("\\u{unit:04X}"))))
        }
        scalar => serde_json::to_string(scalar).unwrap(),
    }
}

pub fn dig_mut<'t>(tree: &'t mut Tree, path: &[&str]) -> Option<&'t mut Tree> {
    path.iter().try_fold(tree, |tree, step| match tree {
        Tree::Map(members) => {
            members.iter_mut().find(|(key, _)| name(key) == *step).map(|(_, value)| value)
        }
        Tree::Array(elements) => elements.get_mut(step.parse::<usize>().ok()?),
        _ => None,
    })
}

pub fn dig(tree: &Tree, path: &[&str]) -> Option<Tree> {
    dig_mut(&mut tree.clone(), path).cloned()
}

pub fn tree_of(value: &Value<'_>) -> Tree {
    match value {
        Value::Nil => Tree::Nil,
        Value::Bool(value) => (*value).into(),
        Value::Int(value) => u64::try_from(*value).map_or((*value as i64).into(), Tree::from),
        Value::F32(value) => (*value).into(),
        Value::F64(value) => (*value).into(),
        Value::Str(text) => (&**text).into(),
        Value::Bin(bytes) => Tree::Binary(bytes.to_vec()),
        Value::Ext(kind, data) => Tree::Ext(*kind, data.to_vec()),
        Value::Array(elements) => Tree::Array(elements.iter().map(tree_of).collect()),
        Value::Map(members) => {
            Tree::Map(members.iter().map(|(key, value)| (tree_of(key), tree_of(value))).collect())
        }
        unknown => panic!("{unknown:?}"),
    }
}

pub fn hex(text: &str) -> Vec<u8> {
    text.split(['-', ' ']).map(|digits| u8::from_str_radix(digits, 16).unwrap()).collect()
}
