//! The configuration file. Its keys are the flags' names, so it is read by turning it into flags:
//! each setting is then declared, parsed and explained in one place.

use std::error::Error;
use std::path::{Path, PathBuf};

use clap::error::ContextKind;
use clap::parser::ValueSource;
use clap::{ArgAction, ArgMatches, Command};
use toml::{Table, Value};

use super::Failure;
use crate::text_file;

/// The file's settings that no flag or variable in `given` overrides.
pub fn flags(command: &Command, given: &ArgMatches) -> Result<Vec<String>, Failure> {
    let Some(path) = given.get_one::<PathBuf>("config") else { return Ok(Vec::new()) };
    let in_file = |problem| Failure::Usage(format!("{}: {problem}", path.display()));
    let mut flags = Vec::new();
    let mut names = Vec::new();
    for (key, value) in read(path).map_err(|error| in_file(error.to_string()))? {
        let name = key.to_ascii_lowercase().replace('_', "-");
        if names.contains(&name) {
            return Err(in_file(format!("{name} is set twice")));
        }
        flags.extend(flags_of_setting(&name, value, command, given).map_err(in_file)?);
        names.push(name);
    }
    Ok(flags)
}

fn read(path: &Path) -> Result<Table, Box<dyn Error>> {
    let text = text_file::read(path)?;
    // The parser's own report quotes the line, which may hold a secret.
    text.parse().map_err(|error: toml::de::Error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
        let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
        format!("line {line}: {}", error.message()).into()
    })
}

fn flags_of_setting(
    name: &str,
    value: Value,
    command: &Command,
    given: &ArgMatches,
) -> Result<Vec<String>, String> {
    let Some(argument) = (command.get_arguments())
        .find(|argument| argument.get_long() == Some(name) && name != "config")
    else {
        return Err(unknown_key(name, command));
    };
    let values = match value {
        Value::Array(values) if matches!(argument.get_action(), ArgAction::Append) => values,
        value => vec![value],
    };
    let mut flags = Vec::new();
    for value in values {
        let flag = match value {
            Value::String(text) => format!("--{name}={text}"),
            Value::Array(_) | Value::Table(_) => {
                return Err(format!("{name} takes a single value"));
            }
            value => format!("--{name}={value}"),
        };
        if let Err(error) = command.clone().try_get_matches_from(["serve", &flag]) {
            let rendered = error.render().to_string();
            let explanation = rendered.split("\n\nFor more information").next().unwrap_or_default();
            return Err(explanation.trim_start_matches("error: ").into());
        }
        flags.push(flag);
    }
    match given.value_source(argument.get_id().as_str()) {
        Some(ValueSource::CommandLine | ValueSource::EnvVariable) => Ok(Vec::new()),
        _ => Ok(flags),
    }
}

fn unknown_key(name: &str, command: &Command) -> String {
    let refusal = command.clone().try_get_matches_from(["serve", &format!("--{name}")]).err();
    match refusal.as_ref().and_then(|error| error.get(ContextKind::SuggestedArg)) {
        Some(flag) => {
            format!("unknown key {name:?}; is it {:?}?", flag.to_string().trim_start_matches('-'))
        }
        None => {
            format!("unknown key {name:?}; keys are the flags of `fanfare serve`, in no section")
        }
    }
}
