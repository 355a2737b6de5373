//! Decides what kind of WebSocket a request opens, from its path and options.

use std::borrow::Cow;

use super::routes;
use crate::message::{MOST_NAME_BYTES, Role};
use crate::protocol::Format;
use crate::protocol::http::{Refusal, Request};
use crate::protocol::websocket::{Handshake, Header, Opcode};
use crate::server::Config;
use crate::server::access::Act;
use crate::server::access::token::TokenFault;
use crate::server::close_reason::CloseReason;
use crate::server::doors::Intake;
use crate::server::doors::signing_in::Identity;
use crate::server::doors::websocket::{Client, WebSocketDoor};
use crate::topic::Pattern;

#[derive(Default)]
struct Options<'a> {
    room: Option<Pattern>,
    echo: bool,
    pack: bool,
    client: Cow<'a, str>,
}

/// A browser cannot read a refused upgrade. So one that lacks permission is upgraded, and the reason
/// for closing it is returned with its door.
pub fn answer(
    request: &Request<'_>,
    intake: &mut Intake<'_>,
) -> Result<(WebSocketDoor, Option<CloseReason>), Refusal> {
    let config = &intake.node.config;
    let mut options = Options::for_path(request, config)?;
    let handshake = Handshake::check(request)?;
    options.read_query(request)?;

    let (role, format) = match (options.room.is_some(), options.pack) {
        (false, false) => (Role::Client, Format::Json),
        (false, true) => (Role::Client, Format::PackedJson),
        (true, false) => (Role::Member, Format::Room),
        (true, true) => (Role::Member, Format::PackedRoom),
    };
    intake.set_delivery(format, options.echo);
    let identity = match identify(request, &options, intake) {
        Ok(identity) => identity,
        Err(reason) => {
            intake.reply(&handshake.response());
            return Ok((WebSocketDoor::new(Client::new("".into(), format), None), Some(reason)));
        }
    };
    let room = options.room.map(|room| intake.subscribe(room, 1).cloned()).transpose()?;
    intake.assume(role, &identity)?;
    intake.reply(&handshake.response());
    if let Some(greeting) = config.greeting.as_ref().filter(|_| room.is_some()) {
        intake.reply(&[&Header::new(Opcode::Text, greeting.len()), greeting.as_bytes()]);
    }
    Ok((WebSocketDoor::new(Client::new(identity.name, format), room), None))
}

fn identify(
    request: &Request<'_>,
    options: &Options<'_>,
    intake: &mut Intake<'_>,
) -> Result<Identity, CloseReason> {
    if !intake.permit.is_stranger() {
        return Ok(Identity { name: options.client.as_ref().into(), is_single: false });
    }
    match (intake.show_token_of(request), &options.room) {
        // It may come as the first message.
        (Err(TokenFault::Missing), None) => {
            intake.sign_out(true);
            Ok(Identity::default())
        }
        (Ok(_), Some(room)) if !intake.permit.allows(Act::Subscribe(room)) => {
            Err(CloseReason::Forbidden)
        }
        (outcome, _) => Ok(outcome?),
    }
}

impl<'a> Options<'a> {
    fn for_path(request: &Request<'a>, config: &Config) -> Result<Self, Refusal> {
        let path = request.path;
        if path == "/ws" {
            return Ok(Self::default());
        }
        if let Some(encoded) = path.strip_prefix("/room/") {
            let topic = routes::topic_in_path("room", encoded)?;
            return Ok(Self { room: Some(room(&topic)), ..Self::default() });
        }
        let is_reserved = path.starts_with("/api/") || path.starts_with("/ws/");
        let topic =
            config.default_room.as_ref().filter(|_| !is_reserved).ok_or_else(routes::not_found)?;
        Ok(Self { room: Some(room(topic)), pack: true, ..Self::default() })
    }

    /// Options that are not ours are ignored, since proxies and libraries add their own.
    fn read_query(&mut self, request: &Request<'a>) -> Result<(), Refusal> {
        for (name, value) in request.options() {
            match &*name {
                "echo" => self.echo = switch(&name, &value)?,
                "pack" => self.pack = switch(&name, &value)?,
                "client" if value.len() > MOST_NAME_BYTES => {
                    return Err(Refusal::bad_request(format!(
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

fn room(topic: &str) -> Pattern {
    Pattern::parse(topic.as_bytes()).expect("what can be published to can be subscribed to")
}

fn switch(name: &str, value: &str) -> Result<bool, Refusal> {
    match &*value.to_ascii_lowercase() {
        "1" | "true" | "" => Ok(true),
        "0" | "false" => Ok(false),
        _ => Err(Refusal::bad_request(format!("{name} must be 1 or 0"))),
    }
}
