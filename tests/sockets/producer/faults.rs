//! Workers that refuse, freeze, die and leave, a link that is cut, and a master that restarts.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use fanfare::internals::membership::{Member, Roles};
use fanfare::internals::protocol::link::NodeId;
use fanfare::{Confirm, ProducerError};

use super::rig::{Rig, confirmed, expect_unconfirmed, next_delivery};
use crate::support::command::delivery;
use crate::support::{Cable, Endpoint, KIB, MIB, numbered, refusing_address, wait_for, wait_until};

#[test]
fn a_listed_worker_that_refuses_fails_each_publish_which_still_reaches_the_others() {
    let rig = Rig::start();
    let worker = rig.worker();
    let (mut subscriber, (_socket, address)) = (worker.subscriber("a"), refusing_address());
    let _router = rig.list(Member {
        id: NodeId(1),
        address: address.clone(),
        roles: Roles::Router,
        tls: false,
    });
    let absent = Member { id: NodeId(2), address, roles: Roles::GatewayAndRouter, tls: false };
    let (listing, producer) = (rig.list(absent.clone()), rig.producer());
    for number in 0..100 {
        expect_unconfirmed(producer.publish_json("a", number.to_string()).unwrap().wait(), &absent);
        assert_eq!(next_delivery(&mut subscriber), delivery("a", number));
    }
    expect_unconfirmed(producer.flush(), &absent);
    assert_eq!(producer.flush(), Ok(()));
    drop(listing);
    wait_for("it to be forgotten", || producer.publish_json("a", "0").unwrap().wait().ok());
}

#[test]
fn a_cut_link_is_replaced_once_however_many_find_it_cut() {
    let (rig, cable) = (Rig::start(), Cable::new());
    let worker = rig.worker_with(|config| config.advertise = Some(cable.address.to_string()));
    let (mut subscriber, member) = (worker.subscriber("a"), rig.members().unwrap().remove(0));
    let (producer, all_have_failed) = (rig.producer(), Barrier::new(16));
    cable.plug(worker.cluster_address());
    confirmed(&producer, "a", "0");
    cable.cut();
    let attempt = || producer.publish_json("a", "1").unwrap().wait();
    thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| {
                let first = attempt();
                if all_have_failed.wait().is_leader() {
                    cable.plug(worker.cluster_address());
                }
                expect_unconfirmed(first, &member);
                wait_for("a confirm", || attempt().ok());
            });
        }
    });
    for number in [0].into_iter().chain([1; 16]) {
        assert_eq!(next_delivery(&mut subscriber), delivery("a", number));
    }
    // One for the cut, and one for what was published before the new link.
    wait_until("two lapses", || worker.stats().lapses == 2);
    assert_eq!((worker.stats().links_opened, worker.stats().link_messages), (2, 17));
}

#[test]
fn a_frozen_worker_holds_bounded_memory_and_loses_nothing_if_it_thaws_in_time() {
    let rig = Rig::start();
    let (worker, _) = rig.worker_process();
    let mut member = worker.connect("/room/a");
    let producer = rig.producer_with(|config| config.max_unconfirmed = MIB);
    confirmed(&producer, "other", "0");
    worker.program.freeze();

    let offer = |number| producer.try_publish("a", numbered(number, 10 * KIB));
    let accepted = (0..1000).find(|&number| offer(number).is_err()).expect("there is a bound");
    assert!((100..=103).contains(&accepted), "{accepted}");
    assert_eq!(offer(0).unwrap_err(), ProducerError::Full);
    confirmed(&producer, "other", "0");
    thread::scope(|scope| {
        scope.spawn(|| {
            for number in accepted..500 {
                producer.publish("a", numbered(number, 10 * KIB)).unwrap();
            }
        });
        worker.program.signal("CONT");
    });
    producer.flush().unwrap();
    member.expect_numbered(0..500, 10 * KIB);
}

#[test]
fn a_frozen_worker_hangs_nothing() {
    let rig = Rig::start();
    let (worker, frozen) = rig.worker_process();
    let _member = worker.connect("/room/a");
    let [kept, dropped] = [(); 2].map(|()| {
        let producer = rig.producer_with(|config| {
            (config.max_unconfirmed, config.write_timeout) = (1, Duration::from_secs(3));
        });
        confirmed(&producer, "a", "0");
        producer
    });
    worker.program.freeze();
    let confirms = [&kept, &dropped].map(|producer| producer.publish("a", "1").unwrap());
    thread::scope(|scope| {
        scope.spawn(|| drop(dropped));
        // It waits for room as long as the link waits for progress, so either may give up first.
        match kept.publish("a", "2") {
            Ok(confirm) => _ = confirm.wait(),
            Err(error) => assert_eq!(error, ProducerError::Full),
        }
    });
    confirms.into_iter().for_each(|confirm| expect_unconfirmed(confirm.wait(), &frozen));
    worker.program.signal("CONT");
    let mut subscriber = worker.subscriber("b");
    // Confirms also succeed while it is forgotten, but only a linked worker has a limit.
    wait_until("it to be linked again", || {
        let outcome = kept.publish("b", vec![0; 2 * MIB]).and_then(Confirm::wait);
        matches!(outcome, Err(ProducerError::TooLarge(_)))
    });
    confirmed(&kept, "b", "4");
    assert_eq!(next_delivery(&mut subscriber), delivery("b", 4));
}

#[test]
fn a_killed_worker_fails_what_it_had_and_one_that_leaves_fails_nothing() {
    let rig = Rig::start();
    let (survivor, leaver, (victim, killed)) = (rig.worker(), rig.worker(), rig.worker_process());
    let (mut subscriber, producer) = (survivor.subscriber("a"), rig.producer());
    let _subscribers = [leaver.subscriber("b"), victim.subscriber("a")];
    confirmed(&producer, "a", "1");
    thread::scope(|scope| {
        let leaving = scope.spawn(|| drop(leaver));
        while !leaving.is_finished() {
            confirmed(&producer, "b", "0");
        }
    });

    victim.program.freeze();
    let open = producer.publish_json("a", "2").unwrap();
    victim.program.signal("KILL");
    expect_unconfirmed(open.wait(), &killed);
    wait_for("it to be forgotten", || producer.publish_json("b", "0").unwrap().wait().ok());
    confirmed(&producer, "a", "3");
    (1..=3).for_each(|number| assert_eq!(next_delivery(&mut subscriber), delivery("a", number)));
}

#[test]
fn links_outlive_the_master() {
    let mut rig = Rig::start();
    let worker = rig.worker();
    let (mut subscriber, producer) = (worker.subscriber("a"), rig.producer());
    let mut numbers = 0..;
    let mut publish_until = |what: &str, holds: &dyn Fn() -> bool| {
        wait_until(what, || {
            let number = numbers.next().unwrap();
            confirmed(&producer, "a", &number.to_string());
            subscriber.expect(delivery("a", number));
            holds()
        });
    };
    publish_until("a link", &|| true);
    rig.master = None;
    publish_until("the master to be missed", &|| rig.members().is_none());
    rig.start_master_again();
    publish_until("the worker to be listed", &|| rig.members().is_some_and(|list| list.len() == 1));
    assert_eq!((worker.stats().links_opened, worker.stats().lapses), (1, 0));

    let newcomer = rig.worker();
    wait_until("links from the worker and the producer", || newcomer.stats().sources == 2);
}
