//! The master, its clients and `fanfare nodes`.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use fanfare::Secret;
use fanfare::internals::Master;
use fanfare::internals::membership::{Access, Error, Member, MembershipWatch, Roles};
use fanfare::internals::protocol::link::{
    Command, Features, Greeting, Handshake, LinkSide, NodeId,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    Endpoint, PATIENCE, Program, TestServer, link_frame, private_address, refusing_address,
    start_master, wait_until,
};

const ANY_PORT: &str = "127.0.0.1:0";

fn nodes(master: SocketAddr, flags: &[&str]) -> Program {
    let url = format!("master://{master}");
    Program::spawn(Program::command(&["nodes", "--cluster", &url]).args(flags), b"")
}

fn member(id: u64) -> Member {
    Member {
        id: NodeId(id),
        address: format!("127.0.0.1:{id}"),
        roles: Roles::GatewayAndRouter,
        tls: false,
    }
}

struct Follower {
    watch: MembershipWatch,
    updates: Receiver<Result<Vec<Member>, Error>>,
}

impl Follower {
    fn start(master: SocketAddr, own: Option<Member>) -> Self {
        Self::start_at(&format!("master://{master}"), &[], own)
    }

    fn start_at(url: &str, keys: &[&str], own: Option<Member>) -> Self {
        let access = Access::new(keys.iter().copied().map(Secret::from).collect(), None);
        let (sender, updates) = mpsc::channel();
        let on_update = move |update| _ = sender.send(update);
        Self {
            watch: MembershipWatch::start(url.parse().unwrap(), access, own, on_update).unwrap(),
            updates,
        }
    }

    #[track_caller]
    fn next(&self) -> Result<Vec<u64>, String> {
        match self.updates.recv_timeout(PATIENCE).expect("an update") {
            Ok(members) => Ok(members.iter().map(|member| member.id.0).collect()),
            Err(error) => Err(error.to_string()),
        }
    }

    /// Passes over other lists, but not over an error.
    #[track_caller]
    fn wait_for_list(&self, ids: &[u64]) {
        while self.next().unwrap() != ids {}
    }

    /// Passes over errors, but not over a list.
    #[track_caller]
    fn next_list(&self) -> Vec<u64> {
        (0..1000).find_map(|_| self.next().ok()).expect("contact comes back")
    }
}

/// A connection that has passed the handshake, and from then on does only what a test has it do.
fn open(master: SocketAddr) -> TcpStream {
    let mut stream = connect(master);
    let features = Features { membership: true, ..Features::default() };
    let greeting = Greeting { features, node: NodeId(99), nonce: [7; 16] };
    let (mut handshake, mut input) = (Handshake::new(LinkSide::Dialer, greeting, None), Vec::new());
    loop {
        let (mut rest, mut output, mut byte) = (&input[..], Vec::new(), [0]);
        let introduction = handshake.feed(&mut rest, &[], &mut output).unwrap();
        stream.write_all(&output).unwrap();
        if introduction.is_some() {
            return stream;
        }
        stream.read_exact(&mut byte).unwrap();
        input = [rest, &byte].concat();
    }
}

fn connect(master: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(master).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

fn register(member: &Member) -> Vec<u8> {
    link_frame(Command::Register, &serde_json::to_vec(member).unwrap())
}

/// Reads to the end, which must be a GOODBYE that names `reason`, as the master's log must.
#[track_caller]
fn expect_dropped(mut stream: TcpStream, master: &mut Program, reason: &str) {
    let mut received = Vec::new();
    stream.read_to_end(&mut received).unwrap();
    let received = String::from_utf8_lossy(&received);
    assert!(received.contains(reason), "{received:?} does not name {reason}");
    master.wait_for_log(reason);
}

#[test]
fn everyone_hears_of_each_worker_that_joins_or_leaves() {
    let master = Master::start(ANY_PORT.parse().unwrap(), Vec::new()).unwrap();
    let watcher = Follower::start(master.local_addr(), None);
    assert_eq!(watcher.next(), Ok(vec![]));
    let second = Follower::start(master.local_addr(), Some(member(2)));
    assert_eq!((second.next(), watcher.next()), (Ok(vec![2]), Ok(vec![2])));
    let router = Member { address: "[::1]:1".into(), roles: Roles::Router, ..member(1) };
    let first = Follower::start(master.local_addr(), Some(router));
    for follower in [&first, &second, &watcher] {
        assert_eq!(follower.next(), Ok(vec![1, 2]));
    }

    let mut listing = nodes(master.local_addr(), &[]);
    listing.expect_success();
    assert_eq!(
        listing.stdout(),
        "0000000000000001  [::1]:1      router\n0000000000000002  127.0.0.1:2  gateway,router\n"
    );

    drop(second);
    assert_eq!((first.next(), watcher.next()), (Ok(vec![1]), Ok(vec![1])));
    assert!(master.bytes_sent() > master.bytes_received() && master.bytes_received() > 0);
    drop(master);
    assert!(watcher.next().unwrap_err().contains("lost the master"));
}

#[test]
fn a_master_that_was_killed_or_frozen_first_announces_the_whole_list() {
    let (master, address) = start_master(&private_address().to_string(), &[]);
    let followers =
        [None, Some(1), Some(2), Some(3)].map(|id| Follower::start(address, id.map(member)));
    followers.iter().for_each(|follower| follower.wait_for_list(&[1, 2, 3]));

    drop(master);
    for follower in &followers {
        // Until the backoff is at its longest.
        (0..6).for_each(|_| assert!(follower.next().is_err()));
    }
    let (master, _) = start_master(&address.to_string(), &[]);
    followers.iter().for_each(|follower| assert_eq!(follower.next_list(), [1, 2, 3]));

    master.signal("STOP");
    followers.iter().for_each(|follower| assert!(follower.next().unwrap_err().contains("silent")));
    master.signal("CONT");
    followers.iter().for_each(|follower| assert_eq!(follower.next_list(), [1, 2, 3]));
}

#[test]
fn a_worker_that_is_back_outlives_its_old_connection() {
    let (_master, address) = start_master(ANY_PORT, &[]);
    let mut old = open(address);
    old.write_all(&register(&Member { roles: Roles::Gateway, ..member(1) })).unwrap();
    Follower::start(address, None).wait_for_list(&[1]);
    let worker = Follower::start(address, Some(member(1)));
    assert_eq!(worker.next(), Ok(vec![1]));
    drop(old);
    assert_eq!(Follower::start(address, Some(member(2))).next(), Ok(vec![1, 2]));
}

#[test]
fn one_key_in_common_is_needed_and_enough() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("keys").into_os_string().into_string().unwrap();
    let utf16 = "\u{FEFF}\r\nkey-é \r\n\r\nkey-b\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    fs::write(&file, utf16.collect::<Vec<u8>>()).unwrap();
    let (mut master, address) =
        start_master(ANY_PORT, &["--cluster-key", "key-c", "--cluster-key-file", &file]);
    let url = format!("master://{address}");

    let stranger = Follower::start_at(&url, &["key-x"], Some(member(9)));
    (0..4).for_each(|_| assert!(stranger.next().unwrap_err().contains("wrong cluster key")));
    nodes(address, &[]).expect_exit(1, "only one side has a cluster key");
    for keys in [&["key-é"][..], &["key-x", "key-b"], &["key-c"]] {
        Follower::start_at(&url, keys, Some(member(1))).wait_for_list(&[1]);
    }
    let mut by_variables = Program::command(&["nodes"]);
    by_variables.envs([("FANFARE_CLUSTER", &*url), ("FANFARE_CLUSTER_KEY", "key-b")]);
    Program::spawn(&mut by_variables, b"").expect_success();

    master.signal("TERM");
    master.expect_success();
    assert_eq!(master.stderr().matches("wrong cluster key").count(), 1, "{}", master.stderr());
    assert!(!master.stderr().contains("key-"));
}

#[test]
fn bad_input_ends_its_own_connection_alone_and_is_explained() {
    let (mut master, address) = start_master(ANY_PORT, &[]);
    let worker = Follower::start(address, Some(member(1)));
    assert_eq!(worker.next(), Ok(vec![1]));
    let to_a_worker = [&b"FANFARE\x01"[..], &[0; 28]].concat();
    for (stream, input, reason) in [
        (connect as fn(_) -> _, b"GET / HTTP/1.1\r\n\r\n".to_vec(), "does not speak the link"),
        (connect, b"FANFARE\x02".to_vec(), "unknown link version 2"),
        (connect, to_a_worker, "mixed up"),
        (open, vec![200; 5], "unknown command 200"),
        (open, vec![11, 255, 255, 255, 255], "over the limit"),
        (open, vec![11, 0, 0, 0, 1, 0], "do not add up"),
        (open, link_frame(Command::Members, b"[]"), "Members frame is out of place"),
        (open, link_frame(Command::Register, b"{\"id\":"), "is not a member"),
        (open, register(&member(2)).repeat(2), "Register frame is out of place"),
    ] {
        let mut stream = stream(address);
        stream.write_all(&input).unwrap();
        expect_dropped(stream, &mut master, reason);
    }
    let _newcomer = Follower::start(address, Some(member(3)));
    worker.wait_for_list(&[1, 3]);
}

#[test]
fn peers_that_stall_are_dropped_while_the_others_go_on() {
    let (mut master, address) = start_master(ANY_PORT, &[]);
    // Long lists soon fill the buffers of a watcher that does not read.
    let long = |id| Member { address: "\"".repeat(300), ..member(id) };
    let ids: Vec<u64> = (1..=20).collect();
    let workers: Vec<_> = ids.iter().map(|&id| Follower::start(address, Some(long(id)))).collect();
    workers[0].wait_for_list(&ids);

    let (ungreeted, mut silent, mut deaf) = (connect(address), open(address), open(address));
    silent.write_all(&register(&member(50))).unwrap();
    wait_until("the watcher that does not read to be dropped", || {
        _ = deaf.write_all(&link_frame(Command::Heartbeat, b""));
        assert!(Follower::start(address, Some(member(60))).next().unwrap().contains(&60));
        for worker in &workers {
            worker.updates.try_iter().for_each(|update| drop(update.unwrap()));
        }
        master.stderr().contains("it read nothing for 5s")
    });
    expect_dropped(ungreeted, &mut master, "it did not finish the handshake in 5s");
    master.wait_for_log("it was silent for 5s");
    Follower::start(address, None).wait_for_list(&ids);
}

#[test]
fn a_full_list_refuses_another_worker() {
    let (mut master, address) = start_master(ANY_PORT, &[]);
    let long = |id| Member { address: "\"".repeat(300), ..member(id) };
    let mut workers: Vec<_> = (0..200).map(|_| open(address)).collect();
    for (id, worker) in (1..).zip(&mut workers) {
        worker.write_all(&register(&long(id))).unwrap();
    }
    master.wait_for_log("the list of members is full");
    let listed = Follower::start(address, None).next().unwrap().len();
    assert_eq!(listed, (128 << 10) / (serde_json::to_vec(&long(1)).unwrap().len() + 1));
}

#[test]
fn dropping_a_watch_ends_it_though_the_other_side_hangs() {
    for scheme in ["master", "etcd", "etcds"] {
        let mute = TcpListener::bind(ANY_PORT).unwrap();
        let url = format!("{scheme}://{}", mute.local_addr().unwrap());
        let Follower { watch, updates } = Follower::start_at(&url, &[], Some(member(1)));
        let (mut stream, _) = mute.accept().unwrap();
        stream.read_exact(&mut [0]).unwrap();
        drop(watch);
        // Had its thread been left to its timeouts, this would be `Timeout`.
        assert_eq!(
            updates.recv_timeout(Duration::from_millis(500)),
            Err(RecvTimeoutError::Disconnected)
        );
    }
}

/// A real etcd cannot be made to compact between a list and its watch.
#[test]
fn a_watcher_lists_again_after_a_compaction_and_notices_a_frozen_etcd() {
    let etcd = TcpListener::bind(ANY_PORT).unwrap();
    let watcher = Follower::start_at(&format!("etcd://{}", etcd.local_addr().unwrap()), &[], None);
    let answer = |path: &str, mut body: Value| {
        let (mut stream, _) = etcd.accept().unwrap();
        let mut request = BufReader::new(&stream);
        let head: Vec<_> = (&mut request)
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty())
            .collect();
        assert_eq!(head[0], format!("POST /v3/{path} HTTP/1.1"));
        Value::deserialize(&mut serde_json::Deserializer::from_reader(request)).unwrap();
        body["header"] = json!({"revision": "7"});
        write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{body}").unwrap();
        stream
    };
    drop(answer("kv/range", json!({})));
    let _canceled = answer("watch", json!({"canceled": true, "compact_revision": "9"}));
    assert_eq!(watcher.next(), Ok(vec![]));

    let value = BASE64_STANDARD.encode(serde_json::to_vec(&member(1)).unwrap());
    drop(answer("kv/range", json!({"kvs": [{"key": "YQ==", "value": value}]})));
    let _silent = answer("watch", json!({"created": true}));
    assert_eq!(watcher.next(), Ok(vec![1]));
    assert!(watcher.next().unwrap_err().contains("no answer in time"));
}

#[test]
fn the_first_call_to_etcd_is_the_login() {
    let etcd = TcpListener::bind(ANY_PORT).unwrap();
    let url = format!("etcd://ann:secret@{}", etcd.local_addr().unwrap());
    let _watcher = Follower::start_at(&url, &[], None);
    let first_line = BufReader::new(etcd.accept().unwrap().0).lines().next().unwrap().unwrap();
    assert_eq!(first_line, "POST /v3/auth/authenticate HTTP/1.1");
}

#[test]
fn nodes_names_what_is_wrong_with_the_other_side() {
    let server = TestServer::start();
    let (web, (_socket, closed)) = (server.address(), refusing_address());
    for (url, named) in [
        (format!("master://{closed}"), "check that `fanfare master` is running"),
        (format!("master://{web}"), "check that the address is a master's"),
        (format!("etcd://{closed},{web}"), "its answer is not etcd's"),
        (format!("etcd://ann@{closed}?password-file=/dev/null"), "password-file: it is empty"),
        (format!("etcds://{closed}"), "--tls-ca /dev/null: it has no certificate"),
    ] {
        let arguments = ["nodes", "--cluster", &url, "--tls-ca", "/dev/null"];
        Program::spawn(&mut Program::command(&arguments), b"").expect_exit(1, named);
    }
}

#[test]
fn wrong_usage_is_refused_and_secrets_are_not_repeated() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("blank"), "\r\n").unwrap();
    // The port is taken, so a master that gets past the guard exposes nothing.
    let taken = TcpListener::bind(ANY_PORT).unwrap();
    let everywhere = format!("0.0.0.0:{}", taken.local_addr().unwrap().port());
    let exposed = ["master", "--listen", &everywhere];
    for (arguments, status, named) in [
        (&exposed[..], 2, "add --cluster-key, or --allow-anonymous"),
        (&[&exposed[..], &["--allow-anonymous"]].concat(), 1, "cannot listen"),
        (&[&exposed[..], &["--cluster-key", "hunter2"]].concat(), 1, "cannot listen"),
        (&[&exposed[..], &["--cluster-key", ""]].concat(), 2, "--cluster-key is empty"),
        (&[&exposed[..], &["--cluster-key-file", "blank"]].concat(), 2, "blank: it is empty"),
        (&[&exposed[..], &["--cluster-key-file", "absent"]].concat(), 2, "absent: No such file"),
        (&["nodes", "--cluster", "etcd://ann:hunter2@127.0.0.1:x"], 2, "bad port"),
    ] {
        let mut command = Program::command(arguments);
        let mut program = Program::spawn(command.current_dir(&folder), b"");
        program.expect_exit(status, named);
        assert!(!program.stderr().contains("hunter2"));
    }

    let mut help = Program::command(&["nodes", "--help"]);
    help.envs([("FANFARE_CLUSTER", "etcd://ann:hunter2@h"), ("FANFARE_CLUSTER_KEY", "hunter2")]);
    let mut help = Program::spawn(&mut help, b"");
    help.expect_success();
    assert!(help.stdout().contains("FANFARE_CLUSTER_KEY") && !help.stdout().contains("hunter2"));
}

#[test]
fn the_master_has_a_variable_of_its_own_and_stops_on_sigint() {
    let mut command = Program::command(&["master"]);
    command.envs([("FANFARE_LISTEN", "nonsense"), ("FANFARE_MASTER_LISTEN", ANY_PORT)]);
    let mut master = Program::spawn(&mut command, b"");
    let address: SocketAddr = master.wait_for_log("listening address=").parse().unwrap();
    assert_ne!(address.port(), 6030);
    nodes(address, &[]).expect_exit(0, "has no workers");
    master.signal("INT");
    master.expect_success();
}
