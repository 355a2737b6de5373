//! Turns planned pieces into one vectored write for each socket, and deals with the outcomes.

use std::io::IoSlice;
use std::ops::Range;

use super::batch::Batch;
use super::plan::{Piece, Planner};
use super::{COPY_BELOW_BYTES, Effort, FREE_SLICES, Outboxes, Wire};
use crate::buffer::{
    Account, Arena, Charge, Pool, SliceList, Span, Write, Written, reserved_bytes,
};

/// A slice of a flush ends at whichever of these comes first. Each stands for a few milliseconds of
/// work at most, after which the loop attends to its input.
const MOST_SOCKETS: usize = 256;
const MOST_BYTES: usize = 8 << 20;
/// This also keeps the copies within the CPU's cache until the kernel has read them.
const MOST_PIECES: usize = 4096;

/// One backlog's share of a turn.
const MOST_BACKLOG_WRITE_BYTES: usize = 2 << 20;

/// One iovec to be.
enum Part {
    Shared(Span),
    Copied(Range<usize>),
}

pub(super) struct Staging {
    planner: Planner,
    pieces: Vec<Piece>,
    parts: Vec<Part>,
    copies: Vec<u8>,
    writes: Vec<Write>,
    /// For each write, its pieces and their size.
    plans: Vec<(Range<usize>, usize)>,
    slices: SliceList,
    /// The work of this slice, which includes sockets that only had their backlog extended.
    work: Work,
    effort: Effort,
    charge: Charge,
}

#[derive(Default)]
struct Work {
    sockets: usize,
    bytes: usize,
    pieces: usize,
}

impl Staging {
    pub fn new(pool: &Pool) -> Self {
        Self {
            planner: Planner::default(),
            pieces: Vec::new(),
            parts: Vec::new(),
            copies: Vec::new(),
            writes: Vec::new(),
            plans: Vec::new(),
            slices: SliceList::default(),
            work: Work::default(),
            effort: Effort::default(),
            charge: pool.charge(Account::Transit),
        }
    }

    pub fn is_full(&self) -> bool {
        let Work { sockets, bytes, pieces } = self.work;
        sockets >= MOST_SOCKETS || bytes >= MOST_BYTES || pieces >= MOST_PIECES
    }

    /// Takes what the batch holds for a socket, to be written by the next [`send`](Self::send). A
    /// socket that has a backlog is known to be full, so that is extended instead.
    #[inline]
    pub fn stage(&mut self, socket: u32, batch: &mut Batch, outboxes: &mut Outboxes) {
        let Some(recipient) = batch.take_recipient(socket) else { return };
        if outboxes[socket].is_sealed {
            return;
        }
        let start = self.pieces.len();
        self.planner.plan(recipient, batch, &mut self.pieces);
        let pieces = &self.pieces[start..];
        if pieces.is_empty() {
            return;
        }
        self.work.sockets += 1;
        self.work.pieces += pieces.len();
        if outboxes[socket].backlog.is_some() {
            outboxes.defer(socket, pieces, 0, batch);
            return self.pieces.truncate(start);
        }
        let bytes = pieces.iter().map(|piece| piece.span.len as usize).sum();
        self.work.bytes += bytes;
        self.plans.push((start..self.pieces.len(), bytes));
        let parts = self.gather(start, &batch.arena);
        self.writes.push(Write::new(socket, parts));
    }

    /// Writes to the staged sockets, and moves what they do not take to their backlogs.
    pub fn send(&mut self, batch: &mut Batch, outboxes: &mut Outboxes, wire: &mut impl Wire) {
        self.work = Work::default();
        if self.writes.is_empty() {
            return;
        }
        let mut slices = self.slices.take();
        slices.extend(self.parts.drain(..).map(|part| match part {
            Part::Shared(span) => IoSlice::new(batch.arena.get(span)),
            Part::Copied(range) => IoSlice::new(&self.copies[range]),
        }));
        wire(&mut self.writes, &slices);
        self.slices.put_back(slices);

        for (write, (pieces, bytes)) in self.writes.drain(..).zip(self.plans.drain(..)) {
            match self.effort.count(write.outcome) {
                Written::Bytes(taken) if taken == bytes => {}
                Written::Bytes(taken) => {
                    outboxes.defer(write.socket, &self.pieces[pieces], taken, batch);
                }
                Written::Failed => outboxes.abandon(write.socket),
            }
        }
        self.pieces.clear();
        self.copies.clear();
        let lists_bytes = reserved_bytes(&self.pieces) + reserved_bytes(&self.parts);
        self.charge.set(lists_bytes + self.copies.capacity());
    }

    /// Writes from the backlogs of some of the sockets that have room again.
    pub fn send_backlogs(&mut self, outboxes: &mut Outboxes, wire: &mut impl Wire) {
        let mut total_bytes = 0;
        while self.writes.len() < MOST_SOCKETS
            && total_bytes < MOST_BYTES
            && let Some((socket, owed)) = outboxes.next_writable()
        {
            total_bytes += owed.min(MOST_BACKLOG_WRITE_BYTES);
            self.writes.push(Write::new(socket, 0..0));
        }
        if self.writes.is_empty() {
            return;
        }
        let mut slices = self.slices.take();
        for write in &mut self.writes {
            let backlog = outboxes[write.socket].backlog.as_ref().expect("it was just seen");
            let (start, mut bytes) = (slices.len(), 0);
            for slice in backlog.slices().take(Write::MOST_SLICES) {
                slices.push(IoSlice::new(slice));
                bytes += slice.len();
                if bytes >= MOST_BACKLOG_WRITE_BYTES {
                    break;
                }
            }
            write.slices = start..slices.len();
            self.plans.push((0..0, bytes));
        }
        wire(&mut self.writes, &slices);
        self.slices.put_back(slices);

        for (write, (_, bytes)) in self.writes.drain(..).zip(self.plans.drain(..)) {
            match self.effort.count(write.outcome) {
                Written::Bytes(taken) => outboxes.advance(write.socket, taken, taken == bytes),
                Written::Failed => outboxes.abandon(write.socket),
            }
        }
    }

    pub fn take_effort(&mut self) -> Effort {
        std::mem::take(&mut self.effort)
    }

    /// Makes parts of the pieces from `start` on, few enough for one write. Large pieces are shared
    /// and tiny ones copied together, as is whatever would not fit in the write otherwise.
    #[inline]
    fn gather(&mut self, start: usize, arena: &Arena) -> Range<usize> {
        let (pieces, first_part) = (&self.pieces[start..], self.parts.len());
        if pieces.len() <= FREE_SLICES {
            self.parts.extend(pieces.iter().map(|piece| Part::Shared(piece.span)));
            return first_part..self.parts.len();
        }
        for &Piece { span, .. } in pieces {
            if span.len >= COPY_BELOW_BYTES
                && self.parts.len() - first_part < Write::MOST_SLICES - 1
            {
                self.parts.push(Part::Shared(span));
                continue;
            }
            let copy_start = self.copies.len();
            self.copies.extend_from_slice(arena.get(span));
            match self.parts[first_part..].last_mut() {
                Some(Part::Copied(range)) => range.end = self.copies.len(),
                _ => self.parts.push(Part::Copied(copy_start..self.copies.len())),
            }
        }
        first_part..self.parts.len()
    }
}

impl Effort {
    fn count(&mut self, outcome: Written) -> Written {
        self.writes += 1;
        if let Written::Bytes(taken) = outcome {
            self.bytes += taken;
        }
        outcome
    }
}
