//! The servers that can be measured, and how each is started.

use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fmt};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use crate::launch;
use crate::protocol::{Framed, FramedCalls, Nats, NatsCalls, Protocol, Resp};
use crate::runner::Experiment;
use crate::server::{Announcement, ServerProcess};
use crate::system::{self, Cpus};
use crate::tls::Certificate;
use crate::workload::Workload;

pub const ANY_LOOPBACK_PORT: &str = "127.0.0.1:0";
/// The other servers' scripts, settings and npm packages.
const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers");
const SLOW_TIME_LIMIT: Duration = Duration::from_secs(10);
/// Enough for a just-in-time compiler, and a second or two for the slowest server.
const SLOW_WARM_UP_DELIVERIES: usize = 100_000;
const REDIS_MAX_ROUNDS: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum ServerKind {
    Floor,
    Fanfare,
    FanfareUring,
    FanfareTls,
    FanfareTlsUring,
    FanfareResp,
    FanfareRespUring,
    Redis,
    Nats,
    Uws,
    Socketio,
}

impl ServerKind {
    pub fn is_fanfare(self) -> bool {
        self.is_fanfare_websocket() || matches!(self, Self::FanfareResp | Self::FanfareRespUring)
    }

    fn is_fanfare_websocket(self) -> bool {
        self.has_tls() || matches!(self, Self::Fanfare | Self::FanfareUring)
    }

    pub fn has_tls(self) -> bool {
        matches!(self, Self::FanfareTls | Self::FanfareTlsUring)
    }

    /// Whether some workloads would take it minutes.
    pub fn is_slow(self) -> bool {
        matches!(self, Self::Nats | Self::Uws | Self::Socketio)
    }

    /// NATS promises only each publisher's order.
    pub fn has_one_order(self) -> bool {
        self != Self::Nats
    }

    pub fn protocol(self, workload: &Workload) -> &'static dyn Protocol {
        match self {
            Self::Nats if workload.in_flight().is_some() => &NatsCalls,
            _ if workload.in_flight().is_some() => &FramedCalls,
            _ if self.is_fanfare_websocket() && workload.topics_per_subscriber > 1 => &Framed::Json,
            Self::Floor
            | Self::Fanfare
            | Self::FanfareUring
            | Self::FanfareTls
            | Self::FanfareTlsUring
            | Self::Uws => &Framed::Rooms,
            Self::FanfareResp | Self::FanfareRespUring | Self::Redis => &Resp,
            Self::Nats => &Nats,
            Self::Socketio => &Framed::SocketIo,
        }
    }
}

impl fmt::Display for ServerKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.to_possible_value().expect("no variant is hidden").get_name())
    }
}

#[derive(Args)]
pub struct Programs {
    /// The Fanfare binary to measure
    #[arg(long, value_name = "PATH", default_value = "target/release/fanfare")]
    pub fanfare: PathBuf,
    /// Where `make bench-peers` put redis-server and nats-server
    #[arg(long, value_name = "FOLDER", default_value = "target/bench-peers")]
    peers: PathBuf,
}

impl Programs {
    pub fn redis(&self) -> PathBuf {
        self.peers.join("redis/bin/redis-server")
    }

    /// Gives each server its usual rounds, warm-up and time limit.
    pub fn experiment(&self, workload: Workload, kinds: &[ServerKind]) -> Experiment {
        let contenders = kinds.iter().map(|&kind| self.contender(kind, &workload)).collect();
        Experiment { workload, contenders }
    }

    fn contender(&self, kind: ServerKind, workload: &Workload) -> Contender {
        let mut warm_up_messages = workload.messages.div_ceil(workload.warm_up_divisor);
        let mut rounds = workload.rounds;
        if kind.is_slow() && workload.in_flight().is_none() {
            rounds = 1;
            warm_up_messages = warm_up_messages.min(SLOW_WARM_UP_DELIVERIES / workload.fan_out());
        } else if kind == ServerKind::Redis && workload.messages_per_second.is_none() {
            rounds = rounds.min(REDIS_MAX_ROUNDS);
        }
        let program = match kind {
            ServerKind::Floor => env::current_exe().unwrap_or_default(),
            ServerKind::Redis => self.redis(),
            ServerKind::Nats => self.peers.join("nats-server"),
            ServerKind::Uws => Path::new(PEERS).join("node_modules/.bin/bun"),
            ServerKind::Socketio => self.peers.join("node"),
            _ => self.fanfare.clone(),
        };
        Contender {
            label: kind.to_string(),
            kind,
            program,
            arguments: Vec::new(),
            cores: 1,
            rounds,
            warm_up_messages,
            time_limit: kind.is_slow().then_some(SLOW_TIME_LIMIT),
            stops_at_proof: false,
        }
    }
}

/// One server, as it is run on one workload.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contender {
    pub label: String,
    pub kind: ServerKind,
    pub program: PathBuf,
    /// Beyond those that its kind always has.
    pub arguments: Vec<String>,
    /// A second core shares the client's CPU.
    pub cores: usize,
    pub rounds: usize,
    pub warm_up_messages: usize,
    pub time_limit: Option<Duration>,
    /// Whether to lower the time limit to what proves the target's ratio.
    pub stops_at_proof: bool,
}

impl Contender {
    pub fn check(&self, workload: &Workload) -> Result<()> {
        let remedy = match self.kind.is_fanfare() {
            true => "run `cargo build --release`, or pass --fanfare PATH",
            false => "run `make bench-peers`, or pass --peers FOLDER",
        };
        ensure!(self.program.is_file(), "there is no {}: {remedy}", self.program.display());
        let can_run = match self.kind {
            kind if kind.is_fanfare_websocket() || kind == ServerKind::Nats => true,
            _ if workload.in_flight().is_some() => false,
            kind => kind != ServerKind::Floor || workload.topics_per_subscriber == 1,
        };
        ensure!(
            can_run,
            "{} cannot run {}: choose other servers with --server",
            self.label,
            workload.name
        );
        Ok(())
    }

    pub fn version(&self) -> Result<String> {
        let mut command = Command::new(&self.program);
        match self.kind {
            ServerKind::Uws => command.arg(format!("{PEERS}/uws.js")),
            ServerKind::Socketio => command.arg(format!("{PEERS}/socketio.js")),
            _ => &mut command,
        };
        let output = command.arg("--version").output();
        let output = output.with_context(|| format!("cannot run {}", self.program.display()))?;
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    pub fn start(
        &self,
        workload: &Workload,
        cpus: Cpus,
        certificate: Option<&Certificate>,
    ) -> Result<ServerProcess> {
        let mut command = launch::command(&self.program, &[cpus.server, cpus.client][..self.cores]);
        let mut announcement = Announcement { marker: "listening", address: None };
        match self.kind {
            ServerKind::Floor => {
                command.args(["floor", "--listen", ANY_LOOPBACK_PORT]);
                command.arg(format!("--messages={}", workload.messages.max(1)));
                command.arg(format!("--first={}", self.warm_up_messages.max(1)));
                command.args(workload.floor_flush_every.map(|n| format!("--flush-every={n}")));
            }
            ServerKind::Fanfare | ServerKind::FanfareTls => self.serve(&mut command, "mio"),
            ServerKind::FanfareUring | ServerKind::FanfareTlsUring => {
                self.serve(&mut command, "io-uring")
            }
            ServerKind::FanfareResp | ServerKind::FanfareRespUring => {
                let is_mio = self.kind == ServerKind::FanfareResp;
                self.serve(&mut command, if is_mio { "mio" } else { "io-uring" });
                command.args(["--redis-listen", ANY_LOOPBACK_PORT]);
                announcement.marker = "listening for Redis clients";
            }
            ServerKind::Redis => announcement = configure_redis(&mut command)?,
            ServerKind::Nats => {
                command.args(["--config", &format!("{PEERS}/nats.conf")]);
                announcement.marker = "Listening for client connections";
            }
            ServerKind::Uws => {
                command.arg(format!("{PEERS}/uws.js"));
            }
            ServerKind::Socketio => {
                // The heap is where its backlog is kept.
                command.args(["--max-old-space-size=8192", &format!("{PEERS}/socketio.js")]);
            }
        }
        if let Some(certificate) = certificate {
            certificate.give_to(&mut command);
            // 10,000 handshakes in turn take most of a minute, in which no ping is answered.
            command.arg("--ping-interval=10m");
        }
        command.args(&self.arguments);
        ServerProcess::start(command, announcement)
    }

    fn serve(&self, command: &mut Command, backend: &str) {
        command.args(["serve", "--listen", ANY_LOOPBACK_PORT, "--backend", backend]);
        isolate(command);
    }
}

/// Starts Fanfare on every CPU, and gives the first address that it listens on.
pub fn start_fanfare(program: &Path, arguments: &[&str]) -> Result<(ServerProcess, SocketAddr)> {
    let mut command = launch::command(program, &system::allowed_cpus()?);
    command.args(arguments).args(["--listen", ANY_LOOPBACK_PORT]);
    isolate(&mut command);
    let process =
        ServerProcess::start(command, Announcement { marker: "listening", address: None })?;
    match process.wait_until_listening() {
        Ok(address) => Ok((process, address)),
        Err(error) => Err(process.explain(error)),
    }
}

/// A variable left in someone's shell must not change Fanfare's settings unrecorded.
pub fn isolate(command: &mut Command) {
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"FANFARE_") {
            command.env_remove(name);
        }
    }
    command.env_remove("RUST_LOG").env("NO_COLOR", "1");
}

pub fn configure_redis(command: &mut Command) -> Result<Announcement> {
    // Redis takes port 0 to mean no TCP, so a free one is found for it.
    let address = TcpListener::bind(ANY_LOOPBACK_PORT)?.local_addr()?;
    command.args([&format!("{PEERS}/redis.conf"), "--port", &address.port().to_string()]);
    Ok(Announcement { marker: "Ready to accept", address: Some(address) })
}
