//! Carries out the commands of the JSON protocol.

use super::Intake;
use super::websocket::Client;
use crate::message::{Deed, Kind, Parcel, Role};
use crate::protocol::json::{self, Action, Code, Command, Rejection};
use crate::server::access::token::TokenFault;
use crate::server::close_reason::CloseReason;

const MOST_TOKENS_AT_ONCE: usize = 8;

/// Handles a stranger's message, which has to be its token.
#[cold]
pub fn sign_in(
    text: &[u8],
    client: &mut Client,
    intake: &mut Intake<'_>,
) -> Result<(), CloseReason> {
    simdutf8::basic::from_utf8(text).or(Err(TokenFault::Missing))?;
    let mut scratch = Vec::new();
    let Command { id, action: Ok(Action::Token(token)) } = Command::parse(text, &mut scratch)
    else {
        return Err(TokenFault::Missing.into());
    };
    let identity = intake.show_token(token)?;
    intake.assume(Role::Client, &identity).or(Err(CloseReason::Overloaded))?;
    client.name = identity.name;
    if let Some(id) = id {
        intake.reply_json(client.format, |out| json::write_acknowledgement(id, None, out));
    }
    Ok(())
}

/// Handles one WebSocket message. Whatever it holds, the connection stays open.
#[inline]
pub fn handle(kind: Kind, text: &[u8], client: &mut Client, intake: &mut Intake<'_>) {
    let mut scratch = std::mem::take(&mut intake.scratches.parsing);
    let Command { id, action } = match kind {
        Kind::Binary if simdutf8::basic::from_utf8(text).is_err() => {
            Command { id: None, action: Err(Rejection::bad_request("malformed JSON: not UTF-8")) }
        }
        _ => Command::parse(text, &mut scratch),
    };
    let is_answered_later = matches!(action, Ok(Action::Request { .. }));
    match (action.and_then(|action| carry_out(action, client, intake)), id) {
        (Ok(_), None) => {}
        (Ok(_), _) if is_answered_later => {}
        (Ok(view), Some(id)) => {
            intake.reply_json(client.format, |out| json::write_acknowledgement(id, view, out));
        }
        (Err(Rejection { code, message }), id) => {
            if is_answered_later {
                intake.counters.count_request_error(code);
            }
            intake.reply_json(client.format, |out| json::write_error(id, code, &message, out));
        }
    }
    intake.scratches.parsing = scratch;
}

/// Returns the number of a view that was subscribed to.
#[inline]
fn carry_out(
    action: Action<'_>,
    client: &mut Client,
    intake: &mut Intake<'_>,
) -> Result<Option<u64>, Rejection> {
    match action {
        Action::Publish { topic, body } => client.publish(topic, Kind::Json, body, intake)?,
        Action::Subscribe(pattern, view) => {
            let view = view.map(|view| intake.node.views.share(*view));
            intake.subscribe_to_view(
                pattern,
                view.as_ref(),
                intake.node.config.max_subscriptions,
            )?;
            return Ok(view.map(|view| view.number));
        }
        Action::Unsubscribe(pattern, view) => intake.unsubscribe_from_view(&pattern, view),
        Action::Request { id, to, body, timeout } => {
            client.call(
                Deed::Request { timeout },
                Parcel { id, to, body, ..Parcel::EMPTY },
                intake,
            )?;
        }
        Action::OneWay { to, body } => {
            client.call(Deed::OneWay, Parcel { to, body, ..Parcel::EMPTY }, intake)?;
        }
        Action::Answer { oid, outcome, body } => {
            intake.tell(Deed::Conclude { oid, outcome }, Parcel { body, ..Parcel::EMPTY });
        }
        // Each costs a signature's check, and a renewal is due once in minutes.
        Action::Token(_) if intake.signatures >= MOST_TOKENS_AT_ONCE => {
            return Err(Rejection::new(Code::RateLimited, "too many tokens at once"));
        }
        Action::Token(token) => intake.renew(token, &client.name, client.format)?,
        Action::Ping => {}
    }
    Ok(None)
}
