//! `POST /api/publish` and `POST /api/publish/TOPIC`.

use crate::message::{Kind, Message};
use crate::protocol::http::{Refusal, Request, Status};
use crate::protocol::json::{self, Code, Rejection};
use crate::protocol::without_byte_order_mark;
use crate::record;
use crate::server::doors::Intake;

pub enum Publish {
    One { topic: Box<str>, is_json: bool },
    Batch,
}

impl Publish {
    pub fn new(request: &Request<'_>, topic: Option<&str>) -> Result<Self, Refusal> {
        if request
            .header_list("content-encoding")
            .any(|coding| !coding.eq_ignore_ascii_case(b"identity"))
        {
            let message = "Content-Encoding is not supported; send the body as it is";
            return Err(Refusal::new(Status::UnsupportedMediaType, message));
        }
        let is_json = request.header("content-type").is_some_and(names_json);
        Ok(topic.map_or(Publish::Batch, |topic| Publish::One { topic: topic.into(), is_json }))
    }

    /// Returns how many messages were published.
    pub fn carry_out(self, body: &[u8], intake: &mut Intake<'_>) -> Result<usize, Refusal> {
        let Publish::One { topic, is_json } = self else { return publish_batch(body, intake) };
        let (kind, payload) =
            if is_json { (Kind::Json, json_value(body)?) } else { (Kind::Bytes, body) };
        intake.publish(Message::new(topic.as_bytes(), kind, payload));
        Ok(1)
    }
}

fn publish_batch(body: &[u8], intake: &mut Intake<'_>) -> Result<usize, Refusal> {
    let most_bytes = intake.node.config.max_message;
    let outcome = intake.all_or_none(|intake| {
        json::for_each_publish(body, most_bytes, |message| intake.publish(message))
    });
    outcome.map_err(|rejection| match rejection.code {
        Code::Limit => Refusal::new(Status::ContentTooLarge, rejection.message),
        _ => rejection.into(),
    })
}

fn json_value(body: &[u8]) -> Result<&[u8], Rejection> {
    simdutf8::basic::from_utf8(body)
        .map_err(|_| Rejection::bad_request("malformed JSON: not UTF-8"))?;
    Ok(record::json::validate(without_byte_order_mark(body))?)
}

fn names_json(content_type: &[u8]) -> bool {
    let media_type = content_type.split(|&byte| byte == b';').next().unwrap_or_default();
    let subtype = media_type.rsplit(|byte| b"/+".contains(byte)).next().unwrap_or_default();
    subtype.trim_ascii().eq_ignore_ascii_case(b"json")
}
