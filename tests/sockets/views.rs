//! Subscriptions with `where` and `select`, and MessagePack payloads.

use serde_json::json;

use crate::support::command::{acknowledgement, delivery, publish};
use crate::support::http::{MSGPACK_TYPE, head, post};
use crate::support::{Cluster, Endpoint, KIB, MIB, Program, TestServer, wait_until};

const ERRORS: &str = r#""where":{"level":"error"}"#;
const ERROR: &str = r#"{"level":"error","n":1}"#;
/// The same as [`ERROR`].
const PACKED_ERROR: &[u8] = b"\x82\xA5level\xA5error\xA1n\x01";

fn viewed(topic: &str, view: u64, body: impl std::fmt::Display) -> String {
    format!(r#"{{"t":"{topic}","view":{view},"b":{body}}}"#)
}

#[test]
fn a_view_is_apart_from_a_plain_subscription_and_ends_by_its_number() {
    let server = TestServer::start();
    let (mut reader, mut publisher) = (server.subscriber("logs.>"), server.connect("/ws"));
    let view = reader.view("logs.>", ERRORS);
    assert_eq!(reader.view("logs.a", ERRORS), view, "it arrives once for both patterns");
    publisher.send_all([publish("logs.a", 7), publish("logs.a", ERROR)]);
    for expected in
        [delivery("logs.a", 7), delivery("logs.a", ERROR), viewed("logs.a", view, ERROR)]
    {
        reader.expect(expected);
    }

    reader.send(r#"{"id":1,"unsub":"logs.>"}"#);
    reader.expect(acknowledgement(1));
    publisher.publish("logs.b", ERROR);
    reader.expect(viewed("logs.b", view, ERROR));
    reader.publish("logs.b", ERROR);
    reader.send(json!({ "id": 2, "unsub": "logs.>", "view": view }).to_string());
    reader.expect(acknowledgement(2));
    publisher.publish("logs.b", ERROR);
    reader.expect_nothing_more();
    drop(reader);
    wait_until("the view to go", || server.stats().views == 0);
}

#[test]
fn one_filter_serves_every_kind_of_payload_on_every_worker() {
    let cluster = Cluster::start();
    let (near, far) = (cluster.worker(), cluster.worker());
    let mut readers = [near.connect("/ws"), far.connect("/ws")];
    let views =
        readers.each_mut().map(|reader| reader.view("t", &format!(r#"{ERRORS},"select":["n"]"#)));
    let mut stream = near.follow("topic=t&where=%7B%22level%22:%22error%22%7D&select=n");

    near.connect("/ws").publish("t", ERROR);
    near.ask(post("/api/publish/t", MSGPACK_TYPE, PACKED_ERROR)).expect_published(1);
    for payload in
        [ERROR.as_bytes(), b"error", b"{\"level\":\"error\"", b"{\"level\":\"error\",\"\xFF\":0}"]
    {
        near.redis().publish("t", payload);
    }
    near.connect("/ws").publish("t", r#"{"n":2,"level":"error"}"#);
    for body in [r#"{"n":1}"#, r#"{"n":1}"#, r#"{"n":1}"#, r#"{"n":2}"#] {
        stream.expect(viewed("t", views[0], body));
        readers
            .iter_mut()
            .zip(views)
            .for_each(|(reader, view)| reader.expect(viewed("t", view, body)));
    }
}

#[test]
fn a_thousand_subscribers_of_equal_views_share_one_number_and_one_filtering() {
    let server = TestServer::with_one_core();
    let spellings =
        [r#""where":{"a":1,"b":2}"#, r#""where":{ "b":{"$eq":2.0}, "\u0061":1 },"select":null"#];
    let mut readers: Vec<_> = (0..1000).map(|_| server.connect("/ws")).collect();
    for (index, reader) in readers.iter_mut().enumerate() {
        assert_eq!(reader.view(["t", "*", ">"][index % 3], spellings[index % 2]), 1);
    }
    let mut publisher = server.connect("/ws");
    publisher.send_all((0..100).map(|b| publish("t", json!({ "a": 1, "b": b }))));
    readers.iter_mut().for_each(|reader| reader.expect(viewed("t", 1, r#"{"a":1,"b":2}"#)));
    (0..2).for_each(|_| publisher.expect_nothing_more());
    assert_eq!((server.stats().views, server.stats().filterings), (1, 100));
}

#[test]
fn a_message_whose_views_fill_many_batches_reaches_each_once_and_in_order() {
    let server =
        TestServer::with(|config| (config.cores, config.memory_limit) = (Some(1), 64 * MIB));
    let mut readers: Vec<_> = (0..100).map(|_| server.subscriber("t")).collect();
    for (index, reader) in readers.iter_mut().enumerate() {
        reader.view("t", &format!(r#""where":{{"n":{{"$ne":{}}}}}"#, index / 2));
    }
    let long = format!("\"{}\"", "x".repeat(100 * KIB));
    server.connect("/ws").send_all([publish("t", &long), publish("t", 0)]);
    for (index, reader) in readers.iter_mut().enumerate() {
        for body in [&long, "0"] {
            reader.expect(delivery("t", body));
            reader.expect(viewed("t", index as u64 / 2 + 1, body));
        }
        reader.expect_nothing_more();
    }
}

#[test]
fn a_bad_view_is_refused_by_name_and_a_good_one_counts_as_a_subscription() {
    let server = TestServer::with(|config| config.max_subscriptions = 1);
    let mut client = server.connect("/ws");
    for (members, named) in [
        (r#""sub":"t","where":{"a":{"$regex":"x"}}"#, "$regex"),
        (r#""sub":"t","where":[]"#, "where"),
        (r#""sub":"t","select":"a""#, "select"),
        (r#""unsub":"t","view":"1""#, "view"),
        (r#""pub":"t","b":0,"where":{}"#, "does not go with"),
    ] {
        client.send(format!("{{{members}}}"));
        client.expect_error("bad_request", named);
    }
    client.view("t", ERRORS);
    client.send(r#"{"sub":"t","where":{}}"#);
    client.expect_error("limit", "1 subscriptions");
    server.ask(head("GET /sse?topic=t&where=%7B", "")).expect_refusal(400, "where");
    server.ask(head("GET /sse?topic=t&select=a&select=b", "")).expect_refusal(400, "only once");
}

#[test]
fn a_connection_has_a_budget_for_costly_views() {
    let server = TestServer::start();
    let mut client = server.connect("/ws");
    let costly = |number: usize| {
        let conditions = (0..32).map(|field| (format!("f{field}"), json!(number)));
        format!(r#""where":{}"#, serde_json::Value::from_iter(conditions))
    };
    let views: Vec<_> = (0..32).map(|number| client.view("t", &costly(number))).collect();
    client.send(format!(r#"{{"sub":"t",{ERRORS}}}"#));
    client.expect_error("limit", "1024 passes");
    client.send(json!({ "unsub": "t", "view": views[7] }).to_string());
    client.view("t", &costly(32));
}

#[test]
fn messagepack_reaches_every_door_as_json_and_is_checked_first() {
    let server = TestServer::start();
    let (mut reader, mut member, mut redis) =
        (server.subscriber("t"), server.connect("/room/t"), server.redis());
    redis.change("subscribe", "t", 1);
    for malformed in [&b"\x82\xA1a"[..], b"\x01\x02", b"\xDD\xFF\xFF\xFF\xFF", b"", &[0x91; 200]] {
        server
            .ask(post("/api/publish/t", MSGPACK_TYPE, malformed))
            .expect_refusal(400, "MessagePack");
    }
    let header = "Content-Type: Application/X-MsgPack; v=1\r\n";
    server.ask(post("/api/publish/t", header, b"\x92\xA2\"\n\xC4\x01\xFF")).expect_published(1);
    let text = r#"["\"\n","/w=="]"#;
    reader.expect(delivery("t", text));
    member.expect(text);
    redis.expect_message("t", text);
}

#[test]
fn the_command_tails_a_view() {
    let server = TestServer::start();
    let mut other = server.connect("/ws");
    let view = other.view("u", r#""where":{"n":{"$gt":0}},"select":["absent","n"]"#);
    for select in ["n, absent", r#"["n","absent"]"#] {
        let arguments =
            ["sub", "t", "--count", "1", "--where", r#"{"n":{"$gt":0}}"#, "--select", select];
        let mut tail = Program::client(&server.url(), &arguments, b"");
        tail.wait_for_log("subscribed to");
        server.connect("/ws").send_all([publish("t", r#"{"n":0}"#), publish("t", ERROR)]);
        tail.expect_success();
        assert_eq!(tail.stdout(), viewed("t", view, r#"{"n":1}"#) + "\n");
    }
    Program::client(&server.url(), &["sub", "t", "--where", "level=error"], b"")
        .expect_exit(2, "where");
}
