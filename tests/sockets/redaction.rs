//! `--redact`: no door, filter or link may observe what it removes.

use std::time::Duration;

use fanfare::Producer;

use crate::support::command::delivery;
use crate::support::http::{JSON_TYPE, MSGPACK_TYPE, post};
use crate::support::{Cluster, Endpoint, KIB, Program, ServerProcess, TestServer};

const SECRET: &str = r#"{"user":{"password":"a","id":1,"p\u0061ssword":"b"},"\u0075ser":{"password":"c"},"token":0}"#;
const PACKED_SECRET: &[u8] =
    b"\x83\xA4user\x82\xA8password\xA1a\xA2id\x01\xA4user\x81\xD9\x08password\xA1c\xA5token\x00";

#[test]
fn a_path_is_gone_whichever_way_a_message_comes_and_goes() {
    let cluster = Cluster::start();
    let strict = cluster.worker_with(|config| {
        config.redact = vec!["logs.>=user.password".into(), "*.a = token".into()]
    });
    let other = cluster.worker();
    let (mut near, mut far, mut member) =
        (strict.subscriber("logs.a"), other.subscriber("logs.a"), strict.connect("/room/logs.a"));
    let mut prober = strict.connect("/ws");
    prober.view("logs.a", r#""where":{"$or":[{"user.password":{"$exists":true}},{"token":0}]}"#);
    let mut expect_clean = |has_crossed: bool| {
        for text in [near.text(), member.text()].into_iter().chain(has_crossed.then(|| far.text()))
        {
            assert!(
                text.contains(r#"{"id":1}"#) && !text.contains("ssword") && !text.contains("token"),
                "{text}"
            );
        }
    };

    strict.connect("/ws").publish("logs.a", SECRET);
    strict.connect("/room/logs.a").send(SECRET);
    strict.redis().publish("logs.a", format!("\u{FEFF} {SECRET}\r\n"));
    strict.ask(post("/api/publish/logs.a", JSON_TYPE, SECRET));
    strict.ask(post("/api/publish/logs.a", MSGPACK_TYPE, PACKED_SECRET));
    strict.ask(post("/api/publish", "", format!(r#"{{"pub":"logs.a","b":{SECRET}}}"#)));
    (0..6).for_each(|_| expect_clean(true));

    other.connect("/ws").publish("logs.a", SECRET);
    Producer::connect(&cluster.url()).unwrap().publish("logs.a", SECRET).unwrap().wait().unwrap();
    (0..2).for_each(|_| expect_clean(false));
    prober.expect_nothing_more();

    let mut elsewhere = strict.subscriber("chat.b");
    prober.publish("chat.b", SECRET);
    elsewhere.expect(delivery("chat.b", SECRET));
}

#[test]
fn json_that_is_not_utf8_is_redacted_too() {
    let server = TestServer::with(|config| config.redact = vec!["t=key".into()]);
    let mut reader = server.redis();
    reader.change("subscribe", "t", 1);
    server.redis().publish("t", b"{\"key\":1,\"name\":\"Jos\xE9\"}");
    reader.expect_message("t", b"{\"name\":\"Jos\xE9\"}");
}

#[test]
fn text_that_is_almost_json_gets_one_warning_though_memory_is_tidied_in_between() {
    let mut server = ServerProcess::start(&["--cores", "1", "--redact", "t=key"]);
    let almost_json = format!("{{\"key\":NaN{}}}", " ".repeat(100 * KIB));
    let publish = || server.ask(post("/api/publish/t", "", &almost_json)).expect_published(1);
    publish();
    // A core tidies up a second after heavy traffic.
    std::thread::sleep(Duration::from_millis(1500));
    publish();
    server.program.wait_for_log("is not redacted");
    assert_eq!(server.program.stderr().matches("is not redacted").count(), 1);
}

#[test]
fn a_bad_rule_stops_the_server_from_starting() {
    for (rule, named) in [
        ("user.password", "logs.>=user.password"),
        (">.a=b", "last segment"),
        ("a=", "--redact"),
        ("env=prod.>=key", "one \"=\""),
        ("a=users.*.key", "no wildcards"),
    ] {
        Program::spawn(&mut Program::command(&["serve", "--redact", rule]), b"")
            .expect_exit(2, named);
    }
}
