//! Silence is timed out, and signs of life are not.
//!
//! "Not early" is measured from before the server's own clock can have started, so load cannot
//! fail it. Where a client has to act in time, it has seconds for what takes microseconds.

use std::thread;
use std::time::{Duration, Instant};

use crate::support::frame::{FINAL, PONG};
use crate::support::*;

const SHORT: Duration = Duration::from_millis(200);

#[test]
fn an_unfinished_request_is_ended_after_the_handshake_timeout() {
    let server = TestServer::with(|config| config.handshake_timeout = SHORT);
    let start = Instant::now();
    server.wire().expect_end();
    assert!(start.elapsed() >= SHORT);

    let (start, mut wire) = (Instant::now(), server.wire());
    wire.write("GET /ws HTTP/1.1\r\nHo");
    // On a very busy machine the time may be up before anything is read, and then nothing is said.
    let answer = wire.read_to_end();
    assert!(answer.is_empty() || answer.starts_with(b"HTTP/1.1 408"));
    assert!(start.elapsed() >= SHORT);
    server.wait_for_closes("handshake_timeout", 2);
}

#[test]
fn trickling_a_request_does_not_extend_the_handshake_timeout_but_finishing_it_ends_it() {
    let server = TestServer::with(|config| config.handshake_timeout = Duration::from_secs(2));
    let mut finished = server.connect("/ws");
    let mut trickling = server.wire();
    trickling.write("GET /ws HTTP/1.1\r\nCookie: ");
    wait_until("the timeout", || {
        trickling.write("x");
        server.closes("handshake_timeout") > 0
    });
    assert_eq!(trickling.response().status, 408);
    finished.expect_nothing_more();
}

#[test]
fn silence_even_within_a_frame_gets_a_ping_and_then_4009() {
    let server = TestServer::with(|config| {
        (config.ping_interval, config.ping_timeout) = (SHORT, SHORT);
    });
    let unfinished = frame::text(numbered(0, 200));
    let start = Instant::now();
    // Nothing, each part of the header, and a part of the payload.
    let clients = (0..10).map(|len| {
        let mut wire = server.wire();
        wire.write([upgrade_request("/ws", "").as_bytes(), &unfinished[..len]].concat());
        Client::after_request(wire).unwrap()
    });
    for mut client in clients.collect::<Vec<_>>() {
        assert!(matches!(client.frame(), Frame::Ping(_)));
        assert!(start.elapsed() >= SHORT);
        client.expect_close(4009);
        assert!(start.elapsed() >= 2 * SHORT);
    }
    server.wait_for_closes("ping_timeout", 10);
}

#[test]
fn a_client_that_answers_pings_outlives_one_that_does_not() {
    let server = TestServer::with(|config| {
        (config.ping_interval, config.ping_timeout) = (SHORT, Duration::from_secs(2));
    });
    let (mut answering, _silent) = (server.connect("/ws"), server.connect("/ws"));
    wait_until("the silent one to be closed", || {
        let Frame::Ping(payload) = answering.frame() else { panic!("expected a ping") };
        answering.wire.write(frame::raw(FINAL | PONG, payload));
        server.closes("ping_timeout") > 0
    });
    answering.expect_nothing_more();
}

#[test]
fn a_reader_that_takes_nothing_for_the_write_timeout_gets_4008() {
    const LEN: usize = 50_001;
    let server = TestServer::with(|config| {
        (config.write_timeout, config.ping_interval) = (SHORT, NEVER);
    });
    let (mut stalled, mut publisher) =
        (server.connect_narrow("/room/a"), server.connect("/room/a"));
    let start = Instant::now();
    publisher.send_numbered(0..200, LEN);
    server.wait_for_closes("slow_consumer", 1);
    assert!(start.elapsed() >= SHORT);
    assert!((1..200).contains(&stalled.expect_cut_off_as_slow(LEN)));
}

#[test]
fn a_reader_that_slowly_drains_a_backlog_is_closed_by_neither_timeout() {
    const LEN: usize = 64 * KIB;
    let timeout = Duration::from_secs(2);
    let server = TestServer::with(|config| {
        config.ping_interval = Duration::from_millis(500);
        (config.ping_timeout, config.write_timeout) = (timeout, timeout);
    });
    let mut reader = server.connect_narrow("/room/a");
    server.connect("/room/a").send_numbered(0..200, LEN);
    // The ping is behind the backlog, and so goes unanswered for longer than its timeout.
    for number in 0..70 {
        reader.expect(numbered(number, LEN));
        thread::sleep(Duration::from_millis(50));
    }
    assert!(server.stats().held_bytes > 0, "the backlog has lasted");
    reader.expect_numbered(70..200, LEN);
    reader.expect_nothing_more();
}

#[test]
fn a_backlog_that_was_drained_does_not_count_against_a_later_one() {
    const LEN: usize = 6 * MIB;
    let timeout = Duration::from_secs(2);
    let server = TestServer::with(|config| {
        (config.max_message, config.max_backlog) = (LEN, LEN + MIB);
        config.write_timeout = timeout;
    });
    let (mut reader, mut publisher) = (server.connect_narrow("/room/a"), server.connect("/room/a"));
    for (number, idle) in [Duration::ZERO, timeout + SHORT].into_iter().enumerate() {
        thread::sleep(idle);
        publisher.send_numbered(number..number + 1, LEN);
        wait_until("a backlog", || server.stats().held_bytes > 0);
        reader.expect(numbered(number, LEN));
    }
    reader.expect_nothing_more();
}
