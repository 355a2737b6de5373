//! The HTTP request that opens a WebSocket, and who may make it.

use fanfare::{Error, Server};

use crate::support::*;

#[test]
fn frames_sent_along_with_the_request_are_handled_at_every_split() {
    let request = upgrade_request("/room/a?echo=1", "").into_bytes();
    at_every_split(&[request, frame::text("early"), frame::ping("bird")].concat(), |wire| {
        let mut client = Client::after_request(wire).unwrap();
        client.expect("early");
        assert_eq!(client.receive(), Frame::Pong("bird".into()));
    });
}

#[test]
fn headers_may_have_any_case_and_further_tokens_at_every_split() {
    let request = "GET /ws HTTP/1.1\r\nhost: localhost\r\nconnection: keep-alive, Upgrade\r\n\
        upgrade: WebSocket\r\nsec-websocket-version: 13\r\n\
        sec-websocket-key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n";
    at_every_split(request.as_bytes(), |wire| {
        Client::after_request(wire).unwrap().expect_nothing_more();
    });
}

#[test]
fn an_offered_extension_gets_no_extensions_header() {
    let offer = "Sec-WebSocket-Extensions: permessage-deflate; client_max_window_bits, x-other\r\n";
    let response = TestServer::start().ask(upgrade_request("/ws", offer));
    assert_eq!((response.status, response.header("sec-websocket-extensions")), (101, None));
}

#[test]
fn the_subprotocol_is_named_only_if_it_was_offered() {
    let server = TestServer::start();
    for (offers, expected) in [
        (&["fanfare"][..], Some("fanfare")),
        (&["chat, fanfare, other"], Some("fanfare")),
        (&["chat", "fanfare"], Some("fanfare")),
        (&["chat, fanfare2, notfanfare"], None),
        (&[], None),
    ] {
        let lines = offers.iter().map(|offer| format!("Sec-WebSocket-Protocol: {offer}\r\n"));
        let response = server.ask(upgrade_request("/ws", &lines.collect::<String>()));
        let answer = (response.status, response.header("sec-websocket-protocol"));
        assert_eq!(answer, (101, expected), "{offers:?}");
    }
}

#[test]
fn a_large_cookie_is_accepted_whole_and_in_pieces() {
    let server = TestServer::with(|config| config.cores = Some(1));
    let mut probe = server.connect("/ws");
    let request = upgrade_request("/ws", &format!("Cookie: a={}\r\n", "x".repeat(12 * KIB)));
    for piece_len in [request.len(), request.len() - 1, 4096, 1460, 7] {
        let mut wire = server.wire();
        for piece in request.as_bytes().chunks(piece_len) {
            wire.write(piece);
            // It takes the core a turn, in which the piece is read.
            probe.expect_nothing_more();
        }
        Client::after_request(wire).unwrap().expect_nothing_more();
    }
}

#[test]
fn a_head_may_have_32_kib_and_no_more() {
    let server = TestServer::start();
    let request = |padding| upgrade_request("/ws", &format!("Cookie: {}\r\n", "x".repeat(padding)));
    let most = 32 * KIB - request(0).len();
    assert_eq!(server.ask(request(most)).status, 101);
    assert_eq!(server.ask(request(most + 1)).status, 431);
    assert_eq!(server.ask(request(MIB)).status, 431);
}

#[test]
fn a_bad_request_is_refused_with_its_cause_and_then_ended() {
    let server = TestServer::start();
    let good = upgrade_request("/ws", "");
    for (request, status, named) in [
        (upgrade_request("/elsewhere", ""), 404, "/ws"),
        (upgrade_request("/room/", ""), 400, "empty"),
        (upgrade_request("/room/a.*", ""), 400, "wildcard"),
        (upgrade_request("/room/$a", ""), 400, "reserved"),
        (upgrade_request("/room/%FF", ""), 400, "UTF-8"),
        (upgrade_request("/ws?echo=maybe", ""), 400, "echo"),
        (good.replace("GET", "POST"), 400, "GET"),
        (good.replace("dGhlIHNhbXBsZSBub25jZQ==", "c2hvcnQ="), 400, "Sec-WebSocket-Key"),
        (good.replace("Version: 13", "Version: 8"), 426, "13"),
        ("GET /ws HTTP/1.1\r\nHost: localhost\r\n\r\n".into(), 426, "upgrade"),
        ("\x16\x03\x01 not HTTP\r\n\r\n".into(), 400, "HTTP"),
    ] {
        let mut wire = server.wire();
        wire.write(&request);
        let response = wire.response();
        assert_eq!(response.status, status, "{request}");
        assert!(response.body.contains(named), "{response:?} does not name {named}");
        wire.expect_end();
    }
}

#[test]
fn only_pages_on_loopback_or_of_a_listed_origin_may_connect() {
    let server = TestServer::with(|config| config.allow_origin = vec!["https://app.test".into()]);
    for (origin, status) in [
        ("http://localhost:3000", 101),
        ("http://127.0.0.1:8080", 101),
        ("http://[::1]", 101),
        ("https://app.test", 101),
        ("http://app.test", 403),
        ("https://app.test.other.test", 403),
        ("http://localhost.other.test", 403),
        ("null", 403),
    ] {
        for target in ["/ws", "/room/a"] {
            let response = server.ask(upgrade_request(target, &format!("Origin: {origin}\r\n")));
            assert_eq!(response.status, status, "{origin} on {target}");
            assert_eq!(response.body.contains("--allow-origin"), status == 403);
        }
    }
}

#[test]
fn an_address_beyond_loopback_needs_allow_anonymous() {
    for address in ["0.0.0.0:0", "[::]:0"] {
        for (allow_anonymous, named) in [(false, "--allow-anonymous"), (true, "--max-message")] {
            let mut config = config();
            (config.listen, config.allow_anonymous) = (address.parse().unwrap(), allow_anonymous);
            // A second fault, found later, ensures that nothing is bound whatever the first check does.
            config.max_message = 0;
            let outcome = Server::start(config);
            let is_named = matches!(&outcome, Err(Error::Config(why)) if why.contains(named));
            assert!(is_named, "{outcome:?} does not name {named}");
        }
    }
}
