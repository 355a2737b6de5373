//! What a request's headers say about its body, as a payload.

use crate::message::Kind;
use crate::protocol::http::{Refusal, Request, Status};
use crate::protocol::json::Rejection;
use crate::protocol::without_byte_order_mark;
use crate::record;

#[derive(Clone, Copy)]
pub enum BodyType {
    Json,
    Bytes,
}

impl BodyType {
    pub fn of(request: &Request<'_>) -> Result<Self, Refusal> {
        let mut codings = request.header_list("content-encoding");
        if codings.any(|coding| !coding.eq_ignore_ascii_case(b"identity")) {
            let message = "Content-Encoding is not supported; send the body as it is";
            return Err(Refusal::new(Status::UnsupportedMediaType, message));
        }
        let content_type = request.header("content-type").unwrap_or_default();
        let media_type = content_type.split(|&byte| byte == b';').next().unwrap_or_default();
        let subtype = media_type.rsplit(|byte| b"/+".contains(byte)).next().unwrap_or_default();
        Ok(if subtype.trim_ascii().eq_ignore_ascii_case(b"json") {
            Self::Json
        } else {
            Self::Bytes
        })
    }

    /// Checks a body, and returns the payload in it.
    pub fn payload(self, body: &[u8]) -> Result<(Kind, &[u8]), Rejection> {
        match self {
            Self::Bytes => Ok((Kind::Bytes, body)),
            Self::Json => {
                simdutf8::basic::from_utf8(body)
                    .map_err(|_| Rejection::bad_request("malformed JSON: not UTF-8"))?;
                Ok((Kind::Json, record::json::validate(without_byte_order_mark(body))?))
            }
        }
    }
}
