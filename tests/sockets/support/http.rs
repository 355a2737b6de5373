//! Ordinary HTTP requests, and a reader of server-sent events.

use super::{Response, Wire};

pub const JSON_TYPE: &str = "Content-Type: application/json\r\n";
pub const MSGPACK_TYPE: &str = "Content-Type: application/msgpack\r\n";
pub const CHUNKED: &str = "Transfer-Encoding: chunked\r\n";

/// `start` is a method and a target, and `headers` are whole lines.
pub fn head(start: &str, headers: &str) -> String {
    format!("{start} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n")
}

pub fn post(target: &str, headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let headers = format!("{headers}Content-Length: {}\r\n", body.as_ref().len());
    [head(&format!("POST {target}"), &headers).as_bytes(), body.as_ref()].concat()
}

impl Response {
    #[track_caller]
    pub fn expect_published(&self, count: usize) {
        assert_eq!((self.status, &self.body), (200, &format!(r#"{{"published":{count}}}"#)));
    }

    #[track_caller]
    pub fn expect_refusal(&self, status: u16, named: &str) {
        assert_eq!(self.status, status, "{self:?}");
        let body: serde_json::Value = serde_json::from_str(&self.body).expect("a JSON error");
        let message = body["error"]["message"].as_str().expect("an error has a message");
        assert!(message.contains(named), "{message:?} does not name {named}");
    }
}

pub struct EventStream {
    pub head: Response,
    wire: Wire,
    /// The part of the body that has been read and not yet returned.
    unread: String,
}

impl EventStream {
    /// For a wire on which the request has been written.
    #[track_caller]
    pub fn after_request(mut wire: Wire) -> Self {
        let head = wire.response();
        assert_eq!(head.status, 200, "{head:?}");
        Self { head, wire, unread: String::new() }
    }

    /// The lines up to the next blank one, even if they are a comment.
    #[track_caller]
    pub fn block(&mut self) -> String {
        loop {
            if let Some((block, rest)) = self.unread.split_once("\n\n") {
                let block = block.to_owned();
                self.unread = rest.into();
                return block;
            }
            let piece = self.piece();
            assert!(!piece.is_empty(), "the stream has ended");
            self.unread += &piece;
        }
    }

    #[track_caller]
    pub fn event(&mut self) -> String {
        loop {
            let block = self.block();
            if !block.starts_with(':') {
                return block;
            }
        }
    }

    #[track_caller]
    pub fn expect(&mut self, data: impl AsRef<str>) {
        assert_eq!(self.event(), format!("data: {}", data.as_ref()));
    }

    /// Expects the body to end properly, and then the connection.
    #[track_caller]
    pub fn expect_end(&mut self) {
        assert_eq!(self.piece() + &self.unread, "");
        self.wire.expect_end();
    }

    /// It is empty at the end of the body.
    #[track_caller]
    fn piece(&mut self) -> String {
        let line = self.wire.line();
        if self.head.header("transfer-encoding") != Some("chunked") {
            return line;
        }
        let len = usize::from_str_radix(line.trim_end(), 16).expect("a chunk's size");
        let chunk = self.wire.read(len);
        self.wire.expect("\r\n");
        String::from_utf8(chunk).expect("events are UTF-8")
    }
}
