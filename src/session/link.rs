//! What only a link needs of its session, whether a worker or a producer is at its other end.

use std::sync::Arc;

use super::{ClusterState, InterestEvent, Session};
use crate::access::Permissions;
use crate::cluster::Agreement;
use crate::journal::Rules;
use crate::message::{HeaderField, Message, MessageHeader};
use crate::node::StoreQueue;
use crate::protocol::link::{Keeping, NodeId};
use crate::protocol::{Rejection, Secret, key_header};
use crate::request::PeerKind;
use crate::sequencer::{Op, PublishOrigin};

impl<'a> Session<'a> {
    pub fn cluster(&self) -> &'a ClusterState {
        &self.node.cluster
    }

    pub fn cluster_keys(&self) -> Arc<Vec<Secret>> {
        self.node.cluster_keys.load_full()
    }

    /// Gives a link that has proved the cluster key full permissions, and its place among the
    /// peers.
    pub fn become_link(&mut self, kind: PeerKind) {
        self.state.permissions = Permissions::Full;
        self.state.kind = kind;
        self.join_router();
    }

    /// Publishes a message that a link has brought, which is therefore sent on to no other link.
    #[inline(always)]
    pub fn publish_from_link(&mut self, message: Message<'_>) -> Result<(), Rejection> {
        self.check_publish(message.topic)?;
        // The source does not keep this topic, so the message is delivered without being kept.
        if self.is_kept(&message) {
            self.node.cluster.count_dispute();
        }
        self.add_message(message, PublishOrigin::Link, false);
        Ok(())
    }

    /// Publishes a producer's message to a kept topic. The door has to finish it like any kept
    /// publish.
    pub fn store_from_link(&mut self, message: Message<'_>) -> Result<(), Rejection> {
        if !self.check_if_kept(&message)? {
            return Err(Rejection::bad_request("this worker does not keep the topic; see --keep"));
        }
        let header = message.header.get(HeaderField::Key).map(key_header).transpose()?;
        let mut header = header.unwrap_or_default();
        message.header.copy(&[HeaderField::Event], &mut header);
        self.add_message(
            Message { header: MessageHeader(&header), ..message },
            PublishOrigin::Link,
            true,
        );
        Ok(())
    }

    pub fn keep_rules(&self) -> Option<&'a Rules> {
        self.node.kept.as_ref().map(|kept| &kept.rules)
    }

    /// Returns what this worker tells other workers about its journal. While it cannot read its
    /// store it names no epoch, or a restart of Redis that it has missed would stop all the others.
    pub fn keeping(&self) -> Option<Keeping> {
        let own = self.node.kept.as_ref()?.keeping(&self.node.config);
        let is_cut_off = self.node.store_queue().is_some_and(StoreQueue::is_cut_off);
        Some(if is_cut_off { Keeping { epoch: 0, ..own } } else { own })
    }

    /// Records whether a worker that has a link keeps topics as this one does.
    pub fn compare_keeping(&mut self, worker: NodeId, other: Option<Keeping>) {
        let Some(kept) = &self.node.kept else { return };
        let own = kept.keeping(&self.node.config);
        let has_own_journal = |other: &Keeping| {
            other.store_name == own.store_name
                && (other.epoch == own.epoch || other.epoch == 0 || own.epoch == 0)
        };
        let agreement = match other.filter(has_own_journal) {
            Some(other) if other.rules == own.rules => Agreement::Agreed,
            Some(_) => Agreement::OtherRules,
            None => Agreement::OtherJournal,
        };
        let cluster = &self.node.cluster;
        if cluster.read(|workers| workers.agreement_with(worker)) != Some(agreement) {
            cluster.update(|workers| workers.set_agreement(worker, agreement));
        }
    }

    /// Tells the node's table of interests what has happened on this incoming link.
    pub fn report_interest(&mut self, event: InterestEvent) {
        self.engine.bundles.open.push(Op::Interest { socket: self.socket, event });
    }

    /// Returns all the bytes that have been written to the link or added to its backlog.
    pub fn sent_bytes(&self) -> u64 {
        self.engine.fanout.outboxes[self.socket].offered_bytes
    }

    pub fn is_node_congested(&self) -> bool {
        self.node.is_congested() || self.engine.appends.is_congested(self.node)
    }
}
