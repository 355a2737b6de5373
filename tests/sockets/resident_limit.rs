//! Whatever the input, the program's resident memory stays within a quarter over `--memory-limit`,
//! plus what it takes when it is idle.

use std::net::SocketAddr;
use std::thread;

use crate::support::redis::bulks;
use crate::support::*;

const LIMIT_BYTES: usize = 64 * MIB;

struct LimitedServer {
    process: ServerProcess,
    redis_address: SocketAddr,
    idle_bytes: usize,
}

impl LimitedServer {
    fn start(flags: &[&str]) -> Self {
        let own_flags = ["--memory-limit=64MiB", "--redis-listen=127.0.0.1:0"];
        let mut process = ServerProcess::start(&[&own_flags, flags].concat());
        let address = process.program.wait_for_log("listening for Redis clients address=");
        let idle_bytes = process.program.resident_bytes();
        Self { process, redis_address: address.parse().unwrap(), idle_bytes }
    }

    fn redis(&self) -> Redis {
        Redis { wire: Wire::open(self.redis_address) }
    }

    /// Sends the same input on many connections at once, and returns all that each is answered.
    fn converse(&self, connections: usize, input: &[u8]) -> Vec<Vec<u8>> {
        thread::scope(|scope| {
            let converse = || {
                let mut wire = self.redis().wire;
                wire.write([input, b"QUIT\r\n"].concat());
                wire.read_to_end()
            };
            let threads: Vec<_> = (0..connections).map(|_| scope.spawn(converse)).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        })
    }

    #[track_caller]
    fn assert_within_limit(&self) {
        // The subscriptions of those who have left are removed over many turns, and a server that
        // was full refuses new connections until then.
        wait_until("a new client to be served", || {
            let mut client = self.redis();
            client.send("PING");
            client.wire.line() == "+PONG\r\n"
        });
        let peak_bytes = self.process.program.peak_resident_bytes() - self.idle_bytes;
        println!("{} MiB were resident", peak_bytes / MIB);
        assert!(peak_bytes < LIMIT_BYTES / 4 * 5, "{} MiB were resident", peak_bytes / MIB);
    }
}

fn list(words: &[&str], names: impl Iterator<Item = String>) -> Vec<u8> {
    bulks(&Vec::from_iter(words.iter().map(|&word| word.to_owned()).chain(names)))
}

#[test]
fn a_large_message_through_thousands_of_globs() {
    for flags in [&[][..], &["--max-backlog=1000GiB", "--write-timeout=1s"]] {
        let server = LimitedServer::start(flags);
        let mut subscriber = server.redis();
        let globs = || (0..2000).map(|number| format!("[t{number}]"));
        subscriber.wire.write(list(&["PSUBSCRIBE"], globs()));
        globs()
            .zip(1..)
            .for_each(|(glob, count)| subscriber.expect_change("psubscribe", glob, count));
        let mut publisher = server.redis();
        assert_eq!(publisher.publish("t", vec![b'x'; 1_000_000]), 2000);
        wait_until("the subscriber to be cut off", || publisher.publish("t", "") == 0);
        assert!(subscriber.wire.read_to_end().ends_with(b"x\r\n-ERR slow consumer\r\n"));
        server.assert_within_limit();
    }
}

#[test]
fn commands_with_very_many_short_names() {
    const NAMES: usize = 150_000;
    for (words, reply) in [
        (&["PUBSUB", "NUMSUB"][..], "$0\r\n\r\n:0\r\n"),
        (&["UNSUBSCRIBE"], "*3\r\n$11\r\nunsubscribe\r\n$0\r\n\r\n:0\r\n"),
    ] {
        let server = LimitedServer::start(&[]);
        let expected = reply.repeat(NAMES) + "+OK\r\n";
        for replies in server.converse(8, &list(words, (0..NAMES).map(|_| String::new()))) {
            assert!(replies.ends_with(expected.as_bytes()), "{words:?}");
        }
        server.assert_within_limit();
    }
}

#[test]
fn subscribing_to_more_than_memory_can_take() {
    let server = LimitedServer::start(&[]);
    let names = (0..300_000).map(|number| number.to_string());
    for replies in server.converse(4, &list(&["SUBSCRIBE"], names)) {
        assert!(String::from_utf8(replies).unwrap().contains("\r\n-ERR "));
    }
    server.assert_within_limit();
}

#[test]
fn short_transactions_with_long_replies() {
    let server = LimitedServer::start(&[]);
    let mut clients: Vec<_> = (0..60).map(|_| server.redis()).collect();
    for client in &mut clients {
        client.wire.write("MULTI\n".to_owned() + &"COMMAND\n".repeat(900));
        client.wire.expect("+OK\r\n".to_owned() + &"+QUEUED\r\n".repeat(900));
    }
    server.process.program.freeze();
    clients.iter_mut().for_each(|client| client.send("EXEC"));
    server.process.program.signal("CONT");
    clients.iter_mut().for_each(|client| client.wire.expect("*900\r\n"));
    server.assert_within_limit();
}

#[test]
fn the_limit_is_logged_at_the_start() {
    let mut server = LimitedServer::start(&[]);
    assert!(server.process.program.wait_for_log("the memory limit is ").starts_with("64.0 MiB"));
}
