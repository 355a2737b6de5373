//! Lookups and filters on 20-field log records, each as a multiple of the speed of decoding the
//! whole record. It prints ratios beside their targets, which Criterion cannot do.

use std::hint::black_box;
use std::time::{Duration, Instant};

use fanfare::internals::record::{Document, View, msgpack, validate_json};
use fanfare::record::{Record, Value};
use rmpv::Value as Tree;

const RECORDS: usize = 2000;
const ROUNDS: usize = 51;

/// Fields 2, 6, 10, 15 and 20 of the 20, and two within fields 12 and 18.
const PATHS: [&[&str]; 7] = [
    &["level"],
    &["pid"],
    &["message"],
    &["client_ip"],
    &["attempt"],
    &["http", "status"],
    &["user", "id"],
];

fn map<const N: usize>(members: [(&str, Tree); N]) -> Tree {
    Tree::Map(members.map(|(key, value)| (key.into(), value)).into())
}

/// One record in a hundred has the level `error`, the status 503 and the attempt 9.
fn log_record(number: usize, random: &mut fastrand::Rng) -> Tree {
    let failed = number % 100 == 37;
    let mut word = |lengths: std::ops::Range<usize>| {
        Tree::from(String::from_iter((0..random.usize(lengths)).map(|_| random.lowercase())))
    };
    let status = if failed { 503 } else { [200, 200, 204, 404][number % 4] };
    map([
        ("time", format!("2026-03-01T12:00:{:02}.{:03}Z", number % 60, number % 1000).into()),
        ("level", if failed { "error" } else { ["info", "debug", "warn"][number % 3] }.into()),
        ("service", word(4..14)),
        ("host", word(8..20)),
        ("region", word(7..12)),
        ("pid", (number * 31 % 70_000).into()),
        ("thread", word(4..12)),
        ("logger", word(10..40)),
        ("version", word(5..8)),
        ("message", word(20..120)),
        ("trace_id", word(32..33)),
        ("http", map([("method", word(3..5)), ("path", word(5..40)), ("status", status.into())])),
        ("span_id", word(16..17)),
        ("duration_ms", (number as f64 / 8.0).into()),
        ("client_ip", format!("10.1.{}.{}", number % 256, number % 199).into()),
        ("bytes", (number * number).into()),
        ("cached", number.is_multiple_of(3).into()),
        ("user", map([("name", word(3..12)), ("id", (number * 7919).into())])),
        ("tags", vec![word(3..9), word(3..9)].into()),
        ("attempt", if failed { 9 } else { number % 3 }.into()),
    ])
}

fn decode(mut bytes: &[u8]) -> Tree {
    rmpv::decode::read_value(&mut bytes).unwrap()
}

fn parse(bytes: &[u8]) -> serde_json::Value {
    serde_json::from_slice(bytes).unwrap()
}

fn tree_at<'t>(tree: &'t Tree, path: &[&str]) -> &'t Tree {
    path.iter().fold(tree, |tree, step| &tree[*step])
}

fn json_at<'j>(json: &'j serde_json::Value, path: &[&str]) -> &'j serde_json::Value {
    path.iter().fold(json, |json, step| &json[step])
}

/// Times both ways in alternate rounds, and prints their medians. Each must say yes to `expected`
/// of the records.
fn compare(
    name: &str,
    target: Option<f64>,
    records: &[Vec<u8>],
    expected: usize,
    lazy: impl Fn(usize, &[u8]) -> bool,
    full: impl Fn(usize, &[u8]) -> bool,
) {
    let round = |way: &dyn Fn(usize, &[u8]) -> bool| {
        let start = Instant::now();
        let said_yes = records.iter().enumerate().filter(|(at, bytes)| way(*at, black_box(bytes)));
        assert_eq!(said_yes.count(), expected, "{name}");
        start.elapsed()
    };
    let median_nanos = |mut rounds: Vec<Duration>| {
        rounds.sort();
        rounds[ROUNDS / 2].as_nanos() as f64 / records.len() as f64
    };
    let (lazy, full) = (0..ROUNDS).map(|_| (round(&lazy), round(&full))).unzip();
    let (lazy, full) = (median_nanos(lazy), median_nanos(full));
    let ratio = full / lazy;
    let verdict = target.map_or(String::new(), |target| {
        format!("target {target}x: {}", if ratio >= target { "met" } else { "MISSED" })
    });
    println!("{name:<52} {lazy:>7.0} {full:>7.0} {ratio:>6.1}x  {verdict}");
}

fn lookups(packed: &[Vec<u8>], texts: &[Vec<u8>]) {
    let dig = |record: Record<'_>, path| {
        matches!(black_box(record.dig(path)), Ok(Some(Value::Int(_) | Value::Str(_))))
    };
    let mix = |at: usize| PATHS[at % PATHS.len()];
    let with_rmpv = |name: &str, target, path: &dyn Fn(usize) -> &'static [&'static str]| {
        let lazy = |at, bytes: &[u8]| dig(Record::from_msgpack(bytes), path(at));
        let full = |at, bytes: &[u8]| !tree_at(&decode(bytes), path(at)).is_nil();
        compare(&format!("dig, MessagePack, {name}"), target, packed, RECORDS, lazy, full);
    };
    with_rmpv("mix", Some(8.0), &mix);
    for path in PATHS {
        with_rmpv(&path.join("."), None, &|_| path);
    }
    let lazy = |at, bytes: &[u8]| dig(Record::from_msgpack(bytes), mix(at));
    let borrowing = |at, mut bytes: &[u8]| {
        let root = rmpv::decode::read_value_ref(&mut bytes).unwrap();
        let found = mix(at).iter().try_fold(&root, |tree, step| {
            let rmpv::ValueRef::Map(members) = tree else { return None };
            let is_step =
                |key: &_| matches!(key, rmpv::ValueRef::String(key) if key.as_str() == Some(step));
            members.iter().find(|(key, _)| is_step(key)).map(|(_, value)| value)
        });
        found.is_some()
    };
    compare(
        "dig, MessagePack, mix, against rmpv's ValueRef",
        None,
        packed,
        RECORDS,
        lazy,
        borrowing,
    );
    let lazy = |at, bytes: &[u8]| dig(Record::from_json(bytes), mix(at));
    let full = |at, bytes: &[u8]| !json_at(&parse(bytes), mix(at)).is_null();
    compare("dig, JSON, mix", None, texts, RECORDS, lazy, full);
}

fn filters(packed: &[Vec<u8>], texts: &[Vec<u8>]) {
    type Test = fn(Option<&str>, Option<u64>) -> bool;
    let filters: [(&str, &[&str], Test); 3] = [
        (r#"{"level":"error"}"#, &["level"], |text, _| text == Some("error")),
        (r#"{"http.status":{"$gte":500}}"#, &["http", "status"], |_, number| number >= Some(500)),
        (r#"{"attempt":{"$gt":5}}"#, &["attempt"], |_, number| number > Some(5)),
    ];
    for (filter, path, test) in filters {
        let view = View::parse(Some(filter.as_bytes()), None).unwrap();
        let in_tree = |_, bytes: &[u8]| {
            let tree = decode(bytes);
            let field = tree_at(&tree, path);
            test(field.as_str(), field.as_u64())
        };
        let in_json = |_, bytes: &[u8]| {
            let json = parse(bytes);
            let field = json_at(&json, path);
            test(field.as_str(), field.as_u64())
        };
        // A door checks every message once, whether or not any view reads it. Decoding would do
        // that check too, so each filter is also timed with it.
        let (checked, passing) = ("  with the door's check", RECORDS / 100);

        let lazy = |_, bytes: &[u8]| view.matches(Document::MessagePack(bytes));
        compare(
            &format!("filter, MessagePack, {filter}"),
            Some(3.0),
            packed,
            passing,
            lazy,
            in_tree,
        );
        let lazy = |at, bytes: &[u8]| msgpack::validate(bytes).is_ok() && lazy(at, bytes);
        compare(checked, None, packed, passing, lazy, in_tree);

        let lazy = |_, bytes: &[u8]| view.matches(Document::Json(bytes));
        compare(&format!("filter, JSON, {filter}"), Some(3.0), texts, passing, lazy, in_json);
        let is_valid = |bytes: &[u8]| {
            simdutf8::basic::from_utf8(bytes).is_ok() && validate_json(bytes).is_ok()
        };
        let lazy = |at, bytes: &[u8]| is_valid(bytes) && lazy(at, bytes);
        compare(checked, None, texts, passing, lazy, in_json);
    }
}

fn main() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut packed, mut texts) = (Vec::new(), Vec::new());
    for number in 0..RECORDS {
        let (record, mut bytes) = (log_record(number, &mut random), Vec::new());
        rmpv::encode::write_value(&mut bytes, &record).unwrap();
        packed.push(bytes);
        texts.push(serde_json::to_vec(&record).unwrap());
    }
    let mean_bytes = |records: &[Vec<u8>]| records.concat().len() / RECORDS;
    println!(
        "{} bytes a record as MessagePack, {} as JSON",
        mean_bytes(&packed),
        mean_bytes(&texts)
    );
    println!("{:<52} {:>7} {:>7} {:>7}", "nanoseconds a record", "lazy", "full", "ratio");
    lookups(&packed, &texts);
    filters(&packed, &texts);
}
