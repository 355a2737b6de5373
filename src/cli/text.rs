//! Bodies as people write them, and as they read them.

use std::borrow::Cow;

use crate::record::json;

/// A body that is valid JSON is that value, and any other is a string.
pub fn as_json(body: &str) -> Cow<'_, str> {
    match json::validate(body.as_bytes()) {
        Ok(_) => body.into(),
        Err(_) => serde_json::Value::from(body).to_string().into(),
    }
}

/// Valid JSON has line breaks only between tokens.
pub fn on_one_line(json: &str) -> String {
    json.replace(['\r', '\n'], " ")
}
