//! The start of a link. Each side sends a greeting, and then a PROOF that it has the cluster key.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::hmac::{self, HMAC_SHA256};

use super::{Command, FieldReader, Frame, HeaderKey, Keeping, LinkError, NodeId};
use crate::protocol::Secret;

const MAGIC: &[u8] = b"FANFARE";
/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 22;
const VERSION: u8 = 1;
const GREETING_BYTES: usize = 36;
const PROOF_BYTES: usize = 32;
/// The largest frame that an unauthenticated connection can make us buffer.
const MAX_PROOF_FRAME_BYTES: usize = 1024;
/// A PROOF covers at most this many of our keys. The other side may still prove any of them.
const MAX_PROOFS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkSide {
    Dialer,
    Listener,
}

/// The flags in a greeting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    /// The source wants its messages confirmed.
    pub confirms: bool,
    /// The source is a router, and wants client names.
    pub router: bool,
    /// The source may have published while it had no link to this worker.
    pub missed: bool,
    /// The connection is to a master, and carries membership.
    pub membership: bool,
    /// No list has told the dialer of this worker, so both proofs also cover the link's scope.
    pub unlisted: bool,
    /// The source is a producer that knows the frames for kept topics.
    pub kept: bool,
    /// The process is a worker that knows the frames for presence and control.
    pub control: bool,
    /// The source is a worker that sends webhooks, and so takes its share of the topics.
    pub webhooks: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Greeting {
    pub features: Features,
    pub node: NodeId,
    /// Random bytes, new for each connection, so that a proof cannot be replayed.
    pub nonce: [u8; 16],
}

/// What the other side has said about itself, in a handshake that has succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Introduction {
    pub features: Features,
    pub node: NodeId,
    /// The largest payload that the other side accepts. Only a worker sends this.
    pub max_message: Option<usize>,
    /// Only a worker that keeps topics sends this.
    pub keeping: Option<Keeping>,
}

pub struct Handshake {
    side: LinkSide,
    /// Our own greeting, encoded.
    own: Vec<u8>,
    has_greeted: bool,
    is_membership: bool,
    expected: Option<NodeId>,
    max_message: Option<[u8; 4]>,
    keeping: Option<Keeping>,
    scope: String,
    own_member: Option<Vec<u8>>,
    other_member: Option<Vec<u8>>,
    is_scoped: bool,
    /// The other side's greeting. Its bytes are kept too, because proofs cover feature bits that
    /// this version does not know.
    other: Option<(Greeting, [u8; GREETING_BYTES])>,
}

impl Greeting {
    fn encode(&self) -> Vec<u8> {
        let Features { confirms, router, missed, membership, unlisted, kept, control, webhooks } =
            self.features;
        let bits = [webhooks, control, kept, unlisted, membership, missed, router, confirms]
            .into_iter()
            .fold(0, |bits, is_set| bits << 1 | u32::from(is_set));
        [MAGIC, &[VERSION], &bits.to_be_bytes(), &self.node.0.to_be_bytes(), &self.nonce].concat()
    }

    /// Splits a greeting off `input`. Another protocol or version is refused at its first wrong
    /// byte.
    fn parse(input: &mut &[u8]) -> Result<Option<(Self, [u8; GREETING_BYTES])>, LinkError> {
        if input.first() == Some(&TLS_HANDSHAKE) {
            return Err(LinkError::new("it speaks TLS, and this address does not"));
        }
        if input.iter().zip(MAGIC).any(|(found, expected)| found != expected) {
            return Err(LinkError::new(
                "it does not speak the link protocol; is this the right port?",
            ));
        }
        if let Some(version) = input.get(MAGIC.len()).filter(|&&version| version != VERSION) {
            return Err(LinkError::new(format!(
                "unknown link version {version}; this is {VERSION}"
            )));
        }
        let Some((&bytes, rest)) = input.split_first_chunk::<GREETING_BYTES>() else {
            return Ok(None);
        };
        *input = rest;
        let mut reader = FieldReader(&bytes[MAGIC.len() + 1..]);
        let (bits, node) = (reader.number::<4>()?, NodeId(reader.number::<8>()?));
        let [confirms, router, missed, membership, unlisted, kept, control, webhooks] =
            [1, 2, 4, 8, 16, 32, 64, 128].map(|bit| bits & bit != 0);
        let features =
            Features { confirms, router, missed, membership, unlisted, kept, control, webhooks };
        let nonce = reader.0.try_into().expect("the nonce is what is left");
        Ok(Some((Self { features, node, nonce }, bytes)))
    }
}

impl Handshake {
    pub fn new(side: LinkSide, greeting: Greeting, max_message: Option<usize>) -> Self {
        Self {
            side,
            own: greeting.encode(),
            has_greeted: false,
            is_membership: greeting.features.membership,
            max_message: max_message.map(|bytes| (bytes as u32).to_be_bytes()),
            expected: None,
            keeping: None,
            scope: String::new(),
            own_member: None,
            other_member: None,
            is_scoped: greeting.features.unlisted,
            other: None,
        }
    }

    /// Makes a dialer send its proof to this node only. Otherwise, whoever has taken over a dead
    /// worker's address could pass the proof on to a live worker.
    pub fn expecting(self, node: NodeId) -> Self {
        Self { expected: Some(node), ..self }
    }

    /// Sets the cluster and the address that the proofs cover if the dialer has the feature
    /// `unlisted`. Such a proof is of no use at another address or under another URL, so it is
    /// safe to give to whoever answers.
    pub fn with_scope(self, cluster: &str, address: &str) -> Self {
        Self { scope: format!("{cluster} {address}"), ..self }
    }

    pub fn with_keeping(self, keeping: Option<Keeping>) -> Self {
        Self { keeping, ..self }
    }

    /// Returns true if the dialer has the feature `unlisted`.
    pub fn is_scoped(&self) -> bool {
        self.is_scoped
    }

    /// Makes a dialer tell the listener how to dial it back.
    pub fn introducing(self, member: Vec<u8>) -> Self {
        Self { own_member: Some(member), ..self }
    }

    /// Returns the member with which the other side introduced itself, once it has proved the key.
    pub fn other_member(&self) -> Option<&[u8]> {
        self.other_member.as_deref()
    }

    /// Returns the worker that has greeted in place of the expected one.
    pub fn unexpected_node(&self) -> Option<NodeId> {
        let (other, _) = self.other.filter(|(other, _)| !other.features.membership)?;
        (self.expected? != other.node).then_some(other.node)
    }

    /// Consumes input, and appends to `out` what is to be sent. The first call needs no input, and
    /// sends the greeting. Once this has returned the introduction, the rest of the input is for a
    /// [`FrameReader`](super::FrameReader).
    pub fn feed(
        &mut self,
        input: &mut &[u8],
        keys: &[Secret],
        out: &mut Vec<u8>,
    ) -> Result<Option<Introduction>, LinkError> {
        if !std::mem::replace(&mut self.has_greeted, true) {
            out.extend_from_slice(&self.own);
        }
        if self.other.is_none() {
            self.other = Greeting::parse(input)?;
            let Some((other, _)) = self.other else { return Ok(None) };
            self.is_scoped |= self.side == LinkSide::Listener && other.features.unlisted;
            if other.features.membership != self.is_membership {
                return Err(LinkError::new("a master's address and a worker's are mixed up"));
            }
            if self.expected.is_some_and(|expected| expected != other.node) {
                return Err(LinkError::new(format!("node {} now has its address", other.node)));
            }
            if self.side == LinkSide::Dialer {
                self.write_proof(keys, out);
            }
        }
        let Some(frame) = Frame::parse(input, MAX_PROOF_FRAME_BYTES)? else { return Ok(None) };
        match frame.command {
            Command::Proof => self.check_proof(frame.body, keys)?,
            Command::Goodbye => return Err(LinkError::from_goodbye(frame.body)),
            other => return Err(LinkError::unexpected(other)),
        }
        // The listener sends its proof last, so that an unauthenticated dialer gets nothing to test
        // guesses of the key against.
        if self.side == LinkSide::Listener {
            self.write_proof(keys, out);
        }
        self.other_member = frame.header(HeaderKey::Member).map(Vec::from);
        let (Greeting { features, node, .. }, _) = self.other.expect("it has greeted");
        let max_message =
            frame.numeric_header::<4>(HeaderKey::MaxMessage)?.map(|bytes| bytes as usize);
        let keeping = Keeping::read(&frame)?;
        Ok(Some(Introduction { features, node, max_message, keeping }))
    }

    /// Returns true if `input` goes beyond the other side's greeting, and so may hold its proof.
    pub fn reaches_proof(&self, input: &[u8]) -> bool {
        input.len() > if self.other.is_some() { 0 } else { GREETING_BYTES }
    }

    fn write_proof(&self, keys: &[Secret], out: &mut Vec<u8>) {
        let proof = |key| self.mac(key, self.side).as_ref().to_vec();
        let proofs: Vec<u8> = self.key_bytes(keys).take(MAX_PROOFS).flat_map(proof).collect();
        let max_message = self.max_message.as_ref().map(|bytes| &bytes[..]);
        Frame::new(Command::Proof, &proofs)
            .with(HeaderKey::MaxMessage, max_message)
            .with(HeaderKey::Member, self.own_member.as_deref())
            .with(HeaderKey::Keeping, self.keeping.map(Keeping::encode).as_deref())
            .write(out);
    }

    fn check_proof(&self, proofs: &[u8], keys: &[Secret]) -> Result<(), LinkError> {
        let prover =
            if self.side == LinkSide::Dialer { LinkSide::Listener } else { LinkSide::Dialer };
        let is_proved = |key| {
            let mac = self.mac(key, prover);
            proofs
                .chunks(PROOF_BYTES)
                .any(|proof| verify_slices_are_equal(mac.as_ref(), proof).is_ok())
        };
        match (keys.is_empty() && !self.is_scoped) || self.key_bytes(keys).any(is_proved) {
            true => Ok(()),
            false if self.is_scoped => Err(LinkError::WRONG_SCOPE),
            false if proofs.is_empty() => Err(LinkError::new("only one side has a cluster key")),
            false => Err(LinkError::WRONG_KEY),
        }
    }

    /// A scope is proved even in a cluster that has no key, so that other clusters are ignored.
    fn key_bytes<'a>(&self, keys: &'a [Secret]) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let empty_key = (keys.is_empty() && self.is_scoped).then_some(&[][..]);
        keys.iter().map(Secret::reveal).chain(empty_key)
    }

    fn mac(&self, key: &[u8], prover: LinkSide) -> hmac::Tag {
        let (own, other) = (&self.own[..], &self.other.as_ref().expect("it has greeted").1[..]);
        let [first, second] =
            if self.side == LinkSide::Dialer { [own, other] } else { [other, own] };
        let label: &[u8] = if prover == LinkSide::Dialer { b"dialer" } else { b"listener" };
        let scope = if self.is_scoped { &self.scope[..] } else { "" };
        hmac::sign(
            &hmac::Key::new(HMAC_SHA256, key),
            &[label, first, second, scope.as_bytes()].concat(),
        )
    }
}
