//! Real processes that start, stop and publish while membership is down or wrong.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use fanfare::Producer;
use fanfare::internals::protocol::link::{Command, Frame};

use crate::support::command::delivery;
use crate::support::http::{head, post};
use crate::support::{
    Cable, Cluster, Endpoint, ServerProcess, Wire, private_address, start_master, wait_until,
};

const LAPSE: &str = r#"{"event":"lapse"}"#;
const NOT_LINKED: &str = "without --cluster-key, a worker is not linked until it is listed";

/// Returns the worker, and the address on which it accepts links.
fn start_worker(url: &str, flags: &[&str]) -> (ServerProcess, String) {
    let mut worker = ServerProcess::start(&[&["--cluster", url], flags].concat());
    let links = worker.program.wait_for_log("accepting links address=");
    (worker, links.split(' ').next().unwrap().into())
}

fn stop(mut worker: ServerProcess) {
    worker.program.signal("TERM");
    worker.program.expect_success();
}

fn status(worker: &impl Endpoint, path: &str) -> u16 {
    worker.ask(head(&format!("GET {path}"), "")).status
}

#[test]
fn a_worker_that_is_restarted_while_the_master_is_dead_serves_nobody_until_it_has_the_list() {
    let [address, web, links] = [(); 3].map(|()| private_address().to_string());
    let (master, _) = start_master(&address, &[]);
    let url = format!("master://{address}");
    let flags = ["--listen", &web, "--cluster-listen", &links, "--redis-listen", "127.0.0.1:0"];
    let [(a, _), (b, _)] = [&[][..], &flags].map(|flags| start_worker(&url, flags));
    let (mut near, producer) = (a.subscriber("t"), Producer::connect(&url).unwrap());
    producer.publish("other", "0").unwrap().wait().unwrap();
    drop(master);
    stop(b);
    let (mut b, _) = start_worker(&url, &flags);

    assert_eq!(["/readyz", "/healthz", "/metrics"].map(|path| status(&b, path)), [503, 200, 200]);
    assert_eq!(b.ask(post("/api/publish/t", "", "0")).status, 503);
    assert_eq!(b.try_connect("/ws").err().unwrap().status, 503);
    let redis = b.program.wait_for_log("listening for Redis clients address=");
    let redis: SocketAddr = redis.parse().unwrap();
    let refusal = Wire::open(redis).read_to_end().escape_ascii().to_string();
    assert!(refusal.contains("has not joined its cluster"), "{refusal}");
    // The producer cannot learn of the new worker, so it no longer claims to reach everyone.
    let publish = || producer.publish("other", "0").unwrap().wait();
    wait_until("a publish to fail", || {
        publish().is_err_and(|error| error.to_string().contains("its successor is unknown"))
    });
    drop(producer);
    // The survivor finds it all the same.
    b.program.wait_for_log(NOT_LINKED);
    assert_eq!(status(&b, "/readyz"), 503);

    let _master = start_master(&address, &[]);
    wait_until("it to be ready", || status(&b, "/readyz") == 200);
    let mut far = b.subscriber("t");
    for (worker, number) in [(&a, 1), (&b, 2)] {
        worker.connect("/ws").publish("t", &number.to_string());
        for reader in [&mut near, &mut far] {
            // A worker that finds the new master late is told of a lapse, rightly.
            let next = std::iter::repeat_with(|| reader.text()).find(|text| text != LAPSE);
            assert_eq!(next, Some(delivery("t", number)));
        }
    }
}

#[test]
fn a_worker_that_was_dropped_from_the_list_announces_what_a_producer_sent_meanwhile() {
    let (cluster, cable) = (Cluster::start(), Cable::new());
    cable.plug(cluster.master.local_addr());
    let (worker, _) = start_worker(&format!("master://{}", cable.address), &[]);
    let mut reader = worker.subscriber("t");
    cable.cut();
    // The message is confirmed either way, but reaches the worker for as long as that is listed.
    wait_until("a message to be missed", || {
        Producer::connect(&cluster.url()).unwrap().publish("t", "0").unwrap().wait().unwrap();
        reader.send(r#"{"id":1,"ping":true}"#);
        std::iter::repeat_with(|| reader.json()).take_while(|item| item["id"] != 1).count() == 0
    });
    cable.plug(cluster.master.local_addr());
    reader.expect(LAPSE);
}

/// A cable stands for one address, which first one worker has and then another.
#[test]
fn a_worker_that_no_list_names_is_linked_only_with_a_key_at_its_own_address_and_url() {
    for keys in [&[][..], &["--cluster-key", "secret"]] {
        let (master, address) = start_master("127.0.0.1:0", keys);
        let (url, cable) = (format!("master://{address}"), Cable::new());
        let advertised = cable.address.to_string();
        let behind_cable = [keys, &["--advertise", &advertised]].concat();
        let (first, links) = start_worker(&url, &behind_cable);
        cable.plug(links.parse().unwrap());
        let (survivor, _) = start_worker(&url, keys);
        drop(master);
        stop(first);

        // Neither has a list, and one is of another cluster.
        for (url, flags) in [("master://127.0.0.1:1", &behind_cable[..]), (&url, keys)] {
            let (mut stranger, links) = start_worker(url, flags);
            cable.plug(links.parse().unwrap());
            stranger.program.wait_for_log("no list names this link");
            assert!(!stranger.program.stderr().contains("linked to a worker"));
        }
        let (mut successor, links) = start_worker(&url, &behind_cable);
        cable.plug(links.parse().unwrap());
        successor.program.wait_for_log(if keys.is_empty() {
            NOT_LINKED
        } else {
            "linked to a worker"
        });
        drop(survivor);
    }
}

/// A worker that does not know the feature `unlisted` opens the link and sends an empty proof. It
/// would announce a lapse if the dialer had the feature `missed`, or gave a reason for leaving.
#[test]
fn an_older_worker_without_a_key_is_given_no_cause_for_a_lapse() {
    const MISSED: u8 = 4;
    const UNLISTED: u8 = 16;
    let (master, address) = start_master("127.0.0.1:0", &[]);
    let url = format!("master://{address}");
    let links = private_address().to_string();
    let [(_survivor, _), (first, _)] =
        [&[][..], &["--cluster-listen", &links]].map(|flags| start_worker(&url, flags));
    drop(master);
    stop(first);
    let older = TcpListener::bind(links).unwrap();
    older.set_nonblocking(true).unwrap();
    let mut answer = [&b"FANFARE\x01"[..], &[0; 4], &[7; 8], &[0; 16]].concat();
    Frame::new(Command::Proof, &[]).write(&mut answer);
    let mut received = Vec::new();
    wait_until("a dial with the feature `unlisted`", || {
        let Ok((mut stream, _)) = older.accept() else { return false };
        stream.set_nonblocking(false).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        stream.write_all(&answer).unwrap();
        received.clear();
        stream.read_to_end(&mut received).unwrap();
        received[11] & UNLISTED != 0
    });
    assert_eq!(received[11] & MISSED, 0);
    let mut goodbye = Vec::new();
    Frame::new(Command::Goodbye, &[]).write(&mut goodbye);
    assert!(received.ends_with(&goodbye), "{}", received.escape_ascii());
}
