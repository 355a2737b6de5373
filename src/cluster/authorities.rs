//! `--tls-ca`

use std::fmt::Display;
use std::path::Path;

use rustls::pki_types::CertificateDer;

use crate::protocol::tls::{Trust, parse_certificates};
use crate::text_file;

pub fn read_authorities(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let pem = text_file::read(path).map_err(|why| unusable(path, why))?;
    parse_certificates(&pem).map_err(|why| unusable(path, why))
}

/// Trust in the authorities of a file, or else in the public ones.
pub fn read_trust(path: Option<&Path>) -> Result<Trust, String> {
    let Some(path) = path else { return Trust::new(None).map_err(|why| why.to_string()) };
    Trust::new(Some(read_authorities(path)?)).map_err(|why| unusable(path, why))
}

fn unusable(path: &Path, why: impl Display) -> String {
    format!("cannot use --tls-ca {}: {why}", path.display())
}
