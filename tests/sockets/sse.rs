//! Server-sent events.

use std::time::Duration;

use crate::support::command::delivery;
use crate::support::http::head;
use crate::support::*;

/// A stream is chunked in the first and not in the second.
const VERSIONS: [&str; 2] = ["HTTP/1.1", "HTTP/1.0"];

fn follow(mut wire: Wire, version: &str) -> EventStream {
    wire.write(format!("GET /sse?topic=t {version}\r\nHost: localhost\r\n\r\n"));
    EventStream::after_request(wire)
}

fn last_event(code: u16, reason: &str) -> String {
    format!("event: close\ndata: {{\"event\":\"close\",\"code\":{code},\"reason\":\"{reason}\"}}")
}

#[test]
fn the_headers_keep_proxies_from_holding_events_back() {
    let server = TestServer::start();
    for (version, coding) in VERSIONS.into_iter().zip([Some("chunked"), None]) {
        let head = follow(server.wire(), version).head;
        assert!(head.header("content-type").unwrap().starts_with("text/event-stream"));
        assert!(head.header("cache-control").unwrap().contains("no-cache"));
        assert_eq!(head.header("x-accel-buffering"), Some("no"));
        assert_eq!(
            (head.header("transfer-encoding"), head.header("content-length")),
            (coding, None)
        );
    }
}

#[test]
fn a_stream_follows_each_topic_once_even_after_another_request_at_every_split() {
    let server = TestServer::with_one_core();
    let mut publisher = server.connect("/ws");
    let query = "topic=a.*&other=c&topic=a.%3E&topic=%C3%A9&topic=a.*";
    let requests = head("GET /healthz", "") + &head(&format!("GET /sse?{query}"), "");
    server.at_every_split(server.address(), requests.as_bytes(), |mut wire| {
        assert_eq!(wire.response().status, 200);
        let mut events = EventStream::after_request(wire);
        ["a.b", "c", "é", "a.b.c"].into_iter().for_each(|topic| publisher.publish(topic, "1"));
        ["a.b", "é", "a.b.c"].into_iter().for_each(|topic| events.expect(delivery(topic, 1)));
    });
}

#[test]
fn a_bad_list_of_topics_is_refused_and_leaves_no_subscription() {
    let server = TestServer::with(|config| config.max_subscriptions = 2);
    for (query, named) in [
        ("", "topic="),
        ("topic=a&topic=", "empty"),
        ("topic=a&topic=b&topic=c", "2 subscriptions"),
    ] {
        let mut wire = server.wire();
        wire.write(head(&format!("GET /sse?{query}"), ""));
        wire.response().expect_refusal(400, named);
        assert_eq!(server.redis().publish("a", "x"), 0);
        wire.expect_end();
    }
}

#[test]
fn line_breaks_cannot_end_an_event() {
    let server = TestServer::start();
    let streams = VERSIONS.map(|version| follow(server.wire(), version));
    server.connect("/ws?client=a%0A%0Ab").publish("t", "[\r\n\"\\n\",\n\n\r1]");
    for mut events in streams {
        events.expect(r#"{"t":"t","from":"a\n\nb","b":[  "\n",   1]}"#);
    }
}

#[test]
fn a_quiet_stream_gets_comments_and_need_not_answer_them() {
    let short = Duration::from_millis(30);
    let server = TestServer::with(|config| {
        (config.ping_interval, config.ping_timeout) = (short, short);
    });
    for version in VERSIONS {
        let mut events = follow(server.wire(), version);
        (0..6).for_each(|_| assert!(events.block().starts_with(':')));
        server.redis().publish("t", "[]");
        events.expect(delivery("t", "[]"));
    }
}

#[test]
fn a_slow_consumer_gets_whole_events_with_no_gap_and_then_the_reason() {
    for version in VERSIONS {
        let server = TestServer::with_small_backlogs();
        let mut events = follow(Wire::open_narrow(server.address()), version);
        let published = server.publish_until_a_consumer_is_slow("t", 10 * KIB);
        let event = |number| format!(r#"data: {{"t":"t","b":"{}"}}"#, numbered(number, 10 * KIB));
        let first_other =
            (0..published).find_map(|n| Some(events.event()).filter(|got| *got != event(n)));
        assert_eq!(first_other, Some(last_event(4008, "slow consumer")));
        events.expect_end();
    }
}

#[test]
fn stopping_delivers_what_is_owed_and_then_the_reason() {
    let server = TestServer::start();
    let streams = VERSIONS.map(|version| follow(server.wire(), version));
    let mut subscriber = server.redis();
    subscriber.change("subscribe", "t", 1);
    server.redis().publish("t", "[]");
    drop(server);
    for mut events in streams {
        events.expect(delivery("t", "[]"));
        assert_eq!(events.event(), last_event(1012, "server is stopping"));
        events.expect_end();
    }
    subscriber.expect_message("t", "[]");
    subscriber.expect_farewell("server is stopping");
}
