//! What Fanfare's figures are held to.

use serde::Serialize;

use crate::measurement::Measurement;

/// A thousandth of a CPU: room for a timer's tick, but not for polling or scanning connections.
const IDLE_CPU_MS_PER_SECOND: f64 = 1.0;
/// A ping is a send to a cold socket (about 12 µs), then a wake-up and a read for the pong.
const CPU_MS_PER_PING: f64 = 0.05;

#[derive(Clone, Copy)]
pub enum Target {
    /// Server CPU time is at most this multiple of the floor's.
    CpuOverFloor(f64),
    /// Resident memory grows by at most this much for each connection.
    BytesPerConnection(f64),
    NoCpuButPings,
}

#[derive(Serialize)]
pub struct Verdict {
    pub figure: &'static str,
    pub measured: f64,
    pub at_most: f64,
    pub met: bool,
}

impl Target {
    /// Gives nothing if the target is relative to a floor that was not run.
    pub fn judge(self, fanfare: &Measurement, floor: Option<&Measurement>) -> Option<Verdict> {
        let (figure, measured, at_most) = match self {
            Self::CpuOverFloor(limit) => {
                ("server CPU, × floor", fanfare.server_cpu_ms / floor?.server_cpu_ms, limit)
            }
            Self::BytesPerConnection(limit) => {
                ("resident B a connection", fanfare.resident_bytes_per_connection, limit)
            }
            Self::NoCpuButPings => (
                "server CPU ms while idle",
                fanfare.server_cpu_ms,
                fanfare.observed_ms / 1e3 * IDLE_CPU_MS_PER_SECOND
                    + fanfare.pings * CPU_MS_PER_PING,
            ),
        };
        Some(Verdict { figure, measured, at_most, met: measured <= at_most })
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
            let verdict = Target::CpuOverFloor(1.3).judge(&costing(cpu_ms), floor);
            verdict.map(|verdict| verdict.met)
        };
        let floor = costing(100.0);
        assert_eq!(met(129.0, Some(&floor)), Some(true));
        assert_eq!(met(131.0, Some(&floor)), Some(false));
        assert_eq!(met(129.0, None), None);
    }
}
