//! Requests, answers and one-ways between clients of `/ws`.

use std::time::Duration;

use serde_json::json;

use crate::support::command::{answer, delivery, one_way, publish, request};
use crate::support::{
    Endpoint, KIB, MAX_KERNEL_BYTES, MIB, NEVER, Program, TestServer, wait_until,
};

#[test]
fn the_id_is_swapped_and_restored_and_bodies_are_untouched() {
    let server = TestServer::start();
    let (mut ann, mut bob) = (server.named("ann"), server.named("bob"));
    ann.send(r#"{"b":{"n": 1.0e0,"n":"\u0041"},"to":"b\u006fb","id":"a\"1"}"#);
    bob.expect(r#"{"oid":1,"from":"ann","b":{"n": 1.0e0,"n":"\u0041"}}"#);
    bob.send(r#"{"oid":1,"b":[ 123456789012345678901234567890 ]}"#);
    ann.expect(r#"{"id":"a\"1","b":[ 123456789012345678901234567890 ]}"#);
}

#[test]
fn a_clients_error_cannot_pass_for_the_servers() {
    let server = TestServer::start();
    let (mut caller, mut bob) = (server.connect("/ws"), server.named("bob"));
    let error = json!({ "code": "no_route", "message": "not today" });
    caller.send(request(4, "bob", 0));
    bob.expect(r#"{"oid":1,"b":0}"#);
    bob.send(json!({ "oid": 1, "error": error }).to_string());
    assert_eq!(caller.expect_error("remote", "not today")["error"]["data"], error);
}

#[test]
fn forged_repeated_and_late_answers_reach_nobody() {
    let server = TestServer::start();
    let [mut ann, mut bob, mut eve] = ["ann", "bob", "eve"].map(|name| server.named(name));
    ann.send(request(1, "bob", 0));
    assert_eq!(bob.json()["oid"], 1);
    for forger in [&mut eve, &mut server.named("bob")] {
        forger.send(r#"{"oid":1,"b":"forged"}"#);
        forger.expect_nothing_more();
    }
    wait_until("the second bob to go", || server.stats().request_peers == 3);
    bob.send_all([r#"{"oid":1,"b":"first"}"#, r#"{"oid":1,"b":"again"}"#]);
    ann.expect(answer(1, r#""first""#));

    ann.send(r#"{"id":2,"to":"bob","b":0,"timeout_ms":20}"#);
    assert_eq!(ann.expect_error("timeout", "in time")["id"], 2);
    bob.echo_request();
    bob.expect_nothing_more();
    ann.expect_nothing_more();
}

#[test]
fn requests_rotate_and_a_one_way_goes_to_all() {
    let server = TestServer::start();
    let mut pool = [(); 3].map(|()| server.named("pool"));
    let mut ann = server.named("ann");
    ann.send_all((0..6).map(|id| request(id, "pool", id)).chain([one_way("pool", 9)]));
    for worker in &mut pool {
        let [first, second] = [(); 2].map(|()| worker.json()["b"].as_u64().unwrap());
        assert_eq!(second, first + 3);
        worker.expect(r#"{"from":"ann","b":9}"#);
    }
}

#[test]
fn a_one_way_keeps_its_place_among_publishes() {
    let server = TestServer::start();
    let (mut sender, mut bob) = (server.connect("/ws"), server.named("bob"));
    bob.subscribe("*");
    sender.send_all([
        publish("a", 1),
        publish("b", 1),
        publish("a", 2),
        one_way("bob", 3),
        publish("a", 4),
    ]);
    for expected in [
        delivery("a", 1),
        delivery("b", 1),
        delivery("a", 2),
        r#"{"b":3}"#.into(),
        delivery("a", 4),
    ] {
        bob.expect(expected);
    }
}

#[test]
fn an_absent_or_departing_target_is_reported_at_once() {
    let server = TestServer::with(|config| config.request_timeout = NEVER);
    let (mut ann, _member) = (server.named("ann"), server.connect("/room/r?client=bob"));
    for command in [request(1, "bob", 0), one_way("bob", 0)] {
        ann.send(command);
        ann.expect_error("no_route", "no client");
    }
    let mut bob = server.named("bob");
    ann.send(request(2, "bob", 0));
    bob.json();
    bob.wire.reset();
    assert_eq!(ann.expect_error("disconnected", "before it answered")["id"], 2);
}

#[test]
fn the_servers_timeout_caps_the_callers() {
    let server = TestServer::with(|config| config.request_timeout = Duration::from_millis(30));
    let (mut ann, _bob) = (server.named("ann"), server.named("bob"));
    ann.send(r#"{"id":1,"to":"bob","b":0,"timeout_ms":1e300}"#);
    ann.expect_error("timeout", "in time");
}

#[test]
fn a_connection_has_only_so_many_requests_open() {
    let server = TestServer::with(|config| config.max_requests = 2);
    let (mut ann, mut bob) = (server.named("ann"), server.named("bob"));
    ann.send_all((0..3).map(|id| request(id, "bob", id)));
    assert_eq!(ann.expect_error("overloaded", "max-requests")["id"], 2);
    bob.echo_request();
    ann.expect(answer(0, 0));
    ann.send(request(3, "bob", 3));
    assert_eq!([bob.json()["b"].take(), bob.json()["b"].take()], [1, 3]);
}

#[test]
fn open_requests_take_only_a_part_of_memory() {
    let server = TestServer::with(|config| {
        (config.memory_limit, config.max_message) = (MIB, 64 * KIB);
        (config.max_requests, config.request_timeout) = (1 << 20, NEVER);
    });
    let (mut ann, mut bob) = (server.named("ann"), server.named("bob"));
    let mut id = 0;
    while server.stats().request_bytes < MIB / 8 {
        ann.send(request(id, "bob", 0));
        bob.json();
        id += 1;
    }
    ann.send(request(id, "bob", 0));
    ann.expect_error("overloaded", "no memory");
    drop(ann);
    wait_until("the requests to go with their caller", || server.stats().request_bytes == 0);
}

#[test]
fn a_flood_of_a_target_that_never_reads_is_refused_and_harms_nobody() {
    let server = TestServer::with(|config| {
        (config.memory_limit, config.max_requests) = (16 * MIB, 1 << 20);
        (config.write_timeout, config.request_timeout) = (NEVER, NEVER);
    });
    let _stalled = server.connect_narrow("/ws?client=deaf");
    let [mut flooder, mut ann, mut bob] = ["flooder", "ann", "bob"].map(|name| server.named(name));
    let body = format!("\"{}\"", "x".repeat(16 * KIB));
    let mut refused = 0;
    for round in 0..250 {
        flooder.send_all((0..16).map(|id| request(id, "deaf", &body)));
        flooder.send(request(99, "nobody", 0));
        while flooder.json()["error"]["code"] == "overloaded" {
            refused += 1;
        }
        ann.send(request(round, "bob", round));
        bob.echo_request();
        ann.expect(answer(round, round));
        assert!(server.stats().held_bytes < MIB, "refused requests are queued");
    }
    assert!(
        (4000 - refused) * body.len() < MAX_KERNEL_BYTES + MIB,
        "only {refused} of 4,000 were refused"
    );
    assert_eq!(server.closes("slow_consumer"), 0);

    // Its healthy twin now gets them all.
    let mut twin = server.named("deaf");
    for id in 0..4 {
        ann.send(request(id, "deaf", id));
        twin.echo_request();
        ann.expect(answer(id, id));
    }
}

#[test]
fn a_target_that_takes_nothing_is_closed_and_its_requests_fail() {
    let server = TestServer::with(|config| {
        (config.write_timeout, config.request_timeout) = (Duration::from_millis(100), NEVER);
        config.max_message = 2 * MAX_KERNEL_BYTES;
    });
    let (_stalled, mut ann) = (server.connect_narrow("/ws?client=deaf"), server.named("ann"));
    ann.send(request(1, "deaf", format!("\"{}\"", "x".repeat(MAX_KERNEL_BYTES))));
    ann.expect_error("disconnected", "before it answered");
    assert_eq!(server.closes("slow_consumer"), 1);
}

#[test]
fn a_one_way_to_a_crowd_is_held_once() {
    const LEN: usize = MAX_KERNEL_BYTES + 2 * MIB;
    let server = TestServer::with(|config| {
        (config.cores, config.write_timeout, config.max_message) = (Some(1), NEVER, 2 * LEN);
    });
    let _crowd: Vec<_> = (0..50).map(|_| server.connect_narrow("/ws?client=all")).collect();
    let mut ann = server.named("ann");
    ann.send(one_way("all", format!("\"{}\"", "x".repeat(LEN))));
    // The first ping shows that the message is no longer held as input, and the second that the
    // turn which began the backlogs has ended.
    ann.expect_nothing_more();
    wait_until("backlogs", || server.stats().held_bytes > 2 * MIB);
    ann.expect_nothing_more();
    assert!(server.stats().pool_bytes < 10 * LEN);
}

#[test]
fn a_bad_call_is_refused_by_name() {
    let server = TestServer::start();
    let mut ann = server.named("ann");
    for (command, named) in [
        (r#"{"id":1,"to":"","b":0}"#, "name"),
        (r#"{"id":1,"to":7,"b":0}"#, "\"to\""),
        (r#"{"id":1,"to":"ann"}"#, "\"b\""),
        (r#"{"id":1,"to":"ann","b":0,"timeout_ms":0}"#, "timeout_ms"),
        (r#"{"to":"ann","b":0,"timeout_ms":5}"#, "\"id\""),
        (&format!(r#"{{"id":"{}","to":"ann","b":0}}"#, "x".repeat(256)), "over 256 bytes"),
        (r#"{"oid":-1,"b":0}"#, "oid"),
        (r#"{"oid":1}"#, "either"),
        (r#"{"oid":1,"b":0,"error":{}}"#, "either"),
    ] {
        ann.send(command);
        ann.expect_error("bad_request", named);
    }
    ann.expect_nothing_more();
}

#[test]
fn the_command_prints_the_answer_or_fails_with_the_reason() {
    let server = TestServer::start();
    let mut bob = server.named("bob");
    let mut asking = Program::client(&server.url(), &["request", "bob", "how are you?"], b"");
    bob.echo_request();
    asking.expect_success();
    assert_eq!(asking.stdout(), "\"how are you?\"\n");

    Program::client(&server.url(), &["request", "carl"], b"").expect_exit(1, "no_route");
    Program::client(&server.url(), &["request", "bob", "--timeout", "20ms"], b"")
        .expect_exit(1, "timeout");
}
