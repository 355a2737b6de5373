//! The life of a connection, whatever its door.
//!
//! ```text
//! Open --close--> Closing --both directions ended, or time is up--> Gone --Leave is routed--> freed
//! ```
//!
//! Closing is what gets a close code delivered. The farewell is written and the output shut down,
//! but input is still read and dropped: closing a socket that has unread input sends a reset, which
//! can destroy the farewell on its way.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Core;
use super::access::Permit;
use super::close_reason::CloseReason;
use super::doors::{Door, Entrance, Intake, LinkDoor};
use super::hooks::Waiting;
use super::liveness::{Liveness, Verdict, Watch};
use super::node::{Arrival, Phase};
use crate::fanout::Notice;
use crate::message::{Deed, Envelope, Op, Outcome, Parcel, PartyId};
use crate::protocol::link;
use crate::reactor::{Io, Token};

/// How long a closing connection may go without taking any of its last output.
const LINGER: Duration = Duration::from_secs(10);
const RESUME_GRACE: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// Enough to name each of a few senders that fail together, in one such interval.
const MOST_SENDER_WARNINGS: u32 = 5;
/// No chunk is worked on once a phase of a turn has lasted this long, whoever took the time.
const WORKING_TIME: Duration = Duration::from_millis(10);
/// Enough for a token or a key. An HTTP head has a limit of its own.
const MOST_STRANGER_BYTES: usize = 8 << 10;
/// Checking a signature takes up to a third of a millisecond, so a turn checks only 32.
const SIGN_IN_COST_BYTES: usize = 8 << 10;

pub enum Connection {
    Open(Open),
    Closing(Closing),
    Gone,
}

pub struct Open {
    door: Door,
    permit: Permit,
    liveness: Liveness,
    tenure: Tenure,
    party: Option<PartyId>,
    is_admitted: bool,
    is_paused: bool,
    /// It is not read until its door has dealt with what it sent. Unlike a pause, that is its own doing.
    is_holding_input: bool,
}

/// How far a drain has come with a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tenure {
    Staying,
    Queued,
    /// It starts no request and is given none, and is closed as soon as it is not busy.
    Retiring,
}

pub struct Closing {
    /// Or is not worth waiting for.
    input_ended: bool,
    /// Fan-out has written its last, though a tunnel may hold some of that.
    is_finished: bool,
    output_ended: bool,
    /// The bytes that had left when the timer was last set.
    departed: u64,
}

impl Core {
    pub(super) fn open(&mut self, io: &mut Io, arrival: Arrival) {
        let Arrival { socket, entrance, session, is_admitted } = arrival;
        let token = self.connections.vacant_key() as Token;
        let address = || socket.peer_addr().ok().and_then(|address| address.as_socket());
        let address =
            if matches!(entrance, Entrance::Web | Entrance::Redis) { None } else { address() };
        if let Err(error) = io.backend.attach(token, socket) {
            self.warn_of_refusals(io.now(), &format_args!("cannot watch a socket: {error}"));
            self.peer().sockets.fetch_sub(1, Relaxed);
            if is_admitted {
                self.node.release();
            }
            if let Entrance::Dialed(worker) = entrance {
                self.node.mesh.update(|peers| peers.note_lost(worker));
            }
            return;
        }
        let (door, permit) = Door::new(entrance, address, &self.node, io.now());
        self.connections.insert(Connection::Open(Open {
            door,
            permit,
            liveness: Liveness::new(io.now()),
            tenure: Tenure::Staying,
            party: None,
            is_admitted,
            is_paused: false,
            is_holding_input: false,
        }));
        self.fanout.add_socket(token);
        if let Some(session) = session {
            self.tunnels.add(token, *session);
            self.tunnels.push(&mut *io.backend, token);
        }
        io.timers.set(token, io.now() + self.node.config.handshake_timeout);
        // These doors speak first. A refused Redis client may never say anything, nor time out.
        let is_refused = !is_admitted && entrance != Entrance::Web;
        if is_refused || entrance == Entrance::Fluent {
            self.receive(io, token, &mut []);
        }
        if !is_refused && !self.node.mesh.is_ready() {
            self.pause_if_needed(io, token, Waiting::Cluster);
        }
        // While it drains it still answers probes and publishes, and takes links.
        let is_turned_away = matches!(entrance, Entrance::Redis | Entrance::Fluent);
        if self.node.phase() >= if is_turned_away { Phase::Closing } else { Phase::Stopping } {
            self.close(io, token, CloseReason::Shutdown);
        }
    }

    pub(super) fn receive(&mut self, io: &mut Io, token: Token, input: &mut [u8]) {
        self.tidying.note_traffic(input.len(), io.now());
        let Some((door, liveness, mut intake)) = self.intake(token, io.now()) else { return };
        let (config, kind) = (&intake.node.config, std::mem::discriminant(door));
        liveness.note_input(io.now());
        intake.counters.bytes_in.add(input.len() as u64);
        let outcome = door.receive(input, &mut intake);
        io.spend(intake.signatures * SIGN_IN_COST_BYTES);
        if let Err(reason) = outcome {
            return self.close(io, token, reason);
        }
        match door.watch(config) {
            _ if std::mem::discriminant(door) != kind => {
                io.timers.set(token, io.now() + config.ping_interval)
            }
            Watch::Until(deadline, _) => io.timers.set_at_latest(token, deadline),
            Watch::Link => io.timers.set_at_latest(token, io.now() + link::HEARTBEAT_INTERVAL),
            _ => {}
        }
        if let Some((deadline, _)) = intake.permit.deadline() {
            io.timers.set_at_latest(token, deadline);
        }
        let (mut waiting, held_bytes) = (intake.waiting, door.held_bytes());
        match door {
            Door::Http(door) => {
                let is_holding_input = door.is_holding_input();
                self.set_reading(io, token, |open| open.is_holding_input = is_holding_input);
            }
            _ if held_bytes > MOST_STRANGER_BYTES && intake.permit.is_stranger() => {
                return self.close(io, token, CloseReason::TOO_FORWARD);
            }
            Door::Fluent(door) if door.has_work() => self.work(io, token),
            Door::Link(link) => {
                waiting = None;
                if !std::mem::replace(&mut link.is_reviewed, true) {
                    self.linking.review(token);
                }
            }
            _ => {}
        }
        self.note_holder(held_bytes);
        if let Some(waiting) = waiting {
            self.pause_if_needed(io, token, waiting);
        }
    }

    /// Decompresses and publishes what a Fluent sender has sent. If this turn has no time for all of it, the
    /// sender is not read, and its timer brings it back here.
    fn work(&mut self, io: &mut Io, token: Token) {
        let is_paused =
            matches!(&self.connections[token as usize], Connection::Open(open) if open.is_paused);
        let (start, end) = (io.now(), io.now() + WORKING_TIME);
        let may_work = !is_paused && !self.node.is_swamped() && io.backend.now() < end;
        let Some((Door::Fluent(door), _, mut intake)) = self.intake(token, start) else { return };
        let outcome = door.work(&mut intake, || may_work && io.backend.now() < end);
        let (waiting, held_bytes) = (intake.waiting, door.held_bytes());
        let (has_more, has_input_ended) = (door.has_work(), door.has_input_ended);
        if let Watch::Until(deadline, _) = door.watch(&intake.node.config) {
            io.timers.set_at_latest(token, deadline);
        }
        // Its reads are no measure of the memory that this has stirred up.
        self.tidying.note_traffic(held_bytes.max(self.sealer.open.used_bytes()), start);
        if let Err(reason) = outcome {
            return self.close(io, token, reason);
        }
        if has_more && !is_paused {
            // One that had this turn's time comes back after those that had none.
            io.timers.set_at_latest(token, if may_work { end } else { start });
        } else if !has_more && has_input_ended {
            return self.note_input_ended(io, token);
        }
        self.set_reading(io, token, |open| open.is_holding_input = has_more);
        self.note_holder(held_bytes);
        if let Some(waiting) = waiting {
            self.pause_if_needed(io, token, waiting);
        }
    }

    /// Gives an HTTP connection the outcome of its call, and goes on with what it has sent since.
    pub(super) fn end_wait(&mut self, io: &mut Io, token: Token, outcome: Outcome, body: &[u8]) {
        let Some((Door::Http(door), _, mut intake)) = self.intake(token, io.now()) else { return };
        let has_input_ended = door.has_input_ended;
        match door.end_wait(outcome, body, &mut intake) {
            Ok(()) => self.receive(io, token, &mut []),
            Err(reason) => self.close(io, token, reason),
        }
        if has_input_ended {
            self.note_input_ended(io, token);
        }
    }

    /// Stops or resumes reading from an open connection. Its deadlines stop with the reading.
    pub(super) fn set_paused(&mut self, io: &mut Io, token: Token, is_paused: bool) {
        let (now, grace) = (io.now(), self.node.config.handshake_timeout.min(RESUME_GRACE));
        let (mut has_resumed, mut has_work) = (false, false);
        self.set_reading(io, token, |open| {
            if std::mem::replace(&mut open.is_paused, is_paused) != is_paused {
                open.liveness.forgive(now);
                open.permit.forgive(now + grace);
                (has_resumed, has_work) = (!is_paused, open.door.has_work());
            }
        });
        if has_resumed {
            // Its door's deadline may have passed meanwhile, and is renewed by the next read.
            io.timers.set(token, if has_work { now } else { now + grace });
        }
    }

    /// Changes the reasons for not reading from an open connection.
    fn set_reading(&mut self, io: &mut Io, token: Token, change: impl FnOnce(&mut Open)) {
        let Some(Connection::Open(open)) = self.connections.get_mut(token as usize) else { return };
        let is_read = |open: &Open| !open.is_paused && !open.is_holding_input;
        let was_read = is_read(open);
        change(open);
        if is_read(open) != was_read {
            io.backend.set_receiving(token, !was_read);
        }
    }

    pub(super) fn check_deadlines(&mut self, io: &mut Io, token: Token) {
        let (now, progress) = (io.now(), io.backend.send_progress(token));
        let has_backlog = self.has_backlog(token);
        self.fanout.outboxes.compact(token);
        let verdict = match &mut self.connections[token as usize] {
            Connection::Open(open) => {
                let config = &self.node.config;
                let mut watch = open.door.watch(config);
                if open.is_paused || self.pressure.is_swamped {
                    open.liveness.forgive(now);
                    open.permit.forgive(now + config.handshake_timeout);
                    if let Watch::Until(deadline, _) = &mut watch {
                        *deadline = now + config.handshake_timeout;
                    }
                }
                let verdict = open.liveness.check(now, watch, progress, has_backlog, config);
                verdict.or_sooner(open.permit.deadline(), now)
            }
            Connection::Closing(closing) => {
                let has_moved =
                    std::mem::replace(&mut closing.departed, progress.departed) < progress.departed;
                if !has_moved || !(has_backlog || progress.is_behind) {
                    return self.abort(io, token);
                }
                Verdict::Wait(Some(now + LINGER))
            }
            Connection::Gone => unreachable!("its timer was cancelled"),
        };
        match verdict {
            Verdict::Wait(None) => io.timers.cancel(token),
            Verdict::Wait(Some(next)) => io.timers.set(token, next),
            Verdict::PingAndWait(next) => {
                io.timers.set(token, next);
                let (door, _, mut intake) = self.intake(token, now).expect("it is open");
                door.ping(&mut intake);
            }
            Verdict::Close(reason) => self.close(io, token, reason),
        }
        if matches!(&self.connections[token as usize], Connection::Open(open) if open.door.has_work())
        {
            self.work(io, token);
        }
    }

    pub(super) fn handle_notice(&mut self, io: &mut Io, token: Token, notice: Notice) {
        match (notice, &mut self.connections[token as usize]) {
            (Notice::Stalled, Connection::Open(open)) if !open.liveness.is_watching_stall() => {
                self.check_deadlines(io, token);
            }
            (Notice::Backlogged(is_behind), _) => {
                if let Some((_, _, mut intake)) = self.intake(token, io.now())
                    && !intake.is_retiring
                {
                    intake.tell(Deed::Backlogged(is_behind), Parcel::EMPTY);
                }
            }
            // Credit bounds a link's backlog.
            (Notice::Overflowed, connection) if connection.link().is_some() => {}
            (Notice::Overflowed, _) => self.close(io, token, CloseReason::SlowConsumer),
            (Notice::Finished, Connection::Closing(closing)) => {
                closing.is_finished = true;
                self.end_output(io, token);
            }
            (Notice::Left, _) => {
                self.connections.remove(token as usize);
                self.peer().sockets.fetch_sub(1, Relaxed);
            }
            (Notice::Stalled | Notice::Finished, _) => {}
        }
    }

    /// Follows fan-out's last write, as soon as any tunnel has passed that on.
    pub(super) fn end_output(&mut self, io: &mut Io, token: Token) {
        let is_written = self.end_tunnel(io, token);
        match &mut self.connections[token as usize] {
            Connection::Closing(closing) if is_written && closing.input_ended => {
                self.abort(io, token)
            }
            Connection::Closing(closing) if is_written => {
                closing.output_ended = true;
                io.backend.shutdown(token);
            }
            _ => {}
        }
    }

    /// The peer may have closed only its own half, so it still gets the replies that it is owed.
    pub(super) fn note_input_ended(&mut self, io: &mut Io, token: Token) {
        if let Some((door, ..)) = self.intake(token, io.now())
            && door.defer_end()
        {
            return;
        }
        self.close(io, token, CloseReason::Disconnected);
        match &mut self.connections[token as usize] {
            Connection::Closing(closing) if closing.output_ended => self.abort(io, token),
            Connection::Closing(closing) => closing.input_ended = true,
            _ => {}
        }
    }

    /// Begins to close a connection, unless that has begun.
    pub(super) fn close(&mut self, io: &mut Io, token: Token, reason: CloseReason) {
        self.set_reading(io, token, |open| {
            (open.is_paused, open.is_holding_input) = (false, false)
        });
        let Some((door, _, mut intake)) = self.intake(token, io.now()) else { return };
        intake.depart();
        if let Door::Link(link) = door
            && let (Some(why), link) = (link.finish(&reason, &mut intake), link.describe())
            && self.linking.drops.allows(io.now())
        {
            tracing::warn!(link, why, "dropped a link");
        }
        let Connection::Open(open) = &self.connections[token as usize] else { return };
        if let Door::Fluent(door) = &open.door
            && let Some(why) = door.explain(&reason)
            && self.close_warnings[CloseReason::FluentFault.index()].allows(
                MOST_SENDER_WARNINGS,
                WARNING_INTERVAL,
                io.now(),
            )
        {
            let sender = door.address.map(tracing::field::display);
            tracing::warn!(sender, why, "dropped a Fluent sender");
        }
        if open.is_admitted {
            self.node.release();
        }
        let input_ended = matches!(&open.door, Door::Fluent(door) if door.needs_reset());
        let (bundle, farewell) = (&mut self.sealer.open, &mut self.scratches.replying);
        farewell.clear();
        open.door.write_farewell(&reason, farewell);
        self.fanout.subscriptions.unsubscribe_all(token, bundle);
        if !(reason.drops_backlog() && self.fanout.outboxes.cut(token, farewell)) {
            if !farewell.is_empty() {
                bundle.reply(token, &[farewell], Envelope::None);
            }
            bundle.push(Op::End { socket: token });
        }
        let departed = io.backend.send_progress(token).departed;
        self.connections[token as usize] = Connection::Closing(Closing {
            input_ended,
            is_finished: false,
            output_ended: false,
            departed,
        });
        io.timers.set(token, io.now() + LINGER);
        self.record_close(&reason, io.now());
    }

    /// Closes the socket in this turn, whatever it is still owed.
    pub(super) fn abort(&mut self, io: &mut Io, token: Token) {
        self.close(io, token, CloseReason::Disconnected);
        let connection = &mut self.connections[token as usize];
        if let Connection::Closing(_) = std::mem::replace(connection, Connection::Gone) {
            self.tidying.note_traffic(self.fanout.outboxes.held_bytes(token), io.now());
            self.fanout.outboxes.abandon(token);
            io.close(token);
        }
    }

    fn record_close(&mut self, reason: &CloseReason, now: Instant) {
        let index = reason.index();
        self.peer().counters.closes[index].add(1);
        let name = CloseReason::NAMES[index];
        tracing::debug!(reason = name, detail = ?reason, "closed a connection");
        if reason.deserves_warning() && self.close_warnings[index].allows(1, WARNING_INTERVAL, now)
        {
            let total = self.node.sum(|counters| &counters.closes[index]);
            tracing::warn!(reason = name, total, "closed a connection");
        }
    }

    /// An open connection's door, and what that needs in order to act.
    pub(super) fn intake(
        &mut self,
        socket: Token,
        now: Instant,
    ) -> Option<(&mut Door, &mut Liveness, Intake<'_>)> {
        let Connection::Open(open) = self.connections.get_mut(socket as usize)? else {
            return None;
        };
        let intake = Intake {
            socket,
            now,
            node: &self.node,
            bundle: &mut self.sealer.open,
            fanout: &mut self.fanout,
            scratches: &mut self.scratches,
            is_admitted: &mut open.is_admitted,
            party: &mut open.party,
            permit: &mut open.permit,
            is_retiring: open.tenure == Tenure::Retiring,
            signatures: 0,
            counters: &self.node.cores[self.index].counters,
            waiting: None,
        };
        Some((&mut open.door, &mut open.liveness, intake))
    }
}

impl Closing {
    /// Whether only its tunnel keeps its output from being ended.
    pub fn is_ending(&self) -> bool {
        self.is_finished && !self.output_ended
    }
}

impl Connection {
    /// Takes a client that has this tenure to the next, and returns whether it was one.
    pub fn promote(&mut self, from: Tenure) -> bool {
        match self {
            Connection::Open(open)
                if open.tenure == from && !matches!(open.door, Door::Link(_)) =>
            {
                open.tenure =
                    if from == Tenure::Staying { Tenure::Queued } else { Tenure::Retiring };
                true
            }
            _ => false,
        }
    }

    /// Whether it is a client that may still be written to.
    pub fn is_served(&self) -> bool {
        match self {
            Connection::Open(_) => self.link().is_none(),
            Connection::Closing(closing) => !closing.output_ended,
            Connection::Gone => false,
        }
    }

    pub fn link(&self) -> Option<&LinkDoor> {
        match self {
            Connection::Open(Open { door: Door::Link(link), .. }) => Some(link),
            _ => None,
        }
    }

    /// The memory of its unfinished input.
    pub fn input_bytes(&self) -> usize {
        match self {
            Connection::Open(open) => open.door.held_bytes(),
            _ => 0,
        }
    }
}
