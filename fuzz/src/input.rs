//! Ways to present one input to a parser.

use std::borrow::Cow;
use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};

use fanfare::internals::Pool;

/// Requires that the pool is charged for little more than the unparsed bytes, and for nothing
/// when there are none.
pub fn assert_charged_for(pool: &Pool, left_bytes: usize) {
    // The box that holds the buffer, and what the allocator adds to both.
    const OVERHEAD_BYTES: usize = 128;
    let most = if left_bytes == 0 { 0 } else { 2 * left_bytes + OVERHEAD_BYTES };
    assert!((left_bytes..=most).contains(&pool.used()), "{} for {left_bytes}", pool.used());
}

/// Requires the same outcome from `stream` in one read, in tiny reads and in uneven ones.
pub fn same_however_split<T: PartialEq + Debug>(stream: &[u8], read: impl Fn(&[&[u8]]) -> T) -> T {
    // Single bytes would take most of the time for a long stream.
    let tiny = Vec::from_iter(stream.chunks(1 + stream.len() / 256));
    let (mut random, mut rest, mut uneven) = (random_of(stream), stream, Vec::new());
    while !rest.is_empty() {
        let most = (rest.len() >> random.u8(..4)).max(1);
        uneven.extend(rest.split_off(..random.usize(1..=most)));
    }
    let whole = read(&[stream]);
    assert_eq!(read(&tiny), whole, "in tiny reads");
    assert_eq!(read(&uneven), whole, "in uneven reads");
    whole
}

/// Choices that follow from the input alone, so that a finding replays.
pub fn random_of(data: &[u8]) -> fastrand::Rng {
    let mut hasher = DefaultHasher::new();
    data.hash(&mut hasher);
    fastrand::Rng::with_seed(hasher.finish())
}

/// Lets a short input reach a limit of up to 64 KiB. In `head@@unit@@Ntail`, the unit is repeated
/// to fill about 2 to the power of N bytes, where N is a letter from `a` for 0 to `q` for 16.
pub fn stretched(data: &[u8]) -> Cow<'_, [u8]> {
    if let Some((head, rest)) = cut(data, b"@@")
        && let Some((unit @ [_, ..], [power @ b'a'..=b'q', tail @ ..])) = cut(rest, b"@@")
    {
        return [head, &unit.repeat((1 << (power - b'a')) / unit.len()), tail].concat().into();
    }
    data.into()
}

/// What lies before and after the first `separator`.
pub fn cut<'a>(data: &'a [u8], separator: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = data.windows(separator.len()).position(|window| window == separator)?;
    Some((&data[..at], &data[at + separator.len()..]))
}
