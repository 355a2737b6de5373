//! Where every connection on the web address begins: it reads a request's head, and answers it.

use super::websocket::WebSocketDoor;
use super::{Intake, upgrade};
use crate::buffer::InputBuffer;
use crate::protocol::http::{self, MOST_HEAD_BYTES, Refusal, Request, Status};
use crate::server::close_reason::CloseReason;

#[derive(Default)]
pub struct HttpDoor {
    /// A head that has begun to arrive.
    unfinished: Option<Box<InputBuffer>>,
}

impl HttpDoor {
    /// Once the head is complete, returns the door that takes over, and how much of `input` was head.
    pub fn receive(
        &mut self,
        input: &[u8],
        intake: &mut Intake<'_>,
    ) -> Result<Option<(WebSocketDoor, usize)>, Refusal> {
        let (mut head, mut earlier_len) = (input, 0);
        if let Some(unfinished) = &mut self.unfinished {
            earlier_len = unfinished.len();
            let room = MOST_HEAD_BYTES - earlier_len;
            unfinished.extend(&input[..input.len().min(room)], MOST_HEAD_BYTES);
            // Parsing starts over each time, so it waits for something that can end a head.
            if input.len() < room && !input.contains(&b'\n') {
                return Ok(None);
            }
            head = unfinished;
        }
        if let Some(request) = Request::parse(head, &mut http::header_space())? {
            let door = upgrade::answer(&request, intake)?;
            return Ok(Some((door, request.head_len - earlier_len)));
        }
        if self.unfinished.is_none() {
            let unfinished = self.unfinished.insert(Box::new(InputBuffer::new(&intake.node.pool)));
            unfinished.extend(input, MOST_HEAD_BYTES);
        }
        Ok(None)
    }

    pub fn held_bytes(&self) -> usize {
        self.unfinished.as_ref().map_or(0, |unfinished| unfinished.charged_bytes())
    }

    pub fn write_farewell(&self, reason: &CloseReason, out: &mut Vec<u8>) {
        let (status, message) = match reason {
            CloseReason::Refused(refusal) => return refusal.write(out),
            // Nothing was asked, so there is nothing to answer.
            _ if self.unfinished.is_none() => return,
            CloseReason::HandshakeTimeout => (Status::RequestTimeout, "the request took too long"),
            CloseReason::Disconnected => (Status::BadRequest, "the request ends within its head"),
            _ => (Status::Unavailable, "the server cannot take the request now"),
        };
        Refusal::new(status, message).write(out);
    }
}
