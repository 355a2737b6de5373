//! Requests, one-ways and disconnects between workers, with the roles together and apart.

use fanfare::Roles;

use crate::support::command::{answer, one_way, request};
use crate::support::http::post;
use crate::support::{Cluster, Endpoint, KIB, in_both_shapes};

#[test]
fn a_client_can_be_called_from_another_worker_as_soon_as_it_has_connected() {
    in_both_shapes(
        |_| {},
        |a, b| {
            let mut ann = a.named("ann");
            for number in 0..100 {
                let mut bob = b.named(&format!("bob{number}"));
                ann.send(request(number, &format!("bob{number}"), number));
                assert_eq!(bob.echo_request()["from"], "ann");
                ann.expect(answer(number, number));
            }
        },
    );
}

#[test]
fn every_outcome_finds_its_way_back() {
    in_both_shapes(
        |_| {},
        |a, b| {
            let (mut ann, mut bob) = (a.named("ann"), b.named("bob"));
            for command in [request(1, "carl", 0), one_way("carl", 0)] {
                ann.send(command);
                ann.expect_error("no_route", "no client");
            }
            ann.send(request(2, "bob", 0));
            bob.expect(r#"{"oid":1,"from":"ann","b":0}"#);
            bob.send(r#"{"oid":1,"error":{"message":"no"}}"#);
            ann.expect_error("remote", "no");
            ann.send(r#"{"id":3,"to":"bob","b":0,"timeout_ms":50}"#);
            ann.expect_error("timeout", "in time");
            bob.echo_request();
            ann.send(request(4, "bob", 0));
            bob.json();
            drop(bob);
            assert_eq!(ann.expect_error("disconnected", "before it answered")["id"], 4);

            let (_deaf, body) =
                (b.connect_narrow("/ws?client=deaf"), format!("\"{}\"", "x".repeat(64 * KIB)));
            ann.send_all((0..100).map(|id| request(id, "deaf", &body)));
            ann.expect_error("overloaded", "not keeping up");
        },
    );
}

#[test]
fn a_pool_across_workers_shares_requests_and_all_get_one_ways_and_disconnects() {
    in_both_shapes(
        |_| {},
        |a, b| {
            let (mut pool, mut ann) = ([a.named("pool"), b.named("pool")], a.named("ann"));
            let mut member = b.connect("/room/r?client=member");
            ann.send_all((0..400).map(|id| request(id, "pool", id)));
            for worker in &mut pool {
                (0..200).for_each(|_| _ = worker.echo_request());
            }
            for reply in (0..400).map(|_| ann.json()) {
                assert_eq!(reply["id"], reply["b"]);
            }
            ann.send_all((0..2000).map(|number| one_way("pool", number)));
            for worker in &mut pool {
                (0..2000)
                    .for_each(|number| worker.expect(format!(r#"{{"from":"ann","b":{number}}}"#)));
            }

            assert_eq!(a.ask(post("/api/send/member", "", "")).status, 404);
            for path in ["/api/send/pool", "/api/disconnect/pool", "/api/disconnect/member"] {
                assert_eq!(a.ask(post(path, "", [0xFF])).status, 200);
            }
            for worker in &mut pool {
                worker.expect(r#"{"b64":"/w=="}"#);
                worker.expect_close(4002);
            }
            member.expect_close(4002);
            ann.expect_nothing_more();
        },
    );
}

#[test]
fn a_router_takes_backends_but_no_clients() {
    let cluster = Cluster::start();
    let (router, gateway) = (cluster.worker_as(Roles::Router), cluster.worker_as(Roles::Gateway));
    router.try_connect("/ws").err().unwrap().expect_refusal(404, "only a router");
    let (mut bob, mut wire) = (gateway.named("bob"), router.wire());
    wire.write(post("/api/request/bob", "", "[1]"));
    bob.echo_request();
    assert_eq!(wire.response().body, "[1]");
}
