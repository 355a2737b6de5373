//! `/metrics` says what happened.

use std::collections::BTreeMap;

use crate::support::command::*;
use crate::support::http::{head, post};
use crate::support::*;

fn scrape(server: &TestServer) -> BTreeMap<String, f64> {
    let page = server.ask(head("GET /metrics", "")).body;
    let samples = page.lines().filter_map(|line| line.strip_prefix("fanfare_")?.rsplit_once(' '));
    samples.map(|(name, value)| (name.into(), value.parse().unwrap())).collect()
}

/// A core publishes its counts at the end of its turn, which may be after a client has heard.
#[track_caller]
fn expect(server: &TestServer, expected: &[(&str, u32)]) {
    for &(name, value) in expected {
        wait_until(&format!("{name} to be {value}"), || scrape(server)[name] == f64::from(value));
    }
}

#[test]
fn traffic_is_counted_exactly_and_no_name_of_a_clients_appears() {
    let server = TestServer::start();
    let mut members = Vec::from_iter((0..5).map(|_| server.connect("/room/zebra?client=zebra")));
    let mut viewer = server.connect("/ws");
    viewer.view("zebra", r#""where":{"n":1}"#);
    members[0].send_all([r#"{"n":0}"#, r#"{"n":1}"#, r#"{"n":2}"#]);
    members[1..].iter_mut().for_each(|member| (0..3).for_each(|_| _ = member.text()));
    server
        .ask(post("/api/publish", "", publish("zebra", 1) + "\nbad"))
        .expect_refusal(400, "line 2");
    members[4].wire.write(frame::raw(0xFF, ""));
    members[4].expect_close(1002);

    expect(
        &server,
        &[
            ("messages_in_total", 3),
            ("messages_out_total", 3 * 4 + 1),
            ("subscriptions", 5),
            ("views", 1),
            // The scrape is one.
            ("connections", 6),
            ("cores", 2),
            (r#"closes_total{reason="protocol_error"}"#, 1),
            ("pool_limit_bytes", 1 << 30),
        ],
    );
    let metrics = scrape(&server);
    for name in ["window", "flush"] {
        let count = metrics[&format!("{name}_seconds_count")];
        assert!(
            count >= 2.0 && count == metrics[&format!(r#"{name}_seconds_bucket{{le="+Inf"}}"#)]
        );
    }
    assert!(metrics["flush_seconds_sum"] > 0.0 && metrics["writes_total"] >= 11.0);
    assert!(metrics.keys().all(|name| !name.contains("zebra")));
}

#[test]
fn bytes_are_counted_exactly() {
    let server = TestServer::start();
    server.redis().call("PING", "+PONG\r\n");
    wait_until("the reply to be counted", || {
        server.stats().writes == 1 && server.stats().bytes_out == 7
    });
    assert_eq!(server.stats().bytes_in, redis::bulks(&["PING"]).len() as u64);
}

#[test]
fn a_request_is_counted_once_by_its_outcome_on_its_callers_worker() {
    let cluster = Cluster::start();
    let (a, b) = (cluster.worker(), cluster.worker());
    let (mut ann, mut bob) = (a.named("ann"), b.named("bob"));
    ann.send_all([request(1, "bob", 1), request(2, "carl", 1), one_way("carl", 1)]);
    bob.echo_request();
    for (path, status) in [("request/bob?timeout_ms=1", 504), ("send/carl", 404), ("send/bob", 200)]
    {
        assert_eq!(a.ask(post(&format!("/api/{path}"), "", "")).status, status);
    }
    let outcomes =
        ["answered", "no_route", "timeout"].map(|it| format!("requests_total{{outcome={it:?}}}"));
    expect(&a, &outcomes.each_ref().map(|name| (&**name, 1)));
    expect(&b, &outcomes.each_ref().map(|name| (&**name, 0)));
    expect(
        &a,
        &[(r#"links{direction="in"}"#, 1), (r#"links{direction="out"}"#, 1), ("lapses_total", 0)],
    );
    let worker = format!(r#"address="{}",roles="gateway,router"}}"#, b.cluster_address());
    assert!(scrape(&a).iter().any(|(name, &value)| name.ends_with(&worker) && value == 1.0));
}

#[test]
fn a_full_server_is_unready_but_can_be_watched() {
    let server = TestServer::with(|config| config.max_connections = Some(1));
    let _only = server.connect("/ws");
    let statuses = ["healthz", "metrics", "readyz"]
        .map(|it| server.ask(head(&format!("GET /{it}"), "")).status);
    assert_eq!(statuses, [200, 200, 503]);
}

#[test]
fn scrapes_that_do_not_wait_for_each_other_get_one_page() {
    let server = TestServer::start();
    let mut wire = server.wire();
    wire.write(head("GET /metrics", "").repeat(100));
    assert_eq!(wire.response().header("connection"), Some("close"));
    wire.expect_end();
}
