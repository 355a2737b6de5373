//! Memory stays bounded, and comes back.

use crate::support::frame::{BINARY, FINAL};
use crate::support::*;

#[test]
fn at_the_memory_limit_the_largest_backlog_is_closed_and_a_small_one_is_not() {
    const LEN: usize = 50_001;
    const MEMORY_LIMIT: usize = 16 * MIB;
    let server = TestServer::with(|config| {
        (config.memory_limit, config.max_backlog) = (MEMORY_LIMIT, 1024 * MIB);
        config.write_timeout = NEVER;
    });
    let (mut modest, mut hog) =
        (server.connect_narrow("/room/b"), server.connect_narrow("/room/a"));
    let owed_to_modest = server.fill_kernel_buffers(&mut server.connect("/room/b"), LEN);
    let (mut publisher, mut healthy) = (server.connect("/room/a"), server.connect("/room/a"));
    let mut sent = 0;
    while server.closes("slow_consumer") == 0 {
        assert!(sent * LEN < 4 * MEMORY_LIMIT, "nobody was closed");
        assert!(server.stats().pool_bytes <= MEMORY_LIMIT, "{:?}", server.stats());
        publisher.send(numbered(sent, LEN));
        healthy.expect(numbered(sent, LEN));
        sent += 1;
    }
    assert!(sent * LEN > MEMORY_LIMIT / 2, "it was closed after only {sent} messages");
    hog.expect_cut_off_as_slow(LEN);
    modest.expect_numbered(0..owed_to_modest, LEN);
    [modest, healthy, publisher].iter_mut().for_each(Client::expect_nothing_more);
}

#[test]
fn at_the_memory_limit_large_unfinished_input_gets_1013_and_small_input_does_not() {
    const LEN: usize = 2 * MIB;
    const MEMORY_LIMIT: usize = 16 * MIB;
    let server = TestServer::with(|config| {
        (config.memory_limit, config.max_message) = (MEMORY_LIMIT, LEN);
    });
    let (mut modest, small) = (server.connect("/room/b?echo=1"), frame::text(numbered(0, 2000)));
    modest.wire.write(&small[..1000]);
    let all_but_a_byte = [frame::header(FINAL | BINARY, LEN as u64), vec![0; LEN - 1]].concat();
    // Each has a room to itself, so a message that is finished goes to nobody.
    let mut hoarders: Vec<_> = (0..12).map(|n| server.connect(&format!("/room/{n}"))).collect();

    hoarders[..3].iter_mut().for_each(|hoarder| hoarder.wire.write(&all_but_a_byte));
    wait_until("the input to be held", || server.stats().held_bytes >= 3 * (LEN - 1));
    assert_eq!(server.closes("overloaded"), 0);
    hoarders[3..].iter_mut().for_each(|hoarder| hoarder.wire.write(&all_but_a_byte));
    wait_until("enough to be closed for the rest to fit", || server.closes("overloaded") >= 4);

    modest.wire.write(&small[1000..]);
    modest.expect(numbered(0, 2000));
    let mut closed = 0;
    for hoarder in &mut hoarders {
        hoarder.wire.write([vec![0], frame::ping("")].concat());
        match hoarder.receive() {
            Frame::Close(Some(1013), _) => closed += 1,
            frame => assert_eq!(frame, Frame::Pong(Vec::new())),
        }
    }
    assert!(closed < hoarders.len(), "all were closed");
    server.wait_for_closes("overloaded", closed as u64);
}

#[test]
fn the_pool_empties_after_a_large_message_from_and_to_each_client() {
    const LEN: usize = MAX_KERNEL_BYTES + MIB;
    let server = TestServer::with(|config| {
        (config.max_message, config.write_timeout) = (LEN, NEVER);
    });
    let mut clients: Vec<_> =
        (0..6).map(|room| server.connect_narrow(&format!("/room/{room}?echo=1"))).collect();
    clients.iter_mut().for_each(|client| client.send(numbered(0, LEN)));
    wait_until("the messages to be in memory", || server.stats().held_bytes > 6 * MIB);
    clients.iter_mut().for_each(|client| client.expect(numbered(0, LEN)));
    wait_until("the memory to return", || {
        let stats = server.stats();
        stats.held_bytes == 0 && stats.pool_bytes < 256 * KIB
    });
}

/// These read `/proc`.
#[cfg(target_os = "linux")]
mod resident {
    use crate::support::command::*;
    use crate::support::*;

    const OWED_BYTES: usize = 20_000_000;
    const MOST_RESIDENT_BYTES: usize = 100_000_000;

    /// Stalled readers must stay, or their backlogs would not be measured.
    fn patient_server() -> ServerProcess {
        ServerProcess::start(&["--write-timeout=1h", "--ping-interval=1h"])
    }

    #[track_caller]
    fn assert_small_with_nobody_closed(server: &ServerProcess) {
        let (peak, log) = (server.program.peak_resident_bytes(), server.program.stderr());
        assert!(peak < MOST_RESIDENT_BYTES, "{peak} bytes were resident");
        assert!(!log.contains("closed a connection"), "{log}");
    }

    #[test]
    fn a_hundred_stalled_readers_share_large_messages() {
        const LEN: usize = 500_000;
        let server = patient_server();
        let mut stalled: Vec<_> = (0..100).map(|_| server.connect_narrow("/room/a")).collect();
        let (mut publisher, mut healthy) = (server.connect("/room/a"), server.connect("/room/a"));
        for number in 0..OWED_BYTES / LEN {
            publisher.send(numbered(number, LEN));
            healthy.expect(numbered(number, LEN));
        }
        // One on each core, which shows that both have routed everything and dropped nothing.
        for reader in &mut stalled[..2] {
            reader.expect_numbered(0..OWED_BYTES / LEN, LEN);
        }
        assert_small_with_nobody_closed(&server);
    }

    #[test]
    fn a_hundred_stalled_readers_share_small_messages_of_two_topics() {
        const ROUND: usize = 1000;
        let message = |number| (["a", "b"][number % 2], format!("\"{}\"", numbered(number, 82)));
        let delivered = |number| {
            let (topic, body) = message(number);
            delivery(topic, body)
        };
        let count = OWED_BYTES / delivered(0).len() / ROUND * ROUND;
        let server = patient_server();
        let subscribed = |mut client: Client| {
            client.subscribe("a");
            client.subscribe("b");
            client
        };
        let mut stalled: Vec<_> =
            (0..100).map(|_| subscribed(server.connect_narrow("/ws"))).collect();
        let (mut publisher, mut healthy) =
            (server.connect("/ws"), subscribed(server.connect("/ws")));
        for first in (0..count).step_by(ROUND) {
            let round = first..first + ROUND;
            publisher
                .send_all(round.clone().map(message).map(|(topic, body)| publish(topic, body)));
            round.for_each(|number| healthy.expect(delivered(number)));
        }
        for reader in &mut stalled[..2] {
            (0..count).for_each(|number| reader.expect(delivered(number)));
        }
        assert_small_with_nobody_closed(&server);
    }

    #[test]
    fn memory_goes_back_to_the_system_after_a_large_message_to_each_client() {
        let server = patient_server();
        let resident = || server.program.resident_bytes();
        let mut clients: Vec<_> =
            (0..100).map(|room| server.connect_narrow(&format!("/room/{room}?echo=1"))).collect();
        let idle = resident();
        // Unfinished, so that all of them are in memory at once.
        let message = frame::text(numbered(0, MIB));
        clients.iter_mut().for_each(|client| client.wire.write(&message[..MIB]));
        wait_until("the messages to be in memory", || resident() > idle + 80 * MIB);
        clients.iter_mut().for_each(|client| client.wire.write(&message[MIB..]));
        clients.iter_mut().for_each(|client| client.expect(numbered(0, MIB)));
        wait_until("the memory to return", || resident() < idle + 16 * MIB);
    }

    #[test]
    fn memory_goes_back_to_the_system_when_clients_leave_though_traffic_was_never_heavy() {
        const ROUND: usize = 40;
        let server = patient_server();
        let resident = || server.program.resident_bytes();
        let subscribed = |number| {
            let mut client = server.connect("/ws");
            for round in 0..20 {
                let pattern = |id| format!("{number}.{round}.{id}{}", "x".repeat(200));
                client.send_all((1..=ROUND).map(|id| subscribe(id, &pattern(id))));
                (1..=ROUND).for_each(|id| client.expect(acknowledgement(id)));
            }
            client
        };
        let idle = resident();
        let leaving: Vec<_> = (0..100).map(subscribed).collect();
        // One stays on each core, so that what is freed is not at the end of the core's heap.
        let _staying: Vec<_> = (100..102).map(subscribed).collect();
        let grown_bytes = resident() - idle;
        assert!(grown_bytes > 32 * MIB, "the subscriptions took only {grown_bytes} bytes");
        drop(leaving);
        wait_until("the memory to return", || resident() < idle + grown_bytes / 2);
    }
}
