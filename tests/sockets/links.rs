//! What a worker does with a source that speaks the link format badly, or in ways that ours do not.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use fanfare::internals::protocol::link::{Command, Frame, HeaderKey};

use crate::support::command::delivery;
use crate::support::{
    Cluster, Endpoint, ServerProcess, Wire, link_frame, link_message, shake_hands,
};

fn start_worker(cluster: &Cluster) -> (ServerProcess, SocketAddr) {
    let flags = [
        "--cluster-key",
        "new",
        "--cluster-key",
        "old",
        "--max-message",
        "1KiB",
        "--handshake-timeout",
        "1s",
    ];
    let mut worker = ServerProcess::start(&[&["--cluster", &cluster.url()], &flags[..]].concat());
    let address = worker.program.wait_for_log("accepting links address=");
    (worker, address.split(' ').next().unwrap().parse().unwrap())
}

#[test]
fn a_bad_link_is_dropped_alone_with_a_log_line_that_says_why() {
    let cluster = Cluster::with_keys(&["old"]);
    let (mut worker, address) = start_worker(&cluster);
    let (mut member, mut healthy) = (worker.connect("/room/t"), Wire::open(address));
    assert!(shake_hands(&mut healthy, &["old"]));

    assert!(!shake_hands(&mut Wire::open(address), &["wrong"]));
    worker.program.wait_for_log("wrong cluster key");
    let mut overlong = link_message(0, b"");
    overlong[4] += 1;
    let with_header = |command, header: &[u8]| {
        let (frame, mut bytes) = (Frame::new(command, b"x"), Vec::new());
        frame.with(HeaderKey::Topic, &b"t"[..]).with(HeaderKey::Header, header).write(&mut bytes);
        bytes
    };
    for (has_shaken_hands, input, why) in [
        (false, b"GET / HTTP/1.1\r\n".to_vec(), "does not speak the link protocol"),
        (false, b"\x16".to_vec(), "it speaks TLS"),
        (false, b"FANFARE\x02".to_vec(), "unknown link version 2"),
        (false, b"FANF".to_vec(), "handshake took too long"),
        (
            false,
            [&b"FANFARE\x01"[..], &[0; 28], &link_message(0, b"x")].concat(),
            "Message frame is out of place",
        ),
        (true, vec![4, 0xFF, 0xFF, 0xFF, 0xFF], "4294967295 bytes is over the limit"),
        (true, vec![99, 0, 0, 0, 0], "unknown command 99"),
        (true, [&overlong[..], b"x"].concat(), "do not add up"),
        (true, link_message(0, &[0; 1025]), "over max-message"),
        (true, link_message(1, b"{"), "malformed JSON"),
        (true, link_message(2, &[0xFF]), "not UTF-8"),
        (true, link_frame(Command::Message, b""), "topic is missing"),
        (true, with_header(Command::Message, b"\x01\x01\""), "only the journal gives"),
        (true, with_header(Command::Store, b"\x01\x01\""), "gives a message a position"),
        (true, with_header(Command::Message, b"\x05\x01\xFF"), "id is not UTF-8"),
        (true, link_frame(Command::Forward, b""), "unknown type 0"),
        (true, link_frame(Command::Batch, &link_frame(Command::Batch, b"")), "only whole FORWARDs"),
        (true, link_frame(Command::Credit, &[0; 8]), "Credit frame is out of place"),
        (true, link_frame(Command::Goodbye, b"two\nlines"), "says: two lines"),
    ] {
        let mut wire = Wire::open(address);
        assert!(!has_shaken_hands || shake_hands(&mut wire, &["new"]));
        wire.write(input);
        assert!(wire.read_to_end().escape_ascii().to_string().contains(why), "{why}");
        worker.program.wait_for_log(why);
        healthy.write(link_message(2, why.as_bytes()));
        member.expect(why);
    }
}

#[test]
fn unknown_headers_are_skipped_and_a_frame_may_come_byte_by_byte() {
    let cluster = Cluster::start();
    let worker = cluster.worker();
    let (mut reader, mut wire) = (worker.subscriber("t"), Wire::open(worker.cluster_address()));
    let greeting = [&b"FANFARE\x01"[..], &[0x80, 0, 0, 0], &[1; 24]].concat();
    let fields = [
        &[0; 8][..],
        &[3, 200, 0, 2, 9, 9, 1, 0, 1, b't', 3, 0, 1, 1],
        &[0],
        &[0, 0, 0, 3],
        b" 7 ",
    ]
    .concat();
    let input =
        [greeting, link_frame(Command::Proof, b""), vec![4, 0, 0, 0, fields.len() as u8], fields];
    input.concat().into_iter().for_each(|byte| wire.write([byte]));
    reader.expect(delivery("t", 7));

    // A probe of the port is greeted, and is no lapse.
    TcpStream::connect(worker.cluster_address()).unwrap().read_exact(&mut [0; 36]).unwrap();
    wire.write(link_frame(Command::Goodbye, b""));
    wire.read_to_end();
    reader.expect_nothing_more();
}

#[test]
fn no_proof_is_given_to_whoever_has_taken_a_listed_address() {
    let (cluster, impostor) =
        (Cluster::with_keys(&["old"]), TcpListener::bind("127.0.0.1:0").unwrap());
    let _listed = cluster.worker_with(|config| {
        config.advertise = Some(impostor.local_addr().unwrap().to_string());
        config.cluster_key = vec!["old".into()];
    });
    let _dialer = start_worker(&cluster);
    let (mut stream, mut heard) = (impostor.accept().unwrap().0, Vec::new());
    stream.write_all(&[&b"FANFARE\x01"[..], &[0; 4], &[1; 24]].concat()).unwrap();
    stream.read_to_end(&mut heard).unwrap();
    assert_eq!(heard[36], Command::Goodbye as u8);
}
