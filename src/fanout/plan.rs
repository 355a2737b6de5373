//! Works out the bytes that one socket is due from one batch, as a list of pieces of its arena.

use super::NONE;
use super::batch::{Batch, Chain, Due, Item, Recipient};
use super::item_set::ItemSet;
use crate::buffer::Span;
use crate::message::Envelope;

/// Neighbouring items are joined up to this size, into a piece or a pack. It bounds what a slow
/// reader still has to take before its close frame, and stays below what clients accept by default.
pub(super) const MOST_PIECE_BYTES: u32 = 128 << 10;

#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub span: Span,
    /// Whether the stream could end just before this piece without leaving a message unfinished.
    pub follows_boundary: bool,
}

/// The pack that the last pieces belong to.
struct Pack {
    /// The index of the piece that will be its header.
    header: usize,
    envelope: Envelope,
    len: u32,
}

/// Joins items into pieces, and reserves a place for the header of each pack.
struct Joiner<'a> {
    pieces: &'a mut Vec<Piece>,
    packs: &'a mut Vec<Pack>,
    /// The envelope of the last item; nothing if this socket has had none.
    envelope: Option<Envelope>,
    steps: usize,
}

#[derive(Default)]
pub(super) struct Planner {
    merged: ItemSet,
    gaps: Vec<u32>,
    packs: Vec<Pack>,
}

impl Planner {
    /// Appends the recipient's pieces, and returns how many stretches were joined to make them.
    #[inline]
    pub fn plan(
        &mut self,
        recipient: Recipient,
        batch: &mut Batch,
        pieces: &mut Vec<Piece>,
    ) -> usize {
        let mut joiner = Joiner { pieces, packs: &mut self.packs, envelope: None, steps: 0 };
        match sole_shared_lane(recipient, batch) {
            Some(due) => follow_run(due, recipient, batch, &mut self.gaps, &mut joiner),
            None => merge_lanes(recipient, batch, &mut self.merged, &mut joiner),
        }
        let steps = joiner.steps;
        for pack in self.packs.drain(..) {
            pieces[pack.header].span = batch.pack_header(pack.envelope, pack.len);
        }
        steps
    }
}

#[inline]
fn sole_shared_lane(recipient: Recipient, batch: &Batch) -> Option<Due> {
    let due = *batch.dues.get(recipient.first_due as usize)?;
    let lane = &batch.lanes[due.lane as usize];
    let is_sole = due.next == NONE && recipient.replies == Chain::EMPTY;
    (is_sole && lane.is_shared && due.items == lane.items).then_some(due)
}

/// The usual case, whose cost follows the socket's gaps and not its messages.
#[inline]
fn follow_run(
    due: Due,
    recipient: Recipient,
    batch: &mut Batch,
    gaps: &mut Vec<u32>,
    joiner: &mut Joiner<'_>,
) {
    let run = *batch.lanes[due.lane as usize].run.get_or_insert_with(|| {
        batch.runs.add(batch.links.back_to(due.items, 0), &batch.items, &mut batch.arena)
    });
    let first_item = due.first_item.max(recipient.cursor);
    let mut stops = batch.runs.stops(run);
    if first_item > 0 {
        stops = &stops[stops.partition_point(|stop| stop.item < first_item)..];
    }
    gaps.extend(batch.links.back_to(recipient.own, first_item));
    while let Some(gap) = gaps.pop() {
        if let Ok(index) = stops.binary_search_by_key(&gap, |stop| stop.item) {
            batch.runs.for_each_stretch(&stops[..index], |stretch| joiner.push(stretch));
            stops = &stops[index + 1..];
        }
    }
    batch.runs.for_each_stretch(stops, |stretch| joiner.push(stretch));
}

/// Any other case: the socket's lanes and replies are merged item by item.
fn merge_lanes(recipient: Recipient, batch: &Batch, merged: &mut ItemSet, joiner: &mut Joiner<'_>) {
    merged.reserve(batch.items.len());
    let mut next = recipient.first_due;
    while let Some(due) = batch.dues.get(next as usize) {
        let first_item = due.first_item.max(recipient.cursor);
        batch.links.back_to(due.items, first_item).for_each(|item| merged.insert(item));
        next = due.next;
    }
    batch.links.back_to(recipient.own, 0).for_each(|item| merged.remove(item));
    batch.links.back_to(recipient.replies, 0).for_each(|item| merged.insert(item));
    merged.drain(|item| joiner.push(batch.items[item as usize]));
}

impl Joiner<'_> {
    #[inline]
    fn push(&mut self, Item { span, envelope }: Item) {
        self.steps += 1;
        let mut continues = self.envelope.is_some_and(|last| last.takes(envelope));
        if !continues {
            self.envelope = Some(envelope);
        }
        if envelope.is_pack() {
            match self.packs.last_mut() {
                Some(pack) if continues && pack.len + span.len <= MOST_PIECE_BYTES => {
                    pack.len += span.len;
                }
                _ => {
                    continues = false;
                    self.packs.push(Pack { header: self.pieces.len(), envelope, len: span.len });
                    self.pieces.push(Piece { span: Span::default(), follows_boundary: true });
                }
            }
        }
        match self.pieces.last_mut() {
            Some(last)
                if continues
                    && last.span.is_followed_by(span)
                    && last.span.len + span.len <= MOST_PIECE_BYTES =>
            {
                last.span.len += span.len;
            }
            _ => self.pieces.push(Piece { span, follows_boundary: envelope == Envelope::None }),
        }
    }
}
