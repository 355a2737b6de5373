//! A producer's settings.

use std::path::PathBuf;
use std::time::Duration;

use super::ProducerError;
use crate::protocol::Secret;

const LONGEST_WRITE_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Settings for [`Producer::connect_with`](super::Producer::connect_with). Start from
/// [`ProducerConfig::default`], and change the fields that matter.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProducerConfig {
    /// The cluster's key, if it has one. Give the old and the new while it is being changed.
    pub cluster_key: Vec<Secret>,
    /// A PEM file with the authorities to trust where the cluster is reached over TLS.
    pub tls_ca: Option<PathBuf>,
    /// How many bytes may await their confirms before publishing has to wait. A message counts once
    /// for each worker that has yet to confirm it. The default is 16 MiB.
    pub max_unconfirmed: usize,
    /// How long a link may make no progress, how long a publish waits for room, and how long
    /// dropping the producer waits for confirms. The default is 15 seconds.
    pub write_timeout: Duration,
}

impl Default for ProducerConfig {
    fn default() -> Self {
        Self {
            cluster_key: Vec::new(),
            tls_ca: None,
            max_unconfirmed: 16 << 20,
            write_timeout: Duration::from_secs(15),
        }
    }
}

impl ProducerConfig {
    pub(super) fn validate(&self) -> Result<(), ProducerError> {
        let why = if self.max_unconfirmed == 0 {
            "max_unconfirmed must be more than 0"
        } else if self.write_timeout.is_zero() || self.write_timeout > LONGEST_WRITE_TIMEOUT {
            "write_timeout must be more than 0, and at most a year"
        } else {
            return Ok(());
        };
        Err(ProducerError::Config(why.into()))
    }
}
