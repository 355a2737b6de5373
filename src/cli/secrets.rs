//! Secrets, each of which may be given by a flag or by that flag's `-file` form.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use super::{Failure, text};
use crate::Secret;

const MOST_FILE_BYTES: usize = 64 << 10;

/// The values of `--{flag}`, and then those in the files of `--{flag}-file`.
pub fn read(flag: &str, given: &[Secret], files: &[PathBuf]) -> Result<Vec<Secret>, Failure> {
    // Most likely a variable that was not set, which must not leave a door open.
    if given.iter().any(|secret| secret.reveal().trim_ascii().is_empty()) {
        return Err(Failure::Usage(format!("--{flag} is empty; give a secret, or leave it out")));
    }
    let mut secrets = given.to_vec();
    for path in files {
        let in_file = |why| Failure::Usage(format!("--{flag}-file {}: {why}", path.display()));
        secrets.extend(read_file(path).map_err(in_file)?);
    }
    Ok(secrets)
}

fn read_file(path: &Path) -> io::Result<Vec<Secret>> {
    let mut contents = String::new();
    let decoded = text::decode(BufReader::new(File::open(path)?))?;
    if decoded.take(MOST_FILE_BYTES as u64).read_to_string(&mut contents)? == MOST_FILE_BYTES {
        return Err(io::Error::other("it is too large to be a file of secrets"));
    }
    if contents.trim().is_empty() {
        return Err(io::Error::other("it is empty; put a secret on a line of its own"));
    }
    Ok(contents.lines().map(str::trim).filter(|line| !line.is_empty()).map(Into::into).collect())
}
