//! A server's settings, and the checks that they pass once, at the start.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use super::doors::Entrance;
use super::redaction::Redactor;
use super::{Error, Exposure, origin};
use crate::cluster::Roles;
use crate::cluster::membership::ClusterUrl;
use crate::message::MOST_PAYLOAD_BYTES;
use crate::protocol::Secret;
use crate::topic;

const MOST_CORES: usize = 1024;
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
    /// The address for senders of the Fluent Forward protocol, if there is to be one.
    pub fluent_listen: Option<SocketAddr>,
    /// Those have to prove one of these, if there are any.
    pub fluent_key: Vec<Secret>,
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
    /// Paths to remove from the records of some topics, each as `PATTERN=PATH`.
    pub redact: Vec<String>,
    /// Allows an address other than loopback, though anyone who reaches it may do anything.
    pub allow_anonymous: bool,
    /// Browser origins to allow beside loopback ones, such as `https://example.com`, or `*`.
    pub allow_origin: Vec<String>,
    /// Where the cluster's members are listed, such as `master://10.0.0.1:6030`.
    pub cluster: Option<String>,
    /// The address for links. `None` means a free port beside `listen`.
    pub cluster_listen: Option<SocketAddr>,
    /// The host, and perhaps the port, at which others reach that address.
    pub advertise: Option<String>,
    /// Links have to prove one of these, if there are any.
    pub cluster_key: Vec<Secret>,
    /// What the worker does for requests.
    pub role: Roles,
    /// A PEM file of the authorities to trust, in place of the usual ones.
    pub tls_ca: Option<PathBuf>,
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
            fluent_listen: None,
            fluent_key: Vec::new(),
            cores: None,
            no_pin: false,
            backend: Backend::Auto,
            default_room: None,
            greeting: None,
            redact: Vec::new(),
            allow_anonymous: false,
            allow_origin: Vec::new(),
            cluster: None,
            cluster_listen: None,
            advertise: None,
            cluster_key: Vec::new(),
            role: Roles::Both,
            tls_ca: None,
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
    /// The addresses to listen on.
    pub(super) fn listeners(&self) -> impl Iterator<Item = (Entrance, SocketAddr)> + use<> {
        let links = self
            .cluster
            .as_ref()
            .map(|_| self.cluster_listen.unwrap_or((self.listen.ip(), 0).into()));
        [
            (Entrance::Web, Some(self.listen)),
            (Entrance::Redis, self.redis_listen),
            (Entrance::Fluent, self.fluent_listen),
            (Entrance::Cluster, links),
        ]
        .into_iter()
        .filter_map(|(entrance, address)| Some((entrance, address?)))
    }

    pub(super) fn cluster_url(&self) -> Result<Option<ClusterUrl>, Error> {
        let url = self.cluster.as_deref().map(str::parse).transpose();
        url.map_err(|why| Error::Config(format!("bad --cluster: {why}")))
    }

    /// Where others are to dial the address for links, which has been bound as `bound`.
    pub(super) fn advertised(&self, bound: SocketAddr) -> String {
        match self.advertise.as_deref().map(str::trim) {
            None => bound.to_string(),
            Some(host) if let Ok(ip) = host.parse() => {
                SocketAddr::new(ip, bound.port()).to_string()
            }
            Some(host) if host.ends_with(']') || !host.contains(':') => {
                format!("{host}:{}", bound.port())
            }
            Some(address) => address.into(),
        }
    }

    pub(super) fn validate(&self) -> Result<(), Error> {
        for (entrance, address) in self.listeners() {
            let key = |flag, keys: &[Secret]| Some((flag, !keys.is_empty()));
            let (flag, risk, key) = match entrance {
                Entrance::Web => ("listen", "publish and subscribe", None),
                Entrance::Redis => ("redis-listen", "publish and subscribe", None),
                Entrance::Fluent => {
                    ("fluent-listen", "publish", key("fluent-key", &self.fluent_key))
                }
                _ => ("cluster-listen", "publish", key("cluster-key", &self.cluster_key)),
            };
            Exposure { flag, address, risk, key }.check(self.allow_anonymous)?;
            if entrance == Entrance::Cluster {
                self.validate_links(address)?;
            }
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
        let has_cluster_flag =
            self.cluster_listen.is_some() || self.advertise.is_some() || self.role != Roles::Both;
        require(self.cluster.is_some() || !has_cluster_flag, || {
            "--cluster-listen, --advertise and --role need --cluster".into()
        })?;
        Redactor::new(self).map_err(Error::Config)?;
        self.validate_fluent()?;
        self.validate_amounts()?;
        self.validate_times()
    }

    fn validate_links(&self, address: SocketAddr) -> Result<(), Error> {
        self.cluster_url()?;
        require(self.advertise.is_some() || !address.ip().is_unspecified(), || {
            format!("others cannot dial {}; name this machine with --advertise", address.ip())
        })?;
        let advertised = self.advertised(address);
        let is_dialable = advertised.rsplit_once(':').is_some_and(|(host, port)| {
            let is_host = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:[]%".contains(&byte);
            (1..=255).contains(&host.len())
                && host.bytes().all(is_host)
                && port.parse::<u16>().is_ok()
        });
        require(is_dialable, || "--advertise must be a host, with or without a port".into())?;
        require(self.role.is_gateway() || self.redis_listen.is_none(), || {
            "--role router has no clients, so it takes no --redis-listen".into()
        })
    }

    fn validate_fluent(&self) -> Result<(), Error> {
        let is_blank = self.fluent_key.iter().any(|key| key.reveal().is_empty());
        require(!is_blank, || "--fluent-key is empty".into())?;
        require(self.fluent_key.is_empty() || self.fluent_listen.is_some(), || {
            "--fluent-key needs --fluent-listen".into()
        })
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
        require(self.max_message <= MOST_PAYLOAD_BYTES, || {
            format!("--max-message must be at most {}MiB", MOST_PAYLOAD_BYTES >> 20)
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
