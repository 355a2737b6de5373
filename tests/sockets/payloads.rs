//! What each kind of subscriber gets for each kind of payload, and the options of rooms.

use serde_json::json;

use crate::support::command::*;
use crate::support::*;

/// Publishes `sent` on `target`, and returns what a JSON subscriber and a room member get.
fn deliveries(server: &TestServer, target: &str, sent: Vec<u8>) -> (String, Frame) {
    let (mut subscriber, mut member) = (server.subscriber("a"), server.connect("/room/a"));
    let mut publisher = server.connect(target);
    publisher.wire.write(sent);
    publisher.expect_nothing_more();
    let received = (subscriber.text(), member.receive());
    subscriber.expect_nothing_more();
    member.expect_nothing_more();
    received
}

#[test]
fn a_json_string_is_untouched_for_subscribers_and_its_content_for_rooms() {
    let server = TestServer::start();
    for (body, content) in [
        (r#""""#, ""),
        (r#""plain é""#, "plain é"),
        (r#""\u0041\/\n\"\\\u0000\ud83c\udfba""#, "A/\n\"\\\0🎺"),
        (r#""{\"a\":1}""#, r#"{"a":1}"#),
    ] {
        let received = deliveries(&server, "/ws", frame::text(publish("a", body)));
        assert_eq!(received, (delivery("a", body), Frame::Text(content.into())));
    }
}

#[test]
fn other_json_is_forwarded_byte_for_byte() {
    let server = TestServer::start();
    // A parser that rebuilt these would change each of the last four.
    for body in
        ["null", "true", "1.10E+400", "-0", "[ 1 ,\r\n\t2.0 ]", r#"{"z":1, "a":"\u0041","z":3}"#]
    {
        let received = deliveries(&server, "/ws", frame::text(publish("a", body)));
        assert_eq!(received, (delivery("a", body), Frame::Text(body.into())));
    }
}

#[test]
fn text_or_bytes_that_are_an_object_or_array_become_that_value() {
    let server = TestServer::start();
    for payload in [r#"{"z": 1.0,"a":[]}"#, "[]", " [1, 2]\n"] {
        let value = delivery("a", payload.trim());
        let received = deliveries(&server, "/room/a", frame::text(payload));
        assert_eq!(received, (value.clone(), Frame::Text(payload.into())));
        let received = deliveries(&server, "/room/a", frame::binary(payload));
        assert_eq!(received, (value, Frame::Binary(payload.into())));
    }
}

#[test]
fn other_utf_8_becomes_a_string() {
    let server = TestServer::start();
    for payload in ["", "é 🎺", "42", "null", "\"a\"", "{broken", "{},\"t\":\"b\"", "\0\x1E\\\n"]
    {
        for (sent, expected) in [
            (frame::text(payload), Frame::Text(payload.into())),
            (frame::binary(payload), Frame::Binary(payload.into())),
        ] {
            let (delivered, in_room) = deliveries(&server, "/room/a", sent);
            let delivered: serde_json::Value = serde_json::from_str(&delivered).unwrap();
            assert_eq!((delivered, in_room), (json!({"t": "a", "b": payload}), expected));
        }
    }
}

#[test]
fn other_bytes_become_base64_and_stay_binary_in_a_room() {
    let server = TestServer::start();
    for (payload, base64) in
        [(&b"\xFF"[..], "/w=="), (b"\xFB\xFF\0", "+/8A"), (b"[\"\xFF\"]", "WyL/Il0=")]
    {
        let expected = format!(r#"{{"t":"a","b64":"{base64}"}}"#);
        let received = deliveries(&server, "/room/a", frame::binary(payload));
        assert_eq!(received, (expected, Frame::Binary(payload.into())));
    }
}

#[test]
fn a_lone_surrogate_escape_never_becomes_text_that_a_browser_would_refuse() {
    let server = TestServer::start();
    for (body, content) in [(r#""a\ud800b""#, "a\u{FFFD}b"), (r#""\udc00""#, "\u{FFFD}")] {
        let received = deliveries(&server, "/ws", frame::text(publish("a", body)));
        assert_eq!(received, (delivery("a", body), Frame::Text(content.into())));
    }
}

#[test]
fn no_payload_can_forge_a_separator_in_a_pack() {
    let server = TestServer::start();
    let mut packed = server.connect("/ws?pack=1");
    packed.send(subscribe(1, "a"));
    packed.text();
    let mut publisher = server.connect("/room/a?client=%1E");
    for payload in ["\x1E{\"id\":1}", "[\"\x1E\"]", "[]\x1E[]"] {
        publisher.send(payload);
        assert_eq!(packed.text().rfind('\x1E'), Some(0), "{payload:?}");
    }
}

#[test]
fn a_packed_room_joins_payloads_but_keeps_bytes_out_of_text() {
    let server = TestServer::start();
    let (mut packed, mut plain) = (server.connect("/room/a?pack=1"), server.connect("/room/a"));
    let mut publisher = server.connect("/room/a");
    publisher
        .wire
        .write([frame::texts(["a", "b"]), frame::binary([0xFF]), frame::text("c")].concat());
    assert_eq!(packed.joined_text(2), "ab");
    plain.expect("a");
    plain.expect("b");
    for member in [&mut packed, &mut plain] {
        assert_eq!(member.receive(), Frame::Binary(vec![0xFF]));
        member.expect("c");
    }
}

#[test]
fn any_other_path_is_a_packed_member_of_the_default_room() {
    let server = TestServer::with(|config| config.default_room = Some("lobby".into()));
    let mut members = ["/", "/some/path?x=1"].map(|target| server.connect(target));
    let mut json_client = server.connect("/ws");
    json_client.send_all((0..100).map(|_| publish("lobby", r#""x""#)));
    for member in &mut members {
        let first = member.text();
        assert!(first.len() > 1, "messages of one write are packed");
        assert_eq!(member.joined_text(100 - first.len()) + &first, "x".repeat(100));
    }
    json_client.subscribe("lobby");
    members[0].send("hello");
    json_client.expect(delivery("lobby", r#""hello""#));
    for target in ["/api/x", "/ws/x"] {
        assert_eq!(server.ask(upgrade_request(target, "")).status, 404, "{target}");
    }
}

#[test]
fn the_greeting_is_a_message_of_its_own_for_room_members_only() {
    let server = TestServer::with(|config| {
        config.default_room = Some("lobby".into());
        config.greeting = Some("welcome".into());
    });
    for target in ["/room/a?echo=1", "/room/b?echo=1&pack=1", "/?echo=1"] {
        // In one write, so that the greeting and the echo are due in the same flush.
        let mut wire = server.wire();
        wire.write([upgrade_request(target, "").into_bytes(), frame::text("first")].concat());
        let mut member = Client::after_request(wire).unwrap();
        member.expect("welcome");
        member.expect("first");
    }
    server.connect("/ws").expect_nothing_more();
}
