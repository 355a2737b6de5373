//! Decides when a connection is pinged, and when it has been silent or stalled for too long.
//!
//! Traffic only notes the time. The connection's one timer is looked at when it fires, and set again
//! for whichever deadline is then next.

use std::time::{Duration, Instant};

use super::Config;
use super::close_reason::CloseReason;
use crate::reactor::SendProgress;

/// A stalled connection is looked at this often at least.
const STALL_CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Wait(Instant),
    PingAndWait(Instant),
    Close(CloseReason),
}

/// The state of the output when a wait began.
#[derive(Clone, Copy)]
struct Checkpoint {
    at: Instant,
    progress: SendProgress,
}

pub struct Liveness {
    last_heard: Instant,
    /// While a ping is unanswered.
    ping: Option<Checkpoint>,
    /// While there is a backlog: when it last moved.
    stall: Option<Checkpoint>,
}

impl Liveness {
    pub fn new(now: Instant) -> Self {
        Self { last_heard: now, ping: None, stall: None }
    }

    /// Any input shows life, not only a pong.
    pub fn note_input(&mut self, now: Instant) {
        (self.last_heard, self.ping) = (now, None);
    }

    /// Whether the timer is already set for a stall, so that it need not be brought forward.
    pub fn is_watching_stall(&self) -> bool {
        self.stall.is_some()
    }

    /// The time until now was not the peer's to answer for.
    pub fn forgive(&mut self, now: Instant) {
        self.note_input(now);
        if let Some(stall) = &mut self.stall {
            stall.at = now;
        }
    }

    pub fn check(
        &mut self,
        now: Instant,
        mut progress: SendProgress,
        has_backlog: bool,
        config: &Config,
    ) -> Verdict {
        progress.is_behind |= has_backlog;
        let current = Checkpoint { at: now, progress };
        let mut next = now + config.ping_interval;

        self.stall = has_backlog.then(|| {
            self.stall
                .filter(|stall| stall.progress.departed == progress.departed)
                .unwrap_or(current)
        });
        if let Some(stall) = self.stall {
            if now >= stall.at + config.write_timeout {
                return Verdict::Close(CloseReason::SlowConsumer);
            }
            next = next.min(now + STALL_CHECK_INTERVAL.min(config.write_timeout / 4));
        }

        let Some(ping) = &mut self.ping else {
            let due = self.last_heard + config.ping_interval;
            if now < due {
                return Verdict::Wait(next.min(due));
            }
            self.ping = Some(current);
            return Verdict::PingAndWait(next.min(now + config.ping_timeout));
        };
        if now >= ping.at + config.ping_timeout {
            // A reader that is working through earlier output may not have reached the ping. One
            // that has a backlog is judged by the write timeout instead.
            let is_catching_up =
                ping.progress.is_behind && progress.departed > ping.progress.departed;
            if !is_catching_up && !has_backlog {
                return Verdict::Close(CloseReason::PingTimeout);
            }
            *ping = current;
        }
        Verdict::Wait(next.min(ping.at + config.ping_timeout))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a silent connection for five minutes, and returns when and why it is closed. `output`
    /// gives, for each second, the bytes departed, whether the kernel has more, and whether we do.
    fn fate(output: impl Fn(u64) -> (u64, bool, bool)) -> Option<(u64, CloseReason)> {
        let (config, start) = (Config::default(), Instant::now());
        let (mut liveness, mut now) = (Liveness::new(start), start);
        while let second @ ..300 = (now - start).as_secs() {
            let (departed, is_behind, has_backlog) = output(second);
            match liveness.check(now, SendProgress { departed, is_behind }, has_backlog, &config) {
                Verdict::Wait(next) | Verdict::PingAndWait(next) => now = next,
                Verdict::Close(reason) => return Some((second, reason)),
            }
        }
        None
    }

    #[test]
    fn silence_is_a_ping_timeout_even_while_the_kernel_takes_output() {
        assert_eq!(fate(|_| (0, false, false)), Some((45, CloseReason::PingTimeout)));
        assert_eq!(fate(|second| (second, false, false)), Some((45, CloseReason::PingTimeout)));
    }

    #[test]
    fn a_backlog_is_timed_from_its_last_progress() {
        assert_eq!(
            fate(|second| (second.min(60), true, true)),
            Some((75, CloseReason::SlowConsumer))
        );
    }

    #[test]
    fn a_slow_reader_is_not_closed_for_a_ping_that_it_has_not_reached() {
        assert_eq!(fate(|second| (second / 10, true, true)), None);
        assert_eq!(fate(|second| (second / 10, true, false)), None);
    }
}
