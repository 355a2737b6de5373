//! Readers that fall behind, and publishers that run ahead.

use std::thread;
use std::time::Duration;

use crate::support::command::*;
use crate::support::*;

/// Odd, so that short writes end inside frames.
const LEN: usize = 20_001;
const MAX_BACKLOG: usize = 4 * MIB;

/// Only the size of a backlog can close a reader here.
fn server_with_small_backlogs() -> TestServer {
    TestServer::with(|config| {
        (config.max_backlog, config.write_timeout) = (MAX_BACKLOG, NEVER);
        // With one core, the counters are current once the publisher has its answer.
        config.cores = Some(1);
    })
}

#[test]
fn a_reader_that_is_owed_just_under_max_backlog_gets_everything() {
    let server = server_with_small_backlogs();
    let (mut reader, mut publisher) = (server.connect_narrow("/room/a"), server.connect("/room/a"));
    let filled = server.fill_kernel_buffers(&mut publisher, LEN);
    let total = filled + MAX_BACKLOG / LEN - 8;
    publisher.send_numbered(filled..total, LEN);
    reader.expect_numbered(0..total, LEN);
    reader.expect_nothing_more();
    wait_until("the backlog to be released", || server.stats().held_bytes == 0);
}

#[test]
fn a_reader_that_is_owed_over_max_backlog_gets_4008_and_others_miss_nothing() {
    let server = server_with_small_backlogs();
    let (mut stalled, mut healthy) = (server.connect_narrow("/room/a"), server.connect("/room/a"));
    let mut publisher = server.connect("/room/a");
    let mut sent = 0;
    // In lockstep, so this ends only if the healthy reader never waits for the stalled one.
    while server.closes("slow_consumer") == 0 {
        assert!(sent * LEN < 8 * MAX_BACKLOG, "it was never closed");
        publisher.send_numbered(sent..sent + 1, LEN);
        healthy.expect(numbered(sent, LEN));
        sent += 1;
    }
    let dropped_bytes = (sent - stalled.expect_cut_off_as_slow(LEN)) * LEN;
    assert!(dropped_bytes.abs_diff(MAX_BACKLOG) < MAX_BACKLOG / 8, "{dropped_bytes} were dropped");
    assert_eq!(server.stats().pauses, 0);
    publisher.send("after");
    healthy.expect("after");
}

#[test]
fn pings_and_pongs_wait_for_the_end_of_a_half_written_frame() {
    const LEN: usize = 700_001;
    let interval = Duration::from_millis(10);
    let server = TestServer::with(|config| {
        (config.ping_interval, config.ping_timeout) = (interval, NEVER);
    });
    let (mut reader, mut publisher) = (server.connect_narrow("/room/a"), server.connect("/room/a"));
    for number in 0..12 {
        publisher.send_numbered(number..number + 1, LEN);
        // After each sign of life, another ping falls due while the output is stalled.
        reader.wire.write(frame::ping("mine"));
        thread::sleep(3 * interval);
    }
    let (mut messages, mut pings, mut pongs) = (0, 0, 0);
    while messages < 12 || pings == 0 || pongs < 12 {
        match reader.frame() {
            Frame::Ping(_) => pings += 1,
            Frame::Pong(payload) if payload == b"mine" => pongs += 1,
            frame => {
                assert_eq!(frame, Frame::Text(numbered(messages, LEN)));
                messages += 1;
            }
        }
    }
}

#[test]
fn a_stalled_packed_reader_resumes_at_the_exact_byte() {
    let server = TestServer::start();
    let mut reader = server.connect_narrow("/room/a?pack=1");
    server.connect("/room/a").send_numbered(0..400, LEN);
    wait_until("a backlog", || server.stats().held_bytes > 0);
    let expected: String = (0..400).map(|number| numbered(number, LEN)).collect();
    assert!(reader.joined_text(expected.len()) == expected, "the stream was changed");
}

#[test]
fn a_publisher_that_outruns_another_core_is_paused_and_loses_nothing() {
    const MESSAGES: usize = 100_000;
    const MEMORY_LIMIT: usize = 16 * MIB;
    let server = TestServer::with(|config| config.memory_limit = MEMORY_LIMIT);
    let (publisher, mut subscriber) = (server.connect("/ws"), server.connect("/ws"));
    assert_eq!(server.stats().sockets, [1, 1]);
    // Each message matches 128 patterns, so it is far more work to route than to accept. All the
    // output together fits in memory, so the outcome does not depend on how quickly it is read.
    for bits in 0..128 {
        let segments = (0..7).map(|bit| if bits >> bit & 1 == 1 { "*." } else { "a." });
        subscriber.subscribe(&(segments.collect::<String>() + "*"));
    }
    let topic = |number| format!("a.a.a.a.a.a.a.{number}");
    let flood = frame::texts((0..MESSAGES).map(|number| publish(&topic(number), 0)));
    let mut writer = publisher.wire.writer();
    thread::scope(|scope| {
        scope.spawn(move || writer.write(flood));
        for number in 0..MESSAGES {
            subscriber.expect(delivery(&topic(number), 0));
            if number % 500 == 0 {
                assert!(server.stats().pool_bytes <= MEMORY_LIMIT, "{:?}", server.stats());
            }
        }
    });
    assert!(server.stats().pauses > 0);
}
