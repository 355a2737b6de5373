//! The JSON protocol's commands, patterns and errors.

use serde_json::json;

use crate::support::command::*;
use crate::support::*;

#[test]
fn a_command_is_answered_with_its_id_as_written_and_not_at_all_without_one() {
    let server = TestServer::start();
    let mut client = server.connect("/ws");
    for id in ["0", "-1.50", "123456789012345678901234567890", r#""a\"\u00e9""#] {
        client.send(format!(r#" {{ "ping" : true, "id" : {id} }} "#));
        client.expect(format!(r#"{{"id":{id}}}"#));
    }
    client.send_all([r#"{"sub":"a"}"#, r#"{"b":1,"pub":"a"}"#, r#"{"unsub":"a"}"#]);
    client.expect_nothing_more();
}

#[test]
fn a_bad_command_gets_an_error_that_names_the_fault_and_has_no_effect() {
    let server = TestServer::start();
    let (mut client, mut watcher) = (server.connect("/ws"), server.subscriber(">"));
    for (command, named) in [
        (r#"{"id":7,"pub":"a","b":[1,}"#, "malformed JSON"),
        (r#"{"id":7,"pub":"a","b":1} x"#, "malformed JSON"),
        (r#"{"id":7,"pub":"a","b":1,"colour":2}"#, "colour"),
        (r#"{"id":7,"pub":"a","b":1,"from":"ann"}"#, "from"),
        (r#"{"id":7,"pub":"a","pub":"b","b":1}"#, "repeated"),
        (r#"{"id":7,"pub":"a"}"#, "body"),
        (r#"{"id":7,"sub":"a","unsub":"a"}"#, "exactly one"),
        (r#"{"id":7}"#, "exactly one"),
        (r#"{"id":7,"sub":5}"#, "string"),
        (r#"{"id":7,"sub":"a.>.b"}"#, "a.>.b"),
        (r#"{"id":7,"unsub":"a.>.b"}"#, "a.>.b"),
        (r#"{"id":7,"sub":""}"#, "empty"),
        (r#"{"id":7,"pub":"","b":1}"#, "empty"),
        (r#"{"id":7,"pub":"a.*","b":1}"#, "a.*"),
        (r#"{"id":7,"pub":"a.>","b":1}"#, "a.>"),
        (r#"{"id":7,"pub":"$sys.a","b":1}"#, "$sys.a"),
        (r#"{"id":7,"pub":"\u0024sys","b":1}"#, "reserved"),
        (r#"{"id":7,"pub":"\ud800","b":1}"#, "surrogate"),
    ] {
        client.send(command);
        assert_eq!(client.expect_error("bad_request", named)["id"], 7, "{command}");
    }
    for (command, named) in
        [("", "JSON"), ("hello", "JSON"), ("[]", "JSON"), (r#"{"id":{},"ping":true}"#, "id")]
    {
        client.send(command);
        assert_eq!(client.expect_error("bad_request", named).get("id"), None, "{command}");
    }
    client.publish("a", "0");
    watcher.expect(delivery("a", 0));
}

#[test]
fn a_star_matches_one_segment_and_an_arrow_one_or_more() {
    let server = TestServer::start();
    let mut subscribers = [
        ("a", &["a"][..]),
        ("*", &["a", "ab"]),
        ("a.*", &["a.b"]),
        ("*.b", &["a.b", "x.b"]),
        ("a.>", &["a.b", "a.b.c"]),
        ("a*", &[]),
    ]
    .map(|(pattern, topics)| (server.subscriber(pattern), topics));
    let mut publisher = server.connect("/ws");
    for topic in ["a", "ab", "a.b", "a.b.c", "x.b", "A.B"] {
        publisher.publish(topic, "1");
    }
    for (subscriber, topics) in &mut subscribers {
        topics.iter().for_each(|topic| subscriber.expect(delivery(topic, 1)));
        subscriber.expect_nothing_more();
    }
}

#[test]
fn overlapping_patterns_deliver_once_for_as_long_as_one_is_left() {
    let server = TestServer::start();
    let (mut subscriber, mut publisher) = (server.subscriber("a.b"), server.connect("/ws"));
    let patterns = ["a.b", "a.*", "*.b", "a.>", ">"];
    patterns.iter().for_each(|pattern| subscriber.subscribe(pattern));
    for (id, pattern) in patterns.iter().enumerate() {
        publisher.publish("a.b", &id.to_string());
        subscriber.send(unsubscribe(id, pattern));
        subscriber.expect(delivery("a.b", id));
        subscriber.expect(acknowledgement(id));
    }
    publisher.publish("a.b", "null");
    subscriber.expect_nothing_more();
}

#[test]
fn from_is_the_name_that_the_sender_connected_with() {
    let server = TestServer::start();
    let mut subscriber = server.subscriber("café");
    server.connect("/ws?client=ann").publish("café", "1");
    subscriber.expect(r#"{"t":"café","from":"ann","b":1}"#);
    server.connect("/ws").publish(r"caf\u00e9", "2");
    subscriber.expect(r#"{"t":"café","b":2}"#);
    server.connect("/room/caf%C3%A9?client=b%22o%5Cb%0A").send("3");
    assert_eq!(subscriber.json(), json!({"t": "café", "from": "b\"o\\b\n", "b": "3"}));
}

#[test]
fn a_sender_gets_its_own_messages_only_with_echo() {
    let server = TestServer::start();
    for (query, is_echoed) in [("", false), ("?echo=0", false), ("?echo=1", true)] {
        let mut member = server.connect(&format!("/room/a{query}"));
        let mut client = server.connect(&format!("/ws{query}"));
        client.subscribe("b");
        member.send("mine");
        client.send(publish("b", 1));
        if is_echoed {
            member.expect("mine");
            client.expect(delivery("b", 1));
        }
        member.expect_nothing_more();
        client.expect_nothing_more();
    }
}

#[test]
fn on_a_packed_connection_every_item_follows_a_separator() {
    let server = TestServer::start();
    let mut client = server.connect("/ws?pack=1&echo=1");
    client.send(subscribe(1, "a"));
    client.expect("\x1E{\"id\":1}");
    client.send("nonsense");
    assert!(client.text().starts_with("\x1E{\"error\":"));

    client.send_all((0..500).map(|number| publish("a", number)).chain([unsubscribe(2, "a")]));
    let expected = (0..500).map(|number| delivery("a", number)).chain([acknowledgement(2)]);
    let (mut items, mut packs) = (Vec::new(), 0);
    while items.len() <= 500 {
        let pack = client.text();
        let pack = pack.strip_prefix('\x1E').expect("a pack begins with an item");
        items.extend(pack.split('\x1E').map(String::from));
        packs += 1;
    }
    assert_eq!(items, expected.collect::<Vec<_>>());
    assert!(packs < 50, "one write came back as {packs} packs");
}
