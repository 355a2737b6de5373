//! A server's settings, and the checks that they pass once, at the start.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use super::{Error, origin};
use crate::topic;

const MOST_CORES: usize = 1024;
/// Offsets in bundles and batches have 32 bits, and escaping can make a message six times as long.
const LARGEST_MAX_MESSAGE: usize = 512 << 20;
const SMALLEST_MEMORY_LIMIT: usize = 1 << 20;
const LONGEST_TIME: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// How cores talk to the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// The best that this build and this system offer.
    #[default]
    Auto,
    /// `epoll` or `kqueue`.
    Mio,
    /// `io_uring`. Starting fails if this build or this system lacks it.
    IoUring,
}

/// A server's settings. Each has the name and the meaning of a flag of `fanfare serve`; sizes are
/// in bytes. Start from [`Config::default`], and change the fields that matter.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The address for WebSocket and HTTP. Port 0 picks a free port.
    pub listen: SocketAddr,
    /// The address for Redis clients, if there is to be one.
    pub redis_listen: Option<SocketAddr>,
    /// The number of event loops. `None` means one for each CPU that the process may use.
    pub cores: Option<usize>,
    /// Leaves the cores' threads free to move between CPUs.
    pub no_pin: bool,
    /// How cores talk to the kernel.
    pub backend: Backend,
    /// The room that a WebSocket on any other path joins, as a packed member.
    pub default_room: Option<String>,
    /// Sent to each room member on joining.
    pub greeting: Option<String>,
    /// Allows an address other than loopback, though anyone who reaches it may do anything.
    pub allow_anonymous: bool,
    /// Browser origins to allow beside loopback ones, such as `https://example.com`, or `*`.
    pub allow_origin: Vec<String>,
    /// The longest that a message is deliberately held to share a write with later ones.
    pub max_delay: Duration,
    /// The largest message that a client may send.
    pub max_message: usize,
    /// The most that one connection may be owed before it is closed as a slow consumer.
    pub max_backlog: usize,
    /// How long a connection that is owed output may take none of it.
    pub write_timeout: Duration,
    /// The memory for input, bundles, batches and backlogs, on all cores together.
    pub memory_limit: usize,
    /// How long a connection may be silent before it is pinged.
    pub ping_interval: Duration,
    /// How long it then has to send something.
    pub ping_timeout: Duration,
    /// How long a request's head may take, and how long a body or a Redis command may stand still.
    pub handshake_timeout: Duration,
    /// The most connections at once. `None` means what the limit on descriptors allows.
    pub max_connections: Option<usize>,
    /// The most subscriptions of one WebSocket or event stream.
    pub max_subscriptions: usize,
    /// The most subscriptions of one Redis connection.
    pub max_backend_subscriptions: usize,
    /// The most messages a second that one WebSocket may publish. `None` means no limit.
    pub max_publish_rate: Option<u32>,
    /// The longest that a request waits for its answer.
    pub request_timeout: Duration,
    /// The most requests that one connection may be waiting on.
    pub max_requests: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 6020).into(),
            redis_listen: None,
            cores: None,
            no_pin: false,
            backend: Backend::Auto,
            default_room: None,
            greeting: None,
            allow_anonymous: false,
            allow_origin: Vec::new(),
            max_delay: Duration::from_millis(50),
            max_message: 1 << 20,
            max_backlog: 32 << 20,
            write_timeout: Duration::from_secs(15),
            memory_limit: 1 << 30,
            ping_interval: Duration::from_secs(25),
            ping_timeout: Duration::from_secs(20),
            handshake_timeout: Duration::from_secs(10),
            max_connections: None,
            max_subscriptions: 1024,
            max_backend_subscriptions: 1_000_000,
            max_publish_rate: None,
            request_timeout: Duration::from_secs(10),
            max_requests: 1024,
        }
    }
}

impl Config {
    pub(super) fn validate(&self) -> Result<(), Error> {
        for (flag, address) in [("listen", Some(self.listen)), ("redis-listen", self.redis_listen)]
        {
            let Some(address) = address else { continue };
            require(address.ip().to_canonical().is_loopback() || self.allow_anonymous, || {
                format!(
                    "--{flag} {address} is not a loopback address, and anyone who reaches it could \
                     publish and subscribe; add --allow-anonymous if that is intended"
                )
            })?;
        }
        require(self.cores.is_none_or(|cores| (1..=MOST_CORES).contains(&cores)), || {
            format!("--cores must be from 1 to {MOST_CORES}")
        })?;
        if let Some(room) = &self.default_room {
            topic::check_publishable(room.as_bytes()).map_err(|why| {
                Error::Config(format!("--default-room {room:?} is no topic: {why}"))
            })?;
        }
        for allowed in &self.allow_origin {
            require(origin::is_well_formed(allowed), || {
                format!("--allow-origin {allowed:?} must look like https://example.com, or be *")
            })?;
        }
        self.validate_amounts()?;
        self.validate_times()
    }

    fn validate_amounts(&self) -> Result<(), Error> {
        for (flag, is_zero) in [
            ("max-message", self.max_message == 0),
            ("max-backlog", self.max_backlog == 0),
            ("max-connections", self.max_connections == Some(0)),
            ("max-subscriptions", self.max_subscriptions == 0),
            ("max-backend-subscriptions", self.max_backend_subscriptions == 0),
            ("max-publish-rate", self.max_publish_rate == Some(0)),
            ("max-requests", self.max_requests == 0),
        ] {
            require(!is_zero, || format!("--{flag} must be more than 0"))?;
        }
        require(self.max_message <= LARGEST_MAX_MESSAGE, || {
            format!("--max-message must be at most {}MiB", LARGEST_MAX_MESSAGE >> 20)
        })?;
        require(self.memory_limit >= SMALLEST_MEMORY_LIMIT.max(2 * self.max_message), || {
            "--memory-limit must be at least 1MiB, and at least twice --max-message".into()
        })
    }

    fn validate_times(&self) -> Result<(), Error> {
        require(self.max_delay <= LONGEST_TIME, || "--max-delay must be at most a year".into())?;
        for (flag, time) in [
            ("write-timeout", self.write_timeout),
            ("ping-interval", self.ping_interval),
            ("ping-timeout", self.ping_timeout),
            ("handshake-timeout", self.handshake_timeout),
            ("request-timeout", self.request_timeout),
        ] {
            require(!time.is_zero() && time <= LONGEST_TIME, || {
                format!("--{flag} must be more than 0, and at most a year")
            })?;
        }
        Ok(())
    }
}

fn require(condition: bool, message: impl FnOnce() -> String) -> Result<(), Error> {
    if condition { Ok(()) } else { Err(Error::Config(message())) }
}
