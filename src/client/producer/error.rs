use std::fmt;

/// Why a [`Producer`](super::Producer) could not connect, or a publish failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProducerError {
    /// The URL or a setting is wrong.
    #[error("{0}")]
    Config(String),
    /// The master or etcd gave no list of workers.
    #[error("{0}")]
    Membership(String),
    /// The topic cannot be published to, or the payload is not the JSON that it should be. Nothing
    /// was sent.
    #[error("{0}")]
    Invalid(String),
    /// The payload is over the `--max-message` of a worker that wants it. From a confirm, this may
    /// mean that workers with a higher limit have the message.
    #[error("{0}")]
    TooLarge(String),
    /// Too many bytes await their confirms. Nothing was sent.
    #[error("too many bytes await their confirms")]
    Full,
    /// These workers may or may not have the message. Every other worker that wants it has it.
    #[error("not confirmed by {}", list(.0))]
    Unconfirmed(Vec<WorkerFailure>),
    /// The producer's thread could not start, or cannot go on.
    #[error("the producer has stopped: {0}")]
    Stopped(String),
}

/// A worker that did not confirm a message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkerFailure {
    /// Its id, as `fanfare nodes` shows it.
    pub id: String,
    /// The host and port at which it was dialled.
    pub address: String,
    /// What went wrong, for people to read.
    pub reason: String,
}

impl fmt::Display for WorkerFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "worker {} at {} ({})", self.id, self.address, self.reason)
    }
}

fn list(workers: &[WorkerFailure]) -> String {
    workers.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

impl ProducerError {
    /// Joins two failures of one message. One that a retry cannot cure hides the other.
    pub(super) fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unconfirmed(mut workers), Self::Unconfirmed(more)) => {
                workers.extend(more);
                Self::Unconfirmed(workers)
            }
            (Self::Unconfirmed(_), lasting) | (lasting, _) => lasting,
        }
    }
}
