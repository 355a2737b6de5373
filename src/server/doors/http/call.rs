//! `POST /api/request/CLIENT`, `/api/send/CLIENT` and `/api/disconnect/CLIENT`.

use std::time::Duration;

use percent_encoding::percent_decode_str;

use super::body::BodyType;
use crate::message::{Deed, Kind, Outcome, Parcel, Role};
use crate::protocol::http::{Manner, Refusal, Request};
use crate::protocol::json::{self, Rejection};
use crate::server::doors::Intake;

pub struct Call {
    deed: Deed,
    client: Box<str>,
    body_type: BodyType,
}

/// A call whose outcome has yet to come.
pub struct Pending {
    deed: Deed,
    pub manner: Manner,
}

impl Call {
    /// The deed that a path asks for, and the client's name, still encoded.
    pub fn in_path(path: &str) -> Option<(Deed, &str)> {
        let (verb, client) = path.strip_prefix("/api/")?.split_once('/')?;
        let deed = match verb {
            "request" => Deed::Request { timeout: Duration::MAX },
            "send" => Deed::OneWay,
            "disconnect" => Deed::Disconnect,
            _ => return None,
        };
        Some((deed, client))
    }

    pub fn new(request: &Request<'_>, mut deed: Deed, client: &str) -> Result<Self, Refusal> {
        let client = percent_decode_str(client).decode_utf8();
        let client = client.map_err(|_| Refusal::bad_request("bad client: it is not UTF-8"))?;
        json::check_client_name(client.as_bytes())?;
        if let Deed::Request { timeout } = &mut deed
            && let Some((_, millis)) = request.options().find(|(name, _)| name == "timeout_ms")
        {
            *timeout = json::timeout_ms(millis.as_bytes())?;
        }
        Ok(Self { deed, client: client.into(), body_type: BodyType::of(request)? })
    }

    pub fn carry_out(
        self,
        body: &[u8],
        manner: &Manner,
        intake: &mut Intake<'_>,
    ) -> Result<Box<Pending>, Refusal> {
        let (kind, body) = match (self.deed, body) {
            (Deed::Disconnect, _) | (_, []) => (Kind::Json, &b"null"[..]),
            _ => self.body_type.payload(body)?,
        };
        // It has one call open at most, so the id only tells a request from the others.
        let id: &[u8] = if matches!(self.deed, Deed::Request { .. }) { b"0" } else { b"" };
        let parcel = Parcel { id, to: self.client.as_bytes(), kind, body, ..Parcel::EMPTY };
        intake.call(Role::Backend, self.deed, parcel).inspect_err(|why| {
            if !id.is_empty() {
                intake.counters.count_request_error(why.code);
            }
        })?;
        Ok(Box::new(Pending { deed: self.deed, manner: manner.clone() }))
    }
}

impl Pending {
    pub fn write_response(&self, outcome: Outcome, body: &[u8], out: &mut Vec<u8>) {
        let body = match (outcome, self.deed) {
            (Outcome::Answered, _) => body,
            (Outcome::Sent, Deed::Disconnect) => br#"{"disconnected":1}"#,
            (Outcome::Sent, _) => br#"{"sent":1}"#,
            (Outcome::Declined, _) => return self.manner.write_declined(body, out),
            (Outcome::Failed(failure), _) => {
                return self.manner.write_refusal(&Rejection::from(failure).into(), out);
            }
        };
        self.manner.write_ok("application/json", body, out);
    }
}
