//! Publishing, subscribing, and the counts of `PUBSUB`.

use super::call::{Call, Outcome, Session};
use super::commands::required;
use crate::message::{Kind, Message, Origin, Query};
use crate::protocol::excerpt;
use crate::protocol::json::Rejection;
use crate::protocol::resp::Arguments;
use crate::topic::{MOST_TOPIC_BYTES, Namespace, Pattern, Syntax, TopicError};

#[inline]
pub fn publish(
    call: &mut Call<'_, '_>,
    mut arguments: Arguments<'_>,
    namespace: Namespace,
) -> Outcome {
    let (channel, payload) = (required(&mut arguments), required(&mut arguments));
    check_name(channel)?;
    if payload.len() > call.intake.node.config.max_message {
        return Err("ERR message is larger than max-message".into());
    }
    let message = Message { namespace, ..Message::new(channel, Kind::Bytes, payload) };
    call.send_reply();
    let origin = if call.is_muted { Origin::Local } else { Origin::Counted };
    call.intake.publish_as(message, origin).map_err(as_error)
}

pub fn subscribe(call: &mut Call<'_, '_>, names: Arguments<'_>, syntax: Syntax) -> Outcome {
    names.clone().try_for_each(check_name)?;
    if syntax == Syntax::Shard && call.is_in_transaction {
        return Err("ERR SSUBSCRIBE is not allowed in a transaction".into());
    }
    let most = call.intake.node.config.max_backend_subscriptions;
    for name in names {
        let before = call.intake.subscription_count();
        (call.intake.subscribe(Pattern::verbatim(name, syntax), most)).map_err(as_error)?;
        acknowledge(call, "subscribe", syntax, Some(name), before);
    }
    Ok(())
}

pub fn unsubscribe(call: &mut Call<'_, '_>, names: Arguments<'_>, syntax: Syntax) -> Outcome {
    let patterns: Vec<Pattern> = match names.len() {
        0 => {
            let (globs, shards) = (call.session.globs as usize, call.session.shards as usize);
            let count = match syntax {
                Syntax::Glob => globs,
                Syntax::Shard => shards,
                _ => call.intake.subscription_count() - globs - shards,
            };
            // The count ends the search, which could otherwise pass a million others each time.
            let wanted = call.intake.patterns().filter(|pattern| pattern.syntax() == syntax);
            wanted.take(count).cloned().collect()
        }
        _ => names.map(|name| Pattern::verbatim(name, syntax)).collect(),
    };
    if patterns.is_empty() {
        acknowledge(call, "unsubscribe", syntax, None, call.intake.subscription_count());
    }
    for pattern in patterns {
        let before = call.intake.subscription_count();
        call.intake.unsubscribe(&pattern);
        acknowledge(call, "unsubscribe", syntax, Some(pattern.as_bytes()), before);
    }
    Ok(())
}

/// Tells the client how many subscriptions it has, after a step that found `before` in all.
fn acknowledge(
    call: &mut Call<'_, '_>,
    verb: &str,
    syntax: Syntax,
    name: Option<&[u8]>,
    before: usize,
) {
    let total = call.intake.subscription_count();
    let Session { globs, shards, .. } = call.session;
    let follow = |count: &mut u32| *count = (*count as usize + total - before) as u32;
    let prefix = match syntax {
        Syntax::Shard => {
            follow(shards);
            "s"
        }
        Syntax::Glob => {
            follow(globs);
            "p"
        }
        _ => "",
    };
    let count = if syntax == Syntax::Shard { *shards as usize } else { total - *shards as usize };
    call.push(|reply| {
        reply.push(3).bulk([prefix, verb].concat().as_bytes()).optional_bulk(name).integer(count);
    });
}

pub fn channels(
    call: &mut Call<'_, '_>,
    mut arguments: Arguments<'_>,
    namespace: Namespace,
) -> Outcome {
    let glob = arguments.next();
    if arguments.len() > 0 {
        return Err("ERR wrong number of arguments: channels are listed by one pattern".into());
    }
    glob.map_or(Ok(()), check_name)?;
    ask(call, Query::Topics(namespace, glob.map(Into::into)));
    Ok(())
}

pub fn count(call: &mut Call<'_, '_>, names: Arguments<'_>, syntax: Syntax) -> Outcome {
    call.reply.array(2 * names.len());
    for name in names {
        call.reply.bulk(name);
        ask(call, Query::Subscriptions(Pattern::verbatim(name, syntax)));
    }
    Ok(())
}

pub fn count_patterns(call: &mut Call<'_, '_>, _: Arguments<'_>) -> Outcome {
    ask(call, Query::Patterns);
    Ok(())
}

fn as_error(why: Rejection) -> String {
    format!("ERR {}: {}", why.code.name(), why.message)
}

fn ask(call: &mut Call<'_, '_>, query: Query) {
    call.send_reply();
    if !call.is_muted {
        call.intake.ask(query);
    }
}

#[inline]
fn check_name(name: &[u8]) -> Outcome {
    match name.len() {
        ..=MOST_TOPIC_BYTES => Ok(()),
        _ => Err(format!("ERR bad channel or pattern {}: {}", excerpt(name), TopicError::TooLong)),
    }
}
