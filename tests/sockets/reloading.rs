//! SIGHUP, and the log of a server that has secrets.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::credentials::*;
use crate::support::http::head;
use crate::support::*;

/// Returns the line that says how it went.
#[track_caller]
fn reload(program: &Program) -> String {
    let reports = || {
        Vec::from_iter(
            program.stderr().lines().filter(|it| it.contains("reload")).map(String::from),
        )
    };
    let earlier = reports().len();
    program.signal("HUP");
    wait_for("a reload", || reports().into_iter().nth(earlier))
}

#[test]
fn keys_and_certificates_are_replaced_together_or_not_at_all_and_nobody_is_dropped() {
    let (folder, old, new) = (TempDir::new().unwrap(), Certificate::new(), Certificate::new());
    let [secrets, settings] = ["secrets", "fanfare.toml"].map(|name| folder.path().join(name));
    fs::write(&secrets, "hunter-old\n").unwrap();
    fs::write(&settings, "api-key = 'hunter-key'").unwrap();
    let mut command = Program::command(&["serve", "--log-format=JSON", "--token-secret-file"]);
    command
        .arg(&secrets)
        .arg("--config")
        .arg(&settings)
        .args(old.flags())
        .env("FANFARE_LOG", "trace");
    let mut program = Program::spawn(&mut command, b"");
    let address = program.wait_for_log(r#""listening","address":""#);
    let address = address.split('"').next().unwrap().parse().unwrap();

    let wire = |certificate| Wire::open(address).trusting(Some(certificate));
    let token = |secret| sign(&claims("ann", everything()), secret);
    let connect = |certificate, secret| {
        Client::upgrade(wire(certificate), &format!("/ws?token={}", token(secret))).unwrap()
    };
    let status = |certificate, key| {
        let mut wire = wire(certificate);
        wire.write(head("GET /metrics", &bearer(key)));
        wire.response().status
    };
    let mut early = connect(&old, "hunter-old");

    fs::write(&secrets, "\u{FEFF}hunter-new\r\n\r\nhunter-newer").unwrap();
    fs::copy(&new.chain, &old.chain).unwrap();
    assert!(reload(&program).contains("not the key of"));
    fs::copy(&new.key, &old.key).unwrap();
    for (text, named) in [("api-key = 'hunter-open", "line 1"), ("api-key = ''", "is empty")] {
        fs::write(&settings, text).unwrap();
        assert!(reload(&program).contains(named));
    }
    connect(&old, "hunter-old").expect_nothing_more();
    connect(&old, "hunter-new").expect_close(4001);
    assert_eq!(status(&old, "hunter-key"), 200);

    fs::write(&settings, "api-key = ['hunter-other']").unwrap();
    assert!(reload(&program).contains("reloaded"));
    ["hunter-new", "hunter-newer"]
        .into_iter()
        .for_each(|secret| connect(&new, secret).expect_nothing_more());
    connect(&new, "hunter-old").expect_close(4001);
    assert_eq!(["hunter-key", "hunter-other"].map(|key| status(&new, key)), [401, 200]);
    early.publish("a", "1");

    let log = program.stderr();
    // Every token begins with the same header.
    assert!(!log.contains("hunter") && !log.contains(&token("x")[..20]), "{log}");
    let is_entry =
        |line| serde_json::from_str::<Value>(line).is_ok_and(|it| it["message"].is_string());
    assert!(log.split_inclusive('\n').filter(|line| line.ends_with('\n')).all(is_entry), "{log}");
}

#[test]
fn a_secret_in_the_wrong_place_is_not_repeated() {
    let pem = "--tls-key=-----BEGIN PRIVATE KEY-----\nhunter";
    for (arguments, named) in [
        (&["serve", "--tls-cert=c", pem][..], "not its contents"),
        (&["sub", "a", "--url=ws://127.0.0.1:99999/?token=hunter"], "bad --url"),
    ] {
        let mut program = Program::spawn(&mut Program::command(arguments), b"");
        program.expect_exit(2, named);
        assert!(!program.stderr().contains("hunter"));
    }
}

#[test]
fn a_reload_that_hangs_does_not_keep_the_server_from_stopping() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("keys");
    fs::write(&file, "key").unwrap();
    let mut server = ServerProcess::start(&["--api-key-file", file.to_str().unwrap()]);
    fs::remove_file(&file).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(&file).status().unwrap().success());
    server.program.signal("HUP");
    // This returns once the server is reading it.
    let _writer = fs::File::create(&file).unwrap();
    server.program.signal("TERM");
    server.program.expect_success();
}

#[test]
fn a_reload_cannot_turn_auth_off() {
    let server = TestServer::with(with_auth);
    let error = server.handle().reload(&config()).unwrap_err().to_string();
    assert!(error.contains("only a restart"), "{error}");
    assert_eq!(server.ask(head("GET /metrics", &bearer(API_KEY))).status, 200);
}

#[test]
fn a_cluster_key_is_changed_without_a_restart() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("keys");
    let flags = ["--cluster-key-file", file.to_str().unwrap()];
    fs::write(&file, "old").unwrap();
    let (master, address) = start_master(&private_address().to_string(), &flags);
    let url = format!("master://{address}");
    let worker = ServerProcess::start(&[&flags[..], &["--cluster", &url]].concat());
    let mut subscriber = worker.subscriber("t");

    fs::write(&file, "new").unwrap();
    [&master, &worker.program]
        .into_iter()
        .for_each(|program| assert!(reload(program).contains("reloaded")));
    // The worker has to register again, with the key that it now has.
    drop(master);
    let _master = start_master(&address.to_string(), &flags);
    let publish = |key| {
        let arguments = ["pub", "t", key, "--cluster", &url, "--cluster-key", key];
        Program::spawn(&mut Program::command(&arguments), b"")
    };
    publish("old").expect_exit(1, "wrong cluster key");
    publish("new").expect_success();
    assert_eq!(subscriber.json()["b"], "new");
}

#[test]
fn peers_cannot_fill_the_log() {
    let certificate = Certificate::new();
    let server = ServerProcess::start(&[&certificate.flags()[..], &["--api-key=k"]].concat());
    let lines = || server.program.stderr().lines().count();
    let earlier = lines();
    for _ in 0..50 {
        server.ask(head("GET /metrics", "")).expect_refusal(400, "TLS");
        let wire = server.wire().trusting(Some(&certificate));
        Client::upgrade(wire, "/ws?token=x").unwrap().expect_close(4001);
    }
    assert!((1..=8).contains(&(lines() - earlier)), "{}", server.program.stderr());
}
