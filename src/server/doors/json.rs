//! Carries out the commands of the JSON protocol.

use super::Intake;
use super::websocket::Client;
use crate::message::{Deed, Kind, Parcel};
use crate::protocol::json::{self, Action, Command, Rejection};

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
        Action::Ping => {}
    }
    Ok(None)
}
