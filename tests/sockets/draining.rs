//! SIGTERM: unready first, then a few at a time, requests finished, and links last.

use std::time::{Duration, Instant};

use crate::support::command::*;
use crate::support::http::{head, post};
use crate::support::*;

fn status(server: &impl Endpoint, path: &str) -> u16 {
    server.ask(head(&format!("GET {path}"), "")).status
}

#[test]
fn during_the_delay_it_is_unready_but_serves_and_a_second_signal_ends_it() {
    let mut server = ServerProcess::start(&["--drain-delay=1h"]);
    let mut early = server.subscriber("a");
    assert_eq!(status(&server, "/readyz"), 200);
    server.program.signal("TERM");
    server.program.wait_for_log("stopping");
    assert_eq!(["/readyz", "/healthz"].map(|path| status(&server, path)), [503, 200]);
    server.connect("/ws").publish("a", "1");
    early.expect(delivery("a", 1));
    server.program.signal("INT");
    server.program.expect_exit(1, "ending at once");
}

#[test]
fn closes_are_spread_over_the_time_and_each_follows_all_that_was_due() {
    const MEMBERS: usize = 40;
    let (delay, time) = (Duration::from_millis(200), Duration::from_secs(4));
    let server = TestServer::with(|config| (config.drain_delay, config.drain_time) = (delay, time));
    let members = Vec::from_iter((0..MEMBERS).map(|_| server.connect("/room/a")));
    let start = Instant::now();
    server.handle().drain();
    // For each message, how many had been closed when it was confirmed.
    let mut closed_by = Vec::new();
    while closed_by.last() < Some(&(MEMBERS / 4)) {
        server.ask(post("/api/publish/a", "", numbered(closed_by.len(), 8))).expect_published(1);
        let closed = *closed_by.push_mut(server.closes("shutdown") as usize);
        let share = start.elapsed().saturating_sub(delay).div_duration_f64(time);
        // Each core may be one ahead.
        assert!(
            closed as f64 <= share.ceil() * 4.0 + share / 0.9 * MEMBERS as f64,
            "{closed} after {share}"
        );
        std::thread::sleep(Duration::from_millis(20));
    }
    let counts = Vec::from_iter(members.into_iter().map(|mut member| {
        let mut count = 0;
        loop {
            match member.receive() {
                Frame::Close(Some(1012), _) => return count,
                frame => assert_eq!(frame, Frame::Text(numbered(count, 8))),
            }
            count += 1;
        }
    }));
    for (number, closed) in closed_by.into_iter().enumerate() {
        // A close is counted a moment after it has its place in the order.
        assert!(counts.iter().filter(|&&count| count <= number).count() <= closed + 2);
    }
    server.wait();
}

#[test]
fn open_requests_finish_and_newcomers_are_turned_away_until_nobody_is_left() {
    // Each is the first of its core, so its turn comes at once. The time is never reached.
    let server = TestServer::with(|config| {
        (config.cores, config.drain_time, config.request_timeout) = (Some(3), NEVER, NEVER);
    });
    let (mut ann, mut bob, mut backend) = (server.named("ann"), server.named("bob"), server.wire());
    ann.send(request(1, "bob", 1));
    let first = bob.json();
    backend.write(post("/api/request/bob", "", ""));
    let second = bob.json();
    server.handle().drain();
    wait_until("requests to be refused", || {
        ann.send(request(2, "nobody", 0));
        ann.json()["error"]["message"] == "the server is stopping"
    });
    wait_until("bob to be given no more", || {
        server.ask(post("/api/request/bob?timeout_ms=1", "", "")).status == 503
    });
    assert_eq!(server.try_connect("/ws").err().unwrap().status, 503);
    assert_eq!(["/sse?topic=a", "/healthz"].map(|path| status(&server, path)), [503, 200]);
    server.redis().expect_farewell("stopping");

    bob.send(format!(r#"{{"oid":{},"b":"one"}}"#, first["oid"]));
    ann.expect(answer(1, r#""one""#));
    ann.expect_close(1012);
    bob.send(format!(r#"{{"oid":{},"b":2}}"#, second["oid"]));
    assert_eq!(backend.response().body, "2");
    server.wait();
}

#[test]
fn a_request_that_outlasts_the_time_does_not_hold_the_server() {
    let server = TestServer::with(|config| {
        (config.drain_time, config.request_timeout) = (Duration::from_millis(200), NEVER);
    });
    let (mut bob, mut backend) = (server.named("bob"), server.wire());
    backend.write(post("/api/request/bob", "", ""));
    bob.json();
    server.handle().drain();
    bob.expect_close(1012);
    assert_eq!(backend.response().status, 502);
    drop((bob, backend));
    server.wait();
}

#[test]
fn all_that_was_confirmed_reaches_the_other_workers_with_no_lapse() {
    let cluster = Cluster::start();
    let (leaving, staying) = (cluster.worker(), cluster.worker());
    let (mut publisher, mut subscriber) = (leaving.connect("/ws"), staying.subscriber("a"));
    let mut confirmed = 0;
    loop {
        if confirmed == 100 {
            leaving.handle().drain();
        }
        publisher.send(publish_with_id(0, "a", confirmed));
        match publisher.receive() {
            Frame::Text(_) => confirmed += 1,
            frame => break assert!(matches!(frame, Frame::Close(Some(1012), _))),
        }
    }
    drop(publisher);
    leaving.wait();
    (0..confirmed).for_each(|number| subscriber.expect(delivery("a", number)));
    wait_until("the links to close", || staying.stats().sources == 0);
    subscriber.expect_nothing_more();
}
