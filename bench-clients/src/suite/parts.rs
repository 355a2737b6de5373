//! What the full suite runs. Its rounds and limits are budgeted to take under fifteen minutes.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;

use crate::contender::ServerKind::{self, *};
use crate::contender::{Contender, Programs};
use crate::runner::Experiment;
use crate::workload::{self, BURST, Name, ROOMS, STREAM, Workload};

const RIVALS: [ServerKind; 4] = [Redis, Nats, Uws, Socketio];
const SOCKET_IO_BURST_LIMIT: Duration = Duration::from_secs(200);
const SWEEP_LIMIT: Duration = Duration::from_secs(5);
const SMALL_BURST: Workload = Workload { subscribers: 1_000, rounds: 3, ..BURST };
/// uWebSockets takes several writes for a larger burst, and the sweep should not rest on that.
const SUBSCRIBER_SWEEP_MESSAGES: usize = 32;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    /// Every workload, and the targets
    Workloads,
    /// Cost against the number of messages in a burst
    BurstSizes,
    /// Cost against the number of subscribers
    Subscribers,
    /// Cost at ten times the subscribers, the topics and the messages
    Growth,
    /// Two cores against one
    Cores,
}

impl Part {
    pub fn experiments(self, programs: &Programs) -> Vec<Experiment> {
        match self {
            Self::Workloads => workload::ALL.map(|workload| in_full(programs, workload)).into(),
            Self::BurstSizes => [1, 8, 32, 256, 1_000]
                .map(|messages| sweep(programs, Workload { messages, ..SMALL_BURST }))
                .into(),
            Self::Subscribers => {
                let burst = Workload { messages: SUBSCRIBER_SWEEP_MESSAGES, ..SMALL_BURST };
                [100, 1_000, 10_000]
                    .map(|subscribers| sweep(programs, Workload { subscribers, ..burst }))
                    .into()
            }
            Self::Growth => growth()
                .map(|workload| programs.experiment(workload, &[Fanfare, FanfareUring]))
                .into(),
            Self::Cores => [Workload { rounds: 3, ..BURST }, STREAM]
                .map(|workload| cores(programs, workload))
                .into(),
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.to_possible_value().expect("no variant is hidden").get_name())
    }
}

/// The servers that the targets name, and Fanfare over WebSocket for the rivals that speak that.
fn in_full(programs: &Programs, workload: Workload) -> Experiment {
    let ours: &[_] = match workload.name {
        Name::Request | Name::Roundtrip => {
            return programs.experiment(workload, &[Fanfare, FanfareUring, Nats]);
        }
        Name::Burst => &[Floor, Fanfare, FanfareUring, FanfareResp, FanfareRespUring],
        Name::Large => &[Floor, Fanfare, FanfareUring, FanfareResp],
        Name::Idle => &[Fanfare, FanfareUring, FanfareResp, FanfareRespUring],
        _ => &[Fanfare, FanfareResp, FanfareRespUring],
    };
    let mut experiment = programs.experiment(workload, &[ours, &RIVALS].concat());
    for contender in &mut experiment.contenders {
        if (workload.name, contender.kind) == (Name::Burst, Socketio) {
            contender.warm_up_messages = 0;
            contender.time_limit = Some(SOCKET_IO_BURST_LIMIT);
            contender.stops_at_proof = true;
        }
    }
    experiment
}

fn sweep(programs: &Programs, workload: Workload) -> Experiment {
    let mut experiment = programs.experiment(workload, &[&[Floor, Fanfare][..], &RIVALS].concat());
    for contender in &mut experiment.contenders {
        contender.time_limit = contender.time_limit.and(Some(SWEEP_LIMIT));
    }
    experiment
}

/// A tenth of rooms, and then what it is compared with.
fn growth() -> [Workload; 4] {
    let Workload { subscribers, topics, messages, .. } = ROOMS;
    let base = Workload {
        subscribers: subscribers / 10,
        topics: topics / 10,
        messages: messages / 10,
        ..ROOMS
    };
    [
        base,
        Workload { subscribers, ..base },
        Workload { topics, ..base },
        Workload { messages, ..base },
    ]
}

fn cores(programs: &Programs, workload: Workload) -> Experiment {
    let one = programs.experiment(workload, &[Fanfare]).contenders.remove(0);
    let with = |cores| Contender {
        label: format!("{} --cores {cores}", one.label),
        arguments: vec![format!("--cores={cores}")],
        cores,
        ..one.clone()
    };
    Experiment { workload, contenders: vec![with(1), with(2)] }
}
