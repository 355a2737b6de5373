//! What can be read with a plain `GET`.

use super::assets::Asset;
use crate::protocol::http::{Manner, Refusal};
use crate::server::Node;
use crate::server::metrics::prometheus;
use crate::server::node::Phase;

#[derive(Clone, Copy)]
pub enum Page {
    Health,
    Readiness,
    Metrics,
    Asset(&'static Asset),
}

impl Page {
    pub fn at(path: &str) -> Option<Self> {
        Some(match path {
            "/healthz" => Page::Health,
            "/readyz" => Page::Readiness,
            "/metrics" => Page::Metrics,
            _ => Page::Asset(Asset::at(path)?),
        })
    }

    /// Whether it is so large that one read of requests for it would make megabytes.
    pub fn is_large(self) -> bool {
        matches!(self, Page::Metrics | Page::Asset(_))
    }

    pub fn write(self, node: &Node, manner: &Manner, out: &mut Vec<u8>) {
        match self {
            Page::Readiness if !node.is_ready() => {
                let is_starting = node.phase() == Phase::Serving;
                let why =
                    if is_starting { "the server is starting" } else { "the server is stopping" };
                manner.write_refusal(&Refusal::unavailable(why), out);
            }
            Page::Health | Page::Readiness => manner.write_ok("text/plain", b"ok\n", out),
            Page::Asset(asset) => asset.write(manner, out),
            Page::Metrics => {
                manner.write_ok(prometheus::CONTENT_TYPE, prometheus::page(node).as_bytes(), out);
            }
        }
    }
}
