//! A Fluent sender, whose MessagePack is `rmpv`'s.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use rmpv::Value;
use sha2::{Digest, Sha512};

use super::{Endpoint, TestServer, Wire};

pub struct Sender {
    pub wire: Wire,
}

/// An array of anything that can be a `Value`.
macro_rules! array {
    ($($item:expr),*) => { rmpv::Value::Array(vec![$(rmpv::Value::from($item)),*]) };
}
pub(crate) use array;

pub fn map<const N: usize>(pairs: [(&str, Value); N]) -> Value {
    Value::Map(pairs.into_iter().map(|(name, value)| (name.into(), value)).collect())
}

pub fn event_time(seconds: u32, nanos: u32) -> Value {
    Value::Ext(0, [seconds.to_be_bytes(), nanos.to_be_bytes()].concat())
}

/// The values, one after another.
pub fn encode(values: &[Value]) -> Vec<u8> {
    let mut bytes = Vec::new();
    values.iter().for_each(|value| rmpv::encode::write_value(&mut bytes, value).unwrap());
    bytes
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A chunk in CompressedPackedForward mode.
pub fn compressed(tag: &str, members: Vec<u8>, id: &str) -> Value {
    array![tag, members, map([("compressed", "gzip".into()), ("chunk", id.into())])]
}

pub fn digest(hostname: &str, nonce: &[u8], key: &str) -> String {
    let hash = Sha512::digest([b"salt", hostname.as_bytes(), nonce, key.as_bytes()].concat());
    hash.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn ping(nonce: &[u8], key: &str) -> Value {
    array!["PING", "shipper", "salt", digest("shipper", nonce, key), "", ""]
}

impl TestServer {
    pub fn sender(&self) -> Sender {
        Sender { wire: Wire::open(self.fluent_address()).trusting(self.certificate()) }
    }
}

impl Sender {
    #[track_caller]
    pub fn send(&mut self, value: Value) {
        self.wire.write(encode(&[value]));
    }

    #[track_caller]
    pub fn receive(&mut self) -> Value {
        rmpv::decode::read_value(&mut self.wire.reader).expect("a value")
    }

    #[track_caller]
    pub fn expect_ack(&mut self, id: &str) {
        assert_eq!(self.receive(), map([("ack", id.into())]));
    }

    /// Returns the nonce.
    #[track_caller]
    pub fn expect_helo(&mut self) -> Vec<u8> {
        let helo = self.receive();
        let nonce = helo[1]["nonce"].clone();
        let options =
            map([("nonce", nonce.clone()), ("auth", "".into()), ("keepalive", true.into())]);
        assert_eq!(helo, array!["HELO", options]);
        nonce.try_into().expect("a nonce of bytes")
    }
}
