//! The refusal to listen, unguarded, where strangers can reach.

use std::net::SocketAddr;

use super::Error;

/// An address to listen on, as the operator knows it.
pub struct Exposure {
    pub flag: &'static str,
    pub address: SocketAddr,
    /// What anyone who reaches it could do.
    pub risk: &'static str,
    /// If it can have a key: the flag for that, and whether one was given.
    pub key: Option<(&'static str, bool)>,
}

impl Exposure {
    pub fn check(self, allow_anonymous: bool) -> Result<(), Error> {
        let Self { flag, address, risk, key } = self;
        let has_key = key.is_some_and(|(_, is_given)| is_given);
        if address.ip().to_canonical().is_loopback() || has_key || allow_anonymous {
            return Ok(());
        }
        let add_key = key.map(|(flag, _)| format!("--{flag}, or ")).unwrap_or_default();
        Err(Error::Config(format!(
            "--{flag} {address} is not a loopback address, and anyone who reaches it could {risk}; \
             add {add_key}--allow-anonymous if that is intended"
        )))
    }
}
