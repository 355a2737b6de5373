//! Fanfare is a pub/sub server for sending the same messages to very many connections. It encodes
//! a message once, coalesces what is due, and gives each socket one write.
//!
//! The `fanfare` program runs a server from the command line. To run one inside your own program:
//!
//! ```
//! let mut config = fanfare::Config::default();
//! config.listen = "127.0.0.1:0".parse()?;
//! config.cores = Some(1);
//!
//! let server = fanfare::Server::start(config)?;
//! println!("ws://{}/ws", server.local_addr());
//! server.stop()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! To publish to a cluster of servers, use a [`Producer`]. To read MessagePack or JSON without
//! decoding all of it, see [`record`].

// Each module depends only on those that are listed before it.
mod buffer;

mod reactor;

mod text_file;

pub mod record;

mod topic;

mod message;

mod request;

mod protocol;

mod sequencer;

mod journal;

mod presence;

mod control;

mod store;

mod fanout;

mod cluster;

mod membership;

mod config;

mod webhook;

mod access;

mod node;

mod metrics;

mod session;

mod doors;

mod server;

mod client;

#[doc(hidden)]
pub mod cli;

pub use client::{Confirm, KeyedPublish, Producer, ProducerConfig, ProducerError, WorkerFailure};
pub use cluster::Roles;
pub use config::{Config, IoBackend, TlsOn, WebhookOn};
pub use protocol::Secret;
pub use server::{Error, Handle, Server};

/// For this package's tests and benchmarks. Anything here may change in any release.
#[doc(hidden)]
pub mod internals {
    pub use crate::buffer::{Leftover, Pool, Write, Written};
    pub use crate::doors::{list_redis_commands, list_routes};
    pub use crate::membership::Master;
    pub use crate::reactor::{Backend, Event, EventLoop, ReadBuffer, SendProgress, Token, Wait};
    pub use crate::{metrics::Stats, node::Node, server::Core};

    pub mod control {
        pub use crate::control::ControlMessage;
    }

    pub mod fanout {
        pub use crate::fanout::{Fanout, FanoutLimits, Views, Window};
    }

    pub mod membership {
        pub use crate::cluster::{DialEnd, Member, Roles};
        pub use crate::membership::{Access, ClusterUrl, Error, MembershipWatch};
    }

    pub mod message {
        pub use crate::message::*;
        pub use crate::sequencer::{Bundle, BundleBuilder, PublishOrigin};
    }

    pub mod os {
        pub use crate::reactor::os::{limit_allocator_caching, release_free_memory};
    }

    pub mod protocol {
        pub use crate::protocol::tls::provider as tls_provider;
        pub use crate::protocol::{Format, Framing, Raw, json, link, resp, websocket};
        pub use crate::protocol::{Violation, fluent, http, pusher};
    }

    pub mod record {
        pub use crate::record::json::validate as validate_json;
        pub use crate::record::{
            document::Document, path::Path, redact::redact, view::FieldReader, view::View,
        };

        pub mod msgpack {
            pub use crate::record::msgpack::*;
        }
    }

    pub mod topic {
        pub use crate::topic::{Namespace, Pattern, Syntax, TopicTree};
    }
}
