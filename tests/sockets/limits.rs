//! Limits on sizes, counts and rates, each just under and over.

use std::time::{Duration, Instant};

use crate::support::command::*;
use crate::support::frame::{CONTINUATION, FINAL, TEXT};
use crate::support::*;

#[test]
fn a_message_may_be_as_large_as_max_message_whole_or_in_fragments() {
    let server = TestServer::with(|config| config.max_message = 1000);
    let whole = |text: &str| frame::text(text);
    let in_fragments = |text: &str| {
        [frame::raw(TEXT, &text[..600]), frame::raw(FINAL | CONTINUATION, &text[600..])].concat()
    };
    let mut member = server.connect("/room/a");
    for encode in [whole, in_fragments] {
        let mut sender = server.connect("/room/a");
        sender.wire.write([encode(&numbered(1, 1000)), encode(&numbered(2, 1001))].concat());
        sender.expect_close(1009);
        member.expect(numbered(1, 1000));
        member.expect_nothing_more();
    }
    server.wait_for_closes("too_big", 2);
}

#[test]
fn a_connection_over_max_connections_gets_503_until_another_leaves() {
    let server = TestServer::with(|config| config.max_connections = Some(3));
    let mut clients: Vec<_> = (0..3).map(|_| server.connect("/ws")).collect();
    let is_full = || server.ask(upgrade_request("/ws", "")).status == 503;
    assert!(is_full());
    clients.iter_mut().for_each(Client::expect_nothing_more);

    clients.pop();
    server.wait_for_sockets(2);
    clients.push(server.connect("/ws"));
    assert!(is_full());
}

#[test]
fn a_subscription_over_max_subscriptions_is_refused_until_another_ends() {
    let server = TestServer::with(|config| config.max_subscriptions = 2);
    let (mut client, mut other) = (server.connect("/ws"), server.subscriber("x"));
    // Repeating one is not a further subscription.
    ["a", "b", "a"].iter().for_each(|pattern| client.subscribe(pattern));
    client.send(subscribe(3, "c"));
    assert_eq!(client.expect_error("limit", "2")["id"], 3);
    other.publish("c", "1");

    client.send(unsubscribe(4, "a"));
    client.expect(acknowledgement(4));
    client.subscribe("c");
    other.publish("c", "2");
    client.expect(delivery("c", 2));
}

#[test]
fn counts_hold_exactly_when_they_are_overrun_a_hundredfold() {
    const MOST: usize = 5;
    const TRIED: usize = 100 * MOST;
    let server = TestServer::with(|config| {
        (config.max_subscriptions, config.max_backend_subscriptions) = (MOST, MOST);
        (config.max_requests, config.max_connections) = (MOST, Some(MOST));
    });
    let (mut ann, mut bob, mut redis) = (server.named("ann"), server.named("bob"), server.redis());
    ann.send_all((0..TRIED).map(|id| subscribe(id, &id.to_string())));
    (0..MOST).for_each(|id| ann.expect(acknowledgement(id)));
    (MOST..TRIED).for_each(|_| _ = ann.expect_error("limit", "subscriptions"));

    ann.send_all((0..TRIED).map(|id| request(id, "bob", id)));
    (MOST..TRIED).for_each(|_| _ = ann.expect_error("overloaded", "max-requests"));
    (0..MOST).for_each(|_| _ = bob.echo_request());
    (0..MOST).for_each(|id| ann.expect(answer(id, id)));

    (0..TRIED).for_each(|number| redis.send(&format!("SUBSCRIBE {number}")));
    (0..MOST).for_each(|number| redis.expect_change("subscribe", number.to_string(), number + 1));
    (MOST..TRIED).for_each(|_| redis.expect_error("limit"));

    let admitted = Vec::from_iter((0..TRIED).filter_map(|_| server.try_connect("/ws").ok()));
    assert_eq!(admitted.len(), MOST - 3);
    ann.expect_nothing_more();
}

#[test]
fn publishes_over_the_rate_are_refused_and_not_delivered() {
    let server = TestServer::with(|config| config.max_publish_rate = Some(5));
    let (mut publisher, mut subscriber) = (server.connect("/ws"), server.subscriber("a"));
    let start = Instant::now();
    publisher.send_all((0..200).map(|id| publish_with_id(id, "a", id)));
    let mut accepted = Vec::new();
    for id in 0..200 {
        let reply = publisher.json();
        assert_eq!(reply["id"], id);
        match reply.get("error") {
            Some(error) => assert_eq!(error["code"], "rate_limited"),
            None => accepted.push(id),
        }
    }
    assert!(accepted.starts_with(&[0, 1, 2, 3, 4]), "{accepted:?}");
    let earned = (5.0 * start.elapsed().as_secs_f64()) as usize;
    assert!(accepted.len() <= 5 + earned, "{accepted:?}");
    accepted.iter().for_each(|id| subscriber.expect(delivery("a", id)));

    // The allowance is each connection's own, and it comes back.
    subscriber.publish("b", "0");
    wait_until("a publish to be allowed again", || {
        publisher.send(publish_with_id(1, "b", 0));
        publisher.text() == acknowledgement(1)
    });
}

#[test]
fn a_room_member_over_the_rate_is_closed_with_1008() {
    let server = TestServer::with(|config| config.max_publish_rate = Some(5));
    let (mut sender, mut member) = (server.connect("/room/a"), server.connect("/room/a"));
    sender.send_numbered(0..5, 8);
    sender.send_all((5..200).map(|number| numbered(number, 8)));
    assert_eq!(sender.expect_close(1008), "rate_limited");
    member.expect_numbered(0..5, 8);
    server.wait_for_closes("rate_limited", 1);
}

#[test]
fn with_no_delay_a_message_for_a_crowd_is_not_held_for_the_next() {
    const MEMBERS: usize = 200;
    const MESSAGES: usize = 50;
    let server = TestServer::with(|config| {
        (config.cores, config.max_delay) = (Some(1), Duration::ZERO);
    });
    let mut members: Vec<_> = (0..MEMBERS).map(|_| server.connect("/room/a?pack=1")).collect();
    let mut publisher = server.connect("/room/a");
    for number in 0..MESSAGES {
        publisher.send(numbered(number, 8));
        // Each answer takes the core a turn, and a flush of this size needs only a few.
        (0..8).for_each(|_| publisher.expect_nothing_more());
    }
    // Messages that shared a flush would have been packed together.
    members.iter_mut().for_each(|member| member.expect_numbered(0..MESSAGES, 8));
}

#[test]
fn a_lone_message_does_not_wait_out_a_long_max_delay() {
    let server = TestServer::with(|config| config.max_delay = NEVER);
    let mut members: Vec<_> = (0..200).map(|_| server.connect("/room/a")).collect();
    let mut publisher = server.connect("/room/a");
    publisher.send("lone");
    members.iter_mut().for_each(|member| member.expect("lone"));
}

#[test]
fn a_topic_may_have_1024_bytes_and_no_more() {
    let server = TestServer::start();
    let (longest, too_long) = ("t".repeat(1024), "t".repeat(1025));
    let mut client = server.subscriber(&longest);
    server.connect(&format!("/room/{longest}")).send("[]");
    client.expect(delivery(&longest, "[]"));
    for command in [subscribe(1, &too_long), publish(&too_long, 1)] {
        client.send(command);
        client.expect_error("bad_request", "1024");
    }
    assert_eq!(server.ask(upgrade_request(&format!("/room/{too_long}"), "")).status, 400);
}

#[test]
fn a_body_may_nest_128_deep_and_no_more() {
    let server = TestServer::start();
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let mut client = server.connect("/ws");
    client.publish("a", &nested(128));
    for depth in [129, 400_000] {
        client.send(publish("a", nested(depth)));
        client.expect_error("bad_request", "128");
    }
}
