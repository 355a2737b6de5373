//! The flags for credentials and TLS.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{Args, ValueEnum};

use super::{Failure, secrets};
use crate::{Config, Secret, TlsOn};

/// What `serve` and `token` have to agree on.
#[derive(Args)]
pub struct TokenOptions {
    /// The secret that signs HS256 tokens; may repeat, while it is being changed
    #[arg(long, env = "FANFARE_TOKEN_SECRET", value_name = "SECRET")]
    #[arg(hide_env_values = true, allow_hyphen_values = true)]
    token_secret: Vec<Secret>,
    /// A file with such a secret on each line; may repeat
    #[arg(long, env = "FANFARE_TOKEN_SECRET_FILE", value_name = "FILE")]
    token_secret_file: Vec<PathBuf>,
    /// The tokens' aud
    #[arg(long, env = "FANFARE_TOKEN_AUDIENCE", value_name = "AUDIENCE")]
    pub token_audience: Option<String>,
    /// The tokens' iss
    #[arg(long, env = "FANFARE_TOKEN_ISSUER", value_name = "ISSUER")]
    pub token_issuer: Option<String>,
}

#[derive(Args)]
pub struct TrustOptions {
    /// Trust the authorities in this PEM file, in place of the public ones
    #[arg(long, env = "FANFARE_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Access")]
pub struct AccessOptions {
    #[command(flatten)]
    tokens: TokenOptions,
    /// A PEM file of public keys for RS256, ES256 or EdDSA tokens; may repeat
    #[arg(long, env = "FANFARE_TOKEN_PUBLIC_KEY", value_name = "FILE")]
    token_public_key: Vec<PathBuf>,
    /// A key for /api, /metrics and Redis clients; may repeat
    #[arg(long, env = "FANFARE_API_KEY", value_name = "KEY")]
    #[arg(hide_env_values = true, allow_hyphen_values = true)]
    api_key: Vec<Secret>,
    /// A file with such a key on each line; may repeat
    #[arg(long, env = "FANFARE_API_KEY_FILE", value_name = "FILE")]
    api_key_file: Vec<PathBuf>,
    /// The shared key that Fluent senders must prove; may repeat
    #[arg(long, env = "FANFARE_FLUENT_KEY", value_name = "KEY")]
    #[arg(hide_env_values = true, allow_hyphen_values = true)]
    fluent_key: Vec<Secret>,
    /// A file with such a key on each line; may repeat
    #[arg(long, env = "FANFARE_FLUENT_KEY_FILE", value_name = "FILE")]
    fluent_key_file: Vec<PathBuf>,
    /// Listen on an address other than loopback without keys, though anyone may then do anything
    #[arg(long, env = "FANFARE_ALLOW_ANONYMOUS", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    allow_anonymous: Option<bool>,
    /// Let web pages of this origin connect, beside those on loopback; may repeat
    #[arg(long, env = "FANFARE_ALLOW_ORIGIN", value_name = "ORIGIN", value_delimiter = ',')]
    allow_origin: Vec<String>,
    /// A PEM file of the server's certificate, followed by any that vouch for it
    #[arg(long, env = "FANFARE_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// A PEM file of its private key
    #[arg(long, env = "FANFARE_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// The addresses that then speak only TLS [default: web]
    #[arg(
        long,
        env = "FANFARE_TLS_ON",
        value_name = "DOORS",
        value_delimiter = ',',
        ignore_case = true
    )]
    tls_on: Vec<DoorName>,
    #[command(flatten)]
    trust: TrustOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum DoorName {
    Web,
    Redis,
    Fluent,
    Cluster,
}

impl TokenOptions {
    pub fn secrets(&self) -> Result<Vec<Secret>, Failure> {
        secrets::read("token-secret", &self.token_secret, &self.token_secret_file)
    }
}

impl AccessOptions {
    /// The default settings, but for these.
    pub fn into_config(self) -> Result<Config, Failure> {
        let tls_on = self.tls_on.iter().map(|door| match door {
            DoorName::Web => TlsOn::Web,
            DoorName::Redis => TlsOn::Redis,
            DoorName::Fluent => TlsOn::Fluent,
            DoorName::Cluster => TlsOn::Cluster,
        });
        Ok(Config {
            token_secret: self.tokens.secrets()?,
            token_public_key: self.token_public_key,
            token_audience: self.tokens.token_audience,
            token_issuer: self.tokens.token_issuer,
            api_key: secrets::read("api-key", &self.api_key, &self.api_key_file)?,
            fluent_key: secrets::read("fluent-key", &self.fluent_key, &self.fluent_key_file)?,
            allow_anonymous: self.allow_anonymous == Some(true),
            allow_origin: self.allow_origin.iter().map(|origin| origin.trim().into()).collect(),
            tls_cert: self.tls_cert,
            tls_key: self.tls_key,
            tls_on: tls_on.collect(),
            tls_ca: self.trust.tls_ca,
            ..Config::default()
        })
    }
}
