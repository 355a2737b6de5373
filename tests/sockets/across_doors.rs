//! Every door shares one set of topics, and gets each payload in its own form.

use crate::support::command::delivery;
use crate::support::http::{JSON_TYPE, post};
use crate::support::redis::bulks;
use crate::support::*;

/// JSON as it is published, and what room and Redis subscribers get.
const JSON_ROWS: [(&str, &str); 8] = [
    (r#""a\u00e9\ud83d\ude00\r\n\"""#, "aé😀\r\n\""),
    (r#""""#, ""),
    (r#""{\"a\":1}""#, r#"{"a":1}"#),
    ("1.50e+3", "1.50e+3"),
    ("12345678901234567890123", "12345678901234567890123"),
    ("null", "null"),
    (r#"[ true, "\u0041" ]"#, r#"[ true, "\u0041" ]"#),
    ("{\r\n\n\"a\":\r1}", "{\r\n\n\"a\":\r1}"),
];

/// Text or bytes as they are published, and the member that JSON and SSE subscribers get.
const RAW_ROWS: [(&[u8], &str); 10] = [
    (b"{\"a\":\n\n1.0}", "\"b\":{\"a\":\n\n1.0}"),
    (b"[1, 2]", r#""b":[1, 2]"#),
    (b"42", r#""b":"42""#),
    (br#""quoted""#, r#""b":"\"quoted\"""#),
    (br#"{"a":1},"t":{}"#, r#""b":"{\"a\":1},\"t\":{}""#),
    (b"", r#""b":"""#),
    ("é\n\ndata: x\r\n0\r\n\r\n".as_bytes(), r#""b":"é\n\ndata: x\r\n0\r\n\r\n""#),
    (b"\0\x1E", r#""b":"\u0000\u001e""#),
    (b"\xFF\0\r\n", r#""b64":"/wANCg==""#),
    (b"[\"\xFF\"]", r#""b64":"WyL/Il0=""#),
];

/// A subscriber to the topic `t` on every door.
struct Audience {
    json: Client,
    room: Client,
    events: EventStream,
    channel: Redis,
    glob: Redis,
}

impl Audience {
    fn gather(server: &TestServer) -> Self {
        let (mut channel, mut glob) = (server.redis(), server.redis());
        channel.change("subscribe", "t", 1);
        glob.change("psubscribe", "t*", 1);
        let (json, room) = (server.subscriber("t"), server.connect("/room/t"));
        Self { json, room, events: server.follow("topic=t"), channel, glob }
    }

    fn expect(&mut self, member: &str, plain: &[u8], stays_binary: bool) {
        let json = format!(r#"{{"t":"t",{member}}}"#);
        self.events.expect(json.replace(['\r', '\n'], " "));
        self.json.expect(json);
        let text = String::from_utf8(plain.into()).ok().filter(|_| !stays_binary);
        assert_eq!(self.room.receive(), text.map_or(Frame::Binary(plain.into()), Frame::Text));
        self.channel.expect_message("t", plain);
        self.glob.wire.expect(bulks(&[b"pmessage", &b"t*"[..], b"t", plain]));
    }
}

#[test]
fn json_from_any_door_reaches_every_door_as_specified() {
    let server = TestServer::start();
    let (mut audience, mut publisher) = (Audience::gather(&server), server.connect("/ws"));
    for (json, plain) in JSON_ROWS {
        let item = command::publish("t", json);
        publisher.publish("t", json);
        server.ask(post("/api/publish/t", JSON_TYPE, json)).expect_published(1);
        server.ask(post("/api/publish", "", &item)).expect_published(1);
        server.ask(post("/api/publish", JSON_TYPE, format!("[{item}]"))).expect_published(1);
        (0..4).for_each(|_| audience.expect(&format!(r#""b":{json}"#), plain.as_bytes(), false));
    }
}

#[test]
fn text_and_bytes_from_any_door_reach_every_door_as_specified() {
    let server = TestServer::start();
    let mut audience = Audience::gather(&server);
    let (mut redis, mut speaker) = (server.redis(), server.connect("/room/t"));
    for (bytes, member) in RAW_ROWS {
        redis.publish("t", bytes);
        audience.expect(member, bytes, false);
        for media_type in ["text/plain", "application/octet-stream"] {
            let header = format!("Content-Type: {media_type}\r\n");
            server.ask(post("/api/publish/t", &header, bytes)).expect_published(1);
            audience.expect(member, bytes, false);
        }
        speaker.wire.write(frame::binary(bytes));
        audience.expect(member, bytes, true);
        if str::from_utf8(bytes).is_ok() {
            speaker.send(bytes);
            audience.expect(member, bytes, false);
        }
    }
}

#[test]
fn a_channel_that_is_not_utf8_reaches_redis_subscribers_only() {
    let server = TestServer::start();
    let (mut json, mut events) = (server.subscriber(">"), server.follow("topic=*"));
    let (mut subscriber, mut publisher) = (server.redis(), server.redis());
    subscriber.change("subscribe", b"a\xFF", 1);
    subscriber.change("psubscribe", "a?", 2);

    assert_eq!(publisher.publish(b"a\xFF", "hidden"), 2);
    subscriber.expect_message(b"a\xFF", "hidden");
    subscriber.wire.expect(bulks(&[&b"pmessage"[..], b"a?", b"a\xFF", b"hidden"]));
    assert_eq!(publisher.publish("next", "seen"), 2);
    json.expect(delivery("next", r#""seen""#));
    events.expect(delivery("next", r#""seen""#));
}

#[test]
fn a_redis_channel_is_literal_even_if_it_looks_like_a_pattern() {
    let server = TestServer::start();
    let (mut subscriber, mut publisher) = (server.redis(), server.redis());
    subscriber.change("subscribe", "a.*", 1);
    assert_eq!((publisher.publish("a.b", "no"), publisher.publish("a.*", "yes")), (0, 1));
    subscriber.expect_message("a.*", "yes");
}

#[test]
fn publish_and_pubsub_count_subscribers_on_every_core_and_door() {
    let server = TestServer::with(|config| config.cores = Some(3));
    let mut audiences: Vec<_> = (0..3).map(|_| Audience::gather(&server)).collect();
    let mut shard = server.redis();
    shard.change("ssubscribe", "t", 1);
    let mut askers = [(); 3].map(|()| server.redis());
    for asker in &mut askers {
        assert_eq!(["t", "tu", "u"].map(|channel| asker.publish(channel, "x")), [15, 3, 0]);
        asker.call("SPUBLISH t x", ":1\r\n");
        asker.call("PUBSUB NUMSUB t u", "*4\r\n$1\r\nt\r\n:12\r\n$1\r\nu\r\n:0\r\n");
        asker.call("PUBSUB SHARDNUMSUB t", "*2\r\n$1\r\nt\r\n:1\r\n");
        asker.call("PUBSUB NUMPAT", ":1\r\n");
        asker.call("PUBSUB CHANNELS", bulks(&["t"]));
        asker.call("PUBSUB CHANNELS u*", "*0\r\n");
    }

    let [asker, ..] = &mut askers;
    let mut wildcard = server.subscriber("*");
    assert_eq!(asker.publish("t", "x"), 16);
    asker.call("PUBSUB NUMPAT", ":2\r\n");
    wildcard.expect(delivery("t", r#""x""#));
    wildcard.send(command::unsubscribe(1, "*"));
    wildcard.expect(command::acknowledgement(1));
    assert_eq!(asker.publish("t", "x"), 15);

    audiences.clear();
    wait_until("those who left to be uncounted", || asker.publish("t", "x") == 0);
    asker.call("PUBSUB NUMPAT", ":0\r\n");
    asker.call("PUBSUB CHANNELS", "*0\r\n");
    asker.call("PUBSUB SHARDCHANNELS", bulks(&["t"]));
}
