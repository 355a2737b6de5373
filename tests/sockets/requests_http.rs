//! Backends calling clients over HTTP.

use std::time::Duration;

use crate::support::http::{JSON_TYPE, post};
use crate::support::{
    Client, Endpoint, MAX_KERNEL_BYTES, NEVER, Response, TestServer, Wire, frame, upgrade_request,
    wait_until,
};

fn outcome(response: &Response) -> (u16, &str) {
    (response.status, &response.body)
}

#[test]
fn pipelined_requests_are_answered_in_turn_even_after_a_half_close() {
    let server = TestServer::start();
    let (mut bob, mut wire) = (server.named("b%C3%B6b"), server.wire());
    let path = "/api/request/b%C3%B6b";
    wire.write(
        [
            post(path, JSON_TYPE, "[1]"),
            post(path, "", "text"),
            post(path, "", ""),
            post("/api/publish/t", "", "x"),
        ]
        .concat(),
    );
    wire.end_output();
    for expected in ["[1]", "\"text\"", "null"] {
        bob.echo_request();
        assert_eq!(outcome(&wire.response()), (200, expected));
    }
    wire.response().expect_published(1);
    wire.expect_end();
}

#[test]
fn a_caller_that_has_half_closed_is_closed_after_its_last_answer() {
    let server = TestServer::start();
    let (mut bob, mut wire) = (server.named("bob"), server.wire());
    wire.write(post("/api/request/bob", "Connection: close\r\n", "text"));
    wire.end_output();
    bob.echo_request();
    assert_eq!(outcome(&wire.response()), (200, "\"text\""));
    wire.expect_end();
}

#[test]
fn each_failure_has_its_status() {
    let server = TestServer::start();
    let (mut bob, mut wire) = (server.named("bob"), server.wire());
    for path in ["/api/request/carl", "/api/send/carl", "/api/disconnect/carl"] {
        wire.write(post(path, "", ""));
        wire.response().expect_refusal(404, "no client");
    }
    wire.write(post("/api/request/bob", JSON_TYPE, "{"));
    wire.response().expect_refusal(400, "malformed JSON");
    wire.write(post("/api/request/bob?timeout_ms=20", "", ""));
    wire.response().expect_refusal(504, "in time");
    bob.json();

    wire.write(post("/api/request/bob", "", ""));
    bob.json();
    bob.send(r#"{"oid":2,"error":{"message":"no"}}"#);
    wire.response().expect_refusal(502, "no");

    wire.write(post("/api/request/bob", "", ""));
    bob.json();
    drop(bob);
    wire.response().expect_refusal(502, "before it answered");
}

#[test]
fn a_backlogged_target_is_unavailable() {
    let server = TestServer::start();
    let (_stalled, mut wire) = (server.connect_narrow("/ws?client=deaf"), server.wire());
    wait_until("a backlog", || {
        wire.write(post("/api/send/deaf", "", "x".repeat(200_000)));
        wire.response();
        server.stats().held_bytes > 1 << 20
    });
    wire.write(post("/api/request/deaf", "", ""));
    wire.response().expect_refusal(503, "not keeping up");
}

#[test]
fn a_one_way_and_a_disconnect_reach_every_connection_of_the_name() {
    let server = TestServer::start();
    let (mut bobs, mut ann) = ([server.named("bob"), server.named("bob")], server.named("ann"));
    let mut member = server.connect("/room/r?client=bob");
    assert_eq!(outcome(&server.ask(post("/api/send/bob", "", [0xFF]))), (200, r#"{"sent":1}"#));
    let response = server.ask(post("/api/disconnect/bob", "", ""));
    assert_eq!(outcome(&response), (200, r#"{"disconnected":1}"#));
    for bob in &mut bobs {
        bob.expect(r#"{"b64":"/w=="}"#);
        bob.expect_close(4002);
    }
    member.expect_close(4002);
    ann.expect_nothing_more();
}

#[test]
fn a_backend_that_goes_leaves_nothing_open() {
    let server = TestServer::start();
    let (mut bob, mut wire) = (server.named("bob"), server.wire());
    wire.write(post("/api/request/bob", "", ""));
    bob.json();
    wire.reset();
    wait_until("the request to go", || server.stats().open_requests == 0);
    bob.send(r#"{"oid":1,"b":0}"#);
    bob.expect_nothing_more();
}

#[test]
fn a_websocket_may_be_opened_behind_a_call_in_the_same_write() {
    let server = TestServer::start();
    let mut wire = server.wire();
    wire.write(
        [
            post("/api/send/x", "", ""),
            upgrade_request("/ws", "").into(),
            frame::text(r#"{"id":1,"ping":true}"#),
        ]
        .concat(),
    );
    assert_eq!(wire.response().status, 404);
    Client::after_request(wire).unwrap().expect(r#"{"id":1}"#);
}

#[test]
fn a_delivered_request_is_not_called_undelivered_when_the_server_stops() {
    let server = TestServer::start();
    let (mut bob, mut wire) = (server.named("bob"), server.wire());
    wire.write(post("/api/request/bob", "", ""));
    bob.json();
    drop(server);
    assert_eq!(wire.response().status, 502);
}

#[test]
fn a_pipelining_backend_that_does_not_read_has_the_write_timeout() {
    let server = TestServer::with(|config| {
        (config.write_timeout, config.request_timeout) = (Duration::from_millis(100), NEVER);
        config.max_message = 2 * MAX_KERNEL_BYTES;
    });
    let (mut bob, mut wire) = (server.named("bob"), Wire::open_narrow(server.address()));
    wire.write(post("/api/request/bob", "", "").repeat(3));
    bob.json();
    bob.send(format!(r#"{{"oid":1,"b":"{}"}}"#, "x".repeat(MAX_KERNEL_BYTES)));
    server.wait_for_closes("slow_consumer", 1);
}
