//! Until it has signed in, a connection gets little memory, few answers and little time.

use std::time::Duration;

use crate::support::credentials::*;
use crate::support::frame::FINAL;
use crate::support::http::{CHUNKED, head};
use crate::support::*;

#[test]
fn a_stranger_may_hold_a_few_kibibytes_and_no_more() {
    let server = TestServer::with(with_auth);
    let padded =
        format!(r#"{{"id":1,"token":"{}"{}}}"#, token("ann", everything()), " ".repeat(7 * KIB));
    let (mut client, padded) = (server.connect("/ws"), frame::text(padded));
    client.wire.write(&padded[..padded.len() - 1]);
    wait_until("it to be held", || server.stats().held_bytes > 7 * KIB);
    client.wire.write(&padded[padded.len() - 1..]);
    client.expect(command::acknowledgement(1));

    let mut client = server.connect("/ws");
    client.wire.write(&frame::binary(vec![0; MIB])[..9 * KIB]);
    assert!(client.expect_close(4001).contains("too much"));

    let mut redis = server.redis();
    redis.wire.write(format!("*2\r\n$4\r\nAUTH\r\n${MIB}\r\n{}", "k".repeat(9 * KIB)));
    redis.expect_farewell("too much");

    for (start, framing, body, status) in [
        ("POST /api/publish/a", "Content-Length: 1000000\r\n", "", 401),
        ("POST /api/publish", CHUNKED, "f0000\r\n", 401),
        ("GET /healthz", "Content-Length: 1000000\r\n", "", 413),
        ("OPTIONS /api/publish", CHUNKED, "0;trickled", 413),
    ] {
        let mut wire = server.wire();
        wire.write(head(start, framing) + body);
        assert_eq!(wire.response().status, status, "{start}");
        wire.expect_end();
    }
    let origin = format!("Origin: http://{}.localhost\r\n", "a".repeat(30 * KIB));
    let response = server.ask(head("GET /healthz", &origin));
    assert!(response.status == 403 && response.body.len() < KIB);
    wait_until("nothing to be held", || server.stats().held_bytes == 0);
}

#[test]
fn a_stranger_is_answered_only_so_often() {
    let server = TestServer::with(with_auth);
    for (mut wire, input) in [
        (server.connect("/ws").wire, frame::ping("x")),
        (server.redis().wire, b"AUTH guess\r\n".into()),
        (server.redis().wire, b"RESET\r\n".into()),
        (server.wire(), head("GET /healthz", "").into()),
        (server.wire(), head("GET /metrics", &bearer("guess")).into()),
    ] {
        wire.write(input.repeat(2000));
        let len = wire.read_to_end().len();
        assert!((64..9 * KIB).contains(&len), "{len} bytes for {}", input.escape_ascii());
    }
}

#[test]
fn a_stranger_has_the_handshake_timeout_however_lively_it_is() {
    let server = TestServer::with(|config| {
        with_auth(config);
        config.handshake_timeout = Duration::from_secs(1);
    });
    let (mut client, mut backend) = (server.signed_in("ann", everything()), server.redis());
    backend.call(&format!("AUTH {API_KEY}"), "+OK\r\n");
    let (mut stranger, mut silent) = (server.connect("/ws"), server.redis());
    wait_until("both to be closed", || {
        stranger.wire.write(frame::raw(FINAL | frame::PONG, ""));
        server.closes("unauthorized") == 2
    });
    assert!(stranger.expect_close(4001).contains("in time"));
    silent.expect_farewell("in time");
    client.expect_nothing_more();
    backend.call("PING", "+PONG\r\n");
}

#[test]
fn only_so_many_links_may_be_unproved() {
    const MOST: usize = 1024;
    let cluster = Cluster::with_keys(&["key"]);
    let worker = cluster.worker_with(|config| {
        (config.cluster_key, config.handshake_timeout) = (vec!["key".into()], NEVER);
    });
    let greeted = |_| {
        let mut wire = Wire::open(worker.cluster_address());
        wire.expect("FANFARE");
        wire
    };
    let mut crowd: Vec<_> = (0..MOST).map(greeted).collect();
    (0..100).for_each(|_| Wire::open(worker.cluster_address()).expect_end());
    worker.connect("/ws").expect_nothing_more();
    crowd.pop();
    worker.wait_for_sockets(MOST - 1);
    assert!(shake_hands(&mut Wire::open(worker.cluster_address()), &["key"]));
}
