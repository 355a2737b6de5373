//! Small input that asks for much work or memory is refused, or costs what it should.

use std::io::Write;
use std::net::TcpStream;

use crate::support::*;

/// Sends inline commands and `QUIT`, and returns all that is answered.
fn converse(server: &TestServer, commands: String) -> String {
    let mut wire = Wire::open(server.redis_address());
    wire.write(commands + "QUIT\r\n");
    String::from_utf8(wire.read_to_end()).unwrap()
}

#[test]
fn a_transaction_whose_replies_would_be_huge_is_aborted_before_it_runs() {
    let server = TestServer::with(|config| config.memory_limit = 64 * MIB);
    let subscribe: String = (0..2000).map(|number| format!("SUBSCRIBE {number}\r\n")).collect();
    for (before, queued) in [("", "COMMAND\r\n"), (&*subscribe, "HELLO 2\r\nHELLO 3\r\n")] {
        let replies = converse(
            &server,
            format!("HELLO 3\r\n{before}MULTI\r\n{}EXEC\r\n", queued.repeat(3000)),
        );
        assert!(replies.contains("-ERR limit: a transaction") && replies.contains("-EXECABORT"));
    }
}

#[test]
fn listing_by_a_glob_that_backtracks_is_refused() {
    let long = "a".repeat(1000);
    let commands = format!(
        "HELLO 3\r\nSUBSCRIBE {long}\r\nPUBSUB CHANNELS *{}b\r\nPUBSUB CHANNELS *a\r\n",
        &long[..500]
    );
    let replies = converse(&TestServer::start(), commands);
    assert!(
        replies.ends_with(&format!("takes too long to match\r\n*1\r\n$1000\r\n{long}\r\n+OK\r\n"))
    );
}

#[test]
fn a_silent_redis_connection_over_the_limit_is_refused_at_once() {
    let server = TestServer::with(|config| config.max_connections = Some(1));
    let _admitted = server.connect("/ws");
    let refusal = Wire::open(server.redis_address()).read_to_end();
    assert_eq!(refusal, b"-ERR max number of clients reached\r\n");
}

#[test]
fn a_full_socket_whose_peer_has_closed_its_half_is_not_written_again_and_again() {
    let server = TestServer::with_one_core();
    let mut stream: TcpStream = Wire::open_narrow(server.redis_address()).into_stream();
    let echo = format!("*2\r\n$4\r\nECHO\r\n${MIB}\r\n{}\r\n", "x".repeat(MIB));
    (0..16).for_each(|_| stream.write_all(echo.as_bytes()).unwrap());
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    server.wait_for_closes("disconnected", 1);

    let (mut bystander, before) = (server.connect("/ws"), server.stats().writes);
    (0..200).for_each(|_| bystander.expect_nothing_more());
    assert!(server.stats().writes - before < 250, "{:?}", server.stats());
}

#[test]
fn chunks_that_a_proxy_could_read_otherwise_are_refused() {
    let server = TestServer::start();
    for (version, size_line) in [("1.0", "1"), ("1.1", "1;a\rb")] {
        let head =
            format!("POST /api/publish/a HTTP/{version}\r\nTransfer-Encoding: chunked\r\n\r\n");
        assert_eq!(server.ask(format!("{head}{size_line}\r\nx\r\n0\r\n\r\n")).status, 400);
    }
}
