//! Joins the modules of the JavaScript client into one, so that a page gets it in one request.

use std::sync::LazyLock;

macro_rules! source {
    ($file:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/clients/js/", $file))
    };
}

const ENTRY: &str = source!("client.js");
const PARTS: [&str; 6] = [
    source!("client/connection.js"),
    source!("client/errors.js"),
    source!("client/subscriptions.js"),
    source!("client/timing.js"),
    source!("client/tokens.js"),
    source!("client/wire.js"),
];

/// They share one scope, so nothing is imported, and only the entry's exports remain.
pub fn text() -> &'static str {
    static JOINED: LazyLock<String> = LazyLock::new(|| {
        let parts = PARTS.iter().flat_map(|part| part.lines());
        let private = parts.map(|line| line.strip_prefix("export ").unwrap_or(line));
        let lines = ENTRY.lines().chain(private).filter(|line| !line.starts_with("import "));
        lines.flat_map(|line| [line, "\n"]).collect()
    });
    &JOINED
}
