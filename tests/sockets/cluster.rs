//! Messages between workers that are all well.

use std::thread;

use crate::support::command::{acknowledgement, delivery, publish, subscribe, unsubscribe};
use crate::support::{Cluster, Endpoint, KIB, MIB, NEVER, Program, numbered, wait_until};

#[test]
fn a_message_crosses_one_link_for_each_interested_worker_and_no_other() {
    let cluster = Cluster::start();
    let [a, b, c] = [(); 3].map(|()| cluster.worker());
    let mut readers = [a.subscriber("t.*"), b.subscriber("t.*"), b.subscriber("t.x")];
    let (mut bystander, mut ann) = (c.subscriber("u"), a.named("ann"));
    let traffic_bytes = || cluster.master.bytes_sent() + cluster.master.bytes_received();
    let before = traffic_bytes();
    ann.send_all((0..5000).map(|number| publish("t.x", number)).chain([publish("u", 0)]));
    for reader in &mut readers {
        (0..5000).for_each(|number| {
            reader.expect(format!(r#"{{"t":"t.x","from":"ann","b":{number}}}"#))
        });
    }
    assert_eq!(bystander.json()["t"], "u");
    assert_eq!([&a, &b, &c].map(|worker| worker.stats().link_messages), [0, 5000, 1]);
    assert!(traffic_bytes() - before < 5000, "more than heartbeats");
    readers.iter_mut().for_each(|reader| reader.expect_nothing_more());
}

#[test]
fn what_is_published_right_after_a_subscribe_on_another_worker_arrives() {
    let cluster = Cluster::start();
    let (a, b) = (cluster.worker(), cluster.worker());
    let (mut reader, mut publisher) = (a.connect("/ws"), b.connect("/ws"));
    for number in 0..1000 {
        // Every other round, the last subscriber leaves in the same write as the next one joins.
        let topic = format!("t.{}", number / 2);
        reader.send_all([unsubscribe(1, &topic), subscribe(2, &topic)]);
        (1..=2).for_each(|id| reader.expect(acknowledgement(id)));
        publisher.send(publish(&topic, number));
        reader.expect(delivery(&topic, number));
    }
    assert_eq!(a.stats().lapses, 0);
}

#[test]
fn every_door_waits_for_the_sources_and_every_payload_crosses() {
    let cluster = Cluster::start();
    let (a, b) = (cluster.worker(), cluster.worker());
    let mut publisher = b.redis();
    for number in 0..50 {
        let mut member = a.connect(&format!("/room/r{number}"));
        assert_eq!(publisher.publish(format!("r{number}"), "\"text\""), 0, "it counts one node");
        member.expect("\"text\"");
        let mut stream = a.follow(&format!("topic=s{number}.>"));
        publisher.publish(format!("s{number}.x"), [0xFF]);
        stream.expect(format!(r#"{{"t":"s{number}.x","b64":"/w=="}}"#));
    }
    let mut redis = a.redis();
    redis.wire.write("PSUBSCRIBE g[ab]*\r\nSSUBSCRIBE gb\r\n");
    redis.wire.expect("*3\r\n$10\r\npsubscribe\r\n$6\r\ng[ab]*\r\n:1\r\n*3\r\n$10\r\nssubscribe\r\n$2\r\ngb\r\n:1\r\n");
    publisher.wire.write("PUBLISH gc 1\r\nPUBLISH ga 2\r\nSPUBLISH gb 3\r\n");
    redis.wire.expect("*4\r\n$8\r\npmessage\r\n$6\r\ng[ab]*\r\n$2\r\nga\r\n$1\r\n2\r\n");
    redis.wire.expect("*3\r\n$8\r\nsmessage\r\n$2\r\ngb\r\n$1\r\n3\r\n");
}

#[test]
fn a_worker_that_joins_is_given_a_long_list_and_one_that_leaves_causes_no_lapse() {
    let cluster = Cluster::start();
    let a = cluster.worker_with(|config| config.max_subscriptions = 10_000);
    let mut reader = a.connect("/ws");
    reader.send_all((0..5000).map(|number| format!(r#"{{"sub":"{}"}}"#, numbered(number, 100))));
    reader.expect_nothing_more();
    let b = cluster.worker();
    let mut publisher = b.connect("/ws");
    (0..5000).step_by(499).for_each(|number| publisher.publish(&numbered(number, 100), "0"));
    drop((publisher, b));
    (0..5000).step_by(499).for_each(|number| reader.expect(delivery(&numbered(number, 100), 0)));
    wait_until("the link to end", || a.stats().sources == 0);
    reader.expect_nothing_more();
    assert_eq!(a.stats().lapses, 0);
}

#[test]
fn two_workers_that_flood_each_other_finish_in_bounded_memory() {
    const MESSAGES: usize = 2000;
    let cluster = Cluster::start();
    let workers = [(); 2].map(|()| {
        cluster
            .worker_with(|config| (config.memory_limit, config.write_timeout) = (64 * MIB, NEVER))
    });
    // Each is interested, for a subscriber whose glob then takes nothing but the last message.
    let mut readers = workers.each_ref().map(|worker| worker.redis());
    for (reader, glob) in readers.iter_mut().zip(["0*!", "1*!"]) {
        reader.wire.write(format!("PSUBSCRIBE {glob}\r\n"));
        reader.wire.expect(format!("*3\r\n$10\r\npsubscribe\r\n$3\r\n{glob}\r\n:1\r\n"));
    }
    thread::scope(|scope| {
        for (worker, other) in workers.iter().zip(["1", "0"]) {
            scope.spawn(move || {
                worker.connect(&format!("/room/{other}")).send_numbered(0..MESSAGES, 32 * KIB);
                worker.redis().publish(format!("{other}!"), "");
            });
        }
    });
    for (worker, reader) in workers.iter().zip(&mut readers) {
        reader.wire.expect("*4\r\n$8\r\npmessage\r\n");
        let stats = worker.stats();
        assert_eq!(
            (stats.link_messages, stats.lapses, stats.links_opened),
            (MESSAGES as u64 + 1, 0, 1)
        );
    }
}

#[test]
fn unusable_cluster_settings_are_refused_with_the_remedy() {
    for (flags, named) in [
        ("--cluster redis://127.0.0.1", "master://"),
        ("--role router", "need --cluster"),
        ("--cluster master://127.0.0.1:1 --cluster-listen 0.0.0.0:0", "--cluster-key"),
        (
            "--cluster master://127.0.0.1:1 --cluster-listen 0.0.0.0:0 --cluster-key k",
            "--advertise",
        ),
        ("--cluster master://127.0.0.1:1 --advertise a/b", "--advertise"),
        ("--cluster master://127.0.0.1:1 --role router --redis-listen 127.0.0.1:0", "no clients"),
    ] {
        Program::spawn(Program::command(&["serve"]).args(flags.split(' ')), b"")
            .expect_exit(2, named);
    }
}

#[test]
fn a_worker_with_lower_limits_keeps_its_links_and_misses_nothing() {
    let cluster = Cluster::start();
    let small =
        cluster.worker_with(|config| (config.memory_limit, config.max_message) = (4 * MIB, KIB));
    let large = cluster.worker();
    let (mut near, mut far) = (small.subscriber("t"), large.connect("/ws"));
    let long = format!("\"{}\"", numbered(1, 200 * KIB));
    far.publish("t", &long);
    near.expect(delivery("t", &long));

    // Their mirror image is more than the small one has memory for.
    far.send_all((0..1000).map(|number| format!(r#"{{"sub":"{number}{}"}}"#, ".*".repeat(15))));
    far.subscribe("last");
    near.publish("last", "1");
    far.expect(delivery("last", 1));
    assert_eq!([&small, &large].map(|worker| worker.stats().links_opened), [1, 1]);
}
