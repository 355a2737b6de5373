//! Copies a document with some of its ranges replaced, in one pass from left to right.

use std::ops::Range;

pub struct Splicer<'a> {
    source: &'a [u8],
    /// How much of `source` has been copied or cut. Nothing is copied until the first cut.
    done: usize,
    out: &'a mut Vec<u8>,
}

impl<'a> Splicer<'a> {
    pub fn new(source: &'a [u8], out: &'a mut Vec<u8>) -> Self {
        Self { source, done: 0, out }
    }

    /// Leaves out a range that lies after all earlier ones. What the caller then appends to the
    /// output takes its place.
    pub fn cut(&mut self, range: Range<usize>) -> &mut Vec<u8> {
        self.out.extend_from_slice(&self.source[self.done..range.start]);
        self.done = range.end;
        self.out
    }

    /// Where a byte that lies after every cut so far will be in the output.
    pub fn destination(&self, offset: usize) -> usize {
        self.out.len() + offset - self.done
    }

    pub fn written(&mut self) -> &mut [u8] {
        self.out
    }

    /// Copies the rest if anything was cut, and says whether it was.
    pub fn finish(self) -> bool {
        if self.done > 0 {
            self.out.extend_from_slice(&self.source[self.done..]);
        }
        self.done > 0
    }
}
