//! The two ways from a publisher to a subscriber on each worker, as running processes.

use std::collections::VecDeque;

use anyhow::Result;
use fanfare::{Confirm, Producer};

use super::WORKERS;
use super::confirms::link_addresses;
use super::payload::{Payload, TOPIC};
use super::redis::{RedisPublisher, WINDOW};
use super::subscriber::Subscriber;
use crate::contender::{self, ANY_LOOPBACK_PORT, Programs, start_fanfare};
use crate::protocol::{Framed, Resp};
use crate::server::ServerProcess;
use crate::{launch, system};

pub struct Path {
    pub publisher: Publisher,
    pub relays: Vec<Relay>,
    pub subscribers: Vec<Subscriber<Framed>>,
    pub workers: Vec<ServerProcess>,
    /// The master, or Redis.
    pub centre: ServerProcess,
}

pub enum Publisher {
    Direct(Producer, VecDeque<Confirm>),
    Redis(RedisPublisher),
}

/// Feeds one worker from Redis, with one write for each read.
pub struct Relay {
    from: Subscriber<Resp>,
    to: RedisPublisher,
}

impl Path {
    pub fn direct(programs: &Programs) -> Result<Self> {
        let (centre, address) = start_fanfare(&programs.fanfare, &["master"])?;
        let url = format!("master://{address}");
        let (workers, subscribers) = start_workers(programs, &["--cluster", &url])?;
        link_addresses(&url)?;
        let publisher = Publisher::Direct(Producer::connect(&url)?, VecDeque::new());
        Ok(Self { publisher, relays: Vec::new(), subscribers, workers, centre })
    }

    /// These workers are no cluster, so neither passes anything to the other.
    pub fn relayed(programs: &Programs) -> Result<Self> {
        let mut command = launch::command(&programs.redis(), &system::allowed_cpus()?);
        let announcement = contender::configure_redis(&mut command)?;
        let centre = ServerProcess::start(command, announcement)?;
        let redis = centre.wait_until_listening()?;
        let (workers, subscribers) =
            start_workers(programs, &["--redis-listen", ANY_LOOPBACK_PORT])?;
        let mut relays = Vec::new();
        for worker in &workers {
            // The second address that a worker announces is that of its Redis door.
            let to = RedisPublisher::open(worker.wait_until_listening()?, 1)?;
            relays.push(Relay { from: Subscriber::open(redis, Resp)?, to });
        }
        let publisher = Publisher::Redis(RedisPublisher::open(redis, WORKERS)?);
        Ok(Self { publisher, relays, subscribers, workers, centre })
    }
}

impl Publisher {
    pub fn publish(&mut self, payloads: impl Iterator<Item = Payload>) -> Result<()> {
        let (producer, confirms) = match self {
            Self::Direct(producer, confirms) => (producer, confirms),
            Self::Redis(redis) => return redis.publish(payloads),
        };
        for payload in payloads {
            confirms.push_back(producer.publish(TOPIC, payload)?);
        }
        if confirms.len() >= WINDOW {
            confirms.drain(..confirms.len() - WINDOW / 2).try_for_each(Confirm::wait)?;
        }
        Ok(())
    }

    pub fn finish(&mut self) -> Result<()> {
        match self {
            Self::Direct(_, confirms) => Ok(confirms.drain(..).try_for_each(Confirm::wait)?),
            Self::Redis(redis) => redis.finish(),
        }
    }
}

impl Relay {
    pub fn pass_on(&mut self, count: usize) -> Result<()> {
        self.from.receive(count, |payloads| self.to.publish(payloads.iter()))?;
        self.to.finish()
    }
}

fn start_workers(
    programs: &Programs,
    flags: &[&str],
) -> Result<(Vec<ServerProcess>, Vec<Subscriber<Framed>>)> {
    let arguments = [&["serve", "--cores", "1", "--no-pin", "--backend", "mio"], flags].concat();
    let start = |_| {
        let (worker, address) = start_fanfare(&programs.fanfare, &arguments)?;
        Ok((worker, Subscriber::open(address, Framed::Rooms)?))
    };
    (0..WORKERS).map(start).collect()
}
