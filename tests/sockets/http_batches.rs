//! `POST /api/publish`: many messages, all or none.

use crate::support::command::{delivery, publish};
use crate::support::http::{JSON_TYPE, post};
use crate::support::*;

#[test]
fn a_batch_may_be_saved_in_any_ordinary_way() {
    let server = TestServer::start();
    let mut subscriber = server.subscriber("*");
    for layout in [
        "A\nB\n",
        "A\nB",
        "\u{FEFF}A\r\nB\r\n",
        "\n\r\nA\n \t\n\nB\n\n",
        "[A,B]",
        "\u{FEFF}\r\n[\r\n  A,\r\n\r\n  B\r\n]\r\n",
    ] {
        let body =
            layout.replace('A', &publish("a", 1)).replace('B', r#"{"from":"é","b":2,"pub":"b"}"#);
        for header in ["", JSON_TYPE, "Content-Type: application/x-ndjson\r\n"] {
            server.ask(post("/api/publish", header, &body)).expect_published(2);
            subscriber.expect(delivery("a", 1));
            subscriber.expect(r#"{"t":"b","from":"é","b":2}"#);
        }
    }
    for empty in ["", "\r\n", "[]"] {
        server.ask(post("/api/publish", "", empty)).expect_published(0);
    }
    server.ask(post("/api/publish/a", JSON_TYPE, "\u{FEFF}[1]\r\n")).expect_published(1);
    subscriber.expect(delivery("a", "[1]"));
}

#[test]
fn a_bad_batch_publishes_nothing_and_names_the_line_while_its_neighbours_stand() {
    let server = TestServer::with(|config| config.max_message = 100);
    let (mut subscriber, mut wire) = (server.subscriber("*"), server.wire());
    let good = publish("a", 0);
    for (bad, status, named) in [
        (r#"{"pub":"a","b":}"#.into(), 400, "malformed"),
        (r#"{"b":1}"#.into(), 400, "pub"),
        (r#"{"pub":"a","b":1,"extra":1}"#.into(), 400, "extra"),
        (publish("a.*", 1), 400, "wildcard"),
        (publish("$a", 1), 400, "reserved"),
        (publish("a", "1".repeat(101)), 413, "max-message"),
    ] {
        for body in [
            format!("\u{FEFF}{good}\r\n\r\n{good}\r\n{bad}\r\n{good}"),
            format!("[\n{good},\n{good},\n{bad},\n{good}]"),
        ] {
            let bodies = [publish("before", 1), body, publish("after", 2)];
            wire.write(bodies.map(|body| post("/api/publish", "", body)).concat());
            wire.response().expect_published(1);
            let refusal = wire.response();
            refusal.expect_refusal(status, "line 4");
            refusal.expect_refusal(status, named);
            wire.response().expect_published(1);
            subscriber.expect(delivery("before", 1));
            subscriber.expect(delivery("after", 2));
        }
    }
}

#[test]
fn a_batch_of_many_reads_is_still_all_or_none() {
    const COUNT: usize = 20_000;
    let server = TestServer::start();
    let mut room = server.connect("/room/t");
    let line = |number| publish("t", format!("\"{}\"", numbered(number, 100))) + "\n";
    let body: String = (0..COUNT).map(line).collect();
    assert!(body.len() > config().max_message, "only each message is held to that limit");

    server.ask(post("/api/publish", "", format!("{body}oops"))).expect_refusal(400, "line 20001");
    room.expect_nothing_more();
    server.ask(post("/api/publish", "", body)).expect_published(COUNT);
    room.expect_numbered(0..COUNT, 100);
}
