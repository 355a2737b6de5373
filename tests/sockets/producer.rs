//! The Rust `Producer` and `fanfare pub --cluster`, with a real master and real workers.

mod command_line;
mod faults;
mod rig;

use std::thread;

use fanfare::internals::membership::{Member, Roles};
use fanfare::internals::protocol::link::NodeId;
use fanfare::{Producer, ProducerConfig, ProducerError};

use crate::support::command::{acknowledgement, delivery, unsubscribe};
use crate::support::redis::bulks;
use crate::support::{Endpoint, Frame, KIB, numbered, wait_until};
use rig::{Rig, Task, confirmed, next_delivery};

#[test]
fn a_worker_gets_only_what_it_has_subscribers_for_and_gets_that_once() {
    let rig = Rig::start();
    let workers = [(); 4].map(|()| rig.worker());
    let (mut exact, mut wild) = (workers[0].subscriber("a.b"), workers[1].subscriber("a.*"));
    let (mut rest, mut glob) = (workers[1].subscriber("a.>"), workers[2].redis());
    glob.change("psubscribe", "new?*", 1);
    let mut shard = workers[3].redis();
    shard.change("ssubscribe", "a.b", 1);

    // The first round is held while the links open, and the second is routed as it is published.
    let producer = rig.producer();
    for round in 1..=2 {
        for topic in ["a.b", "a.c", "a.b.c", "news", "old"] {
            producer.publish_json(topic, "1").unwrap();
        }
        producer.flush().unwrap();
        exact.expect(delivery("a.b", 1));
        ["a.b", "a.c"].into_iter().for_each(|topic| wild.expect(delivery(topic, 1)));
        ["a.b", "a.c", "a.b.c"].into_iter().for_each(|topic| rest.expect(delivery(topic, 1)));
        glob.wire.expect(bulks(&["pmessage", "new?*", "news", "1"]));
        wait_until("the counts", || {
            workers.each_ref().map(|it| it.stats().link_messages) == [round, 3 * round, round, 0]
        });
    }

    exact.send(unsubscribe(1, "a.b"));
    exact.expect(acknowledgement(1));
    // Interest is one ordered stream, so this tells that the producer has seen the removal.
    exact.subscribe("last");
    ["a.b", "last"].into_iter().for_each(|topic| confirmed(&producer, topic, "2"));
    exact.expect(delivery("last", 2));
    wait_until("one more message", || workers[0].stats().link_messages == 3);
}

#[test]
fn a_publish_right_after_a_subscribe_is_never_missed() {
    let rig = Rig::start();
    let workers = [rig.worker(), rig.worker()];
    let (mut clients, producer) = (workers.each_ref().map(|it| it.connect("/ws")), rig.producer());
    for number in 0..1000 {
        let (client, topic) = (&mut clients[number % 2], format!("fresh.{number}"));
        client.subscribe(&topic);
        producer.publish_json(&topic, number.to_string()).unwrap();
        client.expect(delivery(&topic, number));
    }
}

#[test]
fn threads_share_one_link_to_each_worker_and_keep_their_order() {
    let rig = Rig::start();
    let workers = [rig.worker(), rig.worker()];
    let subscribers = workers.each_ref().map(|worker| worker.subscriber("a"));
    let links = || workers.each_ref().map(|it| (it.stats().sources, it.stats().links_opened));
    let producer = rig.producer();
    wait_until("the workers' links to each other, and no more", || links() == [(1, 1); 2]);

    thread::scope(|scope| {
        for thread in 0..16 {
            let producer = producer.clone();
            scope.spawn(move || {
                let publish = |number| producer.publish_json("a", format!("[{thread},{number}]"));
                let confirms: Vec<_> = (0..500).map(publish).collect();
                confirms.into_iter().for_each(|confirm| confirm.unwrap().wait().unwrap());
            });
        }
    });
    let orders = subscribers.map(|mut subscriber| {
        let mut next = [0; 16];
        Vec::from_iter((0..16 * 500).map(|_| {
            let body = subscriber.json()["b"].take();
            let thread = body[0].as_u64().unwrap() as usize;
            assert_eq!(body[1], next[thread]);
            next[thread] += 1;
            thread
        }))
    });
    assert!(orders[0] == orders[1], "the workers got different orders");
    assert_eq!(links(), [(2, 2); 2]);
}

#[test]
fn a_producer_in_use_links_to_a_new_worker_unasked() {
    let rig = Rig::start();
    let producer = rig.producer();
    confirmed(&producer, "a", "0");
    let worker = rig.worker();
    wait_until("a link", || worker.stats().sources == 1);
    let mut subscriber = worker.subscriber("a");
    confirmed(&producer, "a", "1");
    assert_eq!(next_delivery(&mut subscriber), delivery("a", 1));
}

#[test]
fn a_task_can_await_room_and_confirms() {
    let rig = Rig::start();
    let worker = rig.worker();
    let mut member = worker.connect("/room/a");
    let producer = rig.producer_with(|config| config.max_unconfirmed = 1);
    Task::run(async {
        for number in 0..200 {
            producer.room().await;
            producer.try_publish("a", numbered(number, 10)).unwrap();
        }
        producer.room().await;
        assert!(matches!(producer.try_publish_json("a", "{"), Err(ProducerError::Invalid(_))));
        producer.try_publish_json("nobody", "{}").unwrap().await.unwrap();
        producer.try_publish("a", [0xFF]).unwrap().await.unwrap();
    });
    member.expect_numbered(0..200, 10);
    assert_eq!(member.receive(), Frame::Binary(vec![0xFF]));
}

#[test]
fn dropping_the_last_clone_sends_more_than_one_credit_and_makes_no_lapse() {
    let rig = Rig::start();
    let worker = rig.worker();
    let (mut member, producer) = (worker.connect("/room/a"), rig.producer());
    drop(producer.clone());
    let publish = |number| producer.publish("a", numbered(number, 100 * KIB)).unwrap();
    (0..99).for_each(|number| _ = publish(number));
    let last = publish(99);
    drop(producer);
    last.wait().unwrap();
    member.expect_numbered(0..100, 100 * KIB);
    wait_until("the link to end", || worker.stats().sources == 0);
    assert_eq!((worker.stats().links_opened, worker.stats().lapses), (1, 0));
}

#[test]
fn a_bad_publish_fails_alone() {
    let rig = Rig::start();
    let worker = rig.worker_with(|config| config.max_message = 100);
    let (mut member, producer) = (worker.connect("/room/a"), rig.producer());
    for (topic, json, named) in [
        ("", &b"1"[..], "empty"),
        ("a.*", b"1", "wildcard"),
        ("$a", b"1", "reserved"),
        (&"a".repeat(70_000), b"1", "longer"),
        ("a", b"{", "JSON"),
        ("a", b"\"\xFF\"", "utf-8"),
    ] {
        let refused = producer.publish_json(topic, json).unwrap_err();
        assert!(
            matches!(&refused, ProducerError::Invalid(why) if why.contains(named)),
            "{refused}"
        );
    }
    // The limit is unknown in the first round, and known in the second.
    for _ in 0..2 {
        let outcomes = [100, 101, 99].map(|len| producer.publish("a", numbered(len, len)));
        let [fits, over, later] = outcomes.map(|accepted| accepted?.wait());
        assert_eq!((fits, later), (Ok(()), Ok(())));
        assert!(
            matches!(over, Err(ProducerError::TooLarge(by)) if by[0].reason.contains("max-message"))
        );
        [100, 99].into_iter().for_each(|len| member.expect(numbered(len, len)));
    }
    assert_eq!((worker.stats().links_opened, worker.stats().lapses), (1, 0));
}

#[test]
fn errors_name_every_worker_that_lacks_a_message_and_each_clone_hears() {
    let named = |outcome: Result<(), ProducerError>| match outcome {
        Err(ProducerError::TooLarge(workers)) => ("too large", workers.len()),
        Err(ProducerError::Unconfirmed(workers)) => ("unconfirmed", workers.len()),
        other => panic!("{other:?}"),
    };
    let rig = Rig::start();
    let workers = [(); 2].map(|()| rig.worker_with(|config| config.max_message = 100));
    let _members = workers.each_ref().map(|worker| worker.connect("/room/a"));
    let (_socket, address) = crate::support::refusing_address();
    let _absent =
        rig.list(Member { id: NodeId(1), address, roles: Roles::GatewayAndRouter, tls: false });
    let producer = rig.producer();
    let earlier = producer.clone();

    // The first is held while the links open, and the second is refused as it is published.
    assert_eq!(named(producer.publish("a", [0; 101]).unwrap().wait()), ("unconfirmed", 3));
    assert_eq!(named(producer.publish("a", [0; 101]).map(drop)), ("too large", 2));
    let later = producer.clone();
    for clone in [&producer, &earlier, &later] {
        assert_eq!(named(clone.flush()), ("unconfirmed", 3));
        assert_eq!(clone.flush(), Ok(()));
    }
    assert_eq!(producer.clone().flush(), Ok(()));
}

#[test]
fn connecting_says_what_is_wrong() {
    let (_socket, refusing) = crate::support::refusing_address();
    let error = Producer::connect(&format!("master://{refusing}")).unwrap_err();
    assert!(matches!(error, ProducerError::Membership(why) if why.contains(&refusing)));
    assert!(matches!(Producer::connect("ws://127.0.0.1:0"), Err(ProducerError::Config(_))));
    let mut config = ProducerConfig::default();
    config.max_unconfirmed = 0;
    let error = Producer::connect_with(&format!("master://{refusing}"), config).unwrap_err();
    assert!(matches!(error, ProducerError::Config(why) if why.contains("max_unconfirmed")));
}

#[test]
fn the_master_and_the_workers_each_need_the_key() {
    let rig = Rig::with_keys(&["old", "new"]);
    let worker = rig.worker_with(|config| config.cluster_key = vec!["new".into()]);
    let mut subscriber = worker.subscriber("a");
    let with_key = |key: &str| {
        let mut config = ProducerConfig::default();
        config.cluster_key = vec![key.into()];
        Producer::connect_with(&rig.url(), config)
    };
    let error = with_key("wrong").unwrap_err();
    assert!(matches!(error, ProducerError::Membership(why) if why.contains("key")));
    let error = with_key("old").unwrap().publish_json("a", "1").unwrap().wait().unwrap_err();
    assert!(
        matches!(&error, ProducerError::Unconfirmed(by) if by[0].reason.contains("key")),
        "{error}"
    );
    confirmed(&with_key("new").unwrap(), "a", "2");
    subscriber.expect(delivery("a", 2));
}
