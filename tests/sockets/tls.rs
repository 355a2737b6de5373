//! TLS on every door and on links.

use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Duration;

use fanfare::{Config, Producer, ProducerConfig, TlsOn};

use crate::support::command::*;
use crate::support::fluent::{array, map};
use crate::support::http::{head, post};
use crate::support::*;

fn server(change: impl FnOnce(&mut Config)) -> TestServer {
    TestServer::with_tls(&Arc::new(Certificate::new()), change)
}

#[test]
fn every_door_speaks_it_and_ends_it_properly() {
    let server = server(|config| config.fluent_listen = Some(config.listen));
    let (mut client, mut stream) = (server.subscriber("a"), server.follow("topic=a"));
    let (mut redis, mut sender) = (server.redis(), server.sender());
    redis.change("subscribe", "a", 1);
    server.ask(post("/api/publish/a", "", "[1]")).expect_published(1);
    sender.send(array!["a", 5, map([("n", 2.into())]), map([("chunk", "c".into())])]);
    sender.expect_ack("c");
    client.expect(delivery("a", "[1]"));
    stream.expect(delivery("a", "[1]"));
    redis.expect_message("a", "[1]");
    assert_eq!(client.json()["b"]["n"], 2);
    client.wire.write(frame::close(1000));
    client.expect_close(1000);
}

#[test]
fn a_flush_serves_plain_and_encrypted_sockets_and_stalled_ones_resume_at_the_exact_byte() {
    const LENGTHS: [usize; 4] = [7, 1000, 70 * KIB, 300 * KIB];
    let server = server(|config| (config.cores, config.tls_on) = (Some(1), vec![TlsOn::Web]));
    let mut members = Vec::from_iter((0..6).map(|_| server.connect_narrow("/room/a")));
    let plain = || Redis { wire: Wire::open(server.redis_address()) };
    let (mut publisher, mut subscriber) = (plain(), plain());
    subscriber.change("subscribe", "a", 1);
    let messages = Vec::from_iter((0..120).map(|number| numbered(number, LENGTHS[number % 4])));
    messages.iter().for_each(|message| _ = publisher.publish("a", message));
    messages.iter().for_each(|message| subscriber.expect_message("a", message));

    // The plaintext is held once, and each has only a little ciphertext of its own.
    let (held, whole) =
        (server.stats().held_bytes, messages.iter().map(String::len).sum::<usize>());
    assert!((whole - MAX_KERNEL_BYTES..2 * whole).contains(&held), "{held} for {whole}");
    for member in &mut members {
        messages.iter().for_each(|message| member.expect(message));
    }
    wait_until("nothing to be held", || server.stats().held_bytes == 0);
}

#[test]
fn a_reader_that_is_owed_only_ciphertext_is_timed_out_or_closed_after_all_of_it() {
    const LEN: usize = 40 * KIB;
    for is_patient in [false, true] {
        let server = server(|config| {
            config.cores = Some(1);
            config.write_timeout = if is_patient { NEVER } else { Duration::from_millis(200) };
        });
        let (mut stalled, mut publisher) =
            (server.connect_narrow("/room/a"), server.connect("/room/a"));
        let mut count = 0;
        // The kernel may yet make room, and then it takes another message.
        wait_until("its socket to stay full", || {
            if server.stats().held_bytes == 0 {
                publisher.send_numbered(count..count + 1, LEN);
                // On one core, the message has by now been written as far as it can be.
                publisher.expect_nothing_more();
                count += 1;
            }
            if is_patient {
                server.stats().held_bytes > 0
            } else {
                server.closes("slow_consumer") > 0
            }
        });
        if is_patient {
            stalled.wire.write(frame::close(1000));
            stalled.expect_numbered(0..count, LEN);
            stalled.expect_close(1000);
        } else {
            assert!((1..=count).contains(&stalled.expect_cut_off_as_slow(LEN)));
        }
    }
}

#[test]
fn a_slow_consumer_gets_whole_messages_and_its_close_code() {
    let server = server(|config| (config.max_message, config.max_backlog) = (64 * KIB, 256 * KIB));
    let mut stalled = server.connect_narrow("/room/a");
    let count = server.publish_until_a_consumer_is_slow("a", 10_001);
    assert!((1..count).contains(&stalled.expect_cut_off_as_slow(10_001)));
}

#[test]
fn records_may_arrive_a_byte_at_a_time() {
    let server = server(|_| {});
    let (mut tls, mut socket) =
        (server.certificate().unwrap().client(), Wire::open(server.address()).into_stream());
    tls.writer().write_all(head("GET /healthz", "Connection: close\r\n").as_bytes()).unwrap();
    let mut response = String::new();
    while tls.reader().read_to_string(&mut response).is_err() {
        let mut output = Vec::new();
        while tls.wants_write() {
            tls.write_tls(&mut output).unwrap();
        }
        for byte in output {
            socket.write_all(&[byte]).unwrap();
            std::thread::yield_now();
        }
        assert!(tls.read_tls(&mut socket).unwrap() > 0);
        tls.process_new_packets().unwrap();
    }
    assert!(response.ends_with("\r\n\r\nok\n"), "{response}");
}

#[test]
fn plaintext_is_told_so_and_a_bad_or_idle_handshake_is_dropped() {
    let server = server(|config| config.handshake_timeout = Duration::from_secs(1));
    let mut healthy = server.connect("/ws");
    let mut wire = Wire::open(server.address());
    wire.write(head("GET /healthz", ""));
    wire.response().expect_refusal(400, "https://");
    let mut redis = Redis { wire: Wire::open(server.redis_address()) };
    redis.send("PING");
    redis.expect_farewell("only TLS");

    let mut wires = Vec::new();
    for input in [&b"\x16\x03\x01\x00\x04junk"[..], b"\x16\x03\x01\x40\x00", b"\x16\x03\x01", b""] {
        wires.push_mut(Wire::open(server.address())).write(input);
    }
    server.wait_for_closes("tls_error", 4);
    server.wait_for_closes("handshake_timeout", 2);
    healthy.expect_nothing_more();
    drop((wires, wire, redis));
    server.wait_for_sockets(1);
}

#[test]
fn an_unfinished_handshake_or_record_keeps_no_socket_on_any_address() {
    let cluster = Cluster::start();
    let server = server(|config| {
        (config.fluent_listen, config.cluster) = (Some(config.listen), Some(cluster.url()));
        config.handshake_timeout = Duration::from_secs(1);
    });
    let addresses = [
        server.address(),
        server.redis_address(),
        server.fluent_address(),
        server.cluster_address(),
    ];
    let mut idle = server.redis();
    idle.call("PING", "+PONG\r\n");
    let mut halting = server.redis();
    halting.call("PING", "+PONG\r\n");
    halting.wire.writer().write(b"\x17\x03\x03\x00\x40half");
    addresses.map(Wire::open).iter_mut().for_each(Wire::expect_end);
    halting.expect_farewell("too long");
    server.wait_for_closes("handshake_timeout", 5);

    // These doors speak first, and what they say can never be sent.
    for address in &addresses[2..] {
        let mut wire = Wire::open(*address);
        wire.end_output();
        wire.expect_end();
    }
    idle.call("PING", "+PONG\r\n");
}

#[test]
fn at_the_memory_limit_those_that_hold_records_or_ciphertext_are_closed() {
    let server = server(|config| {
        (config.memory_limit, config.max_message) = (2 * MIB, 64 * KIB);
        (config.cores, config.handshake_timeout, config.write_timeout) = (Some(1), NEVER, NEVER);
    });
    let mut healthy = server.connect("/room/a");
    let strangers = Vec::from_iter((0..300).map(|_| {
        let mut wire = Wire::open(server.address());
        wire.write([&b"\x16\x03\x01\x1F\x40"[..], &[0; 7900]].concat());
        wire
    }));
    wait_until("some to be shed", || server.closes("overloaded") > 0);
    healthy.expect_nothing_more();
    drop(strangers);

    let _stalled = Vec::from_iter((0..60).map(|_| server.connect_narrow("/room/a")));
    wait_until("some to be shed", || {
        healthy.send_numbered(0..1, 60 * KIB);
        server.closes("slow_consumer") > 0
    });
    healthy.expect_nothing_more();
}

#[test]
fn workers_and_producers_link_by_it() {
    let (cluster, certificate) = (Cluster::start(), Arc::new(Certificate::new()));
    let [a, b] =
        [(); 2].map(|()| TestServer::with_tls(&certificate, |it| it.cluster = Some(cluster.url())));
    let (mut ann, mut bob) = (a.named("ann"), b.named("bob"));
    bob.subscribe("t");
    ann.send(request(1, "bob", 1));
    bob.echo_request();
    ann.expect(answer(1, 1));

    let producer = |tls_ca| {
        let mut config = ProducerConfig::default();
        config.tls_ca = tls_ca;
        Producer::connect_with(&cluster.url(), config).unwrap()
    };
    let (trusting, large) = (producer(Some(certificate.chain.clone())), numbered(1, 900 * KIB));
    // More than a link's credit, each way.
    for _ in 0..6 {
        trusting.publish("t", &large).unwrap().wait().unwrap();
        ann.publish("t", &format!("{large:?}"));
        (0..2).for_each(|_| assert!(bob.json()["b"] == *large));
    }
    let error = producer(None).publish("t", "x").unwrap().wait().unwrap_err().to_string();
    assert!(error.contains("--tls-ca"), "{error}");
    bob.expect_nothing_more();
}

#[test]
fn nobody_who_requires_it_is_talked_out_of_it_by_the_list() {
    let (cluster, certificate) = (Cluster::start(), Certificate::new());
    let plain = cluster.worker();
    let mut subscriber = plain.subscriber("t");
    let url = cluster.url();
    let mut publish = Program::command(&["pub", "t", "1", "--require-tls", "--cluster", &url]);
    Program::spawn(&mut publish, b"").expect_exit(1, "does not speak TLS");

    let mut serve = Program::command(&["serve", "--tls-on=cluster", "--cluster", &url]);
    let mut strict = Program::spawn(serve.args(certificate.flags()), b"");
    assert!(strict.wait_for_log("dropped a link link=\"to ").contains("does not speak TLS"));
    subscriber.expect_nothing_more();
}

#[test]
fn the_command_line_checks_the_certificate_even_if_that_is_its_own_authority() {
    let authority = |change: fn(&mut rcgen::CertificateParams)| {
        Certificate::with(|parameters| {
            parameters.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
            change(parameters);
        })
    };
    let other = authority(|_| {});
    for (certificate, is_listed, status, named) in [
        (Certificate::new(), true, 0, ""),
        (authority(|_| {}), true, 0, ""),
        (authority(|_| {}), false, 1, "--tls-ca"),
        (authority(|it| it.not_after = rcgen::date_time_ymd(2001, 1, 1)), true, 1, "expired"),
        (authority(|it| it.subject_alt_names.clear()), true, 1, "not valid for"),
    ] {
        let certificate = Arc::new(certificate);
        let server = TestServer::with_tls(&certificate, |_| {});
        let trusted = if is_listed { certificate.flags()[1] } else { other.flags()[1] };
        let mut program =
            Program::client(&server.url(), &["pub", "a", "--tls-ca", trusted], b"1\n2\n");
        program.expect_exit(status, named);
        assert_eq!(server.stats().bytes_in > 0, status == 0);
    }
    let plain = TestServer::start();
    let url = format!("wss://{}", plain.address());
    Program::client(&url, &["pub", "a", "1"], b"").expect_exit(1, "does not speak TLS");
}
