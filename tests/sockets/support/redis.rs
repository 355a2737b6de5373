//! A Redis client that compares replies byte for byte.

use super::Wire;

pub struct Redis {
    pub wire: Wire,
}

/// An array of bulk strings: a command, or a message to a RESP2 subscriber.
pub fn bulks(words: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", words.len()).into_bytes();
    for word in words.iter().map(AsRef::as_ref) {
        bytes.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
    }
    bytes
}

impl Redis {
    /// Sends the words of `line` as bulk strings.
    #[track_caller]
    pub fn send(&mut self, line: &str) {
        self.wire.write(bulks(&line.split(' ').collect::<Vec<_>>()));
    }

    #[track_caller]
    pub fn call(&mut self, line: &str, reply: impl AsRef<[u8]>) {
        self.send(line);
        self.wire.expect(reply);
    }

    /// Sends a command such as `subscribe` or `punsubscribe`, which leaves `count` subscriptions.
    #[track_caller]
    pub fn change(&mut self, verb: &str, name: impl AsRef<[u8]>, count: usize) {
        self.wire.write(bulks(&[verb.as_bytes(), name.as_ref()]));
        self.expect_change(verb, name, count);
    }

    #[track_caller]
    pub fn expect_change(&mut self, verb: &str, name: impl AsRef<[u8]>, count: usize) {
        let words = bulks(&[verb.as_bytes(), name.as_ref()]);
        self.wire.expect([b"*3", &words[2..], format!(":{count}\r\n").as_bytes()].concat());
    }

    /// Returns the number of subscriptions that the server says it reached.
    #[track_caller]
    pub fn publish(&mut self, channel: impl AsRef<[u8]>, payload: impl AsRef<[u8]>) -> usize {
        self.wire.write(bulks(&[b"PUBLISH", channel.as_ref(), payload.as_ref()]));
        let line = self.wire.line();
        let count = line.strip_prefix(':').and_then(|rest| rest.trim_end().parse().ok());
        count.unwrap_or_else(|| panic!("{line:?} is no count"))
    }

    #[track_caller]
    pub fn expect_message(&mut self, channel: impl AsRef<[u8]>, payload: impl AsRef<[u8]>) {
        self.wire.expect(bulks(&[b"message", channel.as_ref(), payload.as_ref()]));
    }

    #[track_caller]
    pub fn expect_error(&mut self, named: &str) {
        let line = self.wire.line();
        assert!(line.starts_with('-') && line.contains(named), "{line:?} does not name {named}");
    }

    /// Expects an error, and then an orderly end.
    #[track_caller]
    pub fn expect_farewell(&mut self, named: &str) {
        self.expect_error(named);
        self.wire.expect_end();
    }

    /// Shows that a RESP2 subscriber is open and subscribed, and has been sent nothing else.
    #[track_caller]
    pub fn expect_nothing_more(&mut self) {
        self.call("PING", bulks(&["pong", ""]));
    }
}
