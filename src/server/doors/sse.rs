//! A stream of server-sent events, on which the client says nothing more.

use super::Intake;
use super::signing_in::Identity;
use crate::message::Role;
use crate::protocol::http::{Manner, Refusal, Request, Status};
use crate::protocol::json::{self, Rejection};
use crate::protocol::{Format, sse};
use crate::record::View;
use crate::server::close_reason::CloseReason;
use crate::topic::Pattern;

pub struct SseDoor {
    is_chunked: bool,
}

impl SseDoor {
    /// Subscribes to the request's topics, and starts the response.
    pub fn open(
        request: &Request<'_>,
        manner: &mut Manner,
        intake: &mut Intake<'_>,
    ) -> Result<Self, Refusal> {
        manner.keeps_alive = false;
        let identity = match intake.permit.is_stranger() {
            true => {
                intake.show_token_of(request).map_err(|why| Refusal::unauthorized(why.text()))?
            }
            false => Identity::default(),
        };
        let is_chunked = request.is_http_1_1;
        intake.set_delivery(if is_chunked { Format::ChunkedSse } else { Format::Sse }, false);
        let view = view(request)?.map(|view| intake.node.views.share(*view));
        // A refusal ends the connection, which undoes these within the same bundle.
        for (_, topic) in request.options().filter(|(name, _)| name == "topic") {
            let bad = |why| Rejection::bad_name("pattern", topic.as_bytes(), why);
            let pattern = Pattern::parse(topic.as_bytes()).map_err(bad)?;
            intake.subscribe_to_view(
                pattern,
                view.as_ref(),
                intake.node.config.max_subscriptions,
            )?;
        }
        if intake.subscription_count() == 0 {
            return Err(Refusal::bad_request("name what to follow, as in /sse?topic=chat.*"));
        }
        intake.assume(Role::Member, &identity)?;
        intake.reply_with(|out| {
            let framing = if is_chunked { "Transfer-Encoding: chunked\r\n" } else { "" };
            let headers =
                format_args!("Content-Type: {}\r\n{}{framing}", sse::CONTENT_TYPE, sse::HEADERS);
            manner.write_head(Status::Ok, headers, out);
            // Some clients and proxies report no response until its body has begun.
            sse::write_comment("subscribed", is_chunked, out);
        });
        Ok(Self { is_chunked })
    }

    pub fn heartbeat(&self, intake: &mut Intake<'_>) {
        intake.reply_with(|out| sse::write_comment("keep-alive", self.is_chunked, out));
    }

    pub fn write_farewell(&self, reason: &CloseReason, out: &mut Vec<u8>) {
        if let Some((code, text)) = reason.code_and_text() {
            sse::write_close(code, text, self.is_chunked, out);
        }
    }
}

fn view(request: &Request<'_>) -> Result<Option<Box<View>>, Rejection> {
    let [filter, select] = ["where", "select"].map(|wanted| {
        let mut values = request.options().filter(|(name, _)| name == wanted);
        match (values.next(), values.next()) {
            (value, None) => Ok(value.map(|(_, value)| value)),
            _ => Err(Rejection::bad_request(format!("{wanted} may be given only once"))),
        }
    });
    json::view_of_options(filter?.as_deref(), select?.as_deref())
}
