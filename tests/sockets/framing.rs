//! Frames that are split, fragmented, illegal or random.

use tungstenite::Message;

use crate::support::frame::{BINARY, CLOSE, CONTINUATION, FINAL, PING, TEXT};
use crate::support::*;

fn after_upgrade(frames: &[Vec<u8>]) -> Vec<u8> {
    [upgrade_request("/room/a?echo=1", "").into_bytes(), frames.concat()].concat()
}

#[test]
fn a_close_frame_is_answered_at_every_split() {
    at_every_split(&after_upgrade(&[frame::text("last"), frame::close(1000)]), |wire| {
        let mut client = Client::after_request(wire).unwrap();
        client.expect("last");
        client.expect_close(1000);
    });
}

#[test]
fn fragments_may_cut_a_character_and_surround_a_ping_at_every_split() {
    let text = "né 🎺 ".repeat(20);
    let (start, rest) = text.as_bytes().split_at(6);
    let input = after_upgrade(&[
        frame::raw(TEXT, start),
        frame::ping("between"),
        frame::raw(CONTINUATION, ""),
        frame::raw(FINAL | CONTINUATION, rest),
    ]);
    at_every_split(&input, |wire| {
        let mut client = Client::after_request(wire).unwrap();
        assert_eq!(client.receive(), Frame::Pong("between".into()));
        client.expect(&text);
    });
}

#[test]
fn a_header_that_claims_exabytes_is_too_big_at_every_split() {
    at_every_split(&after_upgrade(&[frame::header(FINAL | BINARY, 1 << 62)]), |wire| {
        Client::after_request(wire).unwrap().expect_close(1009);
    });
}

#[test]
fn a_claimed_length_takes_no_memory_until_its_bytes_arrive() {
    let server = TestServer::with(|config| config.max_message = 256 * MIB);
    let mut client = server.connect("/room/a");
    client.wire.write([frame::header(FINAL | BINARY, 200 * MIB as u64), vec![0; 100]].concat());
    wait_until("the input to be held", || server.stats().held_bytes > 0);
    assert!(server.stats().pool_bytes < MIB, "{:?}", server.stats());
}

#[test]
fn the_sender_of_an_oversized_message_sees_1009_though_it_keeps_sending() {
    let server = TestServer::start();
    let mut client = server.connect("/room/a");
    // More than the kernel buffers, so the write ends only if the server goes on reading.
    client.send(numbered(0, 24 * MIB));
    client.expect_close(1009);
}

#[test]
fn a_violation_closes_that_connection_alone_with_its_code() {
    let server = TestServer::start();
    let mut bystander = server.connect("/room/a");
    let violations = [
        ("no mask", vec![FINAL | TEXT, 1, b'x'], 1002),
        ("reserved bit", frame::raw(FINAL | 0x40 | TEXT, "x"), 1002),
        ("unknown opcode", frame::raw(FINAL | 3, "x"), 1002),
        ("unknown control opcode", frame::raw(FINAL | 11, ""), 1002),
        ("fragmented ping", frame::raw(PING, "x"), 1002),
        ("long ping", frame::ping([0; 126]), 1002),
        ("stray continuation", frame::raw(FINAL | CONTINUATION, "x"), 1002),
        ("nested message", [frame::raw(TEXT, "x"), frame::text("y")].concat(), 1002),
        ("half a close code", frame::raw(FINAL | CLOSE, [3]), 1002),
        ("reserved close code", frame::close(1005), 1002),
        ("close reason not UTF-8", frame::raw(FINAL | CLOSE, [3, 232, 0xFF]), 1007),
        ("text not UTF-8", frame::text([b'x', 0xFF]), 1007),
        ("encoded surrogate", frame::text([0xED, 0xA0, 0x80]), 1007),
        ("unfinished character", frame::text([0xE2, 0x82]), 1007),
        ("bad first fragment", frame::raw(TEXT, [0xFF]), 1007),
    ];
    for (name, bytes, code) in &violations {
        println!("{name}");
        let mut client = server.connect("/room/a");
        client.wire.write([&frame::text(name)[..], bytes, &frame::text("too late")].concat());
        client.expect_close(*code);
        bystander.expect(*name);
        bystander.expect_nothing_more();
    }
    server.wait_for_closes("protocol_error", violations.len() as u64);
}

#[test]
fn tungstenite_exchanges_every_form_of_length_and_closes_cleanly() {
    let server = TestServer::start();
    let url = format!("{}/room/a?echo=1", server.url());
    let (mut socket, _) = tungstenite::client(url, server.wire().into_stream()).unwrap();
    for len in [0, 1, 125, 126, 127, 65_535, 65_536, MIB] {
        for message in [Message::text(numbered(len, len)), Message::binary(vec![0xFF; len])] {
            socket.send(message.clone()).unwrap();
            assert!(socket.read().unwrap() == message, "{len} bytes came back changed");
        }
    }
    socket.send(Message::Ping("there?".into())).unwrap();
    assert_eq!(socket.read().unwrap(), Message::Pong("there?".into()));
    socket.close(None).unwrap();
    assert_eq!(socket.read().unwrap(), Message::Close(None));
    assert!(matches!(socket.read(), Err(tungstenite::Error::ConnectionClosed)));
}

#[test]
fn random_garbage_never_takes_the_server_down_or_leaves_anything_behind() {
    let server = TestServer::start();
    let mut bystander = server.subscriber("a.>");
    for seed in 0..1500 {
        println!("seed {seed}");
        let mut wire = server.wire();
        wire.write(garbage(&mut fastrand::Rng::with_seed(seed)));
        wire.end_output();
        wire.read_to_end();
    }
    server.connect("/ws").publish("a.end", "true");
    // Some garbage is a valid publish, and what that delivers must be valid too.
    while bystander.json()["t"] != "a.end" {}
    assert!(server.closes("refused") > 50 && server.closes("protocol_error") > 50);

    drop(bystander);
    server.wait_for_sockets(0);
    wait_until("all to be released", || {
        let stats = server.stats();
        stats.held_bytes == 0 && !stats.has_subscriptions
    });
}

/// Valid input that is damaged at one layer, since pure noise would never pass the first.
fn garbage(random: &mut fastrand::Rng) -> Vec<u8> {
    let targets = ["/ws?echo=1", "/ws?pack=1&echo=1&client=%22", "/room/a.b", "/room/a.c?pack=1"];
    let mut request = upgrade_request(random.choice(targets).unwrap(), "").into_bytes();
    let commands = [
        command::subscribe(1, "a.*"),
        command::unsubscribe(2, "a.*"),
        command::publish("a.b", r#"{"k":[1,-2.5,"\u00e9\n",null,{}]}"#),
    ];
    let layer = random.u8(..4);
    let mut frames = Vec::new();
    for _ in 0..random.usize(1..12) {
        let mut payload = random.choice(&commands).unwrap().clone().into_bytes();
        if random.bool() {
            damage(&mut payload, random);
        }
        frames.extend(frame::binary(payload));
    }
    match layer {
        0 => damage(&mut request, random),
        1 => damage(&mut frames, random),
        2 => frames.extend((0..random.usize(..2000)).map(|_| random.u8(..))),
        _ => {}
    }
    [request, frames].concat()
}

fn damage(bytes: &mut Vec<u8>, random: &mut fastrand::Rng) {
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..bytes.len());
        match random.u8(..4) {
            0 => bytes[at] = random.u8(..),
            1 => bytes[at] ^= 1 << random.u8(..8),
            2 => bytes.insert(at, *random.choice(b"\"\\{}[],:\r\n\0").unwrap()),
            _ => bytes.truncate(at + 1),
        }
    }
}
