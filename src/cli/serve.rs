//! `fanfare serve`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Args, ValueEnum};

use super::access::AccessOptions;
use super::cluster::KeyOptions;
use super::process::{LogOptions, Signals, end_on_panic};
use super::{Command, Failure, units};
use crate::reactor::os;
use crate::{Config, Handle, IoBackend, Roles, Server};

/// Run a server
///
/// A flag beats its variable, which beats the configuration file. SIGHUP reloads keys and
/// certificates. SIGTERM and SIGINT drain it.
#[derive(Args)]
#[command(args_override_self = true)]
#[command(after_help = "Examples:
  fanfare serve --redis-listen 127.0.0.1:6380
  fanfare serve --listen 0.0.0.0:6020 --token-secret-file token.secret --api-key-file api.key
  fanfare serve --cluster master://127.0.0.1:6030")]
pub struct Serve {
    /// The address for WebSocket and HTTP; port 0 picks a free one [default: 127.0.0.1:6020]
    #[arg(long, env = "FANFARE_LISTEN", value_name = "ADDR", value_parser = units::address)]
    listen: Option<SocketAddr>,
    /// The address for Redis clients [default: none]
    #[arg(long, env = "FANFARE_REDIS_LISTEN", value_name = "ADDR", value_parser = units::address)]
    redis_listen: Option<SocketAddr>,
    /// The address for Fluent Bit, Fluentd and Docker's log driver [default: none]
    #[arg(long, env = "FANFARE_FLUENT_LISTEN", value_name = "ADDR", value_parser = units::address)]
    fluent_listen: Option<SocketAddr>,
    /// The number of event loops [default: one for each CPU that the process may use]
    #[arg(long, env = "FANFARE_CORES", value_name = "N", value_parser = units::count::<usize>)]
    cores: Option<usize>,
    /// Do not pin each core to a CPU
    #[arg(long, env = "FANFARE_NO_PIN", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    no_pin: Option<bool>,
    /// How cores talk to the kernel [default: auto]
    #[arg(long, env = "FANFARE_BACKEND", ignore_case = true)]
    backend: Option<BackendName>,
    /// A TOML file whose keys are the names of these flags
    #[arg(long, env = "FANFARE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Make a WebSocket on any other path a packed member of this room
    #[arg(long, env = "FANFARE_DEFAULT_ROOM", value_name = "NAME")]
    default_room: Option<String>,
    /// Send this to each room member on joining
    #[arg(long, env = "FANFARE_GREETING", value_name = "TEXT")]
    greeting: Option<String>,
    /// Remove a path from every JSON or MessagePack message on these topics; may repeat
    #[arg(long, env = "FANFARE_REDACT", value_name = "PATTERN=PATH", value_delimiter = ',')]
    redact: Vec<String>,
    #[command(flatten)]
    log: LogOptions,
    #[command(flatten)]
    access: AccessOptions,
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    limits: Limits,
}

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
struct Cluster {
    /// Join a cluster: master://HOST:PORT, or etcd://HOST:PORT[,HOST:PORT]/NAME
    #[arg(long, env = "FANFARE_CLUSTER", value_name = "URL", hide_env_values = true)]
    cluster: Option<String>,
    /// The address for links from workers and producers [default: a free port beside --listen]
    #[arg(long, env = "FANFARE_CLUSTER_LISTEN", value_name = "ADDR", value_parser = units::address)]
    cluster_listen: Option<SocketAddr>,
    /// The host, and perhaps the port, at which they reach it [default: that address]
    #[arg(long, env = "FANFARE_ADVERTISE", value_name = "ADDR")]
    advertise: Option<String>,
    /// What this worker does for requests [default: gateway,router]
    #[arg(long, env = "FANFARE_ROLE", value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = ["gateway", "router"])]
    role: Vec<String>,
    #[command(flatten)]
    keys: KeyOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Limits")]
struct Limits {
    /// The longest that a message is held to share a write; 0 flushes every turn [default: 50ms]
    #[arg(long, env = "FANFARE_MAX_DELAY", value_name = "TIME", value_parser = units::duration)]
    max_delay: Option<Duration>,
    /// The largest message that a client may send [default: 1MiB]
    #[arg(long, env = "FANFARE_MAX_MESSAGE", value_name = "SIZE", value_parser = units::size)]
    max_message: Option<usize>,
    /// The most that a connection may be owed before it is closed as slow [default: 32MiB]
    #[arg(long, env = "FANFARE_MAX_BACKLOG", value_name = "SIZE", value_parser = units::size)]
    max_backlog: Option<usize>,
    /// How long a connection that is owed output may take none [default: 15s]
    #[arg(long, env = "FANFARE_WRITE_TIMEOUT", value_name = "TIME", value_parser = units::duration)]
    write_timeout: Option<Duration>,
    /// The memory for input, batches and backlogs, on all cores together [default: 1GiB]
    #[arg(long, env = "FANFARE_MEMORY_LIMIT", value_name = "SIZE", value_parser = units::size)]
    memory_limit: Option<usize>,
    /// How long a connection may be silent before it is pinged [default: 25s]
    #[arg(long, env = "FANFARE_PING_INTERVAL", value_name = "TIME", value_parser = units::duration)]
    ping_interval: Option<Duration>,
    /// How long it then has to answer [default: 20s]
    #[arg(long, env = "FANFARE_PING_TIMEOUT", value_name = "TIME", value_parser = units::duration)]
    ping_timeout: Option<Duration>,
    /// How long a request's head may take, or a body or Redis command stand still [default: 10s]
    #[arg(long, env = "FANFARE_HANDSHAKE_TIMEOUT", value_name = "TIME", value_parser = units::duration)]
    handshake_timeout: Option<Duration>,
    /// The most connections at once [default: what the limit on descriptors allows]
    #[arg(long, env = "FANFARE_MAX_CONNECTIONS", value_name = "N", value_parser = units::count::<usize>)]
    max_connections: Option<usize>,
    /// The most subscriptions of one WebSocket or event stream [default: 1024]
    #[arg(long, env = "FANFARE_MAX_SUBSCRIPTIONS", value_name = "N", value_parser = units::count::<usize>)]
    max_subscriptions: Option<usize>,
    /// The most subscriptions of one Redis connection [default: 1000000]
    #[arg(long, env = "FANFARE_MAX_BACKEND_SUBSCRIPTIONS", value_name = "N", value_parser = units::count::<usize>)]
    max_backend_subscriptions: Option<usize>,
    /// The most messages a second that one WebSocket may publish; 0 or off for any [default: off]
    #[arg(long, env = "FANFARE_MAX_PUBLISH_RATE", value_name = "N", value_parser = rate)]
    max_publish_rate: Option<u32>,
    /// The longest that a request waits for its answer [default: 10s]
    #[arg(long, env = "FANFARE_REQUEST_TIMEOUT", value_name = "TIME", value_parser = units::duration)]
    request_timeout: Option<Duration>,
    /// The most requests that one connection may be waiting on [default: 1024]
    #[arg(long, env = "FANFARE_MAX_REQUESTS", value_name = "N", value_parser = units::count::<usize>)]
    max_requests: Option<usize>,
    /// After SIGTERM, how long it goes on serving while /readyz says no [default: 0s]
    #[arg(long, env = "FANFARE_DRAIN_DELAY", value_name = "TIME", value_parser = units::duration)]
    drain_delay: Option<Duration>,
    /// The time over which it then closes its connections [default: 10s]
    #[arg(long, env = "FANFARE_DRAIN_TIME", value_name = "TIME", value_parser = units::duration)]
    drain_time: Option<Duration>,
}

#[derive(Clone, Copy, ValueEnum)]
enum BackendName {
    Auto,
    Mio,
    #[value(alias = "io_uring")]
    IoUring,
}

fn rate(text: &str) -> Result<u32, String> {
    match text.trim() {
        off if off.eq_ignore_ascii_case("off") => Ok(0),
        rate => units::count(rate.strip_suffix("/s").unwrap_or(rate)),
    }
}

/// Reads the configuration file again too, since it may hold keys or name their files.
fn reload(server: &Handle) -> Result<(), Failure> {
    let Command::Serve(serve) = super::parse()?.command else { unreachable!("it is running") };
    Ok(server.reload(&serve.into_config()?)?)
}

impl Serve {
    pub fn run(self) -> Result<(), Failure> {
        self.log.start_logging();
        end_on_panic();
        os::bound_allocator_slack();
        let signals = Signals::catch()?;
        let server = Server::start(self.into_config()?)?;
        let (reloading, draining) = (server.handle(), server.handle());
        signals.handle(move || reload(&reloading), move || draining.drain());
        Ok(server.wait()?)
    }

    fn into_config(self) -> Result<Config, Failure> {
        let (default, cluster, limits) = (self.access.into_config()?, self.cluster, self.limits);
        Ok(Config {
            listen: self.listen.unwrap_or(default.listen),
            redis_listen: self.redis_listen,
            fluent_listen: self.fluent_listen,
            cores: self.cores,
            no_pin: self.no_pin.unwrap_or(default.no_pin),
            backend: match self.backend {
                None | Some(BackendName::Auto) => IoBackend::Auto,
                Some(BackendName::Mio) => IoBackend::Mio,
                Some(BackendName::IoUring) => IoBackend::IoUring,
            },
            default_room: self.default_room,
            greeting: self.greeting,
            redact: self.redact,
            cluster: cluster.cluster,
            cluster_listen: cluster.cluster_listen,
            advertise: cluster.advertise,
            cluster_key: cluster.keys.read()?,
            role: Roles::from_names(&cluster.role),
            max_delay: limits.max_delay.unwrap_or(default.max_delay),
            max_message: limits.max_message.unwrap_or(default.max_message),
            max_backlog: limits.max_backlog.unwrap_or(default.max_backlog),
            write_timeout: limits.write_timeout.unwrap_or(default.write_timeout),
            memory_limit: limits.memory_limit.unwrap_or(default.memory_limit),
            ping_interval: limits.ping_interval.unwrap_or(default.ping_interval),
            ping_timeout: limits.ping_timeout.unwrap_or(default.ping_timeout),
            handshake_timeout: limits.handshake_timeout.unwrap_or(default.handshake_timeout),
            max_connections: limits.max_connections,
            max_subscriptions: limits.max_subscriptions.unwrap_or(default.max_subscriptions),
            max_backend_subscriptions: limits
                .max_backend_subscriptions
                .unwrap_or(default.max_backend_subscriptions),
            max_publish_rate: limits.max_publish_rate.filter(|&rate| rate > 0),
            request_timeout: limits.request_timeout.unwrap_or(default.request_timeout),
            max_requests: limits.max_requests.unwrap_or(default.max_requests),
            drain_delay: limits.drain_delay.unwrap_or(default.drain_delay),
            drain_time: limits.drain_time.unwrap_or(default.drain_time),
            ..default
        })
    }
}
