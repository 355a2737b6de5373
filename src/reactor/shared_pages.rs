//! Sends one copy of large output to many sockets, by putting it in a memory file and letting each
//! socket refer to that file's pages. The kernel then neither allocates nor copies for each.

use std::fs::File;
use std::io::{self, IoSlice, Write as _};

use super::os;
use crate::buffer::Write;

/// Below either of these, making the file and sending from it cost more than the copies did.
const LEAST_BYTES: usize = 8 << 10;
const LEAST_SOCKETS: usize = 4;

/// The output that most of a group of writes have in common.
///
/// A file is written once and never changed, because sockets go on referring to its pages until
/// their peers have acknowledged them. The kernel frees them after that.
pub(super) struct SharedPages<'a> {
    file: File,
    slices: &'a [IoSlice<'a>],
    len: usize,
}

impl<'a> SharedPages<'a> {
    /// `None` if sharing would not pay, or the system refuses a file.
    pub fn of(writes: &[Write], slices: &'a [IoSlice<'a>]) -> Option<Self> {
        let outputs = || writes.iter().map(|write| &slices[write.slices.clone()]);
        let common = majority(outputs())?;
        let len = common.iter().map(|slice| slice.len()).sum();
        if len < LEAST_BYTES
            || outputs().filter(|output| is_same(output, common)).count() < LEAST_SOCKETS
        {
            return None;
        }
        let mut file = os::memory_file().ok()?;
        (file.write_vectored(common).ok()? == len).then_some(Self { file, slices: common, len })
    }

    pub fn holds(&self, slices: &[IoSlice<'_>]) -> bool {
        is_same(slices, self.slices)
    }

    pub fn send_to(&self, socket: &socket2::Socket) -> io::Result<usize> {
        os::send_file(socket, &self.file, self.len)
    }
}

/// The output of more than half of the writes if there is one, and otherwise any (Boyer and Moore).
fn majority<'a>(outputs: impl Iterator<Item = &'a [IoSlice<'a>]>) -> Option<&'a [IoSlice<'a>]> {
    let (mut leader, mut lead) = (None, 0);
    for output in outputs {
        match leader {
            Some(leader) if is_same(output, leader) => lead += 1,
            _ if lead > 0 => lead -= 1,
            _ => (leader, lead) = (Some(output), 1),
        }
    }
    leader
}

/// Whether they are the very same memory, which is how fan-out gives sockets the same output.
fn is_same(these: &[IoSlice<'_>], those: &[IoSlice<'_>]) -> bool {
    these.len() == those.len()
        && these.iter().zip(those).all(|(a, b)| std::ptr::eq::<[u8]>(&**a, &**b))
}
