//! Nonsense on either port costs nobody but its sender anything.

use fastrand::Rng;

use crate::support::http::{CHUNKED, JSON_TYPE, head, post};
use crate::support::redis::bulks;
use crate::support::*;

/// Bytes that mean something to one of the parsers.
const TOKENS: [&str; 12] =
    ["\r\n", "\n", "*", "$", "-1", "0", "99999999999999999999", "\"", "\\", "[", "%", ";"];

/// Damage to good input gets further into a parser than noise does.
fn damage(good: &[Vec<u8>], random: &mut Rng) -> Vec<u8> {
    let mut bytes: Vec<u8> = (0..4).flat_map(|_| random.choice(good).unwrap().clone()).collect();
    for _ in 0..random.usize(1..5) {
        let start = random.usize(..bytes.len());
        let end = bytes.len().min(start + random.usize(..3));
        let replacement: Vec<u8> = match random.bool() {
            true => random.choice(TOKENS).unwrap().into(),
            false => (0..random.choice([0, 1, 1, 300]).unwrap()).map(|_| random.u8(..)).collect(),
        };
        bytes.splice(start..end, replacement);
    }
    bytes
}

#[test]
fn seeded_garbage_on_both_ports_harms_nobody() {
    let for_web = [
        post("/api/publish/a", JSON_TYPE, r#"{"a":["\u00e9",1]}"#),
        post("/api/publish", "Expect: 100-continue\r\n", r#"[{"pub":"a","b":1,"from":"b"}]"#),
        (head("POST /api/publish/a", CHUNKED) + "2;a\r\nhi\r\n0\r\nA: b\r\n\r\n").into(),
        head("GET /sse?topic=a.*&topic=%61", "Origin: http://localhost\r\n").into(),
    ];
    let for_redis = [
        bulks(&["PUBLISH", "a", "hello"]),
        bulks(&["PSUBSCRIBE", "[^a-c]*\\?", "a*"]),
        b"HELLO 3 SETNAME a\r\nSUBSCRIBE a 'b' \"\\x41\"\r\nPUBSUB CHANNELS *\r\n".into(),
        b"MULTI\nSUBSCRIBE a\nPUBLISH a b\nHELLO 2\nPUBSUB NUMSUB a\nEXEC\n".into(),
        b"CLIENT REPLY SKIP\nSPUBLISH a b\nSSUBSCRIBE a\nUNSUBSCRIBE\nRESET\n".into(),
    ];
    let server = TestServer::start();
    let (mut room, mut events) = (server.connect("/room/calm"), server.follow("topic=calm"));
    let mut publisher = server.redis();
    for seed in 0..600 {
        // Captured, so it is seen only on a failure, where the last line tells the seed.
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        for address in [server.address(), server.redis_address()] {
            let is_for_web = (address == server.address()) != (random.u8(..10) == 0);
            let mut wire = Wire::open(address);
            wire.write(damage(if is_for_web { &for_web } else { &for_redis }, &mut random));
            wire.end_output();
            wire.read_to_end();
        }
        publisher.publish("calm", format!("[{seed}]"));
        room.expect(format!("[{seed}]"));
        events.expect(command::delivery("calm", format!("[{seed}]")));
    }
    drop((room, events, publisher));
    server.wait_for_sockets(0);
    wait_until("all to be given back", || {
        let stats = server.stats();
        stats.held_bytes == 0 && !stats.has_subscriptions
    });
}
