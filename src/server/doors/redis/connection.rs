//! The commands that set up, test and end a connection.

use super::call::{Call, Outcome, Replies, Session};
use super::commands::{is_word, required, wrong_number};
use super::info::REDIS_VERSION;
use crate::message::MOST_NAME_BYTES;
use crate::protocol::excerpt;
use crate::protocol::resp::{Arguments, Version};

/// Channels belong to no database, so the number is only checked.
const DATABASES: i64 = 16;
const USER: &[u8] = b"default";
/// Clients go by the start of this.
const HELLO_NEEDS_AUTH: &str = "NOAUTH HELLO must be called with the client already authenticated, \
                                or else as HELLO <proto> AUTH default <key>";

pub fn ping(call: &mut Call<'_, '_>, mut arguments: Arguments<'_>) -> Outcome {
    let text = arguments.next();
    match text {
        _ if arguments.len() > 0 => return Err(wrong_number("ping")),
        _ if call.is_only_subscriber() => {
            call.reply.array(2).bulk(b"pong").bulk(text.unwrap_or_default())
        }
        Some(text) => call.reply.bulk(text),
        None => call.reply.status("PONG"),
    };
    Ok(())
}

pub fn echo(call: &mut Call<'_, '_>, mut arguments: Arguments<'_>) -> Outcome {
    call.reply.bulk(required(&mut arguments));
    Ok(())
}

pub fn select(call: &mut Call<'_, '_>, mut arguments: Arguments<'_>) -> Outcome {
    match integer(required(&mut arguments)) {
        Some(0..DATABASES) => call.ok(),
        Some(_) => Err("ERR DB index is out of range".into()),
        None => Err("ERR value is not an integer or out of range".into()),
    }
}

pub fn hello(call: &mut Call<'_, '_>, mut arguments: Arguments<'_>) -> Outcome {
    let version = match arguments.next().map(integer) {
        None => call.session.version,
        Some(Some(2)) => Version::Two,
        Some(Some(3)) => Version::Three,
        Some(Some(_)) => return Err("NOPROTO unsupported protocol version".into()),
        Some(None) => return Err("ERR Protocol version is not an integer or out of range".into()),
    };
    let (mut login, mut name) = (None, None);
    while let Some(option) = arguments.next() {
        if is_word(option, "auth") && arguments.len() >= 2 {
            login = arguments.next().zip(arguments.next());
        } else if is_word(option, "setname") && arguments.len() >= 1 {
            name = Some(check_name(required(&mut arguments))?);
        } else {
            return Err(format!("ERR Syntax error in HELLO option {}", excerpt(option)));
        }
    }
    match login {
        Some((user, key)) => sign_in(call, user, key)?,
        None if call.intake.permit.is_stranger() => return Err(HELLO_NEEDS_AUTH.into()),
        None => {}
    }
    if let Some(name) = name {
        call.session.name = name.into();
    }
    call.set_version(version);
    let reply = call.reply.map(7);
    reply.bulk(b"server").bulk(b"fanfare").bulk(b"version").bulk(REDIS_VERSION.as_bytes());
    reply.bulk(b"proto").integer(version as u8).bulk(b"id").integer(call.session.id);
    reply.bulk(b"mode").bulk(b"standalone").bulk(b"role").bulk(b"master").bulk(b"modules").array(0);
    Ok(())
}

/// Without auth, as a Redis without a password: the default user is let in, and a lone password is a mistake.
pub fn auth(call: &mut Call<'_, '_>, mut arguments: Arguments<'_>) -> Outcome {
    match arguments.len() {
        // Clients recognise this wording, and go on.
        1 if !call.intake.node.config.has_auth() => {
            Err("ERR AUTH <password> called without any password configured for the default user."
                .into())
        }
        count @ (1 | 2) => {
            let user = if count == 2 { required(&mut arguments) } else { USER };
            sign_in(call, user, required(&mut arguments)).and_then(|()| call.ok())
        }
        _ => Err("ERR syntax error".into()),
    }
}

pub fn reset(call: &mut Call<'_, '_>, _: Arguments<'_>) -> Outcome {
    call.intake.unsubscribe_all();
    call.intake.sign_out(true);
    call.is_muted &= call.session.replies != Replies::Off;
    *call.session = Session::new(call.session.id);
    call.set_version(Version::Two);
    call.reply.status("RESET");
    Ok(())
}

pub fn quit(call: &mut Call<'_, '_>, _: Arguments<'_>) -> Outcome {
    call.has_quit = true;
    call.ok()
}

pub fn set_name(call: &mut Call<'_, '_>, mut arguments: Arguments<'_>) -> Outcome {
    call.session.name = check_name(required(&mut arguments))?.into();
    call.ok()
}

pub fn get_name(call: &mut Call<'_, '_>, _: Arguments<'_>) -> Outcome {
    call.reply.optional_bulk(Some(&*call.session.name).filter(|name| !name.is_empty()));
    Ok(())
}

/// Nothing lists clients, so what they say of their library is checked and dropped.
pub fn set_info(call: &mut Call<'_, '_>, mut arguments: Arguments<'_>) -> Outcome {
    let attribute = required(&mut arguments);
    if !is_word(attribute, "lib-name") && !is_word(attribute, "lib-ver") {
        return Err(format!("ERR Unrecognized option {}", excerpt(attribute)));
    }
    check_name(required(&mut arguments))?;
    call.ok()
}

pub fn id(call: &mut Call<'_, '_>, _: Arguments<'_>) -> Outcome {
    call.reply.integer(call.session.id);
    Ok(())
}

pub fn set_replies(call: &mut Call<'_, '_>, mut arguments: Arguments<'_>) -> Outcome {
    if call.is_in_transaction {
        return Err("ERR CLIENT REPLY is not allowed in a transaction".into());
    }
    let replies = &mut call.session.replies;
    match &*required(&mut arguments).to_ascii_lowercase() {
        b"on" => {
            (*replies, call.is_muted) = (Replies::On, false);
            return call.ok();
        }
        b"off" => *replies = Replies::Off,
        b"skip" if *replies == Replies::Off => {}
        b"skip" => *replies = Replies::SkipNext,
        _ => return Err("ERR syntax error".into()),
    }
    Ok(())
}

fn sign_in(call: &mut Call<'_, '_>, user: &[u8], key: &[u8]) -> Outcome {
    if user != USER {
        Err("WRONGPASS the only user is 'default'".into())
    } else if !call.intake.node.config.has_auth() || call.intake.show_api_key(key) {
        Ok(())
    } else {
        Err("WRONGPASS invalid username-password pair or user is disabled.".into())
    }
}

fn check_name(name: &[u8]) -> Result<&[u8], String> {
    if name.len() > MOST_NAME_BYTES || !name.iter().all(u8::is_ascii_graphic) {
        return Err(format!(
            "ERR a name is up to {MOST_NAME_BYTES} ASCII characters, without spaces"
        ));
    }
    Ok(name)
}

/// Redis takes a number only in its shortest form.
fn integer(text: &[u8]) -> Option<i64> {
    str::from_utf8(text)
        .ok()?
        .parse()
        .ok()
        .filter(|number: &i64| number.to_string().as_bytes() == text)
}
