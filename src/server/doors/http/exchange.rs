//! One ordinary request, from the end of its head to its response.

use super::call::{Call, Pending};
use super::pages::Page;
use super::publish::Publish;
use super::{State, refuse};
use crate::buffer::InputBuffer;
use crate::protocol::http::{BodyReader, Manner, Progress, Refusal, Request, Status};
use crate::server::close_reason::CloseReason;
use crate::server::doors::Intake;

pub enum Task {
    Publish(Publish),
    Call(Call),
    Page(Page),
    /// A browser asks whether its page may make the request. `allow` is a header line.
    Preflight {
        allow: &'static str,
    },
}

pub struct Exchange {
    reader: BodyReader,
    body: InputBuffer,
    /// `None` if the request is refused, and its body is read only to reach the next request.
    task: Option<Task>,
    manner: Manner,
}

impl Exchange {
    pub fn begin(
        request: &Request<'_>,
        task: Result<Task, Refusal>,
        mut manner: Manner,
        intake: &mut Intake<'_>,
    ) -> Result<Box<Self>, CloseReason> {
        let most_bytes = match &task {
            Ok(Task::Publish(Publish::Batch)) => intake.node.request_bytes,
            _ => intake.node.config.max_message,
        };
        let reader = BodyReader::new(request, most_bytes);
        let reader = reader
            .map_err(|why| refuse(task.as_ref().err().unwrap_or(&why), &mut manner, intake))?;
        if intake.permit.is_stranger() && !reader.is_done() {
            let why =
                Refusal::new(Status::ContentTooLarge, "a request that needs no key takes no body");
            return Err(refuse(task.as_ref().err().unwrap_or(&why), &mut manner, intake));
        }
        let expectation =
            request.header("expect").filter(|_| request.is_http_1_1 && !reader.is_done());
        match (&task, expectation) {
            (Ok(_), None) => {}
            (Ok(_), Some(expected)) if expected.eq_ignore_ascii_case(b"100-continue") => {
                intake.reply(&[b"HTTP/1.1 100 Continue\r\n\r\n"]);
            }
            (Ok(_), Some(_)) => {
                let refusal =
                    Refusal::new(Status::ExpectationFailed, "Expect must be 100-continue");
                return Err(refuse(&refusal, &mut manner, intake));
            }
            (Err(refusal), None) if manner.keeps_alive => {
                intake.reply_with(|out| manner.write_refusal(refusal, out));
            }
            // After an expectation the body may or may not come, so the next request cannot be found.
            (Err(refusal), _) => return Err(refuse(refusal, &mut manner, intake)),
        }
        let body = InputBuffer::new(&intake.node.pool);
        Ok(Box::new(Self { reader, body, task: task.ok(), manner }))
    }

    /// Consumes the body. Once that has ended, it returns the connection's next state.
    pub(super) fn read_body(
        &mut self,
        input: &mut &[u8],
        intake: &mut Intake<'_>,
    ) -> Result<Option<State>, CloseReason> {
        let whole = loop {
            match self.reader.next(input) {
                Ok(Progress::Starved) => return Ok(None),
                Ok(Progress::Done) => break &*self.body,
                Ok(Progress::Data(all)) if self.body.is_empty() && self.reader.is_done() => {
                    break all;
                }
                Ok(Progress::Data(_)) if self.task.is_none() => {}
                Ok(Progress::Data(piece)) => self.body.extend(piece, self.reader.greatest_len()),
                Err(_) if self.task.is_none() => return Err(CloseReason::Refused),
                Err(refusal) => return Err(refuse(&refusal, &mut self.manner, intake)),
            }
        };
        // A client that has not waited for a large response asks for the rest again.
        if matches!(self.task, Some(Task::Page(page)) if page.is_large()) {
            self.manner.keeps_alive &=
                input.is_empty() && intake.fanout.outboxes.held_bytes(intake.socket) == 0;
        }
        match self.task.take().and_then(|task| task.respond(whole, &self.manner, intake)) {
            Some(pending) => Ok(Some(State::Waiting(pending))),
            None => State::after_response(&self.manner).map(Some),
        }
    }

    pub fn is_unanswered(&self) -> bool {
        self.task.is_some()
    }

    pub fn held_bytes(&self) -> usize {
        self.body.charged_bytes()
    }
}

impl Task {
    /// Responds, or returns what will when the outcome is known.
    fn respond(
        self,
        body: &[u8],
        manner: &Manner,
        intake: &mut Intake<'_>,
    ) -> Option<Box<Pending>> {
        match self {
            Task::Call(call) => match call.carry_out(body, manner, intake) {
                Ok(pending) => return Some(pending),
                Err(refusal) => intake.reply_with(|out| manner.write_refusal(&refusal, out)),
            },
            Task::Publish(publish) => {
                let outcome = publish.carry_out(body, intake);
                intake.reply_with(|out| match outcome {
                    Ok(count) => {
                        let body = format!(r#"{{"published":{count}}}"#);
                        manner.write_ok("application/json", body.as_bytes(), out);
                    }
                    Err(refusal) => manner.write_refusal(&refusal, out),
                });
            }
            Task::Page(page) => {
                let node = intake.node;
                intake.reply_with(|out| page.write(node, manner, out));
            }
            Task::Preflight { allow } => intake.reply_with(|out| {
                let headers = format_args!(
                    "{allow}Access-Control-Allow-Methods: GET, POST\r\nAccess-Control-Max-Age: 600\r\n\
                     Access-Control-Allow-Headers: Authorization, Cache-Control, Content-Type, Last-Event-ID\r\n"
                );
                manner.write_head(Status::NoContent, headers, out);
            }),
        }
        None
    }
}
