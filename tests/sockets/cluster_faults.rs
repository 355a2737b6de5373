//! Real processes that are killed, frozen and cut off while a stream runs between two survivors.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::json;

use crate::support::command::{answer, delivery, publish, request};
use crate::support::{
    Cable, Client, Cluster, Endpoint, KIB, MIB, ServerProcess, private_address, start_master,
    wait_for, wait_until,
};

const LAPSE: &str = r#"{"event":"lapse"}"#;

/// Numbered messages from one worker, which a subscriber on another must get with no gap or repeat.
struct Load {
    is_over: Arc<AtomicBool>,
    received: Arc<AtomicU64>,
    thread: JoinHandle<()>,
}

impl Load {
    fn start(from: &impl Endpoint, to: &impl Endpoint) -> Self {
        let (mut reader, mut publisher) = (to.subscriber("load"), from.connect("/ws"));
        let (is_over, received) = <(Arc<AtomicBool>, Arc<AtomicU64>)>::default();
        let shared = (is_over.clone(), received.clone());
        let thread = thread::spawn(move || {
            let (is_over, received) = shared;
            while !is_over.load(SeqCst) {
                let numbers = received.load(SeqCst)..received.load(SeqCst) + 20;
                publisher.send_all(numbers.clone().map(|number| publish("load", number)));
                for number in numbers {
                    let next = std::iter::repeat_with(|| reader.text()).find(|text| text != LAPSE);
                    assert_eq!(next, Some(delivery("load", number)));
                    received.fetch_add(1, SeqCst);
                }
                thread::sleep(Duration::from_millis(1));
            }
        });
        Self { is_over, received, thread }
    }

    #[track_caller]
    fn expect_progress(&self) {
        let goal = self.received.load(SeqCst) + 100;
        wait_until("the load to go on", || {
            self.received.load(SeqCst) > goal || self.thread.is_finished()
        });
    }

    fn finish(self) {
        self.expect_progress();
        self.is_over.store(true, SeqCst);
        self.thread.join().unwrap();
    }
}

fn start_worker(url: &str, flags: &[&str]) -> ServerProcess {
    ServerProcess::start(&[&["--cluster", url, "--write-timeout", "3s"], flags].concat())
}

/// Publishes until a message arrives, and returns how many lapses were announced before that.
fn wait_for_healing(from: &impl Endpoint, reader: &mut Client, topic: &str) -> usize {
    let (mut publisher, mut lapses) = (from.connect("/ws"), 0);
    wait_for("the cluster to heal", || {
        publisher.publish(topic, "0");
        reader.send(r#"{"id":1,"ping":true}"#);
        let news: Vec<_> =
            std::iter::repeat_with(|| reader.json()).take_while(|item| item["id"] != 1).collect();
        lapses += news.iter().filter(|item| item["event"] == "lapse").count();
        news.iter().any(|item| item["t"] == topic).then_some(lapses)
    })
}

#[test]
fn links_outlive_the_master_and_a_new_one_learns_of_everyone() {
    let (master, address) = start_master(&private_address().to_string(), &[]);
    let url = format!("master://{address}");
    let [mut a, b] = [(); 2].map(|()| start_worker(&url, &[]));
    let (load, mut watcher) = (Load::start(&a, &b), b.subscriber("t"));
    drop(master);
    a.program.wait_for_log("membership is unreachable");
    load.expect_progress();

    let _master = start_master(&address.to_string(), &[]);
    let c = start_worker(&url, &[]);
    c.connect("/ws").publish("t", "1");
    watcher.expect(delivery("t", 1));
    load.finish();
    watcher.expect_nothing_more();
}

#[test]
fn a_killed_worker_is_announced_fails_its_requests_and_can_be_replaced() {
    let cluster = Cluster::start();
    let [a, mut b, c] =
        [(); 3].map(|()| start_worker(&cluster.url(), &["--request-timeout", "1h"]));
    let load = Load::start(&a, &b);
    let (mut watcher, mut stream) = (b.subscriber("t"), b.follow("topic=t&topic=u"));
    let (mut ann, mut bob, _also_loaded) = (a.named("ann"), c.named("bob"), c.subscriber("load"));
    ann.send(request(1, "bob", 0));
    bob.json();
    drop(c);
    ann.expect_error("disconnected", "before it answered");
    watcher.expect(LAPSE);
    assert_eq!(stream.event(), format!("event: lapse\ndata: {LAPSE}"));
    b.program.wait_for_log("its link broke");

    let c = start_worker(&cluster.url(), &[]);
    c.connect("/ws").publish("t", "1");
    watcher.expect(delivery("t", 1));
    stream.expect(delivery("t", 1));
    load.finish();
    ann.expect_nothing_more();
}

#[test]
fn gateways_fail_requests_when_their_router_dies_and_use_the_next() {
    let cluster = Cluster::start();
    let router = start_worker(&cluster.url(), &["--role", "router"]);
    let [a, b] = [(); 2]
        .map(|()| start_worker(&cluster.url(), &["--role", "gateway", "--request-timeout", "1h"]));
    let (load, mut ann, mut bob) = (Load::start(&a, &b), a.named("ann"), b.named("bob"));
    ann.send(request(1, "bob", 0));
    bob.json();
    drop(router);
    ann.expect_error("disconnected", "before it answered");

    let _router = start_worker(&cluster.url(), &["--role", "router"]);
    wait_until("a route", || {
        a.ask(crate::support::http::post("/api/send/bob", "", "")).status == 200
    });
    bob.expect(r#"{"b":null}"#);
    ann.send(request(2, "bob", 2));
    bob.echo_request();
    ann.expect(answer(2, 2));
    load.finish();
}

#[test]
fn a_frozen_worker_is_given_up_and_both_sides_hear_of_the_lapse() {
    let cluster = Cluster::start();
    let [mut a, b, frozen] = [(); 3].map(|()| start_worker(&cluster.url(), &[]));
    let (load, mut sleeper) = (Load::start(&a, &b), frozen.subscriber("woken"));
    let _member = frozen.connect("/room/flood");
    frozen.program.signal("STOP");

    // A subscribe waits for it once, and then no more.
    let mut late = b.subscriber("t");
    late.expect(LAPSE);
    // The publisher is paused at the full link, until that is dropped.
    a.connect("/room/flood").send_numbered(0..2000, 64 * KIB);
    a.program.wait_for_log("dropped a link");
    assert!(a.program.peak_resident_bytes() < 100 * MIB, "the flood was buffered");
    load.expect_progress();

    frozen.program.signal("CONT");
    assert!(wait_for_healing(&a, &mut sleeper, "woken") > 0);
    wait_for_healing(&frozen, &mut late, "t");
    load.finish();
}

#[test]
fn a_cut_link_is_announced_when_it_breaks_and_again_when_it_has_healed() {
    let (cluster, cable) = (Cluster::start(), Cable::new());
    let a = cluster.worker_with(|config| config.advertise = Some(cable.address.to_string()));
    cable.plug(a.cluster_address());
    let b = cluster.worker();
    let (load, mut reader, mut publisher) =
        (Load::start(&a, &b), a.subscriber("t"), b.connect("/ws"));
    cable.cut();
    reader.expect(LAPSE);
    wait_until("the source to notice", || b.stats().peers == 0);
    publisher.publish("t", "\"lost\"");
    reader.subscribe("meanwhile");

    cable.plug(a.cluster_address());
    reader.expect(LAPSE);
    publisher.publish("meanwhile", "1");
    assert_eq!(reader.json(), json!({ "t": "meanwhile", "b": 1 }));
    wait_until("both to be counted", || a.stats().lapses == 2);
    load.finish();
}
