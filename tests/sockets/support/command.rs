//! The JSON protocol's commands and what answers them, as exact text.

use std::fmt::Display;

pub fn subscribe(id: usize, pattern: &str) -> String {
    format!(r#"{{"id":{id},"sub":"{pattern}"}}"#)
}

pub fn unsubscribe(id: usize, pattern: &str) -> String {
    format!(r#"{{"id":{id},"unsub":"{pattern}"}}"#)
}

/// It has no id, so only an error answers it.
pub fn publish(topic: &str, body: impl Display) -> String {
    format!(r#"{{"pub":"{topic}","b":{body}}}"#)
}

pub fn publish_with_id(id: usize, topic: &str, body: impl Display) -> String {
    format!(r#"{{"id":{id},"pub":"{topic}","b":{body}}}"#)
}

pub fn acknowledgement(id: usize) -> String {
    format!(r#"{{"id":{id}}}"#)
}

/// From a sender with no name.
pub fn delivery(topic: &str, body: impl Display) -> String {
    format!(r#"{{"t":"{topic}","b":{body}}}"#)
}

pub fn request(id: usize, to: &str, body: impl Display) -> String {
    format!(r#"{{"id":{id},"to":"{to}","b":{body}}}"#)
}

pub fn one_way(to: &str, body: impl Display) -> String {
    format!(r#"{{"to":"{to}","b":{body}}}"#)
}

/// As the caller gets it.
pub fn answer(id: usize, body: impl Display) -> String {
    format!(r#"{{"id":{id},"b":{body}}}"#)
}
