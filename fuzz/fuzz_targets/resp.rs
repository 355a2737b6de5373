//! The input is what a Redis client sends.
#![no_main]

use fanfare::internals::protocol::Violation;
use fanfare::internals::protocol::resp::{CommandLimits, CommandReader, Version, Writer};
use fanfare::internals::{Leftover, Pool};
use fanfare_fuzz::input::{assert_charged_for, same_however_split, stretched};

const MAX_INLINE_BYTES: usize = 64 << 10;
/// A length that is still arriving: its marker, 18 digits and a carriage return.
const MAX_LENGTH_BYTES: usize = 20;
/// More would slow the search and reach nothing new.
const MAX_COMMANDS: usize = 8;
const TIGHT: CommandLimits = CommandLimits { argument_bytes: 20, command_bytes: 100 };
const LOOSE: CommandLimits = CommandLimits { argument_bytes: 1 << 20, command_bytes: 1 << 20 };

#[derive(Debug, PartialEq)]
struct Command {
    arguments: Vec<Vec<u8>>,
    sent: Vec<u8>,
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let stream = stretched(data);
    for limits in [TIGHT, LOOSE] {
        let (commands, _) = same_however_split(&stream, |reads| read(reads, limits));
        for Command { arguments, sent } in commands.iter().filter(|it| it.sent.len() < 500) {
            let bulks = as_bulks(arguments);
            // An array has one spelling, but for those with a negative count.
            if sent[0] == b'*' && sent[1] != b'-' {
                assert_eq!(*sent, bulks);
                assert!(sent.len() <= limits.command_bytes);
                assert!(arguments.iter().all(|argument| argument.len() <= limits.argument_bytes));
            }
            for written in [bulks, as_line(arguments)] {
                let expected = Command { arguments: arguments.clone(), sent: written.clone() };
                assert_eq!(read(&[&written], LOOSE), (vec![expected], None));
            }
        }
    }
});

fn read(reads: &[&[u8]], limits: CommandLimits) -> (Vec<Command>, Option<Violation>) {
    let (pool, mut leftover) = (Pool::new(1 << 20), Leftover::default());
    let (mut reader, mut scratch, mut commands) =
        (CommandReader::default(), Vec::new(), Vec::new());
    for read in reads {
        let outcome = leftover.feed(read, &pool, |input| {
            let mut start = *input;
            while let Some(arguments) = reader.next(input, limits, &mut scratch)? {
                let sent = start.split_off(..start.len() - input.len()).unwrap().into();
                commands.push(Command { arguments: arguments.map(Vec::from).collect(), sent });
                if commands.len() == MAX_COMMANDS {
                    return Err(None);
                }
            }
            match input.first() {
                Some(b'*') => assert!(input.len() <= limits.command_bytes + MAX_LENGTH_BYTES),
                _ => assert!(input.len() <= MAX_INLINE_BYTES),
            }
            Ok(input.len())
        });
        match outcome {
            Ok(left_bytes) => assert_charged_for(&pool, left_bytes),
            Err(violation) => return (commands, violation),
        }
    }
    (commands, None)
}

fn as_bulks(arguments: &[Vec<u8>]) -> Vec<u8> {
    let mut out = Vec::new();
    let mut writer = Writer::new(Version::Two, &mut out);
    arguments.iter().fold(writer.array(arguments.len()), |writer, bytes| writer.bulk(bytes));
    out
}

/// Rust's escapes are among those of Redis.
fn as_line(arguments: &[Vec<u8>]) -> Vec<u8> {
    let words = arguments.iter().map(|argument| format!("\"{}\" ", argument.escape_ascii()));
    (String::from_iter(words) + "\r\n").into()
}
