//! The Redis door's framing and limits. Its replies are compared with Redis's under `interop`.

use std::thread;
use std::time::Duration;

use crate::support::http::{head, post};
use crate::support::redis::bulks;
use crate::support::*;

#[test]
fn pipelined_and_inline_commands_are_answered_in_order_at_every_split() {
    let server = TestServer::with_one_core();
    let mut room = server.connect("/room/t");
    let mut input = bulks(&["publish", "t", "\r\n*1\r\n"]);
    input.extend(b"\r\nGET key\nMULTI\r\nPUBLISH t \"a b\"\r\nEXEC\r\nQUIT\r\nPUBLISH t late\r\n");
    server.at_every_split(server.redis_address(), &input, |wire| {
        let mut client = Redis { wire };
        client.wire.expect(":1\r\n");
        client.expect_error("pub/sub server");
        client.wire.expect("+OK\r\n+QUEUED\r\n*1\r\n:1\r\n+OK\r\n");
        client.wire.expect_end();
        room.expect("\r\n*1\r\n");
        room.expect("a b");
        room.expect_nothing_more();
    });
}

#[test]
fn an_http_request_publishes_nothing_at_every_split() {
    let server = TestServer::with_one_core();
    let mut room = server.connect("/room/t");
    let body = "PUBLISH t smuggled\r\n";
    let mut count = 0;
    for request in [
        post("/", "Content-Type: text/plain\r\n", body),
        (head("GET /", "") + body).into(),
        format!("PUT / HTTP/1.0\r\n\r\n{body}").into(),
    ] {
        server.at_every_split(server.redis_address(), &request, |mut wire| wire.expect_end());
        count += request.len() as u64;
    }
    room.expect_nothing_more();
    server.wait_for_closes("http_on_redis_port", count);
}

#[test]
fn a_malformed_command_ends_the_connection_after_those_before_it_at_every_split() {
    let server = TestServer::with_one_core();
    let mut room = server.connect("/room/t");
    for (bad, named) in [
        ("*x\r\n", "multibulk length"),
        ("*99999999999\r\n", "multibulk length"),
        ("*1\r\n:1\r\n", "expected '$'"),
        ("*1\r\n$-1\r\n", "bulk length"),
        ("*1\r\n$18446744073709551617\r\n", "bulk length"),
        ("*3\r\n$7\r\nPUBLISH\r\n$1\r\nt\r\n$1048577\r\n", "max-message"),
        ("*3\r\n$7\r\nPUBLISH\r\n$1\r\nt\r\n$1\r\nab\r\n", "length"),
        ("PUBLISH t \"open\r\n", "quotes"),
        ("\x16\x03\x01", "TLS"),
    ] {
        let input = format!("PUBLISH t before\r\n{bad}PUBLISH t after\r\n");
        server.at_every_split(server.redis_address(), input.as_bytes(), |mut wire| {
            wire.expect(":1\r\n");
            Redis { wire }.expect_farewell(named);
            room.expect("before");
            room.expect_nothing_more();
        });
    }
}

#[test]
fn what_is_too_large_is_refused_even_if_the_client_sends_it_all_first() {
    let server = TestServer::start();
    let mut room = server.connect("/room/t");
    for (input, named) in [
        (bulks(&["PUBLISH", "t", &"x".repeat(8 * MIB)]), "max-message"),
        (format!("PUBLISH t {}\r\n", "x".repeat(MIB)).into(), "too big inline"),
        (bulks(&["PUBLISH", &"t".repeat(KIB + 1), "x"]), "bad channel"),
    ] {
        let mut client = server.redis();
        client.wire.write(input);
        client.expect_error(named);
    }
    assert_eq!(server.redis().publish("t", numbered(0, MIB)), 1);
    room.expect_numbered(0..1, MIB);
}

#[test]
fn a_command_that_is_cut_short_anywhere_publishes_nothing() {
    let server = TestServer::start();
    let mut room = server.connect("/room/t");
    for command in [bulks(&["PUBLISH", "t", "hello"]), b"PUBLISH t hello\r\n".into()] {
        for len in 1..command.len() {
            let mut client = server.redis();
            client.wire.write(&command[..len]);
            client.wire.end_output();
            client.expect_farewell("cut short");
        }
    }
    room.expect_nothing_more();
}

#[test]
fn a_transaction_that_is_spoilt_or_abandoned_publishes_nothing() {
    let server = TestServer::start();
    let mut room = server.connect("/room/t");
    for (rest, named) in [("PUBLISH t\nEXEC\n", "EXECABORT"), ("*x\nEXEC\n", "Protocol"), ("", "")]
    {
        let mut client = server.redis();
        client.wire.write(format!("MULTI\nPUBLISH t half\n{rest}"));
        client.wire.end_output();
        client.wire.expect("+OK\r\n+QUEUED\r\n");
        assert!(String::from_utf8(client.wire.read_to_end()).unwrap().contains(named));
        room.expect_nothing_more();
    }
}

#[test]
fn a_connection_may_be_idle_for_ever_but_not_inside_a_command() {
    let short = Duration::from_millis(100);
    let server = TestServer::with(|config| {
        (config.handshake_timeout, config.ping_interval, config.ping_timeout) =
            (short, short, short);
    });
    let [mut silent, mut subscriber, mut stalled] = [(); 3].map(|()| server.redis());
    subscriber.change("subscribe", "t", 1);
    thread::sleep(5 * short);

    stalled.wire.write("*3\r\n$7\r\nPUBLISH\r\n$1\r\nt\r\n$4\r\nhalf");
    stalled.expect_farewell("too long");
    assert_eq!(silent.publish("t", "whole"), 1);
    subscriber.expect_message("t", "whole");
}

#[test]
fn a_slow_consumer_gets_whole_messages_with_no_gap_and_then_the_reason() {
    for (verb, opening) in [("subscribe", &["message"][..]), ("psubscribe", &["pmessage", "t"])] {
        let server = TestServer::with_small_backlogs();
        let mut slow = Redis { wire: Wire::open_narrow(server.redis_address()) };
        slow.change(verb, "t", 1);
        let published = server.publish_until_a_consumer_is_slow("t", 10 * KIB);

        let output = slow.wire.read_to_end();
        let messages = output.strip_suffix(b"-ERR slow consumer\r\n").expect("the reason is last");
        let message = |number| bulks(&[opening, &["t", &numbered(number, 10 * KIB)]].concat());
        let count = messages.len() / message(0).len();
        assert!((1..published).contains(&count));
        assert!(messages == (0..count).flat_map(message).collect::<Vec<_>>());
    }
}

#[test]
fn both_ports_share_max_connections() {
    let server = TestServer::with(|config| config.max_connections = Some(2));
    let (web, mut first) = (server.connect("/ws"), server.redis());
    first.call("PING", "+PONG\r\n");

    let mut refused = server.redis();
    refused.send("PING");
    refused.expect_farewell("max number of clients");
    assert_eq!(server.ask(head("GET /sse?topic=t", "")).status, 503);

    drop((web, refused));
    server.wait_for_sockets(1);
    server.redis().call("PING", "+PONG\r\n");
}

#[test]
fn max_backend_subscriptions_covers_every_kind_and_leaves_the_connection_open() {
    let server = TestServer::with(|config| {
        (config.max_backend_subscriptions, config.max_subscriptions) = (3, 1);
    });
    let (mut client, mut publisher) = (server.redis(), server.redis());
    client.change("subscribe", "a", 1);
    client.change("psubscribe", "b*", 2);
    client.change("ssubscribe", "c", 1);
    for verb in ["subscribe", "psubscribe", "ssubscribe"] {
        client.send(&format!("{verb} d"));
        client.expect_error("limit");
    }
    assert_eq!(publisher.publish("d", "x"), 0);
    client.change("subscribe", "a", 2);
    client.change("unsubscribe", "a", 1);
    client.change("subscribe", "d", 2);
    assert_eq!(publisher.publish("d", "x"), 1);
    client.expect_message("d", "x");
}

#[test]
fn one_connection_may_have_200_000_subscriptions() {
    const EACH: usize = 100_000;
    let server = TestServer::start();
    let (mut client, mut publisher) = (server.redis(), server.redis());
    for (verb, suffix, before) in [("subscribe", "", 0), ("psubscribe", ".*", EACH)] {
        let names: Vec<_> = (0..EACH).map(|number| format!("user.{number}{suffix}")).collect();
        client.send(&format!("{verb} {}", names.join(" ")));
        (1..).zip(names).for_each(|(count, name)| client.expect_change(verb, name, before + count));
    }
    publisher.call("PUBSUB NUMPAT", format!(":{EACH}\r\n"));
    for number in (0..EACH).step_by(997) {
        let [channel, topic, glob] = ["", ".a", ".*"].map(|end| format!("user.{number}{end}"));
        assert_eq!((publisher.publish(&channel, "x"), publisher.publish(&topic, "y")), (1, 1));
        client.expect_message(channel, "x");
        client.wire.expect(bulks(&["pmessage", &glob, &topic, "y"]));
    }
    client.expect_nothing_more();

    drop(client);
    wait_until("the subscriptions to go", || !server.stats().has_subscriptions);
}
