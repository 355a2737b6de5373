//! What lets clients, probes and the next process get over a restart.

use crate::support::http::head;
use crate::support::*;

const EVENT_SOURCE: &str = "Accept: text/event-stream\r\nOrigin: http://localhost:3000\r\n";

fn open_event_source(server: &impl Endpoint, query: &str) -> EventStream {
    let mut wire = server.wire();
    wire.write(head(&format!("GET /sse?{query}"), EVENT_SOURCE));
    EventStream::after_request(wire)
}

#[track_caller]
fn expect_last_events(mut events: EventStream, retry_ms: u32, code: u16, reason: &str) {
    assert_eq!(events.event(), format!("retry: {retry_ms}"));
    let data = format!(r#"{{"event":"close","code":{code},"reason":"{reason}"}}"#);
    assert_eq!(events.event(), format!("event: close\ndata: {data}"));
    events.expect_end();
}

/// An `EventSource` is told to come back. Other clients, and proxies that can fail over, get 503.
#[track_caller]
fn expect_turned_away(server: &TestServer, reason: &str) {
    let events = open_event_source(server, "topic=a");
    assert!(events.head.header("content-type").unwrap().starts_with("text/event-stream"));
    assert_eq!(events.head.header("access-control-allow-origin"), Some("http://localhost:3000"));
    expect_last_events(events, 2000, 1013, reason);
    for headers in ["", &format!("{EVENT_SOURCE}X-Fanfare-Failover: 1\r\n")] {
        server.ask(head("GET /sse?topic=a", headers)).expect_refusal(503, reason);
    }
    server.ask(head("GET /readyz", EVENT_SOURCE)).expect_refusal(503, reason);
}

#[test]
fn a_full_server_tells_an_event_source_to_come_back() {
    let server = TestServer::with(|config| config.max_connections = Some(1));
    let _holder = server.connect("/ws");
    expect_turned_away(&server, "the server has all the connections it may");
}

#[test]
fn an_address_at_its_limit_tells_an_event_source_to_come_back() {
    let server = TestServer::with(|config| config.max_connections_per_address = Some(1));
    let _holder = server.connect("/ws");
    let reason = "this address has max-connections-per-address connections";
    expect_last_events(open_event_source(&server, "topic=a"), 2000, 1013, reason);
}

#[test]
fn a_draining_server_tells_an_event_source_to_come_back() {
    let server = TestServer::with(|config| (config.cores, config.drain_time) = (Some(1), NEVER));
    // The first is closed at once, and the second keeps the drain going.
    let mut first = open_event_source(&server, "topic=a");
    let _second = server.connect("/ws");
    assert_eq!(first.event(), "retry: 3000");
    server.handle().drain();
    expect_last_events(first, 500, 1012, "server is stopping");
    expect_turned_away(&server, "the server is stopping");
}

#[test]
fn an_event_source_that_can_never_succeed_is_refused_for_good() {
    let server = TestServer::start();
    server.ask(head("GET /sse?topic=", EVENT_SOURCE)).expect_refusal(400, "empty");
}

#[test]
fn a_probe_by_options_fails_once_the_drain_has_begun() {
    let server = TestServer::with(|config| config.drain_delay = NEVER);
    let statuses = || {
        ["OPTIONS /readyz", "OPTIONS /healthz", "OPTIONS /api/publish", "POST /readyz"]
            .map(|start| server.ask(head(start, "")).status)
    };
    assert_eq!(statuses(), [204, 204, 204, 405]);
    server.handle().drain();
    assert_eq!(statuses(), [503, 204, 204, 405]);
}

#[test]
fn a_killed_server_can_be_started_again_at_once() {
    let address = private_address();
    for _ in 0..10 {
        wait_until("the last round's port", || is_free(address));
        let server = ServerProcess::start(&["--listen", &address.to_string()]);
        let mut client = server.connect("/ws");
        client.expect_nothing_more();
        // This sends SIGKILL, and waits for the process to end.
        drop(server);
        // A debug build of the program starts too slowly to find the address still in use.
        TestServer::with(|config| config.listen = address).connect("/ws").expect_nothing_more();
    }
}
