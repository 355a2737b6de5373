//! Decides what a request's head asks for.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use super::call::Call;
use super::exchange::{Exchange, Task};
use super::publish::Publish;
use super::{refuse, upgrade};
use crate::protocol::http::{Manner, Refusal, Request, Status};
use crate::protocol::json::Rejection;
use crate::protocol::websocket;
use crate::server::close_reason::CloseReason;
use crate::server::doors::sse::SseDoor;
use crate::server::doors::{Door, Intake};
use crate::server::origin;
use crate::topic;

pub enum Outcome {
    /// Another door takes the connection over.
    Succeeded(Door),
    Exchange(Box<Exchange>),
}

pub fn answer(request: &Request<'_>, intake: &mut Intake<'_>) -> Result<Outcome, CloseReason> {
    let mut manner = Manner::of(request);
    match check_access(request, &mut manner, intake)
        .and_then(|()| successor(request, &mut manner, intake))
    {
        Ok(Some(door)) => Ok(Outcome::Succeeded(door)),
        Ok(None) => Exchange::begin(request, task(request), manner, intake).map(Outcome::Exchange),
        Err(refusal) => Err(refuse(&refusal, &mut manner, intake)),
    }
}

fn check_access(
    request: &Request<'_>,
    manner: &mut Manner,
    intake: &mut Intake<'_>,
) -> Result<(), Refusal> {
    if !intake.admit() {
        let refusal =
            Refusal::new(Status::Unavailable, "the server has all the connections it may");
        return Err(refusal.with_headers("Retry-After: 1\r\n"));
    }
    let Some(origin) = request.header("origin") else { return Ok(()) };
    if !origin::is_allowed(origin, &intake.node.config.allow_origin) {
        let origin = String::from_utf8_lossy(origin);
        let message = format!("origin {origin} is not allowed; list it with --allow-origin");
        return Err(Refusal::new(Status::Forbidden, message));
    }
    manner.origin = Some(origin.into());
    Ok(())
}

fn successor(
    request: &Request<'_>,
    manner: &mut Manner,
    intake: &mut Intake<'_>,
) -> Result<Option<Door>, Refusal> {
    let path = request.path;
    let is_websocket =
        path == "/ws" || path.starts_with("/room/") || websocket::is_upgrade(request);
    if !is_websocket && (path, request.method) != ("/sse", "GET") {
        Ok(None)
    } else if !intake.node.config.role.is_gateway() {
        Err(Refusal::new(Status::NotFound, "this node is only a router; connect to a gateway"))
    } else if is_websocket {
        Ok(Some(Door::WebSocket(upgrade::answer(request, intake)?)))
    } else {
        Ok(Some(Door::Sse(SseDoor::open(request, manner, intake)?)))
    }
}

fn task(request: &Request<'_>) -> Result<Task, Refusal> {
    let topic = request.path.strip_prefix("/api/publish/");
    let call = Call::in_path(request.path);
    let allow = match request.path {
        "/healthz" => "Allow: GET, HEAD, OPTIONS\r\n",
        "/sse" => "Allow: GET, OPTIONS\r\n",
        path if path == "/api/publish" || topic.is_some() || call.is_some() => {
            "Allow: POST, OPTIONS\r\n"
        }
        _ => return Err(not_found()),
    };
    match (request.method, request.path, topic) {
        ("OPTIONS", ..) => Ok(Task::Preflight { allow }),
        ("GET" | "HEAD", "/healthz", _) => Ok(Task::Health),
        ("POST", "/api/publish", _) => Publish::new(request, None).map(Task::Publish),
        ("POST", ..) if let Some((deed, client)) = call => {
            Call::new(request, deed, client).map(Task::Call)
        }
        ("POST", _, Some(topic)) => {
            Publish::new(request, Some(&topic_in_path("topic", topic)?)).map(Task::Publish)
        }
        _ => {
            let message = format!("this path takes only {}", allow["Allow:".len()..].trim());
            Err(Refusal::new(Status::MethodNotAllowed, message).with_headers(allow))
        }
    }
}

pub fn not_found() -> Refusal {
    let message = "no such path; there are /ws, /room/TOPIC, /sse, /healthz, /api/publish, and \
                   /api/VERB/CLIENT with request, send or disconnect";
    Refusal::new(Status::NotFound, message)
}

/// Decodes the end of a path, and checks that it can be published to.
pub fn topic_in_path<'a>(what: &str, encoded: &'a str) -> Result<Cow<'a, str>, Refusal> {
    let topic = percent_decode_str(encoded).decode_utf8();
    let topic = topic.map_err(|_| Refusal::bad_request(format!("bad {what}: it is not UTF-8")))?;
    let bad = |why| Rejection::bad_name(what, topic.as_bytes(), why);
    topic::check_publishable(topic.as_bytes()).map_err(bad)?;
    Ok(topic)
}
