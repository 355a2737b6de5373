//! What the clients of one seed do.

use std::collections::VecDeque;
use std::time::Duration;

use fanfare::Config;
use fanfare::internals::Stats;
use fastrand::Rng;

use super::verdict;
use crate::broker::{Broker, Command, MOST_SUBSCRIPTIONS, Payload, Profile};
use crate::network::Ending;
use crate::wire::{self, BINARY, CLOSE, Frame, PING, TEXT};
use crate::world::{PLENTY, World};

const TOPICS: [&str; 5] = ["a", "b", "a.a", "a.b", "b.a.c"];
const PATTERNS: [&str; 10] = ["a", "b", "a.a", "a.b", "*", "a.*", "*.b", "a.>", "*.*.c", ">"];
const HOUR: Duration = Duration::from_secs(3600);

pub struct Tally {
    pub frames: usize,
    pub stats: Stats,
}

struct Actor {
    /// Commands that the server has not read in full, each with its bytes that are left.
    unread: VecDeque<(Command, usize)>,
    is_done: bool,
    /// Whether its socket takes only the room that it is given.
    is_slow: bool,
}

pub struct Scenario {
    random: Rng,
    world: World,
    broker: Broker,
    actors: Vec<Actor>,
    cores: usize,
    /// Limits are so low that batches fill and slow clients are closed. Those then do not publish,
    /// since the broker cannot tell from when on their input is ignored.
    is_tight: bool,
    /// Out of 100 publishes, how many ask for a confirm, which takes a socket out of the window.
    confirm_share: u8,
    serial: u32,
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let (cores, is_tight) = (random.usize(1..=4), random.u8(..4) == 0);
        let mut config = Config::default();
        config.max_delay = Duration::from_millis(random.choice([0, 1, 50]).unwrap());
        config.max_subscriptions = MOST_SUBSCRIPTIONS;
        config.max_backlog = if is_tight { 100_000 } else { PLENTY };
        config.ping_interval = Duration::from_millis(15);
        (config.ping_timeout, config.write_timeout, config.handshake_timeout) = (HOUR, HOUR, HOUR);
        let world = World::new(config, cores, random.u64(..));
        world.network().splits_reads = true;
        let confirm_share = random.choice([0, 5, 50]).unwrap();
        let (broker, actors) = (Broker::default(), Vec::new());
        Self { random, world, broker, actors, cores, is_tight, confirm_share, serial: 0 }
    }

    pub fn run(mut self) -> Tally {
        // A core only waits when it has more than a dozen sockets, and only slices past 256.
        let crowd = if self.random.u8(..25) == 0 { 400 } else { self.random.usize(1..30) };
        (0..crowd * self.cores).for_each(|_| self.connect());
        self.world.run_for(Duration::from_millis(self.random.u64(..2)));
        for _ in 0..if crowd > 100 { 300 } else { 800 } {
            self.step();
        }
        self.world.network().pipes.iter_mut().for_each(|pipe| pipe.room = PLENTY);
        self.world.run_for(Duration::from_millis(500));
        self.feed_broker();

        let network = self.world.network();
        let clients = self.broker.clients.iter().zip(&network.pipes).zip(&self.actors);
        let check = |((client, pipe), actor): ((_, _), &Actor)| {
            verdict::check(client, pipe, self.is_tight && actor.is_slow)
        };
        let frames = clients.map(check).sum();
        drop(network);
        Tally { frames, stats: self.check_that_nothing_is_left() }
    }

    fn step(&mut self) {
        let index = self.random.usize(..self.actors.len());
        match self.random.u8(..100) {
            0..2 => self.connect(),
            2..4 => self.leave(index),
            4..40 => {
                (0..self.random.choice([1, 1, 1, 3, 20]).unwrap()).for_each(|_| self.act(index))
            }
            40..55 if self.actors[index].is_slow => {
                let most = self.random.choice([5, 200, 50_000]).unwrap();
                self.world.pipe(index).room += self.random.usize(..most);
            }
            55..65 => self.world.network().now += Duration::from_micros(self.random.u64(..800)),
            _ => _ = self.world.turn(self.random.usize(..self.cores)),
        }
    }

    fn connect(&mut self) {
        let random = &mut self.random;
        let profile = Profile {
            room: random.choice(&TOPICS[..3]).copied().filter(|_| random.bool()),
            name: random.bool().then(|| format!("c{}", self.actors.len())),
            echo: random.u8(..3) == 0,
            pack: random.u8(..3) == 0,
        };
        let path = profile.room.map_or("/ws".into(), |room| format!("/room/{room}"));
        let (echo, pack, name) =
            (profile.echo, profile.pack, profile.name.as_deref().unwrap_or(""));
        let request = wire::upgrade(&format!("{path}?echo={echo}&pack={pack}&client={name}"));
        let is_slow = random.bool();
        let index =
            self.world.connect(&request, if is_slow { random.usize(..400) } else { PLENTY });
        let unread = [(Command::Upgrade, request.len())].into();
        self.actors.push(Actor { unread, is_done: false, is_slow });
        let is_json = profile.room.is_none();
        self.broker.add(profile);
        if is_json {
            let pattern = self.random.choice(PATTERNS).unwrap();
            self.send(index, Command::Subscribe { id: None, pattern });
        }
    }

    fn leave(&mut self, index: usize) {
        match self.random.u8(..3) {
            _ if self.actors[index].is_done => {}
            0 => self.send(index, Command::Close),
            1 => self.world.pipe(index).ending = Ending::HalfClosed,
            _ => {
                let mut pipe = self.world.pipe(index);
                let arrived = self.random.usize(..=pipe.input.len());
                pipe.input.truncate(arrived);
                pipe.ending = Ending::Reset;
            }
        }
        self.actors[index].is_done = true;
    }

    fn act(&mut self, index: usize) {
        self.serial += 1;
        let (room, actor) = (self.broker.clients[index].profile.room, &self.actors[index]);
        let may_publish = !(self.is_tight && actor.is_slow);
        let pattern = self.random.choice(PATTERNS).unwrap();
        let id = Some(self.serial).filter(|_| self.random.bool());
        let command = match (self.random.u8(..20), room) {
            _ if actor.is_done => return,
            (0, _) => Command::Ping(self.serial.to_string().into()),
            (1..3, None) => Command::Subscribe { id, pattern },
            (3..6, None) => Command::Unsubscribe { id, pattern },
            _ if !may_publish => return,
            (_, Some(topic)) => Command::Publish { id: None, topic, payload: self.payload(true) },
            (_, None) => Command::Publish {
                id: Some(self.serial).filter(|_| self.random.u8(..100) < self.confirm_share),
                topic: self.random.choice(TOPICS).unwrap(),
                payload: self.payload(false),
            },
        };
        self.send(index, command);
    }

    fn payload(&mut self, is_for_room: bool) -> Payload {
        let len = match self.random.u16(..1000) {
            0..2 if self.actors.len() < 200 => 140_000,
            2..10 => 9000,
            10..150 => self.random.usize(100..400),
            _ => self.random.usize(..12),
        };
        let text = format!("{}é{}", self.serial, "x".repeat(len));
        match (is_for_room, self.random.u8(..8)) {
            (true, 0) => Payload::Binary([&[0xFF], text.as_bytes()].concat()),
            (true, 1) => Payload::Binary(text.into()),
            (true, 2) => Payload::Text(format!(r#"["{text}"]"#)),
            (true, 3) if len < 2 => Payload::Text(String::new()),
            (true, _) => Payload::Text(format!("{text}\"\n")),
            (false, 0..4) => Payload::Json(format!(r#""{text}\u0041\n""#)),
            (false, _) => Payload::Json(format!(r#"{{"k": "{text}"}}"#)),
        }
    }

    fn send(&mut self, index: usize, command: Command) {
        let json = |id: &Option<u32>, rest: String| {
            let id = id.map(|id| format!(r#","id":{id}"#)).unwrap_or_default();
            Frame::new(TEXT, format!("{{{rest}{id}}}"))
        };
        let frame = match &command {
            Command::Upgrade => unreachable!("it is sent on connecting"),
            Command::Subscribe { id, pattern } => json(id, format!(r#""sub":"{pattern}""#)),
            Command::Unsubscribe { id, pattern } => json(id, format!(r#""unsub":"{pattern}""#)),
            Command::Publish { id, topic, payload } => match payload {
                Payload::Json(body) => json(id, format!(r#""pub":"{topic}","b":{body}"#)),
                Payload::Text(text) => Frame::new(TEXT, text.clone()),
                Payload::Binary(bytes) => Frame::new(BINARY, bytes.clone()),
            },
            Command::Ping(payload) => Frame::new(PING, payload.clone()),
            Command::Close => Frame::new(CLOSE, 1000u16.to_be_bytes()),
        };
        let bytes = match frame.opcode {
            TEXT | BINARY if self.random.u8(..10) == 0 => {
                frame.encode_in_two(self.random.usize(..=frame.payload.len()))
            }
            _ => frame.encode(),
        };
        self.actors[index].unread.push_back((command, bytes.len()));
        self.world.pipe(index).input.extend(bytes);
    }

    fn feed_broker(&mut self) {
        for (index, mut len) in self.world.network().reads.drain(..) {
            if len == 0 {
                self.broker.disconnect(index);
            }
            let unread = &mut self.actors[index].unread;
            while let Some((command, left)) = unread.pop_front_if(|(_, left)| *left <= len) {
                len -= left;
                self.broker.apply(index, command);
            }
            if let Some((_, left)) = unread.front_mut() {
                *left -= len;
            }
        }
    }

    fn check_that_nothing_is_left(mut self) -> Stats {
        for pipe in &mut self.world.network().pipes {
            assert!(pipe.input.is_empty(), "a publisher was never resumed");
            pipe.ending = Ending::Reset;
        }
        self.world.run_for(Duration::from_secs(2));
        assert!(self.world.network().pipes.iter().all(|pipe| pipe.is_closed));
        let stats = self.world.node.stats();
        assert_eq!(stats.sockets, vec![0; self.cores]);
        assert_eq!((stats.held_bytes, stats.has_subscriptions), (0, false));
        assert_eq!(stats.closes.values().sum::<u64>(), self.actors.len() as u64);
        stats
    }
}
