//! One core's connections, and the life of each, whatever its door.
//!
//! ```text
//! Open --close--> Closing --both directions ended, or time is up--> Gone --FreeSocket--> freed
//! ```
//!
//! The closing state is what gets a close code delivered. The last bytes are written and the output
//! is shut down, but input is still read and dropped. Closing a socket that has unread input would
//! send a reset, which can destroy those last bytes on their way.

mod admission;
mod backpressure;
mod catching_up;
mod close_log;
mod closing;
mod control;
mod deadlines;
mod descriptors;
mod fair_queue;
mod footprint;
mod input;
mod key_turns;
mod links;
mod liveness;
mod output;
mod retiring;
mod scheduling;
mod starting;
mod tls;
mod transport;
mod unsubscribing;

pub use backpressure::RECHECK_INTERVAL;

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use slab::Slab;

use admission::AwaitedHeader;
use backpressure::Backpressure;
use footprint::Footprint;
use links::LinkTable;
use liveness::Liveness;
use scheduling::Scheduler;
use tls::TlsLayer;
use unsubscribing::Unsubscribing;

use crate::access::ClientAddress;
use crate::cluster::DialEnd;
use crate::control::RecentCloses;
use crate::doors::{Activity, Door, DoorStatus, IdlePolicy, LISTENERS, LinkDoor, ListenerKind};
use crate::node::{ConnectionSource, CoreHandle, NewConnection, Node, Phase};
use crate::protocol::CloseReason;
use crate::reactor::{Io, Token, Wait, WallClock};
use crate::session::{Engine, Session, SessionState};

/// How long a closing connection may go without taking any of its last output.
const LINGER: Duration = Duration::from_secs(10);

pub struct Connections {
    pub node: Arc<Node>,
    /// The index of the core that owns these connections.
    pub core: usize,
    pub engine: Engine,
    /// A connection's key here is also its token in the event loop and its socket in fan-out.
    table: Slab<Connection>,
    footprint: Footprint,
    unsubscribing: Unsubscribing,
    tls: TlsLayer,
    /// The buffer into which TLS input is decrypted.
    plaintext: Vec<u8>,
    links: LinkTable,
    awaited_headers: HashMap<Token, AwaitedHeader>,
    backpressure: Backpressure,
    scheduler: Scheduler,
    pub recent_closes: RecentCloses<ClientAddress>,
    /// The Redis and Fluent connections that are paused until the worker has joined its cluster.
    awaiting_join: Vec<Token>,
    /// The most bytes that were read, written or dropped at once, since this was last taken.
    peak_traffic_bytes: usize,
}

enum Connection {
    Open(Open),
    Closing(Closing),
    Gone,
}

struct Open {
    door: Box<dyn Door>,
    session: SessionState,
    liveness: Liveness,
    /// True if the connection is not being read because the node is congested.
    is_paused: bool,
    /// True if the connection is not read until its door has dealt with what it has sent.
    is_holding_input: bool,
    /// True if some of its input is waiting for its share of the core.
    has_waiting_input: bool,
    /// True if so much is waiting that the connection is not read.
    is_queue_full: bool,
    /// True if the input ended while some of it had yet to be handled, so that the close has been
    /// put off.
    has_input_ended: bool,
    is_queued_for_drain: bool,
}

struct Closing {
    /// True if the client has ended its half, or is not going to.
    has_input_ended: bool,
    /// True if fan-out has written its last bytes, though TLS may still hold some of them.
    is_flushed: bool,
    has_output_ended: bool,
    /// How many bytes had left the kernel when the timer was last set.
    transmitted_bytes: u64,
}

impl Connections {
    pub fn new(node: &Arc<Node>, core: usize, wall_clock: WallClock) -> Self {
        Self {
            node: node.clone(),
            core,
            engine: Engine::new(node, core, wall_clock),
            table: Slab::new(),
            footprint: Footprint::new(&node.pool),
            unsubscribing: Unsubscribing::default(),
            tls: TlsLayer::new(&node.pool),
            plaintext: Vec::new(),
            links: LinkTable::default(),
            awaited_headers: HashMap::new(),
            backpressure: Backpressure::default(),
            scheduler: Scheduler::default(),
            recent_closes: RecentCloses::default(),
            awaiting_join: Vec::new(),
            peak_traffic_bytes: 0,
        }
    }

    /// Limits the poll for the sake of the window, of waiting input and of links.
    pub fn prepare(&mut self, now: Instant, wait: &mut Wait) {
        self.unsubscribing.prepare(&self.node, wait);
        wait.until(self.engine.fanout.flush_deadline(now), now);
        self.backpressure.prepare(&self.node, wait);
        self.scheduler.prepare(&self.node, wait);
        wait.receive &= !self.scheduler.is_full(&self.node);
        self.links.prepare(wait);
        self.prepare_catching_up(now, wait);
        wait.until(self.engine.key_queues.next_turn(), now);
    }

    /// Returns what other threads see of this core.
    pub fn handle(&self) -> &CoreHandle {
        &self.node.cores[self.core]
    }

    pub fn tokens(&self) -> impl Iterator<Item = Token> {
        self.table.iter().map(|(key, _)| key as Token)
    }

    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub fn take_peak_traffic_bytes(&mut self) -> usize {
        std::mem::take(&mut self.peak_traffic_bytes)
    }

    pub fn open(&mut self, io: &mut Io, connection: NewConnection) {
        let NewConnection { socket, source, tls, is_admitted } = connection;
        let (token, now) = (self.table.vacant_key() as Token, io.now());
        let (kind, dialed) = match source {
            ConnectionSource::Accepted(index) => (LISTENERS[index].kind, None),
            ConnectionSource::Dialed(worker) => (ListenerKind::Link, Some(worker)),
        };
        let peer = socket.peer_addr().ok().and_then(|address| address.as_socket());
        let address = peer.map(ClientAddress::from).unwrap_or_default();
        if let Err(error) = io.backend.attach(token, socket) {
            self.warn_of_refusal(now, &format_args!("cannot watch a socket: {error}"));
            self.handle().sockets.fetch_sub(1, Relaxed);
            if is_admitted {
                self.node.release();
            }
            if let Some(worker) = dialed {
                self.node
                    .cluster
                    .update(|workers| workers.on_dial_ended(worker, DialEnd::Lost, now));
            }
            return;
        }
        self.engine.fanout.add_socket(token);
        let deadline = now + self.node.config.handshake_timeout;
        let auth_deadline = (kind == ListenerKind::Stream).then_some(deadline);
        let since = self.engine.wall_millis();
        let mut state = SessionState::new(&self.node, address, since, is_admitted, auth_deadline);
        let mut session = Session::new(token, now, &self.node, &mut self.engine, &mut state);
        let door = match source {
            ConnectionSource::Accepted(index) => (LISTENERS[index].open)(&mut session),
            ConnectionSource::Dialed(_) => Box::new(LinkDoor::new(dialed, &mut session)),
        };
        self.table.insert(Connection::Open(Open {
            door,
            session: state,
            liveness: Liveness::new(now),
            is_paused: false,
            is_holding_input: false,
            has_waiting_input: false,
            is_queue_full: false,
            has_input_ended: false,
            is_queued_for_drain: false,
        }));
        self.update_charges();
        if kind == ListenerKind::Link {
            self.links.add(token, dialed);
        }
        if let Some(tls) = tls {
            self.tls.add(token, *tls, kind == ListenerKind::Link, now);
            self.tls.push(&mut *io.backend, token);
        }
        io.timers.set(token, deadline);
        if let ConnectionSource::Accepted(index) = source
            && LISTENERS[index].has_proxy_protocol(&self.node.config)
            && address.is_trusted_proxy(&self.node.config)
        {
            self.await_proxy_header(token, kind, now);
        }
        if self.admit(io, token, kind) {
            self.begin(io, token, kind);
        }
    }

    /// Lets a new connection's door speak first, unless the node is not serving such connections.
    fn begin(&mut self, io: &mut Io, token: Token, kind: ListenerKind) {
        self.receive(io, token, &mut []);
        self.hold_until_joined(io, token, kind);
        // A draining node still answers probes and publishes over HTTP, and takes links.
        let last_phase = if kind == ListenerKind::Stream { Phase::Unready } else { Phase::Closing };
        if self.node.phase() > last_phase {
            self.close(io, token, CloseReason::Shutdown);
        }
    }

    pub fn warn_of_refusal(&mut self, now: Instant, cause: &dyn Display) {
        if self.engine.log.allows("refusal", 1, Duration::from_secs(60), now) {
            tracing::warn!(%cause, "cannot take more connections");
        }
    }

    fn open_ref(&self, token: Token) -> Option<&Open> {
        match self.table.get(token as usize)? {
            Connection::Open(open) => Some(open),
            _ => None,
        }
    }

    fn open_mut(&mut self, token: Token) -> Option<&mut Open> {
        match self.table.get_mut(token as usize)? {
            Connection::Open(open) => Some(open),
            _ => None,
        }
    }

    /// Returns a connection's door and a session for it, unless the connection has begun to close.
    fn door(&mut self, token: Token, now: Instant) -> Option<(&mut Box<dyn Door>, Session<'_>)> {
        let Connection::Open(open) = self.table.get_mut(token as usize)? else { return None };
        let session = Session::new(token, now, &self.node, &mut self.engine, &mut open.session);
        Some((&mut open.door, session))
    }

    fn status(&self, token: Token) -> Option<DoorStatus> {
        let open = self.open_ref(token)?;
        let mut status = open.door.status(&self.node.config);
        // What the door keeps meanwhile is bounded, because the connection is not read.
        if open.session.is_waiting() {
            (status.idle, status.activity) =
                (IdlePolicy::Wait, Activity::Waiting { has_input: true });
            status.limits_unauthenticated_input = true;
        }
        Some(status)
    }

    fn record_traffic(&mut self, bytes: usize) {
        self.peak_traffic_bytes = self.peak_traffic_bytes.max(bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These bytes are a large part of what an idle connection costs.
    #[test]
    fn a_connection_stays_small() {
        let parts = (size_of::<SessionState>(), size_of::<Liveness>());
        assert!(size_of::<Connection>() <= 160, "its session and liveness take {parts:?}");
    }
}
