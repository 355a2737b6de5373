//! `--redact`: removes paths from the records of some topics, before anything else sees them.

use smallvec::SmallVec;

use crate::message::{Kind, Message, Timestamp};
use crate::protocol::without_byte_order_mark;
use crate::record::{self, Path};
use crate::topic::{Namespace, Pattern, TopicTree};

pub struct Redactor(TopicTree<Vec<Path>>);

impl Redactor {
    /// Reads rules of the form `PATTERN=PATH`. With none there is nothing to pay for.
    pub fn new(rules: &[String]) -> Result<Option<Self>, String> {
        let mut tree = TopicTree::<Vec<Path>>::default();
        for rule in rules {
            let bad = |why: &dyn std::fmt::Display| format!("bad --redact {rule:?}: {why}");
            let (pattern, path) =
                rule.split_once('=').ok_or_else(|| bad(&"write it like 'logs.>=user.password'"))?;
            let pattern = Pattern::parse(pattern.trim().as_bytes()).map_err(|why| bad(&why))?;
            tree.get_or_default(&pattern).push(Path::parse(path.trim()).map_err(|why| bad(&why))?);
        }
        Ok((!rules.is_empty()).then_some(Self(tree)))
    }

    /// The payload that is to be published, which is of the same kind.
    pub fn apply<'a>(&self, message: Message<'a>, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        let Message { topic, kind, payload, .. } = message;
        // A shard channel is redacted as the topic of its name is, and one that is not UTF-8 likewise.
        let mut paths = SmallVec::<[&Path; 8]>::new();
        let topic = String::from_utf8_lossy(topic);
        self.0.for_each_match(Namespace::Topics, topic.as_bytes(), |more| paths.extend(more));
        if paths.is_empty() {
            return payload;
        }
        scratch.clear();
        let document = match kind {
            Kind::Text | Kind::Bytes | Kind::Binary => {
                kind.document(without_byte_order_mark(payload))
            }
            _ => kind.document(payload),
        };
        if kind == Kind::Entry {
            scratch.extend_from_slice(&payload[..Timestamp::BYTES]);
        }
        if record::redact(document, &paths, scratch) { scratch } else { payload }
    }
}
