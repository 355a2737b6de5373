//! One order for everyone, and subscriptions that begin and end at an exact point in it.

use std::thread;

use crate::support::command::*;
use crate::support::*;

/// However the commands fall into reads, the client gets `expected` and nothing else.
fn check_at_every_split(target: &str, commands: &[String], expected: &[String]) {
    let input = [upgrade_request(target, "").into_bytes(), frame::texts(commands)].concat();
    at_every_split(&input, |wire| {
        let mut client = Client::after_request(wire).unwrap();
        expected.iter().for_each(|text| client.expect(text));
        client.expect_nothing_more();
    });
}

#[test]
fn a_publish_just_before_the_subscribe_is_not_delivered() {
    let commands = [publish("a", 1), subscribe(1, "a"), publish("a", 2)];
    check_at_every_split("/ws?echo=1", &commands, &[acknowledgement(1), delivery("a", 2)]);
}

#[test]
fn a_publish_between_subscribe_and_unsubscribe_arrives_between_their_acknowledgements() {
    let commands = [subscribe(1, "a"), publish("a", 1), unsubscribe(2, "a"), publish("a", 2)];
    let expected = [acknowledgement(1), delivery("a", 1), acknowledgement(2)];
    check_at_every_split("/ws?echo=1", &commands, &expected);
}

#[test]
fn messages_of_several_topics_and_a_reply_keep_their_order() {
    let commands = [
        subscribe(1, "a"),
        subscribe(2, "b"),
        publish("a", 1),
        publish("b", 1),
        publish("a", 2),
        subscribe(3, "c"),
    ];
    let expected = [
        acknowledgement(1),
        acknowledgement(2),
        delivery("a", 1),
        delivery("b", 1),
        delivery("a", 2),
        acknowledgement(3),
    ];
    check_at_every_split("/ws?echo=1", &commands, &expected);
}

#[test]
fn publishing_to_another_topic_first_does_not_cause_an_echo() {
    let commands = [subscribe(1, "b"), publish("a", 1), publish("b", 2)];
    check_at_every_split("/ws", &commands, &[acknowledgement(1)]);
}

#[test]
fn nothing_follows_an_unsubscribe_during_a_flood_from_another_core() {
    let server = TestServer::start();
    let (mut publisher, mut subscriber) = (server.connect("/ws"), server.connect("/ws"));
    assert_eq!(server.stats().sockets, [1, 1]);
    thread::scope(|scope| {
        let churning = scope.spawn(move || {
            for id in 0..100 {
                subscriber.subscribe("a");
                let mut last = subscriber.json()["b"].as_u64().expect("a delivery");
                subscriber.send(unsubscribe(id, "a"));
                while let text = subscriber.text()
                    && text != acknowledgement(id)
                {
                    last += 1;
                    assert_eq!(text, delivery("a", last));
                }
                subscriber.expect_nothing_more();
            }
        });
        let mut sent = 0;
        while !churning.is_finished() {
            publisher.send_all((sent..sent + 500).map(|number| publish("a", number)));
            publisher.expect_nothing_more();
            sent += 500;
        }
    });
}

#[test]
fn subscribes_on_a_busy_topic_do_not_break_up_the_writes_to_others() {
    const LISTENERS: usize = 50;
    const MESSAGES: usize = 2000;
    let server = TestServer::start();
    let mut listeners: Vec<_> = (0..LISTENERS).map(|_| server.subscriber("a")).collect();
    let mut churner = server.connect("/ws");
    let writes_before = server.stats().writes;
    let round = |id| [subscribe(id, "a"), publish("a", id), unsubscribe(id, "a")];
    churner.send_all((0..MESSAGES).flat_map(round));
    (0..2 * MESSAGES).for_each(|reply| churner.expect(acknowledgement(reply / 2)));
    for listener in &mut listeners {
        (0..MESSAGES).for_each(|number| listener.expect(delivery("a", number)));
    }
    // A flush for each subscribe would make one write for each delivery.
    let writes = (server.stats().writes - writes_before) as usize;
    assert!(writes < LISTENERS * MESSAGES / 20, "{writes} writes");
}

#[test]
fn two_publishers_that_alternate_get_all_of_each_others_messages() {
    let server = TestServer::with(|config| config.cores = Some(1));
    // Idle members make a flush costly, so batches are held while the publishers take turns.
    let _crowd: Vec<_> = (0..300).map(|_| server.connect("/room/a")).collect();
    let mut publishers = [server.connect("/room/a"), server.connect("/room/a")];
    let mut probe = server.connect("/ws");
    for number in 0..3000 {
        publishers[number % 2].send(numbered(number, 16));
        probe.expect_nothing_more();
    }
    for number in 0..3000 {
        publishers[1 - number % 2].expect(numbered(number, 16));
    }
    publishers.iter_mut().for_each(Client::expect_nothing_more);
}

#[test]
fn thousands_of_messages_that_alternate_between_topics_all_arrive() {
    let server = TestServer::start();
    let (mut subscriber, mut publisher) = (server.subscriber("a"), server.connect("/ws"));
    subscriber.subscribe("b");
    // Too small to be worth an iovec, and too large to be worth a copy.
    for len in [8, 2 * KIB] {
        let message = |number| (["a", "b"][number % 2], format!("\"{}\"", numbered(number, len)));
        publisher.send_all((0..3000).map(message).map(|(topic, body)| publish(topic, body)));
        (0..3000).map(message).for_each(|(topic, body)| subscriber.expect(delivery(topic, body)));
    }
}

#[test]
fn subscribers_on_all_cores_see_concurrent_publishers_in_one_order() {
    const PUBLISHERS: usize = 4;
    const EACH: usize = 3000;
    let server = TestServer::with(|config| config.cores = Some(4));
    let subscribers: Vec<_> = (0..4).map(|_| server.subscriber("t.*")).collect();
    assert_eq!(server.stats().sockets, [1; 4]);
    thread::scope(|scope| {
        for name in 0..PUBLISHERS {
            let mut publisher = server.connect("/ws");
            scope.spawn(move || {
                for number in 0..EACH {
                    publisher
                        .send(publish(&format!("t.{}", number % 3), format!("[{name},{number}]")));
                }
                publisher.expect_nothing_more();
            });
        }
    });
    let read_all = |mut subscriber: Client| -> Vec<(usize, usize)> {
        let next = |_| serde_json::from_value(subscriber.json()["b"].take()).unwrap();
        (0..PUBLISHERS * EACH).map(next).collect()
    };
    let orders: Vec<_> = subscribers.into_iter().map(read_all).collect();
    assert!(orders.iter().all(|order| *order == orders[0]), "the orders differ");
    for name in 0..PUBLISHERS {
        let numbers = orders[0].iter().filter(|(from, _)| *from == name).map(|(_, number)| *number);
        assert!(numbers.eq(0..EACH), "publisher {name} is out of order");
    }
}

#[test]
fn a_publish_that_starts_after_a_confirm_on_another_core_comes_after_it() {
    let server = TestServer::start();
    let mut publishers = [server.connect("/ws"), server.connect("/ws")];
    assert_eq!(server.stats().sockets, [1, 1]);
    let mut subscriber = server.subscriber("a");
    (0..500).for_each(|number| publishers[number % 2].publish("a", &number.to_string()));
    (0..500).for_each(|number| subscriber.expect(delivery("a", number)));
}

#[test]
fn a_subscription_begins_exactly_between_confirmed_publishes_on_another_core() {
    let server = TestServer::start();
    let (mut publisher, mut subscriber) = (server.connect("/ws"), server.connect("/ws"));
    for number in 0..300 {
        let topic = format!("t.{number}");
        publisher.publish(&topic, "false");
        subscriber.subscribe(&topic);
        publisher.publish(&topic, "true");
        subscriber.expect(delivery(&topic, true));
    }
}
