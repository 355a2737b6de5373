//! Decides what kind of WebSocket a request opens, from its path and options.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use super::Intake;
use super::websocket::{Client, WebSocketDoor};
use crate::protocol::Format;
use crate::protocol::http::{Refusal, Request, Status};
use crate::protocol::websocket::{self, Handshake, Header, Opcode};
use crate::server::{Config, origin};
use crate::topic::{self, Pattern};

const MOST_NAME_BYTES: usize = 1024;

#[derive(Default)]
struct Options<'a> {
    room: Option<Pattern>,
    echo: bool,
    pack: bool,
    client: Cow<'a, str>,
}

pub fn answer(request: &Request<'_>, intake: &mut Intake<'_>) -> Result<WebSocketDoor, Refusal> {
    let config = &intake.node.config;
    if !intake.admit() {
        let refusal =
            Refusal::new(Status::Unavailable, "the server has all the connections it may");
        return Err(refusal.with_headers("Retry-After: 1\r\n"));
    }
    let mut options = Options::for_path(request, config)?;
    let handshake = Handshake::check(request)?;
    check_origin(request, config)?;
    options.read_query(request)?;

    let format = match (options.room.is_some(), options.pack) {
        (false, false) => Format::Json,
        (false, true) => Format::PackedJson,
        (true, false) => Format::Room,
        (true, true) => Format::PackedRoom,
    };
    intake.set_delivery(format, options.echo);
    let room = options.room.map(|room| intake.subscribe(room).cloned()).transpose();
    let room = room.map_err(|rejection| Refusal::new(Status::Unavailable, rejection.message))?;
    intake.reply(&handshake.response());
    if let Some(greeting) = config.greeting.as_ref().filter(|_| room.is_some()) {
        intake.reply(&[&Header::new(Opcode::Text, greeting.len()), greeting.as_bytes()]);
    }
    Ok(WebSocketDoor::new(Client::new(&options.client, format), room))
}

fn check_origin(request: &Request<'_>, config: &Config) -> Result<(), Refusal> {
    match request.header("origin") {
        Some(origin) if !origin::is_allowed(origin, &config.allow_origin) => {
            let origin = String::from_utf8_lossy(origin);
            let message = format!("origin {origin} is not allowed; list it with --allow-origin");
            Err(Refusal::new(Status::Forbidden, message))
        }
        _ => Ok(()),
    }
}

impl<'a> Options<'a> {
    fn for_path(request: &Request<'a>, config: &Config) -> Result<Self, Refusal> {
        let path = request.path;
        if path == "/ws" {
            return Ok(Self::default());
        }
        if let Some(encoded) = path.strip_prefix("/room/") {
            let topic = percent_decode_str(encoded).decode_utf8();
            let topic = topic.map_err(|_| bad_request("bad room: it is not UTF-8"))?;
            return Ok(Self { room: Some(room(&topic)?), ..Self::default() });
        }
        let is_reserved = path.starts_with("/api/") || path.starts_with("/ws/");
        match &config.default_room {
            Some(topic) if !is_reserved && websocket::is_upgrade(request) => {
                Ok(Self { room: Some(room(topic)?), pack: true, ..Self::default() })
            }
            _ => Err(Refusal::new(Status::NotFound, "no such path; connect to /ws or /room/TOPIC")),
        }
    }

    /// Options that are not ours are ignored, since proxies and libraries add their own.
    fn read_query(&mut self, request: &Request<'a>) -> Result<(), Refusal> {
        for (name, value) in request.options() {
            match &*name {
                "echo" => self.echo = switch(&name, &value)?,
                "pack" => self.pack = switch(&name, &value)?,
                "client" if value.len() > MOST_NAME_BYTES => {
                    return Err(bad_request(format!(
                        "client is longer than {MOST_NAME_BYTES} bytes"
                    )));
                }
                "client" => self.client = value,
                _ => {}
            }
        }
        Ok(())
    }
}

fn room(topic: &str) -> Result<Pattern, Refusal> {
    topic::check_publishable(topic.as_bytes())
        .and_then(|()| Pattern::parse(topic.as_bytes()))
        .map_err(|why| bad_request(format!("bad room: {why}")))
}

fn switch(name: &str, value: &str) -> Result<bool, Refusal> {
    match &*value.to_ascii_lowercase() {
        "1" | "true" | "" => Ok(true),
        "0" | "false" => Ok(false),
        _ => Err(bad_request(format!("{name} must be 1 or 0"))),
    }
}

fn bad_request(message: impl Into<Cow<'static, str>>) -> Refusal {
    Refusal::new(Status::BadRequest, message)
}
