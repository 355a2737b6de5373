//! Closing a connection, from the decision to the last byte.

use std::time::Duration;

use super::unsubscribing::unsubscribe_if_quick;
use super::{Closing, Connection, Connections, LINGER};
use crate::doors::Close;
use crate::protocol::tls::{TlsError, TlsStream};
use crate::protocol::{CloseReason, Envelope};
use crate::reactor::{Io, Token};
use crate::sequencer::Op;
use crate::session::Engine;

pub const WARNING_INTERVAL: Duration = Duration::from_secs(10);

impl Connections {
    /// Begins to close a connection, unless that has already begun.
    pub fn close(&mut self, io: &mut Io, token: Token, reason: CloseReason) {
        self.close_with(io, token, reason, None);
    }

    pub(super) fn close_with(
        &mut self,
        io: &mut Io,
        token: Token,
        reason: CloseReason,
        tls_error: Option<&TlsError>,
    ) {
        self.set_reading(io, token, |open| {
            (open.is_paused, open.is_holding_input, open.is_queue_full) = (false, false, false)
        });
        let Some((door, mut session)) = self.door(token, io.now()) else { return };
        let mut last_bytes = Vec::new();
        let mut close =
            Close { reason, tls_error, last_bytes: &mut last_bytes, closes_without_waiting: false };
        session.depart(reason);
        door.close(&mut close, &mut session);
        let is_subscribed = !unsubscribe_if_quick(&mut session);
        if is_subscribed {
            self.unsubscribing.add(token);
        }
        let closing = Connection::Closing(Closing {
            has_input_ended: close.closes_without_waiting,
            is_flushed: false,
            has_output_ended: false,
            transmitted_bytes: io.backend.send_progress(token).transmitted_bytes,
        });
        if let Connection::Open(open) = std::mem::replace(&mut self.table[token as usize], closing)
        {
            self.record_close(&open, reason, io.now());
            open.session.release(&self.node);
        }
        self.mark_closing(token, false, io.now());
        self.awaited_headers.remove(&token);
        self.links.remove(token);
        self.scheduler.queue.forget(token);
        let Engine { fanout, bundles, .. } = &mut self.engine;
        if !(reason.drops_backlog() && fanout.outboxes.cut(token, &last_bytes)) {
            if !last_bytes.is_empty() {
                bundles.open.reply(token, &[&last_bytes], Envelope::None);
            }
            bundles.open.push(Op::EndOutput { socket: token, is_subscribed });
        }
        io.timers.set(token, io.now() + LINGER);
        // Nothing can be sent during a TLS handshake, so there is nothing to wait for.
        if self.tls.get(token).is_some_and(TlsStream::is_handshaking)
            && reason != CloseReason::NotTls
        {
            self.abort(io, token);
        }
    }

    /// Closes a connection whose client will send no more.
    pub(super) fn close_after_input(&mut self, io: &mut Io, token: Token) {
        self.close(io, token, CloseReason::Disconnected);
        match &mut self.table[token as usize] {
            Connection::Closing(closing) if closing.has_output_ended => self.abort(io, token),
            Connection::Closing(closing) => closing.has_input_ended = true,
            _ => {}
        }
    }

    /// Closes a connection in order to free its memory. One that is closing already is aborted.
    pub fn evict(&mut self, io: &mut Io, token: Token) {
        match &self.table[token as usize] {
            Connection::Open(_) if self.input_bytes(token) > self.held_bytes(token) / 2 => {
                self.close(io, token, CloseReason::Overloaded);
            }
            Connection::Open(_) => self.close(io, token, CloseReason::SlowConsumer),
            _ => self.abort(io, token),
        }
    }

    /// Shuts down the output after fan-out's last write, once TLS has passed all of that on.
    pub(super) fn end_output(&mut self, io: &mut Io, token: Token) {
        let is_written = self.end_tls(io, token);
        match &mut self.table[token as usize] {
            Connection::Closing(closing) if is_written && closing.has_input_ended => {
                self.abort(io, token)
            }
            Connection::Closing(closing) if is_written => {
                closing.has_output_ended = true;
                io.backend.shutdown(token);
                self.mark_closing(token, true, io.now());
            }
            _ => {}
        }
    }

    /// Closes the socket in this turn, and drops any output that it has not taken.
    pub fn abort(&mut self, io: &mut Io, token: Token) {
        self.close(io, token, CloseReason::Disconnected);
        let previous = std::mem::replace(&mut self.table[token as usize], Connection::Gone);
        if let Connection::Closing(_) = previous {
            self.record_traffic(self.engine.fanout.outboxes.held_bytes(token));
            self.engine.fanout.outboxes.abandon(token);
            self.tls.get_mut(token).into_iter().for_each(TlsStream::abandon);
            io.close(token);
        }
    }

    /// The token is freed by an op, so that every earlier op that names it is routed first.
    pub fn on_socket_closed(&mut self, token: Token) {
        self.tls.remove(token);
        self.unmark(token);
        if !self.unsubscribing.keeps_token(token) {
            self.engine.free_socket(token);
        }
    }
}
