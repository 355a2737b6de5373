//! Input that is cut short, too deep, claims too much, or is plain noise.

use fanfare::internals::record::msgpack::{self, Measurer};
use fanfare::record::{Error, Page, Record};

use crate::model::*;

#[test]
fn every_truncation_is_refused_and_measured_as_unfinished() {
    let mut measurer = Measurer::default();
    for_seeds(300, |random| {
        let bytes = Sample::new(random).msgpack;
        for len in 0..bytes.len() {
            assert_eq!(msgpack::validate(&bytes[..len]), Err(msgpack::Error::Truncated));
            assert_eq!(measurer.measure(&bytes[..len], bytes.len()), Ok(None));
        }
        let longer = [&bytes[..], &[0xc1]].concat();
        assert_eq!(measurer.measure(&longer, bytes.len()), Ok(Some(bytes.len())));
        assert_eq!(measurer.measure(&longer, bytes.len() - 1), Err(msgpack::Error::TooLong));
        assert_eq!(Record::from_msgpack(longer).value(), Err(Error::TrailingBytes));
    });
}

#[test]
fn nesting_stops_at_128() {
    for (depth, is_allowed) in [(128, true), (129, false), (1 << 20, false)] {
        let bytes = [vec![0x91; depth - 1], vec![0x90]].concat();
        let measured = Measurer::default().measure(&bytes, usize::MAX);
        assert_eq!(
            measured,
            if is_allowed { Ok(Some(depth)) } else { Err(msgpack::Error::TooDeep) }
        );
        let json = "[".repeat(depth) + &"]".repeat(depth);
        for record in [Record::from_msgpack(&bytes), Record::from_json(json.as_bytes())] {
            let expected = (!is_allowed).then_some(Error::TooDeep);
            assert_eq!(record.value().err(), expected);
            assert_eq!(record.to_json().err(), expected);
            assert_eq!(record.get("0").err(), expected);
        }
    }
}

#[test]
fn nesting_within_a_key_adds_to_that_around_it() {
    for (in_key, is_allowed) in [(27, true), (28, false)] {
        let bytes = [vec![0x91; 100], vec![0x81], vec![0x91; in_key], vec![1, 2]].concat();
        let refusal = (!is_allowed).then_some(msgpack::Error::TooDeep);
        assert_eq!(msgpack::validate(&bytes).err(), refusal);
        assert_eq!(Measurer::default().measure(&bytes, usize::MAX).err(), refusal);
        assert_eq!(Record::from_msgpack(&bytes).value().is_ok(), is_allowed);
        let mut form = Vec::new();
        msgpack::write_json(&bytes, &mut form);
        assert_eq!(form != b"null", is_allowed);
    }
}

#[test]
fn a_claim_is_refused_without_allocating_for_it() {
    for marker in [0xc6, 0xc9, 0xdb, 0xdd, 0xdf] {
        let claim = [marker, 0xff, 0xff, 0xff, 0xff, 0x01];
        let allocated = allocation_counter::measure(|| {
            assert_eq!(Measurer::default().measure(&claim, 1 << 20), Err(msgpack::Error::TooLong));
            let record = Record::from_msgpack(&claim);
            assert_eq!(record.value(), Err(Error::Truncated));
            assert_eq!(record.dig(&[]), Err(Error::Truncated));
            assert_eq!(record.get("7"), Err(Error::Truncated));
            assert_eq!(Page::from_bytes(&claim).get(1).unwrap_err(), Error::Truncated);
        });
        assert!(allocated.bytes_total < 1024, "{allocated:?}");
    }
}

fn damage(bytes: &mut Vec<u8>, random: &mut fastrand::Rng) {
    for _ in 0..random.u8(1..4) {
        let at = random.usize(..bytes.len());
        match random.u8(..4) {
            0 => bytes.truncate(at + 1),
            1 => bytes[at] = random.u8(..),
            2 => bytes[at] = *random.choice(br#"{}[],:"\u0e-"#).unwrap(),
            _ => bytes.insert(at, bytes[random.usize(..bytes.len())]),
        }
    }
}

#[test]
fn damaged_records_are_judged_alike_by_every_reader_and_never_panic() {
    let (mut still_valid, mut refused) = (0, 0);
    for_seeds(10_000, |random| {
        let Sample { mut msgpack, mut json, .. } = Sample::new(random);
        damage(&mut msgpack, random);
        damage(&mut json, random);
        let len = msgpack::split_value(&mut &*msgpack).map(<[u8]>::len).ok();
        assert_eq!(Measurer::default().measure(&msgpack, usize::MAX).ok().flatten(), len);
        assert_eq!(Record::from_msgpack(&msgpack).dig(&[]).is_ok(), len.is_some());
        let path = path(random);
        _ = Page::from_bytes(&msgpack).dig_mut(&path, |_| ()).map(|_| ()).to_bytes();
        for record in [Record::from_msgpack(&msgpack), Record::from_json(&json)] {
            let (found, text) = (record.dig(&path), record.to_json());
            assert_eq!(record.value().is_ok(), text.is_ok());
            let Ok(text) = text else {
                refused += 1;
                continue;
            };
            assert!(found.is_ok());
            serde_json::from_str::<serde::de::IgnoredAny>(&text).unwrap();
            still_valid += 1;
        }
    });
    assert!(still_valid > 1000 && refused > 1000, "{still_valid} valid, {refused} refused");
}
