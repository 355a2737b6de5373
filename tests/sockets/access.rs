//! Every door against every action, with every kind of credential.

use serde_json::json;

use crate::support::command::*;
use crate::support::credentials::*;
use crate::support::fluent::{array, encode, map, ping};
use crate::support::http::{head, post};
use crate::support::*;

const FLUENT_KEY: &str = "the-fluent-key";
const CLUSTER_KEY: &str = "the-cluster-key";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shown {
    Nothing,
    Wrong,
    Expired,
    /// A token that grants only other things.
    Insufficient,
    Token,
    ApiKey,
    FluentKey,
    ClusterKey,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Allowed,
    /// The credential is not accepted.
    Unknown,
    /// It is, but does not grant this.
    Forbidden,
}
use Verdict::*;

impl Shown {
    fn text(self) -> Option<String> {
        let mut claims =
            claims("ann", json!({ "subscribe": ["t"], "publish": ["t"], "send": ["bob"] }));
        Some(match self {
            Shown::Nothing => return None,
            Shown::Wrong => sign(&claims, "another secret"),
            Shown::Expired => {
                claims["exp"] = time(-1.0).into();
                sign(&claims, SECRET)
            }
            Shown::Insufficient => {
                token("ann", json!({ "subscribe": ["t.>"], "publish": ["u"], "send": ["bob.*"] }))
            }
            Shown::Token => sign(&claims, SECRET),
            Shown::ApiKey => API_KEY.into(),
            Shown::FluentKey => FLUENT_KEY.into(),
            Shown::ClusterKey => CLUSTER_KEY.into(),
        })
    }
}

/// What a door does with a credential, or without one.
type Attempt = fn(&TestServer, Option<&str>) -> Verdict;

/// The ways in which a web client can bring its token.
#[derive(Clone, Copy)]
enum Way {
    Query,
    Header,
    Message,
}

fn open(server: &TestServer, path: &str, way: Way, token: Option<&str>) -> Client {
    let mut wire = server.wire();
    wire.write(match (way, token) {
        (Way::Query, Some(token)) => upgrade_request(&format!("{path}?token={token}"), ""),
        (Way::Header, Some(token)) => upgrade_request(path, &bearer(token)),
        (Way::Message, Some(token)) => {
            wire = Client::upgrade(wire, path).expect("an upgrade").wire;
            wire.write(frame::text(json!({ "token": token }).to_string()));
            return Client { wire };
        }
        (_, None) => upgrade_request(path, ""),
    });
    Client::after_request(wire).expect("even a bad token is upgraded")
}

/// Sends a message if there is one, and judges by what precedes the answer to a later ping.
fn judge(mut client: Client, message: Option<String>) -> Verdict {
    client.wire.write([frame::texts(message), frame::ping("done")].concat());
    loop {
        match client.receive() {
            Frame::Pong(_) => return Allowed,
            Frame::Close(Some(4001), _) => return Unknown,
            Frame::Close(Some(1008), why) if why == "forbidden" => return Forbidden,
            Frame::Text(error) if error.contains(r#""code":"forbidden""#) => return Forbidden,
            Frame::Text(reply) if !reply.contains("error") => {}
            other => panic!("{other:?}"),
        }
    }
}

fn command<const WAY: usize, const ACTION: usize>(
    server: &TestServer,
    token: Option<&str>,
) -> Verdict {
    let way = [Way::Query, Way::Header, Way::Message][WAY];
    let view = r#"{"id":1,"sub":"t","where":{"a":1}}"#.to_owned();
    let commands =
        [subscribe(1, "t"), view, publish("t", 1), one_way("bob", 1), request(1, "bob", 1)];
    judge(open(server, "/ws", way, token), Some(commands[ACTION].clone()))
}

fn http(server: &TestServer, request: impl AsRef<[u8]>) -> Verdict {
    let response = server.ask(request);
    match response.status {
        // The call was looked into.
        200 | 404 | 504 => Allowed,
        401 if response.header("www-authenticate") == Some("Bearer") => Unknown,
        403 => Forbidden,
        _ => panic!("{response:?}"),
    }
}

fn get(server: &TestServer, target: &str, credential: Option<&str>) -> Verdict {
    http(server, head(&format!("GET {target}"), &credential.map(bearer).unwrap_or_default()))
}

fn api(server: &TestServer, path: &str, key: Option<&str>) -> Verdict {
    let headers = key.map(bearer).unwrap_or_default();
    http(server, post(&format!("/api/{path}"), &headers, publish("t", 1)))
}

fn redis(server: &TestServer, key: Option<&str>, command: &str) -> Verdict {
    let mut client = server.redis();
    if let Some(key) = key {
        client.wire.write(redis::bulks(&["AUTH", key]));
        let reply = client.wire.line();
        assert!(reply == "+OK\r\n" || reply.starts_with("-WRONGPASS"), "{reply}");
    }
    client.send(command);
    match &*client.wire.line() {
        "-NOAUTH Authentication required.\r\n" => Unknown,
        error if error.starts_with('-') => panic!("{error}"),
        _ => Allowed,
    }
}

fn fluent(server: &TestServer, key: Option<&str>) -> Verdict {
    let mut sender = server.sender();
    let nonce = sender.expect_helo();
    let record = array!["t", 1, map([("a", 1.into())]), map([("chunk", "c".into())])];
    sender.wire.write(encode(&Vec::from_iter(
        key.map(|key| ping(&nonce, key)).into_iter().chain([record]),
    )));
    if key.is_none() || sender.receive()[1] == false.into() {
        return Unknown;
    }
    sender.expect_ack("c");
    Allowed
}

fn link(server: &TestServer, key: Option<&str>) -> Verdict {
    let mut wire = Wire::open(server.cluster_address());
    let is_accepted = shake_hands(&mut wire, key.as_slice());
    let goodbye = link_frame(fanfare::internals::protocol::link::Command::Goodbye, b"");
    wire.write([link_message(1, b"1"), goodbye].concat());
    wire.read_to_end();
    if is_accepted { Allowed } else { Unknown }
}

/// Its name, the credential that it takes, whether it reaches `bob` or topic `t`, and how to try it.
const ACTIONS: &[(&str, Shown, bool, Attempt)] = &[
    ("/ws?token, sub", Shown::Token, false, command::<0, 0>),
    ("/ws?token, view", Shown::Token, false, command::<0, 1>),
    ("/ws?token, pub", Shown::Token, true, command::<0, 2>),
    ("/ws?token, one-way", Shown::Token, true, command::<0, 3>),
    ("/ws?token, request", Shown::Token, true, command::<0, 4>),
    ("/ws with a header, sub", Shown::Token, false, command::<1, 0>),
    ("/ws with a header, pub", Shown::Token, true, command::<1, 2>),
    ("/ws with a message, sub", Shown::Token, false, command::<2, 0>),
    ("/ws with a message, pub", Shown::Token, true, command::<2, 2>),
    ("/ws with a message, request", Shown::Token, true, command::<2, 4>),
    ("/room, join", Shown::Token, false, |it, token| {
        judge(open(it, "/room/t", Way::Query, token), None)
    }),
    ("/room, pub", Shown::Token, true, |it, token| {
        judge(open(it, "/room/t", Way::Header, token), Some("1".into()))
    }),
    ("default room", Shown::Token, true, |it, token| {
        judge(open(it, "/other", Way::Query, token), Some("1".into()))
    }),
    ("/sse with a header", Shown::Token, false, |it, token| get(it, "/sse?topic=t", token)),
    ("/sse?token", Shown::Token, false, |it, token| {
        get(it, &format!("/sse?topic=t&token={}", token.unwrap_or_default()), None)
    }),
    ("/api/publish/t", Shown::ApiKey, true, |it, key| api(it, "publish/t", key)),
    ("/api/publish", Shown::ApiKey, true, |it, key| api(it, "publish", key)),
    ("/api/send", Shown::ApiKey, true, |it, key| api(it, "send/bob", key)),
    ("/api/request", Shown::ApiKey, true, |it, key| api(it, "request/bob?timeout_ms=1", key)),
    ("/api/disconnect", Shown::ApiKey, false, |it, key| api(it, "disconnect/ann", key)),
    ("/metrics", Shown::ApiKey, false, |it, key| get(it, "/metrics", key)),
    ("PUBLISH", Shown::ApiKey, true, |it, key| redis(it, key, "PUBLISH t 1")),
    ("SPUBLISH", Shown::ApiKey, false, |it, key| redis(it, key, "SPUBLISH t 1")),
    ("SUBSCRIBE", Shown::ApiKey, false, |it, key| redis(it, key, "SUBSCRIBE t")),
    ("PSUBSCRIBE", Shown::ApiKey, false, |it, key| redis(it, key, "PSUBSCRIBE *")),
    ("SSUBSCRIBE", Shown::ApiKey, false, |it, key| redis(it, key, "SSUBSCRIBE t")),
    ("PUBSUB", Shown::ApiKey, false, |it, key| redis(it, key, "PUBSUB CHANNELS")),
    ("MULTI", Shown::ApiKey, false, |it, key| redis(it, key, "MULTI")),
    ("INFO", Shown::ApiKey, false, |it, key| redis(it, key, "INFO")),
    ("Fluent", Shown::FluentKey, true, fluent),
    ("link", Shown::ClusterKey, true, link),
];

#[test]
fn each_door_takes_only_its_own_credential_and_a_refused_act_reaches_nobody() {
    use Shown::*;
    let cluster = Cluster::with_keys(&[CLUSTER_KEY]);
    let server = cluster.worker_with(|config| {
        with_auth(config);
        (config.fluent_listen, config.default_room) = (Some(config.listen), Some("t".into()));
        (config.fluent_key, config.cluster_key) =
            (vec![FLUENT_KEY.into()], vec![CLUSTER_KEY.into()]);
    });
    let mut bob = server.signed_in("bob", everything());
    bob.subscribe("t");
    for &(name, needed, reaches_bob, attempt) in ACTIONS {
        for shown in [Nothing, Wrong, Expired, Insufficient, Token, ApiKey, FluentKey, ClusterKey] {
            println!("{name}, showing {shown:?}");
            let expected = match (needed, shown) {
                _ if shown == needed => Allowed,
                (Token, Insufficient) => Forbidden,
                _ => Unknown,
            };
            assert_eq!(attempt(&server, shown.text().as_deref()), expected);
            if expected == Allowed && reaches_bob {
                assert_ne!(bob.json()["b"], json!(null));
            }
            bob.expect_nothing_more();
        }
    }
}

#[test]
fn probes_and_preflights_need_nothing_and_a_key_counts_for_its_own_request_only() {
    let server = TestServer::with(with_auth);
    let mut wire = server.wire();
    for (request, status) in [
        (head("GET /healthz", ""), 200),
        (head("GET /readyz", ""), 200),
        (head("OPTIONS /api/publish/a", "Origin: http://localhost\r\n"), 204),
        (head("GET /metrics", &format!("authorization: bEARER  {API_KEY} \r\n")), 200),
        (head("GET /metrics", ""), 401),
        (head("GET /metrics", &bearer(&API_KEY[1..])), 401),
        (head("GET /metrics", &bearer(API_KEY)), 200),
    ] {
        wire.write(&request);
        assert_eq!(wire.response().status, status, "{request}");
    }
    let mut client = Client::upgrade(wire, "/ws?client=ann").unwrap();
    client.send(subscribe(1, "a"));
    assert_eq!(client.expect_close(4001), "a token is needed");
    assert_eq!(server.stats().bad_credentials, 1);
}

#[test]
fn a_door_that_has_no_key_lets_nobody_in_once_auth_is_on() {
    let server = TestServer::with(|config| {
        (config.api_key, config.fluent_listen) = (vec![API_KEY.into()], Some(config.listen));
    });
    assert!(server.signed_in("ann", everything()).expect_close(4001).contains("--token-secret"));
    assert_eq!([None, Some("")].map(|key| fluent(&server, key)), [Unknown; 2]);

    let server = TestServer::with(|config| config.token_secret = vec![SECRET.into()]);
    assert_eq!([None, Some(SECRET)].map(|key| redis(&server, key, "PUBLISH t 1")), [Unknown; 2]);
    assert_eq!([None, Some("")].map(|key| api(&server, "publish", key)), [Unknown; 2]);
}

#[test]
fn redis_signs_in_by_hello_too_and_out_by_reset() {
    let server = TestServer::with(with_auth);
    let mut client = server.redis();
    for (command, error) in [("HELLO 3", "NOAUTH"), ("HELLO 3 AUTH default x", "WRONGPASS")] {
        client.send(command);
        client.expect_error(error);
    }
    client.send(&format!("AUTH ann {API_KEY}"));
    client.expect_error("WRONGPASS");
    client.send(&format!("HELLO 3 AUTH default {API_KEY}"));
    while client.wire.line() != "*0\r\n" {}
    client.send("AUTH wrong");
    client.expect_error("WRONGPASS");
    assert_eq!(client.publish("a", "1"), 0);
    client.call("RESET", "+RESET\r\n");
    client.call("PUBLISH a 1", "-NOAUTH Authentication required.\r\n");
}

#[test]
fn the_servers_own_origin_is_allowed_only_with_auth() {
    for (has_auth, origin, status) in [
        (true, "https://Push.example", 200),
        (true, "https://push.example:8443", 403),
        (true, "https://other.example", 403),
        (false, "https://push.example", 403),
    ] {
        let server = if has_auth { TestServer::with(with_auth) } else { TestServer::start() };
        let headers = format!("Host: push.example\r\nOrigin: {origin}\r\n{}", bearer(API_KEY));
        let response = server.ask(format!("POST /api/publish/a HTTP/1.1\r\n{headers}\r\n"));
        assert_eq!(response.status, status, "{origin}");
    }
}

#[test]
fn what_would_leave_a_door_open_or_cannot_work_is_refused_at_the_start() {
    let (certificate, other) = (Certificate::new(), Certificate::new());
    let ([_, chain, _, key], [.., other_key]) = (certificate.flags(), other.flags());
    // An address for documentation, which no machine has: the refusal comes before any binding.
    let public = "192.0.2.1:1";
    for (flags, named) in [
        (&["--listen", public][..], "--token-secret and --api-key, or --allow-anonymous"),
        (&["--listen", public, "--fluent-listen=127.0.0.1:0", "--fluent-key=k"], "--token-secret"),
        (&["--redis-listen", public], "--api-key"),
        (&["--api-key=k", "--cluster=master://127.0.0.1:1"], "--cluster-key"),
        (&["--api-key="], "--api-key is empty"),
        (&["--token-audience=a"], "need --token-secret"),
        (&["--token-public-key", key], "private key"),
        (&["--token-public-key=/dev/null"], "expected public keys"),
        (&["--tls-cert", chain], "need each other"),
        (&["--tls-on=web"], "needs --tls-cert"),
        (&["--tls-cert", key, "--tls-key", key], "no certificate"),
        (&["--tls-cert", chain, "--tls-key", chain], "no unencrypted private key"),
        (&["--tls-cert", chain, "--tls-key", other_key], "not the key of"),
        (&["--tls-ca", key], "no certificate"),
    ] {
        Program::spawn(Program::command(&["serve"]).args(flags), b"").expect_exit(2, named);
    }
    let mut guarded = Program::command(&["serve", "--listen", public, "--api-key=k"]);
    Program::spawn(&mut guarded, b"").expect_exit(1, "cannot listen");
}
