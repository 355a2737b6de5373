//! What Fanfare's figures are held to.

use serde::{Deserialize, Serialize};

use crate::contender::ServerKind::{self, *};
use crate::measurement::Measurement;
use crate::workload::Name;

/// A thousandth of a CPU: room for a timer's tick, but not for polling or scanning connections.
const IDLE_CPU_MS_PER_SECOND: f64 = 1.0;
/// A ping is a send to a cold socket (about 12 µs), then a wake-up and a read for the pong.
const CPU_MS_PER_PING: f64 = 0.05;

const WEBSOCKET: &[ServerKind] = &[Fanfare, FanfareUring];
const RESP: &[ServerKind] = &[FanfareResp, FanfareRespUring];
const EVERY_FANFARE: &[ServerKind] = &[Fanfare, FanfareUring, FanfareResp, FanfareRespUring];

pub const BURST_WALL_BELOW_SOCKET_IO: f64 = 700.0;

#[derive(Clone, Copy)]
pub struct Figure(&'static str, fn(&Measurement) -> f64);

const CPU: Figure = Figure("CPU", |run| run.server_cpu_ms);
const WALL: Figure = Figure("wall", |run| run.wall_ms);
const P50: Figure = Figure("p50", |run| run.p50_delay_us);
const P99: Figure = Figure("p99", |run| run.p99_delay_us);

#[derive(Clone, Copy)]
pub enum Target {
    /// Ours is at most this multiple of another server's.
    AtMost(Figure, f64, ServerKind),
    /// Another server's is at least this multiple of ours.
    Beats(Figure, f64, ServerKind),
    /// Resident memory grows by at most this much for each connection.
    BytesPerConnection(f64),
    NoCpuButPings,
}

/// A workload's targets, each with the servers that are held to it.
pub fn of(workload: Name) -> Vec<(&'static [ServerKind], Target)> {
    use Target::*;
    match workload {
        Name::Burst => vec![
            (&[Fanfare], AtMost(CPU, 1.3, Floor)),
            (&[FanfareUring], AtMost(CPU, 1.0, Floor)),
            (WEBSOCKET, Beats(WALL, 12.0, Redis)),
            (RESP, Beats(WALL, 7.0, Redis)),
            (WEBSOCKET, Beats(WALL, BURST_WALL_BELOW_SOCKET_IO, Socketio)),
        ],
        Name::Stream => vec![(RESP, AtMost(CPU, 0.4, Redis)), (RESP, AtMost(P99, 1.0, Redis))],
        Name::Ticker => vec![(RESP, AtMost(CPU, 0.5, Redis)), (RESP, AtMost(P99, 2.0, Redis))],
        Name::Rooms => vec![(RESP, Beats(CPU, 8.0, Redis))],
        Name::Feeds => vec![(RESP, Beats(CPU, 4.0, Redis))],
        Name::Large => vec![(WEBSOCKET, AtMost(CPU, 1.3, Floor))],
        Name::Pipe => vec![(RESP, Beats(CPU, 3.0, Redis))],
        Name::Lone => vec![(RESP, AtMost(P50, 0.9, Redis))],
        Name::Request => vec![(WEBSOCKET, Beats(CPU, 2.0, Nats))],
        Name::Roundtrip => vec![(WEBSOCKET, AtMost(P50, 0.8, Nats))],
        Name::Idle => {
            vec![(EVERY_FANFARE, BytesPerConnection(512.0)), (EVERY_FANFARE, NoCpuButPings)]
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Verdict {
    pub server: String,
    pub figure: String,
    pub measured: f64,
    /// The other server ran out of time, so the true figure is higher.
    pub is_lower_bound: bool,
    pub target: String,
    pub met: bool,
}

impl Target {
    /// Gives nothing if the target is relative to a server that was not run.
    pub fn judge<'a>(
        self,
        server: &str,
        ours: &Measurement,
        median_of: impl Fn(ServerKind) -> Option<&'a Measurement>,
    ) -> Option<Verdict> {
        let at_most = |figure: String, measured: f64, limit: f64| Verdict {
            server: server.to_owned(),
            figure,
            measured,
            is_lower_bound: false,
            target: format!("≤ {limit:.2}"),
            met: measured <= limit,
        };
        Some(match self {
            _ if !ours.is_complete() => return None,
            Self::AtMost(Figure(name, read), limit, other) => {
                let theirs = median_of(other).filter(|theirs| theirs.is_complete())?;
                at_most(format!("{name}, ours ÷ {other}"), read(ours) / read(theirs), limit)
            }
            Self::Beats(Figure(name, read), least, other) => {
                let theirs = median_of(other)?;
                let measured = read(theirs) / read(ours);
                Verdict {
                    is_lower_bound: !theirs.is_complete(),
                    target: format!("≥ {least:.2}"),
                    met: measured >= least,
                    ..at_most(format!("{name}, {other} ÷ ours"), measured, least)
                }
            }
            Self::BytesPerConnection(limit) => {
                at_most("resident B a connection".into(), ours.resident_bytes_per_connection, limit)
            }
            Self::NoCpuButPings => {
                let limit =
                    ours.observed_ms / 1e3 * IDLE_CPU_MS_PER_SECOND + ours.pings * CPU_MS_PER_PING;
                at_most("CPU ms while idle".into(), ours.server_cpu_ms, limit)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn costing(server_cpu_ms: f64) -> Measurement {
        Measurement { server_cpu_ms, ..Measurement::default() }
    }

    #[test]
    fn a_ratio_is_met_missed_or_unknown() {
        let met = |cpu_ms, floor| {
            let verdict = Target::AtMost(CPU, 1.3, Floor).judge("", &costing(cpu_ms), |_| floor);
            verdict.map(|verdict| verdict.met)
        };
        let floor = costing(100.0);
        assert_eq!(met(129.0, Some(&floor)), Some(true));
        assert_eq!(met(131.0, Some(&floor)), Some(false));
        assert_eq!(met(129.0, None), None);
    }

    #[test]
    fn a_rival_that_ran_out_of_time_gives_a_lower_bound() {
        let rival = Measurement { outstanding: 1.0, ..costing(900.0) };
        let verdict =
            Target::Beats(CPU, 8.0, Redis).judge("", &costing(100.0), |_| Some(&rival)).unwrap();
        assert_eq!((verdict.measured, verdict.is_lower_bound, verdict.met), (9.0, true, true));
    }
}
