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
use super::close_reason::CloseReason;
use super::doors::{Door, Entrance, Intake};
use super::liveness::{Liveness, Verdict, Watch};
use super::node::Arrival;
use crate::fanout::Notice;
use crate::message::{Deed, Envelope, Hop, Op, Outcome, Parcel};
use crate::reactor::{Io, Token};

/// How long a closing connection may go without taking any of its last output.
const LINGER: Duration = Duration::from_secs(10);
const RESUME_GRACE: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub enum Connection {
    Open(Open),
    Closing(Closing),
    Gone,
}

pub struct Open {
    door: Door,
    liveness: Liveness,
    party: Option<Hop>,
    is_admitted: bool,
    is_paused: bool,
}

#[derive(Default)]
pub struct Closing {
    input_ended: bool,
    output_ended: bool,
    /// The bytes that had left when the timer was last set.
    departed: u64,
}

impl Core {
    pub(super) fn open(&mut self, io: &mut Io, arrival: Arrival) {
        let Arrival { socket, entrance, is_admitted } = arrival;
        let token = self.connections.vacant_key() as Token;
        if let Err(error) = io.backend.attach(token, socket) {
            self.warn_of_refusals(io.now(), &format_args!("cannot watch a socket: {error}"));
            self.peer().sockets.fetch_sub(1, Relaxed);
            if is_admitted {
                self.node.release();
            }
            return;
        }
        let (door, liveness) = (Door::new(entrance, &self.node, io.now()), Liveness::new(io.now()));
        self.connections.insert(Connection::Open(Open {
            door,
            liveness,
            party: None,
            is_admitted,
            is_paused: false,
        }));
        self.fanout.add_socket(token);
        io.timers.set(token, io.now() + self.node.config.handshake_timeout);
        if self.node.is_stopping() {
            self.close(io, token, CloseReason::Shutdown);
        } else if !is_admitted && entrance == Entrance::Redis {
            // It may never say anything, and has no handshake to time out, so its door is asked now.
            self.receive(io, token, &mut []);
        }
    }

    pub(super) fn receive(&mut self, io: &mut Io, token: Token, input: &mut [u8]) {
        self.tidying.note_traffic(input.len(), io.now());
        let Some((door, liveness, mut intake)) = self.intake(token, io.now()) else { return };
        let (config, kind) = (&intake.node.config, std::mem::discriminant(door));
        liveness.note_input(io.now());
        if let Err(reason) = door.receive(input, &mut intake) {
            return self.close(io, token, reason);
        }
        if std::mem::discriminant(door) != kind {
            io.timers.set(token, io.now() + config.ping_interval);
        } else if let Watch::Until(deadline, _) = door.watch(config) {
            io.timers.set_at_latest(token, deadline);
        }
        let (has_published, held_bytes) = (intake.has_published, door.held_bytes());
        let is_holding_input = matches!(door, Door::Http(door) if door.is_holding_input());
        self.note_holder(held_bytes);
        if is_holding_input {
            self.set_paused(io, token, true);
        } else if has_published && self.node.is_congested() {
            self.pause(io, token);
        }
    }

    /// Gives an HTTP connection the outcome of its call, and goes on with what it has sent since.
    pub(super) fn end_wait(&mut self, io: &mut Io, token: Token, outcome: Outcome, body: &[u8]) {
        let Some((Door::Http(door), _, mut intake)) = self.intake(token, io.now()) else { return };
        let has_input_ended = match door.end_wait(outcome, body, &mut intake) {
            Ok(has_input_ended) => has_input_ended,
            Err(reason) => return self.close(io, token, reason),
        };
        self.set_paused(io, token, false);
        self.receive(io, token, &mut []);
        if has_input_ended {
            self.note_input_ended(io, token);
        }
    }

    /// Stops or resumes reading from an open connection. Its deadlines stop with the reading.
    pub(super) fn set_paused(&mut self, io: &mut Io, token: Token, is_paused: bool) {
        if let Some(Connection::Open(open)) = self.connections.get_mut(token as usize)
            && std::mem::replace(&mut open.is_paused, is_paused) != is_paused
        {
            open.liveness.forgive(io.now());
            io.backend.set_receiving(token, !is_paused);
            if !is_paused {
                // Its door's deadline may have passed meanwhile, and is renewed by the next read.
                io.timers
                    .set(token, io.now() + self.node.config.handshake_timeout.min(RESUME_GRACE));
            }
        }
    }

    pub(super) fn check_deadlines(&mut self, io: &mut Io, token: Token) {
        let (now, progress) = (io.now(), io.backend.send_progress(token));
        let has_backlog = self.fanout.outboxes.held_bytes(token) > 0;
        self.fanout.outboxes.compact(token);
        let verdict = match &mut self.connections[token as usize] {
            Connection::Open(open) => {
                let config = &self.node.config;
                let mut watch = open.door.watch(config);
                if open.is_paused || self.pressure.is_swamped {
                    open.liveness.forgive(now);
                    if let Watch::Until(deadline, _) = &mut watch {
                        *deadline = now + config.handshake_timeout;
                    }
                }
                open.liveness.check(now, watch, progress, has_backlog, config)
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
    }

    pub(super) fn handle_notice(&mut self, io: &mut Io, token: Token, notice: Notice) {
        match (notice, &mut self.connections[token as usize]) {
            (Notice::Stalled, Connection::Open(open)) if !open.liveness.is_watching_stall() => {
                self.check_deadlines(io, token);
            }
            (Notice::Backlogged(is_behind), _) => {
                if let Some((_, _, mut intake)) = self.intake(token, io.now()) {
                    intake.tell(Deed::Backlogged(is_behind), Parcel::EMPTY);
                }
            }
            (Notice::Overflowed, _) => self.close(io, token, CloseReason::SlowConsumer),
            (Notice::Finished, Connection::Closing(closing)) if closing.input_ended => {
                self.abort(io, token);
            }
            (Notice::Finished, Connection::Closing(closing)) => {
                closing.output_ended = true;
                io.backend.shutdown(token);
            }
            (Notice::Left, _) => {
                self.connections.remove(token as usize);
                self.peer().sockets.fetch_sub(1, Relaxed);
            }
            (Notice::Stalled | Notice::Finished, _) => {}
        }
    }

    /// The peer may have closed only its own half, so it still gets the replies that it is owed.
    pub(super) fn note_input_ended(&mut self, io: &mut Io, token: Token) {
        if let Some((Door::Http(door), ..)) = self.intake(token, io.now())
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
        self.set_paused(io, token, false);
        if let Some((_, _, mut intake)) = self.intake(token, io.now()) {
            intake.depart();
        }
        let Connection::Open(open) = &self.connections[token as usize] else { return };
        if open.is_admitted {
            self.node.release();
        }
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
        self.connections[token as usize] =
            Connection::Closing(Closing { departed, ..Closing::default() });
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
        self.peer().counters.closes[index].fetch_add(1, Relaxed);
        let name = CloseReason::NAMES[index];
        tracing::debug!(reason = name, detail = ?reason, "closed a connection");
        if reason.deserves_warning() && self.close_warnings[index].allows(1, WARNING_INTERVAL, now)
        {
            let total = self.node.stats().closes[name];
            tracing::warn!(reason = name, total, "closed a connection");
        }
    }

    /// An open connection's door, and what that needs in order to act.
    fn intake(
        &mut self,
        socket: Token,
        now: Instant,
    ) -> Option<(&mut Door, &mut Liveness, Intake<'_>)> {
        let Connection::Open(open) = &mut self.connections[socket as usize] else { return None };
        let intake = Intake {
            socket,
            now,
            node: &self.node,
            bundle: &mut self.sealer.open,
            fanout: &mut self.fanout,
            scratches: &mut self.scratches,
            is_admitted: &mut open.is_admitted,
            party: &mut open.party,
            has_published: false,
        };
        Some((&mut open.door, &mut open.liveness, intake))
    }
}

impl Connection {
    /// The memory of its unfinished input.
    pub fn input_bytes(&self) -> usize {
        match self {
            Connection::Open(open) => open.door.held_bytes(),
            _ => 0,
        }
    }
}
