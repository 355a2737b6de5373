//! The console and the JavaScript client, which are built into the program.

use crate::protocol::http::Manner;

/// They are public and the same for everyone, so any page may import the client. The console loads
/// nothing from elsewhere, and no other page may frame it.
const HEADERS: &str = "Cache-Control: no-cache\r\nAccess-Control-Allow-Origin: *\r\n\
                       Content-Security-Policy: default-src 'self'; frame-ancestors 'none'\r\n";

const SCRIPT: &str = "text/javascript; charset=utf-8";

pub struct Asset {
    path: &'static str,
    content_type: &'static str,
    text: &'static str,
}

/// `file` is from the root of the package. Without one, the path names it.
macro_rules! asset {
    ($path:literal, $content_type:expr) => {
        asset!($path, $content_type, $path)
    };
    ($path:literal, $content_type:expr, $file:literal) => {
        Asset {
            path: $path,
            content_type: $content_type,
            text: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), $file)),
        }
    };
}

static ASSETS: &[Asset] = &[
    asset!("/", "text/html; charset=utf-8", "/console/index.html"),
    asset!("/fanfare.js", SCRIPT, "/clients/js/client.js"),
    asset!("/console/style.css", "text/css; charset=utf-8"),
    asset!("/console/icon.svg", "image/svg+xml"),
    asset!("/console/charts.js", SCRIPT),
    asset!("/console/dom.js", SCRIPT),
    asset!("/console/feed.js", SCRIPT),
    asset!("/console/main.js", SCRIPT),
    asset!("/console/metrics.js", SCRIPT),
    asset!("/console/overview.js", SCRIPT),
    asset!("/console/panel.js", SCRIPT),
];

impl Asset {
    pub fn at(path: &str) -> Option<&'static Self> {
        ASSETS.iter().find(|asset| asset.path == path)
    }

    pub fn write(&self, manner: &Manner, out: &mut Vec<u8>) {
        manner.write_ok_with(HEADERS, self.content_type, self.text.as_bytes(), out);
    }
}
