//! `POST /api/publish` and `POST /api/publish/TOPIC`.

use super::body::BodyType;
use crate::message::Message;
use crate::protocol::http::{Refusal, Request, Status};
use crate::protocol::json::{self, Code};
use crate::server::doors::Intake;

pub enum Publish {
    One { topic: Box<str>, body_type: BodyType },
    Batch,
}

impl Publish {
    pub fn new(request: &Request<'_>, topic: Option<&str>) -> Result<Self, Refusal> {
        let body_type = BodyType::of(request)?;
        Ok(topic.map_or(Publish::Batch, |topic| Publish::One { topic: topic.into(), body_type }))
    }

    /// Returns how many messages were published.
    pub fn carry_out(self, body: &[u8], intake: &mut Intake<'_>) -> Result<usize, Refusal> {
        let Publish::One { topic, body_type } = self else { return publish_batch(body, intake) };
        let (kind, payload) = body_type.payload(body)?;
        intake.publish(Message::new(topic.as_bytes(), kind, payload))?;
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
