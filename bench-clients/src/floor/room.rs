//! One topic's members, and the batch that they are owed.

use std::io::IoSlice;
use std::ops::Range;

use crate::stream::Stream;
use crate::websocket;

#[derive(Default)]
pub struct Room {
    /// Connection numbers, in ascending order.
    members: Vec<usize>,
    batch: Vec<u8>,
    gaps: Vec<Gap>,
}

/// A member's own message, which it must not get.
struct Gap {
    member: usize,
    bytes: Range<usize>,
}

impl Room {
    pub fn join(&mut self, connection: usize) {
        let place = self.members.partition_point(|&member| member < connection);
        self.members.insert(place, connection);
    }

    pub fn append(&mut self, kind: u8, payload: &[u8], from_member: Option<usize>) {
        let start = self.batch.len();
        websocket::write_frame(kind, None, &[payload], &mut self.batch);
        let bytes = start..self.batch.len();
        self.gaps.extend(from_member.map(|member| Gap { member, bytes }));
    }

    pub fn flush(&mut self, streams: &mut [Option<Stream>]) {
        if self.batch.is_empty() {
            return;
        }
        // In the members' order, one walk finds everyone's gaps.
        self.gaps.sort_unstable_by_key(|gap| (gap.member, gap.bytes.start));
        let mut gaps = self.gaps.drain(..).peekable();
        let mut parts = Vec::new();
        for &member in &self.members {
            parts.clear();
            let mut start = 0;
            while let Some(gap) = gaps.next_if(|gap| gap.member == member) {
                parts.push(IoSlice::new(&self.batch[start..gap.bytes.start]));
                start = gap.bytes.end;
            }
            parts.push(IoSlice::new(&self.batch[start..]));
            if let Some(stream) = &mut streams[member]
                && stream.send(&mut parts).is_err()
            {
                streams[member] = None;
            }
        }
        self.batch.clear();
    }
}
