//! Secrets, each of which may be given by a flag or by that flag's `-file` form.

use std::path::PathBuf;

use super::Failure;
use crate::Secret;
use crate::text_file;

/// The values of `--{flag}`, and then those in the files of `--{flag}-file`.
pub fn read(flag: &str, given: &[Secret], files: &[PathBuf]) -> Result<Vec<Secret>, Failure> {
    // Most likely a variable that was not set, which must not leave a door open.
    if given.iter().any(|secret| secret.reveal().trim_ascii().is_empty()) {
        return Err(Failure::Usage(format!("--{flag} is empty; give a secret, or leave it out")));
    }
    let mut secrets = given.to_vec();
    for path in files {
        let in_file = |why| Failure::Usage(format!("--{flag}-file {}: {why}", path.display()));
        secrets.extend(text_file::read_lines(path).map_err(in_file)?.into_iter().map(Secret::from));
    }
    Ok(secrets)
}
